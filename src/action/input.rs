//! All that the planner may look at.

use std::collections::BTreeMap;
use std::time::Duration;

use super::repair::RepairCache;
use super::trigger::observed::{NodeHistory, PolicyHistory};
use super::trigger::{self, SilencedTerm, TermMatch, Trigger, TriggerInput};
use crate::api::{ActionSpec, Amount, Term};
use crate::policy::hold::HOLD_POLICY;
use crate::policy::{Policies, Policy};
use crate::snapshot::{ActionRecord, Condition, NodeSnapshot};
use crate::time::{Timestamp, seconds};

/// The controller's flags that bear on actions.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// How many nodes all policies together may disrupt.
    pub max_disrupted: Amount,
    /// How long the actions of a deleted policy stay, and a missing condition counts as undecided.
    pub orphan_grace: Duration,
}

/// How late a heartbeat may be before it counts as missed, unless a quarter of its period is longer.
const HEARTBEAT_SLACK: Duration = Duration::from_secs(5);
const MAX_DISRUPTED_ANNOTATION: &str = "nodepulse.io/max-disrupted-nodes";
const ORPHAN_GRACE_ANNOTATION: &str = "nodepulse.io/orphan-grace-seconds";

impl Limits {
    /// The defaults of the flags.
    pub const DEFAULT: Self = Self { max_disrupted: Amount::Percent(20), orphan_grace: Duration::from_secs(60) };

    /// The leader shows its limits on its Lease, for the commands that preview its decisions.
    pub fn to_annotations(self) -> [(String, String); 2] {
        let grace = self.orphan_grace.as_secs().to_string();
        [(MAX_DISRUPTED_ANNOTATION.into(), self.max_disrupted.into()), (ORPHAN_GRACE_ANNOTATION.into(), grace)]
    }

    pub fn from_annotations(annotations: &BTreeMap<String, String>) -> Option<Self> {
        let max_disrupted = annotations.get(MAX_DISRUPTED_ANNOTATION)?.parse().ok()?;
        Some(Self { max_disrupted, orphan_grace: seconds(annotations.get(ORPHAN_GRACE_ANNOTATION)?.parse().ok()?) })
    }
}

/// The controller's cache of Nodes.
pub trait Nodes {
    fn state(&self, name: &str) -> Option<NodeState<'_>>;
    /// The Nodes that were created at or after this time, in seconds since the epoch.
    fn created_since(&self, time: i64) -> Box<dyn Iterator<Item = NodeState<'_>> + '_>;
    /// The number of nodes in the cluster.
    fn total(&self) -> u32;
    /// The number of nodes that a policy selects.
    fn matched(&self, policy: &str) -> u32;
}

pub struct PlanInput<'a> {
    pub policies: &'a Policies,
    pub nodes: &'a dyn Nodes,
    pub history: &'a PolicyHistory,
    pub repairs: &'a RepairCache,
    /// Whether the watch of repairs has delivered a complete list, and has been watching since.
    pub repairs_are_current: bool,
    pub limits: Limits,
    /// The time by which triggers and budgets go. It stands still during an outage of the API.
    pub now: Duration,
    /// The time by which writes are retried. It never stands still.
    pub monotonic: Duration,
    pub wall_clock: Timestamp,
}

/// A Node, and what the controller has seen of it over time.
#[derive(Clone, Copy)]
pub struct NodeState<'a> {
    pub node: &'a NodeSnapshot,
    pub history: &'a NodeHistory,
}

impl<'a> NodeState<'a> {
    /// What nodepulse has done to the node, as far as is known.
    pub fn record(&self) -> &'a ActionRecord {
        self.history.record(self.node)
    }
}

