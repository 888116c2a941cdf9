apiVersion: test.nodepulse.io/v1alpha1
kind: PolicyTest
policies: [../kubelet-certificate.yaml]
setup:
- observe: {rancher-client: {targets: {}}}
tests:
- name: a certificate is reported in its last week
  steps:
  - observe: {client: {certificateExpiresInSeconds: 691200}}
    expect: {conditions: {KubeletCertificateExpiring: "False"}}
  - observe: {client: {certificateExpiresInSeconds: 86400}}
    wait: 10m
    expect: {conditions: {KubeletCertificateExpiring: {status: "True", message: expires in 24 hours}}}
- name: a certificate of 30 days is not reported while it may still be renewed as usual
  steps:
  - observe: {client: {certificateExpiresInSeconds: 259200, certificateLifetimeSeconds: 2592000}}
    wait: 10m
    expect: {conditions: {KubeletCertificateExpiring: "False"}}
  - observe: {client: {certificateExpiresInSeconds: 86400, certificateLifetimeSeconds: 2592000}}
    wait: 10m
    expect: {conditions: {KubeletCertificateExpiring: "True"}}
- name: a kubelet without a certificate has none that could expire
  steps:
  - observe: {client: {exists: false}}
    expect: {conditions: {KubeletCertificateExpiring: "False"}}
- name: a file that has lost its certificate is reported
  steps:
  - observe: {client: {exists: true}}
    wait: 10m
    expect: {conditions: {KubeletCertificateExpiring: {status: "True", message: holds none}}}
- name: the certificate of k3s is reported too
  steps:
  - observe:
      client: {exists: false}
      rancher-client: {targets: {/var/lib/rancher/k3s/agent/client-kubelet.crt: {certificateExpiresInSeconds: 86400}}}
    wait: 10m
    expect: {conditions: {KubeletCertificateExpiring: {status: "True", message: expires in 24 hours}}}
