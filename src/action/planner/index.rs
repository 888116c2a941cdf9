//! One policy's nodes that have anything to do with its actions, with queues of those that wait for a write.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::action::budget::{BudgetRequest, BudgetState};
use crate::action::node::Priority;
use crate::action::withheld::HeldState;
use crate::text::Text;

#[derive(Default)]
pub struct PolicyIndex {
    pub nodes: BTreeMap<Text, PolicyOnNode>,
    /// How many of the nodes count towards `haltAbove`.
    pub affected: u32,
    /// The nodes with an action that needs budget, by their request, and then the longest due first.
    starts: BTreeMap<BudgetRequest, BTreeSet<(Duration, Text)>>,
    /// The nodes with an edit that needs no budget, by its priority, and then in the order in which they came.
    edits: BTreeMap<Priority, BTreeSet<(u64, Text)>>,
    tickets_issued: u64,
    /// The budget as of the last report, or `None` if the nodes have changed since.
    pub reported_under: Option<BudgetState>,
}

/// Where one policy stands on one node.
#[derive(Debug, Default, PartialEq)]
pub struct PolicyOnNode {
    pub is_affected: bool,
    /// The edit that it wants without asking for budget.
    pub edit: Option<Priority>,
    /// In Observe mode it starts nothing, but it does release.
    pub observes: bool,
    /// Whether it stays out of the queues, because it is in backoff or delayed for a loop.
    pub may_not_write: bool,
    pub failure: Option<WriteFailure>,
    pub actions: Vec<ActionOnNode>,
    /// The edit's place in its queue.
    pub ticket: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub enum WriteFailure {
    Failed,
    /// With the server's words.
    Refused(Text),
    /// With the names of the other policies that loop on the node.
    Looping(Vec<String>),
}

/// One action that is applied or triggered on the node.
#[derive(Debug, PartialEq)]
pub struct ActionOnNode {
    /// Its position in the policy's spec.
    pub position: usize,
    pub is_applied: bool,
    pub has_removed_taint: bool,
    pub details: Box<[String]>,
    pub progress: Option<ActionProgress>,
    /// What held it back at its last Event, without numbers.
    pub announced: Option<HeldState>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ActionProgress {
    /// Held for a reason that lies with this node alone.
    Held(HeldState),
    /// It can start, with the budget checks' consent if it `needs_budget`.
    Due { request: BudgetRequest, due: Duration, needs_budget: bool },
    /// Its drain runs, unless `haltAbove` holds it.
    Draining,
}

/// The node that is next in line to start an action of a policy.
pub struct NextStart {
    pub due: Duration,
    pub node: Text,
    pub request: BudgetRequest,
}

impl PolicyOnNode {
    fn starts(&self) -> impl Iterator<Item = (BudgetRequest, Duration)> {
        self.actions.iter().filter(|_| !self.may_not_write && !self.observes).filter_map(|action| {
            match action.progress {
                Some(ActionProgress::Due { request, due, needs_budget: true }) => Some((request, due)),
                _ => None,
            }
        })
    }

    fn queued_edit(&self) -> Option<Priority> {
        self.edit.filter(|_| !self.may_not_write)
    }
}

impl PolicyIndex {
    /// Replaces the node's entry. The node keeps its place in a queue, and is not announced again for the same reason.
    pub fn set(&mut self, node: &Text, mut entry: Option<PolicyOnNode>) {
        let earlier = self.nodes.remove(node);
        if let Some(earlier) = &earlier {
            self.affected -= u32::from(earlier.is_affected);
            for (request, due) in earlier.starts() {
                dequeue(&mut self.starts, &request, &(due, Text::clone(node)));
            }
            if let Some(priority) = earlier.queued_edit() {
                dequeue(&mut self.edits, &priority, &(earlier.ticket, Text::clone(node)));
            }
        }
        if let Some(entry) = &mut entry {
            self.tickets_issued += 1;
            entry.ticket = match &earlier {
                Some(earlier) if earlier.queued_edit() == entry.queued_edit() => earlier.ticket,
                _ => self.tickets_issued,
            };
            for action in entry.actions.iter_mut().filter(|action| action.progress.is_some()) {
                let same =
                    earlier.iter().flat_map(|earlier| &earlier.actions).find(|same| same.position == action.position);
                action.announced = same.and_then(|same| same.announced);
            }
            self.affected += u32::from(entry.is_affected);
            for (request, due) in entry.starts() {
                self.starts.entry(request).or_default().insert((due, Text::clone(node)));
            }
            if let Some(priority) = entry.queued_edit() {
                self.edits.entry(priority).or_default().insert((entry.ticket, Text::clone(node)));
            }
        }
        if entry != earlier {
            self.reported_under = None;
        }
        self.nodes.extend(entry.map(|entry| (Text::clone(node), entry)));
    }

    pub fn has_starts(&self) -> bool {
        !self.starts.is_empty()
    }

    /// The longest due of the nodes that `budget` allows. A node that is busy with another write keeps its claim on a
    /// budget slot, so it is passed over only if there is room for both.
    pub fn next_start(&self, budget: &BudgetState, is_busy: &dyn Fn(&str) -> bool) -> Option<NextStart> {
        let allowed = self.starts.iter().filter(|(request, _)| budget.check(**request).is_none());
        let firsts = allowed.filter_map(|(request, queue)| {
            let mut left = budget.clone();
            let next = queue.iter().find(|(_, node)| {
                if !is_busy(node) {
                    return true;
                }
                left.pretend_to_grant(*request);
                !request.has_policy_slot && left.check(*request).is_some()
            });
            Some((next?, request))
        });
        let ((due, node), request) = firsts.min()?;
        Some(NextStart { due: *due, node: Text::clone(node), request: *request })
    }

    pub fn next_edit(&self, priority: Priority, is_busy: &dyn Fn(&str) -> bool) -> Option<&Text> {
        self.edits.get(&priority)?.iter().map(|(_, node)| node).find(|node| !is_busy(node))
    }
}

fn dequeue<K: Ord, T: Ord>(queues: &mut BTreeMap<K, BTreeSet<T>>, key: &K, item: &T) {
    if let Some(queue) = queues.get_mut(key) {
        queue.remove(item);
        if queue.is_empty() {
            queues.remove(key);
        }
    }
}
