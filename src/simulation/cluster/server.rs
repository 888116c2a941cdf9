//! The API server: its objects with resourceVersions, guarded writes, finalizers, and a log for watches.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use chrono::SubsecRound;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use kube::api::DynamicObject;
use serde::Deserialize;
use serde_json::{Value, json};

use super::pods::PodStore;
use super::step_behaviour::StepBehaviour;
use crate::api::{Repair, UncheckedPolicy};
use crate::cluster::CallError;
use crate::controller::leader::election::LeaseState;
use crate::node::{Attempt, JsonPatch, as_stored};
use crate::repair::controller::RepairWrite;
use crate::snapshot::{Author, Guard, NodeEdit, NodeSnapshot};
use crate::telemetry::events::NodeEvent;
use crate::text::Text;
use crate::time::Timestamp;

pub const POD: &str = "Pod";

/// A watch that is further behind than this many events has expired.
const EVENTS_KEPT: usize = 300;

#[derive(Clone)]
pub enum ServerEvent {
    Node(Box<NodeSnapshot>),
    Policy(Box<UncheckedPolicy>),
    Repair(Box<Repair>),
}

/// What a checker has to know of.
pub enum AuditEvent {
    Stored {
        object: ServerEvent,
        is_deleted: bool,
        by_nodepulse: bool,
    },
    /// A step was really carried out, on the strength of what its process had read since `read_since`.
    Step {
        node: Text,
        repair_uid: String,
        attempt: usize,
        read_since: Duration,
    },
    /// The server was asked to evict the Pod with this UID.
    Eviction(String),
}

pub struct RaisedEvent {
    pub node: Text,
    pub at: Duration,
    pub event: NodeEvent,
}

/// The calls that can be refused, as by RBAC.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verb {
    ListPods,
    Evict,
    DeleteNode,
    CreateObject,
}

/// All that a snapshot of etcd holds.
#[derive(Clone, Default)]
pub struct StoredObjects {
    pub revision: u64,
    pub nodes: BTreeMap<Text, NodeSnapshot>,
    pub policies: BTreeMap<String, UncheckedPolicy>,
    pub repairs: BTreeMap<String, Repair>,
    /// Those of other operators and the Pods of steps, by kind and name.
    pub objects: BTreeMap<(String, String), DynamicObject>,
    pub lease: Option<LeaseState>,
}

#[derive(Default)]
pub struct Server {
    /// The wall clock's time at the start, and the time since.
    pub start: Timestamp,
    pub now: Duration,
    pub stored: StoredObjects,
    /// They stand for what really runs on the machines, so no restore takes them back.
    pub pods: PodStore,
    pub raised: Vec<RaisedEvent>,
    /// The status code with which a call about the node of this name is answered.
    pub refusals: BTreeMap<(Verb, Text), u16>,
    /// How a step's Pod fares, by the names of the node under repair and of the template. The empty name is for any.
    pub pod_behaviours: BTreeMap<(String, String), StepBehaviour>,
    /// `None` unless someone reads it.
    pub journal: Option<Vec<AuditEvent>>,
    /// It is part of each resourceVersion. A number that came twice after a restore would fool any client.
    pub restores: u64,
    /// Each with its version, and whether it is a deletion.
    events: VecDeque<(u64, ServerEvent, bool)>,
    /// The events up to this version are gone.
    compacted: u64,
}

pub fn answer(code: u16, message: &str) -> CallError {
    CallError::Answer { code, message: message.into() }
}

impl Server {
    pub fn starting_at(start: Timestamp) -> Self {
        Self { start, ..Self::default() }
    }

    pub fn wall_clock(&self) -> Timestamp {
        self.start + self.now
    }

    pub fn version(&self) -> u64 {
        self.stored.revision * 1000 + self.restores % 1000
    }

    /// A text that has not been used before, for a resourceVersion or an ID.
    pub fn next_version(&mut self) -> String {
        self.stored.revision += 1;
        self.version().to_string()
    }

