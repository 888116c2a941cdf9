//! Reads and edits an [`Effect`] on a Node.

use crate::api::ActionSpec;
use crate::quantity;
use crate::snapshot::{Author, Effect, NodeSnapshot, Taint};
use crate::text::Text;
use crate::time::{Timestamp, rfc3339};

/// Whether a Node has the field that an effect sets.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Presence {
    Missing,
    Same,
    /// The Node has another value there or, for a cordon, someone else set it.
    Different,
}

/// The effects that `action` asks for, sorted, so that equal actions give equal records.
pub fn effects_of(action: &ActionSpec) -> Vec<Effect> {
    let taint =
        action.taint.clone().map(|taint| Effect::Taint { key: taint.key, effect: taint.effect, value: taint.value });
    let cordon = (action.cordon || action.drain.is_some()).then_some(Effect::Cordon);
    let labels = action.labels.iter().map(|(key, value)| Effect::Label { key: key.clone(), value: value.clone() });
    let annotations =
        action.annotations.iter().map(|(key, value)| Effect::Annotation { key: key.clone(), value: value.clone() });
    let resources = (action.extended_resources.iter())
        .map(|(key, value)| Effect::ExtendedResource { key: key.clone(), value: value.0.clone() });
    taint.into_iter().chain(cordon).chain(labels).chain(annotations).chain(resources).collect()
}

pub fn presence(effect: &Effect, node: &NodeSnapshot) -> Presence {
    let same = match effect {
        Effect::Taint { value, .. } => {
            node.taints.iter().find(|taint| is_taint(effect, taint)).map(|taint| taint.value == *value)
        }
        Effect::Cordon => node.cordoned_by.map(|author| author != Author::Other),
        Effect::Label { key, value } => node.label(key).map(|found| found == value),
        Effect::Annotation { key, value } => node.annotation(key).map(|found| found == value),
        // The server rewrites quantities, such as 1000 to 1k.
        Effect::ExtendedResource { key, value } => {
            node.resource(key).map(|found| quantity::parse(found) == quantity::parse(value))
        }
    };
    same.map_or(Presence::Missing, |same| if same { Presence::Same } else { Presence::Different })
}

/// Whether `effect` is a taint with the key and the effect of `taint`, whatever its value.
pub fn is_taint(effect: &Effect, taint: &Taint) -> bool {
    matches!(effect, Effect::Taint { key, effect, .. } if *key == taint.key && effect.as_str() == taint.effect)
}

/// Sets `effect` on `node`, in place of any other value of the same field.
pub fn add(effect: &Effect, node: &mut NodeSnapshot, now: Timestamp) {
    remove(effect, node);
    let insert = |pairs: &mut Vec<(Text, Text)>, key: &str, value: &str| {
        pairs.push((key.into(), value.into()));
        pairs.sort();
    };
    match effect {
        Effect::Taint { key, effect: kind, value } => {
            // Kubernetes counts a Pod's tolerationSeconds for a NoExecute taint from this time.
            let time_added = effect.evicts().then(|| rfc3339(now));
            node.taints.push(Taint {
                key: key.clone(),
                value: value.clone(),
                effect: kind.as_str().into(),
                time_added,
            });
        }
        Effect::Cordon => node.cordoned_by = Some(Author::Nodepulse),
        Effect::Label { key, value } => insert(&mut node.labels, key, value),
        Effect::Annotation { key, value } => insert(&mut node.annotations, key, value),
        Effect::ExtendedResource { key, value } => insert(&mut node.resources, key, value),
    }
}

pub fn remove(effect: &Effect, node: &mut NodeSnapshot) {
    let delete = |pairs: &mut Vec<(Text, Text)>, key: &str| pairs.retain(|(found, _)| **found != *key);
    match effect {
        Effect::Taint { .. } => node.taints.retain(|taint| !is_taint(effect, taint)),
        Effect::Cordon => node.cordoned_by = None,
        Effect::Label { key, .. } => delete(&mut node.labels, key),
        Effect::Annotation { key, .. } => delete(&mut node.annotations, key),
        Effect::ExtendedResource { key, .. } => delete(&mut node.resources, key),
    }
}
