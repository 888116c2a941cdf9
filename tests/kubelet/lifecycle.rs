//! Install, upgrade and uninstall.

use std::fs;

use serde_json::{Value, json};

use crate::cluster::{
    Applied, NODE, NodeHistory, await_condition, await_heartbeat, condition, get, list, quick_spec, run, scratch, until,
};
use crate::release::{NAMESPACE, Release, name, pods};
use support::{assert_contains, binary, condition_of, items, merged};

pub const CRD: &str = "crd/nodeconditionpolicies.nodepulse.io";
pub const REPAIR_CRD: &str = "crd/noderepairs.nodepulse.io";

/// One healthy and one unhealthy condition.
pub fn mixed_spec() -> Value {
    quick_spec(&[
        ("RootMissing", json!({"file": {"path": "/"}})),
        ("FlagMissing", json!({"file": {"path": "/no/flag"}})),
    ])
}

fn await_mixed_conditions() -> [Value; 2] {
    [await_condition("RootMissing", "False", "ProbesPassing"), await_condition("FlagMissing", "True", "Failed")]
}

fn await_ready_policy(name: &str) {
    until(|| get(&["ncp", name]), |policy| condition_of(policy, "Ready")["status"] == "True");
}

fn lease() -> Value {
    get(&["lease/nodepulse-controller", "--namespace", NAMESPACE])
}

pub fn conditions_heartbeat_beside_the_kubelets() {
    Release::install(&json!({}));
    let _policy = Applied::new(fs::read_to_string("examples/maintenance-flag.yaml").unwrap());
    await_condition("MaintenanceRequested", "False", "ProbesPassing");
    await_heartbeat("Ready");
    await_heartbeat("MaintenanceRequested");
    assert_eq!(condition("Ready")["reason"], "KubeletReady");
    run("kubectl", &["wait", "--for=condition=Healthy", "ncp/maintenance-flag", "--timeout=2m"]);

    let _failing = Applied::policy("mixed", &mixed_spec());
    until(
        || run("kubectl", &["describe", "node", NODE]),
        |text| text.split_once("Events:").unwrap().1.contains("FlagMissing"),
    );

    let running = [pods("agent"), pods("controller")].concat();
    assert_eq!(running.len(), 3);
    for pod in &running {
        assert_eq!(condition_of(pod, "Ready")["status"], "True", "{pod}");
        assert_eq!(pod["status"]["containerStatuses"][0]["restartCount"], 0, "{pod}");
        let log = run("kubectl", &["logs", "--namespace", NAMESPACE, name(pod)]);
        assert!(!log.to_lowercase().contains("forbidden"), "{log}");
    }
}

/// The API server accepts it, and only nodepulse finds the mistake.
fn invalid_spec() -> Value {
    quick_spec(&[("Invalid", json!({"file": {"path": "/"}, "expect": "self.exsits"}))])
}

pub fn helm_waits_for_a_policy_and_fails_on_an_invalid_one() {
    let release = Release::install(&json!({}));
    // Without the Job, which would find the mistake first.
    let error = release
        .fail_to_upgrade(&json!({"policies": {"invalid": invalid_spec()}, "validatePolicies": {"enabled": false}}));
    // Helm deletes nothing that a failed upgrade made.
    run("kubectl", &["delete", "ncp/invalid"]);
    assert_contains(&error, "status: Failed");
    assert_contains(&error, "spec.probes[0].expect");
}

pub fn an_upgrade_and_a_killed_leader_change_no_condition() {
    let release = Release::install(&json!({}));
    let _policy = Applied::policy("mixed", &mixed_spec());
    let before = await_mixed_conditions();
    let history = NodeHistory::record();

    // As if an older release were installed: one CRD is missing, and the other lacks a field that a new policy uses.
    run("kubectl", &["delete", REPAIR_CRD]);
    let current_crd = get(&[CRD])["spec"].take();
    let field = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/startupGraceSeconds";
    run("kubectl", &["patch", CRD, "--type=json", "--patch", &json!([{"op": "remove", "path": field}]).to_string()]);
    let mut shipped = quick_spec(&[("Shipped", json!({"file": {"path": "/"}}))]);
    shipped["startupGraceSeconds"] = json!(1);
    let old_pods = [pods("agent"), pods("controller")].concat();
    release.upgrade(
        &json!({"log": {"format": "json"}, "agent": {"exposeMetrics": true}, "policies": {"shipped": shipped}}),
    );
    assert_eq!(get(&[CRD])["spec"], current_crd);
    assert_eq!(condition_of(&get(&[REPAIR_CRD]), "Established")["status"], "True");
    assert_eq!(get(&["ncp/shipped"])["spec"], shipped);
    for pod in &old_pods {
        assert!(get(&["pod", name(pod), "--namespace", NAMESPACE]).is_null(), "{} was not replaced", name(pod));
    }
    await_heartbeat("FlagMissing");

    kill_leader();
    let _later = Applied::policy("later", &quick_spec(&[("Later", json!({"file": {"path": "/"}}))]));
    await_ready_policy("later");
    await_heartbeat("FlagMissing");

    assert_conditions_never_changed(&history.finish(), &before);
}

pub fn assert_conditions_never_changed(versions: &[Value], before: &[Value]) {
    assert!(versions.len() >= 2);
    for node in versions {
        for before in before {
            let now = condition_of(node, before["type"].as_str().unwrap());
            for field in ["status", "reason", "lastTransitionTime"] {
                assert_eq!(now[field], before[field], "{now}");
            }
        }
    }
}

