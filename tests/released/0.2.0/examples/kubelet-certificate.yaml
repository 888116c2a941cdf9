# Reports KubeletCertificateExpiring when the kubelet's client certificate has less than a week left.
# The kubelet renews it with 10% to 30% of its life to go, so with the usual year this means that renewal is failing.
# For certificates that live less than 70 days, lower the limit to under a tenth of their life.
# Where the kubelet does not rotate a client certificate, the file is missing and the condition is Unknown.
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
    expect: self.certificateExpiresInSeconds > 7 * 86400
    messageExpression: >-
      self.certificateExpiresInSeconds <= 0 ? 'the client certificate has expired' :
      'the client certificate expires in ' + string(math.ceil(self.certificateExpiresInSeconds / 3600)) + ' hours'
    reason: ClientCertificateExpiring
    periodSeconds: 300
    failureThreshold: 2
    onUnreachable: Error
  conditions:
  - {type: KubeletCertificateExpiring, trueWhen: Failing, probes: [client]}
