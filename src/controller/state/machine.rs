//! The controller's state, and what each event does to it.
//!
//! Every replica watches and keeps its timers, so that a standby is ready. Only the holder of the Lease writes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::counts::FleetCounts;
use super::gate::{GateAt, WriteGate, WritePurpose};
use super::interface::{ControllerCommand, Moment};
use super::lag::Lag;
use super::nodes::{CachedNode, NodeCache, NodeSource};
use super::overrides::{self, SilenceEnds};
use super::sweeps::Sweeps;
use super::view::{ClusterView, affected_types};
use crate::action::drain::DrainReport;
use crate::action::repair::RepairCache;
use crate::action::{
    self, ActionSummary, Dispatcher, DrainOrder, Limits, Planner, PolicyHistory, WriteEnd, WriteSlots,
};
use crate::api::{Repair, StoredRepair, UncheckedPolicy};
use crate::cluster::{CallError, Change, PolicyCache, WatchStep};
use crate::condition::orphans::without_orphans;
use crate::condition::ownership::owners;
use crate::condition::{self, stale};
use crate::controller::clock::ObservedClock;
use crate::controller::leader::election::{LeaseResult, LeaseTiming};
use crate::node::Attempt;
use crate::policy::Policies;
use crate::policy::hold::with_hold_policy;
use crate::repair::controller::{RepairCall, RepairRunner, RepairWrite};
use crate::repair::{self, StepReport, StepTask};
use crate::snapshot::{Guard, NodeEdit, NodeSnapshot, is_older};
use crate::text::Text;
use crate::time::Timestamp;

/// The most writes in flight that mark conditions stale, and that remove orphans or ended silences. Actions have
/// their own share.
const STALE_CONCURRENCY: usize = 8;
const REMOVAL_CONCURRENCY: usize = 4;

pub struct ControllerState {
    pub(super) cluster: ClusterView,
    pub(super) planner: Planner,
    dispatcher: Dispatcher,
    pub(super) summaries: BTreeMap<String, ActionSummary>,
    /// The drains that are no step of a repair.
    action_drains: Vec<DrainOrder>,
    pub(super) repairs: RepairRunner,
    /// Why the watch of repairs fails, if it does.
    pub(super) repair_watch_failure: Option<String>,
    pub(super) sweeps: Sweeps,
    silence_ends: SilenceEnds,
    /// The nodes on hold, each with the time by which it was to be released.
    pub(super) holds: BTreeMap<Text, Option<Timestamp>>,
    gate: WriteGate,
    pub(super) lag: Lag,
    timing: LeaseTiming,
    pub(super) leads_until: Option<Duration>,
    /// The resourceVersion of the Lease when it was last read or written.
    lease_version: String,
    /// When that was, in monotonic time.
    lease_seen_at: Option<Duration>,
    /// When `work` last ran, and whether an event since then may allow a write.
    worked_at: Duration,
    may_have_work: bool,
    pub(super) commands: Vec<ControllerCommand>,
}

/// Events.
impl ControllerState {
    pub fn new(timing: LeaseTiming, limits: Limits) -> Self {
        let cluster = ClusterView {
            policies: PolicyCache::default(),
            acting_policies: with_hold_policy(&Policies::new()),
            history: PolicyHistory::default(),
            nodes: NodeCache::default(),
            repairs: RepairCache::default(),
            counts: FleetCounts::default(),
            clock: ObservedClock::new(timing.validity() / 2),
            limits,
        };
        Self {
            cluster,
            planner: Planner::default(),
            dispatcher: Dispatcher::default(),
            summaries: BTreeMap::new(),
            action_drains: Vec::new(),
            repairs: RepairRunner::default(),
            repair_watch_failure: None,
            sweeps: Sweeps::default(),
            silence_ends: SilenceEnds::default(),
            holds: BTreeMap::new(),
            gate: WriteGate::default(),
            lag: Lag::default(),
            timing,
            leads_until: None,
            lease_version: String::new(),
            lease_seen_at: None,
            worked_at: Duration::ZERO,
            may_have_work: false,
            commands: Vec::new(),
        }
    }

