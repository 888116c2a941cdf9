//! The settings of a `peers` probe, and what it observes.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::api::schema::ABSOLUTE_PATH;

/// Pings about 8 other nodes over the Pod network, if the chart runs its responders (chart value podNetwork.enabled).
/// Passes by default unless this node is at fault for lost packets.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PeersProbe {
    /// The kubelet's --root-dir, under which the agent finds its responder. Default /var/lib/kubelet.
    #[schemars(length(max = 1024), pattern(ABSOLUTE_PATH))]
    pub kubelet_dir: Option<String>,
}

#[derive(Clone, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PeersObservation {
    /// Whether this node's Pods can reach none of its peers, or be reached by none, while the peers reach others.
    pub cut_off: bool,
    /// Whether that is so only for packets of the interface's MTU.
    pub loses_large_packets: bool,
    /// The number of peers.
    pub count: usize,
    /// The share of this run's small packets that had no answer, those to peers that are down included.
    pub loss_percent: f64,
}
