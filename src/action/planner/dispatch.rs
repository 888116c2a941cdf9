//! Chooses the next write from the planner's queues, and takes in how it ended.
//!
//! Taints and cordons go before labels, and policies take turns. Each priority and each policy has only a share of the
//! writes in flight, so that neither a flood nor a hanging webhook holds up the others. A budget slot is taken when
//! the write is sent, and not before.
//!
//! | writes that | in flight | of those, for one policy |
//! |---|---|---|
//! | add or remove a taint or a cordon | 16 | 8 |
//! | change only labels, annotations, extended resources or the record | 8 | 4 |
//! | mark conditions stale | 8 | |
//! | remove orphaned conditions | 4 | |
//!
//! A policy with no taint or cordon in flight may always send one. `nodepulse_backlog_seconds` shows when writes wait
//! for these limits.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::Planner;
use super::damping::can_feed_back;
use super::index::NextStart;
use crate::action::budget::usage::PendingWrite;
use crate::action::budget::{BudgetRequest, Impact};
use crate::action::input::{NodeState, PlanInput};
use crate::action::node::desired::{Candidate, desired_actions};
use crate::action::node::eligibility::Eligibility;
use crate::action::node::{NodePlan, Priority, changed_effects, changed_policies, needs_budget};
use crate::api::{ActionSpec, Mode};
use crate::cluster::CallError;
use crate::policy::Policy;
use crate::snapshot::{Effect, FieldsRead, Guard, NodeEdit, Stored};
use crate::text::Text;

/// The most writes in flight of one priority: in all, and for one policy.
const fn concurrency(priority: Priority) -> (usize, usize) {
    match priority {
        Priority::Urgent => (16, 8),
        Priority::Routine => (8, 4),
    }
}

/// Three times the timeout that the server is given for a write.
const MAY_LAND_FOR: Duration = Duration::from_secs(30);
/// The server allows 256 KiB of annotations on a Node. The rest is kept free for the agent's record, and for the records
/// of taints and cordons, so that no policy's labels and annotations can crowd those out.
const ANNOTATION_BYTES: usize = 224 * 1024;
/// An edit that adds less than this, such as the progress of a drain, may use that room too.
const SMALL_GROWTH: usize = 1024;

/// The nodes that cannot take a write now, and those that need a narrower guard.
pub trait WriteSlots {
    fn is_busy(&self, node: &str) -> bool;
    /// Whether writes to the node keep losing the race against another writer.
    fn is_contended(&self, node: &str) -> bool;
}

#[derive(Default)]
pub struct Dispatcher {
    in_flight: BTreeMap<Text, WriteInFlight>,
    /// The number of each policy's last turn.
    turns: BTreeMap<String, u64>,
    turn: u64,
    /// Whether the last call of `next_write` left a write unsent for want of concurrency.
    is_saturated: bool,
}

struct WriteInFlight {
    priority: Priority,
    /// The policy whose turn it was.
    owner: String,
    /// The policies whose changes it carries.
    policies: Vec<String>,
}

/// How a write ended.
pub enum WriteEnd<'a> {
    Made,
    Conflict,
    Failed(&'a CallError),
}

impl Dispatcher {
    pub fn is_saturated(&self) -> bool {
        self.is_saturated
    }

    /// The write to send now, if there is one. Call [`Planner::plan`] first.
    pub fn next_write(&mut self, planner: &mut Planner, input: &PlanInput, slots: &dyn WriteSlots) -> Option<NodeEdit> {
        loop {
            let is_busy = |node: &str| self.in_flight.contains_key(node) || slots.is_busy(node);
            let mut starts = next_starts(planner, input, &is_busy);
            starts.retain(|_, start| start.request.impact.repair.is_none());
            let (choice, is_saturated) = self.choose(planner, input, &starts, &is_busy);
            self.is_saturated = is_saturated;
            let (priority, owner, node) = choice?;
            self.turn += 1;
            self.turns.retain(|policy, _| planner.indexes.contains_key(policy));
            self.turns.insert(owner.clone(), self.turn);

            let Some(mut edit) = build_edit(planner, input, &starts, &owner, &node) else {
                planner.plan_node(input, &node);
                continue;
            };
            let changed = changed_policies(&edit.before, &edit.after);
            let is_urgent = changed.values().any(|priority| *priority == Priority::Urgent);
            let policies: Vec<_> = changed.into_keys().collect();
            let work = planner.nodes.entry(Text::clone(&node)).or_default();
            let only_disrupts = is_urgent && policies.len() == 1 && edit.before.annotations == edit.after.annotations;
            if let Some(error) = crowds_annotations(&edit).filter(|_| !only_disrupts) {
                work.retries.failed(&policies, &error, input.monotonic);
                planner.plan_node(input, &node);
                continue;
            }
            if slots.is_contended(&node) {
                // A record that is lost or damaged does not show whose effects the write takes off.
                let is_unclear = policies.is_empty() || edit.before.action_annotation == Stored::Unreadable;
                let concerned = input.policies.values().filter(|policy| is_unclear || policies.contains(&policy.name));
                edit.guard = Guard::Fields(fields_read(concerned));
            }
            if edit.before.action_annotation != edit.after.action_annotation {
                let record = if let Stored::Valid(record) = &edit.after.action_annotation {
                    Arc::clone(record)
                } else {
                    Arc::default()
                };
                let may_land_until = (edit.guard != Guard::ResourceVersion).then(|| input.monotonic + MAY_LAND_FOR);
                PendingWrite { record, sent: input.now, may_land_until }.add_to(&mut work.pending);
            }
            planner.plan_node(input, &node);
            self.in_flight.insert(node, WriteInFlight { priority, owner, policies });
            return Some(edit);
        }
    }

