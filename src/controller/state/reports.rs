//! What the controller tells of its state: the policies' statuses, and the gauges among its metrics.

use std::collections::{BTreeMap, BTreeSet};

use super::interface::{ControllerCommand, Gauges, Moment};
use super::machine::ControllerState;
use crate::action::{self, HeldAction, WithheldReason, starts_as_planned};
use crate::api::{PolicyStatus, Repair};
use crate::policy::hold::HOLD_POLICY;
use crate::status::build::{StatusInput, status};
use crate::text::Text;
use crate::time::Timestamp;

impl ControllerState {
    /// Sums the actions up, and returns the names of the policies whose status may have changed.
    pub fn report(&mut self, now: &Moment) -> BTreeSet<String> {
        if !self.has_listed() {
            return BTreeSet::new();
        }
        let (mut changed, mut held) = (self.cluster.counts.take_changed(), Vec::new());
        let announce = self.may_act(now).then_some(&mut held);
        for (policy, summary) in self.planner.report(&self.cluster.plan_input(now), announce) {
            if self.summaries.get(&policy) != Some(&summary) {
                changed.insert(policy.clone());
                self.summaries.insert(policy, summary);
            }
        }
        let input = self.cluster.plan_input(now);
        let is_planned = |held: &HeldAction| {
            let (state, policy) = (input.nodes.state(&held.node)?, input.policies.get(&held.policy)?);
            let action = policy.action(&held.action).filter(|action| action.repair.is_some())?;
            Some(starts_as_planned(&input, &state, policy, action))
        };
        for held in held {
            let events = action::report::events::of_held(&held, is_planned(&held) == Some(true)).into_iter().collect();
            self.commands.push(ControllerCommand::Publish { node: held.node, events, is_minor: true });
        }
        changed
    }

    pub fn gauges(&self, now: &Moment) -> Gauges {
        let (mut active_repairs, mut withheld, mut cordoned) = (BTreeMap::new(), BTreeMap::new(), Vec::new());
        // What waits or fails on a held node is in a person's care, and must fire no alert.
        for (policy, summary) in self.summaries.iter().filter(|(policy, _)| *policy != HOLD_POLICY) {
            for ((action, reason), nodes) in &summary.withheld {
                withheld.insert((policy.clone(), action.clone(), (*reason).to_owned()), *nodes);
            }
            let names = |(action, node): &(String, String)| [policy, action, node].map(String::clone);
            cordoned.extend(summary.cordoned_by_others.iter().map(names));
        }
        let mut repaired_nodes = Vec::new();
        let is_held = |repair: &Repair| self.holds.contains_key(repair.spec.node_name.as_str());
        for Repair { spec, status, .. } in self.repairs.active(&self.cluster.repairs).filter(|repair| !is_held(repair))
        {
            let names = [&spec.policy_name, &spec.action_name, &spec.node_name].map(String::clone);
            if status.held_by.as_deref() == Some(WithheldReason::CordonedByOthers.name()) {
                cordoned.push(names.clone());
            }
            repaired_nodes.push((names, status.phase.as_str()));
            *active_repairs
                .entry((spec.policy_name.clone(), spec.action_name.clone(), status.phase.as_str()))
                .or_default() += 1;
            if let Some(cause) = &status.held_by {
                *withheld.entry((spec.policy_name.clone(), spec.action_name.clone(), cause.clone())).or_default() += 1;
            }
        }
        let is_past = |time| time <= now.wall_clock;
        cordoned.retain(|[.., node]| self.node(node).is_some_and(|node| !node.is_ready()));
        let policies = self.cluster.policies.get().into_iter().flat_map(|policies| policies.values());
        Gauges {
            paused: policies.map(|policy| (policy.name.clone(), policy.paused)).collect(),
            cordoned_dead_nodes: cordoned,
            active_repairs,
            repaired_nodes,
            postponed_repairs: self.repairs.postponed(),
            failed_finally: self.repairs.failed_finally(),
            holds: self.holds.iter().map(|(node, until)| (Text::clone(node), until.is_some_and(is_past))).collect(),
            withheld,
            timed_out_drains: self.planner.timed_out_drains(),
            stale_nodes: self.cluster.counts.stale_nodes(),
            disrupted_nodes: self.planner.disrupted(),
            backlog: self.lag.at(now.monotonic),
        }
    }

    /// The status that a policy should have, or `None` until a report has covered its present spec.
    pub fn status(
        &self,
        policy: &str,
        stored: &PolicyStatus,
        refresh_readings: bool,
        now: Timestamp,
    ) -> Option<PolicyStatus> {
        let policies = self.cluster.policies.get()?;
        Some(status(&StatusInput {
            policy: policies.get(policy)?,
            policies,
            counts: self.cluster.counts.of(policy)?,
            actions: self.summaries.get(policy)?,
            types_on_nodes: self.cluster.counts.types_on_nodes(),
            repair_watch_failure: self.repair_watch_failure.as_deref(),
            last_eviction_time: self.cluster.history.stored_eviction_time(policy),
            node: &|name| self.node(name),
            stored,
            refresh_readings,
            now,
        }))
    }
}
