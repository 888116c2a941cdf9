# Reports KubeletCertificateExpiring when the kubelet's client certificate has less than a week and less than 5% of its life
# left. The kubelet renews it with 10% to 30% to go, so this means that renewal is failing.
# A kubelet that rotates no client certificate, as on EKS, lacks the file and is healthy. If your kubelet has a --cert-dir
# of its own, correct the path. k3s and RKE2 renew theirs only when they restart.
apiVersion: nodepulse.io/v1alpha1
kind: NodeConditionPolicy
metadata:
  name: kubelet-certificate
spec:
  nodeSelector:
    matchLabels: {kubernetes.io/os: linux}
  probes:
  - name: client
    file: {path: /var/lib/kubelet/pki/kubelet-client-current.pem}
    expect: &is-not-expiring >-
      !self.exists || (has(self.certificateExpiresInSeconds) && (self.certificateExpiresInSeconds > 7 * 86400
      || (has(self.certificateLifetimeSeconds) && self.certificateExpiresInSeconds > self.certificateLifetimeSeconds / 20)))
    messageExpression: &time-left >-
      !has(self.certificateExpiresInSeconds) ? 'the file of the client certificate holds none' :
      self.certificateExpiresInSeconds <= 0 ? 'the client certificate has expired' :
      'the client certificate expires in ' + string(math.ceil(self.certificateExpiresInSeconds / 3600)) + ' hours'
    reason: ClientCertificateExpiring
    periodSeconds: 60
    failureThreshold: 2
    onUnreachable: Error
  - name: rancher-client
    file: {glob: "/var/lib/rancher/{k3s,rke2}/agent/client-kubelet.crt"}
    minTargets: 0
    expect: *is-not-expiring
    messageExpression: *time-left
    reason: ClientCertificateExpiring
    periodSeconds: 60
    failureThreshold: 2
    onUnreachable: Error
  conditions:
  - {type: KubeletCertificateExpiring, trueWhen: Failing, probes: [client, rancher-client]}
