# Reports ClockUnsynchronized when no time daemon keeps the clock. A drifting clock breaks certificates and tokens.
# It turns True soon after boot if the clock was never set, or else about nine hours after the daemon last set it.
# To notice sooner, put a limit on self.clock.maxErrorSeconds, which grows by 1.8 seconds an hour between adjustments.
apiVersion: nodepulse.io/v1alpha1
kind: NodeConditionPolicy
metadata:
  name: clock
spec:
  nodeSelector:
    matchLabels: {kubernetes.io/os: linux}
  startupGraceSeconds: 600
  probes:
  - name: synchronized
    system: {}
    expect: self.clock.synchronized
    reason: NoTimeSource
    periodSeconds: 60
  conditions:
  - {type: ClockUnsynchronized, trueWhen: Failing, probes: [synchronized]}
