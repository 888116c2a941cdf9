//! The nodes of a random run that are repaired: by a command that fails, a drain, and a reboot that cures.
//!
//! They share the controllers of the [`Rig`](crate::rig::Rig), and so every fault of those. The rules here hold whatever
//! the timing. Those that depend on it are the simulation's, in `src/simulation/tests/repairs/checker`.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;

use chrono::{TimeDelta, Utc};
use serde_json::{Value, json};

use crate::checker::ACTIONS;
use support::check::{Finished, run};
use support::cluster::{Cluster, History, REPAIRS};
use support::mock_node::MockNode;
use support::proxy::Proxy;
use support::repairs::{exec_step, repair_state, repairing_policy, steps_run};
use support::{binary, condition_of, items, merged, state_of, wait_eq, wait_until};

pub const POOL_SIZE: usize = 2;
const POLICY: &str = "repair";

/// What keeps repairs from starting, for a whole round.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hold {
    ClosedWindow,
    Silence,
}

pub struct RepairPool<'a> {
    cluster: &'a Cluster,
    pub nodes: Vec<MockNode>,
    pub proxies: Vec<Proxy>,
    /// The last version seen of each repair, by UID. The controller deletes old ones.
    repairs: BTreeMap<String, Value>,
    /// With the number of repairs that there were at its start.
    hold: Option<(Hold, usize)>,
}

impl<'a> RepairPool<'a> {
    pub fn new(cluster: &'a Cluster) -> Self {
        let proxies: Vec<_> = (0..POOL_SIZE).map(|_| Proxy::start(cluster)).collect();
        let labels = json!({"metadata": {"labels": {"pool": "b"}}});
        let node = |(index, proxy): (usize, &Proxy)| {
            MockNode::new(cluster, proxy.kubeconfig(), &format!("r{index}"), labels.clone())
        };
        let nodes = proxies.iter().enumerate().map(node).collect();
        let pool = Self { cluster, nodes, proxies, repairs: BTreeMap::new(), hold: None };
        pool.apply_policy(true);
        pool
    }

    fn apply_policy(&self, window_is_open: bool) {
        // All nodes leave their trace in the first one's folder.
        let command = exec_step(&self.nodes[0].machine, "$(NODE_NAME)", "false");
        // An agent that is killed just before it calls logind never repeats that, and only the timeout ends the step.
        let steps = [command, json!({"drain": {}}), json!({"reboot": {}, "timeoutSeconds": 45})];
        let hours = if window_is_open { [-1, 8] } else { [8, 9] };
        let [start, end] = hours.map(|hours| (Utc::now() + TimeDelta::hours(hours)).format("%H:%M").to_string());
        let action = json!({
            "maintenanceWindows": [{"start": start, "end": end}], "repair": {"limit": {"count": 10, "withinSeconds": 1}},
        });
        let spec = json!({"nodeSelector": {"matchLabels": {"pool": "b"}}, "budget": {"maxDisrupted": 1}});
        self.cluster.apply(&merged(repairing_policy(&steps, action, spec), json!({"metadata": {"name": POLICY}})));
        wait_until(|| {
            let policy = self.cluster.policy(POLICY);
            policy["status"]["observedGeneration"] == policy["metadata"]["generation"]
        });
    }

    fn try_nodepulse(&self, arguments: &[&str]) -> Finished {
        run(Command::new(binary()).args(arguments).env("KUBECONFIG", self.cluster.kubeconfig()), "")
    }

    fn nodepulse(&self, arguments: &[&str]) {
        self.try_nodepulse(arguments).succeeded();
    }

    pub fn make_sick(&self, node: usize) {
        self.nodes[node].machine.write("C", "");
    }

    /// Makes every node sick under a hold, which lasts until [`RepairPool::settle`]. The pool must be settled.
    pub fn hold(&mut self, hold: Hold) {
        match hold {
            Hold::ClosedWindow => self.apply_policy(false),
            Hold::Silence => {
                self.nodes.iter().for_each(|node| self.nodepulse(&["silence", &node.name, POLICY, "--for", "1h"]))
            }
        }
        self.hold = Some((hold, self.repairs.len()));
        (0..POOL_SIZE).for_each(|node| self.make_sick(node));
    }

