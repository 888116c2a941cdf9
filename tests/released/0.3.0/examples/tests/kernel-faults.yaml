apiVersion: test.nodepulse.io/v1alpha1
kind: PolicyTest
policies: [../kernel-faults.yaml]
nodes:
- podDevices: [pxd!pxd1, sdc, sdz, dm-4, loop0, loop1, md1]
  podProcesses: [4242, 4243]
tests:
- name: ordinary lines are no fault, although some resemble one
  steps:
  - log:
    - '[Hardware Error]: event severity: fatal'
    - 'Oops: 0000 [#1][4411]: segfault at 0 ip 000055d0c1a2b1c9 sp 00007ffd3c1e9a40 error 4'
    - "traps: 0000 [#1] SMP\n[4412] general protection fault ip:7f2a1c0 sp:7ffe2b8 error:0"
    - 'Linux version 6.8.0-51-generic (buildd@lcy02-amd64-091) #52-Ubuntu SMP PREEMPT_DYNAMIC'
    - 'NMI watchdog: Enabled. Permanently consumes one hw-PMU counter.'
    - 'rcu: Hierarchical SRCU implementation.'
    - 'EXT4-fs (nvme0n1p1): re-mounted 5e1f-44a0 ro. Quota mode: none.'
    - 'XFS (nvme1n1): Unmounting Filesystem 7c1d2b0e-6f0a-4c4e-9d58-0f3b1c9a7e21'
    - 'BTRFS info (device sda3): using free space tree'
    - '{1}[Hardware Error]: event severity: corrected'
    - 'app[4411]: segfault at 0 ip 000055d0c1a2b1c9 sp 00007ffd3c1e9a40 error 4 in app[55d0c1a2b000+1000]'
    - 'traps: app[4412] general protection fault ip:7f2a1c0 sp:7ffe2b8 error:0 in libc.so.6[7f2a000+195000]'
    - 'I/O error, dev loop3, sector 0 op 0x0:(READ) flags 0x80700 phys_seg 1 prio class 0'
    - 'critical target error, dev sda, sector 2048 op 0x9:(WRITE_ZEROES) flags 0x800 phys_seg 0 prio class 0'
    - 'pcieport 0000:00:01.1: PCIe Bus Error: severity=Correctable, type=Physical Layer, (Receiver ID)'
    - 'nvme nvme0: Shutdown timeout set to 10 seconds'
    - 'md/raid1:md0: active with 2 out of 2 mirrors'
    - 'mlx5_core 0000:5e:00.0: Port module event: module 0, Cable plugged'
    - 'MCE: Killing app:4411 due to hardware memory corruption fault at 7f2a1c000000'
    - 'cni0: port 3(veth8d2f1c0a) entered blocking state'
    - 'stress invoked oom-killer: gfp_mask=0xcc0(GFP_KERNEL), order=0, oom_score_adj=999'
    - 'oom_reaper: reaped process 4711 (stress), now anon-rss:0kB, file-rss:0kB, shmem-rss:0kB'
    - 'systemd[1]: Listening on systemd-oomd.socket - Userspace Out-Of-Memory (OOM) Killer Socket.'
    - 'NVRM: loading NVIDIA UNIX x86_64 Kernel Module  550.127.05  Tue Oct  8 03:22:07 UTC 2024'
    - 'NVRM: GPU at PCI:0000:3b:00: GPU-9c0e1a52-3d1b-47aa-8a0e-5b7f2c6d4e10'
    - 'nvidia-uvm: Loaded the UVM driver, major device number 511.'
    - 'pci 0000:00:1f.2: [8086:2922] type 00 class 0x010601'
    expect: {conditions: {KernelFault: "False", FilesystemFault: "False", KernelStalling: "False"}, events: []}
- name: a fault stays until a reboot, and a hung daemon for half an hour
  steps:
  - log: ['Oops: 0002 [#1] SMP PTI', 'INFO: task containerd:1290 blocked for more than 122 seconds.']
    wait: 29m
    expect: {conditions: {KernelFault: "True", KernelStalling: "True"}}
  - do: [stopAgent, startAgent]
    wait: 2m
    expect: {conditions: {KernelFault: "True", KernelStalling: "False"}}
  - do: reboot
    wait: 2m
    expect: {conditions: {KernelFault: "False"}}
