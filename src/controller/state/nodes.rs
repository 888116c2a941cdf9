//! The latest known version of every Node, from lists, the watch and the answers to writes.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use crate::action::{NodeHistory, NodeState};
use crate::condition::stale::HeartbeatTimers;
use crate::policy::{Policies, Policy};
use crate::snapshot::{NodeSnapshot, is_older};
use crate::text::Text;

#[derive(Default)]
pub struct NodeCache {
    nodes: HashMap<Text, Box<CachedNode>>,
    /// Each Node's time of creation and its name.
    by_creation: BTreeSet<(i64, Text)>,
    has_listed: bool,
    /// Whether a list has shown an older version of a Node than was known, as it does after a restore of etcd.
    has_gone_back: bool,
}

#[derive(Default)]
pub struct CachedNode {
    pub node: NodeSnapshot,
    pub history: NodeHistory,
    pub timers: HeartbeatTimers,
    /// Whether a write has returned a version since the last list began, which that list may not have.
    written_since_list: bool,
    /// Whether the list that is being read has yet to show it.
    unlisted: bool,
}

/// Where a version of a Node comes from.
#[derive(Clone, Copy)]
pub enum NodeSource<'a> {
    List,
    Watch,
    /// The answer to a write that was made from this resourceVersion.
    Write(&'a str),
}

impl CachedNode {
    pub fn state(&self) -> NodeState<'_> {
        NodeState { node: &self.node, history: &self.history }
    }
}

fn creation_key(node: &NodeSnapshot) -> (i64, Text) {
    (node.created, Text::clone(&node.name))
}

impl NodeCache {
    pub fn get(&self, name: &str) -> Option<&CachedNode> {
        self.nodes.get(name).map(AsRef::as_ref)
    }

    pub fn iter(&self) -> impl Iterator<Item = &CachedNode> {
        self.nodes.values().map(AsRef::as_ref)
    }

    pub fn created_since(&self, time: i64) -> impl Iterator<Item = &CachedNode> {
        self.by_creation.range((time, Text::default())..).filter_map(|(_, name)| self.get(name))
    }

    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    pub fn has_listed(&self) -> bool {
        self.has_listed
    }

    pub fn begin_list(&mut self) {
        self.nodes.values_mut().for_each(|cached| (cached.unlisted, cached.written_since_list) = (true, false));
    }

    /// Returns the names of the Nodes that the list did not have.
    pub fn end_list(&mut self) -> Vec<Text> {
        self.has_listed = true;
        self.iter().filter(|cached| cached.unlisted).map(|cached| Text::clone(&cached.node.name)).collect()
    }

    /// Whether the lists since the last call have shown a restore of etcd.
    pub fn take_restore(&mut self) -> bool {
        std::mem::take(&mut self.has_gone_back)
    }

    /// Whether `node` is to replace the cached version.
    pub fn accepts(&mut self, node: &NodeSnapshot, source: NodeSource) -> bool {
        let Some(cached) = self.nodes.get_mut(&node.name) else {
            // The watch has seen the Node deleted while the write was under way.
            return !matches!(source, NodeSource::Write(_));
        };
        let is_later = !is_older(&node.resource_version, &cached.node.resource_version);
        match source {
            // A list is believed even if it is older, since etcd may have been restored from a snapshot.
            NodeSource::List => {
                cached.unlisted = false;
                self.has_gone_back |= !is_later && !cached.written_since_list;
                (is_later || !cached.written_since_list) && cached.node != *node
            }
            NodeSource::Watch => is_later,
            NodeSource::Write(base) => {
                let accepted = is_later || cached.node.resource_version == base;
                cached.written_since_list |= accepted;
                accepted
            }
        }
    }

    /// Stores `node`, and returns the version before it with the new entry.
    pub fn replace(
        &mut self,
        node: NodeSnapshot,
        policies: &Policies,
        now: Duration,
    ) -> (Option<NodeSnapshot>, &CachedNode) {
        let is_known = self.nodes.contains_key(&node.name);
        let cached = self.nodes.entry(Text::clone(&node.name)).or_default();
        let before = Some(std::mem::replace(&mut cached.node, node)).filter(|_| is_known);
        if before.as_ref().is_none_or(|before| before.created != cached.node.created) {
            before.as_ref().inspect(|before| _ = self.by_creation.remove(&creation_key(before)));
            self.by_creation.insert(creation_key(&cached.node));
        }
        cached.timers.observe(before.as_ref(), &cached.node, now);
        cached.history.observe(before.as_ref(), &cached.node, now);
        cached.history.follow_policies(policies, &cached.node, now);
        (before, cached)
    }

    pub fn set_history(&mut self, name: &str, history: impl FnOnce(&NodeSnapshot) -> NodeHistory) {
        if let Some(cached) = self.nodes.get_mut(name) {
            cached.history = history(&cached.node);
        }
    }

    pub fn remove(&mut self, name: &str) -> Option<NodeSnapshot> {
        self.nodes
            .remove(name)
            .map(|cached| cached.node)
            .inspect(|node| _ = self.by_creation.remove(&creation_key(node)))
    }

    /// Restarts the heartbeat timers of the `retimed` policies, and brings each node's history in line with the new specs.
    pub fn policies_changed(&mut self, policies: &Policies, retimed: &[&Policy], now: Duration) {
        for cached in self.nodes.values_mut() {
            for policy in retimed {
                cached.timers.restart(policy, now);
            }
            cached.history.follow_policies(policies, &cached.node, now);
        }
    }
}
