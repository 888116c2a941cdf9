//! Reboots that do not cure, that are cancelled under way, and that a command makes.

use serde_json::{Value, json};

use super::nodepulse;
use crate::actions::{is_cordoned, start, wait_for_release};
use support::check::run;
use support::cluster::{Cluster, REPAIRS};
use support::container::{Container, NO_CAPABILITIES, PRIVILEGED};
use support::mock_node::MockNode;
use support::prerequisites::has_program;
use support::repairs::*;
use support::{assert_contains, wait_eq, wait_until};

fn drain_and_reboot() -> [Value; 2] {
    [json!({"drain": {}}), json!({"reboot": {}})]
}

fn sick_node(cluster: &Cluster, name: &str) -> MockNode {
    let node = MockNode::new(cluster, &cluster.kubeconfig(), name, json!({}));
    node.machine.write("C", "");
    node
}

#[test]
fn a_fault_that_returns_after_every_reboot_stops_at_the_limit_until_an_ack() {
    if !has_program("dbus-daemon") {
        return;
    }
    let cluster = Cluster::new();
    let (mut node, controller) = (sick_node(&cluster, "n"), start(&cluster));
    let failed = || controller.metric(r#"active_repairs{policy="p",action="fix",phase="Failed"}"#);
    cluster.apply(&repairing_policy(&drain_and_reboot(), json!({}), json!({})));
    let mut states = Vec::new();
    for _ in 0..2 {
        wait_until(|| node.is_due_to_reboot());
        node.reboot(&cluster, "C");
        states.push("Succeeded/Verified");
        wait_for_repairs(&cluster, "n", &states);
        node.machine.write("C", "");
    }
    states.push("Failed/LimitReached");
    wait_for_repairs(&cluster, "n", &states);
    wait_eq(failed, 1.0);
    wait_until(|| is_cordoned(&cluster.node("n")));

    // Not even a reboot by hand, after which the node looks healthy, lets it go.
    let history = cluster.record();
    node.reboot(&cluster, "C");
    cluster.wait_for_state("n", "C", "False/ProbesPassing");
    cluster.wait_for_heartbeats("n", "C", 3);
    node.machine.write("C", "");
    cluster.wait_for_state("n", "C", "True/FlagFailed");
    assert_eq!((node.reboot_calls(), failed()), (2, 1.0));
    assert_eq!(history.changes(&cluster, "n", is_cordoned), [true]);

    nodepulse(&cluster, &["ack", "n"]).succeeded();
    wait_eq(|| node.reboot_calls(), 3);
    wait_eq(failed, 0.0);
}

#[test]
fn a_repair_that_is_cancelled_during_its_reboot_keeps_its_slot_until_the_node_is_back() {
    if !has_program("dbus-daemon") {
        return;
    }
    for cancel in ["uncordon a", "annotate node a nodepulse.io/exempt=p", "delete nrep --all"] {
        let cluster = Cluster::new();
        let (mut first, controller) = (sick_node(&cluster, "a"), start(&cluster));
        cluster.apply(&repairing_policy(&drain_and_reboot(), json!({}), json!({"budget": {"maxDisrupted": 1}})));
        wait_until(|| first.is_due_to_reboot());
        let second = sick_node(&cluster, "b");
        wait_eq(|| controller.metric("withheld_nodes"), 1.0);

        cluster.kubectl(&cancel.split(' ').collect::<Vec<_>>(), "").succeeded();
        wait_until(|| !is_cordoned(&cluster.node("a")));
        first.go_down(&cluster);
        cluster.wait_for_heartbeats("b", "C", 1);
        first.machine.remove("C");
        first.come_up(&cluster);
        cluster.wait_for_state("a", "C", "False/ProbesPassing");
        cluster.wait_for_heartbeats("b", "C", 1);
        assert!(cluster.list(REPAIRS).iter().all(|repair| repair["status"]["phase"] == "Cancelled"), "{cancel}");
        assert!(controller.metric("disrupted_nodes") > 0.0, "{cancel}");

        cluster.set_condition("a", "Ready", "True");
        wait_until(|| second.is_due_to_reboot());
        assert_eq!(first.reboot_calls(), 1);
    }
}

#[test]
fn a_reboot_by_command_needs_a_privileged_agent() {
    let Some(mut container) = Container::new(&[]) else { return };
    let cluster = Cluster::new();
    cluster.add_node_with("n", json!({"status": {"nodeInfo": {"bootID": container.boot()}}}));
    let _processes = (container.agent(&cluster.kubeconfig(), "n", "Reboot", NO_CAPABILITIES), start(&cluster));
    container.machine.write("C", "");
    let steps = [json!({"drain": {}}), json!({"reboot": {"command": ["true"]}})];
    cluster.apply(&repairing_policy(&steps, json!({}), json!({})));
    let refused = wait_for_repairs(&cluster, "n", &["Failed/StepNotPossible"]);
    assert_contains(refused["status"]["message"].as_str().unwrap(), "agent.privileged=true");
}

#[test]
fn a_reboot_by_command_may_fail_or_be_killed_by_the_shutdown_that_it_starts() {
    let Some(mut container) = Container::new(&[]) else { return };
    let cluster = Cluster::new();
    cluster.add_node_with("n", json!({"status": {"nodeInfo": {"bootID": container.boot()}}}));
    let agent = |container: &Container| container.agent(&cluster.kubeconfig(), "n", "Reboot", PRIVILEGED);
    let _processes = (agent(&container), start(&cluster));
    container.machine.write("C", "");
    let step = |script| json!({"reboot": {"command": ["sh", "-c", script], "withoutDrain": true}});
    let steps = [step("echo no watchdog; exit 1"), step("echo killed >>/steps; kill $$"), step("echo never >>/steps")];
    cluster.apply(&repairing_policy(&steps, json!({}), json!({})));
    wait_until(|| !steps_run(&container.machine).is_empty());
    cluster.wait_for_heartbeats("n", "C", 2);
    let repair = wait_for_repair_message(&cluster, "n", "reboot is under way");
    assert_eq!(attempts(&repair), ["reboot Failed", "reboot"]);
    assert_eq!(repair["status"]["attempts"][0]["output"], "exit code 1: no watchdog");

    // The shutdown that killed the command now comes to its end.
    run(container.command("setsid").args(["--fork", "systemctl", "reboot"]), "").succeeded();
    container.wait_for_reboot();
    container.machine.remove("C");
    cluster.patch_node("n", &json!({"status": {"nodeInfo": {"bootID": container.boot()}}}));
    let _agent = agent(&container);
    let repair = wait_for_repairs(&cluster, "n", &["Succeeded/Verified"]);
    assert_eq!(attempts(&repair), ["reboot Failed", "reboot Completed"]);
    wait_for_release(&cluster, "n");
    assert_eq!(steps_run(&container.machine), ["killed"]);
}
