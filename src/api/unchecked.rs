//! A policy as it comes from the API server or a file, before its spec has been checked.

use kube::Resource;
use kube::api::ObjectMeta;
use serde::Deserialize;
use serde_json::Value;

use super::annotations::PAUSED;
use super::policy::NodeConditionPolicy;
use crate::time::Timestamp;

/// Decoding one never fails, so a policy that an older CRD let in cannot break the list or the watch of all others.
/// `policy::compile` turns it into a [`NodeConditionPolicy`], or says what is wrong with it.
#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = NodeConditionPolicy)]
#[serde(from = "Value")]
pub struct UncheckedPolicy {
    /// Only the name, UID, resourceVersion, generation, creation time and the annotation that pauses it.
    pub metadata: ObjectMeta,
    pub spec: Value,
    pub status: Value,
}

impl From<Value> for UncheckedPolicy {
    fn from(mut object: Value) -> Self {
        let mut take = |field: &str| object.get_mut(field).map(Value::take).unwrap_or_default();
        let (metadata, spec, status) = (take("metadata"), take("spec"), take("status"));
        let text = |value: &Value| value.as_str().map(str::to_owned);
        let metadata = ObjectMeta {
            name: text(&metadata["name"]),
            uid: text(&metadata["uid"]),
            resource_version: text(&metadata["resourceVersion"]),
            generation: metadata["generation"].as_i64(),
            creation_timestamp: Deserialize::deserialize(&metadata["creationTimestamp"]).ok(),
            annotations: text(&metadata["annotations"][PAUSED]).map(|value| [(PAUSED.to_owned(), value)].into()),
            ..ObjectMeta::default()
        };
        Self { metadata, spec, status }
    }
}

impl UncheckedPolicy {
    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    pub fn last_eviction_time(&self) -> Option<Timestamp> {
        self.status["lastEvictionTime"].as_str()?.parse().ok()
    }

    pub fn resource_version(&self) -> &str {
        self.metadata.resource_version.as_deref().unwrap_or_default()
    }
}
