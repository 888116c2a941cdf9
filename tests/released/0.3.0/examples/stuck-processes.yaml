# Reports ProcessesStuck when one of the node's own processes has been in uninterruptible sleep (state D) for 5 minutes
# without waking, or when they have left 1,000 zombies. Pods' processes do not count, since a Pod can do both at will.
# While a Pod's network volume hangs, which blocks the kubelet too, the condition is Unknown and names that volume.
apiVersion: nodepulse.io/v1alpha1
kind: NodeConditionPolicy
metadata:
  name: stuck-processes
spec:
  nodeSelector:
    matchLabels: {kubernetes.io/os: linux}
  probes:
  - name: processes
    process: {nodeOnly: true}
    expect: self.blockedSeconds < 300 && self.zombies < 1000
    reason: BlockedOrZombies
    periodSeconds: 60
    timeoutSeconds: 30
    failureThreshold: 2
    onUnreachable: Error
  conditions:
  - {type: ProcessesStuck, trueWhen: Failing, probes: [processes]}
