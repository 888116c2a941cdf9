//! The part of a Node that decisions look at. A decision returns an edited copy, and [`crate::node`] sends the
//! difference.

use std::sync::{Arc, LazyLock};

use serde::{Deserialize, Serialize};

use super::action_record::ActionRecord;
use super::condition_record::ConditionRecord;
use super::hold_record::{HOLD_ANNOTATION, HoldRecord};
use super::repair_record::{REPAIR_ANNOTATION, RepairRecord};
use super::run_record::{RUN_ANNOTATION, RunRecord};
use super::silence_record::{SILENCES_ANNOTATION, Silence, SilenceRecord};
use super::stored::Stored;
use crate::api::{ConditionStatus, RepairRequest, is_reserved, reason};
use crate::text::Text;
use crate::time::Timestamp;

/// The field managers of the two roles. Nodes store them, so they can never change.
pub const AGENT: &str = "nodepulse-agent";
pub const CONTROLLER: &str = "nodepulse-controller";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeSnapshot {
    pub name: Text,
    pub uid: String,
    pub resource_version: String,
    /// Seconds since the epoch, by the server's clock.
    pub created: i64,
    /// Whether it has a deletionTimestamp, and exists only until its finalizers are gone.
    pub is_deleting: bool,
    pub finalizers: Vec<Text>,
    /// Labels, annotations and resources are in the order of their keys.
    pub labels: Vec<(Text, Text)>,
    /// Without the records of conditions and actions. Long values are cut short.
    pub annotations: Vec<(Text, Text)>,
    /// How many bytes were cut from those values.
    pub annotation_bytes_cut: usize,
    /// The extended resources of its capacity.
    pub resources: Vec<(Text, Text)>,
    pub taints: Vec<Taint>,
    /// `None` if it is schedulable.
    pub cordoned_by: Option<Author>,
    /// As the kubelet reports it.
    pub boot_id: Option<String>,
    pub conditions: Vec<Condition>,
    pub condition_annotation: Stored<ConditionRecord>,
    pub action_annotation: Stored<ActionRecord>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Taint {
    pub key: String,
    pub value: String,
    pub effect: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_added: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Condition {
    pub type_: Text,
    pub status: ConditionStatus,
    pub reason: Text,
    pub message: Text,
    pub heartbeat: Option<Timestamp>,
    pub transition: Option<Timestamp>,
    pub author: Author,
}

/// Who wrote a condition or a cordon, according to the server's `managedFields`. This is a check on nodepulse's own
/// annotations, which anyone may have edited.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Author {
    /// nodepulse wrote the cordon, or at least a part of the condition.
    Nodepulse,
    Other,
    /// `managedFields` does not say who wrote it.
    Unrecorded,
}

impl Condition {
    pub fn is_stale(&self) -> bool {
        self.is_unknown_for(reason::HEARTBEAT_STALE)
    }

    pub fn is_unknown_for(&self, reason: &str) -> bool {
        self.status == ConditionStatus::Unknown && *self.reason == *reason
    }

    /// A copy of this condition that turns Unknown at `now`. Its heartbeat time stays, since nothing was evaluated.
    pub fn unknown(&self, reason: &str, message: &str, now: Timestamp) -> Self {
        let transition = if self.status == ConditionStatus::Unknown { self.transition } else { Some(now) };
        Self {
            status: ConditionStatus::Unknown,
            reason: reason.into(),
            message: message.into(),
            transition,
            ..self.clone()
        }
    }
}

fn value_of<'a>(pairs: &'a [(Text, Text)], key: &str) -> Option<&'a str> {
    pairs.iter().find(|(found, _)| **found == *key).map(|(_, value)| &**value)
}

impl NodeSnapshot {
    pub fn label(&self, key: &str) -> Option<&str> {
        value_of(&self.labels, key)
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        value_of(&self.annotations, key)
    }

    pub fn resource(&self, name: &str) -> Option<&str> {
        value_of(&self.resources, name)
    }

