apiVersion: test.nodepulse.io/v1alpha1
kind: PolicyTest
policies: [../actions/gpu-quarantine.yaml]
nodes:
- conditions: {GPUFault: "False", GPUsMissing: "False"} # In a cluster, nvidia-gpu writes these.
tests:
- name: a faulty GPU stays in quarantine until a person has looked
  steps:
  - set: {conditions: {GPUFault: "True"}}
    expect: {cordoned: true, labels: {example.com/needs-repair: gpu}}
  - set: {conditions: {GPUFault: "False"}}
    wait: 1h
    expect: {actions: {quarantine: Applied}}
  - do: ack
    expect: {cordoned: false, labels: {example.com/needs-repair: Absent}}
- name: GPUs may be missing for five minutes
  steps:
  - set: {conditions: {GPUsMissing: "True"}}
    wait: 299s
    expect: {actions: {quarantine: NotApplied}}
  - wait: 1s
    expect: {actions: {quarantine: Applied}}
