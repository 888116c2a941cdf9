//! The runbook's commands on objects that Flux reconciles.

use serde_json::{Value, json};

use crate::actions::{acting, start, tainting, taints, wait_for_message};
use support::cluster::{Cluster, NODES, POLICIES};
use support::{items, merged, wait_eq};

const FLUX: &str = "kustomize-controller";

/// Sends what Flux's kustomize-controller sends for one object. It takes over the fields of every manager whose name
/// begins with `kubectl`, and then applies the object as it is in Git, which removes those of them that Git lacks.
fn reconcile(cluster: &Cluster, collection: &str, in_git: &Value) {
    let path = format!("{collection}/{}", in_git["metadata"]["name"].as_str().unwrap());
    let apply = || {
        let path = format!("{path}?fieldManager={FLUX}&force=true");
        cluster.call("PATCH", &path, "application/apply-patch+yaml", in_git).unwrap()
    };
    let is_taken_over = |entry: &Value| {
        let manager = entry["manager"].as_str().unwrap();
        entry["subresource"].is_null() && (manager == FLUX || manager.starts_with("kubectl"))
    };
    let (taken, mut entries): (Vec<_>, Vec<_>) =
        items(&apply()["metadata"]["managedFields"]).iter().cloned().partition(is_taken_over);
    entries.push(merged(taken.into_iter().reduce(merged).unwrap(), json!({"manager": FLUX, "operation": "Apply"})));
    let patch = json!([{"op": "replace", "path": "/metadata/managedFields", "value": entries}]);
    cluster.call("PATCH", &format!("{path}?fieldManager={FLUX}"), "application/json-patch+json", &patch).unwrap();
    apply();
}

/// Runs the runbook's `kubectl annotate` that ends in `ending`, on the node `n` if it takes one.
fn follow_runbook(cluster: &Cluster, ending: &str) {
    let mut snippets = include_str!("../../docs/runbook.md").split(['\n', '`']);
    let command = snippets.find(|it| it.starts_with("kubectl annotate") && it.ends_with(ending)).unwrap();
    cluster.kubectl(&command.replace("NAME", "n").split(' ').skip(1).collect::<Vec<_>>(), "").succeeded();
}

#[test]
fn the_runbooks_pause_and_exemption_and_a_hold_outlast_a_reconciliation() {
    let cluster = Cluster::new();
    let policy = acting(&[tainting(json!({}))], json!({}));
    let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "n", "labels": {"rack": "1"}}});
    let reconcile_all = || [(POLICIES, &policy), (NODES, &node)].map(|(path, it)| reconcile(&cluster, path, it));
    let is_paused = || cluster.policy("p")["metadata"]["annotations"]["nodepulse.io/paused"] == "true";
    cluster.add_node("n");
    reconcile_all();

    cluster.kubectl(&["annotate", "ncp", "p", "nodepulse.io/paused=true"], "").succeeded();
    assert!(is_paused());
    reconcile_all();
    assert!(!is_paused(), "Flux undoes a pause under kubectl's own field manager");

    follow_runbook(&cluster, "nodepulse.io/paused=true");
    reconcile_all();
    cluster.set_condition("n", "C", "True");
    let (history, _controller) = (cluster.record(), start(&cluster));
    wait_for_message(&cluster, "the policy is paused [n]");

    follow_runbook(&cluster, "nodepulse.io/exempt=true");
    follow_runbook(&cluster, "nodepulse.io/paused-");
    reconcile_all();
    wait_for_message(&cluster, "the node is exempt [n]");
    assert_eq!(history.changes(&cluster, "n", |node| taints(node).len()), [0]);

    cluster.kubectl(&["annotate", "node", "n", "nodepulse.io/exempt-"], "").succeeded();
    wait_eq(|| taints(&cluster.node("n")).len(), 1);

    crate::status::ask(&cluster, "hold n --reason work --wait=false").succeeded();
    wait_eq(|| cluster.node("n")["spec"]["unschedulable"].take(), json!(true));
    reconcile_all();
    let node = cluster.node("n");
    assert!(node["metadata"]["annotations"]["nodepulse.io/hold"].is_string() && node["spec"]["unschedulable"] == true);
}
