//! Starts repairs, and sends the writes and tasks that their decisions call for: one at a time for each repair.
//!
//! A repair is decided on again only when something that it depends on has changed, or its deadline has come. It depends
//! on itself, its Node, the policies, its policy's budget and windows, the reports of its calls, and once its Node is
//! deleted on the Nodes that could replace it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::interface::{ControllerCommand, Moment, RepairWrite};
use super::repair_queue::RepairQueue;
use super::view::ClusterView;
use crate::action::drain::DrainReport;
use crate::action::repairs::history::{ActionHistory, has_expired, was_postponed, with_failed_finally};
use crate::action::repairs::{RepairArrival, RepairCache};
use crate::action::{DrainHold, DrainOrder, PlanInput, Planner, StepBudget, Trigger, next_repair, open_request};
use crate::api::{Repair, StoredRepair};
use crate::cluster::{Backoff, CallError, Change, wait_after_refusals};
use crate::policy::scope::{is_exempt, targets};
use crate::repair::{self, RepairDecision, RepairReports, RepairTimers, StepReport, StepTask, TaskKind};
use crate::snapshot::NodeSnapshot;
use crate::text::Text;

/// The pause between two runs of a task that has not finished.
const TASK_PAUSE: Duration = Duration::from_secs(2);
/// The most writes in flight, and how many of those may be for repairs that have ended.
const CONCURRENCY: usize = 8;
const CONCURRENCY_OF_ENDED: usize = 2;

#[derive(Default)]
pub struct RepairRunner {
    /// By the names of the node and the repair: those that are active, or have something left to do.
    work: BTreeMap<(Text, String), RepairWork>,
    queue: RepairQueue,
    /// For each policy with repairs, what its repairs were last decided under.
    decided_under: BTreeMap<String, PolicyCircumstances>,
    /// By node: each action whose planned repairs were postponed and are still wanted, and how many in a row were.
    postponed: BTreeMap<Text, Vec<([String; 3], u32)>>,
    /// By node: each action whose `finally` has failed there.
    failed_finally: BTreeMap<Text, Vec<[String; 3]>>,
    have_drains_changed: bool,
    writes_in_flight: usize,
}

/// What bears on all repairs of one policy, and changes without an event of theirs.
#[derive(PartialEq)]
struct PolicyCircumstances {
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
    pub fn active<'a>(&'a self, cluster: &'a ClusterView) -> impl Iterator<Item = &'a Repair> {
        let known = self.work.keys().filter_map(|(node, name)| cluster.repairs.get(node, name));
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
        cluster: &mut ClusterView,
        planner: &mut Planner,
        change: Change<StoredRepair>,
        now: &Moment,
    ) -> Vec<StepTask> {
        let observed = cluster.clock.stamp(now.monotonic);
        match change {
            Change::Listed(objects) => {
                let linked = cluster.nodes.iter().map(|cached| &cached.node);
                let linked =
                    linked.filter(|node| node.action_record().applied.values().any(|applied| applied.repair.is_some()));
                let mut nodes: BTreeSet<_> =
                    linked.map(|node| &node.name).chain(cluster.repairs.nodes()).cloned().collect();
                cluster.repairs.replace(objects.into_iter().filter_map(|object| object.repair).collect(), observed);
                nodes.extend(cluster.repairs.nodes().cloned());
                for node in &nodes {
                    planner.mark_dirty(node);
                }
                self.queue.start_over();
            }
            Change::Applied(StoredRepair { repair: Some(repair), .. }) => {
                self.changed(planner, &repair.spec.node_name);
                cluster.repairs.store(repair, RepairArrival::Watch, observed);
            }
            Change::Deleted(StoredRepair { repair: Some(repair), .. }) => {
                self.changed(planner, &repair.spec.node_name);
                cluster.repairs.remove(&repair.spec.node_name, &repair.name);
                // The Node that it had taken as its replacement is free again.
                if repair.status.replacement.is_some() {
                    self.queue.possible_replacement_changed(i64::MAX);
                }
                return repair::object_deletions(&repair).into_iter().chain(repair::pod_stops(&repair)).collect();
            }
            Change::Applied(_) | Change::Deleted(_) | Change::Failed | Change::Resumed => {}
        }
        Vec::new()
    }

