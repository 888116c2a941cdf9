//! The controller as a state machine: events go in, commands come out, and nothing here does I/O or reads a clock.
//!
//! `machine` holds the parts and passes each event to those that it concerns. Each part has state of its own: the policies,
//! the Nodes and their sums (`view`, `nodes`, `counts`), stale and orphaned conditions (`sweeps`), the writes in flight (`gate`),
//! `repairs` with their `repair_queue`, silences (`overrides`), and how far behind the controller is (`lag`). Actions are
//! the business of `action::Planner`. `reports` turns the state into statuses and gauges.

mod copy;
mod counts;
mod gate;
mod interface;
mod lag;
mod machine;
mod nodes;
mod overrides;
mod repair_queue;
mod repairs;
mod reports;
mod sweeps;
mod view;

pub use interface::{ControllerCommand, Gauges, Moment, RepairWrite};
pub use machine::ControllerState;
