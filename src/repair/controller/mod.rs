//! The controller's part in a repair.
//!
//! The `runner` is part of the controller's state machine and does no I/O. It decides on the repairs that its `queue` has
//! due, and returns the `calls` to make: writes of a `NodeRepair`, and `tasks`. A task deletes a Node, hands it to a
//! `remediation`, or runs a `step_pod` through `pod_calls`.
//!
//! A repair that passes the budget checks is created as a `NodeRepair` first, and takes its budget slot when that request is
//! sent. The Node's effects and record follow the `NodeRepair`, never the other way round. Repairs are decided on in batches,
//! between which the watches are read. The controller watches repairs only once a policy has one, or the cluster holds one.
//! While that watch is down, policies with repairs write nothing.

pub mod calls;
mod pod_calls;
mod queue;
mod remediation;
mod runner;
pub mod step_pod;
pub mod tasks;
mod watch;

pub use runner::{Caches, RepairCall, RepairRunner, RepairWrite};
pub use watch::CATCH_UP_TIMEOUT;
