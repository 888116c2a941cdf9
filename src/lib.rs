//! nodepulse is a Kubernetes operator that finds sick nodes, reports them in node conditions, and repairs them.
//!
//! The crate is mainly its binary. The one part on offer as a library is [`node`], which edits Nodes without
//! overwriting what others wrote.

mod action;
mod agent;
mod api;
mod cel;
mod cli;
mod cluster;
mod condition;
mod controller;
mod deadlines;
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzz;
mod glob;
mod import;
mod kube_api;
pub mod node;
mod pattern;
mod peers;
mod policy;
mod preview;
mod probe;
mod quantity;
mod repair;
mod runtime;
mod scheduler;
mod simulation;
mod snapshot;
mod status;
mod telemetry;
#[cfg(test)]
mod testing;
mod text;
mod time;

#[doc(hidden)]
pub use cli::main;
