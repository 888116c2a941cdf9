# Reports DiskSpaceLow and InodesLow for the root filesystem and the kubelet's, which may be the same one.
# By default the kubelet evicts Pods at 15% of space where the images are, at 10% elsewhere, and at 5% of inodes. It
# counts reserved blocks as space, so on ext4 its 15% is about 16% here. The limits below leave time to act before that.
# If images have a disk of their own, add a probe for it, such as one of /var/lib/containerd. local-disks watches all.
apiVersion: nodepulse.io/v1alpha1
kind: NodeConditionPolicy
metadata:
  name: disk-space
spec:
  nodeSelector:
    matchLabels: {kubernetes.io/os: linux}
  probes:
  - name: root-space
    filesystem: {path: /}
    # A read-only filesystem passes, because an immutable system's root is full by design.
    # The read-only-filesystem example detects one that should be writable.
    expect: self.readOnly || self.availablePercent > 20
    reason: RootDiskLow
    periodSeconds: 30
    onUnreachable: Error # Report a hung disk as Unknown, not as full.
  - name: kubelet-space
    filesystem: {path: /var/lib/kubelet}
    expect: self.availablePercent > 20
    reason: KubeletDiskLow
    periodSeconds: 30
    onUnreachable: Error
  - name: root-inodes
    filesystem: {path: /}
    expect: self.readOnly || self.inodesFreePercent > 10
    reason: RootInodesLow
    periodSeconds: 30
    onUnreachable: Error
  - name: kubelet-inodes
    filesystem: {path: /var/lib/kubelet}
    expect: self.inodesFreePercent > 10
    reason: KubeletInodesLow
    periodSeconds: 30
    onUnreachable: Error
  conditions:
  - {type: DiskSpaceLow, trueWhen: Failing, probes: [root-space, kubelet-space]}
  - {type: InodesLow, trueWhen: Failing, probes: [root-inodes, kubelet-inodes]}
