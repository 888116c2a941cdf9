//! The call `Status` of the Container Runtime Interface, by which the kubelet too tells whether the runtime is ready.

use super::call::call;
use crate::api::probe::endpoint::Endpoint;
use crate::probe::endpoint;
use crate::probe::error::ProbeError;
use crate::probe::root::{HostRoot, is_absent};
use crate::probe::run::RunContext;

/// containerd's own socket comes last, since a node with another runtime may have it too, for Docker.
const SOCKETS: [&str; 5] = [
    "/run/k3s/containerd/containerd.sock",
    "/run/k0s/containerd.sock",
    "/run/crio/crio.sock",
    "/run/cri-dockerd.sock",
    "/run/containerd/containerd.sock",
];

#[derive(prost::Message)]
struct StatusResponse {
    #[prost(message, tag = "1")]
    status: Option<RuntimeStatus>,
}

#[derive(prost::Message)]
struct RuntimeStatus {
    #[prost(message, repeated, tag = "1")]
    conditions: Vec<RuntimeCondition>,
}

#[derive(prost::Message)]
struct RuntimeCondition {
    #[prost(string, tag = "1")]
    type_: String,
    #[prost(bool, tag = "2")]
    status: bool,
    #[prost(string, tag = "3")]
    reason: String,
}

/// The first of the usual sockets that the node has. It may block.
pub fn find_socket(root: &HostRoot) -> Result<String, ProbeError> {
    let found = SOCKETS.into_iter().find(|path| !root.resolve(path).is_err_and(|error| is_absent(&error)));
    // A runtime removes its socket when it stops.
    found.map(str::to_owned).ok_or_else(|| {
        ProbeError::Unreachable(
            "no container runtime has a socket in its usual place: start it, or set socketPath".into(),
        )
    })
}

/// Returns the status in the words of the health service, and a summary for a person.
pub async fn status(endpoint: &Endpoint, run: &RunContext) -> Result<(&'static str, String), ProbeError> {
    let reply: Option<StatusResponse> = call(endpoint, ("runtime.v1.RuntimeService", "Status"), &(), run).await?;
    let conditions = reply.and_then(|reply| reply.status).unwrap_or_default().conditions;
    // The other condition, NetworkReady, is about the network plugin, which no restart of the runtime cures.
    let (status, answer) = match conditions.into_iter().find(|condition| condition.type_ == "RuntimeReady") {
        Some(RuntimeCondition { status: true, .. }) => ("SERVING", "is ready".to_owned()),
        Some(RuntimeCondition { reason, .. }) => ("NOT_SERVING", format!("is not ready: {reason}")),
        None => ("UNKNOWN", "does not say whether it is ready".to_owned()),
    };
    Ok((status, format!("the container runtime at {} {answer}", endpoint::name(endpoint, run)?)))
}
