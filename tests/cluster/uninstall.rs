//! `nodepulse cleanup`.

use serde_json::{Value, json};

use support::check::Finished;
use support::cluster::{Cluster, LEASES, NODES, PODS};
use support::process::Machine;
use support::{assert_contains, flag_policy, wait_until};

use crate::nodepulse;

fn cleanup(cluster: &Cluster, flags: &[&str]) -> Finished {
    nodepulse(cluster, &[&["cleanup"], flags].concat())
}

/// Leaves the node `worker` as a dead installation would, and returns it as it was before.
fn install_and_die(cluster: &Cluster) -> Value {
    cluster.add_node("worker");
    let before = cluster.set_condition("worker", "Foreign", "True");
    let machine = Machine::new();
    let _roles = [cluster.agent("worker", &machine), cluster.controller()];
    cluster.apply(&flag_policy("flags", "Flagged", json!({})));
    wait_until(|| cluster.policy("flags")["status"]["observedGeneration"] == 1);
    cluster.wait_for_state("worker", "Flagged", "False/ProbesPassing");
    before
}

#[test]
fn removes_all_that_is_ours_and_nothing_else() {
    let cluster = Cluster::new();
    let before = install_and_die(&cluster);
    // More than a page of nodes, all listed before the one that matters.
    for index in 0..251 {
        cluster.add_node(&format!("clean-{index}"));
    }
    let removed = "node/worker: removed Flagged, nodepulse.io/conditions\n\
        ncp/flags: removed the status\n\
        namespace/default: removed the Lease nodepulse-controller\n";

    assert_eq!(cleanup(&cluster, &["--dry-run"]).succeeded(), removed.replace("removed", "would remove"));
    assert_eq!(cleanup(&cluster, &[]).succeeded(), removed);
    let after = cluster.node("worker");
    assert_eq!(after["status"], before["status"]);
    assert!(!after.to_string().contains("nodepulse"), "{after}");
    assert_eq!(cluster.policy("flags")["status"], json!({"observedGeneration": 0}));
    assert!(cluster.list(LEASES).is_empty());
    assert!(cluster.audited("patch", &[NODES, "clean-"]).is_empty());
    assert_eq!(cleanup(&cluster, &[]).succeeded(), "nothing to remove\n");
}

#[test]
fn removes_an_ack_and_leaves_an_exemption_for_the_next_installation() {
    let cluster = Cluster::new();
    let exemption = json!({"nodepulse.io/exempt": "true"});
    cluster.add_node_with("worker", json!({"metadata": {"annotations": exemption}}));
    nodepulse(&cluster, &["ack", "worker"]).succeeded();

    assert_eq!(cleanup(&cluster, &[]).succeeded(), "node/worker: removed nodepulse.io/ack\n");
    assert_eq!(cluster.node("worker")["metadata"]["annotations"], exemption);
}

#[test]
fn refuses_while_a_pod_runs_but_not_for_one_stuck_terminating() {
    let cluster = Cluster::new();
    install_and_die(&cluster);
    for (name, component) in [("agent-1", "agent"), ("evicted-cleanup", "cleanup"), ("running-cleanup", "cleanup")] {
        let labels = json!({"app.kubernetes.io/name": "nodepulse", "app.kubernetes.io/component": component});
        let spec = json!({"nodeName": "worker", "containers": [{"name": component, "image": "nodepulse"}]});
        cluster.create(PODS, &json!({"metadata": {"name": name, "labels": labels}, "spec": spec}));
    }

    let refused = cleanup(&cluster, &["--wait-seconds", "0"]);
    assert_eq!(refused.code, 1);
    assert_contains(refused.stderr, "\"agent-1\" still runs in default: uninstall nodepulse first");
    assert!(cluster.condition("worker", "Flagged").is_object());

    // With no kubelet, they never finish. The second would keep its Job from completing.
    cluster.delete(&format!("{PODS}/agent-1"));
    cluster.delete(&format!("{PODS}/evicted-cleanup"));
    assert_contains(cleanup(&cluster, &["--dry-run"]).succeeded(), "would remove the stuck Pods evicted-cleanup\n");
    assert_eq!(cluster.list(PODS).len(), 3);
    cleanup(&cluster, &["--wait-seconds", "1"]).succeeded();
    let left: Vec<_> = cluster.list(PODS).iter().map(|pod| pod["metadata"]["name"].clone()).collect();
    assert_eq!(left, ["agent-1", "running-cleanup"]);
    assert_eq!(cluster.condition("worker", "Flagged"), Value::Null);
}

#[test]
fn works_without_the_crds_and_names_each_node_that_it_could_not_clean() {
    let cluster = Cluster::disposable();
    install_and_die(&cluster);
    cluster
        .kubectl(&["delete", "crd", "nodeconditionpolicies.nodepulse.io", "noderepairs.nodepulse.io"], "")
        .succeeded();
    for name in ["a-locked", "z-damaged"] {
        cluster.add_node_with(name, json!({"metadata": {"annotations": {"nodepulse.io/conditions": "{"}}}));
    }
    let rule =
        json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["nodes/status"]});
    let lock = json!({
        "matchConstraints": {"resourceRules": [rule]},
        "validations": [{"expression": "request.name != 'a-locked'", "message": "it is locked"}],
    });
    let binding = json!({"policyName": "lock", "validationActions": ["Deny"]});
    for (collection, spec) in [("validatingadmissionpolicies", lock), ("validatingadmissionpolicybindings", binding)] {
        let path = format!("/apis/admissionregistration.k8s.io/v1/{collection}");
        cluster.create(&path, &json!({"metadata": {"name": "lock"}, "spec": spec}));
    }
    let path = format!("{NODES}/a-locked/status");
    wait_until(|| cluster.call("PATCH", &path, "application/merge-patch+json", &json!({})).is_err());

    let partly = cleanup(&cluster, &[]);
    assert_eq!(partly.code, 1);
    assert_contains(&partly.stderr, "node/a-locked: ");
    assert_contains(&partly.stderr, "it is locked");
    for name in ["worker", "z-damaged"] {
        assert_eq!(cluster.node(name)["metadata"]["annotations"], Value::Null);
    }
}
