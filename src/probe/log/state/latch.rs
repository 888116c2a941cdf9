//! Decides how long a log probe's matches count against it.
//!
//! A probe that a condition references and that has no `windowSeconds` *latches*: once it has failed, it keeps failing
//! until something clears it.
//!
//! | a latch is | when | in |
//! |---|---|---|
//! | set | a line matches `pattern` | `GroupMember::commit`, by [`Matches::add`] |
//! | held | its retention is [`Retention::Latch`] | [`Retention::new`], [`Matches::expire`] |
//! | reported | `minMatches` matches count | `LogSubscription::observe` |
//! | cleared | a line matches `clearPattern` | `GroupMember::commit` |
//! | cleared | the node reboots | `LogCheckpoint::update_boot_id` |
//! | cleared | the ack annotation or the Node's UID changes | `LogCheckpoint::update_node` |
//! | cleared | the agent completes a step of a repair that the latch triggered | `LogManager::clear_latch` |
//! | dropped | its probe or policy is deleted | `LogManager::prune_checkpoints` |
//! | restored | the agent restarts | `CheckpointStore::load` |
//! | restored | only the Node still shows it | `LogCheckpoint::restore_latch` |
//!
//! Times are milliseconds since boot, so no change of the wall clock moves them.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::api::probe::log::MAX_LOG_MATCHES;

/// How long a match counts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Retention {
    /// A match counts until something clears it.
    Latch,
    /// A match counts for this many milliseconds.
    Window(u64),
    /// A match raises an Event and is then forgotten.
    EventOnly,
}

impl Retention {
    /// `is_referenced` says whether a condition references the probe.
    pub fn new(window_seconds: Option<u32>, is_referenced: bool) -> Self {
        match window_seconds {
            Some(seconds) => Self::Window(u64::from(seconds) * 1000),
            None if is_referenced => Self::Latch,
            None => Self::EventOnly,
        }
    }
}

/// The text of one match.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    pub line: String,
    pub groups: Vec<String>,
}

/// The matches that still count.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Matches {
    count: u64,
    /// The times of the latest matches, oldest first.
    times: VecDeque<u64>,
    last: Sample,
    /// The message of a latch that the Node showed when the state file had been lost.
    #[serde(rename = "inherited", default, skip_serializing_if = "Option::is_none")]
    pub restored_message: Option<String>,
}

impl Matches {
    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn last(&self) -> &Sample {
        &self.last
    }

    /// Adds `count` matches. `times` are those of the latest ones, and `last` is the text of the newest.
    pub fn add(&mut self, count: u64, times: &[u64], last: Sample) {
        for time in times {
            if self.times.len() >= MAX_LOG_MATCHES {
                self.times.pop_front();
            }
            // A file's timestamps may run backwards, so a match is never dated earlier than the one before it.
            self.times.push_back(self.times.back().map_or(*time, |before| *before.max(time)));
        }
        (self.count, self.last) = (self.count.saturating_add(count), last);
    }

    pub fn clear(&mut self) {
        *self = Self::default();
    }

    /// Drops what no longer counts at `now`.
    pub fn expire(&mut self, retention: Retention, now: u64) {
        match retention {
            Retention::Latch => return,
            Retention::Window(window) => self.times.retain(|time| time.saturating_add(window) > now),
            Retention::EventOnly => self.times.clear(),
        }
        self.restored_message = None;
        self.count = self.times.len() as u64;
        if self.count == 0 {
            self.clear();
        }
    }

    /// The time at which expiry will leave fewer than `min_matches`, or `None` if waiting changes nothing.
    pub fn passes_at(&self, retention: Retention, min_matches: usize) -> Option<u64> {
        let Retention::Window(window) = retention else { return None };
        Some(self.times.get(self.times.len().checked_sub(min_matches)?)?.saturating_add(window))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn table() {
        let (latch, window, event) =
            (Retention::new(None, true), Retention::new(Some(1), true), Retention::new(None, false));
        for (case, retention, times, now, count, passes_at) in [
            ("a latch holds for ever", latch, &[0, 5][..], u64::MAX, 2, None),
            ("a probe that no condition names does not latch", event, &[0, 5], 5, 0, None),
            ("but it has a window", Retention::new(Some(1), false), &[0, 5], 5, 2, Some(1000)),
            ("the second newest match decides", window, &[0, 5, 9], 999, 3, Some(1005)),
            ("a match expires at the window's end", window, &[0, 5], 1000, 1, None),
            ("all have expired", window, &[0, 5], 1005, 0, None),
            ("a match is no older than the one before", window, &[900, 0], 1500, 2, Some(1900)),
        ] {
            let mut matches = Matches::default();
            matches.add(times.len() as u64, times, Sample::default());
            matches.expire(retention, now);
            assert_eq!((matches.count(), matches.passes_at(retention, 2)), (count, passes_at), "{case}");
        }
    }

    #[test]
    fn a_flood_is_counted_but_not_kept() {
        let mut matches = Matches::default();
        matches.add(100_000, &(0..100_000).collect::<Vec<_>>(), Sample::default());
        assert_eq!((matches.count(), matches.times.len()), (100_000, MAX_LOG_MATCHES));
        assert_eq!(matches.passes_at(Retention::Window(10), MAX_LOG_MATCHES), Some(99_010));
    }
}
