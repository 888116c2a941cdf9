//! The controller's cache of `NodeRepair` objects. Budgets, triggers and the action record all go by it.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use super::index::{DeletionLimit, RepairIndex};
use crate::api::{ActionSpec, AttemptResult, Phase, Repair, RepairReason, RepairStatus, RepairStep};
use crate::snapshot::{NodeSnapshot, is_older};
use crate::text::Text;
use crate::time::Timestamp;

/// As many repairs as one page of a list has. Simulations have short histories, and must try a catch-up too.
const LONGEST_HISTORY_TO_RELIST: usize = if cfg!(test) { 3 } else { 100 };

#[derive(Default)]
pub struct RepairCache {
    /// By the name of the node, and then the oldest first. A repair is here from the moment that its creation is sent.
    #[expect(clippy::vec_box, reason = "lists of such large items leave holes in the heap as they grow")]
    by_node: BTreeMap<Text, Vec<Box<CachedRepair>>>,
    /// For each policy: when one of its repairs last began to evict, and the name of that repair.
    last_eviction: BTreeMap<String, (Duration, String)>,
    /// For each policy: when a repair that notices alone started has last succeeded.
    last_planned_success: BTreeMap<String, Timestamp>,
    /// The repairs that a write has shown to be deleted, and the watch not yet. One that lags would bring them back. Each
    /// name comes with whether a list was being read, which may still have the repair.
    deleted: BTreeMap<String, bool>,
    last_stored_eviction: BTreeMap<String, Timestamp>,
    index: RepairIndex,
    /// Each list of steps that a repair here has, once.
    step_lists: Vec<Arc<[RepairStep]>>,
    /// Of the repairs that the list under way has had so far.
    listed_names: HashSet<String>,
    has_listed: bool,
    /// Whether it may be wrong in a way that the watch cannot put right, but only a list.
    is_in_doubt: bool,
}

struct CachedRepair {
    repair: Repair,
    /// When one of its steps, other than a drain, was last seen to end. One that was cancelled or never began does not count.
    step_ended: Option<Duration>,
    /// Whether a write returned this version while a list was being read, which may not have it.
    is_newer_than_list: bool,
}

/// Where a version of a repair comes from.
#[derive(Clone, Copy, PartialEq)]
pub enum RepairSource {
    List,
    Watch,
    Write { during_list: bool },
}

impl RepairCache {
    pub fn has_listed(&self) -> bool {
        self.has_listed
    }

    /// The repairs of every Node that has had this name, the oldest first.
    pub fn of_node(&self, name: &str) -> impl DoubleEndedIterator<Item = &Repair> {
        self.by_node.get(name).into_iter().flatten().map(|cached| &cached.repair)
    }

    pub fn get(&self, node: &str, name: &str) -> Option<&Repair> {
        self.of_node(node).find(|repair| repair.name == name)
    }

    /// The repairs under this node's name that run, or have failed and keep their node.
    pub fn active(&self, node: &str) -> impl Iterator<Item = &Repair> {
        self.of_node(node).filter(|repair| repair.status.is_active())
    }

    /// Those of them that hold a budget slot.
    pub fn with_slot(&self, node: &str) -> impl Iterator<Item = &Repair> {
        self.active(node).filter(|repair| !repair.is_startup_test())
    }

    pub fn last_step_ended(&self, node: &NodeSnapshot, policy: &str, action: &str) -> Option<Duration> {
        let own = self.by_node.get(&node.name)?.iter().filter(|cached| cached.repair.is_of(policy, action));
        own.filter(|cached| cached.repair.spec.node_uid == node.uid).filter_map(|cached| cached.step_ended).max()
    }

    pub fn last_eviction(&self, policy: &str) -> Option<&(Duration, String)> {
        self.last_eviction.get(policy)
    }

    pub fn last_planned_success(&self, policy: &str) -> Option<Timestamp> {
        self.last_planned_success.get(policy).copied()
    }

    /// When one of the policy's repairs last began to evict, by the clock of the leader that ordered it.
    pub fn last_stored_eviction(&self, policy: &str) -> Option<Timestamp> {
        self.last_stored_eviction.get(policy).copied()
    }

    /// `Some` if the action may delete no further Node.
    pub fn deletion_limit(&self, policy: &str, action: &ActionSpec, now: Timestamp) -> Option<DeletionLimit> {
        self.index.deletion_limit(policy, action, now)
    }

    /// Whether the repair counts against the limit on deletions already, perhaps by a write that is not confirmed.
    pub fn is_set_to_delete(&self, repair: &Repair) -> bool {
        self.index.is_set_to_delete(repair)
    }

    /// Whether a repair other than `asking` has taken the node as its replacement.
    pub fn is_taken_as_replacement(&self, node: &NodeSnapshot, asking: &Repair) -> bool {
        self.index.is_taken_as_replacement(node, asking)
    }

