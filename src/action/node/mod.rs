//! What should happen on one node, worked out from that node alone. Budgets are the planner's part.
//!
//! [`NodePlan::new`] asks `desired` what the node's action record should become. That ends the actions which are due for
//! `release`, and checks the `eligibility` of those that want to start. [`NodePlan::edit`] then has `apply` put each
//! `effect` of that record on a copy of the Node.

pub mod apply;
pub mod desired;
pub mod effect;
pub mod eligibility;
pub mod karpenter;
pub mod release;

use std::collections::{BTreeMap, BTreeSet};

use self::apply::apply_record;
use self::desired::{Candidate, DesiredActions, desired_actions};
use self::effect::{effects_of, presence};
use self::eligibility::{Eligibility, is_silenced};
use super::budget::Impact;
use super::input::{NodeState, PlanInput};
use super::trigger::{self, SilencedTerm, Trigger};
use super::withheld::{DrainHold, WithheldReason};
use crate::api::{ActionSpec, DrainSpec, Mode};
use crate::policy::Policy;
use crate::policy::hold::HOLD_POLICY;
use crate::snapshot::{
    ActionRecord, AppliedAction, ByAction, DrainProgress, DrainState, Effect, HoldRecord, NodeSnapshot, RUN_ANNOTATION,
    Stored,
};
use crate::text::Text;

/// How soon a write must be made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// It changes a taint or a cordon, and so where Pods may run.
    Urgent,
    /// It changes labels, annotations, extended resources or only the record.
    Routine,
}

/// A drain that has started and has not finished.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DrainOrder {
    pub node: Text,
    pub policy: String,
    pub action: String,
    pub spec: DrainSpec,
    /// Whether the Node's record says that it has timed out.
    pub timed_out: bool,
    /// For a repair's step: the name of the repair, and the number of the attempt.
    pub attempt: Option<(String, usize)>,
    pub next_step: AfterDrain,
    /// Why it must not evict for now.
    pub hold: Option<DrainHold>,
}

/// What becomes of the Pods that a drain leaves on its node.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[allow(clippy::enum_variant_names, reason = "each reads as a sentence about the Pods")]
pub enum AfterDrain {
    #[default]
    PodsStay,
    /// A reboot, a remediation, a deletion or a person's work may follow once the drain has finished.
    PodsEnd,
    PodsEndEvenOnTimeout,
}

pub struct NodePlan<'a> {
    node: &'a NodeSnapshot,
    pub desired: DesiredActions<'a>,
    /// Their `hold` does not include `haltAbove`, which depends on the other nodes.
    pub drains: Vec<DrainOrder>,
}

/// Whether `policy` has any reason to look at a node that has no action record.
pub fn may_concern(policy: &Policy, node: &NodeSnapshot) -> bool {
    if policy.name == HOLD_POLICY {
        // It stands for all that people ask of a node, whether or not any policy is concerned.
        return node.is_held() || node.annotation(RUN_ANNOTATION).is_some();
    } else if node.run_record().is_some_and(|run| run.policy == policy.name) {
        return true;
    }
    let may_start = |action: &ActionSpec| {
        let has_work = || {
            action.remove_taint.as_ref().is_none_or(|startup| {
                node.taints.iter().any(|taint| taint.key == startup.key) || !effects_of(action).is_empty()
            })
        };
        // A node that is not Ready counts towards `haltAbove`.
        !node.is_ready()
            || (policy.budget.count_unavailable && node.cordoned_by.is_some())
            || (trigger::matching(&action.when, node).next().is_some() && has_work())
    };
    policy.actions.iter().any(may_start) && policy.selects(node)
}

