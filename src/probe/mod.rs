//! Runs probes against the host, and turns their results into verdicts.
//!
//! A `prober` runs one of the `kinds` and returns an `observation`. That and the probe's `expect` give the run's
//! `outcome`, and enough outcomes in a row give a verdict (`threshold`). Log probes follow their source instead of
//! running on a schedule (`log`). A probe with many `targets` has an observation for each. The other files are what several kinds share, and `steps` uses them for repairs.

mod bus;
mod certificate;
mod cgroups;
mod command;
mod content;
mod credentials;
mod endpoint;
mod error;
mod filesystem_errors;
pub mod given;
mod host;
mod http;
mod in_flight;
mod increase;
mod kinds;
pub mod log;
pub mod memory;
mod mounts;
mod node_mounts;
mod observation;
pub mod outcome;
mod peer_rounds;
mod pods;
mod prober;
mod readings;
mod redirect;
#[cfg(test)]
mod reference;
mod root;
mod run;
mod sandboxes;
mod spawn;
pub mod steps;
mod targets;
pub mod threshold;
mod tls;
mod token_mask;

pub use command::Transcript;
pub use error::ProbeError;
pub use host::Host;
#[cfg(any(test, fuzzing))]
pub use kinds::cloud_notice::fuzz::fuzz as fuzz_notices;
#[cfg(any(test, fuzzing))]
pub use kinds::metric::exposition::fuzz as fuzz_exposition;
pub use observation::{Findings, Observation};
pub use pods::{PodSnapshot, Pods, Sandbox};
pub use prober::Prober;
pub use steps::{StepError, StepObstacle};
pub use targets::{Judgement, judge};
