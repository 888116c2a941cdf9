# Watches every filesystem that the node has mounted for itself: space, inodes, errors that stop it, and hangs. Pods'
# volumes and containers' roots are left out. Leave out others with mounts.exclude, such as ["/mnt/scratch/**"].
# disk-space and read-only-filesystem are stricter about the few filesystems that the kubelet needs.
apiVersion: nodepulse.io/v1alpha1
kind: NodeConditionPolicy
metadata:
  name: local-disks
spec:
  nodeSelector:
    matchLabels: {kubernetes.io/os: linux}
  probes:
  - name: space
    filesystem: {mounts: {}}
    expect: self.readOnly || self.availablePercent > 10 # A read-only image is full by design.
    minTargets: 0 # A node may run from memory.
    reason: SpaceLow
    periodSeconds: 60
    onUnreachable: Error # Report a hung disk as Unknown, not as full.
  - name: inodes
    filesystem: {mounts: {}}
    expect: self.readOnly || self.inodesFreePercent > 5
    minTargets: 0
    reason: InodesLow
    periodSeconds: 60
    onUnreachable: Error
  # A filesystem that was mounted read-only on purpose passes. If none of yours should be, expect "!self.readOnly".
  - name: stopped
    filesystem: {mounts: {}}
    expect: "!self.stopped"
    minTargets: 0
    reason: FilesystemStopped
    periodSeconds: 30
    failureThreshold: 2
    onUnreachable: Error
  # It covers network filesystems too. A hung mount costs the agent one thread, however many probes look at it.
  - name: answers
    filesystem:
      mounts:
        fsTypes: [bcachefs, btrfs, exfat, ext2, ext3, ext4, f2fs, vfat, xfs, zfs,
          9p, beegfs, ceph, cifs, fuse, fuseblk, gpfs, lustre, nfs, nfs4, smb3, virtiofs, wekafs]
    expect: "true" # Passes whenever the filesystem answers.
    minTargets: 0
    reason: FilesystemNotAnswering
    periodSeconds: 30
    timeoutSeconds: 10
  conditions:
  - {type: LocalDiskSpaceLow, trueWhen: Failing, probes: [space]}
  - {type: LocalDiskInodesLow, trueWhen: Failing, probes: [inodes]}
  - {type: LocalDiskReadOnly, trueWhen: Failing, probes: [stopped]}
  - {type: MountNotAnswering, trueWhen: Failing, probes: [answers]}
