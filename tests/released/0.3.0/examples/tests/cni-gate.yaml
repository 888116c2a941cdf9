apiVersion: test.nodepulse.io/v1alpha1
kind: PolicyTest
policies: [../actions/cni-gate.yaml, ../cni.yaml]
nodes:
- uptime: 0s
  taints: [startup-taint.cluster-autoscaler.kubernetes.io/cni:NoSchedule]
tests:
- name: a new node keeps its taint until the plugin is ready
  steps:
  - observe: {plugin-pod: {count: 1, ready: 0}}
    wait: 10m
    expect: {taints: [startup-taint.cluster-autoscaler.kubernetes.io/cni:NoSchedule]}
  - observe: {plugin-pod: {count: 1, ready: 1}}
    wait: 10s
    expect: {taints: [], events: [StartupTaintRemoved]}