    /// Reboots each machine whose logind was asked to, and notes the repairs.
    pub fn play_machines(&mut self) {
        for node in self.nodes.iter_mut().filter(|node| node.is_due_to_reboot()) {
            assert_eq!(node.reboot_calls(), node.boot, "{} was told twice to reboot in one boot", node.name);
            assert_eq!(self.cluster.node(&node.name)["spec"]["unschedulable"], true, "a reboot follows its drain");
            assert!(node.machine.path("C").exists(), "{} is rebooted while it is healthy", node.name);
            node.reboot(self.cluster, "C");
        }
        let repairs = self.cluster.list(REPAIRS).into_iter();
        self.repairs.extend(repairs.map(|repair| (repair["metadata"]["uid"].to_string(), repair)));
    }

    /// Ends the faults and the hold, and waits until every node is repaired and released.
    pub fn settle(&mut self) {
        self.proxies.iter().for_each(Proxy::mend);
        if let Some((hold, repairs_before)) = self.hold.take() {
            self.nodes.iter().for_each(|node| _ = self.cluster.wait_for_state(&node.name, "C", "True/FlagFailed"));
            self.cluster.wait_for_renewals(1);
            self.play_machines();
            assert_eq!(self.repairs.len(), repairs_before, "a repair started despite {hold:?}");
            match hold {
                Hold::ClosedWindow => self.apply_policy(true),
                Hold::Silence => {
                    self.nodes.iter().for_each(|node| self.nodepulse(&["silence", &node.name, POLICY, "--remove"]))
                }
            }
        }
        wait_eq(|| self.discrepancies(), Vec::<String>::new());
    }

    fn discrepancies(&mut self) -> Vec<String> {
        self.play_machines();
        let mut found = Vec::new();
        for repair in self.cluster.list(REPAIRS) {
            let status = &repair["status"];
            if status["waitsForAck"] == true {
                let ack = self.try_nodepulse(&["ack", repair["metadata"]["name"].as_str().unwrap()]);
                // The controller may have taken in an earlier ack since the list.
                assert!(ack.code == 0 || ack.stderr.contains("does not wait for an acknowledgement"), "{ack:?}");
            } else if status["phase"] != "Running" {
                continue;
            }
            // A node that falls sick again after its reboot would keep its repair waiting for the step's whole timeout.
            let node = self.nodes.iter().find(|node| repair["spec"]["nodeName"] == node.name).unwrap();
            let is_uncured =
                status["step"] == "3/3 reboot" && status["message"].to_string().contains("trigger still holds");
            let is_seen = || condition_of(&self.cluster.node(&node.name), "C")["status"] == "True";
            if is_uncured && node.machine.path("C").exists() && is_seen() {
                node.machine.remove("C");
            }
            found.push(status.to_string());
        }
        for MockNode { name, machine, .. } in &self.nodes {
            let node = self.cluster.node(name);
            let is_healthy =
                !machine.path("C").exists() && state_of(&condition_of(&node, "C")) == "False/ProbesPassing";
            let record = &node["metadata"]["annotations"][ACTIONS];
            if !is_healthy || !record.is_null() || node["spec"]["unschedulable"] == true {
                found.push(format!("{name} has {}, {record} and {}", node["spec"], condition_of(&node, "C")));
            }
        }
        found
    }

    /// Holds the settled pool's history to the rules. Returns what it covered.
    pub fn check(&self, history: &History) -> BTreeMap<String, usize> {
        let mut cordoned = BTreeSet::new();
        for node in history.versions(self.cluster).iter().filter(|node| node["metadata"]["labels"]["pool"] == "b") {
            let name = node["metadata"]["name"].to_string();
            _ = if node["spec"]["unschedulable"] == true { cordoned.insert(name) } else { cordoned.remove(&name) };
            assert!(cordoned.len() <= 1, "the budget is exceeded by {node}");
        }
        let (commands, mut covered) = (steps_run(&self.nodes[0].machine), BTreeMap::new());
        for node in &self.nodes {
            let repairs = self.repairs.values().filter(|repair| repair["spec"]["nodeName"] == node.name);
            let attempts: Vec<_> = repairs.flat_map(|repair| items(&repair["status"]["attempts"])).collect();
            let commands = commands.iter().filter(|name| **name == node.name).count();
            for (kind, ran) in [("exec", commands), ("reboot", node.reboot_calls())] {
                let ordered = attempts.iter().filter(|attempt| attempt["kind"] == kind).count();
                assert!(ran <= ordered, "{}: {ran} of {kind} ran, and {ordered} were ordered", node.name);
                *covered.entry(kind.to_owned()).or_default() += ran;
            }
        }
        self.repairs.values().for_each(|repair| *covered.entry(repair_state(repair)).or_default() += 1);
        covered
    }
}
