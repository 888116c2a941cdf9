//! A cache of this node's Pods, which the agent fills for as long as a probe is subscribed to it.

use std::collections::BTreeMap;
use std::net::IpAddr;

use tokio::sync::{Notify, watch};

use crate::time::Timestamp;

/// The little that probes need of a Pod.
#[derive(Clone, Debug, Default)]
pub struct PodSnapshot {
    pub uid: String,
    pub name: String,
    pub namespace: String,
    pub labels: BTreeMap<String, String>,
    /// `None` unless the Pod is running, has an address and is not being deleted.
    pub address: Option<IpAddr>,
    pub is_on_host_network: bool,
    pub ready: bool,
    pub restarts: u64,
    pub sandbox: Sandbox,
}

/// By the Pod's condition `PodReadyToStartContainers`, each with the time of its last transition.
#[derive(Clone, Copy, Debug, Default)]
pub enum Sandbox {
    Awaited(Timestamp),
    Made(Timestamp),
    /// The kubelet has not said, the Pod is being deleted, or it is on the host's network and so proves nothing.
    #[default]
    Irrelevant,
}

/// What is known about this node's Pods.
#[derive(Debug, Default)]
pub enum Pods {
    /// There is no API server to ask, as in `nodepulse check`.
    #[default]
    NoCluster,
    /// The first list has not come yet.
    Awaited,
    /// The watch has failed, and no list has come since.
    Unwatched,
    /// The Pods by UID, without those that have finished.
    Known(BTreeMap<String, PodSnapshot>),
}

/// Shares the Pods with probes, and tells the agent when a Pod watch is needed.
#[derive(Default)]
pub struct PodCache {
    pods: watch::Sender<Pods>,
    subscribed: Notify,
}

impl PodCache {
    /// Changes the cached Pods and notifies the subscribed probes.
    pub fn edit(&self, edit: impl FnOnce(&mut Pods)) {
        self.pods.send_modify(edit);
    }

    /// Waits until a probe is subscribed.
    pub async fn wait_for_subscriber(&self) {
        while self.pods.is_closed() {
            self.subscribed.notified().await;
        }
    }

    /// Waits until no probe is subscribed.
    pub async fn wait_until_unsubscribed(&self) {
        self.pods.closed().await;
    }

    pub fn subscribe(&self) -> watch::Receiver<Pods> {
        let receiver = self.pods.subscribe();
        self.subscribed.notify_one();
        receiver
    }
}
