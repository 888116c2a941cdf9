# Reports kernel, filesystem and hardware faults from the kernel's log. It needs the chart value
# agent.privileged=true.
#
# KernelFault and FilesystemFault stay True until the node reboots, or until you run `nodepulse ack NODE`.
# KernelStalling clears by itself. The probes that no condition names raise Events.
# The kubelet sets kernel.panic_on_oops. Unless you undo that, an oops reboots the node before anything can report it.
#
# The kernel's log quotes the names of Pods' processes and files. So that no such name passes for a fault, each probe
# has wholeRecord, and each pattern spells out the start of the record: see docs/probes/logs.md first.
apiVersion: nodepulse.io/v1alpha1
kind: NodeConditionPolicy
metadata:
  name: kernel-faults
spec:
  nodeSelector:
    matchLabels: {kubernetes.io/os: linux}
  probes:
  # An oops has a record with an error code and a counter, on x86 and on Arm.
  # lookbackSeconds is long enough to read the log from the boot on.
  - name: oops
    log:
      source: Kernel
      wholeRecord: true
      pattern: "^(?:Oops|Internal error|(?:segment-related )?general protection fault|invalid (?:opcode|TSS)\
        |divide[ _]error|stack segment|segment not present|stack guard page|kernel stack overflow|double fault\
        |Bad pagetable|int3)[\\w ,:/#()-]*: [0-9a-f]+ \\[#\\d+\\][ A-Z0-9_]*$"
      lookbackSeconds: 31536000
    reason: KernelOops
  - name: hard-lockup
    log:
      source: Kernel
      wholeRecord: true
      pattern: '^(?:(?:NMI )?watchdog: )?(?:CPU\d+: )?Watchdog detected hard LOCKUP on cpu \d+'
      lookbackSeconds: 31536000
    reason: HardLockup
  # Without the number in braces, the line is the firmware's record of an earlier boot. Arm logs an SError only if
  # it is fatal.
  - name: hardware-error
    log:
      source: Kernel
      wholeRecord: true
      pattern: '^\{\d+\}\[Hardware Error\]: event severity: fatal$|^SError Interrupt on CPU\d+, code 0x'
      lookbackSeconds: 31536000
    reason: FatalHardwareError
  # With no EDAC driver, as in a virtual machine, "Memory failure" may be the only report. It counts if the bad page
  # cost a process its life or could not be taken out of use.
  - name: memory-error
    log:
      source: Kernel
      wholeRecord: true
      pattern: "^EDAC MC\\d+: \\d+ UE [^\\[=]* page:0x[0-9a-f]+ offset:0x\
        |^mce: Uncorrected hardware memory error in \
        |^Memory failure: 0x[0-9a-f]+: (?:Sending SIGBUS to |Killing |recovery action for [^:]+: (?:Failed|Ignored)$)"
      lookbackSeconds: 31536000
    reason: UncorrectedMemoryError

  # With nodeOnly, a Pod's volume or a loop device does not count. Probes further down report those as Events.
  - name: ext4
    log:
      source: Kernel
      wholeRecord: true
      nodeOnly: true
      pattern: "^EXT4-fs \\((?P<device>[^ )]+)\\): (?:Remounting filesystem read-only|shut down requested \\(\\d+\\))$\
        |^Aborting journal on device (?P<device>\\S+)-\\d+\\.$"
      lookbackSeconds: 31536000
    reason: Ext4ReadOnly
  - name: xfs
    log:
      source: Kernel
      wholeRecord: true
      nodeOnly: true
      pattern: "^XFS \\((?P<device>[^ )]+)\\): (?:Filesystem has been shut down due to log error|User initiated shutdown\
        |[\\w /-]+(?: \\(0x[0-9a-f]+\\) detected at .+)?\\. +Shutting down filesystem\\.?$)"
      lookbackSeconds: 31536000
    reason: XfsShutDown
  - name: btrfs
    log:
      source: Kernel
      wholeRecord: true
      nodeOnly: true
      pattern: '^BTRFS info \(device (?P<device>[^ :)]+)(?::? state \w+)?\): forced readonly$'
      lookbackSeconds: 31536000
    reason: BtrfsReadOnly
  # An array that has lost more disks than it can spare.
  - name: raid
    log:
      source: Kernel
      wholeRecord: true
      nodeOnly: true
      pattern: "^md/(?:raid\\d*|linear):?(?P<device>md\\w+): \
        (?:Disk failure on \\S+ detected, failing array|Cannot continue operation)"
      lookbackSeconds: 31536000
    reason: RaidArrayFailed

  # The kernel reports only 10 hung tasks in a boot, unless kernel.hung_task_warnings is -1.
  # With nodeOnly, a Pod's process that has taken a daemon's name does not count.
  - name: hung-daemon
    log:
      source: Kernel
      wholeRecord: true
      nodeOnly: true
      pattern: '^INFO: task (kubelet|containerd|containerd-shim|crio|dockerd|systemd):(?P<pid>\d+) blocked( in I/O wait)? for more than \d+ seconds'
      windowSeconds: 1800
    reason: DaemonHung

  # A virtual machine that was paused logs a stall for each CPU, so even many stalls do not prove a fault.
  - name: cpu-stall
    log:
      source: Kernel
      wholeRecord: true
      pattern: "^(?:(?:NMI )?watchdog: )?BUG: soft lockup - CPU#\\d+ stuck for\
        |^(?:rcu: )?INFO: rcu_\\w+ (?:self-detected stall on CPU|detected (?:expedited )?stalls on CPUs)\
        |^BUG: workqueue lockup - pool"
    reason: CPUStall
  - name: hung-task
    log:
      source: Kernel
      wholeRecord: true
      pattern: '^INFO: task .+:\d+ blocked( in I/O wait)? for more than \d+ seconds\.$'
    reason: TaskHung
  # Bugs that the kernel survives.
  - name: kernel-bug
    log:
      source: Kernel
      wholeRecord: true
      pattern: "^BUG: (?:Bad page (?:state|map) in process |scheduling while atomic: )\
        |^unregister_netdevice: waiting for \\S+ to become free"
    reason: KernelBug
  # A sound disk reports a target error for a command that it does not support.
  - name: disk-error
    log:
      source: Kernel
      wholeRecord: true
      pattern: "^(?:blk_update_request: |print_req_error: )?\
        (?:I/O|timeout|protection|device offline|recoverable transport|critical (?:medium|target|space allocation)) \
        error, dev \\S+, sector \\d+\
        |^Buffer I/O error on dev(?:ice)? \\S+, logical block \\d+"
      excludePattern: 'dev(ice)? (loop|fd|sr)\d|target error.*:\((DISCARD|WRITE_ZEROES)\)'
    reason: DiskError
  # An NVMe controller may be a Pod's volume, and an array may have disks to spare.
  - name: disk-failure
    log:
      source: Kernel
      wholeRecord: true
      pattern: "^nvme nvme\\d+: (?:controller is down; will reset|Device not ready; aborting\
        |Disabling device after reset failure|Removing after probe failure\
        |I/O (?:tag )?\\d+ [\\w ()/-]*QID \\d+ timeout, (?:reset|disable) controller)\
        |^block nvme\\w+: no available path - failing I/O\
        |^md/(?:raid\\d*|linear):?md\\w+: (?:Disk failure on |Cannot continue operation)"
    reason: DiskFailure
  # Any filesystem that is damaged or has stopped, whether it is the node's or a Pod's.
  - name: filesystem-error
    log:
      source: Kernel
      wholeRecord: true
      pattern: "^EXT4-fs error \\(device \\S+\\)\
        |^EXT4-fs \\(\\S+\\): (?:Remounting filesystem read-only|shut down requested|I/O error while writing superblock)\
        |^Aborting journal on device \
        |^XFS \\(\\S+\\): (?:Corruption detected|Metadata (?:corruption|CRC error) detected|(?:metadata|log) I/O error\
        |Filesystem has been shut down|User initiated shutdown\
        |[\\w /-]+(?: \\(0x[0-9a-f]+\\) detected at .+)?\\. +Shutting down filesystem\\.?$)\
        |^BTRFS:? (?:error|critical) \\(device \
        |^BTRFS info \\(device [^)]+\\): forced readonly$"
    reason: FilesystemError
  - name: recovered-hardware-error
    log:
      source: Kernel
      wholeRecord: true
      pattern: "^\\{\\d+\\}\\[Hardware Error\\]: event severity: recoverable$\
        |^mce: \\[Hardware Error\\]: (?:Machine check events logged|CPU \\d+: Machine Check)\
        |^EDAC MC\\d+: \\d+ CE [^\\[=]* page:0x[0-9a-f]+ offset:0x\
        |^Memory failure: 0x[0-9a-f]+: recovery action for [^:]+: (?:Recovered|Delayed)$"
    reason: RecoveredHardwareError
  # Even after a fatal error, a reset of the link often brings the device back.
  - name: pcie-error
    log:
      source: Kernel
      wholeRecord: true
      pattern: "^[\\w-]+ [0-9a-f]{4,}:\\w\\w:\\w\\w\\.\\d: (?:AER: )?\
        (?:PCIe Bus Error: severity=Uncorrect|[Dd]evice recovery failed)"
    reason: PCIeError
  # The driver resets the adapter, which may be a virtual function that a Pod holds.
  - name: nic-error
    log:
      source: Kernel
      wholeRecord: true
      pattern: "^NETDEV WATCHDOG: \\S+ \\([\\w-]*\\): transmit queue \\d+ timed out\
        |^[\\w-]+ [\\w:.-]+ [\\w.-]+: NETDEV WATCHDOG: CPU: \\d+: transmit queue \\d+ timed out\
        |^mlx5_core [0-9a-f]{4,}:\\w\\w:\\w\\w\\.\\d: .*(?:health compromised|unrecoverable hardware error\
        |timeout\\. Will cause a leak of a command resource|Cable error, High Temperature\
        |Detected insufficient power on the PCIe slot)"
    reason: NetworkAdapterError
  - name: conntrack-full
    log:
      source: Kernel
      wholeRecord: true
      pattern: '^(?:nf_conntrack: )+table full(?: in netns \d+)?, dropping packet'
    reason: ConntrackPacketDropped
  conditions:
  - {type: KernelFault, trueWhen: Failing, probes: [oops, hard-lockup, hardware-error, memory-error]}
  - {type: FilesystemFault, trueWhen: Failing, probes: [ext4, xfs, btrfs, raid]}
  - {type: KernelStalling, trueWhen: Failing, probes: [hung-daemon]}
