//! The node as probes see it. [`Host`] is what all probes on one node share, and the other files each read one part of the
//! node: its files (`root`), its mounts, its system `bus`, its `pods`, and the result of a `command`.

pub mod bus;
pub mod cgroups;
pub mod command;
pub mod filesystem_errors;
mod in_flight;
pub mod mounts;
pub mod node_mounts;
pub mod peer_rounds;
pub mod pods;
pub mod root;
pub mod sandboxes;

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, UdpSocket};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};
use std::time::Duration;

use serde_json::Value;
use tokio::sync::{RwLock, watch};

use self::in_flight::InFlight;
use self::peer_rounds::PeerRounds;
use self::pods::PodCache;
use self::root::HostRoot;
use self::sandboxes::SandboxHistory;
use super::error::ProbeError;

/// The time that a command gets between SIGTERM and SIGKILL.
pub const TERM_GRACE: Duration = Duration::from_secs(1);

type BlockingLock = tokio::sync::Mutex<()>;

/// The node as probes see it: its filesystem, its Node object and its Pods.
pub struct Host {
    pub root: HostRoot,
    pub(super) allow_exec: bool,
    node_name: String,
    node: watch::Sender<Option<Arc<Value>>>,
    pub pods: PodCache,
    sandboxes: Mutex<SandboxHistory>,
    peer_rounds: Mutex<Weak<tokio::sync::Mutex<PeerRounds>>>,
    /// Only an agent has one.
    pub client: OnceLock<kube::Client>,
    blocking_locks: Mutex<HashMap<String, Weak<BlockingLock>>>,
    /// The calls of probes that have many targets.
    pub(super) in_flight: InFlight,
    /// Each command holds a read lock until its process group is gone, so that shutdown can wait for them all.
    pub(super) commands: Arc<RwLock<()>>,
}

impl Host {
    /// `root` is where the host's filesystem is mounted.
    pub fn new(root: &Path, node_name: &str, allow_exec: bool) -> io::Result<Self> {
        Ok(Self {
            root: HostRoot::new(root)?,
            allow_exec,
            node_name: node_name.to_owned(),
            node: watch::Sender::new(None),
            pods: PodCache::default(),
            sandboxes: Mutex::default(),
            peer_rounds: Mutex::default(),
            client: OnceLock::new(),
            blocking_locks: Mutex::default(),
            in_flight: InFlight::default(),
            commands: Arc::default(),
        })
    }

    /// Stores the latest Node, for `node` probes and `$(NODE_IP)`.
    pub fn set_node(&self, node: Value) {
        self.node.send_replace(Some(Arc::new(node)));
    }

    pub(super) fn node(&self) -> Option<Arc<Value>> {
        self.node.borrow().clone()
    }

    pub fn sandboxes(&self) -> MutexGuard<'_, SandboxHistory> {
        self.sandboxes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// It exists for as long as a probe holds it.
    pub(super) fn peer_rounds(&self) -> Arc<tokio::sync::Mutex<PeerRounds>> {
        let mut known = self.peer_rounds.lock().unwrap_or_else(PoisonError::into_inner);
        let rounds = known.upgrade().unwrap_or_default();
        *known = Arc::downgrade(&rounds);
        rounds
    }

    pub fn boot_id(&self) -> io::Result<String> {
        Ok(self.root.read_proc("sys/kernel/random/boot_id")?.trim().to_owned())
    }

    pub fn uptime(&self) -> io::Result<Duration> {
        self.root.uptime()
    }

    /// Waits for the commands of cancelled runs to be killed, but not for one that is stuck in the kernel.
    pub async fn wait_for_commands(&self) {
        let _ = tokio::time::timeout(TERM_GRACE * 2, self.commands.write()).await;
    }

    /// Replaces `$(NODE_NAME)` and `$(NODE_IP)`. Any other `$(...)` is left for a shell.
    pub(super) fn expand(&self, text: &str) -> Result<String, ProbeError> {
        let text = text.replace("$(NODE_NAME)", &self.node_name);
        if !text.contains("$(NODE_IP)") {
            return Ok(text);
        }
        let remedy = "$(NODE_IP) is unknown: the Node has no InternalIP; set NODE_IP in nodepulse's environment";
        Ok(text.replace("$(NODE_IP)", &self.node_ip().ok_or_else(|| ProbeError::CannotObserve(remedy.into()))?))
    }

    fn node_ip(&self) -> Option<String> {
        let reported = self.node().and_then(|node| {
            let addresses = node["status"]["addresses"].as_array()?;
            let of_type = |wanted: &str| addresses.iter().find(|address| address["type"] == wanted);
            Some(of_type("InternalIP").or_else(|| of_type("ExternalIP"))?["address"].as_str()?.to_owned())
        });
        // The API server does not validate addresses, and this one may end up in a command.
        reported.or_else(|| std::env::var("NODE_IP").ok()).filter(|ip| ip.parse::<IpAddr>().is_ok())
    }

    /// Whether a connection to `address` stays on this node. Neither test would do alone: kube-proxy's IPVS mode gives
    /// the node the address of every Service, and a Node may list an address that a router translates.
    pub(super) fn has_address(&self, address: IpAddr) -> bool {
        let node = self.node();
        let listed = node.iter().filter_map(|node| node["status"]["addresses"].as_array()).flatten();
        let mut listed = listed.filter_map(|entry| entry["address"].as_str().map(str::to_owned)).chain(self.node_ip());
        address.is_loopback()
            || (listed.any(|text| text.parse() == Ok(address)) && UdpSocket::bind((address, 0)).is_ok())
    }

    /// The lock that allows one blocking call at a time for `key`. It exists for as long as a call holds or awaits it.
    pub(super) fn blocking_lock(&self, key: &str) -> Arc<BlockingLock> {
        let mut blocking_locks = self.blocking_locks.lock().unwrap_or_else(PoisonError::into_inner);
        blocking_locks.retain(|_, lock| lock.strong_count() > 0);
        blocking_locks.get(key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let lock = Arc::default();
            blocking_locks.insert(key.to_owned(), Arc::downgrade(&lock));
            lock
        })
    }
}
