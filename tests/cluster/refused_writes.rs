//! The API server refuses what one policy writes to a Node. That policy says so, and the others go on.

use serde_json::{Value, json};

use crate::actions::{TAINT, acting, action, spec, start, tainting, taints};
use crate::conditions::{HEALTHY, UNHEALTHY};
use support::admission::{REFUSAL, add_rule, remove_rule};
use support::cluster::{Cluster, NODES};
use support::process::{Machine, Process};
use support::{assert_contains, condition_of, flag_policy, policy, wait_eq, wait_until};

const NODE: &str = "worker-1";
const REFUSED: &str = "False/WriteRefused";
const READY: &str = "True/Evaluating";
/// The server's limit on the keys and values of all of an object's annotations.
const ANNOTATION_LIMIT: usize = 256 * 1024;

fn culprit(actions: &[Value]) -> Value {
    policy("culprit", spec(actions))
}

fn labelling(key: &str) -> Value {
    action("label", "Ready", json!({"labels": {key: "1"}}))
}

/// An action with as many and as long annotations as the CRD allows: 4 KiB, and as much again in the record.
fn annotating(name: &str, type_: &str) -> Value {
    let annotations: Value = (0..16).map(|index| (format!("example.com/{name}-{index}"), "x".repeat(256))).collect();
    action(name, type_, json!({"annotations": annotations}))
}

fn has_label(cluster: &Cluster, key: &str) -> bool {
    cluster.node(NODE)["metadata"]["labels"][key].is_string()
}

fn annotation_bytes(cluster: &Cluster) -> usize {
    let node = cluster.node(NODE);
    let annotations = node["metadata"]["annotations"].as_object().into_iter().flatten();
    annotations.map(|(key, value)| key.len() + value.as_str().unwrap().len()).sum()
}

/// Fills the Node's annotations as another tool might, until `room` bytes are left.
fn leave_room(cluster: &Cluster, room: usize) {
    let ballast = "x".repeat(ANNOTATION_LIMIT - annotation_bytes(cluster) - "ballast".len() - room);
    cluster.patch_node(NODE, &json!({"metadata": {"annotations": {"ballast": ballast}}}));
}

fn cluster_that_refuses_the_label_forbidden() -> Cluster {
    let cluster = Cluster::disposable();
    cluster.add_node(NODE);
    let sample = json!({"metadata": {"labels": {"forbidden": "1"}}});
    add_rule(&cluster, "'forbidden' in object.metadata.labels", NODE, &sample);
    cluster
}

#[track_caller]
fn another_policy_taints_and_releases(cluster: &Cluster) {
    cluster.apply(&acting(&[tainting(json!({}))], json!({})));
    cluster.set_condition(NODE, "C", "True");
    wait_eq(|| taints(&cluster.node(NODE)), [TAINT]);
    cluster.set_condition(NODE, "C", "False");
    wait_until(|| taints(&cluster.node(NODE)).is_empty());
    cluster.wait_for_policy_state("p", "Ready", READY);
}

#[track_caller]
fn the_culprit_reports(cluster: &Cluster, cause: &str) {
    let ready = cluster.wait_for_policy_state("culprit", "Ready", REFUSED);
    assert_contains(ready["message"].as_str().unwrap(), NODE);
    assert_contains(ready["message"].as_str().unwrap(), cause);
}

#[test]
fn a_refused_label_holds_up_no_other_policy_and_is_set_once_the_rule_is_gone() {
    let cluster = cluster_that_refuses_the_label_forbidden();
    cluster.apply(&culprit(&[labelling("forbidden")]));
    let _controller = start(&cluster);
    another_policy_taints_and_releases(&cluster);
    the_culprit_reports(&cluster, REFUSAL);

    remove_rule(&cluster);
    wait_until(|| has_label(&cluster, "forbidden"));
    cluster.wait_for_policy_state("culprit", "Ready", READY);
}

