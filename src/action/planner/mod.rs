//! Keeps every node's plan up to date, at a cost that depends on what changed and not on the size of the cluster.
//!
//! A node is planned again when it is marked dirty, its deadline has come, or an edited policy has put it in the
//! `replan_queue`. Its plan (`node_work`) goes into the `index` of each policy, and into the budget counts. `dispatch` takes
//! the next write from those. `retry` and `damping` hold back one policy's writes to one node.

mod damping;
pub mod dispatch;
pub mod index;
mod node_work;
mod replan_queue;
mod retry;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use self::damping::LoopDamper;
use self::index::{ActionProgress, PolicyIndex};
use self::node_work::NodeWork;
use self::replan_queue::ReplanQueue;
use super::budget::BudgetState;
use super::budget::usage::{BudgetUsage, is_unready_control_plane};
use super::input::{NodeState, PlanInput};
use super::node::{DrainOrder, NodePlan, may_concern};
use super::report::{ActionSummary, summarize};
use super::withheld::{DrainHold, HeldAction, HeldState};
use crate::api::ActionSpec;
use crate::cluster::CallError;
use crate::deadlines::Deadlines;
use crate::policy::hold::HOLD_POLICY;
use crate::policy::{Policies, Policy};
use crate::snapshot::{DrainProgress, Stored};
use crate::text::Text;

/// How many nodes are planned in one go after an edit of a policy, before the controller looks at its watches again.
const REPLAN_BATCH: usize = 50;

#[derive(Default)]
pub struct Planner {
    /// Only the nodes about which there is something to remember.
    pub(super) nodes: HashMap<Text, NodeWork>,
    /// By policy name. A deleted policy has one for as long as it has something to release.
    pub(super) indexes: BTreeMap<String, PolicyIndex>,
    pub(super) usage: BudgetUsage,
    /// The nodes that have changed. All are planned before the next write, so that budgets count them.
    pub(super) dirty: BTreeSet<Text>,
    /// The nodes that a changed policy may concern. They are planned in batches, while other policies go on writing.
    pub(super) replans: ReplanQueue,
    deadlines: Deadlines,
    /// The ends of backoffs and delays, in monotonic time.
    retry_deadlines: Deadlines,
    drains: BTreeMap<Text, Vec<DrainOrder>>,
    /// The policies that could not drain when the orders were last taken, or `None` if `drains` has changed since.
    drains_taken_under: Option<BTreeSet<String>>,
    /// The minute in which the maintenance windows were last looked at, and for which actions of each policy one was open.
    windows: (i64, BTreeMap<String, Vec<bool>>),
    /// Whether the last report raised Events.
    announces: bool,
}

impl Planner {
    /// Takes note of a new version of a Node. Writes that named the old one cannot land any more.
    pub fn node_changed(&mut self, node: &Text, only_heartbeat: bool, monotonic: Duration) {
        let mut matters = !only_heartbeat;
        if let Some(work) = self.nodes.get_mut(node) {
            matters |= work.awaits_heartbeat || !work.pending.is_empty();
            work.pending.retain(|write| write.may_land_until.is_some_and(|until| monotonic < until));
        }
        if matters {
            self.dirty.insert(Text::clone(node));
        }
    }

    /// Takes note that one of the node's repairs has changed.
    pub fn mark_dirty(&mut self, node: &Text) {
        self.dirty.insert(Text::clone(node));
    }

    /// Takes note of a deleted Node. One that is created under the same name inherits nothing.
    pub fn node_removed(&mut self, node: &Text) {
        self.forget(node);
        self.mark_dirty(node);
    }

    /// Takes note that the server has refused to create a repair, so that the policy waits and its status says why.
    pub fn repair_refused(&mut self, node: &Text, policy: &str, error: &CallError, monotonic: Duration) {
        self.nodes.entry(Text::clone(node)).or_default().retries.failed(&[policy.to_owned()], error, monotonic);
        self.mark_dirty(node);
    }

    fn forget(&mut self, node: &Text) {
        for policy in self.nodes.remove(node).into_iter().flat_map(|work| work.indexed_in) {
            self.indexes.entry(policy).or_default().set(node, None);
        }
        self.deadlines.set(node, None);
        self.retry_deadlines.set(node, None);
        self.set_drains(node, Vec::new());
    }

