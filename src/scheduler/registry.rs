//! Starts and stops probe tasks to match the policies, and looks up their verdicts by name.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio::time::Instant;

use super::evaluator::{EvaluationQueue, Evaluator, NodeCapacity};
use super::phase::PeriodOffset;
use super::scheduled_probe::ScheduledProbe;
use super::task::{self, TaskReport};
use super::verdict::ProbeUpdate;
use crate::api::ProbeKind;
use crate::condition::update::Verdicts;
use crate::policy::{Policy, Probe};
use crate::probe::Host;
use crate::probe::log::LogManager;
use crate::probe::verdict::outcome::Outcome;
use crate::probe::verdict::threshold::ThresholdCounter;
use crate::telemetry::metrics::{METRICS, labels};

/// A write waits this long at most for new probes' first results, instead of saying Pending and correcting itself.
const FIRST_RESULT_WAIT: Duration = Duration::from_millis(500);

/// Runs each probe in a task of its own, and holds the verdicts that conditions are computed from.
pub struct Scheduler {
    host: Arc<Host>,
    /// The log probes' readers and latches, which the agent keeps informed of the Node and the policies.
    pub logs: LogManager,
    /// When the scheduler started, and the host's uptime then.
    started: (Instant, Duration),
    probes: HashMap<u64, ScheduledProbe>,
    /// Task IDs by policy name and probe name. An ID is never reused, so the last report of a stopped task is ignored.
    task_ids: BTreeMap<String, BTreeMap<String, u64>>,
    last_task_id: u64,
    /// Whether a repair waits for the node to become healthy.
    is_recovery_awaited: bool,
    /// By policy name.
    evaluation_queues: BTreeMap<String, EvaluationQueue>,
    capacity: NodeCapacity,
    sender: mpsc::Sender<TaskReport>,
    reports: mpsc::Receiver<TaskReport>,
}

impl Scheduler {
    /// `boot_id` and `uptime` are the host's, as of now.
    pub fn new(host: Arc<Host>, boot_id: String, uptime: Duration) -> Self {
        let logs = LogManager::new(Arc::clone(&host), boot_id, uptime, |source, lines| {
            METRICS.log_lines_lost.get_or_create(&labels([("source", source)])).inc_by(lines);
        });
        let (sender, reports) = mpsc::channel(64);
        let started = (Instant::now(), uptime);
        Self {
            host,
            logs,
            started,
            probes: HashMap::new(),
            task_ids: BTreeMap::new(),
            last_task_id: 0,
            is_recovery_awaited: false,
            evaluation_queues: BTreeMap::new(),
            capacity: NodeCapacity::default(),
            sender,
            reports,
        }
    }

