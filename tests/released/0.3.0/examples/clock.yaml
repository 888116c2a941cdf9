# Reports ClockUnsynchronized when no time daemon keeps the clock. A drifting clock breaks certificates and tokens.
# It turns True four minutes after the boot if the clock was never set, or else about nine hours after the daemon
# last set it. To notice sooner, put a limit on self.clock.maxErrorSeconds, which grows by 1.8 seconds an hour between
# adjustments.
apiVersion: nodepulse.io/v1alpha1
kind: NodeConditionPolicy
metadata:
  name: clock
spec:
  nodeSelector:
    matchLabels: {kubernetes.io/os: linux}
  startupGraceSeconds: 180 # chrony and systemd-timesyncd need seconds. Raise it for an ntpd without iburst.
  probes:
  - name: synchronized
    system: {}
    expect: self.clock.synchronized
    reason: NoTimeSource
    periodSeconds: 30
    onUnreachable: Error
  conditions:
  - {type: ClockUnsynchronized, trueWhen: Failing, probes: [synchronized]}
