//! Decides what one outcome does to a probe's verdict, and which Events it raises.

use std::mem::discriminant;
use std::time::Duration;

use super::events;
use crate::policy::{Policy, Probe};
use crate::probe::verdict::outcome::Outcome;
use crate::probe::verdict::threshold::{ThresholdCounter, Thresholds};
use crate::telemetry::events::NodeEvent;

/// What one report led to.
#[derive(Default)]
pub struct ProbeUpdate {
    /// Whether a condition may have changed in more than its message, or may now be due a heartbeat.
    pub changed: bool,
    /// The Events to record on the Node.
    pub events: Vec<NodeEvent>,
}

/// Only a log probe has `matches`: the messages of the lines that become Events.
pub fn count_outcome(
    counter: &mut ThresholdCounter,
    (policy, probe): (&Policy, &Probe),
    outcome: Outcome,
    matches: Option<&[String]>,
    uptime: Duration,
) -> ProbeUpdate {
    let results =
        |counter: &ThresholdCounter| [counter.verdict(), counter.provisional_verdict()].map(|it| it.map(discriminant));
    let (before, results_before) = (counter.verdict().cloned(), results(counter));
    let thresholds = if matches.is_some() {
        Thresholds { failure: 1, error: 1, success: 1 }
    } else {
        Thresholds {
            failure: probe.failure_threshold(),
            error: probe.error_threshold(),
            success: probe.success_threshold(),
        }
    };
    counter.record(outcome, thresholds, uptime < policy.startup_grace);
    let after = counter.verdict();
    let mut events = Vec::new();
    if let Some(now) = after.filter(|_| !policy.references_probe(&probe.spec.name)) {
        events.extend(match matches {
            Some(_) => events::log_source_changed(&policy.name, probe, before.as_ref(), now),
            None => events::verdict_changed(&policy.name, probe, before.as_ref(), now),
        });
    }
    events.extend(matches.into_iter().flatten().map(|message| events::line_matched(&policy.name, probe, message)));
    ProbeUpdate { changed: results_before != results(counter), events }
}
