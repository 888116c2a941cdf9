//! A cluster whose Nodes between them use every field of both annotations, under `inputs/policies.yaml`.
//!
//! | Node | state |
//! |---|---|
//! | `healthy` | Its start-up taint was removed. |
//! | `latched` | Two log probes have latched, one on a line with "; ". It has every effect but a cordon. |
//! | `inherited` | Its latch outlived the state file, a person removed its taint, and its kubelet reports an older boot. |
//! | `recovered` | Its fault is over, and its cordon waits for `nodepulse ack`. |
//! | `draining` | Its drain is held by a PodDisruptionBudget. |
//! | `drained` | Its drain is done. It has no agent. |
//! | `timed-out` | Its drain timed out, and the policy was then paused. It has no agent. |

use std::collections::BTreeMap;
use std::fs;

use serde_json::{Value, json};

use super::version::Version;
use super::{input, name_of};
use support::cluster::{Cluster, History, NODES};
use support::logs::{BOOT_ID, append, kernel_says};
use support::pods::{add_disruption_budget, add_pod};
use support::process::{Machine, Process};
use support::{items, merged, wait_eq, wait_for, wait_until};

pub const CONDITIONS: &str = "nodepulse.io/conditions";
pub const ACTIONS: &str = "nodepulse.io/actions";
pub const APP_LOG: &str = "/var/log/app.log";
pub const KERNEL_LOG: &str = "/dev/kmsg";
/// The name of the Pod on `draining`, and of the PodDisruptionBudget that holds it.
pub const GUARDED: &str = "guarded";
const FLAG: &str = "/etc/maintenance";
const HEALTHY: &str = "False/ProbesPassing";

/// By Node name, for the Nodes that have an agent.
pub type Machines = BTreeMap<String, Machine>;

/// With empty logs, and a boot ID and uptime of its own, so that what an agent stores holds on any host.
pub fn new_machine(node: &str) -> Machine {
    let machine = Machine::new();
    machine.write(BOOT_ID, format!("{}\n", boot_id(node)));
    // The kernel's and the journal's records are dated by the real monotonic clock, and do not count if that puts them
    // before the boot. Ten years is longer than any host has been up.
    machine.write("/proc/uptime", "315360000.00 0.00\n");
    machine.write(APP_LOG, "");
    kernel_says(&machine, 0, "booted");
    machine
}

pub fn boot_id(node: &str) -> String {
    format!("00000000-0000-4000-8000-{:012x}", node.bytes().map(u64::from).sum::<u64>())
}

/// One of the two annotations, parsed; null if the Node lacks it.
pub fn annotation(node: &Value, key: &str) -> Value {
    node["metadata"]["annotations"][key].as_str().map_or(Value::Null, |text| serde_json::from_str(text).unwrap())
}

pub fn add_guarded_pod(cluster: &Cluster) {
    add_pod(cluster, GUARDED, "draining", json!({}));
    add_disruption_budget(cluster, GUARDED, GUARDED);
}

/// The agents and the controller of one version.
pub struct Installation {
    pub agents: BTreeMap<String, Process>,
    pub controller: Process,
}

impl Installation {
    pub fn start(version: &Version, cluster: &Cluster, machines: &Machines) -> Self {
        let agent = |node, machine| Process::start(&mut version.agent(&cluster.kubeconfig(), node, machine));
        Self {
            agents: machines.iter().map(|(node, machine)| (node.clone(), agent(node, machine))).collect(),
            controller: Process::start(&mut version.controller(&cluster.kubeconfig())),
        }
    }

    /// With SIGTERM, as the kubelet does.
    pub fn stop(&mut self) {
        for process in self.agents.values_mut().chain([&mut self.controller]) {
            assert!(process.terminate().success());
        }
    }

