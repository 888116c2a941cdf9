//! What the parts of the decision go by, for a repair whose Node is there and whose policy lets it go on.

use std::time::Duration;

use super::memory::{RepairReports, RepairTimers};
use super::running::RunningStep;
use super::state::Transition;
use super::wait::Wait;
use crate::action::repair::DeletionLimit;
use crate::action::repair::history::ActionHistory;
use crate::action::{NodeState, PlanInput, StepBudget, Trigger, terms_to_cure};
use crate::api::{Repair, RepairReason};
use crate::condition::ownership::owners;
use crate::policy::Policy;
use crate::repair::permit::Permit;

pub struct RepairContext<'a> {
    pub input: &'a PlanInput<'a>,
    pub repair: &'a Repair,
    pub state: NodeState<'a>,
    pub permit: Permit<'a>,
    pub budget: &'a StepBudget,
    pub reports: &'a RepairReports,
    pub timers: &'a mut RepairTimers,
}

/// Whether the fault that an action repairs is on a node. Preconditions do not count, and a condition that a policy
/// wants and that is missing is not known to be false.
pub fn fault_on(input: &PlanInput, state: &NodeState, permit: Permit, timers: &mut RepairTimers) -> Trigger {
    let Permit { policy, action, .. } = permit;
    let is_unreported =
        |type_: &str| state.node.condition(type_).is_none() && owners(input.policies, state.node).contains_key(type_);
    if let Some(expiry) = input.next_expiry(state, policy, action) {
        timers.has_come(expiry, input.now);
    }
    match input.trigger_for_verification(state, policy, action) {
        Trigger::Clear { .. }
            if terms_to_cure(&action.when, input.policies, state.node).any(|term| is_unreported(&term.type_)) =>
        {
            Trigger::Undecided
        }
        trigger => settled(trigger, timers, input.now),
    }
}

/// A trigger that counts as false only from some later time on is undecided until then.
fn settled(trigger: Trigger, timers: &mut RepairTimers, now: Duration) -> Trigger {
    match trigger {
        Trigger::Clear { since } if !timers.has_come(since, now) => Trigger::Undecided,
        trigger => trigger,
    }
}

impl<'a> RepairContext<'a> {
    pub fn policy(&self) -> &'a Policy {
        self.permit.policy
    }

    /// The action's trigger, preconditions included.
    pub fn trigger(&mut self) -> Trigger {
        settled(self.input.trigger(&self.state, self.policy(), self.permit.action), self.timers, self.input.now)
    }

    pub fn fault(&mut self) -> Trigger {
        fault_on(self.input, &self.state, self.permit, self.timers)
    }

    /// Whether it is maintenance: by what holds now, or else by what started the repair.
    pub fn is_planned(&self) -> bool {
        self.input
            .are_only_notices_uncured(&self.state, self.policy(), self.permit.action)
            .unwrap_or(self.repair.status.planned)
    }

    /// The action's repairs of this node, this one included.
    pub fn history(&self) -> ActionHistory<'a> {
        let spec = &self.repair.spec;
        ActionHistory::of(self.input.repairs, self.state.node, &spec.policy_name, &spec.action_name)
    }

    /// `Some` if the action may delete no further Node.
    pub fn deletion_limit(&self) -> Option<DeletionLimit> {
        let position = self.policy().actions.iter().position(|action| action.name == self.permit.action.name)?;
        self.budget.deletion_limit(position)
    }

    pub fn running_step(&mut self) -> RunningStep<'_> {
        let Self { repair, reports, state, input, .. } = *self;
        RunningStep { repair, node: Some(state.node), reports, timers: self.timers, now: input.now }
    }

    /// Whether a person's wish has started it, so that no fault tells whether a step has worked.
    pub fn is_requested(&self) -> bool {
        self.repair.spec.request.is_some() && self.repair.status.planned
    }

    pub fn has_come(&mut self, time: Duration) -> bool {
        self.timers.has_come(time, self.input.now)
    }

    pub fn is_overdue(&mut self, timeout: Duration) -> bool {
        self.timers.is_overdue(timeout, self.input.now)
    }

    /// Waits, and stops the repair with this reason and message once that has lasted for `timeout`.
    pub fn wait_at_most(&mut self, wait: Wait, timeout: Duration, reason: RepairReason, message: String) -> Transition {
        let since = *self.timers.current.impatient_since.get_or_insert(self.input.now);
        self.timers.current.is_impatient = true;
        if self.has_come(since + timeout) { Transition::Stop(reason, message) } else { Transition::Wait(wait) }
    }

    /// `cause` completes the word "since".
    pub fn wait_for_evidence(&mut self, cause: &str, timeout: Duration) -> Transition {
        let message =
            format!("there is no telling whether the node is healthy, since {cause}: check its agent and probes");
        self.wait_at_most(Wait::Evidence(cause.into()), timeout, RepairReason::NoEvidence, message)
    }
}
