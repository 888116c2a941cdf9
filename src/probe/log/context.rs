//! The checkpoint, the clock and the host, as every part of the log probes shares them.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use super::source::cursor::millis;
use super::state::store::CheckpointStore;
use crate::probe::host::Host;

/// The state that all log readers and subscriptions of one node share.
pub struct LogContext {
    pub host: Arc<Host>,
    pub boot_id: String,
    pub clock: LogClock,
    pub store: Arc<CheckpointStore>,
    /// Called with the number of lines that a source lost before they were read.
    pub on_loss: fn(source: &str, lines: u64),
}

pub enum LogClock {
    /// A moment, and the host's uptime then.
    Host(Instant, Duration),
    /// The milliseconds since boot, as a test of a policy sets them.
    Simulated(AtomicU64),
}

impl LogContext {
    pub fn new(host: Arc<Host>, boot_id: String, uptime: Duration, on_loss: fn(&str, u64)) -> Self {
        Self { host, boot_id, clock: LogClock::Host(Instant::now(), uptime), store: Arc::default(), on_loss }
    }

    /// The current time, in milliseconds since boot.
    pub fn now(&self) -> u64 {
        match &self.clock {
            LogClock::Host(moment, uptime) => millis(*uptime + moment.elapsed()),
            LogClock::Simulated(uptime) => uptime.load(Ordering::Relaxed),
        }
    }
}
