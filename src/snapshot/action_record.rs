//! The Node annotation in which the controller records what it did.
//!
//! The annotation `nodepulse.io/actions` is JSON, and says which policy did what, why and since when. This *record* is
//! written in the same patch as a taint, a cordon or a label. An extended resource needs a separate patch, so it is
//! recorded before it is added, and stays in the record until it has been removed.
//!
//! ```json
//! {"version": 1, "nodeUID": "…", "policies": {"storage": {"quarantine": {
//!   "since": "2026-03-01T10:00:00Z", "reason": "RootDiskProblem=True (RootDiskLow)",
//!   "effects": [{"kind": "Taint", "key": "status-taint.cluster-autoscaler.kubernetes.io/disk:NoSchedule"}]}}}}
//! ```
//!
//! | field of an action | holds |
//! |---|---|
//! | `types` | The types of the conditions that started it. |
//! | `message` | What the trigger's conditions said when the action started. Release 0.1 drops it. |
//! | `effects` | What nodepulse set and will remove. Each has `kind` (`Taint`, `Cordon`, `Label`, `Annotation`, `ExtendedResource`), `key` and `value`. |
//! | `skipped` | Effects that nodepulse would set, but that someone else has already set. |
//! | `lifted` | The taint or cordon that was removed by hand. |
//! | `cleared` | Whether the trigger has been false since the action started. Kept only after a removal by hand and for `release: Manual`. |
//! | `ack` | The value of `nodepulse.io/ack` when the action started. |
//! | `drain` | `state` (`Draining`, `TimedOut`, `Drained`) and `message`. |
//! | `repair` | The `name` of the latest `NodeRepair`, its `state` (`Active`, `Ended`, or `Cancelled` by a person), what it `awaits` from the agent, and `rebooting: true` if it was stopped during a reboot. Release 0.1 ignores it. |
//!
//! A second top-level field, `removedTaints`, is keyed by policy and action as `policies` is. It has the `key`, `time`,
//! `reason` and `bootID` of each start-up taint that was removed, and `whileRegistering: true` if Karpenter had yet to
//! register the node.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::effect::{Effect, possible_effects};
use super::stored::{RecordFormat, Stored};
use crate::api::AwaitedReport;

pub const ACTIONS_ANNOTATION: &str = "nodepulse.io/actions";
/// What to tell a person about a node whose record is [`Stored::Newer`].
pub const RECORD_IS_NEWER: &str = "its annotation nodepulse.io/actions is from a later release: upgrade nodepulse, or undo what it lists and delete it";

/// The content of the annotation `nodepulse.io/actions`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ActionRecord {
    /// It differs from the Node's own UID if the Node was created from a copy of another.
    #[serde(rename = "nodeUID")]
    pub node_uid: String,
    #[serde(rename = "policies", default, skip_serializing_if = "ByAction::is_empty")]
    pub applied: ByAction<AppliedAction>,
    #[serde(default, skip_serializing_if = "ByAction::is_empty")]
    pub removed_taints: ByAction<RemovedTaint>,
}

/// An action that has started on the node and has not been released.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AppliedAction {
    pub since: String,
    /// The conditions that started it, for a person.
    pub reason: String,
    /// Their types. Releases before 0.3 leave it out.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub types: Vec<String>,
    /// What those conditions said then. They may have cleared by the time that a person looks.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// What nodepulse set, and will remove on release.
    #[serde(skip_serializing_if = "Vec::is_empty", deserialize_with = "possible_effects")]
    pub effects: Vec<Effect>,
    /// What the action would set, but someone else already has. It stays on release.
    #[serde(rename = "skipped", skip_serializing_if = "Vec::is_empty", deserialize_with = "possible_effects")]
    pub set_by_others: Vec<Effect>,
    /// The taint or cordon that a person removed. It is not put back during this fault.
    #[serde(rename = "lifted", skip_serializing_if = "Vec::is_empty", deserialize_with = "possible_effects")]
    pub removed_by_hand: Vec<Effect>,
    /// Whether the trigger has been false since the start. If it turns true again, that is a new fault: what was
    /// removed by hand is put back, and a manual release needs a new acknowledgement.
    #[serde(rename = "cleared", skip_serializing_if = "std::ops::Not::not")]
    pub trigger_cleared: bool,
    /// The value of the Node's ack annotation at the start. Any other value acknowledges this fault.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ack: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drain: Option<DrainProgress>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repair: Option<RepairLink>,
}

