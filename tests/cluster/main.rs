//! The real binary and library against a real API server.

#![allow(clippy::unwrap_used, clippy::panic, reason = "a failed helper fails its test")]

mod conditions;
mod controller;
mod corpus;
mod crd;
mod install;
mod kinds;
mod leadership;
mod library;
mod logs;
mod ownership;
mod probes;
#[path = "../support/mod.rs"]
mod support;
mod telemetry;
mod uninstall;
