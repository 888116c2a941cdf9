# Reports MountHung when a filesystem stops answering, as NFS and FUSE mounts do when their server is gone.
# It watches the kubelet's filesystem; local-disks watches all of the node's. A hung mount costs the agent one thread.
apiVersion: nodepulse.io/v1alpha1
kind: NodeConditionPolicy
metadata:
  name: hung-mount
spec:
  nodeSelector:
    matchLabels: {kubernetes.io/os: linux}
  probes:
  - name: kubelet
    filesystem: {path: /var/lib/kubelet}
    expect: "true" # Passes whenever the filesystem answers.
    reason: FilesystemNotAnswering
    periodSeconds: 30
    timeoutSeconds: 10
  conditions:
  - {type: MountHung, trueWhen: Failing, probes: [kubelet]}
