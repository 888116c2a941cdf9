//! A new leader with a long history of repairs, which it does not list again.

use serde_json::{Value, json};

use crate::actions::{acting, action, action_status, permissive};
use support::cluster::{Cluster, REPAIRS};
use support::process::Process;
use support::proxy::{Fault, Proxy};
use support::repairs::repairs_of;
use support::{wait_eq, wait_for, wait_until};

/// Nobody answers it, so a repair keeps its node.
fn steps() -> Value {
    let template =
        json!({"apiVersion": "example.com/v1", "kind": "NoneTemplate", "namespace": "default", "name": "none"});
    json!([{"remediation": {"templateRef": template}}])
}

fn add_repair(cluster: &Cluster, node: &Value, number: usize, status: &Value) {
    let [name, uid] = ["name", "uid"].map(|field| node["metadata"][field].as_str().unwrap());
    let spec = json!({"nodeName": name, "nodeUID": uid, "policyName": "p", "actionName": "fix", "steps": steps()});
    let metadata = json!({"name": format!("{name}-{number}")});
    let repair = json!({"apiVersion": "nodepulse.io/v1alpha1", "kind": "NodeRepair", "metadata": metadata, "spec": spec, "status": status});
    cluster.create(REPAIRS, &repair);
}

/// A controller that has listed 120 old repairs, and cannot reach the Lease until its proxy is mended. The node `a`
/// waits for a repair, and the budget has one slot.
fn standby(cluster: &Cluster) -> (Process, Proxy) {
    let ended = json!({"phase": "Succeeded", "reason": "Verified", "completionTime": "2026-01-01T00:00:00Z"});
    for index in 0..6 {
        let node = cluster.add_node(&format!("old{index}"));
        (0..20).for_each(|number| add_repair(cluster, &node, number, &ended));
    }
    cluster.add_node("a");
    cluster.set_condition("a", "C", "True");
    let repairing = action("fix", "C", json!({"repair": {"steps": steps()}}));
    cluster.apply(&acting(&[repairing], json!({"budget": {"maxDisrupted": 1}})));
    let proxy = Proxy::start(cluster);
    proxy.set_rule(|request| if request.contains("/leases") { Fault::Answer(500) } else { Fault::None });
    let controller = Process::start(&mut permissive(proxy.kubeconfig()));
    wait_until(|| proxy.open_watches("/noderepairs") == 1);
    (controller, proxy)
}

fn lists(proxy: &Proxy) -> usize {
    let requests = proxy.requests(&format!("GET {REPAIRS}?"));
    requests.iter().filter(|request| !request.contains("watch=") && !request.contains("continue=")).count()
}

#[test]
fn a_new_leader_whose_watch_is_current_lists_no_repairs() {
    let cluster = Cluster::new();
    let (_controller, proxy) = standby(&cluster);
    proxy.set_rule(|_| Fault::None);
    wait_eq(|| repairs_of(&cluster, "a").len(), 1);
    assert_eq!(lists(&proxy), 1);
}

#[test]
fn a_new_leader_whose_watch_lags_counts_the_old_leaders_last_repair() {
    let cluster = Cluster::new();
    let (_controller, proxy) = standby(&cluster);
    proxy.hold_watches("/noderepairs");
    let node = cluster.add_node("b");
    cluster.set_condition("b", "C", "True");
    add_repair(&cluster, &node, 1, &json!({"phase": "Running", "reason": "StepRunning"}));
    proxy.set_rule(|_| Fault::None);
    wait_for(|| action_status(&cluster), |status| status["applied"] == 1 && status["withheld"] == 1);
    assert_eq!((repairs_of(&cluster, "a").len(), repairs_of(&cluster, "b").len(), lists(&proxy)), (0, 1, 2));
}
