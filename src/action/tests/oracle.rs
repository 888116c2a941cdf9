//! The full replan: decides for the whole cluster from scratch, in the simplest way. It remembers nothing and keeps no
//! index, queue or count, so it shows what the real planner must come to once it has nothing left to write.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::action::budget::Impact;
use crate::action::budget::usage::{PendingWrite, is_control_plane};
use crate::action::node::apply::apply_record;
use crate::action::node::desired::{Candidate, desired_actions};
use crate::action::node::eligibility::Eligibility;
use crate::action::report::details::details;
use crate::action::trigger::Trigger;
use crate::action::withheld::{BudgetCheck, DrainHold, HeldState, WithheldReason};
use crate::action::{ActionSummary, NodeState, PlanInput};
use crate::api::{ActionSpec, ActionStatus, Amount, Mode, STATUS_LIST_LIMIT};
use crate::policy::Policy;
use crate::snapshot::{AppliedAction, DrainProgress, DrainState, NodeSnapshot, Stored};
use crate::text::{MESSAGE_LIMIT, one_line, some_of};
use crate::time::seconds;

/// Policy, action and node.
pub type ActionOnNodeName = (String, String, String);

#[derive(Debug, Default)]
pub struct Replan {
    pub edits: Vec<NodeSnapshot>,
    /// The drains that may evict.
    pub drains: Vec<ActionOnNodeName>,
    pub held: BTreeMap<ActionOnNodeName, HeldState>,
    pub disrupted: usize,
}

#[derive(Clone, Default)]
struct Recount<'a> {
    disrupted: BTreeSet<&'a str>,
    control_plane: BTreeSet<&'a str>,
    by_policy: BTreeMap<&'a str, BTreeSet<&'a str>>,
    /// Evictions whose write is not confirmed: policy, node, and when it was sent.
    starting: Vec<(&'a str, &'a str, Duration)>,
}

impl<'a> Recount<'a> {
    fn take(&mut self, policy: &'a str, node: &'a NodeSnapshot, impact: Impact, now: Duration) {
        if impact.disrupts {
            self.disrupted.insert(&node.name);
            self.by_policy.entry(policy).or_default().insert(&node.name);
            self.control_plane.extend(is_control_plane(node).then_some(&*node.name));
        }
        self.starting.extend(impact.evicts.then_some((policy, &*node.name, now)));
    }

    fn check(&self, input: &PlanInput, policy: &Policy, node: &NodeSnapshot, impact: Impact) -> Option<BudgetCheck> {
        let is_full = |taken: &BTreeSet<&str>, limit: u32| {
            impact.disrupts && !taken.contains(&*node.name) && taken.len() >= limit as usize
        };
        let own = policy.budget.max_disrupted.unwrap_or(Amount::Percent(10)).of(input.nodes.matched(&policy.name));
        let cluster = input.limits.max_disrupted.of(input.nodes.total());
        let interval = policy.budget.min_interval_seconds.unwrap_or(60);
        let others = self.starting.iter().filter(|(name, other, _)| *name == policy.name && *other != &*node.name);
        let last = others.map(|(.., sent)| *sent).chain(input.history.last_eviction(&policy.name)).max();
        let (budget, own_slots) =
            (&policy.budget, self.by_policy.get(policy.name.as_str()).cloned().unwrap_or_default());
        let is_unavailable = |other: &NodeSnapshot| {
            budget.count_unavailable && policy.selects(other) && (other.cordoned_by.is_some() || !other.is_ready())
        };
        let counted = input
            .nodes
            .created_since(0)
            .map(|state| state.node)
            .filter(|other| own_slots.contains(&*other.name) || (other.name != node.name && is_unavailable(other)));
        let counted: Vec<_> = counted.collect();
        let in_its_domain = |key: &String| {
            counted.iter().filter(|other| other.label(key) == node.label(key)).map(|other| &*other.name).collect()
        };
        let (per_domain, counts_unavailable) = (budget.max_disrupted_per_domain.unwrap_or(1), budget.count_unavailable);
        if is_full(&counted.iter().map(|other| &*other.name).collect(), own) {
            Some(BudgetCheck::MaxDisrupted { limit: own, counts_unavailable })
        } else if budget.topology_key.as_ref().is_some_and(|key| is_full(&in_its_domain(key), per_domain)) {
            Some(BudgetCheck::MaxDisruptedPerDomain { limit: per_domain, counts_unavailable })
        } else if is_full(&self.disrupted, cluster) {
            Some(BudgetCheck::ClusterMaxDisrupted { limit: cluster })
        } else if is_control_plane(node) && is_full(&self.control_plane, 1) {
            Some(BudgetCheck::ControlPlane)
        } else if is_control_plane(node)
            && node.is_ready()
            && input.nodes.created_since(0).any(|it| is_control_plane(it.node) && !it.node.is_ready())
        {
            Some(BudgetCheck::ControlPlaneNotReady)
        } else {
            let too_soon = last.is_some_and(|last| input.now.saturating_sub(last) < seconds(interval));
            (impact.evicts && too_soon).then_some(BudgetCheck::MinInterval { seconds: interval })
        }
    }
}

