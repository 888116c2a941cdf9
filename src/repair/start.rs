//! Makes the `NodeRepair` for an action that the budgets have let start.

use std::sync::Arc;

use chrono::SubsecRound;

use super::decide::status::{end, set_wait};
use super::decide::verify::healthy_conditions;
use super::decide::wait::Wait;
use crate::action::repair::history::ActionHistory;
use crate::action::{NodeState, PlanInput, open_request, starts_as_planned};
use crate::api::annotations::ACK;
use crate::api::{
    ActionSpec, FINALLY_FINALIZER, NodeRepairSpec, Phase, Repair, RepairReason, RepairStatus, TriggerCondition,
};
use crate::policy::Policy;
use crate::text::{MESSAGE_LIMIT, one_line};
use crate::time::Timestamp;

/// `suffix` makes the name unique. For an action with no `repair`, it runs the tests of its `removeTaint`.
pub fn new_repair(input: &PlanInput, state: &NodeState, policy: &Policy, action: &ActionSpec, suffix: &str) -> Repair {
    let (node, spec, now) = (state.node, action.repair.as_ref(), input.wall_clock.trunc_subsecs(0));
    let history = ActionHistory::of(input.repairs, node, &policy.name, &action.name);
    let planned = spec.is_none() || starts_as_planned(input, state, policy, action);
    let of_a_fault = spec.filter(|_| !planned);
    let fault_time = fault_time(input, state, policy, action).trunc_subsecs(0);
    let mut status = RepairStatus {
        number: input.repairs.of_node(&node.name).next_back().map_or(0, |last| last.status.number).saturating_add(1),
        ack: node.annotation(ACK).unwrap_or_default().to_owned(),
        // A notice that comes back is new work, and no sign that a step has failed.
        first_step: of_a_fault.map_or(1, |spec| history.first_step(spec, now)),
        healthy_at_start: healthy_conditions(input.policies, node),
        planned,
        fault_time: Some(fault_time),
        domain: policy.budget.topology_key.as_ref().and_then(|key| node.label(key)).map(str::to_owned),
        ..RepairStatus::default()
    };
    // A planned repair does not start while it is at its limit.
    if let Some(spec) = of_a_fault
        && history.before_this_fault(fault_time).at_limit_until(&spec.limit, false, now).is_some()
    {
        let message = format!("the fault has returned, and the limit of {} is reached", spec.limit);
        end(&mut status, Phase::Failed, RepairReason::LimitReached, &message, now);
    } else {
        set_wait(&mut status, &Wait::Effects, now);
    }
    let trigger = input.holding(state, policy, action).into_iter().map(|(_, found)| TriggerCondition {
        type_: found.type_.to_string(),
        status: found.status,
        reason: one_line(&found.reason, 128),
        message: one_line(&found.message, MESSAGE_LIMIT),
    });
    // A name has up to 253 characters, of which the action's may take 63.
    let prefix = node.name[..node.name.floor_char_boundary(180)].trim_end_matches(['.', '-']);
    let has_finally = status.phase == Phase::Running && spec.is_some_and(|spec| !spec.finally.is_empty());
    Repair {
        finalizers: has_finally.then(|| FINALLY_FINALIZER.into()).into_iter().collect(),
        name: format!("{prefix}-{}-{suffix}", action.name),
        created: now,
        spec: Arc::new(NodeRepairSpec {
            node_name: node.name.to_string(),
            node_uid: node.uid.clone(),
            policy_name: policy.name.clone(),
            action_name: action.name.clone(),
            trigger: trigger.collect(),
            request: open_request(input, state, policy, action),
            startup_taint: action.remove_taint.as_ref().map(|removal| removal.key.clone()),
            steps: spec.map(|spec| spec.steps.as_slice().into()).unwrap_or_default(),
            verify: spec.map_or(action.startup_tests(), |spec| &spec.verify).into(),
            finally: spec.map(|spec| spec.finally.as_slice().into()).unwrap_or_default(),
        }),
        status,
        ..Repair::default()
    }
}

/// When the fault began: as long ago as this controller has seen it, or as its condition says, whichever is earlier. A
/// Node's siblings may have joined together with it, so the time is always later than that.
fn fault_time(input: &PlanInput, state: &NodeState, policy: &Policy, action: &ActionSpec) -> Timestamp {
    let began = input.uncured(state, policy, action).into_iter().flat_map(|(_, found)| {
        let seen = state.history.status_since(state.node, &found.type_);
        seen.map(|since| input.wall_clock - input.now.saturating_sub(since)).into_iter().chain(found.transition)
    });
    let joined = Timestamp::from_timestamp(state.node.created.saturating_add(1), 0).unwrap_or_default();
    began.min().unwrap_or(input.wall_clock).max(joined)
}
