//! Keeps track of the nodes whose conditions are due to be marked stale, or are orphaned.

use std::collections::BTreeSet;
use std::time::Duration;

use super::nodes::{CachedNode, NodeCache};
use crate::condition::orphans::without_orphans;
use crate::condition::ownership::owners;
use crate::condition::stale;
use crate::deadlines::Deadlines;
use crate::policy::Policies;
use crate::snapshot::{NodeSnapshot, Stored};
use crate::text::Text;

/// A live agent has this long to remove its own orphaned conditions.
const AGENT_FIRST: Duration = Duration::from_secs(2);
/// How many nodes are looked at in one go after a change of policies.
const BACKLOG_BATCH: usize = 100;

#[derive(Default)]
pub struct Sweeps {
    /// On the observed clock.
    stale: Deadlines,
    /// The monotonic time at which the agent's turn to remove a node's orphans ends.
    orphaned: Deadlines,
    /// The nodes that a changed policy may concern.
    backlog: BTreeSet<Text>,
    /// The policy cache may lag behind an agent's, which would make a new condition look orphaned. So an orphan is
    /// removed only after a list, begun after the agent's turn, has agreed with the cache. This is when the last such
    /// list began.
    policies_confirmed_at: Duration,
    /// When the latest list began, and whether it is still under way.
    policy_list: Option<(Duration, bool)>,
}

impl Sweeps {
    pub fn node_changed(
        &mut self,
        policies: &Policies,
        before: Option<&NodeSnapshot>,
        cached: &CachedNode,
        only_heartbeat: bool,
        monotonic: Duration,
    ) {
        let node = &cached.node;
        let owners = owners(policies, node);
        self.stale.set(&node.name, stale::next_mark(&owners, node, &cached.timers));
        if only_heartbeat {
            return;
        }
        // Other orphans than before get their own time, and their own list of policies.
        let has_same_orphans = before.is_some_and(|before| {
            before.condition_annotation == node.condition_annotation && before.conditions.len() == node.conditions.len()
        });
        let earlier = self.orphaned.get(&node.name).filter(|_| has_same_orphans);
        let has_orphans = without_orphans(policies, &owners, node).is_some();
        self.orphaned.set(&node.name, has_orphans.then(|| earlier.unwrap_or(monotonic + AGENT_FIRST)));
    }

    pub fn node_removed(&mut self, node: &Text) {
        self.stale.set(node, None);
        self.orphaned.set(node, None);
    }

    /// `types` are the condition types that the `changed` policies want or wanted.
    pub fn policies_changed(&mut self, changed: &BTreeSet<String>, types: &BTreeSet<String>, nodes: &NodeCache) {
        for CachedNode { node, .. } in nodes.iter() {
            if matches!(node.condition_annotation, Stored::Unreadable | Stored::Newer)
                || changed.iter().any(|policy| node.condition_record().policies.contains_key(policy.as_str()))
                || node.conditions.iter().any(|condition| types.contains(&*condition.type_))
            {
                self.node_removed(&node.name);
                self.backlog.insert(Text::clone(&node.name));
            }
        }
    }

    pub fn has_backlog(&self) -> bool {
        !self.backlog.is_empty()
    }

    pub fn work_off_backlog(&mut self, policies: &Policies, nodes: &NodeCache, monotonic: Duration) {
        for _ in 0..BACKLOG_BATCH {
            let Some(name) = self.backlog.pop_first() else { return };
            if let Some(cached) = nodes.get(&name) {
                self.node_changed(policies, None, cached, false, monotonic);
            }
        }
    }

    pub fn due_to_be_marked(&self, observed: Duration) -> impl Iterator<Item = &Text> {
        self.stale.due(observed)
    }

    pub fn with_confirmed_orphans(&self) -> impl Iterator<Item = &Text> {
        self.orphaned.due(self.policies_confirmed_at)
    }

    /// Whether to list the policies now, for the sake of orphans that wait for it.
    pub fn begins_policy_list(&mut self, monotonic: Duration) -> bool {
        let unconfirmed = self.orphaned.first_from(self.policies_confirmed_at + Duration::from_nanos(1));
        let begins = unconfirmed.is_some_and(|since| since <= monotonic)
            && self.policy_list.is_none_or(|(began, under_way)| !under_way && began + AGENT_FIRST <= monotonic);
        if begins {
            self.policy_list = Some((monotonic, true));
        }
        begins
    }

    pub fn policy_list_ended(&mut self, agrees_with_cache: bool) {
        if let Some((began, under_way)) = &mut self.policy_list {
            *under_way = false;
            if agrees_with_cache {
                self.policies_confirmed_at = *began;
            }
        }
    }
}
