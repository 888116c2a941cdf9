//! The clock of the controller's timers: monotonic time, less the time in which it could not reach the API.
//!
//! Agents cannot write through an outage either, so counting it would mark the whole fleet stale on its return.

use std::time::Duration;

/// After an outage, this much more is not counted: agents need it to come out of their backoff.
const RECOVERY: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub struct ObservedClock {
    /// A longer silence between two contacts is an outage, or a pause of this process.
    longest_gap: Duration,
    counted: Duration,
    last_contact: Option<Duration>,
    uncounted_until: Duration,
}

impl ObservedClock {
    pub fn new(longest_gap: Duration) -> Self {
        Self { longest_gap, counted: Duration::ZERO, last_contact: None, uncounted_until: Duration::ZERO }
    }

    /// A clock that reads `time` for as long as nobody tells it of a contact.
    pub fn stopped_at(time: Duration) -> Self {
        Self { counted: time, ..Self::new(Duration::ZERO) }
    }

    /// The API answered at `now`.
    pub fn contact(&mut self, now: Duration) {
        if self.last_contact.is_some_and(|last| now.saturating_sub(last) > self.longest_gap) {
            self.lost(now);
        }
        self.counted = self.stamp(now);
        self.last_contact = Some(now);
    }

    /// A call or a watch failed at `now`.
    pub fn lost(&mut self, now: Duration) {
        self.uncounted_until = now + RECOVERY;
    }

    /// The time that is known to have been seen. Deadlines are compared with this.
    pub fn confirmed(&self) -> Duration {
        self.counted
    }

    /// The latest that the clock can turn out to read for `now`. Timers start from this, so that none runs out early.
    pub fn stamp(&self, now: Duration) -> Duration {
        let unconfirmed =
            self.last_contact.map_or(Duration::ZERO, |last| now.saturating_sub(last.max(self.uncounted_until)));
        self.counted + unconfirmed.min(self.longest_gap)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn table() {
        // One letter a second: contact, failure or silence.
        for (case, seconds, expected) in [
            ("steady contact counts in full", "c.c.c.c", 6),
            ("what is not yet confirmed does not", "c.c..", 2),
            ("nor does the time before the first contact", ".....c.c", 2),
            ("an outage and the recovery from it do not", "c.cfffffffc.c.c.c.c.c.c", 4),
            ("nor does a silence", "c.c.......c.c.c.c.c.c.c", 4),
        ] {
            let mut observed_clock = ObservedClock::new(Duration::from_secs(4));
            for (second, letter) in (0..).map(Duration::from_secs).zip(seconds.chars()) {
                match letter {
                    'c' => observed_clock.contact(second),
                    'f' => observed_clock.lost(second),
                    _ => assert!(observed_clock.stamp(second) >= observed_clock.confirmed()),
                }
            }
            assert_eq!(observed_clock.confirmed().as_secs(), expected, "{case}");
        }
    }
}
