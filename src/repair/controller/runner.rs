//! Starts repairs, and sends the writes and tasks that their decisions call for: one at a time for each repair.
//!
//! A repair is decided on again only when something that it depends on has changed, or its deadline has come. It depends
//! on itself, its Node, the policies, its policy's budget and windows, the reports of its calls, and once its Node is
//! deleted on the Nodes that could replace it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::queue::RepairQueue;
use crate::action::drain::DrainReport;
use crate::action::repair::history::{ActionHistory, has_expired, was_postponed, with_failed_finally};
use crate::action::repair::{RepairCache, RepairSource};
use crate::action::{DrainHold, DrainOrder, PlanInput, Planner, StepBudget, Trigger, next_repair, open_request};
use crate::api::{Repair, RepairStatus, StoredRepair};
use crate::cluster::{Backoff, CallError, WatchStep, wait_after_refusals};
use crate::policy::scope::{is_exempt, targets};
use crate::repair::{self, RepairDecision, RepairReports, RepairTimers, StepReport, StepTask, TaskKind};
use crate::snapshot::NodeSnapshot;
use crate::text::Text;

/// The pause between two runs of a task that has not finished.
const TASK_PAUSE: Duration = Duration::from_secs(2);
/// The most writes in flight, and how many of those may be for repairs that have ended.
const CONCURRENCY: usize = 8;
const CONCURRENCY_OF_ENDED: usize = 2;

/// A call to the API server that a repair needs.
pub enum RepairCall {
    /// Its result goes to [`RepairRunner::write_finished`].
    Write(Box<RepairWrite>),
    /// Its report goes to [`RepairRunner::task_finished`].
    Task(Box<StepTask>),
}

#[derive(Clone, Debug)]
#[expect(clippy::large_enum_variant, reason = "it travels in a box")]
pub enum RepairWrite {
    Create(Repair),
    /// Stores the status of `after`, provided that the repair still has its resourceVersion.
    Update {
        before: RepairStatus,
        after: Repair,
    },
    Delete(Repair),
}

impl RepairWrite {
    pub fn repair(&self) -> &Repair {
        match self {
            Self::Create(repair) | Self::Update { after: repair, .. } | Self::Delete(repair) => repair,
        }
    }
}

/// The controller's caches, at one moment.
pub trait Caches {
    fn input(&self) -> PlanInput<'_>;
    fn nodes(&self) -> impl Iterator<Item = &NodeSnapshot>;
    fn repairs_mut(&mut self) -> &mut RepairCache;
}

#[derive(Default)]
pub struct RepairRunner {
    /// By the names of the node and the repair: those that are active, or have something left to do.
    work: BTreeMap<(Text, String), RepairWork>,
    queue: RepairQueue,
    /// For each policy with repairs, what its repairs were last decided under.
    decided_under: BTreeMap<String, PolicyState>,
    /// By node: each action whose planned repairs were postponed and are still wanted, and how many in a row were.
    postponed: BTreeMap<Text, Vec<([String; 3], u32)>>,
    /// By node: each action whose `finally` has failed there.
    failed_finally: BTreeMap<Text, Vec<[String; 3]>>,
    have_drains_changed: bool,
    writes_in_flight: usize,
}

/// What bears on all repairs of one policy, and changes without an event of theirs.
#[derive(PartialEq)]
struct PolicyState {
    budget: StepBudget,
    open_windows: Vec<bool>,
    is_waiting: bool,
}

#[derive(Default)]
struct RepairWork {
    policy: String,
    timers: RepairTimers,
    reports: RepairReports,
    drain: Option<DrainOrder>,
    is_writing: bool,
    /// The monotonic time before which no write is tried again.
    write_at: Duration,
    /// The same for the task that ran last. Any other need not wait for it.
    task_at: Option<(TaskKind, Duration)>,
    backoff: Backoff,
    /// How many writes in a row have failed, and how many runs of a task in a row were refused.
    failures: u32,
    refusals: u32,
}

impl RepairRunner {
    pub fn has_work(&self) -> bool {
        self.queue.has_work()
    }

