//! A small fleet in which each process has a proxy of its own, and whose every Node version is kept for the checker.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use crate::checker::{self, ACTIONS, BUDGET, CONDITIONS, Facts, STALE_AFTER, TAINT, is_tainted, record};
use support::cluster::{Cluster, History, NODES, agent_command, controller_command};
use support::prerequisites::skip;
use support::process::{Machine, Process};
use support::proxy::Proxy;
use support::{condition_of, flag_policy, flag_probe, merged, state_of, version_of, wait_eq, wait_until};

pub const HEALTHY: &str = "False/ProbesPassing";
pub const UNHEALTHY: &str = "True/FlagFailed";
pub const STALE: &str = "Unknown/HeartbeatStale";

/// A process that can be started again, and its way to the API server.
pub struct Member {
    pub process: Process,
    pub proxy: Proxy,
    command: Command,
}

impl Member {
    fn start(client: &kube::Client, command: impl FnOnce(&Path) -> Command) -> Self {
        let proxy = Proxy::to(client.clone());
        let mut command = command(proxy.kubeconfig());
        Self { process: Process::start(&mut command), proxy, command }
    }

    /// Kills it, if it runs, and starts it again.
    pub fn restart(&mut self) {
        self.process.kill();
        self.process = Process::start(&mut self.command);
    }

    pub fn leads(&self) -> bool {
        self.process.metric("leader") > 0.0
    }
}

/// Node number `i` is named `n{i}`, and has `agents[i]` and `machines[i]`.
pub struct Rig<'a> {
    pub cluster: &'a Cluster,
    pub agents: Vec<Member>,
    pub controllers: Vec<Member>,
    pub machines: Vec<Machine>,
    pub history: History,
    pub facts: Facts,
    /// The UIDs of the Nodes that were created from a tainted copy. Such a taint stays, even if its slot was given away.
    tainted_copies: Vec<Value>,
}

pub fn name(node: usize) -> String {
    format!("n{node}")
}

fn is_of_the_rig(node: &Value) -> bool {
    node["metadata"]["labels"]["pool"] == "a"
}

pub fn now() -> i64 {
    chrono::Utc::now().timestamp()
}

pub fn the_policy() -> Value {
    let action = json!({
        "name": "fence", "when": {"anyOf": [{"type": "C", "status": "True"}]},
        "taint": {"key": TAINT, "effect": "NoSchedule"},
    });
    // A run that a busy machine makes time out says nothing about the flag.
    let probe = merged(flag_probe("flag", "C"), json!({"timeoutSeconds": 2, "onUnreachable": "Error"}));
    let fields = json!({
        "nodeSelector": {"matchLabels": {"pool": "a"}}, "staleAfterSeconds": STALE_AFTER,
        "probes": [probe], "actions": [action], "budget": {"maxDisrupted": BUDGET},
    });
    flag_policy("p", "C", fields)
}

/// The library that shifts a process's wall clock. Without it, the test is skipped.
pub fn libfaketime() -> Option<PathBuf> {
    let folders = [format!("/usr/lib/{}-linux-gnu", std::env::consts::ARCH), "/usr/lib64".into(), "/usr/lib".into()];
    let found =
        folders.iter().map(|folder| Path::new(folder).join("faketime/libfaketimeMT.so.1")).find(|path| path.exists());
    if found.is_none() {
        skip("libfaketime, without which no clock is shifted");
    }
    found
}

impl<'a> Rig<'a> {
    /// A settled fleet under [`the_policy`].
    pub fn new(cluster: &'a Cluster, nodes: usize) -> Self {
        Self::start(cluster, &cluster.client, &vec![0; nodes]).with_policy()
    }

