//! Passes a reader thread's results to one probe's task, and turns them into the probe's observation.
//!
//! It holds the latest state and no queue, so a flood of matching lines takes no memory.

use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::Instant;

use super::context::LogContext;
use super::state::checkpoint;
use super::state::latch::{Retention, Sample};
use super::state::mutex::lock;
use crate::api::probe::log::{LogObservation, LogProbe};
use crate::policy::log_rules;
use crate::probe::error::ProbeError;
use crate::probe::observation::Observation;

/// The most matches that wait to become Events. More than this at once would be over the Events' own rate limit.
pub const SAMPLES_KEPT: usize = 25;
/// How often an idle reader sends a heartbeat. It also reads then, to catch changes that raise no inotify event, as on
/// NFS.
pub const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(30);
const BEHIND: &str = "the policy's patterns are too slow to keep up with the log: \
    give each some literal text, lower their repeat counts, or use fewer";

/// A reader's right to commit a probe's matches. Only the latest one that was handed out is valid.
#[derive(Clone, Copy, PartialEq)]
pub struct Claim(u64);

/// Whether the source can be read, and if not, why.
pub type SourceStatus = Result<(), String>;

/// One probe's link to the reader of its source. The reader writes to it, and the probe's task waits on it.
pub struct LogSubscription {
    context: Arc<LogContext>,
    pub policy_uid: String,
    /// The probe's key in the checkpoint.
    pub key: String,
    pub settings: LogProbe,
    /// The most bytes that its patterns can come to take. Empty until costly ones have been parsed.
    pub pattern_memory: OnceLock<usize>,
    /// Whether its patterns take so long to parse that no thread which other policies need may do it.
    pub is_costly: bool,
    pub lookback: Duration,
    retention: Retention,
    /// True if no condition references the probe, so that its matches become Events.
    pub raises_events: bool,
    pending: Mutex<PendingUpdate>,
    changed: Notify,
}

/// What the reader has reported and the probe's task has not yet collected.
struct PendingUpdate {
    /// `None` until the reader has caught up.
    status: Option<SourceStatus>,
    last_heartbeat: Instant,
    matched: u64,
    samples: Vec<Sample>,
    /// Whether the reader is far behind the end of the log.
    is_behind: bool,
    /// Why no reader may read for the probe, if none may.
    refusal: Option<String>,
    /// Set once the probe is removed or replaced.
    is_cancelled: bool,
    latest_claim: Claim,
}

/// A probe's current result, and what it matched since the previous update.
pub struct LogUpdate {
    pub result: Result<Observation, ProbeError>,
    /// When the reader last reported, which shows that it is not stuck.
    pub last_heartbeat: Instant,
    pub matched: u64,
    /// The first few of the new matches, each as a failing observation. Empty if a condition references the probe.
    pub events: Vec<Result<Observation, ProbeError>>,
}

impl LogSubscription {
    pub fn new(
        context: Arc<LogContext>,
        (policy_uid, probe_name): (&str, &str),
        (settings, pattern_memory): (LogProbe, Option<usize>),
        lookback: Duration,
        is_referenced: bool,
    ) -> Self {
        let (retention, raises_events) = (Retention::new(settings.window_seconds, is_referenced), !is_referenced);
        let pending = Mutex::new(PendingUpdate {
            status: None,
            last_heartbeat: Instant::now(),
            matched: 0,
            samples: Vec::new(),
            is_behind: false,
            refusal: None,
            is_cancelled: false,
            latest_claim: Claim(0),
        });
        Self {
            context,
            policy_uid: policy_uid.to_owned(),
            key: checkpoint::key(policy_uid, probe_name),
            pattern_memory: pattern_memory.map(OnceLock::from).unwrap_or_default(),
            is_costly: pattern_memory.is_none(),
            settings,
            lookback,
            retention,
            raises_events,
            pending,
            changed: Notify::new(),
        }
    }

    /// The most bytes that its patterns can come to take. It blocks while costly ones are parsed.
    pub fn measure_patterns(&self) -> usize {
        *self.pattern_memory.get_or_init(|| log_rules::check(&self.settings, false).memory)
    }

    /// Waits for a change, for the probe's window to expire, or for the reader's next heartbeat.
    pub async fn next(&self) -> LogUpdate {
        loop {
            // A refused probe has no reader to send its heartbeats.
            let heartbeat = lock(&self.pending).refusal.is_some().then_some(HEARTBEAT_INTERVAL);
            match self
                .until_window_ends()
                .map(|left| left + Duration::from_millis(1))
                .into_iter()
                .chain(heartbeat)
                .min()
            {
                Some(left) => _ = tokio::time::timeout(left, self.changed.notified()).await,
                None => self.changed.notified().await,
            }
            if let Some(update) = self.take_update() {
                return update;
            }
        }
    }

    /// How long until so many matches have expired that the probe passes. `None` if waiting changes nothing.
    pub fn until_window_ends(&self) -> Option<Duration> {
        let checkpoint = self.context.store.checkpoint();
        let passes_at = checkpoint.probes.get(&self.key)?.matches.passes_at(self.retention, self.min_matches())?;
        Some(Duration::from_millis(passes_at.saturating_sub(self.context.now())))
    }

