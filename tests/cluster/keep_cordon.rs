//! `kubectl cordon` writes nothing to a node that is cordoned, so an administrator takes nodepulse's cordon over with
//! an annotation.

use serde_json::{Value, json};

use crate::actions::{acting, action, action_status, is_cordoned, start, wait_for_release};
use support::cluster::Cluster;
use support::process::Process;
use support::{assert_contains, wait_eq, wait_until};

use crate::nodepulse;

const KEEP: &str = "nodepulse.io/keep-cordon";
const RECORD: &str = "nodepulse.io/actions";

/// Starts a controller, and returns once it has cordoned the nodes.
fn cordon(cluster: &Cluster, nodes: &[&str]) -> Process {
    for node in nodes {
        cluster.add_node(node);
        cluster.set_condition(node, "C", "True");
    }
    cluster.apply(&acting(&[action("act", "C", json!({"cordon": true}))], json!({})));
    let controller = start(cluster);
    wait_until(|| nodes.iter().all(|node| is_cordoned(&cluster.node(node))));
    controller
}

fn keep(cluster: &Cluster, node: &str) {
    cluster.kubectl(&["annotate", "node", node, &format!("{KEEP}=true")], "").succeeded();
}

/// Whether the Node is cordoned, has the record, and has the annotation that keeps the cordon.
fn state(node: &Value) -> [bool; 3] {
    let has = |key: &str| node["metadata"]["annotations"][key].is_string();
    [is_cordoned(node), has(RECORD), has(KEEP)]
}

#[test]
fn a_kept_cordon_outlives_its_action_and_a_later_one() {
    let cluster = Cluster::new();
    let _controller = cordon(&cluster, &["n"]);
    keep(&cluster, "n");
    let history = cluster.record();
    cluster.set_condition("n", "C", "False");
    wait_for_release(&cluster, "n");
    assert_eq!(history.changes(&cluster, "n", state), [[true, true, true], [true, false, false]]);

    wait_eq(|| action_status(&cluster)["applied"].take(), 0);
    cluster.set_condition("n", "C", "True");
    wait_eq(|| state(&cluster.node("n")), [true, true, false]);
    cluster.set_condition("n", "C", "False");
    wait_for_release(&cluster, "n");
    assert_eq!(history.changes(&cluster, "n", is_cordoned), [true]);
}

#[test]
fn cleanup_leaves_a_kept_cordon() {
    let cluster = Cluster::new();
    let mut controller = cordon(&cluster, &["kept", "other"]);
    assert!(controller.terminate().success());
    keep(&cluster, "kept");
    nodepulse(&cluster, &["cleanup"]).succeeded();
    assert_eq!(["kept", "other"].map(|node| state(&cluster.node(node))), [[true, false, false], [false; 3]]);
}

#[test]
fn the_status_of_a_cordoned_node_says_how_to_keep_the_cordon() {
    let cluster = Cluster::new();
    let _controller = cordon(&cluster, &["n"]);
    assert_contains(nodepulse(&cluster, &["status", "--node", "n"]).succeeded(), KEEP);
}
