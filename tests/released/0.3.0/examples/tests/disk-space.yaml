apiVersion: test.nodepulse.io/v1alpha1
kind: PolicyTest
policies: [../disk-space.yaml]
setup:
- observe:
    root-space: &roomy {availablePercent: 60, inodesFreePercent: 90}
    kubelet-space: *roomy
    root-inodes: *roomy
    kubelet-inodes: *roomy
  expect: {conditions: {DiskSpaceLow: "False", InodesLow: "False"}}
tests:
- name: a disk that fills is reported after three runs
  steps:
  - observe: {root-space: {availablePercent: 20}}
    wait: 60s
    expect: {conditions: {DiskSpaceLow: "False"}}
  - wait: 30s
    expect:
      conditions: {DiskSpaceLow: {status: "True", reason: RootDiskLow}, InodesLow: "False"}
      events: [RootDiskLow]
- name: inodes have their own condition
  steps:
  - observe: {kubelet-inodes: {inodesFreePercent: 10}}
    wait: 90s
    expect: {conditions: {DiskSpaceLow: "False", InodesLow: {status: "True", reason: KubeletInodesLow}}}
- name: a read-only root is full by design
  steps:
  - observe: {root-space: {readOnly: true, availablePercent: 0}}
    wait: 5m
    expect: {conditions: {DiskSpaceLow: "False"}}
- name: a hung disk is Unknown, not full
  steps:
  - observe: {kubelet-space: {unreachable: timed out after 5s}}
    wait: 90s
    expect: {conditions: {DiskSpaceLow: {status: Unknown, reason: ProbeError}}}
