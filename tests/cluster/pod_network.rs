//! The catalogue's `pod-network`, with real agents and responders in network namespaces.

use std::collections::{BTreeMap, BTreeSet};
use std::net::UdpSocket;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use support::cluster::{Cluster, NODES, controller_command};
use support::pod_network::{PodNetwork, RESPONDERS};
use support::prerequisites::{can_make_networks, has_program};
use support::process::Process;
use support::{PATIENCE, binary, condition_of, repository, state_of, wait_eq, wait_for, wait_until};

const TYPE: &str = "PodNetworkProblem";

/// The entry as it is shipped, but with a period of 2 seconds.
fn start(cluster: &Cluster) -> Process {
    let text = std::fs::read_to_string(repository("examples/pod-network.yaml")).unwrap();
    let mut policy: Value = serde_saphyr::from_str(&text).unwrap();
    policy["spec"]["probes"].as_array_mut().unwrap().iter_mut().for_each(|probe| probe["periodSeconds"] = 2.into());
    (policy["spec"]["startupGraceSeconds"], policy["spec"]["heartbeatSeconds"]) = (0.into(), 5.into());
    policy["spec"]["staleAfterSeconds"] = 3600.into();
    cluster.apply(&policy);
    Process::start(controller_command(&cluster.kubeconfig()).arg(RESPONDERS))
}

/// The condition of each node on which it is not False.
fn not_healthy(cluster: &Cluster) -> BTreeMap<String, Value> {
    let of_node = |node: &Value| (node["metadata"]["name"].as_str().unwrap().to_owned(), condition_of(node, TYPE));
    cluster.list(NODES).iter().map(of_node).filter(|(_, found)| found["status"] != "False").collect()
}

/// Waits until these are the only nodes that are not healthy, each as "NAME Status/Reason".
#[track_caller]
fn wait_for_states(cluster: &Cluster, expected: &[&str]) {
    let describe = |(name, found): (String, Value)| {
        format!("{name} {}", if found.is_null() { "absent".into() } else { state_of(&found) })
    };
    wait_eq(|| not_healthy(cluster).into_iter().map(describe).collect::<Vec<_>>(), expected);
}

#[track_caller]
fn wait_for_unknown(cluster: &Cluster, part: &str, least: usize) {
    let says_it = |found: &&Value| found["status"] == "Unknown" && found["message"].as_str().unwrap().contains(part);
    wait_for(|| not_healthy(cluster), |found| found.values().filter(says_it).count() >= least);
}

