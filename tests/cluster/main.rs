//! The real binary and library against a real API server.

#![allow(clippy::unwrap_used, clippy::panic, reason = "a failed helper fails its test")]

mod conditions;
mod corpus;
mod crd;
#[path = "../support/mod.rs"]
mod support;