    /// The most urgent write of the policy that has waited longest for a turn, and whether any write has to wait.
    fn choose(
        &self,
        planner: &Planner,
        input: &PlanInput,
        starts: &BTreeMap<String, NextStart>,
        is_busy: &dyn Fn(&str) -> bool,
    ) -> (Option<(Priority, String, Text)>, bool) {
        let mut is_saturated = false;
        for priority in [Priority::Urgent, Priority::Routine] {
            let (limit, limit_of_one) = concurrency(priority);
            let in_flight = || self.in_flight.values().filter(|write| write.priority == priority);
            let settled = planner.indexes.iter().filter(|(policy, _)| !planner.is_waiting(input, policy));
            let ready = settled.filter_map(|(policy, index)| {
                let start = starts
                    .get(policy)
                    .map(|start| &start.node)
                    .filter(|node| priority == Priority::Urgent && !is_busy(node));
                let node = start.or_else(|| index.next_edit(priority, is_busy))?;
                let own = in_flight().filter(|write| write.owner == *policy).count();
                // However many policies have writes that hang, any other can still send one taint at a time.
                let has_room =
                    (in_flight().count() < limit && own < limit_of_one) || (own == 0 && priority == Priority::Urgent);
                is_saturated |= !has_room;
                has_room.then_some((policy, node))
            });
            if let Some((policy, node)) = ready.min_by_key(|(policy, _)| self.turns.get(*policy)) {
                return (Some((priority, policy.clone(), Text::clone(node))), is_saturated);
            }
        }
        (None, is_saturated)
    }

    /// Takes in the end of a write that [`Self::next_write`] gave. Call it before the planner hears of the new version.
    pub fn write_ended(&mut self, planner: &mut Planner, input: &PlanInput, edit: &NodeEdit, end: &WriteEnd) {
        let NodeEdit { before, after, .. } = edit;
        let Some(WriteInFlight { policies, .. }) = self.in_flight.remove(&before.name) else { return };
        planner.dirty.insert(Text::clone(&before.name));
        let work = planner.nodes.entry(Text::clone(&before.name)).or_default();
        let is_own_pending = |write: &PendingWrite| {
            before.action_annotation != after.action_annotation && *write.record == *after.action_record()
        };
        match end {
            WriteEnd::Failed(error) => {
                work.retries.failed(&policies, error, input.monotonic);
                // A refused write frees its budget slot, and one that may have landed keeps it. An edit of extended
                // resources is two patches, of which the first may have landed.
                if error.is_refusal() && before.resources == after.resources {
                    work.pending.pop_if(|write| is_own_pending(write));
                }
            }
            WriteEnd::Made | WriteEnd::Conflict => {
                if let Some(write) = work.pending.last_mut().filter(|write| is_own_pending(write)) {
                    write.may_land_until = None;
                }
            }
        }
        if let (WriteEnd::Made, Some(state)) = (end, input.nodes.state(&before.name)) {
            work.retries.retain(|policy| !policies.iter().any(|written| written == policy));
            for policy in &policies {
                let effects = changed_effects(policy, before, after);
                let is_selected_by = |effect: &&Effect| matches!(effect, Effect::Label { key, .. } if can_feed_back(input.policies, key));
                if !effects.is_empty() {
                    let changed_selection = effects.iter().any(is_selected_by);
                    work.damper.wrote(policy, changed_selection, state.history.status_changes, input.monotonic);
                }
            }
        }
    }

    /// Frees the budget slots of the writes whose answers were lost, since the server that had them is gone. A restore
    /// may bring back taints that fill the budget, and such a write must then not be tried again.
    pub fn etcd_was_restored(&self, planner: &mut Planner) {
        for (name, work) in &mut planner.nodes {
            if !work.pending.is_empty() && !self.in_flight.contains_key(name) {
                work.pending.clear();
                planner.dirty.insert(Text::clone(name));
            }
        }
    }

    /// Forgets the writes in flight. They keep their budget slots, since they may still land.
    pub fn abandon(&mut self) {
        self.in_flight.clear();
    }
}

