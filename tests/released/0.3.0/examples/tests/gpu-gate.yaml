apiVersion: test.nodepulse.io/v1alpha1
kind: PolicyTest
policies: [../actions/gpu-gate.yaml]
nodes:
- uptime: 0s
  taints: &gate [startup-taint.cluster-autoscaler.kubernetes.io/gpu:NoSchedule]
tests:
- name: a new node takes work once it has passed
  steps:
  - {wait: 2s, expect: {taints: *gate, repair: Running}}
  - {wait: 30s, expect: {taints: [], repair: {phase: Succeeded, attempts: [verify], count: 1}}}
- name: one that fails keeps its taint, and is tested again only after an ack
  steps:
  - {results: {pod: Failed}, wait: 2h, expect: {taints: *gate, repair: {phase: Failed, reason: TestFailed, count: 1}}}
  - {results: {pod: Completed}, do: ack, wait: 1m, expect: {taints: [], repair: {phase: Succeeded, count: 2}}}
- name: a Pod that is refused is no failed test, and is tried again
  steps:
  - {results: {pod: Refused}, wait: 31m, expect: {taints: *gate, repair: {phase: Cancelled, reason: StepNotPossible}}}
  - {results: {pod: Completed}, wait: 20m, expect: {taints: [], repair: Succeeded}}
