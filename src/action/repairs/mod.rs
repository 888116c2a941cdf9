//! What the planner needs to know of repairs. `crate::repair` takes each through its steps.
//!
//! The `cache` holds every `NodeRepair`, with a `ledger` of what repairs of different nodes share: an action's limit on
//! deletions, and replacements. `history` reads one node's earlier repairs.

mod cache;
pub mod history;
mod ledger;

pub use cache::{RepairArrival, RepairCache};
pub use ledger::{DeletionLimit, deleting_attempt};