    /// One node for each of `skews`, whose clock is that many seconds ahead. The proxies lead to `client`'s server.
    pub fn start(cluster: &'a Cluster, client: &kube::Client, skews: &[i64]) -> Self {
        let (history, facts) = (cluster.record(), Facts::default());
        let mut rig = Self {
            cluster,
            agents: vec![],
            controllers: vec![],
            machines: vec![],
            history,
            facts,
            tainted_copies: vec![],
        };
        for (node, skew) in skews.iter().enumerate() {
            rig.machines.push(Machine::new());
            rig.register(node);
            rig.boot(node);
            rig.facts.skews.insert(name(node), *skew);
            rig.agents.push(Member::start(client, |kubeconfig| {
                let mut command = agent_command(kubeconfig, &name(node), &rig.machines[node]);
                if *skew != 0 {
                    command.env("LD_PRELOAD", libfaketime().unwrap()).env("FAKETIME", format!("{skew:+}"));
                    command.env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
                }
                command
            }));
        }
        for _ in 0..2 {
            rig.controllers.push(Member::start(client, |kubeconfig| {
                let mut command = controller_command(kubeconfig);
                command.args(["--max-disrupted-nodes", "100%", "--orphan-grace-seconds", "2"]);
                command
            }));
        }
        rig
    }

    pub fn with_policy(self) -> Self {
        self.cluster.apply(&the_policy());
        self.settle();
        self
    }

    /// Makes the Node, with something of each kind that belongs to others.
    pub fn register(&mut self, node: usize) {
        let taints = json!([{"key": "theirs", "effect": "NoSchedule"}]);
        self.cluster.add_node_with(
            &name(node),
            json!({"metadata": {"annotations": {"theirs": "1"}}, "spec": {"taints": taints}}),
        );
        self.patch(node, &json!({"status": {"conditions": [{"type": "Foreign", "status": "True"}]}}));
    }

    /// Gives the machine a new boot ID, which its kubelet reports.
    pub fn boot(&mut self, node: usize) {
        let id = format!("{:x}", fastrand::u64(..));
        self.machines[node].write("proc/sys/kernel/random/boot_id", &id);
        self.machines[node].write("proc/uptime", "5.00 9.00\n");
        self.patch(node, &json!({"status": {"nodeInfo": {"bootID": id}}}));
    }

    /// Deletes the Node and makes it again from a copy, as a restore from a backup does.
    pub fn copy(&mut self, node: usize) {
        let mut copy = self.cluster.node(&name(node));
        self.delete(node);
        (copy["metadata"]["uid"], copy["metadata"]["resourceVersion"]) = (Value::Null, Value::Null);
        let created = self.cluster.create(NODES, &copy);
        self.tainted_copies.extend(is_tainted(&created).then(|| created["metadata"]["uid"].clone()));
    }

    pub fn delete(&self, node: usize) {
        self.cluster.delete(&format!("{NODES}/{}", name(node)));
    }

    /// A write by someone else.
    pub fn patch(&mut self, node: usize, patch: &Value) {
        // With a change for sure, or the reply would be a version of nodepulse's.
        let patch =
            merged(json!({"metadata": {"labels": {"edit": self.facts.by_others.len().to_string()}}}), patch.clone());
        self.facts.by_others.insert(version_of(&self.cluster.patch_node(&name(node), &patch)));
    }

    /// A write by someone else that rests on `version`, and is dropped if the Node has changed since.
    pub fn patch_version(&mut self, node: usize, version: &Value, patch: &Value) {
        let edit = self.facts.by_others.len().to_string();
        let metadata =
            json!({"metadata": {"resourceVersion": version["metadata"]["resourceVersion"], "labels": {"edit": edit}}});
        match self.cluster.try_patch_node(&name(node), &merged(metadata, patch.clone())) {
            Err((409, _)) => {}
            written => _ = self.facts.by_others.insert(version_of(&written.unwrap())),
        }
    }

    /// Makes a well node sick, or a sick one well.
    pub fn toggle(&mut self, node: usize) {
        if self.facts.is_sick(&name(node)) {
            self.machines[node].remove("C")
        } else {
            self.machines[node].write("C", "")
        }
        self.facts.toggles.entry(name(node)).or_default().push(now());
    }

    /// From now until [`Rig::policy_is_back`], removals and releases are in order.
    pub fn policy_is_going(&mut self) {
        self.facts.without_policy.push(version_of(&self.cluster.get(NODES))..u64::MAX);
    }

    /// Call it once the fleet has settled.
    pub fn policy_is_back(&mut self) {
        let latest = self.cluster.list(NODES).iter().map(version_of).max().unwrap();
        self.facts.without_policy.iter_mut().for_each(|versions| versions.end = versions.end.min(latest + 1));
    }

