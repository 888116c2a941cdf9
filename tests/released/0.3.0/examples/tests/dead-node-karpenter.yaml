apiVersion: test.nodepulse.io/v1alpha1
kind: PolicyTest
policies: [../actions/dead-node-karpenter.yaml]
nodes:
- {name: old, labels: &karpenter {karpenter.sh/nodepool: default}}
- {name: new, labels: *karpenter, joined: false}
- {name: static}
- {name: other, labels: *karpenter}
tests:
- name: a dead node is deleted, and its repair ends once a healthy one has joined
  steps:
  - {node: [old, static], do: powerOff, wait: 14m, expect: {exists: true}}
  - {node: old, wait: 2m, expect: {exists: false, repair: {phase: Running, attempts: [deleteNode]}}}
  - {node: static, expect: {exists: true, repair: Absent}}
  - {node: new, do: join, wait: 3m}
  - {node: old, expect: {repair: {phase: Succeeded, reason: Replaced}}}
- name: Karpenter starts the replacement as soon as the Pods are Pending, which is before the deletion
  steps:
  - {node: old, do: powerOff, wait: 7m}
  - {node: new, do: join, wait: 9m}
  - {node: old, expect: {exists: false, repair: {phase: Succeeded, reason: Replaced}}}
- name: a node that needs no replacement makes way for the next repair
  steps:
  - {node: old, do: powerOff, wait: 46m, expect: {repair: {phase: Succeeded, reason: Removed}}}
  - {node: other, do: powerOff, wait: 16m, expect: {exists: false}}
- name: a sick replacement stops further deletions until it is healthy
  steps:
  - {node: old, do: powerOff, wait: 40m}
  - {node: new, do: join}
  - {node: new, set: {conditions: {Ready: "False"}}, wait: 6m}
  - {node: old, expect: {repair: {phase: Failed, reason: NotReplaced, waitsForAck: true}}}
  - {node: new, set: {conditions: {Ready: "True"}}, wait: 3m}
  - {node: old, expect: {repair: {phase: Failed, waitsForAck: false}}}
