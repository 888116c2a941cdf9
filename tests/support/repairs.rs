//! Nodes with a repairing agent, and a look at their repairs.
//!
//! Such an agent's host root is always a folder of the test's own. Its `exec` steps run outside that folder, and touch
//! only files in it.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use super::cluster::{Cluster, REPAIRS, agent_command};
use super::process::{Machine, Process};
use super::{flag_policy, items, merged, wait_for};

pub const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";

/// A machine in its first boot, and its Node with `fields` put in.
pub fn booted_machine(cluster: &Cluster, node: &str, fields: Value) -> Machine {
    let machine = Machine::new();
    machine.write(BOOT_ID, "boot-1");
    machine.write("/proc/uptime", "1000.0 1000.0");
    cluster.add_node_with(node, merged(json!({"status": {"nodeInfo": {"bootID": "boot-1"}}}), fields));
    machine
}

/// An agent that may do the steps in `allowed`, as in "Exec,Reboot".
pub fn repairing_agent_command(kubeconfig: &Path, node: &str, machine: &Machine, allowed: &str) -> Command {
    let mut command = agent_command(kubeconfig, node, machine);
    command.args(["--allow-exec", "--allow-repair", allowed]);
    command
}

pub fn repairing_agent(cluster: &Cluster, node: &str, machine: &Machine, allowed: &str) -> Process {
    Process::start(&mut repairing_agent_command(&cluster.kubeconfig(), node, machine, allowed))
}

/// A step that adds the line `name` to the machine's file `/steps`, and then runs `script` in the machine's root.
pub fn exec_step(machine: &Machine, name: &str, script: &str) -> Value {
    let command = json!(["sh", "-c", format!("cd \"$0\" && echo {name} >>steps && {script}"), machine.root()]);
    json!({"exec": {"command": command, "runIn": "Container"}})
}

/// The names of the [`exec_step`]s that have run, in order.
pub fn steps_run(machine: &Machine) -> Vec<String> {
    std::fs::read_to_string(machine.path("steps")).unwrap_or_default().lines().map(str::to_owned).collect()
}

/// The policy `p`: its condition `C` is True while the file `/C` exists, and its action `fix` then makes these steps. No
/// budget check is in the way. `action` and `spec` are put in.
pub fn repairing_policy(steps: &[Value], action: Value, spec: Value) -> Value {
    let when = json!({"anyOf": [{"type": "C", "status": "True"}]});
    let action = merged(json!({"name": "fix", "when": when, "repair": {"steps": steps, "verifySeconds": 1}}), action);
    let budget = json!({"maxDisrupted": "100%", "haltAbove": "100%", "minIntervalSeconds": 0});
    let base = json!({"nodeSelector": {"matchLabels": {"pool": "a"}}, "actions": [action], "budget": budget});
    flag_policy("p", "C", merged(base, spec))
}

/// The repairs of one node, the oldest first.
pub fn repairs_of(cluster: &Cluster, node: &str) -> Vec<Value> {
    let mut repairs = cluster.list(REPAIRS);
    repairs.retain(|repair| repair["spec"]["nodeName"] == node);
    repairs.sort_by_key(|repair| repair["status"]["number"].as_u64());
    repairs
}

/// "Phase/Reason".
pub fn repair_state(repair: &Value) -> String {
    format!("{}/{}", repair["status"]["phase"].as_str().unwrap(), repair["status"]["reason"].as_str().unwrap())
}

/// Waits until the node's repairs are in exactly these states, and returns the latest.
#[track_caller]
pub fn wait_for_repairs(cluster: &Cluster, node: &str, states: &[&str]) -> Value {
    let repairs =
        wait_for(|| repairs_of(cluster, node), |repairs| repairs.iter().map(repair_state).eq(states.iter().copied()));
    repairs.last().cloned().unwrap_or_default()
}

/// Waits until the latest repair of the node has `part` in its message.
#[track_caller]
pub fn wait_for_repair_message(cluster: &Cluster, node: &str, part: &str) -> Value {
    let latest = || repairs_of(cluster, node).pop().unwrap_or_default();
    wait_for(latest, |repair| repair["status"]["message"].as_str().is_some_and(|message| message.contains(part)))
}

/// "kind Result" of each attempt, or only the kind while it has no result.
pub fn attempts(repair: &Value) -> Vec<String> {
    let describe =
        |attempt: &Value| ["kind", "result"].map(|field| attempt[field].as_str().unwrap_or_default()).join(" ");
    items(&repair["status"]["attempts"]).iter().map(|attempt| describe(attempt).trim().to_owned()).collect()
}
