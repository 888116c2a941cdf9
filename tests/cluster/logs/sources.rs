//! The kernel's log and the journal.

use std::fs::{self, File};
use std::io::Write;
use std::process::Command;

use serde_json::{Value, json};

use super::{BLIND, HEALTHY, Scene};
use support::cluster::Cluster;
use support::logs::{BOOT_ID, Journald, entry, has_journal_remote, import_entries, kernel_says, monotonic};
use support::prerequisites::can_open;
use support::process::{Machine, Process};
use support::{assert_contains, binary, items, merged, repository, wait_eq, wait_for};

#[test]
fn the_real_kernel_log_is_followed_across_a_restart() {
    if !can_open("/dev/kmsg") {
        return;
    }
    // Each open has its own allowance of lines.
    let open = || File::options().read(true).write(true).open("/dev/kmsg");
    let marker = format!("nodepulse test marker {}", fastrand::u64(..));
    let scene = Scene::new(json!({"source": "Kernel", "path": null, "pattern": format!("^{marker} é")}));
    let start = || {
        let mut command = Command::new(binary());
        command.args(["agent", "--node-name", "n", "--state-dir"]).arg(scene.machine.state_dir());
        Process::start(command.env("KUBECONFIG", scene.cluster.kubeconfig()))
    };
    let log = |count| open().unwrap().write_all(format!("<15>{marker} é {count}\n").as_bytes()).unwrap();
    let mut agent = start();
    scene.reaches(HEALTHY);
    log(1);
    scene.shows(1, &format!("{marker} é 1"));
    agent.terminate();
    log(2);
    let _agent = start();
    scene.shows(2, &format!("{marker} é 2"));
}

#[test]
fn an_overrun_is_counted_and_a_reboot_starts_the_ring_anew() {
    let scene = Scene::new(json!({"source": "Kernel", "path": null, "lookbackSeconds": 0}));
    let mut agent = scene.agent();
    assert_contains(scene.reaches(BLIND)["message"].as_str().unwrap(), "agent.privileged=true");
    kernel_says(&scene.machine, 40, "fine");
    scene.reaches(HEALTHY);
    kernel_says(&scene.machine, 1041, "fault after the gap");
    scene.shows(1, "fault after the gap");
    wait_eq(|| agent.metric("log_lines_lost_total{source=\"Kernel\"}"), 1000.0);

    agent.terminate();
    scene.machine.write(BOOT_ID, "another boot\n");
    scene.machine.remove("/dev/kmsg");
    kernel_says(&scene.machine, 0, "fault before the agent started");
    let _agent = scene.agent();
    scene.shows(1, "fault before the agent started");
}

#[test]
fn journald_is_followed_through_flush_rotation_a_crash_and_a_restart() {
    let scene = Scene::new(json!({"source": "Journal", "path": null, "identifiers": ["app"]}));
    let mut agent = scene.agent();
    scene.reaches(BLIND);
    let Some(journald) = Journald::start(&scene.machine) else { return };
    scene.reaches(HEALTHY);
    let fault =
        |journald: &Journald, count: usize| journald.send(&format!("SYSLOG_IDENTIFIER=app\nMESSAGE=fault {count}"));
    let counts = |journald: &Journald, count| {
        fault(journald, count);
        scene.shows(count, &format!("fault {count}"));
    };
    journald.send("SYSLOG_IDENTIFIER=other\nMESSAGE=fault");
    counts(&journald, 1);
    journald.ask("FlushToVar");
    counts(&journald, 2);
    for count in 3..600 {
        fault(&journald, count);
        if count % 100 == 0 {
            journald.ask("Rotate");
        }
    }
    counts(&journald, 600);

    drop(journald);
    let journald = Journald::start(&scene.machine).unwrap();
    counts(&journald, 601);
    agent.terminate();
    fault(&journald, 602);
    journald.ask("Rotate");
    let _agent = scene.agent();
    counts(&journald, 603);
    let files = fs::read_dir(scene.machine.path("/var/log/journal/0123456789abcdef0123456789abcdef")).unwrap();
    assert!(files.count() > 6);
}

#[test]
fn a_wall_clock_that_jumps_by_hours_hides_no_journal_entry_and_repeats_none() {
    if !has_journal_remote() {
        return;
    }
    let scene = Scene::new(json!({"source": "Journal", "path": "/journal", "windowSeconds": 600}));
    let _agent = scene.agent();
    for (count, hours) in [(1, 0), (2, 10), (3, -10), (4, 0)] {
        let entries = [entry(monotonic(), hours * 3600, &format!("MESSAGE=fault {count}"))];
        import_entries(&scene.machine, "/journal/system.journal", true, &entries);
        scene.shows(count, &format!("fault {count}"));
    }
}

const MISSING: &str = "True/TooFewGPUs";

