//! The call `Status` of the Container Runtime Interface, by which the kubelet too tells whether the runtime is ready.

use std::path::Path;

use super::call::call;
use crate::api::probe::endpoint::Endpoint;
use crate::probe::error::ProbeError;
use crate::probe::host::root::{HostRoot, is_absent};
use crate::probe::net::endpoint;
use crate::probe::run::RunContext;

/// containerd's own socket comes last, since a node with another runtime may have it too, for Docker.
const SOCKETS: [&str; 6] = [
    "/var/snap/microk8s/common/run/containerd.sock",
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

/// The usual sockets that the node has. It may block.
pub fn find_sockets(root: &HostRoot) -> Result<Vec<String>, ProbeError> {
    let exists = |path: &Path| !root.resolve(path).is_err_and(|error| is_absent(&error));
    let found: Vec<_> = SOCKETS.into_iter().filter(|socket| exists(Path::new(socket))).map(str::to_owned).collect();
    // A runtime that stops removes its socket and leaves its folder. Without one, it must be another runtime that runs.
    let has_folder = |socket: &&str| Path::new(socket).parent().is_some_and(|it| it != "/run" && exists(it));
    match SOCKETS.into_iter().find(has_folder) {
        _ if !found.is_empty() => Ok(found),
        Some(socket) => Err(ProbeError::Unreachable(format!("the socket {socket} does not exist"))),
        None => Err(ProbeError::CannotObserve("no container runtime is in its usual place: set socketPath".into())),
    }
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