    /// Counts what a write of `after` takes from limits that other repairs share. The leader calls this as it sends the
    /// write, which may land at any time until the repair has another version.
    pub fn count_unconfirmed(&mut self, before: &RepairStatus, after: &Repair, now: Duration) {
        if after.status.has_evicted() && !before.has_evicted() {
            self.begins_to_evict(after, now);
        }
        self.index.add_unconfirmed(after);
    }

    fn begins_to_evict(&mut self, repair: &Repair, now: Duration) {
        self.last_eviction.insert(repair.spec.policy_name.clone(), (now, repair.name.clone()));
    }

    /// Stores `repair` unless a later version is known, or its deletion.
    pub fn store(&mut self, mut repair: Repair, source: RepairSource, now: Duration) {
        if self.deleted.contains_key(&repair.name) {
            return;
        }
        let mut of_node = self.by_node.get(repair.spec.node_name.as_str()).into_iter().flatten();
        let known = of_node.find(|cached| cached.repair.name == repair.name);
        // A list is believed even if it is older, since etcd may have been restored from a snapshot.
        if known.is_some_and(|known| {
            is_older(&repair.resource_version, &known.repair.resource_version)
                && (source != RepairSource::List || known.is_newer_than_list)
        }) {
            return;
        }
        let ended_steps = |status: &RepairStatus| {
            let was_made =
                |result| matches!(result, AttemptResult::Completed | AttemptResult::Failed | AttemptResult::TimedOut);
            status.attempts.iter().filter(|attempt| attempt.is_cure() && attempt.result.is_some_and(was_made)).count()
        };
        let earlier = known.map(|known| &known.repair.status);
        // A repair that ended before this controller began to watch says nothing of the transitions since.
        let is_from_before = !self.has_listed && !repair.status.is_active();
        let has_ended_a_step = !is_from_before && ended_steps(&repair.status) > earlier.map_or(0, ended_steps);
        let step_ended = if has_ended_a_step { Some(now) } else { known.and_then(|known| known.step_ended) };
        let begins_to_evict = repair.status.has_evicted() && !earlier.is_some_and(RepairStatus::has_evicted);
        self.index.replace(known.map(|known| &known.repair), Some(&repair));
        if begins_to_evict && repair.status.is_active() {
            self.begins_to_evict(&repair, now);
        }
        let is_rollout = repair.status.planned && !repair.is_startup_test();
        let Repair { spec, status, .. } = &repair;
        let first_eviction = status.attempts.iter().find(|attempt| attempt.kind.evicts()).map(|it| it.start_time);
        let planned_success = status.completion_time.filter(|_| is_rollout && status.phase == Phase::Succeeded);
        for (latest, time) in
            [(&mut self.last_stored_eviction, first_eviction), (&mut self.last_planned_success, planned_success)]
        {
            if let Some(time) = time.filter(|time| latest.get(&spec.policy_name) < Some(time)) {
                latest.insert(spec.policy_name.clone(), time);
            }
        }
        self.shrink(&mut repair);
        let list = self.by_node.entry(repair.spec.node_name.as_str().into()).or_default();
        list.retain(|cached| cached.repair.name != repair.name);
        let position = list.partition_point(|cached| cached.repair.order() <= repair.order());
        let is_newer_than_list = source == RepairSource::Write { during_list: true };
        list.insert(position, Box::new(CachedRepair { repair, step_ended, is_newer_than_list }));
    }

    /// A fleet that is patched every week has tens of thousands of ended repairs. Those of one node share their spec, and
    /// all share the same few lists of steps.
    fn shrink(&mut self, repair: &mut Repair) {
        let spec = Arc::make_mut(&mut repair.spec);
        // Only the trigger of one that found its node healthy is compared with that of the next.
        if !repair.status.is_active() && repair.status.reason != RepairReason::NotSick {
            spec.trigger = Vec::new();
        }
        let same = self.of_node(&spec.node_name).find(|other| *other.spec == *spec).map(|it| Arc::clone(&it.spec));
        if let Some(shared) = same {
            repair.spec = shared;
            return;
        }
        for steps in [&mut spec.steps, &mut spec.verify, &mut spec.finally] {
            if let Some(shared) = self.step_lists.iter().find(|known| *known == steps) {
                *steps = Arc::clone(shared);
            } else {
                self.step_lists.retain(|known| Arc::strong_count(known) > 1);
                self.step_lists.push(Arc::clone(steps));
            }
        }
    }

    /// Replaces the cache with a complete list.
    pub fn replace(&mut self, listed: Vec<Repair>, now: Duration) {
        self.begin_list();
        for repair in listed {
            self.store_listed(repair, now);
        }
        self.end_list();
    }

