apiVersion: test.nodepulse.io/v1alpha1
kind: PolicyTest
policies: [../maintenance-flag.yaml]
tests:
- name: the condition follows the file
  steps:
  - observe: {flag: {exists: false}}
    expect: {conditions: {MaintenanceRequested: "False"}}
  - observe: {flag: {exists: true}}
    wait: 2s
    expect:
      conditions: {MaintenanceRequested: {status: "True", message: /etc/nodepulse/maintenance exists}}
      events: [FlagFilePresent]
