//! Makes one round of pings and questions for a `peers` probe. `crate::peers` has the parts, and decides.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::os::fd::AsRawFd;
use std::sync::Arc;

use futures::future::join_all;
use rustix::fs::{Mode, OFlags};
use tokio::net::UnixStream;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout_at};

use crate::api::probe::peers::{PeersObservation, PeersProbe};
use crate::peers::blame::{Blame, PeerView, PingRound};
use crate::peers::ping::{PINGS, PingResult};
use crate::peers::responder::{SOCKET_IN_POD_FOLDER, order_pings};
use crate::peers::witness::{LatestRound, Witness, ask};
use crate::probe::error::ProbeError;
use crate::probe::host::peer_rounds::{PeerRounds, RoundResult};
use crate::probe::observation::Observation;
use crate::probe::run::RunContext;
use crate::snapshot::{PEERS_ANNOTATION, Peer, PeerRecord, Stored};
use crate::telemetry::metrics::{METRICS, labels};

/// What one probe keeps between its runs.
#[derive(Default)]
pub struct PeersState {
    rounds: Option<Arc<Mutex<PeerRounds>>>,
    last_run: Option<Instant>,
}

pub async fn observe(
    settings: &PeersProbe,
    run: &RunContext,
    state: &mut PeersState,
) -> Result<Observation<PeersObservation>, ProbeError> {
    let shared = Arc::clone(state.rounds.get_or_insert_with(|| run.host.peer_rounds()));
    let latest = async {
        let mut rounds = shared.lock().await;
        // Several probes share one round, each with its own `expect` and reason.
        let is_news = |(ended, _): &&(Instant, _)| state.last_run.is_some_and(|last_run| last_run < *ended);
        if let Some((_, result)) = rounds.latest.as_ref().filter(is_news) {
            return result.clone();
        }
        let result = make_round(settings, run, &mut rounds).await;
        rounds.latest = Some((Instant::now(), result.clone()));
        result
    };
    // Running into the probe's timeout would be a Fail, which says that the network is at fault.
    let result = timeout_at(run.early_deadline(), latest).await;
    state.last_run = Some(Instant::now());
    let late = "this node's responder has not answered in time: check its Pod, and give timeoutSeconds at least 4";
    let (fields, summary) = result.unwrap_or_else(|_| Err(late.into())).map_err(ProbeError::CannotObserve)?;
    Ok(Observation { passes: passes(fields.cut_off, fields.loses_large_packets), fields, summary, absent: Vec::new() })
}

/// The result of a probe that has no `expect`.
pub fn passes(cut_off: bool, loses_large_packets: bool) -> bool {
    !cut_off && !loses_large_packets
}

async fn make_round(settings: &PeersProbe, run: &RunContext, rounds: &mut PeerRounds) -> RoundResult {
    // A round that fails half way leaves no history, since nobody knows what the network did meanwhile.
    let mut histories = std::mem::take(&mut rounds.histories);
    let record = read_record(run)?;
    let (own, responder) = (&record.own, connect_to_responder(settings, run, &record.pod_uid).await?);
    let witness = match rounds.witness.take().filter(|witness| witness.address == own.host_ip) {
        Some(witness) => witness,
        None => Witness::listen(own.host_ip).await.map_err(|error| {
            format!("cannot listen on UDP port 20292 of {}: {error}; the agent needs the node's network", own.host_ip)
        })?,
    };
    let witness = rounds.witness.insert(witness);

    let pairs = address_pairs(&record);
    let peer_reports = join_all(pairs.iter().map(|(from, to, peer)| ask(peer.host_ip, *from, *to))).await;
    let (began, addresses) = (Instant::now(), pairs.iter().map(|(_, to, _)| *to).collect::<Vec<_>>());
    let report = order_pings(responder, &addresses).await.map_err(|error| no_responder(&error))?;
    // A new sandbox keeps its Pod's socket. Until the controller has told them, the peers ping the old address in vain.
    if pairs.iter().zip(&report.results).any(|((from, ..), result)| result.source.is_some_and(|it| it != *from)) {
        return Err(
            "this node's responder has a new address, of which its peers do not know: check that a controller leads"
                .into(),
        );
    }
    let pings = pairs.iter().zip(&report.results).map(|((from, to, _), result)| (*from, *to, result.reach)).collect();
    witness.latest.send_replace(Some(LatestRound { began, pings, is_flooded: report.is_flooded }));
    count_packets(own, pairs.iter().map(|(.., peer)| *peer).zip(&report.results));

    let mut families = BTreeMap::<IpAddr, Vec<_>>::new();
    for (((from, _, peer), peer_report), result) in pairs.iter().zip(peer_reports).zip(&report.results) {
        families.entry(*from).or_default().push(PeerView { peer, reach: result.reach, peer_report });
    }
    let (now, is_flooded) = (began - *rounds.started.get_or_insert(began), report.is_flooded);
    let judge = |(address, views): (IpAddr, _)| {
        let history = rounds.histories.entry(address).or_insert_with(|| histories.remove(&address).unwrap_or_default());
        let family = (own.pod_ips.len() > 1).then_some(if address.is_ipv4() { "IPv4: " } else { "IPv6: " });
        let is_alone_in_its_zone = record.is_alone_in_its_zone;
        let round = PingRound { zone: &own.zone, is_alone_in_its_zone, views, is_flooded, now };
        (history.judge(&round), family.unwrap_or_default())
    };
    describe(families.into_iter().map(judge).collect(), record.peers.len(), &report.results)
}

