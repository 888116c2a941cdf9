//! Nodes of a realistic size, and a stand-in for their agents.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::task::JoinHandle;

use support::cluster::{Cluster, NODES, POLICIES, REPAIRS, RUNTIME};
use support::merged;

const CONCURRENCY: usize = 16;
/// The `Accept` header that asks for an object's metadata alone.
pub const METADATA_ONLY: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";

pub fn name(index: usize) -> String {
    format!("n{index:05}")
}

/// As a cloud's kubelet registers it: most of the bulk is the list of images.
pub fn node_of_10_kb(name: &str) -> Value {
    let mut rng = fastrand::Rng::with_seed(name.bytes().fold(0, |seed, byte| seed * 31 + u64::from(byte)));
    let mut hex = || format!("{:032x}", rng.u128(..));
    let image = |number: usize, digest: String| {
        let repository = format!("registry.example.com/team/service-{number}");
        json!({"names": [format!("{repository}@sha256:{digest}"), format!("{repository}:v1.{number}")], "sizeBytes": 100_000_000})
    };
    let images: Vec<_> = (0..37).map(|number| image(number, hex() + &hex())).collect();
    let condition = |(type_, status)| {
        let then = "2026-01-01T00:00:00Z";
        json!({"type": type_, "status": status, "reason": format!("Kubelet{type_}"), "message": "as the kubelet words it", "lastHeartbeatTime": then, "lastTransitionTime": then})
    };
    let conditions =
        [("MemoryPressure", "False"), ("DiskPressure", "False"), ("PIDPressure", "False"), ("Ready", "True")];
    let mut labels = json!({"kubernetes.io/hostname": name, "kubernetes.io/os": "linux", "pool": "a"});
    // The peer copies these from their successors, which would be a write to every Node.
    labels = merged(
        labels,
        json!({"kubernetes.io/arch": "amd64", "beta.kubernetes.io/arch": "amd64", "beta.kubernetes.io/os": "linux"}),
    );
    (0..10).for_each(|number| labels[format!("example.com/label-{number}")] = format!("value-{number}").into());
    let resources = json!({"cpu": "16", "memory": "65536000Ki", "ephemeral-storage": "104857600Ki", "pods": "110"});
    json!({
        "metadata": {"name": name, "labels": labels, "annotations": {
            "csi.volume.kubernetes.io/nodeid": format!(r#"{{"disk.example.com":"{}"}}"#, hex()),
            "volumes.kubernetes.io/controller-managed-attach-detach": "true",
        }},
        "spec": {"providerID": format!("example://{}", hex())},
        "status": {
            "conditions": conditions.map(condition), "images": images, "capacity": resources, "allocatable": resources,
            "nodeInfo": {"machineID": hex(), "systemUUID": hex(), "kubeletVersion": "v1.34.3", "osImage": "Linux"},
        },
    })
}

/// Asks for the metadata alone, which spares the server and us the rest.
async fn send(client: &kube::Client, method: &str, uri: String, body: &Value) -> kube::Result<String> {
    let content_type = if method == "POST" { "application/json" } else { "application/strategic-merge-patch+json" };
    let request = http::Request::builder().method(method).uri(uri).header("content-type", content_type);
    let request = request.header("accept", METADATA_ONLY);
    client.request_text(request.body(body.to_string().into_bytes()).unwrap()).await
}

/// The policy `p{i}` has the condition `C{i}`.
pub struct Fleet {
    client: kube::Client,
    /// The policies' part of the agent's record.
    entries: Value,
    nodes: Mutex<Vec<Node>>,
    /// The nodes from this one on are served here.
    pub first_served: AtomicUsize,
    /// Whether a heartbeat also flips a condition.
    pub churns: AtomicBool,
    pub failures: AtomicUsize,
}

#[derive(Clone, Default)]
struct Node {
    uid: String,
    sick_under: Option<usize>,
}

impl Fleet {
    /// For the policies with conditions that the cluster has now.
    pub fn new(cluster: &Cluster) -> Arc<Self> {
        let policies = cluster.list(POLICIES).into_iter().filter(|policy| policy["spec"]["conditions"].is_array());
        let entries = policies.map(|policy| {
            let (metadata, type_) = (&policy["metadata"], &policy["spec"]["conditions"][0]["type"]);
            let entry = json!({"uid": metadata["uid"].as_str().unwrap()[..8], "generation": metadata["generation"], "types": [type_]});
            (metadata["name"].as_str().unwrap().to_owned(), entry)
        });
        Arc::new(Self {
            client: cluster.client.clone(),
            entries: entries.collect(),
            nodes: Mutex::default(),
            first_served: 0.into(),
            churns: false.into(),
            failures: 0.into(),
        })
    }

    pub fn size(&self) -> usize {
        self.nodes.lock().unwrap().len()
    }

    fn policies(&self) -> usize {
        self.entries.as_object().unwrap().len()
    }

    /// Adds Nodes, each with its first heartbeat.
    pub fn grow_to(&self, size: usize) {
        let new: Range<usize> = self.size()..size;
        self.nodes.lock().unwrap().resize(size, Node::default());
        RUNTIME.block_on(stream::iter(new).for_each_concurrent(CONCURRENCY, |index| async move {
            let made =
                send(&self.client, "POST", format!("{NODES}?fieldManager=kubelet"), &node_of_10_kb(&name(index))).await;
            let made: Value = made.unwrap().parse().unwrap();
            self.nodes.lock().unwrap()[index].uid.push_str(made["metadata"]["uid"].as_str().unwrap());
            if self.policies() > 0 {
                self.beat(index).await;
            }
        }));
    }

    /// Creates `count` objects in the collection, as fast as the server allows.
    pub fn create_each(&self, collection: &str, count: usize, object: impl Fn(usize) -> Value) {
        RUNTIME.block_on(stream::iter((0..count).map(object)).for_each_concurrent(CONCURRENCY, |object| async move {
            send(&self.client, "POST", collection.into(), &object).await.unwrap();
        }));
    }

    /// Reboots that the policy `p` has made long ago, spread evenly over the nodes.
    pub fn add_old_repairs(&self, cluster: &Cluster, count: usize) {
        let (nodes, then) = (cluster.list(NODES), "2026-01-01T00:00:00Z");
        self.create_each(REPAIRS, count, |index| {
            let node = &nodes[index % nodes.len()]["metadata"];
            let attempt = |step, kind| json!({"step": step, "kind": kind, "startTime": then, "endTime": then, "result": "Completed"});
            json!({
                "apiVersion": "nodepulse.io/v1alpha1", "kind": "NodeRepair",
                "metadata": {"name": format!("old-{index}"), "labels": {"nodepulse.io/node-uid": node["uid"]}},
                "spec": {"nodeName": node["name"], "nodeUID": node["uid"], "policyName": "p", "actionName": "earlier", "steps": [{"drain": {}}, {"reboot": {}}]},
                "status": {"phase": "Succeeded", "reason": "Verified", "completionTime": then, "attempts": [attempt(1, "drain"), attempt(2, "reboot")]},
            })
        });
    }

    /// Sends each of the nodes the same patch, spread evenly over `period` or as fast as the server allows. It goes
    /// to the status subresource if it has a status.
    pub fn patch_each(&self, nodes: Range<usize>, period: Duration, patch: &Value) {
        let subresource = if patch.get("status").is_some() { "/status" } else { "" };
        let (started, count) = (tokio::time::Instant::now(), nodes.len());
        RUNTIME.block_on(stream::iter(nodes.enumerate()).for_each_concurrent(
            CONCURRENCY,
            |(turn, index)| async move {
                tokio::time::sleep_until(started + period.mul_f64(turn as f64 / count as f64)).await;
                let uri = format!("{NODES}/{}{subresource}?fieldManager=other", name(index));
                send(&self.client, "PATCH", uri, patch).await.unwrap();
            },
        ));
    }

    /// Writes what an agent would.
    async fn beat(&self, index: usize) {
        let node = {
            let node = &mut self.nodes.lock().unwrap()[index];
            // The first policy has the action, and is left to those who time it.
            let flips = self.churns.load(Ordering::Relaxed) && node.sick_under.is_none() && index.is_multiple_of(2);
            node.sick_under = flips.then(|| fastrand::usize(1..self.policies()));
            node.clone()
        };
        let now = chrono::Utc::now().to_rfc3339_opts(chrono::SecondsFormat::Secs, true);
        let condition = |policy: usize| {
            let [status, reason, message] = match node.sick_under {
                Some(sick) if sick == policy => ["True", "FlagFailed", "flag: the file exists"],
                _ => ["False", "ProbesPassing", "the probe passes"],
            };
            json!({"type": format!("C{policy}"), "status": status, "reason": reason, "message": message, "lastHeartbeatTime": now, "lastTransitionTime": "2026-01-01T00:00:00Z"})
        };
        let record = json!({"version": 1, "nodeUID": node.uid, "bootID": node.uid, "policies": self.entries});
        let patch = json!({
            "metadata": {"annotations": {"nodepulse.io/conditions": record.to_string()}},
            "status": {"conditions": (0..self.policies()).map(condition).collect::<Value>()},
        });
        let uri = format!("{NODES}/{}/status?fieldManager=nodepulse-agent", name(index));
        if send(&self.client, "PATCH", uri, &patch).await.is_err() {
            self.failures.fetch_add(1, Ordering::Relaxed);
        }
    }

    /// Gives each node that it serves a heartbeat in each period, until the task is aborted.
    pub fn serve(self: &Arc<Self>, period: Duration) -> JoinHandle<()> {
        let (fleet, size) = (Arc::clone(self), self.size());
        RUNTIME.spawn(async move {
            let (started, fleet) = (tokio::time::Instant::now(), &fleet);
            let beats = stream::iter(0_usize..).for_each_concurrent(CONCURRENCY * 4, |turn| async move {
                tokio::time::sleep_until(started + period.mul_f64(turn as f64 / size as f64)).await;
                // A stride, so that the nodes that others serve leave no long gap.
                let index = turn * 7919 % size;
                if index >= fleet.first_served.load(Ordering::Relaxed) {
                    fleet.beat(index).await;
                }
            });
            beats.await;
        })
    }
}
