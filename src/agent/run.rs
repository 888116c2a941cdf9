//! The agent's loop. It owns all state and never waits for the API: watches, probes and the one write in flight wake it.

use std::path::PathBuf;
use std::sync::Arc;

use futures::future::{BoxFuture, OptionFuture};
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::{Notify, mpsc};
use tokio::time::Instant;

use super::lock::acquire;
use super::pods::follow;
use super::state::{AgentState, Decision, DecisionInput, NodeUpdate};
use crate::api::{AwaitedReport, UncheckedPolicy};
use crate::cluster::{CallError, Change, NodeAs, PolicyCache, Watch, watch_policies};
use crate::condition::assess::Health;
use crate::condition::latched::{latched_probes, latched_since, probes_behind, was_evaluated_in_this_boot};
use crate::condition::ownership::owners;
use crate::node::{Applied, Attempt, Writer};
use crate::policy::{Policies, silence};
use crate::probe::Host;
use crate::repair::agent::attempts::AttemptLog;
use crate::repair::agent::live::{AllowedStep, LiveHost, RepairerHandle, StepEnded, rights};
use crate::repair::agent::outputs::OutputFolder;
use crate::runtime::{self, Role, Started, sleep_until};
use crate::scheduler::Scheduler;
use crate::snapshot::{AGENT, Guard, NodeSnapshot};
use crate::telemetry::events::EventRecorder;
use crate::telemetry::metrics::{METRICS, labels};

#[derive(Debug, clap::Args)]
pub struct AgentOptions {
    /// The name of this node's Node
    #[arg(long, env = "NODE_NAME", value_name = "NAME", value_parser = runtime::object_name)]
    node_name: String,
    #[command(flatten)]
    pub host: runtime::HostOptions,
    /// The repair steps that a policy may have this agent do, separated by commas [default: none]
    #[arg(long, value_name = "STEPS", value_delimiter = ',')]
    allow_repair: Vec<AllowedStep>,
    /// A folder that outlives the agent, for its lock and state
    #[arg(long, value_name = "DIR", default_value = "/var/lib/nodepulse")]
    state_dir: PathBuf,
    /// The folder for the whole output of a repair's commands [default: `output` in the state folder]
    #[arg(long, value_name = "DIR")]
    output_dir: Option<PathBuf>,
    #[command(flatten)]
    role: runtime::RoleOptions,
}

struct Agent {
    host: Arc<Host>,
    started: Instant,
    state: AgentState,
    policies: PolicyCache,
    policy_watch: Watch<UncheckedPolicy>,
    node_watch: Watch<NodeAs<Value>>,
    relist_pods: Arc<Notify>,
    scheduler: Scheduler,
    repairer: RepairerHandle,
    writer: Writer,
    write: Option<BoxFuture<'static, Applied<Value>>>,
    /// Whether the log has said that another writer keeps winning, since the last write that won against it by resourceVersion.
    has_logged_contention: bool,
    events: EventRecorder,
}