    /// Whether a repair waits for the controller itself.
    pub fn is_behind(&self) -> bool {
        self.queue.is_behind()
    }

    /// The repairs that run or wait for an acknowledgement, as far as the leader has decided on them.
    pub fn active<'a>(&'a self, repairs: &'a RepairCache) -> impl Iterator<Item = &'a Repair> {
        let known = self.work.keys().filter_map(|(node, name)| repairs.get(node, name));
        known.filter(|repair| repair.is_stored() && repair.status.is_active())
    }

    pub fn postponed(&self) -> Vec<([String; 3], u32)> {
        self.postponed.values().flatten().cloned().collect()
    }

    pub fn failed_finally(&self) -> Vec<[String; 3]> {
        self.failed_finally.values().flatten().cloned().collect()
    }

    pub fn drains(&self) -> impl Iterator<Item = DrainOrder> {
        self.work.values().filter_map(|work| {
            let is_waiting = self.decided_under.get(&work.policy).is_some_and(|it| it.is_waiting);
            let order = work.drain.clone()?;
            Some(DrainOrder { hold: order.hold.or(is_waiting.then_some(DrainHold::PolicyFrozen)), ..order })
        })
    }

    /// Whether [`Self::drains`] has changed since the last call.
    pub fn take_drain_change(&mut self) -> bool {
        std::mem::take(&mut self.have_drains_changed)
    }

    /// `node` is the new version, or the last one of a Node that is gone.
    pub fn node_changed(&mut self, repairs: &RepairCache, node: &NodeSnapshot, only_heartbeat: bool) {
        if !only_heartbeat {
            self.queue.possible_replacement_changed(node.created);
        }
        if repairs.of_node(&node.name).any(|repair| !only_heartbeat || repair.status.is_active()) {
            self.queue.mark(&node.name);
        }
    }

    /// Call it when a policy has changed. Any policy's conditions bear on any repair's verification.
    pub fn decide_active_again(&mut self) {
        self.work.keys().map(|(node, _)| node).chain(self.postponed.keys()).for_each(|node| self.queue.mark(node));
    }

    fn changed(&mut self, planner: &mut Planner, node: &str) {
        let node = Text::from(node);
        planner.mark_dirty(&node);
        self.queue.mark(&node);
    }

    /// Takes in what the watch has seen. Returns the tasks that a deleted repair leaves behind.
    pub fn watched(
        &mut self,
        cluster: &mut impl Caches,
        planner: &mut Planner,
        step: WatchStep<StoredRepair>,
    ) -> Vec<StepTask> {
        let observed = cluster.input().now;
        match step {
            WatchStep::ListBegan => cluster.repairs_mut().begin_list(),
            WatchStep::Listed(StoredRepair { repair: Some(repair), .. }) => {
                planner.mark_dirty(&repair.spec.node_name.as_str().into());
                cluster.repairs_mut().store_listed(repair, observed);
            }
            WatchStep::ListEnded => {
                self.start_over(cluster, planner);
                cluster.repairs_mut().end_list();
            }
            WatchStep::Resumed => self.start_over(cluster, planner),
            WatchStep::Applied(StoredRepair { repair: Some(repair), .. }) => {
                self.changed(planner, &repair.spec.node_name);
                cluster.repairs_mut().store(repair, RepairSource::Watch, observed);
            }
            WatchStep::Deleted(StoredRepair { repair: Some(repair), .. }) => {
                self.changed(planner, &repair.spec.node_name);
                cluster.repairs_mut().remove(&repair.spec.node_name, &repair.name);
                // The Node that it had taken as its replacement is free again.
                if repair.status.replacement.is_some() {
                    self.queue.possible_replacement_changed(i64::MAX);
                }
                return repair::object_deletions(&repair).into_iter().chain(repair::pod_stops(&repair)).collect();
            }
            // The cache may hold an earlier version, which this release could read.
            WatchStep::Applied(_) | WatchStep::Deleted(_) => cluster.repairs_mut().doubt(),
            WatchStep::Listed(_) | WatchStep::Failed => {}
        }
        Vec::new()
    }

