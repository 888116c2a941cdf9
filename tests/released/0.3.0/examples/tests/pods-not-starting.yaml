apiVersion: test.nodepulse.io/v1alpha1
kind: PolicyTest
policies: [../actions/pods-not-starting.yaml, ../pod-starts.yaml]
setup:
- observe: {sandboxes: {startProblem: no IP addresses available}}
  wait: 100s
  expect: {cordoned: true, repair: {attempts: [restartUnit]}}
tests:
- name: a restart that helps is verified with a Pod
  steps:
  - observe: {sandboxes: {startProblem: ""}}
    wait: 5m
    expect: {cordoned: false, repair: {phase: Succeeded, attempts: [restartUnit, verify]}}
- name: a node on which no Pod runs after its reboot stays out, although it is quiet
  steps:
  - {wait: 130s, expect: {repair: {attempts: [restartUnit, drain, reboot]}}}
  - results: {pod: Failed}
    observe: {sandboxes: {startProblem: ""}}
    wait: 1h
    expect: {cordoned: true, repair: {phase: Failed, attempts: [restartUnit, drain, reboot, verify]}}
