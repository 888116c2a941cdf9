# Reports ConntrackTableFull from 90% of net.netfilter.nf_conntrack_max. At 100% the kernel drops new connections.
apiVersion: nodepulse.io/v1alpha1
kind: NodeConditionPolicy
metadata:
  name: conntrack
spec:
  nodeSelector:
    matchLabels: {kubernetes.io/os: linux}
  probes:
  - name: entries
    system: {}
    # A node that tracks no connections has no table to fill.
    expect: "!has(self.conntrack) || self.conntrack.usedPercent < 90"
    reason: ConntrackEntriesHigh
    successThreshold: 3
    onUnreachable: Error
  conditions:
  - {type: ConntrackTableFull, trueWhen: Failing, probes: [entries]}
