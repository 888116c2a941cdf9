//! Repairs with the chart's rights and admission policies, and who can order one.
//!
//! The node's `/` is this machine's, so these scenarios install a copy of the chart that mounts a folder of their own
//! instead. Its agent may do only `exec` steps.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::Once;

use serde_json::{Value, json};

use crate::actions::{running, workload};
use crate::admission::{OWN_NODE_ONLY, assert_refused, mounted_token};
use crate::cluster::{
    Applied, NODE, NodeHistory, await_condition, await_heartbeat, get, list, quick_spec, run, scratch, until,
};
use crate::lifecycle::assert_nothing_is_left;
use crate::release::{NAMESPACE, Release, name, pods};
use support::repairs::{attempts, repair_state};
use support::{check, condition_of, items, merged};

const TAINT: &str = "status-taint.cluster-autoscaler.kubernetes.io/nodepulse";
const ACTIONS: &str = "nodepulse.io/actions";
const ANSWER: &str = "nodepulse.io/repair";
/// The node has a /run of its own. The default folder would be that of the machine that runs the tests.
const OUTPUT_DIR: &str = "/run/nodepulse-output";

/// A file in the `/run` of the agent's host root.
fn host_file(name: &str) -> String {
    scratch(&format!("repaired-host/run/{name}"))
}

fn install() -> Release {
    static PREPARED: Once = Once::new();
    let (root, chart) = (scratch("repaired-host"), scratch("repairing-chart"));
    PREPARED.call_once(|| {
        run("mkdir", &["-p", &format!("{root}/bin"), &host_file("")]);
        // The Pod's mount is read-only, but not the filesystems below it.
        run("mount", &["-t", "tmpfs", "tmpfs", &host_file("")]);
        for applet in ["sh", "sleep", "rm"] {
            fs::copy("/run/busybox/bin/busybox", format!("{root}/bin/{applet}")).unwrap();
        }
        run("cp", &["--recursive", "charts/nodepulse", &chart]);
        let template = format!("{chart}/templates/agent/daemonset.yaml");
        let text = fs::read_to_string(&template).unwrap();
        assert_eq!(text.matches("{path: /,").count(), 1, "the chart mounts the host in another way");
        fs::write(template, text.replace("{path: /,", &format!("{{path: {root},"))).unwrap();
    });
    let release = Release { chart, ..Release::default() };
    release.ensure(&json!({
        "agent": {"allowExec": true, "allowRepair": ["Exec"], "outputDir": OUTPUT_DIR},
        "controller": {"allowEviction": true, "allowRemediation": true},
    }));
    let agent = pods("agent").remove(0);
    let mounted = items(&agent["spec"]["volumes"]).iter().filter_map(|volume| volume["hostPath"]["path"].as_str());
    assert_eq!(mounted.collect::<Vec<_>>(), [&root, "/run/nodepulse", OUTPUT_DIR]);
    release
}

