//! A test's probes as an agent has them: on the server's clock, and with the Node that its watch delivers.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};

use super::probes::TestProbes;
use crate::condition::latched::was_evaluated_in_this_boot;
use crate::condition::update::Verdicts;
use crate::policy::{Policies, Policy};
use crate::probe::verdict::outcome::Outcome;
use crate::simulation::cluster::AgentProbes;
use crate::snapshot::{NodeSnapshot, to_json};
use crate::telemetry::events::NodeEvent;

pub struct NodeProbes {
    pub probes: TestProbes,
    /// A time since which the node has been on, and its uptime then.
    pub booted: (Duration, Duration),
    /// The resources that are not allocatable in full.
    pub allocatable: BTreeMap<String, String>,
    /// The Node as the probes last saw it.
    pub probed: Option<NodeSnapshot>,
}

impl NodeProbes {
    pub fn new() -> Self {
        Self { probes: TestProbes::new(), booted: Default::default(), allocatable: BTreeMap::new(), probed: None }
    }

    pub fn uptime(&self, now: Duration) -> Duration {
        self.booted.1 + now.saturating_sub(self.booted.0)
    }

    /// The Node as the API server would give it, which leaves out what is not set.
    fn as_object(&self, node: &NodeSnapshot) -> Value {
        let mut object = to_json(node);
        object["status"]["nodeInfo"] = json!({"bootID": node.boot_id});
        object["status"]["allocatable"] = object["status"]["capacity"].clone();
        for (resource, amount) in &self.allocatable {
            object["status"]["allocatable"][resource] = amount.as_str().into();
        }
        for pointer in ["/spec", "/metadata/annotations"] {
            if let Some(Value::Object(fields)) = object.pointer_mut(pointer) {
                fields.retain(|_, value| !value.is_null());
            }
        }
        object
    }
}

impl AgentProbes for NodeProbes {
    fn start_afresh(&mut self, latches: &[(&Policy, &str)], now: Duration) {
        for (policy, probe) in latches {
            self.probes.clear_latch(policy, probe);
        }
        self.probes.start_afresh(self.uptime(now));
    }

    fn see_node(&mut self, node: &NodeSnapshot, now: Duration) {
        if self.probed.as_ref().is_none_or(|probed| !probed.says_the_same_as(node)) {
            self.probes.set_node(self.as_object(node), self.uptime(now));
            self.probed = Some(node.clone());
        }
    }

    fn select(&mut self, policies: &Policies, node: &NodeSnapshot, boot_id: &str, now: Duration) {
        let selected = policies.values().filter(|policy| policy.selects(node));
        let with_delays = selected.map(|policy| (policy, !was_evaluated_in_this_boot(policy, node, boot_id)));
        self.probes.select(with_delays, self.uptime(now));
    }

    fn run_due(&mut self, now: Duration, events: &mut Vec<NodeEvent>) -> bool {
        self.probes.run_due(self.uptime(now), events)
    }
}

impl Verdicts for NodeProbes {
    fn verdict(&self, policy: &str, probe: &str) -> Option<&Outcome> {
        self.probes.verdict(policy, probe)
    }

    fn on_schedule(&self, policy: &str, probe: &str) -> bool {
        self.probes.on_schedule(policy, probe)
    }

    fn provisional_verdict(&self, policy: &str, probe: &str) -> Option<&Outcome> {
        self.probes.provisional_verdict(policy, probe)
    }

    fn waits_for(&self, policy: &str, probe: &str) -> Option<String> {
        self.probes.waits_for(policy, probe)
    }
}