/// The latest repair of an action on the node. The `NodeRepair` decides, and this follows it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RepairLink {
    pub name: String,
    pub state: RepairLinkState,
    /// Whether the repair was stopped in the middle of a reboot, and so keeps its budget slot until the node is back.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub rebooting: bool,
    /// The repair's `status.awaits`. Every agent watches its Node, and only some watch its repairs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub awaits: Option<AwaitedReport>,
    /// The number of the latest attempt in which a Pod has completed a cure. The agent then starts its probes afresh.
    #[serde(rename = "curedByPod", default, skip_serializing_if = "Option::is_none")]
    pub cured_by_pod: Option<usize>,
    /// The time of the request of `nodepulse run` that the repair carries out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum RepairLinkState {
    /// It runs, or has failed and waits for a person.
    Active,
    /// What is left of its effects waits for the action's release.
    Ended,
    /// A person stopped it. No other starts until the trigger has cleared, or the node is acknowledged.
    Cancelled,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DrainProgress {
    pub state: DrainState,
    /// The Pods that block the drain or were left on the node, for a person. Empty if there are none.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum DrainState {
    #[default]
    Draining,
    TimedOut,
    Drained,
}

/// A start-up taint that `removeTaint` removed. One with the same key that appears later in this boot is someone else's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RemovedTaint {
    pub key: String,
    pub time: String,
    pub reason: String,
    #[serde(rename = "bootID", default, skip_serializing_if = "Option::is_none")]
    pub boot_id: Option<String>,
    /// Whether Karpenter was still registering the node, and so may put the taint back.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub while_registering: bool,
}

/// A map by policy name and then by action name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ByAction<T>(BTreeMap<String, BTreeMap<String, T>>);

impl<T> Default for ByAction<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T> ByAction<T> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Each item with the names of its policy and its action.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str, &T)> {
        self.0.iter().flat_map(|(policy, actions)| {
            actions.iter().map(move |(action, item)| (policy.as_str(), action.as_str(), item))
        })
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.0.values().flat_map(BTreeMap::values)
    }

    pub fn get(&self, policy: &str, action: &str) -> Option<&T> {
        self.0.get(policy)?.get(action)
    }

    pub fn insert(&mut self, policy: &str, action: &str, item: T) {
        self.0.entry(policy.to_owned()).or_default().insert(action.to_owned(), item);
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&str, &str, &mut T) -> bool) {
        self.0.retain(|policy, actions| {
            actions.retain(|action, item| keep(policy, action, item));
            !actions.is_empty()
        });
    }

    /// The items of one policy, by action name.
    pub fn of_policy(&self, policy: &str) -> Option<&BTreeMap<String, T>> {
        self.0.get(policy)
    }

    pub fn policies(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// Replaces the items of each policy that `is_chosen` with those that `other` has for it.
    pub fn restore(&mut self, other: &Self, is_chosen: impl Fn(&str) -> bool)
    where
        T: Clone,
    {
        self.0.retain(|policy, _| !is_chosen(policy));
        self.0.extend(
            other
                .0
                .iter()
                .filter(|(policy, _)| is_chosen(policy))
                .map(|(policy, items)| (policy.clone(), items.clone())),
        );
    }

    pub fn for_each_mut(&mut self, mut edit: impl FnMut(&str, &str, &mut T)) {
        self.retain(|policy, action, item| {
            edit(policy, action, item);
            true
        });
    }
}

impl AppliedAction {
    /// What the action wants on the node, whoever set it.
    pub fn wanted(&self) -> impl Iterator<Item = &Effect> {
        self.effects.iter().chain(&self.set_by_others)
    }

    /// Whether it taints, cordons or repairs the node, and so takes a budget slot.
    pub fn disrupts(&self) -> bool {
        self.wanted().any(Effect::disrupts) || self.is_repairing()
    }

    /// Whether its repair is active, or has left the node in a reboot.
    pub fn is_repairing(&self) -> bool {
        self.repair.as_ref().is_some_and(|link| link.state == RepairLinkState::Active || link.rebooting)
    }

