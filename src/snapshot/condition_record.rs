//! The Node annotation in which the agent records what it owns.
//!
//! The agent writes its record, `nodepulse.io/conditions`, in the same patch as the conditions:
//!
//! ```json
//! {"version": 1, "nodeUID": "…", "bootID": "…", "policies": {
//!   "kernel": {"uid": "89abcdef", "generation": 1, "types": ["KernelFault"], "latched": ["oops"]},
//!   "storage": {"uid": "0123abcd", "generation": 3, "types": ["RootDiskProblem"]}}}
//! ```
//!
//! | field | meaning |
//! |---|---|
//! | `nodeUID` | The Node's UID. It differs on a Node that was re-created from a copy. |
//! | `bootID` | The kernel's ID of the boot in which the conditions were evaluated. When the kubelet reports another, the controller sets them to `Pending`. |
//! | `kubeletBootID` | The boot ID that the kubelet reported at that time, if it differed. |
//! | `uid` | The first characters of the policy's UID. |
//! | `generation` | The policy's latest generation for which every condition has been evaluated; 0 for none. |
//! | `types` | The conditions that the policy owns on this node. |
//! | `latched` | Optional. The policy's log probes that are latched. An agent that has lost its state file restores their latches from this list. |
//! | `refused` | Optional. What the API server answers to the policy's conditions, while it refuses them. The agent writes it in a patch of its own, and the controller copies it to the policy's status. |
//!
//! A record that release 0.1 wrote has no `latched`. Only the first failing probe of each condition is restored from it.
//!
//! The record is untrusted. Its claims on reserved types are dropped. A condition is never marked stale or removed if
//! the Node's `managedFields` show that only others wrote it. Where they do not show who wrote it, the record is
//! believed. The names of the field managers, `nodepulse-agent` and `nodepulse-controller`, are therefore part of the
//! format.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use super::pool::DecodedPool;
use super::stored::{RecordFormat, Stored};
use crate::api::is_reserved;
use crate::text::Text;

pub const CONDITIONS_ANNOTATION: &str = "nodepulse.io/conditions";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ConditionRecord {
    /// It differs from the Node's own UID if the Node was created from a copy of another.
    #[serde(rename = "nodeUID")]
    pub node_uid: String,
    /// The boot in which the conditions were evaluated.
    #[serde(rename = "bootID")]
    pub boot_id: String,
    /// The boot ID that the kubelet reported at that time, if it differed: the kubelet may lag behind the agent.
    #[serde(rename = "kubeletBootID", default, skip_serializing_if = "Option::is_none")]
    pub kubelet_boot_id: Option<String>,
    #[serde(deserialize_with = "shared_records")]
    pub policies: Arc<PolicyRecords>,
}

/// The records by policy name. Most nodes have equal maps, which then share one allocation.
pub type PolicyRecords = BTreeMap<Text, PolicyRecord>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PolicyRecord {
    /// The start of the policy's UID. It tells a policy from a deleted one of the same name.
    pub uid: Text,
    /// The last generation of which every condition has had a verdict; 0 for none.
    pub generation: i64,
    /// The conditions that the policy owns on this node.
    pub types: Vec<Text>,
    /// The log probes that are latched. An agent that has lost its state file restores their latches from this.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub latched: Vec<Text>,
    /// What the API server answers to the policy's conditions, while it refuses them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refused: Option<Text>,
}

/// The part of a policy's UID that the annotation stores.
pub fn short_uid(uid: &str) -> &str {
    uid.get(..8).unwrap_or(uid)
}

impl RecordFormat for ConditionRecord {
    const VERSION: u32 = 1;
}

/// Decodes the records, without their claims on reserved types.
fn shared_records<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Arc<PolicyRecords>, D::Error> {
    thread_local!(static POOL: RefCell<DecodedPool<PolicyRecords>> = RefCell::default());
    let json = <&RawValue>::deserialize(deserializer)?.get();
    let decode = || {
        let mut records: PolicyRecords = serde_json::from_str(json).map_err(D::Error::custom)?;
        for record in records.values_mut() {
            record.types.retain(|type_| !is_reserved(type_));
        }
        Ok(records)
    };
    POOL.with_borrow_mut(|pool| pool.get(json, decode))
}

impl ConditionRecord {
    pub fn entries_mut(&mut self) -> &mut PolicyRecords {
        Arc::make_mut(&mut self.policies)
    }

    /// The name of the policy that is recorded as owning this condition type.
    pub fn owner_of(&self, type_: &str) -> Option<&str> {
        self.policies
            .iter()
            .find(|(_, entry)| entry.types.iter().any(|owned| **owned == *type_))
            .map(|(name, _)| &**name)
    }

    /// An empty record is stored by removing the annotation.
    pub fn stored(self) -> Stored<Self> {
        if self.policies.is_empty() { Stored::Absent } else { Stored::Valid(Arc::new(self)) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Stored on users' Nodes: every later release must read this text.
    const VERSION_1: &str = r#"{"version":1,"nodeUID":"u","bootID":"b","kubeletBootID":"k","policies":{"storage":{"uid":"0123abcd","generation":3,"types":["RootDiskProblem"]}}}"#;

    #[test]
    fn version_1_round_trips() {
        let stored = Stored::<ConditionRecord>::parse(Some(VERSION_1));
        assert_eq!(stored.text().as_deref(), Some(VERSION_1));
        assert!(matches!(stored, Stored::Valid(record) if record.owner_of("RootDiskProblem") == Some("storage")));
    }

    #[test]
    fn a_refusal_round_trips() {
        let text = VERSION_1.replace("]}", r#"],"refused":"no"}"#);
        assert_eq!(Stored::<ConditionRecord>::parse(Some(&text)).text(), Some(text));
    }

    #[test]
    fn damage_is_no_record() {
        for text in ["", "{", "[]", "{}", &VERSION_1.replace(":1,", ":0,"), &"[".repeat(100_000)] {
            assert_eq!(Stored::<ConditionRecord>::parse(Some(text)), Stored::Unreadable);
        }
        assert_eq!(Stored::<ConditionRecord>::parse(Some(r#"{"version":2,"all":"new"}"#)), Stored::Newer);
    }

    #[test]
    fn a_claim_on_a_reserved_type_is_dropped() {
        let forged = Stored::<ConditionRecord>::parse(Some(&VERSION_1.replace("RootDiskProblem", "Ready")));
        assert!(matches!(forged, Stored::Valid(record) if record.owner_of("Ready").is_none()));
    }
}
