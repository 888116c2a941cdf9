//! Converts between a Node's JSON and a [`NodeSnapshot`].
//!
//! Decoding skips the bulk of a Node, and forgives what the server does not check: one node with a condition from the
//! year 9999 must not stop the watch of all others.

use std::borrow::Cow;
use std::collections::BTreeMap;

use chrono::DateTime;
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use super::action_record::ACTIONS_ANNOTATION;
use super::condition_record::CONDITIONS_ANNOTATION;
use super::node::{AGENT, Author, CONTROLLER, Condition, NodeSnapshot, Taint};
use super::peer_record::{PEERS_ANNOTATION, PEERS_BYTES};
use super::pool::{self, Pooled};
use super::repair_record::{REPAIR_ANNOTATION, REPAIR_BYTES};
use super::silence_record::{SILENCES_ANNOTATION, SILENCES_BYTES};
use super::stored::Stored;
use crate::api::ConditionStatus;
use crate::text::Text;
use crate::time::rfc3339;

/// Longer than any message that nodepulse writes, and any annotation but its records, so cutting one short hides no difference that matters.
const TEXT_LIMIT: usize = 1100;
/// Past ten managers, the server folds the oldest into one of this name.
const FOLDED_MANAGERS: &str = "ancient-changes";

/// The snapshot's fields in the shape of a Node, for computing a patch between two snapshots.
pub fn to_json(node: &NodeSnapshot) -> Value {
    let condition = |condition: &Condition| {
        json!({
            "type": condition.type_,
            "status": condition.status,
            "reason": condition.reason,
            "message": condition.message,
            "lastHeartbeatTime": condition.heartbeat.map(rfc3339),
            "lastTransitionTime": condition.transition.map(rfc3339),
        })
    };
    let map = |pairs: &[(Text, Text)]| pairs.iter().map(|(key, value)| (&**key, &**value)).collect::<Value>();
    let mut annotations = map(&node.annotations);
    annotations[CONDITIONS_ANNOTATION] = node.condition_annotation.text().into();
    annotations[ACTIONS_ANNOTATION] = node.action_annotation.text().into();
    json!({
        "metadata": {
            "name": node.name,
            "uid": node.uid,
            "resourceVersion": node.resource_version,
            "labels": map(&node.labels),
            "annotations": annotations,
        },
        "spec": {"taints": node.taints, "unschedulable": node.cordoned_by.map(|_| true)},
        "status": {
            "conditions": node.conditions.iter().map(condition).collect::<Vec<_>>(),
            "capacity": map(&node.resources),
        },
    })
}

