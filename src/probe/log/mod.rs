//! Follows logs for `log` probes.
//!
//! The `manager` starts one thread for each source (`reader`), which sleeps until the source changes (`watcher`). The
//! thread takes a `batch` of records from a `cursor` (`kernel`, `journal`, `file`), and finds those that may concern any
//! of its probes (`scan`). Each probe (`member`) tests those against its patterns (`matcher`), and commits the matches to
//! the `checkpoint`, which `store` saves to disk. The scheduler holds a [`LogSubscription`] for each probe, which turns
//! the checkpoint into the probe's result whenever it changes.
//!
//! `admission` bounds the memory of all policies' patterns, and `share` the time that one policy can take from others.
//!
//! [`latch`] says what a latch is, and lists where one is set, held, cleared and restored. The checkpoint also holds the
//! `targets` that `sysfs` probes remember.

mod admission;
mod batch;
mod checkpoint;
mod context;
mod cursor;
mod file;
mod filter;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
pub mod given;
mod group;
mod journal;
mod journal_file;
mod kernel;
pub mod latch;
mod lines;
mod lookback;
mod manager;
mod matcher;
mod member;
mod meter;
mod multiline;
mod mutex;
mod prefilter;
mod reader;
mod scan;
mod share;
mod store;
mod subject;
mod subscription;
mod targets;
mod timestamp;
mod watcher;

pub(super) use lookback::read_lookback;
pub use manager::LogManager;
pub use subscription::{HEARTBEAT_INTERVAL, LogSubscription};
pub use targets::TargetMemory;
