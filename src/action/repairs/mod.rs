//! What the planner needs to know of repairs. `crate::repair` takes each through its steps.
//!
//! The `cache` holds every `NodeRepair`, with a `ledger` of what repairs of different nodes share: an action's limit on
//! deletions, and replacements. `history` reads one node's earlier repairs, by which `eligibility` says whether a new
//! one may start. `link` makes the node's effects follow its repair.

mod cache;
mod eligibility;
pub mod history;
mod ledger;
mod link;

pub use cache::{RepairArrival, RepairCache};
pub(super) use eligibility::repair_eligibility;
pub use ledger::{DeletionLimit, deleting_attempt};
pub(super) use link::follow_repairs;
pub use link::is_cordoned_by_others;