/// Text that is parsed and then dropped, so it need not be copied out of the JSON.
#[derive(Default, Deserialize)]
struct Borrowed<'a>(#[serde(borrow)] Cow<'a, str>);

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawNode<'a> {
    metadata: RawMetadata,
    spec: RawSpec,
    #[serde(borrow)]
    status: RawStatus<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawSpec {
    taints: Vec<Taint>,
    unschedulable: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawMetadata {
    name: Text,
    uid: String,
    resource_version: String,
    creation_timestamp: Option<String>,
    deletion_timestamp: Option<IgnoredAny>,
    finalizers: Vec<Pooled>,
    labels: BTreeMap<Pooled, Pooled>,
    annotations: BTreeMap<Pooled, String>,
    managed_fields: Vec<RawManager>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawManager {
    manager: String,
    #[serde(rename = "fieldsV1")]
    fields: ManagedNode,
}

#[derive(Default, Deserialize)]
struct ManagedNode {
    #[serde(default, rename = "f:status")]
    status: ManagedStatus,
    #[serde(default, rename = "f:spec")]
    spec: ManagedSpec,
}

#[derive(Default, Deserialize)]
struct ManagedSpec {
    #[serde(rename = "f:unschedulable")]
    unschedulable: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
struct ManagedStatus {
    #[serde(default, rename = "f:conditions")]
    #[expect(clippy::zero_sized_map_values, reason = "it decodes a JSON object")]
    conditions: BTreeMap<String, IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawStatus<'a> {
    #[serde(borrow)]
    conditions: Vec<RawCondition<'a>>,
    capacity: BTreeMap<Pooled, Pooled>,
    node_info: RawInfo,
}

#[derive(Default, Deserialize)]
struct RawInfo {
    #[serde(rename = "bootID")]
    boot_id: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawCondition<'a> {
    #[serde(rename = "type")]
    type_: Pooled,
    #[serde(borrow)]
    status: Borrowed<'a>,
    reason: Pooled,
    message: Pooled,
    last_heartbeat_time: Option<Borrowed<'a>>,
    last_transition_time: Option<Borrowed<'a>>,
}

impl RawMetadata {
    fn author_of(&self, type_: &str) -> Author {
        let key = [r#"k:{"type":""#, type_, r#""}"#].concat();
        // The controller counts too: marking a condition stale can take over every field that the agent wrote.
        self.author(&[AGENT, CONTROLLER], |fields| fields.status.conditions.contains_key(&key))
    }

    fn author(&self, ours: &[&str], manages: impl Fn(&ManagedNode) -> bool) -> Author {
        let entries = || self.managed_fields.iter();
        let managed_by =
            |names: &[&str]| entries().any(|entry| names.contains(&&*entry.manager) && manages(&entry.fields));
        if managed_by(ours) {
            Author::Nodepulse
        } else if managed_by(&[FOLDED_MANAGERS]) || !entries().any(|entry| manages(&entry.fields)) {
            Author::Unrecorded
        } else {
            Author::Other
        }
    }
}

impl<'de> Deserialize<'de> for NodeSnapshot {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let RawNode { mut metadata, spec, status } = RawNode::deserialize(deserializer)?;
        let time = |text: &str| Some(DateTime::parse_from_rfc3339(text).ok()?.to_utc());
        let bounded = |Pooled(text)| if text.len() > TEXT_LIMIT { shortened(&text, TEXT_LIMIT) } else { text };
        let condition = |raw: RawCondition| Condition {
            author: metadata.author_of(&raw.type_.0),
            type_: raw.type_.0,
            status: ConditionStatus::parse_lossy(&raw.status.0),
            reason: bounded(raw.reason),
            message: bounded(raw.message),
            heartbeat: raw.last_heartbeat_time.and_then(|text| time(&text.0)),
            transition: raw.last_transition_time.and_then(|text| time(&text.0)),
        };
        let mut conditions: Vec<Condition> = Vec::with_capacity(status.conditions.len());
        for condition in status.conditions.into_iter().map(condition) {
            // The server accepts two conditions of one type, and a patch reaches only the first.
            if conditions.iter().all(|earlier| earlier.type_ != condition.type_) {
                conditions.push(condition);
            }
        }
        let mut annotation = |key: &str| metadata.annotations.remove(&Pooled(pool::text(key)));
        let record = Stored::parse(annotation(CONDITIONS_ANNOTATION).as_deref());
        let actions = Stored::parse(annotation(ACTIONS_ANNOTATION).as_deref());
        let pair = |(key, value): (Pooled, Pooled)| (key.0, value.0);
        let limit = |key: &Pooled| match &*key.0 {
            SILENCES_ANNOTATION => SILENCES_BYTES,
            REPAIR_ANNOTATION => REPAIR_BYTES,
            PEERS_ANNOTATION => PEERS_BYTES,
            _ => TEXT_LIMIT,
        };
        let cuts = metadata.annotations.iter().map(|(key, value)| value.len().saturating_sub(limit(key)));
        Ok(Self {
            annotation_bytes_cut: cuts.sum(),
            conditions,
            condition_annotation: record,
            action_annotation: actions,
            boot_id: status.node_info.boot_id.filter(|id| !id.is_empty()),

            cordoned_by: spec
                .unschedulable
                .then(|| metadata.author(&[CONTROLLER], |fields| fields.spec.unschedulable.is_some())),
            taints: spec.taints,
            resources: status.capacity.into_iter().map(pair).filter(|(name, _)| name.contains('/')).collect(),
            annotations: metadata
                .annotations
                .iter()
                .map(|(key, it)| (Text::clone(&key.0), shortened(it, limit(key))))
                .collect(),
            labels: metadata.labels.into_iter().map(pair).collect(),
            name: metadata.name,
            created: metadata.creation_timestamp.as_deref().and_then(time).map_or(0, |time| time.timestamp()),
            is_deleting: metadata.deletion_timestamp.is_some(),
            finalizers: metadata.finalizers.into_iter().map(|name| name.0).collect(),
            uid: metadata.uid,
            resource_version: metadata.resource_version,
        })
    }
}

fn shortened(value: &str, limit: usize) -> Text {
    pool::text(&value[..value.floor_char_boundary(limit)])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decoded(managers: &[&str], conditions: &Value) -> NodeSnapshot {
        let fields = json!({"f:status": {"f:conditions": {r#"k:{"type":"C"}"#: {}}}});
        let managers: Vec<_> = managers.iter().map(|name| json!({"manager": name, "fieldsV1": fields})).collect();
        let node = json!({"metadata": {"managedFields": managers}, "status": {"conditions": conditions}});
        NodeSnapshot::deserialize(node).unwrap()
    }

    #[test]
    fn authors() {
        for (managers, expected) in [
            (&[][..], Author::Unrecorded),
            (&["other"], Author::Other),
            (&["other", AGENT], Author::Nodepulse),
            (&[CONTROLLER], Author::Nodepulse),
            (&["ancient-changes", "other"], Author::Unrecorded),
        ] {
            assert_eq!(decoded(managers, &json!([{"type": "C"}])).conditions[0].author, expected, "{managers:?}");
        }
    }

    #[test]
    fn a_type_counts_once_and_its_message_is_bounded() {
        let node = decoded(&[], &json!([{"type": "C", "message": "x".repeat(500_000)}, {"type": "C"}]));
        assert_eq!(node.conditions.iter().map(|found| found.message.len()).collect::<Vec<_>>(), [TEXT_LIMIT]);
    }
}
