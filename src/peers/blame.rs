//! Whether a node is at fault for the packets that are lost between it and its peers.
//!
//! A node that reaches nobody cannot tell its own fault from an outage of the whole network. So it takes the blame only
//! if two of its peers have reached others meanwhile.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::snapshot::Peer;
use crate::text::some_of;

const WITNESSES: usize = 2;
/// By then a node that has died is no longer Ready, and so no longer anybody's peer.
const ROUNDS_UNTIL_A_ZONE_IS_LOST: u32 = 9;
/// An agent answers only once it has had a round of its own with the asker among its peers.
const ROUNDS_UNTIL_AGENTS_ARE_MISSED: u32 = 4;

/// What has come back from a peer's responder.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Reachability {
    Nothing,
    SmallPackets,
    FullPackets,
}

/// What a peer's agent says of its latest round of pings.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct PeerReport {
    /// Of the node that asks.
    pub asker: Reachability,
    /// The best of all its other peers. `Nothing` while its responder is flooded, since that explains any loss.
    pub others: Reachability,
    /// The time since that round began.
    pub age: Duration,
}

/// One peer in one round. Its report was asked for before it was pinged.
pub struct PeerView<'a> {
    pub peer: &'a Peer,
    pub reach: Reachability,
    pub peer_report: Option<PeerReport>,
}

/// One round, in one IP family.
pub struct PingRound<'a> {
    pub zone: &'a str,
    pub is_alone_in_its_zone: bool,
    pub views: Vec<PeerView<'a>>,
    /// Whether this node's responder has been sent more than it answers, so that its peers may have missed it.
    pub is_flooded: bool,
    /// When the peers were asked for their reports, on any monotonic clock.
    pub now: Duration,
}

/// The worst is last. Each text is a line for a person.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Blame {
    Healthy,
    /// Something is wrong, and nothing shows that it is this node.
    Nobody(String),
    LosesLargePackets(String),
    Unreachable(String),
}

/// What earlier rounds have shown.
#[derive(Default)]
pub struct BlameHistory {
    /// For small and for large packets: since when all peers have been out of reach, in one direction at least.
    cut_since: [Option<Duration>; 2],
    rounds_with_a_lost_zone: u32,
    rounds_without_reports: u32,
}

impl BlameHistory {
    pub fn judge(&mut self, round: &PingRound) -> Blame {
        let [small, large] = &mut self.cut_since;
        let of_size =
            [judge_size(round, Reachability::SmallPackets, small), judge_size(round, Reachability::FullPackets, large)];
        let zones = lost_zones(round);
        self.rounds_with_a_lost_zone =
            if zones.is_empty() { 0 } else { self.rounds_with_a_lost_zone.saturating_add(1) };
        let of_zones = (self.rounds_with_a_lost_zone >= ROUNDS_UNTIL_A_ZONE_IS_LOST)
            .then(|| Blame::Nobody(format!("the Pods in zone {} are out of reach from here", some_of(&zones))));
        let is_unheard = round.views.iter().all(|view| view.peer_report.is_none());
        self.rounds_without_reports = if is_unheard { self.rounds_without_reports.saturating_add(1) } else { 0 };
        let of_agents = (self.rounds_without_reports >= ROUNDS_UNTIL_AGENTS_ARE_MISSED).then(|| {
            let causes =
                "the policy may not select their nodes, or a firewall between the nodes may block UDP port 20292";
            Blame::Nobody(format!("no peer's agent says whether this node's Pods can be reached: {causes}"))
        });
        of_size.into_iter().flatten().chain(of_agents).chain(of_zones).next().unwrap_or(Blame::Healthy)
    }
}

/// `None` if packets of this size are not known to be lost.
fn judge_size(round: &PingRound, size: Reachability, cut_since: &mut Option<Duration>) -> Option<Blame> {
    let peer_reports = || round.views.iter().filter_map(|view| Some((view.peer, view.peer_report?)));
    let reaches_none = round.views.iter().all(|view| view.reach < size);
    let none_reaches_it =
        !round.is_flooded && peer_reports().count() >= WITNESSES && peer_reports().all(|(_, it)| it.asker < size);
    if !reaches_none && !none_reaches_it {
        *cut_since = None;
        return None;
    }
    // Only a round that began after this node was first cut off counts, or the start of an outage would blame it.
    let cut_for = round.now.saturating_sub(*cut_since.get_or_insert(round.now));
    let sound = peer_reports().filter(|(_, it)| it.others >= size && it.age < cut_for);
    let witnesses: Vec<_> = sound.map(|(peer, _)| peer).collect();
    // Without one in its own zone, it may be the zone that is cut off.
    let has_local_witness = round.is_alone_in_its_zone || witnesses.iter().any(|peer| peer.zone == round.zone);

    let packets = if size == Reachability::FullPackets { "packets of the interface's MTU" } else { "packets" };
    let direction = if reaches_none { "from this node's Pods to" } else { "to this node's Pods from" };
    let lost = format!("{packets} {direction} those of all its {} peers go unanswered", round.views.len());
    if witnesses.len() >= WITNESSES && has_local_witness {
        let names: Vec<_> = witnesses.iter().map(|peer| &peer.node).collect();
        let message = format!("{lost}, while {} reach others", some_of(&names));
        return Some(if size == Reachability::FullPackets {
            Blame::LosesLargePackets(message)
        } else {
            Blame::Unreachable(message)
        });
    }
    let doubt = if peer_reports().count() < WITNESSES {
        "too few of their agents answer to tell whose fault that is: they may be down, or a firewall between the nodes may \
         block UDP port 20292"
    } else if witnesses.len() >= WITNESSES {
        "no peer in its own zone reaches others, so it may be the zone that is cut off"
    } else if size == Reachability::FullPackets {
        "the peers lose theirs too: check the MTU of the network plugin"
    } else {
        "the peers fail too: the Pod network may be down, or a NetworkPolicy may block the responders' UDP port 20292"
    };
    reaches_none.then(|| Blame::Nobody(format!("{lost}, but {doubt}")))
}

/// The other zones in which no peer answers, and none has a fault of its own that explains it: such a peer reaches either
/// nobody, or this node too.
fn lost_zones<'a>(round: &PingRound<'a>) -> Vec<&'a str> {
    let is_lost = |view: &PeerView| {
        view.reach == Reachability::Nothing
            && view.peer_report.is_none_or(|it| it.asker == Reachability::Nothing && it.others > Reachability::Nothing)
    };
    let zones: BTreeSet<_> = round.views.iter().map(|view| view.peer.zone.as_str()).collect();
    let other = zones.into_iter().filter(|zone| *zone != round.zone && !zone.is_empty());
    other.filter(|zone| round.views.iter().filter(|view| view.peer.zone == *zone).all(is_lost)).collect()
}
