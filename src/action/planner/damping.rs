//! Slows down a policy whose writes to one node feed back into themselves.
//!
//! One policy may set a label that another selects by, and the other way round. Or another controller may undo each
//! write. No single policy is invalid then, so the loop can only be seen in the writes.
//!
//! The controller counts each policy's consecutive changes of effects on each node. After 6, the next is delayed by 2
//! seconds, and the delay doubles up to 5 minutes. From the seventh, the policy reports `Ready=False` with reason
//! `ActionLoop`, the nodes, and the other policies that loop there. Policies outside the loop are not delayed.
//!
//! The count starts again when:
//!
//! - one of the node's conditions has changed status, unless the write changes a label that a policy selects by, and
//!   that policy sets labels or has a condition on which an action sets them;
//! - the policy has made no such write for 30 seconds plus three times its current delay;
//! - a policy in the loop is edited.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::policy::Policies;

/// This many writes in a row are not delayed. After that the delay starts at two seconds, and doubles.
const FREE_WRITES: u32 = 6;
const LONGEST_DELAY: Duration = Duration::from_secs(300);
/// A loop has ended when the policy could have written for this long, and has not.
const ENDS_AFTER: Duration = Duration::from_secs(30);

/// Whether a change of this label can lead to a change of labels: through a policy that selects by it, and either sets
/// labels itself or has a condition on which an action sets them.
pub fn can_feed_back(policies: &Policies, label: &str) -> bool {
    let labelling = || policies.values().flat_map(|policy| &policy.actions).filter(|action| !action.labels.is_empty());
    policies.values().filter(|policy| policy.selector_keys().any(|key| key == label)).any(|reader| {
        reader.actions.iter().any(|action| !action.labels.is_empty())
            || labelling().flat_map(|action| action.when.terms()).any(|term| reader.condition(&term.type_).is_some())
    })
}

#[derive(Default)]
pub struct LoopDamper(BTreeMap<String, WriteSeries>);

#[derive(Default)]
struct WriteSeries {
    count: u32,
    /// The monotonic time of the last write.
    last: Duration,
    /// The node's count of changes of its conditions at that write.
    status_changes: u32,
}

impl WriteSeries {
    fn next_allowed(&self) -> Duration {
        let delay = self.count.checked_sub(FREE_WRITES).map_or(0, |over| 2_u64.saturating_pow(over + 1));
        self.last + Duration::from_secs(delay).min(LONGEST_DELAY)
    }

    /// The other policy of a loop waits as long as this one, so the quiet time grows with the delay.
    fn ends_at(&self) -> Duration {
        self.next_allowed() + self.next_allowed().saturating_sub(self.last) * 2 + ENDS_AFTER
    }
}

impl LoopDamper {
    /// Notes a write that changed a policy's effects. A change of a condition is a good cause for one, and starts the
    /// count again. That does not hold for a label that [`can_feed_back`], which can itself add and remove conditions.
    pub fn wrote(&mut self, policy: &str, changed_selection: bool, status_changes: u32, now: Duration) {
        let series = self.0.entry(policy.to_owned()).or_default();
        let continues = now < series.ends_at() && (changed_selection || series.status_changes == status_changes);
        *series = WriteSeries { count: if continues { series.count + 1 } else { 1 }, last: now, status_changes };
    }

    pub fn is_delayed(&self, policy: &str, now: Duration) -> bool {
        self.0.get(policy).is_some_and(|series| now < series.next_allowed())
    }

    /// The policies that have written again after their first delay.
    pub fn looping(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter(|(_, series)| series.count > FREE_WRITES).map(|(policy, _)| policy.as_str())
    }

    pub fn contains(&self, policy: &str) -> bool {
        self.0.contains_key(policy)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Forgets the series that have ended, and returns when the next delay or series ends.
    pub fn expire(&mut self, now: Duration) -> Option<Duration> {
        self.0.retain(|_, series| now < series.ends_at());
        self.0.values().flat_map(|series| [series.next_allowed(), series.ends_at()]).filter(|time| *time > now).min()
    }
}
