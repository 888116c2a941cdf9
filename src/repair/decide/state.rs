//! The states of a repair and the transitions between them, as the diagram in `docs/repair.md` draws them.
//!
//! The state is never stored. It follows from the repair's phase and attempts, and from whether its Node is still there.

use super::wait::Wait;
use crate::action::repair::deleting_attempt;
use crate::api::{AttemptPurpose, AttemptResult, Phase, Repair, RepairAttempt, RepairReason, RepairStep, StepKind};

#[derive(Clone, Copy, Debug)]
pub enum RepairState<'a> {
    /// The step with this number is next, once it has passed the gates. No cure awaits its verdict.
    Waiting(usize),
    /// An attempt is ordered, and has no result yet.
    Attempting(&'a RepairAttempt, &'a RepairStep),
    /// An attempt at a cure has ended. The node is either healthy again, or gets the next step.
    Verifying(&'a RepairAttempt, &'a RepairStep),
    /// This was the last attempt at a required step, and has not completed.
    Stopped(&'a RepairAttempt),
    /// This step has deleted the Node, which keeps its budget slot until another has taken its place. A repair that has
    /// failed comes here too if a remediator deletes its Node after all.
    Replacing(&'a RepairStep),
    /// It keeps its node out of service until that is healthy, or a person acknowledges the failure.
    Failed,
    /// It has its outcome, and runs its `finally` steps.
    Finishing,
    Ended,
}

/// Every text is for a person, and nothing is decided by it.
#[derive(Debug, PartialEq)]
pub enum Transition {
    Wait(Wait),
    /// Orders an attempt at the step with this number, in the list for this purpose.
    Order(Option<AttemptPurpose>, usize),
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
    /// The `finally` steps are over, and the repair gets its outcome.
    Finish,
    /// Nothing changes.
    Stay,
}

/// Rule 2: nodepulse's own error stops the repair, and is no result of the step.
pub fn not_possible(result: AttemptResult, cause: String) -> Transition {
    Transition::StopAttempt(result, RepairReason::StepNotPossible, cause)
}

impl<'a> RepairState<'a> {
    /// `is_leaving` says that the Node is gone, or is being deleted.
    pub fn of(repair: &'a Repair, is_leaving: bool) -> Self {
        let status = &repair.status;
        let is_deleted =
            |attempt: &&RepairAttempt| is_leaving || (attempt.kind == StepKind::DeleteNode && attempt.is_completed());
        let deleting_step = deleting_attempt(status).filter(is_deleted).and_then(|attempt| repair.step_of(attempt));
        let with_step = |attempt: &'a RepairAttempt| Some((attempt, repair.step_of(attempt)?));
        let open = status.open_attempt().and_then(with_step);
        match (deleting_step, status.last_step().and_then(with_step), next_step(repair)) {
            _ if !status.is_active() => Self::Ended,
            _ if status.ending.is_some() => Self::Finishing,
            (Some(step), ..) => Self::Replacing(step),
            _ if let Some((attempt, step)) = open => Self::Attempting(attempt, step),
            _ if status.phase == Phase::Failed => Self::Failed,
            (_, Some((attempt, step)), None) if step.required && !attempt.is_completed() => Self::Stopped(attempt),
            (_, Some((attempt, step)), next) if attempt.is_cure() || next.is_none() => Self::Verifying(attempt, step),
            (.., next) => Self::Waiting(next.unwrap_or(1)),
        }
    }
}

/// The number of the step for the next attempt. `None` if the steps have run out, or a required one has failed.
pub fn next_step(repair: &Repair) -> Option<usize> {
    let (steps, status) = (&repair.spec.steps, &repair.status);
    let mut after = 0;
    if let Some(last) = status.last_step() {
        let (step, is_same) = (repair.step_of(last)?, |it: &&RepairAttempt| it.is_in_steps() && it.step == last.step);
        let has_tries_left = status.attempts.iter().filter(is_same).count() < step.max_attempts()
            && last.result != Some(AttemptResult::Skipped);
        match (step.required, last.is_completed()) {
            (true, true) => {}
            _ if has_tries_left => return Some(last.step),
            (true, false) => return None,
            (false, _) => {}
        }
        after = last.step;
    }
    // A repair that resumes at a later step still needs the drain before that one, and every required step.
    let drain = steps.iter().take(status.first_step).rposition(|step| step.drain.is_some()).map(|index| index + 1);
    let is_needed =
        |(step, number): &(&RepairStep, usize)| *number >= status.first_step || step.required || Some(*number) == drain;
    steps.iter().zip(1..).skip(after).find(is_needed).map(|(_, number)| number)
}
