# A baseline for NVIDIA GPUs and their links, alone or beside bare-metal.yaml or cloud.yaml. It only reports.
# If the GPU Operator runs dcgm-exporter, add catalogue.nvidia-dcgm and agent.watchPods.
agent:
  # To read the kernel's log.
  privileged: true
catalogue:
  nvidia-gpu: true
  pcie: true
  infiniband: true
  memory-errors: true
  kernel-faults: true
