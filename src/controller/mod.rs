//! The cluster role: marks conditions stale, carries out actions, removes orphaned conditions and writes each policy's
//! status.
//!
//! Every decision is made by the state machine in `state`, which does no I/O. The loop in `run` feeds it what the
//! watches, the Lease and the writes bring, and carries out its commands.

mod clock;
pub mod drains;
mod evictor;
pub mod leader;
mod peers;
mod remediation;
mod repairs;
mod run;
pub mod state;
mod statuses;
mod step_pods;
pub mod tasks;

pub use run::{ControllerOptions, run};