    /// Has every node that a repair concerns decided on again, now that the cache is current.
    fn start_over(&mut self, cluster: &impl Caches, planner: &mut Planner) {
        let linked = cluster
            .nodes()
            .filter(|node| node.action_record().applied.values().any(|applied| applied.repair.is_some()));
        linked.map(|node| &node.name).chain(cluster.input().repairs.nodes()).for_each(|node| planner.mark_dirty(node));
        self.queue.start_over();
    }

    /// Forgets all timers and calls. A repair whose creation may yet land is found by the next leader.
    pub fn stop(&mut self, repairs: &mut RepairCache, planner: &mut Planner) {
        let stopped = std::mem::replace(self, Self { have_drains_changed: true, ..Self::default() });
        for (node, name) in stopped.work.into_keys() {
            if repairs.get(&node, &name).is_some_and(|repair| !repair.is_stored()) {
                repairs.remove(&node, &name);
                planner.mark_dirty(&node);
            }
        }
    }

    pub fn drain_progressed(&mut self, order: &DrainOrder, report: DrainReport) {
        if let Some((name, attempt)) = &order.attempt
            && let Some(work) = self.work.get_mut(&(Text::clone(&order.node), name.clone()))
        {
            work.reports.drain_progressed(*attempt, report);
            self.queue.mark(&order.node);
        }
    }

    pub fn task_finished(&mut self, task: &StepTask, report: StepReport, monotonic: Duration) {
        let node = Text::from(task.repair.spec.node_name.as_str());
        if let Some(work) = self.work.get_mut(&(Text::clone(&node), task.repair.name.clone())) {
            work.refusals = if matches!(report, StepReport::Refused(_)) { work.refusals + 1 } else { 0 };
            let has_progressed = report.is_final() || matches!(report, StepReport::PodChanged(_));
            let pause =
                if has_progressed { Duration::ZERO } else { wait_after_refusals(work.refusals).max(TASK_PAUSE) };
            work.task_at = Some((task.kind, monotonic + pause));
            work.reports.task_ended(task.attempt, task.kind, report);
            self.queue.mark(&node);
        }
    }

    /// Takes in the end of a write, with the stored repair if it made one. Returns whether it was still awaited.
    pub fn write_finished(
        &mut self,
        cluster: &mut impl Caches,
        planner: &mut Planner,
        write: &RepairWrite,
        result: Result<Option<Repair>, CallError>,
    ) -> bool {
        let (sent, node) = (write.repair(), Text::from(write.repair().spec.node_name.as_str()));
        let Some(work) = self.work.get_mut(&(Text::clone(&node), sent.name.clone())).filter(|work| work.is_writing)
        else {
            return false;
        };
        (work.is_writing, self.writes_in_flight) = (false, self.writes_in_flight.saturating_sub(1));
        let PlanInput { repairs, repairs_are_current, now, monotonic, .. } = cluster.input();
        let (is_cached, during_list) = (repairs.get(&node, &sent.name).is_some(), !repairs_are_current);
        match result {
            Ok(stored) => {
                (work.backoff, work.failures) = (Backoff::default(), 0);
                let source = RepairSource::Write { during_list };
                match stored {
                    // The watch has seen it deleted meanwhile.
                    Some(_) if !is_cached => {}
                    Some(stored) => cluster.repairs_mut().store(stored, source, now),
                    None => cluster.repairs_mut().remove_ahead_of_watch(&node, &sent.name, during_list),
                }
            }
            // Only a first try is known not to have landed. After one whose answer was lost, the slot stays taken.
            Err(error) if !sent.is_stored() && (error.is_refusal() || error.is_not_found()) && work.failures == 0 => {
                cluster.repairs_mut().remove(&node, &sent.name);
                planner.repair_refused(&node, &sent.spec.policy_name, &error, monotonic);
            }
            Err(error) if error.is_not_found() && sent.is_stored() => {
                cluster.repairs_mut().remove_ahead_of_watch(&node, &sent.name, during_list)
            }
            Err(error) => {
                work.failures += 1;
                let wait =
                    if error.is_refusal() { wait_after_refusals(work.failures) } else { work.backoff.next_wait() };
                work.write_at = monotonic + wait;
            }
        }
        self.changed(planner, &node);
        true
    }

