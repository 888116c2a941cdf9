//! Watches the responders' Pods, and tells each node's agent its peers in an annotation.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::future::{BoxFuture, OptionFuture};
use futures::{FutureExt, StreamExt};
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use serde_json::json;
use tokio::time::Instant;

use super::state::ControllerState;
use crate::cluster::{NodeAs, TrimmedPod, Watch, WatchStep, call, unless_missing};
use crate::peers::ring::choose_peers;
use crate::snapshot::{CONTROLLER, NodeSnapshot, PEERS_ANNOTATION, Peer, PeerRecord, RecordFormat};

const ZONE: &str = "topology.kubernetes.io/zone";
/// The changes of this time are written together, so that a rolling update costs a node fewer writes than it has peers.
const BATCH_EVERY: Duration = Duration::from_secs(2);
const WRITES_IN_A_BATCH: usize = 100;
const WRITES_IN_FLIGHT: usize = 4;
/// Without a change of a responder, this finds a zone or an annotation that someone has edited.
const CHECK_EVERY: Duration = Duration::from_secs(60);

pub struct PeerAssigner {
    client: Client,
    watch: Watch<TrimmedPod>,
    /// By the Pod's UID: its node's name, and the responder if it is Ready. Its zone is filled in later.
    responders: BTreeMap<String, (String, Option<Peer>)>,
    has_changed: bool,
    planned_at: Instant,
    batch: Option<BoxFuture<'static, ()>>,
}

impl PeerAssigner {
    pub fn new(client: Client, namespace: &str, selector: String) -> Self {
        let watch = Watch::of(Api::namespaced(client.clone(), namespace), None).with_labels(Some(selector));
        Self { client, watch, responders: BTreeMap::new(), has_changed: true, planned_at: Instant::now(), batch: None }
    }

    /// Follows the watch and the writes, and never returns. Safe to cancel.
    pub async fn work(&mut self) {
        loop {
            tokio::select! {
                step = self.watch.step() => self.take(step),
                Some(()) = OptionFuture::from(self.batch.as_mut()) => self.batch = None,
            }
        }
    }

    fn take(&mut self, step: WatchStep<TrimmedPod>) {
        match step {
            WatchStep::ListBegan => self.responders.clear(),
            WatchStep::Listed(pod) | WatchStep::Applied(pod) => {
                let responder = (pod.node_name.clone(), ready_responder(&pod));
                self.responders.insert(pod.metadata.uid.unwrap_or_default(), responder);
            }
            WatchStep::Deleted(pod) => _ = self.responders.remove(&pod.metadata.uid.unwrap_or_default()),
            WatchStep::ListEnded | WatchStep::Failed | WatchStep::Resumed => {}
        }
        self.has_changed = true;
    }

    pub fn abandon(&mut self) {
        self.batch = None;
    }

    /// Starts the next batch of writes, if one is due. Only the leader calls it.
    pub fn assign(&mut self, state: &ControllerState) {
        let pause = if self.has_changed { BATCH_EVERY } else { CHECK_EVERY };
        if self.batch.is_some() || !self.watch.is_current() || self.planned_at.elapsed() < pause {
            return;
        }
        let is_outdated = |(node, text): &(String, String)| {
            state.node(node).is_some_and(|node| node.annotation(PEERS_ANNOTATION) != Some(text))
        };
        let mut writes: Vec<_> = self.annotations(state).into_iter().filter(is_outdated).collect();
        // Nodes whose writes are refused must not fill every batch.
        fastrand::shuffle(&mut writes);
        writes.truncate(WRITES_IN_A_BATCH);
        (self.has_changed, self.planned_at) = (!writes.is_empty(), Instant::now());
        let client = self.client.clone();
        let write = move |(node, text)| annotate(client.clone(), node, text);
        self.batch = Some(futures::stream::iter(writes).for_each_concurrent(WRITES_IN_FLIGHT, write).boxed());
    }

    /// For each node with a responder that is Ready: its name, and what its annotation is to be.
    fn annotations(&self, state: &ControllerState) -> Vec<(String, String)> {
        let zone_of = |node: &str| Some(state.node(node)?.label(ZONE).unwrap_or_default());
        let mut zone_sizes = BTreeMap::<_, usize>::new();
        for node in self.responders.values().map(|(node, _)| node).collect::<BTreeSet<_>>() {
            *zone_sizes.entry(zone_of(node)).or_default() += 1;
        }
        let ready = self.responders.iter().filter_map(|(uid, (node, peer))| {
            Some((node, (uid, Peer { zone: zone_of(node)?.to_owned(), ..peer.clone()? })))
        });
        let (uids, members): (Vec<_>, Vec<_>) = ready.collect::<BTreeMap<_, _>>().into_values().unzip();
        // Of two nodes, neither can be told from the other. A third that is only down for now still counts.
        let is_too_small = self.responders.len() < 3;
        let record = |((pod_uid, own), peers): ((&String, &Peer), BTreeSet<usize>)| {
            let peers = peers.into_iter().filter(|_| !is_too_small).map(|peer| members[peer].clone()).collect();
            let is_alone_in_its_zone = zone_sizes.get(&Some(own.zone.as_str())) == Some(&1);
            let record = PeerRecord { pod_uid: pod_uid.clone(), own: own.clone(), peers, is_alone_in_its_zone };
            Some((own.node.clone(), record.into_text()?))
        };
        uids.into_iter().zip(&members).zip(choose_peers(&members)).filter_map(record).collect()
    }
}

/// Kubernetes also takes a Pod's readiness away when its node is no longer Ready.
fn ready_responder(TrimmedPod { metadata, status, node_name, .. }: &TrimmedPod) -> Option<Peer> {
    let is_ready = status.conditions.iter().flatten().any(|found| found.type_ == "Ready" && found.status == "True");
    let pod_ips: Vec<_> = status.pod_ips.iter().flatten().filter_map(|address| address.ip.parse().ok()).collect();
    let host_ip = status.host_ip.as_ref()?.parse().ok()?;
    (is_ready && metadata.deletion_timestamp.is_none() && !pod_ips.is_empty()).then(|| Peer {
        node: node_name.clone(),
        zone: String::new(),
        host_ip,
        pod_ips,
    })
}

async fn annotate(client: Client, node: String, text: String) {
    let params = PatchParams { field_manager: Some(CONTROLLER.into()), ..PatchParams::default() };
    let patch = Patch::Merge(json!({"metadata": {"annotations": {PEERS_ANNOTATION: text}}}));
    if let Err(error) =
        unless_missing(call(Api::<NodeAs<NodeSnapshot>>::all(client).patch(&node, &params, &patch)).await)
    {
        tracing::warn!(node, cause = %error, "cannot tell the node its peers, and will keep trying");
    }
}
