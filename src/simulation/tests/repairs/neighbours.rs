//! The operators beside nodepulse, as their sources have them.
//!
//! - Karpenter (`pkg/controllers/node/termination`) keeps a deleted Node by its finalizer until the Pods and their volumes
//!   have gone, and then ends the machine. It starts a machine for Pods that are Pending, whether or not their Node is
//!   deleted, and none if they fit elsewhere.
//! - Self Node Remediation (`selfnoderemediation_controller.go`) puts a finalizer on its object and a taint on the node,
//!   and reboots the machine. It takes both off only once the object is deleted, and stops for the timeout's annotation.
//! - Machine Deletion Remediation deletes the node's Machine, which no later word takes back. The Node goes some time after.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use kube::ResourceExt;
use serde_json::json;

use super::machine::{K3S, Machine};
use crate::api::NODE_UID_LABEL;
use crate::repair::controller::step_pod::{STEP_POD_SELECTOR, has_ended};
use crate::simulation::cluster::{MemoryPod, Server, StoredObjects};
use crate::snapshot::Taint;
use crate::time::seconds;

const REMEDIATOR_TAINT: &str = "medik8s.io/remediation";
/// How long the Pods of an unreachable node take to become Pending.
const PODS_PENDING_AFTER: Duration = Duration::from_secs(12);
/// The NodePool's `terminationGracePeriod`, after which no PodDisruptionBudget holds a Node.
const TERMINATION_GRACE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Neighbours {
    /// By the UID of a Node: since when Karpenter has been ending it.
    terminating: BTreeMap<String, Duration>,
    /// By the UID of an object: when its remediator takes the machine to be rebooted.
    fencing: BTreeMap<String, Duration>,
    /// By the UID of a Node: when the deletion of its Machine reaches it, and the UID of the repair that asked for that.
    pub machine_deletions: BTreeMap<String, (Duration, String)>,
}

impl Neighbours {
    /// Returns whether the provisioner starts another machine because of this one.
    pub fn provision(&mut self, machine: &mut Machine, server: &mut Server, rng: &mut Rng) -> bool {
        let (name, now) = (machine.name.clone(), server.now);
        let Ok(node) = server.node(&name) else { return false };
        let is_deleting = node.is_deleting;
        if is_deleting && node.has_finalizer(K3S) {
            server.remove_node(&name);
        } else if is_deleting {
            let since = *self.terminating.entry(machine.node_uid.clone()).or_insert(now);
            let is_unreachable = machine.unreachable_since.is_some();
            let is_waited_for = |found: &&MemoryPod| {
                !found.pod.finished && found.pod.controller.as_deref() != Some("DaemonSet") && !is_unreachable
            };
            let left: Vec<_> = server.pods.on(&name).filter(is_waited_for).map(|found| found.pod.uid.clone()).collect();
            // These evictions are not nodepulse's, and so not the checker's business.
            let journal = server.journal.take();
            for uid in &left {
                _ = server.evict(uid, None, false);
            }
            server.journal = journal;
            let is_empty = left.is_empty() && !server.pods.detaching.iter().any(|(node, ..)| **node == *name);
            if now >= since + if is_empty { seconds(2) } else { TERMINATION_GRACE } {
                self.terminating.remove(&machine.node_uid);
                server.remove_node(&name);
            }
        }
        let has_pending_pods =
            is_deleting || machine.unreachable_since.is_some_and(|since| now >= since + PODS_PENDING_AFTER);
        has_pending_pods && !std::mem::replace(&mut machine.has_successor, true) && rng.u8(..3) > 0
    }

    /// Returns the UID of a repair if its remediator has just deleted the Node.
    pub fn remediate(&mut self, machine: &mut Machine, server: &mut Server, rng: &mut Rng) -> Option<String> {
        let now = server.now;
        for object in server.remediations(&machine.name).map(|object| object.clone()).collect::<Vec<_>>() {
            let (uid, is_deleted) = (object.uid().unwrap(), object.metadata.deletion_timestamp.is_some());
            let is_stopped = object.annotations().contains_key("remediation.medik8s.io/nhc-timed-out");
            let succeeded = |status| json!({"conditions": [{"type": "Succeeded", "status": status}]});
            match self.fencing.get(&uid) {
                None if rng.u8(..3) == 0 => {
                    let deletion = (now + seconds(rng.u32(5..45)), object.owner_references()[0].uid.clone());
                    self.machine_deletions.entry(machine.node_uid.clone()).or_insert(deletion);
                    self.fencing.insert(uid, Duration::MAX);
                }
                None => {
                    server.edit_object(&object, |stored| stored.finalizers_mut().push("self-node-remediation".into()));
                    self.fencing.insert(uid, now + seconds(12));
                    machine.shut_down(rng, now);
                }
                Some(until) if is_deleted && (is_stopped || now >= *until) => {
                    server.edit_object(&object, |stored| stored.finalizers_mut().clear());
                    self.fencing.remove(&uid);
                }
                Some(_) if is_stopped => {
                    server.edit_object(&object, |stored| stored.data["status"] = succeeded("False"))
                }
                Some(until) if now >= *until => {
                    server.edit_object(&object, |stored| stored.data["status"] = succeeded("True"))
                }
                Some(_) => {}
            }
        }
        let is_tainted = server.remediations(&machine.name).any(|object| !object.finalizers().is_empty());
        if server.node(&machine.name).is_ok_and(|node| node.taints.is_empty() == is_tainted) {
            let taint = Taint { key: REMEDIATOR_TAINT.into(), effect: "NoExecute".into(), ..Taint::default() };
            server.edit_node(&machine.name, |node| node.taints = is_tainted.then_some(taint).into_iter().collect());
        }
        machine.agent.probes.set("d", is_tainted);
        self.machine_deletions.get(&machine.node_uid).filter(|(time, _)| now >= *time)?;
        server.remove_node(&machine.name);
        self.machine_deletions.remove(&machine.node_uid).map(|(_, repair)| repair)
    }

    /// Kubernetes deletes the objects of a repair that is gone, and a remediator lets go of those whose Node is.
    pub fn collect_garbage(server: &mut Server) {
        let StoredObjects { objects, repairs, nodes, .. } = &mut server.stored;
        // A step's Pod goes with the Node that it has started on. One that has ended or never runs is pruned, here as soon
        // as its repair is over.
        objects.retain(|_, pod| {
            let Some(uid) = pod.labels().get(STEP_POD_SELECTOR) else { return true };
            let has_node = || nodes.values().any(|node| node.uid == pod.labels()[NODE_UID_LABEL]);
            let is_idle = has_ended(pod) || pod.data["spec"]["schedulingGates"][0].is_object();
            let is_wanted = || repairs.values().any(|repair| repair.uid == *uid && repair.status.is_active());
            (pod.data["status"]["bootID"].is_null() || has_node()) && (!is_idle || is_wanted())
        });
        for object in objects.values().filter(|it| !it.owner_references().is_empty()).cloned().collect::<Vec<_>>() {
            if !server.stored.repairs.contains_key(&object.owner_references()[0].name) {
                server.delete_object(&object);
            }
            if server.node(&object.annotations()["remediation.medik8s.io/node-name"]).is_err() {
                server.edit_object(&object, |stored| stored.finalizers_mut().clear());
            }
        }
    }
}
