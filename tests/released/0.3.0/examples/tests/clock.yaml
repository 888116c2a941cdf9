apiVersion: test.nodepulse.io/v1alpha1
kind: PolicyTest
policies: [../clock.yaml]
tests:
- name: a clock that loses its time source is reported after three runs
  steps:
  - observe: {synchronized: {clock: {synchronized: true}}}
    expect: {conditions: {ClockUnsynchronized: "False"}}
  - observe: {synchronized: {clock: {synchronized: false}}}
    wait: 1m
    expect: {conditions: {ClockUnsynchronized: "False"}}
  - wait: 30s
    expect: {conditions: {ClockUnsynchronized: {status: "True", reason: NoTimeSource}}}
- name: a node that has just booted gets three minutes to synchronise
  nodes: [{uptime: 0s}]
  steps:
  - observe: {synchronized: {clock: {synchronized: false}}}
    wait: 3m
    expect: {conditions: {ClockUnsynchronized: {status: Unknown, reason: Pending}}}
  - wait: 1m
    expect: {conditions: {ClockUnsynchronized: "True"}}
