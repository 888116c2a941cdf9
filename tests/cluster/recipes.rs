//! The files in `examples/actions` do what their comments say.

use serde_json::json;

use crate::actions::{start, taints};
use crate::support::cluster::Cluster;
use crate::support::{repository, wait_eq};

fn apply(cluster: &Cluster, file: &str, edit: impl Fn(String) -> String) {
    let text = std::fs::read_to_string(repository(&format!("examples/actions/{file}"))).unwrap();
    cluster.kubectl(&["apply", "-f", "-"], edit(text)).succeeded();
}

fn count(cluster: &Cluster, policy: &str, state: &str) -> serde_json::Value {
    cluster.policy(policy)["status"]["actions"][0][state].clone()
}

#[test]
fn the_cni_gate_opens_and_dead_nodes_wait_their_time() {
    let cluster = Cluster::new();
    let gate = json!({"key": "startup-taint.cluster-autoscaler.kubernetes.io/cni", "effect": "NoSchedule"});
    cluster.add_node_with("n", json!({"spec": {"taints": [gate]}}));
    cluster.add_node_with("master", json!({"metadata": {"labels": {"node-role.kubernetes.io/control-plane": ""}}}));
    for file in ["cni-gate.yaml", "dead-nodes.yaml"] {
        apply(&cluster, file, |text| text);
    }
    let _controller = start(&cluster);
    for node in ["master", "n"] {
        cluster.set_condition(node, "Ready", "Unknown");
    }
    wait_eq(|| count(&cluster, "dead-nodes", "waiting"), 1);
    assert_eq!(taints(&cluster.node("n")).len(), 1);
    cluster.set_condition("n", "NetworkPluginReady", "True");
    wait_eq(|| taints(&cluster.node("n")).len(), 0);
}

#[test]
fn a_gpu_stays_in_quarantine_until_it_is_acknowledged() {
    let cluster = Cluster::new();
    cluster.add_node_with("n", json!({"metadata": {"labels": {"nvidia.com/gpu.present": "true"}}}));
    apply(&cluster, "gpu-quarantine.yaml", |text| text);
    let _controller = start(&cluster);
    cluster.set_condition("n", "GPUsMissing", "False");
    cluster.set_condition("n", "GPUFault", "True");
    wait_eq(|| taints(&cluster.node("n")), ["example.com/gpu-fault"]);
    cluster.set_condition("n", "GPUFault", "False");
    cluster.wait_for_renewals(2);
    assert_eq!(cluster.node("n")["metadata"]["labels"]["example.com/needs-repair"], "gpu");
    cluster.patch_node("n", &json!({"metadata": {"annotations": {"nodepulse.io/ack": "1"}}}));
    wait_eq(|| taints(&cluster.node("n")).len(), 0);
}

#[test]
fn the_rollout_observes_and_then_acts_on_canaries_alone() {
    let cluster = Cluster::new();
    cluster.add_node("a");
    cluster.add_node_with("canary", json!({"metadata": {"labels": {"example.com/canary": "true"}}}));
    for node in ["a", "canary"] {
        cluster.set_condition(node, "DiskSpaceLow", "True");
    }
    apply(&cluster, "rollout.yaml", |text| text);
    let _controller = start(&cluster);
    let tainted = || ["a", "canary"].map(|node| taints(&cluster.node(node)).len());
    wait_eq(|| count(&cluster, "disk-quarantine", "withheld"), 2);
    assert_eq!(tainted(), [0, 0]);
    apply(&cluster, "rollout.yaml", |text| {
        text.replace("  mode: Observe", "  mode: Enforce").replace("# nodeSelector:", "nodeSelector:")
    });
    wait_eq(tainted, [0, 1]);
    apply(&cluster, "rollout.yaml", |text| text);
    wait_eq(tainted, [0, 0]);
}
