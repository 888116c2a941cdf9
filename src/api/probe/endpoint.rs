//! Where a network probe connects to: a TCP port of one host or of many Pods, or a Unix socket.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::pod::PodProbe;
use crate::api::schema::{ABSOLUTE_PATH, rule};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Endpoint {
    /// The host name or address to connect to. $(NODE_NAME) and $(NODE_IP) are expanded. Default 127.0.0.1.
    #[schemars(length(min = 1, max = 253))]
    pub host: Option<String>,
    /// Instead of host: each running Pod on this node that matches is a target. The agent must be allowed to watch
    /// Pods (chart value agent.watchPods).
    pub pods: Option<PodProbe>,
    /// The TCP port, as a number.
    #[schemars(range(min = 1))]
    pub port: Option<u16>,
    /// The path of a Unix socket on the node, instead of a port.
    #[schemars(length(max = 4096), pattern(ABSOLUTE_PATH))]
    pub socket_path: Option<String>,
}

impl Endpoint {
    /// The CRD's rules for a kind that flattens an endpoint into itself.
    pub fn rules() -> Vec<Value> {
        Self::rules_with("has(self.port) != has(self.socketPath)")
    }

    /// The same for a kind that has a rule of its own for whether it knows where to connect.
    pub fn rules_with(has_one_address: &str) -> Vec<Value> {
        vec![
            rule(has_one_address, "set either port or socketPath, and not both"),
            rule(
                "!has(self.pods) || !(has(self.host) || has(self.socketPath))",
                "pods are reached at their own addresses: remove host and socketPath, and set port",
            ),
        ]
    }
}
