//! An action with a repair on one node: its entry in the action record.
//!
//! The `NodeRepair` comes first, and the entry follows it. So an entry that someone forged orders nothing.

use std::time::Duration;

use crate::action::input::{NodeState, PlanInput};
use crate::action::node::effect::effects_of;
use crate::action::node::release::{is_acknowledged, release_time};
use crate::action::trigger::{Trigger, started_by};
use crate::api::annotations::ACK;
use crate::api::{ActionSpec, Phase, Release, Repair, RepairAttempt, RepairReason, RepairSpec, RepairStatus, StepKind};
use crate::policy::Policy;
use crate::policy::hold::AUTOSCALER_ANNOTATIONS;
use crate::policy::scope::targets;
use crate::snapshot::{ActionRecord, AppliedAction, Author, Effect, RepairLink, RepairLinkState};

/// Brings the entries of `record` in line with the node's repairs. Returns the times at which one is to be released.
pub fn follow_repairs(input: &PlanInput, state: &NodeState, record: &mut ActionRecord) -> Vec<Duration> {
    let mut releases = Vec::new();
    if !input.repairs.has_listed() {
        return releases;
    }
    let active = || input.repairs.with_slot(&state.node.name).filter(|repair| repair.spec.node_uid == state.node.uid);
    record.applied.retain(|policy, action, applied| {
        applied.repair.is_none()
            || active().any(|repair| repair.is_of(policy, action))
            || follow_ended(input, state, (policy, action), applied, &mut releases)
    });
    // If two leaders each started one, the repair that has done something goes on.
    if let Some(repair) =
        active().filter(|repair| repair.is_stored()).min_by_key(|repair| repair.status.attempts.is_empty())
        && let Some(policy) = input.policies.get(&repair.spec.policy_name).filter(|policy| !policy.is_frozen())
        && let Some(action) = policy.action(&repair.spec.action_name)
    {
        let recorded = record.applied.get(&policy.name, &action.name).cloned().unwrap_or_default();
        record.applied.insert(
            &policy.name,
            &action.name,
            follow_active(input, state, policy, action, repair, recorded),
        );
    }
    releases
}

fn follow_active(
    input: &PlanInput,
    state: &NodeState,
    policy: &Policy,
    action: &ActionSpec,
    repair: &Repair,
    mut applied: AppliedAction,
) -> AppliedAction {
    let (name, awaits) = (repair.name.clone(), repair.status.awaits);
    let is_cure_by_pod = |attempt: &RepairAttempt| attempt.pod.is_some() && attempt.is_cure() && attempt.is_completed();
    let cured_by_pod = repair.status.attempts.iter().rposition(is_cure_by_pod).map(|index| index + 1);
    let request = repair.spec.request.as_ref().map(|request| request.time.clone());
    let link = RepairLink { name, state: RepairLinkState::Active, rebooting: false, awaits, cured_by_pod, request };
    let had_cordon = applied.wanted().any(|effect| *effect == Effect::Cordon);
    if applied.repair.as_ref().is_none_or(|earlier| (&earlier.name, earlier.state) != (&link.name, link.state)) {
        applied = started_by(&input.holding(state, policy, action), state.node, input.wall_clock);
    }
    applied.repair = Some(link);
    // A node at its limit is left as a repair that failed would leave it.
    let is_drained = repair.status.attempts.iter().any(|attempt| attempt.kind == StepKind::Drain)
        || (repair.status.reason == RepairReason::LimitReached
            && !repair.status.at_deletion_limit
            && repair.spec.steps.iter().any(|step| step.drain.is_some()));
    // It takes over the hold's cordon, so that the node is verified before it takes work again.
    let was_held = repair.status.outcome() == (Phase::Failed, RepairReason::OnHold);
    let annotations = AUTOSCALER_ANNOTATIONS.map(|key| Effect::Annotation { key: key.into(), value: "true".into() });
    let mut wanted = effects_of(action);
    for effect in annotations.into_iter().chain((is_drained || was_held || had_cordon).then_some(Effect::Cordon)) {
        if !wanted.iter().any(|own| own.has_same_key(&effect)) {
            wanted.push(effect);
        }
    }
    wanted.retain(|effect| !applied.removed_by_hand.iter().any(|removed| removed.has_same_key(effect)));
    // `apply_record` moves those that nodepulse can own to `effects`.
    (applied.effects, applied.set_by_others) = (Vec::new(), wanted);
    let is_draining = repair.status.open_attempt().is_some_and(|attempt| attempt.kind == StepKind::Drain);
    applied.drain = is_draining.then(|| applied.drain.take().unwrap_or_default());
    applied
}

