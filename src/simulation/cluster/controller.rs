//! A replica of the controller: the real [`ControllerState`], drains and tasks, and the real rules of leader election.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use futures::StreamExt;
use futures::future::LocalBoxFuture;
use futures::stream::FuturesUnordered;

use super::network::{Link, MemoryApi, Network, poll_once};
use super::watch::Connection;
use crate::action::Limits;
use crate::cluster::CallError;
use crate::controller::drains::Drains;
use crate::controller::leader::election::{LeaderCandidate, LeaseResult, LeaseState, LeaseTiming};
use crate::controller::state::{ControllerCommand, ControllerState, Moment};
use crate::kube_api::KubeApi;
use crate::repair::controller::RepairCall;
use crate::repair::controller::step_pod::StepPodSettings;
use crate::repair::controller::tasks::run_task;

const TICK: Duration = Duration::from_millis(250);
/// A bound on the rounds of work within one step. What is left goes on in the next.
const ROUNDS: usize = 100;

/// Hands the result of a call to the state machine.
type CallEnd = Box<dyn FnOnce(&mut ControllerState, &Moment)>;

pub struct MemoryController {
    pub connection: Connection,
    pub state: ControllerState,
    timing: LeaseTiming,
    limits: Limits,
    candidate: Rc<RefCell<LeaderCandidate>>,
    started: Duration,
    tick_at: Duration,
    lease_at: Duration,
    /// It ends with the time of the next.
    lease_call: Option<LocalBoxFuture<'static, (LeaseResult, Duration)>>,
    calls: FuturesUnordered<LocalBoxFuture<'static, CallEnd>>,
    watches_repairs: bool,
    drains: Drains<MemoryApi>,
}

impl MemoryController {
    pub fn new(network: Network, link: Link, timing: LeaseTiming, limits: Limits) -> Self {
        let identity = network.server().next_version();
        let now = network.now();
        let connection = Connection::new(network, link, false);
        Self {
            drains: Drains::new(connection.api.clone(), false),
            connection,
            state: ControllerState::new(timing, limits),
            timing,
            limits,
            candidate: Rc::new(RefCell::new(LeaderCandidate::new(identity))),
            started: now,
            tick_at: now,
            lease_at: now,
            lease_call: None,
            calls: FuturesUnordered::new(),
            watches_repairs: false,
        }
    }

    /// A new process. What the old one has sent may still land.
    pub fn restart(&mut self) {
        let api = &self.connection.api;
        *self = Self::new(api.network.clone(), api.link.get(), self.timing, self.limits);
    }

    pub fn moment(&self) -> Moment {
        let Connection { api, nodes, policies, repairs, .. } = &self.connection;
        let now = api.monotonic();
        Moment {
            monotonic: now.saturating_sub(self.started),
            wall_clock: api.wall_clock(),
            nodes_are_current: nodes.is_current(),
            policies_are_current: policies.is_current(),
            repairs_are_current: repairs.is_current(),
            nodes_failed_for: nodes.failed_at.map(|at| now.saturating_sub(at)),
        }
    }

    /// Does all that the process would do at this moment.
    pub fn step(&mut self) {
        if self.connection.is_paused {
            return;
        }
        if self.state.leads_until().is_some_and(|until| until <= self.moment().monotonic) {
            self.state.stop_leading();
        }
        self.carry_out_commands();
        self.follow_watches();
        self.follow_lease();
        // Where calls take no time, neither does the wait for the next tick.
        let now = self.connection.api.monotonic();
        let ticks = now >= self.tick_at || self.connection.api.link.get() == Link::Instant;
        for round in 0..ROUNDS {
            self.carry_out_commands();
            self.follow_watches();
            let moment = self.moment();
            self.follow_calls(&moment);
            let is_due = (ticks && round == 0) || self.state.next_retry().is_some_and(|at| at <= moment.monotonic);
            if !is_due && !self.state.has_work() {
                break;
            }
            self.state.work(&moment);
        }
        if ticks {
            self.tick_at = now + TICK;
            self.state.report(&self.moment());
        }
        self.carry_out_commands();
    }

    pub fn follow_watches(&mut self) {
        for change in self.connection.poll_policies() {
            self.state.policies_changed(&change, &self.moment());
        }
        for step in self.connection.poll_nodes(None) {
            self.state.nodes_changed(step, &self.moment());
        }
        if self.watches_repairs {
            for step in self.connection.poll_repairs(None) {
                self.state.repairs_changed(step, None, &self.moment());
            }
        }
    }

