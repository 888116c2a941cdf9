//! Whether the request that `nodepulse run` has left on a Node is still to be carried out.

use std::time::Duration;

use super::history::was_postponed;
use super::link::is_cordoned_by_others;
use crate::action::input::{NodeState, PlanInput};
use crate::api::{ActionSpec, Repair, RepairReason, RepairRequest};
use crate::policy::Policy;
use crate::policy::scope::{is_exempt, targets};
use crate::snapshot::{RepairLinkState, RunRecord};
use crate::time::Timestamp;

/// A request can arrive ahead of the edit of the policy that it names.
const WAIT_FOR_ITS_ACTION: Duration = Duration::from_secs(60);

/// The node's request for this action, unless a repair has carried it out or it has lapsed.
pub fn open_request(
    input: &PlanInput,
    state: &NodeState,
    policy: &Policy,
    action: &ActionSpec,
) -> Option<RepairRequest> {
    let run = state.node.run_record().filter(|run| run.policy == policy.name && run.action == action.name)?;
    (!is_carried_out(input, state, &run) && lapses(input, state, &run) > input.now).then_some(run.request)
}

/// A request must not lie in wait, and reboot a node when nobody expects it any more. So it ends at its time, and once
/// someone has taken the node out for other work.
fn lapses(input: &PlanInput, state: &NodeState, run: &RunRecord) -> Duration {
    if state.node.is_held() || is_exempt(state.node, &run.policy) || is_cordoned_by_others(state) {
        return Duration::ZERO;
    }
    on_own_clock(input, run.until)
}

/// A stored time as a reading of the controller's clock. One that has passed is now.
fn on_own_clock(input: &PlanInput, time: Timestamp) -> Duration {
    input.now + (time - input.wall_clock).to_std().unwrap_or_default()
}

/// A repair that was postponed is tried again, as any planned one is.
fn is_carried_out(input: &PlanInput, state: &NodeState, run: &RunRecord) -> bool {
    let has_ended_it = |Repair { spec, status, .. }: &Repair| {
        spec.request.as_ref() == Some(&run.request)
            && !status.is_active()
            && !was_postponed(status)
            && status.reason != RepairReason::Duplicate
    };
    let link = state.record().applied.get(&run.policy, &run.action).and_then(|applied| applied.repair.as_ref());
    let was_deleted = link.is_some_and(|link| {
        link.state == RepairLinkState::Active
            && link.request.as_ref() == Some(&run.request.time)
            && input.repairs.has_listed()
            && input.repairs.get(&state.node.name, &link.name).is_none()
    });
    was_deleted || input.repairs.of_node(&state.node.name).any(has_ended_it)
}

/// When the node's request is to be removed. One whose action is gone must not wait for another of that name.
pub fn request_expires(input: &PlanInput, state: &NodeState) -> Option<Duration> {
    let run = state.node.run_record()?;
    if is_carried_out(input, state, &run) {
        return Some(Duration::ZERO);
    } else if input.repairs.active(&state.node.name).any(|repair| repair.spec.request.as_ref() == Some(&run.request)) {
        return None;
    }
    let has_action = |policy: &Policy| {
        let action = policy.action(&run.action).filter(|action| action.repair.is_some());
        !policy.can_act() || action.is_some_and(|action| targets(policy, action, state.node))
    };
    let made = run.request.time.parse::<Timestamp>().unwrap_or_default();
    let waits_until = on_own_clock(input, made + WAIT_FOR_ITS_ACTION);
    let orphaned = match input.policies.get(&run.policy) {
        Some(policy) => (!has_action(policy)).then_some(waits_until),
        None => Some(waits_until.max(input.orphan_grace_ends(&run.policy))),
    };
    orphaned.into_iter().chain([lapses(input, state, &run)]).min()
}
