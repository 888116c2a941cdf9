//! Runs unit tests of policies: both roles' state machines against Nodes in memory, on a simulated clock.
//!
//! `read` turns a test file into a `scenario`, with the help of `observations`. The `cluster` plays its steps on the one
//! in `crate::simulation::cluster`, with a `machine` for each node, whose agent has the test's `probes`. `given_probe` and
//! `given_log` feed those in place of a host. `expect` holds the outcome against what the test expects.

mod cluster;
mod expect;
mod given_log;
mod given_probe;
mod machine;
mod names;
mod node_probes;
mod observations;
mod probes;
mod read;
mod scenario;

pub use cluster::{FailedStep, run};
pub use read::read;
pub use scenario::{TestFile, TestedPolicies};
