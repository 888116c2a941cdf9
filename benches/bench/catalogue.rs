//! The whole catalogue on one agent, which the chart installs on a real kubelet.
//!
//! The benchmark runs itself again on the node of `tests/kubelet/cluster.sh`, which needs root and reaches no other machine.

use std::process::Command;
use std::thread::sleep;
use std::time::Duration;
use std::{env, fs};

use serde_json::{Value, json};

use crate::Options;
use crate::cluster::{self, NODE, get, list, scratch};
use crate::measure::{cpu_millis_of, report};
use crate::release::{NAMESPACE, REPOSITORY, await_rollout, load_image, pods};
use support::metadata::{ENDPOINT_VARIABLE, MetadataMock};
use support::process::{Machine, Process, memory_kib_of};
use support::systemd::Systemd;
use support::{items, repository, state_of};

const WARM_UP: Duration = Duration::from_secs(70);
const MEASURED: Duration = Duration::from_secs(120);

pub fn run(options: &Options) {
    if env::var_os("NODEPULSE_TEST_NODE").is_some() {
        measure();
    } else if rustix::process::geteuid().is_root() {
        let mut node = Command::new(repository("tests/kubelet/cluster.sh"));
        node.arg(env::current_exe().unwrap()).arg("catalogue").env("NODEPULSE", &options.nodepulse);
        assert!(node.current_dir(repository("")).status().unwrap().success());
    } else {
        report("left out", "it needs root");
    }
}

fn measure() {
    let (cloud, machine) = (MetadataMock::start("AWS"), Machine::new());
    let _services = complete_the_node(&machine);
    let entries = fs::read_dir(repository("charts/nodepulse/catalogue")).unwrap().flatten();
    let names = entries.map(|entry| entry.path().file_stem().unwrap().to_string_lossy().into_owned());
    // The three clouds' entries declare the same conditions, and a node is in one cloud.
    // The part `pod-network` measures the two entries about Pods.
    let is_wanted = |name: &String| !name.ends_with("-azure") && !name.ends_with("-gcp") && !name.starts_with("pod-");
    let catalogue: Value = names.filter(is_wanted).map(|name| (name, true)).collect();
    let values = json!({
        "image": {"repository": REPOSITORY, "pullPolicy": "Never"}, "catalogue": catalogue,
        "agent": {
            "watchPods": true, "readKubeletMetrics": true, "privileged": true,
            "extraEnv": [{"name": ENDPOINT_VARIABLE, "value": cloud.endpoint}],
        },
    });
    load_image();
    let install = ["install", "nodepulse", "charts/nodepulse", "--namespace", NAMESPACE, "--create-namespace", "-f-"];
    cluster::run_with_input("helm4", &install, &values.to_string());
    await_rollout("daemonset/nodepulse-agent");
    let container = pods("agent")[0]["status"]["containerStatuses"][0]["containerID"].take();
    let container = container.as_str().unwrap().trim_start_matches("containerd://");
    let tasks = cluster::run("ctr", &["tasks", "list"]);
    let task = tasks.lines().find(|line| line.starts_with(container)).unwrap();
    let agent: u32 = task.split_whitespace().nth(1).unwrap().parse().unwrap();

    sleep(WARM_UP);
    let before = cpu_millis_of(agent);
    sleep(MEASURED);
    let load = (cpu_millis_of(agent) - before) / MEASURED.as_secs_f64() / 10.0;
    let [resident, peak] = ["VmRSS", "VmHWM"].map(|figure| memory_kib_of(agent, figure) as f64 / 1024.0);
    let policies = list(&["ncp"]);
    let probes: usize = policies.iter().map(|policy| items(&policy["spec"]["probes"]).len()).sum();
    report(
        &format!("{} policies, {probes} probes", policies.len()),
        &format!("{resident:.1} MiB, peak {peak:.1} MiB, {load:.2}% of a core"),
    );
    // A probe that cannot observe costs less than one that can.
    let node = get(&["node", NODE]);
    for condition in items(&node["status"]["conditions"]).iter().filter(|condition| condition["status"] == "Unknown") {
        report(&format!("{} is {}", condition["type"], state_of(condition)), &condition["message"].to_string());
    }
}

/// Gives the node what the catalogue looks at and the test cluster lacks.
fn complete_the_node(machine: &Machine) -> (Systemd, Process) {
    cluster::run("kubectl", &["label", "node", NODE, "nvidia.com/gpu.present=true", "topology.k8s.aws/zone-id=1"]);
    let sleeps = "ExecStart=sleep infinity";
    let systemd = Systemd::start(machine, &[("kubelet", sleeps), ("containerd", sleeps)]).unwrap();
    for unit in ["kubelet.service", "containerd.service"] {
        systemd.ask("StartUnit", unit);
    }
    std::os::unix::fs::symlink(machine.path("run/dbus"), "/run/dbus").unwrap();
    fs::copy(scratch("kubelet-client.crt"), "/var/lib/kubelet/pki/kubelet-client-current.pem").unwrap();

    machine.write("resolv.conf", "nameserver 127.0.0.1\n");
    cluster::run("mount", &["--bind", machine.path("resolv.conf").to_str().unwrap(), "/etc/resolv.conf"]);
    let mut dns = Command::new("dnsmasq");
    dns.args(["--no-daemon", "--conf-file=/dev/null", "--no-resolv", "--no-hosts", "--address=/#/192.0.2.1"]);
    (systemd, Process::start(&mut dns))
}
