# Reports KubeletProblem when the kubelet's health endpoint fails or does not answer for 30 seconds.
# 10248 is the kubelet's default healthzPort.
apiVersion: nodepulse.io/v1alpha1
kind: NodeConditionPolicy
metadata:
  name: kubelet-health
spec:
  nodeSelector:
    matchLabels: {kubernetes.io/os: linux}
  startupGraceSeconds: 300
  probes:
  - name: healthz
    httpGet: {path: /healthz, port: 10248}
    reason: KubeletNotHealthy
  conditions:
  - {type: KubeletProblem, trueWhen: Failing, probes: [healthz]}
