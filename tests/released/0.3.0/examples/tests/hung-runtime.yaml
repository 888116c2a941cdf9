apiVersion: test.nodepulse.io/v1alpha1
kind: PolicyTest
policies: [../actions/hung-runtime.yaml, ../container-runtime.yaml]
setup:
- observe: {containerd: {status: SERVING}}
- observe: {containerd: {unreachable: timed out after 5s}}
  wait: 90s # Three runs, and then the trigger's minute.
  expect:
    cordoned: true
    repair: {phase: Running, attempts: [restartUnit]}
tests:
- name: a restart that cures the runtime ends the repair
  steps:
  - observe: {containerd: {status: SERVING}}
    wait: 4m
    expect: {repair: {phase: Succeeded, attempts: [restartUnit]}, cordoned: false}
- name: after two restarts the node is rebooted, even if it cannot be drained
  steps:
  - results: {drain: TimedOut}
    wait: 9m30s
    expect:
      repair:
        attempts: [restartUnit, restartUnit, drain, reboot]
        results: [Completed, Completed, TimedOut, Running]
  - observe: {containerd: {status: SERVING}}
    wait: 5m
    expect: {repair: Succeeded, cordoned: false}
- name: a node that nothing cures waits for a person
  steps:
  - wait: 30m
    expect: {repair: {phase: Failed, reason: NotCured, waitsForAck: true}, cordoned: true}
  - do: ack
    wait: 10s
    expect: {repair: {phase: Running, count: 2}}
