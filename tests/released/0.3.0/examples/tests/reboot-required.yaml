apiVersion: test.nodepulse.io/v1alpha1
kind: PolicyTest
policies: [../reboot-required.yaml]
tests:
- name: the sentinel file is a notice, not a warning
  steps:
  - observe: {sentinel: {targets: {}}}
    expect: {conditions: {RebootRequired: "False"}}
  - observe: {sentinel: {targets: {/run/reboot-needed: {}}}}
    wait: 1m
    expect:
      conditions: {RebootRequired: {status: "True", message: /run/reboot-needed exists}}
      events: [{reason: UpdatesInstalled, type: Normal}]
