//! Makes requests to the metadata service. Whatever goes wrong is an Error, since it says nothing about the machine.

use std::env;

use chrono::{DateTime, FixedOffset};
use http::header::{CONNECTION, CONTENT_LENGTH, HOST};
use http::{Method, Request, Uri};
use http_body_util::Empty;
use tokio::net::TcpStream;

use crate::api::probe::cloud_notice::{CloudNotice, NoticeKind};
use crate::probe::content::Content;
use crate::probe::error::ProbeError;
use crate::probe::memory::RunMemory;
use crate::probe::net::http::send;
use crate::text::one_line;
use crate::time::Timestamp;

const ENDPOINT_VARIABLE: &str = "NODEPULSE_METADATA_ENDPOINT";
/// All three providers answer here.
const LINK_LOCAL_ENDPOINT: &str = "169.254.169.254";
const CODE_LIMIT: usize = 64;

/// What one request said about the machine.
pub type Notices = Result<Vec<CloudNotice>, ProbeError>;

#[derive(Clone, Debug, PartialEq)]
pub struct MetadataService {
    /// `host` or `host:port`.
    authority: String,
    port: u16,
    host: String,
}

pub struct MetadataAnswer {
    pub status: u16,
    pub body: String,
    /// Describes the request, for messages.
    pub request: String,
}

impl MetadataService {
    pub fn find() -> Result<Self, ProbeError> {
        let chosen = env::var_os(ENDPOINT_VARIABLE).map(|value| value.to_string_lossy().into_owned());
        // A value that is set but wrong must never lead to the real address instead.
        Self::at(chosen.as_deref().unwrap_or(LINK_LOCAL_ENDPOINT)).ok_or_else(|| {
            ProbeError::CannotObserve(format!(
                "{ENDPOINT_VARIABLE} is not valid: write it as http://HOST:PORT, or unset it"
            ))
        })
    }

    fn at(endpoint: &str) -> Option<Self> {
        let uri: Uri = format!("http://{}", endpoint.strip_prefix("http://").unwrap_or(endpoint)).parse().ok()?;
        let authority = uri.authority().filter(|_| uri.path_and_query().is_none_or(|rest| rest == "/"))?;
        let port = if authority.as_str() == authority.host() { 80 } else { authority.port_u16()? };
        let host = authority.host().trim_matches(['[', ']']).to_owned();
        (!host.is_empty() && !authority.as_str().contains('@')).then(|| Self {
            authority: authority.to_string(),
            port,
            host,
        })
    }

    /// It follows no redirect and uses no proxy, so a token goes nowhere else.
    pub async fn ask(&self, method: Method, path: &str, header: (&str, &str)) -> Result<MetadataAnswer, ProbeError> {
        let name = format!("{method} {} on the metadata service", path.split('?').next().unwrap_or_default());
        let exchange = async {
            let mut request = Request::builder().method(&method).uri(path).header(header.0, header.1);
            if method == Method::PUT {
                request = request.header(CONTENT_LENGTH, 0);
            }
            let request = request.header(HOST, &self.authority).header(CONNECTION, "close").body(Empty::new());
            let request = request.map_err(ProbeError::internal)?;
            let stream = TcpStream::connect((self.host.as_str(), self.port)).await.map_err(|error| {
                ProbeError::Unreachable(format!(
                    "cannot connect to the metadata service at {}: {error}",
                    self.authority
                ))
            })?;
            let (mut response, mut body) =
                (send(Box::new(stream), request, name).await?, Content::new(RunMemory::default()));
            while !body.truncated
                && let Some(chunk) = response.chunk().await?
            {
                body.push(&chunk)?;
            }
            Ok(MetadataAnswer { status: response.status.as_u16(), body: body.text(), request: response.request })
        };
        exchange.await.map_err(|error: ProbeError| cannot_tell(error))
    }
}

impl MetadataAnswer {
    /// What `read` makes of the body of a successful answer. No error quotes the body, which may be a token.
    pub fn read<T>(&self, read: impl FnOnce(&str) -> Option<T>) -> Result<T, ProbeError> {
        if self.status != 200 {
            return Err(cannot_tell(format!("{} answered {}", self.request, self.status)));
        }
        read(self.body.trim()).ok_or_else(|| cannot_tell(format!("{} gave an answer of an unknown form", self.request)))
    }

    /// As [`Self::read`], for a path that exists only while there is something to say.
    pub fn read_if_found(&self, read: impl FnOnce(&str) -> Option<Vec<CloudNotice>>) -> Notices {
        if self.status == 404 { Ok(Vec::new()) } else { self.read(read) }
    }
}

pub fn cannot_tell(cause: impl std::fmt::Display) -> ProbeError {
    ProbeError::CannotObserve(format!(
        "{cause}; check that provider is this node's cloud, and that the agent may reach it"
    ))
}

/// A notice with no time, or with one that cannot be read, is due now: to miss it would cost more than to act early.
pub fn notice(kind: NoticeKind, code: &str, due: Option<DateTime<FixedOffset>>, now: Timestamp) -> CloudNotice {
    let in_seconds = due.and_then(|due| u64::try_from(due.timestamp() - now.timestamp()).ok()).unwrap_or(0);
    CloudNotice { kind, code: one_line(code, CODE_LIMIT), in_seconds }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn endpoints() {
        for (text, expected) in [
            ("127.0.0.1:81", Some(("127.0.0.1", 81))),
            ("http://localhost/", Some(("localhost", 80))),
            ("http://[::1]:81", Some(("::1", 81))),
            ("", None),
            (":81", None),
            ("https://localhost", None),
            ("localhost:99999", None),
            ("http://localhost/latest", None),
        ] {
            let found = MetadataService::at(text);
            assert_eq!(found.as_ref().map(|service| (service.host.as_str(), service.port)), expected, "{text}");
        }
    }
}
