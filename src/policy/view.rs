//! The part of a Node that decisions look at. A decision returns an edited copy, and `node` sends the difference.

use std::sync::LazyLock;

use super::record::{Record, Stored};
use super::{Text, Timestamp, reason};
use crate::api::{Status, is_reserved};

/// The field managers of the two roles. Nodes store them, so they can never change.
pub const AGENT: &str = "nodepulse-agent";
pub const CONTROLLER: &str = "nodepulse-controller";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeView {
    pub name: Text,
    pub uid: String,
    pub resource_version: String,
    pub labels: Vec<(Text, Text)>,
    /// As the kubelet reports it.
    pub boot_id: Option<String>,
    pub conditions: Vec<Condition>,
    pub record: Stored<Record>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Condition {
    pub type_: Text,
    pub status: Status,
    pub reason: Text,
    pub message: Text,
    pub heartbeat: Option<Timestamp>,
    pub transition: Option<Timestamp>,
    pub author: Author,
}

/// Who wrote a condition, by the server's `managedFields`. It checks the record, which anyone may have edited.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Author {
    /// The agent wrote at least a part of it.
    Agent,
    Other,
    Unrecorded,
}

impl Condition {
    pub fn is_stale(&self) -> bool {
        self.is_unknown_for(reason::HEARTBEAT_STALE)
    }

    pub fn is_unknown_for(&self, reason: &str) -> bool {
        self.status == Status::Unknown && *self.reason == *reason
    }

    /// This condition turned Unknown at `now`. Its heartbeat stays, since nothing was evaluated.
    pub fn unknown(&self, reason: &str, message: &str, now: Timestamp) -> Self {
        let transition = if self.status == Status::Unknown { self.transition } else { Some(now) };
        Self { status: Status::Unknown, reason: reason.into(), message: message.into(), transition, ..self.clone() }
    }
}

impl NodeView {
    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.iter().find(|(found, _)| **found == *key).map(|(_, value)| &**value)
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
    pub fn record(&self) -> &Record {
        static EMPTY: LazyLock<Record> = LazyLock::new(Record::default);
        if let Stored::Valid(record) = &self.record { record } else { &EMPTY }
    }

    /// Whether nodepulse may mark or remove `condition`.
    pub fn is_ours(&self, condition: &Condition) -> bool {
        match condition.author {
            Author::Agent => !is_reserved(&condition.type_),
            Author::Other => false,
            Author::Unrecorded => self.record().owner_of(&condition.type_).is_some(),
        }
    }

    /// Whether the record came with a copy of an earlier Node.
    pub fn record_is_inherited(&self) -> bool {
        matches!(&self.record, Stored::Valid(record) if record.node_uid != self.uid)
    }

    /// Whether the agent's last word is from before the node last booted, or from an earlier Node.
    pub fn record_is_outdated(&self) -> bool {
        let Stored::Valid(record) = &self.record else { return false };
        let rebooted =
            |reported: &String| *reported != record.boot_id && Some(reported) != record.kubelet_boot_id.as_ref();
        self.record_is_inherited() || self.boot_id.as_ref().is_some_and(rebooted)
    }
}
