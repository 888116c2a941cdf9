//! Notices, flapping conditions, maintenance windows, and budgets for zones and unavailable nodes.

use std::time::{Duration, Instant};

use chrono::{TimeDelta, Utc};
use serde_json::{Value, json};

use crate::actions::{TAINT, acting, action_status, spec, start, tainting, taints, wait_for_message};
use support::cluster::{Cluster, NODES};
use support::process::Machine;
use support::{PATIENCE, assert_contains, flag_policy, merged, wait_eq, wait_until};

use crate::nodepulse;

/// A window of two hours that is open now, or opens in two hours.
pub fn window(is_open: bool) -> Value {
    let time = |hours: i64| {
        (Utc::now() + TimeDelta::hours(if is_open { hours } else { hours + 3 })).to_rfc3339()[11..16].to_owned()
    };
    json!({"start": time(-1), "end": time(1)})
}

fn tainted(cluster: &Cluster) -> Vec<String> {
    let nodes = cluster.list(NODES).into_iter().filter(|node| taints(node).contains(&TAINT.into()));
    nodes.map(|node| node["metadata"]["name"].as_str().unwrap().to_owned()).collect()
}

fn story(cluster: &Cluster, node: &str) -> String {
    nodepulse(cluster, &["status", "--node", node]).succeeded()
}

