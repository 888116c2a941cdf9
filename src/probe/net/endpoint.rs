//! Connects to a probe's endpoint: a TCP port or a Unix socket.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::os::fd::AsRawFd;

use rustix::fs::{Mode, OFlags};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};

use crate::api::probe::endpoint::Endpoint;
use crate::api::probe::http_target::HttpTarget;
use crate::probe::error::ProbeError;
use crate::probe::host::root::is_absent;
use crate::probe::run::RunContext;

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// The host, with no brackets around an IPv6 address.
pub fn host(endpoint: &Endpoint, run: &RunContext) -> Result<String, ProbeError> {
    Ok(run.host.expand(endpoint.host.as_deref().unwrap_or("127.0.0.1"))?.trim_matches(['[', ']']).to_owned())
}

/// `host:port`, as HTTP writes it.
pub fn authority(endpoint: &Endpoint, run: &RunContext) -> Result<String, ProbeError> {
    let host = host(endpoint, run)?;
    let host = if host.contains(':') { format!("[{host}]") } else { host };
    Ok(endpoint.port.map_or(host.clone(), |port| format!("{host}:{port}")))
}

/// The socket's path or `host:port`, for messages.
pub fn name(endpoint: &Endpoint, run: &RunContext) -> Result<String, ProbeError> {
    endpoint.socket_path.clone().map_or_else(|| authority(endpoint, run), Ok)
}

pub async fn connect(endpoint: &Endpoint, run: &RunContext) -> Result<Box<dyn Stream>, ProbeError> {
    connect_within(endpoint, false, run).await
}

pub async fn connect_for_http(target: &HttpTarget, run: &RunContext) -> Result<Box<dyn Stream>, ProbeError> {
    connect_within(&target.endpoint, target.service_account_token, run).await
}

/// With `only_this_node`, the very addresses that are then connected to are checked, so a name cannot lead elsewhere.
async fn connect_within(
    endpoint: &Endpoint,
    only_this_node: bool,
    run: &RunContext,
) -> Result<Box<dyn Stream>, ProbeError> {
    if let Some(path) = &endpoint.socket_path {
        return Ok(Box::new(connect_unix(run, path).await?));
    }
    let host = host(endpoint, run)?;
    let action = format!("connect to {}", name(endpoint, run)?);
    let mut addresses = resolve(run, host.clone(), endpoint.port.unwrap_or(0)).await?;
    addresses.retain(|address| !only_this_node || run.host.has_address(address.ip()));
    if only_this_node && addresses.is_empty() {
        return Err(ProbeError::CannotObserve(format!(
            "serviceAccountToken is sent only to this node's own addresses, and {host} is none: use 127.0.0.1 or \
             $(NODE_IP), or a bearerTokenFile"
        )));
    }
    let stream = TcpStream::connect(addresses.as_slice()).await.map_err(|error| ProbeError::from_io(&action, error))?;
    // Without this, a request that follows a handshake would wait 40 ms, which would count as the target's latency.
    let _ = stream.set_nodelay(true);
    Ok(Box::new(stream))
}

pub async fn resolve(run: &RunContext, host: String, port: u16) -> Result<Vec<SocketAddr>, ProbeError> {
    if let Ok(address) = host.parse::<IpAddr>() {
        return Ok(vec![(address, port).into()]);
    }
    if host.contains("$(") {
        return Err(ProbeError::CannotObserve(format!(
            "{host} has an unknown variable: use $(NODE_NAME) or $(NODE_IP)"
        )));
    }
    run.blocking(move |_| match (host.as_str(), port).to_socket_addrs() {
        Ok(addresses) => Ok(addresses.collect()),
        Err(error) => Err(ProbeError::Unreachable(format!("cannot resolve {host}: {error}"))),
    })
    .await
}

pub async fn connect_unix(run: &RunContext, path: &str) -> Result<UnixStream, ProbeError> {
    let failed = |path: &str, error: std::io::Error| {
        if is_absent(&error) {
            ProbeError::Unreachable(format!("the socket {path} does not exist"))
        } else {
            ProbeError::from_io(&format!("connect to {path}"), error)
        }
    };
    let owned = path.to_owned();
    let handle = run.blocking(move |root| {
        let open =
            |local| Ok(rustix::fs::open(local, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?);
        root.resolve(&owned).and_then(|resolved| open(resolved.local)).map_err(|error| failed(&owned, error))
    });
    // Connect through a descriptor: a socket address holds 107 bytes, which a path below the host root may exceed.
    let handle = handle.await?;
    UnixStream::connect(format!("/proc/self/fd/{}", handle.as_raw_fd())).await.map_err(|error| failed(path, error))
}