/// A policy that repairs the node while the file `/run/sick` exists. Its repairs and files go with it.
struct RepairingPolicy(#[expect(dead_code, reason = "held to be dropped")] Applied);

impl RepairingPolicy {
    fn apply(steps: &[Value]) -> Self {
        let action = json!({
            "name": "fix",
            "when": {"anyOf": [{"type": "Sick", "status": "True"}]},
            "taint": {"key": TAINT, "effect": "NoSchedule"},
            "repair": {"steps": steps, "verifySeconds": 1},
        });
        let fields = json!({
            "nodeSelector": {"matchLabels": {"kubernetes.io/os": "linux"}},
            "actions": [action],
            "budget": {"minIntervalSeconds": 0},
        });
        let probe = json!({"file": {"path": "/run/sick"}, "expect": "!self.exists"});
        let policy = Applied::policy("repairing", &merged(quick_spec(&[("Sick", probe)]), fields));
        await_condition("Sick", "False", "ProbesPassing");
        Self(policy)
    }
}

impl Drop for RepairingPolicy {
    fn drop(&mut self) {
        run("rm", &["-f", &host_file("sick"), &host_file("steps"), &host_file("go-on")]);
        run("kubectl", &["delete", "noderepairs", "--all"]);
    }
}

/// Adds a line to `/run/steps`, and cures the node once `/run/go-on` exists.
fn curing_step() -> Value {
    let script = "echo ran >>/run/steps; until [ -e /run/go-on ]; do sleep 0.1; done; rm -f /run/sick";
    json!({"exec": {"command": ["sh", "-c", script]}})
}

fn steps_run() -> usize {
    fs::read_to_string(host_file("steps")).unwrap_or_default().lines().count()
}

#[track_caller]
fn await_repair(state: &str) -> Value {
    until(|| list(&["noderepairs"]), |repairs| repairs.iter().map(repair_state).eq([state])).remove(0)
}

#[track_caller]
fn await_release() {
    until(
        || get(&["node", NODE]),
        |node| node["metadata"]["annotations"][ACTIONS].is_null() && items(&node["spec"]["taints"]).is_empty(),
    );
}

pub fn the_only_node_is_drained_repaired_and_released() {
    install();
    let _workload = workload("Deployment", "app");
    let _policy = RepairingPolicy::apply(&[json!({"drain": {}}), curing_step()]);
    until(|| running("app").len(), |count| *count == 1);
    let controllers = pods("controller");

    fs::write(host_file("sick"), "").unwrap();
    until(steps_run, |count| *count == 1);
    assert_eq!(running("app"), [] as [Value; 0]);
    let node = get(&["node", NODE]);
    assert!(node["spec"]["unschedulable"] == true && node["spec"]["taints"].to_string().contains(TAINT), "{node}");
    assert!(pods("controller").iter().map(name).eq(controllers.iter().map(name)), "the drain left the controllers");

    // As a reboot would. Their replacements have no other node to start on.
    let selector = "--selector=app.kubernetes.io/component=controller";
    run("kubectl", &["delete", "pods", "--namespace", NAMESPACE, selector]);
    fs::write(host_file("go-on"), "").unwrap();

    assert_eq!(attempts(&await_repair("Succeeded/Verified")), ["drain Completed", "exec Completed"]);
    await_release();
    until(|| running("app").len(), |count| *count == 1);
    assert_eq!(steps_run(), 1);
}

/// Runs kubectl with a flag that says who it is. The error is the server's.
fn kubectl_as(identity: &str, arguments: &[&str], input: &Value) -> Result<(), String> {
    let input = if input.is_null() { String::new() } else { input.to_string() };
    let finished = check::run(Command::new("kubectl").arg(identity).args(arguments), input);
    if finished.code == 0 { Ok(()) } else { Err(finished.stderr) }
}

fn annotate_node(identity: &str, node: &str, annotations: &Value) -> Result<(), String> {
    let patch = json!({"metadata": {"annotations": annotations}}).to_string();
    let arguments = ["patch", "--subresource=status", "--filename=-", "--patch", &patch];
    kubectl_as(identity, &arguments, &json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": node}}))
}

pub fn only_the_controller_can_order_a_step() {
    install();
    let _policy = RepairingPolicy::apply(&[curing_step()]);
    let history = NodeHistory::record();
    for file in ["go-on", "sick"] {
        fs::write(host_file(file), "").unwrap();
    }
    let repair = await_repair("Succeeded/Verified");
    await_release();
    let (agent, kubelet, administrator) = (
        format!("--token={}", mounted_token().trim()),
        format!("--kubeconfig={}", scratch("kubelet.kubeconfig")),
        format!("--kubeconfig={}", scratch("admin.kubeconfig")),
    );

    // No forgery is more convincing than the annotations of a real order, as they were before and during its step.
    let uid = repair["metadata"]["uid"].as_str().unwrap();
    let mut orders: Vec<_> = (history.finish().iter())
        .map(|node| &node["metadata"]["annotations"])
        .filter(|found| found[ACTIONS].as_str().is_some_and(|record| record.contains(name(&repair))))
        .filter(|found| {
            found[ANSWER].as_str().is_some_and(|record| !(record.contains(uid) && record.contains("result")))
        })
        .map(|found| json!({ACTIONS: found[ACTIONS], ANSWER: found[ANSWER]}))
        .collect();
    orders.dedup();
    assert!(orders.len() >= 2, "{orders:?}");
    let unknown_repair = orders[0].to_string().replace(name(&repair), "made-up");
    orders.push(serde_json::from_str(&unknown_repair).unwrap());
    for order in &orders {
        assert_refused(annotate_node(&agent, NODE, order), &format!("may not change the annotation {ACTIONS}"));
        assert_eq!(annotate_node(&agent, NODE, &json!({ANSWER: order[ANSWER]})), Ok(()));
        assert_eq!(annotate_node(&kubelet, NODE, order), Ok(()));
        await_release();
    }
    // Windows, so that the DaemonSet makes no Pod for it.
    let metadata = json!({"name": "other", "labels": {"kubernetes.io/os": "windows"}});
    let other = Applied::new(json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata}).to_string());
    assert_refused(annotate_node(&agent, "other", &json!({ANSWER: orders[0][ANSWER]})), OWN_NODE_ONLY);
    drop(other);

    let mut copy = merged(repair.clone(), json!({"status": {"phase": "Running"}}));
    copy["metadata"] = json!({"name": "copy", "labels": repair["metadata"]["labels"]});
    let create = |identity| kubectl_as(identity, &["create", "--validate=false", "--filename=-"], &copy);
    let patch = |identity, patch: Value| {
        let arguments = ["patch", "noderepair", name(&repair), "--type=merge", "--patch", &patch.to_string()];
        kubectl_as(identity, &arguments, &Value::Null)
    };
    let reopen = || json!({"status": {"phase": "Running"}});
    for identity in [&agent, &kubelet] {
        assert_refused(create(identity), "cannot create resource \"noderepairs\"");
        assert_refused(patch(identity, reopen()), "resource \"noderepairs\"");
    }
    assert_refused(create(&administrator), "only nodepulse's controller may create a NodeRepair");
    for change in [reopen(), json!({"status": null})] {
        assert_refused(patch(&administrator, change), "only nodepulse's controller may change");
    }
    for labels in [json!({"nodepulse.io/node-uid": "other"}), Value::Null] {
        assert_refused(patch(&administrator, json!({"metadata": {"labels": labels}})), "nodepulse.io/node-uid");
    }
    let metadata = json!({"annotations": {"nodepulse.io/ack": "1"}, "labels": {"ticket": "42"}});
    assert_eq!(patch(&administrator, json!({"metadata": metadata})), Ok(()));

    await_heartbeat("Sick");
    assert_eq!((steps_run(), await_repair("Succeeded/Verified")["status"].take()), (1, repair["status"].clone()));
    // This ends only once the garbage collector has removed its finalizer.
    run("kubectl", &["delete", "noderepair", name(&repair), "--cascade=foreground", "--timeout=90s"]);
}