/// Whether the node counts towards the policy's `haltAbove`. An action's own selector, as for canaries, does not
/// matter. Nor does a silence: it does not make the fault any less widespread. A hold does, since a person may have
/// switched the node off.
pub fn is_affected(input: &PlanInput, state: &NodeState, policy: &Policy) -> bool {
    let is_triggered = |action: &ActionSpec| {
        action.disrupts()
            && matches!(input.trigger_with(SilencedTerm::AsItIs, state, policy, action), Trigger::Holds { .. })
            && !trigger::are_only_notices(
                &action.when,
                input.policies,
                state.node,
                &input.holding_despite_silences(state, policy, action),
            )
    };
    !policy.actions.is_empty()
        && policy.name != HOLD_POLICY
        && policy.selects(state.node)
        && !state.node.is_held()
        && (!state.node.is_ready() || policy.actions.iter().any(is_triggered))
}

/// Whether an action with this impact must pass the budget checks.
pub fn needs_budget(action: &ActionSpec, impact: Impact) -> bool {
    impact.repair.is_some() || ((impact.disrupts || impact.evicts) && !action.ignore_budget)
}

impl<'a> NodePlan<'a> {
    /// `progress` is what the node's drains have reported, and the record may not have yet.
    pub fn new(input: &PlanInput<'a>, state: &NodeState<'a>, progress: &ByAction<DrainProgress>) -> Self {
        let mut plan = Self { node: state.node, desired: desired_actions(input, state), drains: Vec::new() };
        for index in 0..plan.desired.candidates.len() {
            let Candidate { policy, action, eligibility } = &mut plan.desired.candidates[index];
            match eligibility {
                Eligibility::Due { .. } if state.node.action_annotation == Stored::Newer => {
                    *eligibility = Eligibility::Withheld(WithheldReason::NewerRecord);
                }
                Eligibility::Due { impact, .. } if policy.mode == Mode::Enforce && !needs_budget(action, *impact) => {
                    plan.start(index)
                }
                _ => {}
            }
        }
        if state.node.action_annotation != Stored::Newer {
            plan.order_drains(input, state, progress);
        }
        plan
    }

    /// Puts a candidate that is due into the record.
    pub fn start(&mut self, candidate: usize) {
        if let Some(Candidate { policy, action, eligibility: Eligibility::Due { applied, .. } }) =
            self.desired.candidates.get(candidate)
        {
            self.desired.record.applied.insert(&policy.name, &action.name, AppliedAction::clone(applied));
        }
    }

    /// Records the progress of the node's drains, and orders those that have not finished.
    fn order_drains(&mut self, input: &PlanInput, state: &NodeState, progress: &ByAction<DrainProgress>) {
        self.desired.record.applied.for_each_mut(|policy, action, applied| {
            // Nothing is evicted until the cordon is known to be on the Node.
            let confirmed = state.node.action_record().applied.get(policy, action);
            if !applied.drains() || !confirmed.is_some_and(AppliedAction::drains) {
                return;
            }
            if let Some(progress) = progress.get(policy, action) {
                applied.drain = Some(progress.clone());
            }
            // A repair orders its own drain.
            let Some(policy) = input.policies.get(policy).filter(|_| applied.repair.is_none()) else { return };
            let Some(drain) = applied.drain.as_ref().filter(|drain| drain.state != DrainState::Drained) else { return };
            let Some((action, spec)) = policy.action(action).and_then(|action| Some((action, action.drain.clone()?)))
            else {
                return;
            };
            let hold = match input.trigger(state, policy, action) {
                _ if policy.is_frozen() => Some(DrainHold::PolicyFrozen),
                Trigger::Clear { .. } => Some(DrainHold::TriggerCleared),
                Trigger::Undecided if is_silenced(input, state, policy, action) => Some(DrainHold::Silenced),
                Trigger::Undecided => Some(DrainHold::TriggerUnknown),
                Trigger::Holds { due } => (due > input.now).then_some(DrainHold::TriggerNotDue),
            };
            // A held node is about to be switched off.
            let (spec, next_step) = match state.node.hold().filter(|_| policy.name == HOLD_POLICY) {
                Some(HoldRecord { delete_empty_dir_data, evict_unmanaged, .. }) => {
                    (DrainSpec { delete_empty_dir_data, evict_unmanaged, ..spec }, AfterDrain::PodsEnd)
                }
                None => (spec, AfterDrain::PodsStay),
            };
            self.drains.push(DrainOrder {
                node: Text::clone(&state.node.name),
                policy: policy.name.clone(),
                action: action.name.clone(),
                spec,
                timed_out: drain.state == DrainState::TimedOut,
                attempt: None,
                next_step,
                hold,
            });
        });
    }

