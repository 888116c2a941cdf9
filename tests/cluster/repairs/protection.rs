//! What a repair must not destroy or strand: protected Pods, their volumes, and nodes that are healthy.

use std::process::Command;

use serde_json::{Value, json};

use super::RepairedNode;
use crate::actions::{is_cordoned, permissive, start, wait_for_release};
use crate::drain::{evicted, finish};
use support::cluster::{Cluster, DISRUPTION_BUDGETS};
use support::mock_node::MockNode;
use support::pods::{add_disruption_budget, add_pod};
use support::prerequisites::has_program;
use support::process::Process;
use support::proxy::{Fault, Proxy};
use support::repairs::*;
use support::{assert_contains, merged, wait_eq, wait_until};

/// The node `n` has the fault `C`, and is drained and then deleted for it.
fn doomed_node(cluster: &Cluster, drain: &Value) {
    cluster.add_node_with("n", json!({"metadata": {"finalizers": ["karpenter.sh/termination"]}}));
    cluster.set_condition("n", "C", "True");
    let policy = repairing_policy(&[json!({"drain": drain}), json!({"deleteNode": {}})], json!({}), json!({}));
    cluster.apply(&merged(policy, json!({"spec": {"probes": null, "conditions": null}})));
}

fn is_deleted(cluster: &Cluster) -> bool {
    cluster.node("n")["metadata"]["deletionTimestamp"].is_string()
}

#[test]
fn a_spared_pod_is_evicted_last_and_its_volume_detaches_before_the_node_is_deleted() {
    let cluster = Cluster::disposable();
    let spared = json!({
        "metadata": {"annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}},
        "spec": {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]},
    });
    add_pod(&cluster, "db", "n", spared);
    add_pod(&cluster, "web", "n", json!({}));
    add_disruption_budget(&cluster, "quorum", "db");
    doomed_node(&cluster, &json!({}));
    let volume = "kubernetes.io/csi/disk.example.com^1";
    cluster.patch_node(
        "n",
        &json!({"status": {"volumesAttached": [{"name": volume, "devicePath": ""}], "volumesInUse": [volume]}}),
    );
    let _controller = start(&cluster);

    wait_eq(|| evicted(&cluster), ["web"]);
    assert!(cluster.audited("create", &["/db/eviction"]).is_empty());
    finish(&cluster, "web");
    wait_for_repair_message(&cluster, "n", "budget quorum");
    cluster.delete(&format!("{DISRUPTION_BUDGETS}/quorum"));
    wait_eq(|| evicted(&cluster), ["db"]);
    finish(&cluster, "db");
    wait_for_repair_message(&cluster, "n", "volume");
    assert!(!is_deleted(&cluster));
    cluster.patch_node("n", &json!({"status": {"volumesAttached": null, "volumesInUse": null}}));
    wait_until(|| is_deleted(&cluster));
}

#[test]
fn a_pod_that_comes_back_past_the_cordon_stays_but_its_budget_must_allow_the_deletion() {
    let cluster = Cluster::disposable();
    add_pod(&cluster, "first", "n", json!({}));
    doomed_node(&cluster, &json!({}));
    let _controller = start(&cluster);
    wait_eq(|| evicted(&cluster), ["first"]);
    add_disruption_budget(&cluster, "quorum", "second");
    add_pod(&cluster, "second", "n", json!({}));
    finish(&cluster, "first");
    wait_for_repair_message(&cluster, "n", "budget quorum");
    assert!(!is_deleted(&cluster));
    cluster.delete(&format!("{DISRUPTION_BUDGETS}/quorum"));
    wait_until(|| is_deleted(&cluster));
    assert_eq!(evicted(&cluster), [""; 0]);
}

#[test]
fn pods_that_come_back_need_their_budget_to_allow_the_end_of_them_all() {
    let cluster = Cluster::disposable();
    add_pod(&cluster, "first", "n", json!({}));
    doomed_node(&cluster, &json!({}));
    let _controller = start(&cluster);
    wait_eq(|| evicted(&cluster), ["first"]);
    add_disruption_budget(&cluster, "quorum", "pair");
    let allow = |count: u32| {
        let status = json!({"status": {"disruptionsAllowed": count}});
        let path = format!("{DISRUPTION_BUDGETS}/quorum/status");
        cluster.call("PATCH", &path, "application/merge-patch+json", &status).unwrap();
    };
    allow(1);
    for name in ["second", "third"] {
        add_pod(&cluster, name, "n", json!({"metadata": {"labels": {"app": "pair"}}}));
    }
    finish(&cluster, "first");
    wait_for_repair_message(&cluster, "n", "budget quorum does not let them all end together");
    assert!(!is_deleted(&cluster));
    allow(2);
    wait_until(|| is_deleted(&cluster));
}

