//! A repair's way through its steps, to success, to failure, and to its limit.

use serde_json::json;

use super::{RepairedNode, name_of, nodepulse};
use crate::actions::{TAINT, is_cordoned, start, taints, wait_for_release};
use crate::drain::{evicted, finish};
use support::cluster::{Cluster, POLICIES};
use support::pods::{add_disruption_budget, add_pod};
use support::repairs::*;
use support::{assert_contains, condition_of, flag_policy, flag_probe, merged, state_of, wait_eq, wait_until};

#[test]
fn it_escalates_through_a_drain_to_the_step_that_cures_and_then_releases_the_node() {
    let cluster = Cluster::new();
    let node = RepairedNode::new(&cluster);
    add_pod(&cluster, "workload", "n", json!({}));
    let weak = merged(exec_step(&node.machine, "weak", "echo no luck; false"), json!({"maxAttempts": 2}));
    let steps = [
        weak,
        json!({"drain": {}}),
        exec_step(&node.machine, "strong", "rm C"),
        exec_step(&node.machine, "never", ":"),
    ];
    node.fall_sick(&cluster, &steps, json!({"taint": {"key": TAINT, "effect": "NoSchedule"}}));

    wait_eq(|| evicted(&cluster), ["workload"]);
    let fenced = cluster.node("n");
    assert!(is_cordoned(&fenced) && taints(&fenced).contains(&TAINT.into()));
    for key in ["cluster-autoscaler.kubernetes.io/scale-down-disabled", "karpenter.sh/do-not-disrupt"] {
        assert_eq!(fenced["metadata"]["annotations"][key], "true");
    }
    let listed = cluster.kubectl(&["get", "nrep"], "").succeeded();
    assert_contains(listed.split_whitespace().collect::<Vec<_>>().join(" "), "n p fix 2/4 drain Running");
    wait_eq(|| node.controller.metric(r#"active_repairs{policy="p",action="fix",phase="Running"}"#), 1.0);
    assert_eq!(steps_run(&node.machine), ["weak", "weak"]);
    finish(&cluster, "workload");

    cluster.kubectl(&["wait", "--for=condition=Succeeded", "nrep", "--all", "--timeout=90s"], "").succeeded();
    let repair = wait_for_repairs(&cluster, "n", &["Succeeded/Verified"]);
    assert_eq!(attempts(&repair), ["exec Failed", "exec Failed", "drain Completed", "exec Completed"]);
    assert_eq!(repair["status"]["attempts"][0]["output"], "exit code 1: no luck");
    assert_eq!(repair["spec"]["trigger"][0]["reason"], "FlagFailed");
    let released = wait_for_release(&cluster, "n");
    assert!(!is_cordoned(&released) && !taints(&released).contains(&TAINT.into()));
    assert!(released["metadata"]["annotations"]["karpenter.sh/do-not-disrupt"].is_null());
    assert_eq!(steps_run(&node.machine), ["weak", "weak", "strong"]);
    for event in
        ["Warning RepairStarted", "Warning RepairStepFailed", "Normal RepairStepStarted", "Normal RepairSucceeded"]
    {
        wait_until(|| cluster.events("n").iter().any(|found| found.starts_with(event)));
    }
    wait_eq(|| node.controller.metric(r#"repairs_ended_total{policy="p",action="fix",phase="Succeeded"}"#), 1.0);
    assert_contains(nodepulse(&cluster, &["status", "--node", "n"]).succeeded(), "Succeeded at step 3/4 exec");

    // The agent's annotation goes with the last step that is its to do.
    cluster.delete(&format!("{POLICIES}/p"));
    wait_until(|| cluster.node("n")["metadata"]["annotations"]["nodepulse.io/repair"].is_null());
}

#[test]
fn a_fault_that_returns_resumes_at_the_next_step_and_stops_at_the_limit_until_an_ack() {
    let cluster = Cluster::new();
    let node = RepairedNode::new(&cluster);
    let steps =
        [exec_step(&node.machine, "mild", "rm C"), json!({"drain": {}}), exec_step(&node.machine, "harsh", "rm C")];
    node.fall_sick(&cluster, &steps, json!({"repair": {"limit": {"count": 3}}}));
    let mut states = Vec::new();
    for expected in
        [&["exec Completed"][..], &["drain Completed", "exec Completed"], &["drain Completed", "exec Completed"]]
    {
        states.push("Succeeded/Verified");
        assert_eq!(attempts(&wait_for_repairs(&cluster, "n", &states)), expected);
        wait_for_release(&cluster, "n");
        node.machine.write("C", "");
    }
    states.push("Failed/LimitReached");
    let stopped = wait_for_repairs(&cluster, "n", &states);
    wait_until(|| is_cordoned(&cluster.node("n")));
    wait_eq(|| node.controller.metric(r#"active_repairs{policy="p",action="fix",phase="Failed"}"#), 1.0);
    cluster.wait_for_heartbeats("n", "C", 2);
    assert_eq!(steps_run(&node.machine), ["mild", "harsh", "harsh"]);

    let history = cluster.record();
    assert_eq!(nodepulse(&cluster, &["ack", name_of(&stopped)]).succeeded(), "node/n acknowledged\n");
    wait_eq(|| steps_run(&node.machine), ["mild", "harsh", "harsh", "mild"]);
    wait_for_release(&cluster, "n");
    assert_eq!(history.changes(&cluster, "n", is_cordoned), [true, false]);
}

#[test]
fn a_step_that_brings_a_new_problem_has_failed_until_the_node_recovers() {
    let cluster = Cluster::new();
    let node = RepairedNode::new(&cluster);
    cluster.apply(&flag_policy("other", "D", json!({})));
    cluster.wait_for_state("n", "D", "False/ProbesPassing");
    let step = merged(exec_step(&node.machine, "swap", "mv C D"), json!({"timeoutSeconds": 6}));
    node.fall_sick(&cluster, &[json!({"drain": {}}), step], json!({}));
    let failed = wait_for_repairs(&cluster, "n", &["Failed/NotCured"]);
    assert_contains(failed["status"]["message"].as_str().unwrap(), "the new problem D");
    assert!(is_cordoned(&cluster.node("n")));
    assert_contains(nodepulse(&cluster, &["status", "--node", "n"]).succeeded(), "until `nodepulse ack n`");
    node.machine.remove("D");
    assert!(!is_cordoned(&wait_for_release(&cluster, "n")));
    wait_for_repair_message(&cluster, "n", "released, since the node has recovered");
}

#[test]
fn a_completed_step_clears_the_latch_that_triggered_it() {
    let cluster = Cluster::new();
    let node = RepairedNode::new(&cluster);
    node.machine.write("app.log", "");
    let probes = json!([{"name": "flag", "log": {"source": "File", "path": "/app.log", "pattern": "^stuck"}}]);
    cluster.apply(&repairing_policy(&[exec_step(&node.machine, "kick", ":")], json!({}), json!({"probes": probes})));
    cluster.wait_for_state("n", "C", "False/ProbesPassing");
    std::fs::write(node.machine.path("app.log"), "stuck\n").unwrap();
    wait_for_repairs(&cluster, "n", &["Succeeded/Verified"]);
    assert_eq!(steps_run(&node.machine), ["kick"]);
}

#[test]
fn no_drain_starts_for_a_step_that_the_agent_may_not_do() {
    let cluster = Cluster::new();
    let machine = booted_machine(&cluster, "n", json!({}));
    add_pod(&cluster, "workload", "n", json!({}));
    let (_agent, _controller, history) = (cluster.agent("n", &machine), start(&cluster), cluster.record());
    machine.write("C", "");
    cluster.apply(&repairing_policy(&[json!({"drain": {}}), json!({"reboot": {}})], json!({}), json!({})));
    let failed = wait_for_repairs(&cluster, "n", &["Failed/StepNotPossible"]);
    assert_contains(failed["status"]["message"].as_str().unwrap(), "add Reboot to the chart value agent.allowRepair");
    assert!(attempts(&failed).is_empty() && evicted(&cluster).is_empty());
    assert_eq!(history.changes(&cluster, "n", is_cordoned), [false]);
    assert_eq!(cluster.audited("watch", &["noderepairs", "labelSelector"]).len(), 0);
}

#[test]
fn a_drain_that_times_out_fails_the_repair_unless_it_says_to_continue() {
    for (on_timeout, state, run) in
        [("Fail", "Failed/DrainTimedOut", &[][..]), ("Continue", "Succeeded/Verified", &["cure"])]
    {
        let cluster = Cluster::new();
        let node = RepairedNode::new(&cluster);
        add_disruption_budget(&cluster, "quorum", "guarded");
        add_pod(&cluster, "guarded", "n", json!({}));
        let drain = json!({"drain": {"timeoutSeconds": 1, "onTimeout": on_timeout}});
        node.fall_sick(&cluster, &[drain, exec_step(&node.machine, "cure", "rm C")], json!({}));
        let repair = wait_for_repairs(&cluster, "n", &[state]);
        assert_contains(repair["status"]["attempts"][0]["output"].as_str().unwrap(), "budget quorum");
        assert_eq!(steps_run(&node.machine), run);
    }
}

#[test]
fn a_repairs_drain_waits_for_the_named_pods_and_leaves_the_controller() {
    let cluster = Cluster::new();
    let node = RepairedNode::new(&cluster);
    let labels = json!({"app.kubernetes.io/name": "nodepulse", "app.kubernetes.io/component": "controller"});
    add_pod(&cluster, "controller", "n", json!({"metadata": {"labels": labels}}));
    for pod in ["job", "workload"] {
        add_pod(&cluster, pod, "n", json!({}));
    }
    let drain = json!({"drain": {"waitFor": {"matchLabels": {"app": "job"}}}});
    node.fall_sick(&cluster, &[drain, exec_step(&node.machine, "cure", "rm C")], json!({}));
    wait_for_repair_message(&cluster, "n", "default/job: the drain waits for it to end by itself");
    assert!(evicted(&cluster).is_empty());
    finish(&cluster, "job");
    wait_eq(|| evicted(&cluster), ["workload"]);
    finish(&cluster, "workload");
    wait_for_repairs(&cluster, "n", &["Succeeded/Verified"]);
    assert!(evicted(&cluster).is_empty());
}

#[test]
fn an_agent_that_dies_after_its_step_verifies_nothing_and_escalates_nothing() {
    let cluster = Cluster::new();
    let mut node = RepairedNode::new(&cluster);
    let cure = merged(exec_step(&node.machine, "cure", "rm C"), json!({"timeoutSeconds": 8}));
    let steps = [cure, exec_step(&node.machine, "never", ":")];
    node.machine.write("C", "");
    cluster.apply(&repairing_policy(&steps, json!({"repair": {"verifySeconds": 4}}), json!({"staleAfterSeconds": 8})));
    wait_for_repair_message(&cluster, "n", "must stay healthy");
    node.agent.kill();
    assert_eq!(attempts(&wait_for_repairs(&cluster, "n", &["Failed/NoEvidence"])), ["exec Completed"]);
}

#[test]
fn verification_waits_for_no_period_and_its_early_runs_raise_no_problem() {
    let cluster = Cluster::new();
    let node = RepairedNode::new(&cluster);
    let hourly = |name, file, threshold| {
        merged(flag_probe(name, file), json!({"periodSeconds": 3600, "failureThreshold": threshold}))
    };
    // It fails from the start, and counts its runs. Two of them would make its condition True.
    let counting = json!({
        "name": "other", "periodSeconds": 3600, "timeoutSeconds": 30, "failureThreshold": 2,
        "exec": exec_step(&node.machine, "probed", "false")["exec"],
    });
    let conditions = [("C", "flag"), ("Other", "other")]
        .map(|(type_, probe)| json!({"type": type_, "trueWhen": "Failing", "probes": [probe]}));
    let spec = json!({
        "heartbeatSeconds": 3600, "staleAfterSeconds": 10800,
        "probes": [hourly("flag", "C", 1), counting], "conditions": conditions,
    });
    node.machine.write("C", "");
    cluster.apply(&repairing_policy(&[exec_step(&node.machine, "slow-cure", "true")], json!({}), spec));

    wait_for_repair_message(&cluster, "n", "the trigger still holds");
    wait_until(|| steps_run(&node.machine).iter().filter(|line| *line == "probed").count() >= 5);
    std::fs::remove_file(node.machine.path("C")).unwrap();
    wait_for_repairs(&cluster, "n", &["Succeeded/Verified"]);
    assert_eq!(state_of(&condition_of(&cluster.node("n"), "Other")), "Unknown/Pending");
}
