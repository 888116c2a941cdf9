apiVersion: test.nodepulse.io/v1alpha1
kind: PolicyTest
policies: [../pcie.yaml]
tests:
- name: a GPU that runs narrower than its slot allows is reported
  steps:
  - observe:
      width:
        targets:
          "/sys/bus/pci/devices/0000:3b:00.0":
            text: {class: "0x030200", current_link_width: "8", max_link_width: "16", ../max_link_width: "8"}
    expect: {conditions: {PCIeLinkDegraded: "False"}}
  - observe:
      width:
        targets:
          "/sys/bus/pci/devices/0000:3b:00.0":
            text: {class: "0x030200", current_link_width: "8", max_link_width: "16", ../max_link_width: "16"}
    wait: 4m
    expect: {conditions: {PCIeLinkDegraded: {status: "True", message: runs at x8; the card has x16}}}
- name: a new fatal error is reported, and an old one is not
  steps:
  - observe:
      fatal-errors:
        targets:
          "/sys/bus/pci/devices/0000:3b:00.0":
            text: {aer_dev_fatal: TOTAL_ERR_FATAL 2}
    expect: {conditions: {PCIeErrors: "False"}}
  - observe:
      fatal-errors:
        targets:
          "/sys/bus/pci/devices/0000:3b:00.0":
            text: {aer_dev_fatal: TOTAL_ERR_FATAL 3}
    wait: 2m
    expect: {conditions: {PCIeErrors: {status: "True", reason: FatalError}}}