    /// Takes in a round trip for the Lease, which also tells whether the API can be reached.
    pub fn lease_changed(&mut self, result: &LeaseResult, now: &Moment) {
        let (until, version) = match result {
            LeaseResult::Leading { until, version } => (Some(*until).filter(|until| *until > now.monotonic), version),
            LeaseResult::Following { version } => (None, version),
            LeaseResult::Failed(error) => {
                if matches!(error, CallError::TimedOut | CallError::Stalled(_)) {
                    self.commands.extend([ControllerCommand::CheckNodeWatch, ControllerCommand::CheckPolicyWatch]);
                }
                return self.cluster.clock.lost(now.monotonic);
            }
        };
        // Versions go backwards when etcd is restored from a snapshot, and a watch does not tell.
        if is_older(version, &self.lease_version) {
            self.commands.push(ControllerCommand::Relist);
        }
        // After a long gap between two reads of the Lease, a restore may hide behind versions that have risen again.
        if self.lease_seen_at.replace(now.monotonic).is_some_and(|last| now.monotonic > last + self.timing.lease) {
            self.cluster.repairs.doubt();
        }
        version.clone_into(&mut self.lease_version);
        if until.is_none() {
            self.stop_leading();
        } else if std::mem::replace(&mut self.leads_until, until).is_none() {
            self.commands.push(ControllerCommand::StartedLeading { marker: self.cluster.repairs.marker() });
        }
        if self.has_listed() && now.nodes_failed_for.is_some() {
            self.cluster.clock.lost(now.monotonic);
        }
        self.cluster.clock.contact(now.monotonic);
    }

    pub fn stop_leading(&mut self) {
        if self.leads_until.take().is_some() {
            self.gate.abandon();
            self.dispatcher.abandon();
            self.repairs.stop(&mut self.cluster.repairs, &mut self.planner);
            self.lag = Lag::default();
            self.commands.push(ControllerCommand::StoppedLeading);
        }
    }

    pub fn policies_changed(&mut self, change: &Change<UncheckedPolicy>, now: &Moment) {
        self.may_have_work = true;
        let ClusterView { policies, acting_policies, history, nodes, counts, clock, .. } = &mut self.cluster;
        if let Change::Listed(objects) = change {
            for object in objects {
                object.last_eviction_time().inspect(|time| history.store_eviction_time(object.name(), *time));
            }
        }
        let Some(before) = policies.apply(change) else { return };
        let (policies, observed) = (policies.or_none(), clock.stamp(now.monotonic));
        let is_same =
            |name: &&String| before.get(*name).zip(policies.get(*name)).is_some_and(|(old, new)| Arc::ptr_eq(old, new));
        let changed: BTreeSet<_> =
            before.keys().chain(policies.keys()).filter(|name| !is_same(name)).cloned().collect();
        let types = affected_types(&changed, [&before, policies], nodes);
        let retimed = changed.iter().filter_map(|name| policies.get(name)).map(AsRef::as_ref);
        let retimed: Vec<_> =
            retimed.filter(|new| stale::needs_a_new_period(before.get(&new.name).map(AsRef::as_ref), new)).collect();

        *acting_policies = with_hold_policy(policies);
        history.observe_policies(&before, policies, observed);
        nodes.policies_changed(policies, &retimed, observed);
        counts.policies_changed(policies, &changed, &types, nodes.iter().map(|cached| &cached.node));
        self.sweeps.policies_changed(&changed, &types, nodes);
        self.planner.policies_changed(policies, &changed, nodes.iter().map(CachedNode::state));
        self.repairs.decide_active_again();
        self.summaries.retain(|name, _| !changed.contains(name));
        if policies.values().any(|policy| policy.has_repairs()) {
            self.commands.push(ControllerCommand::WatchRepairs);
        }
    }

    pub fn nodes_changed(&mut self, step: WatchStep<NodeSnapshot>, now: &Moment) {
        match step {
            WatchStep::ListBegan => self.cluster.nodes.begin_list(),
            WatchStep::Listed(node) => self.take_node(node, NodeSource::List, now),
            WatchStep::ListEnded => {
                self.cluster.nodes.end_list().iter().for_each(|name| self.remove_node(name));
                if self.cluster.nodes.take_restore() {
                    self.dispatcher.etcd_was_restored(&mut self.planner);
                }
                self.lag.listed();
                self.may_have_work = true;
            }
            WatchStep::Applied(node) => {
                self.lag.watched(&node.resource_version);
                self.take_node(node, NodeSource::Watch, now);
            }
            WatchStep::Deleted(node) => {
                self.lag.watched(&node.resource_version);
                if self.node(&node.name).is_some_and(|known| known.uid == node.uid) {
                    self.remove_node(&node.name);
                }
            }
            WatchStep::Failed if self.has_listed() => self.cluster.clock.lost(now.monotonic),
            WatchStep::Failed | WatchStep::Resumed => {}
        }
    }

