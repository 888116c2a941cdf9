//! Chooses each node's peers: its neighbours on a ring of its zone, and on a ring of all nodes.
//!
//! A node's place on a ring follows from its name alone. So the choice is mutual, and a node that joins or leaves changes
//! the peers of no more nodes than it has peers.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use crate::snapshot::{MAX_PEERS, Peer};

/// On each side, on each of the two rings.
const NEIGHBOURS: usize = MAX_PEERS / 4;

/// For each of `nodes`, the positions of its peers in that list.
pub fn choose_peers(nodes: &[Peer]) -> Vec<BTreeSet<usize>> {
    let mut rings = BTreeMap::<Option<&str>, Vec<(u64, usize)>>::new();
    for (position, Peer { node, zone, .. }) in nodes.iter().enumerate() {
        for ring in [None, Some(zone.as_str())] {
            let place = BuildHasherDefault::<DefaultHasher>::new().hash_one((ring, node));
            rings.entry(ring).or_default().push((place, position));
        }
    }
    let mut peers = vec![BTreeSet::new(); nodes.len()];
    for ring in rings.values_mut() {
        ring.sort_unstable();
        for (index, &(_, node)) in ring.iter().enumerate() {
            for &(_, next) in ring[index + 1..].iter().chain(&ring[..index]).take(NEIGHBOURS) {
                peers[node].insert(next);
                peers[next].insert(node);
            }
        }
    }
    peers
}