fn halt(input: &PlanInput, nodes: &[(NodeState, &[PendingWrite])], policy: &Policy) -> Option<BudgetCheck> {
    let is_affected = |state: &NodeState| {
        let mut disruptive =
            policy.actions.iter().filter(|action| action.taint.is_some() || action.cordon || action.drain.is_some());
        let is_triggered = disruptive.any(|action| {
            matches!(input.trigger(state, policy, action), Trigger::Holds { .. })
                && !input.is_planned(state, policy, action)
        });
        policy.selects(state.node) && (!state.node.is_ready() || is_triggered)
    };
    let affected = u32::try_from(nodes.iter().filter(|(state, _)| is_affected(state)).count()).unwrap();
    let matched = input.nodes.matched(&policy.name);
    let above = |amount| match amount {
        Amount::Nodes(nodes) => affected > nodes,
        Amount::Percent(percent) => affected * 100 > matched * percent,
    };
    let halted = policy.budget.halt_above.map_or(above(Amount::Percent(33)) && above(Amount::Nodes(3)), above);
    halted.then_some(BudgetCheck::HaltAbove { affected, matched })
}

/// `progress` is what every drain has last reported.
pub fn replan(input: &PlanInput, nodes: &[(NodeState, &[PendingWrite])], progress: Option<&DrainProgress>) -> Replan {
    let mut recount = Recount::default();
    for (state, pending) in nodes {
        for record in [state.record()].into_iter().chain(pending.iter().map(|write| write.record.as_ref())) {
            for (policy, _, applied) in record.applied.iter() {
                recount.take(
                    policy,
                    state.node,
                    Impact { disrupts: applied.disrupts(), ..Impact::default() },
                    input.now,
                );
            }
        }
        for write in *pending {
            recount.starting.extend(
                write.record.new_evictions(state.record()).map(|policy| (policy, &*state.node.name, write.sent)),
            );
        }
    }
    let mut plan = Replan { disrupted: recount.disrupted.len(), ..Replan::default() };
    let mut desired: Vec<_> = nodes.iter().map(|(state, _)| desired_actions(input, state)).collect();
    let mut candidates = Vec::new();
    for (index, desired) in desired.iter_mut().enumerate() {
        candidates.extend(desired.candidates.drain(..).map(|candidate| (index, candidate)));
    }
    candidates.sort_by_key(|(index, candidate)| {
        let due = if let Eligibility::Due { due, .. } = candidate.eligibility { due } else { Duration::ZERO };
        (candidate.policy.mode == Mode::Observe, due, &nodes[*index].0.node.name)
    });
    let mut pretended = BTreeMap::new();
    for (index, Candidate { policy, action, eligibility }) in candidates {
        let node = nodes[index].0.node;
        let withheld = match eligibility {
            Eligibility::NotYet => None,
            Eligibility::Withheld(reason) => Some(reason),
            Eligibility::Due { .. } if node.action_annotation == Stored::Newer => Some(WithheldReason::NewerRecord),
            Eligibility::Due { applied, impact, .. } => {
                let observing = policy.mode == Mode::Observe;
                let recount = if observing {
                    pretended.entry(&policy.name).or_insert_with(|| recount.clone())
                } else {
                    &mut recount
                };
                let halt = halt(input, nodes, policy).filter(|_| impact.evicts);
                let check = halt.or(recount.check(input, policy, node, impact)).filter(|_| !action.ignore_budget);
                if check.is_none() {
                    recount.take(&policy.name, node, impact, input.now);
                }
                if check.is_none() && !observing {
                    desired[index].record.applied.insert(&policy.name, &action.name, *applied);
                }
                if observing { Some(WithheldReason::Observe(check)) } else { check.map(WithheldReason::BudgetCheck) }
            }
        };
        plan.held.insert(name(policy, action, node), withheld.map_or(HeldState::Waiting, HeldState::Withheld));
    }
    for ((state, _), mut desired) in
        nodes.iter().zip(desired).filter(|((state, _), _)| state.node.action_annotation != Stored::Newer)
    {
        desired.record.applied.for_each_mut(|policy, action, applied| {
            if applied.drains()
                && state.node.action_record().applied.get(policy, action).is_some_and(AppliedAction::drains)
            {
                applied.drain = progress.cloned().or(applied.drain.take());
                let spec = input.policies.get(policy).and_then(|policy| Some((policy, policy.action(action)?)));
                let is_unfinished = applied.drain.as_ref().is_some_and(|drain| drain.state != DrainState::Drained);
                if let Some((policy, action)) = spec.filter(|(_, action)| is_unfinished && action.drain.is_some()) {
                    plan.order_drain(input, state, policy, action, halt(input, nodes, policy));
                }
            }
        });
        let is_frozen = |policy: &str| input.policies.get(policy).is_none_or(|policy| policy.is_frozen());
        let mut after = apply_record(state.node, &desired.owned, desired.record, is_frozen, input.wall_clock);
        after.taints.retain(|taint| !desired.startup_taints.iter().any(|(_, key)| *key == taint.key));
        plan.edits.extend((after != *state.node).then_some(after));
    }
    plan
}

