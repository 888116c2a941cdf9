//! One HTTP GET on a connection of its own, as the kubelet makes for a Pod's probe: no proxy and no reuse.

use http::header::{ACCEPT, AUTHORIZATION, CONNECTION, HOST, LOCATION, USER_AGENT};
use http::{HeaderMap, HeaderName, HeaderValue, Request, StatusCode};
use http_body_util::{BodyExt, Empty};
use hyper::body::{Bytes, Incoming};
use hyper_util::rt::TokioIo;
use tokio::task::JoinSet;

use super::credentials::BearerToken;
use super::endpoint::Stream;
use super::{endpoint, redirect, tls};
use crate::api::probe::http_target::{HttpHeader, HttpTarget, Scheme};
use crate::probe::error::ProbeError;
use crate::probe::run::RunContext;

/// As in the kubelet, the redirect that reaches this count is not followed.
const REDIRECT_LIMIT: usize = 10;
const HEAD_LIMIT: usize = 64 * 1024;

pub struct Response {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub certificate_seconds_left: Option<i64>,
    /// Describes the request, for messages. It leaves out the query, which may hold a secret.
    pub request: String,
    body: Incoming,
    /// Dropping this closes the connection.
    _connection: JoinSet<Result<(), hyper::Error>>,
}

impl Response {
    /// The next part of the body.
    pub async fn chunk(&mut self) -> Result<Option<Bytes>, ProbeError> {
        let frame = self.body.frame().await.transpose().map_err(|error| failed(&self.request, &error))?;
        Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
    }
}

/// Follows redirects on the same host. A redirect to another host is returned as the response.
pub async fn get(target: &HttpTarget, token: &BearerToken, run: &RunContext) -> Result<Response, ProbeError> {
    let (host, mut target) = (endpoint::host(&target.endpoint, run)?, target.clone());
    // Messages name only the first request, since a server may put the token in the path that it redirects to.
    let path = target.uri().unwrap_or_default();
    let first = format!("GET {} on {}", path.path(), endpoint::name(&target.endpoint, run)?);
    let mut response = get_once(&target, token, &first, run).await?;
    for redirects in 1.. {
        let location = response.headers.get(LOCATION).map(HeaderValue::as_bytes).unwrap_or_default();
        let next = redirect::next_target(&target, &host, response.status, location)
            .map_err(|what| ProbeError::BadResponse(format!("{first} was redirected to {what}")))?;
        let Some(next) = next else { break };
        if redirects == REDIRECT_LIMIT {
            return Err(ProbeError::BadResponse(format!("{first} was given up after {REDIRECT_LIMIT} redirects")));
        }
        target = next;
        // A server that takes one connection at a time cannot answer while this one is open.
        drop(response);
        response = get_once(&target, token, &first, run).await?;
    }
    Ok(response)
}

async fn get_once(
    target: &HttpTarget,
    token: &BearerToken,
    name: &str,
    run: &RunContext,
) -> Result<Response, ProbeError> {
    let mut request = Request::new(Empty::<Bytes>::new());
    *request.uri_mut() = target.uri().unwrap_or_default();
    *request.headers_mut() = headers(target, run)?;
    request.headers_mut().extend(token.header_for(target).map(|value| (AUTHORIZATION, value)));

    let (stream, certificate_seconds_left) = if target.scheme == Some(Scheme::Https) {
        tls::connect(target, run).await?
    } else {
        (endpoint::connect_for_http(target, run).await?, None)
    };
    Ok(Response { certificate_seconds_left, ..send(stream, request, name.to_owned()).await? })
}

/// Sends the only request of a connection. `name` describes it in messages.
pub async fn send(
    stream: Box<dyn Stream>,
    request: Request<Empty<Bytes>>,
    name: String,
) -> Result<Response, ProbeError> {
    let mut builder = hyper::client::conn::http1::Builder::new();
    let handshake = builder.max_buf_size(HEAD_LIMIT).handshake(TokioIo::new(stream));
    let (mut sender, driver) = handshake.await.map_err(|error| failed(&name, &error))?;
    let mut connection = JoinSet::new();
    connection.spawn(driver);
    let (head, body) = sender.send_request(request).await.map_err(|error| failed(&name, &error))?.into_parts();
    Ok(Response {
        status: head.status,
        headers: head.headers,
        certificate_seconds_left: None,
        request: name,
        body,
        _connection: connection,
    })
}

fn headers(target: &HttpTarget, run: &RunContext) -> Result<HeaderMap, ProbeError> {
    let invalid =
        |name: &str| ProbeError::CannotObserve(format!("the header {name} is not valid: correct httpHeaders or host"));
    let mut headers = HeaderMap::new();
    for HttpHeader { name, value } in &target.http_headers {
        let value = HeaderValue::try_from(run.host.expand(value)?).map_err(|_| invalid(name))?;
        headers.append(HeaderName::try_from(name).map_err(|_| invalid(name))?, value);
    }
    for (name, default) in [
        (HOST, endpoint::authority(&target.endpoint, run)?.as_str()),
        (USER_AGENT, concat!("nodepulse/", env!("CARGO_PKG_VERSION"))),
        (ACCEPT, "*/*"),
        (CONNECTION, "close"),
    ] {
        let value = HeaderValue::from_str(default).map_err(|_| invalid(name.as_str()))?;
        headers.entry(name).or_insert(value);
    }
    Ok(headers)
}

fn failed(request: &str, error: &hyper::Error) -> ProbeError {
    // Under TLS 1.3 a server asks for a client certificate only after the client has finished its handshake.
    let cause = std::error::Error::source(error).and_then(|cause| cause.downcast_ref());
    if let Some(limit) = cause.and_then(tls::own_limit) {
        ProbeError::CannotObserve(format!("cannot {request}: {limit}"))
    } else if error.is_parse() {
        ProbeError::BadResponse(format!("{request} got an answer that is not HTTP: {error}"))
    } else {
        ProbeError::Unreachable(format!("{request} broke off: {error}"))
    }
}
