//! What actions do to real Pods.

use std::fs;

use serde_json::{Value, json};

use crate::cluster::{Applied, NODE, await_condition, get, list, quick_spec, run, scratch, until};
use crate::release::{Release, name, pods};
use support::{items, merged};

const STATIC_POD: &str = "/run/static-pods/static.json";

fn pod_spec() -> Value {
    json!({"terminationGracePeriodSeconds": 1, "containers": [{"name": "c", "image": "test.invalid/busybox:1", "imagePullPolicy": "Never"}]})
}

/// A Deployment or a DaemonSet with one Pod.
pub fn workload(kind: &str, name: &str) -> Applied {
    let labels = json!({"app": name});
    let spec =
        json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod_spec()}});
    Applied::new(json!({"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}).to_string())
}

/// The UIDs of an app's Pods that run and are not being deleted.
pub fn running(app: &str) -> Vec<Value> {
    let pods = list(&["pods", &format!("--selector=app={app}"), "--field-selector=status.phase=Running"]);
    pods.iter()
        .filter(|pod| pod["metadata"]["deletionTimestamp"].is_null())
        .map(|pod| pod["metadata"]["uid"].clone())
        .collect()
}

/// A policy that acts while `flag` does not exist (`True`) or does (`False`).
fn acting_on(flag: &str, status: &str, effects: Value) -> Applied {
    let action =
        merged(json!({"name": "act", "when": {"anyOf": [{"type": "FlagMissing", "status": status}]}}), effects);
    let fields = json!({"nodeSelector": {"matchLabels": {"kubernetes.io/os": "linux"}}, "actions": [action]});
    Applied::policy("acting", &merged(quick_spec(&[("FlagMissing", json!({"file": {"path": flag}}))]), fields))
}

#[track_caller]
fn await_message(part: &str) {
    let message = || get(&["ncp/acting"])["status"]["actions"][0]["message"].as_str().unwrap_or_default().to_owned();
    until(message, |message| message.contains(part));
}

pub fn a_start_up_taint_holds_workloads_back_until_the_probe_passes() {
    Release::install(&json!({}));
    let flag = scratch("network-ready");
    run("kubectl", &["taint", "node", NODE, "example.com/starting:NoSchedule"]);
    let _policy = acting_on(&flag, "False", json!({"removeTaint": {"key": "example.com/starting"}}));
    let _workload = workload("Deployment", "gated");
    await_condition("FlagMissing", "True", "Failed");
    let scheduling =
        || list(&["pods", "--selector=app=gated"]).pop().unwrap_or_default()["status"]["conditions"][0].clone();
    until(scheduling, |found| {
        found["reason"] == "Unschedulable" && found["message"].as_str().unwrap().contains("taint")
    });

    fs::write(&flag, "").unwrap();
    until(|| running("gated").len(), |count| *count == 1);
    assert_eq!(items(&get(&["node", NODE])["spec"]["taints"]), [] as [Value; 0]);
}

pub fn a_drain_heeds_budgets_spares_daemons_and_takes_the_controller_last() {
    // On one node, a second replica's replacement could never start, and the chart's own budget would block the drain.
    let alone = json!({"controller": {"replicas": 1, "disruptionBudget": {"enabled": false}}});
    let release = Release::install(&merged(alone, json!({"controller": {"allowEviction": true}})));
    let flag = scratch("healthy");
    fs::write(&flag, "").unwrap();
    let static_pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "static", "labels": {"app": "static"}}, "spec": pod_spec()});
    fs::write(STATIC_POD, static_pod.to_string()).unwrap();
    let _workloads =
        [workload("Deployment", "free"), workload("Deployment", "guarded"), workload("DaemonSet", "daemon")];
    let apps = || ["free", "guarded", "daemon", "static"].map(running);
    let before = until(apps, |apps| apps.iter().all(|pods| pods.len() == 1));
    let spec = json!({"minAvailable": 1, "selector": {"matchLabels": {"app": "guarded"}}});
    let budget =
        json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "quorum"}, "spec": spec});
    let budget = Applied::new(budget.to_string());
    let _policy = acting_on(&flag, "True", json!({"drain": {}, "labels": {"example.com/sick": "yes"}}));
    await_condition("FlagMissing", "False", "ProbesPassing");
    let controller = pods("controller").remove(0);
    let controller_runs = || {
        pods("controller")
            .iter()
            .any(|pod| name(pod) == name(&controller) && pod["metadata"]["deletionTimestamp"].is_null())
    };

    fs::remove_file(&flag).unwrap();
    await_message("disruption budget quorum");
    let blocked = until(apps, |apps| apps[0].is_empty());
    assert!(blocked[1..] == before[1..] && controller_runs());
    drop(budget);
    until(controller_runs, |runs| !runs);
    // A Pod whose containers have ended holds no drain up, though the kubelet has yet to delete it.
    let unfinished = format!("--field-selector=spec.nodeName={NODE},status.phase!=Failed,status.phase!=Succeeded");
    let on_the_node = list(&["pods", "--selector=app in (free,guarded)", &unfinished]);
    assert!(on_the_node.is_empty(), "the others had gone first: {on_the_node:?}");
    assert_eq!(apps()[2..], before[2..]);

    // The uninstall's Job starts on the cordoned node, and undoes the action.
    release.uninstall();
    let node = get(&["node", NODE]);
    assert!(
        node["spec"]["unschedulable"].is_null() && node["metadata"]["labels"]["example.com/sick"].is_null(),
        "{node}"
    );
    assert!(!node.to_string().contains("nodepulse.io"), "{node}");
    fs::remove_file(STATIC_POD).unwrap();
}