    /// The version of the latest change that a watch delivers.
    pub fn last_event(&self) -> u64 {
        self.events.back().map_or(self.compacted, |(version, ..)| *version)
    }

    pub fn note(&mut self, event: impl FnOnce() -> AuditEvent) {
        if let Some(journal) = &mut self.journal {
            journal.push(event());
        }
    }

    fn log(&mut self, object: ServerEvent, is_deleted: bool, by_nodepulse: bool) {
        self.note(|| AuditEvent::Stored { object: object.clone(), is_deleted, by_nodepulse });
        self.events.push_back((self.version(), object, is_deleted));
        if self.events.len() > EVENTS_KEPT {
            self.compacted = self.events.pop_front().map_or(0, |(version, ..)| version);
        }
    }

    /// `None` if the version has expired. One from the future gives no events, as on a real server.
    pub fn events_after(&self, version: u64) -> Option<impl Iterator<Item = &(u64, ServerEvent, bool)>> {
        (version >= self.compacted).then(|| self.events.range(self.events.partition_point(|(at, ..)| *at <= version)..))
    }

    pub fn allow(&self, verb: Verb, node: &str) -> Result<(), CallError> {
        self.refusals.get(&(verb, node.into())).map_or(Ok(()), |code| Err(answer(*code, "the call is refused")))
    }

    pub fn node(&self, name: &str) -> Result<&NodeSnapshot, CallError> {
        self.stored.nodes.get(name).ok_or_else(|| answer(404, "there is no such Node"))
    }

    fn store(&mut self, mut node: NodeSnapshot, by_nodepulse: bool) -> NodeSnapshot {
        if self.stored.nodes.get(&node.name) != Some(&node) {
            node.resource_version = self.next_version();
            let is_deleted = node.is_deleting && node.finalizers.is_empty();
            self.log(ServerEvent::Node(Box::new(node.clone())), is_deleted, by_nodepulse);
            self.stored.nodes.remove(&node.name);
            self.stored.nodes.extend((!is_deleted).then(|| (Text::clone(&node.name), node.clone())));
        }
        node
    }

    /// A write by anyone but nodepulse.
    pub fn put(&mut self, node: NodeSnapshot) {
        self.store(node, false);
    }

    /// As [`Self::put`], for a Node that may not exist.
    pub fn edit_node(&mut self, name: &str, edit: impl FnOnce(&mut NodeSnapshot)) {
        if let Some(mut node) = self.stored.nodes.get(name).cloned() {
            edit(&mut node);
            self.put(node);
        }
    }

    /// Deletes a Node, whatever its finalizers.
    pub fn remove_node(&mut self, name: &str) {
        self.edit_node(name, |node| (node.is_deleting, node.finalizers) = (true, Vec::new()));
        self.pods.remove_all(name);
    }

    pub fn write(&mut self, NodeEdit { before, after, guard }: &NodeEdit) -> Result<Attempt<NodeSnapshot>, CallError> {
        let stored = self.node(&before.name)?.clone();
        let next = match guard {
            _ if before == after => return Ok(Attempt::NotSent),
            Guard::ResourceVersion => (stored.resource_version == before.resource_version).then(|| after.clone()),
            Guard::Fields(read) => patched(&stored, after, &JsonPatch::between(before, after, read)),
        };
        Ok(next.map_or(Attempt::Outdated(stored), |next| Attempt::Written(self.store(next, true))))
    }

    pub fn delete_node(&mut self, read: &NodeSnapshot) -> Result<(), CallError> {
        self.allow(Verb::DeleteNode, &read.name)?;
        if self.node(&read.name)?.resource_version != read.resource_version {
            return Err(answer(409, "the Node has changed"));
        }
        self.store(NodeSnapshot { is_deleting: true, ..read.clone() }, true);
        Ok(())
    }

