# Reports what AWS plans for the machine. Both conditions are notices, so the node stays healthy.
#
# TerminationNotice is True within seconds of a Spot interruption, a scale-in or a scheduled stop that is due in 15 minutes
# at most. actions/drain-on-termination.yaml drains the node then. MaintenanceNotice is True for a reboot, a move or a
# termination, however far ahead.
apiVersion: nodepulse.io/v1alpha1
kind: NodeConditionPolicy
metadata:
  name: cloud-notices-aws
spec:
  nodeSelector:
    # AWS's cloud controller manager sets this label since 1.30, also outside EKS. Without it, use a label of your own.
    matchExpressions: [{key: topology.k8s.aws/zone-id, operator: Exists}]
  probes:
  - name: termination
    cloudNotice: {provider: AWS, kinds: [Termination], withinSeconds: 900}
    reason: TerminationDue
  - name: maintenance
    cloudNotice: {provider: AWS}
    reason: MaintenanceScheduled
    periodSeconds: 10
  conditions:
  - {type: TerminationNotice, trueWhen: Failing, severity: Notice, probes: [termination]}
  - {type: MaintenanceNotice, trueWhen: Failing, severity: Notice, probes: [maintenance]}
