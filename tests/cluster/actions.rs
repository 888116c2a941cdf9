//! Effects on single nodes, beside people and other controllers.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::conditions::{HEALTHY, UNHEALTHY};
use support::cluster::{Cluster, NODES, POLICIES, controller_command};
use support::process::{Machine, Process};
use support::{assert_contains, flag_policy, items, merged, policy, wait_eq, wait_for, wait_until};

use crate::nodepulse;

pub const TAINT: &str = "example.com/sick";
const RECORD: &str = "nodepulse.io/actions";

/// An action on `type_` being True.
pub fn action(name: &str, type_: &str, fields: Value) -> Value {
    merged(json!({"name": name, "when": {"anyOf": [{"type": type_, "status": "True"}]}}), fields)
}

pub fn tainting(fields: Value) -> Value {
    action("act", "C", merged(json!({"taint": {"key": TAINT, "effect": "NoSchedule"}}), fields))
}

/// The spec of a policy over `pool=a`, with no budget check in the way.
pub fn spec(actions: &[Value]) -> Value {
    let budget = json!({"maxDisrupted": "100%", "haltAbove": "100%", "minIntervalSeconds": 0});
    json!({"nodeSelector": {"matchLabels": {"pool": "a"}}, "actions": actions, "budget": budget})
}

/// The policy `p`, with actions alone.
pub fn acting(actions: &[Value], fields: Value) -> Value {
    policy("p", merged(spec(actions), fields))
}

/// A controller that leaves the limits to each policy.
pub fn permissive(kubeconfig: &Path) -> Command {
    let mut command = controller_command(kubeconfig);
    command.args(["--max-disrupted-nodes", "100%"]);
    command
}

pub fn start(cluster: &Cluster) -> Process {
    Process::start(&mut permissive(&cluster.kubeconfig()))
}

pub fn taints(node: &Value) -> Vec<String> {
    items(&node["spec"]["taints"]).iter().map(|taint| taint["key"].as_str().unwrap().to_owned()).collect()
}

pub fn is_cordoned(node: &Value) -> bool {
    node["spec"]["unschedulable"] == true
}

/// The status of the first action of `p`.
pub fn action_status(cluster: &Cluster) -> Value {
    cluster.policy("p")["status"]["actions"][0].clone()
}

#[track_caller]
pub fn wait_for_message(cluster: &Cluster, part: &str) -> Value {
    wait_for(
        || action_status(cluster),
        |status| status["message"].as_str().is_some_and(|message| message.contains(part)),
    )
}

#[track_caller]
pub fn wait_for_release(cluster: &Cluster, node: &str) -> Value {
    wait_for(|| cluster.node(node), |node| node["metadata"]["annotations"][RECORD].is_null())
}

fn everything() -> Value {
    let resources = json!({"example.com/slots": 1000});
    tainting(json!({"cordon": true, "labels": {"l": "1"}, "annotations": {"a": "1"}, "extendedResources": resources}))
}

/// All of a Node that an action can touch.
fn gist(node: &Value) -> [Value; 4] {
    [&node["metadata"]["labels"], &node["metadata"]["annotations"], &node["spec"], &node["status"]["capacity"]]
        .map(Value::clone)
}

