//! An API server for one test, with nodepulse's processes to run against it.

use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, LazyLock, Mutex};

use futures::{AsyncBufReadExt, StreamExt};
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::{Value, json};
use tokio::runtime::Runtime;
use tokio::task::JoinHandle;

use super::check::{Finished, run};
use super::control_plane::ControlPlane;
use super::process::{Machine, Process};
use super::{binary, condition_of, items, merged, state_of, version_of, wait_eq, wait_for};

pub const NODES: &str = "/api/v1/nodes";
pub const POLICIES: &str = "/apis/nodepulse.io/v1alpha1/nodeconditionpolicies";
pub const REPAIRS: &str = "/apis/nodepulse.io/v1alpha1/noderepairs";
pub const EVENTS: &str = "/api/v1/namespaces/default/events";
pub const PODS: &str = "/api/v1/namespaces/default/pods";
pub const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/default/leases";
pub const DISRUPTION_BUDGETS: &str = "/apis/policy/v1/namespaces/default/poddisruptionbudgets";

pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
/// Starting a server takes seconds, so an emptied one serves the next test.
static IDLE: Mutex<Vec<ControlPlane>> = Mutex::new(Vec::new());

pub struct Cluster {
    plane: Option<ControlPlane>,
    pub client: kube::Client,
    audit_start: u64,
    reusable: bool,
}

pub fn client(kubeconfig: &Path) -> kube::Client {
    RUNTIME.block_on(async {
        let file = Kubeconfig::read_from(kubeconfig).unwrap();
        let mut config = kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await.unwrap();
        (config.default_retry, config.proxy_url) = (false, None);
        config.try_into().unwrap()
    })
}

impl Cluster {
    /// An empty cluster with the CRD. Declare it first, so that it outlives the test's processes.
    pub fn new() -> Self {
        let idle = IDLE.lock().unwrap().pop();
        let plane = idle.unwrap_or_else(ControlPlane::start);
        let client = client(&plane.folder.join("kubeconfig"));
        let mut cluster = Self { client, plane: Some(plane), audit_start: 0, reusable: true };
        for collection in [POLICIES, REPAIRS, NODES, PODS, DISRUPTION_BUDGETS, EVENTS, LEASES] {
            cluster.delete(&format!("{collection}?gracePeriodSeconds=0"));
        }
        cluster.audit_start = cluster.plane().folder.join("audit.log").metadata().unwrap().len();
        cluster
    }

    /// For a test that changes more than objects in the default namespace, such as the CRD.
    pub fn disposable() -> Self {
        let mut cluster = Self::new();
        cluster.reusable = false;
        cluster
    }

    pub fn plane(&self) -> &ControlPlane {
        self.plane.as_ref().unwrap()
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.plane().folder.join("kubeconfig")
    }

    pub fn kubectl(&self, args: &[&str], input: impl AsRef<[u8]>) -> Finished {
        run(self.plane().kubectl().args(args), input)
    }

    /// The error is the server's status code and message.
    pub fn call(&self, method: &str, path: &str, content_type: &str, body: &Value) -> Result<Value, (u16, String)> {
        let request = http::Request::builder().method(method).uri(path).header("content-type", content_type);
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        RUNTIME.block_on(self.client.request(request.body(body).unwrap())).map_err(|error| match error {
            kube::Error::Api(status) => (status.code, status.message),
            other => (0, other.to_string()),
        })
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.call("GET", path, "application/json", &Value::Null).unwrap()
    }

    #[track_caller]
    pub fn list(&self, collection: &str) -> Vec<Value> {
        items(&self.get(collection)["items"]).to_vec()
    }

    #[track_caller]
    pub fn create(&self, collection: &str, object: &Value) -> Value {
        self.call("POST", collection, "application/json", object).unwrap()
    }

    #[track_caller]
    pub fn delete(&self, path: &str) {
        self.call("DELETE", path, "application/json", &Value::Null).unwrap();
    }

    /// Creates the policy or replaces its spec.
    #[track_caller]
    pub fn apply(&self, policy: &Value) {
        let path = format!("{POLICIES}/{}", policy["metadata"]["name"].as_str().unwrap());
        let patch = json!([{"op": "replace", "path": "/spec", "value": policy["spec"]}]);
        match self.call("PATCH", &path, "application/json-patch+json", &patch) {
            Err((404, _)) => self.create(POLICIES, policy),
            other => other.unwrap(),
        };
    }

