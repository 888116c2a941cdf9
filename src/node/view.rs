//! Between a Node's JSON and a [`NodeView`].
//!
//! Decoding skips the bulk of a Node, and forgives what the server does not check: one node with a condition from the
//! year 9999 must not stop the watch of all others.

use std::collections::BTreeMap;

use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use super::{Attempt, Writer};
use crate::api::Status;
use crate::cluster::{CallError, Versioned};
use crate::policy::record::{self, Stored};
use crate::policy::view::{AGENT, Author};
use crate::policy::{Condition, NodeView, Text, Timestamp, rfc3339};

/// One try at turning `before` into `after`, and how it ended.
pub(crate) struct Applied<T> {
    pub before: NodeView,
    pub after: NodeView,
    pub result: Result<Attempt<T>, CallError>,
}

impl Writer {
    /// Tries once, guarded. The caller decides again after a conflict, since only it knows what else has changed.
    pub(crate) async fn apply<T: DeserializeOwned>(self, before: NodeView, after: NodeView) -> Applied<T> {
        // The agent's record goes in one patch with its conditions, and needs no right to the Node itself.
        let result = self.guard_always().attempt(&to_json(&before), &to_json(&after), true).await;
        Applied { before, after, result }
    }
}

fn to_json(node: &NodeView) -> Value {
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
    json!({
        "metadata": {
            "name": node.name,
            "uid": node.uid,
            "resourceVersion": node.resource_version,
            "annotations": {record::ANNOTATION: node.record.text()},
        },
        "status": {"conditions": node.conditions.iter().map(condition).collect::<Vec<_>>()},
    })
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawNode {
    metadata: RawMetadata,
    status: RawStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawMetadata {
    name: Text,
    uid: String,
    resource_version: String,
    labels: BTreeMap<Text, Text>,
    annotations: BTreeMap<Text, Text>,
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
}

#[derive(Default, Deserialize)]
struct ManagedStatus {
    #[serde(default, rename = "f:conditions")]
    #[expect(clippy::zero_sized_map_values, reason = "it decodes a JSON object")]
    conditions: BTreeMap<String, IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawStatus {
    conditions: Vec<RawCondition>,
    node_info: RawInfo,
}

#[derive(Default, Deserialize)]
struct RawInfo {
    #[serde(rename = "bootID")]
    boot_id: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawCondition {
    #[serde(rename = "type")]
    type_: Text,
    status: String,
    reason: Text,
    message: Text,
    last_heartbeat_time: Option<String>,
    last_transition_time: Option<String>,
}

impl RawMetadata {
    fn author_of(&self, type_: &str) -> Author {
        let key = format!(r#"k:{{"type":"{type_}"}}"#);
        let mut managers =
            self.managed_fields.iter().filter(|entry| entry.fields.status.conditions.contains_key(&key)).peekable();
        match managers.peek() {
            None => Author::Unrecorded,
            Some(_) => {
                if managers.any(|entry| entry.manager == AGENT) {
                    Author::Agent
                } else {
                    Author::Other
                }
            }
        }
    }
}

impl<'de> Deserialize<'de> for NodeView {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let RawNode { metadata, status } = RawNode::deserialize(deserializer)?;
        let time = |text: Option<String>| text?.parse::<Timestamp>().ok();
        let condition = |raw: RawCondition| Condition {
            author: metadata.author_of(&raw.type_),
            type_: raw.type_,
            status: Status::parse_lossy(&raw.status),
            reason: raw.reason,
            message: raw.message,
            heartbeat: time(raw.last_heartbeat_time),
            transition: time(raw.last_transition_time),
        };
        Ok(Self {
            conditions: status.conditions.into_iter().map(condition).collect(),
            boot_id: status.node_info.boot_id.filter(|id| !id.is_empty()),
            record: Stored::parse(metadata.annotations.get(record::ANNOTATION).map(|text| &**text)),
            labels: metadata.labels.into_iter().collect(),
            name: metadata.name,
            uid: metadata.uid,
            resource_version: metadata.resource_version,
        })
    }
}

impl Versioned for NodeView {
    fn resource_version(&self) -> &str {
        &self.resource_version
    }
}
