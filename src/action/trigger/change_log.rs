//! The changes of one condition on one node, for triggers that count transitions, ask for a reason or list several
//! statuses.

use std::collections::VecDeque;
use std::time::Duration;

use crate::api::{ConditionStatus, MAX_TRANSITIONS, Term};
use crate::snapshot::Condition;
use crate::text::Text;
use crate::time::seconds;

/// Enough for the most transitions that a term can ask for, into each of the three statuses.
const TRANSITIONS_KEPT: usize = 3 * MAX_TRANSITIONS;
const REASONS_KEPT: usize = 16;
const STATUSES: [ConditionStatus; 3] = [ConditionStatus::True, ConditionStatus::False, ConditionStatus::Unknown];

#[derive(Debug)]
pub struct ChangeLog {
    /// The condition as it was last seen.
    pub latest: Condition,
    /// The last status that was not Unknown.
    last_known: ConditionStatus,
    pub watched_since: Duration,
    /// For each of [`STATUSES`], the last time at which it may have had that status before its present one.
    pub left: [Duration; 3],
    /// When it entered which status, and with which reason. The oldest is first.
    transitions: VecDeque<(Duration, ConditionStatus, Text)>,
    /// When it last stopped having each reason. The oldest is first.
    earlier_reasons: VecDeque<(Duration, Text)>,
    /// What its reasons were before this time is not known.
    reasons_since: Duration,
}

impl ChangeLog {
    pub fn new(condition: &Condition, now: Duration) -> Self {
        Self {
            latest: condition.clone(),
            last_known: condition.status,
            watched_since: now,
            left: [now; 3],
            transitions: VecDeque::new(),
            earlier_reasons: VecDeque::new(),
            reasons_since: now,
        }
    }

    pub fn observe(&mut self, condition: &Condition, now: Duration) {
        let before = std::mem::replace(&mut self.latest, condition.clone());
        let has_entered = match (before.status, condition.status) {
            // A new transition time on the same status is a flip and back that the watch missed.
            (was, is) if was == is => before.transition != condition.transition,
            // An agent that was away for a while, and finds things as it left them, has seen nothing flap.
            (ConditionStatus::Unknown, is) => is != self.last_known && self.last_known != ConditionStatus::Unknown,
            _ => true,
        };
        for (left, status) in self.left.iter_mut().zip(STATUSES).filter(|(_, status)| *status != condition.status) {
            if status == before.status || (has_entered && before.status == condition.status) {
                *left = now;
            }
        }
        if has_entered {
            self.transitions.drain(..self.transitions.len().saturating_sub(TRANSITIONS_KEPT - 1));
            self.transitions.push_back((now, condition.status, Text::clone(&condition.reason)));
        }
        if condition.status != ConditionStatus::Unknown {
            self.last_known = condition.status;
        }
        if before.reason != condition.reason {
            self.earlier_reasons.retain(|(_, reason)| *reason != before.reason);
            self.earlier_reasons.push_back((now, before.reason));
            if self.earlier_reasons.len() > REASONS_KEPT {
                self.reasons_since = self.earlier_reasons.pop_front().map_or(now, |(time, _)| time);
            }
        }
    }

    /// Since when the condition has had only statuses that are listed.
    pub fn only_listed_since(&self, is_listed: impl Fn(ConditionStatus) -> bool) -> Duration {
        let others = self.left.iter().zip(STATUSES).filter(|(_, status)| !is_listed(*status));
        others.map(|(left, _)| *left).max().unwrap_or(self.watched_since)
    }

    /// Until when enough transitions lie within the term's `withinSeconds`, if there ever were enough. Only those that
    /// came later than `after` count.
    pub fn flaps_until(&self, term: &Term, after: Option<Duration>, any_reason: bool) -> Option<Duration> {
        let counts = |(time, status, reason): &&(Duration, ConditionStatus, Text)| {
            Some(*time) > after && if any_reason { *status == term.status } else { term.accepts(*status, reason) }
        };
        let (time, ..) =
            self.transitions.iter().rev().filter(counts).nth(term.min_transitions?.checked_sub(1)? as usize)?;
        Some(*time + seconds(term.within_seconds?))
    }

    /// Since when the condition's reason has been one that the term lists, or since when it has not.
    pub fn reason_settled(&self, term: &Term) -> Duration {
        let is_listed = |reason: &str| term.accepts(term.status, reason);
        let mut of_the_other_kind =
            self.earlier_reasons.iter().filter(|(_, reason)| is_listed(reason) != is_listed(&self.latest.reason));
        of_the_other_kind.next_back().map_or(self.reasons_since, |(time, _)| *time)
    }
}
