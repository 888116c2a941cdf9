//! The nodes that have yet to be planned under an edited policy, and the policies that wait for that.

use std::collections::{BTreeMap, BTreeSet, HashSet, VecDeque};

use crate::text::Text;

/// First in, first out, so that a policy waits only for the nodes that were queued by the time of its own edit. A tool
/// that edits another policy without a pause cannot hold it up for longer.
#[derive(Default)]
pub struct ReplanQueue {
    nodes: VecDeque<Text>,
    queued: HashSet<Text>,
    /// For each edited policy, how many nodes at the front of the queue it waits for.
    waiting: BTreeMap<String, usize>,
}

impl ReplanQueue {
    /// Notes that `policies` were created, edited or deleted, which may concern `nodes`.
    pub fn add<'a>(&mut self, policies: impl IntoIterator<Item = &'a String>, nodes: BTreeSet<Text>) {
        let concerns_any = !nodes.is_empty();
        self.nodes.extend(nodes.into_iter().filter(|node| self.queued.insert(Text::clone(node))));
        for policy in policies {
            let ahead = self.waiting.entry(policy.clone()).or_default();
            *ahead = if concerns_any { self.nodes.len() } else { *ahead };
        }
    }

    /// Takes up to `limit` nodes, which the caller must plan before any policy writes.
    pub fn take(&mut self, limit: usize) -> Vec<Text> {
        let taken: Vec<_> = self.nodes.drain(..limit.min(self.nodes.len())).collect();
        for node in &taken {
            self.queued.remove(node);
        }
        self.waiting.retain(|_, ahead| {
            *ahead = ahead.saturating_sub(taken.len());
            *ahead > 0
        });
        if self.nodes.is_empty() {
            *self = Self::default();
        }
        taken
    }

    /// Whether the policy may write nothing yet, because its budget counts are incomplete.
    pub fn holds(&self, policy: &str) -> bool {
        self.waiting.contains_key(policy)
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_policy_that_is_edited_without_a_pause_holds_up_only_itself() {
        let (mut queue, all) = (ReplanQueue::default(), || (0..100).map(|node| node.to_string().into()).collect());
        let [busy, other, idle] = ["busy", "other", "idle"].map(String::from);
        queue.add([&other], all());
        queue.add([&idle], BTreeSet::new());
        let mut planned = HashSet::new();
        for _ in 0..10 {
            assert!(queue.holds(&other));
            queue.add([&busy], all());
            planned.extend(queue.take(10));
            assert!(!queue.holds(&idle));
        }
        assert_eq!((planned.len(), queue.holds(&other), queue.holds(&busy)), (100, false, true));
    }
}
