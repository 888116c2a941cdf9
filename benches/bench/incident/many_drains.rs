//! Scenario 7: 4% of the nodes, with 100 Pods each, are drained at once. No kubelet runs, so evicted Pods stay.

use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::json;

use super::testbed::{Testbed, on_every_node};
use crate::fleet::name;
use crate::measure::{mebibytes, report};
use support::cluster::PODS;
use support::pods::{is_evicted, owned_by};
use support::{merged, policy};

const PODS_ON_A_NODE: usize = 100;
const CONDITION: &str = "Leaving";

pub fn run(testbed: &Testbed) {
    let (size, controller) = (testbed.fleet.size(), testbed.start_controller(&["--max-disrupted-nodes", "100%"]));
    let nodes = size - (size / 25).max(1)..size;
    let env: Vec<_> =
        (0..20).map(|number| json!({"name": format!("SETTING_{number}"), "value": "x".repeat(40)})).collect();
    testbed.fleet.create_each(PODS, nodes.len() * PODS_ON_A_NODE, |index| {
        let spec = json!({"nodeName": name(nodes.start + index / PODS_ON_A_NODE), "containers": [{"name": "c", "image": "i", "env": env}]});
        merged(json!({"metadata": {"name": format!("pod-{index}")}, "spec": spec}), owned_by("ReplicaSet"))
    });
    testbed.raise_condition(nodes.clone(), CONDITION, Duration::ZERO);
    let action = json!({"name": "drain", "when": {"anyOf": [{"type": CONDITION, "status": "True"}]}, "drain": {}});
    let budget = json!({"budget": {"maxDisrupted": "100%", "minIntervalSeconds": 0}});
    testbed.cluster.apply(&policy("leaving", merged(on_every_node([action]), budget)));

    let (started, mut files, mut counts) = (Instant::now(), 0, Vec::new());
    while started.elapsed() < testbed.scaled(Duration::from_secs(90)) {
        files = files.max(std::fs::read_dir(format!("/proc/{}/fd", controller.id())).unwrap().count());
        counts.push((started.elapsed().as_secs_f64(), controller.metric("evictions_total")));
        sleep(Duration::from_millis(250));
    }
    let peak = mebibytes(&controller, "VmHWM");
    drop(controller);
    let rate = |span: &[(f64, f64)]| (span[span.len() - 1].1 - span[0].1) / (span[span.len() - 1].0 - span[0].0);
    let most = counts.windows(8).map(rate).fold(0.0, f64::max);
    report(
        &format!("{} drains: evictions a second", nodes.len()),
        &format!("{:.0}, and {most:.0} in the busiest 2 s", rate(&counts)),
    );
    let evicted_from = |node| {
        let pods =
            testbed.cluster.list(&format!("{PODS}?resourceVersion=0&fieldSelector=spec.nodeName={}", name(node)));
        pods.iter().filter(|pod| is_evicted(pod)).count()
    };
    let mut evicted: Vec<_> = nodes.clone().map(evicted_from).collect();
    evicted.sort_unstable();
    let shares =
        format!("least {}, median {}, most {}", evicted[0], evicted[evicted.len() / 2], evicted[evicted.len() - 1]);
    report(&format!("Pods evicted from a node in {} s", counts[counts.len() - 1].0.round()), &shares);
    report("open files, at most", &files.to_string());
    report("peak resident memory", &format!("{peak:.1} MiB; the chart's limit is 512 MiB"));
    testbed.undo_actions(nodes);
}
