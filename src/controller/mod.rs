//! The cluster role: marks conditions stale, carries out actions and repairs, removes orphaned conditions and writes each
//! policy's status.
//!
//! Every decision is made by the state machine in `state`, which does no I/O. The loop in `run` feeds it what the
//! watches, the Lease and the writes bring, and carries out its commands.
//!
//! Every replica watches all Nodes and keeps its own timers, but only the holder of the Lease writes.
//!
//! - The leader renews the Lease every 2 seconds, and stops writing 10 seconds after the start of its last successful
//!   renewal. A standby takes over once it has seen no change in the Lease for 15 seconds. `--lease-seconds` scales all
//!   three.
//! - A clean shutdown releases the Lease. A new leader writes nothing until it has seen all that the old one wrote.
//! - A replica competes for the Lease only once it has listed Nodes and policies. It stops renewing when its watch of
//!   Nodes has been failing for 15 seconds.
//!
//! Timers run on a monotonic clock. The clock stops while the API server is unreachable, and for 10 seconds afterwards
//! so that agents can come out of their backoff. It is never compared with a time that another machine wrote.
//!
//! Before the controller removes an orphaned condition, it gives the agent 2 seconds to do so. It then reads the
//! policies directly from the API server, since its cache may lag behind the agent's.

mod clock;
pub mod drains;
mod evictor;
pub mod leader;
mod peers;
mod run;
pub mod state;
mod statuses;

pub use run::{ControllerOptions, run};
