//! `nodepulse responder`: the Pod that answers its peers' pings, and pings them when its node's agent asks.
//!
//! The agent asks through a Unix socket in the Pod's emptyDir. So no other Pod can give orders, and the agent gets its
//! answer even if the Pod's network is gone.

use std::cell::Cell;
use std::fs::{self, Permissions};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use futures::StreamExt;
use futures::future::join_all;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UdpSocket, UnixListener, UnixStream};
use tokio::time::{Instant, timeout};

use super::datagrams::{LARGEST_DATAGRAM, PORT, serve};
use super::ping::{PingResult, answer, forbid_fragments, ping};

/// Where the chart's DaemonSet has the socket, from the kubelet's folder for the Pod.
pub const SOCKET_IN_POD_FOLDER: &str = "volumes/kubernetes.io~empty-dir/control/socket";
const MESSAGE_BYTES: u64 = 16 << 10;
const ORDER_LIMIT: Duration = Duration::from_secs(5);
/// Longer than a peer's report about that time counts.
const FLOOD_IS_REMEMBERED: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
pub struct PingReport {
    /// For each address of the order.
    pub results: Vec<PingResult>,
    pub is_flooded: bool,
}

/// The agent's side.
pub async fn order_pings(mut responder: UnixStream, addresses: &[IpAddr]) -> io::Result<PingReport> {
    send(&mut responder, &addresses).await?;
    let report: PingReport = receive(&mut responder).await?;
    if report.results.len() == addresses.len() { Ok(report) } else { Err(io::ErrorKind::InvalidData.into()) }
}

async fn send(stream: &mut UnixStream, message: &impl Serialize) -> io::Result<()> {
    stream.write_all(&serde_json::to_vec(message)?).await?;
    stream.shutdown().await
}

async fn receive<T: DeserializeOwned>(stream: &mut UnixStream) -> io::Result<T> {
    let mut bytes = Vec::new();
    stream.take(MESSAGE_BYTES).read_to_end(&mut bytes).await?;
    Ok(serde_json::from_slice(&bytes)?)
}

/// Returns only if it cannot start.
pub async fn run(socket: &Path) -> Result<(), String> {
    let pings = listen_for_pings().await.map_err(|error| format!("cannot listen on UDP port {PORT}: {error}"))?;
    let orders = listen_for_orders(socket)
        .map_err(|error| format!("cannot listen on {}: {error}; its folder must be writable", socket.display()))?;
    let flooded_at = &Cell::new(None);
    let carry_out = async |mut agent: UnixStream| {
        let addresses: Vec<IpAddr> = receive(&mut agent).await?;
        let results = join_all(addresses.into_iter().map(ping)).await;
        let is_flooded = flooded_at.get().is_some_and(|time: Instant| time.elapsed() < FLOOD_IS_REMEMBERED);
        send(&mut agent, &PingReport { results, is_flooded }).await
    };
    let agents = futures::stream::poll_fn(|context| orders.poll_accept(context).map(Some));
    let obey = agents.for_each_concurrent(4, async |accepted| {
        if let Ok((agent, _)) = accepted {
            // The agent reports whatever goes wrong here, in its condition.
            let _ = timeout(ORDER_LIMIT, carry_out(agent)).await;
        }
    });
    tokio::join!(obey, serve(pings, LARGEST_DATAGRAM, answer, || flooded_at.set(Some(Instant::now()))));
    Ok(())
}

/// An IPv6 socket takes both families, where the kernel has IPv6 at all.
async fn listen_for_pings() -> io::Result<UdpSocket> {
    let addresses = [(Ipv6Addr::UNSPECIFIED, PORT).into(), (Ipv4Addr::UNSPECIFIED, PORT).into()];
    let socket = UdpSocket::bind::<&[std::net::SocketAddr]>(&addresses).await?;
    forbid_fragments(&socket).map(|()| socket)
}

fn listen_for_orders(socket: &Path) -> io::Result<UnixListener> {
    // An emptyDir outlasts its container.
    let _ = fs::remove_file(socket);
    let listener = UnixListener::bind(socket)?;
    // The agent is root with no capabilities. Only root can get through the kubelet's folders to the socket.
    fs::set_permissions(socket, Permissions::from_mode(0o666)).map(|()| listener)
}
