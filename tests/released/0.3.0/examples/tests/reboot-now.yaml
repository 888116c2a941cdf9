apiVersion: test.nodepulse.io/v1alpha1
kind: PolicyTest
policies: [../actions/reboot-now.yaml]
nodes: [a, b, c]
tests:
- name: only the nodes that were named are rebooted, one at a time and once
  steps:
  - {wait: 1h, expect: {repair: Absent}}
  - {node: [a, b], run: reboot, wait: 30s}
  - {node: a, expect: {cordoned: true, repair: {attempts: [drain, reboot]}}}
  - {node: b, expect: {cordoned: false, repair: Absent}}
  - {node: [a, b], wait: 1h, expect: {cordoned: false, repair: {phase: Succeeded, count: 1}}}
  - {node: c, expect: {repair: Absent}}
- name: after a node that does not come back, the others wait
  steps:
  - {results: {reboot: TimedOut}, run: reboot, wait: 1h}
  - {node: a, expect: {repair: Failed}}
  - {node: [b, c], expect: {repair: Absent}}
