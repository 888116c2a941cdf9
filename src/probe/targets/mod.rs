//! Probes with many targets: finds them, looks at each so that one which hangs holds up no other, and decides the run.
//!
//! Targets on the host's filesystems are found and read by blocking `calls`, of which a `glob` makes one for each folder
//! and each match. `pods` are asked over the network, all at once. `decide` is the same for every kind.

pub mod calls;
mod decide;
pub mod glob;
pub mod pods;

pub use decide::{TargetsOutcome, judge, judge_with_memory};