    /// Takes note that the policies with these names were created, edited or deleted.
    pub fn policies_changed<'a>(
        &mut self,
        policies: &Policies,
        changed: &BTreeSet<String>,
        nodes: impl Iterator<Item = NodeState<'a>>,
    ) {
        let present: Vec<_> = changed.iter().filter_map(|name| policies.get(name)).collect();
        let mut concerned = BTreeSet::new();
        for state in nodes {
            let node = state.node;
            let mut is_concerned = state.record().policies().any(|policy| changed.contains(policy))
                || self.usage.claims_of(&node.name).iter().any(|claim| changed.contains(&claim.policy))
                || present.iter().any(|policy| may_concern(policy, node));
            if let Some(work) = self.nodes.get_mut(&node.name) {
                is_concerned |= work.indexed_in.iter().any(|policy| changed.contains(policy));
                // The severity of one policy's condition bears on the actions of another.
                is_concerned |=
                    changed.iter().any(|policy| node.condition_record().policies.contains_key(policy.as_str()));
                // The edit may be the remedy for a refusal or a loop.
                work.retries.retain(|policy| !changed.contains(policy));
                if changed.iter().any(|policy| work.damper.contains(policy)) {
                    (work.damper, is_concerned) = (LoopDamper::default(), true);
                }
            }
            // A damaged record is rebuilt from the policies, so its budget slots may have changed.
            if node.action_annotation == Stored::Unreadable {
                self.dirty.insert(Text::clone(&node.name));
            } else if is_concerned {
                concerned.insert(Text::clone(&node.name));
            }
        }
        for name in changed {
            self.indexes.entry(name.clone()).or_default().reported_under = None;
            self.windows.1.remove(name);
        }
        self.replans.add(changed, concerned);
    }

    pub fn drain_progressed(&mut self, order: &DrainOrder, progress: DrainProgress) {
        self.nodes.entry(Text::clone(&order.node)).or_default().progress.insert(&order.policy, &order.action, progress);
        self.dirty.insert(Text::clone(&order.node));
    }

    /// Whether [`Self::plan`] has something to do that no deadline stands for.
    pub fn has_work(&self) -> bool {
        !self.dirty.is_empty() || !self.replans.is_empty()
    }

    /// Plans the nodes that are dirty or due, and a batch of those that an edited policy may concern.
    pub fn plan(&mut self, input: &PlanInput) {
        self.dirty.extend(self.deadlines.due(input.now).chain(self.retry_deadlines.due(input.monotonic)).cloned());
        self.dirty.extend(self.replans.take(REPLAN_BATCH));
        self.follow_windows(input);
        self.plan_changed(input);
    }

    /// Plans only the nodes that are dirty.
    pub fn plan_changed(&mut self, input: &PlanInput) {
        for node in std::mem::take(&mut self.dirty) {
            self.plan_node(input, &node);
        }
    }

    /// Marks a policy's nodes dirty when one of its windows has opened or closed. Windows follow the wall clock, which
    /// can jump, so no deadline can stand for them.
    fn follow_windows(&mut self, input: &PlanInput) {
        let (minute, open) = &mut self.windows;
        if std::mem::replace(minute, input.wall_clock.timestamp() / 60) == *minute {
            return;
        }
        let has_windows =
            |policy: &&Arc<Policy>| policy.actions.iter().any(|action| !action.maintenance_windows.is_empty());
        for policy in input.policies.values().filter(has_windows) {
            let now: Vec<_> =
                policy.actions.iter().map(|action| policy.is_in_window(action, input.wall_clock)).collect();
            if open.insert(policy.name.clone(), now.clone()) != Some(now) {
                self.dirty
                    .extend(self.indexes.get(&policy.name).into_iter().flat_map(|index| index.nodes.keys().cloned()));
            }
        }
    }

    /// Whether the policy may write nothing for now, because what the planner knows of it may be incomplete.
    pub fn is_waiting(&self, input: &PlanInput, policy: &str) -> bool {
        self.replans.holds(policy) || input.awaits_repairs(policy)
    }

    pub(super) fn plan_node(&mut self, input: &PlanInput, name: &Text) {
        let is_of_interest = |state: &NodeState| {
            self.nodes.contains_key(name)
                || state.node.action_annotation != Stored::Absent
                || !state.record().applied.is_empty()
                || input.repairs.active(name).next().is_some()
                || is_unready_control_plane(state.node)
                || input.policies.values().any(|policy| may_concern(policy, state.node))
        };
        let Some(state) = input.nodes.state(name).filter(is_of_interest) else {
            self.usage.set(input, name, None, &[]);
            return self.forget(name);
        };
        let mut work = self.nodes.remove(name).unwrap_or_default();
        work.progress.retain(|policy, action, progress| {
            let applied = state.node.action_record().applied.get(policy, action).filter(|applied| applied.drains());
            applied.is_some_and(|applied| applied.drain.as_ref() != Some(progress))
        });
        let damper_deadline = work.damper.expire(input.monotonic);
        self.usage.set(input, name, Some(state), &work.pending);

        let plan = NodePlan::new(input, &state, &work.progress);
        let entries = work.index_entries(input, &state, &plan, &self.usage);
        let earlier = std::mem::replace(&mut work.indexed_in, entries.keys().cloned().collect());
        for policy in earlier.into_iter().filter(|policy| !entries.contains_key(policy)) {
            self.indexes.entry(policy).or_default().set(name, None);
        }
        for (policy, entry) in entries {
            self.indexes.entry(policy).or_default().set(name, Some(entry));
        }
        self.deadlines.set(name, plan.desired.deadline);
        self.retry_deadlines.set(name, damper_deadline.into_iter().chain(work.retries.deadline(input.monotonic)).min());
        work.awaits_heartbeat = plan.desired.awaits_heartbeat;
        self.set_drains(name, plan.drains);
        if !work.is_empty() {
            self.nodes.insert(Text::clone(name), work);
        }
    }

    fn set_drains(&mut self, node: &Text, drains: Vec<DrainOrder>) {
        if self.drains.remove(node).unwrap_or_default() != drains {
            self.drains_taken_under = None;
        }
        if !drains.is_empty() {
            self.drains.insert(Text::clone(node), drains);
        }
    }

    pub fn budget(&self, input: &PlanInput, policy: &Policy) -> BudgetState {
        let affected = self.indexes.get(&policy.name).map_or(0, |index| index.affected);
        BudgetState::new(input, &self.usage, policy, affected)
    }

    /// Every unfinished drain that is no step of a repair, or `None` if they are as the last call gave them.
    pub fn take_drains(&mut self, input: &PlanInput) -> Option<Vec<DrainOrder>> {
        let hold_of = |policy: &Policy| {
            // Until all nodes have been planned under its new spec, it is not known whether `haltAbove` is exceeded.
            let is_replanning = self.is_waiting(input, &policy.name).then_some(DrainHold::PolicyFrozen);
            is_replanning.or_else(|| self.budget(input, policy).steps.halt.map(DrainHold::BudgetCheck))
        };
        let drains = |action: &ActionSpec| action.drain.is_some();
        let can_drain =
            input.policies.values().filter(|policy| !self.drains.is_empty() && policy.actions.iter().any(drains));
        let holds: BTreeMap<_, _> =
            can_drain.filter_map(|policy| Some((policy.name.clone(), hold_of(policy)?))).collect();
        let held: BTreeSet<_> = holds.keys().cloned().collect();
        if self.drains_taken_under.as_ref() == Some(&held) {
            return None;
        }
        self.drains_taken_under = Some(held);
        let with_hold = |order: &DrainOrder| {
            let action = input.policies.get(&order.policy).and_then(|policy| policy.action(&order.action));
            let of_policy = holds.get(&order.policy).filter(|_| !action.is_some_and(|action| action.ignore_budget));
            DrainOrder { hold: order.hold.or(of_policy.copied()), ..order.clone() }
        };
        Some(self.drains.values().flatten().map(with_hold).collect())
    }

    /// The actions that are triggered, but not yet for `forSeconds`.
    pub fn waiting(&self, input: &PlanInput) -> Vec<HeldAction> {
        let mut waiting = Vec::new();
        for policy in input.policies.values() {
            for (node, entry) in self.indexes.get(&policy.name).into_iter().flat_map(|index| &index.nodes) {
                let entries =
                    entry.actions.iter().filter(|it| it.progress == Some(ActionProgress::Held(HeldState::Waiting)));
                waiting.extend(entries.filter_map(|it| policy.actions.get(it.position)).map(|action| HeldAction {
                    policy: policy.name.clone(),
                    action: action.name.clone(),
                    node: Text::clone(node),
                    state: HeldState::Waiting,
                }));
            }
        }
        waiting
    }

    /// The number of actions' drains that have timed out, and are still being tried.
    pub fn timed_out_drains(&self) -> usize {
        self.drains.values().flatten().filter(|order| order.timed_out && order.policy != HOLD_POLICY).count()
    }

    /// The number of nodes that count against `--max-disrupted-nodes`.
    pub fn disrupted(&self) -> u32 {
        self.usage.of_cluster()
    }

    /// The summary of each policy that may have a new one. Actions that are newly held back go to `announce`, if it
    /// is given.
    pub fn report(
        &mut self,
        input: &PlanInput,
        mut announce: Option<&mut Vec<HeldAction>>,
    ) -> Vec<(String, ActionSummary)> {
        self.indexes.retain(|name, index| !index.nodes.is_empty() || input.policies.contains_key(name));
        // What a standby has reported has had no Events yet.
        if !std::mem::replace(&mut self.announces, announce.is_some()) && announce.is_some() {
            self.indexes.values_mut().for_each(|index| index.reported_under = None);
        }
        let mut summaries = Vec::new();
        for policy in input.policies.values().filter(|policy| !self.replans.holds(&policy.name)) {
            let index = self.indexes.entry(policy.name.clone()).or_default();
            let budget = BudgetState::new(input, &self.usage, policy, index.affected);
            if index.reported_under.replace(budget.clone()).as_ref() != Some(&budget) {
                summaries.push((policy.name.clone(), summarize(policy, index, &budget, announce.as_deref_mut())));
            }
        }
        summaries
    }
}