#[test]
fn a_refused_label_is_tried_ever_less_often_until_the_policy_is_edited() {
    let cluster = cluster_that_refuses_the_label_forbidden();
    cluster.apply(&culprit(&[labelling("forbidden")]));
    let _controller = start(&cluster);
    let tries = || cluster.audited("patch", &[NODES, "fieldManager=nodepulse"]).len();
    wait_until(|| tries() > 0);
    cluster.wait_for_renewals(8);
    // Waits of 1, 2, 4, 8 and 16 seconds, and one more write to find out whose change is refused.
    assert!((2..=7).contains(&tries()), "{} tries", tries());
    the_culprit_reports(&cluster, REFUSAL);

    cluster.apply(&culprit(&[labelling("allowed")]));
    wait_until(|| has_label(&cluster, "allowed"));
    cluster.wait_for_policy_state("culprit", "Ready", READY);
}

#[test]
fn annotations_that_do_not_fit_hold_up_no_other_policy() {
    let cluster = Cluster::new();
    cluster.add_node(NODE);
    leave_room(&cluster, 4000);
    cluster.apply(&culprit(&[annotating("big", "Ready")]));
    let _controller = start(&cluster);
    another_policy_taints_and_releases(&cluster);
    the_culprit_reports(&cluster, "annotations");

    cluster.apply(&culprit(&[labelling("small")]));
    wait_until(|| has_label(&cluster, "small"));
    cluster.wait_for_policy_state("culprit", "Ready", READY);
}

#[test]
fn annotations_that_would_just_fit_leave_room_for_another_policys_record() {
    let cluster = Cluster::new();
    cluster.add_node(NODE);
    let actions: Vec<_> = (0..10).map(|index| annotating(&format!("a{index}"), &format!("A{index}"))).collect();
    cluster.apply(&culprit(&actions));
    let _controller = start(&cluster);
    let trigger = |index: usize| {
        cluster.set_condition(NODE, &format!("A{index}"), "True");
        wait_until(|| {
            cluster.node(NODE)["metadata"]["annotations"][format!("example.com/a{index}-0")].is_string()
                || condition_of(&cluster.policy("culprit"), "Ready")["reason"] == "WriteRefused"
        });
        annotation_bytes(&cluster)
    };
    let (after_one, after_two) = (trigger(0), trigger(1));
    // The server would take all the other eight, and then not even the smallest record.
    leave_room(&cluster, 8 * (after_two - after_one) + 20);
    for index in 2..10 {
        trigger(index);
    }
    another_policy_taints_and_releases(&cluster);
    the_culprit_reports(&cluster, "annotations");
}

#[test]
fn a_refused_condition_stops_no_other_policys_heartbeats_or_transitions() {
    let (cluster, machine) = (Cluster::disposable(), Machine::new());
    cluster.add_node(NODE);
    let sample = json!({"status": {"conditions": [{"type": "Forbidden", "status": "True"}]}});
    add_rule(&cluster, "object.status.conditions.exists(c, c.type == 'Forbidden')", NODE, &sample);
    cluster.apply(&flag_policy("culprit", "Forbidden", json!({})));
    cluster.apply(&flag_policy("p", "C", json!({})));
    let _roles = [cluster.agent(NODE, &machine), start(&cluster)];
    cluster.wait_for_state(NODE, "C", HEALTHY);
    cluster.wait_for_heartbeats(NODE, "C", 3);
    machine.write("C", "");
    cluster.wait_for_state(NODE, "C", UNHEALTHY);
    an_event_names_the_culprit(&cluster);
    the_culprit_reports(&cluster, REFUSAL);
    cluster.wait_for_policy_state("p", "Ready", READY);
    let problem = cluster.policy("culprit")["status"]["problems"][0].take();
    assert_eq!(problem["reason"], "WriteRefused");

    remove_rule(&cluster);
    cluster.wait_for_state(NODE, "Forbidden", HEALTHY);
    cluster.wait_for_policy_state("culprit", "Ready", READY);
}

#[track_caller]
fn an_event_names_the_culprit(cluster: &Cluster) {
    let names_it = |event: &String| {
        event.starts_with("Warning ConditionsRefused") && event.contains("culprit") && event.contains(REFUSAL)
    };
    wait_until(|| cluster.events(NODE).iter().any(names_it));
}

