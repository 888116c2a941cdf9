//! Decides what a Node's conditions say. Nothing here does I/O or reads a clock: time is an argument.
//!
//! 1. `ownership` says which policy may write which condition.
//! 2. In the agent, `assess` turns the verdicts of a condition's probes into its status, reason and `message`. After a
//!    restart, `latched` restores the verdicts of log probes from the Node.
//! 3. `update` puts all conditions on a copy of the Node, and `heartbeat` says when that is written. `events` words what
//!    has changed.
//! 4. In the controller, a condition whose heartbeat has stopped is marked `stale`, and one that no policy wants is
//!    removed (`orphans`).

pub mod assess;
pub mod events;
pub mod heartbeat;
pub mod latched;
pub mod message;
pub mod orphans;
pub mod ownership;
pub mod stale;
pub mod update;
