//! When an action that is applied to a node is released.

use std::time::Duration;

use super::effect::effects_of;
use crate::action::input::{NodeState, PlanInput};
use crate::action::trigger::{SilencedTerm, Trigger};
use crate::api::annotations::ACK;
use crate::api::{ActionSpec, Mode, Release};
use crate::policy::scope::{is_exempt, targets};
use crate::policy::{Policy, silence};
use crate::snapshot::{AppliedAction, NodeSnapshot};
use crate::time::seconds;

/// When an applied action is to be released, or `None` if more than time stands in the way.
pub fn release_time(
    input: &PlanInput,
    state: &NodeState,
    policy: &str,
    action: &str,
    applied: &AppliedAction,
) -> Option<Duration> {
    const AT_ONCE: Option<Duration> = Some(Duration::ZERO);
    if is_exempt(state.node, policy) {
        return AT_ONCE;
    }
    let Some(policy) = input.policies.get(policy) else { return Some(input.orphan_grace_ends(policy)) };
    if policy.is_frozen() {
        return None;
    }
    let does_anything = |action: &ActionSpec| action.repair.is_some() || !effects_of(action).is_empty();
    let action = policy.action(action).filter(|action| targets(policy, action, state.node) && does_anything(action));
    let Some(action) = action.filter(|_| policy.mode == Mode::Enforce) else { return AT_ONCE };
    if is_released_by_a_silence(input, state, policy, action, applied) {
        return AT_ONCE;
    }
    let Trigger::Clear { since } = input.trigger(state, policy, action) else { return None };
    (action.release != Some(Release::Manual) || is_acknowledged(state.node, applied))
        .then(|| since + seconds(action.release_after_seconds.unwrap_or(0)))
}

/// Whether the action rests on a term whose silence asks for a release, and on nothing that still holds or may hold.
pub fn is_released_by_a_silence(
    input: &PlanInput,
    state: &NodeState,
    policy: &Policy,
    action: &ActionSpec,
    applied: &AppliedAction,
) -> bool {
    let silences = state.node.silences();
    if silences.iter().all(|silence| !silence.release) {
        return false;
    }
    let holding = input.holding_despite_silences(state, policy, action);
    // An entry that names no types may have been started by any term.
    let rests_on = |type_: &str| {
        let started_it = applied.types.is_empty() || applied.types.iter().any(|it| it == type_);
        started_it || holding.iter().any(|(term, _)| term.type_ == type_)
    };
    let is_releasing =
        |type_| silence::of_term(&silences, state.node, &policy.name, type_).any(|silence| silence.release);
    let trigger = input.trigger_with(SilencedTerm::FalseIfReleasing, state, policy, action);
    action.when.terms().any(|term| is_releasing(&term.type_) && rests_on(&term.type_))
        && matches!(trigger, Trigger::Clear { since } if since <= input.now)
}

/// Whether the node has been acknowledged since the action started.
pub fn is_acknowledged(node: &NodeSnapshot, applied: &AppliedAction) -> bool {
    node.annotation(ACK).is_some_and(|ack| Some(ack) != applied.ack.as_deref())
}
