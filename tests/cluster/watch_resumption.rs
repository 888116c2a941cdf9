//! An agent lists as seldom and as cheaply as it can: after an outage, every node's agent does so at once.

use serde_json::json;

use crate::conditions::HEALTHY;
use support::cluster::{Cluster, NODES, PODS, POLICIES, agent_command};
use support::pods::add_pod;
use support::process::{Machine, Process};
use support::proxy::Proxy;
use support::{assert_contains, flag_policy, wait_eq, wait_for, wait_until};

const ALL_PODS: &str = "/api/v1/pods";
const WATCHED: [&str; 3] = [NODES, POLICIES, ALL_PODS];

/// The agent of the node `n`, behind a proxy. Its condition `C` is False while the node has a Ready Pod.
struct WatchingAgent {
    process: Process,
    proxy: Proxy,
    _machine: Machine,
}

impl WatchingAgent {
    fn start(cluster: &Cluster) -> Self {
        let (proxy, machine) = (Proxy::start(cluster), Machine::new());
        cluster.add_node("n");
        add_pod(cluster, "web", "n", json!({}));
        let probe = json!({"name": "flag", "pod": {}, "periodSeconds": 1, "failureThreshold": 1});
        cluster.apply(&flag_policy("p", "C", json!({"probes": [probe]})));
        let process = Process::start(&mut agent_command(proxy.kubeconfig(), "n", &machine));
        cluster.wait_for_state("n", "C", HEALTHY);
        let agent = Self { process, proxy, _machine: machine };
        agent.wait_for_watches(1);
        agent
    }

    #[track_caller]
    fn wait_for_watches(&self, each: usize) {
        wait_eq(|| WATCHED.map(|collection| self.proxy.open_watches(&format!("{collection}?"))), [each; 3]);
    }

    fn lists_of(&self, collection: &str) -> Vec<String> {
        self.proxy
            .requests(&format!("GET {collection}?"))
            .into_iter()
            .filter(|line| !line.contains("watch=true"))
            .collect()
    }

    fn list_counts(&self) -> [usize; 3] {
        WATCHED.map(|collection| self.lists_of(collection).len())
    }

    /// Cuts its connections, and drops new ones until it has tried each watch again and `meanwhile` has run.
    fn outage(&self, meanwhile: impl FnOnce()) {
        let requests = || WATCHED.map(|collection| self.proxy.requests(&format!("GET {collection}?")).len());
        let before = requests();
        self.proxy.go_down();
        wait_for(requests, |now| now.iter().zip(before).all(|(now, before)| *now > before));
        self.wait_for_watches(0);
        meanwhile();
        self.proxy.mend();
        self.wait_for_watches(1);
    }
}

#[test]
fn after_an_outage_the_watches_resume_with_no_list_and_miss_nothing() {
    let cluster = Cluster::new();
    cluster.apply(&flag_policy("gpu", "Gpu", json!({"nodeSelector": {"matchLabels": {"gpu": "yes"}}})));
    let agent = WatchingAgent::start(&cluster);
    let lists = agent.list_counts();
    agent.outage(|| {
        cluster.patch_node("n", &json!({"metadata": {"labels": {"gpu": "yes"}}}));
        cluster.apply(&flag_policy("new", "New", json!({})));
        cluster.delete(&format!("{PODS}/web?gracePeriodSeconds=0"));
    });
    cluster.wait_for_state("n", "Gpu", HEALTHY);
    cluster.wait_for_state("n", "New", HEALTHY);
    wait_eq(|| cluster.condition("n", "C")["status"].take(), "True");
    assert_eq!(agent.list_counts(), lists);
}

#[test]
fn a_resumed_watch_that_has_nothing_to_tell_counts_as_working() {
    let cluster = Cluster::new();
    let agent = WatchingAgent::start(&cluster);
    let lists = agent.list_counts();
    agent.outage(|| {});
    let passes = || agent.process.metric(r#"probe_runs_total{policy="p",probe="flag",result="pass"}"#);
    let before = passes();
    wait_until(|| passes() >= before + 2.0);
    cluster.wait_for_state("n", "C", HEALTHY);
    wait_eq(|| agent.process.get("/readyz").0, 200);
    assert_eq!(agent.list_counts(), lists);
}

#[test]
fn only_an_expired_watch_is_listed_again_and_pods_come_from_the_servers_cache() {
    let cluster = Cluster::new();
    let agent = WatchingAgent::start(&cluster);
    let lists = agent.list_counts();
    agent.proxy.expire_watches();
    wait_eq(|| agent.list_counts(), lists.map(|count| count + 1));
    for list in agent.lists_of(ALL_PODS) {
        assert_contains(list, "resourceVersion=0");
    }
}
