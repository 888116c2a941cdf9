//! The `grpc` probe: `call` makes one call, to the standard service in `health` or to a container runtime in `cri`.

mod call;
mod cri;
mod health;

use crate::api::probe::grpc::{GrpcApi, GrpcObservation, GrpcProbe};
use crate::probe::error::ProbeError;
use crate::probe::observation::Observation;
use crate::probe::run::RunContext;

pub async fn observe(settings: &GrpcProbe, run: &RunContext) -> Result<Observation, ProbeError> {
    let mut endpoint = settings.endpoint.clone();
    let (status, summary) = match settings.api {
        None | Some(GrpcApi::Health) => health::check(&endpoint, &settings.service, run).await?,
        Some(GrpcApi::Cri) => {
            if endpoint.port.is_none() && endpoint.socket_path.is_none() {
                endpoint.socket_path = Some(run.blocking(cri::find_socket).await?);
            }
            cri::status(&endpoint, run).await?
        }
    };
    let fields = GrpcObservation { status };
    let mut observation = Observation { fields, passes: passes(status), summary, absent: Vec::new() }.into_json()?;
    observation.fields["target"] = crate::probe::endpoint::name(&endpoint, run)?.into();
    Ok(observation)
}

/// The result of a probe that has no `expect`.
pub fn passes(status: &str) -> bool {
    status == "SERVING"
}
