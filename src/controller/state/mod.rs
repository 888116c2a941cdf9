//! The controller as a state machine: events go in, commands come out, and nothing here does I/O or reads a clock.
//!
//! `machine` holds the parts and passes each event to those that it concerns. Each part has state of its own: the policies,
//! the Nodes and their sums (`view`, `nodes`, `counts`), stale and orphaned conditions (`sweeps`), the writes in flight (`gate`),
//! silences (`overrides`), and how far behind the controller is (`lag`). Actions are the business of `action::Planner`,
//! and repairs of `repair::controller`. `reports` turns the state into statuses and gauges.
//!
//! `ControllerState` takes events and returns commands: write this Node, run these drains, list again. The work for a
//! change depends on the nodes that it concerns, not on the size of the cluster.
//!
//! 1. A changed Node becomes dirty; a heartbeat alone normally does not make it so. A node that waits, as for
//!    `forSeconds`, has a deadline, and costs nothing until then.
//! 2. The *planner* plans every dirty or due node before the next write is chosen. Each plan updates the budget counts
//!    and each policy's queues.
//! 3. The *dispatcher* takes writes from those queues in order. An action that disrupts a node must pass the budget
//!    checks, a chain of named checks, of which the first that objects is reported.
//! 4. Four times a second, deadlines are checked, and the statuses of the policies that changed are rebuilt.
//!
//! When a policy is created, edited or deleted, the nodes that it may concern are planned in batches of 50. That policy
//! writes nothing until all are done; the others continue.

mod copy;
mod counts;
mod gate;
mod interface;
mod lag;
mod machine;
mod nodes;
mod overrides;
mod reports;
mod sweeps;
mod view;

pub use interface::{ControllerCommand, Gauges, Moment};
pub use machine::ControllerState;
