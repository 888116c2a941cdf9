//! The real binary and library against a real API server.

#![allow(clippy::unwrap_used, clippy::panic, reason = "a failed helper fails its test")]

mod action_loops;
mod actions;
mod backlog;
mod budget;
mod busy_node;
mod cloud_notices;
mod conditions;
mod controller;
mod corpus;
mod costly_expressions;
mod crd;
mod drain;
mod drain_load;
mod etcd_restore;
mod gitops;
mod install;
mod karpenter;
mod keep_cordon;
mod kinds;
mod leadership;
mod library;
mod logs;
mod memory;
mod ownership;
mod plan;
mod pod_network;
mod pod_starts;
mod probes;
mod recipes;
mod refused_writes;
mod repairs;
mod silence;
mod status;
mod summary;
mod targets;
mod telemetry;
mod triggers;
mod uninstall;
mod version_skew;
mod watch_resumption;

use std::process::Command;

use support::binary;
use support::check::{Finished, run};
use support::cluster::Cluster;

/// Runs a subcommand to its end, as an administrator of `cluster`.
fn nodepulse(cluster: &Cluster, args: &[&str]) -> Finished {
    run(Command::new(binary()).args(args).env("KUBECONFIG", cluster.kubeconfig()), "")
}
