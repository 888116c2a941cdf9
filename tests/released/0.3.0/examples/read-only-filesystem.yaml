# Reports FilesystemReadOnly when a filesystem that Pods need has turned read-only or shut down, as ext4 and XFS do
# after an I/O error. It clears when the filesystem has been repaired and mounted for writing again.
# The root filesystem is left out, because immutable systems mount it read-only: add it if yours does not.
apiVersion: nodepulse.io/v1alpha1
kind: NodeConditionPolicy
metadata:
  name: read-only-filesystem
spec:
  nodeSelector:
    matchLabels: {kubernetes.io/os: linux}
  probes:
  - name: kubelet
    filesystem: {path: /var/lib/kubelet}
    reason: KubeletFilesystemReadOnly
    failureThreshold: 2
    onUnreachable: Error # Report a hung disk as Unknown, not as read-only.
  - name: logs
    filesystem: {path: /var/log}
    reason: LogFilesystemReadOnly
    failureThreshold: 2
    onUnreachable: Error
  conditions:
  - {type: FilesystemReadOnly, trueWhen: Failing, probes: [kubelet, logs]}