    pub fn members(&self) -> impl Iterator<Item = &Member> {
        self.agents.iter().chain(&self.controllers)
    }

    pub fn leader(&self) -> usize {
        let leader = || self.controllers.iter().position(Member::leads);
        support::wait_for(leader, Option::is_some).unwrap()
    }

    /// What still differs from the truth, counting only heartbeats from `since` on.
    fn discrepancies(&self, since: i64) -> Vec<String> {
        let (policy, nodes, mut found) = (self.cluster.policy("p"), self.cluster.list(NODES), Vec::new());
        let nodes: Vec<_> = nodes.into_iter().filter(is_of_the_rig).collect();
        let mut expect = |holds: bool, what: String| found.extend((!holds).then_some(what));
        let mut sick = 0;
        for node in &nodes {
            let (name, condition) = (node["metadata"]["name"].as_str().unwrap(), condition_of(node, "C"));
            let (is_sick, annotations) = (self.facts.is_sick(name), &node["metadata"]["annotations"]);
            let heartbeat = checker::seconds(&condition["lastHeartbeatTime"]).map(|time| time - self.facts.skews[name]);
            sick += usize::from(is_sick);
            let is_true = state_of(&condition) == if is_sick { UNHEALTHY } else { HEALTHY };
            expect(is_true && heartbeat >= Some(since), format!("{name} says {condition}; sick: {is_sick}"));
            let uid = record(node, CONDITIONS)["policies"]["p"]["uid"].as_str().unwrap_or("none").to_owned();
            expect(policy["metadata"]["uid"].as_str().unwrap().starts_with(&uid), format!("{name} has {annotations}"));
            let is_in_order = if is_tainted(node) {
                is_sick && record(node, ACTIONS).is_object()
            } else {
                annotations[ACTIONS].is_null()
            };
            expect(is_in_order, format!("{name} has {} and {annotations}; sick: {is_sick}", node["spec"]));
        }
        let (tainted, size) = (nodes.iter().filter(|node| is_tainted(node)).count(), self.agents.len());
        let copies =
            nodes.iter().filter(|node| is_tainted(node) && self.tainted_copies.contains(&node["metadata"]["uid"]));
        expect(
            (sick.min(BUDGET)..=sick.min(BUDGET + copies.count())).contains(&tainted),
            format!("{tainted} tainted of {sick} sick"),
        );
        let counts = json!({
            "matched": size, "upToDate": size, "healthy": size - sick, "unhealthy": sick, "unknown": 0,
            "silenced": 0, "acted": tainted,
        });
        expect(policy["status"]["nodes"] == counts, format!("the status says {}", policy["status"]["nodes"]));
        found
    }

    /// Waits until every condition, taint and count is true and fresh.
    #[track_caller]
    pub fn settle(&self) {
        let since = now();
        wait_eq(|| self.discrepancies(since), Vec::<String>::new());
    }

    /// Lets `count` probe periods pass on a node whose agent runs, whether or not it reaches the API.
    pub fn wait_for_runs(&self, node: usize, count: u32) {
        let runs = || self.agents[node].process.metric("probe_runs_total");
        let goal = runs() + f64::from(count);
        wait_until(|| runs() >= goal);
    }

    /// Less any run that a busy machine made time out.
    pub fn states(&self, node: usize) -> Vec<String> {
        let states = self.history.states(self.cluster, &name(node), "C");
        let mut states: Vec<_> = states
            .into_iter()
            .skip_while(|state| state != HEALTHY)
            .filter(|state| state != "Unknown/ProbeError")
            .collect();
        states.dedup();
        states
    }

    /// Settles, and holds the whole history to the rules. Returns its length.
    #[track_caller]
    pub fn check(&self) -> usize {
        self.settle();
        let history: Vec<_> = self.history.versions(self.cluster).into_iter().filter(is_of_the_rig).collect();
        let violations = checker::violations(&history, &self.facts);
        let shown: Vec<_> = violations.iter().take(5).map(|(rule, write)| format!("{rule}:\n{write}")).collect();
        assert!(
            shown.is_empty(),
            "{} violations\n{}\ntoggles: {:?}",
            violations.len(),
            shown.join("\n"),
            self.facts.toggles
        );
        history.len()
    }
}
