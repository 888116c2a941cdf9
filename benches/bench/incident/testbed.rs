//! The cluster and fleet that the scenarios share, and how each gets a clean start on them.

use std::ops::Range;
use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::fleet::Fleet;
use crate::measure::observe;
use crate::{Options, controller};
use support::cluster::{Cluster, POLICIES};
use support::policy;
use support::process::Process;

/// The policy that taints a node for the condition [`controller::OURS`]. Every scenario starts with it alone.
pub const BASE_POLICY: &str = "base";
/// The only label that a scenario's action sets.
pub const LABEL: &str = "example.com/labelled";
/// How long a controller gets for work on the whole fleet, before a scenario goes on without it.
pub const WORK_LIMIT: Duration = Duration::from_secs(90);

pub struct Testbed<'a> {
    options: &'a Options,
    pub cluster: Cluster,
    pub fleet: Arc<Fleet>,
}

impl<'a> Testbed<'a> {
    /// With no Nodes yet.
    pub fn new(options: &'a Options) -> Self {
        let cluster = Cluster::disposable();
        Self { options, fleet: Fleet::new(&cluster), cluster }
    }

    /// The 2% of the nodes on which taints are timed.
    pub fn timed_nodes(&self) -> Range<usize> {
        0..(self.fleet.size() / 50).max(2)
    }

    /// `at_5000_nodes` in proportion to the fleet, but no less than a tenth of it.
    pub fn scaled(&self, at_5000_nodes: Duration) -> Duration {
        at_5000_nodes.mul_f64((self.fleet.size() as f64 / 5000.0).clamp(0.1, 1.0))
    }

    /// Starts a new controller, so that no scenario inherits another's memory or unfinished work.
    pub fn start_controller(&self, flags: &[&str]) -> Process {
        self.cluster.delete(POLICIES);
        self.undo_actions(self.timed_nodes());
        self.cluster.apply(&policy(BASE_POLICY, controller::tainting()));
        let controller = controller::start_with_flags(self.options, &self.cluster, flags);
        wait_until_idle(&controller, Duration::from_secs(10));
        controller
    }

    /// Sets a condition to True on each of the nodes, spread evenly over `period`.
    pub fn raise_condition(&self, nodes: Range<usize>, type_: &str, period: Duration) {
        let condition = json!({"type": type_, "status": "True", "reason": "Incident"});
        self.fleet.patch_each(nodes, period, &json!({"status": {"conditions": [condition]}}));
    }

    /// Takes a stopped controller's taints, cordon, label and record off the nodes, which is quicker than a release.
    pub fn undo_actions(&self, nodes: Range<usize>) {
        let metadata = json!({"annotations": {"nodepulse.io/actions": null}, "labels": {LABEL: null}});
        self.fleet.patch_each(
            nodes,
            Duration::ZERO,
            &json!({"metadata": metadata, "spec": {"taints": null, "unschedulable": null}}),
        );
    }
}

/// An action that taints a node once its condition `type_` has been True for `seconds`.
pub fn tainting_action(name: &str, type_: &str, seconds: u32) -> Value {
    json!({
        "name": name,
        "when": {"anyOf": [{"type": type_, "status": "True", "forSeconds": seconds}]},
        "taint": {"key": format!("example.com/{name}"), "effect": "NoSchedule"},
    })
}

/// The spec of a policy that selects every node and has these actions.
pub fn on_every_node(actions: impl IntoIterator<Item = Value>) -> Value {
    json!({"nodeSelector": {"matchLabels": {"pool": "a"}}, "actions": Value::from_iter(actions)})
}

/// Whether it came to hold within `limit`. A slow controller is a result, so this does not panic.
pub fn holds_within(limit: Duration, mut holds: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + limit;
    while !holds() {
        if Instant::now() >= deadline {
            return false;
        }
        sleep(Duration::from_millis(250));
    }
    true
}

/// Whether it uses under 3% of a core in the next second.
pub fn is_idle(process: &Process) -> bool {
    observe(process, Duration::from_secs(1)).1 < 3.0
}

pub fn wait_until_idle(process: &Process, limit: Duration) {
    holds_within(limit, || is_idle(process));
}
