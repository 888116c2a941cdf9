//! Runs the controller's state machine for a command, on a copy of the cluster. Nothing here does I/O or reads a clock.
//!
//! A command has not watched the cluster, so it takes the times on Nodes and repairs as true, and does not know how often
//! a condition has changed. `dry_run` holds the copy and plans on it. `plan` compares two dry runs, for
//! `nodepulse plan`, and `forecast` says what one of them does with each action.

mod dry_run;
mod forecast;
mod plan;

pub use dry_run::{ClusterCopy, held_actions};
pub use forecast::{ActionForecast, ForecastKind};
pub use plan::{Plan, PolicyChange, PolicyPlan, plan};
