//! Whether a new repair may start on a node, apart from the budget checks.

use std::time::Duration;

use super::history::ActionHistory;
use super::link::is_cordoned_by_others;
use super::request::open_request;
use crate::action::budget::{Impact, RepairCause};
use crate::action::input::{NodeState, PlanInput};
use crate::action::node::eligibility::{Eligibility, obstacle};
use crate::action::trigger::Trigger;
use crate::action::withheld::WithheldReason;
use crate::api::{ActionSpec, Phase, Repair, RepairStep, StepKind};
use crate::policy::Policy;
use crate::policy::silence::freezes_repair;
use crate::snapshot::{ActionRecord, AppliedAction, RepairLinkState};
use crate::time::{Timestamp, since_epoch};

/// An acknowledgement also clears log latches. The agent gets this long to say so before the next repair starts.
const PAUSE_AFTER_ACK: Duration = Duration::from_secs(5);
/// Slots go to the node that has been due longest. One whose repair was postponed counts as due later than any other.
const END_OF_THE_QUEUE: Duration = Duration::from_secs(u64::MAX / 2);

/// `None` if the action wants no new repair. Otherwise also when to look again. `record` follows the node's repairs.
pub fn repair_eligibility(
    input: &PlanInput,
    state: &NodeState,
    policy: &Policy,
    action: &ActionSpec,
    record: &ActionRecord,
) -> Option<(Eligibility, Duration)> {
    let (node, spec) = (state.node, action.repair.as_ref()?);
    let (request, trigger) = (open_request(input, state, policy, action), input.trigger(state, policy, action));
    let due = match trigger {
        _ if request.is_some() => Duration::ZERO,
        Trigger::Holds { due } => due,
        Trigger::Clear { .. } | Trigger::Undecided => return None,
    };
    if input.repairs.active(&node.name).any(|repair| repair.is_of(&policy.name, &action.name)) {
        return None;
    }
    let ahead = |time| still_to_come(input, time);
    let last_ack = input.repairs.of_node(&node.name).filter_map(|repair| repair.status.acknowledged_time).max();
    if let Some(end) = last_ack.filter(|time| *time <= input.wall_clock).and_then(|time| ahead(time + PAUSE_AFTER_ACK))
    {
        return Some((Eligibility::NotYet, end));
    }
    let withheld = |reason| Some((Eligibility::Withheld(reason), due));
    let link = record.applied.get(&policy.name, &action.name).and_then(|applied| applied.repair.as_ref());
    let stopped = link.filter(|link| link.state == RepairLinkState::Cancelled && request.is_none());
    let failed = stopped.and_then(|link| input.repairs.get(&node.name, &link.name));
    let failed = failed.map(|repair| &repair.status).filter(|status| status.phase == Phase::Failed);
    let is_planned = starts_as_planned(input, state, policy, action);
    // A notice that maintenance has not cleared is no reason to leave a later fault alone.
    let is_other_work = !is_planned && failed.is_some_and(|status| status.planned && !status.waits_for_ack);
    let has_failed = failed.is_some() && !is_other_work;
    let ignores_windows = policy.skips_windows(action, request.as_ref(), input.wall_clock);
    let is_ignored =
        |found: &Eligibility| ignores_windows && matches!(found, Eligibility::Withheld(WithheldReason::OutsideWindow));
    match obstacle(input, node, policy, action, due).filter(|found| !is_ignored(found)) {
        // An alert goes by this reason, and must not end whenever the window closes.
        None | Some(Eligibility::Withheld(WithheldReason::OutsideWindow)) if has_failed => {
            return withheld(WithheldReason::RepairFailed);
        }
        Some(obstacle) => return Some((obstacle, due)),
        None if stopped.is_some() && !is_other_work => return withheld(WithheldReason::RepairCancelled),
        None if node.is_deleting => return withheld(WithheldReason::NodeDeleting),
        None if request.is_some() && freezes_repair(node, &policy.name, action) => {
            return withheld(WithheldReason::Silenced);
        }
        None => {}
    }
    if input.repairs.active(&node.name).next().is_some() || record.applied.values().any(AppliedAction::is_repairing) {
        return withheld(WithheldReason::OtherRepair);
    } else if is_cordoned_by_others(state) {
        return withheld(WithheldReason::CordonedByOthers);
    }
    let impact = Impact { disrupts: true, repair: Some(RepairCause::Fault), ..Impact::default() };
    if !is_planned {
        return Some((Eligibility::Due { applied: Box::default(), impact, due }, due));
    }

    let history = ActionHistory::of(input.repairs, node, &policy.name, &action.name);
    // A new request does not wait out the back-off of earlier work.
    let is_new_request = request.is_some() && history.latest().is_none_or(|latest| latest.spec.request != request);
    let at_limit = history.at_limit_until(&spec.limit, true, input.wall_clock);
    let retry_time = history.retry_time().filter(|_| !is_new_request);
    for (reason, until) in [(WithheldReason::LimitReached, at_limit), (WithheldReason::Backoff, retry_time)] {
        if let Some(until) = until.and_then(ahead) {
            return Some((Eligibility::Withheld(reason), until));
        }
    }
    let destroys =
        spec.steps.iter().find(|step| step.is_cure()).and_then(RepairStep::kind).is_some_and(StepKind::destroys);
    let deletes_for = policy.actions.iter().position(|it| destroys && it.name == action.name);
    let impact = Impact { repair: Some(RepairCause::Notice), deletes_for, ..impact };
    let place = retry_time.map_or(due, |time| END_OF_THE_QUEUE + since_epoch(time));
    Some((Eligibility::Due { applied: Box::default(), impact, due: place }, due))
}