    /// Creates the policy, or replaces the one of its name.
    pub fn put_policy(&mut self, mut policy: UncheckedPolicy) {
        policy.metadata.resource_version = Some(self.next_version());
        self.stored.policies.insert(policy.name().to_owned(), policy.clone());
        self.log(ServerEvent::Policy(Box::new(policy)), false, false);
    }

    pub fn delete_policy(&mut self, name: &str) {
        if let Some(mut policy) = self.stored.policies.remove(name) {
            policy.metadata.resource_version = Some(self.next_version());
            self.log(ServerEvent::Policy(Box::new(policy)), true, false);
        }
    }

    pub fn store_repair(&mut self, mut repair: Repair, is_deleted: bool, by_nodepulse: bool) -> Repair {
        repair.resource_version = self.next_version();
        self.log(ServerEvent::Repair(Box::new(repair.clone())), is_deleted, by_nodepulse);
        self.stored.repairs.remove(&repair.name);
        self.stored.repairs.extend((!is_deleted).then(|| (repair.name.clone(), repair.clone())));
        repair
    }

    /// As `kubectl delete` does it.
    pub fn delete_repair(&mut self, repair: Repair) {
        let is_gone = repair.finalizers.is_empty();
        self.store_repair(Repair { is_deleting: true, ..repair }, is_gone, false);
    }

    /// Returns the stored repair, unless the write deleted it.
    pub fn write_repair(&mut self, write: &RepairWrite) -> Result<Option<Repair>, CallError> {
        let next = match (write, self.stored.repairs.get(&write.repair().name).cloned()) {
            (RepairWrite::Create(new), None) => Repair {
                uid: format!("uid-{}", self.version()),
                created: self.wall_clock().trunc_subsecs(0),
                ..new.clone()
            },
            (RepairWrite::Update { after, .. }, Some(stored)) if after.resource_version == stored.resource_version => {
                Repair { status: after.status.clone(), finalizers: after.wanted_finalizers(), ..stored }
            }
            (RepairWrite::Delete(_), stored) => {
                stored.map(|stored| self.store_repair(stored, true, true));
                return Ok(None);
            }
            (_, None) => return Err(answer(404, "there is no such repair")),
            (_, Some(_)) => return Err(answer(409, "the repair has changed")),
        };
        let mut stored = self.store_repair(next, false, true);
        if stored.is_deleting && stored.finalizers.is_empty() {
            stored = self.store_repair(stored, true, false);
        }
        Ok(Some(stored))
    }

    /// Every template exists, and lets its remediator find the Node by an annotation.
    pub fn object(&self, kind: &str, name: &str) -> Option<DynamicObject> {
        let annotations = json!({"remediation.medik8s.io/multiple-templates-support": "true"});
        let template =
            || DynamicObject::deserialize(json!({"metadata": {"name": name, "annotations": annotations}})).ok();
        if kind == "PodTemplate" {
            Self::pod_template(name)
        } else if kind.ends_with("Template") {
            template()
        } else {
            self.stored.objects.get(&(kind.into(), name.into())).cloned()
        }
    }

    /// The objects that remediators have for the node of this name.
    pub fn remediations(&mut self, node: &str) -> impl Iterator<Item = &mut DynamicObject> {
        self.stored.objects.values_mut().filter(move |object| remediated_node(object) == node)
    }

    pub fn create_object(&mut self, kind: &str, mut object: DynamicObject, dry_run: bool) -> Result<(), CallError> {
        if kind == POD { self.admit(&object) } else { self.allow(Verb::CreateObject, remediated_node(&object)) }?;
        let key = (kind.to_owned(), object.name_any());
        if self.stored.objects.contains_key(&key) {
            return Err(answer(409, "the object exists already"));
        }
        object.metadata.uid = Some(self.next_version());
        self.stored.objects.extend((!dry_run).then_some((key, object)));
        Ok(())
    }

