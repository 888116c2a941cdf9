//! Repairs that are stopped half-way. Each node is named after the state of its repair.

use std::collections::BTreeSet;

use regex::Regex;
use serde_json::{Value, json};

use super::fleet::Machines;
use super::version::Version;
use support::cluster::Cluster;
use support::pods::{add_disruption_budget, add_pod};
use support::process::Process;
use support::repairs::{booted_machine, wait_for_repair_message};
use support::{policy, wait_for, wait_until};

/// The controller, and an agent for each machine.
pub fn start(version: &Version, cluster: &Cluster, machines: &Machines) -> Vec<Process> {
    let agents = machines.iter().map(|(node, machine)| {
        let mut agent = version.agent(&cluster.kubeconfig(), node, machine);
        Process::start(agent.args(["--allow-exec", "--allow-repair", "Exec"]))
    });
    agents.chain([Process::start(&mut version.controller(&cluster.kubeconfig()))]).collect()
}

pub fn add_guarded_pod(cluster: &Cluster) {
    add_disruption_budget(cluster, "quorum", "guarded");
    add_pod(cluster, "guarded", "draining", json!({}));
}

/// The metrics about repairs, each with the names of its labels.
pub fn metrics(processes: &[Process]) -> Value {
    let text: String = processes.iter().map(|process| process.get("/metrics").1).collect();
    let values = Regex::new(r#"="[^"]*"| \S+$"#).unwrap();
    let lines = text.lines().filter(|line| !line.starts_with('#')).map(|line| values.replace_all(line, ""));
    json!(lines.filter(|series| series.contains("repair")).collect::<BTreeSet<_>>())
}

/// Also returns the [`metrics`] at the end.
pub fn build(version: &Version, cluster: &Cluster) -> (Machines, Value) {
    let exec = |command: &[&str]| json!({"exec": {"command": command, "runIn": "Container"}});
    let roles = [
        ("draining", json!([{"drain": {}}, exec(&["true"])]), "budget quorum"),
        ("executing", json!([exec(&["sleep", "60"]), exec(&["true"])]), "exec is under way"),
        ("verifying", json!([exec(&["true"])]), "not cured yet"),
        ("failed", json!([exec(&["false"])]), "has not cured the node"),
        ("deleted", json!([{"deleteNode": {"withoutDrain": true}}]), "no new Node"),
    ];
    let (mut machines, mut actions) = (Machines::new(), Vec::<Value>::new());
    for (node, steps, _) in &roles {
        let metadata = json!({"labels": {"role": node}, "finalizers": Vec::from_iter((*node == "deleted").then_some("karpenter.sh/termination"))});
        machines.insert((*node).into(), booted_machine(cluster, node, json!({"metadata": metadata})));
        cluster.set_condition(node, "C", "True");
        actions.push(json!({
            "name": node, "nodeSelector": {"matchLabels": {"role": node}}, "cordon": true,
            "when": {"anyOf": [{"type": "C", "status": "True"}]}, "repair": {"steps": steps, "verifySeconds": 1},
        }));
    }
    machines.remove("deleted");
    add_guarded_pod(cluster);
    let budget = json!({"maxDisrupted": "100%", "haltAbove": "100%", "minIntervalSeconds": 0});
    cluster.apply(&policy(
        "p",
        json!({"nodeSelector": {"matchLabels": {"pool": "a"}}, "actions": actions, "budget": budget}),
    ));
    let mut processes = start(version, cluster, &machines);
    wait_until(|| cluster.node("deleted")["metadata"]["deletionTimestamp"].is_string());
    cluster.patch_node("deleted", &json!({"metadata": {"finalizers": null}}));
    for (node, _, message) in roles {
        wait_for_repair_message(cluster, node, message);
    }
    wait_until(|| machines["executing"].state_dir().join("executing.repairs.json").exists());
    let served = wait_for(|| metrics(&processes), |found| found.to_string().contains("active_repairs"));
    processes.iter_mut().rev().for_each(Process::kill);
    (machines, served)
}
