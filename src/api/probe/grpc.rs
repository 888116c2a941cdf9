//! The settings of a `grpc` probe, and what it observes.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::endpoint::Endpoint;

const HAS_ONE_ADDRESS: &str = "has(self.port) != has(self.socketPath) \
    || (!has(self.port) && !has(self.host) && !has(self.pods) && has(self.api) && self.api == 'CRI')";

/// Asks a gRPC server without TLS for its health: through the standard health service, as a Pod's probe does, or through
/// the Container Runtime Interface. Passes by default when the status is SERVING.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = Endpoint::rules_with(HAS_ONE_ADDRESS)))]
pub struct GrpcProbe {
    #[serde(flatten)]
    pub endpoint: Endpoint,
    /// Health (the default) calls the standard health service. CRI asks a container runtime whether it is ready, and
    /// without socketPath finds the socket of containerd, CRI-O, cri-dockerd, k3s, RKE2, k0s or MicroK8s.
    pub api: Option<GrpcApi>,
    /// The service to ask the health service about. Default: the server as a whole.
    #[serde(default)]
    #[schemars(length(max = 1024))]
    pub service: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum GrpcApi {
    Health,
    #[serde(rename = "CRI")]
    Cri,
}

#[derive(Serialize, JsonSchema)]
pub struct GrpcObservation {
    /// SERVING, NOT_SERVING, UNKNOWN, or SERVICE_UNKNOWN if the server has no such service. A container runtime is
    /// SERVING while its condition RuntimeReady is true.
    pub status: &'static str,
}
