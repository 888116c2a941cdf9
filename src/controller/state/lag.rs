//! Measures how far the controller is behind: in its own loop, in deciding and sending its writes, or in reading its
//! watch of Nodes.

use std::time::Duration;

use crate::snapshot::is_older;

/// The loop works a few times a second. A longer gap means that something has kept it from all else.
const LONGEST_GAP: Duration = Duration::from_secs(1);
/// No scrape is answered during such a gap, so it is reported for this long afterwards.
const GAP_SHOWN_FOR: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Lag {
    /// When the loop last worked.
    worked_at: Option<Duration>,
    /// The longest recent gap in that, and when it ended.
    gap: Option<(Duration, Duration)>,
    /// Since when there has always been a decision or a write that was due and had to wait.
    saturated_since: Option<Duration>,
    /// The resourceVersion that the watch delivered last.
    watched: String,
    /// A version that a write returned and the watch has yet to deliver, and when the write returned it.
    awaited: Option<(String, Duration)>,
}

impl Lag {
    /// Call it each time that the loop has worked.
    pub fn worked(&mut self, is_saturated: bool, now: Duration) {
        let gap = now.saturating_sub(self.worked_at.replace(now).unwrap_or(now));
        self.gap.take_if(|(longest, ended)| gap >= *longest || now >= *ended + GAP_SHOWN_FOR);
        if gap > LONGEST_GAP {
            self.gap.get_or_insert((gap, now));
        }
        self.saturated_since = is_saturated.then(|| self.saturated_since.unwrap_or(now));
    }

    pub fn wrote(&mut self, version: &str, now: Duration) {
        if self.awaited.is_none() && (self.watched.is_empty() || is_older(&self.watched, version)) {
            self.awaited = Some((version.to_owned(), now));
        }
    }

    pub fn watched(&mut self, version: &str) {
        version.clone_into(&mut self.watched);
        self.awaited.take_if(|(awaited, _)| !is_older(version, awaited));
    }

    /// A list brings every version so far, without delivering each.
    pub fn listed(&mut self) {
        (self.watched, self.awaited) = (String::new(), None);
    }

    pub fn at(&self, now: Duration) -> Duration {
        let since = self.saturated_since.into_iter().chain(self.awaited.as_ref().map(|(_, since)| *since)).min();
        now.saturating_sub(since.unwrap_or(now)).max(self.gap.unwrap_or_default().0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::time::seconds;

    #[test]
    fn a_loop_that_stood_still_says_so_for_long_enough_to_be_scraped() {
        let mut lag = Lag::default();
        let mut work_at = |time| {
            lag.worked(false, seconds(time));
            lag.at(seconds(time)).as_secs()
        };
        assert_eq!([100, 101, 121].map(&mut work_at), [0, 0, 20]);
        assert_eq!((122..=151).map(work_at).filter(|lag| *lag == 20).count(), 29);
    }
}
