//! Decides when the agent writes to its Node: once in each heartbeat period, when a repair asks, and at a limited rate
//! in between.

use std::time::Duration;

use super::update::Urgency;
use crate::api::AwaitedReport;
use crate::time::Timestamp;

/// Changes that may be written back to back, and the spacing once those are used up.
const BURST: u32 = 10;
const SUSTAINED_SPACING: Duration = Duration::from_secs(2);
const FIRST_RESTORE_BACKOFF: Duration = Duration::from_secs(1);
const LONGEST_RESTORE_BACKOFF: Duration = Duration::from_secs(60);

/// When a node's heartbeats are due. The offset within the period follows from the node's name and the wall clock, so
/// the fleet stays spread however its agents start, and a restart keeps the schedule. A clock that jumps costs one
/// early heartbeat.
#[derive(Clone, Copy, Debug)]
pub struct HeartbeatSchedule {
    period_seconds: i64,
    offset_ms: i64,
}

impl HeartbeatSchedule {
    pub fn new(node_name: &str, period: Duration) -> Self {
        let period_seconds = i64::try_from(period.as_secs()).unwrap_or(1).max(1);
        let seed = node_name.bytes().fold(0_u64, |seed, byte| seed.wrapping_mul(1_000_003).wrapping_add(byte.into()));
        Self { period_seconds, offset_ms: fastrand::Rng::with_seed(seed).i64(0..period_seconds * 1000) }
    }

    /// Whether `last` lies in another period than `now`. A stored heartbeat has whole seconds, so only its second
    /// counts.
    pub fn is_due(self, last: Option<Timestamp>, now: Timestamp) -> bool {
        let Some(last) = last else { return true };
        let last_period = (last.timestamp() - self.offset_ms / 1000).div_euclid(self.period_seconds);
        let this_period = (now.timestamp_millis() - self.offset_ms).div_euclid(self.period_seconds * 1000);
        last_period != this_period && last.timestamp() != now.timestamp()
    }

    pub fn until_next(self, now: Timestamp) -> Duration {
        let period_ms = self.period_seconds * 1000;
        Duration::from_millis(
            (period_ms - (now.timestamp_millis() - self.offset_ms).rem_euclid(period_ms)).unsigned_abs(),
        )
    }
}

/// A repair's request for a report, with the second in which the agent first saw it.
#[derive(Debug, Default)]
pub struct HeartbeatRequest(Option<(AwaitedReport, i64)>);

impl HeartbeatRequest {
    pub fn observe(&mut self, awaited: Option<AwaitedReport>, now: Timestamp) {
        if awaited != self.0.map(|(known, _)| known) {
            self.0 = awaited.map(|awaited| (awaited, now.timestamp()));
        }
    }

    /// How soon to renew the heartbeat `last`, unless that is from after the request. A stored heartbeat has whole
    /// seconds, so only one of a later second is sure to look new.
    pub fn due_in(&self, last: Option<Timestamp>, now: Timestamp) -> Option<Duration> {
        let (_, asked) = self.0.filter(|(_, asked)| last.is_some_and(|last| last.timestamp() <= *asked))?;
        Some(Duration::from_millis(u64::try_from((asked + 1) * 1000 - now.timestamp_millis()).unwrap_or(0)))
    }
}

/// Limits the writes between heartbeats. Its times are monotonic, and count from any fixed start.
#[derive(Debug, Default)]
pub struct WriteRateLimiter {
    /// When the burst allowance is whole again.
    refilled_at: Duration,
    restore_backoff: Duration,
    restore_at: Duration,
}

impl WriteRateLimiter {
    /// The earliest time for a write of this urgency. `None` if there is nothing to write before the next heartbeat.
    pub fn earliest_write(&self, urgency: Urgency) -> Option<Duration> {
        let change_at = self.refilled_at.saturating_sub(SUSTAINED_SPACING * (BURST - 1));
        match urgency {
            Urgency::None => None,
            Urgency::Restore => Some(change_at.max(self.restore_at)),
            Urgency::Change => Some(change_at),
        }
    }