- name: each fault of the node sets its condition
  steps: # Each ack clears the fault before it.
  - do: ack
    log: 'Oops: 0002 [#1] SMP PTI'
    wait: 5s
    expect: {conditions: {KernelFault: {status: "True", reason: KernelOops}}, events: [KernelOops]}
  - do: ack
    log: 'Oops: Oops: 0000 [#1] PREEMPT SMP NOPTI'
    wait: 5s
    expect: {conditions: {KernelFault: {status: "True", reason: KernelOops}}, events: [KernelOops]}
  - do: ack
    log: 'Oops: invalid opcode: 0000 [#1] PREEMPT_RT SMP'
    wait: 5s
    expect: {conditions: {KernelFault: {status: "True", reason: KernelOops}}, events: [KernelOops]}
  - do: ack
    log: 'general protection fault, probably for non-canonical address 0xdead000000000122: 0000 [#2] SMP'
    wait: 5s
    expect: {conditions: {KernelFault: {status: "True", reason: KernelOops}}, events: [KernelOops]}
  - do: ack
    log: 'segment-related general protection fault: beec [#1] SMP PTI'
    wait: 5s
    expect: {conditions: {KernelFault: {status: "True", reason: KernelOops}}, events: [KernelOops]}
  - do: ack
    log: 'divide_error: 0000 [#1] SMP NOPTI'
    wait: 5s
    expect: {conditions: {KernelFault: {status: "True", reason: KernelOops}}, events: [KernelOops]}
  - do: ack
    log: 'kernel stack overflow (double-fault): 0000 [#1] SMP PTI'
    wait: 5s
    expect: {conditions: {KernelFault: {status: "True", reason: KernelOops}}, events: [KernelOops]}
  - do: ack
    log: 'Internal error: level 3 (translation table walk): 0000000096000017 [#1] SMP'
    wait: 5s
    expect: {conditions: {KernelFault: {status: "True", reason: KernelOops}}, events: [KernelOops]}
  - do: ack
    log: 'Internal error: Oops: 0000000096000004 [#1] SMP'
    wait: 5s
    expect: {conditions: {KernelFault: {status: "True", reason: KernelOops}}, events: [KernelOops]}
  - do: ack
    log: 'Internal error: Oops - BUG: 00000000f2000800 [#1]  SMP'
    wait: 5s
    expect: {conditions: {KernelFault: {status: "True", reason: KernelOops}}, events: [KernelOops]}
  - do: ack
    log: 'Internal error: SP/PC alignment exception: 8a000000 [#1] SMP'
    wait: 5s
    expect: {conditions: {KernelFault: {status: "True", reason: KernelOops}}, events: [KernelOops]}
  - do: ack
    log: 'Internal error: Oops: 5 [#1] PREEMPT SMP ARM'
    wait: 5s
    expect: {conditions: {KernelFault: {status: "True", reason: KernelOops}}, events: [KernelOops]}
  - do: ack
    log: 'Internal error: Oops - undefined instruction: 0 [#1] SMP THUMB2'
    wait: 5s
    expect: {conditions: {KernelFault: {status: "True", reason: KernelOops}}, events: [KernelOops]}
  - do: ack
    log: 'NMI watchdog: Watchdog detected hard LOCKUP on cpu 12'
    wait: 5s
    expect: {conditions: {KernelFault: {status: "True", reason: HardLockup}}, events: [HardLockup]}
  - do: ack
    log: 'watchdog: CPU3: Watchdog detected hard LOCKUP on cpu 4'
    wait: 5s
    expect: {conditions: {KernelFault: {status: "True", reason: HardLockup}}, events: [HardLockup]}
  - do: ack
    log: '{2}[Hardware Error]: event severity: fatal'
    wait: 5s
    expect: {conditions: {KernelFault: {status: "True", reason: FatalHardwareError}}, events: [FatalHardwareError]}
  - do: ack
    log: 'SError Interrupt on CPU5, code 0x00000000be000011 -- SError'
    wait: 5s
    expect: {conditions: {KernelFault: {status: "True", reason: FatalHardwareError}}, events: [FatalHardwareError]}
  - do: ack
    log: 'EDAC MC0: 1 UE memory scrubbing error on CPU_SrcID#0_MC#0_Chan#1_DIMM#0 (channel:1 slot:0 page:0x2f1c offset:0x40 grain:32)'
    wait: 5s
    expect: {conditions: {KernelFault: {status: "True", reason: UncorrectedMemoryError}}, events: [UncorrectedMemoryError]}
  - do: ack
    log: 'EDAC MC1: 2 UE on mc#1csrow#2channel#0 (csrow:2 channel:0 page:0x0 offset:0x0 grain:64)'
    wait: 5s
    expect: {conditions: {KernelFault: {status: "True", reason: UncorrectedMemoryError}}, events: [UncorrectedMemoryError]}
  - do: ack
    log: 'EDAC MC0: 1 UE Multi-bit ECC on unknown memory ( page:0x8b1 offset:0x0 grain:1 - APEI location: node:0)'
    wait: 5s
    expect: {conditions: {KernelFault: {status: "True", reason: UncorrectedMemoryError}}, events: [UncorrectedMemoryError]}
  - do: ack
    log: 'mce: Uncorrected hardware memory error in user-access at 3f1c2a400'
    wait: 5s
    expect: {conditions: {KernelFault: {status: "True", reason: UncorrectedMemoryError}}, events: [UncorrectedMemoryError]}
  - do: ack
    log: 'Memory failure: 0x3f1c2a: Sending SIGBUS to postgres:4242 due to hardware memory corruption'
    wait: 5s
    expect: {conditions: {KernelFault: {status: "True", reason: UncorrectedMemoryError}}, events: [UncorrectedMemoryError]}
  - do: ack
    log: 'Memory failure: 0x3f1c2a: recovery action for reserved kernel page: Ignored'
    wait: 5s
    expect: {conditions: {KernelFault: {status: "True", reason: UncorrectedMemoryError}}, events: [UncorrectedMemoryError]}
  - do: ack
    log: 'Memory failure: 0x3f1c2a: recovery action for huge page: Failed'
    wait: 5s
    expect: {conditions: {KernelFault: {status: "True", reason: UncorrectedMemoryError}}, events: [UncorrectedMemoryError]}
  - do: ack
    log: 'EXT4-fs (dm-0): Remounting filesystem read-only'
    wait: 5s
    expect: {conditions: {FilesystemFault: {status: "True", reason: Ext4ReadOnly}}, events: [Ext4ReadOnly, FilesystemError]}
  - do: ack
    log: 'EXT4-fs (dm-0): shut down requested (2)'
    wait: 5s
    expect: {conditions: {FilesystemFault: {status: "True", reason: Ext4ReadOnly}}, events: [Ext4ReadOnly, FilesystemError]}
  - do: ack
    log: 'Aborting journal on device dm-0-8.'
    wait: 5s
    expect: {conditions: {FilesystemFault: {status: "True", reason: Ext4ReadOnly}}, events: [Ext4ReadOnly, FilesystemError]}
  - do: ack
    log: 'XFS (dm-0): Metadata I/O Error (0x1) detected at xfs_trans_read_buf_map+0x2a1/0x300 [xfs] (fs/xfs/xfs_trans_buf.c:296).  Shutting down filesystem.'
    wait: 5s
    expect: {conditions: {FilesystemFault: {status: "True", reason: XfsShutDown}}, events: [XfsShutDown, FilesystemError]}
  - do: ack
    log: 'XFS (nvme1n1): Corruption of in-memory data detected.  Shutting down filesystem'
    wait: 5s
    expect: {conditions: {FilesystemFault: {status: "True", reason: XfsShutDown}}, events: [XfsShutDown, FilesystemError]}
  - do: ack
    log: 'XFS (nvme1n1): Filesystem has been shut down due to log error (0x2).'
    wait: 5s
    expect: {conditions: {FilesystemFault: {status: "True", reason: XfsShutDown}}, events: [XfsShutDown, FilesystemError]}
  - do: ack
    log: 'XFS (dm-0): Log I/O Error Detected. Shutting down filesystem'
    wait: 5s
    expect: {conditions: {FilesystemFault: {status: "True", reason: XfsShutDown}}, events: [XfsShutDown, FilesystemError]}
  - do: ack
    log: 'XFS (dm-0): User initiated shutdown received.'
    wait: 5s
    expect: {conditions: {FilesystemFault: {status: "True", reason: XfsShutDown}}, events: [XfsShutDown, FilesystemError]}
  - do: ack
    log: 'BTRFS info (device sdd1: state EA): forced readonly'
    wait: 5s
    expect: {conditions: {FilesystemFault: {status: "True", reason: BtrfsReadOnly}}, events: [BtrfsReadOnly, FilesystemError]}
  - do: ack
    log: 'BTRFS info (device sde state EA): forced readonly'
    wait: 5s
    expect: {conditions: {FilesystemFault: {status: "True", reason: BtrfsReadOnly}}, events: [BtrfsReadOnly, FilesystemError]}
  - do: ack
    log: 'md/raid0md0: Disk failure on nvme2n1 detected, failing array.'
    wait: 5s
    expect: {conditions: {FilesystemFault: {status: "True", reason: RaidArrayFailed}}, events: [RaidArrayFailed, DiskFailure]}
  - do: ack
    log: 'md/raid:md0: Cannot continue operation (2/4 failed).'
    wait: 5s
    expect: {conditions: {FilesystemFault: {status: "True", reason: RaidArrayFailed}}, events: [RaidArrayFailed, DiskFailure]}
  - do: ack
    log: 'INFO: task containerd:1290 blocked for more than 122 seconds.'
    wait: 5s
    expect: {conditions: {KernelStalling: {status: "True", reason: DaemonHung}}, events: [DaemonHung, TaskHung]}
  - do: ack
    log: 'INFO: task containerd-shim:77 blocked for more than 122 seconds.'
    wait: 5s
    expect: {conditions: {KernelStalling: {status: "True", reason: DaemonHung}}, events: [DaemonHung, TaskHung]}
