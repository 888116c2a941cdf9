# Reports ServiceRestartLoop when the kubelet or containerd has restarted 5 times in 20 minutes. A service that keeps
# crashing can look healthy at every health check. It needs systemd; with CRI-O the second unit is crio.
apiVersion: nodepulse.io/v1alpha1
kind: NodeConditionPolicy
metadata:
  name: restart-loops
spec:
  nodeSelector:
    matchLabels: {kubernetes.io/os: linux}
  probes:
  - name: kubelet
    systemd: {unit: kubelet, windowSeconds: 1200}
    expect: self.restarts < 5
    reason: KubeletRestarting
    periodSeconds: 30
    onUnreachable: Error # If systemd does not answer, report Unknown, not a restart loop.
  - name: containerd
    systemd: {unit: containerd, windowSeconds: 1200}
    expect: self.restarts < 5
    reason: RuntimeRestarting
    periodSeconds: 30
    onUnreachable: Error
  conditions:
  - {type: ServiceRestartLoop, trueWhen: Failing, probes: [kubelet, containerd]}