    /// Whether `later` differs only in heartbeats and messages. Most versions of a Node do.
    pub fn differs_only_by_heartbeat(&self, later: &Self) -> bool {
        let Self {
            name: _,
            created: _,
            resource_version: _,
            annotation_bytes_cut: _,
            uid,
            is_deleting,
            finalizers,
            labels,
            annotations,
            resources,
            taints,
            cordoned_by,
            boot_id,
            conditions,
            condition_annotation,
            action_annotation,
        } = self;
        let is_same = |(a, b): (&Condition, &Condition)| {
            (&a.type_, a.status, &a.reason, a.transition, a.author)
                == (&b.type_, b.status, &b.reason, b.transition, b.author)
        };
        (uid, labels, annotations, resources) == (&later.uid, &later.labels, &later.annotations, &later.resources)
            && (is_deleting, finalizers) == (&later.is_deleting, &later.finalizers)
            && (taints, cordoned_by, boot_id) == (&later.taints, &later.cordoned_by, &later.boot_id)
            && (condition_annotation, action_annotation) == (&later.condition_annotation, &later.action_annotation)
            && conditions.len() == later.conditions.len()
            && conditions.iter().zip(&later.conditions).all(is_same)
    }

    /// Whether `later` differs only in heartbeat times, with every message the same.
    pub fn says_the_same_as(&self, later: &Self) -> bool {
        let same_text = |(a, b): (&Condition, &Condition)| a.message == b.message;
        self.differs_only_by_heartbeat(later) && self.conditions.iter().zip(&later.conditions).all(same_text)
    }

    /// The size of all annotations, as the API server counts it against its limit of 256 KiB.
    pub fn annotation_bytes(&self) -> usize {
        let records = [self.condition_annotation.text(), self.action_annotation.text()];
        let others: usize = self.annotations.iter().map(|(key, value)| key.len() + value.len()).sum();
        others + self.annotation_bytes_cut + records.iter().flatten().map(String::len).sum::<usize>()
    }

    pub fn is_ready(&self) -> bool {
        self.condition("Ready").is_some_and(|ready| ready.status == ConditionStatus::True)
    }

    /// Whether nothing is heard of its kubelet. One that says it is not Ready may still run Pods, and stop them.
    pub fn is_unreachable(&self) -> bool {
        self.condition("Ready").is_none_or(|ready| ready.status == ConditionStatus::Unknown)
    }

    pub fn has_finalizer(&self, name: &str) -> bool {
        self.finalizers.iter().any(|found| **found == *name)
    }

