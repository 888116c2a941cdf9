apiVersion: test.nodepulse.io/v1alpha1
kind: PolicyTest
policies: [../nvidia-dcgm.yaml]
nodes:
- labels: {nvidia.com/gpu.present: "true"}
setup:
- observe: {sees-gpus: {targets: {gpu-operator/nvidia-dcgm-exporter-x7k2b: {series: [{value: 41}]}}}}
tests:
- name: the message names the GPU whose row remapping has failed
  steps:
  - observe:
      row-remapping:
        targets:
          gpu-operator/nvidia-dcgm-exporter-x7k2b:
            series: [{labels: {gpu: "0"}, value: 0}, {labels: {gpu: "1"}, value: 1}]
    wait: 3m
    expect: {conditions: {GPUMemoryFault: {status: "True", message: has failed on GPU 1}}}
- name: a GPU without the metric is healthy, and a node without the exporter is Unknown
  steps:
  - observe: {row-remapping: {targets: {gpu-operator/nvidia-dcgm-exporter-x7k2b: {}}}}
    expect: {conditions: {GPUMemoryFault: "False"}}
  - observe: {row-remapping: {targets: {}}}
    wait: 3m
    expect: {conditions: {GPUMemoryFault: {status: Unknown, reason: ProbeError}}}
- name: an exporter that sees no GPU is Unknown
  steps:
  - observe:
      row-remapping: &nothing {targets: {gpu-operator/nvidia-dcgm-exporter-x7k2b: {}}}
      sees-gpus: *nothing
    wait: 3m
    expect: {conditions: {GPUMemoryFault: {status: Unknown, reason: ProbeError}}}
- name: an exporter's error says nothing about the GPU
  steps:
  - observe:
      row-remapping: &broken {targets: {gpu-operator/nvidia-dcgm-exporter-x7k2b: {badResponse: HTTP 500}}}
      sees-gpus: *broken
    wait: 3m
    expect: {conditions: {GPUMemoryFault: {status: Unknown, reason: ProbeError}}}
