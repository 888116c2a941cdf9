# Reports what the kernel says of itself, its filesystems and the hardware. It needs the chart value
# agent.privileged=true.
#
# KernelFault and FilesystemFault stay True until the node reboots, or until you run `nodepulse ack NODE`.
# KernelStalling clears by itself. The probes that no condition names raise Events.
apiVersion: nodepulse.io/v1alpha1
kind: NodeConditionPolicy
metadata:
  name: kernel-faults
spec:
  nodeSelector:
    matchLabels: {kubernetes.io/os: linux}
  probes:
  # Whatever its cause, an oops has a line with an error code and a counter, on x86 and on Arm.
  - name: oops
    log: {source: Kernel, pattern: '^.+: [0-9a-f]{1,16} \[#\d+\]( |$)'}
    reason: KernelOops
  - name: hard-lockup
    log: {source: Kernel, pattern: 'Watchdog detected hard LOCKUP on cpu \d+'}
    reason: HardLockup
  - name: hardware-error
    log: {source: Kernel, pattern: '\[Hardware Error\]: event severity: fatal$'}
    reason: FatalHardwareError

  # A disk that belongs to one Pod can fail too. To leave such disks out, add an excludePattern.
  - name: ext4
    log: {source: Kernel, pattern: '^EXT4-fs \([^)]+\): Remounting filesystem read-only'}
    reason: Ext4ReadOnly
  - name: xfs
    log: {source: Kernel, pattern: '^XFS \([^)]+\): .*(Shutting down filesystem|has been shut down due to log error)'}
    reason: XfsShutDown
  - name: btrfs
    log: {source: Kernel, pattern: '^BTRFS info \(device [^)]+\): forced readonly'}
    reason: BtrfsReadOnly

  # One stall may be a virtual machine that was paused.
  - name: cpu-stalls
    log:
      source: Kernel
      pattern: 'BUG: soft lockup - CPU#\d+ stuck for|INFO: rcu_\w+ (self-detected stall on CPU|detected stalls on CPUs)'
      minMatches: 3
      windowSeconds: 1800
    reason: CPUStalls
  # The kernel reports only 10 hung tasks in a boot, unless kernel.hung_task_warnings is -1.
  - name: hung-daemon
    log:
      source: Kernel
      pattern: '^INFO: task (kubelet|containerd|crio|dockerd|systemd):\d+ blocked( in I/O wait)? for more than \d+ seconds'
      windowSeconds: 1800
    reason: DaemonHung

  - name: hung-task
    log: {source: Kernel, pattern: '^INFO: task .+:\d+ blocked( in I/O wait)? for more than \d+ seconds'}
    reason: TaskHung
  - name: disk-error
    log: {source: Kernel, pattern: '(I/O|critical medium) error, dev \S+, sector \d+', excludePattern: 'dev (loop|fd|sr)\d'}
    reason: DiskError
  conditions:
  - {type: KernelFault, trueWhen: Failing, probes: [oops, hard-lockup, hardware-error]}
  - {type: FilesystemFault, trueWhen: Failing, probes: [ext4, xfs, btrfs]}
  - {type: KernelStalling, trueWhen: Failing, probes: [cpu-stalls, hung-daemon]}
