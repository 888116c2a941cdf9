//! Both roles, driven to serve every documented metric with every documented label value.

use std::collections::{BTreeMap, BTreeSet};

use regex::Regex;
use serde_json::{Value, json};

use super::fleet::{KERNEL_LOG, new_machine};
use super::version::Version;
use support::cluster::Cluster;
use support::logs::kernel_says;
use support::pods::add_pod;
use support::process::{Machine, Process};
use support::proxy::{Fault, Proxy};
use support::{policy, wait_until};

/// The proxy answers each write to an object named `answer-CODE` with that HTTP status.
const REFUSED: [&str; 4] = ["answer-403", "answer-404", "answer-409", "answer-500"];

pub struct Roles {
    /// By role. The second of each runs with `--dry-run`.
    processes: [(&'static str, [Process; 2]); 2],
    _surroundings: (Vec<Proxy>, Machine),
}

impl Roles {
    pub fn start(version: &Version, cluster: &Cluster) -> Self {
        let machine = new_machine("worker");
        cluster.add_node("worker");
        add_pod(cluster, "evictable", "worker", json!({}));
        add_pod(cluster, "answer-429", "worker", json!({}));
        for name in REFUSED {
            cluster.add_node(name);
            cluster
                .apply(&policy(name, json!({"nodeSelector": {"matchLabels": {"pool": "none"}}, "actions": [drain()]})));
            add_pod(cluster, name, "worker", json!({}));
        }
        cluster.apply(&the_policy());

        let (mut proxies, dry_run) = (Vec::new(), "--dry-run");
        let mut kubeconfig = || {
            proxies.push(faulty_proxy(cluster));
            proxies.last().unwrap().kubeconfig().to_owned()
        };
        let agent = Process::start(&mut version.agent(&kubeconfig(), "worker", &machine));
        let controller = Process::start(&mut version.controller(&kubeconfig()));
        let dry_agent = Process::start(version.agent(&cluster.kubeconfig(), "answer-403", &machine).arg(dry_run));
        let dry_controller = Process::start(version.controller(&cluster.kubeconfig()).arg(dry_run));

        cluster.wait_for_state("worker", "LogProblem", "False/ProbesPassing");
        // The gap in the sequence numbers is what an overrun of the kernel's ring looks like.
        kernel_says(&machine, 10, "fault");
        let processes = [("agent", [agent, dry_agent]), ("controller", [controller, dry_controller])];
        Self { processes, _surroundings: (proxies, machine) }
    }

    /// By role: the `# TYPE` lines, and each series without its value.
    pub fn series(&self) -> Value {
        let by_role = self.processes.iter().map(|(role, processes)| {
            let text: String = processes.iter().map(|process| process.get("/metrics").1).collect();
            (*role, text.lines().filter_map(without_value).collect::<BTreeSet<_>>())
        });
        json!(by_role.collect::<BTreeMap<_, _>>())
    }

    /// For recording, when there is no list of series to wait for yet.
    pub fn wait_for_every_outcome(&self) {
        let [(_, [agent, dry_agent]), (_, [controller, dry_controller])] = &self.processes;
        let counts = |process: &Process, name: &str, outcomes: &str| {
            for outcome in outcomes.split(' ') {
                wait_until(|| process.metric(&format!(r#"{name}_total{{outcome="{outcome}"}}"#)) > 0.0);
            }
        };
        let outcomes = "ok conflict missing refused failed";
        counts(agent, "node_writes", "ok conflict");
        counts(dry_agent, "node_writes", "dry_run");
        counts(controller, "evictions", &format!("{outcomes} blocked"));
        for name in ["node_writes", "status_writes"] {
            counts(controller, name, outcomes);
            counts(dry_controller, name, "dry_run");
        }
        wait_until(|| agent.metric("log_lines_lost_total") > 0.0 && agent.metric("log_matches_total") > 0.0);
    }
}

fn drain() -> Value {
    json!({"name": "drain", "when": {"anyOf": [{"type": "Ready", "status": "True"}]}, "drain": {}})
}

/// One probe for each result, and a drain of every node.
fn the_policy() -> Value {
    let file = |name: &str, expect: &str| json!({"name": name, "file": {"path": KERNEL_LOG}, "expect": expect});
    let spec = json!({
        "nodeSelector": {"matchLabels": {"pool": "a"}},
        "heartbeatSeconds": 1,
        "staleAfterSeconds": 3600,
        "probes": [
            file("passes", "self.exists"),
            file("fails", "!self.exists"),
            {"name": "errs", "exec": {"command": ["true"]}},
            {"name": "kernel", "log": {"source": "Kernel", "pattern": "fault"}},
        ],
        "conditions": [{"type": "LogProblem", "trueWhen": "Failing", "probes": ["kernel"]}],
        "actions": [drain()],
        "budget": {"maxDisrupted": "100%", "haltAbove": "100%", "minIntervalSeconds": 0},
    });
    policy("metrics", spec)
}

/// Also fails the first list of each resource, and the first write to the Node `worker` with a conflict.
fn faulty_proxy(cluster: &Cluster) -> Proxy {
    let (proxy, mut seen) = (Proxy::start(cluster), BTreeSet::new());
    let write_to_refuse = Regex::new(r"^(?:PATCH|PUT|POST) \S*/answer-(\d+)").unwrap();
    proxy.set_rule(move |request| {
        let call = request.split('?').next().unwrap();
        let is_first = seen.insert(call.to_owned());
        match write_to_refuse.captures(call) {
            Some(found) => Fault::Answer(found[1].parse().unwrap()),
            None if is_first && (call.ends_with("/nodes") || call.ends_with("policies")) => Fault::Answer(500),
            None if is_first && call.starts_with("PATCH /api/v1/nodes/worker") => Fault::Answer(409),
            None => Fault::None,
        }
    });
    proxy
}

/// Labels are sorted, since their order means nothing to Prometheus.
fn without_value(line: &str) -> Option<String> {
    if line.starts_with('#') {
        return line.starts_with("# TYPE").then(|| line.to_owned());
    }
    let series = line.rsplit_once(' ')?.0;
    let Some((name, labels)) = series.trim_end_matches('}').split_once('{') else { return Some(series.to_owned()) };
    let labels = labels.split(',').map(|label| if label.starts_with("version=") { "version" } else { label });
    let labels = labels.collect::<BTreeSet<_>>().into_iter().collect::<Vec<_>>().join(",").replace('"', "");
    (!labels.contains("answer-")).then(|| format!("{name}{{{labels}}}"))
}