    /// Starts the repairs that the budgets allow, and decides on those that are due. Only the leader calls it, with
    /// current caches and after `Planner::plan`.
    pub fn work(&mut self, cluster: &mut impl Caches, planner: &mut Planner) -> Vec<RepairCall> {
        for _ in self.writes_in_flight..CONCURRENCY {
            let input = cluster.input();
            let suffix: String = std::iter::repeat_with(|| fastrand::digit(36)).take(5).collect();
            let next = next_repair(planner, &input);
            let Some(new) =
                next.map(|(state, policy, action)| repair::new_repair(&input, &state, policy, action, &suffix))
            else {
                break;
            };
            let now = input.now;
            self.changed(planner, &new.spec.node_name);
            cluster.repairs_mut().store(new, RepairSource::Watch, now);
            planner.plan_changed(&cluster.input());
        }
        let input = cluster.input();
        self.follow_policies(&input, planner);
        if self.queue.take_in_time(input.repairs, input.now, input.monotonic) {
            self.decide_active_again();
        }
        let mut calls = Vec::new();
        let room = [CONCURRENCY, CONCURRENCY_OF_ENDED].map(|limit| limit.saturating_sub(self.writes_in_flight));
        for node in self.queue.take_batch(room) {
            self.decide_node(cluster, planner, &node, &mut calls);
        }
        calls
    }

    /// Drops the nodes that wait for a decision, which a replica that may not act cannot make. All are looked at once
    /// it may.
    pub fn suspend(&mut self) {
        self.queue.start_over();
        self.have_drains_changed |= self.decided_under.values().any(|it| !it.is_waiting);
        self.decided_under.values_mut().for_each(|it| it.is_waiting = true);
    }

    fn follow_policies(&mut self, input: &PlanInput, planner: &Planner) {
        let (mut earlier, mut changed) = (std::mem::take(&mut self.decided_under), BTreeSet::new());
        for policy in input.policies.values().filter(|policy| !self.work.is_empty() && policy.has_repairs()) {
            let current = PolicyState {
                budget: planner.budget(input, policy).steps,
                open_windows: policy.actions.iter().map(|it| policy.is_in_window(it, input.wall_clock)).collect(),
                is_waiting: planner.is_waiting(input, &policy.name),
            };
            changed.extend((earlier.remove(&policy.name).as_ref() != Some(&current)).then_some(&policy.name));
            self.decided_under.insert(policy.name.clone(), current);
        }
        if !changed.is_empty() {
            self.have_drains_changed = true;
            let concerned = self.work.iter().filter(|(_, work)| changed.contains(&work.policy));
            concerned.for_each(|((node, _), _)| self.queue.mark(node));
        }
    }

    /// Decides on all repairs that Nodes of this name have had, and says when to do so again.
    fn decide_node(&mut self, cluster: &mut impl Caches, planner: &Planner, node: &Text, calls: &mut Vec<RepairCall>) {
        self.queue.forget(node);
        let known = self.work.range((Text::clone(node), String::new())..).take_while(|((found, _), _)| found == node);
        let cached = cluster.input().repairs.of_node(node).map(|repair| repair.name.clone());
        for name in known.map(|((_, name), _)| name.clone()).chain(cached).collect::<BTreeSet<_>>() {
            let key = (Text::clone(node), name);
            let mut work = self.work.remove(&key).unwrap_or_default();
            let drain = work.drain.clone();
            let is_unfinished = self.decide(cluster, planner, &key, &mut work, calls);
            self.have_drains_changed |= work.drain != drain;
            self.work.extend((is_unfinished || work.is_writing || work.reports.is_task_running).then_some((key, work)));
        }
        let postponed = postponed_on(&cluster.input(), node);
        self.postponed.remove(node);
        self.postponed.extend((!postponed.is_empty()).then(|| (Text::clone(node), postponed)));
        let failed = failed_finally_on(&cluster.input(), node);
        self.failed_finally.remove(node);
        self.failed_finally.extend((!failed.is_empty()).then(|| (Text::clone(node), failed)));
    }

