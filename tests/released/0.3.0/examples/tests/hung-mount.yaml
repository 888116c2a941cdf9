apiVersion: test.nodepulse.io/v1alpha1
kind: PolicyTest
policies: [../hung-mount.yaml]
tests:
- name: a filesystem that does not answer is reported, and a full one is not
  steps:
  - observe: {kubelet: {availablePercent: 0}}
    expect: {conditions: {MountHung: "False"}}
  - observe: {kubelet: {unreachable: timed out after 10s}}
    wait: 90s
    expect: {conditions: {MountHung: {status: "True", reason: FilesystemNotAnswering}}}