fn ever(versions: &[Value], status: &str) -> BTreeSet<String> {
    let found = versions.iter().filter(|node| condition_of(node, TYPE)["status"] == status);
    found.map(|node| node["metadata"]["name"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn among_50_nodes_only_those_that_are_cut_off_are_ever_blamed() {
    if !can_make_networks() || !has_program("iptables") {
        return;
    }
    let cluster = Cluster::new();
    let mut network = PodNetwork::start(&cluster, binary(), 50);
    let (history, _controller) = (cluster.record(), start(&cluster));
    wait_for_states(&cluster, &[]);
    let drop = |network: &PodNetwork, rules: &[&str]| {
        let rules = rules.iter().map(|rule| format!("-A FORWARD {rule} -j DROP\n")).collect::<Vec<_>>().concat();
        network.router.shell(&format!("iptables-restore <<END\n*filter\n{rules}COMMIT\nEND"));
    };

    // All at once: 5% loss, three dead nodes, a rolling update, and one node with each fault.
    let (no_sending, no_receiving) = ("-s 10.21.1.0/24 -p udp --dport 20292", "-d 10.22.2.0/24 -p udp --dport 20292");
    drop(&network, &["-m statistic --mode random --probability 0.05", no_sending, no_receiving]);
    network.router.shell("ip link set n3 mtu 1400; ip -6 rule add from fd21:4::/64 blackhole");
    for dead in &mut network.nodes[47..] {
        (dead.agent, dead.responder) = (None, None);
    }
    (5..47).for_each(|index| network.replace_responder(index));
    (47..50).for_each(|index| network.report_dead(index));
    let cut = |node| format!("{node} True/PeersUnreachable");
    wait_for_states(&cluster, &[&cut("n1"), &cut("n2"), "n3 True/LargePacketsLost", &cut("n4")]);
    drop(&network, &[]);
    network.router.shell("ip link set n3 mtu 1500; ip -6 rule delete from fd21:4::/64 blackhole");
    wait_for_states(&cluster, &[]);
    let blamed = ever(&history.versions(&cluster), "True");
    assert_eq!(Vec::from_iter(blamed), ["n1", "n2", "n3", "n4"]);

    let history = cluster.record();
    drop(&network, &["-s 10.20.0.0/16 -d 10.21.0.0/16", "-s 10.21.0.0/16 -d 10.20.0.0/16"]);
    wait_for_unknown(&cluster, "the Pods in zone z0 are out of reach", 8);
    wait_for_unknown(&cluster, "the Pods in zone z1 are out of reach", 8);
    drop(&network, &["-s 10.16.0.0/12"]);
    wait_for_unknown(&cluster, "the Pod network may be down, or a NetworkPolicy", 47);
    drop(&network, &[]);
    wait_for_states(&cluster, &[]);
    assert_eq!(ever(&history.versions(&cluster), "True"), BTreeSet::new());
}

#[test]
fn a_tenant_that_floods_or_imitates_a_responder_raises_nothing_and_a_missing_one_is_named() {
    if !can_make_networks() {
        return;
    }
    let cluster = Cluster::new();
    let mut network = PodNetwork::start(&cluster, binary(), 3);
    let _controller = start(&cluster);
    wait_for_states(&cluster, &[]);
    assert_eq!(cluster.audited("list", &["/pods", "spec.nodeName"]).len(), 0, "an agent has listed Pods");
    let history = cluster.record();
    let imitation = json!({"metadata": {"name": "imitation", "labels": {"app": "responder"}}, "spec": {"nodeName": "n0", "containers": [{"name": "c", "image": "i"}]}});
    let tenants = "/api/v1/namespaces/kube-public/pods";
    cluster.create(tenants, &imitation);
    let status = json!({"phase": "Running", "hostIP": "10.1.0.2", "podIPs": [{"ip": "10.20.0.99"}], "conditions": [{"type": "Ready", "status": "True"}]});
    cluster
        .call(
            "PATCH",
            &format!("{tenants}/imitation/status"),
            "application/merge-patch+json",
            &json!({"status": status}),
        )
        .unwrap();

    let (tenant, is_over) =
        (network.nodes[1].pod.enter(|| UdpSocket::bind("0.0.0.0:0").unwrap()), AtomicBool::new(false));
    tenant.connect("10.20.0.2:20292").unwrap();
    tenant.set_read_timeout(Some(PATIENCE)).unwrap();
    tenant.send(&[1; 40]).unwrap();
    assert_eq!(tenant.recv(&mut [0; 100]).unwrap(), 40);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let began = Instant::now();
            while !is_over.load(Ordering::Relaxed) && began.elapsed() < PATIENCE {
                (0..100).for_each(|_| _ = tenant.send(&[1; 1400]));
                std::thread::sleep(Duration::from_millis(10));
            }
        });
        cluster.wait_for_heartbeats("n0", TYPE, 4);
        is_over.store(true, Ordering::Relaxed);
    });
    let versions = history.versions(&cluster);
    assert_eq!(&ever(&versions, "True") | &ever(&versions, "Unknown"), BTreeSet::new());
    cluster.delete(&format!("{tenants}/imitation?gracePeriodSeconds=0"));

    network.nodes[0].responder = None;
    wait_for_unknown(&cluster, "cannot reach this node's responder", 1);
    cluster.delete("/api/v1/namespaces/default/pods/n0-2?gracePeriodSeconds=0");
    wait_for_unknown(&cluster, "fewer than two peers", 2);
    assert_eq!(ever(&history.versions(&cluster), "True"), BTreeSet::new());

    // Without the policy, an agent listens to nobody.
    let port_is_free = || network.nodes[1].host.enter(|| UdpSocket::bind("10.1.1.2:20292").is_ok());
    assert!(!port_is_free());
    cluster.delete_policy("pod-network");
    wait_until(port_is_free);
}
