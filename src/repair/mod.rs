//! Takes a repair through its steps, by the six rules of `docs/repair.md`.
//!
//! A `NodeRepair` holds all that must outlast a restart: its phase, and each attempt at a step.
//!
//! 1. When `crate::action::repair` and the budgets let a repair begin, `start` makes the object.
//! 2. `decide` is the one decision from then on. It returns the next status, and the drain or task to run.
//! 3. `controller` stores that status, and carries out the steps that go through the API server.
//! 4. `agent` carries out the steps on the node, each at most once.
//!
//! Both roles ask `permit` whether people let the repair go on. `events` words what has happened.

pub mod agent;
pub mod controller;
mod decide;
pub mod events;
pub mod permit;
mod start;
#[cfg(test)]
mod tests;

pub use decide::gates::lacks_finalizer;
pub use decide::memory::{RepairReports, RepairTimers, StepReport, TaskKind};
pub use decide::status::uninstalled;
pub use decide::task::{StepTask, object_deletions, pod_stops};
pub use decide::{RepairDecision, decide};
pub use start::new_repair;
