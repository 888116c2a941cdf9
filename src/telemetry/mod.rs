//! Logs, metrics, health endpoints and Events.

pub mod events;
pub mod logs;
pub mod metrics;
pub mod server;
