apiVersion: test.nodepulse.io/v1alpha1
kind: PolicyTest
policies: [../kubelet-certificate.yaml]
tests:
- name: a certificate is reported in its last week
  steps:
  - observe: {client: {certificateExpiresInSeconds: 691200}}
    expect: {conditions: {KubeletCertificateExpiring: "False"}}
  - observe: {client: {certificateExpiresInSeconds: 86400}}
    wait: 10m
    expect: {conditions: {KubeletCertificateExpiring: {status: "True", message: expires in 24 hours}}}
- name: a missing certificate is Unknown
  steps:
  - observe: {client: {exists: false}}
    wait: 10m
    expect: {conditions: {KubeletCertificateExpiring: {status: Unknown, reason: ProbeError}}}
