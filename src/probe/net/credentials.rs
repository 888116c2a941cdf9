//! Reads the token of an HTTP probe, and keeps it out of all that the probe reports.

use std::fs;

use http::HeaderValue;

use super::token_mask::TokenMask;
use crate::api::probe::http_target::HttpTarget;
use crate::probe::error::{NEEDS_PRIVILEGE, ProbeError};
use crate::probe::host::root::HostRoot;
use crate::probe::observation::Observation;
use crate::probe::run::RunContext;

/// Where the kubelet puts the token of the agent's own Pod, and renews it.
const OWN_TOKEN: &str = "/var/run/secrets/kubernetes.io/serviceaccount/token";
const FILE_LIMIT: u64 = 64 * 1024;

/// It has no `Debug`, so that no log line can show it.
pub struct BearerToken(Option<String>);

impl BearerToken {
    pub async fn load(target: &HttpTarget, run: &RunContext) -> Result<Self, ProbeError> {
        let path = match &target.bearer_token_file {
            Some(path) => Some(path.clone()),
            None if target.service_account_token => None,
            None => return Ok(Self(None)),
        };
        let read = run.blocking(move |root| {
            let bytes = match &path {
                Some(path) => read_secret(root, path, "bearerTokenFile")?,
                None => fs::read(OWN_TOKEN).map_err(|error| {
                    let remedy = "it works only in the agent's Pod, so use bearerTokenFile here";
                    ProbeError::CannotObserve(format!("serviceAccountToken cannot read {OWN_TOKEN}: {error}; {remedy}"))
                })?,
            };
            let token = encoding_rs::UTF_8.decode(&bytes).0.trim().to_owned();
            if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
                let path = path.as_deref().unwrap_or(OWN_TOKEN);
                return Err(ProbeError::CannotObserve(format!(
                    "{path} does not hold just a token: give it one line with no spaces, and without \"Bearer\""
                )));
            }
            Ok(token)
        });
        Ok(Self(Some(read.await?)))
    }

    /// The `Authorization` header of a request to `target`, which after a redirect may no longer ask for the token.
    pub fn header_for(&self, target: &HttpTarget) -> Option<HeaderValue> {
        let token = self.0.as_ref().filter(|_| target.service_account_token || target.bearer_token_file.is_some())?;
        let mut value = HeaderValue::try_from(format!("Bearer {token}")).ok()?;
        value.set_sensitive(true);
        Some(value)
    }

    /// A server may echo the request in its answer or in a redirect, and a `messageExpression` may quote that.
    pub fn mask(&self, mut result: Result<Observation, ProbeError>) -> Result<Observation, ProbeError> {
        let Some(mask) = self.0.as_deref().and_then(TokenMask::new) else { return result };
        match &mut result {
            Ok(observation) => {
                mask.apply_to_value(&mut observation.fields);
                mask.apply(&mut observation.summary);
            }
            Err(ProbeError::Unreachable(text) | ProbeError::BadResponse(text) | ProbeError::CannotObserve(text)) => {
                mask.apply(text);
            }
        }
        result
    }
}

/// Reads a file on the node that `field` names. Whatever goes wrong says nothing about the target. It may block.
pub fn read_secret(root: &HostRoot, path: &str, field: &str) -> Result<Vec<u8>, ProbeError> {
    let cause = match root.read(path, FILE_LIMIT + 1) {
        Ok(bytes) if bytes.len() as u64 <= FILE_LIMIT => return Ok(bytes),
        Ok(_) => format!("it is longer than {} KiB; correct {field}", FILE_LIMIT / 1024),
        Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => {
            format!("{error}; let user 0 own it, or {NEEDS_PRIVILEGE}")
        }
        Err(error) => format!("{error}; correct {field}"),
    };
    Err(ProbeError::CannotObserve(format!("cannot read {path}: {cause}")))
}

/// The error for the status 401 or 403. `answer` says which request got which.
pub fn refused(target: &HttpTarget, answer: &str) -> ProbeError {
    let remedy = if target.service_account_token {
        "let the agent's ServiceAccount read it; for the kubelet, set the chart value agent.readKubeletMetrics=true"
    } else if target.has_credentials() {
        "it refuses the probe's credentials, which follow no redirect to another port or scheme"
    } else {
        "send credentials that it accepts, with bearerTokenFile, serviceAccountToken or tls.certFile"
    };
    ProbeError::CannotObserve(format!("{answer}: {remedy}"))
}
