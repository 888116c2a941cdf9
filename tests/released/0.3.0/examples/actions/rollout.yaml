# Introduces a new action in three steps. It acts on the conditions of ../disk-space.yaml: apply both.
#
# 1. As written, it changes no Node. Read what it would do for a few days:
#      kubectl get ncp disk-quarantine -o jsonpath='{.status.actions}'
# 2. Label a few nodes example.com/canary=true, uncomment the action's nodeSelector, and set mode: Enforce.
# 3. Remove that nodeSelector again.
#
# Going back to mode: Observe undoes the action on every node.
apiVersion: nodepulse.io/v1alpha1
kind: NodeConditionPolicy
metadata:
  name: disk-quarantine
spec:
  mode: Observe
  nodeSelector:
    matchLabels: {kubernetes.io/os: linux}
  actions:
  - name: quarantine
    # nodeSelector: {matchLabels: {example.com/canary: "true"}}
    when:
      anyOf:
      - {type: DiskSpaceLow, status: "True"}
      - {type: InodesLow, status: "True"}
    # Unlike a taint, a cordon lets every DaemonSet's Pod come back after a reboot.
    cordon: true
    releaseAfterSeconds: 300
