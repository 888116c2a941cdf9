//! Each probe kind against the real thing, through `nodepulse check`.

#![allow(clippy::unwrap_used, clippy::panic, reason = "a failed helper fails its test")]

mod catalogue;
mod cloud_notice;
mod credentials;
mod dns;
mod exec;
mod file;
mod filesystem;
mod glob;
mod grpc;
mod hardware_examples;
mod http_get;
mod log;
mod log_examples;
mod metric;
mod mounts;
mod process;
mod servers;
mod sysfs;
mod system;
mod systemd;
mod tcp_socket;
mod tls;
