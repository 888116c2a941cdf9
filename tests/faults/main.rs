//! The real binaries against a real API server, while everything around them fails. `tests/README.md` has the rules
//! that every write is held to.

#![allow(clippy::unwrap_used, clippy::panic, reason = "a failed helper fails its test")]

mod api;
mod checker;
mod checker_tests;
mod nodes;
mod random;
mod repair_pool;
mod repairs;
mod rig;
mod targets;