    fn follow_calls(&mut self, moment: &Moment) {
        while let Some(Some(end)) = poll_once(self.calls.next()) {
            end(&mut self.state, moment);
        }
        self.drains.set_may_evict(self.state.may_act(moment));
        while let Some((order, report)) = poll_once(self.drains.next_report()) {
            self.state.drain_progressed(&order, report);
        }
    }

    fn follow_lease(&mut self) {
        let (api, timing) = (&self.connection.api, self.timing);
        let began = api.monotonic();
        if self.lease_call.is_none() && began >= self.lease_at {
            let (api, candidate) = (api.clone(), Rc::clone(&self.candidate));
            let (is_eligible, until) =
                (self.state.is_eligible_to_lead(&self.moment()), self.moment().monotonic + timing.validity());
            self.lease_call = Some(Box::pin(async move {
                let round_trip = api.call(move |server| {
                    let candidate = &mut *candidate.borrow_mut();
                    let claims = candidate.may_claim(server.stored.lease.clone(), server.now) && is_eligible;
                    if claims {
                        let (holder, resource_version) = (candidate.identity.clone(), server.next_version());
                        server.stored.lease = Some(LeaseState { holder, resource_version, duration: timing.lease });
                        candidate.may_claim(server.stored.lease.clone(), server.now);
                    }
                    Ok((claims, candidate.version_seen()))
                });
                match round_trip.await {
                    Ok((true, version)) => (LeaseResult::Leading { until, version }, began + timing.renewal()),
                    Ok((false, version)) => (LeaseResult::Following { version }, began + timing.poll()),
                    Err(error) => (LeaseResult::Failed(error), began + timing.poll()),
                }
            }));
        }
        if let Some((result, next)) = self.lease_call.as_mut().and_then(poll_once) {
            (self.lease_call, self.lease_at) = (None, next);
            self.state.lease_changed(&result, &self.moment());
        }
    }

    fn start_call<T: 'static>(
        &mut self,
        call: impl AsyncFnOnce(MemoryApi) -> T + 'static,
        end: impl FnOnce(T, &mut ControllerState, &Moment) + 'static,
    ) {
        let api = self.connection.api.clone();
        self.calls.push(Box::pin(async move {
            let result = call(api).await;
            Box::new(move |state: &mut ControllerState, now: &Moment| end(result, state, now)) as CallEnd
        }));
    }

    fn carry_out_commands(&mut self) {
        for command in self.state.take_commands() {
            match command {
                ControllerCommand::Write(edit) => self.start_call(
                    async move |api| (*edit.clone(), api.write_node(*edit).await),
                    |(edit, result), state, now| state.write_finished(edit, result, now),
                ),
                ControllerCommand::Repair(RepairCall::Write(write)) => self.start_call(
                    async move |api| (write.clone(), api.call(move |server| server.write_repair(&write)).await),
                    |(write, result), state, now| state.repair_written(&write, result, now),
                ),
                ControllerCommand::Repair(RepairCall::Task(task)) => self.start_call(
                    async move |api| {
                        let pods = StepPodSettings { namespace: "steps".into(), guard_image: "nodepulse".into() };
                        (run_task(&api.for_task(&task.repair.uid, task.attempt), Some(&pods), &task).await, task)
                    },
                    |(report, task), state, now| state.task_finished(&task, report, now),
                ),
                ControllerCommand::ListPolicies => self.start_call(
                    async |api| api.call(|server| Ok(server.stored.policies.values().cloned().collect())).await,
                    |listed, state, _| state.policies_listed(&listed),
                ),
                ControllerCommand::Drain(orders) => self.drains.follow(orders),
                ControllerCommand::Publish { node, events, .. } => {
                    self.connection.api.network.server().publish(&node, events)
                }
                ControllerCommand::WatchRepairs => self.watches_repairs = true,
                ControllerCommand::Relist => {
                    self.connection.restart_watches();
                    self.watch_earlier_repairs();
                }
                ControllerCommand::StartedLeading { marker } => {
                    let Connection { api, nodes, policies, repairs, .. } = &mut self.connection;
                    nodes.restart();
                    policies.restart();
                    match marker {
                        Some(_) => repairs.catch_up(&api.network.server()),
                        None => repairs.restart(),
                    }
                    self.watch_earlier_repairs();
                }
                ControllerCommand::StoppedLeading => {
                    self.calls.clear();
                    // It ends a list of policies that was among the calls.
                    self.state.policies_listed(&Err(CallError::TimedOut));
                }
                ControllerCommand::CheckNodeWatch | ControllerCommand::CheckPolicyWatch => {}
            }
        }
    }

    /// The real controller asks whether there are any whenever it lists again.
    fn watch_earlier_repairs(&mut self) {
        self.watches_repairs |= !self.connection.api.network.server().stored.repairs.is_empty();
    }
}
