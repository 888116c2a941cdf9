# Reports a software RAID (md) that has lost a disk or could not be started, and a local NVMe controller that is not working
# or has vanished. After taking a disk out on purpose, run `nodepulse ack NODE`. To also notice one that is missing since
# the boot, set the second probe's minTargets to the number of them that your nodes have.
# Where disks are handed to vfio-pci after the boot, as for SPDK or a virtual machine, set rememberTargets: false.
apiVersion: nodepulse.io/v1alpha1
kind: NodeConditionPolicy
metadata:
  name: raid-and-nvme
spec:
  nodeSelector:
    matchLabels: {kubernetes.io/os: linux}
  probes:
  # RAID 0 has no redundancy, and so no count of missing disks. The container of a firmware RAID only holds other arrays,
  # and is always inactive.
  - name: raid
    sysfs:
      glob: /sys/block/md*/md
      attributes: [array_state, degraded, level, metadata_version]
    where: self.text.array_state != 'clear' && !(self.text.?metadata_version.orValue('') in ['external:imsm', 'external:ddf'])
    expect: >-
      !(self.text.array_state in ['broken', 'inactive']) && self.number.?degraded.orValue(0) == 0
    minTargets: 0
    reason: DiskMissing
    periodSeconds: 30
    onUnreachable: Error
  # A controller over the network, a virtual function, or a cloud's block storage may be one Pod's volume.
  - name: nvme
    sysfs:
      glob: /sys/class/nvme/*
      attributes: [state, transport, model, device/physfn/vendor]
      rememberTargets: true
    where: >-
      self.text.transport == 'pcie' && !('device/physfn/vendor' in self.text)
      && !self.text.?model.orValue('').contains('Elastic Block Stor')
    expect: self.text.state == 'live'
    minTargets: 0
    reason: ControllerNotLive
    periodSeconds: 30
    onUnreachable: Error
  conditions:
  - {type: RAIDDegraded, trueWhen: Failing, probes: [raid]}
  - {type: NVMeControllerDown, trueWhen: Failing, probes: [nvme]}
