# Reports PLEGSlow when the kubelet is slow to list its containers or has stopped, as before it turns NotReady with "PLEG is
# not healthy". A listing takes milliseconds on a sound node. It needs the chart value agent.readKubeletMetrics=true.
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
  # The kubelet records a listing when it ends, so one that hangs shows only as none. It lists every second, except under
  # the feature gate EventedPLEG: remove this probe there.
  - name: progress
    metric:
      host: $(NODE_IP)
      port: 10250
      scheme: HTTPS
      serviceAccountToken: true
      name: kubelet_pleg_relist_duration_seconds
      quantile: 1
    expect: self.increase > 0
    messageExpression: "'the kubelet has finished no listing of its containers since the last check'"
    reason: RelistStuck
    periodSeconds: 30
    timeoutSeconds: 20
    failureThreshold: 3
    onUnreachable: Error
  conditions:
  - {type: PLEGSlow, trueWhen: Failing, probes: [relist, progress]}
