apiVersion: test.nodepulse.io/v1alpha1
kind: PolicyTest
policies: [../actions/drain-on-termination.yaml, ../cloud-notices-aws.yaml]
nodes:
- {name: a, labels: &aws {topology.k8s.aws/zone-id: use1-az1}}
- {name: b, labels: *aws}
tests:
- name: every node with a notice is drained at once, whatever the budget
  steps:
  - observe: {termination: {notices: []}}
    expect: {cordoned: false}
  - observe: {termination: {notices: [{kind: Termination, code: terminate, inSeconds: 120}]}}
    wait: 1s
    expect: {cordoned: true, events: [ActionApplied, DrainStarted]}
