# Drains a worker that has not reported for ten minutes, and uncordons it once it has been back for five.
# It has no probe, so it works with no agent on the node. It needs the chart value controller.allowEviction=true.
#
# Kubernetes already evicts most Pods from such a node. This also evicts those that tolerate its taint, and keeps new
# Pods off a node that is flapping. An evicted Pod stays Terminating until the node is back or deleted.
apiVersion: nodepulse.io/v1alpha1
kind: NodeConditionPolicy
metadata:
  name: dead-nodes
spec:
  nodeSelector:
    matchExpressions:
    - {key: node-role.kubernetes.io/control-plane, operator: DoesNotExist}
  actions:
  - name: drain
    when:
      anyOf: [{type: Ready, status: Unknown, forSeconds: 600}]
    drain: {timeoutSeconds: 900}
    releaseAfterSeconds: 300
  budget:
    maxDisrupted: 10%
    # By default no drain starts once over a third of the workers are not Ready, since that suggests a network fault.
