//! Turns the reports of one running probe into its verdict, metrics and Events.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::AbortHandle;
use tokio::time::Instant;

use super::task::{RunReport, wait_for_growth};
use super::verdict::{ProbeUpdate, count_outcome};
use crate::policy::{Policy, Probe};
use crate::probe::log::LogSubscription;
use crate::probe::verdict::outcome::Outcome;
use crate::probe::verdict::threshold::ThresholdCounter;
use crate::telemetry::metrics::{Labels, METRICS, labels};

/// A running probe. Dropping it stops the task and removes the probe's metrics.
pub struct ScheduledProbe {
    pub policy: Arc<Policy>,
    pub probe: Arc<Probe>,
    pub counter: ThresholdCounter,
    /// Whether the first run comes after `initialDelaySeconds`.
    pub is_delayed: bool,
    /// Decides when in each period it runs. No other probe with its period has the same.
    pub slot: u16,
    /// After this, the next report is overdue.
    pub report_due: Instant,
    /// Until when a write should wait for the first report. `None` after it, or if the probe starts with a delay.
    pub settles_at: Option<Instant>,
    pub task: AbortHandle,
    /// Tells the task whether to run between its periods too.
    pub runs_early: watch::Sender<bool>,
    /// Only a log probe has one.
    pub subscription: Option<Arc<LogSubscription>>,
}

impl ScheduledProbe {
    /// Whether this task can keep running for `probe`. Stored state belongs to its policy's UID, and that of a log
    /// probe also depends on whether a condition references it.
    pub fn can_be_reused_for(&self, policy: &Policy, probe: &Probe) -> bool {
        let same_role = self.policy.references_probe(&probe.spec.name) == policy.references_probe(&probe.spec.name);
        self.probe.spec == probe.spec && self.policy.uid == policy.uid && (self.subscription.is_none() || same_role)
    }

    /// Updates the metrics and the verdict with one report.
    pub fn record(
        &mut self,
        RunReport { outcome, duration, next_due, matched }: RunReport,
        uptime: Duration,
    ) -> ProbeUpdate {
        let (policy, probe) = (&self.policy, &self.probe);
        tracing::debug!(policy = policy.name, probe = probe.spec.name, ?outcome, "ran a probe");
        METRICS.probe_runs.get_or_create(&self.result_labels(outcome.name())).inc();
        METRICS.probe_duration.get_or_create(&self.labels()).set(duration.as_secs_f64());

        let was_overdue = Instant::now() > std::mem::replace(&mut self.report_due, next_due);
        if let Some((count, _)) = &matched {
            METRICS.log_matches.get_or_create(&self.labels()).inc_by(*count);
        }
        let matches = matched.as_ref().map(|(_, messages)| messages.as_slice());
        let update = count_outcome(&mut self.counter, (policy, probe), outcome, matches, uptime);
        self.settles_at = None;
        ProbeUpdate { changed: was_overdue || update.changed, ..update }
    }

    /// Whether a condition waits for this probe to pass, and a run before its time could show that it does.
    pub fn could_recover_early(&self) -> bool {
        let could_pass = match self.counter.verdict() {
            Some(Outcome::Pass) => false,
            // A counter that grows too fast for one period would pass if it were read sooner.
            Some(Outcome::Fail(_)) => wait_for_growth(&self.probe).is_none(),
            Some(Outcome::Error(_)) | None => true,
        };
        could_pass && self.policy.references_probe(&self.probe.spec.name)
    }

    /// What must happen before the probe has a verdict that can be used.
    pub fn waits_for(&self) -> String {
        match self.counter.progress() {
            _ if Instant::now() > self.report_due => "its result is overdue".into(),
            Some(progress) => progress.to_owned(),
            None if self.is_delayed => {
                format!("its first run comes after initialDelaySeconds: {}", self.probe.initial_delay().as_secs())
            }
            None if wait_for_growth(&self.probe).is_some() => "it needs two runs to see whether a counter grows".into(),
            None => "its first run has not ended".into(),
        }
    }

    fn labels(&self) -> Labels {
        labels([("policy", &self.policy.name), ("probe", &self.probe.spec.name)])
    }

    fn result_labels(&self, result: &str) -> Labels {
        [self.labels(), labels([("result", result)])].concat()
    }
}

impl Drop for ScheduledProbe {
    fn drop(&mut self) {
        self.task.abort();
        METRICS.probe_duration.remove(&self.labels());
        METRICS.log_matches.remove(&self.labels());
        for result in ["pass", "fail", "error"] {
            METRICS.probe_runs.remove(&self.result_labels(result));
        }
    }
}
