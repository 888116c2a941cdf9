# Reports PLEGSlow when the kubelet is slow to list its containers or has stopped, as before it turns NotReady with "PLEG is
# not healthy". A listing takes milliseconds on a sound node. It needs the chart value agent.readKubeletMetrics=true.
# A runtime that is frozen also hangs the kubelet's metrics, so this is then Unknown: container-runtime reports that.
apiVersion: nodepulse.io/v1alpha1
kind: NodeConditionPolicy
metadata:
  name: slow-pleg
spec:
  nodeSelector:
    matchLabels: {kubernetes.io/os: linux}
  startupGraceSeconds: 300
  probes:
  - name: relist
    metric:
      host: $(NODE_IP)
      port: 10250
      scheme: HTTPS
      serviceAccountToken: true
      name: kubelet_pleg_relist_duration_seconds
      quantile: 0.9
      windowSeconds: 300
    expect: self.increase == 0 || self.quantile < 2 # The first run has nothing to compare with.
    reason: RelistSlow
    periodSeconds: 60
    timeoutSeconds: 20
    onUnreachable: Error # kubelet-health reports a kubelet that does not answer.
  # The durations above miss a listing that hangs, and include one that fails. As each listing begins, the kubelet also
  # records the time since the last that succeeded, up to 10 seconds. It lists every second, except under the feature gate
  # EventedPLEG: remove this probe there.
  - name: progress
    metric:
      host: $(NODE_IP)
      port: 10250
      scheme: HTTPS
      serviceAccountToken: true
      name: kubelet_pleg_relist_interval_seconds
      quantile: 0.5
    expect: self.increase > 0 && self.?quantile.orValue(0) < 10
    messageExpression: "'the kubelet has been unable to list its containers since the last check'"
    reason: RelistStuck
    periodSeconds: 30
    timeoutSeconds: 20
    failureThreshold: 3
    onUnreachable: Error
  conditions:
  - {type: PLEGSlow, trueWhen: Failing, probes: [relist, progress]}
