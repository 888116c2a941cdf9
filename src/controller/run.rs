//! The controller's loop. It never waits for the API: it starts calls, and hands their results to [`ControllerState`].

use std::time::Duration;

use futures::StreamExt;
use futures::future::{BoxFuture, OptionFuture};
use futures::stream::FuturesUnordered;
use kube::{Api, Client};
use tokio::time::Instant;

use super::drains::Drains;
use super::leader::election::LeaseTiming;
use super::leader::lease::LeaderElection;
use super::peers::PeerAssigner;
use super::state::{ControllerCommand, ControllerState, Gauges, Moment};
use super::statuses::Statuses;
use crate::action::Limits;
use crate::api::{Amount, UncheckedPolicy};
use crate::cluster::{self, CallError, NodeAs, Watch, watch_policies};
use crate::kube_api::LiveApi;
use crate::node::{Applied, Writer};
use crate::repair::controller::calls::{RepairCalls, RepairInput};
use crate::repair::controller::step_pod::StepPodSettings;
use crate::runtime::{self, Role, Started, sleep_until};
use crate::snapshot::{CONTROLLER, NodeSnapshot};
use crate::telemetry::events::EventRecorder;
use crate::telemetry::metrics::{METRICS, labels};
use crate::time::seconds;

/// How often deadlines are looked at, and statuses and metrics brought up to date.
const TICK: Duration = Duration::from_millis(250);

#[derive(Debug, clap::Args)]
pub struct ControllerOptions {
    /// The namespace of the Lease that elects the leader [default: the Pod's own, or the context's]
    #[arg(long, value_name = "NS", value_parser = runtime::object_name)]
    lease_namespace: Option<String>,
    /// How long a standby waits for a silent leader; the leader stops writing after two thirds of it
    #[arg(long, value_name = "S", default_value_t = 15, value_parser = clap::value_parser!(u32).range(3..=3600))]
    lease_seconds: u32,
    /// How many nodes all policies together may taint, cordon, drain or repair: a number, or a percentage that is rounded up
    #[arg(long, value_name = "X", default_value = "20%")]
    max_disrupted_nodes: Amount,
    /// How long the actions of a deleted policy stay, and a missing condition counts as undecided
    #[arg(long, value_name = "S", default_value_t = 60, value_parser = clap::value_parser!(u32).range(..=86400))]
    orphan_grace_seconds: u32,
    /// The namespace of the PodTemplates that `pod` steps name, and of their Pods [default: such steps are off]
    #[arg(long, value_name = "NS", value_parser = runtime::object_name, requires = "pod_guard_image")]
    pod_namespace: Option<String>,
    /// nodepulse's own image, for the init container that keeps a step's Pod from running twice
    #[arg(long, value_name = "IMAGE", requires = "pod_namespace")]
    pod_guard_image: Option<String>,
    /// The labels of the responders' Pods, in the Lease's namespace, for `peers` probes [default: there are none]
    #[arg(long, value_name = "SELECTOR", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    responders: Option<String>,
    #[command(flatten)]
    role: runtime::RoleOptions,
}

struct Controller {
    client: Client,
    started: Instant,
    state: ControllerState,
    policy_watch: Watch<UncheckedPolicy>,
    node_watch: Watch<NodeAs<NodeSnapshot>>,
    writer: Writer,
    node_writes: FuturesUnordered<BoxFuture<'static, Applied<NodeSnapshot>>>,
    /// At most one.
    policy_list: FuturesUnordered<BoxFuture<'static, Result<Vec<UncheckedPolicy>, CallError>>>,
    drains: Drains<LiveApi>,
    repairs: RepairCalls,
    statuses: Statuses,
    peers: Option<PeerAssigner>,
    events: EventRecorder,
}

