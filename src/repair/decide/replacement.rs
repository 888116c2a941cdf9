//! Whether another Node has taken the place of one that a repair has deleted.

use std::time::Duration;

use super::context::fault_on;
use super::memory::RepairTimers;
use super::state::Transition;
use super::verify::READY;
use super::wait::Wait;
use crate::action::{NodeState, PlanInput, Trigger};
use crate::api::{Phase, Repair, RepairReason};
use crate::policy::scope::targets;
use crate::repair::permit::Permit;

/// The earliest that a replacement can have joined, in seconds since the epoch. A provisioner starts one as soon as the
/// sick node's Pods are Pending, which is long before the Node is deleted.
pub fn joined_since(repair: &Repair) -> i64 {
    repair.status.fault_time.unwrap_or(repair.created).timestamp()
}

/// `is_gone` is false while a finalizer holds the deleted Node.
pub fn await_replacement(
    input: &PlanInput,
    repair: &Repair,
    permit: Permit,
    timeout: Duration,
    is_gone: bool,
    timers: &mut RepairTimers,
) -> Transition {
    let deleted_since = *timers.current.deleted_since.get_or_insert(input.now);
    let is_overdue = timers.has_come(deleted_since + timeout, input.now);
    let wait_or_fail = |wait: Wait, missing: &str| {
        let message = format!("the node was not replaced in time: {missing}");
        if is_overdue { Transition::Stop(RepairReason::NotReplaced, message) } else { Transition::Wait(wait) }
    };
    if !is_gone {
        return wait_or_fail(Wait::Finalizers, "a finalizer still holds the Node");
    }
    // Hundreds of repairs may each look at hundreds of new Nodes, so the cheapest tests come first.
    let joined =
        || input.nodes.created_since(joined_since(repair)).filter(|state| could_replace(repair, permit, state));
    // One new Node replaces only one deleted Node.
    let is_free = |state: &NodeState| !input.repairs.is_taken_as_replacement(state.node, repair);
    let healthy = joined().filter(|state| state.node.is_ready()).filter_map(|state| {
        let Trigger::Clear { since } = fault_on(input, &state, permit, timers) else { return None };
        is_free(&state).then_some((since.max(state.history.status_since(state.node, READY)?), &state.node.name))
    });
    match (healthy.min(), joined().find(is_free).map(|state| &state.node.name)) {
        (Some((since, name)), _) if timers.has_come(since + permit.spec.verify_for(), input.now) => {
            Transition::Replace(name.to_string())
        }
        (Some((_, name)), _) => Transition::Wait(Wait::ReplacementHealth(name.to_string())),
        (None, Some(sick)) => {
            wait_or_fail(Wait::Replacement, &format!("{sick} has joined, and is not Ready or is triggered"))
        }
        (None, None) if !is_overdue => Transition::Wait(Wait::Replacement),
        (None, None) if repair.status.phase == Phase::Failed => {
            Transition::Release("its Node is gone, and no other has joined")
        }
        (None, None) => Transition::Succeed(
            RepairReason::Removed,
            "the Node is deleted, and no other has joined in its place".into(),
        ),
    }
}

fn could_replace(repair: &Repair, permit: Permit, NodeState { node, .. }: &NodeState) -> bool {
    let is_in_domain = |key: &String| node.label(key) == repair.status.domain.as_deref();
    !node.is_deleting
        && targets(permit.policy, permit.action, node)
        && permit.policy.budget.topology_key.as_ref().is_none_or(is_in_domain)
}
