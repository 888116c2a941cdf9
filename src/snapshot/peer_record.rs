//! The Node annotation in which the controller tells an agent its responder and its peers.
//!
//! ```json
//! {"version": 1, "podUID": "…", "own": {"node": "w1", "zone": "a", "hostIP": "192.0.2.1", "podIPs": ["10.0.1.5"]},
//!  "peers": [{"node": "w7", "zone": "b", "hostIP": "192.0.2.7", "podIPs": ["10.0.7.9"]}]}
//! ```

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::stored::RecordFormat;

pub const PEERS_ANNOTATION: &str = "nodepulse.io/peers";
/// Enough for nine nodes with the longest names.
pub const PEERS_BYTES: usize = 8192;
pub const MAX_PEERS: usize = 8;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PeerRecord {
    /// That of the node's own responder.
    #[serde(rename = "podUID")]
    pub pod_uid: String,
    pub own: Peer,
    pub peers: Vec<Peer>,
    /// Whether no other node of its zone has a responder, not even one that is down for now.
    #[serde(rename = "aloneInZone", default, skip_serializing_if = "std::ops::Not::not")]
    pub is_alone_in_its_zone: bool,
}

/// A node with a running responder.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Peer {
    pub node: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub zone: String,
    #[serde(rename = "hostIP")]
    pub host_ip: IpAddr,
    /// The responder's addresses, one for each IP family.
    #[serde(rename = "podIPs")]
    pub pod_ips: Vec<IpAddr>,
}

impl RecordFormat for PeerRecord {
    const VERSION: u32 = 1;

    fn sanitize(&mut self) {
        self.peers.truncate(MAX_PEERS);
        self.own.pod_ips.truncate(2);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::snapshot::Stored;

    /// Stored on users' Nodes: every later release must read this text.
    const VERSION_1: &str = concat!(
        r#"{"version":1,"podUID":"u","own":{"node":"a","hostIP":"192.0.2.1","podIPs":["10.0.0.1","fd00::1"]},"#,
        r#""peers":[{"node":"b","zone":"z","hostIP":"192.0.2.2","podIPs":["10.0.0.2"]}],"aloneInZone":true}"#,
    );

    #[test]
    fn version_1_round_trips() {
        assert_eq!(Stored::<PeerRecord>::parse(Some(VERSION_1)).text().as_deref(), Some(VERSION_1));
    }
}
