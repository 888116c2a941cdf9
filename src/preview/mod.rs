//! Runs the controller's state machine for a command, on a copy of the cluster. Nothing here does I/O or reads a clock.
//!
//! A command has not watched the cluster, so it takes the times on Nodes and repairs as true, and does not know how often
//! a condition has changed. `rehearsal` holds the copy and plans on it. `plan` compares two rehearsals, for
//! `nodepulse plan`, and `forecast` says what one of them does with each action.

mod forecast;
mod plan;
mod rehearsal;

pub use forecast::{ActionForecast, ForecastKind};
pub use plan::{Plan, PolicyChange, PolicyPlan, plan};
pub use rehearsal::{ClusterCopy, held_actions};
