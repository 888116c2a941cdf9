//! Weekly patching: every node raises a notice at once, and is drained and rebooted in its turn.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::nodepulse;
use crate::actions::{is_cordoned, start};
use crate::drain::{evicted, finish};
use crate::triggers::window;
use support::cluster::{Cluster, EVENTS, NODES, PODS, REPAIRS};
use support::mock_node::MockNode;
use support::pods::add_pod;
use support::prerequisites::has_program;
use support::process::Process;
use support::repairs::*;
use support::{assert_contains, condition_of, flag_probe, merged, policy, state_of, wait_eq, wait_for, wait_until};

const ZONE: &str = "topology.kubernetes.io/zone";
const SENTINEL: &str = "run/reboot-required";
const FAILED: &str = r#"active_repairs{policy="p",action="patch",phase="Failed"}"#;

/// `haltAbove` keeps its default, which notices must not trip. The file `/Broken` is a problem that no action is for.
fn patching(is_open: bool, max_disrupted: u32, reboot_seconds: u32) -> Value {
    let steps = json!([{"drain": {}}, {"reboot": {}, "timeoutSeconds": reboot_seconds}]);
    let action = json!({
        "name": "patch", "when": {"anyOf": [{"type": "RebootRequired", "status": "True"}]},
        "maintenanceWindows": [window(is_open)], "repair": {"steps": steps, "verifySeconds": 1},
    });
    let conditions = json!([
        {"type": "RebootRequired", "trueWhen": "Failing", "probes": ["sentinel"], "severity": "Notice"},
        {"type": "Broken", "trueWhen": "Failing", "probes": ["broken"]},
    ]);
    let spec = json!({
        "nodeSelector": {"matchLabels": {"pool": "a"}}, "heartbeatSeconds": 2, "staleAfterSeconds": 3600,
        "probes": [flag_probe("sentinel", SENTINEL), flag_probe("broken", "Broken")], "conditions": conditions,
        "actions": [action], "budget": {"maxDisrupted": max_disrupted, "topologyKey": ZONE, "minIntervalSeconds": 0},
    });
    policy("p", spec)
}

fn withheld(controller: &Process, reason: &str) -> f64 {
    controller.metric(&format!(r#"withheld_nodes{{policy="p",action="patch",reason="{reason}"}}"#))
}

/// Nodes in three zones, each with a Pod of its own name, that all wait for the window to open.
fn patched_fleet(cluster: &Cluster, size: u32) -> (Vec<MockNode>, Process) {
    let node = |index: u32| {
        let (name, labels) = (format!("n{index:02}"), json!({ZONE: format!("zone-{}", index % 3)}));
        add_pod(cluster, &name, &name, json!({}));
        let node = MockNode::new(cluster, &cluster.kubeconfig(), &name, json!({"metadata": {"labels": labels}}));
        node.machine.write(SENTINEL, "");
        node
    };
    let (nodes, controller) = ((0..size).map(node).collect(), start(cluster));
    cluster.apply(&patching(false, 30, 900));
    let is_reported = |node: &Value| {
        condition_of(node, "RebootRequired")["status"] == "True" && condition_of(node, "Broken")["status"] == "False"
    };
    wait_until(|| cluster.list(NODES).iter().all(is_reported));
    wait_eq(|| controller.metric("withheld_nodes"), f64::from(size));
    assert!(cluster.list(REPAIRS).is_empty());
    (nodes, controller)
}

/// Plays the kubelets of a drain until a node is due to reboot, and returns that node.
fn next_to_reboot<'a>(cluster: &Cluster, nodes: &'a mut [MockNode]) -> &'a mut MockNode {
    let due = || {
        for pod in evicted(cluster) {
            finish(cluster, &pod);
        }
        nodes.iter().position(MockNode::is_due_to_reboot)
    };
    let index = wait_for(due, Option::is_some).unwrap();
    let node = &mut nodes[index];
    let pods = cluster.list(&format!("{PODS}?fieldSelector=spec.nodeName={}", node.name));
    assert!(pods.is_empty() && is_cordoned(&cluster.node(&node.name)), "{} reboots undrained", node.name);
    node
}

