//! The catalogue, switched on in the chart, and what probes can reach from an agent that has no extra privilege.

use serde_json::{Value, json};

use crate::cluster::{Applied, await_condition, get, quick_spec, run, scratch};
use crate::release::{NAMESPACE, Release, name, pods};
use support::{assert_contains, merged};

/// A probe of how long the kubelet takes to list its containers, which it does every second.
pub fn kubelet_metric(fields: Value) -> Value {
    let metric = json!({
        "host": "$(NODE_IP)", "port": 10250, "scheme": "HTTPS",
        "name": "kubelet_pleg_relist_duration_seconds", "quantile": 0.5, "windowSeconds": 600,
    });
    json!({"metric": merged(metric, fields), "expect": "self.increase > 0 && self.quantile > 0", "periodSeconds": 3})
}

pub fn examples_find_a_real_node_healthy() {
    let examples = [
        ("container-runtime", "ContainerRuntimeProblem"),
        ("hung-mount", "MountHung"),
        ("infiniband", "InfiniBandPortDown"),
        ("kubelet-health", "KubeletProblem"),
        ("local-disks", "MountNotAnswering"),
        ("memory-errors", "MemoryFault"),
        ("network-links", "LinkDown"),
        ("pcie", "PCIeErrors"),
        ("pid-exhaustion", "PIDsLow"),
        ("raid-and-nvme", "RAIDDegraded"),
        ("read-only-filesystem", "FilesystemReadOnly"),
        ("slow-pleg", "PLEGSlow"),
        ("stuck-processes", "ProcessesStuck"),
    ];
    let catalogue: Value = examples.iter().map(|(name, _)| (*name, true)).collect();
    Release::install(&json!({"catalogue": catalogue, "agent": {"watchPods": true, "readKubeletMetrics": true}}));
    let own = |role: &str| json!({"namespace": NAMESPACE, "selector": {"matchLabels": {"app.kubernetes.io/component": role}}});
    let token = run("kubectl", &["create", "token", "nodepulse-agent", "--namespace", NAMESPACE]);
    std::fs::write(scratch("token"), &token).unwrap();
    let certificate = json!({"certFile": scratch("kubelet-client.crt"), "keyFile": scratch("kubelet-client.key")});
    let reachable = [
        ("OwnPodUnseen", json!({"pod": own("agent")})),
        // The runtime's seccomp profile must let the call through.
        ("ClockUnread", json!({"system": {}, "expect": "has(self.clock)"})),
        ("KubeletUnseen", json!({"process": {"name": "kubelet", "commandPattern": "--node-ip"}})),
        (
            "ControllersDown",
            json!({"httpGet": {"pods": own("controller"), "port": 20291, "path": "/healthz"}, "minTargets": 2}),
        ),
        ("OwnTokenRefused", kubelet_metric(json!({"serviceAccountToken": true}))),
        ("TokenFileRefused", kubelet_metric(json!({"bearerTokenFile": scratch("token")}))),
        ("CertificateRefused", kubelet_metric(json!({"tls": certificate}))),
    ];
    let refused = [
        ("Anonymous", kubelet_metric(json!({}))),
        ("TokenForAPod", json!({"httpGet": {"pods": own("controller"), "port": 20291, "serviceAccountToken": true}})),
    ];
    let _policy = Applied::policy("reach", &quick_spec(&[&reachable[..], &refused].concat()));
    for type_ in examples.map(|(_, type_)| type_).into_iter().chain(reachable.map(|(type_, _)| type_)) {
        await_condition(type_, "False", "ProbesPassing");
    }
    for (type_, cause) in [("Anonymous", "answered 401"), ("TokenForAPod", "only to this node's own addresses")] {
        assert_contains(await_condition(type_, "Unknown", "ProbeError")["message"].as_str().unwrap(), cause);
    }
    let log = run("kubectl", &["logs", "--namespace", NAMESPACE, name(&pods("agent")[0])]);
    // Every token of a ServiceAccount starts with the same header.
    assert!(!format!("{log}{}", get(&["nodes,events,ncp"])).contains(&token[..16]));
}
