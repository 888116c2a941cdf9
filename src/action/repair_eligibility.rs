//! Whether a new repair may start on a node, apart from the budget checks.

use std::time::Duration;

use super::budget::{Demand, RepairCause};
use super::eligibility::{Eligibility, obstacle};
use super::input::{NodeState, PlanInput};
use super::repair_link::is_cordoned_by_others;
use super::repairs::history::ActionHistory;
use super::trigger::Trigger;
use super::withheld::WithheldReason;
use crate::api::{ActionSpec, Phase, RepairStep, StepKind};
use crate::policy::Policy;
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
    let Trigger::Holds { due } = input.trigger(state, policy, action) else { return None };
    if input.repairs.active(&node.name).any(|repair| repair.is_of(&policy.name, &action.name)) {
        return None;
    }
    // A stored time that is still to come, as a reading of the controller's clock.
    let ahead = |time: Timestamp| Some(input.now + (time - input.wall_clock).to_std().ok().filter(|it| !it.is_zero())?);
    let last_ack = input.repairs.of_node(&node.name).filter_map(|repair| repair.status.acknowledged_time).max();
    if let Some(end) = last_ack.filter(|time| *time <= input.wall_clock).and_then(|time| ahead(time + PAUSE_AFTER_ACK))
    {
        return Some((Eligibility::NotYet, end));
    }
    let withheld = |reason| Some((Eligibility::Withheld(reason), due));
    let link = record.applied.get(&policy.name, &action.name).and_then(|applied| applied.repair.as_ref());
    let stopped = link.filter(|link| link.state == RepairLinkState::Cancelled);
    let failed = stopped.and_then(|link| input.repairs.get(&node.name, &link.name));
    let failed = failed.map(|repair| &repair.status).filter(|status| status.phase == Phase::Failed);
    let is_planned = input.is_planned(state, policy, action);
    // A notice that maintenance has not cleared is no reason to leave a later fault alone.
    let is_other_work = !is_planned && failed.is_some_and(|status| status.planned && !status.waits_for_ack);
    let has_failed = failed.is_some() && !is_other_work;
    match obstacle(input, node, policy, action, due) {
        // An alert goes by this reason, and must not end whenever the window closes.
        None | Some(Eligibility::Withheld(WithheldReason::OutsideWindow)) if has_failed => {
            return withheld(WithheldReason::RepairFailed);
        }
        Some(obstacle) => return Some((obstacle, due)),
        None if stopped.is_some() && !is_other_work => return withheld(WithheldReason::RepairCancelled),
        None if node.is_deleting => return withheld(WithheldReason::NodeDeleting),
        None => {}
    }
    if input.repairs.active(&node.name).next().is_some() || record.applied.values().any(AppliedAction::is_repairing) {
        return withheld(WithheldReason::OtherRepair);
    } else if is_cordoned_by_others(state) {
        return withheld(WithheldReason::CordonedByOthers);
    }
    let demand = Demand { disrupts: true, repair: Some(RepairCause::Fault), ..Demand::default() };
    if !is_planned {
        return Some((Eligibility::Due { applied: Box::default(), demand, due }, due));
    }

    let history = ActionHistory::of(input.repairs, node, &policy.name, &action.name);
    let (at_limit, retry_time) = (history.at_limit_until(&spec.limit, true, input.wall_clock), history.retry_time());
    for (reason, until) in [(WithheldReason::LimitReached, at_limit), (WithheldReason::Backoff, retry_time)] {
        if let Some(until) = until.and_then(ahead) {
            return Some((Eligibility::Withheld(reason), until));
        }
    }
    let destroys =
        spec.steps.iter().find(|step| step.is_cure()).and_then(RepairStep::kind).is_some_and(StepKind::destroys);
    let deletes_for = policy.actions.iter().position(|it| destroys && it.name == action.name);
    let demand = Demand { repair: Some(RepairCause::Notice), deletes_for, ..demand };
    let place = retry_time.map_or(due, |time| END_OF_THE_QUEUE + since_epoch(time));
    Some((Eligibility::Due { applied: Box::default(), demand, due: place }, due))
}