/// A node's labels, its resources as `NAME=ALLOCATABLE/CAPACITY`, and its `GPUsMissing`. A name with no domain is in
/// nvidia.com.
const GPU_NODES: &[(&str, &str, &str)] = &[
    ("", "gpu=1/1", HEALTHY),
    ("", "gpu=7/8", MISSING),
    ("gpu.count=7", "gpu=7/7", HEALTHY),
    ("gpu.count=8", "gpu=7/7", MISSING),
    ("example.com/gpu-count=8 gpu.count=8", "gpu=8/8 hostdev=3/4", HEALTHY),
    ("example.com/gpu-count=8 gpu.count=7", "gpu=7/7 hostdev=4/4", MISSING),
    ("gpu.count=0", "gpu=0/0", MISSING),
    // Time slicing and MPS. The name that was in use before stays in the Node.
    ("gpu.count=8 gpu.replicas=12", "gpu=96/96", HEALTHY),
    ("gpu.count=8 gpu.replicas=12", "gpu=12/12", MISSING),
    ("gpu.count=8 gpu.replicas=12", "gpu=0/8 gpu.shared=96/96", HEALTHY),
    ("example.com/gpu-count=8 gpu.count=7 gpu.replicas=12", "gpu.shared=84/84", MISSING),
    // The single MIG strategy.
    ("example.com/gpu-count=56 gpu.count=56 gpu.replicas=1", "gpu=56/56", HEALTHY),
    ("gpu.count=56 gpu.replicas=1", "gpu=49/49", MISSING),
    // The mixed one.
    ("example.com/gpu-count=2 gpu.count=2 gpu.replicas=0 mig-1g.10gb.count=14", "mig-1g.10gb=14/14", HEALTHY),
    ("example.com/gpu-count=2 gpu.count=1 gpu.replicas=0 mig-1g.10gb.count=7", "mig-1g.10gb=7/7", MISSING),
    ("gpu.count=4 gpu.replicas=1 mig-3g.40gb.count=2", "gpu=3/3 mig-3g.40gb=2/2", HEALTHY),
    ("gpu.count=4 gpu.replicas=1 mig-3g.40gb.count=2", "gpu=2/3 mig-3g.40gb=2/2", MISSING),
    ("gpu.count=4 gpu.replicas=1 mig-3g.40gb.count=2", "gpu=0/3 mig-3g.40gb=2/2", MISSING),
    ("gpu.count=4 gpu.replicas=1 mig-3g.40gb.count=2", "gpu=3/3", MISSING),
    ("gpu.count=1 gpu.replicas=0 mig-3g.40gb.count=2 mig-3g.40gb.replicas=4", "mig-3g.40gb.shared=8/8", HEALTHY),
    ("gpu.count=1 gpu.replicas=0 mig-3g.40gb.count=2 mig-3g.40gb.replicas=4", "mig-3g.40gb.shared=4/4", MISSING),
    ("", "mig-1g.10gb=7/7", HEALTHY),
    // GPUs for virtual machines.
    ("example.com/gpu-count=2", "GA102GL_A10=2/2", HEALTHY),
    ("example.com/gpu-count=2", "GA102GL_A10=1/1", MISSING),
    ("", "NVIDIA_A10-12Q=4/4", HEALTHY),
    ("", "pgpu=8/8", HEALTHY),
    ("", "pgpu=7/8", MISSING),
];

/// The pairs of a column of `GPU_NODES`, with full names.
fn gpu_pairs(column: &str) -> Vec<(String, &str)> {
    let pairs = column.split_whitespace().map(|pair| pair.split_once('=').unwrap());
    let full = |name: &str| if name.contains('/') { name.to_owned() } else { format!("nvidia.com/{name}") };
    pairs.map(|(name, value)| (full(name), value)).collect()
}

/// A patch that gives a Node these labels and resources, and removes those of every other row of `GPU_NODES`.
fn gpu_patch(labels: &str, resources: &str) -> Value {
    let mut patch = json!({});
    for (old_labels, old_resources, _) in GPU_NODES {
        for (name, _) in gpu_pairs(old_labels) {
            patch["metadata"]["labels"][&name] = Value::Null;
        }
        for (name, _) in gpu_pairs(old_resources) {
            patch["status"]["allocatable"][&name] = Value::Null;
            patch["status"]["capacity"][&name] = Value::Null;
        }
    }
    for (name, value) in gpu_pairs(labels) {
        patch["metadata"]["labels"][&name] = json!(value);
    }
    for (name, counts) in gpu_pairs(resources) {
        let (allocatable, capacity) = counts.split_once('/').unwrap();
        patch["status"]["allocatable"][&name] = json!(allocatable);
        patch["status"]["capacity"][&name] = json!(capacity);
    }
    patch
}

