# Drains and reboots each node whose updates ask for it, on weekend nights, and never two in a zone. If a node comes back
# with a new problem, or does not come back, no other is started until it has recovered or `nodepulse ack NODE`.
# A node whose drain times out is uncordoned, and tried again after the others.
# It needs the chart values agent.allowRepair={Reboot} and controller.allowEviction=true.
#
# Debian and Ubuntu write the file below. On Red Hat's systems, set agent.allowExec=true and replace file and expect with:
#
#   exec: {command: [needs-restarting, --reboothint]}
apiVersion: nodepulse.io/v1alpha1
kind: NodeConditionPolicy
metadata:
  name: reboot-for-updates
spec:
  nodeSelector:
    matchLabels: {kubernetes.io/os: linux}
  probes:
  - name: sentinel
    file: {path: /run/reboot-required}
    expect: "!self.exists"
    reason: UpdatesInstalled
    periodSeconds: 60
    timeoutSeconds: 50
    failureThreshold: 1
    onUnreachable: Error # A check that hangs asks for no reboot.
  conditions:
  # A notice does not make the node unhealthy, so a whole fleet can have it with no alert.
  - {type: RebootRequired, trueWhen: Failing, severity: Notice, probes: [sentinel]}
  actions:
  - name: reboot
    when:
      anyOf: [{type: RebootRequired, status: "True"}]
    maintenanceWindows:
    - {days: [Sat, Sun], start: "22:00", end: "05:00", timeZone: Europe/Berlin}
    repair:
      steps:
      - drain: {timeoutSeconds: 1800, deleteEmptyDirData: true}
      - reboot: {}
  budget:
    maxDisrupted: 10%
    topologyKey: topology.kubernetes.io/zone
    countUnavailable: true # A zone that has a node down for any other reason waits.