    /// It knows as much of merge patches as nodepulse sends: annotations, and fields of the spec.
    pub fn patch_object(&mut self, read: &DynamicObject, patch: &Value) -> Result<(), CallError> {
        let stored = self.stored.objects.values().find(|stored| stored.metadata.uid == read.metadata.uid);
        if stored.is_none_or(|stored| stored.metadata.resource_version != read.metadata.resource_version) {
            return Err(answer(409, "the object has changed"));
        }
        let version = self.next_version();
        self.edit_object(read, |stored| {
            stored
                .annotations_mut()
                .extend(BTreeMap::deserialize(&patch["metadata"]["annotations"]).unwrap_or_default());
            for (field, value) in patch["spec"].as_object().into_iter().flatten() {
                stored.data["spec"][field] = value.clone();
            }
            stored.metadata.resource_version = Some(version);
        });
        Ok(())
    }

    /// Edits the stored version of `object`, and drops it if it is deleted and has no finalizer.
    pub fn edit_object(&mut self, object: &DynamicObject, edit: impl FnOnce(&mut DynamicObject)) {
        self.stored.objects.values_mut().find(|stored| stored.metadata.uid == object.metadata.uid).map(edit);
        self.stored.objects.retain(|_, it| it.metadata.deletion_timestamp.is_none() || !it.finalizers().is_empty());
    }

    pub fn delete_object(&mut self, object: &DynamicObject) {
        self.edit_object(object, |stored| stored.metadata.deletion_timestamp = Some(Time(jiff::Timestamp::UNIX_EPOCH)));
    }

    pub fn publish(&mut self, node: &Text, events: Vec<NodeEvent>) {
        let at = self.now;
        self.raised.extend(events.into_iter().map(|event| RaisedEvent { node: Text::clone(node), at, event }));
    }

    /// Goes back to `snapshot` without raising the revision, as a plain `etcdutl snapshot restore` does.
    pub fn restore(&mut self, snapshot: StoredObjects) {
        (self.stored, self.restores) = (snapshot, self.restores + 1);
        self.events.clear();
        self.compacted = self.stored.revision * 1000;
    }
}

pub fn remediated_node(object: &DynamicObject) -> &str {
    object.annotations().get("remediation.medik8s.io/node-name").map_or("", String::as_str)
}

/// `None` if a test of the patch fails. `after` is the Node that the writer meant to make.
fn patched(node: &NodeSnapshot, after: &NodeSnapshot, patch: &JsonPatch) -> Option<NodeSnapshot> {
    let mut json = as_stored(node);
    json["status"]["nodeInfo"]["bootID"] = json!(node.boot_id);
    json.as_object_mut()?.entry("spec").or_insert(json!({}));
    if !patch.tests_pass_on(&json) {
        return None;
    }
    for change in &patch.changes {
        let (parent, key) = change["path"].as_str()?.rsplit_once('/')?;
        let (parent, key, value) = (json.pointer_mut(parent)?, key.replace("~1", "/"), change.get("value").cloned());
        match (parent, key.parse::<usize>(), value) {
            (Value::Array(items), Ok(index), Some(value)) => *items.get_mut(index)? = value,
            (Value::Array(items), Ok(index), None) => _ = items.remove(index),
            (Value::Array(items), Err(_), value) => items.extend(value),
            (Value::Object(fields), _, Some(value)) => _ = fields.insert(key, value),
            (fields, ..) => _ = fields.as_object_mut()?.remove(&key),
        }
    }
    // What a real server keeps in the metadata, which no patch of nodepulse's touches.
    let NodeSnapshot { created, is_deleting, finalizers, cordoned_by, .. } = node.clone();
    let mut patched = NodeSnapshot { created, is_deleting, finalizers, ..NodeSnapshot::deserialize(json).ok()? };
    patched.cordoned_by = patched.cordoned_by.map(|_| cordoned_by.unwrap_or(Author::Nodepulse));
    for condition in &mut patched.conditions {
        let known = after.condition(&condition.type_).or(node.condition(&condition.type_));
        condition.author = known.map_or(Author::Other, |known| known.author);
    }
    Some(patched)
}
