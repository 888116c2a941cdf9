# Reports errors that the memory controllers have counted (EDAC). A virtual machine shows none.
# An uncorrected error counts until the node reboots. Corrected errors harm nothing yet, so they are only a notice.
apiVersion: nodepulse.io/v1alpha1
kind: NodeConditionPolicy
metadata:
  name: memory-errors
spec:
  nodeSelector:
    matchLabels: {kubernetes.io/os: linux}
  probes:
  - name: uncorrected
    sysfs:
      glob: /sys/devices/system/edac/mc/mc*
      attributes: [ue_count]
    expect: self.number.ue_count == 0
    minTargets: 0
    reason: UncorrectedErrors
    periodSeconds: 60
    failureThreshold: 1
    onUnreachable: Error
  - name: corrected
    sysfs:
      glob: /sys/devices/system/edac/mc/mc*
      attributes: [ce_count]
      windowSeconds: 86400
    expect: self.increase.ce_count < 1000 # In a day. Your server's vendor may replace a module at fewer.
    minTargets: 0
    reason: ManyCorrectedErrors
    periodSeconds: 300
    failureThreshold: 1
    onUnreachable: Error
  conditions:
  - {type: MemoryFault, trueWhen: Failing, probes: [uncorrected]}
  - {type: MemoryWearing, trueWhen: Failing, severity: Notice, probes: [corrected]}
