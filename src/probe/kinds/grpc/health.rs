//! The standard gRPC health service: <https://grpc.io/docs/guides/health-checking/>.

use super::call::call;
use crate::api::probe::endpoint::Endpoint;
use crate::probe::error::ProbeError;
use crate::probe::net::endpoint;
use crate::probe::run::RunContext;

#[derive(prost::Message)]
struct HealthCheckRequest {
    #[prost(string, tag = "1")]
    service: String,
}

#[derive(prost::Message)]
struct HealthCheckResponse {
    #[prost(int32, tag = "1")]
    status: i32,
}

/// Returns the status, and a summary for a person.
pub async fn check(endpoint: &Endpoint, service: &str, run: &RunContext) -> Result<(&'static str, String), ProbeError> {
    let request = HealthCheckRequest { service: service.into() };
    let reply: Option<HealthCheckResponse> = call(endpoint, ("grpc.health.v1.Health", "Check"), &request, run).await?;
    let status = match reply.map(|reply| reply.status) {
        Some(1) => "SERVING",
        Some(2) => "NOT_SERVING",
        Some(3) | None => "SERVICE_UNKNOWN",
        Some(_) => "UNKNOWN",
    };
    let about = if service.is_empty() { String::new() } else { format!(" for {service}") };
    Ok((status, format!("{} answered {status}{about}", endpoint::name(endpoint, run)?)))
}
