//! Decides what to do to nodes because of their conditions. Nothing here does I/O or reads a clock.
//!
//! An action passes through the folders in this order. Each starts at its `mod.rs`.
//!
//! 1. `trigger`: does its `when` hold on this node, and for how long has it?
//! 2. `node`: what should this one node carry? That gives an edited copy of the Node, and the actions that want to start.
//! 3. `budget`: may one of those start, given all other nodes?
//! 4. `planner`: which nodes need another look, and which write goes next?
//! 5. `drain` and `repair`: which Pods does it evict, and when does it start a `NodeRepair`?
//! 6. `report`: what are people told?
//!
//! `controller/state/machine.rs` calls the planner. `crate::node` sends the writes, and `controller/drains.rs` the
//! evictions.
//!
//! All folders read the same `input`, and give one of the reasons in `withheld` for an action that does not go ahead.
//!
//! A `Duration` that stands for a point in time is a reading of the controller's `ObservedClock`, unless it is called
//! monotonic.

mod budget;
pub mod drain;
mod input;
mod node;
mod planner;
pub mod repair;
pub mod report;
#[cfg(test)]
mod tests;
mod trigger;
mod withheld;

pub use budget::StepBudget;
pub use input::{Limits, NodeState, Nodes, PlanInput};
pub use node::apply::{release_all, with_outside_edits};
pub use node::effect::presence;
pub use node::release::{is_acknowledged, is_released_by_a_silence, release_time};
pub use node::{AfterDrain, DrainOrder};
pub use planner::Planner;
pub use planner::dispatch::{Dispatcher, WriteEnd, WriteSlots, next_repair};
pub use repair::eligibility::starts_as_planned;
pub use repair::link::is_cordoned_by_others;
pub use repair::request::open_request;
pub use report::ActionSummary;
pub use report::details::details;
pub use report::explain::{
    ActionStage, ActionState, ActiveRepair, Explanation, cause_of, explain, set_by_others, would_do,
};
pub use trigger::observed::{NodeHistory, PolicyHistory};
pub use trigger::{TermMeaning, Trigger, meaning, reason as trigger_reason, terms_to_cure};
pub use withheld::{BudgetCheck, DrainHold, HeldAction, HeldState, WithheldReason};
