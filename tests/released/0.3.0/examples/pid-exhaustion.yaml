# Reports PIDsLow from 90% of the kernel's limit on processes and threads. At 100% nothing on the node can fork.
# The kubelet's own PIDPressure stays False unless it is given an eviction threshold for pid.available.
apiVersion: nodepulse.io/v1alpha1
kind: NodeConditionPolicy
metadata:
  name: pid-exhaustion
spec:
  nodeSelector:
    matchLabels: {kubernetes.io/os: linux}
  probes:
  - name: pids
    system: {}
    expect: self.pids.usedPercent < 90
    reason: TooManyTasks
    successThreshold: 3
    onUnreachable: Error
  conditions:
  - {type: PIDsLow, trueWhen: Failing, probes: [pids]}