    /// Forgets all timers and calls. A repair whose creation may yet land is found by the next leader's list.
    pub fn stop(&mut self, cluster: &mut ClusterView, planner: &mut Planner) {
        let stopped = std::mem::replace(self, Self { have_drains_changed: true, ..Self::default() });
        for (node, name) in stopped.work.into_keys() {
            if cluster.repairs.get(&node, &name).is_some_and(|repair| !repair.is_stored()) {
                cluster.repairs.remove(&node, &name);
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

    pub fn task_finished(&mut self, task: &StepTask, report: StepReport, now: &Moment) {
        let node = Text::from(task.repair.spec.node_name.as_str());
        if let Some(work) = self.work.get_mut(&(Text::clone(&node), task.repair.name.clone())) {
            work.refusals = if matches!(report, StepReport::Refused(_)) { work.refusals + 1 } else { 0 };
            let has_progressed = report.is_final() || matches!(report, StepReport::PodChanged(_));
            let pause =
                if has_progressed { Duration::ZERO } else { wait_after_refusals(work.refusals).max(TASK_PAUSE) };
            work.task_at = Some((task.kind, now.monotonic + pause));
            work.reports.task_ended(task.attempt, task.kind, report);
            self.queue.mark(&node);
        }
    }

    /// Takes in the end of a write, with the stored repair if it made one. Returns whether it was still awaited.
    pub fn write_finished(
        &mut self,
        cluster: &mut ClusterView,
        planner: &mut Planner,
        write: &RepairWrite,
        result: Result<Option<Repair>, CallError>,
        now: &Moment,
    ) -> bool {
        let (sent, node) = (write.repair(), Text::from(write.repair().spec.node_name.as_str()));
        let Some(work) = self.work.get_mut(&(Text::clone(&node), sent.name.clone())).filter(|work| work.is_writing)
        else {
            return false;
        };
        (work.is_writing, self.writes_in_flight) = (false, self.writes_in_flight.saturating_sub(1));
        let (cached, during_list) = (cluster.repairs.get(&node, &sent.name), !now.repairs_are_current);
        match result {
            Ok(stored) => {
                (work.backoff, work.failures) = (Backoff::default(), 0);
                let arrival = RepairArrival::Write { during_list };
                match stored {
                    // The watch has seen it deleted meanwhile.
                    Some(_) if cached.is_none() => {}
                    Some(stored) => cluster.repairs.store(stored, arrival, cluster.clock.stamp(now.monotonic)),
                    None => cluster.repairs.remove_ahead_of_watch(&node, &sent.name, during_list),
                }
            }
            // Only a first try is known not to have landed. After one whose answer was lost, the slot stays taken.
            Err(error) if !sent.is_stored() && (error.is_refusal() || error.is_not_found()) && work.failures == 0 => {
                cluster.repairs.remove(&node, &sent.name);
                planner.repair_refused(&node, &sent.spec.policy_name, &error, now.monotonic);
            }
            Err(error) if error.is_not_found() && sent.is_stored() => {
                cluster.repairs.remove_ahead_of_watch(&node, &sent.name, during_list)
            }
            Err(error) => {
                work.failures += 1;
                let wait =
                    if error.is_refusal() { wait_after_refusals(work.failures) } else { work.backoff.next_wait() };
                work.write_at = now.monotonic + wait;
            }
        }
        self.changed(planner, &node);
        true
    }

    /// Starts the repairs that the budgets allow, and decides on those that are due. Only the leader calls it, with
    /// current caches and after `Planner::plan`.
    pub fn work(&mut self, cluster: &mut ClusterView, planner: &mut Planner, now: &Moment) -> Vec<ControllerCommand> {
        for _ in self.writes_in_flight..CONCURRENCY {
            let input = cluster.plan_input(now);
            let suffix: String = std::iter::repeat_with(|| fastrand::digit(36)).take(5).collect();
            let next = next_repair(planner, &input);
            let Some(new) =
                next.map(|(state, policy, action)| repair::new_repair(&input, &state, policy, action, &suffix))
            else {
                break;
            };
            self.changed(planner, &new.spec.node_name);
            cluster.repairs.store(new, RepairArrival::Watch, cluster.clock.stamp(now.monotonic));
            planner.plan_changed(&cluster.plan_input(now));
        }
        let input = cluster.plan_input(now);
        self.follow_circumstances(&input, planner);
        if self.queue.take_in_time(&cluster.repairs, input.now, now.monotonic) {
            self.decide_active_again();
        }
        let mut commands = Vec::new();
        let room = [CONCURRENCY, CONCURRENCY_OF_ENDED].map(|limit| limit.saturating_sub(self.writes_in_flight));
        for node in self.queue.take_batch(room) {
            self.decide_node(cluster, planner, &node, now, &mut commands);
        }
        commands
    }

    /// Drops the nodes that wait for a decision, which a replica that may not act cannot make. All are looked at once
    /// it may.
    pub fn suspend(&mut self) {
        self.queue.start_over();
        self.have_drains_changed |= self.decided_under.values().any(|it| !it.is_waiting);
        self.decided_under.values_mut().for_each(|it| it.is_waiting = true);
    }

    fn follow_circumstances(&mut self, input: &PlanInput, planner: &Planner) {
        let (mut earlier, mut changed) = (std::mem::take(&mut self.decided_under), BTreeSet::new());
        for policy in input.policies.values().filter(|policy| !self.work.is_empty() && policy.has_repairs()) {
            let now = PolicyCircumstances {
                budget: planner.budget(input, policy).steps,
                open_windows: policy.actions.iter().map(|it| policy.is_in_window(it, input.wall_clock)).collect(),
                is_waiting: planner.is_waiting(input, &policy.name),
            };
            changed.extend((earlier.remove(&policy.name).as_ref() != Some(&now)).then_some(&policy.name));
            self.decided_under.insert(policy.name.clone(), now);
        }
        if !changed.is_empty() {
            self.have_drains_changed = true;
            let concerned = self.work.iter().filter(|(_, work)| changed.contains(&work.policy));
            concerned.for_each(|((node, _), _)| self.queue.mark(node));
        }
    }

    /// Decides on all repairs that Nodes of this name have had, and says when to do so again.
    fn decide_node(
        &mut self,
        cluster: &mut ClusterView,
        planner: &Planner,
        node: &Text,
        now: &Moment,
        commands: &mut Vec<ControllerCommand>,
    ) {
        self.queue.forget(node);
        let known = self.work.range((Text::clone(node), String::new())..).take_while(|((found, _), _)| found == node);
        let cached = cluster.repairs.of_node(node).map(|repair| repair.name.clone());
        for name in known.map(|((_, name), _)| name.clone()).chain(cached).collect::<BTreeSet<_>>() {
            let key = (Text::clone(node), name);
            let mut work = self.work.remove(&key).unwrap_or_default();
            let drain = work.drain.clone();
            let is_unfinished = self.decide(cluster, planner, &key, &mut work, now, commands);
            self.have_drains_changed |= work.drain != drain;
            self.work.extend((is_unfinished || work.is_writing || work.reports.is_task_running).then_some((key, work)));
        }
        let postponed = postponed_on(&cluster.plan_input(now), node);
        self.postponed.remove(node);
        self.postponed.extend((!postponed.is_empty()).then(|| (Text::clone(node), postponed)));
        let failed = failed_finally_on(&cluster.plan_input(now), node);
        self.failed_finally.remove(node);
        self.failed_finally.extend((!failed.is_empty()).then(|| (Text::clone(node), failed)));
    }

    /// Returns whether the repair has anything left to do.
    fn decide(
        &mut self,
        cluster: &mut ClusterView,
        planner: &Planner,
        (node, name): &(Text, String),
        work: &mut RepairWork,
        now: &Moment,
        commands: &mut Vec<ControllerCommand>,
    ) -> bool {
        let input = cluster.plan_input(now);
        let Some(repair) = cluster.repairs.get(node, name) else {
            work.drain = None;
            return false;
        };
        work.policy.clone_from(&repair.spec.policy_name);
        if planner.is_waiting(&input, &work.policy) {
            self.queue.mark_at(node, now.monotonic);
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
            None if has_expired(&cluster.repairs, input.policies, repair, now.wall_clock) => {
                RepairWrite::Delete(repair.clone())
            }
            None => return status.is_active(),
            Some(task) => {
                if let Some((_, time)) = work.task_at.filter(|(kind, time)| *kind == task.kind && now.monotonic < *time)
                {
                    self.queue.mark_at(node, time);
                } else if !std::mem::replace(&mut work.reports.is_task_running, true) {
                    commands.push(ControllerCommand::RunTask(Box::new(task)));
                }
                return true;
            }
        };
        let is_active = repair.status.is_active();
        if now.monotonic < work.write_at {
            self.queue.mark_at(node, work.write_at);
        } else if self.writes_in_flight >= if is_active { CONCURRENCY } else { CONCURRENCY_OF_ENDED } {
            self.queue.wait_for_room(node, is_active);
        } else {
            if let RepairWrite::Update { before, after } = &write {
                let observed = input.now;
                cluster.repairs.count_unconfirmed(before, after, observed);
            }
            (work.is_writing, self.writes_in_flight) = (true, self.writes_in_flight + 1);
            commands.push(ControllerCommand::WriteRepair(Box::new(write)));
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
