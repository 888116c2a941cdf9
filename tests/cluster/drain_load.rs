//! A drain ends or times out, and asks little of the API server meanwhile. With no kubelet here, an evicted Pod stays
//! until the test deletes it.

use std::collections::BTreeSet;
use std::time::Instant;

use serde_json::{Value, json};

use crate::actions::{action_status, permissive, start, wait_for_message};
use crate::drain::{evicted, finish, sick_node};
use support::cluster::{Cluster, DISRUPTION_BUDGETS};
use support::pods::{add_disruption_budget, add_pod};
use support::process::Process;
use support::proxy::Proxy;
use support::{assert_contains, wait_eq, wait_until};

fn of_replica_set(name: &str) -> Value {
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": name, "uid": name, "controller": true});
    json!({"metadata": {"ownerReferences": [owner]}})
}

#[test]
fn a_pod_that_comes_back_to_the_node_is_not_evicted_again() {
    let cluster = Cluster::new();
    add_pod(&cluster, "tolerant-1", "n", of_replica_set("tolerant"));
    sick_node(&cluster, json!({}));
    let _controller = start(&cluster);
    wait_eq(|| evicted(&cluster), ["tolerant-1"]);
    // A ReplicaSet replaces a Pod as soon as it is terminating. A newcomer of another owner is no replacement.
    add_pod(&cluster, "tolerant-2", "n", of_replica_set("tolerant"));
    add_pod(&cluster, "unrelated", "n", of_replica_set("unrelated"));
    wait_until(|| evicted(&cluster).contains(&"unrelated".to_owned()));
    finish(&cluster, "tolerant-1");
    finish(&cluster, "unrelated");
    cluster.wait_for_renewals(2);
    assert_eq!(evicted(&cluster), [""; 0]);
    let status = wait_for_message(&cluster, "drained");
    assert_contains(status["message"].as_str().unwrap(), "came back after an eviction");
    assert_eq!(evicted(&cluster), [""; 0]);
}

#[test]
fn a_closed_disruption_budget_is_asked_sparingly_and_all_pods_go_when_it_opens() {
    const POD_COUNT: usize = 60;
    let cluster = Cluster::new();
    add_disruption_budget(&cluster, "quorum", "guarded");
    for index in 0..POD_COUNT {
        add_pod(&cluster, &format!("guarded-{index}"), "n", json!({"metadata": {"labels": {"app": "guarded"}}}));
    }
    sick_node(&cluster, json!({}));
    let _controller = start(&cluster);
    let tries = || cluster.audited("create", &["/eviction"]);
    wait_eq(
        || tries().iter().map(|entry| entry["objectRef"]["name"].to_string()).collect::<BTreeSet<_>>().len(),
        POD_COUNT,
    );
    let started = Instant::now();
    wait_until(|| tries().len() > POD_COUNT + 8);
    cluster.wait_for_renewals(3);
    // At most 8 in each 5 seconds that have begun. A slow machine only widens this bound.
    let repeats = (tries().len() - POD_COUNT) as u64;
    assert!(repeats <= 8 * (started.elapsed().as_secs() / 5 + 2), "{repeats} repeats in {:?}", started.elapsed());
    assert_eq!(evicted(&cluster), [""; 0]);

    cluster.delete(&format!("{DISRUPTION_BUDGETS}/quorum"));
    wait_eq(|| evicted(&cluster).len(), POD_COUNT);
}

#[test]
fn a_drain_times_out_however_often_nodes_are_listed_again() {
    let cluster = Cluster::new();
    add_disruption_budget(&cluster, "quorum", "guarded");
    add_pod(&cluster, "guarded", "n", json!({}));
    // Longer than the longest wait between two lists.
    sick_node(&cluster, json!({"timeoutSeconds": 8}));
    let proxy = Proxy::start(&cluster);
    let _controller = Process::start(&mut permissive(proxy.kubeconfig()));
    wait_for_message(&cluster, "budget quorum");
    let lists = || proxy.requests("GET /api/v1/nodes?").iter().filter(|line| !line.contains("watch=true")).count();
    wait_until(|| {
        let before = lists();
        proxy.expire_watches();
        wait_until(|| lists() > before && proxy.open_watches("/nodes?") > 0);
        cluster.wait_for_renewals(1);
        action_status(&cluster)["message"].as_str().unwrap().contains("the drain timed out")
    });
}

#[test]
fn a_drain_lists_pods_from_the_servers_cache_and_from_etcd_only_to_confirm_its_end() {
    let cluster = Cluster::new();
    add_pod(&cluster, "workload", "n", json!({}));
    sick_node(&cluster, json!({}));
    let proxy = Proxy::start(&cluster);
    let _controller = Process::start(&mut permissive(proxy.kubeconfig()));
    let lists = || proxy.requests("GET /api/v1/pods?");
    let consistent_lists = || lists().iter().filter(|line| !line.contains("resourceVersion=0")).count();
    wait_until(|| lists().len() >= 3);
    assert_eq!(consistent_lists(), 0, "{:#?}", lists());
    finish(&cluster, "workload");
    wait_for_message(&cluster, "drained");
    assert_eq!(consistent_lists(), 1, "{:#?}", lists());
}
