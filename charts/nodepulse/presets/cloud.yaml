# A baseline for virtual machines: the kubelet, the runtime, the kernel, disks, and the cloud's notices. It only reports.
agent:
  # To read the kernel's log. Without it, switch off kernel-faults and oom-kills.
  privileged: true
  # For slow-pleg.
  readKubeletMetrics: true
catalogue:
  kubelet-health: true
  kubelet-certificate: true
  slow-pleg: true
  container-runtime: true
  restart-loops: true
  disk-space: true
  read-only-filesystem: true
  hung-mount: true
  local-disks: true
  kernel-faults: true
  oom-kills: true
  stuck-processes: true
  pid-exhaustion: true
  conntrack: true
  dns: true
  clock: true
  # Each selects only the nodes of its own cloud.
  cloud-notices-aws: true
  cloud-notices-azure: true
  cloud-notices-gcp: true
