//! Decides what to do to nodes because of their conditions. Nothing here does I/O or reads a clock.
//!
//! For one node: its conditions, and how long the controller has seen them (`observed`), give each action a `trigger`.
//! `desired` works out what to release and what wants to start, and `node_plan` and `apply` turn that into an edited
//! copy of the Node.
//!
//! For the cluster: the `planner` plans each node again when it changes, and keeps an `index` for each policy and the
//! `usage` of budgets. `dispatch` picks the next write and lets new actions through the `budget` checks. `retry` and
//! `damping` hold back one policy's writes to one node. `drain` and `evictions` decide which Pods to evict, and `report`, `events`
//! and `explain` put it all into words.
//!
//! An action with a repair starts as a `NodeRepair`, which `crate::repair` takes through its steps. Here, `repairs`
//! knows those objects, `repair_eligibility` says when one may start, and `repair_link` makes
//! the node's effects follow it. A `request` of `nodepulse run` starts one without a trigger.
//!
//! A `Duration` that stands for a point in time is a reading of the controller's `ObservedClock`, unless it is called
//! monotonic.

mod apply;
mod budget;
mod change_log;
mod damping;
mod desired;
mod dispatch;
pub mod drain;
pub mod effect;
mod eligibility;
pub mod events;
pub mod evictions;
mod explain;
mod index;
mod input;
mod karpenter;
mod node_plan;
mod node_work;
mod observed;
mod planner;
mod release;
mod released_by;
mod remark;
mod repair_eligibility;
mod repair_link;
pub mod repairs;
mod replan_queue;
mod report;
mod request;
mod retry;
#[cfg(test)]
mod tests;
mod trigger;
mod usage;
mod withheld;

pub use apply::{release_all, with_outside_edits};
pub use budget::StepBudget;
pub use dispatch::{Dispatcher, WriteEnd, WriteSlots, next_repair};
pub use explain::{ActionStage, ActionState, ActiveRepair, Explanation, cause_of, explain, set_by_others, would_do};
pub use input::{Limits, NodeState, Nodes, PlanInput};
pub use node_plan::{AfterDrain, DrainOrder};
pub use observed::{NodeHistory, PolicyHistory};
pub use planner::Planner;
pub use release::{is_acknowledged, is_released_by_a_silence, release_time};
pub use remark::remarks;
pub use repair_eligibility::starts_as_planned;
pub use repair_link::is_cordoned_by_others;
pub use report::ActionSummary;
pub use request::open_request;
pub use trigger::{TermMeaning, Trigger, meaning, reason as trigger_reason, terms_to_cure};
pub use withheld::{Brake, DrainHold, HeldAction, HeldState, WithheldReason};
