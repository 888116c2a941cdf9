//! A whole fleet turns unhealthy.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::{Value, json};

use crate::actions::{
    acting, action, action_status, is_cordoned, permissive, start, tainting, taints, wait_for_message,
};
use support::cluster::{Cluster, History, NODES, PODS};
use support::pods::{add_pod, is_evicted};
use support::process::Process;
use support::proxy::{Fault, Proxy};
use support::{wait_eq, wait_for, wait_until};

fn name(index: usize) -> String {
    format!("n{index:03}")
}

/// `size` nodes, on all of which `C` is True.
fn sick_fleet(cluster: &Cluster, size: usize) {
    let conditions = json!([{"type": "Ready", "status": "True"}, {"type": "C", "status": "True"}]);
    for index in 0..size {
        cluster.add_node_with(&name(index), json!({"status": {"conditions": conditions}}));
    }
}

fn is_disrupted(node: &Value) -> bool {
    is_cordoned(node) || !taints(node).is_empty()
}

fn disrupted(cluster: &Cluster) -> BTreeSet<String> {
    let nodes = cluster.list(NODES);
    nodes
        .iter()
        .filter(|node| is_disrupted(node))
        .map(|node| node["metadata"]["name"].as_str().unwrap().to_owned())
        .collect()
}

fn most_disrupted_at_once(cluster: &Cluster, history: &History) -> usize {
    let mut disrupted = BTreeSet::new();
    let after = |version: Value| {
        let name = version["metadata"]["name"].to_string();
        if is_disrupted(&version) {
            disrupted.insert(name)
        } else {
            disrupted.remove(&name)
        };
        disrupted.len()
    };
    history.versions(cluster).into_iter().map(after).max().unwrap()
}

#[test]
fn a_hundred_sick_nodes_get_ten_taints() {
    ten_places_through_lost_answers_a_lagging_watch_and_a_killed_leader(tainting(json!({})));
}

#[test]
fn a_hundred_sick_nodes_get_ten_drains() {
    ten_places_through_lost_answers_a_lagging_watch_and_a_killed_leader(action("act", "C", json!({"drain": {}})));
}

fn ten_places_through_lost_answers_a_lagging_watch_and_a_killed_leader(action: Value) {
    let cluster = Cluster::new();
    sick_fleet(&cluster, 100);
    let (leaders_way, standbys_way) = (Proxy::start(&cluster), Proxy::start(&cluster));
    let mut leader = Process::start(&mut permissive(leaders_way.kubeconfig()));
    wait_until(|| leader.metric("leader") > 0.0 && leader.get("/readyz").0 == 200);
    let standby = Process::start(&mut permissive(standbys_way.kubeconfig()));
    wait_eq(|| standby.get("/readyz").0, 200);

    // Neither sees a Node change. The leader's writes to six nodes land, unanswered; the others hang.
    leaders_way.hold_watches("/nodes?");
    standbys_way.hold_watches("/nodes?");
    leaders_way.set_rule(|request| match request.strip_prefix("PATCH /api/v1/nodes/") {
        Some(node) if ("n004".."n010").contains(&node) => Fault::AnswerAfter(500),
        Some(_) => Fault::Hang,
        None => Fault::None,
    });
    let history = cluster.record();
    cluster.apply(&acting(&[action], json!({"budget": {"maxDisrupted": "10%"}})));
    wait_eq(|| disrupted(&cluster).len(), 6);
    leader.kill();
    // By its old cache the standby would start on these, and with them pass the budget.
    for index in 0..4 {
        cluster.set_condition(&name(index), "C", "False");
    }
    wait_eq(|| disrupted(&cluster).len(), 10);
    for index in 0..4 {
        cluster.set_condition(&name(index), "C", "True");
    }
    standbys_way.mend();
    let status = wait_for(|| action_status(&cluster), |status| status["withheld"] == 90 && status["applied"] == 10);
    assert!(status["message"].as_str().unwrap().starts_with("budget.maxDisrupted allows 10 nodes ["), "{status}");

    // Half the fleet recovers, the disrupted nodes last, while answers come late.
    standbys_way.set_rule(|request| {
        if request.starts_with("PATCH") { Fault::Delay(Duration::from_millis(30)) } else { Fault::None }
    });
    for index in (0..50).rev() {
        cluster.set_condition(&name(index), "C", "False");
    }
    wait_for(|| disrupted(&cluster), |nodes| nodes.len() == 10 && nodes.iter().all(|node| *node >= name(50)));
    wait_eq(|| action_status(&cluster)["withheld"].take(), 40);
    assert_eq!(most_disrupted_at_once(&cluster, &history), 10);
}

#[test]
fn a_fleet_wide_fault_starts_no_drain_until_it_is_a_small_one() {
    let cluster = Cluster::new();
    sick_fleet(&cluster, 100);
    for index in [0, 50] {
        add_pod(&cluster, &name(index), &name(index), json!({}));
    }
    let budget = json!({"budget": {"maxDisrupted": "10%", "haltAbove": null}});
    cluster.apply(&acting(&[action("act", "C", json!({"drain": {}}))], budget));
    let (history, _controller) = (cluster.record(), start(&cluster));
    let status =
        wait_for_message(&cluster, "budget.haltAbove stops evictions: 100 of 100 nodes are triggered or not Ready");
    assert_eq!(status["withheld"], 100);
    for index in 34..100 {
        cluster.set_condition(&name(index), "C", "False");
    }
    wait_for_message(&cluster, "34 of 100");
    assert_eq!(most_disrupted_at_once(&cluster, &history), 0);
    assert!(!cluster.list(PODS).iter().any(is_evicted));

    cluster.set_condition(&name(33), "C", "False");
    wait_eq(|| cluster.list(PODS).iter().map(is_evicted).collect::<Vec<_>>(), [true, false]);
    wait_eq(|| action_status(&cluster)["withheld"].take(), 23);
    assert_eq!(most_disrupted_at_once(&cluster, &history), 10);
}

#[test]
fn the_clusters_own_limit_holds_by_default_and_a_node_that_refuses_keeps_no_place() {
    let cluster = Cluster::new();
    sick_fleet(&cluster, 10);
    let proxy = Proxy::start(&cluster);
    proxy.set_rule(
        |request| if request.starts_with("PATCH /api/v1/nodes/n000") { Fault::Answer(403) } else { Fault::None },
    );
    cluster.apply(&acting(&[tainting(json!({}))], json!({})));
    let _controller = Process::start(&mut support::cluster::controller_command(proxy.kubeconfig()));
    wait_eq(|| disrupted(&cluster), BTreeSet::from([name(1), name(2)]));
    wait_for_message(&cluster, "--max-disrupted-nodes allows 2 nodes for all policies");
}
