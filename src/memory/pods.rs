//! Pods, their PodDisruptionBudgets and their volumes, as the eviction API, the kubelet and the attach-detach controller
//! treat them.

use std::collections::BTreeMap;
use std::time::Duration;

use super::server::{Happening, Server, Verb, answer};
use crate::action::drain::{DrainPod, DrainedNode};
use crate::cluster::CallError;
use crate::text::Text;
use crate::time::seconds;

/// How long a volume stays attached after its Pod has gone.
const DETACH_TIME: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct MemoryPod {
    pub node: Text,
    /// If it has an attachable volume, that has the Pod's UID as its name.
    pub pod: DrainPod,
    pub grace_seconds: u32,
    /// Whether it stays after its grace period, as for a finalizer or a process that hangs.
    pub is_stuck: bool,
}

#[derive(Default)]
pub struct PodStore {
    pub all: Vec<MemoryPod>,
    /// By the UID of a workload: its PodDisruptionBudget's `minAvailable`.
    pub min_available: BTreeMap<String, usize>,
    /// The volumes of Pods that have gone: the node, the name, and when it is detached.
    pub detaching: Vec<(Text, String, Duration)>,
}

impl MemoryPod {
    /// A running Pod of a ReplicaSet.
    pub fn new(node: &str, name: &str, workload: &str, uid: String) -> Self {
        let (controller, controller_uid) = (Some("ReplicaSet".into()), Some(workload.into()));
        let pod = DrainPod {
            namespace: "default".into(),
            name: name.into(),
            uid,
            controller,
            controller_uid,
            ..DrainPod::default()
        };
        Self { node: node.into(), pod, grace_seconds: 5, is_stuck: false }
    }

    pub fn is_running(&self) -> bool {
        !self.pod.finished && self.pod.grace_ends.is_none()
    }
}

impl PodStore {
    pub fn on<'a>(&'a self, node: &'a str) -> impl Iterator<Item = &'a MemoryPod> {
        self.all.iter().filter(move |found| *found.node == *node)
    }

    pub fn remove_all(&mut self, node: &str) {
        self.all.retain(|found| *found.node != *node);
    }

    /// Whether the Pod's PodDisruptionBudget allows no eviction.
    pub fn is_protected(&self, pod: &MemoryPod) -> bool {
        let workload = &pod.pod.controller_uid;
        let available = self.all.iter().filter(|other| other.pod.controller_uid == *workload && other.is_running());
        let least = workload.as_ref().and_then(|workload| self.min_available.get(workload));
        pod.is_running() && least.is_some_and(|least| available.count() <= *least)
    }
}

impl Server {
    pub fn pods_on(&self, node: &str) -> Result<Vec<DrainPod>, CallError> {
        self.allow(Verb::ListPods, node)?;
        Ok(self.pods.on(node).map(|found| found.pod.clone()).collect())
    }

    pub fn drained_node(&self, name: &str) -> Result<DrainedNode, CallError> {
        let mounting = self.pods.on(name).filter(|found| found.pod.attachable_volumes > 0 && !found.pod.finished);
        let volumes_in_use: Vec<_> = mounting.map(|found| found.pod.uid.clone()).collect();
        let detaching = self.pods.detaching.iter().filter(|(node, _, until)| **node == *name && self.now < *until);
        let attached_volumes = volumes_in_use.iter().chain(detaching.map(|(_, volume, _)| volume)).cloned().collect();
        Ok(DrainedNode { node: self.node(name)?.clone(), attached_volumes, volumes_in_use })
    }

    pub fn evict(&mut self, uid: &str, grace_seconds: Option<u32>) -> Result<(), CallError> {
        let index =
            self.pods.all.iter().position(|found| found.pod.uid == uid).ok_or_else(|| answer(404, "no such Pod"))?;
        self.allow(Verb::Evict, &self.pods.all[index].node)?;
        self.note(|| Happening::Eviction(uid.into()));
        if self.pods.is_protected(&self.pods.all[index]) {
            return Err(answer(429, "Cannot evict pod as it would violate the pod's disruption budget."));
        }
        let (now, found) = (self.wall_clock(), &mut self.pods.all[index]);
        found.pod.grace_ends.get_or_insert(now + seconds(grace_seconds.unwrap_or(found.grace_seconds)));
        Ok(())
    }

    /// What the node's kubelet does while it works: it removes the Pods whose grace period is over.
    pub fn stop_pods(&mut self, node: &str) {
        let (now, wall_clock) = (self.now, self.wall_clock());
        let has_stopped = |found: &mut MemoryPod| {
            *found.node == *node && !found.is_stuck && found.pod.grace_ends.is_some_and(|end| end <= wall_clock)
        };
        self.pods.detaching.retain(|(.., until)| now < *until);
        let stopped = self.pods.all.extract_if(.., has_stopped).filter(|found| found.pod.attachable_volumes > 0);
        self.pods.detaching.extend(stopped.map(|found| (found.node, found.pod.uid, now + DETACH_TIME)));
    }
}
