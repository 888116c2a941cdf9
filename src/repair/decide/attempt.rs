//! How the attempt that is under way ends: by a gate, the report of a drain or a task, or its timeout. `running` follows
//! the agent's steps and Pods.
//!
//! Rule 2 is decided here. A call of nodepulse's own that is refused or fails is tried again until the step's timeout,
//! and is never taken for something that the step has shown about the node.

use std::time::Duration;

use super::context::RepairContext;
use super::gates::{Stage, blocking_gate};
use super::memory::{StepReport, TaskKind};
use super::running::has_begun;
use super::state::{Transition, not_possible};
use super::wait::Wait;
use crate::action::drain::DrainObstacle;
use crate::api::{AttemptResult, DrainStep, RepairAttempt, RepairReason, RepairStep, StepKind};
use crate::repair::permit::has_effects;
use crate::snapshot::DrainState;

pub fn follow_attempt(context: &mut RepairContext, attempt: &RepairAttempt, step: &RepairStep) -> Transition {
    match attempt.kind {
        StepKind::Drain => follow_drain(context, attempt, step),
        StepKind::Remediation => follow_task(context, attempt, step, TaskKind::CreateObject),
        StepKind::DeleteNode => follow_task(context, attempt, step, TaskKind::DeleteNode),
        StepKind::RestartUnit | StepKind::Exec | StepKind::Reboot | StepKind::Pod => {
            // A test stops no Pod, and its node is out of service already, so it has no gates.
            let is_gated = attempt.is_in_steps() && !has_begun(context.repair, attempt, Some(context.state.node));
            let blocking_gate = is_gated.then(|| called_back(context, attempt, Stage::Ordered)).flatten();
            blocking_gate.unwrap_or_else(|| context.running_step().follow(attempt, step))
        }
    }
}

/// Waits until the controller's own write has put the action's effects on the Node.
pub fn await_effects(context: &mut RepairContext, timeout: Duration) -> Option<Transition> {
    // The effects follow the stored repair, so the time that its creation takes is not theirs.
    if !context.repair.is_stored() {
        return Some(Transition::Wait(Wait::Effects));
    }
    let message = "the controller cannot write the action's effects to the Node: the policy's status has the cause";
    (!has_effects(context.repair, context.state.node))
        .then(|| context.wait_at_most(Wait::Effects, timeout, RepairReason::StepNotPossible, message.into()))
}

/// The gates, for an attempt that can still be called back. Time on hold does not count towards its timeout.
fn called_back(context: &mut RepairContext, attempt: &RepairAttempt, stage: Stage) -> Option<Transition> {
    let blocking_gate = blocking_gate(context, attempt.step, stage)?;
    context.timers.current.started = None;
    Some(match blocking_gate {
        // What no agent has taken up has not been tried, and must not count as a step that did not help.
        Transition::Stop(reason, message) if attempt.kind.is_done_by_agent() || attempt.kind == StepKind::Pod => {
            Transition::StopAttempt(AttemptResult::Skipped, reason, message)
        }
        other => other,
    })
}

fn follow_drain(context: &mut RepairContext, attempt: &RepairAttempt, step: &RepairStep) -> Transition {
    let continues = step.drain.as_ref().is_some_and(DrainStep::continues_on_timeout);
    let report = context.reports.drain(context.repair.status.attempts.len()).cloned().unwrap_or_default();
    let (left, timed_out) = (report.progress.message, AttemptResult::TimedOut);
    match (report.progress.state, report.obstacle) {
        (DrainState::Drained, _) => Transition::EndAttempt(AttemptResult::Completed, left),
        (DrainState::TimedOut, DrainObstacle::OwnError) => {
            not_possible(AttemptResult::Refused, format!("the node could not be drained: {left}"))
        }
        (DrainState::TimedOut, DrainObstacle::AskedPods) if continues => Transition::EndAttempt(timed_out, left),
        (DrainState::TimedOut, _) => {
            Transition::StopAttempt(timed_out, RepairReason::DrainTimedOut, format!("the drain timed out: {left}"))
        }
        (DrainState::Draining, obstacle) => called_back(context, attempt, Stage::Draining).unwrap_or_else(|| {
            match (await_effects(context, step.timeout()), obstacle) {
                (Some(stop @ Transition::Stop(..)), _) => stop,
                _ if left.is_empty() => Transition::Wait(Wait::Step(StepKind::Drain)),
                (_, DrainObstacle::OwnError) => Transition::Wait(Wait::Retry(StepKind::Drain, left)),
                _ => Transition::Wait(Wait::Pods(left)),
            }
        }),
    }
}

fn follow_task(context: &mut RepairContext, attempt: &RepairAttempt, step: &RepairStep, task: TaskKind) -> Transition {
    let (result, cause) = match context.reports.task(context.repair.status.attempts.len(), task).cloned() {
        Some(StepReport::Done(output)) => return Transition::EndAttempt(AttemptResult::Completed, output),
        Some(StepReport::Failed(output)) => return Transition::EndAttempt(AttemptResult::Failed, output),
        Some(StepReport::Refused(cause)) => (AttemptResult::Refused, Some(cause)),
        Some(StepReport::Unfinished(cause)) => (AttemptResult::TimedOut, Some(cause)),
        _ => (AttemptResult::TimedOut, None),
    };
    let wait = cause.clone().map_or(Wait::Step(attempt.kind), |cause| Wait::Retry(attempt.kind, cause));
    // A call that is on its way cannot be called back.
    if context.reports.is_task_running {
        return Transition::Wait(wait);
    }
    called_back(context, attempt, Stage::Ordered).unwrap_or_else(|| match (context.is_overdue(step.timeout()), cause) {
        (true, Some(cause)) => not_possible(result, cause),
        _ => Transition::Wait(wait),
    })
}