    pub fn write_finished(&mut self, edit: NodeEdit, result: Result<Attempt<NodeSnapshot>, CallError>, now: &Moment) {
        let Some(purpose) = self.gate.finish(&edit, &result, now.monotonic) else { return };
        self.may_have_work = true;
        if purpose == WritePurpose::Action {
            let end = match &result {
                Ok(Attempt::Outdated(_)) => WriteEnd::Conflict,
                Ok(Attempt::Written(_) | Attempt::NotSent) => WriteEnd::Made,
                Err(error) => WriteEnd::Failed(error),
            };
            self.dispatcher.write_ended(&mut self.planner, &self.cluster.plan_input(now), &edit, &end);
        }
        let NodeEdit { before, after, .. } = edit;
        let node = match result {
            Err(_) => return,
            Ok(Attempt::Outdated(fresh)) => {
                if is_older(&fresh.resource_version, &before.resource_version) {
                    self.commands.push(ControllerCommand::Relist);
                } else if self
                    .node(&fresh.name)
                    .is_some_and(|known| is_older(&known.resource_version, &fresh.resource_version))
                {
                    self.commands.push(ControllerCommand::CheckNodeWatch);
                }
                fresh
            }
            Ok(made) => {
                let mut events = condition::events::transitions(self.cluster.policies.or_none(), &before, &after);
                events.extend(action::report::events::of_write(&before, &after));
                self.commands.push(ControllerCommand::Publish {
                    node: Text::clone(&before.name),
                    events,
                    is_minor: false,
                });
                // A dry run goes on as if it had written.
                let node = if let Attempt::Written(node) = made { node } else { after };
                if node.resource_version != before.resource_version && now.nodes_are_current {
                    self.lag.wrote(&node.resource_version, now.monotonic);
                }
                node
            }
        };
        self.take_node(node, NodeSource::Write(&before.resource_version), now);
    }

    pub fn policies_listed(&mut self, listed: &Result<Vec<UncheckedPolicy>, CallError>) {
        self.may_have_work = true;
        self.sweeps.policy_list_ended(match listed {
            Ok(objects) => self.cluster.policies.agrees_with(objects),
            // The CRD was deleted, and the watch saw its policies go.
            Err(error) => error.is_not_found() && self.cluster.policies.agrees_with(&[]),
        });
    }

    pub fn drain_progressed(&mut self, order: &DrainOrder, report: DrainReport) {
        self.planner.drain_progressed(order, report.progress.clone());
        self.repairs.drain_progressed(order, report);
    }

    /// `failure` is why the watch is not watching, if it is not.
    pub fn repairs_changed(&mut self, step: WatchStep<StoredRepair>, failure: Option<&str>, now: &Moment) {
        self.may_have_work |= !matches!(step, WatchStep::Listed(_));
        if self.repair_watch_failure.as_deref() != failure {
            self.repair_watch_failure = failure.map(str::to_owned);
            self.cluster.counts.mark_all_changed();
        }
        let left_behind = self.repairs.watched(&mut self.cluster.at(now), &mut self.planner, step);
        if self.may_act(now) {
            self.commands
                .extend(left_behind.into_iter().map(Box::new).map(RepairCall::Task).map(ControllerCommand::Repair));
        }
    }

    /// `result` has the stored repair, unless the write deleted it.
    pub fn repair_written(&mut self, write: &RepairWrite, result: Result<Option<Repair>, CallError>, now: &Moment) {
        let events = match (write, &result) {
            (RepairWrite::Create(created), Ok(_)) => repair::events::of_write(None, created),
            (RepairWrite::Update { before, after }, Ok(_)) => repair::events::of_write(Some(before), after),
            _ => Vec::new(),
        };
        if self.repairs.write_finished(&mut self.cluster.at(now), &mut self.planner, write, result) {
            let node = write.repair().spec.node_name.as_str().into();
            self.commands.push(ControllerCommand::Publish { node, events, is_minor: false });
        }
    }

