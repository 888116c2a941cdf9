apiVersion: test.nodepulse.io/v1alpha1
kind: PolicyTest
policies: [../cloud-notices-azure.yaml]
nodes:
- labels: {kubernetes.azure.com/cluster: production}
setup:
- observe: {termination: {notices: []}, maintenance: {notices: []}}
  expect: {conditions: {TerminationNotice: "False", MaintenanceNotice: "False"}}
tests:
- name: a termination is reported within a second
  steps:
  - observe:
      termination: {notices: [{kind: Termination, code: Preempt, inSeconds: 30}]}
    wait: 1s
    expect: {conditions: {TerminationNotice: {status: "True", reason: TerminationDue, message: in 30s}}}
- name: what is a day away is only maintenance
  steps:
  - observe:
      termination: &tomorrow {notices: [{kind: Termination, code: Redeploy, inSeconds: 86400}]}
      maintenance: *tomorrow
    wait: 10s
    expect: {conditions: {TerminationNotice: "False", MaintenanceNotice: "True"}}
- name: a metadata service that does not answer is no notice
  steps:
  - observe: {termination: {error: the metadata service gave no answer}}
    wait: 3s
    expect: {conditions: {TerminationNotice: {status: Unknown, reason: ProbeError}}}
