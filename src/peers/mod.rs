//! Finds the node whose Pods cannot reach those of other nodes. `docs/architecture.md` says why it works this way.
//!
//! The controller gives each node a few peers (`ring`). On each run of a `peers` probe, the agent asks its peers' agents
//! what they see (`witness`), over the nodes' own network. It then has the `responder` on its node `ping` those of the
//! peers, over the Pod network. From both it decides whether its own node is at fault (`blame`).

pub mod blame;
mod datagrams;
pub mod ping;
pub mod responder;
pub mod ring;
#[cfg(test)]
mod simulation;
pub mod witness;
