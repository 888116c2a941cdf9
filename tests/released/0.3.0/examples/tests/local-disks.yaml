apiVersion: test.nodepulse.io/v1alpha1
kind: PolicyTest
policies: [../local-disks.yaml]
tests:
- name: the message names the disk that is full, and a read-only image is not one
  steps:
  - observe:
      space:
        targets:
          /: {availablePercent: 50}
          /data: {availablePercent: 10}
          /mnt/image: {availablePercent: 0, readOnly: true}
      inodes:
        targets:
          /data: {inodesFreePercent: 80}
    wait: 3m
    expect:
      conditions:
        LocalDiskSpaceLow: {status: "True", message: "1 of 3 targets fails: /data"}
        LocalDiskInodesLow: "False"
- name: a filesystem that has stopped is reported
  steps:
  - observe: {stopped: {targets: {/data: {stopped: true}}}}
    wait: 1m
    expect: {conditions: {LocalDiskReadOnly: {status: "True", reason: FilesystemStopped}}}
- name: a hung mount does not answer, and its space is Unknown
  steps:
  - observe:
      answers: &hung
        targets:
          /: {availablePercent: 50}
          /data: {unreachable: no answer within 10s}
      space: *hung
    wait: 3m
    expect: {conditions: {MountNotAnswering: {status: "True", message: /data}, LocalDiskSpaceLow: Unknown}}
- name: a node that runs from memory is healthy
  steps:
  - observe: {space: {targets: {}}}
    expect: {conditions: {LocalDiskSpaceLow: "False"}}
