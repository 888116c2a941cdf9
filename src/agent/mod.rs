//! The per-node role: watches the policies and its own Node, runs the probes, and keeps the conditions.
//!
//! `state` decides what to write and when, without I/O. The loop in `run` connects it to the watches, the probes and
//! the API server.
//!
//! It watches the policies and its own Node, and decides nothing until it has a complete list of both. The moment of
//! its heartbeat within each period is computed from the node's name and the wall clock, so a fleet's writes stay
//! spread out even if all agents start together.
//!
//! After a restart, it reads its earlier results from the Node. If the record shows that a condition was evaluated in
//! this boot, the condition is kept until the probes confirm or contradict it.
//!
//! After a watch error it resumes from its last `resourceVersion`, so an outage is not followed by a list from every
//! node. It lists again only if the watch cannot be resumed, as when that version has expired. Pods are listed from the
//! API server's cache.
//!
//! A second agent on the same node waits for the first one's lock in `--state-dir`. If that folder cannot be written,
//! the agent warns and keeps running.

pub mod init;
mod lock;
mod pods;
mod refusals;
mod run;
pub mod state;

pub use run::{AgentOptions, run};
