//! The interface through which the kernel log, the journal and files are read, and helpers that all three use.

use std::io;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

use super::batch::Batch;
use super::watcher::FileWatcher;
use crate::probe::error::ProbeError;
use crate::probe::log::state::checkpoint::Position;

/// A read position in a source. It opens the source on demand, so it can be used again after any error.
pub trait Cursor {
    /// Fills an empty batch, and returns whether there may be more. An error names its remedy.
    fn read(&mut self, batch: &mut Batch, watcher: &FileWatcher) -> Result<bool, String>;

    /// The position after the last line that was read.
    fn position(&self) -> Option<Position>;

    /// A descriptor that becomes readable when there is more, for a source that `watcher` does not watch.
    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        None
    }
}

/// Where a new cursor starts: at `position`, or else early enough to find every line that is younger than `lookback`.
pub struct StartPosition {
    pub position: Option<Position>,
    pub lookback: Duration,
}

/// Reads the monotonic clock, which dates the kernel's and the journal's records.
pub fn monotonic() -> Duration {
    Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap_or_default()
}

pub fn millis(duration: Duration) -> u64 {
    u64::try_from(duration.as_millis()).unwrap_or(u64::MAX)
}

/// The message for a source that cannot be read. That says nothing about the node's health, so whatever the cause, the
/// probe's result is Error and the message names a remedy.
pub fn unreadable(what: &str, error: io::Error, remedy: &str) -> String {
    match ProbeError::from_io(&format!("read {what}"), error) {
        ProbeError::CannotObserve(with_remedy) => with_remedy,
        ProbeError::Unreachable(cause) | ProbeError::BadResponse(cause) => format!("{cause}; {remedy}"),
    }
}
