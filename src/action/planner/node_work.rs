//! What the planner remembers of one node between plans, and the index entries that follow from the node's plan.

use std::collections::BTreeMap;
use std::time::Duration;

use super::damping::LoopDamper;
use super::index::{ActionOnNode, ActionProgress, PolicyOnNode, WriteFailure};
use super::retry::Retries;
use crate::action::budget::BudgetRequest;
use crate::action::budget::usage::{BudgetUsage, PendingWrite};
use crate::action::input::{NodeState, PlanInput};
use crate::action::node::eligibility::Eligibility;
use crate::action::node::{NodePlan, changed_policies, is_affected, needs_budget};
use crate::action::report::details::details;
use crate::action::withheld::HeldState;
use crate::api::{ActionSpec, Mode};
use crate::policy::Policy;
use crate::snapshot::{ByAction, DrainProgress};

#[derive(Default)]
pub struct NodeWork {
    /// The writes that may have landed or may yet land. They hold budget slots.
    pub pending: Vec<PendingWrite>,
    pub retries: Retries,
    pub damper: LoopDamper,
    /// What its drains have reported, until the Node's record has it.
    pub progress: ByAction<DrainProgress>,
    pub awaits_heartbeat: bool,
    /// The policies in whose index the node is.
    pub indexed_in: Vec<String>,
}

impl NodeWork {
    /// Whether there is nothing to remember.
    pub fn is_empty(&self) -> bool {
        self.pending.is_empty()
            && self.retries.is_empty()
            && self.damper.is_empty()
            && self.progress.is_empty()
            && self.indexed_in.is_empty()
            && !self.awaits_heartbeat
    }

    /// Whether the policy has to wait before it writes to the node again.
    pub fn is_waiting(&self, policy: &str, monotonic: Duration) -> bool {
        self.retries.get(policy).is_some_and(|retry| monotonic < retry.at) || self.damper.is_delayed(policy, monotonic)
    }

    /// Where each policy stands on the node. Failures of writes that no policy wants any more are forgotten.
    pub fn index_entries(
        &mut self,
        input: &PlanInput,
        state: &NodeState,
        plan: &NodePlan,
        usage: &BudgetUsage,
    ) -> BTreeMap<String, PolicyOnNode> {
        let mut entries = BTreeMap::new();
        for policy in input.policies.values() {
            let actions = policy.actions.iter().enumerate();
            let mut actions: Vec<_> =
                actions.filter_map(|action| action_entry(state, plan, usage, policy, action)).collect();
            actions.shrink_to_fit();
            let is_affected = is_affected(input, state, policy);
            if is_affected || !actions.is_empty() {
                entries.insert(policy.name.clone(), PolicyOnNode { is_affected, actions, ..PolicyOnNode::default() });
            }
        }
        for (policy, priority) in changed_policies(state.node, &plan.edit(input, |_| true)) {
            entries.entry(policy).or_default().edit = Some(priority);
        }
        self.retries.retain(|policy| {
            let is_due = |action: &ActionOnNode| matches!(action.progress, Some(ActionProgress::Due { .. }));
            entries.get(policy).is_some_and(|entry| entry.edit.is_some() || entry.actions.iter().any(is_due))
        });
        for policy in self.damper.looping() {
            let others = self.damper.looping().filter(|other| *other != policy).map(str::to_owned).collect();
            entries.entry(policy.to_owned()).or_default().failure = Some(WriteFailure::Looping(others));
        }
        for (policy, entry) in &mut entries {
            entry.observes = input.policies.get(policy).is_some_and(|policy| policy.mode == Mode::Observe);
            entry.may_not_write = self.is_waiting(policy, input.monotonic);
            if let Some(retry) = self.retries.get(policy).filter(|retry| retry.has_failed) {
                entry.failure = Some(retry.refusal.clone().map_or(WriteFailure::Failed, WriteFailure::Refused));
            }
        }
        entries
    }
}

fn action_entry(
    state: &NodeState,
    plan: &NodePlan,
    usage: &BudgetUsage,
    policy: &Policy,
    (position, action): (usize, &ActionSpec),
) -> Option<ActionOnNode> {
    let candidate = plan.desired.candidates.iter().find(|candidate| std::ptr::eq(candidate.action, action));
    let drain = || plan.drains.iter().find(|drain| drain.policy == policy.name && drain.action == action.name);
    let progress = match candidate.map(|candidate| &candidate.eligibility) {
        Some(Eligibility::NotYet) => Some(ActionProgress::Held(HeldState::Waiting)),
        Some(Eligibility::Withheld(reason)) => Some(ActionProgress::Held(HeldState::Withheld(*reason))),
        Some(&Eligibility::Due { impact, due, .. }) => Some(ActionProgress::Due {
            request: BudgetRequest::new(usage, policy, state.node, impact),
            due,
            needs_budget: needs_budget(action, impact),
        }),
        None => drain().map(|drain| {
            drain.hold.map_or(ActionProgress::Draining, |hold| ActionProgress::Held(HeldState::DrainHeld(hold)))
        }),
    };
    let record = state.node.action_record();
    let applied = record.applied.get(&policy.name, &action.name);
    let has_removed_taint = record.removed_taints.get(&policy.name, &action.name).is_some();
    (progress.is_some() || applied.is_some() || has_removed_taint).then(|| ActionOnNode {
        position,
        is_applied: applied.is_some_and(|applied| !applied.is_only_a_reminder()),
        has_removed_taint,
        details: applied.into_iter().flat_map(details).map(|detail| detail.to_string()).collect(),
        progress,
        announced: None,
    })
}
