apiVersion: test.nodepulse.io/v1alpha1
kind: PolicyTest
policies: [../actions/gpu-reboot.yaml, ../nvidia-gpu.yaml]
nodes:
- labels: {nvidia.com/gpu.present: "true"}
  capacity: {nvidia.com/gpu: "8"}
tests:
- name: a GPU fault gets one reboot, and the next one waits for a person
  steps:
  - log: &fault 'NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus.'
    wait: 30s
    expect: {cordoned: true, repair: {phase: Running, attempts: [drain, reboot]}}
  - wait: 15m
    expect: {repair: Succeeded, cordoned: false}
  - log: *fault
    wait: 10s
    expect: {cordoned: true, repair: {phase: Failed, reason: LimitReached, count: 2}}
- name: a job that does not finish within the hour is not killed by a reboot
  steps:
  - results: {drain: TimedOut}
    log: *fault
    wait: 61m
    expect: {repair: {phase: Failed, reason: DrainTimedOut, attempts: [drain]}}
