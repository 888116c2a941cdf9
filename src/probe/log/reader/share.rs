//! Decides how much of a reader thread's time a policy may take.
//!
//! All policies share one reader for each source, because reading and prefiltering once is far cheaper. A policy whose
//! patterns would keep the others waiting is moved to a dedicated reader, where it delays only itself.
//!
//! All probes on one source share a reader, which wakes when the source has new data. It searches 64 KiB at a time for
//! the literal text in their patterns, and tries a pattern only on the lines that contain that text. A pattern that has
//! no three literal characters in a row is tried on every line.
//!
//! A policy that takes 100 ms of that reader's CPU time in one burst, or needs a single search that could take longer,
//! is moved to a reader of its own with a lower priority. It goes on from its saved position, as after an agent
//! restart. If that reader has not caught up after 10 seconds, the policy's probes on that source are an Error until it
//! has. One that has already failed stays failed, unless it has a `clearPattern`.
//!
//! Patterns that are slow to parse, such as those with many Unicode classes under `(?i)`, are parsed in the background,
//! and have a reader of their own from the start. Their probes are pending until then.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::probe::log::subscription::LogSubscription;

/// The CPU time that a policy may take on a shared reader, between two moments at which that reader is idle.
const SHARED_TIME: Duration = Duration::from_millis(100);
/// A search that could take more steps than this, about a fifth of a second, does not start on a shared reader.
const LONGEST_SHARED_SEARCH: usize = 20_000_000;
/// A dedicated reader that has not caught up for this long reports it, and repeats that as often.
const BEHIND_AFTER: Duration = Duration::from_secs(10);

pub enum TimeShare {
    /// The time that each policy has taken since the reader last caught up, by the policy's UID.
    Shared(Vec<(String, Duration)>),
    Dedicated {
        subscriptions: Vec<Arc<LogSubscription>>,
        /// When to report that the reader is behind. `None` while it is idle.
        report_at: Option<Instant>,
        is_behind: bool,
    },
}

impl TimeShare {
    pub fn shared() -> Self {
        Self::Shared(Vec::new())
    }

    pub fn dedicated() -> Self {
        Self::Dedicated { subscriptions: Vec::new(), report_at: None, is_behind: false }
    }

    pub fn set_subscriptions(&mut self, current: &[Arc<LogSubscription>]) {
        if let Self::Dedicated { subscriptions, .. } = self {
            current.clone_into(subscriptions);
        }
    }

    /// Whether a probe of `policy` that has `used` this much on the current batch may start a search of `steps`.
    pub fn may_continue(&mut self, policy: &str, used: Duration, steps: usize) -> bool {
        match self {
            Self::Shared(taken) => {
                let earlier = taken.iter().find(|(other, _)| other == policy).map_or(Duration::ZERO, |(_, time)| *time);
                steps <= LONGEST_SHARED_SEARCH && earlier + used < SHARED_TIME
            }
            Self::Dedicated { .. } => {
                self.not_caught_up();
                true
            }
        }
    }

    /// Call it within a long search, and after each batch of a backlog: many cheap batches take long too.
    pub fn not_caught_up(&mut self) {
        let Self::Dedicated { subscriptions, report_at, is_behind } = self else { return };
        let now = Instant::now();
        if now >= *report_at.get_or_insert(now + BEHIND_AFTER) {
            (*report_at, *is_behind) = (Some(now + BEHIND_AFTER), true);
            for subscription in subscriptions {
                subscription.set_behind(true);
            }
        }
    }

    pub fn add(&mut self, policy: &str, used: Duration) {
        if let (Self::Shared(taken), false) = (self, used.is_zero()) {
            match taken.iter_mut().find(|(other, _)| other == policy) {
                Some((_, time)) => *time += used,
                None => taken.push((policy.to_owned(), used)),
            }
        }
    }

    /// Marks a policy as too costly, whatever time it has taken.
    pub fn exhaust(&mut self, policy: &str) {
        self.add(policy, SHARED_TIME);
    }

    /// Returns and forgets the policies that must leave this reader.
    pub fn take_exhausted(&mut self) -> Vec<String> {
        let Self::Shared(taken) = self else { return Vec::new() };
        taken.extract_if(.., |(_, time)| *time >= SHARED_TIME).map(|(policy, _)| policy).collect()
    }

    pub fn caught_up(&mut self) {
        match self {
            Self::Shared(taken) => taken.clear(),
            Self::Dedicated { subscriptions, report_at, is_behind } => {
                *report_at = None;
                if std::mem::take(is_behind) {
                    for subscription in subscriptions {
                        subscription.set_behind(false);
                    }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_policy_has_its_own_time_until_the_reader_catches_up() {
        let (mut share, half) = (TimeShare::shared(), SHARED_TIME / 2);
        assert!(!share.may_continue("a", Duration::ZERO, LONGEST_SHARED_SEARCH + 1));
        share.add("a", half);
        assert!(!share.may_continue("a", half, 1) && share.may_continue("b", half, 1));
        share.add("a", half);
        share.add("b", half);
        assert_eq!(share.take_exhausted(), ["a"]);
        assert!(!share.may_continue("b", half, 1));
        share.caught_up();
        assert!(share.may_continue("b", half, 1));
    }
}
