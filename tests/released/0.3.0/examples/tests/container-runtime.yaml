apiVersion: test.nodepulse.io/v1alpha1
kind: PolicyTest
policies: [../container-runtime.yaml]
setup:
- observe: {containerd: {status: SERVING}}
  expect: {conditions: {ContainerRuntimeProblem: "False"}}
tests:
- name: a runtime that hangs is reported, and so is its return
  steps:
  - observe: {containerd: {unreachable: timed out after 5s}}
    wait: 30s
    expect:
      conditions: {ContainerRuntimeProblem: {status: "True", message: timed out}}
      events: [RuntimeNotServing]
  - observe: {containerd: {status: SERVING}}
    wait: 10s
    expect: {conditions: {ContainerRuntimeProblem: "False"}}
- name: the condition of an agent that has died is marked stale
  steps:
  - do: stopAgent
    wait: 4m
    expect: {conditions: {ContainerRuntimeProblem: {status: Unknown, reason: HeartbeatStale}}}