#[test]
fn a_notice_triggers_but_makes_no_node_unhealthy_and_halts_nothing() {
    let (cluster, machine) = (Cluster::new(), Machine::new());
    cluster.add_node("n");
    machine.write("C", "");
    let conditions = json!([{"type": "C", "trueWhen": "Failing", "probes": ["flag"], "severity": "Notice"}]);
    let evicting = tainting(json!({"taint": {"effect": "NoExecute"}}));
    cluster.apply(&flag_policy(
        "p",
        "C",
        merged(spec(&[evicting]), json!({"conditions": conditions, "budget": {"haltAbove": 0}})),
    ));
    let (agent, _controller) = (cluster.agent("n", &machine), start(&cluster));
    wait_eq(|| tainted(&cluster), ["n"]);
    cluster.wait_for_state("n", "C", "True/FlagFailed");
    cluster.wait_for_policy_state("p", "Healthy", "True/NodesHealthy");
    let status = cluster.policy("p")["status"].take();
    assert_eq!(
        status["nodeConditions"][0],
        json!({"type": "C", "healthy": 1, "unhealthy": 0, "unknown": 0, "raised": 1, "silenced": 0})
    );
    wait_eq(|| agent.metric(r#"condition_state{policy="p",type="C",state="healthy"}"#), 1.0);
    wait_until(|| cluster.events("n").iter().any(|event| event.starts_with("Normal FlagFailed: C is now True")));
    assert_contains(story(&cluster, "n"), "Node n is healthy.");
}

#[test]
fn a_probe_that_fails_7_seconds_in_every_9_triggers_min_transitions_and_never_for_seconds() {
    let (cluster, machine) = (Cluster::new(), Machine::new());
    cluster.add_node("n");
    let term = |fields| json!({"anyOf": [merged(json!({"type": "C", "status": "True"}), fields)]});
    let flapping = tainting(json!({"when": term(json!({"minTransitions": 3, "withinSeconds": 600}))}));
    let steady = json!({"name": "steady", "when": term(json!({"forSeconds": 30})), "labels": {"steady": "1"}});
    cluster.apply(&flag_policy("p", "C", spec(&[flapping, steady])));
    let (_agent, _controller) = (cluster.agent("n", &machine), start(&cluster));
    cluster.wait_for_policy_state("p", "Healthy", "True/NodesHealthy");
    let (history, began) = (cluster.record(), Instant::now());
    while tainted(&cluster).is_empty() {
        assert!(began.elapsed() < PATIENCE);
        machine.write("C", "");
        std::thread::sleep(Duration::from_secs(7));
        machine.remove("C");
        std::thread::sleep(Duration::from_secs(2));
    }
    let changes = history.changes(&cluster, "n", |node| {
        (support::condition_of(node, "C")["status"] == "True", taints(node).contains(&TAINT.into()))
    });
    assert_eq!(changes.iter().filter(|change| **change == (true, false)).count(), 3, "{changes:?}");
    cluster.wait_for_state("n", "C", "False/ProbesPassing");
    assert_contains(story(&cluster, "n"), "because: C=True 3 times in 600 seconds");
    assert_eq!(history.changes(&cluster, "n", |node| node["metadata"]["labels"]["steady"].is_null()), [true]);
}

#[test]
fn a_closed_window_holds_even_what_ignores_budgets_and_releases_nothing() {
    let cluster = Cluster::new();
    cluster.add_node("n");
    cluster.set_condition("n", "C", "True");
    let apply = |is_open| {
        cluster.apply(&acting(
            &[tainting(json!({"ignoreBudget": true, "maintenanceWindows": [window(is_open)]}))],
            json!({}),
        ))
    };
    apply(false);
    let controller = start(&cluster);
    wait_for_message(&cluster, "none of its maintenanceWindows is open [n]");
    wait_eq(|| controller.metric(r#"withheld_nodes{policy="p",action="act",reason="OutsideWindow"}"#), 1.0);
    assert_contains(story(&cluster, "n"), "held back (OutsideWindow)");
    apply(true);
    wait_eq(|| tainted(&cluster), ["n"]);
    apply(false);
    wait_eq(|| cluster.policy("p")["status"]["observedGeneration"].take(), 3);
    assert_eq!(tainted(&cluster), ["n"]);
}

#[test]
fn each_zone_loses_one_node_and_status_names_the_check_that_holds_another() {
    let cluster = Cluster::new();
    for (node, zone) in
        [("a1", json!("a")), ("a2", json!("a")), ("b1", json!("b")), ("none1", json!(null)), ("none2", json!(null))]
    {
        cluster.add_node(node);
        cluster.patch_node(node, &json!({"metadata": {"labels": {"zone": zone}}}));
        cluster.set_condition(node, "C", "True");
    }
    cluster.apply(&acting(&[tainting(json!({}))], json!({"budget": {"topologyKey": "zone"}})));
    let _controller = start(&cluster);
    wait_for_message(&cluster, "budget.maxDisruptedPerDomain allows 1 node in each domain [a2, none2]");
    wait_eq(|| tainted(&cluster), ["a1", "b1", "none1"]);
    assert_contains(story(&cluster, "a2"), "held back (MaxDisruptedPerDomain)");
    cluster.set_condition("a1", "C", "False");
    wait_eq(|| tainted(&cluster), ["a2", "b1", "none1"]);
}

#[test]
fn with_40_of_60_nodes_cordoned_by_hand_count_unavailable_takes_no_more() {
    let cluster = Cluster::new();
    for index in 0..60 {
        let conditions = json!([{"type": "Ready", "status": "True"}, {"type": "C", "status": if index < 40 { "False" } else { "True" }}]);
        cluster.add_node_with(
            &format!("n{index:02}"),
            json!({"spec": {"unschedulable": index < 40}, "status": {"conditions": conditions}}),
        );
    }
    cluster
        .apply(&acting(&[tainting(json!({}))], json!({"budget": {"maxDisrupted": "10%", "countUnavailable": true}})));
    let _controller = start(&cluster);
    let status = wait_for_message(&cluster, "allows 6 nodes, counting those that are cordoned or not Ready");
    assert!(status["withheld"] == 20 && tainted(&cluster).is_empty());
    for index in 0..36 {
        cluster.patch_node(&format!("n{index:02}"), &json!({"spec": {"unschedulable": false}}));
    }
    wait_eq(|| action_status(&cluster)["applied"].take(), 2);
    assert_eq!((action_status(&cluster)["withheld"].take(), tainted(&cluster).len()), (json!(18), 2));
}
