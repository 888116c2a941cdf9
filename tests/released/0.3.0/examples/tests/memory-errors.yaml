apiVersion: test.nodepulse.io/v1alpha1
kind: PolicyTest
policies: [../memory-errors.yaml]
tests:
- name: one uncorrected error is a fault
  steps:
  - observe:
      uncorrected:
        targets:
          /sys/devices/system/edac/mc/mc0:
            text: {ue_count: "0"}
    expect: {conditions: {MemoryFault: "False"}}
  - observe:
      uncorrected:
        targets:
          /sys/devices/system/edac/mc/mc0:
            text: {ue_count: "1"}
    wait: 1m
    expect: {conditions: {MemoryFault: {status: "True", message: mc0 has ue_count=1}}}
- name: a thousand corrected errors are a notice for a day
  steps:
  - observe:
      corrected:
        targets:
          /sys/devices/system/edac/mc/mc0:
            text: {ce_count: "70000"}
    expect: {conditions: {MemoryWearing: "False"}}
  - observe:
      corrected:
        targets:
          /sys/devices/system/edac/mc/mc0:
            text: {ce_count: "71000"}
    wait: 23h
    expect:
      conditions: {MemoryWearing: "True"}
      events: [{reason: ManyCorrectedErrors, type: Normal}]
  - wait: 2h
    expect: {conditions: {MemoryWearing: "False"}}
