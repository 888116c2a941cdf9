//! The choice of peers and the blame, on a fleet whose nodes join, leave and fail at random. Each node has its round at
//! its own time, so that a fault begins and ends in the middle of the others'.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::time::Duration;

use fastrand::Rng;

use super::blame::{Blame, BlameHistory, PeerReport, PeerView, PingRound, Reachability};
use super::ring::choose_peers;
use crate::snapshot::{MAX_PEERS, Peer};

const PERIOD: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq)]
enum NetworkFault {
    Dead,
    /// As under a stateful firewall, which lets answers pass.
    CannotSend,
    CannotReceive,
    Cut,
    LowMtu,
    Flooded,
}

#[derive(Default)]
struct SimulatedNode {
    fault: Option<NetworkFault>,
    history: BlameHistory,
    /// When its latest round was, and what came back from each peer.
    latest: (Duration, BTreeMap<String, Reachability>),
    blame: Option<Blame>,
}

struct SimulatedFleet {
    rng: Rng,
    members: Vec<Peer>,
    nodes: Vec<SimulatedNode>,
    peers: Vec<BTreeSet<usize>>,
    now: Duration,
    is_down: bool,
    /// Whether the zones z0 and z1 have lost each other, on both networks.
    is_split: bool,
    /// Whether a firewall keeps the agents from asking each other.
    blocks_questions: bool,
}

fn member(number: usize, zones: usize) -> Peer {
    let (node, zone) = (format!("n{number}"), format!("z{}", number % zones));
    Peer { node, zone, host_ip: Ipv4Addr::LOCALHOST.into(), pod_ips: Vec::new() }
}

impl SimulatedFleet {
    fn new(size: usize, zones: usize) -> Self {
        let members: Vec<_> = (0..size).map(|number| member(number, zones)).collect();
        let (nodes, peers) = (members.iter().map(|_| SimulatedNode::default()).collect(), choose_peers(&members));
        Self {
            rng: Rng::with_seed(1),
            members,
            nodes,
            peers,
            now: Duration::ZERO,
            is_down: false,
            is_split: false,
            blocks_questions: false,
        }
    }

    fn are_split(&self, a: usize, b: usize) -> bool {
        let zones = [a, b].map(|node| self.members[node].zone.as_str());
        self.is_split && matches!(zones, ["z0", "z1"] | ["z1", "z0"])
    }

    fn ping(&mut self, from: usize, to: usize) -> Reachability {
        use NetworkFault::{CannotReceive, CannotSend, Cut, Dead, Flooded, LowMtu};
        // 5% of all packets are lost, so one in ten round trips.
        let mut is_lost = || (0..3).all(|_| self.rng.u8(..10) == 0);
        let (small_is_lost, large_is_lost) = (is_lost(), is_lost());
        match (self.nodes[from].fault, self.nodes[to].fault) {
            _ if self.is_down || self.are_split(from, to) || small_is_lost => Reachability::Nothing,
            (Some(CannotSend | Cut), _) | (_, Some(CannotReceive | Cut | Dead | Flooded)) => Reachability::Nothing,
            (a, b) if large_is_lost || [a, b].contains(&Some(LowMtu)) => Reachability::SmallPackets,
            _ => Reachability::FullPackets,
        }
    }

    fn ask(&self, asker: usize, witness: usize) -> Option<PeerReport> {
        let SimulatedNode { fault, latest: (began, pings), .. } = &self.nodes[witness];
        let name = &self.members[asker].node;
        let others = pings.iter().filter(|(peer, _)| *peer != name && *fault != Some(NetworkFault::Flooded));
        let others = others.map(|(_, reach)| *reach).max().unwrap_or(Reachability::Nothing);
        let answers = *fault != Some(NetworkFault::Dead) && !self.are_split(asker, witness) && !self.blocks_questions;
        Some(PeerReport { asker: *pings.get(name).filter(|_| answers)?, others, age: self.now.saturating_sub(*began) })
    }

    /// Lets these nodes have their rounds, and checks that none is blamed for what it does not have.
    fn run_rounds(&mut self, nodes: impl Iterator<Item = usize>) {
        for node in nodes {
            self.now += PERIOD / u32::try_from(self.nodes.len()).unwrap();
            let (fault, peers) = (self.nodes[node].fault, self.peers[node].clone());
            if fault == Some(NetworkFault::Dead) {
                continue;
            }
            let seen: Vec<_> = peers.iter().map(|&peer| (peer, self.ask(node, peer), self.ping(node, peer))).collect();
            let view = |&(peer, peer_report, reach)| PeerView { peer: &self.members[peer], reach, peer_report };
            let (zone, is_flooded) = (&self.members[node].zone, fault == Some(NetworkFault::Flooded));
            let is_alone_in_its_zone = self.members.iter().filter(|it| it.zone == *zone).nth(1).is_none();
            let views = seen.iter().map(view).collect();
            let round = PingRound { zone, is_alone_in_its_zone, views, is_flooded, now: self.now };
            let this = &mut self.nodes[node];
            this.latest = (self.now, round.views.iter().map(|view| (view.peer.node.clone(), view.reach)).collect());
            let blame = this.history.judge(&round);
            // The peers' word on a fault that has just ended can be one round old.
            let was_blamed = this.blame.replace(blame.clone()).is_some_and(|earlier| is_blamed(&earlier));
            assert!(!is_blamed(&blame) || was_blamed || (fault.is_some() && !is_flooded), "{node}: {blame:?}");
        }
    }

    fn run_periods(&mut self, count: usize) {
        (0..count).for_each(|_| self.run_rounds(0..self.nodes.len()));
    }

