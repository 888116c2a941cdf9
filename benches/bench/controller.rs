//! The controller's memory and speed, beside those of Kubernetes' own controller of conditions and taints.

use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use serde_json::{Value, json};

use crate::Options;
use crate::fleet::{Fleet, name};
use crate::measure::{Lookout, SAMPLES, compare, cpu_millis, mebibytes, median, report};
use support::cluster::{Cluster, LEASES, NODES};
use support::process::Process;
use support::tools::tool;
use support::{items, policy, wait_eq};

/// The condition that nodepulse taints for, and the one that the peer does.
pub const OURS: &str = "Sick";
pub const THEIRS: &str = "MemoryPressure";

/// How many changes [`cost_of_a_change`] makes.
pub const CHANGES: usize = 400;
/// It makes them on this many nodes, the first of the fleet.
pub const CHANGING_NODES: usize = 10;

pub fn tainting() -> Value {
    let when = json!({"anyOf": [{"type": OURS, "status": "True"}]});
    let action = json!({"name": "fence", "when": when, "taint": {"key": "example.com/sick", "effect": "NoSchedule"}});
    json!({"nodeSelector": {"matchLabels": {"pool": "a"}}, "actions": [action]})
}

/// Returns once it has listed twice, as each new leader does, and taints.
pub fn start(options: &Options, cluster: &Cluster) -> Process {
    start_with_flags(options, cluster, &[])
}

pub fn start_with_flags(options: &Options, cluster: &Cluster, flags: &[&str]) -> Process {
    cluster.delete(LEASES);
    let controller = options.controller(cluster, flags);
    controller.wait_for_log("leading");
    taint_times(cluster, OURS, 0..1);
    controller
}

/// Returns once it taints.
pub fn start_peer(cluster: &Cluster) -> Process {
    let flags = "--controllers=node-lifecycle-controller --leader-elect=false --secure-port=0 --kube-api-qps=1000 \
                 --kube-api-burst=1000 --node-monitor-grace-period=24h --kubeconfig";
    let peer =
        Process::start(Command::new(tool("kube-controller-manager")).args(flags.split(' ')).arg(cluster.kubeconfig()));
    taint_times(cluster, THEIRS, 0..1);
    peer
}

/// Returns once no Event has been created for `quiet`. The peer follows its start with an Event for each node.
pub fn wait_for_events_to_end(cluster: &Cluster, quiet: Duration) {
    let created = || cluster.audited("create", &["/events"]).len();
    let mut earlier = usize::MAX;
    while std::mem::replace(&mut earlier, created()) != earlier {
        sleep(quiet);
    }
}

pub fn is_tainted(node: &Value) -> bool {
    !items(&node["spec"]["taints"]).is_empty()
}

/// For each node: milliseconds from setting `type_` to seeing the taint. The node is mended afterwards.
pub fn taint_times(cluster: &Cluster, type_: &str, nodes: std::ops::Range<usize>) -> Vec<f64> {
    let sample = |index| {
        let node = name(index);
        let lookout = Lookout::new(cluster, NODES, &node);
        sleep(Duration::from_millis(200));
        let time = lookout.time(|| cluster.set_condition(&node, type_, "True"), is_tainted).0;
        lookout.time(|| cluster.set_condition(&node, type_, "False"), |node| !is_tainted(node));
        time
    };
    nodes.map(sample).collect()
}

/// In milliseconds of CPU. Each change leads to a write: a taint, or its release.
pub fn cost_of_a_change(cluster: &Cluster, controller: &Process) -> f64 {
    let before = cpu_millis(controller);
    for change in 0..CHANGES {
        cluster.set_condition(&name(change % CHANGING_NODES), OURS, ["True", "False"][change / CHANGING_NODES % 2]);
        sleep(Duration::from_millis(20));
    }
    (cpu_millis(controller) - before) / CHANGES as f64
}

pub fn beside_the_peer(options: &Options) {
    let (cluster, size) = (Cluster::disposable(), options.nodes.into());
    cluster.apply(&policy("p0", tainting()));
    Fleet::new(&cluster).grow_to(size);
    report("Nodes", &format!("{size} of {} bytes", cluster.node(&name(0)).to_string().len()));
    let measure = |process: Process, type_| {
        wait_for_events_to_end(&cluster, Duration::from_secs(10));
        let time = median(taint_times(&cluster, type_, 1..1 + SAMPLES));
        (time, mebibytes(&process, "VmHWM"))
    };
    let ours = measure(start(options, &cluster), OURS);
    wait_eq(|| cluster.policy("p0")["status"]["nodes"]["matched"].take(), size);
    let theirs = measure(start_peer(&cluster), THEIRS);
    compare("peak resident memory, relist included", "MiB", &[ours.1, theirs.1]);
    compare("condition to taint, median", "ms", &[ours.0, theirs.0]);
    let bare = Lookout::new(&cluster, NODES, &name(0)).bare_patch(&cluster, &name(0));
    report(
        "a bare status patch, median",
        &format!("{bare:.1} ms; the taint takes {:.2} times two", ours.0 / bare / 2.0),
    );
}
