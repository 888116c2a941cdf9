apiVersion: test.nodepulse.io/v1alpha1
kind: PolicyTest
policies: [../actions/reboot-for-updates.yaml]
start: 2026-01-10T21:00:00+01:00 # A Saturday, an hour before the window opens.
setup:
- observe: {sentinel: {exists: true}}
tests:
- name: a patched node is rebooted once the window opens
  steps:
  - wait: 59m
    expect: {repair: Absent, withheld: {reboot: {OutsideWindow: 1}}}
  - wait: 90s
    expect: {cordoned: true, repair: {attempts: [drain, reboot]}}
  - observe: {sentinel: {exists: false}} # The reboot has emptied /run.
    wait: 5m
    expect: {cordoned: false, repair: Succeeded}
- name: an update that keeps the first node from coming back stops the rollout
  start: 2026-01-10T22:00:00+01:00
  nodes: [a, b]
  steps:
  - results: {reboot: TimedOut}
    wait: 20m
  - {node: a, expect: {repair: Failed}}
  - {node: b, expect: {repair: Absent, cordoned: false}}
- name: a node that cannot be drained is given back, and tried again after the others
  start: 2026-01-10T22:00:00+01:00
  nodes: [a, b]
  steps:
  - {node: a, results: {drain: TimedOut}, wait: 30m30s, expect: {cordoned: false, repair: {phase: Cancelled, reason: DrainTimedOut}}}
  - {node: b, wait: 30s, expect: {repair: {attempts: [drain, reboot]}}}
  - {node: b, observe: {sentinel: {exists: false}}, wait: 5m, expect: {repair: Succeeded, withheld: {reboot: {Backoff: 1}}}}
  - {node: a, wait: 10m, expect: {repair: {phase: Running, count: 2}}}
- name: a third update in a day waits, and the node stays in service
  start: 2026-01-10T22:00:00+01:00
  steps:
  - wait: 30s
  - {observe: {sentinel: {exists: false}}, wait: 10m, expect: {repair: {phase: Succeeded, count: 1}}}
  - {observe: {sentinel: {exists: true}}, wait: 75s}
  - {observe: {sentinel: {exists: false}}, wait: 10m, expect: {repair: {phase: Succeeded, count: 2}}}
  - {observe: {sentinel: {exists: true}}, wait: 10m, expect: {cordoned: false, withheld: {reboot: {LimitReached: 1}}}}