    /// Makes a change between the rounds of two nodes.
    fn in_mid_period(&mut self, change: impl FnOnce(&mut Self)) {
        let split = self.rng.usize(..self.nodes.len());
        self.run_rounds(0..split);
        change(self);
        self.run_rounds(split..self.nodes.len());
    }

    fn count(&self, is_counted: impl Fn(&Blame) -> bool) -> usize {
        self.nodes.iter().filter(|node| node.blame.as_ref().is_some_and(&is_counted)).count()
    }
}

fn is_blamed(blame: &Blame) -> bool {
    matches!(blame, Blame::Unreachable(_) | Blame::LosesLargePackets(_))
}

#[test]
fn among_5000_nodes_every_one_that_is_cut_is_found_and_no_other_is_blamed() {
    use NetworkFault::{CannotReceive, CannotSend, Cut, Dead, Flooded, LowMtu};
    let mut fleet = SimulatedFleet::new(5000, 3);
    for epoch in 1..=4 {
        fleet.in_mid_period(|fleet| {
            for number in 0..50 {
                let position = fleet.rng.usize(..fleet.nodes.len());
                (fleet.members[position], fleet.nodes[position]) =
                    (member(5000 * epoch + number, 3), SimulatedNode::default());
            }
            fleet.peers = choose_peers(&fleet.members);
            for node in &mut fleet.nodes {
                node.fault =
                    [Dead, CannotSend, CannotReceive, Cut, LowMtu, Flooded].get(fleet.rng.usize(..200)).copied();
            }
        });
        // One for the peers to miss a node, one for it to hear of that, and one for a later word of two witnesses.
        fleet.run_periods(3);
        if epoch == 4 {
            // Faults that last must not be taken for a lost zone. A dead node would be nobody's peer by then.
            fleet.nodes.iter_mut().for_each(|node| _ = node.fault.take_if(|fault| *fault == Dead));
            fleet.run_periods(10);
        }
        for SimulatedNode { fault, blame, .. } in &fleet.nodes {
            let is_right = match fault {
                Some(Dead) => true,
                Some(CannotSend | CannotReceive | Cut) => matches!(blame, Some(Blame::Unreachable(_))),
                Some(LowMtu) => matches!(blame, Some(Blame::LosesLargePackets(_))),
                Some(Flooded) | None => *blame == Some(Blame::Healthy),
            };
            assert!(is_right, "{fault:?}: {blame:?}");
        }
    }
}

#[test]
fn an_outage_of_the_whole_network_blames_nobody_at_its_start_or_its_end() {
    for size in [3, 4, 300] {
        let mut fleet = SimulatedFleet::new(size, 3);
        for _ in 0..10 {
            fleet.in_mid_period(|fleet| fleet.is_down = true);
            fleet.run_periods(2);
            assert_eq!(fleet.count(|blame| matches!(blame, Blame::Nobody(why) if why.contains("NetworkPolicy"))), size);
            fleet.in_mid_period(|fleet| fleet.is_down = false);
            fleet.run_periods(2);
            assert_eq!(fleet.count(|blame| *blame == Blame::Healthy), size);
        }
    }
}

#[test]
fn zones_that_lose_each_other_are_named_and_no_node_is_blamed() {
    for (size, zones) in [(3, 3), (4, 2), (300, 2), (300, 3)] {
        let mut fleet = SimulatedFleet::new(size, zones);
        fleet.in_mid_period(|fleet| fleet.is_split = true);
        fleet.run_periods(10);
        for zone in ["z0", "z1"] {
            let naming =
                fleet.count(|blame| matches!(blame, Blame::Nobody(why) if why.contains(&format!("zone {zone}"))));
            assert!(naming * 3 >= size / zones * 2, "{naming} of {size} name {zone}");
        }
    }
}

#[test]
fn a_split_blames_no_node_whose_only_neighbour_in_its_zone_is_down() {
    let mut fleet = SimulatedFleet::new(6, 2);
    (fleet.members[5].zone, fleet.nodes[3].fault) = ("z0".into(), Some(NetworkFault::Dead));
    fleet.peers.iter_mut().for_each(|peers| _ = peers.remove(&3));
    fleet.peers[1] = [0, 2, 4].into();
    for peer in [0, 2, 4] {
        fleet.peers[peer].insert(1);
    }
    fleet.nodes[1].fault = Some(NetworkFault::Cut);
    fleet.run_periods(4);
    assert!(matches!(&fleet.nodes[1].blame, Some(Blame::Nobody(why)) if why.contains("the zone that is cut off")));
}

#[test]
fn no_node_counts_as_healthy_while_the_agents_cannot_ask_each_other() {
    let mut fleet = SimulatedFleet::new(30, 3);
    fleet.blocks_questions = true;
    fleet.run_periods(4);
    assert_eq!(fleet.count(|blame| matches!(blame, Blame::Nobody(why) if why.contains("UDP port 20292"))), 30);
}

#[test]
fn a_node_has_about_eight_peers_and_one_that_joins_changes_only_theirs() {
    for size in [50, 5000] {
        let members: Vec<_> = (0..=size).map(|number| member(number, 3)).collect();
        let (before, after) = (choose_peers(&members[..size]), choose_peers(&members));
        assert!(after.iter().all(|peers| (4..=MAX_PEERS).contains(&peers.len())));
        assert!(after.iter().map(BTreeSet::len).sum::<usize>() > 7 * size);
        let changed: BTreeSet<_> = (0..size).filter(|node| before[*node] != after[*node]).collect();
        assert_eq!(changed, after[size]);
    }
}
