//! What `pod-network` and `pod-starts` cost on each node, among 50 real agents and responders, and then in a
//! whole fleet. Its other nodes have no process, and no policy selects them.

use std::ops::Range;
use std::thread::sleep;
use std::time::Duration;

use serde_json::json;

use crate::Options;
use crate::measure::{cpu_millis, mebibytes, median, report};
use support::cluster::{Cluster, PODS};
use support::pod_network::{PodNetwork, RESPONDERS};
use support::process::Process;
use support::{policy, repository, wait_until};

const NODES: usize = 50;
const WARM_UP: Duration = Duration::from_secs(20);
const MEASURED: Duration = Duration::from_secs(60);
/// Longer than the controller's pause between two batches of writes.
const QUIET: Duration = Duration::from_secs(5);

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
    let linux = json!({"matchLabels": {"kubernetes.io/os": "linux"}});
    let base = json!({"nodeSelector": linux, "probes": probes, "conditions": conditions, "heartbeatSeconds": 60});
    cluster.apply(&policy("base", base));
    measure(&cluster, &[("an agent with one file probe", &agents)]);
    for entry in ["pod-network", "pod-starts"] {
        let text = std::fs::read_to_string(repository(&format!("examples/{entry}.yaml"))).unwrap();
        cluster.apply(&serde_saphyr::from_str(&text).unwrap());
        // A probe that only errs would measure as cheap.
        cluster.wait_for_policy_state(entry, "Healthy", "True/NodesHealthy");
    }
    measure(&cluster, &[("the same, with both entries", &agents), ("a responder", &responders)]);
    join(&cluster, NODES..NODES + 1);
    let fleet = usize::from(options.nodes);
    join(&cluster, NODES + 1..fleet);
    measure(&cluster, &[(&format!("the same agent, among {fleet} nodes"), &agents)]);
    join(&cluster, fleet..fleet + 1);
}

/// Adds nodes whose responders are Ready, and counts the controller's writes until they have ended.
fn join(cluster: &Cluster, indexes: Range<usize>) {
    let writes = || cluster.audited("patch", &["/nodes/", "fieldManager=nodepulse-controller"]).len();
    let add = |index: usize| {
        let (name, address) = (format!("n{index}"), format!("{}.{}", index / 256, index % 256));
        cluster.add_node_with(&name, json!({"metadata": {"labels": {"kubernetes.io/os": "none"}}}));
        let spec = json!({"nodeName": name, "containers": [{"name": "c", "image": "i"}]});
        cluster.create(PODS, &json!({"metadata": {"name": name, "labels": {"app": "responder"}}, "spec": spec}));
        let status = json!({"status": {
            "phase": "Running", "conditions": [{"type": "Ready", "status": "True"}],
            "hostIP": format!("10.2.{address}"), "podIPs": [{"ip": format!("10.30.{address}")}],
        }});
        cluster.call("PATCH", &format!("{PODS}/{name}/status"), "application/merge-patch+json", &status).unwrap();
    };
    let before = writes();
    indexes.clone().for_each(add);
    wait_until(|| writes() > before);
    let mut counted = before;
    while std::mem::replace(&mut counted, writes()) != counted {
        sleep(QUIET);
    }
    let each = (counted - before) as f64 / indexes.len() as f64;
    report(&format!("{} joining {} nodes", indexes.len(), indexes.start), &format!("{each:.1} writes for each"));
}

/// Each figure is the median of its group.
fn measure(cluster: &Cluster, groups: &[(&str, &[&Process])]) {
    let count = |verb| cluster.audited(verb, &[]).len() - cluster.audited(verb, &["/leases"]).len();
    let requests = || ["list", "create", "patch", "watch"].map(count);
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
    let made: Vec<_> = requests().iter().zip(requests_before).map(|(now, then)| (now - then) as f64).collect();
    let (calls, watches) = (made[..3].iter().sum::<f64>() / NODES as f64, made[3] / NODES as f64);
    report("all requests of a minute, for each agent", &format!("{calls:.1} calls and {watches:.1} watches"));
}
