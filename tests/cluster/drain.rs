//! Evictions. With no kubelet here, an evicted Pod stays until the test deletes it.

use serde_json::{Value, json};

use crate::actions::{acting, action, is_cordoned, permissive, start, wait_for_message};
use support::cluster::{Cluster, DISRUPTION_BUDGETS, PODS};
use support::pods::{add_disruption_budget, add_pod, is_evicted, owned_by};
use support::process::Process;
use support::proxy::{Fault, Proxy};
use support::{assert_contains, wait_eq, wait_until};

pub fn evicted(cluster: &Cluster) -> Vec<String> {
    let pods = cluster.list(PODS);
    pods.iter().filter(|pod| is_evicted(pod)).map(|pod| pod["metadata"]["name"].as_str().unwrap().to_owned()).collect()
}

/// What the kubelet does once a Pod has stopped.
pub fn finish(cluster: &Cluster, pod: &str) {
    cluster.delete(&format!("{PODS}/{pod}?gracePeriodSeconds=0"));
}

pub fn sick_node(cluster: &Cluster, drain: Value) {
    cluster.add_node("n");
    cluster.set_condition("n", "C", "True");
    cluster.apply(&acting(&[action("act", "C", Value::from_iter([("drain", drain)]))], json!({})));
}

#[test]
fn a_policy_with_actions_alone_drains_a_dead_node() {
    let cluster = Cluster::new();
    for node in ["dead", "alive"] {
        cluster.add_node(node);
        add_pod(&cluster, &format!("on-{node}"), node, json!({}));
    }
    let annotated = |key: &str, value: &str| json!({"metadata": {"annotations": {key: value}}});
    add_pod(&cluster, "daemon", "dead", owned_by("DaemonSet"));
    add_pod(&cluster, "mirror", "dead", annotated("kubernetes.io/config.mirror", "hash"));
    add_pod(&cluster, "precious", "dead", annotated("cluster-autoscaler.kubernetes.io/safe-to-evict", "false"));
    let when = json!({"anyOf": [{"type": "Ready", "status": "Unknown", "forSeconds": 2}]});
    cluster.apply(&acting(&[json!({"name": "act", "when": when, "drain": {"gracePeriodSeconds": 7}})], json!({})));
    let controller = start(&cluster);
    cluster.set_condition("dead", "Ready", "Unknown");
    wait_for_message(&cluster, "drained: left for their annotations: default/precious [dead]");
    assert_eq!(evicted(&cluster), ["on-dead"]);
    assert_eq!(cluster.get(&format!("{PODS}/on-dead"))["metadata"]["deletionGracePeriodSeconds"], 7);
    assert_eq!(["dead", "alive"].map(|node| is_cordoned(&cluster.node(node))), [true, false]);
    wait_eq(|| controller.metric(r#"evictions_total{outcome="ok"}"#), 1.0);
    wait_until(|| cluster.events("dead").iter().any(|event| event.starts_with("Normal Drained")));
    cluster.set_condition("dead", "Ready", "True");
    wait_until(|| !is_cordoned(&cluster.node("dead")));
}

#[test]
fn a_blocked_drain_times_out_names_the_pods_and_is_tried_again() {
    let cluster = Cluster::new();
    add_disruption_budget(&cluster, "quorum", "guarded");
    add_pod(&cluster, "guarded", "n", json!({}));
    add_pod(&cluster, "bare", "n", json!({"metadata": {"ownerReferences": null}}));
    add_pod(&cluster, "scratch", "n", json!({"spec": {"volumes": [{"name": "v", "emptyDir": {}}]}}));
    sick_node(&cluster, json!({"timeoutSeconds": 1}));
    let _controller = start(&cluster);
    let status = wait_for_message(&cluster, "the drain timed out");
    for part in [
        "default/guarded: Cannot evict",
        "budget quorum",
        "default/bare: no controller",
        "default/scratch: it has emptyDir",
    ] {
        assert_contains(status["message"].as_str().unwrap(), part);
    }
    assert!(status["applied"] == 1 && is_cordoned(&cluster.node("n")) && evicted(&cluster).is_empty());
    cluster.delete(&format!("{DISRUPTION_BUDGETS}/quorum"));
    wait_eq(|| evicted(&cluster), ["guarded"]);
}

#[test]
fn the_controller_evicts_its_own_pod_last() {
    let cluster = Cluster::new();
    for pod in ["a-controller", "workload"] {
        add_pod(&cluster, pod, "n", json!({}));
    }
    sick_node(&cluster, json!({}));
    let proxy = Proxy::start(&cluster);
    let _controller = Process::start(permissive(proxy.kubeconfig()).env("POD_NAME", "a-controller"));
    wait_until(|| proxy.requests("GET /api/v1/pods").len() >= 3);
    assert_eq!(evicted(&cluster), ["workload"]);
    finish(&cluster, "workload");
    wait_eq(|| evicted(&cluster), ["a-controller"]);
}

#[test]
fn without_rights_a_drain_names_the_value_and_an_uncordon_stops_it_before_the_watch_tells() {
    let cluster = Cluster::new();
    add_pod(&cluster, "workload", "n", json!({}));
    sick_node(&cluster, json!({}));
    let proxy = Proxy::start(&cluster);
    proxy.set_rule(|request| if request.contains("/pods") { Fault::Answer(403) } else { Fault::None });
    let _controller = Process::start(&mut permissive(proxy.kubeconfig()));
    wait_for_message(&cluster, "set the chart value controller.allowEviction=true");

    proxy.hold_watches("/nodes?");
    cluster.kubectl(&["uncordon", "n"], "").succeeded();
    let rounds = || proxy.requests("GET /api/v1/nodes/n").len();
    let wait_for_a_round = || {
        let before = rounds();
        wait_until(|| rounds() > before);
    };
    wait_for_a_round();
    proxy.set_rule(|_| Fault::None);
    wait_for_a_round();
    wait_for_a_round();
    proxy.mend();
    wait_for_message(&cluster, "removed by hand");
    assert!(evicted(&cluster).is_empty() && !is_cordoned(&cluster.node("n")));
}
