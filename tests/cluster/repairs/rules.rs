//! What the CRDs refuse, and repairs on a cluster that lacks theirs.

use serde_json::json;

use super::{RepairedNode, name_of};
use crate::actions::{TAINT, acting, action, start, tainting, taints};
use support::check::nodepulse;
use support::cluster::{Cluster, POLICIES, REPAIRS};
use support::repairs::*;
use support::{assert_contains, merged, wait_until};

#[test]
fn the_server_and_validate_refuse_the_same_mistakes() {
    let cluster = Cluster::new();
    let (drain, reboot) = (json!({"drain": {}}), json!({"reboot": {}}));
    let steps = |steps| json!({"repair": {"steps": steps}});
    let term = |fields| json!({"when": {"anyOf": [merged(json!({"type": "C", "status": "True"}), fields)]}});
    for (action, spec, remedy) in [
        (steps(json!([reboot, drain])), json!({}), "put the step drain: {} before them"),
        (steps(json!([{"deleteNode": {"withoutDrain": false}}])), json!({}), "put the step drain: {} before them"),
        (steps(json!([{}])), json!({}), "a step needs exactly one of"),
        (steps(json!([{"drain": {}, "reboot": {}}])), json!({}), "a step needs exactly one of"),
        (steps(json!([{"drain": {}, "maxAttempts": 2}])), json!({}), "remove maxAttempts"),
        (steps(json!([{"drain": {}, "timeoutSeconds": 2}])), json!({}), "move timeoutSeconds under drain"),
        (json!({"ignoreBudget": true}), json!({}), "remove ignoreBudget"),
        (json!({"drain": {}}), json!({}), "evicts only in its steps"),
        (json!({"taint": {"key": "t", "effect": "NoExecute"}}), json!({}), "evicts only in its steps"),
        (json!({"removeTaint": {"key": "t"}}), json!({}), "an action of its own"),
        (term(json!({"status": "Unknown"})), json!({}), "Unknown only of Ready"),
        (term(json!({"minTransitions": 4})), json!({}), "set both, or neither"),
        (term(json!({"minTransitions": 4, "withinSeconds": 60, "forSeconds": 5})), json!({}), "remove forSeconds"),
        (json!({"maintenanceWindows": [{"start": "9:00", "end": "24:00"}]}), json!({}), "maintenanceWindows[0].end"),
        (json!({}), json!({"nodeSelector": null}), "a policy that repairs must name its nodes"),
        (json!({}), json!({"budget": {"maxDisruptedPerDomain": 2}}), "needs a topologyKey"),
    ] {
        let policy = repairing_policy(&[drain.clone(), reboot.clone()], action, spec);
        assert_contains(cluster.call("POST", POLICIES, "application/json", &policy).unwrap_err().1, remedy);
        assert_contains(nodepulse(&["validate", "-f", "-"], policy.to_string()).failed(2), remedy);
    }
    for accepted in [json!([drain, reboot]), json!([{"reboot": {"withoutDrain": true}}, drain, {"deleteNode": {}}])] {
        let policy = repairing_policy(&[], steps(accepted), json!({}));
        cluster.apply(&policy);
        nodepulse(&["validate", "-f", "-"], policy.to_string()).succeeded();
    }
}

#[test]
fn a_repairs_spec_cannot_be_changed_and_a_node_keeps_its_last_20() {
    let cluster = Cluster::new();
    let node = RepairedNode::new(&cluster);
    let old = |name: String, uid: &serde_json::Value, status| {
        let spec = json!({"nodeName": name[..1], "nodeUID": uid, "policyName": "p", "actionName": "fix"});
        let object = json!({"apiVersion": "nodepulse.io/v1alpha1", "kind": "NodeRepair", "metadata": {"name": name}, "spec": spec});
        let status = merged(json!({"phase": "Succeeded", "reason": "Verified"}), status);
        cluster.create(REPAIRS, &merged(object, json!({"status": status})));
    };
    let uid = cluster.node("n")["metadata"]["uid"].take();
    (0..20).for_each(|index| old(format!("n-{index:02}"), &uid, json!({"number": index + 1})));
    let days_ago = |days| json!({"nodeDeletionTime": chrono::Utc::now() - chrono::TimeDelta::days(days)});
    old("a-expired".into(), &json!("a"), days_ago(31));
    old("b-kept".into(), &json!("b"), days_ago(29));

    node.fall_sick(&cluster, &[exec_step(&node.machine, "cure", "rm C")], json!({}));
    wait_until(|| steps_run(&node.machine) == ["cure"] && repairs_of(&cluster, "a").is_empty());
    let latest = wait_for_repairs(&cluster, "n", &["Succeeded/Verified"; 20]);
    assert_eq!((name_of(&repairs_of(&cluster, "n")[0]), repairs_of(&cluster, "b").len()), ("n-01", 1));
    let (path, patch) = (format!("{REPAIRS}/{}", name_of(&latest)), json!({"spec": {"nodeName": "other"}}));
    assert_contains(
        cluster.call("PATCH", &path, "application/merge-patch+json", &patch).unwrap_err().1,
        "cannot be changed",
    );
}

#[test]
fn without_the_crd_of_repairs_only_a_policy_that_has_one_waits_and_says_why() {
    let cluster = Cluster::disposable();
    cluster.kubectl(&["delete", "crd", "noderepairs.nodepulse.io"], "").succeeded();
    cluster.add_node("n");
    cluster.set_condition("n", "C", "True");
    cluster.apply(&acting(&[tainting(json!({}))], json!({})));
    let controller = start(&cluster);
    wait_until(|| taints(&cluster.node("n")).contains(&TAINT.into()));
    assert!(!controller.log().contains("noderepairs"), "{}", controller.log());

    let repairing = acting(&[action("fix", "C", json!({"repair": {"steps": [{"drain": {}}]}}))], json!({}));
    cluster.apply(&merged(repairing, json!({"metadata": {"name": "q"}})));
    let ready = cluster.wait_for_policy_state("q", "Ready", "False/RepairsUnavailable");
    assert_contains(ready["message"].as_str().unwrap(), "upgrade the chart");
    cluster.set_condition("n", "C", "False");
    wait_until(|| !taints(&cluster.node("n")).contains(&TAINT.into()));

    cluster.plane().install_crd();
    cluster.wait_for_policy_state("q", "Ready", "True/Evaluating");
    cluster.set_condition("n", "C", "True");
    wait_for_repairs(&cluster, "n", &["Running/Verifying"]);
}
