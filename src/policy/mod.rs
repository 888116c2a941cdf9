//! Every decision, as pure functions. Nothing here does I/O or reads a clock: time is an argument.
//!
//! A stored object becomes a [`Policy`] (`compile`). On a node, each run's observation becomes an outcome (`judge`),
//! outcomes become a verdict (`verdict`), verdicts become a condition (`assess`), and conditions become an edited copy
//! of the [`NodeView`] (`publish`), written when `pace` allows. The controller edits copies too (`sweep`), timed by
//! `sight`, and sums the nodes up (`tally`, `status`). It plans what to do about conditions in `action`.
//! Both roles ask `ownership` who may write which condition.

pub mod action;
pub mod assess;
pub mod compile;
pub mod election;
pub mod expression;
pub mod judge;
pub mod latch;
pub mod ledger;
pub mod notice;
pub mod ownership;
pub mod pace;
pub mod publish;
pub mod quantity;
pub mod record;
pub mod schema_check;
pub mod selector;
pub mod sight;
pub mod status;
pub mod sweep;
pub mod tally;
#[cfg(test)]
pub mod testing;
pub mod text;
pub mod verdict;
pub mod view;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use compile::{Policy, Probe, Problem};
pub use view::{Condition, NodeView};

pub type Policies = BTreeMap<String, Arc<Policy>>;
/// Shared text: a fleet repeats the same labels, types and messages on every node.
pub type Text = Arc<str>;
/// Wall-clock time. It is only ever written down or compared for equality, never used to time anything.
pub type Timestamp = chrono::DateTime<chrono::Utc>;

/// The reasons that nodepulse gives of its own accord.
pub mod reason {
    pub const PROBES_PASSING: &str = "ProbesPassing";
    pub const PENDING: &str = "Pending";
    pub const PROBE_ERROR: &str = "ProbeError";
    pub const INVALID_POLICY: &str = "InvalidPolicy";
    pub const HEARTBEAT_STALE: &str = "HeartbeatStale";
    pub const CONFLICT: &str = "Conflict";
    pub const NO_AGENT: &str = "NoAgent";
}

/// A time as Kubernetes stores it: in whole seconds.
pub fn rfc3339(time: Timestamp) -> String {
    time.to_rfc3339_opts(chrono::SecondsFormat::Secs, true)
}
