//! Pings between responders: a few small datagrams, and then a few of the largest size that both Pods' interfaces take.
//!
//! A datagram has its kind in the first byte, then an ID of 8 bytes, then in an answer the answerer's MTU in 2.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use rustix::net::sockopt::{self, Ipv4PathMtuDiscovery, Ipv6PathMtuDiscovery};
use serde::{Deserialize, Serialize};
use tokio::net::UdpSocket;
use tokio::time::{Instant, timeout};

use super::blame::Reachability;
use super::datagrams::{PORT, connect};

/// Of each size, to each peer. One answer is enough, so that ordinary loss is no fault.
pub const PINGS: u8 = 3;
const WAIT: Duration = Duration::from_secs(1);
const REQUEST: u8 = 1;
const ANSWER: u8 = 2;
const HEADER_BYTES: usize = 11;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct PingResult {
    pub reach: Reachability,
    /// How many of the small datagrams were answered, and the time of the first answer.
    pub answered: u8,
    pub round_trip: Option<Duration>,
    /// The address that they were sent from. `None` if there is no route.
    pub source: Option<IpAddr>,
}

/// Large datagrams are then neither fragmented, nor refused for what the kernel has learnt about their path.
pub fn forbid_fragments(socket: &UdpSocket) -> io::Result<()> {
    if socket.local_addr()?.is_ipv6() {
        sockopt::set_ipv6_mtu_discover(socket, Ipv6PathMtuDiscovery::PROBE)?;
    }
    Ok(sockopt::set_ip_mtu_discover(socket, Ipv4PathMtuDiscovery::PROBE)?)
}

/// The MTU of the default route in the family of `peer`. Some network plugins set it below that of the interface.
fn own_mtu(peer: IpAddr) -> io::Result<u16> {
    // Connecting sends nothing. Nor is anything else sent to these addresses, which are for documentation, so no ICMP
    // message has lowered their MTU.
    let (any, nowhere): (IpAddr, IpAddr) = match peer {
        IpAddr::V4(_) => (Ipv4Addr::UNSPECIFIED.into(), Ipv4Addr::new(203, 0, 113, 1).into()),
        IpAddr::V6(_) => (Ipv6Addr::UNSPECIFIED.into(), Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 1).into()),
    };
    let socket = std::net::UdpSocket::bind((any, 0))?;
    socket.connect((nowhere, PORT)).or_else(|_| socket.connect((peer, PORT)))?;
    let mtu = if peer.is_ipv4() { sockopt::ip_mtu(&socket) } else { sockopt::ipv6_mtu(&socket) }?;
    Ok(mtu.try_into().unwrap_or(u16::MAX))
}

/// Turns a request into its answer.
pub fn answer(datagram: &mut [u8], sender: IpAddr) -> Option<&[u8]> {
    let [kind @ REQUEST, _, _, _, _, _, _, _, _, high, low, ..] = datagram else { return None };
    (*kind, [*high, *low]) = (ANSWER, own_mtu(sender).ok()?.to_be_bytes());
    Some(datagram)
}

pub async fn ping(peer: IpAddr) -> PingResult {
    let mut result = PingResult { reach: Reachability::Nothing, answered: 0, round_trip: None, source: None };
    // A Pod that has no route to its peer does not reach it.
    let Ok(socket) = connect(peer).await.and_then(|socket| forbid_fragments(&socket).map(|()| socket)) else {
        return result;
    };
    result.source = socket.local_addr().ok().map(|address| address.ip());
    let answers = exchange(&socket, HEADER_BYTES, PINGS).await;
    let Some(&(round_trip, peers_mtu)) = answers.first() else { return result };
    (result.answered, result.round_trip) = (answers.len().try_into().unwrap_or(PINGS), Some(round_trip));
    let (mtu, headers) = (own_mtu(peer).unwrap_or(peers_mtu).min(peers_mtu), if peer.is_ipv4() { 28 } else { 48 });
    let large = exchange(&socket, usize::from(mtu).saturating_sub(headers), 1).await;
    result.reach = if large.is_empty() { Reachability::SmallPackets } else { Reachability::FullPackets };
    result
}

/// Sends datagrams of this size, and awaits as many answers as are `wanted`. Each is its time and the peer's MTU.
async fn exchange(socket: &UdpSocket, size: usize, wanted: u8) -> Vec<(Duration, u16)> {
    let (mut request, id, mut answers) = (vec![0; size.max(HEADER_BYTES)], fastrand::u64(..).to_be_bytes(), Vec::new());
    request[0] = REQUEST;
    request[1..9].copy_from_slice(&id);
    let sent = Instant::now();
    for _ in 0..PINGS {
        let _ = socket.send(&request).await;
    }
    let receive = async {
        let mut header = [0; HEADER_BYTES];
        while answers.len() < wanted.into() {
            // An error reports an ICMP message about one of the datagrams, and the others may still be answered.
            if let (Ok(HEADER_BYTES), [ANSWER, found @ .., high, low]) = (socket.recv(&mut header).await, header)
                && found == id
            {
                answers.push((sent.elapsed(), u16::from_be_bytes([high, low])));
            }
        }
    };
    let _ = timeout(WAIT, receive).await;
    answers
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_request_is_answered_so_that_two_responders_cannot_be_set_on_each_other() {
        let mut datagram = [REQUEST; 20];
        let answer_to = |datagram: &mut [u8]| answer(datagram, Ipv4Addr::LOCALHOST.into()).map(<[u8]>::len);
        assert_eq!(answer_to(&mut datagram[..HEADER_BYTES - 1]), None);
        assert_eq!([answer_to(&mut datagram), answer_to(&mut datagram)], [Some(20), None]);
    }
}