pub async fn run(options: AgentOptions) -> Result<(), String> {
    let Started { client, mut health_checks, mut shutdown } = options.role.start(Role::Agent).await?;
    let host = Arc::new(options.host.open(&options.node_name)?);
    host.client.get_or_init(|| client.clone());
    let unreadable = |error| format!("cannot read the boot ID and uptime: {error}; mount /proc");
    let (boot_id, uptime) = (host.boot_id().map_err(unreadable)?, host.uptime().map_err(unreadable)?);
    let dry_run = options.role.dry_run;
    let (sender, mut steps_ended) = mpsc::channel(1);
    let repaired_host = LiveHost {
        host: Arc::clone(&host),
        rights: rights(&options.allow_repair, options.host.allow_exec),
        log: AttemptLog::new(&options.state_dir, &options.node_name),
        outputs: OutputFolder(options.output_dir.clone().unwrap_or_else(|| options.state_dir.join("output"))),
        steps_ended: sender,
    };
    let mut agent = Agent {
        repairer: RepairerHandle::new((!dry_run).then(|| (client.clone(), repaired_host))),
        started: Instant::now(),
        scheduler: Scheduler::new(Arc::clone(&host), boot_id.clone(), uptime),
        state: AgentState::new(boot_id),
        policies: PolicyCache::default(),
        policy_watch: watch_policies(client.clone()).resuming(),
        node_watch: Watch::new(client.clone(), Some(format!("metadata.name={}", options.node_name))).resuming(),
        relist_pods: Arc::default(),
        writer: Writer::new(client.clone(), AGENT).dry_run(dry_run),
        write: None,
        has_logged_contention: false,
        events: EventRecorder::start(client.clone(), AGENT, dry_run),
        host,
    };

    // A dry run writes nothing, so it may run beside the real agent.
    let mut locking = std::pin::pin!(acquire((!dry_run).then_some(&options.state_dir), &options.node_name));
    let lock = loop {
        tokio::select! {
            lock = &mut locking => break lock,
            Some(health_check) = health_checks.recv() => health_check.answer(false),
            () = shutdown.requested() => return Ok(()),
        }
    };

    agent.scheduler.logs.load_checkpoint(&options.state_dir, &options.node_name, dry_run);
    follow(client, Arc::clone(&agent.host), &options.node_name, Arc::clone(&agent.relist_pods));
    let (mut wake_at, mut synced) = (None, false);
    loop {
        let changed = tokio::select! {
            () = shutdown.requested() => break,
            Some(health_check) = health_checks.recv() => {
                health_check.answer(synced);
                false
            }
            change = agent.policy_watch.next() => agent.policies_changed(&change),
            change = agent.node_watch.next() => agent.node_changed(change, &options.node_name),
            update = agent.scheduler.next() => {
                agent.state.node().inspect(|node| agent.events.publish(node, &update.events));
                update.changed
            }
            Some(applied) = OptionFuture::from(agent.write.as_mut()) => {
                agent.write_finished(applied);
                true
            }
            Some(ended) = steps_ended.recv() => {
                agent.step_ended(ended);
                true
            }
            () = sleep_until(wake_at) => true,
        };
        if changed {
            wake_at = agent.decide();
            synced |= agent.state.node().is_some() && agent.policies.get().is_some();
        }
    }
    agent.scheduler.stop();
    tokio::join!(agent.host.wait_for_commands(), agent.scheduler.logs.close());
    drop(lock);
    Ok(())
}

impl Agent {
    /// Returns whether any policy changed.
    fn policies_changed(&mut self, change: &Change<UncheckedPolicy>) -> bool {
        if self.state.policy_watch_changed(change) {
            self.policy_watch.restart();
        }
        let Some(before) = self.policies.apply(change) else { return false };
        self.state.policies_changed(&before, self.policies.or_none());
        self.run_selected_probes();
        true
    }

    /// Returns whether the Node has changed.
    fn node_changed(&mut self, change: Change<NodeAs<Value>>, name: &str) -> bool {
        if matches!(change, Change::Resumed) && !self.state.can_trust_resumed_watch() {
            self.node_watch.restart();
        }
        let mut object = Value::Null;
        let change = change.try_map(|found| {
            object = found.node;
            NodeSnapshot::deserialize(&object)
        });
        let update = change.map_or(NodeUpdate::Ignored, |change| self.state.node_watch_changed(change));
        if update == NodeUpdate::Gone {
            tracing::warn!(node = name, "the Node does not exist: waiting for it; check --node-name if it never comes");
        }
        self.node_updated(update, object);
        update != NodeUpdate::Ignored
    }

    /// Passes a new version of the Node on to the probes.
    fn node_updated(&mut self, update: NodeUpdate, object: Value) {
        // A Node that is created again under the same name inherits no verdict and no write.
        if matches!(update, NodeUpdate::Replaced | NodeUpdate::Gone) {
            self.scheduler.stop();
            self.write = None;
            METRICS.condition_state.clear();
            METRICS.silence_end.clear();
        }
        if !matches!(update, NodeUpdate::Ignored | NodeUpdate::Gone) {
            self.scheduler.logs.update_node(&object);
            self.host.set_node(object);
        }
        if matches!(update, NodeUpdate::Replaced | NodeUpdate::Relabelled) {
            self.run_selected_probes();
        }
    }

    /// Has the scheduler run the probes of exactly the policies that select this node.
    fn run_selected_probes(&mut self) {
        if let Some((policies, node)) = self.policies.get().zip(self.state.node()) {
            self.scheduler.logs.prune_checkpoints(policies);
            let selected = policies.values().filter(|policy| policy.selects(node));
            let mut start_problem = None;
            for policy in selected.clone() {
                let latched = latched_probes(policy, node, self.state.boot_id()).into_iter();
                let (of_pods, of_logs): (Vec<_>, Vec<_>) = latched.partition(|(probe, _)| probe.looks_at_pod_starts());
                self.scheduler.logs.restore_latches(policy, &of_logs);
                let with_time = |(probe, message)| Some((latched_since(policy, probe, node)?, message));
                start_problem = start_problem.or(of_pods.into_iter().find_map(with_time));
            }
            self.host.sandboxes().restore(start_problem);
            self.scheduler.run(selected, |policy| was_evaluated_in_this_boot(policy, node, self.state.boot_id()));
        }
    }

