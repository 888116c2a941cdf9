//! What both scenarios are made of: agents whose probes read flags, controllers, and objects as a checker reads them.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::{Value, json};

use crate::action::Limits;
use crate::api::{Amount, UncheckedPolicy};
use crate::condition::update::Verdicts;
use crate::controller::leader::election::LeaseTiming;
use crate::node::as_stored;
use crate::policy::{Policies, Policy};
use crate::probe::verdict::outcome::Outcome;
use crate::simulation::cluster::{AgentProbes, Link, MemoryAgent, MemoryController, Network};
use crate::snapshot::{Author, NodeSnapshot};
use crate::telemetry::events::NodeEvent;
use crate::time::seconds;

const PROBE_PERIOD: Duration = Duration::from_secs(1);
/// A probe's timeout, and the slack after it.
const OVERDUE_AFTER: Duration = Duration::from_secs(4);
const STEP_TIME: Duration = Duration::from_millis(1500);

/// Each probe fails while the flag of its name is set.
pub struct FlagProbes {
    flags: BTreeSet<&'static str>,
    /// The flags as the last run saw them.
    seen: Option<BTreeSet<&'static str>>,
    ran_at: Duration,
    now: Duration,
    failure: Outcome,
}

impl FlagProbes {
    pub fn set(&mut self, flag: &'static str, is_set: bool) {
        _ = if is_set { self.flags.insert(flag) } else { self.flags.remove(flag) };
    }

    pub fn is_set(&self, flag: &str) -> bool {
        self.flags.contains(flag)
    }
}

impl AgentProbes for FlagProbes {
    fn start_afresh(&mut self, _: &[(&Policy, &str)], now: Duration) {
        (self.seen, self.ran_at) = (None, now);
    }

    fn see_node(&mut self, _: &NodeSnapshot, _: Duration) {}

    fn select(&mut self, _: &Policies, _: &NodeSnapshot, _: &str, _: Duration) {}

    fn run_due(&mut self, now: Duration, _: &mut Vec<NodeEvent>) -> bool {
        self.now = now;
        // After a pause, a decision may come before the probe has run again.
        if now < self.ran_at + PROBE_PERIOD || fastrand::bool() {
            return false;
        }
        let changed = self.seen.as_ref() != Some(&self.flags) || now > self.ran_at + OVERDUE_AFTER;
        (self.seen, self.ran_at) = (Some(self.flags.clone()), now);
        changed
    }
}

impl Verdicts for FlagProbes {
    fn verdict(&self, _: &str, probe: &str) -> Option<&Outcome> {
        Some(if self.seen.as_ref()?.contains(probe) { &self.failure } else { &Outcome::Pass })
    }

    fn on_schedule(&self, _: &str, _: &str) -> bool {
        self.now <= self.ran_at + OVERDUE_AFTER
    }

    fn provisional_verdict(&self, policy: &str, probe: &str) -> Option<&Outcome> {
        self.verdict(policy, probe)
    }
}

pub fn agent(node: &str, network: &Network) -> MemoryAgent<FlagProbes> {
    let (flags, now, failure) = (BTreeSet::new(), network.now(), Outcome::Fail("sick".into()));
    let probes = FlagProbes { flags, seen: None, ran_at: now, now, failure };
    MemoryAgent::new(node, network.clone(), Link::Healthy, probes, STEP_TIME)
}

pub fn controller(network: &Network, max_disrupted: usize) -> MemoryController {
    let limits = Limits { max_disrupted: Amount::Nodes(max_disrupted.try_into().unwrap()), orphan_grace: seconds(5) };
    MemoryController::new(network.clone(), Link::Healthy, LeaseTiming { lease: seconds(6) }, limits)
}

pub fn policy(metadata: &Value, spec: &Value) -> UncheckedPolicy {
    json!({"metadata": metadata, "spec": spec}).into()
}

pub fn node_as_json(node: &NodeSnapshot, is_deleted: bool) -> Value {
    let mut json = as_stored(node);
    json["status"]["nodeInfo"]["bootID"] = json!(node.boot_id);
    json["cordonedByHand"] = (node.cordoned_by == Some(Author::Other)).into();
    json["deleted"] = is_deleted.into();
    json
}