    /// A list comes repair by repair, so that a long history is never held twice.
    pub fn begin_list(&mut self) {
        self.listed_names.clear();
        self.is_in_doubt = false;
        self.deleted.retain(|_, during_list| *during_list);
    }

    pub fn store_listed(&mut self, repair: Repair, now: Duration) {
        self.listed_names.insert(repair.name.clone());
        self.store(repair, RepairSource::List, now);
    }

    /// Drops the repairs that the list did not have. One whose creation is under way stays.
    pub fn end_list(&mut self) {
        let names = std::mem::take(&mut self.listed_names);
        self.deleted.retain(|name, during_list| std::mem::take(during_list) && names.contains(name));
        self.by_node.retain(|_, list| {
            list.retain_mut(|cached| {
                let stays = std::mem::take(&mut cached.is_newer_than_list)
                    || !cached.repair.is_stored()
                    || names.contains(&cached.repair.name);
                if !stays {
                    self.index.replace(Some(&cached.repair), None);
                }
                stays
            });
            !list.is_empty()
        });
        self.has_listed = true;
    }

    /// Removes a repair that the answer to a write shows to be deleted.
    pub fn remove_ahead_of_watch(&mut self, node: &str, name: &str, during_list: bool) {
        if self.get(node, name).is_some() {
            self.remove(node, name);
            self.deleted.insert(name.to_owned(), during_list);
        }
    }

    pub fn remove(&mut self, node: &str, name: &str) {
        self.deleted.remove(name);
        if let Some(list) = self.by_node.get_mut(node) {
            for cached in list.extract_if(.., |cached| cached.repair.name == name) {
                self.index.replace(Some(&cached.repair), None);
            }
            if list.is_empty() {
                self.by_node.remove(node);
            }
        }
    }

    /// Makes this replica list the repairs when it next becomes the leader, unless it has done so by then.
    pub fn doubt(&mut self) {
        self.is_in_doubt = true;
    }

    /// The repair that a new leader writes to, to see its watch catch up. It has ended, so nobody else writes to it.
    /// `None` if it must list instead, or there are so few that a list is as quick.
    pub fn marker(&self) -> Option<String> {
        // A deletion that the watch has not confirmed may have been a mistaken 404 from a server that was starting.
        if self.is_in_doubt || !self.deleted.is_empty() {
            return None;
        }
        let all = || self.by_node.values().flatten().map(|cached| &cached.repair);
        all().nth(LONGEST_HISTORY_TO_RELIST)?;
        all().rfind(|repair| !repair.status.is_active()).map(|repair| repair.name.clone())
    }

    /// The names of the nodes that have any repair.
    pub fn nodes(&self) -> impl Iterator<Item = &Text> {
        self.by_node.keys()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_leader_lists_a_short_history_and_one_that_is_in_doubt() {
        let ended = |number: usize| {
            let mut repair =
                Repair { name: format!("r{number:03}"), resource_version: "1".into(), ..Repair::default() };
            (repair.uid, repair.status.phase) = ("u".into(), Phase::Succeeded);
            repair
        };
        let mut cache = RepairCache::default();
        cache.replace((0..LONGEST_HISTORY_TO_RELIST).map(ended).collect(), Duration::ZERO);
        assert_eq!(cache.marker(), None);
        for spoil in [RepairCache::doubt, |cache: &mut RepairCache| cache.remove_ahead_of_watch("", "r000", false)] {
            cache.replace((0..LONGEST_HISTORY_TO_RELIST + 2).map(ended).collect(), Duration::ZERO);
            assert_eq!(cache.marker(), Some(ended(LONGEST_HISTORY_TO_RELIST + 1).name));
            spoil(&mut cache);
            assert_eq!(cache.marker(), None);
        }
    }

    #[test]
    fn a_deleted_repair_comes_back_only_with_a_later_list() {
        let mut repair =
            Repair { name: "r".into(), uid: "u".into(), resource_version: "1".into(), ..Repair::default() };
        Arc::make_mut(&mut repair.spec).node_name = "n".into();
        for during_list in [false, true] {
            let mut cache = RepairCache::default();
            cache.replace(vec![repair.clone()], Duration::ZERO);
            cache.remove_ahead_of_watch("n", "r", during_list);
            if during_list {
                cache.replace(vec![repair.clone()], Duration::ZERO);
            }
            cache.store(repair.clone(), RepairSource::Watch, Duration::ZERO);
            assert!(cache.get("n", "r").is_none(), "{during_list}");
            // As after a restore of etcd.
            cache.replace(vec![repair.clone()], Duration::ZERO);
            assert!(cache.get("n", "r").is_some() && cache.deleted.is_empty(), "{during_list}");
        }
    }
}
