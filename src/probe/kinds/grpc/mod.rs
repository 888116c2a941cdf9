//! The `grpc` probe: `call` makes one call, to the standard service in `health` or to a container runtime in `cri`.

mod call;
mod cri;
mod health;

use crate::api::probe::endpoint::Endpoint;
use crate::api::probe::grpc::{GrpcApi, GrpcObservation, GrpcProbe};
use crate::probe::error::ProbeError;
use crate::probe::observation::Observation;
use crate::probe::run::RunContext;

pub async fn observe(settings: &GrpcProbe, run: &RunContext) -> Result<Observation, ProbeError> {
    let endpoint = &settings.endpoint;
    if endpoint.port.is_some() || endpoint.socket_path.is_some() {
        return ask(settings, endpoint, run).await;
    }
    let mut first_failure = None;
    for socket in run.blocking(cri::find_sockets).await? {
        let answer = ask(settings, &Endpoint { socket_path: Some(socket.clone()), ..endpoint.clone() }, run).await;
        match (answer, &first_failure) {
            (Ok(observation), None) => return Ok(observation),
            // The first may be the kubelet's runtime that has crashed, or one that was replaced and has left its socket.
            (Ok(_), Some(failure)) => {
                let remedy = "set socketPath to the kubelet's runtime, or delete a socket that is left over";
                return Err(ProbeError::CannotObserve(format!("{socket} answers, but {failure}: {remedy}")));
            }
            (Err(failure), _) => _ = first_failure.get_or_insert(failure),
        }
    }
    Err(first_failure.unwrap_or_else(|| ProbeError::internal("no socket was tried")))
}

async fn ask(settings: &GrpcProbe, endpoint: &Endpoint, run: &RunContext) -> Result<Observation, ProbeError> {
    let (status, summary) = match settings.api {
        None | Some(GrpcApi::Health) => health::check(endpoint, &settings.service, run).await?,
        Some(GrpcApi::Cri) => cri::status(endpoint, run).await?,
    };
    let fields = GrpcObservation { status };
    let mut observation = Observation { fields, passes: passes(status), summary, absent: Vec::new() }.into_json()?;
    observation.fields["target"] = crate::probe::net::endpoint::name(endpoint, run)?.into();
    Ok(observation)
}

/// The result of a probe that has no `expect`.
pub fn passes(status: &str) -> bool {
    status == "SERVING"
}