#[test]
fn a_drain_that_cannot_list_or_evict_pods_times_out_and_nothing_follows_it() {
    for (refused, code) in
        [("GET /api/v1/pods", 403), ("GET /api/v1/pods", 500), ("POST /api/v1/namespaces/default/pods", 500)]
    {
        let cluster = Cluster::new();
        add_pod(&cluster, "web", "n", json!({}));
        doomed_node(&cluster, &json!({"timeoutSeconds": 2, "onTimeout": "Continue"}));
        let proxy = Proxy::start(&cluster);
        proxy.set_rule(move |request| if request.starts_with(refused) { Fault::Answer(code) } else { Fault::None });
        let _controller = Process::start(&mut permissive(proxy.kubeconfig()));
        assert_eq!(attempts(&wait_for_repairs(&cluster, "n", &["Failed/StepNotPossible"])), ["drain Refused"]);
        assert!(!is_deleted(&cluster), "{refused}");
        cluster.patch_node("n", &json!({"metadata": {"finalizers": null}}));
    }
}

#[test]
fn maintenance_whose_drain_times_out_gives_the_node_back_and_goes_on_with_the_others() {
    let cluster = Cluster::new();
    let blocked = RepairedNode::new(&cluster);
    add_pod(&cluster, "guarded", "n", json!({}));
    add_disruption_budget(&cluster, "quorum", "guarded");
    let machine = booted_machine(&cluster, "other", json!({}));
    let _agent = repairing_agent(&cluster, "other", &machine, "Exec");
    let steps = [json!({"drain": {"timeoutSeconds": 3}}), exec_step(&machine, "patch", "rm C")];
    let notice = json!([{"type": "C", "trueWhen": "Failing", "probes": ["flag"], "severity": "Notice"}]);
    blocked.machine.write("C", "");
    cluster.apply(&repairing_policy(&steps, json!({}), json!({"conditions": notice, "budget": {"maxDisrupted": 1}})));
    wait_until(|| !repairs_of(&cluster, "n").is_empty());
    machine.write("C", "");

    wait_for_repairs(&cluster, "other", &["Succeeded/Verified"]);
    wait_for_repairs(&cluster, "n", &["Cancelled/DrainTimedOut"]);
    assert!(!is_cordoned(&wait_for_release(&cluster, "n")));
    for metric in [
        r#"postponed_repairs{policy="p",action="fix",target_node="n"}"#,
        r#"withheld_nodes{policy="p",action="fix",reason="Backoff"}"#,
    ] {
        wait_eq(|| blocked.controller.metric(metric), 1.0);
    }
}

#[test]
fn no_node_is_drained_for_a_reboot_while_its_bus_turns_the_agent_away() {
    if !has_program("dbus-daemon") {
        return;
    }
    let cluster = Cluster::new();
    let (mut node, _controller) = (MockNode::new(&cluster, &cluster.kubeconfig(), "n", json!({})), start(&cluster));
    // As AppArmor does, the bus takes the connection and denies the call.
    let config = std::fs::read_to_string(node.machine.path("run/dbus/bus.conf")).unwrap();
    let configure = |node: &MockNode, config: &str| {
        node.machine.write("run/dbus/bus.conf", config);
        let mut reload = Command::new("dbus-send");
        reload.arg(format!("--bus=unix:path={}", node.machine.path("run/dbus/system_bus_socket").display()));
        reload.args(["--print-reply", "--dest=org.freedesktop.DBus", "/", "org.freedesktop.DBus.ReloadConfig"]);
        support::check::run(&mut reload, "").succeeded();
    };
    configure(&node, &config.replace("</policy>", r#"<deny send_destination="org.freedesktop.login1"/></policy>"#));
    add_pod(&cluster, "web", "n", json!({}));
    node.machine.write("C", "");
    cluster.apply(&repairing_policy(&[json!({"drain": {}}), json!({"reboot": {}})], json!({}), json!({})));
    let held = wait_for_repair_message(&cluster, "n", "the agent cannot do reboot");
    assert!(attempts(&held).is_empty() && !is_cordoned(&cluster.node("n")));

    configure(&node, &config);
    node.restart_agent();
    wait_eq(|| evicted(&cluster), ["web"]);
}

#[test]
fn a_repair_waits_for_the_command_of_one_that_was_cancelled() {
    let cluster = Cluster::new();
    let node = RepairedNode::new(&cluster);
    let slow = exec_step(&node.machine, "slow", "while ! test -e done; do sleep 0.1; done");
    node.fall_sick(&cluster, &[slow], json!({}));
    wait_eq(|| steps_run(&node.machine), ["slow"]);
    cluster.apply(&repairing_policy(&[], json!({"repair": null, "cordon": true}), json!({})));
    wait_for_repairs(&cluster, "n", &["Cancelled/ActionRemoved"]);

    let cure = merged(exec_step(&node.machine, "cure", "rm C"), json!({"timeoutSeconds": 2}));
    cluster.apply(&repairing_policy(&[cure], json!({"name": "other"}), json!({})));
    wait_for_repair_message(&cluster, "n", "an earlier one that still runs");
    cluster.wait_for_heartbeats("n", "C", 3);
    let waiting = repairs_of(&cluster, "n").pop().unwrap();
    assert_contains(repair_state(&waiting), "Running/Held");
    node.machine.write("done", "");
    wait_eq(|| steps_run(&node.machine), ["slow", "cure"]);
}
