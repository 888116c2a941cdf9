apiVersion: test.nodepulse.io/v1alpha1
kind: PolicyTest
policies: [../stuck-processes.yaml]
tests:
- name: a process that is blocked for five minutes is reported
  steps:
  - observe: {processes: {blocked: 1, blockedSeconds: 299, zombies: 999}}
    expect: {conditions: {ProcessesStuck: "False"}}
  - observe: {processes: {blocked: 1, blockedSeconds: 300, zombies: 0}}
    wait: 2m
    expect: {conditions: {ProcessesStuck: {status: "True", reason: BlockedOrZombies}}}
