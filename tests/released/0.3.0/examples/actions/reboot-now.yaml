# Drains and reboots the nodes that a person names, one at a time. It has no trigger, so nothing else starts it:
#
#   nodepulse run reboot-now/reboot w1 w2 w3
#
# If a node does not come back healthy, the others wait. It needs the chart values agent.allowRepair={Reboot} and
# controller.allowEviction=true.
apiVersion: nodepulse.io/v1alpha1
kind: NodeConditionPolicy
metadata:
  name: reboot-now
spec:
  nodeSelector:
    matchLabels: {kubernetes.io/os: linux}
  actions:
  - name: reboot
    repair:
      steps:
      - drain: {timeoutSeconds: 1800, deleteEmptyDirData: true}
      - reboot: {}
      limit: {count: 10} # For one node in a day.
  budget:
    maxDisrupted: 1