    pub fn condition(&self, type_: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| *condition.type_ == *type_)
    }

    pub fn set_condition(&mut self, condition: Condition) {
        match self.conditions.iter_mut().find(|found| found.type_ == condition.type_) {
            Some(found) => *found = condition,
            None => self.conditions.push(condition),
        }
    }

    /// The agent's record; empty if it is absent or unreadable.
    pub fn condition_record(&self) -> &ConditionRecord {
        static EMPTY: LazyLock<ConditionRecord> = LazyLock::new(ConditionRecord::default);
        if let Stored::Valid(record) = &self.condition_annotation { record } else { &EMPTY }
    }

    /// A record with no policies, for this Node in the boot that the kernel knows as `boot_id`.
    pub fn new_condition_record(&self, boot_id: &str) -> ConditionRecord {
        ConditionRecord {
            node_uid: self.uid.clone(),
            boot_id: boot_id.to_owned(),
            kubelet_boot_id: self.boot_id.clone().filter(|reported| reported != boot_id),
            ..ConditionRecord::default()
        }
    }

    /// The controller's record; empty if it is absent or unreadable.
    pub fn action_record(&self) -> &ActionRecord {
        static EMPTY: LazyLock<ActionRecord> = LazyLock::new(ActionRecord::default);
        if let Stored::Valid(record) = &self.action_annotation { record } else { &EMPTY }
    }

    /// What the agent says about repairs, unless that is absent, unreadable or about another Node.
    pub fn repair_record(&self) -> Option<RepairRecord> {
        let Stored::<RepairRecord>::Valid(record) = Stored::parse(self.annotation(REPAIR_ANNOTATION)) else {
            return None;
        };
        (record.node_uid == self.uid).then(|| Arc::unwrap_or_clone(record))
    }

    pub fn is_held(&self) -> bool {
        self.annotation(HOLD_ANNOTATION).is_some()
    }

    pub fn hold(&self) -> Option<HoldRecord> {
        match Stored::parse(self.annotation(HOLD_ANNOTATION)) {
            Stored::Absent => None,
            Stored::Valid(record) => Some(Arc::unwrap_or_clone(record)),
            Stored::Unreadable | Stored::Newer => Some(HoldRecord {
                reason: format!("it has the annotation {HOLD_ANNOTATION}, which cannot be read"),
                ..HoldRecord::default()
            }),
        }
    }

    /// What `nodepulse run` has asked for, unless that is unreadable or about another Node.
    pub fn run_record(&self) -> Option<RunRecord> {
        let Stored::<RunRecord>::Valid(record) = Stored::parse(self.annotation(RUN_ANNOTATION)) else { return None };
        (record.node_uid == self.uid).then(|| Arc::unwrap_or_clone(record))
    }

    pub fn request_for(&self, policy: &str, action: &str) -> Option<RepairRequest> {
        self.run_record().filter(|run| run.policy == policy && run.action == action).map(|run| run.request)
    }

    pub fn silence_annotation(&self) -> Stored<SilenceRecord> {
        Stored::parse(self.annotation(SILENCES_ANNOTATION))
    }

    /// None if the annotation is unreadable, or from a later release.
    pub fn silences(&self) -> Vec<Silence> {
        if let Stored::Valid(record) = self.silence_annotation() {
            Arc::unwrap_or_clone(record).silences
        } else {
            Vec::new()
        }
    }

    pub fn with_silences(&self, silences: Vec<Silence>) -> Self {
        self.with_annotation(SILENCES_ANNOTATION, SilenceRecord::text(silences).as_deref())
    }

    /// A copy without the silences that are over at `now`. `None` if none is.
    pub fn without_ended_silences(&self, now: Timestamp) -> Option<Self> {
        let (ended, lasting): (Vec<_>, Vec<_>) = self.silences().into_iter().partition(|silence| silence.until <= now);
        (!ended.is_empty()).then(|| self.with_silences(lasting))
    }

    /// A copy with this annotation set to `value`, or removed.
    pub fn with_annotation(&self, key: &str, value: Option<&str>) -> Self {
        let mut node = self.clone();
        node.annotations.retain(|(found, _)| **found != *key);
        if let Some(value) = value {
            let position = node.annotations.partition_point(|(found, _)| **found < *key);
            node.annotations.insert(position, (key.into(), value.into()));
        }
        node
    }

    /// Whether `condition` is nodepulse's own, so that it may be marked stale or removed.
    pub fn is_ours(&self, condition: &Condition) -> bool {
        match condition.author {
            Author::Nodepulse => !is_reserved(&condition.type_),
            Author::Other => false,
            Author::Unrecorded => self.condition_record().owner_of(&condition.type_).is_some(),
        }
    }

    /// Whether the agent's record was written for another Node, of which this one is a copy.
    pub fn record_is_inherited(&self) -> bool {
        matches!(&self.condition_annotation, Stored::Valid(record) if record.node_uid != self.uid)
    }

    /// Whether the agent's record was written before the node last booted, or for an earlier Node.
    pub fn record_is_outdated(&self) -> bool {
        let Stored::Valid(record) = &self.condition_annotation else { return false };
        let rebooted =
            |reported: &String| *reported != record.boot_id && Some(reported) != record.kubelet_boot_id.as_ref();
        self.record_is_inherited() || self.boot_id.as_ref().is_some_and(rebooted)
    }
}
