//! Which nodes' repairs are to be decided on, and in which order. A repair that waits costs nothing until it is due.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};
use std::time::Duration;

use crate::action::repair::RepairCache;
use crate::deadlines::Deadlines;
use crate::text::Text;

/// How many nodes are decided on in one go, before the controller looks at its watches again.
const BATCH: usize = 16;
/// How often ended repairs are looked at, to delete the expired ones.
const SWEEP_EVERY: Duration = Duration::from_secs(3600);
/// Each repair that waits for a replacement looks at all new Nodes, so a wave of those wakes it only this often.
const REPLACEMENTS_EVERY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct RepairQueue {
    /// The nodes to decide on now. They take turns by name, and this one had the last.
    marked: BTreeSet<Text>,
    last_turn: Text,
    /// The nodes of a sweep, which come after all others.
    swept: Vec<Text>,
    sweep_at: Duration,
    /// On the observed clock, and on the monotonic one.
    deadlines: Deadlines,
    retries: Deadlines,
    /// The nodes with a write for which there was no room: of an active repair, and of one that has ended.
    waiting_for_room: [BTreeSet<Text>; 2],
    /// By deleted node: the time from which a Node that has joined could replace it.
    awaiting_replacement: BTreeMap<Text, i64>,
    /// The latest time of creation among the Nodes that have changed since those were last marked.
    newest_changed: Option<i64>,
    replacements_at: Duration,
}

impl RepairQueue {
    pub fn has_work(&self) -> bool {
        !self.marked.is_empty() || !self.swept.is_empty()
    }

    pub fn is_behind(&self) -> bool {
        !self.marked.is_empty() || !self.waiting_for_room[0].is_empty()
    }

    pub fn mark(&mut self, node: &Text) {
        self.marked.insert(Text::clone(node));
    }

    pub fn mark_at(&mut self, node: &Text, monotonic: Duration) {
        self.retries.set(node, Some(self.retries.get(node).map_or(monotonic, |earlier| earlier.min(monotonic))));
    }

    /// Drops all that is queued. Every node that has a repair is decided on next time, the active ones first.
    pub fn start_over(&mut self) {
        (self.marked, self.swept, self.sweep_at) = Default::default();
        self.waiting_for_room = Default::default();
    }

    /// Call it before the node's repairs are decided on, each of which then says what it waits for.
    pub fn forget(&mut self, node: &Text) {
        self.deadlines.set(node, None);
        self.retries.set(node, None);
        self.awaiting_replacement.remove(node);
    }

    pub fn depend(&mut self, node: &Text, deadline: Option<Duration>, on_nodes_since: Option<i64>) {
        self.deadlines.set(node, self.deadlines.get(node).into_iter().chain(deadline).min());
        if let Some(since) = on_nodes_since {
            let earliest = self.awaiting_replacement.entry(Text::clone(node)).or_insert(since);
            *earliest = since.min(*earliest);
        }
    }

    pub fn possible_replacement_changed(&mut self, created: i64) {
        self.newest_changed = self.newest_changed.max(Some(created));
    }

    pub fn wait_for_room(&mut self, node: &Text, is_active: bool) {
        self.waiting_for_room[usize::from(!is_active)].insert(Text::clone(node));
    }

    /// Marks the nodes whose time has come. Returns whether a sweep has begun.
    pub fn take_in_time(&mut self, repairs: &RepairCache, observed: Duration, monotonic: Duration) -> bool {
        self.marked.extend(self.deadlines.due(observed).chain(self.retries.due(monotonic)).cloned());
        if let Some(created) = self.newest_changed.take_if(|_| monotonic >= self.replacements_at) {
            let concerned = self.awaiting_replacement.iter().filter(|(_, since)| **since <= created);
            self.marked.extend(concerned.map(|(node, _)| Text::clone(node)));
            self.replacements_at = monotonic + REPLACEMENTS_EVERY;
        }
        let sweeps = monotonic >= self.sweep_at;
        if sweeps {
            self.sweep_at = monotonic + SWEEP_EVERY;
            let (active, ended): (Vec<_>, _) =
                repairs.nodes().cloned().partition(|it| repairs.active(it).next().is_some());
            self.marked.extend(active);
            self.swept = ended;
        }
        sweeps
    }

    /// The nodes to decide on now. `room` is for so many writes: of active repairs, and of ended ones.
    pub fn take_batch(&mut self, room: [usize; 2]) -> Vec<Text> {
        for (waiting, room) in self.waiting_for_room.iter_mut().zip(room) {
            self.marked.extend(std::iter::from_fn(|| waiting.pop_first()).take(room));
        }
        let after_last = self.marked.range::<Text, _>((Excluded(&self.last_turn), Unbounded));
        let up_to_last = self.marked.iter().take_while(|node| **node <= self.last_turn);
        let mut batch: Vec<_> = after_last.chain(up_to_last).take(BATCH).cloned().collect();
        // A search for a replacement can cost as much as hundreds of other decisions, so it ends the batch.
        if let Some(search) = batch.iter().position(|node| self.awaiting_replacement.contains_key(node)) {
            batch.truncate(search + 1);
        }
        for node in &batch {
            self.marked.remove(node);
            self.last_turn = Text::clone(node);
        }
        batch.extend(self.swept.drain(self.swept.len().saturating_sub(BATCH - batch.len())..));
        batch
    }
}
