# Reports what Azure plans for the machine. Both conditions are notices, so the node stays healthy.
#
# TerminationNotice is True within seconds of the notice of a Spot eviction or a scale set's deletion.
# actions/drain-on-termination.yaml drains the node then. MaintenanceNotice is True for a reboot, a move or a
# termination, however far ahead.
#
# The first request switches Azure's Scheduled Events on, also for the other machines of the same group.
apiVersion: nodepulse.io/v1alpha1
kind: NodeConditionPolicy
metadata:
  name: cloud-notices-azure
spec:
  nodeSelector:
    # AKS sets this label. In another cluster, select your nodes in Azure by one of your own.
    matchExpressions: [{key: kubernetes.azure.com/cluster, operator: Exists}]
  probes:
  - name: termination
    cloudNotice: {provider: Azure, kinds: [Termination], withinSeconds: 900}
    reason: TerminationDue
  - name: maintenance
    cloudNotice: {provider: Azure}
    reason: MaintenanceScheduled
    periodSeconds: 10
  conditions:
  - {type: TerminationNotice, trueWhen: Failing, severity: Notice, probes: [termination]}
  - {type: MaintenanceNotice, trueWhen: Failing, severity: Notice, probes: [maintenance]}
