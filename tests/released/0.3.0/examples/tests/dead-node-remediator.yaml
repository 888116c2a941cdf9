apiVersion: test.nodepulse.io/v1alpha1
kind: PolicyTest
policies: [../actions/dead-node-remediator.yaml]
setup:
- do: powerOff
  wait: 6m
  expect: {repair: {phase: Running, attempts: [remediation]}}
tests:
- name: the repair ends once the remediator has brought the node back
  steps:
  - do: powerOn
    wait: 3m
    expect: {repair: Succeeded, actions: {remediate: NotApplied}}
- name: a remediator that gives up leaves the node to a person
  steps:
  - results: {remediation: Failed}
    wait: 1m
    expect: {repair: {phase: Failed, reason: NotCured, waitsForAck: true}}
- name: a kubelet that keeps crashing is handed over too, although Ready alternates
  steps:
  - {do: powerOn, wait: 3m, expect: {repair: Succeeded}}
  - {set: {conditions: {Ready: "False"}}, wait: 3m}
  - {set: {conditions: {Ready: Unknown}}, wait: 3m, expect: {repair: {phase: Running, count: 2}}}