    /// `None` until the reader has caught up.
    pub fn take_update(&self) -> Option<LogUpdate> {
        let result = self.observe()?;
        let mut pending = lock(&self.pending);
        let event = |sample: Sample| to_cel_input(observation(1, &sample, false, sample.line.clone()));
        let is_too_few = self.settings.window_seconds.is_some()
            && self.min_matches() > 1
            && result.as_ref().is_ok_and(|result| result.passes);
        let events = pending.samples.drain(..).filter(|_| !is_too_few).map(event).collect();
        let matched = std::mem::take(&mut pending.matched);
        Some(LogUpdate {
            result: result.and_then(to_cel_input),
            last_heartbeat: if pending.refusal.is_some() { Instant::now() } else { pending.last_heartbeat },
            matched,
            events,
        })
    }

    /// Decides the probe's result: it fails while at least `minMatches` matches still count.
    ///
    /// Returns `None` until the reader has caught up, since the lines still to come may fail the probe or clear it.
    pub fn observe(&self) -> Option<Result<Observation<LogObservation>, ProbeError>> {
        let pending = lock(&self.pending);
        // Until the reader has caught up, a line that clears the matches so far may still be ahead.
        if pending.is_behind && pending.refusal.is_none() && self.settings.clear_pattern.is_some() {
            return Some(Err(ProbeError::CannotObserve(BEHIND.into())));
        }
        let obstacle = pending.refusal.clone().or_else(|| pending.is_behind.then(|| BEHIND.into()));
        let status = obstacle.map(Err).or_else(|| pending.status.clone());
        drop(pending);
        let mut checkpoint = self.context.store.checkpoint();
        let matches = &mut checkpoint.probes.get_mut(&self.key)?.matches;
        matches.expire(self.retention, self.context.now());
        let (count, last) = (matches.count(), matches.last());
        let passes = count < self.min_matches() as u64;
        let status = status?;
        // A latch restored from the Node has no line to evaluate, so it fails the probe with its old message.
        if let (Some(message), true) = (&matches.restored_message, passes) {
            return Some(Err(ProbeError::BadResponse(message.clone())));
        }
        // An unreadable source is an error only for a passing probe: matches that were already read still fail it.
        if let (Err(cause), true) = (status, passes) {
            return Some(Err(ProbeError::CannotObserve(cause)));
        }
        let within = self.settings.window_seconds.map(|seconds| format!(" in {seconds}s")).unwrap_or_default();
        let summary = match count {
            0 => "no line matches".to_owned(),
            1 if !passes => last.line.clone(),
            1 => format!("1 match{within}: {}", last.line),
            _ => format!("{count} matches{within}, the last: {}", last.line),
        };
        Some(Ok(observation(count, last, passes, summary)))
    }

    fn min_matches(&self) -> usize {
        self.settings.min_matches.unwrap_or(1)
    }

    pub fn notify(&self) {
        self.changed.notify_one();
    }

    /// Records whether the source is readable. Each call also counts as a heartbeat of the reader.
    pub fn set_status(&self, status: Option<SourceStatus>) {
        let mut pending = lock(&self.pending);
        (pending.status, pending.last_heartbeat) = (status, Instant::now());
        self.notify();
    }

    /// This too counts as a heartbeat of the reader.
    pub fn set_behind(&self, is_behind: bool) {
        let mut pending = lock(&self.pending);
        (pending.is_behind, pending.last_heartbeat) = (is_behind, Instant::now());
        self.notify();
    }

    /// With a cause, takes the probe from its reader and makes it an Error. With none, lets a reader claim it again.
    pub fn set_refusal(&self, refusal: Option<String>) {
        let mut pending = lock(&self.pending);
        if pending.refusal != refusal {
            (pending.refusal, pending.status, pending.is_behind) = (refusal, None, false);
            pending.latest_claim.0 += 1;
            self.notify();
        }
    }

    pub fn add(&self, matched: u64, samples: Vec<Sample>) {
        let mut pending = lock(&self.pending);
        pending.matched += matched;
        let room = SAMPLES_KEPT - pending.samples.len();
        pending.samples.extend(samples.into_iter().take(room));
        self.notify();
    }

    pub fn cancel(&self) {
        lock(&self.pending).is_cancelled = true;
    }

    /// Takes the probe from any reader that has it. Returns `None` if no reader may have it.
    pub fn claim(&self) -> Option<Claim> {
        let mut pending = lock(&self.pending);
        pending.latest_claim.0 += 1;
        (!pending.is_cancelled && pending.refusal.is_none()).then_some(pending.latest_claim)
    }

    /// Takes the probe from its reader, for another one to claim. That one has until a heartbeat is due to report.
    pub fn release(&self) {
        let mut pending = lock(&self.pending);
        (pending.latest_claim.0, pending.last_heartbeat) = (pending.latest_claim.0 + 1, Instant::now());
        self.notify();
    }

    pub fn is_held_by(&self, claim: Claim) -> bool {
        let pending = lock(&self.pending);
        !pending.is_cancelled && pending.latest_claim == claim
    }

    pub fn is_among(self: &Arc<Self>, subscriptions: &[Arc<Self>]) -> bool {
        subscriptions.iter().any(|other| Arc::ptr_eq(self, other))
    }
}

/// Converts to JSON and adds `durationSeconds`, which expressions can read on every kind of probe.
fn to_cel_input(observation: Observation<LogObservation>) -> Result<Observation, ProbeError> {
    let mut observation = observation.into_json()?;
    observation.fields["durationSeconds"] = 0.into();
    Ok(observation)
}

fn observation(matches: u64, sample: &Sample, passes: bool, summary: String) -> Observation<LogObservation> {
    let fields = LogObservation { matches, line: sample.line.clone(), groups: sample.groups.clone() };
    Observation { fields, passes, summary, absent: Vec::new() }
}
