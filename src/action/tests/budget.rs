//! Many nodes at once.

use super::*;
use crate::api::ConditionStatus::{False, True, Unknown};

fn fleet(nodes: usize, effect: Value, budget: Value) -> TestController {
    TestController::new(nodes, acting("p", &[action(effect)], Value::from_iter([("budget", budget)])))
}

#[test]
fn how_many_are_disrupted_when_all_fail() {
    let ignoring = merged(taint("NoExecute"), json!({"ignoreBudget": true}));
    for (nodes, effect, budget, cluster, expected, message) in [
        (
            41,
            taint("NoSchedule"),
            json!({}),
            "100%",
            5,
            "budget.maxDisrupted allows 5 nodes [n05, n06, n07 and 33 more]",
        ),
        (3, json!({"cordon": true}), json!({}), "20%", 1, "budget.maxDisrupted allows 1 node [n01, n02]"),
        (5, taint("NoSchedule"), json!({"maxDisrupted": 0}), "100%", 0, "allows 0 nodes"),
        (11, taint("NoSchedule"), json!({"maxDisrupted": "100%"}), "20%", 3, "--max-disrupted-nodes allows 3 nodes"),
        (20, json!({"drain": {}}), json!({}), "100%", 0, "budget.haltAbove stops evictions: 20 of 20 nodes"),
        (20, taint("NoExecute"), json!({"haltAbove": 20}), "100%", 1, "one eviction in 60 seconds"),
        (20, ignoring, json!({}), "0", 20, ""),
    ] {
        let mut sim = fleet(nodes, effect, budget);
        sim.max_disrupted = cluster.parse().unwrap();
        sim.set_all(0..nodes, True);
        let status = sim.status();
        assert_eq!((sim.disrupted().len(), status.withheld as usize), (expected, nodes - expected), "{message}");
        assert!(status.message.contains(message), "{}", status.message);
    }
}

#[test]
fn labels_need_no_budget() {
    let mut sim = fleet(20, json!({"labels": {"l": "1"}}), json!({"maxDisrupted": 0}));
    sim.set_all(0..20, True);
    assert_eq!(sim.status().applied, 20);
}

#[test]
fn a_freed_place_goes_to_a_node_that_is_unhealthy_then() {
    let mut sim = fleet(5, taint("NoSchedule"), json!({"maxDisrupted": 1}));
    sim.set_all(0..4, True);
    sim.set_all(1..3, False);
    sim.set(False);
    assert_eq!(sim.disrupted(), [3]);
}

#[test]
fn a_node_counts_once_however_many_policies_disrupt_it() {
    let mut sim = fleet(3, taint("NoSchedule"), json!({}));
    sim.set_policies(
        ["p", "q"]
            .map(|name| acting(name, &[action(json!({"taint": {"key": name, "effect": "NoSchedule"}}))], json!({}))),
    );
    sim.max_disrupted = Amount::Nodes(1);
    sim.set_all(0..3, True);
    assert_eq!((sim.disrupted(), sim.node(0).taints.len()), (vec![0], 2));
}

#[test]
fn control_plane_nodes_go_one_at_a_time() {
    let mut sim = fleet(4, taint("NoSchedule"), json!({"maxDisrupted": "100%"}));
    for index in 0..3 {
        sim.edit(index, |node| node.labels.insert(0, ("node-role.kubernetes.io/control-plane".into(), "".into())));
    }
    sim.set_all(0..4, True);
    assert_eq!(sim.disrupted(), [0, 3]);
}

#[test]
fn the_default_halt_needs_both_a_third_and_more_than_three() {
    for (nodes, triggered, not_ready, drains) in
        [(3, 3, 0, true), (12, 4, 0, false), (13, 4, 0, true), (12, 1, 3, false)]
    {
        let mut sim = fleet(nodes, json!({"drain": {}}), json!({}));
        for index in nodes - not_ready..nodes {
            sim.edit(index, |node| set_status(node, "Ready", Unknown));
        }
        assert_eq!(!sim.set_all(0..triggered, True).drains.is_empty(), drains, "{nodes} {triggered} {not_ready}");
    }
}

#[test]
fn a_halt_also_holds_a_running_drain() {
    let mut sim = fleet(10, json!({"drain": {}}), json!({}));
    assert_eq!(sim.set(True).drains.len(), 1);
    assert!(sim.set_all(1..10, True).drains.is_empty());
    assert_eq!(sim.disrupted(), [0]);
}

#[test]
fn evictions_are_spaced_also_across_a_failover() {
    let mut sim = fleet(20, json!({"drain": {}}), json!({"maxDisrupted": 5}));
    sim.set_all(0..3, True);
    sim.wait(59);
    assert_eq!(sim.disrupted(), [0]);
    sim.wait(1);
    sim.fail_over(sim.nodes());
    sim.wait(59);
    assert_eq!(sim.disrupted(), [0, 1]);
}

#[test]
fn an_edit_that_makes_an_action_disruptive_passes_the_budget_checks() {
    let mut sim = fleet(10, json!({"labels": {"l": "1"}}), json!({}));
    sim.set_all(0..10, True);
    sim.set_policies([acting("p", &[action(json!({"labels": {"l": "1"}, "cordon": true}))], json!({"budget": {}}))]);
    sim.settle();
    assert_eq!((sim.disrupted(), sim.node(9).label("l")), (vec![0], Some("1")));
}

#[test]
fn an_unconfirmed_write_holds_its_place() {
    let mut sim = fleet(2, taint("NoSchedule"), json!({"maxDisrupted": 1}));
    let unhealthy = |index| {
        let mut node = healthy_node(index);
        set_status(&mut node, "C", True);
        node
    };
    sim.see(unhealthy(1));
    let mut sent = sim.send().remove(0);
    sim.see(unhealthy(0));
    for _ in 0..5 {
        sim.end(&sent, &WriteEnd::Failed(&CallError::TimedOut));
        assert!(sim.send().is_empty());
        sim.now += seconds(5);
        [sent] = sim.send().try_into().unwrap();
    }
    assert_eq!((&*sent.after.name, sim.planner.nodes["n01"].pending.len()), ("n01", 2));
}

#[test]
fn an_unconfirmed_write_loses_its_place_to_a_taint_that_a_restore_brings_back() {
    let [mut snapshot, mut sim] = [0; 2].map(|_| fleet(2, taint("NoSchedule"), json!({"maxDisrupted": 1})));
    snapshot.set(True);
    let mut unhealthy = healthy_node(1);
    set_status(&mut unhealthy, "C", True);
    sim.see(unhealthy);
    let sent = sim.send().remove(0);
    sim.end(&sent, &WriteEnd::Failed(&CallError::TimedOut));
    sim.see(snapshot.node(0).clone());
    sim.dispatcher.etcd_was_restored(&mut sim.planner);
    sim.now += seconds(5);
    assert!(sim.send().is_empty());
}

#[test]
fn observe_says_what_would_happen_and_writes_nothing() {
    let mut sim =
        TestController::new(3, acting("p", &[action(taint("NoSchedule"))], json!({"mode": "Observe", "budget": {}})));
    sim.set_all(0..3, True);
    assert!(sim.disrupted().is_empty());
    let expected = "mode is Observe: would act [n00]; mode is Observe: would wait, since budget.maxDisrupted allows 1 node [n01, n02]";
    assert_eq!((sim.status().withheld, sim.status().message.as_str()), (3, expected));
}
