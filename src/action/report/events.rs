//! The Events that actions raise on a Node.

use super::details::{ActionDetail, details, list};
use crate::action::withheld::{HeldAction, HeldState, WithheldReason};
use crate::policy::hold::HOLD_POLICY;
use crate::snapshot::{DrainState, NodeSnapshot};
use crate::telemetry::events::NodeEvent;
use crate::text::{MESSAGE_LIMIT, one_line};

/// One Event for each thing that a write did.
pub fn of_write(before: &NodeSnapshot, after: &NodeSnapshot) -> Vec<NodeEvent> {
    let (was, is) = (before.action_record(), after.action_record());
    let mut events = Vec::new();
    let mut add = |warning, reason: &str, policy: &str, action: &str, what: String| {
        let message = one_line(&format!("action {action} of policy {policy}: {what}"), MESSAGE_LIMIT);
        // A held node is in a person's care, and nothing that happens to it is a cause for alarm.
        events.push(NodeEvent { warning: warning && policy != HOLD_POLICY, reason: reason.into(), message });
    };
    if let Some(run) = before.run_record().filter(|_| after.run_record().is_none()) {
        let link = was.applied.get(&run.policy, &run.action).and_then(|applied| applied.repair.as_ref());
        if link.is_none_or(|link| link.request.as_ref() != Some(&run.request.time)) {
            let why = "its time is up, someone has taken the node, or the action is gone";
            add(
                !after.is_held(),
                "RequestDropped",
                &run.policy,
                &run.action,
                format!("nodepulse run is not carried out: {why}"),
            );
        }
    }
    for (policy, action, applied) in is.applied.iter() {
        let earlier = was.applied.get(policy, action);
        if !applied.effects.iter().all(|effect| earlier.is_some_and(|earlier| earlier.effects.contains(effect))) {
            let what = format!("{}, because {}", list(&applied.effects), applied.reason);
            // A repair's own Events tell whether it is a fault that calls for it.
            add(applied.disrupts() && applied.repair.is_none(), "ActionApplied", policy, action, what);
        }
        let earlier = earlier.map(details).unwrap_or_default();
        for detail in details(applied).into_iter().filter(|detail| !earlier.contains(detail)) {
            let (warning, reason) = match detail {
                ActionDetail::Drain(drain) => match drain.state {
                    DrainState::Draining if drain.message.is_empty() => (false, "DrainStarted"),
                    DrainState::Draining => (true, "DrainBlocked"),
                    DrainState::TimedOut => (true, "DrainTimedOut"),
                    DrainState::Drained => (false, "Drained"),
                },
                ActionDetail::SetByOthers(_) | ActionDetail::RemovedByHand(_) => (true, "EffectLeftAlone"),
                ActionDetail::Rebooting => continue,
            };
            add(warning, reason, policy, action, detail.to_string());
        }
    }
    for (policy, action, _) in was.applied.iter().filter(|(policy, action, _)| is.applied.get(policy, action).is_none())
    {
        add(false, "ActionReleased", policy, action, "released".into());
    }
    for (policy, action, removed) in is.removed_taints.iter() {
        if was.removed_taints.get(policy, action) != Some(removed) {
            let what = format!("removed {}, because {}", removed.key, removed.reason);
            add(false, "StartupTaintRemoved", policy, action, what);
        }
    }
    events
}

/// `None` for an action that merely waits for its `forSeconds`. It `is_planned` if no fault calls for it.
pub fn of_held(held: &HeldAction, is_planned: bool) -> Option<NodeEvent> {
    let why = match held.state {
        HeldState::Waiting => return None,
        HeldState::Withheld(reason) => reason.to_string(),
        HeldState::DrainHeld(hold) => hold.to_string(),
    };
    let message = format!("action {} of policy {} is held back: {why}", held.action, held.policy);
    let is_expected = match held.state {
        HeldState::Withheld(WithheldReason::OnHold | WithheldReason::Testing | WithheldReason::OutsideWindow) => true,
        // In a rollout, nearly every node waits for its turn.
        HeldState::Withheld(WithheldReason::BudgetCheck(_) | WithheldReason::OtherRepair) => is_planned,
        _ => false,
    };
    Some(NodeEvent { warning: !is_expected && held.policy != HOLD_POLICY, reason: "ActionWithheld".into(), message })
}
