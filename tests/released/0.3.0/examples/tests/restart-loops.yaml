apiVersion: test.nodepulse.io/v1alpha1
kind: PolicyTest
policies: [../restart-loops.yaml]
tests:
- name: the fifth restart is a loop
  steps:
  - observe: {kubelet: {restarts: 4}, containerd: {restarts: 0}}
    expect: {conditions: {ServiceRestartLoop: "False"}}
  - observe: {kubelet: {restarts: 5}}
    wait: 90s
    expect: {conditions: {ServiceRestartLoop: {status: "True", reason: KubeletRestarting}}}
