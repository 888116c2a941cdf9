//! How Pods leave a node: what the eviction API, the kubelet and the attach-detach controller do.

use std::time::Duration;

use super::pods::MemoryPod;
use super::server::{AuditEvent, Server, Verb, answer};
use crate::action::drain::{DrainPod, DrainedNode};
use crate::cluster::CallError;
use crate::time::seconds;

/// How long a volume stays attached after its Pod has gone.
const DETACH_TIME: Duration = Duration::from_secs(2);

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

    pub fn evict(&mut self, uid: &str, grace_seconds: Option<u32>, dry_run: bool) -> Result<(), CallError> {
        let index =
            self.pods.all.iter().position(|found| found.pod.uid == uid).ok_or_else(|| answer(404, "no such Pod"))?;
        self.allow(Verb::Evict, &self.pods.all[index].node)?;
        self.note(|| AuditEvent::Eviction(uid.into()));
        if self.pods.is_protected(&self.pods.all[index]) {
            return Err(answer(429, "Cannot evict pod as it would violate the pod's disruption budget."));
        } else if dry_run {
            return Ok(());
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