    pub fn policy(&self, name: &str) -> Value {
        self.get(&format!("{POLICIES}/{name}"))
    }

    pub fn delete_policy(&self, name: &str) {
        self.delete(&format!("{POLICIES}/{name}"));
    }

    /// A Ready node with the label `pool=a`, as a kubelet would register it, with `fields` put in.
    pub fn add_node_with(&self, name: &str, fields: Value) -> Value {
        let then = "2025-01-01T00:00:00Z";
        let ready = json!({
            "type": "Ready", "status": "True", "reason": "KubeletReady", "message": "kubelet is posting ready status",
            "lastHeartbeatTime": then, "lastTransitionTime": then,
        });
        let node = json!({
            "metadata": {"name": name, "labels": {"kubernetes.io/os": "linux", "pool": "a"}},
            "status": {"conditions": [ready], "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}]},
        });
        self.create(&format!("{NODES}?fieldManager=kubelet"), &merged(node, fields))
    }

    pub fn add_node(&self, name: &str) -> Value {
        self.add_node_with(name, json!({}))
    }

    pub fn node(&self, name: &str) -> Value {
        self.get(&format!("{NODES}/{name}"))
    }

    /// A strategic merge patch by another writer. It goes to the status subresource if it has a status.
    #[track_caller]
    pub fn patch_node(&self, name: &str, patch: &Value) -> Value {
        self.try_patch_node(name, patch).unwrap()
    }

    pub fn try_patch_node(&self, name: &str, patch: &Value) -> Result<Value, (u16, String)> {
        let path =
            format!("{NODES}/{name}{}?fieldManager=other", if patch.get("status").is_some() { "/status" } else { "" });
        self.call("PATCH", &path, "application/strategic-merge-patch+json", patch)
    }

    /// Sets a condition as another tool would.
    pub fn set_condition(&self, node: &str, type_: &str, status: &str) -> Value {
        let then = "2020-01-01T00:00:00Z";
        let condition = json!({
            "type": type_, "status": status, "reason": "Other", "message": "by another tool",
            "lastHeartbeatTime": then, "lastTransitionTime": then,
        });
        self.patch_node(node, &json!({"status": {"conditions": [condition]}}))
    }

    pub fn condition(&self, node: &str, type_: &str) -> Value {
        condition_of(&self.node(node), type_)
    }

    /// Waits for "Status/Reason" or "none", and returns the condition.
    #[track_caller]
    pub fn wait_for_state(&self, node: &str, type_: &str, state: &str) -> Value {
        wait_for(|| self.condition(node, type_), |found| state_of(found) == state)
    }

    #[track_caller]
    pub fn wait_for_policy_state(&self, policy: &str, type_: &str, state: &str) -> Value {
        wait_for(|| condition_of(&self.policy(policy), type_), |found| state_of(found) == state)
    }

    /// Waits until the heartbeat has moved `count` times. This is how a test lets time pass.
    #[track_caller]
    pub fn wait_for_heartbeats(&self, node: &str, type_: &str, count: usize) {
        let heartbeat = || self.condition(node, type_)["lastHeartbeatTime"].take();
        let mut last = heartbeat();
        for _ in 0..count {
            last = wait_for(heartbeat, |now| *now != last);
        }
    }

    /// Waits until the leader has renewed its Lease `count` times. This lets time pass when no agent runs.
    #[track_caller]
    pub fn wait_for_renewals(&self, count: usize) {
        let renewal = || self.list(LEASES).pop().unwrap_or_default()["spec"]["renewTime"].take();
        let mut last = renewal();
        for _ in 0..count {
            last = wait_for(renewal, |now| *now != last);
        }
    }

    /// "Type Reason: message" of each Event about a node, oldest first.
    pub fn events(&self, node: &str) -> Vec<String> {
        let events = self.list(&format!("{EVENTS}?fieldSelector=involvedObject.name={node}"));
        let text = |event: &Value, field: &str| event[field].as_str().unwrap().to_owned();
        events
            .iter()
            .map(|event| format!("{} {}: {}", text(event, "type"), text(event, "reason"), text(event, "message")))
            .collect()
    }

    /// The server's audit entries of this test's requests with this verb, whose URI has all of `parts`.
    pub fn audited(&self, verb: &str, parts: &[&str]) -> Vec<Value> {
        let mut log = std::fs::File::open(self.plane().folder.join("audit.log")).unwrap();
        log.seek(SeekFrom::Start(self.audit_start)).unwrap();
        let entries = BufReader::new(log).lines().filter_map(|line| serde_json::from_str::<Value>(&line.ok()?).ok());
        let matches = |entry: &Value| parts.iter().all(|part| entry["requestURI"].as_str().unwrap().contains(part));
        entries.filter(|entry| entry["verb"] == verb && matches(entry)).collect()
    }

    /// Records every version of every Node from now on.
    pub fn record(&self) -> History {
        let list = self.get(NODES);
        let versions = Arc::new(Mutex::new(items(&list["items"]).to_vec()));
        let mut from = list["metadata"]["resourceVersion"].as_str().unwrap().to_owned();
        let (client, seen) = (self.client.clone(), Arc::clone(&versions));
        // The server closes a watch that falls behind, so this goes on from where it was.
        let task = RUNTIME.spawn(async move {
            loop {
                let request = http::Request::get(format!("{NODES}?watch=1&resourceVersion={from}")).body(Vec::new());
                let mut lines = std::pin::pin!(client.request_stream(request.unwrap()).await.unwrap().lines());
                while let Some(Ok(line)) = lines.next().await {
                    let mut event: Value = serde_json::from_str(&line).unwrap();
                    event["object"]["metadata"]["resourceVersion"].as_str().unwrap().clone_into(&mut from);
                    event["object"]["deleted"] = (event["type"] == "DELETED").into();
                    seen.lock().unwrap().push(event["object"].take());
                }
            }
        });
        History { versions, task }
    }

    pub fn agent(&self, node: &str, machine: &Machine) -> Process {
        Process::start(&mut agent_command(&self.kubeconfig(), node, machine))
    }

    pub fn controller(&self) -> Process {
        Process::start(&mut controller_command(&self.kubeconfig()))
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if self.reusable && !std::thread::panicking() {
            IDLE.lock().unwrap().extend(self.plane.take());
        }
    }
}

pub fn agent_command(kubeconfig: &Path, node: &str, machine: &Machine) -> Command {
    let mut command = Command::new(binary());
    command.args(["agent", "--node-name", node]).env("KUBECONFIG", kubeconfig);
    command.arg("--host-root").arg(machine.root()).arg("--state-dir").arg(machine.state_dir());
    command
}

/// With a Lease that is short, but long enough to last through a busy moment.
pub fn controller_command(kubeconfig: &Path) -> Command {
    let mut command = Command::new(binary());
    command.args(["controller", "--lease-seconds", "6"]).env("KUBECONFIG", kubeconfig);
    command
}

pub struct History {
    versions: Arc<Mutex<Vec<Value>>>,
    task: JoinHandle<()>,
}

impl History {
    /// Every version so far, in order. That of a deletion has `deleted: true`.
    pub fn versions(&self, cluster: &Cluster) -> Vec<Value> {
        let latest = cluster.list(NODES).iter().map(version_of).max();
        wait_eq(|| self.versions.lock().unwrap().iter().map(version_of).max() >= latest, true);
        self.versions.lock().unwrap().clone()
    }

    /// What `look` saw in each version of a node, with repeats left out.
    pub fn changes<T: PartialEq>(&self, cluster: &Cluster, node: &str, look: impl Fn(&Value) -> T) -> Vec<T> {
        let mut seen: Vec<_> =
            self.versions(cluster).iter().filter(|version| version["metadata"]["name"] == node).map(look).collect();
        seen.dedup();
        seen
    }

    pub fn states(&self, cluster: &Cluster, node: &str, type_: &str) -> Vec<String> {
        self.changes(cluster, node, |version| state_of(&condition_of(version, type_)))
    }

    pub fn transitions(&self, cluster: &Cluster, node: &str, type_: &str) -> Vec<Value> {
        self.changes(cluster, node, |version| condition_of(version, type_)["lastTransitionTime"].take())
    }
}

impl Drop for History {
    fn drop(&mut self) {
        self.task.abort();
    }
}
