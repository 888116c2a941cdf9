//! How the attempt that is under way ends: by the agent's answer, the report of a drain or a task, or its timeout.
//!
//! Rule 2 is decided here. A call of nodepulse's own that is refused or fails is tried again until the step's timeout,
//! and is never taken for something that the step has shown about the node.

use std::time::Duration;

use super::context::RepairContext;
use super::gates::{Stage, objection};
use super::memory::{StepReport, TaskKind};
use super::permit::has_effects;
use super::state::Transition;
use super::wait::Wait;
use crate::action::drain::DrainObstacle;
use crate::api::{AttemptResult, DrainStep, RepairAttempt, RepairReason, RepairStep, StepKind};
use crate::snapshot::DrainState;

/// The agent of a node that is not Ready gets only this long to take up its step.
const TAKE_UP_WHEN_NOT_READY: Duration = Duration::from_secs(60);

pub fn follow_attempt(context: &mut RepairContext, attempt: &RepairAttempt, step: &RepairStep) -> Transition {
    match attempt.kind {
        StepKind::Drain => follow_drain(context, attempt, step),
        StepKind::Remediation => follow_task(context, attempt, step, TaskKind::CreateObject),
        StepKind::DeleteNode => follow_task(context, attempt, step, TaskKind::DeleteNode),
        StepKind::RestartUnit | StepKind::Exec | StepKind::Reboot => follow_agent(context, attempt, step),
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
    let objection = objection(context, attempt.step, stage)?;
    context.timers.current.started = None;
    Some(match objection {
        // What no agent has taken up has not been tried, and must not count as a step that did not help.
        Transition::Stop(reason, message) if attempt.kind.is_done_by_agent() => {
            Transition::StopAttempt(AttemptResult::Skipped, reason, message)
        }
        other => other,
    })
}

fn not_possible(result: AttemptResult, cause: String) -> Transition {
    Transition::StopAttempt(result, RepairReason::StepNotPossible, cause)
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
        None => (AttemptResult::TimedOut, None),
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

fn follow_agent(context: &mut RepairContext, attempt: &RepairAttempt, step: &RepairStep) -> Transition {
    let (node, repair, number) = (context.state.node, context.repair, context.repair.status.attempts.len());
    let record = node.repair_record().unwrap_or_default();
    let answer = record.answer.filter(|answer| answer.is_about(&repair.uid, number));
    // The kubelet's word on the boot counts, and not the agent's.
    if !attempt.is_of_boot(node.boot_id.as_deref()) {
        let (result, output) = match answer {
            _ if attempt.kind == StepKind::Reboot => (AttemptResult::Completed, "the node has a new boot ID".into()),
            Some(answer) if answer.result == Some(AttemptResult::Completed) => {
                (AttemptResult::Completed, answer.output)
            }
            _ => (AttemptResult::Failed, "the node was rebooted before the step had completed".into()),
        };
        // A reboot's timeout allows for the boot, and that of any other step does not.
        if attempt.kind != StepKind::Reboot {
            context.timers.current.started = None;
        }
        return Transition::EndAttempt(result, output);
    }
    let obstacle = record.obstacle.filter(|it| it.repair_uid == repair.uid && it.attempt == number);
    let Some(answer) = answer else {
        return match (called_back(context, attempt, Stage::Ordered), obstacle) {
            (Some(objection), _) => objection,
            (None, Some(found)) => await_obstacle(context, attempt.kind, step, found.cause, found.inhibited),
            (None, None) => await_take_up(context, attempt.kind, step),
        };
    };
    // However long the step had to wait, it gets its whole timeout.
    if !std::mem::replace(&mut context.timers.current.is_taken_up, true) {
        context.timers.current.started = None;
    }
    match answer.result {
        Some(AttemptResult::Refused) => not_possible(AttemptResult::Refused, answer.output),
        Some(AttemptResult::Completed) => Transition::EndAttempt(AttemptResult::Completed, answer.output),
        Some(_) => Transition::EndAttempt(AttemptResult::Failed, answer.output),
        None if context.is_overdue(step.timeout()) => {
            let output = format!("it did not end within {} seconds", step.timeout().as_secs());
            Transition::EndAttempt(AttemptResult::TimedOut, output)
        }
        None => Transition::Wait(Wait::Step(attempt.kind)),
    }
}

fn await_obstacle(
    context: &mut RepairContext,
    kind: StepKind,
    step: &RepairStep,
    cause: String,
    is_inhibited: bool,
) -> Transition {
    match (context.is_overdue(step.timeout()), is_inhibited) {
        (false, true) => Transition::Wait(Wait::Inhibitors(cause)),
        (false, false) => Transition::Wait(Wait::Retry(kind, cause)),
        // Rule 3: a harsher step would end the very work that the lock protects.
        (true, true) => not_possible(AttemptResult::Refused, format!("the node was not rebooted, since {cause}")),
        (true, false) => Transition::EndAttempt(AttemptResult::Skipped, cause),
    }
}

fn await_take_up(context: &mut RepairContext, kind: StepKind, step: &RepairStep) -> Transition {
    if !context.state.node.is_ready() && context.is_overdue(step.timeout().min(TAKE_UP_WHEN_NOT_READY)) {
        Transition::EndAttempt(AttemptResult::Skipped, "no agent took it up, and the node is not Ready".into())
    } else if context.is_overdue(step.timeout()) {
        let remedy = "check that one runs on the node, and the chart value agent.allowRepair";
        not_possible(AttemptResult::Skipped, format!("no agent took up {}: {remedy}", kind.as_str()))
    } else {
        Transition::Wait(Wait::Step(kind))
    }
}
