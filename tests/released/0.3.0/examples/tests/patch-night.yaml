apiVersion: test.nodepulse.io/v1alpha1
kind: PolicyTest
policies: [../actions/patch-night.yaml]
start: 2026-01-05T22:00:00+01:00 # A Monday, as the window opens.
nodes: [a, b]
setup:
- observe: {updates: {exitCode: 1, stdout: 12 updates are available}, sentinel: {exists: false}}
tests:
- name: one node after the other is patched, and the flag is unset each time
  steps:
  - {node: a, wait: 30s, expect: {cordoned: true, repair: {attempts: [pod, drain, exec, reboot]}}}
  - {node: b, expect: {repair: Absent}}
  - node: a
    observe: {updates: {exitCode: 0}}
    wait: 4m
    expect: {cordoned: false, repair: {phase: Succeeded, attempts: [pod, drain, exec, reboot, verify, finally]}}
  - {node: b, expect: {repair: Running}}
- name: while Ceph is not healthy, no node is drained
  nodes: [a]
  steps:
  - {results: {steps: {ceph-set-noout: TimedOut}}, wait: 59m, expect: {cordoned: false, repair: {attempts: [pod]}}}
  - wait: 3m
    expect: {cordoned: false, repair: {phase: Cancelled, reason: RequiredStepFailed, attempts: [pod, finally]}}
- name: after an update that fails, the node is not rebooted, the flag is unset, and the rollout stops
  steps:
  - node: a
    results: {exec: Failed}
    wait: 30m
    expect:
      cordoned: true
      repair: {phase: Failed, reason: RequiredStepFailed, attempts: [pod, drain, exec, finally, verify]}
  - {node: b, expect: {repair: Absent}}
- name: nothing starts in a freeze
  start: 2027-12-20T22:00:00+01:00
  steps:
  - {wait: 6h, expect: {repair: Absent, withheld: {patch: {OutsideWindow: 2}}}}
- name: nothing starts on a Friday night
  start: 2026-01-09T22:00:00+01:00
  steps:
  - {wait: 6h, expect: {repair: Absent}}
- name: a check that cannot run starts nothing
  start: 2026-01-05T19:00:00+01:00
  steps:
  - {observe: {updates: {exitCode: 2}}, wait: 5h, expect: {conditions: {UpdatesAvailable: Unknown}, repair: Absent}}
