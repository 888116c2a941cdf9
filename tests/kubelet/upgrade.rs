//! From the released chart and image to the present ones, and back. `scripts/check-upgrade` runs it.

use std::env;

use serde_json::{Value, json};

use crate::cluster::{Applied, NodeHistory, await_condition, await_heartbeat, get, quick_spec, run, scratch};
use crate::lifecycle::{CRD, REPAIR_CRD, assert_conditions_never_changed, assert_nothing_is_left, mixed_spec};
use crate::release::{NAMESPACE, REPOSITORY, Release, await_rollout, pods};
use support::{items, merged};

/// Names the folder of the released chart. `NODEPULSE_RELEASED` names the binary.
pub const RELEASED_CHART: &str = "NODEPULSE_RELEASED_CHART";
const TAINT: &str = "example.com/sick";

fn assert_runs(version: &str) {
    await_rollout("daemonset/nodepulse-agent");
    await_rollout("deployment/nodepulse-controller");
    for pod in [pods("agent"), pods("controller")].concat() {
        assert_eq!(pod["spec"]["containers"][0]["image"], format!("{REPOSITORY}:{version}"));
    }
    // A second heartbeat is the new agent's for sure.
    (0..2).for_each(|_| await_heartbeat("FlagMissing"));
}

pub fn helm_upgrades_from_the_release_and_rolls_back_with_no_condition_changing() {
    let (binary, chart) = (env::var("NODEPULSE_RELEASED").unwrap(), env::var(RELEASED_CHART).unwrap());
    let version = run(&binary, &["--version"]).trim().replace("nodepulse ", "");
    let (tag, archive) = (format!("{REPOSITORY}:{version}"), scratch("released.tar"));
    run("scripts/image", &["--binary", &binary, "--tag", &tag, "--output", &archive]);
    run("ctr", &["images", "import", &archive]);
    Release::default().uninstall();
    run("kubectl", &["delete", "--ignore-not-found", CRD, REPAIR_CRD]);

    let action = json!({
        "name": "taint", "when": {"anyOf": [{"type": "Applied", "status": "True"}]},
        "taint": {"key": TAINT, "effect": "NoSchedule"},
    });
    // This cluster admits critical Pods only under a ResourceQuota, which the release lacks.
    let values = json!({
        "agent": {"priorityClassName": ""}, "controller": {"priorityClassName": "", "tolerations": [{"key": TAINT}]},
        "policies": {"mixed": mixed_spec()}, "catalogue": {"container-runtime": true, "kubelet-health": true},
    });
    Release { chart, ..Release::default() }.upgrade(&values);
    let fields = json!({"nodeSelector": {"matchLabels": {"kubernetes.io/os": "linux"}}, "actions": [action]});
    let spec = merged(quick_spec(&[("Applied", json!({"file": {"path": "/no/flag"}}))]), fields);
    let _policy = Applied::policy("applied", &spec);
    let healthy = ["RootMissing", "ContainerRuntimeProblem", "KubeletProblem"];
    let mut before = healthy.map(|type_| await_condition(type_, "False", "ProbesPassing")).to_vec();
    before.extend(["FlagMissing", "Applied"].map(|type_| await_condition(type_, "True", "Failed")));
    run("kubectl", &["wait", "ncp/applied", "--for=jsonpath={.status.nodes.acted}=1", "--timeout=2m"]);
    assert_runs(&version);
    let history = NodeHistory::record();

    Release::default().upgrade(&values);
    assert_runs(env!("CARGO_PKG_VERSION"));
    assert!(get(&[REPAIR_CRD]).is_object());
    run("helm4", &["rollback", "nodepulse", "--namespace", NAMESPACE, "--wait", "--timeout=3m"]);
    assert_runs(&version);

    let versions = history.finish();
    assert_conditions_never_changed(&versions, &before);
    let is_tainted = |node: &Value| items(&node["spec"]["taints"]).iter().any(|taint| taint["key"] == TAINT);
    assert!(versions.iter().all(is_tainted));
    Release::default().uninstall();
    assert_nothing_is_left();
}
