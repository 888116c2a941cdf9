//! The task that runs one probe.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio::time::Instant;

use super::evaluator::Evaluator;
use super::phase::PeriodOffset;
use crate::cel::CostBudget;
use crate::policy::Probe;
use crate::probe::log::{HEARTBEAT_INTERVAL, LogSubscription};
use crate::probe::verdict::outcome::Outcome;
use crate::probe::{Host, Prober, judge};

/// A timer that fires later than this shows that the agent itself was not running.
const SLACK: Duration = Duration::from_secs(2);
/// The least pause before an early run, and how many times as long as the run before it that pause is at least.
const EARLY_PAUSE: Duration = Duration::from_secs(2);
const EARLY_PAUSE_FACTOR: u32 = 4;
/// After a restart of the agent, a condition gets no heartbeat for this long. It must not be marked stale meanwhile.
const LONGEST_FIRST_SPAN: Duration = Duration::from_secs(60);

/// A report, with the ID that the scheduler gave to the task that sends it.
pub type TaskReport = (u64, RunReport);

/// The result of one run, or of one update of a log probe.
pub struct RunReport {
    pub outcome: Outcome,
    pub duration: Duration,
    /// When the next report will be overdue.
    pub next_due: Instant,
    /// Only for a log probe: the number of matches since the last report, and the messages of those that become Events.
    pub matched: Option<(u64, Vec<String>)>,
}

/// When the report of a run that starts at `run_starts` becomes overdue.
pub fn report_due(probe: &Probe, run_starts: Instant) -> Instant {
    run_starts + probe.timeout() + SLACK
}

/// For a probe that goes by how counters grow, how long after its first reading it has one to compare that with.
pub fn wait_for_growth(probe: &Probe) -> Option<Duration> {
    ["increase", "quantile"].iter().any(|field| probe.expects(field)).then(|| probe.period().min(LONGEST_FIRST_SPAN))
}

/// When a periodic probe runs.
pub struct Schedule {
    pub next_run: Instant,
    pub phase: PeriodOffset,
    /// Whether it also runs between its periods.
    pub runs_early: watch::Receiver<bool>,
    /// Whether the Node already shows a verdict of this policy from this boot.
    pub has_earlier_verdict: bool,
}

impl Schedule {
    /// Waits for the next run, and returns whether that is an early one. `earliest` is `None` before the first run.
    async fn wait(&mut self, earliest: Option<Instant>) -> bool {
        if self.next_run <= Instant::now() {
            return false;
        }
        let early = async {
            self.runs_early.wait_for(|runs_early| *runs_early).await.ok()?;
            tokio::time::sleep_until(earliest?).await;
            self.runs_early.wait_for(|runs_early| *runs_early).await.ok().map(drop)
        };
        tokio::select! {
            biased;
            () = tokio::time::sleep_until(self.next_run) => false,
            Some(()) = early => true,
        }
    }
}

/// Runs `probe` by its schedule, one run at a time. A period that passes during a run is not made up for.
pub async fn run_periodically(
    host: Arc<Host>,
    probe: Arc<Probe>,
    mut evaluator: Evaluator,
    mut schedule: Schedule,
    task_id: u64,
    reports: mpsc::Sender<TaskReport>,
) {
    let mut prober = Prober::new(host, Arc::clone(&probe));
    let (mut earliest, mut has_passed, mut has_observed) = (None, false, false);
    loop {
        let is_early = schedule.wait(earliest).await;
        let reservation = evaluator.reserve_memory().await;
        let started = Instant::now();
        let result = prober.observe(reservation.memory()).await;
        let duration = started.elapsed();
        let lacks_baseline = !has_observed && result.observations().next().is_some();
        has_observed |= lacks_baseline;
        earliest = Some(Instant::now() + EARLY_PAUSE.max(duration * EARLY_PAUSE_FACTOR));
        // The agent was paused or starved during the run, which is not the target's fault.
        let was_paused = duration > probe.timeout() + SLACK / 4;
        let outcome = if was_paused { None } else { evaluator.evaluate_run(result, reservation).await };
        // No counter has grown in its first reading. That may stand in for a healthy start, but it is no ground for a
        // failure, and says nothing about a verdict from before a restart of the agent.
        if let Some(wait) = wait_for_growth(&probe).filter(|_| lacks_baseline)
            && (schedule.has_earlier_verdict || matches!(outcome, Some(Outcome::Fail(_))))
        {
            schedule.next_run = started + wait;
            continue;
        }
        // Early runs must not use up `failureThreshold`, so one that does not pass only ends a series of passes.
        let Some(outcome) = outcome.filter(|outcome| !is_early || has_passed || *outcome == Outcome::Pass) else {
            prober.discard_run();
            continue;
        };
        has_passed = outcome == Outcome::Pass;
        schedule.next_run = schedule.phase.next_after(started).max(Instant::now());
        let report = RunReport { outcome, duration, next_due: report_due(&probe, schedule.next_run), matched: None };
        if reports.send((task_id, report)).await.is_err() {
            return;
        }
    }
}

/// Reports each update of a log probe, including its reader's heartbeats.
pub async fn follow_log(
    subscription: Arc<LogSubscription>,
    probe: Arc<Probe>,
    evaluator: Evaluator,
    starts: Instant,
    task_id: u64,
    reports: mpsc::Sender<TaskReport>,
) {
    tokio::time::sleep_until(starts).await;
    loop {
        let update = subscription.next().await;
        let (outcome, events) = evaluator.evaluate_log_update(update.result, update.events).await;
        let messages = events.into_iter().filter_map(|event| match event {
            Outcome::Fail(message) => Some(message),
            Outcome::Pass | Outcome::Error(_) => None,
        });
        let report = RunReport {
            outcome,
            duration: Duration::ZERO,
            next_due: report_due(&probe, update.last_heartbeat + HEARTBEAT_INTERVAL),
            matched: Some((update.matched, messages.collect())),
        };
        if reports.send((task_id, report)).await.is_err() {
            return;
        }
    }
}

/// Runs `probe` once, without its initial delay. Returns the outcome, with a summary if it passed or else the cause.
pub async fn run_once(host: Arc<Host>, probe: Arc<Probe>) -> (Outcome, String) {
    let findings = Prober::new(host, Arc::clone(&probe)).observe_once().await;
    let judgement = judge(&probe, &findings, &mut CostBudget::unlimited());
    (judgement.outcome, judgement.message)
}