#[test]
fn thirty_nodes_are_drained_and_rebooted_once_in_the_window_one_for_each_zone_and_with_no_alert() {
    if !has_program("dbus-daemon") {
        return;
    }
    let cluster = Cluster::new();
    let (mut nodes, controller) = patched_fleet(&cluster, 30);
    let history = cluster.record();
    cluster.apply(&patching(true, 30, 900));
    for _ in 0..nodes.len() {
        let node = next_to_reboot(&cluster, &mut nodes);
        let state = |state| {
            node.agent.metric(&format!(r#"condition_state{{policy="p",type="RebootRequired",state="{state}"}}"#))
        };
        assert_eq!((node.agent.metric("condition_state"), state("unhealthy"), state("unknown")), (2.0, 0.0, 0.0));
        node.reboot(&cluster, SENTINEL);
        assert_eq!((controller.metric(FAILED), controller.metric("stale_nodes")), (0.0, 0.0));
    }
    for node in &nodes {
        let repair = wait_for_repairs(&cluster, &node.name, &["Succeeded/Verified"]);
        assert_eq!(attempts(&repair), ["drain Completed", "reboot Completed"]);
    }
    wait_eq(|| controller.metric("disrupted_nodes"), 0.0);
    assert!(nodes.iter().all(|node| node.reboot_calls() == 1) && !cluster.list(NODES).iter().any(is_cordoned));

    let (mut zones_of_absent, mut most_absent) = (BTreeMap::new(), 0);
    for version in history.versions(&cluster) {
        let (name, zone) = (version["metadata"]["name"].to_string(), &version["metadata"]["labels"][ZONE]);
        zones_of_absent.remove(&name);
        if is_cordoned(&version) || condition_of(&version, "Ready")["status"] != "True" {
            assert!(!zones_of_absent.values().any(|other| other == zone), "{name} joins {zones_of_absent:?}");
            zones_of_absent.insert(name, zone.clone());
        }
        most_absent = most_absent.max(zones_of_absent.len());
    }
    assert_eq!(most_absent, 3);
    let mut warnings = cluster.list(&format!("{EVENTS}?fieldSelector=type=Warning"));
    warnings.retain(|event| event["reason"] != "ActionWithheld");
    assert_eq!(warnings.iter().map(|event| &event["message"]).collect::<Vec<_>>(), Vec::<&Value>::new());
}

/// Has `mishap` happen to the first node at its reboot. Its repair must fail with `cause`, and hold back all others.
fn stops_at_the_first_node(mishap: impl Fn(&Cluster, &mut MockNode), cause: &str) {
    if !has_program("dbus-daemon") {
        return;
    }
    let cluster = Cluster::new();
    let (mut nodes, controller) = patched_fleet(&cluster, 4);
    cluster.apply(&patching(true, 30, 8));
    let first = next_to_reboot(&cluster, &mut nodes);
    mishap(&cluster, first);
    let first = first.name.clone();
    let failed = wait_for_repairs(&cluster, &first, &["Failed/NotCured"]);
    assert_contains(failed["status"]["message"].as_str().unwrap(), cause);
    wait_eq(|| controller.metric(FAILED), 1.0);

    // It is the failure that holds the others back, and not merely the slot that it keeps.
    cluster.apply(&merged(patching(true, 30, 8), json!({"spec": {"budget": {"maxDisruptedPerDomain": 30}}})));
    cluster.wait_for_renewals(2);
    wait_eq(|| withheld(&controller, "FailedRepair"), 3.0);
    assert_eq!((cluster.list(REPAIRS).len(), nodes.iter().map(MockNode::reboot_calls).sum()), (1, 1_usize));
    assert!(is_cordoned(&cluster.node(&first)) && evicted(&cluster).is_empty());
    nodepulse(&cluster, &["ack", &first]).succeeded();
    wait_eq(|| (evicted(&cluster).len(), withheld(&controller, "FirstPlannedRepair")), (1, 2.0));
}

#[test]
fn the_rollout_stops_if_the_first_node_comes_back_with_a_new_problem() {
    let mishap = |cluster: &Cluster, node: &mut MockNode| {
        node.go_down(cluster);
        node.machine.write("Broken", "");
        node.reboot(cluster, SENTINEL);
        wait_until(|| state_of(&cluster.condition(&node.name, "Broken")) == "True/BrokenFailed");
    };
    stops_at_the_first_node(mishap, "the new problem Broken");
}

#[test]
fn the_rollout_stops_if_the_first_node_never_comes_back() {
    stops_at_the_first_node(|cluster, node| node.go_down(cluster), "has not booted again");
}
