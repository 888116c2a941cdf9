apiVersion: test.nodepulse.io/v1alpha1
kind: PolicyTest
policies: [../actions/rollout.yaml]
tests:
- name: in Observe mode it only says what it would do
  steps:
  - set: {conditions: {DiskSpaceLow: "True"}} # In a cluster, disk-space writes this.
    wait: 1m
    expect:
      cordoned: false
      withheld: {quarantine: {Observe: 1}}
      events: [ActionWithheld]
