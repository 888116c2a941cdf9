//! Repairs, with the real controller and agent. Steps are commands that leave a trace, drains, and deletions.

mod cancels;
mod failover;
mod handover;
mod maintenance;
mod protection;
mod reboots;
mod rollout;
mod rules;
mod steps;
mod systemd;

use serde_json::{Value, json};

use crate::actions::start;
use support::cluster::Cluster;
use support::process::{Machine, Process};
use support::repairs::{booted_machine, repairing_agent, repairing_policy};

use crate::nodepulse;

/// The node `n`, with an agent that may run commands, and a controller.
struct RepairedNode {
    machine: Machine,
    agent: Process,
    controller: Process,
}

impl RepairedNode {
    fn new(cluster: &Cluster) -> Self {
        let machine = booted_machine(cluster, "n", json!({}));
        Self { agent: repairing_agent(cluster, "n", &machine, "Exec"), controller: start(cluster), machine }
    }

    /// Applies a [`repairing_policy`], and makes the node sick once it has been seen healthy.
    fn fall_sick(&self, cluster: &Cluster, steps: &[Value], action: Value) {
        cluster.apply(&repairing_policy(steps, action, json!({})));
        cluster.wait_for_state("n", "C", "False/ProbesPassing");
        self.machine.write("C", "");
    }
}

fn name_of(repair: &Value) -> &str {
    repair["metadata"]["name"].as_str().unwrap()
}
