//! A `NodeRepair` as it comes from the API server.

use std::sync::Arc;

use kube::Resource;
use kube::api::ObjectMeta;
use serde::Deserialize;
use serde_json::{Value, json};

use super::annotations::ACK;
use super::node_repair::{
    AttemptPurpose, END_TIME_LABEL, FINALLY_FAILED_LABEL, FINALLY_FINALIZER, NODE_UID_LABEL, NodeRepair,
    NodeRepairSpec, Phase, RepairAttempt, RepairStatus,
};
use super::repair::RepairStep;
use crate::time::Timestamp;

/// Decoding one never fails, so that a repair which a later release wrote cannot break the watch of all others.
#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = NodeRepair)]
#[serde(from = "Value")]
pub struct StoredRepair {
    /// Only the name and the resourceVersion.
    pub metadata: ObjectMeta,
    /// `None` if this release cannot read it.
    pub repair: Option<Repair>,
}

/// All of a `NodeRepair` that decisions look at.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Repair {
    pub name: String,
    /// Like the resourceVersion, it is empty until the server has the repair.
    pub uid: String,
    pub resource_version: String,
    /// By the server's clock.
    pub created: Timestamp,
    /// Whether it has the ack annotation itself, which is how a repair whose Node is gone is acknowledged.
    pub has_ack: bool,
    /// Whether it has a deletionTimestamp, and exists only until its finalizers are gone.
    pub is_deleting: bool,
    pub finalizers: Vec<String>,
    pub spec: Arc<NodeRepairSpec>,
    pub status: RepairStatus,
}

impl From<Value> for StoredRepair {
    fn from(object: Value) -> Self {
        let text = |field: &str| object["metadata"][field].as_str().unwrap_or_default().to_owned();
        let (name, resource_version) = (text("name"), text("resourceVersion"));
        let decode = || {
            Some(Repair {
                name: name.clone(),
                uid: text("uid"),
                resource_version: resource_version.clone(),
                created: text("creationTimestamp").parse().ok()?,
                has_ack: object["metadata"]["annotations"][ACK].is_string(),
                is_deleting: object["metadata"]["deletionTimestamp"].is_string(),
                finalizers: Vec::deserialize(&object["metadata"]["finalizers"]).unwrap_or_default(),
                spec: Arc::deserialize(&object["spec"]).ok()?,
                status: RepairStatus::deserialize(&object["status"]).ok()?,
            })
        };
        let repair = decode();
        let metadata =
            ObjectMeta { name: Some(name), resource_version: Some(resource_version), ..ObjectMeta::default() };
        Self { metadata, repair }
    }
}

impl Repair {
    /// The object to create.
    pub fn to_json(&self) -> Value {
        let mut object = json!({
            "apiVersion": NodeRepair::api_version(&()),
            "kind": NodeRepair::kind(&()),
            "metadata": {"name": self.name, "labels": self.labels()},
            "spec": self.spec,
            "status": self.status,
        });
        object["metadata"]["finalizers"] = json!(Some(&self.finalizers).filter(|names| !names.is_empty()));
        drop_nulls(&mut object);
        object
    }

    /// The labels that it is to have with its present status. One that is null it must not have.
    pub fn labels(&self) -> Value {
        json!({
            NODE_UID_LABEL: self.spec.node_uid,
            END_TIME_LABEL: self.status.completion_time.map(|time| time.timestamp().max(0).to_string()),
            FINALLY_FAILED_LABEL: self.status.failed_finally().map(|_| "true"),
        })
    }

    /// The finalizers that it is to have with its present status.
    pub fn wanted_finalizers(&self) -> Vec<String> {
        let is_wanted = |name: &&String| *name != FINALLY_FINALIZER || self.status.phase == Phase::Running;
        self.finalizers.iter().filter(is_wanted).cloned().collect()
    }

    /// Whether it only tests a node that has yet to take work. It then has no effects and no budget slot.
    pub fn is_startup_test(&self) -> bool {
        self.spec.startup_taint.is_some()
    }

    pub fn is_stored(&self) -> bool {
        !self.uid.is_empty()
    }

    pub fn is_of(&self, policy: &str, action: &str) -> bool {
        self.spec.policy_name == policy && self.spec.action_name == action
    }

    /// Sorts the repairs of one node, the oldest first. Those of release 0.2 have no number, and go by their times.
    pub fn order(&self) -> impl Ord {
        let status = &self.status;
        (status.number, self.created, status.is_active(), status.completion_time, self.name.as_str())
    }

    /// The steps from the one with this number on that the repair will make if none cures the node, as far as they
    /// are cures.
    pub fn cures_from(&self, number: usize) -> impl Iterator<Item = &RepairStep> {
        let skipped = number.max(self.status.first_step).saturating_sub(1);
        self.spec.steps.iter().skip(skipped).filter(|step| step.is_cure())
    }

    pub fn step_of(&self, attempt: &RepairAttempt) -> Option<&RepairStep> {
        self.list(attempt.purpose).get(attempt.step.checked_sub(1)?)
    }

    /// The list that has the steps of this purpose.
    pub fn list(&self, purpose: Option<AttemptPurpose>) -> &[RepairStep] {
        match purpose {
            Some(AttemptPurpose::Verify) => &self.spec.verify,
            Some(AttemptPurpose::Finally) => &self.spec.finally,
            Some(AttemptPurpose::Required) | None => &self.spec.steps,
        }
    }

    pub fn all_steps(&self) -> impl Iterator<Item = &RepairStep> {
        self.spec.steps.iter().chain(&*self.spec.verify).chain(&*self.spec.finally)
    }
}

fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}
