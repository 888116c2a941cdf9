//! nodepulse is a Kubernetes operator that turns probes into heartbeating node conditions.
//!
//! The crate is mainly its binary. The one part on offer as a library is [`node`], which edits Nodes without
//! overwriting what others wrote.

mod agent;
mod api;
mod cli;
mod cluster;
mod controller;
mod engine;
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzz;
mod import;
pub mod node;
mod policy;
mod probe;
mod role;
mod telemetry;

#[doc(hidden)]
pub use cli::main;
