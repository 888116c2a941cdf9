apiVersion: test.nodepulse.io/v1alpha1
kind: PolicyTest
policies: [../conntrack.yaml]
tests:
- name: a table that is nearly full is reported until three runs have passed
  steps:
  - observe: {entries: {conntrack: {usedPercent: 90}}}
    wait: 30s
    expect: {conditions: {ConntrackTableFull: {status: "True", reason: ConntrackEntriesHigh}}}
  - observe: {entries: {conntrack: {usedPercent: 89}}}
    wait: 20s
    expect: {conditions: {ConntrackTableFull: "True"}}
  - wait: 10s
    expect: {conditions: {ConntrackTableFull: "False"}}
- name: a node without conntrack is healthy
  steps:
  - observe: {entries: {}}
    wait: 30s
    expect: {conditions: {ConntrackTableFull: "False"}}
