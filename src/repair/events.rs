//! The Events that a repair raises on its Node.

use crate::action::repair::history::was_postponed;
use crate::api::{AttemptResult, Phase, Repair, RepairReason, RepairStatus};
use crate::telemetry::events::NodeEvent;
use crate::text::{MESSAGE_LIMIT, one_line};

/// One Event for each thing that a write of `repair` did. `before` is `None` if the write created it.
pub fn of_write(before: Option<&RepairStatus>, repair: &Repair) -> Vec<NodeEvent> {
    let (status, mut events) = (&repair.status, Vec::new());
    let mut add = |warning, reason: &str, what: &str| {
        let message = one_line(&format!("repair {}: {what}", repair.name), MESSAGE_LIMIT);
        events.push(NodeEvent { warning, reason: reason.into(), message });
    };
    if before.is_none() && status.phase == Phase::Running {
        let (action, policy) = (&repair.spec.action_name, &repair.spec.policy_name);
        add(!status.planned, "RepairStarted", &format!("started by action {action} of policy {policy}"));
    }
    if let Some((before, attempt)) = before.zip(status.attempts.last()) {
        let has_failed =
            matches!(attempt.result, Some(AttemptResult::Failed | AttemptResult::TimedOut | AttemptResult::Skipped))
                || status.failed_finally() == Some(attempt);
        if status.attempts.len() > before.attempts.len() {
            add(false, "RepairStepStarted", &format!("step {}", status.step));
        } else if has_failed && before.attempts.last().is_some_and(|earlier| earlier.result != attempt.result) {
            add(true, "RepairStepFailed", &format!("step {}: {}", status.step, attempt.output));
        }
    }
    match status.phase {
        Phase::Failed if before.is_some_and(|before| before.waits_for_ack) && !status.waits_for_ack => {
            add(false, "RepairReleased", &status.message);
        }
        phase if phase == before.map_or(Phase::Running, |before| before.phase) => {}
        Phase::Running => {}
        Phase::Succeeded => add(false, "RepairSucceeded", &status.message),
        Phase::Failed if !status.waits_for_ack => add(true, "RepairFailed", &status.message),
        Phase::Failed => add(
            true,
            "RepairFailed",
            &format!("{}; it keeps its slot until that is mended, or `nodepulse ack {}`", status.message, repair.name),
        ),
        Phase::Cancelled => add(
            was_postponed(status) && status.reason != RepairReason::WindowClosed,
            "RepairCancelled",
            &status.message,
        ),
    }
    events
}
