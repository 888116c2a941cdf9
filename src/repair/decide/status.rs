//! Writes a transition into a repair's status, and keeps its fields in step with each other.

use chrono::SubsecRound;

use super::memory::{RepairReports, StepReport, TaskKind};
use super::state::Transition;
use super::wait::Wait;
use crate::api::annotations::ACK;
use crate::api::{
    AttemptPurpose, AttemptResult, ConditionStatus, Phase, Repair, RepairAttempt, RepairCondition, RepairEnding,
    RepairReason, RepairStatus, StepKind,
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
    /// It has yet to take work, and its start-up taint keeps it from that.
    New,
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
        // A failed repair tests a node that seems to have recovered.
        Transition::Order(purpose, number) if status.waits_for_ack => {
            return order_attempt(status, repair, (*purpose, *number), node, now);
        }
        Transition::EndAttempt(result, output) | Transition::StopAttempt(result, _, output) if status.waits_for_ack => {
            if *result != AttemptResult::Completed {
                status.message = added_to_message(status, &format!("kept, since its test has not passed: {output}"));
            }
            return set_result(status, *result, output, now);
        }
        // It has ended already, but what would end a running repair still ends its test.
        Transition::Stop(_, why) if status.waits_for_ack && status.open_attempt().is_some() => {
            return set_result(status, AttemptResult::Cancelled, why, now);
        }
        _ if status.phase != Phase::Running => return,
        Transition::Stay => {}
        Transition::Wait(wait) => set_wait(status, wait, now),
        Transition::Order(purpose, number) => {
            order_attempt(status, repair, (*purpose, *number), node, now);
            status.open_attempt().map(|attempt| attempt.kind).inspect(|kind| set_wait(status, &Wait::Step(*kind), now));
        }
        Transition::Finish => finish(status, now),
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
        Transition::Stop(reason, message) => stop(status, repair, outcome, *reason, message, now),
        Transition::StopAttempt(result, reason, message) => {
            set_result(status, *result, message, now);
            stop(status, repair, outcome, *reason, message, now);
        }
    }
    if status.phase != Phase::Running {
        // An acknowledgement from while it ran is none of its failure.
        node.and_then(|node| node.annotation(ACK)).unwrap_or_default().clone_into(&mut status.ack);
    }
}

/// Rule 4: only a node that is sick is kept out of service.
fn stop(
    status: &mut RepairStatus,
    repair: &Repair,
    outcome: NodeOutcome,
    reason: RepairReason,
    message: &str,
    now: Timestamp,
) {
    // What a person has asked for is run once, even if it fails.
    let was_made = status.last_cure().is_some_and(RepairAttempt::is_completed)
        || (repair.spec.request.is_some() && status.last_change().is_some());
    // The limit on one node's repairs stops a repair as it is created, and so never comes here.
    status.at_deletion_limit = reason == RepairReason::LimitReached;
    match outcome {
        NodeOutcome::Sick => end(status, Phase::Failed, reason, message, now),
        // A cure that was made in full and has not helped would not help the next time either.
        NodeOutcome::Healthy if reason == RepairReason::NotCured && was_made => {
            end(status, Phase::Failed, reason, message, now);
            release(status, "the node is healthy");
        }
        NodeOutcome::New if reason == RepairReason::TestFailed => {
            end(status, Phase::Failed, reason, message, now);
            status.waits_for_ack = false;
        }
        NodeOutcome::Healthy | NodeOutcome::New => end(status, Phase::Cancelled, reason, message, now),
    }
}

fn finish(status: &mut RepairStatus, now: Timestamp) {
    let Some(RepairEnding { phase, reason, message, waits_for_ack }) = status.ending.clone() else { return };
    end(status, phase, reason, &message, now);
    status.waits_for_ack = waits_for_ack;
    if let Some(RepairAttempt { step, output, .. }) = status.failed_finally() {
        status.message = added_to_message(status, &format!("finally step {step} has failed: {output}"));
    }
}

fn added_to_message(status: &RepairStatus, addition: &str) -> String {
    format!("{}; {}", one_line(&status.message, MESSAGE_LIMIT - DETAIL_LIMIT), one_line(addition, DETAIL_LIMIT - 2))
}

pub fn set_wait(status: &mut RepairStatus, wait: &Wait, now: Timestamp) {
    match status.ending {
        Some(_) => set_phase(status, Phase::Running, RepairReason::Finally, &format!("finally: {wait}"), now),
        None => set_phase(status, Phase::Running, wait.reason(), &wait.to_string(), now),
    }
    (status.held_by, status.awaits) = (wait.held_by().map(str::to_owned), wait.awaits());
}

