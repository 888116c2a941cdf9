//! The states of a repair and the transitions between them, as the diagram in `docs/repair.md` draws them.
//!
//! The state is never stored. It follows from the repair's phase and attempts, and from whether its Node is still there.

use super::wait::Wait;
use crate::action::repairs::deleting_attempt;
use crate::api::{AttemptResult, Phase, Repair, RepairAttempt, RepairReason, RepairStep, StepKind};

#[derive(Clone, Copy, Debug)]
pub enum RepairState<'a> {
    /// The step with this number is next, once it has passed the gates. No cure awaits its verdict.
    Waiting(usize),
    /// An attempt is ordered, and has no result yet.
    Attempting(&'a RepairAttempt, &'a RepairStep),
    /// An attempt at a cure has ended. The node is either healthy again, or gets the next step.
    Verifying(&'a RepairAttempt, &'a RepairStep),
    /// This step has deleted the Node, which keeps its budget slot until another has taken its place. A repair that has
    /// failed comes here too if a remediator deletes its Node after all.
    Replacing(&'a RepairStep),
    /// It keeps its node out of service until that is healthy, or a person acknowledges the failure.
    Failed,
    Ended,
}

/// Every text is for a person, and nothing is decided by it.
#[derive(Debug, PartialEq)]
pub enum Transition {
    Wait(Wait),
    /// Orders an attempt at the step with this number.
    Order(usize),
    /// Gives the latest attempt its result and output.
    EndAttempt(AttemptResult, String),
    Succeed(RepairReason, String),
    /// The repair cannot go on. Whether it then keeps its node depends on the node's health alone.
    Stop(RepairReason, String),
    /// As `Stop`, with this result for the attempt that is under way.
    StopAttempt(AttemptResult, RepairReason, String),
    /// A running repair is no longer wanted. A failed one lets its node go.
    Cancel(RepairReason, String),
    /// The Node with this name has taken the place of the deleted one.
    Replace(String),
    /// A failed repair lets its node go, for this cause.
    Release(&'static str),
    /// Nothing changes.
    Stay,
}

impl<'a> RepairState<'a> {
    /// `is_leaving` says that the Node is gone, or is being deleted.
    pub fn of(repair: &'a Repair, is_leaving: bool) -> Self {
        let status = &repair.status;
        let is_deleted = |attempt: &&RepairAttempt| {
            is_leaving || (attempt.kind == StepKind::DeleteNode && attempt.result == Some(AttemptResult::Completed))
        };
        let deleting_step = deleting_attempt(status).filter(is_deleted).and_then(|attempt| repair.step_of(attempt));
        let last = status.attempts.last().and_then(|attempt| Some((attempt, repair.step_of(attempt)?)));
        match (deleting_step, last, next_step(repair)) {
            _ if !status.is_active() => Self::Ended,
            (Some(step), ..) => Self::Replacing(step),
            _ if status.phase == Phase::Failed => Self::Failed,
            (_, Some((attempt, step)), _) if attempt.result.is_none() => Self::Attempting(attempt, step),
            (_, Some((attempt, step)), next) if attempt.kind.is_cure() || next.is_none() => {
                Self::Verifying(attempt, step)
            }
            (.., next) => Self::Waiting(next.unwrap_or(1)),
        }
    }
}

/// The number of the step for the next attempt, or `None` if the steps have run out.
pub fn next_step(repair: &Repair) -> Option<usize> {
    let (steps, status) = (&repair.spec.steps, &repair.status);
    let next = match status.attempts.last() {
        // A repair that resumes at a later step still needs the drain before that one.
        None => {
            let skipped = steps.get(..status.first_step).unwrap_or_default();
            skipped.iter().rposition(|step| !step.is_cure()).map_or(status.first_step.max(1), |drain| drain + 1)
        }
        Some(last) => {
            let made = status.attempts.iter().filter(|attempt| attempt.step == last.step).count();
            let repeats = made < repair.step_of(last)?.max_attempts() && last.result != Some(AttemptResult::Skipped);
            (last.step + usize::from(!repeats)).max(status.first_step)
        }
    };
    (next <= steps.len()).then_some(next)
}