/// With SIGKILL, so that it cannot hand over. Returns once another holds the Lease.
fn kill_leader() {
    let holder = || lease()["spec"]["holderIdentity"].as_str().unwrap_or_default().to_owned();
    let controllers = pods("controller");
    let pod_of = |holder: &str| controllers.iter().find(|pod| holder.starts_with(name(pod)));
    let leader = until(holder, |holder| pod_of(holder).is_some());
    let container = pod_of(&leader).unwrap()["status"]["containerStatuses"][0]["containerID"].as_str().unwrap();
    run("ctr", &["tasks", "kill", "--signal=SIGKILL", container.trim_start_matches("containerd://")]);
    until(holder, |holder| *holder != leader && pod_of(holder).is_some());
}

/// Taints the node, with a key that the chart cannot know. Returns once that has evicted the controllers.
fn evict_everything() -> Applied {
    let action = json!({
        "name": "evict",
        "when": {"anyOf": [{"type": "Evicting", "status": "True"}]},
        "taint": {"key": "example.com/unforeseen", "effect": "NoExecute"},
    });
    let fields = json!({"nodeSelector": {"matchLabels": {"kubernetes.io/os": "linux"}}, "actions": [action]});
    let spec = merged(quick_spec(&[("Evicting", json!({"file": {"path": "/no/flag"}}))]), fields);
    let policy = Applied::policy("evicting", &spec);
    until(|| pods("controller"), |pods| pods.iter().all(|pod| pod["spec"]["nodeName"].is_null()));
    policy
}

pub fn uninstall_leaves_nothing_even_if_every_node_is_tainted() {
    let release = Release::any();
    let _policy = Applied::policy("mixed", &mixed_spec());
    let foreign = json!({"status": {"conditions": [{"type": "Foreign", "status": "True"}]}});
    run("kubectl", &["patch", "node", NODE, "--subresource=status", "--patch", &foreign.to_string()]);
    await_mixed_conditions();
    await_ready_policy("mixed");
    let _tainting = evict_everything();

    release.uninstall();
    assert_nothing_is_left();
    assert_eq!(condition("Foreign")["status"], "True");
    let policy = get(&["ncp/mixed"]);
    assert_eq!(policy["spec"], mixed_spec());
    assert_eq!(condition_of(&policy, "Ready"), Value::Null, "nothing evaluates the policy any more");
}

pub fn the_documented_commands_finish_an_uninstall_that_failed() {
    let release = Release::any();
    let _tainting = evict_everything();
    release.fail_to_uninstall();
    assert_eq!(condition("Evicting")["status"], "True");

    let (_, section) = include_str!("../../docs/install.md").split_once("### If the uninstall fails").unwrap();
    let commands = section.split("```").nth(1).unwrap().strip_prefix("sh").unwrap();
    let script = format!("helm() {{ helm4 \"$@\"; }}; nodepulse() {{ '{}' \"$@\"; }}; {commands}", binary());
    run("bash", &["-ec", &script]);
    assert_nothing_is_left();
}

pub fn helm_3_installs_upgrades_and_uninstalls_the_packaged_chart() {
    Release::default().uninstall();
    run("kubectl", &["delete", "--ignore-not-found", CRD, REPAIR_CRD]);
    run("helm3", &["package", "charts/nodepulse", "--destination", &scratch("")]);
    let release = Release { helm: "helm3", chart: scratch(&format!("nodepulse-{}.tgz", env!("CARGO_PKG_VERSION"))) };

    release.upgrade(&json!({"policies": {"mixed": mixed_spec()}}));
    await_mixed_conditions();
    let error = release.fail_to_upgrade(&json!({"policies": {"mixed": invalid_spec()}}));
    assert_contains(error, "spec.probes[0].expect");
    assert_eq!(get(&["ncp/mixed"])["spec"], mixed_spec());
    release.upgrade(&json!({"policies": {"renamed": quick_spec(&[("Renamed", json!({"file": {"path": "/"}}))])}}));
    await_condition("Renamed", "False", "ProbesPassing");
    until(|| condition("RootMissing"), Value::is_null);

    release.uninstall();
    assert_nothing_is_left();
    assert_eq!(list(&["ncp"]), [] as [Value; 0]);
}

pub fn assert_nothing_is_left() {
    let node = get(&["node", NODE]);
    assert!(!node.to_string().contains("nodepulse.io"), "{node}");
    let types = node["status"]["conditions"].as_array().unwrap().iter().map(|condition| &condition["type"]);
    let mut types: Vec<_> = types.filter_map(Value::as_str).filter(|type_| *type_ != "Foreign").collect();
    types.sort_unstable();
    assert_eq!(types, ["DiskPressure", "MemoryPressure", "PIDPressure", "Ready"]);
    assert_eq!(items(&node["spec"]["taints"]), [] as [Value; 0]);
    assert_eq!(lease(), Value::Null);
    let kinds = "pods,jobs,configmaps,resourcequotas,serviceaccounts,roles,rolebindings,clusterroles,\
        clusterrolebindings,validatingadmissionpolicies";
    until(|| list(&[kinds, "--all-namespaces", "--selector=app.kubernetes.io/name=nodepulse"]), Vec::is_empty);
}
