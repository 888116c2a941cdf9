//! Spreads the runs of probes over their period, so that those which start together do not load the node together.
//!
//! Each probe holds the lowest slot that is free among the probes with its period. The slot gives the moment within
//! each period at which it runs.

use std::time::Duration;

use tokio::time::Instant;

/// The moments at which one probe is due.
#[derive(Clone, Copy, Debug)]
pub struct PeriodOffset {
    epoch: Instant,
    period: Duration,
    /// How long after the start of each period, counted from `epoch`, the probe is due.
    offset: Duration,
}

impl PeriodOffset {
    /// All probes of an agent share `epoch`. `period` is not zero.
    pub fn new(epoch: Instant, period: Duration, slot: u16) -> Self {
        // With their bits reversed, the slots are at 0, 1/2, 1/4, 3/4 and so on, which spreads any number of probes.
        let within_period = f64::from(slot.reverse_bits()) / 65_536.0;
        // Without this, probes of 10, 30 and 60 seconds would meet every minute. Any irrational factor would do.
        let shift = period.as_secs_f64() * std::f64::consts::SQRT_2;
        Self { epoch, period, offset: period.mul_f64((within_period + shift).fract()) }
    }

    /// Waking the agent costs more than most runs do, so this makes those that are due within one second share a wake-up.
    pub fn at_whole_seconds(self) -> Self {
        Self { offset: Duration::from_secs(self.offset.as_secs()), ..self }
    }

    /// When the run after one that started at `started` is due: one period later if that run was on time, and
    /// otherwise, as after the first run or a pause of the agent, from half a period to one and a half later.
    pub fn next_after(&self, started: Instant) -> Instant {
        let earliest = started + self.period / 2;
        let into_period = (earliest - self.epoch).as_nanos() % self.period.as_nanos();
        let wait = (self.period.as_nanos() + self.offset.as_nanos() - into_period) % self.period.as_nanos();
        earliest + Duration::from_nanos(u64::try_from(wait).unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded())]
        #[test]
        fn probes_that_start_together_move_apart_and_then_keep_their_period(
            probes in 2..65_u16,
            seconds in 1..86_400_u64,
            started_after in 0..100_000_000_u64,
            late_by in 0..400_u64,
        ) {
            let (epoch, period) = (Instant::now(), Duration::from_secs(seconds));
            let first = epoch + Duration::from_millis(started_after);
            let mut second_runs = Vec::new();
            for slot in 0..probes {
                let phase = PeriodOffset::new(epoch, period, slot);
                let second = phase.next_after(first);
                prop_assert!((period / 2..period * 3 / 2).contains(&(second - first)));
                prop_assert_eq!(phase.next_after(second + Duration::from_millis(late_by)), second + period);
                second_runs.push(second);
            }
            second_runs.sort();
            let least_gap = period / (2 * u32::from(probes));
            prop_assert!(second_runs.windows(2).all(|pair| pair[1] - pair[0] >= least_gap));
        }
    }

    #[test]
    fn many_probes_share_few_wake_ups_evenly() {
        let (epoch, period) = (Instant::now(), Duration::from_secs(4));
        let mut runs: Vec<_> =
            (0..500).map(|slot| PeriodOffset::new(epoch, period, slot).at_whole_seconds().next_after(epoch)).collect();
        runs.sort();
        assert_eq!(runs.chunk_by(PartialEq::eq).map(<[_]>::len).collect::<Vec<_>>(), [125; 4]);
    }

    #[test]
    fn the_first_probes_of_common_periods_never_meet() {
        let epoch = Instant::now();
        let mut runs = Vec::new();
        for seconds in [5, 10, 15, 30, 60] {
            let phase = PeriodOffset::new(epoch, Duration::from_secs(seconds), 0);
            let all = std::iter::successors(Some(phase.next_after(epoch)), |run| Some(phase.next_after(*run)));
            runs.extend(all.take_while(|run| *run < epoch + Duration::from_secs(180)));
        }
        runs.sort();
        assert!(runs.windows(2).all(|pair| pair[1] - pair[0] > Duration::from_millis(100)));
    }
}