/// The repair that the budgets allow to start now, if there is one. It takes its slot once it is in the cache of
/// repairs and its node has been planned again. Call [`Planner::plan`] first.
pub fn next_repair<'a>(
    planner: &Planner,
    input: &PlanInput<'a>,
) -> Option<(NodeState<'a>, &'a Policy, &'a ActionSpec)> {
    if !input.policies.values().any(|policy| policy.has_repairs()) {
        return None;
    }
    let starts = next_starts(planner, input, &|_| false);
    starts.iter().filter(|(_, start)| start.request.impact.repair.is_some()).find_map(|(policy, start)| {
        let state = input.nodes.state(&start.node)?;
        let is_next = |candidate: &Candidate| {
            candidate.policy.name == *policy
                && matches!(candidate.eligibility, Eligibility::Due { impact, due, .. } if (impact, due) == (start.request.impact, start.due))
        };
        let Candidate { policy, action, .. } = desired_actions(input, &state).candidates.into_iter().find(is_next)?;
        Some((state, policy, action))
    })
}

/// For each policy, the node that may take its next budget slot.
fn next_starts(planner: &Planner, input: &PlanInput, is_busy: &dyn Fn(&str) -> bool) -> BTreeMap<String, NextStart> {
    let (mut starts, mut free_slots) = (Vec::new(), 0);
    for (name, index) in
        planner.indexes.iter().filter(|(name, index)| index.has_starts() && !planner.is_waiting(input, name))
    {
        let Some(policy) = input.policies.get(name) else { continue };
        let budget = planner.budget(input, policy);
        free_slots = budget.free_cluster_slots();
        starts.extend(index.next_start(&budget, is_busy).map(|start| (name.clone(), start)));
    }
    // When the cluster's budget has no room for all of them, it goes to those that have been due longest.
    starts.sort_by(|(_, a), (_, b)| (a.due, &a.node).cmp(&(b.due, &b.node)));
    starts.retain(|(_, start)| {
        let fits = !start.request.needs_cluster_slot() || free_slots > 0;
        free_slots = free_slots.saturating_sub(start.request.needs_cluster_slot().into());
        fits
    });
    starts.into_iter().collect()
}

/// The edit of `node` for `owner`. It takes the other policies' changes along, so that a taint which one policy
/// releases and another starts never leaves the node. Those that have failed lately go alone.
fn build_edit(
    planner: &Planner,
    input: &PlanInput,
    starts: &BTreeMap<String, NextStart>,
    owner: &str,
    node: &Text,
) -> Option<NodeEdit> {
    let (state, work) = input.nodes.state(node).zip(planner.nodes.get(node))?;
    let goes_alone = |policy: &str| work.retries.get(policy).is_some();
    let included = |policy: &str| {
        policy == owner
            || !(goes_alone(owner)
                || goes_alone(policy)
                || work.is_waiting(policy, input.monotonic)
                || planner.is_waiting(input, policy))
    };
    let mut plan = NodePlan::new(input, &state, &work.progress);
    let due =
        plan.desired.candidates.iter().enumerate().filter_map(|(position, candidate)| match candidate.eligibility {
            Eligibility::Due { impact, due, .. }
                if needs_budget(candidate.action, impact) && impact.repair.is_none() =>
            {
                Some((due, position, candidate.policy, impact))
            }
            _ => None,
        });
    let mut due: Vec<_> = due.collect();
    due.sort_by_key(|(due, position, ..)| (*due, *position));
    let mut granted: Vec<(&str, Impact)> = Vec::new();
    for (_, position, policy, impact) in due {
        let is_next = starts.get(&policy.name).is_some_and(|start| start.node == *node);
        let mut request = BudgetRequest::new(&planner.usage, policy, state.node, impact);
        for (other, earlier) in &granted {
            request.has_cluster_slot |= earlier.disrupts;
            request = if *other == policy.name { request.after(*earlier) } else { request };
        }
        if is_next
            && policy.mode == Mode::Enforce
            && included(&policy.name)
            && planner.budget(input, policy).check(request).is_none()
        {
            granted.push((&policy.name, impact));
            plan.start(position);
        }
    }
    Some(NodeEdit { before: state.node.clone(), after: plan.edit(input, included), guard: Guard::ResourceVersion })
}

/// The conditions and labels on which the actions of these policies depend.
fn fields_read<'a>(policies: impl Iterator<Item = &'a Arc<Policy>>) -> FieldsRead {
    let mut fields = FieldsRead::default();
    for policy in policies {
        let terms = policy.actions.iter().flat_map(|action| action.when.terms());
        fields.conditions.extend(terms.map(|term| term.type_.as_str().into()));
        fields.labels.extend(policy.selector_keys().map(Text::from));
    }
    fields
}

/// The refusal of an edit that would leave too little room in the Node's annotations.
fn crowds_annotations(edit: &NodeEdit) -> Option<CallError> {
    let bytes = edit.after.annotation_bytes();
    (bytes > ANNOTATION_BYTES && bytes > edit.before.annotation_bytes() + SMALL_GROWTH).then(|| {
        let (would, may) = (bytes / 1024, ANNOTATION_BYTES / 1024);
        CallError::NotSent(format!(
            "the Node's annotations would take {would} KiB, and actions may fill only {may} of the 256 KiB that the API \
             server allows: set fewer or shorter labels and annotations"
        ))
    })
}