    /// Makes every later heartbeat stand for probe runs from after a repair's step. A completed cure also clears the log
    /// latches that triggered it: if the fault is still there, the log will say so again.
    fn step_ended(&mut self, StepEnded { step, done }: StepEnded) {
        if let Some(node) = self.state.node().filter(|_| step.may_have_cured) {
            for (owner, probe) in probes_behind(self.policies.or_none(), node, &step.policy, &step.action) {
                self.scheduler.logs.clear_latch(owner, probe);
            }
        }
        self.scheduler.drop_periodic();
        self.run_selected_probes();
        drop(done);
    }

    fn write_finished(&mut self, Applied { edit, result }: Applied<Value>) {
        self.write = None;
        let mut object = Value::Null;
        let result = result.and_then(|attempt| {
            attempt.try_map(|answer| {
                object = answer;
                NodeSnapshot::deserialize(&object)
                    .map_err(|error| CallError::Unreachable(format!("its answer is not a Node: {error}")))
            })
        });
        match &result {
            Ok(Attempt::Written(_)) => self.has_logged_contention &= edit.guard != Guard::ResourceVersion,
            Ok(_) => {}
            Err(error) => tracing::warn!(cause = %error, "cannot write the conditions, and will keep trying"),
        }
        if matches!(result, Err(CallError::TimedOut | CallError::Stalled(_))) {
            self.policy_watch.check_liveness();
            self.node_watch.check_liveness();
        }
        let feedback = self.state.write_finished(self.policies.or_none(), &edit, result, self.started.elapsed());
        self.events.publish(&edit.after, &feedback.events);
        if feedback.was_restored {
            tracing::warn!("the cluster has gone back to an earlier state, as after a restore of etcd: listing again");
            self.policy_watch.restart();
            self.node_watch.restart();
            self.relist_pods.notify_one();
        }
        self.node_updated(feedback.node, object);
    }

    /// Starts a write if one is due, and returns when to look again.
    fn decide(&mut self) -> Option<Instant> {
        let policies = self.policies.get()?;
        self.state.node().inspect(|node| self.repairer.update(policies, node, self.state.boot_id()));
        let awaited = self.state.node().and_then(|node| node.action_record().awaited_report());
        self.scheduler.await_recovery(awaited == Some(AwaitedReport::Recovery));
        let not_before = self.scheduler.settles_at().unwrap_or(self.started) - self.started;
        let (verdicts, now, wall_clock) = (&self.scheduler, self.started.elapsed(), chrono::Utc::now());
        match self.state.decide(&DecisionInput { policies, verdicts, not_before, now, wall_clock })? {
            Decision::Wait { until, desired } => {
                report_states(policies, &desired);
                until.map(|until| self.started + until)
            }
            Decision::Write(edit) => {
                report_states(policies, &edit.after);
                if edit.guard != Guard::ResourceVersion && !std::mem::replace(&mut self.has_logged_contention, true) {
                    tracing::warn!(
                        "the Node keeps changing under another writer: guarding only the agent's own fields"
                    );
                }
                self.write = Some(Box::pin(self.writer.clone().apply(*edit)));
                None
            }
        }
    }
}

/// Sets the metrics that give the state of each condition, and the end of its silence.
fn report_states(policies: &Policies, node: &NodeSnapshot) {
    METRICS.condition_state.clear();
    METRICS.silence_end.clear();
    let silences = node.silences();
    for (type_, policy) in owners(policies, node) {
        if let Some(silence) = silence::of_condition(&silences, &policy.name, type_) {
            let labels = labels([("policy", &policy.name), ("type", type_)]);
            METRICS.silence_end.get_or_create(&labels).set(silence.until.timestamp());
        }
        let found = node.condition(type_).zip(policy.condition(type_));
        let health =
            found.map_or(Health::Unknown, |(found, spec)| Health::of(found.status, spec.true_when).of_node(spec));
        for state in Health::ALL {
            let labels = labels([("policy", &policy.name), ("type", type_), ("state", state.name())]);
            METRICS.condition_state.get_or_create(&labels).set((state == health).into());
        }
    }
}
