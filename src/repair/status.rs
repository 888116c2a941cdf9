//! Writes a transition into a repair's status, and keeps its fields in step with each other.

use chrono::SubsecRound;

use super::state::Transition;
use super::wait::Wait;
use crate::api::annotations::ACK;
use crate::api::{
    AttemptResult, ConditionStatus, Phase, Repair, RepairAttempt, RepairCondition, RepairReason, RepairStatus,
    RepairStep, StepKind,
};
use crate::snapshot::NodeSnapshot;
use crate::text::{DETAIL_LIMIT, MESSAGE_LIMIT, one_line};
use crate::time::Timestamp;

/// How a repair that stops leaves its node.
#[derive(Clone, Copy, PartialEq)]
pub enum NodeOutcome {
    /// The repair was planned, and the node is no worse for it.
    Healthy,
    /// It is sick or away, or may be.
    Sick,
}

/// `status` is that of `repair`, with what has been noted since. `node` is its Node, if that exists.
pub fn apply(
    status: &mut RepairStatus,
    repair: &Repair,
    transition: &Transition,
    outcome: NodeOutcome,
    node: Option<&NodeSnapshot>,
    now: Timestamp,
) {
    if let Transition::Replace(name) = transition {
        (status.replacement, status.replacement_time) = (Some(name.clone()), Some(now));
    }
    let replaced = |name| format!("node {name} has taken its place");
    match transition {
        Transition::Release(why) => return release(status, why),
        Transition::Cancel(_, why) if status.phase == Phase::Failed => return release(status, why),
        Transition::Replace(name) if status.phase == Phase::Failed => return release(status, &replaced(name)),
        _ if status.phase != Phase::Running => return,
        Transition::Stay => {}
        Transition::Wait(wait) => set_wait(status, wait, now),
        Transition::Order(number) => order_attempt(status, repair, *number, node, now),
        Transition::EndAttempt(result, output) => {
            set_result(status, *result, output, now);
            status
                .attempts
                .last()
                .map(|attempt| attempt.kind)
                .inspect(|kind| set_wait(status, &Wait::Verdict(*kind), now));
        }
        Transition::Succeed(reason, message) => end(status, Phase::Succeeded, *reason, message, now),
        Transition::Replace(name) => end(status, Phase::Succeeded, RepairReason::Replaced, &replaced(name), now),
        Transition::Cancel(reason, message) => end(status, Phase::Cancelled, *reason, message, now),
        Transition::Stop(reason, message) => stop(status, outcome, *reason, message, now),
        Transition::StopAttempt(result, reason, message) => {
            set_result(status, *result, message, now);
            stop(status, outcome, *reason, message, now);
        }
    }
    if status.phase != Phase::Running {
        // An acknowledgement from while it ran is none of its failure.
        node.and_then(|node| node.annotation(ACK)).unwrap_or_default().clone_into(&mut status.ack);
    }
}

/// Rule 4: only a node that is sick is kept out of service.
fn stop(status: &mut RepairStatus, outcome: NodeOutcome, reason: RepairReason, message: &str, now: Timestamp) {
    let was_made = status.last_cure().is_some_and(|attempt| attempt.result == Some(AttemptResult::Completed));
    // The limit on one node's repairs stops a repair as it is created, and so never comes here.
    status.at_deletion_limit = reason == RepairReason::LimitReached;
    match outcome {
        NodeOutcome::Sick => end(status, Phase::Failed, reason, message, now),
        // A cure that was made in full and has not helped would not help the next time either.
        NodeOutcome::Healthy if reason == RepairReason::NotCured && was_made => {
            end(status, Phase::Failed, reason, message, now);
            release(status, "the node is healthy");
        }
        NodeOutcome::Healthy => end(status, Phase::Cancelled, reason, message, now),
    }
}

pub fn set_wait(status: &mut RepairStatus, wait: &Wait, now: Timestamp) {
    set_phase(status, Phase::Running, wait.reason(), &wait.to_string(), now);
    (status.held_by, status.awaits) = (wait.held_by().map(str::to_owned), wait.awaits());
}

