//! Another writer changes a Node more often than nodepulse can read and write it, so that every write that is guarded
//! by resourceVersion meets a conflict.

use std::thread;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::actions::{TAINT, action, permissive, spec, taints};
use crate::conditions::{HEALTHY, UNHEALTHY, healthy_node};
use support::cluster::{Cluster, NODES, agent_command};
use support::process::{Machine, Process};
use support::proxy::{Fault, Proxy};
use support::{condition_of, flag_policy, merged, wait_eq};

const WRITE_INTERVAL: Duration = Duration::from_millis(50);
const LATENCY: Duration = Duration::from_millis(80);

fn slow_proxy(cluster: &Cluster) -> Proxy {
    let proxy = Proxy::start(cluster);
    proxy.set_rule(|_| Fault::Delay(LATENCY));
    proxy
}

fn their_taint(count: usize) -> Value {
    json!({"key": format!("theirs-{count}"), "effect": "NoSchedule"})
}

/// Runs `test` while another writer counts in an annotation and a condition of the node `n`, and adds a taint now and
/// then. Afterwards, checks that none of that was ever undone.
fn beside_a_busy_writer(cluster: &Cluster, test: impl FnOnce() + Send) {
    let write_count = |count: usize| {
        let condition = json!({"type": "Theirs", "status": "True", "message": count.to_string()});
        let annotations = json!({"theirs": count.to_string()});
        cluster
            .patch_node("n", &json!({"metadata": {"annotations": annotations}, "status": {"conditions": [condition]}}));
    };
    write_count(0);
    cluster.patch_node("n", &json!({"spec": {"taints": [their_taint(0)]}}));
    let (history, mut count, mut taint_count) = (cluster.record(), 0, 1);
    thread::scope(|scope| {
        let test = scope.spawn(test);
        while !test.is_finished() {
            let started = Instant::now();
            count += 1;
            write_count(count);
            if count.is_multiple_of(20) {
                let append = json!([{"op": "add", "path": "/spec/taints/-", "value": their_taint(taint_count)}]);
                cluster.call("PATCH", &format!("{NODES}/n"), "application/json-patch+json", &append).unwrap();
                taint_count += 1;
            }
            thread::sleep(WRITE_INTERVAL.saturating_sub(started.elapsed()));
        }
    });
    let counts: Vec<_> = (0..=count).map(|count| count.to_string()).collect();
    assert_eq!(history.changes(cluster, "n", |node| node["metadata"]["annotations"]["theirs"].clone()), counts);
    assert_eq!(history.changes(cluster, "n", |node| condition_of(node, "Theirs")["message"].take()), counts);
    let their_taints = history.changes(cluster, "n", |node| taints(node).iter().filter(|key| *key != TAINT).count());
    assert_eq!(their_taints, (1..=taint_count).collect::<Vec<_>>());
}

#[test]
fn the_agent_still_reports_a_fault_and_heartbeats_and_warns() {
    let (cluster, machine) = (Cluster::new(), Machine::new());
    cluster.add_node("n");
    cluster.apply(&flag_policy("p", "C", json!({})));
    let proxy = slow_proxy(&cluster);
    let agent = Process::start(&mut agent_command(proxy.kubeconfig(), "n", &machine));
    cluster.wait_for_state("n", "C", HEALTHY);
    beside_a_busy_writer(&cluster, || {
        machine.write("C", "");
        cluster.wait_for_state("n", "C", UNHEALTHY);
        cluster.wait_for_heartbeats("n", "C", 3);
        // A new condition also changes the agent's record on the Node.
        cluster.apply(&flag_policy("new", "New", json!({})));
        cluster.wait_for_state("n", "New", HEALTHY);
        let log = agent.wait_for_log("keeps changing");
        assert!(log.lines().any(|line| line.contains("keeps changing") && line.contains("WARN")), "{log}");
    });
}

#[test]
fn the_controller_still_taints_releases_and_marks_stale() {
    let cluster = Cluster::new();
    let actions = [action("act", "D", json!({"taint": {"key": TAINT, "effect": "NoSchedule"}}))];
    let (_machine, mut agent) = healthy_node(&cluster, merged(spec(&actions), json!({"staleAfterSeconds": 3})));
    agent.kill();
    let proxy = slow_proxy(&cluster);
    beside_a_busy_writer(&cluster, || {
        let _controller = Process::start(&mut permissive(proxy.kubeconfig()));
        for status in ["True", "False", "True", "False"] {
            cluster.set_condition("n", "D", status);
            wait_eq(|| taints(&cluster.node("n")).contains(&TAINT.to_owned()), status == "True");
        }
        cluster.wait_for_state("n", "C", "Unknown/HeartbeatStale");
    });
}