/// Whether a repair that starts now is planned. A fault that is due makes it none, even if a person has asked for it too.
pub fn starts_as_planned(input: &PlanInput, state: &NodeState, policy: &Policy, action: &ActionSpec) -> bool {
    let is_due = matches!(input.trigger(state, policy, action), Trigger::Holds { due } if due <= input.now);
    input.is_planned(state, policy, action) || (!is_due && open_request(input, state, policy, action).is_some())
}

/// For a `removeTaint` that is `due` and that nothing else holds back: `None` once the node has passed its tests in this
/// boot. Otherwise also when to look again.
pub fn startup_test_eligibility(
    input: &PlanInput,
    state: &NodeState,
    policy: &Policy,
    action: &ActionSpec,
    due: Duration,
) -> Option<(Eligibility, Duration)> {
    action.startup_tests().first()?;
    let (node, withheld) = (state.node, |reason| Some((Eligibility::Withheld(reason), due)));
    let history = ActionHistory::of(input.repairs, node, &policy.name, &action.name);
    let is_of_this_boot =
        |test: &Repair| test.status.attempts.iter().all(|attempt| attempt.is_of_boot(node.boot_id.as_deref()));
    match history.latest().map(|test| (test, test.status.phase)) {
        Some((test, Phase::Succeeded)) if is_of_this_boot(test) => return None,
        Some((_, Phase::Running)) => return withheld(WithheldReason::Testing),
        // Even after a boot, since the test may be what has crashed the node.
        Some((_, Phase::Failed)) => return withheld(WithheldReason::TestFailed),
        _ if policy.paused => return withheld(WithheldReason::Paused),
        _ if node.is_deleting => return withheld(WithheldReason::NodeDeleting),
        _ if input.repairs.active(&node.name).next().is_some() => return withheld(WithheldReason::OtherRepair),
        _ => {}
    }
    if let Some(until) = history.retry_time().and_then(|time| still_to_come(input, time)) {
        return Some((Eligibility::Withheld(WithheldReason::Backoff), until));
    }
    let impact = Impact { repair: Some(RepairCause::NewNode), ..Impact::default() };
    Some((Eligibility::Due { applied: Box::default(), impact, due }, due))
}

/// A stored time as a reading of the controller's clock, unless it has come.
fn still_to_come(input: &PlanInput, time: Timestamp) -> Option<Duration> {
    Some(input.now + (time - input.wall_clock).to_std().ok().filter(|left| !left.is_zero())?)
}
