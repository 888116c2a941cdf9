# Reports what GCP plans for the machine. Both conditions are notices, so the node stays healthy.
#
# TerminationNotice is True within seconds of the notice of a preemption.
# actions/drain-on-termination.yaml drains the node then. MaintenanceNotice is True for a preemption too, and once GCP
# is about to stop the machine for maintenance. A live migration does not count.
apiVersion: nodepulse.io/v1alpha1
kind: NodeConditionPolicy
metadata:
  name: cloud-notices-gcp
spec:
  nodeSelector:
    # GKE sets this label. In another cluster, select your nodes in GCP by one of your own.
    matchExpressions: [{key: cloud.google.com/gke-nodepool, operator: Exists}]
  probes:
  - name: termination
    cloudNotice: {provider: GCP, kinds: [Termination], withinSeconds: 900}
    reason: TerminationDue
  - name: maintenance
    cloudNotice: {provider: GCP}
    reason: MaintenanceScheduled
    periodSeconds: 10
  conditions:
  - {type: TerminationNotice, trueWhen: Failing, severity: Notice, probes: [termination]}
  - {type: MaintenanceNotice, trueWhen: Failing, severity: Notice, probes: [maintenance]}
