//! Runs probes against the host, and turns their results into verdicts.
//!
//! A `prober` runs one of the `kinds` and returns an `observation`, which `verdict` judges. A probe with many `targets` has
//! an observation for each. Log probes follow their source instead of running on a schedule (`log`).
//!
//! The kinds reach the node through `host`, and servers through `net`. Each gets a `run` to do so, which holds its `content`
//! within the `memory` that all probes share.

pub mod content;
pub mod error;
pub mod host;
pub mod increase;
pub mod kinds;
pub mod log;
pub mod memory;
mod net;
pub mod observation;
mod prober;
#[cfg(test)]
mod reference;
pub mod run;
mod targets;
pub mod verdict;

pub use error::ProbeError;
pub use host::Host;
pub use host::command::Transcript;
pub use host::pods::{PodSnapshot, Pods, Sandbox};
#[cfg(any(test, fuzzing))]
pub use kinds::cloud_notice::fuzz::fuzz as fuzz_notices;
#[cfg(any(test, fuzzing))]
pub use kinds::metric::exposition::fuzz as fuzz_exposition;
pub use observation::{Findings, Observation};
pub use prober::Prober;
pub use targets::{TargetsOutcome, judge};