    /// Waits until the controller leads and has tried the blocked eviction `evictions` times, 5 seconds apart, and
    /// every agent has sent heartbeats for each of its conditions.
    pub fn wait_until_working(&self, cluster: &Cluster, evictions: u8) {
        wait_eq(|| self.controller.metric("leader"), 1.0);
        wait_until(|| self.controller.metric(r#"evictions_total{outcome="blocked"}"#) >= evictions.into());
        let heartbeats = || -> Vec<Value> {
            let nodes = cluster.list(NODES).into_iter().filter(|node| self.agents.contains_key(name_of(node)));
            let conditions = nodes.flat_map(|node| items(&node["status"]["conditions"]).to_vec());
            conditions
                .filter(|found| found["type"] != "Ready")
                .map(|found| found["lastHeartbeatTime"].clone())
                .collect()
        };
        let before = heartbeats();
        wait_for(heartbeats, |now| now.iter().zip(&before).all(|(now, before)| now != before));
    }
}

/// Has `version` bring the cluster into the state in the table above, and leaves it running.
pub fn build(version: &Version, cluster: &Cluster) -> (Machines, Installation) {
    let machines: Machines = ["healthy", "latched", "inherited", "recovered", "draining"]
        .map(|node| (node.into(), new_machine(node)))
        .into();
    add_objects(cluster);
    let mut installation = Installation::start(version, cluster, &machines);
    for node in machines.keys() {
        cluster.wait_for_state(node, "LogProblem", HEALTHY);
        cluster.wait_for_state(node, "Maintenance", HEALTHY);
    }
    let wait_for_action = |node: &str, pointer: &str| {
        let look = || annotation(&cluster.node(node), ACTIONS).pointer(pointer).cloned();
        wait_for(look, Option::is_some)
    };
    let wait_for_drain = |node: &str, policy: &str, state: &str| {
        wait_eq(
            || annotation(&cluster.node(node), ACTIONS)["policies"][policy]["drain"]["drain"]["state"].take(),
            state,
        )
    };

    append(&machines["latched"], APP_LOG, "fault on sda; retrying; kernel: gave up\n");
    wait_for_action("latched", "/policies/logs/quarantine");
    kernel_says(&machines["latched"], 1, "fault in a driver");
    append(&machines["inherited"], APP_LOG, "fault on sdb\n");
    machines["recovered"].write(FLAG, "");
    machines["draining"].write(FLAG, "");
    cluster.set_condition("drained", "Retired", "True");
    cluster.set_condition("timed-out", "Retired", "True");

    wait_for_action("inherited", "/policies/logs/quarantine");
    cluster.patch_node("inherited", &json!({"spec": {"taints": null}}));
    assert!(installation.agents.get_mut("inherited").unwrap().terminate().success());
    fs::remove_dir_all(machines["inherited"].state_dir()).unwrap();
    let restarted = Process::start(&mut version.agent(&cluster.kubeconfig(), "inherited", &machines["inherited"]));
    installation.agents.insert("inherited".into(), restarted);
    wait_for_action("inherited", "/policies/logs/quarantine/lifted");

    wait_for_action("recovered", "/policies/maintenance/hold");
    machines["recovered"].remove(FLAG);
    wait_for_action("recovered", "/policies/maintenance/hold/cleared");

    wait_for_drain("timed-out", "paused", "TimedOut");
    cluster.kubectl(&["annotate", "ncp", "paused", "nodepulse.io/paused=true"], "").succeeded();
    wait_for_drain("drained", "maintenance", "Drained");
    wait_for_action("draining", "/policies/maintenance/drain/drain/message");
    wait_for_action("healthy", "/removedTaints/gate/open");
    let message = || cluster.condition("latched", "LogProblem")["message"].to_string();
    wait_for(message, |message| message.contains("sda; retrying") && message.contains("in a driver"));
    wait_until(|| cluster.node("latched")["status"]["capacity"]["example.com/repairs"] == "1");
    installation.wait_until_working(cluster, 1);
    (machines, installation)
}

fn add_objects(cluster: &Cluster) {
    let start_up_taint = json!({"key": "example.com/starting", "effect": "NoSchedule"});
    let acknowledged_and_labelled =
        json!({"annotations": {"nodepulse.io/ack": "earlier"}, "labels": {"example.com/owner": "someone-else"}});
    for (node, fields) in [
        ("healthy", json!({"spec": {"taints": [start_up_taint]}})),
        (
            "latched",
            json!({"metadata": acknowledged_and_labelled, "spec": {"taints": [{"key": "dedicated", "effect": "NoSchedule"}]}}),
        ),
        ("inherited", json!({"status": {"nodeInfo": {"bootID": "reported-by-the-kubelet"}}})),
        ("recovered", json!({})),
        ("draining", json!({})),
        ("drained", json!({})),
        ("timed-out", json!({})),
    ] {
        let labels = json!({"kubernetes.io/hostname": node});
        let base = json!({"metadata": {"labels": labels}, "status": {"nodeInfo": {"bootID": boot_id(node)}}});
        cluster.add_node_with(node, merged(base, fields));
    }
    add_guarded_pod(cluster);
    add_pod(cluster, "unmanaged", "timed-out", json!({"metadata": {"ownerReferences": null}}));
    cluster.kubectl(&["create", "-f", input("policies.yaml").to_str().unwrap()], "").succeeded();
}

/// Fails if a version of any Node differs from its first in more than heartbeats and the times that follow from them.
#[track_caller]
pub fn assert_unchanged(cluster: &Cluster, history: &History) {
    let mut first = BTreeMap::new();
    for node in history.versions(cluster).into_iter().map(without_times).map(with_latches) {
        let first = first.entry(name_of(&node).to_owned()).or_insert_with(|| node.clone());
        let what = format!("the Node {}", name_of(&node));
        super::compare::assert_keeps(&what, first, &node, &[]);
        assert_eq!(*first, node, "something was added to {what}");
    }
}

/// Adds the latches to a record that lacks them. Listing them is the one correction that an upgrade makes: 0.1 lists
/// none, so an agent that lost its state file got back only the first of each condition.
fn with_latches(mut node: Value) -> Value {
    let latched = match name_of(&node) {
        "latched" => json!(["app", "kernel"]),
        "inherited" => json!(["app"]),
        _ => return node,
    };
    let mut record = annotation(&node, CONDITIONS);
    record["policies"]["logs"].as_object_mut().unwrap().entry("latched").or_insert(latched);
    node["metadata"]["annotations"][CONDITIONS] = record.to_string().into();
    node
}

fn without_times(mut node: Value) -> Value {
    node["deleted"] = (node["deleted"] == true).into();
    // A list leaves these two out of its items, and a watch does not.
    (node["apiVersion"], node["kind"]) = (Value::Null, Value::Null);
    node["metadata"]["resourceVersion"].take();
    for condition in node["status"]["conditions"].as_array_mut().unwrap() {
        condition["lastHeartbeatTime"].take();
    }
    let managers = node["metadata"]["managedFields"].as_array_mut().unwrap();
    for manager in managers.iter_mut() {
        manager["time"].take();
    }
    // The API server orders them by time.
    managers.sort_by_key(Value::to_string);
    node
}
