apiVersion: test.nodepulse.io/v1alpha1
kind: PolicyTest
policies: [../actions/dead-node-karpenter.yaml]
nodes:
- {name: old, labels: &karpenter {karpenter.sh/nodepool: default}}
- {name: new, labels: *karpenter, joined: false}
- {name: static}
tests:
- name: a dead node is deleted, and its repair ends once a healthy one has joined
  steps:
  - {node: [old, static], do: powerOff, wait: 14m, expect: {exists: true}}
  - {node: old, wait: 2m, expect: {exists: false, repair: {phase: Running, attempts: [deleteNode]}}}
  - {node: static, expect: {exists: true, repair: Absent}}
  - {node: new, do: join, wait: 3m}
  - {node: old, expect: {repair: {phase: Succeeded, reason: Replaced}}}
- name: without a replacement the repair fails
  steps:
  - {node: old, do: powerOff, wait: 50m, expect: {repair: {phase: Failed, reason: NotReplaced}}}
