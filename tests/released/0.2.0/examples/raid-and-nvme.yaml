# Reports a software RAID (md) that has lost a disk, and a local NVMe controller that is not working.
# To notice a disk that is gone, set the second probe's minTargets to the number of them that your nodes have.
apiVersion: nodepulse.io/v1alpha1
kind: NodeConditionPolicy
metadata:
  name: raid-and-nvme
spec:
  nodeSelector:
    matchLabels: {kubernetes.io/os: linux}
  probes:
  # RAID 0 has no redundancy, and so no count of missing disks. An inactive array may be just a container for others.
  - name: raid
    sysfs:
      glob: /sys/block/md*/md
      attributes: [array_state, degraded, level]
    where: "!(self.text.array_state in ['clear', 'inactive'])"
    expect: self.text.array_state != 'broken' && self.number.?degraded.orValue(0) == 0
    minTargets: 0
    reason: DiskMissing
    periodSeconds: 30
  # A controller over the network, or one of Amazon's EBS, may be one Pod's volume.
  - name: nvme
    sysfs:
      glob: /sys/class/nvme/*
      attributes: [state, transport, model]
    where: self.text.transport == 'pcie' && self.text.?model.orValue('') != 'Amazon Elastic Block Store'
    expect: self.text.state == 'live'
    minTargets: 0
    reason: ControllerNotLive
    periodSeconds: 30
  conditions:
  - {type: RAIDDegraded, trueWhen: Failing, probes: [raid]}
  - {type: NVMeControllerDown, trueWhen: Failing, probes: [nvme]}