pub fn end(status: &mut RepairStatus, phase: Phase, reason: RepairReason, message: &str, now: Timestamp) {
    if status.open_attempt().is_some() {
        set_result(status, AttemptResult::Cancelled, "", now);
    }
    (status.completion_time, status.waits_for_ack) = (Some(now), phase == Phase::Failed);
    (status.held_by, status.awaits, status.ending) = (None, None, None);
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

fn order_attempt(
    status: &mut RepairStatus,
    repair: &Repair,
    (purpose, step): (Option<AttemptPurpose>, usize),
    node: Option<&NodeSnapshot>,
    now: Timestamp,
) {
    let list = repair.list(purpose);
    let Some((kind, is_required)) = list.get(step - 1).and_then(|it| Some((it.kind()?, it.required))) else { return };
    let attempt = RepairAttempt {
        step,
        purpose: purpose.or(is_required.then_some(AttemptPurpose::Required)),
        kind,
        boot_id: node.and_then(|node| node.boot_id.clone()).unwrap_or_default(),
        start_time: now,
        end_time: None,
        result: None,
        output: String::new(),
        output_file: String::new(),
        pod: None,
        has_object: kind == StepKind::Remediation,
    };
    status.step = format!("{step}/{} {}", list.len(), attempt.label());
    status.attempts.push(attempt);
}

/// Ends the attempt that was under way when the Node went. It may be the deletion itself, or a step that came after a
/// remediation had timed out.
pub fn end_attempt_by_deletion(status: &mut RepairStatus, now: Timestamp) {
    if let Some(attempt) = status.open_attempt() {
        let result = if attempt.kind.destroys() { AttemptResult::Completed } else { AttemptResult::Cancelled };
        set_result(status, result, "the Node is deleted", now);
    }
}

/// Takes from the agent's answer what it adds to an attempt, even to one that has ended.
pub fn note_answer(status: &mut RepairStatus, repair: &Repair, node: &NodeSnapshot) {
    let lacks_something = |attempt: &RepairAttempt| {
        attempt.result == Some(AttemptResult::Skipped)
            || (attempt.kind == StepKind::Exec && attempt.output_file.is_empty())
    };
    for (attempt, number) in status.attempts.iter_mut().zip(1..).filter(|(attempt, _)| lacks_something(attempt)) {
        let answer = node.repair_record().and_then(|record| record.answer);
        let Some(answer) = answer.filter(|answer| answer.is_about(&repair.uid, number)) else { continue };
        attempt.output_file = one_line(&answer.output_file, MESSAGE_LIMIT);
        if attempt.result == Some(AttemptResult::Cancelled) && attempt.output.is_empty() {
            let ended = answer.result.map(|result| format!("it ran on, and has {result:?}: {}", answer.output));
            attempt.output = one_line(&ended.unwrap_or_default(), DETAIL_LIMIT);
        }
        // Rule 6: limits count what happened. A watch that lags can hide that an agent has taken an attempt up, until
        // after the attempt was given up as skipped.
        if attempt.result == Some(AttemptResult::Skipped)
            && matches!(answer.result, Some(AttemptResult::Completed | AttemptResult::Failed))
        {
            (attempt.result, attempt.output) = (answer.result, one_line(&answer.output, DETAIL_LIMIT));
        }
    }
}

/// Takes from the reports of tasks which objects and Pods the attempts have.
pub fn note_reports(status: &mut RepairStatus, reports: &RepairReports) {
    for (attempt, number) in status.attempts.iter_mut().zip(1..) {
        let is_done = |kind| reports.task(number, kind).is_some_and(StepReport::is_final);
        attempt.has_object &= !is_done(TaskKind::DeleteObject);
        if let (None, Some(StepReport::PodChanged(pod))) = (attempt.result, reports.task(number, TaskKind::RunPod)) {
            attempt.pod = pod.clone().map(Box::new);
        }
        if let Some(pod) = &mut attempt.pod {
            pod.ended |= is_done(TaskKind::RunPod) || is_done(TaskKind::StopPod);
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
    if let Some(test) = status.attempts.last_mut().filter(|attempt| attempt.result.is_none()) {
        (test.result, test.end_time) = (Some(AttemptResult::Cancelled), Some(test.start_time));
    }
    status.waits_for_ack = false;
    status.message = added_to_message(status, &format!("released, since {why}"));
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
