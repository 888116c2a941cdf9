//! A cluster in memory, on virtual time. `nodepulse test` and the simulation both run on it.
//!
//! Only what lies outside nodepulse is made up here: the API `server` with its `pods` and `step_pods`, the `network` that carries calls
//! and each `watch`, and the `host` on which steps run. The `controller` and each `agent` are the product's own state
//! machines and protocols, with a loop around them that is polled instead of woken.
//!
//! Whoever uses it plays the machines and the people, moves the server's clock, and then lets each process step.

#![cfg_attr(not(test), allow(dead_code, reason = "only the simulation breaks links, and restores the server"))]

mod agent;
mod controller;
mod eviction;
mod host;
mod network;
mod pods;
mod server;
mod step_behaviour;
mod step_pods;
mod watch;

pub use agent::{AgentProbes, MemoryAgent};
pub use controller::MemoryController;
pub use network::{Link, Network};
pub use pods::MemoryPod;
pub use server::{RaisedEvent, Server, Verb};
pub use step_behaviour::StepBehaviour;
#[cfg(test)]
pub use {
    server::{AuditEvent, ServerEvent, StoredObjects},
    watch::Connection,
};
