//! Runs a repair's `finally` steps between its end and the change of its phase.
//!
//! The repair stays `Running` meanwhile, and so keeps its node and its budget slot. `status.ending` has its outcome.

use super::running::RunningStep;
use super::state::Transition;
use super::status::set_wait;
use super::wait::Wait;
use crate::action::{NodeState, WithheldReason};
use crate::api::{AttemptPurpose, AttemptResult, Phase, Repair, RepairAttempt, RepairEnding, RepairStatus, StepKind};
use crate::policy::Policy;
use crate::time::Timestamp;

/// Takes back the end that `status` has just got, if there are `finally` steps to run first.
pub fn defer_end(status: &mut RepairStatus, repair: &Repair, now: Timestamp) {
    // In doubt they run: an agent may have taken up a step just as it was given up.
    let may_have_begun =
        |attempt: &RepairAttempt| attempt.result != Some(AttemptResult::Refused) || attempt.pod.is_some();
    let has_just_ended = repair.status.outcome().0 == Phase::Running && status.phase != Phase::Running;
    if has_just_ended && !repair.spec.finally.is_empty() && status.attempts.iter().any(may_have_begun) {
        let (message, waits_for_ack) = (status.message.clone(), std::mem::take(&mut status.waits_for_ack));
        status.ending = Some(RepairEnding { phase: status.phase, reason: status.reason, message, waits_for_ack });
        (status.phase, status.completion_time) = (Phase::Running, None);
        status.conditions.clone_from(&repair.status.conditions);
        set_wait(status, &Wait::Finally, now);
    }
}

/// Each step runs once, whatever became of those before it. Only a pause holds them.
pub fn run_finally(mut running: RunningStep, policy: Option<&Policy>, node: Option<NodeState>) -> Transition {
    let repair = running.repair;
    if policy.is_some_and(Policy::is_frozen) {
        running.timers.current.started = None;
        return Transition::Wait(Wait::Withheld(WithheldReason::Paused));
    }
    if let Some((attempt, step)) = repair.status.open_attempt().and_then(|it| Some((it, repair.step_of(it)?))) {
        return match running.follow(attempt, step) {
            Transition::StopAttempt(result, _, cause) => Transition::EndAttempt(result, cause),
            other => other,
        };
    }
    match repair.status.attempts.iter().filter(|attempt| attempt.purpose == Some(AttemptPurpose::Finally)).count() {
        made if made >= repair.spec.finally.len() => Transition::Finish,
        0 if node.is_some_and(|node| is_step_still_running(&mut running, node)) => Transition::Wait(Wait::EarlierStep),
        made => Transition::Order(Some(AttemptPurpose::Finally), made + 1),
    }
}

/// A cancel interrupts neither a command nor a reboot, and nothing may be undone before it is done.
fn is_step_still_running(running: &mut RunningStep, NodeState { node, history }: NodeState) -> bool {
    let answer = node.repair_record().and_then(|record| record.answer);
    answer.filter(|answer| answer.repair_uid == running.repair.uid && answer.result.is_none()).is_some_and(|answer| {
        let is_same_boot = node.boot_id.as_ref() == Some(&answer.boot_id);
        let is_away = answer.kind == StepKind::Reboot && !node.is_ready();
        (is_same_boot || is_away) && !running.timers.has_come(history.answered + answer.timeout(), running.now)
    })
}