    /// Whether nothing is left of it but the note that a person cancelled its repair.
    pub fn is_only_a_reminder(&self) -> bool {
        self.repair.is_some() && !self.is_repairing() && self.wanted().next().is_none()
    }

    /// Whether it drains the node. A drain ends when a person uncordons the node.
    pub fn drains(&self) -> bool {
        self.drain.is_some() && self.wanted().any(|effect| *effect == Effect::Cordon)
    }

    /// Whether it removes running Pods, by a drain or by a `NoExecute` taint.
    pub fn evicts(&self) -> bool {
        self.drains() || self.wanted().any(Effect::evicts)
    }

    /// The effects that it wants and `earlier` did not.
    pub fn wanted_beyond<'a>(&'a self, earlier: Option<&'a Self>) -> impl Iterator<Item = &'a Effect> {
        self.wanted()
            .filter(move |effect| !earlier.into_iter().flat_map(Self::wanted).any(|old| old.sets_same_field(effect)))
    }

    /// Whether it evicts in a way that `earlier` did not. A repair's evictions are counted from its `NodeRepair`.
    pub fn evicts_beyond(&self, earlier: Option<&Self>) -> bool {
        (self.drains() && self.repair.is_none() && !earlier.is_some_and(Self::drains))
            || self.wanted_beyond(earlier).any(Effect::evicts)
    }
}

impl ActionRecord {
    /// What the node's repair waits to hear from its agent.
    pub fn awaited_report(&self) -> Option<AwaitedReport> {
        self.applied.values().find_map(|applied| applied.repair.as_ref()?.awaits)
    }

    /// Everything that nodepulse has set on the node.
    pub fn owned_effects(&self) -> impl Iterator<Item = &Effect> {
        self.applied.values().flat_map(|applied| &applied.effects)
    }

    /// The policies that have anything in the record. One may come twice.
    pub fn policies(&self) -> impl Iterator<Item = &str> {
        self.applied.policies().chain(self.removed_taints.policies())
    }

    /// The policies that evict under this record and did not under `earlier`.
    pub fn new_evictions<'a>(&'a self, earlier: &'a Self) -> impl Iterator<Item = &'a str> {
        self.applied
            .iter()
            .filter(move |(policy, action, applied)| applied.evicts_beyond(earlier.applied.get(policy, action)))
            .map(|(policy, ..)| policy)
    }

    /// An empty record is stored by removing the annotation.
    pub fn stored(self) -> Stored<Self> {
        if self.applied.is_empty() && self.removed_taints.is_empty() {
            Stored::Absent
        } else {
            Stored::Valid(Arc::new(self))
        }
    }
}

impl RecordFormat for ActionRecord {
    const VERSION: u32 = 1;
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Stored on users' Nodes: every later release must read this text.
    const VERSION_1: &str = concat!(
        r#"{"version":1,"nodeUID":"u","policies":{"storage":{"quarantine":{"since":"2026-01-01T00:00:00Z","#,
        r#""reason":"C=True (R)","effects":[{"kind":"Cordon"},{"kind":"Label","key":"a","value":"b"},"#,
        r#"{"kind":"ExtendedResource","key":"x.io/a","value":"1"}],"skipped":[{"kind":"Annotation","key":"a"}],"#,
        r#""lifted":[{"kind":"Taint","key":"t:NoSchedule"}],"cleared":true,"ack":"1","#,
        r#""drain":{"state":"TimedOut","message":"m"}}}},"#,
        r#""removedTaints":{"cni":{"open":{"key":"k","time":"2026-01-01T00:00:00Z","reason":"D=True (R)","bootID":"b"}}}}"#,
    );

    /// Release 0.1 neither writes nor reads `repair`.
    const WITH_REPAIR: &str = concat!(
        r#"{"version":1,"nodeUID":"u","policies":{"p":{"a":{"since":"2026-01-01T00:00:00Z","reason":"C=True (R)","#,
        r#""repair":{"name":"n-a-x7k2b","state":"Cancelled","rebooting":true}}}}}"#,
    );

    #[test]
    fn version_1_round_trips() {
        for text in [VERSION_1, WITH_REPAIR] {
            assert_eq!(Stored::<ActionRecord>::parse(Some(text)).text().as_deref(), Some(text));
        }
    }
}