    /// The Node with the changes of the policies that are `included`. The others keep what they have.
    pub fn edit(&self, input: &PlanInput, included: impl Fn(&str) -> bool) -> NodeSnapshot {
        let DesiredActions { found, record, owned, startup_taints, .. } = &self.desired;
        if self.node.action_annotation == Stored::Newer {
            return self.node.clone();
        }
        let mut record = record.clone();
        // The record of a copied Node is dropped as a whole. What was kept of it would pass for this Node's own.
        if found.node_uid == record.node_uid {
            record.applied.restore(&found.applied, |policy| !included(policy));
            record.removed_taints.restore(&found.removed_taints, |policy| !included(policy));
        } else {
            record.applied.restore(&ByAction::default(), |policy| !included(policy));
            record.removed_taints.restore(&ByAction::default(), |policy| !included(policy));
        }
        let is_frozen =
            |policy: &str| !included(policy) || input.policies.get(policy).is_none_or(|policy| policy.is_frozen());
        let removed_taints = record.removed_taints.clone();
        let mut after = apply_record(self.node, owned, record, is_frozen, input.wall_clock);
        // A start-up taint goes only in a write that records its removal.
        if after.action_record().removed_taints == removed_taints {
            after
                .taints
                .retain(|taint| !startup_taints.iter().any(|(policy, key)| included(policy) && *key == taint.key));
        }
        if self.desired.drops_request { after.with_annotation(RUN_ANNOTATION, None) } else { after }
    }
}

/// The policies that an edit is for, and how soon each needs it. An edit that only removes a damaged record is for no
/// policy, and has the empty name.
pub fn changed_policies(before: &NodeSnapshot, after: &NodeSnapshot) -> BTreeMap<String, Priority> {
    let (was, is) = (before.action_record(), after.action_record());
    let mut changed = BTreeMap::new();
    for policy in was.policies().chain(is.policies()).collect::<BTreeSet<_>>() {
        let disrupts = |record: &ActionRecord| {
            record.applied.of_policy(policy).is_some_and(|actions| actions.values().any(AppliedAction::disrupts))
        };
        let has_taint = |node: &NodeSnapshot, key: &str| node.taints.iter().any(|taint| taint.key == key);
        let removes_startup_taint = (is.removed_taints.of_policy(policy).into_iter().flat_map(BTreeMap::values))
            .any(|removed| has_taint(before, &removed.key) && !has_taint(after, &removed.key));
        let effects = changed_effects(policy, before, after);
        if removes_startup_taint || disrupts(was) != disrupts(is) || effects.iter().any(|effect| effect.disrupts()) {
            changed.insert(policy.to_owned(), Priority::Urgent);
        } else if !effects.is_empty()
            || was.applied.of_policy(policy) != is.applied.of_policy(policy)
            || was.removed_taints.of_policy(policy) != is.removed_taints.of_policy(policy)
        {
            changed.insert(policy.to_owned(), Priority::Routine);
        }
    }
    if changed.is_empty() && before != after {
        changed.insert(String::new(), Priority::Routine);
    }
    changed
}

/// The effects of `policy` that an edit adds to the Node or removes from it.
pub fn changed_effects<'a>(policy: &str, before: &'a NodeSnapshot, after: &'a NodeSnapshot) -> Vec<&'a Effect> {
    let actions = [before, after].into_iter().filter_map(|node| node.action_record().applied.of_policy(policy));
    let effects = actions.flat_map(BTreeMap::values).flat_map(|applied| &applied.effects);
    effects.filter(|effect| presence(effect, before) != presence(effect, after)).collect()
}