pub async fn run(options: ControllerOptions) -> Result<(), String> {
    let Started { client, mut health_checks, mut shutdown } = options.role.start(Role::Controller).await?;
    let (timing, dry_run) = (LeaseTiming { lease: seconds(options.lease_seconds) }, options.role.dry_run);
    let namespace = options.lease_namespace.unwrap_or_else(|| client.default_namespace().to_owned());
    let limits =
        Limits { max_disrupted: options.max_disrupted_nodes, orphan_grace: seconds(options.orphan_grace_seconds) };
    let pods = options.pod_namespace.zip(options.pod_guard_image);
    let pods = pods.map(|(namespace, guard_image)| StepPodSettings { namespace, guard_image });
    let mut this = Controller::new(client.clone(), ControllerState::new(timing, limits), pods, dry_run);
    this.peers =
        options.responders.filter(|_| !dry_run).map(|labels| PeerAssigner::new(client.clone(), &namespace, labels));
    let mut election = LeaderElection::start(client, &namespace, timing, limits, this.started, dry_run);
    let mut ticks = tokio::time::interval(TICK);
    loop {
        let (now, started) = (this.now(), this.started);
        let status_due = this.statuses.next_due().filter(|_| this.state.may_act(&now));
        this.drains.set_may_evict(this.state.may_act(&now));
        tokio::select! {
            // In this order, so that no write is polled after leadership has run out, as it may have while the process
            // was paused.
            biased;
            () = sleep_until(this.state.leads_until().map(|until| started + until)) => this.state.stop_leading(),
            () = shutdown.requested() => break,
            Some(health_check) = health_checks.recv() => health_check.answer(this.state.has_listed()),
            result = election.next() => this.state.lease_changed(&result, &this.now()),
            _ = ticks.tick() => {
                this.tick();
                election.set_eligible(this.state.is_eligible_to_lead(&this.now()));
                // However long that took, the watches below get a whole period before the next.
                ticks.reset();
            }
            change = this.policy_watch.next() => {
                this.statuses.observe(&change);
                this.state.policies_changed(&change, &this.now());
            }
            Some(Applied { edit, result }) = this.node_writes.next() => {
                if let Err(error) = &result {
                    tracing::warn!(node = &*edit.before.name, cause = %error, "cannot write to the Node, and will keep trying");
                }
                this.state.write_finished(edit, result, &this.now());
            }
            () = this.statuses.finished() => {}
            () = sleep_until(status_due) => this.write_status(),
            Some(listed) = this.policy_list.next() => this.state.policies_listed(&listed),
            (order, report) = this.drains.next_report() => this.state.drain_progressed(&order, report),
            input = this.repairs.next() => this.take_repair_input(input),
            step = this.node_watch.step() => this.state.nodes_changed(step.map(|object| object.node), &this.now()),
            Some(()) = OptionFuture::from(this.peers.as_mut().map(PeerAssigner::work)) => {}
            // Last, so that nodes which fall sick together are counted together before any is evicted from.
            () = tokio::task::yield_now(), if this.state.has_work() => this.state.work(&this.now()),
            () = sleep_until(this.state.next_retry().map(|at| started + at)) => this.state.work(&this.now()),
        }
        this.carry_out_commands();
    }
    // Writes in flight end first, so that none lands after the successor's.
    let writes = futures::future::join(this.node_writes.by_ref().count(), this.repairs.settle());
    let settled = tokio::time::timeout(timing.renewal(), writes).await.is_ok();
    drop(this);
    if settled {
        election.release().await;
    }
    Ok(())
}

impl Controller {
    fn new(client: Client, state: ControllerState, pods: Option<StepPodSettings>, dry_run: bool) -> Self {
        Self {
            started: Instant::now(),
            state,
            policy_watch: watch_policies(client.clone()).with_short_timeout(),
            node_watch: Watch::new(cluster::batching_heartbeats(client.clone()), None).with_short_timeout(),
            writer: Writer::new(client.clone(), CONTROLLER).dry_run(dry_run),
            node_writes: FuturesUnordered::new(),
            policy_list: FuturesUnordered::new(),
            drains: Drains::new(LiveApi::new(client.clone(), CONTROLLER), dry_run),
            repairs: RepairCalls::new(client.clone(), pods, dry_run),
            statuses: Statuses::new(client.clone(), dry_run),
            peers: None,
            events: EventRecorder::start(client.clone(), CONTROLLER, dry_run),
            client,
        }
    }

    fn now(&self) -> Moment {
        Moment {
            monotonic: self.started.elapsed(),
            wall_clock: chrono::Utc::now(),
            nodes_are_current: self.node_watch.is_current(),
            nodes_failed_for: self.node_watch.failed_at().map(|at| at.elapsed()),
            policies_are_current: self.policy_watch.is_current(),
            repairs_are_current: self.repairs.is_current(),
        }
    }

    fn tick(&mut self) {
        let now = self.now();
        self.state.work(&now);
        let changed = self.state.report(&now);
        self.statuses.refresh(&self.state, &changed);
        if self.state.may_act(&now) {
            self.repairs.prune_pods();
            self.peers.iter_mut().for_each(|peers| peers.assign(&self.state));
        }
        set_gauges(&self.state.gauges(&now));
    }