#[test]
fn the_only_policy_reports_that_a_change_of_its_condition_is_refused() {
    let (cluster, machine) = (Cluster::disposable(), Machine::new());
    cluster.add_node(NODE);
    let sample = json!({"status": {"conditions": [{"type": "C", "status": "True"}]}});
    add_rule(&cluster, "object.status.conditions.exists(c, c.type == 'C' && c.status == 'True')", NODE, &sample);
    cluster.apply(&flag_policy("culprit", "C", json!({})));
    let _roles = [cluster.agent(NODE, &machine), start(&cluster)];
    cluster.wait_for_policy_state("culprit", "Healthy", "True/NodesHealthy");
    machine.write("C", "");
    an_event_names_the_culprit(&cluster);
    the_culprit_reports(&cluster, REFUSAL);

    remove_rule(&cluster);
    cluster.wait_for_state(NODE, "C", UNHEALTHY);
    cluster.wait_for_policy_state("culprit", "Ready", READY);
}

#[test]
fn a_rule_that_refuses_the_agents_record_too_leaves_the_event_and_a_pointer_to_it() {
    let (cluster, machine) = (Cluster::disposable(), Machine::new());
    cluster.add_node(NODE);
    let sample = json!({"metadata": {"annotations": {"nodepulse.io/conditions": "{}"}}});
    add_rule(&cluster, "'nodepulse.io/conditions' in object.metadata.?annotations.orValue({})", NODE, &sample);
    cluster.apply(&flag_policy("culprit", "C", json!({})));
    let _roles = [cluster.agent(NODE, &machine), start(&cluster)];
    an_event_names_the_culprit(&cluster);
    let ready = cluster.wait_for_policy_state("culprit", "Ready", "False/NoAgents");
    assert_contains(ready["message"].as_str().unwrap(), "ConditionsRefused");

    remove_rule(&cluster);
    cluster.wait_for_state(NODE, "C", HEALTHY);
    cluster.wait_for_policy_state("culprit", "Ready", READY);
}

/// Runs an agent under the policies `culprit` and `p`, until both conditions are on the Node.
fn agent_with_two_policies(cluster: &Cluster, machine: &Machine) -> Process {
    cluster.add_node(NODE);
    cluster.apply(&flag_policy("culprit", "Guarded", json!({"staleAfterSeconds": 5})));
    cluster.apply(&flag_policy("p", "C", json!({"staleAfterSeconds": 5})));
    let agent = cluster.agent(NODE, machine);
    cluster.wait_for_state(NODE, "Guarded", HEALTHY);
    cluster.wait_for_state(NODE, "C", HEALTHY);
    agent
}

#[test]
fn a_refused_stale_mark_holds_up_no_other_policys() {
    let (cluster, machine) = (Cluster::disposable(), Machine::new());
    let mut agent = agent_with_two_policies(&cluster, &machine);
    let sample = json!({"status": {"conditions": [{"type": "Guarded", "status": "Unknown"}]}});
    add_rule(
        &cluster,
        "object.status.conditions.exists(c, c.type == 'Guarded' && c.status == 'Unknown')",
        NODE,
        &sample,
    );
    assert!(agent.terminate().success());
    let _controller = start(&cluster);
    cluster.wait_for_state(NODE, "C", "Unknown/HeartbeatStale");
}

#[test]
fn a_refused_removal_of_an_orphan_stops_no_heartbeats() {
    let (cluster, machine) = (Cluster::disposable(), Machine::new());
    let _agent = agent_with_two_policies(&cluster, &machine);
    let sample = json!({"status": {"conditions": [{"type": "Guarded", "$patch": "delete"}]}});
    add_rule(&cluster, "!object.status.conditions.exists(c, c.type == 'Guarded')", NODE, &sample);
    cluster.kubectl(&["delete", "nodeconditionpolicy", "culprit"], "").succeeded();
    wait_until(|| cluster.events(NODE).iter().any(|event| event.contains("cannot be removed")));
    cluster.wait_for_heartbeats(NODE, "C", 3);

    remove_rule(&cluster);
    wait_until(|| condition_of(&cluster.node(NODE), "Guarded").is_null());
}
