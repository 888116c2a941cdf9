//! What repairs of different nodes share, indexed so that no decision reads the whole history.
//!
//! Every entry follows from one stored `NodeRepair`, so a new leader comes to the same counts.

use std::collections::{BTreeMap, BTreeSet};

use crate::api::{ActionSpec, AttemptResult, Phase, Repair, RepairAttempt, RepairReason, RepairStatus, StepKind};
use crate::snapshot::NodeSnapshot;
use crate::time::Timestamp;

/// Why an action may delete no further Node.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DeletionLimit {
    /// The rest of its limit is set aside for repairs that are on their way to a deletion, and may yet stop short of it.
    SetAside,
    Reached,
}

/// The text is `POLICY/ACTION`, or for a replacement the name of that Node.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum IndexEntry {
    SetToDelete(String),
    Deleted(String, Timestamp),
    Acknowledged(String, Timestamp),
    Replacement(String, Timestamp),
}

#[derive(Default)]
pub struct RepairIndex {
    /// Each with the name of its repair.
    entries: BTreeSet<(IndexEntry, String)>,
    /// By the name of the repair: those of its entries that come from writes which are not confirmed.
    unconfirmed: BTreeMap<String, Vec<IndexEntry>>,
}

/// The attempt that has deleted the Node, if that is gone. A remediator may do so long after its step has timed out.
pub fn deleting_attempt(status: &RepairStatus) -> Option<&RepairAttempt> {
    let attempt = status.attempts.iter().rfind(|attempt| attempt.kind.destroys() && attempt.may_have_run());
    attempt.filter(|_| status.outcome().1 != RepairReason::Verified)
}

fn action_key(policy: &str, action: &str) -> String {
    format!("{policy}/{action}")
}

fn entries_of(repair: &Repair) -> Vec<IndexEntry> {
    let (status, key) = (&repair.status, || action_key(&repair.spec.policy_name, &repair.spec.action_name));
    let deleted = deleting_attempt(status).and_then(|attempt| match (attempt.kind, attempt.result) {
        (StepKind::DeleteNode, Some(AttemptResult::Completed)) => attempt.end_time,
        _ => status.node_deletion_time,
    });
    // From the start of the drain on, or a whole fleet would be emptied for the sake of deletions that are then refused.
    let is_set_to_delete = status.last_step().is_some_and(|last| {
        status.outcome().0 == Phase::Running
            && (!last.is_cure() || last.result.is_none())
            && repair.cures_from(last.step).next().is_some_and(|step| step.delete_node.is_some())
    });
    let replacement = status.replacement.as_ref().zip(status.replacement_time.or(status.completion_time));
    let entries = [
        deleted.map(|time| IndexEntry::Deleted(key(), time)),
        (is_set_to_delete && deleted.is_none()).then(|| IndexEntry::SetToDelete(key())),
        // Whoever acknowledges another failure of one node has said nothing about deleting more.
        (status.acknowledged_time.filter(|_| status.at_deletion_limit || deleted.is_some()))
            .map(|time| IndexEntry::Acknowledged(key(), time)),
        replacement.map(|(node, time)| IndexEntry::Replacement(node.clone(), time)),
    ];
    entries.into_iter().flatten().collect()
}

impl RepairIndex {
    /// Follows one repair from a version to the next. `None` is a repair that does not exist.
    pub fn replace(&mut self, before: Option<&Repair>, after: Option<&Repair>) {
        if let Some(before) = before {
            let has_same_version = after.is_some_and(|after| after.resource_version == before.resource_version);
            let settled = if has_same_version { None } else { self.unconfirmed.remove(&before.name) };
            for entry in entries_of(before).into_iter().chain(settled.into_iter().flatten()) {
                self.entries.remove(&(entry, before.name.clone()));
            }
        }
        if let Some(after) = after {
            self.entries.extend(entries_of(after).into_iter().map(|entry| (entry, after.name.clone())));
        }
    }

    /// An acknowledgement lifts a limit, and so counts only once it is stored.
    pub fn add_unconfirmed(&mut self, after: &Repair) {
        for entry in entries_of(after).into_iter().filter(|entry| !matches!(entry, IndexEntry::Acknowledged(..))) {
            if self.entries.insert((entry.clone(), after.name.clone())) {
                self.unconfirmed.entry(after.name.clone()).or_default().push(entry);
            }
        }
    }

    /// The entries from `first` to `last`, both included, each with the name of its repair.
    fn between(&self, first: IndexEntry, last: IndexEntry) -> impl DoubleEndedIterator<Item = &(IndexEntry, String)> {
        self.entries.range((first, String::new())..(last, char::MAX.into()))
    }

    pub fn deletion_limit(&self, policy: &str, action: &ActionSpec, now: Timestamp) -> Option<DeletionLimit> {
        use IndexEntry::{Acknowledged, Deleted, SetToDelete};
        let spec = action.repair.as_ref()?;
        spec.steps.iter().find(|step| step.kind().is_some_and(StepKind::destroys))?;
        let key = || action_key(policy, &action.name);
        let mut since = now - spec.limit.within();
        if let Some((Acknowledged(_, time), _)) =
            self.between(Acknowledged(key(), since), Acknowledged(key(), Timestamp::MAX_UTC)).next_back()
        {
            since = *time;
        }
        let deleted = self.between(Deleted(key(), since), Deleted(key(), Timestamp::MAX_UTC));
        let mut repairs: BTreeSet<_> = deleted.map(|(_, repair)| repair).take(spec.limit.count()).collect();
        if repairs.len() >= spec.limit.count() {
            return Some(DeletionLimit::Reached);
        }
        repairs.extend(self.between(SetToDelete(key()), SetToDelete(key())).map(|(_, repair)| repair));
        (repairs.len() >= spec.limit.count()).then_some(DeletionLimit::SetAside)
    }

    pub fn is_set_to_delete(&self, repair: &Repair) -> bool {
        let key = action_key(&repair.spec.policy_name, &repair.spec.action_name);
        self.entries.contains(&(IndexEntry::SetToDelete(key), repair.name.clone()))
    }

    /// Some provisioners use a name again, so only what was noted since this Node joined is about it.
    pub fn is_taken_as_replacement(&self, node: &NodeSnapshot, asking: &Repair) -> bool {
        let at = |time| IndexEntry::Replacement(node.name.to_string(), time);
        let joined = Timestamp::from_timestamp(node.created, 0).unwrap_or_default();
        self.between(at(joined), at(Timestamp::MAX_UTC)).any(|(_, repair)| *repair != asking.name)
    }
}
