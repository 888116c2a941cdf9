//! Builds the Events of probes that no condition references. An Event is all that such a probe leaves on the Node.

use crate::api::reason;
use crate::policy::Probe;
use crate::probe::verdict::outcome::Outcome;
use crate::telemetry::events::NodeEvent;

/// The Event for a change of verdict, if there was one. A probe with no verdict `before` counts as having passed.
pub fn verdict_changed(policy: &str, probe: &Probe, before: Option<&Outcome>, now: &Outcome) -> Option<NodeEvent> {
    let (reason, detail) = match now {
        _ if before.unwrap_or(&Outcome::Pass).has_same_result(now) => return None,
        Outcome::Pass => ("ProbePassing", "passes again"),
        Outcome::Fail(detail) => (probe.reason.as_str(), detail.as_str()),
        Outcome::Error(detail) => (reason::PROBE_ERROR, detail.as_str()),
    };
    Some(probe_event(policy, probe, *now != Outcome::Pass, reason, detail))
}

/// The Event for a log source that became unreadable, or readable again. Failures are ignored here, because each match
/// has its own Event.
pub fn log_source_changed(policy: &str, probe: &Probe, before: Option<&Outcome>, now: &Outcome) -> Option<NodeEvent> {
    let is_error = |outcome: &&Outcome| matches!(outcome, Outcome::Error(_));
    verdict_changed(policy, probe, before.filter(is_error), Some(now).filter(is_error).unwrap_or(&Outcome::Pass))
}

/// The Event for one matching log line.
pub fn line_matched(policy: &str, probe: &Probe, detail: &str) -> NodeEvent {
    probe_event(policy, probe, true, &probe.reason, detail)
}

fn probe_event(policy: &str, probe: &Probe, warning: bool, reason: &str, detail: &str) -> NodeEvent {
    NodeEvent {
        warning,
        reason: reason.into(),
        message: format!("probe {} of policy {policy}: {detail}", probe.spec.name),
    }
}
