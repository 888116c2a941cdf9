//! The real binary and library against a real API server.

#![allow(clippy::unwrap_used, clippy::panic, reason = "a failed helper fails its test")]

mod conditions;
mod corpus;
mod crd;
mod install;
mod logs;
#[path = "../support/mod.rs"]
mod support;
mod uninstall;