#[test]
fn every_effect_is_applied_explained_and_undone() {
    let cluster = Cluster::new();
    let original = cluster.add_node_with("n", json!({"status": {"capacity": {"cpu": "2"}}}));
    cluster.apply(&acting(&[everything()], json!({})));
    let mut controller = start(&cluster);
    let apply = || {
        cluster.set_condition("n", "C", "True");
        wait_for(|| cluster.node("n"), |node| node["status"]["capacity"]["example.com/slots"] == "1k")
    };
    let node = apply();
    assert!(is_cordoned(&node) && taints(&node) == [TAINT]);
    assert_eq!([&node["metadata"]["labels"]["l"], &node["metadata"]["annotations"]["a"]], ["1", "1"]);
    let record: Value = serde_json::from_str(node["metadata"]["annotations"][RECORD].as_str().unwrap()).unwrap();
    let entry = &record["policies"]["p"]["act"];
    assert!(
        entry["reason"] == "C=True (Other)" && entry["since"].is_string() && items(&entry["effects"]).len() == 5,
        "{record}"
    );
    let status = json!({"name": "act", "applied": 1, "waiting": 0, "withheld": 0, "nodeNames": ["n"], "message": ""});
    wait_eq(|| action_status(&cluster), status);
    let table =
        cluster.kubectl(&["get", "ncp", "-o", "wide"], "").succeeded().split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(table.contains("UP-TO-DATE MODE MESSAGE p 1 0 0 0 1 True") && table.contains(" 1 Enforce "), "{table}");
    wait_eq(|| controller.metric(r#"action_nodes{policy="p",action="act",state="applied"}"#), 1.0);
    wait_eq(|| controller.metric("disrupted_nodes"), 1.0);

    cluster.set_condition("n", "C", "False");
    assert_eq!(gist(&wait_for_release(&cluster, "n")), gist(&original));
    let events = wait_for(
        || cluster.events("n"),
        |events| events.iter().any(|event| event.starts_with("Normal ActionReleased")),
    );
    assert_contains(
        &events[0],
        "Warning ActionApplied: action act of policy p: taint example.com/sick:NoSchedule, cordon,",
    );

    apply();
    assert!(controller.terminate().success());
    let cleaned = nodepulse(&cluster, &["cleanup"]).succeeded();
    assert_contains(cleaned, "taint example.com/sick:NoSchedule, cordon");
    assert_eq!(gist(&cluster.node("n")), gist(&original));
}

#[test]
fn a_thousand_changes_by_another_writer_and_all_of_ours_are_kept() {
    let cluster = Cluster::new();
    cluster.add_node("n");
    cluster.apply(&acting(&[tainting(json!({}))], json!({})));
    let _controller = start(&cluster);
    cluster.wait_for_policy_state("p", "Ready", "True/Evaluating");
    let history = cluster.record();
    let theirs = |change: usize| if change.is_multiple_of(2) { vec![format!("theirs-{change}")] } else { Vec::new() };
    let mut flips = 0;
    std::thread::scope(|scope| {
        let other = scope.spawn(|| {
            let mut node = cluster.node("n");
            for change in 0..1000 {
                loop {
                    let kept = items(&node["spec"]["taints"]).iter().filter(|taint| taint["key"] == TAINT).cloned();
                    let taints: Vec<_> = kept.chain(theirs(change).into_iter().map(|key| json!({"key": key, "effect": "NoSchedule"}))).collect();
                    let patch = json!({"metadata": {"resourceVersion": node["metadata"]["resourceVersion"]}, "spec": {"taints": taints}});
                    let written = cluster.call("PATCH", &format!("{NODES}/n"), "application/merge-patch+json", &patch);
                    node = written.clone().unwrap_or_else(|_| cluster.node("n"));
                    if written.is_ok() {
                        break;
                    }
                }
            }
        });
        while !other.is_finished() || flips < 2 {
            flips += 1;
            cluster.set_condition("n", "C", ["False", "True"][flips % 2]);
            wait_eq(|| taints(&cluster.node("n")).contains(&TAINT.to_owned()), flips % 2 == 1);
        }
    });
    let seen =
        history.changes(&cluster, "n", |node| taints(node).into_iter().filter(|key| key != TAINT).collect::<Vec<_>>());
    assert!(seen[1..] == (0..1000).map(theirs).collect::<Vec<_>>());
    assert_eq!(history.changes(&cluster, "n", |node| taints(node).contains(&TAINT.to_owned())).len(), flips + 1);
}

#[test]
fn an_administrators_cordon_outlives_ours() {
    let cluster = Cluster::new();
    let kubectl = |verb, node| cluster.kubectl(&[verb, node], "").succeeded();
    let names = ["before", "after", "unseen", "uncordoned", "ours"];
    for name in names {
        cluster.add_node(name);
        cluster.set_condition(name, "C", "True");
    }
    kubectl("cordon", "before");
    cluster.apply(&acting(&[action("act", "C", json!({"cordon": true}))], json!({})));
    let mut controller = start(&cluster);
    wait_eq(|| action_status(&cluster)["applied"].take(), 5);
    kubectl("uncordon", "after");
    kubectl("uncordon", "uncordoned");
    wait_for_message(&cluster, "removed by hand, and not put back: cordon [after, uncordoned]");
    kubectl("cordon", "after");
    // No controller sees this one schedulable.
    assert!(controller.terminate().success());
    kubectl("uncordon", "unseen");
    kubectl("cordon", "unseen");
    let _controller = start(&cluster);
    wait_for_message(&cluster, "cordon [after, uncordoned, unseen]");
    assert!(!is_cordoned(&cluster.node("uncordoned")));
    let release = |name| {
        cluster.set_condition(name, "C", "False");
        is_cordoned(&wait_for_release(&cluster, name))
    };
    assert_eq!(names.map(release), [true, true, true, false, false]);
}

#[test]
fn a_foreign_taint_or_label_with_our_key_is_left_alone_and_reported() {
    let cluster = Cluster::new();
    let theirs = json!({"metadata": {"labels": {"l": "1"}}, "spec": {"taints": [{"key": TAINT, "value": "theirs", "effect": "NoSchedule"}]}});
    let original = cluster.add_node_with("n", theirs);
    cluster.set_condition("n", "C", "True");
    cluster.apply(&acting(&[tainting(json!({"labels": {"l": "1"}}))], json!({})));
    let _controller = start(&cluster);
    wait_for_message(&cluster, "left alone, since someone else set it: taint example.com/sick:NoSchedule, label l [n]");
    wait_until(|| cluster.events("n").iter().any(|event| event.starts_with("Warning EffectLeftAlone")));
    cluster.set_condition("n", "C", "False");
    assert_eq!(gist(&wait_for_release(&cluster, "n")), gist(&original));
}

#[test]
fn a_shared_effect_is_released_when_both_actions_are_done() {
    let cluster = Cluster::new();
    cluster.add_node("n");
    let second =
        merged(tainting(json!({"name": "second"})), json!({"when": {"anyOf": [{"type": "D", "status": "True"}]}}));
    cluster.apply(&acting(&[tainting(json!({})), second], json!({})));
    let (_controller, history) = (start(&cluster), cluster.record());
    let applied = || {
        items(&cluster.policy("p")["status"]["actions"])
            .iter()
            .map(|action| action["applied"].clone())
            .collect::<Vec<_>>()
    };
    for (type_, status, expected) in
        [("C", "True", [1, 0]), ("D", "True", [1, 1]), ("C", "False", [0, 1]), ("D", "False", [0, 0])]
    {
        cluster.set_condition("n", type_, status);
        wait_eq(applied, expected);
        assert_eq!(taints(&cluster.node("n")).len(), usize::from(expected != [0, 0]));
    }
    assert_eq!(history.changes(&cluster, "n", |node| taints(node).len()), [0, 1, 0]);
}

#[test]
fn a_stale_condition_neither_starts_nor_releases() {
    let cluster = Cluster::new();
    let soon = json!({"when": {"anyOf": [{"type": "C", "status": "True", "forSeconds": 6}]}, "labels": {"late": "1"}});
    let policy = |actions: &[Value]| flag_policy("p", "C", merged(spec(actions), json!({"staleAfterSeconds": 2})));
    cluster.apply(&policy(&[]));
    for (name, state) in [("sick", UNHEALTHY), ("well", HEALTHY)] {
        let machine = Machine::new();
        machine.write(if name == "sick" { "C" } else { "other" }, "");
        cluster.add_node(name);
        let _agent = cluster.agent(name, &machine);
        cluster.wait_for_state(name, "C", state);
    }
    cluster.apply(&policy(&[tainting(json!({})), action("late", "C", soon)]));
    let (history, _controller) =
        (cluster.record(), Process::start(permissive(&cluster.kubeconfig()).arg("--orphan-grace-seconds=0")));
    for name in ["sick", "well"] {
        cluster.wait_for_state(name, "C", "Unknown/HeartbeatStale");
    }
    cluster.wait_for_renewals(9);
    assert_eq!(history.changes(&cluster, "sick", |node| taints(node).len()), [0, 1]);
    assert_eq!(history.changes(&cluster, "well", |node| taints(node).len()), [0]);
    assert_eq!(cluster.node("sick")["metadata"]["labels"]["late"], Value::Null);
}

#[test]
fn a_transition_time_of_years_ago_does_not_shorten_a_hold() {
    let cluster = Cluster::new();
    cluster.add_node("n");
    assert!(cluster.set_condition("n", "C", "True").to_string().contains(r#""lastTransitionTime":"2020-"#));
    let held = |seconds| json!({"when": {"anyOf": [{"type": "C", "status": "True", "forSeconds": seconds}]}});
    cluster.apply(&acting(
        &[tainting(held(3600)), action("short", "C", merged(held(2), json!({"cordon": true})))],
        json!({}),
    ));
    let _controller = start(&cluster);
    assert!(taints(&wait_for(|| cluster.node("n"), is_cordoned)).is_empty());
    wait_eq(|| action_status(&cluster)["waiting"].take(), 1);
}

#[test]
fn a_policy_made_again_within_the_grace_never_lifts_its_taint_and_a_deleted_one_does() {
    let (cluster, machine) = (Cluster::new(), Machine::new());
    machine.write("C", "");
    cluster.add_node("n");
    let policy = flag_policy("p", "C", spec(&[tainting(json!({}))]));
    cluster.apply(&policy);
    let (_agent, mut controller) = (cluster.agent("n", &machine), start(&cluster));
    wait_eq(|| taints(&cluster.node("n")), [TAINT]);
    let history = cluster.record();
    cluster.delete_policy("p");
    cluster.wait_for_state("n", "C", "none");
    cluster.wait_for_renewals(2);
    cluster.apply(&policy);
    cluster.wait_for_policy_state("p", "Healthy", "False/NodesUnhealthy");
    wait_eq(|| action_status(&cluster)["applied"].take(), 1);
    assert_eq!(
        history.changes(&cluster, "n", |node| (taints(node), node["metadata"]["annotations"][RECORD].clone())).len(),
        1
    );

    assert!(controller.terminate().success());
    cluster.delete_policy("p");
    let _controller = Process::start(permissive(&cluster.kubeconfig()).arg("--orphan-grace-seconds=1"));
    assert!(taints(&wait_for_release(&cluster, "n")).is_empty());
}

#[test]
fn a_new_controller_keeps_the_interval_after_an_eviction_that_was_released() {
    let cluster = Cluster::new();
    let evicting = action("act", "C", json!({"taint": {"key": TAINT, "effect": "NoExecute"}}));
    cluster.apply(&acting(&[evicting], json!({"budget": {"minIntervalSeconds": 3600}})));
    let (first, second) = ("n1", "n2");
    cluster.add_node(first);
    cluster.add_node(second);
    let mut controller = start(&cluster);
    cluster.set_condition(first, "C", "True");
    wait_eq(|| action_status(&cluster)["applied"].take(), 1);
    cluster.set_condition(first, "C", "False");
    wait_for_release(&cluster, first);
    assert!(controller.terminate().success());

    let _controller = start(&cluster);
    cluster.set_condition(second, "C", "True");
    wait_for_message(&cluster, "minIntervalSeconds");
    assert!(taints(&cluster.node(second)).is_empty());
}

#[test]
fn people_can_observe_pause_acknowledge_and_exempt() {
    let cluster = Cluster::new();
    let annotate = |path: &str, key: &str, value: Option<&str>| {
        let patch = json!({"metadata": {"annotations": {format!("nodepulse.io/{key}"): value}}});
        cluster.call("PATCH", path, "application/merge-patch+json", &patch).unwrap();
    };
    let (node, policy) = (format!("{NODES}/n"), format!("{POLICIES}/p"));
    let manual = [tainting(json!({"release": "Manual"}))];
    cluster.add_node("n");
    cluster.set_condition("n", "C", "True");
    cluster.apply(&acting(&manual, json!({"mode": "Observe"})));
    let (history, _controller) = (cluster.record(), start(&cluster));
    let changes = || history.changes(&cluster, "n", |node| taints(node).len());
    assert_eq!(wait_for_message(&cluster, "mode is Observe: would act [n]")["withheld"], 1);
    wait_until(|| cluster.events("n").iter().any(|event| event.starts_with("Warning ActionWithheld")));
    annotate(&policy, "paused", Some("true"));
    cluster.apply(&acting(&manual, json!({})));
    wait_for_message(&cluster, "the policy is paused [n]");
    assert_eq!(changes(), [0]);

    annotate(&policy, "paused", None);
    wait_eq(changes, [0, 1]);
    cluster.set_condition("n", "C", "False");
    cluster.wait_for_renewals(2);
    assert_eq!(changes(), [0, 1]);
    annotate(&node, "ack", Some("1"));
    wait_eq(changes, [0, 1, 0]);

    cluster.set_condition("n", "C", "True");
    wait_eq(changes, [0, 1, 0, 1]);
    annotate(&node, "exempt", Some("p"));
    wait_for_message(&cluster, "the node is exempt [n]");
    assert_eq!(changes(), [0, 1, 0, 1, 0]);
}

#[test]
fn a_start_up_taint_is_lifted_by_a_verdict_from_this_boot() {
    let (cluster, machine) = (Cluster::new(), Machine::new());
    let gate =
        json!({"name": "gate", "when": {"anyOf": [{"type": "C", "status": "False"}]}, "removeTaint": {"key": "gate"}});
    cluster.apply(&flag_policy("p", "C", json!({"actions": [gate]})));
    let boot = |id: &str| {
        machine.write("proc/sys/kernel/random/boot_id", id);
        cluster.patch_node("n", &json!({"status": {"nodeInfo": {"bootID": id}}}));
        cluster.patch_node("n", &json!({"spec": {"taints": [{"key": "gate", "effect": "NoSchedule"}, {"key": "other", "effect": "NoSchedule"}]}}));
    };
    cluster.add_node("n");
    let _controller = start(&cluster);
    for id in ["first", "second"] {
        boot(id);
        if id == "second" {
            cluster.wait_for_state("n", "C", "Unknown/Pending");
        }
        machine.write("C", "");
        let _agent = cluster.agent("n", &machine);
        cluster.wait_for_state("n", "C", UNHEALTHY);
        assert_eq!(taints(&cluster.node("n")), ["gate", "other"]);
        machine.remove("C");
        wait_eq(|| taints(&cluster.node("n")), ["other"]);
    }
}

#[test]
fn cleanup_keeps_a_record_that_it_cannot_read_and_says_what_to_do() {
    let cluster = Cluster::new();
    for (node, record) in [("damaged", "{"), ("newer", r#"{"version": 2}"#)] {
        cluster.add_node_with(node, json!({"metadata": {"annotations": {RECORD: record}}}));
    }
    let before = cluster.list(NODES);
    let finished = nodepulse(&cluster, &["cleanup"]);
    assert_eq!((finished.code, cluster.list(NODES)), (1, before));
    assert_contains(&finished.stderr, "is damaged: remove any taint");
    assert_contains(&finished.stderr, "is from a later release: upgrade");
}