    /// Runs the probes of exactly these policies. A probe that has not changed runs on and keeps its verdict.
    /// The probes of a policy for which `was_evaluated` is true start without their initial delay.
    pub fn run<'a>(
        &mut self,
        policies: impl IntoIterator<Item = &'a Arc<Policy>>,
        was_evaluated: impl Fn(&Policy) -> bool,
    ) {
        let (mut earlier, task_ids) = (std::mem::take(&mut self.probes), std::mem::take(&mut self.task_ids));
        for policy in policies {
            for probe in &policy.probes {
                let task_id = task_ids.get(&policy.name).and_then(|probes| probes.get(&probe.spec.name));
                let kept = task_id.and_then(|task_id| earlier.remove_entry(task_id));
                let (task_id, mut scheduled) = match kept {
                    Some((task_id, scheduled)) if scheduled.can_be_reused_for(policy, probe) => (task_id, scheduled),
                    _ => {
                        let slot = free_slot(probe, self.probes.values().chain(earlier.values()));
                        self.start(policy, probe, was_evaluated(policy), slot)
                    }
                };
                scheduled.policy = Arc::clone(policy);
                self.probes.insert(task_id, scheduled);
                self.task_ids.entry(policy.name.clone()).or_default().insert(probe.spec.name.clone(), task_id);
            }
        }
        self.evaluation_queues.retain(|policy, _| self.task_ids.contains_key(policy));
        self.logs
            .set_subscriptions(self.probes.values().filter_map(|scheduled| scheduled.subscription.clone()).collect());
    }

    /// Drops the verdicts of all probes that run on a schedule. The next [`Self::run`] starts them afresh.
    pub fn drop_periodic(&mut self) {
        self.probes.retain(|_, scheduled| scheduled.subscription.is_some());
    }

    /// While a repair waits for the node to recover, the probes that keep it waiting also run between their periods.
    /// Call it again whenever a verdict has changed.
    pub fn await_recovery(&mut self, is_awaited: bool) {
        let was_awaited = std::mem::replace(&mut self.is_recovery_awaited, is_awaited);
        if !was_awaited && !is_awaited {
            return;
        }
        for scheduled in self.probes.values() {
            let is_wanted = is_awaited && scheduled.could_recover_early();
            scheduled.runs_early.send_if_modified(|runs_early| std::mem::replace(runs_early, is_wanted) != is_wanted);
        }
    }

    /// Stops every probe.
    pub fn stop(&mut self) {
        self.run([], |_| false);
    }

    fn start(
        &mut self,
        policy: &Arc<Policy>,
        probe: &Arc<Probe>,
        was_evaluated: bool,
        slot: u16,
    ) -> (u64, ScheduledProbe) {
        let delay = if was_evaluated { Duration::ZERO } else { probe.initial_delay() };
        self.last_task_id += 1;
        let first_run = Instant::now() + delay;
        let (subscription, task_id, reports) =
            (self.logs.subscribe(policy, probe), self.last_task_id, self.sender.clone());
        let queue = self.evaluation_queues.entry(policy.name.clone());
        let queue = queue.or_insert_with(|| EvaluationQueue::new(&self.capacity)).clone();
        let evaluator =
            Evaluator::new(Arc::clone(probe), self.logs.target_memory(policy, probe), policy.probes.len(), queue);
        let runs_early = watch::Sender::new(false);
        let task = match subscription.clone() {
            Some(subscription) => {
                tokio::spawn(task::follow_log(subscription, Arc::clone(probe), evaluator, first_run, task_id, reports))
            }
            None => tokio::spawn(task::run_periodically(
                Arc::clone(&self.host),
                Arc::clone(probe),
                evaluator,
                task::Schedule {
                    next_run: first_run,
                    phase: match (PeriodOffset::new(self.started.0, probe.period(), slot), &probe.spec.kind) {
                        // A command costs more than a wake-up.
                        (phase, ProbeKind::Exec(_)) => phase,
                        (phase, _) => phase.at_whole_seconds(),
                    },
                    runs_early: runs_early.subscribe(),
                    has_earlier_verdict: was_evaluated,
                },
                task_id,
                reports,
            )),
        };
        let scheduled = ScheduledProbe {
            policy: Arc::clone(policy),
            probe: Arc::clone(probe),
            counter: ThresholdCounter::default(),
            report_due: task::report_due(probe, first_run + task::wait_for_growth(probe).unwrap_or_default()),
            is_delayed: !delay.is_zero(),
            slot,
            settles_at: delay.is_zero().then(|| first_run + FIRST_RESULT_WAIT),
            task: task.abort_handle(),
            runs_early,
            subscription,
        };
        (self.last_task_id, scheduled)
    }

    /// Until when a write should wait for first results.
    pub fn settles_at(&self) -> Option<Instant> {
        self.probes.values().filter_map(|scheduled| scheduled.settles_at).max()
    }

    /// Waits for the next report from any probe, and records it. Safe to cancel.
    pub async fn next(&mut self) -> ProbeUpdate {
        let received = tokio::select! {
            received = self.reports.recv() => received,
            () = self.logs.admit_measured() => None,
        };
        let Some((task_id, report)) = received else { return ProbeUpdate::default() };
        let uptime = self.started.1 + self.started.0.elapsed();
        self.probes.get_mut(&task_id).map(|scheduled| scheduled.record(report, uptime)).unwrap_or_default()
    }

    fn find(&self, policy: &str, probe: &str) -> Option<&ScheduledProbe> {
        self.probes.get(self.task_ids.get(policy)?.get(probe)?)
    }
}

/// The lowest slot that no running probe with the same period holds. Log probes have no period.
fn free_slot<'a>(probe: &Probe, running: impl Iterator<Item = &'a ScheduledProbe>) -> u16 {
    let peers = running.filter(|other| other.subscription.is_none() && other.probe.period() == probe.period());
    let taken: Vec<_> = peers.map(|other| other.slot).collect();
    (0..u16::MAX).find(|slot| !taken.contains(slot)).unwrap_or_default()
}

impl Verdicts for Scheduler {
    fn verdict(&self, policy: &str, probe: &str) -> Option<&Outcome> {
        self.find(policy, probe)?.counter.verdict()
    }

    fn on_schedule(&self, policy: &str, probe: &str) -> bool {
        self.find(policy, probe).is_some_and(|scheduled| Instant::now() <= scheduled.report_due)
    }

    fn waits_for(&self, policy: &str, probe: &str) -> Option<String> {
        self.find(policy, probe).map(ScheduledProbe::waits_for)
    }

    fn provisional_verdict(&self, policy: &str, probe: &str) -> Option<&Outcome> {
        self.find(policy, probe)?.counter.provisional_verdict()
    }
}