fn name(policy: &Policy, action: &ActionSpec, node: &NodeSnapshot) -> ActionOnNodeName {
    (policy.name.clone(), action.name.clone(), node.name.to_string())
}

impl Replan {
    fn order_drain(
        &mut self,
        input: &PlanInput,
        state: &NodeState,
        policy: &Policy,
        action: &ActionSpec,
        halt: Option<BudgetCheck>,
    ) {
        let hold = match input.trigger(state, policy, action) {
            _ if policy.is_frozen() => Some(DrainHold::PolicyFrozen),
            Trigger::Clear { .. } => Some(DrainHold::TriggerCleared),
            Trigger::Undecided => Some(DrainHold::TriggerUnknown),
            Trigger::Holds { due } if due > input.now => Some(DrainHold::TriggerNotDue),
            Trigger::Holds { .. } => halt.filter(|_| !action.ignore_budget).map(DrainHold::BudgetCheck),
        };
        match hold {
            // An action that also waits to add an effect is reported for that.
            Some(hold) => _ = self.held.entry(name(policy, action, state.node)).or_insert(HeldState::DrainHeld(hold)),
            None => self.drains.push(name(policy, action, state.node)),
        }
    }

    pub fn summary(&self, policy: &Policy, nodes: &[NodeSnapshot]) -> ActionSummary {
        let (mut acted, mut withheld, mut cordoned_by_others) = (BTreeSet::new(), BTreeMap::new(), Vec::new());
        let status = |action: &ActionSpec| {
            let mut status = ActionStatus { name: action.name.clone(), ..ActionStatus::default() };
            let mut notes: BTreeMap<String, Vec<&str>> = BTreeMap::new();
            for node in nodes {
                let (record, held) = (node.action_record(), self.held.get(&name(policy, action, node)));
                let applied = record.applied.get(&policy.name, &action.name);
                if applied.is_some() || record.removed_taints.get(&policy.name, &action.name).is_some() {
                    status.applied += 1;
                    status
                        .node_names
                        .extend((status.node_names.len() < STATUS_LIST_LIMIT).then(|| node.name.to_string()));
                }
                acted.extend(applied.map(|_| &node.name));
                status.waiting += u32::from(held == Some(&HeldState::Waiting));
                status.withheld += u32::from(matches!(held, Some(HeldState::Withheld(_))));
                if let Some(HeldState::Withheld(reason)) = held {
                    *withheld.entry((action.name.clone(), reason.name())).or_default() += 1;
                }
                if held == Some(&HeldState::Withheld(WithheldReason::CordonedByOthers)) {
                    cordoned_by_others.push((action.name.clone(), node.name.to_string()));
                }
                let why = match held {
                    Some(HeldState::Withheld(why)) => Some(why.to_string()),
                    Some(HeldState::DrainHeld(why)) => Some(format!("the drain is on hold, since {why}")),
                    _ => None,
                };
                for note in applied.into_iter().flat_map(details).map(|detail| detail.to_string()).chain(why) {
                    notes.entry(note).or_default().push(&node.name);
                }
            }
            let notes = notes.iter().map(|(note, nodes)| format!("{note} [{}]", some_of(nodes)));
            let notes: Vec<_> = policy.paused.then(|| "paused".to_owned()).into_iter().chain(notes).collect();
            ActionStatus { message: one_line(&notes.join("; "), 2 * MESSAGE_LIMIT), ..status }
        };
        let actions = policy.actions.iter().map(status).collect();
        ActionSummary { acted: acted.len().try_into().unwrap(), actions, withheld, cordoned_by_others, not_ready: None }
    }
}