    /// Returns whether the repair has anything left to do.
    fn decide(
        &mut self,
        cluster: &mut impl Caches,
        planner: &Planner,
        (node, name): &(Text, String),
        work: &mut RepairWork,
        calls: &mut Vec<RepairCall>,
    ) -> bool {
        let input = cluster.input();
        let Some(repair) = input.repairs.get(node, name) else {
            work.drain = None;
            return false;
        };
        work.policy.clone_from(&repair.spec.policy_name);
        if planner.is_waiting(&input, &work.policy) {
            self.queue.mark_at(node, input.monotonic);
            return true;
        }
        let RepairDecision { status, task, drain, timers, awaits_nodes_since } =
            repair::decide(&input, repair, &|policy| planner.budget(&input, policy).steps, &work.reports, &work.timers);
        self.queue.depend(node, timers.wake_at, awaits_nodes_since);
        (work.timers, work.drain) = (timers, drain);
        let write = match task {
            // The end of the write brings the next decision.
            _ if work.is_writing => return true,
            _ if !repair.is_stored() => RepairWrite::Create(repair.clone()),
            _ if status != repair.status => {
                RepairWrite::Update { before: repair.status.clone(), after: Repair { status, ..repair.clone() } }
            }
            None if has_expired(input.repairs, input.policies, repair, input.wall_clock) => {
                RepairWrite::Delete(repair.clone())
            }
            None => return status.is_active(),
            Some(task) => {
                if let Some((_, time)) =
                    work.task_at.filter(|(kind, time)| *kind == task.kind && input.monotonic < *time)
                {
                    self.queue.mark_at(node, time);
                } else if !std::mem::replace(&mut work.reports.is_task_running, true) {
                    calls.push(RepairCall::Task(Box::new(task)));
                }
                return true;
            }
        };
        let is_active = repair.status.is_active();
        if input.monotonic < work.write_at {
            self.queue.mark_at(node, work.write_at);
        } else if self.writes_in_flight >= if is_active { CONCURRENCY } else { CONCURRENCY_OF_ENDED } {
            self.queue.wait_for_room(node, is_active);
        } else {
            if let RepairWrite::Update { before, after } = &write {
                let observed = input.now;
                cluster.repairs_mut().count_unconfirmed(before, after, observed);
            }
            (work.is_writing, self.writes_in_flight) = (true, self.writes_in_flight + 1);
            calls.push(RepairCall::Write(Box::new(write)));
        }
        true
    }
}

/// For each action that still wants to repair the node, how many of its planned repairs in a row were postponed.
fn postponed_on(input: &PlanInput, node: &str) -> Vec<([String; 3], u32)> {
    let postponed = input.repairs.of_node(node).filter(|repair| was_postponed(&repair.status));
    let actions: BTreeSet<_> = postponed.map(|repair| (&repair.spec.policy_name, &repair.spec.action_name)).collect();
    let count = |(policy, action): (&String, &String)| {
        let (state, policy) = input.nodes.state(node).zip(input.policies.get(policy))?;
        let spec = policy
            .action(action)
            .filter(|spec| targets(policy, spec, state.node) && !is_exempt(state.node, &policy.name))?;
        let times = ActionHistory::of(input.repairs, state.node, &policy.name, action).postponed().count();
        let is_wanted = matches!(input.trigger(&state, policy, spec), Trigger::Holds { .. })
            || open_request(input, &state, policy, spec).is_some();
        (is_wanted && !state.node.is_held() && times > 0)
            .then(|| ([policy.name.clone(), action.clone(), node.into()], times.try_into().unwrap_or(u32::MAX)))
    };
    actions.into_iter().filter_map(count).collect()
}

/// The actions whose latest `finally` on the node has had a failure that nobody has acknowledged.
fn failed_finally_on(input: &PlanInput, node: &str) -> Vec<[String; 3]> {
    let failed = with_failed_finally(input.repairs.of_node(node), input.nodes.state(node).map(|state| state.node));
    failed
        .iter()
        .map(|it| [&it.spec.policy_name, &it.spec.action_name, &it.spec.node_name].map(String::clone))
        .collect()
}
