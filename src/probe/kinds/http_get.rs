//! Makes an HTTP GET request. The body is read only if an expression needs it.

use crate::api::probe::http_get::{HttpGetObservation, HttpGetProbe};
use crate::probe::content::Content;
use crate::probe::error::ProbeError;
use crate::probe::net::credentials::{self, BearerToken};
use crate::probe::net::http::get;
use crate::probe::observation::Observation;
use crate::probe::run::RunContext;

pub async fn observe(settings: &HttpGetProbe, run: &RunContext) -> Result<Observation, ProbeError> {
    let token = BearerToken::load(&settings.target, run).await?;
    token.mask(request(settings, &token, run).await)
}

async fn request(settings: &HttpGetProbe, token: &BearerToken, run: &RunContext) -> Result<Observation, ProbeError> {
    let mut response = get(&settings.target, token, run).await?;
    let status = response.status.as_u16();
    let summary = format!("{} answered {status}", response.request);
    if cannot_tell(settings, status.into()) {
        return Err(credentials::refused(&settings.target, &summary));
    }
    let mut body = Content::new(run.memory.clone());
    if ["body", "json", "truncated"].into_iter().any(|field| run.probe.reads(field)) {
        while !body.truncated
            && let Some(chunk) = response.chunk().await?
        {
            body.push(&chunk)?;
        }
    }
    let header = |name: &http::HeaderName| {
        let values = response.headers.get_all(name).iter().map(|value| String::from_utf8_lossy(value.as_bytes()));
        (name.to_string(), values.collect::<Vec<_>>().join(", "))
    };
    let absent = vec![("certificateExpiresInSeconds".into(), "the request is not HTTPS".to_owned())];
    let fields = HttpGetObservation {
        status,
        headers: response.headers.keys().map(header).collect(),
        body: body.text(),
        truncated: body.truncated,
        json: None,
        certificate_expires_in_seconds: response.certificate_seconds_left,
    };
    let mut observation = Observation { fields, passes: passes(status.into()), summary, absent }.into_json()?;
    if run.probe.reads("json") {
        body.add_json("the body", &mut observation);
    }
    Ok(observation)
}

/// The result of a probe that has no `expect`.
pub fn passes(status: i64) -> bool {
    (200..400).contains(&status)
}

/// A refused credential says nothing of the server's health. Without one, the status fails as in a Pod's probe.
pub fn cannot_tell(settings: &HttpGetProbe, status: i64) -> bool {
    matches!(status, 401 | 403) && settings.target.has_credentials()
}
