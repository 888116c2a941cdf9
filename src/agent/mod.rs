//! The per-node role: watches the policies and its own Node, runs the probes, and keeps the conditions.
//!
//! `state` decides what to write and when, without I/O. The loop in `run` connects it to the watches, the probes and
//! the API server.

mod attempts;
pub mod init;
mod lock;
mod outputs;
mod pods;
mod refusals;
pub mod repairer;
pub mod repairs;
mod run;
pub mod state;

pub use run::{AgentOptions, run};
