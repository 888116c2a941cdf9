//! When Karpenter registers a node, it copies the NodeClaim's start-up taints to it, even one that has been removed.

use serde_json::{Value, json};

use crate::actions::{acting, action, start, taints};
use support::cluster::Cluster;
use support::process::Process;
use support::{wait_eq, wait_until};

const GATE: &str = "example.com/network-not-ready";
const UNREGISTERED: &str = "karpenter.sh/unregistered";

fn gate() -> Value {
    json!({"key": GATE, "effect": "NoSchedule"})
}

/// Starts a controller, and returns once it has removed the start-up taint of nodes that Karpenter has yet to register.
fn open_gates_early(cluster: &Cluster, nodes: &[&str]) -> Process {
    for node in nodes {
        let taints = json!([gate(), {"key": UNREGISTERED, "effect": "NoExecute"}]);
        cluster.add_node_with(node, json!({"spec": {"taints": taints}, "status": {"nodeInfo": {"bootID": "first"}}}));
        cluster.set_condition(node, "NetworkReady", "True");
    }
    cluster.apply(&acting(&[action("gate", "NetworkReady", json!({"removeTaint": {"key": GATE}}))], json!({})));
    let controller = start(cluster);
    for node in nodes {
        wait_eq(|| taints(&cluster.node(node)), [UNREGISTERED]);
    }
    controller
}

/// Karpenter's one patch.
fn register(cluster: &Cluster, node: &str) {
    let labels = json!({"karpenter.sh/registered": "true"});
    cluster.patch_node(node, &json!({"metadata": {"labels": labels}, "spec": {"taints": [gate()]}}));
}

#[track_caller]
fn the_gate_opens_again_but_only_once(cluster: &Cluster, node: &str) {
    wait_eq(|| taints(&cluster.node(node)), [""; 0]);
    cluster.patch_node(node, &json!({"spec": {"taints": [gate()]}}));
    cluster.wait_for_renewals(3);
    assert_eq!(taints(&cluster.node(node)), [GATE]);
}

#[test]
fn a_start_up_taint_that_registration_puts_back_is_removed_once_more_even_by_a_new_controller() {
    let cluster = Cluster::new();
    let mut controller = open_gates_early(&cluster, &["unseen", "seen"]);
    assert!(controller.terminate().success());
    register(&cluster, "unseen");
    let controller = start(&cluster);
    wait_until(|| controller.metric("leader") > 0.0 && controller.get("/readyz").0 == 200);
    register(&cluster, "seen");
    for node in ["unseen", "seen"] {
        the_gate_opens_again_but_only_once(&cluster, node);
    }
}
