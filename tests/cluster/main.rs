//! The real binary and library against a real API server.

#![allow(clippy::unwrap_used, clippy::panic, reason = "a failed helper fails its test")]

mod actions;
mod budget;
mod conditions;
mod controller;
mod corpus;
mod crd;
mod drain;
mod install;
mod kinds;
mod leadership;
mod library;
mod logs;
mod ownership;
mod probes;
mod recipes;
mod status;
#[path = "../support/mod.rs"]
mod support;
mod telemetry;
mod uninstall;
