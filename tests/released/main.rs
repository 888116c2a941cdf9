//! What the release offered and stored still works. README.md says where the fixtures come from.
//!
//! These tests use only the binary, the chart and the API server, so that they hold whatever becomes of the code.

#![allow(clippy::expect_used, clippy::unwrap_used, clippy::panic, reason = "a failed helper fails its test")]

mod interfaces;
mod scenarios;
mod stored;
