//! The commands that need no cluster.

#![allow(clippy::unwrap_used, clippy::panic, reason = "a failed helper fails its test")]

mod check;
mod connecting;
mod files;
mod help;
mod import;
mod test;
mod validate;