pub fn end(status: &mut RepairStatus, phase: Phase, reason: RepairReason, message: &str, now: Timestamp) {
    if status.open_attempt().is_some() {
        set_result(status, AttemptResult::Cancelled, "", now);
    }
    (status.completion_time, status.waits_for_ack) = (Some(now), phase == Phase::Failed);
    (status.held_by, status.awaits) = (None, None);
    set_phase(status, phase, reason, message, now);
}

fn set_phase(status: &mut RepairStatus, phase: Phase, reason: RepairReason, message: &str, now: Timestamp) {
    (status.reason, status.message) = (reason, one_line(message, MESSAGE_LIMIT));
    if status.phase != phase || status.conditions.is_empty() {
        let (complete, succeeded) = match phase {
            Phase::Running => (ConditionStatus::False, ConditionStatus::Unknown),
            Phase::Succeeded => (ConditionStatus::True, ConditionStatus::True),
            Phase::Failed | Phase::Cancelled => (ConditionStatus::True, ConditionStatus::False),
        };
        let condition = |type_: &str, status| RepairCondition {
            type_: type_.into(),
            status,
            reason: phase,
            last_transition_time: now,
        };
        (status.phase, status.conditions) =
            (phase, vec![condition("Complete", complete), condition("Succeeded", succeeded)]);
    }
}

fn order_attempt(status: &mut RepairStatus, repair: &Repair, step: usize, node: Option<&NodeSnapshot>, now: Timestamp) {
    let Some(kind) = repair.spec.steps.get(step - 1).and_then(RepairStep::kind) else { return };
    status.attempts.push(RepairAttempt {
        step,
        kind,
        boot_id: node.and_then(|node| node.boot_id.clone()).unwrap_or_default(),
        start_time: now,
        end_time: None,
        result: None,
        output: String::new(),
        has_object: kind == StepKind::Remediation,
    });
    status.step = format!("{step}/{} {}", repair.spec.steps.len(), kind.as_str());
    set_wait(status, &Wait::Step(kind), now);
}

/// Ends the attempt that was under way when the Node went. It may be the deletion itself, or a step that came after a
/// remediation had timed out.
pub fn end_attempt_by_deletion(status: &mut RepairStatus, now: Timestamp) {
    if let Some(attempt) = status.open_attempt() {
        let result = if attempt.kind.destroys() { AttemptResult::Completed } else { AttemptResult::Cancelled };
        set_result(status, result, "the Node is deleted", now);
    }
}

/// Rule 6: limits count what happened. A watch that lags can hide that an agent has taken an attempt up, until after the
/// attempt was given up as skipped.
pub fn note_late_answer(status: &mut RepairStatus, repair: &Repair, node: &NodeSnapshot) {
    for (attempt, number) in status.attempts.iter_mut().zip(1..) {
        if attempt.result == Some(AttemptResult::Skipped)
            && let Some(answer) = node.repair_record().and_then(|record| record.answer)
            && answer.is_about(&repair.uid, number)
            && matches!(answer.result, Some(AttemptResult::Completed | AttemptResult::Failed))
        {
            (attempt.result, attempt.output) = (answer.result, one_line(&answer.output, DETAIL_LIMIT));
        }
    }
}

/// Sets the result of the latest attempt, whether or not it has one.
fn set_result(status: &mut RepairStatus, result: AttemptResult, output: &str, now: Timestamp) {
    if let Some(attempt) = status.attempts.last_mut() {
        (attempt.result, attempt.output, attempt.end_time) = (Some(result), one_line(output, DETAIL_LIMIT), Some(now));
    }
}

/// Lets a failed repair's node go. It stays Failed, and `why` is added to its message.
pub fn release(status: &mut RepairStatus, why: &str) {
    status.waits_for_ack = false;
    status.message = format!("{}; released, since {why}", one_line(&status.message, MESSAGE_LIMIT - DETAIL_LIMIT));
}

/// The status that `nodepulse cleanup` gives an active repair.
pub fn uninstalled(repair: &Repair, now: Timestamp) -> RepairStatus {
    let (mut status, why) = (repair.status.clone(), "nodepulse was uninstalled");
    if status.phase == Phase::Running {
        end(&mut status, Phase::Cancelled, RepairReason::Uninstalled, why, now.trunc_subsecs(0));
    } else if status.waits_for_ack {
        release(&mut status, why);
    }
    status
}
