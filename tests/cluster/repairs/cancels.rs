//! What stops a repair, and what holds it.

use serde_json::{Value, json};

use super::{RepairedNode, name_of, nodepulse};
use crate::actions::{is_cordoned, wait_for_message, wait_for_release};
use crate::drain::{evicted, finish};
use crate::triggers::window;
use support::cluster::Cluster;
use support::pods::add_pod;
use support::repairs::*;
use support::{assert_contains, wait_eq, wait_until};

/// A repair whose drain waits for the Pod `workload` to stop, and whose next step would cure the node.
fn in_its_drain(cluster: &Cluster) -> (RepairedNode, Vec<Value>) {
    let node = RepairedNode::new(cluster);
    add_pod(cluster, "workload", "n", json!({}));
    let steps = vec![json!({"drain": {}}), exec_step(&node.machine, "cure", "rm C")];
    node.fall_sick(cluster, &steps, json!({}));
    wait_eq(|| evicted(cluster), ["workload"]);
    (node, steps)
}

fn kubectl(cluster: &Cluster, line: &str) {
    cluster.kubectl(&line.split(' ').collect::<Vec<_>>(), "").succeeded();
}

#[test]
fn after_a_persons_cancel_nothing_starts_until_the_trigger_has_cleared() {
    let mode = |mode| format!(r#"patch ncp p --type=merge --patch={{"spec":{{"mode":"{mode}"}}}}"#);
    for (cancel, undo, state) in [
        ("uncordon n".to_owned(), None, Some("Cancelled/RemovedByHand")),
        (
            "annotate node n nodepulse.io/exempt=p".into(),
            Some("annotate node n nodepulse.io/exempt-".to_owned()),
            Some("Cancelled/Exempt"),
        ),
        (mode("Observe"), Some(mode("Enforce")), Some("Cancelled/Observe")),
        ("delete nrep --all".into(), None, None),
    ] {
        let cluster = Cluster::new();
        let (node, _) = in_its_drain(&cluster);
        kubectl(&cluster, &cancel);
        let mut states = Vec::from_iter(state);
        wait_for_repairs(&cluster, "n", &states);
        wait_until(|| !is_cordoned(&cluster.node("n")));
        undo.inspect(|undo| kubectl(&cluster, undo));
        finish(&cluster, "workload");
        wait_for_message(&cluster, "its repair was cancelled");
        wait_eq(|| node.controller.metric("disrupted_nodes"), 0.0);
        assert_contains(nodepulse(&cluster, &["status", "--node", "n"]).succeeded(), "held back (RepairCancelled)");
        assert!(steps_run(&node.machine).is_empty() && repairs_of(&cluster, "n").len() == states.len(), "{cancel}");

        node.machine.remove("C");
        wait_for_release(&cluster, "n");
        node.machine.write("C", "");
        states.push("Succeeded/Verified");
        wait_for_repairs(&cluster, "n", &states);
    }
}

#[test]
fn a_pause_and_a_closed_window_hold_the_next_step_and_keep_the_cordon() {
    let cluster = Cluster::new();
    let (node, steps) = in_its_drain(&cluster);
    kubectl(&cluster, "annotate ncp p nodepulse.io/paused=true");
    wait_for_repair_message(&cluster, "n", "paused");
    finish(&cluster, "workload");
    cluster.apply(&repairing_policy(&steps, json!({"maintenanceWindows": [window(false)]}), json!({})));
    kubectl(&cluster, "annotate ncp p nodepulse.io/paused-");
    let held = wait_for_repair_message(&cluster, "n", "waits for a maintenance window");
    assert!(
        attempts(&held) == ["drain Completed"]
            && is_cordoned(&cluster.node("n"))
            && steps_run(&node.machine).is_empty()
    );
    wait_eq(|| node.controller.metric(r#"withheld_nodes{policy="p",action="fix",reason="OutsideWindow"}"#), 1.0);
    assert_contains(nodepulse(&cluster, &["ack", name_of(&held)]).failed(1), "does not wait for an acknowledgement");
    cluster.apply(&repairing_policy(&steps, json!({"maintenanceWindows": [window(true)]}), json!({})));
    assert!(wait_for_repairs(&cluster, "n", &["Succeeded/Verified"])["status"]["heldBy"].is_null());
}

#[test]
fn a_window_that_closes_on_planned_maintenance_gives_the_node_back() {
    let cluster = Cluster::new();
    let (node, steps) = in_its_drain(&cluster);
    let conditions = json!([{"type": "C", "trueWhen": "Failing", "probes": ["flag"], "severity": "Notice"}]);
    let apply = |is_open| {
        cluster.apply(&repairing_policy(
            &steps,
            json!({"maintenanceWindows": [window(is_open)]}),
            json!({"conditions": conditions}),
        ));
    };
    apply(false);
    wait_for_repairs(&cluster, "n", &["Cancelled/WindowClosed"]);
    assert!(!is_cordoned(&wait_for_release(&cluster, "n")) && steps_run(&node.machine).is_empty());
    finish(&cluster, "workload");
    apply(true);
    wait_for_repairs(&cluster, "n", &["Cancelled/WindowClosed", "Succeeded/Verified"]);
}

#[test]
fn edited_steps_start_a_new_repair_and_a_removed_action_none() {
    let cluster = Cluster::new();
    let (node, mut steps) = in_its_drain(&cluster);
    let history = cluster.record();
    steps[1] = exec_step(&node.machine, "edited", "rm C");
    cluster.apply(&repairing_policy(&steps, json!({}), json!({})));
    wait_for_repairs(&cluster, "n", &["Cancelled/StepsEdited", "Running/StepRunning"]);
    assert_eq!(history.changes(&cluster, "n", is_cordoned), [true]);
    cluster.apply(&repairing_policy(&steps, json!({}), json!({"actions": []})));
    wait_for_repairs(&cluster, "n", &["Cancelled/StepsEdited", "Cancelled/ActionRemoved"]);
    assert!(!is_cordoned(&wait_for_release(&cluster, "n")) && steps_run(&node.machine).is_empty());
}

#[test]
fn a_node_that_someone_else_has_cordoned_is_not_repaired_and_one_that_they_delete_frees_its_slot() {
    let cluster = Cluster::new();
    let node = RepairedNode::new(&cluster);
    add_pod(&cluster, "workload", "n", json!({}));
    kubectl(&cluster, "cordon n");
    node.fall_sick(&cluster, &[json!({"drain": {}}), exec_step(&node.machine, "cure", "rm C")], json!({}));
    wait_for_message(&cluster, "someone else has cordoned the node");
    wait_eq(|| node.controller.metric(r#"withheld_nodes{policy="p",action="fix",reason="CordonedByOthers"}"#), 1.0);
    assert!(repairs_of(&cluster, "n").is_empty());
    kubectl(&cluster, "uncordon n");
    wait_eq(|| evicted(&cluster), ["workload"]);
    kubectl(&cluster, "delete node n");
    assert!(wait_for_repairs(&cluster, "n", &["Cancelled/NodeDeleted"])["status"]["nodeDeletionTime"].is_string());
    wait_eq(|| node.controller.metric("disrupted_nodes"), 0.0);
}

#[test]
fn cleanup_leaves_no_repair_running() {
    let cluster = Cluster::new();
    let (mut node, _) = in_its_drain(&cluster);
    node.agent.kill();
    node.controller.kill();
    assert_contains(nodepulse(&cluster, &["cleanup"]).succeeded(), "noderepair/n-fix-");
    assert_eq!(attempts(&wait_for_repairs(&cluster, "n", &["Cancelled/Uninstalled"])), ["drain Cancelled"]);
    let cleaned = cluster.node("n");
    assert!(!is_cordoned(&cleaned) && cleaned["metadata"]["annotations"].is_null(), "{cleaned}");
}