    pub fn task_finished(&mut self, task: &StepTask, report: StepReport, now: &Moment) {
        self.repairs.task_finished(task, report, now.monotonic);
    }

    pub(super) fn take_node(&mut self, node: NodeSnapshot, source: NodeSource, now: &Moment) {
        let ClusterView { policies, history, nodes, repairs, counts, clock, .. } = &mut self.cluster;
        if !nodes.accepts(&node, source) {
            return;
        }
        let (policies, observed) = (policies.or_none(), clock.stamp(now.monotonic));
        let (before, cached) = nodes.replace(node, policies, observed);
        let (before, node) = (before.as_ref(), &cached.node);
        history.observe_node(before, node, observed, now.wall_clock);
        let only_heartbeat = before.is_some_and(|before| before.differs_only_by_heartbeat(node));
        if before.is_none_or(|before| !before.says_the_same_as(node)) {
            counts.node_changed(policies, before, Some(node));
        }
        self.sweeps.node_changed(policies, before, cached, only_heartbeat, now.monotonic);
        if before.is_none_or(|before| before.annotations != node.annotations) {
            self.silence_ends.node_changed(&node.name, Some(node));
            self.holds.remove(&node.name);
            self.holds.extend(node.hold().map(|hold| (Text::clone(&node.name), hold.until)));
            let events = before.map(|before| overrides::events(policies, before, node)).unwrap_or_default();
            if !events.is_empty() && self.leads_until.is_some() {
                self.commands.push(ControllerCommand::Publish {
                    node: Text::clone(&node.name),
                    events,
                    is_minor: false,
                });
            }
        }
        // The watch repeats the version that a write has already returned, which settles no later write.
        if matches!(source, NodeSource::Write(_)) || before != Some(node) {
            self.planner.node_changed(&node.name, only_heartbeat, now.monotonic);
        }
        if !repairs.has_listed() && node.action_record().applied.values().any(|applied| applied.repair.is_some()) {
            self.commands.push(ControllerCommand::WatchRepairs);
        }
        self.repairs.node_changed(repairs, node, only_heartbeat);
    }

    fn remove_node(&mut self, name: &Text) {
        let ClusterView { policies, nodes, counts, .. } = &mut self.cluster;
        let removed = nodes.remove(name);
        counts.node_changed(policies.or_none(), removed.as_ref(), None);
        self.sweeps.node_removed(name);
        self.silence_ends.node_changed(name, None);
        self.holds.remove(name);
        self.planner.node_removed(name);
        removed.inspect(|node| self.repairs.node_changed(&self.cluster.repairs, node, false));
        self.gate.node_removed(name);
        self.may_have_work = true;
    }
}

/// Decisions.
impl ControllerState {
    /// Whether [`Self::work`] should run as soon as no event is waiting. It must also run a few times a second.
    pub fn has_work(&self) -> bool {
        self.has_listed()
            && (self.may_have_work || self.planner.has_work() || self.repairs.has_work() || self.sweeps.has_backlog())
    }

    /// When a node's backoff ends, at which [`Self::work`] should run.
    pub fn next_retry(&self) -> Option<Duration> {
        self.gate.next_retry(self.worked_at)
    }

    /// Plans what has changed or come due, and starts as many writes as there is room for.
    pub fn work(&mut self, now: &Moment) {
        (self.worked_at, self.may_have_work) = (now.monotonic, false);
        if !self.has_listed() {
            return;
        }
        self.sweeps.work_off_backlog(self.cluster.policies.or_none(), &self.cluster.nodes, now.monotonic);
        self.planner.plan(&self.cluster.plan_input(now));
        if self.may_act(now) && now.repairs_are_current {
            let calls = self.repairs.work(&mut self.cluster.at(now), &mut self.planner);
            self.commands.extend(calls.into_iter().map(ControllerCommand::Repair));
        } else {
            self.repairs.suspend();
        }
        let input = self.cluster.plan_input(now);
        let mut is_saturated = self.repairs.is_behind();
        if self.may_act(now) {
            while let Some(edit) =
                self.dispatcher.next_write(&mut self.planner, &input, &GateAt(&self.gate, now.monotonic))
            {
                self.gate.start(&edit.before.name, WritePurpose::Action);
                self.commands.push(ControllerCommand::Write(Box::new(edit)));
            }
            is_saturated |= self.dispatcher.is_saturated();
        }
        let of_actions = self.planner.take_drains(&input);
        if self.repairs.take_drain_change() || of_actions.is_some() {
            self.action_drains = of_actions.unwrap_or_else(|| std::mem::take(&mut self.action_drains));
            let all = self.action_drains.iter().cloned().chain(self.repairs.drains());
            self.commands.push(ControllerCommand::Drain(all.collect()));
        }
        if self.may_write(now) {
            for purpose in [WritePurpose::StaleMark, WritePurpose::OrphanRemoval, WritePurpose::SilenceEnd] {
                is_saturated |= self.sweep(purpose, now);
            }
            self.commands
                .extend(self.sweeps.begins_policy_list(now.monotonic).then_some(ControllerCommand::ListPolicies));
        }
        self.lag.worked(is_saturated, now.monotonic);
    }

