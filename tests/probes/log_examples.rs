//! The examples that read the kernel's log, fed lines as the kernel and the driver print them.

use crate::support::check::nodepulse;
use crate::support::logs::kernel_says;
use crate::support::process::Machine;
use crate::support::{items, repository, state_of};

/// Lines of a healthy node, among them some that only resemble a fault.
const ORDINARY: [&str; 21] = [
    "[Hardware Error]: event severity: fatal",
    "Oops: 0000 [#1][4411]: segfault at 0 ip 000055d0c1a2b1c9 sp 00007ffd3c1e9a40 error 4",
    r"traps: 0000 [#1] SMP\x0a[4412] general protection fault ip:7f2a1c0 sp:7ffe2b8 error:0",
    "Linux version 6.8.0-51-generic (buildd@lcy02-amd64-091) #52-Ubuntu SMP PREEMPT_DYNAMIC",
    "NMI watchdog: Enabled. Permanently consumes one hw-PMU counter.",
    "rcu: Hierarchical SRCU implementation.",
    "EXT4-fs (nvme0n1p1): re-mounted 5e1f-44a0 ro. Quota mode: none.",
    "XFS (nvme1n1): Unmounting Filesystem 7c1d2b0e-6f0a-4c4e-9d58-0f3b1c9a7e21",
    "BTRFS info (device sda3): using free space tree",
    "{1}[Hardware Error]: event severity: corrected",
    "app[4411]: segfault at 0 ip 000055d0c1a2b1c9 sp 00007ffd3c1e9a40 error 4 in app[55d0c1a2b000+1000]",
    "traps: app[4412] general protection fault ip:7f2a1c0 sp:7ffe2b8 error:0 in libc.so.6[7f2a000+195000]",
    "I/O error, dev loop3, sector 0 op 0x0:(READ) flags 0x80700 phys_seg 1 prio class 0",
    "cni0: port 3(veth8d2f1c0a) entered blocking state",
    "stress invoked oom-killer: gfp_mask=0xcc0(GFP_KERNEL), order=0, oom_score_adj=999",
    "oom_reaper: reaped process 4711 (stress), now anon-rss:0kB, file-rss:0kB, shmem-rss:0kB",
    "systemd[1]: Listening on systemd-oomd.socket - Userspace Out-Of-Memory (OOM) Killer Socket.",
    "NVRM: loading NVIDIA UNIX x86_64 Kernel Module  550.127.05  Tue Oct  8 03:22:07 UTC 2024",
    "NVRM: GPU at PCI:0000:3b:00: GPU-9c0e1a52-3d1b-47aa-8a0e-5b7f2c6d4e10",
    "nvidia-uvm: Loaded the UVM driver, major device number 511.",
    "pci 0000:00:1f.2: [8086:2922] type 00 class 0x010601",
];

/// The probes that fail, and then the conditions that are True, after these lines among ordinary ones.
fn faults(example: &str, lines: &[&str]) -> String {
    let machine = Machine::new();
    for (sequence, line) in [&ORDINARY, lines, &ORDINARY].concat().into_iter().enumerate() {
        kernel_says(&machine, sequence, line);
    }
    let (file, root) = (repository(&format!("examples/{example}.yaml")), machine.root());
    let args = ["check", "-o", "json", "-f", file.to_str().unwrap(), "--host-root", root.to_str().unwrap()];
    let report = nodepulse(&args, "").json()["policies"][0].take();
    // The GPUs that a node advertises are tested against a cluster.
    let probes =
        items(&report["probes"]).iter().filter(|probe| probe["result"] != "Pass" && probe["name"] != "advertised");
    let conditions = items(&report["conditions"])
        .iter()
        .filter(|found| found["status"] != "False" && found["type"] != "GPUsMissing");
    let conditions = conditions.map(|found| format!("{}={}", found["type"].as_str().unwrap(), state_of(found)));
    probes.map(|probe| probe["name"].as_str().unwrap().to_owned()).chain(conditions).collect::<Vec<_>>().join(" ")
}

#[test]
fn ordinary_lines_are_no_fault() {
    for example in ["kernel-faults", "oom-kills", "nvidia-gpu"] {
        assert_eq!(faults(example, &[]), "", "{example}");
    }
}

