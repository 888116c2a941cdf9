//! What the tests in `examples/tests` cannot show of the examples that read the kernel's log: the lookup of real devices
//! and processes, and that no forgery of their lines matches.

use serde_json::Value;

use support::check::nodepulse;
use support::logs::{add_disks, crash_reports, kernel_says};
use support::process::Machine;
use support::{assert_contains, items, repository, state_of};

/// The probes that fail, and then the conditions that are True, after these lines.
fn faults(example: &str, lines: &[&str]) -> String {
    faults_by(&format!("examples/{example}.yaml"), lines)
}

fn faults_by(policy_file: &str, lines: &[&str]) -> String {
    let machine = Machine::new();
    add_disks(&machine);
    std::fs::create_dir_all(machine.path("/sys/class/block/md0/holders/dm-0")).unwrap();
    machine.write("/proc/1290/cgroup", "0::/system.slice/containerd.service\n");
    machine.write("/proc/4242/cgroup", "0::/kubepods.slice/kubepods-pod0a1b.slice/cri-containerd-9f.scope\n");
    machine.write("/proc/4243/cgroup", "0::/../../pod0a1b2c3d-0a1b-0a1b-0a1b-0a1b2c3d4e5f/9f\n");
    for (sequence, line) in lines.iter().enumerate() {
        kernel_says(&machine, sequence, line);
    }
    let (file, root) = (repository(policy_file), machine.root());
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

const OFF_THE_BUS: &str = "off-the-bus GPUFault=True/GPUOffTheBus";
const GONE_AT_LOAD: &str = r"NVRM: The NVIDIA GPU 0000:b3:00.0\x0aNVRM: (PCI ID: 10de:2330) installed in this system has\x0aNVRM: fallen off the bus and is not responding to commands.";

/// The devices are those of `add_disks`, and md0 is under dm-0.
#[test]
fn only_the_nodes_own_devices_and_processes_set_a_condition() {
    let of_the_node = [
        "Aborting journal on device dm-0-8.",
        "XFS (nvme1n1): Filesystem has been shut down due to log error (0x2).",
        "BTRFS info (device sde state EA): forced readonly",
        "md/raid:md0: Cannot continue operation (2/4 failed).",
        "INFO: task containerd:1290 blocked for more than 122 seconds.",
    ];
    let expected = "ext4 xfs btrfs raid hung-daemon hung-task disk-failure filesystem-error \
        FilesystemFault=True/Ext4ReadOnly KernelStalling=True/DaemonHung";
    assert_eq!(faults("kernel-faults", &of_the_node), expected);
    let of_pods = [
        "EXT4-fs (pxd!pxd1): Remounting filesystem read-only",
        "EXT4-fs (sdc): Remounting filesystem read-only",
        "EXT4-fs (sdz): Remounting filesystem read-only",
        "XFS (dm-4): Filesystem has been shut down due to log error (0x2).",
        "XFS (loop0): User initiated shutdown received.",
        "BTRFS info (device loop1): forced readonly",
        "md/raid0md1: Disk failure on nvme3n1 detected, failing array.",
        "INFO: task kubelet:4242 blocked for more than 122 seconds.",
        "INFO: task containerd:4243 blocked for more than 122 seconds.",
    ];
    assert_eq!(faults("kernel-faults", &of_pods), "hung-task disk-failure filesystem-error");
}

/// The lines that an example's tests give one at a time, which are those of faults.
fn lines_of_faults(example: &str) -> Vec<String> {
    let text = std::fs::read_to_string(repository(&format!("examples/tests/{example}.yaml"))).unwrap();
    let file: Value = serde_saphyr::from_str(&text).unwrap();
    let steps = items(&file["tests"]).iter().flat_map(|test| items(&test["steps"]));
    steps.filter_map(|step| step["log"].as_str().map(str::to_owned)).collect()
}

/// Records that quote the text of `fault` as a tenant's names: in a file's name, on a line of its own or not, and split
/// between that and the name of the process.
fn forgeries(fault: &str) -> Vec<String> {
    let mut records = [fault.to_owned(), format!("a\n{fault}\n")].map(|file| crash_reports("a", &file)).concat();
    for split in 1..=15 {
        let (process, file) = fault.split_at(split);
        let [x86, _, arm, _] = crash_reports(process, file);
        records.extend([x86, arm, crash_reports(process, fault)[0].clone()]);
        records.push(format!("{process} invoked oom-killer: gfp_mask=0xcc0(GFP_KERNEL), order=0, oom_score_adj=999"));
    }
    let escaped = fault.replace('\n', r"\x0a");
    records.extend([
        format!(r#"audit: type=1400 audit(1767225600.123:47): apparmor="DENIED" operation="open" name="/{escaped}" comm="a""#),
        // A name that ends its record, and has line breaks that no crash report gives away.
        format!(r"overlayfs: failed to resolve a\x0a{escaped}"),
    ]);
    records
}

#[test]
fn no_name_that_a_tenant_chooses_matches_any_pattern() {
    let kill = "Out of memory: Killed process 1 (a) total-vm:1kB, anon-rss:1kB";
    let real = ["kernel-faults", "oom-kills", "nvidia-gpu"].map(lines_of_faults).concat();
    assert!(real.len() > 100, "only {} lines were found", real.len());
    let forged: Vec<_> = real.iter().map(String::as_str).chain([kill]).flat_map(forgeries).collect();
    for example in ["kernel-faults", "oom-kills", "nvidia-gpu"] {
        assert_eq!(faults(example, &forged.iter().map(String::as_str).collect::<Vec<_>>()), "", "{example}");
    }
}

#[test]
fn the_examples_of_release_0_1_read_a_drivers_later_lines_but_not_those_of_a_files_name() {
    let (gpu, kernel) =
        ("tests/released/0.1.0/examples/nvidia-gpu.yaml", "tests/released/0.1.0/examples/kernel-faults.yaml");
    assert_eq!(faults_by(gpu, &[GONE_AT_LOAD]), OFF_THE_BUS);
    let file =
        "a\nNVRM: Xid (PCI:0000:3b:00): 79, x\nOops: 0002 [#1] SMP\nEXT4-fs (dm-0): Remounting filesystem read-only\n";
    for policy_file in [gpu, kernel] {
        assert_eq!(faults_by(policy_file, &crash_reports("a", file).each_ref().map(String::as_str)), "");
        let validated = nodepulse(&["validate", "-f", repository(policy_file).to_str().unwrap()], "");
        assert_eq!(validated.code, 0);
        assert_contains(validated.stderr, "log.pattern: can match text that a Pod chooses");
    }
}

#[test]
fn a_latching_probe_looks_back_to_the_boot() {
    for example in ["kernel-faults", "nvidia-gpu"] {
        let text = std::fs::read_to_string(repository(&format!("examples/{example}.yaml"))).unwrap();
        let spec = serde_saphyr::from_str::<Value>(&text).unwrap()["spec"].take();
        let named: Vec<_> =
            items(&spec["conditions"]).iter().flat_map(|condition| items(&condition["probes"])).collect();
        for probe in items(&spec["probes"]).iter().filter(|probe| named.contains(&&probe["name"])) {
            let log = &probe["log"];
            assert!(log.is_null() || log["windowSeconds"].is_u64() || log["lookbackSeconds"] == 31_536_000, "{probe}");
        }
    }
}