/// The CRDs of a remediator, its template, and the ClusterRole that it offers to NodeHealthCheck.
fn install_remediator() -> ([Applied; 2], Value) {
    let crd = |kind: &str, plural: &str| {
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{plural}.example.com")},
            "spec": {
                "group": "example.com", "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
                "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
            },
        })
    };
    let role = json!({
        "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole",
        "metadata": {"name": "fencing", "labels": {"rbac.ext-remediation/aggregate-to-ext-remediation": "true"}},
        "rules": [{"apiGroups": ["example.com"], "resources": ["*"], "verbs": ["get", "create", "patch", "delete"]}],
    });
    let objects = [crd("Fence", "fences"), crd("FenceTemplate", "fencetemplates"), role];
    let remediator = Applied::new(json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string());
    run(
        "kubectl",
        &["wait", "--for=condition=Established", "crd/fences.example.com", "crd/fencetemplates.example.com"],
    );
    let type_ = json!({"apiVersion": "example.com/v1", "kind": "FenceTemplate"});
    let template = Applied::new(merged(type_.clone(), json!({"metadata": {"name": "hard"}})).to_string());
    let reference = merged(type_, json!({"namespace": "default", "name": "hard"}));
    ([template, remediator], json!({"remediation": {"templateRef": reference}}))
}

pub fn uninstall_ends_a_repair_and_takes_the_node_back_from_its_remediator() {
    let (_remediator, remediation) = install_remediator();
    let release = install();
    let _policy = RepairingPolicy::apply(&[json!({"drain": {}}), remediation, curing_step()]);
    fs::write(host_file("sick"), "").unwrap();
    until(|| list(&["fences"]).len(), |count| *count == 1);

    // Its Job has to start on the node that the repair has cordoned and tainted.
    release.uninstall();
    let repair = list(&["noderepairs"]).remove(0);
    assert_eq!(repair_state(&repair), "Cancelled/Uninstalled");
    assert_eq!(condition_of(&repair, "Complete")["status"], "True");
    assert_eq!(list(&["fences"]), [] as [Value; 0]);
    assert!(Path::new(&host_file("sick")).exists() && steps_run() == 0);
    await_release();
    assert!(!get(&["node", NODE])["metadata"]["annotations"].to_string().contains("karpenter"));
    assert_nothing_is_left();
}
