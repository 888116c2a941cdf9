//! One unary gRPC call, on a connection of its own.

use http::header::{CONTENT_TYPE, TE, USER_AGENT};
use http::{HeaderMap, Request};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Bytes;
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;
use tokio::task::JoinSet;

use crate::api::probe::endpoint::Endpoint;
use crate::probe::error::ProbeError;
use crate::probe::net::endpoint;
use crate::probe::run::RunContext;

const HEADER_LIMIT: u32 = 16 * 1024;
/// A container runtime's status also lists its handlers and its warnings.
const REPLY_LIMIT: u32 = 64 * 1024;

/// Calls `method` of `service`. Returns `None` if the server answers NOT_FOUND.
pub async fn call<Reply: Message + Default>(
    endpoint: &Endpoint,
    (service, method): (&str, &str),
    request: &impl Message,
    run: &RunContext,
) -> Result<Option<Reply>, ProbeError> {
    let server = endpoint::name(endpoint, run)?;
    let request = Request::post(format!("http://{}/{service}/{method}", endpoint::authority(endpoint, run)?))
        .header(CONTENT_TYPE, "application/grpc")
        .header(TE, "trailers")
        .header(USER_AGENT, concat!("nodepulse/", env!("CARGO_PKG_VERSION")))
        .body(Full::new(Bytes::from(frame(&request.encode_to_vec()))))
        .map_err(|_| ProbeError::CannotObserve(format!("{server} is not a valid address: correct host")))?;
    let failed = |error: &dyn std::fmt::Display| {
        ProbeError::Unreachable(format!("the call to {server} broke off; it may not speak gRPC without TLS: {error}"))
    };

    let stream = TokioIo::new(endpoint::connect(endpoint, run).await?);
    let mut builder = hyper::client::conn::http2::Builder::new(TokioExecutor::new());
    builder.max_header_list_size(HEADER_LIMIT).initial_stream_window_size(REPLY_LIMIT);
    let (mut sender, driver) = builder.handshake(stream).await.map_err(|error| failed(&error))?;
    let mut connection = JoinSet::new();
    connection.spawn(driver);
    let (head, body) = sender.send_request(request).await.map_err(|error| failed(&error))?.into_parts();
    let body = Limited::new(body, REPLY_LIMIT as usize).collect().await.map_err(|error| failed(&error))?;

    // An error comes with no body, and then its code is in the headers.
    let code = body.trailers().and_then(status_code).or_else(|| status_code(&head.headers));
    interpret(&server, service, code, &body.to_bytes())
}

fn status_code(headers: &HeaderMap) -> Option<u32> {
    headers.get("grpc-status")?.to_str().ok()?.parse().ok()
}

fn interpret<Reply: Message + Default>(
    server: &str,
    service: &str,
    code: Option<u32>,
    body: &[u8],
) -> Result<Option<Reply>, ProbeError> {
    let broken = |what: &str| ProbeError::BadResponse(format!("{server} {what}"));
    match code {
        Some(0) => {
            let message = body.get(5..).filter(|message| frame(message) == body);
            let reply = message.and_then(|message| Reply::decode(message).ok());
            reply.map(Some).ok_or_else(|| broken("sent a malformed response"))
        }
        Some(5) => Ok(None),
        // PERMISSION_DENIED and UNAUTHENTICATED.
        Some(7 | 16) => {
            Err(ProbeError::CannotObserve(format!("{server} wants credentials: open {service} to any caller")))
        }
        Some(12) => Err(broken(&format!("does not offer the service {service}"))),
        Some(14) => Err(ProbeError::Unreachable(format!("{server} answered with the gRPC error UNAVAILABLE"))),
        Some(code) => Err(broken(&format!("answered with the gRPC error {code}"))),
        None => Err(broken("gave an answer that is not gRPC")),
    }
}

/// A zero for "not compressed", the message's length, and the message.
fn frame(message: &[u8]) -> Vec<u8> {
    [&[0][..], &u32::try_from(message.len()).unwrap_or(u32::MAX).to_be_bytes(), message].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replies() {
        let broken = |what: &str| Err(ProbeError::BadResponse(format!("it {what}")));
        let malformed = || broken("sent a malformed response");
        let refused = || Err(ProbeError::CannotObserve("it wants credentials: open S to any caller".into()));
        for (code, body, expected) in [
            (Some(0), &[0, 0, 0, 0, 2, 8, 1][..], Ok(Some(1))),
            (Some(0), &[0, 0, 0, 0, 0], Ok(Some(0))),
            (Some(0), &[0, 0, 0, 0, 9, 0x12, 2, 8, 1, 8, 2, 0x18, 0x81, 1], Ok(Some(2))),
            (Some(0), &[], malformed()),
            (Some(0), &[1, 0, 0, 0, 2, 8, 1], malformed()),
            (Some(0), &[0, 0, 0, 0, 3, 8, 1], malformed()),
            (Some(0), &[0, 0, 0, 0, 2, 8, 0x81], malformed()),
            (Some(0), &[0, 0, 0, 0, 2, 0x12, 9], malformed()),
            (Some(5), &[], Ok(None)),
            (Some(7), &[], refused()),
            (Some(16), &[], refused()),
            (Some(12), &[], broken("does not offer the service S")),
            (Some(13), &[0, 0, 0, 0, 2, 8, 1], broken("answered with the gRPC error 13")),
            (Some(14), &[], Err(ProbeError::Unreachable("it answered with the gRPC error UNAVAILABLE".into()))),
            (None, &[0, 0, 0, 0, 2, 8, 1], broken("gave an answer that is not gRPC")),
        ] {
            // As a message, a number is one whose field 1 holds it.
            assert_eq!(interpret::<u32>("it", "S", code, body), expected, "{code:?} {body:?}");
        }
    }
}
