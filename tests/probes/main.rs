//! Each probe kind against the real thing, through `nodepulse check`.

#![allow(clippy::unwrap_used, clippy::panic, reason = "a failed helper fails its test")]

mod exec;
mod file;
mod filesystem;
mod http_get;
mod log;
mod log_examples;
#[path = "../support/mod.rs"]
mod support;
mod tcp_socket;
