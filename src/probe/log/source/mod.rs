//! Reads the `kernel`'s log, the `journal` and a `file` through one interface, the `cursor`. Each read gives a `batch` of
//! records, and a `watcher` says when there are more.

pub mod batch;
pub mod cursor;
pub mod file;
pub mod journal;
pub mod journal_file;
pub mod kernel;
pub mod lines;
mod timestamp;
pub mod watcher;
