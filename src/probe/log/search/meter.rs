//! Measures the CPU time that one probe spends on one batch, and stops the probe when its reader says so.
//!
//! A search cannot be interrupted, and reading the thread's CPU clock is a system call. So each search first declares
//! the steps that it takes at worst, and the clock is read only when enough of those have added up.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// About ten milliseconds, if every search meets its worst case.
const STEPS_BETWEEN_CHECKS: usize = 1_000_000;

/// The probe was stopped in the middle of a batch. What it found in that batch must be discarded.
#[derive(Debug)]
pub struct Interrupted;

pub struct SearchMeter<'a> {
    /// The CPU clock at the first search. Most batches need none.
    started: Option<Duration>,
    unchecked_steps: usize,
    /// Called with the time used so far, and the steps of the search that is about to start.
    may_continue: &'a mut dyn FnMut(Duration, usize) -> bool,
}

impl<'a> SearchMeter<'a> {
    pub fn new(may_continue: &'a mut dyn FnMut(Duration, usize) -> bool) -> Self {
        Self { started: None, unchecked_steps: 0, may_continue }
    }

    /// Call this before a search that takes up to `steps`.
    pub fn charge(&mut self, steps: usize) -> Result<(), Interrupted> {
        self.started.get_or_insert_with(thread_cpu_time);
        self.unchecked_steps = self.unchecked_steps.saturating_add(steps);
        if self.unchecked_steps < STEPS_BETWEEN_CHECKS {
            return Ok(());
        }
        self.unchecked_steps = 0;
        let used = self.used();
        if (self.may_continue)(used, steps) { Ok(()) } else { Err(Interrupted) }
    }

    pub fn used(&self) -> Duration {
        self.started.map_or(Duration::ZERO, |started| thread_cpu_time().saturating_sub(started))
    }
}

fn thread_cpu_time() -> Duration {
    Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default()
}