- name: lesser faults, and those of a Pod's volume or process, are only Events
  steps: # A condition that turned True would raise an Event that is not listed.
  - log: 'INFO: task kubelet:4242 blocked for more than 122 seconds.'
    expect: {events: [TaskHung]}
  - log: 'INFO: task containerd:4243 blocked for more than 122 seconds.'
    expect: {events: [TaskHung]}
  - log: 'INFO: task kworker/u8:2:77 blocked in I/O wait for more than 241 seconds.'
    expect: {events: [TaskHung]}
  - log: 'EXT4-fs (pxd!pxd1): Remounting filesystem read-only'
    expect: {events: [FilesystemError]}
  - log: 'EXT4-fs (sdc): Remounting filesystem read-only'
    expect: {events: [FilesystemError]}
  - log: 'EXT4-fs (sdz): Remounting filesystem read-only'
    expect: {events: [FilesystemError]}
  - log: 'XFS (dm-4): Filesystem has been shut down due to log error (0x2).'
    expect: {events: [FilesystemError]}
  - log: 'XFS (loop0): Log I/O Error (0x6) detected at xfs_fs_goingdown+0x6f/0xb0 (fs/xfs/xfs_fsops.c:466).  Shutting down filesystem.'
    expect: {events: [FilesystemError]}
  - log: 'BTRFS info (device loop1): forced readonly'
    expect: {events: [FilesystemError]}
  - log: 'XFS (dm-0): Corruption detected. Unmount and run xfs_repair'
    expect: {events: [FilesystemError]}
  - log: 'EXT4-fs error (device dm-0): ext4_lookup:1857: inode #2: comm ls: deleted inode referenced: 12'
    expect: {events: [FilesystemError]}
  - log: 'Aborting journal on device sdc-8.'
    expect: {events: [FilesystemError]}
  - log: 'EXT4-fs (dm-0): I/O error while writing superblock'
    expect: {events: [FilesystemError]}
  - log: 'XFS (dm-0): Metadata CRC error detected at xfs_agf_read_verify+0x8e/0x120 [xfs], xfs_agf block 0x1'
    expect: {events: [FilesystemError]}
  - log: 'XFS (dm-0): metadata I/O error in "xfs_imap_to_bp+0x5c/0xa0 [xfs]" at daddr 0x80 len 32 error 5'
    expect: {events: [FilesystemError]}
  - log: 'BTRFS error (device sdd1 state A): Transaction aborted (error -5)'
    expect: {events: [FilesystemError]}
  - log: 'BTRFS: error (device sdd1) in cleanup_transaction:2068: errno=-5 IO failure'
    expect: {events: [FilesystemError]}
  - log: 'watchdog: BUG: soft lockup - CPU#3 stuck for 26s! [kworker/3:1:812]'
    expect: {events: [CPUStall]}
  - log: 'rcu: INFO: rcu_sched self-detected stall on CPU'
    expect: {events: [CPUStall]}
  - log: 'rcu: INFO: rcu_preempt detected stalls on CPUs/tasks:'
    expect: {events: [CPUStall]}
  - log: 'rcu: INFO: rcu_sched detected expedited stalls on CPUs/tasks: { 3-.... } 6103 jiffies s: 417 root: 0x8/.'
    expect: {events: [CPUStall]}
  - log: 'BUG: workqueue lockup - pool cpus=3 node=0 flags=0x0 nice=0 stuck for 58s!'
    expect: {events: [CPUStall]}
  - log: 'BUG: Bad page state in process kswapd0  pfn:2f1c0'
    expect: {events: [KernelBug]}
  - log: 'BUG: scheduling while atomic: swapper/3/0/0x00000102'
    expect: {events: [KernelBug]}
  - log: 'unregister_netdevice: waiting for eth0 to become free. Usage count = 2'
    expect: {events: [KernelBug]}
  - log: 'critical medium error, dev sdb, sector 81920 op 0x0:(READ) flags 0x0 phys_seg 1 prio class 0'
    expect: {events: [DiskError]}
  - log: 'blk_update_request: I/O error, dev sdb, sector 81920'
    expect: {events: [DiskError]}
  - log: 'Buffer I/O error on dev dm-0, logical block 7, lost sync page write'
    expect: {events: [DiskError]}
  - log: 'critical target error, dev sdb, sector 8 op 0x1:(WRITE) flags 0x0 phys_seg 1 prio class 0'
    expect: {events: [DiskError]}
  - log: 'device offline error, dev sdb, sector 8 op 0x0:(READ) flags 0x0 phys_seg 1 prio class 0'
    expect: {events: [DiskError]}
  - log: 'nvme nvme1: I/O 239 QID 1 timeout, reset controller'
    expect: {events: [DiskFailure]}
  - log: 'nvme nvme1: I/O tag 22 (2016) opcode 0x2 (I/O Cmd) QID 4 timeout, reset controller'
    expect: {events: [DiskFailure]}
  - log: 'nvme nvme1: controller is down; will reset: CSTS=0xffffffff, PCI_STATUS=0xffff'
    expect: {events: [DiskFailure]}
  - log: 'nvme nvme1: Device not ready; aborting reset, CSTS=0x1'
    expect: {events: [DiskFailure]}
  - log: 'nvme nvme1: Removing after probe failure status: -19'
    expect: {events: [DiskFailure]}
  - log: 'nvme nvme1: Disabling device after reset failure: -19'
    expect: {events: [DiskFailure]}
  - log: 'block nvme1n1: no available path - failing I/O'
    expect: {events: [DiskFailure]}
  - log: "md/raid1:md0: Disk failure on sdb1, disabling device.\nmd/raid1:md0: Operation continuing on 1 devices."
    expect: {events: [DiskFailure]}
  - log: 'md/raid0md1: Disk failure on nvme3n1 detected, failing array.'
    expect: {events: [DiskFailure]}
  - log: '{3}[Hardware Error]: event severity: recoverable'
    expect: {events: [RecoveredHardwareError]}
  - log: 'EDAC MC2: 12 CE memory read error on DIMM_A1 (channel:0 slot:0 page:0x2f1c offset:0x0 grain:32 syndrome:0x0)'
    expect: {events: [RecoveredHardwareError]}
  - log: 'mce: [Hardware Error]: Machine check events logged'
    expect: {events: [RecoveredHardwareError]}
  - log: 'mce: [Hardware Error]: CPU 4: Machine Check: 0 Bank 7: cc00008000010090'
    expect: {events: [RecoveredHardwareError]}
  - log: 'Memory failure: 0x3f1c2a: recovery action for free buddy page: Recovered'
    expect: {events: [RecoveredHardwareError]}
  - log: 'pcieport 0000:89:02.0: AER: PCIe Bus Error: severity=Uncorrected (Fatal), type=Transaction Layer, (Receiver ID)'
    expect: {events: [PCIeError]}
  - log: 'nvme 10000:01:00.0: PCIe Bus Error: severity=Uncorrectable (Non-Fatal), type=Transaction Layer, (Requester ID)'
    expect: {events: [PCIeError]}
  - log: 'pcieport 0000:89:02.0: AER: device recovery failed'
    expect: {events: [PCIeError]}
  - log: 'NETDEV WATCHDOG: eth0 (ixgbe): transmit queue 3 timed out'
    expect: {events: [NetworkAdapterError]}
  - log: 'ena 0000:00:05.0 ens5: NETDEV WATCHDOG: CPU: 2: transmit queue 0 timed out 5032 ms'
    expect: {events: [NetworkAdapterError]}
  - log: 'virtio_net virtio1 eth0: NETDEV WATCHDOG: CPU: 0: transmit queue 0 timed out 5120 ms'
    expect: {events: [NetworkAdapterError]}
  - log: 'mlx5_core 0000:5e:00.0: poll_health:778:(pid 0): device''s health compromised - reached miss count'
    expect: {events: [NetworkAdapterError]}
  - log: 'mlx5_core 0000:5e:00.0: mlx5_pcie_event:301:(pid 12): Detected insufficient power on the PCIe slot (27W).'
    expect: {events: [NetworkAdapterError]}
  - log: 'mlx5_core 0000:5e:00.0: wait_func:1155:(pid 812): CREATE_MKEY(0x200) timeout. Will cause a leak of a command resource'
    expect: {events: [NetworkAdapterError]}
  - log: 'nf_conntrack: nf_conntrack: table full in netns 4026532315, dropping packet'
    expect: {events: [ConntrackPacketDropped]}
  - log: 'nf_conntrack: nf_conntrack: table full, dropping packet'
    expect: {events: [ConntrackPacketDropped]}
