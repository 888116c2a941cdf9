apiVersion: test.nodepulse.io/v1alpha1
kind: PolicyTest
policies: [../raid-and-nvme.yaml]
tests:
- name: an array that lacks a disk is degraded, and a container for arrays is not
  steps:
  - observe:
      raid:
        targets:
          /sys/block/md0/md:
            text: {array_state: inactive, metadata_version: "external:imsm"}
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
- name: an array that could not be started is degraded
  steps:
  - observe: {raid: {targets: {/sys/block/md0/md: {text: {array_state: inactive, level: raid5, metadata_version: "1.2"}}}}}
    wait: 90s
    expect: {conditions: {RAIDDegraded: {status: "True", message: array_state=inactive}}}
- name: a local disk that vanishes is reported until a reboot, and a volume that is detached is not
  steps:
  - observe:
      nvme:
        targets:
          /sys/class/nvme/nvme0: &local {text: {state: live, transport: pcie}}
          /sys/class/nvme/nvme1: {text: {state: live, transport: pcie, model: Amazon Elastic Block Store}}
    expect: {conditions: {NVMeControllerDown: "False"}}
  - observe: {nvme: {targets: {/sys/class/nvme/nvme0: *local}}}
    wait: 5m
    expect: {conditions: {NVMeControllerDown: "False"}}
  - observe: {nvme: {targets: {}}}
    wait: 90s
    expect: {conditions: {NVMeControllerDown: {status: "True", message: /sys/class/nvme/nvme0 is gone}}}
  - do: reboot
    wait: 5m
    expect: {conditions: {NVMeControllerDown: "False"}}
