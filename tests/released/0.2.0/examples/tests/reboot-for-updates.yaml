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
