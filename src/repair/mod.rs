//! Takes a repair through its steps, by the six rules of `docs/repair.md`. Nothing here does I/O or reads a clock.
//!
//! A `NodeRepair` holds all that must outlast a restart: its phase, and each attempt at a step. The controller keeps only
//! timers and the reports of its own calls (`memory`), and a new leader starts those from zero.
//!
//! When `action` lets a repair start, `start` makes the object. From then on [`decide`] is the one decision: it reads the
//! repair's `state`, finds a transition, and returns the next `status` with the drain or `task` to run.
//!
//! | question | answered in |
//! |---|---|
//! | Have people let the repair go on? The agent asks this too, in `order`. | `permit` |
//! | May this step go ahead? | `gates` |
//! | How has the attempt ended? | `attempt`, `running`, `step_pod` |
//! | Is the node cured, healthy or sick? | `verify`, `node_tests` |
//! | Has another Node taken a deleted one's place? | `replacement` |
//! | What is left to do once it has ended? | `finally` |

mod attempt;
mod changes;
mod context;
mod decide;
pub mod events;
mod finally;
mod gates;
mod memory;
mod node_tests;
pub mod order;
pub mod permit;
mod replacement;
mod running;
mod start;
mod state;
mod status;
pub mod step_pod;
mod task;
#[cfg(test)]
mod tests;
mod verify;
mod wait;

pub use decide::{RepairDecision, decide};
pub use gates::lacks_finalizer;
pub use memory::{RepairReports, RepairTimers, StepReport, TaskKind};
pub use start::new_repair;
pub use status::uninstalled;
pub use task::{StepTask, object_deletions, pod_stops};