impl PlanInput<'_> {
    /// When the actions of a deleted policy are released.
    pub fn orphan_grace_ends(&self, policy: &str) -> Duration {
        self.history.changed(policy) + self.limits.orphan_grace
    }

    pub fn trigger(&self, state: &NodeState, policy: &Policy, action: &ActionSpec) -> Trigger {
        if policy.name == HOLD_POLICY && state.node.is_held() {
            return Trigger::Holds { due: Duration::ZERO };
        }
        trigger::evaluate(&action.when, &self.trigger_input(state, policy, action))
    }

    /// As [`Self::trigger`], but another tool's condition counts only if it was written since the node booted.
    pub fn trigger_in_this_boot(&self, state: &NodeState, policy: &Policy, action: &ActionSpec) -> Trigger {
        let input = TriggerInput { from_this_boot: true, ..self.trigger_input(state, policy, action) };
        trigger::evaluate(&action.when, &input)
    }

    /// As [`Self::trigger`], but for telling whether a repair has cured the node.
    pub fn trigger_for_verification(&self, state: &NodeState, policy: &Policy, action: &ActionSpec) -> Trigger {
        trigger::evaluate(&action.when, &self.verification_input(state, policy, action))
    }

    /// As [`Self::trigger`], with another reading of the terms that are silenced.
    pub(super) fn trigger_with(
        &self,
        silenced: SilencedTerm,
        state: &NodeState,
        policy: &Policy,
        action: &ActionSpec,
    ) -> Trigger {
        trigger::evaluate(&action.when, &TriggerInput { silenced, ..self.trigger_input(state, policy, action) })
    }

    /// The terms of the action's trigger that hold, silenced or not.
    pub(super) fn holding_despite_silences<'a>(
        &self,
        state: &NodeState<'a>,
        policy: &Policy,
        action: &'a ActionSpec,
    ) -> Vec<TermMatch<'a>> {
        let input = TriggerInput { silenced: SilencedTerm::AsItIs, ..self.trigger_input(state, policy, action) };
        trigger::holding(&action.when, state.node, &input)
    }

    /// The terms of the action's trigger that hold.
    pub fn holding<'a>(&self, state: &NodeState<'a>, policy: &Policy, action: &'a ActionSpec) -> Vec<TermMatch<'a>> {
        trigger::holding(&action.when, state.node, &self.trigger_input(state, policy, action))
    }

    /// As [`Self::holding`], but as verification reads the terms.
    pub fn uncured<'a>(&self, state: &NodeState<'a>, policy: &Policy, action: &'a ActionSpec) -> Vec<TermMatch<'a>> {
        let mut holding = trigger::holding(&action.when, state.node, &self.verification_input(state, policy, action));
        holding
            .retain(|(term, _)| trigger::terms_to_cure(&action.when, self.policies, state.node).any(|it| it == *term));
        holding
    }

    /// The terms, preconditions included, that are not known to be false as verification reads them.
    pub fn not_cleared<'a>(&self, state: &NodeState, policy: &Policy, action: &'a ActionSpec) -> Vec<&'a Term> {
        trigger::not_cleared(&action.when, &self.verification_input(state, policy, action))
    }

    /// Whether notices are all that is left to cure. `None` if nothing is.
    pub fn are_only_notices_uncured(&self, state: &NodeState, policy: &Policy, action: &ActionSpec) -> Option<bool> {
        let uncured = self.uncured(state, policy, action);
        (!uncured.is_empty()).then(|| trigger::are_only_notices(&action.when, self.policies, state.node, &uncured))
    }

    /// When a term next stops holding because its transitions have grown too old.
    pub fn next_expiry(&self, state: &NodeState, policy: &Policy, action: &ActionSpec) -> Option<Duration> {
        trigger::next_expiry(&action.when, &self.trigger_input(state, policy, action))
    }

    /// Whether notices alone trigger the action, which makes it planned maintenance.
    pub fn is_planned(&self, state: &NodeState, policy: &Policy, action: &ActionSpec) -> bool {
        trigger::are_only_notices(&action.when, self.policies, state.node, &self.holding(state, policy, action))
    }

    /// When the agent will have missed a heartbeat, if the trigger rests on its word alone. Its conditions keep their
    /// status for minutes after it has died, and no eviction starts on that.
    pub fn heartbeat_overdue_at(&self, state: &NodeState, policy: &Policy, action: &ActionSpec) -> Option<Duration> {
        self.holding(state, policy, action).into_iter().filter_map(|(_, found)| self.overdue_at(state, found)).min()
    }

    /// When the agent will have missed the heartbeats of all its conditions. `None` if it reports none.
    pub fn agent_silent_at(&self, state: &NodeState) -> Option<Duration> {
        state.node.conditions.iter().filter_map(|found| self.overdue_at(state, found)).max()
    }

    /// `None` for another tool's condition, and on a node that is not Ready.
    fn overdue_at(&self, state: &NodeState, condition: &Condition) -> Option<Duration> {
        let node = Some(state.node).filter(|node| node.is_ready())?;
        let period = self.policies.get(node.condition_record().owner_of(&condition.type_)?)?.heartbeat;
        let allowed = period + (period / 4).max(HEARTBEAT_SLACK);
        // Until this process has seen a heartbeat for itself, only the node's own clock tells how old the last is. A time
        // far in the future comes from a wrong clock, and shows no more than one far in the past that the agent lives.
        let age = (self.wall_clock - condition.heartbeat?).abs().to_std().unwrap_or_default();
        let by_its_clock = allowed.checked_sub(age).map_or(Duration::ZERO, |left| self.now + left);
        Some(state.history.heartbeat_seen.map_or(by_its_clock, |seen| seen + allowed))
    }

    fn verification_input<'a>(
        &'a self,
        state: &NodeState<'a>,
        policy: &'a Policy,
        action: &ActionSpec,
    ) -> TriggerInput<'a> {
        TriggerInput { verifies: true, ..self.trigger_input(state, policy, action) }
    }

    fn trigger_input<'a>(&'a self, state: &NodeState<'a>, policy: &'a Policy, action: &ActionSpec) -> TriggerInput<'a> {
        // A policy that was created again gets a whole grace period for its conditions to come back.
        let missing_is_false =
            self.orphan_grace_ends(&policy.name).max(state.history.missing_since + self.limits.orphan_grace);
        let step_ended =
            action.repair.as_ref().and_then(|_| self.repairs.last_step_ended(state.node, &policy.name, &action.name));
        let NodeState { node, history } = *state;
        TriggerInput {
            policy: &policy.name,
            silenced: SilencedTerm::Undecided,
            node,
            history,
            missing_is_false,
            from_this_boot: false,
            now: self.now,
            step_ended,
            verifies: false,
            policies: self.policies,
        }
    }

    /// Whether the policy may write nothing, because it has repairs and the cache of those may be out of date.
    pub fn awaits_repairs(&self, policy: &str) -> bool {
        !self.repairs_are_current && self.policies.get(policy).is_some_and(|policy| policy.has_repairs())
    }
}
