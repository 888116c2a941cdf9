//! Opens a connection and closes it.

use crate::api::probe::tcp_socket::{TcpSocketObservation, TcpSocketProbe};
use crate::probe::error::ProbeError;
use crate::probe::net::endpoint;
use crate::probe::observation::Observation;
use crate::probe::run::RunContext;

pub async fn observe(
    settings: &TcpSocketProbe,
    run: &RunContext,
) -> Result<Observation<TcpSocketObservation>, ProbeError> {
    endpoint::connect(&settings.endpoint, run).await?;
    let summary = format!("connected to {}", endpoint::name(&settings.endpoint, run)?);
    Ok(Observation { fields: TcpSocketObservation {}, passes: true, summary, absent: Vec::new() })
}