/// It leaves the node with no GPU again. Servers before 1.34 have no such API unless it is switched on.
fn counts_the_devices_of_a_dra_driver(cluster: &Cluster) {
    const SLICES: &str = "/apis/resource.k8s.io/v1/resourceslices";
    if !items(&cluster.get("/apis")["groups"]).iter().any(|group| group["name"] == "resource.k8s.io") {
        return;
    }
    let publish = |name: &str, node: &str, driver: &str, generation: u8, gpus: u8| {
        let device =
            |gpu| json!({"name": format!("gpu-{gpu}"), "attributes": {"uuid": {"string": format!("{name}-{gpu}")}}});
        let pool = json!({"name": node, "generation": generation, "resourceSliceCount": 1});
        let spec = json!({"nodeName": node, "driver": driver, "pool": pool, "devices": (0..gpus).map(device).collect::<Value>()});
        cluster.create(SLICES, &json!({"metadata": {"name": name}, "spec": spec}));
    };
    publish("of-another-node", "other", "gpu.nvidia.com", 1, 8);
    publish("of-another-driver", "n", "compute-domain.nvidia.com", 9, 8);
    cluster.patch_node("n", &gpu_patch("gpu.count=2", ""));
    publish("both", "n", "gpu.nvidia.com", 1, 2);
    cluster.wait_for_state("n", "GPUsMissing", HEALTHY);
    publish("one-lost", "n", "gpu.nvidia.com", 2, 1);
    let lost = cluster.wait_for_state("n", "GPUsMissing", MISSING);
    assert_contains(lost["message"].as_str().unwrap(), "the node offers 1 GPU: 1 in ResourceSlices");
    for name in ["both", "one-lost", "of-another-node", "of-another-driver"] {
        cluster.delete(&format!("{SLICES}/{name}"));
    }
}

#[test]
fn the_gpu_example_counts_the_advertised_gpus() {
    let (cluster, machine) = (Cluster::new(), Machine::new());
    let mut example: Value =
        serde_saphyr::from_str(&fs::read_to_string(repository("examples/nvidia-gpu.yaml")).unwrap()).unwrap();
    let probes = example["spec"]["probes"].as_array_mut().unwrap();
    let advertised = probes.iter_mut().find(|probe| probe["name"] == "advertised").unwrap();
    *advertised = merged(advertised.take(), json!({"periodSeconds": 1, "failureThreshold": 1}));
    cluster.apply(&merged(example, json!({"spec": {"heartbeatSeconds": 1, "startupGraceSeconds": 0}})));
    cluster.add_node_with("n", json!({"metadata": {"labels": {"nvidia.com/gpu.present": "true"}}}));
    kernel_says(&machine, 0, "nvidia-uvm: Loaded the UVM driver, major device number 511.");
    let _agent = cluster.agent("n", &machine);
    let message = || cluster.condition("n", "GPUsMissing")["message"].as_str().unwrap_or_default().to_owned();
    cluster.wait_for_state("n", "GPUsMissing", MISSING);
    assert_contains(message(), "advertised: the node offers 0 GPUs");
    counts_the_devices_of_a_dra_driver(&cluster);
    let mut previous = MISSING;
    for &(labels, resources, state) in GPU_NODES {
        println!("{labels}; {resources}");
        // Without a change of state, the row before could answer for this one.
        if state == previous {
            let (resources, other) = if state == HEALTHY { ("gpu=0/1", MISSING) } else { ("gpu=1/1", HEALTHY) };
            cluster.patch_node("n", &gpu_patch("", resources));
            cluster.wait_for_state("n", "GPUsMissing", other);
        }
        cluster.patch_node("n", &gpu_patch(labels, resources));
        cluster.wait_for_state("n", "GPUsMissing", state);
        previous = state;
    }
    cluster.patch_node("n", &gpu_patch("gpu.count=8 gpu.replicas=12", "gpu=12/96"));
    let expected =
        "offers 1 GPU: 12 of 96 nvidia.com/gpu, label nvidia.com/gpu.count=8, label nvidia.com/gpu.replicas=12";
    wait_for(message, |message| message.contains(expected));
    cluster.wait_for_state("n", "GPUFault", HEALTHY);
    kernel_says(&machine, 1, "NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus.");
    cluster.wait_for_state("n", "GPUFault", "True/FatalXid");
}

#[test]
fn an_imported_monitor_is_accepted_and_takes_over_its_condition() {
    let scene = Scene::new(json!({}));
    let config = json!({
        "plugin": "filelog", "logPath": "/log", "source": "s", "skipList": ["test"], "pluginConfig": {"message": "k: (.*)"},
        "conditions": [{"type": "Old", "reason": "AllWell", "message": "all is well"}],
        "rules": [{"type": "permanent", "condition": "Old", "reason": "ItBroke", "pattern": "first\\nsecond \\d"}],
    });
    let imported = support::check::nodepulse(&["import", "npd", "-"], config.to_string()).succeeded();
    scene.cluster.kubectl(&["apply", "-f", "-"], imported).succeeded();
    scene.cluster.set_condition("n", "Old", "False");
    let _agent = scene.agent();
    scene.cluster.wait_for_state("n", "Old", "False/AllWell");
    scene.write("k: first\nk: test\nk: second 2\n");
    scene.cluster.wait_for_state("n", "Old", "True/ItBroke");
}
