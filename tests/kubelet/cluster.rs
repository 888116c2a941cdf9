//! Drives the cluster of `cluster.sh` as a user would, with its command-line tools.

use std::fmt::Debug;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

use serde_json::{Value, json};

use support::{check, condition_of, items, merged, policy, wait_for};

pub const NODE: &str = "node-1";

/// Runs a program that must succeed, and returns its output.
pub fn run(program: &str, arguments: &[&str]) -> String {
    run_with_input(program, arguments, "")
}

pub fn run_with_input(program: &str, arguments: &[&str], input: &str) -> String {
    let finished = check::run(Command::new(program).args(arguments), input);
    assert_eq!(finished.code, 0, "{program} {arguments:?}: {}", finished.stderr);
    finished.stdout
}

/// `kubectl get`, as JSON. Null for a named object that does not exist.
pub fn get(arguments: &[&str]) -> Value {
    let output = run("kubectl", &[&["get", "--ignore-not-found", "--output=json"], arguments].concat());
    if output.is_empty() { Value::Null } else { serde_json::from_str(&output).unwrap() }
}

pub fn list(arguments: &[&str]) -> Vec<Value> {
    // Kubernetes 1.30 gives some empty lists no `items`, and kubectl then shows the list as an item.
    items(&get(arguments)["items"]).iter().filter(|item| item["metadata"]["name"].is_string()).cloned().collect()
}

/// A path for a scenario's own files, which goes away with the cluster.
pub fn scratch(name: &str) -> String {
    format!("{}/{name}", env::var("CLUSTER_DIR").unwrap())
}

/// Like `wait_for`, but with a pause, since each look starts a kubectl.
#[track_caller]
pub fn until<T: Debug>(mut look: impl FnMut() -> T, accept: impl Fn(&T) -> bool) -> T {
    let unhurried = || {
        thread::sleep(Duration::from_millis(200));
        look()
    };
    wait_for(unhurried, accept)
}

pub fn condition(type_: &str) -> Value {
    condition_of(&get(&["node", NODE]), type_)
}

#[track_caller]
pub fn await_condition(type_: &str, status: &str, reason: &str) -> Value {
    until(|| condition(type_), |condition| condition["status"] == status && condition["reason"] == reason)
}

#[track_caller]
pub fn await_heartbeat(type_: &str) {
    let before = until(|| condition(type_), Value::is_object);
    until(|| condition(type_), |now| now["lastHeartbeatTime"].as_str() > before["lastHeartbeatTime"].as_str());
}

/// A policy's spec with a condition for each probe, True while it fails, that reacts within a second.
pub fn quick_spec(probes: &[(&str, Value)]) -> Value {
    let mut spec = json!({"heartbeatSeconds": 2, "staleAfterSeconds": 300, "probes": [], "conditions": []});
    for (type_, probe) in probes {
        let name = type_.to_lowercase();
        let quick =
            json!({"name": name, "reason": "Failed", "periodSeconds": 1, "timeoutSeconds": 60, "failureThreshold": 1});
        let probe = merged(quick, probe.clone());
        spec["probes"].as_array_mut().unwrap().push(probe);
        let condition = json!({"type": type_, "trueWhen": "Failing", "probes": [name]});
        spec["conditions"].as_array_mut().unwrap().push(condition);
    }
    spec
}

/// Objects that a scenario applied, deleted when it ends.
pub struct Applied(String);

impl Applied {
    pub fn new(manifest: String) -> Self {
        run_with_input("kubectl", &["apply", "--filename=-"], &manifest);
        Self(manifest)
    }

    pub fn policy(name: &str, spec: &Value) -> Self {
        Self::new(policy(name, spec.clone()).to_string())
    }
}

impl Drop for Applied {
    fn drop(&mut self) {
        run_with_input("kubectl", &["delete", "--ignore-not-found", "--filename=-"], &self.0);
    }
}

/// Every version of the Node from now on.
pub struct NodeHistory {
    watch: Child,
    reader: thread::JoinHandle<Vec<Value>>,
}

impl NodeHistory {
    pub fn record() -> Self {
        let version = &get(&["node", NODE])["metadata"]["resourceVersion"];
        let url = format!(
            "/api/v1/nodes?watch=1&fieldSelector=metadata.name={NODE}&resourceVersion={}",
            version.as_str().unwrap()
        );
        let mut watch = Command::new("kubectl").args(["get", "--raw", &url]).stdout(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(watch.stdout.take().unwrap()).lines().map_while(Result::ok);
        let events = lines.map_while(|line| serde_json::from_str::<Value>(&line).ok());
        Self { watch, reader: thread::spawn(|| events.map(|mut event| event["object"].take()).collect()) }
    }

    pub fn finish(mut self) -> Vec<Value> {
        assert!(self.watch.try_wait().unwrap().is_none(), "the watch ended early, so it missed versions");
        self.watch.kill().unwrap();
        self.watch.wait().unwrap();
        self.reader.join().unwrap()
    }
}

/// Prints the Pods and the end of every log if a scenario panics.
pub struct ReportOnFailure;

impl Drop for ReportOnFailure {
    fn drop(&mut self) {
        if !thread::panicking() {
            return;
        }
        let _ = Command::new("kubectl").args(["get", "pods,events", "--all-namespaces"]).status();
        let container_logs = fs::read_dir("/var/log/containers").into_iter().flatten().flatten();
        let logs = container_logs.map(|entry| entry.path()).chain([PathBuf::from(scratch("kubelet.log"))]);
        let _ = Command::new("tail").arg("--lines=15").args(logs).status();
    }
}
