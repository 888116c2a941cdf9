//! When an action starts a repair, and how the Node's effects follow it. `crate::repair` runs the repair itself.
//!
//! `eligibility` says whether one may start, by its trigger or by a `request` of `nodepulse run`. It goes by the `cache` of
//! `NodeRepair` objects: their `history` on this node, and an `index` over all nodes. `link` keeps the action's record on
//! the Node in step with its repair.

mod cache;
pub mod eligibility;
pub mod history;
mod index;
pub mod link;
pub mod request;

pub use cache::{RepairCache, RepairSource};
pub use index::{DeletionLimit, deleting_attempt};
