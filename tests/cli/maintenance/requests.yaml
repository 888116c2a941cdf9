apiVersion: test.nodepulse.io/v1alpha1
kind: PolicyTest
policies: [policy.yaml]
setup:
- {observe: {fault: {exists: false}, updates: {exists: false}}, wait: 10s}
tests:
- name: a request waits for the window, unless it says now
  start: 2026-01-05T09:00:00Z
  steps:
  - {run: patch, wait: 1h, expect: {repair: Absent, withheld: {patch: {OutsideWindow: 1}}}}
  - {run: {action: patch, now: true}, wait: 4h, expect: {repair: {phase: Succeeded, count: 1}, annotations: {nodepulse.io/run: Absent}}}
- name: a request does not outlast a hold, or someone's cordon
  start: 2026-01-05T11:50:00Z
  nodes: [a, b]
  steps:
  - {run: patch, wait: 5s}
  - {node: a, do: hold, wait: 10s}
  - {node: a, do: release}
  - {node: b, set: {cordoned: true}, wait: 10s}
  - {node: b, set: {cordoned: false}}
  - {wait: 20m, expect: {repair: Absent, annotations: {nodepulse.io/run: Absent}}}
- name: a request that cannot be carried out is dropped after a day
  steps:
  - {results: {steps: {set: Failed}}, run: {action: patch, now: true}, wait: 25h}
  - expect: {annotations: {nodepulse.io/run: Absent}}
- name: now does not reach into a freeze that begins later, but a person may say it in one
  start: 2026-01-31T23:50:00Z
  steps:
  - {results: {steps: {set: Failed}}, run: {action: patch, now: true}, wait: 1m}
  - {results: {steps: {set: Completed}}, wait: 1h, expect: {repair: {phase: Cancelled, count: 1}}}
  - {run: {action: patch, now: true}, wait: 10m, expect: {repair: Succeeded}}
