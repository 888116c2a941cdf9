//! Follows logs for `log` probes.
//!
//! The `manager` starts one `reader` thread for each `source`. The thread takes a batch of records, `search`es it for the
//! patterns of its probes, and commits the matches to the `state`, which is saved to disk. The scheduler holds a
//! [`LogSubscription`] for each probe, which turns that state into the probe's result whenever it changes.
//!
//! `admission` bounds the memory of all policies' patterns. `lookback` reads a source once, for `nodepulse check`.

mod admission;
pub mod context;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod lookback;
pub mod manager;
pub mod reader;
pub mod search;
pub mod source;
pub mod state;
pub mod subscription;

pub(super) use lookback::read_lookback;
pub use manager::LogManager;
pub use state::targets::TargetMemory;
pub use subscription::{HEARTBEAT_INTERVAL, LogSubscription};
