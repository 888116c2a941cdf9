apiVersion: test.nodepulse.io/v1alpha1
kind: PolicyTest
policies: [../kubelet-health.yaml]
setup:
- observe: {healthz: {status: 200}}
  expect: {conditions: {KubeletProblem: "False"}}
tests:
- name: a kubelet that says it is unhealthy is reported
  steps:
  - observe: {healthz: {status: 500}}
    wait: 30s
    expect: {conditions: {KubeletProblem: {status: "True", reason: KubeletNotHealthy}}}
- name: after a reboot it has five minutes to come up
  steps:
  - observe: {healthz: {unreachable: connection refused}}
    do: reboot
    wait: 5m
    expect: {conditions: {KubeletProblem: {status: Unknown, reason: Pending}}}
  - wait: 2m
    expect: {conditions: {KubeletProblem: "True"}}
