# Reports MaintenanceRequested while a flag file exists on the node. It is the quickest way to see nodepulse work:
#
#   mkdir -p /etc/nodepulse && touch /etc/nodepulse/maintenance
apiVersion: nodepulse.io/v1alpha1
kind: NodeConditionPolicy
metadata:
  name: maintenance-flag
spec:
  heartbeatSeconds: 5 # Short, so that you can watch it. Keep the default of 60 in a large cluster.
  probes:
  - name: flag
    file: {path: /etc/nodepulse/maintenance}
    expect: "!self.exists"
    reason: FlagFilePresent
    messageExpression: "'/etc/nodepulse/maintenance exists'"
    periodSeconds: 2
    failureThreshold: 1
    onUnreachable: Error
  conditions:
  - type: MaintenanceRequested
    trueWhen: Failing
    probes: [flag]
