//! What all `peers` probes of a node share. It exists only while there is one.

use std::collections::BTreeMap;
use std::net::IpAddr;

use tokio::time::Instant;

use crate::api::probe::peers::PeersObservation;
use crate::peers::blame::BlameHistory;
use crate::peers::witness::Witness;

/// What was observed and its summary, or why nothing can be said of this node.
pub type RoundResult = Result<(PeersObservation, String), String>;

#[derive(Default)]
pub struct PeerRounds {
    pub witness: Option<Witness>,
    /// By the address of this node's responder.
    pub histories: BTreeMap<IpAddr, BlameHistory>,
    /// The zero of the histories' clock.
    pub started: Option<Instant>,
    /// With the time at which that round ended.
    pub latest: Option<(Instant, RoundResult)>,
}