/// Updates the entry of a repair that is no longer active, which only ever loses effects. Returns whether it stays.
fn follow_ended(
    input: &PlanInput,
    state: &NodeState,
    (policy_name, action_name): (&str, &str),
    applied: &mut AppliedAction,
    releases: &mut Vec<Duration>,
) -> bool {
    let Some(mut link) = applied.repair.take() else { return true };
    let status = input.repairs.get(&state.node.name, &link.name).map(|repair| &repair.status);
    let was_acknowledged = status.is_some_and(|status| status.acknowledged_time.is_some());
    if link.state == RepairLinkState::Active {
        // A failed repair that was let go without an acknowledgement must not start again either, unless all that it
        // lacked was room under the limit on deletions, or time before its window closed or a person took the node.
        let is_cancelled = status.is_none_or(|status| {
            let had_to_wait =
                status.at_deletion_limit || matches!(status.reason, RepairReason::WindowClosed | RepairReason::OnHold);
            status.reason.is_a_persons_cancel() || (status.phase == Phase::Failed && !was_acknowledged && !had_to_wait)
        });
        link.state = if is_cancelled { RepairLinkState::Cancelled } else { RepairLinkState::Ended };
        (link.rebooting, link.awaits) = (!was_acknowledged, None);
        if is_cancelled {
            applied.ack = state.node.annotation(ACK).map(str::to_owned);
        }
    }

    let policy = input.policies.get(policy_name);
    let action =
        policy.and_then(|policy| policy.action(action_name).filter(|action| targets(policy, action, state.node)));
    // The agent's answer about a `finally` step takes the place of that about the reboot.
    // Of a repair that a person has deleted, only the action tells whether that can have happened.
    let has_rebooted =
        |status: &RepairStatus| status.last_change().is_some_and(|it| it.kind == StepKind::Reboot && it.is_completed());
    let may_hide_a_reboot =
        |spec: &RepairSpec| !spec.finally.is_empty() && spec.steps.iter().any(|it| it.reboot.is_some());
    let spec = action.and_then(|action| action.repair.as_ref());
    let is_starting = !state.node.is_ready() && status.map_or(spec.is_some_and(may_hide_a_reboot), has_rebooted);
    link.rebooting &= (is_starting || is_rebooting(input, state, releases)) && !is_acknowledged(state.node, applied);
    let trigger = policy.zip(action).map(|(policy, action)| input.trigger(state, policy, action));
    let is_frozen = policy.is_some_and(|policy| policy.is_frozen());
    let has_cleared = match trigger {
        Some(Trigger::Clear { since }) => {
            releases.push(since);
            since <= input.now
        }
        Some(_) => false,
        None => !is_frozen,
    };
    if has_cleared || is_acknowledged(state.node, applied) {
        link.state = RepairLinkState::Ended;
    }

    let ends_at_once = (policy.zip(action).zip(status))
        .is_some_and(|((policy, action), status)| gives_node_back(input, state, policy, action, status));
    let release = release_time(input, state, policy_name, action_name, applied);
    releases.extend(release);
    let is_released = (ends_at_once && !is_frozen) || release.is_some_and(|time| time <= input.now);
    if is_released || !is_frozen {
        let own = action.map(effects_of).unwrap_or_default();
        let keeps_cordon = link.state == RepairLinkState::Ended;
        let stays =
            |effect: &Effect| !is_released && (own.contains(effect) || (keeps_cordon && *effect == Effect::Cordon));
        applied.effects.retain(stays);
        applied.set_by_others.retain(stays);
        applied.drain = None;
    }
    let stays = !is_released || link.rebooting || link.state == RepairLinkState::Cancelled;
    // An action that was edited to have no repair goes on as any other.
    let has_repair = is_frozen || action.is_none_or(|action| action.repair.is_some());
    applied.repair = (has_repair || link.rebooting).then_some(link);
    stays
}

/// Whether the agent has taken up a reboot from which the node has not come back. The agent says so in a write that
/// fails if the action record has changed, so no reboot begins once the record shows its repair as ended.
///
/// An agent that is stopped between that write and the reboot never takes its word back. So a node that is Ready once
/// the reboot is overdue counts as back, even in the same boot.
fn is_rebooting(input: &PlanInput, state: &NodeState, releases: &mut Vec<Duration>) -> bool {
    let answer = state.node.repair_record().and_then(|record| record.answer);
    answer.filter(|answer| answer.kind == StepKind::Reboot && answer.result.is_none()).is_some_and(|answer| {
        let overdue_at = state.history.answered + answer.timeout();
        releases.push(overdue_at);
        !(state.node.is_ready() && (input.now >= overdue_at || state.node.boot_id != Some(answer.boot_id)))
    })
}

/// Whether a repair that has ended gives its node back although the trigger may hold. A notice is no reason to keep a
/// node out of service while its next repair waits for a window, a limit or its turn.
fn gives_node_back(
    input: &PlanInput,
    state: &NodeState,
    policy: &Policy,
    action: &ActionSpec,
    status: &RepairStatus,
) -> bool {
    let trigger = input.trigger(state, policy, action);
    let is_notice = matches!(trigger, Trigger::Holds { .. }) && input.is_planned(state, policy, action);
    match (status.phase, trigger) {
        _ if state.node.is_deleting => false,
        (Phase::Succeeded, _) => is_notice && action.release != Some(Release::Manual),
        _ if status.reason.is_a_persons_cancel() => false,
        (_, Trigger::Holds { .. }) => is_notice,
        (_, Trigger::Undecided) => status.planned || status.acknowledged_time.is_some(),
        (_, Trigger::Clear { .. }) => status.planned,
    }
}

/// Whether the node has a cordon that none of nodepulse's actions accounts for.
pub fn is_cordoned_by_others(state: &NodeState) -> bool {
    let is_recorded = || state.record().owned_effects().any(|effect| *effect == Effect::Cordon);
    state.node.cordoned_by.is_some_and(|author| author == Author::Other || !is_recorded())
}