    fn take_repair_input(&mut self, input: RepairInput) {
        let now = &self.now();
        match input {
            RepairInput::Watched(step) => self.state.repairs_changed(step, self.repairs.watch_failure(), now),
            RepairInput::Written(write, result) => self.state.repair_written(&write, result, now),
            RepairInput::TaskEnded(task, report) => self.state.task_finished(&task, report, now),
        }
    }

    fn write_status(&mut self) {
        if self.state.may_act(&self.now()) {
            self.statuses.write_next(self.state.node_count());
        }
    }

    fn carry_out_commands(&mut self) {
        for command in self.state.take_commands() {
            match command {
                ControllerCommand::Write(edit) => self.node_writes.push(Box::pin(self.writer.clone().apply(*edit))),
                ControllerCommand::Drain(orders) => self.drains.follow(orders),
                ControllerCommand::Repair(call) => self.repairs.start(call),
                ControllerCommand::WatchRepairs => self.repairs.start_watch(),
                ControllerCommand::Publish { node, events, is_minor } => match self.state.node(&node) {
                    Some(node) if is_minor => self.events.publish_if_room(node, &events),
                    Some(node) => self.events.publish(node, &events),
                    None => {}
                },
                ControllerCommand::ListPolicies => {
                    let policies = Api::all(self.client.clone());
                    self.policy_list.push(Box::pin(async move { cluster::list(&policies).await }));
                }
                ControllerCommand::Relist => {
                    self.policy_watch.restart();
                    self.node_watch.restart();
                    self.repairs.relist();
                }
                ControllerCommand::CheckNodeWatch => self.node_watch.check_liveness(),
                ControllerCommand::CheckPolicyWatch => self.policy_watch.check_liveness(),
                ControllerCommand::StartedLeading { marker } => {
                    self.policy_watch.restart();
                    self.node_watch.restart();
                    self.repairs.catch_up(marker);
                    tracing::info!("leading");
                    METRICS.leader.set(1);
                }
                ControllerCommand::StoppedLeading => {
                    tracing::warn!("no longer leading");
                    METRICS.leader.set(0);
                    self.node_writes.clear();
                    self.repairs.abandon();
                    self.statuses.abandon();
                    self.peers.iter_mut().for_each(PeerAssigner::abandon);
                }
            }
        }
    }
}

fn set_gauges(gauges: &Gauges) {
    METRICS.stale_nodes.set(gauges.stale_nodes.into());
    METRICS.disrupted_nodes.set(gauges.disrupted_nodes.into());
    METRICS.timed_out_drains.set(gauges.timed_out_drains.try_into().unwrap_or(i64::MAX));
    METRICS.backlog.set(gauges.backlog.as_secs_f64());
    METRICS.withheld_nodes.clear();
    for ((policy, action, reason), nodes) in &gauges.withheld {
        let labels = labels([("policy", policy), ("action", action), ("reason", reason)]);
        METRICS.withheld_nodes.get_or_create(&labels).set((*nodes).into());
    }
    METRICS.active_repair.clear();
    for ([policy, action, node], phase) in &gauges.repaired_nodes {
        let labels = labels([("policy", policy), ("action", action), ("target_node", node), ("phase", phase)]);
        METRICS.active_repair.get_or_create(&labels).set(1);
    }
    METRICS.postponed_repairs.clear();
    for ([policy, action, node], times) in &gauges.postponed_repairs {
        let labels = labels([("policy", policy), ("action", action), ("target_node", node)]);
        METRICS.postponed_repairs.get_or_create(&labels).set((*times).into());
    }
    for (metric, series) in
        [(&METRICS.failed_finally, &gauges.failed_finally), (&METRICS.cordoned_dead_node, &gauges.cordoned_dead_nodes)]
    {
        metric.clear();
        for [policy, action, node] in series {
            metric.get_or_create(&labels([("policy", policy), ("action", action), ("target_node", node)])).set(1);
        }
    }
    METRICS.policy_paused.clear();
    for (policy, is_paused) in &gauges.paused {
        METRICS.policy_paused.get_or_create(&labels([("policy", policy)])).set((*is_paused).into());
    }
    METRICS.hold_overdue.clear();
    for (node, is_overdue) in &gauges.holds {
        METRICS.hold_overdue.get_or_create(&labels([("target_node", node)])).set((*is_overdue).into());
    }
    METRICS.active_repairs.clear();
    for ((policy, action, phase), repairs) in &gauges.active_repairs {
        let labels = labels([("policy", policy), ("action", action), ("phase", phase)]);
        METRICS.active_repairs.get_or_create(&labels).set((*repairs).into());
    }
}
