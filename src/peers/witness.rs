//! What the agents of peers tell each other, in one datagram each way. It goes over the nodes' own network, since the Pod
//! network is what is in doubt.

use std::io;
use std::net::IpAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::net::UdpSocket;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout};

use super::blame::{PeerReport, Reachability};
use super::datagrams::{PORT, connect, serve};

/// A question is padded to this length, which leaves room for its answer.
const QUESTION_BYTES: usize = 256;
const TRIES: u32 = 2;
const WAIT: Duration = Duration::from_millis(400);

/// It names both responders, so that nobody reports on a Pod that has been replaced.
#[derive(Serialize, Deserialize)]
struct Question {
    id: u64,
    asker: IpAddr,
    witness: IpAddr,
}

/// An agent's latest round of pings.
pub struct LatestRound {
    pub began: Instant,
    /// Each is this node's responder, a peer's, and what came back from that.
    pub pings: Vec<(IpAddr, IpAddr, Reachability)>,
    pub is_flooded: bool,
}

impl LatestRound {
    fn peer_report(&self, Question { asker, witness, .. }: &Question) -> Option<PeerReport> {
        let pings = self.pings.iter().filter(|(own, ..)| own == witness);
        let others = pings.clone().filter(|(_, peer, _)| peer != asker && !self.is_flooded).map(|(.., reach)| *reach);
        let (.., asker) = *pings.clone().find(|(_, peer, _)| peer == asker)?;
        Some(PeerReport { asker, others: others.max().unwrap_or(Reachability::Nothing), age: self.began.elapsed() })
    }
}

/// Answers questions until it is dropped.
pub struct Witness {
    pub address: IpAddr,
    pub latest: watch::Sender<Option<LatestRound>>,
    task: JoinHandle<()>,
}

impl Witness {
    pub async fn listen(address: IpAddr) -> io::Result<Self> {
        let (socket, (latest, rounds)) = (UdpSocket::bind((address, PORT)).await?, watch::channel(None));
        let task = tokio::spawn(serve(socket, QUESTION_BYTES, move |datagram, _| answer(datagram, &rounds), || ()));
        Ok(Self { address, latest, task })
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        self.task.abort();
    }
}

fn answer<'a>(datagram: &'a mut [u8], rounds: &watch::Receiver<Option<LatestRound>>) -> Option<&'a [u8]> {
    let question: Question = serde_json::from_slice(datagram).ok()?;
    let peer_report = rounds.borrow().as_ref().and_then(|round| round.peer_report(&question));
    let answer = serde_json::to_vec(&(question.id, peer_report)).ok()?;
    let reply = datagram.get_mut(..answer.len())?;
    reply.copy_from_slice(&answer);
    Some(reply)
}

/// Asks the agent at `host` what its responder `witness` sees of `asker`. `None` if it is silent, or does not know.
pub async fn ask(host: IpAddr, asker: IpAddr, witness: IpAddr) -> Option<PeerReport> {
    let (socket, id) = (connect(host).await.ok()?, fastrand::u64(..));
    let mut question = serde_json::to_vec(&Question { id, asker, witness }).ok()?;
    question.resize(QUESTION_BYTES, b' ');
    let mut buffer = [0; QUESTION_BYTES];
    for _ in 0..TRIES {
        socket.send(&question).await.ok()?;
        if let Ok(received) = timeout(WAIT, socket.recv(&mut buffer)).await {
            let (found, peer_report): (u64, Option<PeerReport>) =
                serde_json::from_slice(&buffer[..received.ok()?]).ok()?;
            return peer_report.filter(|_| found == id);
        }
    }
    None
}

/// A fuzz target. It checks that an answer can be read, and is no question, so that two agents cannot be set on each other.
#[cfg(any(test, fuzzing))]
pub fn fuzz(input: &[u8]) -> bool {
    let pings = vec![([10, 0, 0, 1].into(), [10, 0, 0, 2].into(), Reachability::FullPackets)];
    let (_, rounds) = watch::channel(Some(LatestRound { began: Instant::now(), pings, is_flooded: false }));
    let Some(mut reply) = answer(&mut input.to_vec(), &rounds).map(<[u8]>::to_vec) else { return false };
    assert!(serde_json::from_slice::<(u64, Option<PeerReport>)>(&reply).is_ok());
    assert!(answer(&mut reply, &rounds).is_none());
    true
}
