apiVersion: test.nodepulse.io/v1alpha1
kind: PolicyTest
policies: [../raid-and-nvme.yaml]
tests:
- name: an array that lacks a disk is degraded, unless it is not in use
  steps:
  - observe:
      raid:
        targets:
          /sys/block/md0/md:
            text: {array_state: inactive, degraded: "1"}
    expect: {conditions: {RAIDDegraded: "False"}}
  - observe:
      raid:
        targets:
          /sys/block/md0/md:
            text: {array_state: clean, degraded: "1"}
    wait: 90s
    expect: {conditions: {RAIDDegraded: {status: "True", reason: DiskMissing}}}
- name: only a local controller counts
  steps:
  - observe:
      nvme:
        targets:
          /sys/class/nvme/nvme0: {text: {state: dead, transport: pcie}}
          /sys/class/nvme/nvme1: {text: {state: connecting, transport: tcp}}
          /sys/class/nvme/nvme2: {text: {state: resetting, transport: pcie, model: Amazon Elastic Block Store}}
    wait: 90s
    expect: {conditions: {NVMeControllerDown: {status: "True", message: "1 of 1 target fails: /sys/class/nvme/nvme0"}}}