    /// Counts a write against the limit. Restores also back off, so that a fight with another writer stays slow.
    pub fn record_write(&mut self, urgency: Urgency, now: Duration) {
        if self.earliest_write(urgency).is_none_or(|allowed| allowed > now) {
            return; // It was a heartbeat, which does not count against the limit.
        }
        self.refilled_at = self.refilled_at.max(now) + SUSTAINED_SPACING;
        if urgency == Urgency::Restore {
            if now > self.restore_at + LONGEST_RESTORE_BACKOFF {
                self.restore_backoff = Duration::ZERO;
            }
            self.restore_backoff = (self.restore_backoff * 2).clamp(FIRST_RESTORE_BACKOFF, LONGEST_RESTORE_BACKOFF);
            self.restore_at = now + self.restore_backoff;
        }
    }
}

#[cfg(test)]
mod tests {
    use chrono::SubsecRound;
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{at, seeded};

    /// The seconds at which a writer that always has something to write gets to.
    fn write_times(limiter: &mut WriteRateLimiter, urgency: Urgency, from: u64, writes: usize) -> Vec<u64> {
        let mut now = Duration::from_secs(from);
        let write = |_| {
            now = now.max(limiter.earliest_write(urgency).unwrap());
            limiter.record_write(urgency, now);
            now.as_secs() - from
        };
        (0..writes).map(write).collect()
    }

    #[test]
    fn a_burst_goes_at_once_and_a_flood_is_spaced() {
        assert_eq!(
            write_times(&mut WriteRateLimiter::default(), Urgency::Change, 0, 13),
            [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 2, 4, 6]
        );
    }

    #[test]
    fn restoring_backs_off_until_the_other_writer_has_been_quiet() {
        let mut limiter = WriteRateLimiter::default();
        assert_eq!(write_times(&mut limiter, Urgency::Restore, 0, 9), [0, 1, 3, 7, 15, 31, 63, 123, 183]);
        assert!(limiter.earliest_write(Urgency::Change).unwrap().as_secs() <= 183, "a real change is not held back");
        assert_eq!(write_times(&mut limiter, Urgency::Restore, 1000, 2), [0, 1]);
    }

    #[test]
    fn each_request_of_a_repair_brings_one_heartbeat() {
        let (mut request, mut last, mut written) = (HeartbeatRequest::default(), at(0), Vec::new());
        let (recovery, heartbeat) = (Some(AwaitedReport::Recovery), Some(AwaitedReport::Heartbeat));
        for (second, awaited) in (0..).zip([recovery, recovery, recovery, heartbeat, heartbeat, heartbeat, None, None])
        {
            request.observe(awaited, at(second));
            if request.due_in(Some(last), at(second)) == Some(Duration::ZERO) {
                last = at(second);
                written.push(second);
            }
        }
        assert_eq!(written, [1, 4]);
    }

    #[test]
    fn a_fleet_is_spread_over_the_period() {
        let mut per_second = [0; 60];
        for index in 0..6000 {
            let wait = HeartbeatSchedule::new(&format!("node-{index}"), Duration::from_secs(60)).until_next(at(0));
            per_second[usize::try_from(wait.as_secs() % 60).unwrap()] += 1;
        }
        assert!(per_second.iter().all(|count| (60..140).contains(count)), "{per_second:?}");
    }

    proptest! {
        #![proptest_config(seeded())]
        #[test]
        fn one_heartbeat_in_each_period(name: String, period in 1..30_u32, start in 0..100_000_i64) {
            let schedule = HeartbeatSchedule::new(&name, Duration::from_secs(period.into()));
            let start = at(0) + chrono::Duration::milliseconds(start);
            let first = start + schedule.until_next(start);
            let (mut last, mut heartbeats) = (None, 0);
            for step in 0..period * 5 * 20 {
                let now = first + Duration::from_millis(50) * step;
                if schedule.is_due(last, now) {
                    (last, heartbeats) = (Some(now.trunc_subsecs(0)), heartbeats + 1);
                }
            }
            prop_assert_eq!(heartbeats, 5);
        }

        #[test]
        fn a_clock_jump_never_delays_a_heartbeat(name: String, jump in -100_000..100_000_i64) {
            let schedule = HeartbeatSchedule::new(&name, Duration::from_secs(60));
            let now = at(jump);
            prop_assert!(schedule.until_next(now) <= Duration::from_secs(60));
            prop_assert!(jump.abs() <= 60 || schedule.is_due(Some(at(0)), now));
        }
    }
}
