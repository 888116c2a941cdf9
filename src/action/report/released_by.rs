//! Says in words what an applied action still waits for. `release` decides it; this goes by the Node alone.

use chrono::TimeDelta;

use crate::action::node::release::is_acknowledged;
use crate::api::{ActionSpec, ConditionStatus, Mode, Release, Term};
use crate::policy::scope::{is_exempt, targets};
use crate::policy::{Policy, silence};
use crate::snapshot::{AppliedAction, NodeSnapshot, RepairLinkState};
use crate::time::rfc3339;

const NOTHING: &str = "the controller's next look";

pub fn released_by(
    policy: Option<&Policy>,
    action: Option<&ActionSpec>,
    applied: &AppliedAction,
    node: &NodeSnapshot,
) -> String {
    let Some(policy) = policy else { return "the end of the orphan grace, since the policy is deleted".into() };
    if is_exempt(node, &policy.name) {
        return NOTHING.into();
    }
    if !policy.can_act() {
        return "fixing the policy".into();
    }
    let action = action.filter(|action| policy.mode == Mode::Enforce && targets(policy, action, node));
    let mut needs = action.map(|action| needs_of(policy, action, applied, node)).unwrap_or_default();
    needs.extend(policy.paused.then(|| "unpausing the policy".into()));
    if needs.is_empty() { NOTHING.into() } else { needs.join(", and ") }
}

fn needs_of(policy: &Policy, action: &ActionSpec, applied: &AppliedAction, node: &NodeSnapshot) -> Vec<String> {
    let (silences, ack) = (node.silences(), format!("`nodepulse ack {}`", node.name));
    let (mut releasing, mut freezing, mut others) = (false, false, Vec::new());
    for term in action.when.terms() {
        let own: Vec<_> = silence::of_term(&silences, node, &policy.name, &term.type_).collect();
        if own.iter().any(|silence| silence.release) {
            releasing = true;
        } else {
            freezing |= !own.is_empty();
            others.push(term);
        }
    }
    let is_false = |term: &Term| {
        term.min_transitions.is_none()
            && node.condition(&term.type_).is_none_or(|found| {
                let is_decided = found.status != ConditionStatus::Unknown || term.status == ConditionStatus::Unknown;
                is_decided && !term.accepts(found.status, &found.reason)
            })
    };
    let (cleared, holding): (Vec<&Term>, Vec<_>) = others.into_iter().partition(|term| is_false(term));
    let needs_all = action.when.all_of.is_empty();
    let is_clear = if needs_all { holding.is_empty() } else { releasing || !cleared.is_empty() };
    if releasing && is_clear && !freezing {
        return Vec::new();
    }
    if applied.repair.as_ref().is_some_and(|link| link.state == RepairLinkState::Active) {
        return vec![format!("the success of its repair, or {ack} once that has failed")];
    }

    let hold = action.release_after_seconds.filter(|hold| *hold > 0);
    let mut needs = Vec::new();
    if !is_clear {
        let change = changes(action, &holding).join(if needs_all { " and " } else { " or " });
        needs.push(hold.map_or_else(|| change.clone(), |hold| format!("{change} for {hold} seconds")));
    } else if let Some(gone) = cleared.iter().find(|term| node.condition(&term.type_).is_none()) {
        needs.push(format!("the end of the orphan grace, since the node has no condition {}", gone.type_));
    } else if let Some(hold) = hold {
        let times = cleared.iter().filter_map(|term| node.condition(&term.type_)?.transition);
        let since = if needs_all { times.max() } else { times.min() };
        let end = since.and_then(|since| since.checked_add_signed(TimeDelta::seconds(hold.into())));
        needs.push(format!("its trigger staying false until {}", end.map_or("its time is over".into(), rfc3339)));
    }
    needs.extend((action.release == Some(Release::Manual) && !is_acknowledged(node, applied)).then_some(ack));
    needs.extend(freezing.then(|| "the end of its silence".into()));
    needs
}

/// For each of `terms`, the change that would make it false.
fn changes(action: &ActionSpec, terms: &[&Term]) -> Vec<String> {
    let change = |term: &&Term| {
        // Under anyOf, the new status must not trigger another term on the same type.
        let triggers =
            |status| action.when.any_of.iter().any(|other| other.type_ == term.type_ && other.status == status);
        let statuses = [ConditionStatus::True, ConditionStatus::False].into_iter();
        let left: Vec<_> = statuses
            .filter(|status| *status != term.status && !triggers(*status))
            .map(ConditionStatus::as_str)
            .collect();
        match term.min_transitions {
            Some(_) => format!("{} changing less often", term.type_),
            None if left.is_empty() => format!("{} no longer matching", term.type_),
            None => format!("{} being {}", term.type_, left.join(" or ")),
        }
    };
    let mut changes: Vec<_> = terms.iter().map(change).collect();
    changes.dedup();
    changes
}