#[test]
fn kernel_faults() {
    let (oops, xfs) = ("oops KernelFault=True/KernelOops", "xfs FilesystemFault=True/XfsShutDown");
    let soft_lockup = "watchdog: BUG: soft lockup - CPU#3 stuck for 26s! [kworker/3:1:812]";
    let stalls = [
        soft_lockup,
        "rcu: INFO: rcu_sched self-detected stall on CPU",
        "rcu: INFO: rcu_preempt detected stalls on CPUs/tasks:",
    ];
    for (lines, expected) in [
        (&["Oops: 0002 [#1] SMP PTI"][..], oops),
        (&["Oops: Oops: 0000 [#1] PREEMPT SMP NOPTI"], oops),
        (&["general protection fault, probably for non-canonical address 0xdead000000000122: 0000 [#2] SMP"], oops),
        (&["Internal error: Oops: 0000000096000004 [#1] SMP"], oops),
        (&["NMI watchdog: Watchdog detected hard LOCKUP on cpu 12"], "hard-lockup KernelFault=True/HardLockup"),
        (&["{2}[Hardware Error]: event severity: fatal"], "hardware-error KernelFault=True/FatalHardwareError"),
        (&["EXT4-fs (nvme0n1p1): Remounting filesystem read-only"], "ext4 FilesystemFault=True/Ext4ReadOnly"),
        (
            &[
                "XFS (dm-0): Metadata I/O Error (0x1) detected at xfs_trans_read_buf_map+0x2a1/0x300 [xfs] (fs/xfs/xfs_trans_buf.c:296).  Shutting down filesystem.",
            ],
            xfs,
        ),
        (&["XFS (nvme1n1): Filesystem has been shut down due to log error (0x2)."], xfs),
        (&["BTRFS info (device sda3: state EA): forced readonly"], "btrfs FilesystemFault=True/BtrfsReadOnly"),
        (&[soft_lockup], "cpu-stall"),
        (&stalls, "cpu-stall"),
        (
            &["INFO: task containerd:1290 blocked for more than 122 seconds."],
            "hung-daemon hung-task KernelStalling=True/DaemonHung",
        ),
        (&["INFO: task kworker/u8:2:77 blocked in I/O wait for more than 241 seconds."], "hung-task"),
        (
            &["critical medium error, dev sdb, sector 81920 op 0x0:(READ) flags 0x0 phys_seg 1 prio class 0"],
            "disk-error",
        ),
    ] {
        assert_eq!(faults("kernel-faults", lines), expected, "{lines:?}");
    }
}

#[test]
fn a_latching_probe_looks_back_to_the_boot() {
    for example in ["kernel-faults", "nvidia-gpu"] {
        let text = std::fs::read_to_string(repository(&format!("examples/{example}.yaml"))).unwrap();
        let spec = serde_saphyr::from_str::<serde_json::Value>(&text).unwrap()["spec"].take();
        let named: Vec<_> =
            items(&spec["conditions"]).iter().flat_map(|condition| items(&condition["probes"])).collect();
        for probe in items(&spec["probes"]).iter().filter(|probe| named.contains(&&probe["name"])) {
            let log = &probe["log"];
            assert!(log.is_null() || log["windowSeconds"].is_u64() || log["lookbackSeconds"] == 31_536_000, "{probe}");
        }
    }
}

#[test]
fn a_gpu_that_is_gone_when_the_driver_loads() {
    let record = r"NVRM: The NVIDIA GPU 0000:b3:00.0\x0aNVRM: (PCI ID: 10de:26b5) installed in this system has\x0aNVRM: fallen off the bus and is not responding to commands.";
    assert_eq!(faults("nvidia-gpu", &[record]), "off-the-bus GPUFault=True/GPUOffTheBus");
}

#[test]
fn oom_kills() {
    let kill = |cause: &str| {
        let sizes = "total-vm:8392704kB, anon-rss:7340032kB, file-rss:4kB, shmem-rss:0kB, UID:1000 pgtables:14400kB";
        format!("{cause}: Killed process 4711 (stress) {sizes} oom_score_adj:999")
    };
    let (node, container) = (kill("Out of memory"), kill("Memory cgroup out of memory"));
    assert_eq!(faults("oom-kills", &[&node, &node, &container, &container, &container]), "any-kill");
    assert_eq!(
        faults("oom-kills", &[&node, &node, &kill("Out of memory (oom_kill_allocating_task)")]),
        "node-out-of-memory any-kill FrequentOOMKills=True/NodeOutOfMemory"
    );
}

#[test]
fn nvidia_xids() {
    let fatal = "fatal-xid any-xid GPUFault=True/FatalXid";
    for (rest, expected) in [
        ("): 79, GPU has fallen off the bus.", fatal),
        ("): 119, pid=5123, name=nvidia-smi, Timeout after 6s of waiting for RPC response from GPU0 GSP!", fatal),
        (" GPU-I:05 GPU-CI:00): 95, pid=7062, name=python, Uncontained: LTC TAG (0x2,0x0). RST: Yes, D-RST: No", fatal),
        (
            "): 154, GPU recovery action changed from 0x0 (None) to 0x2 (Node Reboot Required)",
            "recovery-needed any-xid GPUFault=True/GPURecoveryNeeded",
        ),
        ("): 154, GPU recovery action changed from 0x1 (GPU Reset Required) to 0x0 (None)", "any-xid"),
        ("): 13, pid=79, name=python, Graphics Exception: ESR 0x57c730=0xc04000b", "any-xid"),
        ("): 43, pid=48, name=a): 79, b, channel 0x00000002", "any-xid"),
    ] {
        assert_eq!(faults("nvidia-gpu", &[&format!("NVRM: Xid (PCI:0000:3b:00{rest}")]), expected, "{rest}");
    }
}
