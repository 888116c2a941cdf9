apiVersion: test.nodepulse.io/v1alpha1
kind: PolicyTest
policies: [../pod-starts.yaml]
tests:
- name: Pods that are not Ready are no problem, and sandboxes that fail are
  steps:
  - observe: {sandboxes: {count: 200, ready: 0, startProblem: ""}}
    wait: 10m
    expect: {conditions: {PodStartProblem: "False"}}
  - observe: {sandboxes: {startProblem: "Pods of 2 namespaces cannot start: no IP addresses available"}}
    wait: 30s
    expect: {conditions: {PodStartProblem: {status: "True", reason: SandboxesFail, message: no IP addresses}}}
