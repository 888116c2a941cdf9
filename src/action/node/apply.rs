//! Makes a Node and its action record agree, in both directions.

use super::effect::{self, Presence, presence};
use crate::api::annotations::KEEP_CORDON;
use crate::snapshot::{ActionRecord, Effect, NodeSnapshot, Stored};
use crate::time::Timestamp;

/// `record`, updated for what others have since removed from `node` or set to values of their own.
pub fn with_outside_edits(record: &ActionRecord, node: &NodeSnapshot) -> ActionRecord {
    let mut record = record.clone();
    record.applied.for_each_mut(|_, _, applied| {
        for effect in std::mem::take(&mut applied.set_by_others) {
            let was_removed = effect.disrupts() && presence(&effect, node) == Presence::Missing;
            if was_removed { &mut applied.removed_by_hand } else { &mut applied.set_by_others }.push(effect);
        }
        for effect in std::mem::take(&mut applied.effects) {
            let list = match (&effect, presence(&effect, node)) {
                // For a cordon to be someone else's now, they must have uncordoned the node first.
                (Effect::Taint { .. } | Effect::Cordon, Presence::Missing) | (Effect::Cordon, Presence::Different) => {
                    &mut applied.removed_by_hand
                }
                // The kubelet zeroes extended resources when it restarts. That does not make them someone else's.
                (Effect::ExtendedResource { key, .. }, _) if node.resource(key) == Some("0") => &mut applied.effects,
                (_, Presence::Same | Presence::Missing) => &mut applied.effects,
                (_, Presence::Different) => &mut applied.set_by_others,
            };
            list.push(effect);
        }
    });
    record
}

/// The next edit towards a Node that carries `record` and every effect that its actions want. `owned` is what
/// nodepulse has set so far. A policy for which `is_frozen` holds keeps what it has, and gets nothing new.
pub fn apply_record(
    node: &NodeSnapshot,
    owned: &[Effect],
    mut record: ActionRecord,
    is_frozen: impl Fn(&str) -> bool,
    now: Timestamp,
) -> NodeSnapshot {
    let is_wanted = |effect: &Effect| record.applied.values().any(|applied| applied.wanted().any(|one| one == effect));
    let (mut ours, unwanted): (Vec<_>, Vec<_>) = owned.iter().cloned().partition(is_wanted);
    let mut after = node.clone();
    // Capacity is written by a second patch, which may fail. So it is removed first, while the record still names it.
    for resource in unwanted.iter().filter(|effect| matches!(effect, Effect::ExtendedResource { .. })) {
        effect::remove(resource, &mut after);
    }
    if after.resources != node.resources {
        return after;
    }
    for effect in &unwanted {
        if *effect == Effect::Cordon && keeps_cordon(node) {
            // The annotation is for this cordon alone. Left in place, it would keep every later one too.
            after.annotations.retain(|(key, _)| **key != *KEEP_CORDON);
        } else {
            effect::remove(effect, &mut after);
        }
    }
    record.applied.for_each_mut(|policy, _, applied| {
        let mut wanted: Vec<_> = applied.effects.drain(..).chain(applied.set_by_others.drain(..)).collect();
        wanted.sort();
        for effect in wanted {
            let presence = presence(&effect, &after);
            let is_free = presence == Presence::Missing && !ours.iter().any(|other| other.sets_same_field(&effect));
            if is_free && !is_frozen(policy) {
                ours.push(effect.clone());
            }
            if !ours.contains(&effect) {
                applied.set_by_others.push(effect);
                continue;
            }
            if presence != Presence::Same && !is_frozen(policy) {
                effect::add(&effect, &mut after, now);
            }
            applied.effects.push(effect);
        }
    });
    after.action_annotation = record.stored();
    after
}

/// Whether a person has asked for the cordon to stay. They cannot say so with `kubectl cordon`, which writes nothing to
/// a node that is already cordoned.
pub fn keeps_cordon(node: &NodeSnapshot) -> bool {
    node.annotation(KEEP_CORDON).is_some_and(|value| !value.trim().eq_ignore_ascii_case("false"))
}

/// The next edit towards a Node without any action, or `None` if it has no record that can be read.
pub fn release_all(node: &NodeSnapshot) -> Option<NodeSnapshot> {
    let owned: Vec<_> = with_outside_edits(node.action_record(), node).owned_effects().cloned().collect();
    matches!(node.action_annotation, Stored::Valid(_))
        .then(|| apply_record(node, &owned, ActionRecord::default(), |_| false, Timestamp::UNIX_EPOCH))
}
