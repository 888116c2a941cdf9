//! What `pod-network` and `pod-starts` cost on each node, among 50 real agents and responders.

use std::thread::sleep;
use std::time::Duration;

use serde_json::json;

use crate::Options;
use crate::measure::{cpu_millis, mebibytes, median, report};
use crate::support::cluster::Cluster;
use crate::support::pod_network::{PodNetwork, RESPONDERS};
use crate::support::process::Process;
use crate::support::{policy, repository};

const NODES: usize = 50;
const WARM_UP: Duration = Duration::from_secs(40);
const MEASURED: Duration = Duration::from_secs(60);

pub fn run(options: &Options) {
    if !rustix::process::geteuid().is_root() {
        return report("left out", "it needs root");
    }
    let cluster = Cluster::new();
    let network = PodNetwork::start(&cluster, &options.nodepulse, NODES);
    let _controller = options.controller(&cluster, &[RESPONDERS]);
    let agents: Vec<_> = network.nodes.iter().flat_map(|node| &node.agent).collect();
    let responders: Vec<_> = network.nodes.iter().flat_map(|node| &node.responder).collect();
    let probes = json!([{"name": "root", "file": {"path": "/"}}]);
    let conditions = json!([{"type": "Base", "trueWhen": "Failing", "probes": ["root"]}]);
    cluster.apply(&policy("base", json!({"probes": probes, "conditions": conditions, "heartbeatSeconds": 60})));
    measure(&cluster, &[("an agent with one file probe", &agents)]);
    for entry in ["pod-network", "pod-starts"] {
        let text = std::fs::read_to_string(repository(&format!("examples/{entry}.yaml"))).unwrap();
        cluster.apply(&serde_saphyr::from_str(&text).unwrap());
        // A probe that only errs would measure as cheap.
        cluster.wait_for_policy_state(entry, "Healthy", "True/NodesHealthy");
    }
    measure(&cluster, &[("the same, with both entries", &agents), ("a responder", &responders)]);
}

/// Each figure is the median of its group.
fn measure(cluster: &Cluster, groups: &[(&str, &[&Process])]) {
    let requests =
        || ["list", "watch", "create", "patch"].map(|verb| cluster.audited(verb, &[]).len()).iter().sum::<usize>();
    sleep(WARM_UP);
    let cpu =
        || groups.iter().map(|(_, group)| group.iter().map(|it| cpu_millis(it)).collect()).collect::<Vec<Vec<_>>>();
    let (cpu_before, requests_before) = (cpu(), requests());
    sleep(MEASURED);
    for (((what, group), before), after) in groups.iter().zip(cpu_before).zip(cpu()) {
        let load = median(before.iter().zip(after).map(|(before, after)| after - before).collect())
            / MEASURED.as_secs_f64()
            / 10.0;
        let [own, resident] =
            ["RssAnon", "VmRSS"].map(|figure| median(group.iter().map(|it| mebibytes(it, figure)).collect()));
        report(what, &format!("{own:.2} MiB of its own, {resident:.2} MiB resident, {load:.3}% of a core"));
    }
    report(
        "requests for each node in a minute",
        &format!("{:.1}", (requests() - requests_before) as f64 / NODES as f64),
    );
}