fn read_record(run: &RunContext) -> Result<Arc<PeerRecord>, String> {
    let node = run.host.node().ok_or("there are no peers: this probe needs the agent and a cluster")?;
    match Stored::<PeerRecord>::parse(node["metadata"]["annotations"][PEERS_ANNOTATION].as_str()) {
        Stored::Valid(record) if record.peers.is_empty() => Err(
            "this node has fewer than two peers, so no fault could be placed: it takes three nodes with a responder"
                .into(),
        ),
        Stored::Valid(record) => Ok(record),
        _ => {
            Err("this node has no responder: set the chart value podNetwork.enabled=true, and check that its Pod runs"
                .into())
        }
    }
}

fn no_responder(cause: &dyn std::fmt::Display) -> String {
    let remedy = "check that its Pod runs, that a controller leads, and the probe's kubeletDir";
    format!("cannot reach this node's responder: {cause}; {remedy}")
}

async fn connect_to_responder(settings: &PeersProbe, run: &RunContext, pod_uid: &str) -> Result<UnixStream, String> {
    let kubelet_dir = settings.kubelet_dir.as_deref().unwrap_or("/var/lib/kubelet");
    let path = format!("{kubelet_dir}/pods/{pod_uid}/{SOCKET_IN_POD_FOLDER}");
    let opened = run.blocking(move |root| {
        let open = |local| Ok(rustix::fs::open(local, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?);
        Ok(root.resolve(path).and_then(|path| open(path.local)))
    });
    let socket = opened.await.map_err(|error| no_responder(&error))?.map_err(|error| no_responder(&error))?;
    // The socket's own path is longer than an address may be.
    UnixStream::connect(format!("/proc/self/fd/{}", socket.as_raw_fd())).await.map_err(|error| no_responder(&error))
}

/// Each address of this node's responder with each peer's of the same family.
fn address_pairs(record: &PeerRecord) -> Vec<(IpAddr, IpAddr, &Peer)> {
    let mut pairs = Vec::new();
    for own in &record.own.pod_ips {
        let is_alike = |address: &&IpAddr| address.is_ipv4() == own.is_ipv4();
        pairs.extend(record.peers.iter().filter_map(|peer| Some((*own, *peer.pod_ips.iter().find(is_alike)?, peer))));
    }
    pairs
}

fn count_packets<'a>(own: &Peer, results: impl Iterator<Item = (&'a Peer, &'a PingResult)>) {
    for (peer, result) in results {
        let zones = labels([("zone", &own.zone), ("peer_zone", &peer.zone)]);
        METRICS.peer_pings.get_or_create(&zones).inc_by(PINGS.into());
        METRICS.peer_pings_lost.get_or_create(&zones).inc_by(PINGS.saturating_sub(result.answered).into());
        if let Some(time) = result.round_trip {
            METRICS.peer_round_trips.get_or_create(&zones).inc();
            METRICS.peer_round_trip_seconds.get_or_create(&zones).inc_by(time.as_secs_f64());
        }
    }
}

/// `blames` has that of each IP family, with its name where there are two. The worst counts.
fn describe(blames: Vec<(Blame, &str)>, count: usize, results: &[PingResult]) -> RoundResult {
    let sent: f64 = results.iter().map(|_| f64::from(PINGS)).sum();
    let answered: f64 = results.iter().map(|result| f64::from(result.answered)).sum();
    let loss_percent = 100.0 * (1.0 - answered / sent.max(1.0));
    let fields = PeersObservation { cut_off: false, loses_large_packets: false, count, loss_percent };
    match blames.into_iter().max() {
        Some((Blame::Healthy, _)) => Ok((fields, format!("{loss_percent:.0}% of the pings to {count} peers are lost"))),
        Some((Blame::Nobody(why), family)) => Err(format!("{family}{why}")),
        Some((Blame::LosesLargePackets(why), family)) => {
            Ok((PeersObservation { loses_large_packets: true, ..fields }, format!("{family}{why}")))
        }
        Some((Blame::Unreachable(why), family)) => {
            Ok((PeersObservation { cut_off: true, ..fields }, format!("{family}{why}")))
        }
        None => Err("no peer's responder has an address of the same IP family as this node's".into()),
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::peers::blame::Reachability;
    use crate::telemetry::metrics::Role;

    #[test]
    fn a_round_is_counted_by_zones_in_the_metrics_that_the_dashboard_shows() {
        let peer =
            |zone: &str| Peer { node: "n".into(), zone: zone.into(), host_ip: [0; 4].into(), pod_ips: Vec::new() };
        let result = PingResult {
            reach: Reachability::FullPackets,
            answered: 2,
            round_trip: Some(Duration::from_millis(250)),
            source: None,
        };
        count_packets(&peer("a"), [(&peer("b"), &result)].into_iter());
        let mut served = String::new();
        prometheus_client::encoding::text::encode(&mut served, &METRICS.registry(Role::Agent)).unwrap();
        for (name, value) in [("pings", "3"), ("pings_lost", "1"), ("round_trips", "1"), ("round_trip_seconds", "0.25")]
        {
            let name = format!("nodepulse_peer_{name}_total");
            assert!(served.contains(&format!("{name}{{zone=\"a\",peer_zone=\"b\"}} {value}\n")), "{served}");
            assert!(include_str!("../../../charts/nodepulse/files/dashboard.json").contains(&name), "{name}");
        }
    }
}
