//! The UDP sockets of responders and witnesses. Anyone may send to them, so they answer at a limited rate, and with no
//! more than they were sent.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use tokio::net::UdpSocket;
use tokio::time::{Instant, sleep_until};

/// A responder has it on its Pod's address, and an agent on its node's.
pub const PORT: u16 = 20292;
pub const LARGEST_DATAGRAM: usize = 1 << 16;
/// Its peers together send a responder about 50 in each period.
const DATAGRAMS_A_SECOND: u32 = 200;

/// A socket that gets datagrams from this address's [`PORT`] alone.
pub async fn connect(address: IpAddr) -> io::Result<UdpSocket> {
    let any: IpAddr = if address.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).await?;
    socket.connect((address, PORT)).await?;
    Ok(socket)
}

/// Serves for ever. `answer` writes its answer over the request, and returns the part that is to be sent.
pub async fn serve(
    socket: UdpSocket,
    largest: usize,
    answer: impl Fn(&mut [u8], IpAddr) -> Option<&[u8]>,
    on_flood: impl Fn(),
) {
    let (mut buffer, mut second_ends, mut count) = (vec![0; largest], Instant::now(), 0);
    loop {
        if let Ok((length, sender)) = socket.recv_from(&mut buffer).await
            && let Some(reply) = answer(&mut buffer[..length], sender.ip().to_canonical())
        {
            // It may be too large for this end's interface, or have no route. Either is what its asker wants to find out.
            let _ = socket.send_to(reply, sender).await;
        }
        if second_ends <= Instant::now() {
            (second_ends, count) = (Instant::now() + Duration::from_secs(1), 0);
        }
        count += 1;
        if count > DATAGRAMS_A_SECOND {
            on_flood();
            sleep_until(second_ends).await;
        }
    }
}
