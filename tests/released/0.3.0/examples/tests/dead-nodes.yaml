apiVersion: test.nodepulse.io/v1alpha1
kind: PolicyTest
policies: [../actions/dead-nodes.yaml]
nodes: [a, b, c, d, e]
tests:
- name: a dead node is drained after ten minutes, and given back five minutes after its return
  steps:
  - {node: a, do: powerOff, wait: 9m, expect: {cordoned: false}}
  - {node: a, wait: 2m, expect: {cordoned: true, events: [ActionApplied, Drained]}}
  - {node: a, do: powerOn, wait: 4m, expect: {cordoned: true}}
  - {wait: 1m, expect: {cordoned: false}}
- name: the budget lets one node be drained at a time
  steps:
  - {node: a, do: powerOff, wait: 1m}
  - {node: b, do: powerOff, wait: 15m, expect: {cordoned: false, withheld: {drain: {MaxDisrupted: 1}}}}
  - {node: a, expect: {cordoned: true}}
- name: nothing is drained when most nodes die at once
  steps:
  - {node: [a, b, c, d], do: powerOff, wait: 15m}
  - expect: {cordoned: false, withheld: {drain: {HaltAbove: 4}}}
