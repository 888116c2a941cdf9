//! Pods, their PodDisruptionBudgets and their volumes.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::action::drain::DrainPod;
use crate::text::Text;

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

    /// The workload whose PodDisruptionBudget does not allow the eviction of all these Pods at once.
    pub fn blocking_disruption_budget(&self, pods: &[DrainPod]) -> Option<String> {
        let is_broken = |(workload, least): &(&String, &usize)| {
            let is_its = |pod: &DrainPod| pod.controller_uid.as_ref() == Some(workload);
            let available = self.all.iter().filter(|other| is_its(&other.pod) && other.is_running()).count();
            let leaving = pods.iter().filter(|pod| is_its(pod)).count();
            leaving > 0 && available < **least + leaving
        };
        self.min_available.iter().find(is_broken).map(|(workload, _)| workload.clone())
    }

    /// Whether the Pod's PodDisruptionBudget allows no eviction.
    pub fn is_protected(&self, pod: &MemoryPod) -> bool {
        pod.is_running() && self.blocking_disruption_budget(std::slice::from_ref(&pod.pod)).is_some()
    }
}