    /// Starts the writes for this purpose that are due. Returns whether any has to wait for room.
    fn sweep(&mut self, purpose: WritePurpose, now: &Moment) -> bool {
        let (policies, observed) = (self.cluster.policies.or_none(), self.cluster.clock.confirmed());
        let (due, limit): (&mut dyn Iterator<Item = _>, _) = match purpose {
            WritePurpose::StaleMark => (&mut self.sweeps.due_to_be_marked(observed), STALE_CONCURRENCY),
            WritePurpose::SilenceEnd => (&mut self.silence_ends.due(now.wall_clock), REMOVAL_CONCURRENCY),
            _ => (&mut self.sweeps.with_confirmed_orphans(), REMOVAL_CONCURRENCY),
        };
        for CachedNode { node, timers, .. } in due.filter_map(|name| self.cluster.nodes.get(name)) {
            let gate = GateAt(&self.gate, now.monotonic);
            if gate.is_busy(&node.name) {
                continue;
            }
            if self.gate.in_flight(purpose) >= limit {
                return true;
            }
            let after = match purpose {
                WritePurpose::StaleMark => {
                    let marked = stale::marked(policies, node, timers, observed, now.wall_clock);
                    // The server may refuse the marks of just one policy, so after failures each is tried alone.
                    Some(match self.gate.failed_marks(&node.name) {
                        0 | 1 => marked,
                        failures => stale::for_one_policy(policies, node, marked, failures),
                    })
                }
                WritePurpose::SilenceEnd => node.without_ended_silences(now.wall_clock),
                _ => without_orphans(policies, &owners(policies, node), node),
            };
            let guard = Guard::plain(gate.is_contended(&node.name));
            if let Some(after) = after {
                self.gate.start(&node.name, purpose);
                self.commands.push(ControllerCommand::Write(Box::new(NodeEdit { before: node.clone(), after, guard })));
            }
        }
        false
    }

    pub fn take_commands(&mut self) -> Vec<ControllerCommand> {
        std::mem::take(&mut self.commands)
    }
}

/// Questions.
impl ControllerState {
    /// Whether both first lists have arrived.
    pub fn has_listed(&self) -> bool {
        self.cluster.policies.get().is_some() && self.cluster.nodes.has_listed()
    }

    pub fn leads_until(&self) -> Option<Duration> {
        self.leads_until
    }

    /// A replica whose watch of Nodes has failed for as long as a Lease lasts leaves the Lease to another.
    pub fn is_eligible_to_lead(&self, now: &Moment) -> bool {
        self.has_listed() && now.nodes_failed_for.is_none_or(|time| time <= self.timing.lease)
    }

    /// Whether it may mark conditions stale and remove orphans.
    fn may_write(&self, now: &Moment) -> bool {
        self.leads_until.is_some_and(|until| now.monotonic < until) && self.has_listed() && now.nodes_are_current
    }

    /// Actions, evictions and statuses also need the policies to be current.
    pub fn may_act(&self, now: &Moment) -> bool {
        self.may_write(now) && now.policies_are_current
    }

    pub fn node(&self, name: &str) -> Option<&NodeSnapshot> {
        self.cluster.nodes.get(name).map(|cached| &cached.node)
    }

    pub fn node_count(&self) -> usize {
        self.cluster.nodes.len()
    }
}
