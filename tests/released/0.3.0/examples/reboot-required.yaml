# Reports RebootRequired when installed updates ask for a reboot, by the files that Debian, Ubuntu and SUSE write. It is
# a notice, so the node stays healthy. actions/reboot-for-updates.yaml has the same condition and also reboots: use
# only one of the two.
apiVersion: nodepulse.io/v1alpha1
kind: NodeConditionPolicy
metadata:
  name: reboot-required
spec:
  nodeSelector:
    matchLabels: {kubernetes.io/os: linux}
  probes:
  - name: sentinel
    file: {glob: "/run/reboot-{required,needed}"}
    expect: "false" # Any match fails.
    messageExpression: self.target + ' exists'
    minTargets: 0
    reason: UpdatesInstalled
    periodSeconds: 60
    failureThreshold: 1
    onUnreachable: Error
  conditions:
  - {type: RebootRequired, trueWhen: Failing, severity: Notice, probes: [sentinel]}
