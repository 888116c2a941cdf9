apiVersion: test.nodepulse.io/v1alpha1
kind: PolicyTest
policies: [../pid-exhaustion.yaml]
tests:
- name: a node that uses nine tenths of its PIDs is reported
  steps:
  - observe: {pids: {pids: {usedPercent: 89}}}
    wait: 30s
    expect: {conditions: {PIDsLow: "False"}}
  - observe: {pids: {pids: {usedPercent: 90}}}
    wait: 30s
    expect: {conditions: {PIDsLow: {status: "True", reason: TooManyTasks}}}
