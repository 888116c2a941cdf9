# Deletes one of Karpenter's Nodes once it has not been Ready for 15 minutes. Karpenter then drains it, ends its machine
# and starts another if Pods need one. It works with no agent on the node. It needs the chart value
# controller.allowNodeDeletion=true.
#
# The repair keeps its budget slot until a node that has joined since the fault began is Ready. If none comes, as when
# the Pods fit elsewhere, it ends after half an hour with the reason Removed.
apiVersion: nodepulse.io/v1alpha1
kind: NodeConditionPolicy
metadata:
  name: dead-node-karpenter
spec:
  nodeSelector:
    matchExpressions:
    - {key: karpenter.sh/nodepool, operator: Exists}
  actions:
  - name: replace
    when:
      anyOf:
      - {type: Ready, status: "False", forSeconds: 900}
      - {type: Ready, status: Unknown, forSeconds: 900}
    repair:
      steps:
      - deleteNode: {withoutDrain: true}
        timeoutSeconds: 1800
      limit: {count: 3, withinSeconds: 86400} # For the whole cluster, so that a bad image cannot roll the fleet.
  budget:
    maxDisrupted: 10%
