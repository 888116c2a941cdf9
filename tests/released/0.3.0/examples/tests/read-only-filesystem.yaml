apiVersion: test.nodepulse.io/v1alpha1
kind: PolicyTest
policies: [../read-only-filesystem.yaml]
tests:
- name: a filesystem that turns read-only is reported after two runs
  steps:
  - observe: {kubelet: {readOnly: false}, logs: {readOnly: false}}
    expect: {conditions: {FilesystemReadOnly: "False"}}
  - observe: {logs: {readOnly: true}}
    wait: 20s
    expect: {conditions: {FilesystemReadOnly: {status: "True", reason: LogFilesystemReadOnly}}}
