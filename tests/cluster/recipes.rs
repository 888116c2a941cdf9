//! The files in `examples/actions` do what their comments say.

use serde_json::{Value, json};

use crate::actions::{is_cordoned, start, taints};
use support::cluster::Cluster;
use support::repairs::{attempts, booted_machine, repair_state, repairs_of, wait_for_repair_message, wait_for_repairs};
use support::{assert_contains, repository, wait_eq, wait_for};

fn apply(cluster: &Cluster, file: &str, edit: impl Fn(String) -> String) {
    let text = std::fs::read_to_string(repository(&format!("examples/actions/{file}"))).unwrap();
    cluster.kubectl(&["apply", "-f", "-"], edit(text)).succeeded();
}

fn count(cluster: &Cluster, policy: &str, state: &str) -> Value {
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
fn the_rollout_observes_and_then_acts_on_canaries_alone() {
    let cluster = Cluster::new();
    cluster.add_node("a");
    cluster.add_node_with("canary", json!({"metadata": {"labels": {"example.com/canary": "true"}}}));
    for node in ["a", "canary"] {
        cluster.set_condition(node, "DiskSpaceLow", "True");
    }
    apply(&cluster, "rollout.yaml", |text| text);
    let _controller = start(&cluster);
    let cordoned = || ["a", "canary"].map(|node| is_cordoned(&cluster.node(node)));
    wait_eq(|| count(&cluster, "disk-quarantine", "withheld"), 2);
    assert_eq!(cordoned(), [false, false]);
    apply(&cluster, "rollout.yaml", |text| {
        text.replace("  mode: Observe", "  mode: Enforce").replace("# nodeSelector:", "nodeSelector:")
    });
    wait_eq(cordoned, [false, true]);
    apply(&cluster, "rollout.yaml", |text| text);
    wait_eq(cordoned, [false, false]);
}

#[track_caller]
fn wait_for_attempts(cluster: &Cluster, node: &str, expected: &[&str]) -> Value {
    wait_for(|| repairs_of(cluster, node).pop().unwrap_or_default(), |repair| attempts(repair) == expected)
}

/// Takes the minutes of waiting out of a recipe.
fn at_once(text: &str) -> String {
    regex::Regex::new(r"forSeconds: \d+").unwrap().replace_all(text, "forSeconds: 0").into()
}

#[test]
fn an_update_is_a_notice_that_starts_a_repair_in_the_window() {
    let cluster = Cluster::new();
    let machine = booted_machine(&cluster, "n", json!({}));
    machine.write("/run/reboot-required", "");
    let with_window = |window: String| {
        move |text: String| {
            text.replace(r#"days: [Sat, Sun], start: "22:00", end: "05:00", timeZone: Europe/Berlin"#, &window)
        }
    };
    let in_three_days = (chrono::Utc::now() + chrono::Days::new(3)).format("%a");
    let all_day = r#"start: "00:00", end: "00:00""#;
    apply(&cluster, "reboot-for-updates.yaml", with_window(format!("days: [{in_three_days}], {all_day}")));
    // This agent may not reboot, so the repair ends by naming the value that the recipe asks for.
    let _roles = [cluster.agent("n", &machine), start(&cluster)];
    cluster.wait_for_state("n", "RebootRequired", "True/UpdatesInstalled");
    wait_eq(|| count(&cluster, "reboot-for-updates", "withheld"), 1);
    wait_eq(|| cluster.policy("reboot-for-updates")["status"]["nodes"]["healthy"].take(), 1);

    apply(&cluster, "reboot-for-updates.yaml", with_window(all_day.into()));
    let repair = wait_for_repairs(&cluster, "n", &["Cancelled/StepNotPossible"]);
    assert_eq!(repair["status"]["planned"], true);
    assert_contains(repair["status"]["message"].as_str().unwrap(), "add Reboot to the chart value agent.allowRepair");
}

#[test]
fn a_dead_node_is_handed_to_a_remediator() {
    let cluster = Cluster::new();
    cluster.add_node("n");
    cluster.set_condition("n", "Ready", "Unknown");
    apply(&cluster, "dead-node-remediator.yaml", |text| at_once(&text));
    let _controller = start(&cluster);
    wait_for_repair_message(&cluster, "n", "does not serve SelfNodeRemediationTemplate");
}

#[test]
fn only_karpenters_dead_nodes_are_deleted() {
    let cluster = Cluster::new();
    let metadata = json!({"labels": {"karpenter.sh/nodepool": "a"}, "finalizers": ["karpenter.sh/termination"]});
    cluster.add_node_with("provisioned", json!({"metadata": metadata}));
    cluster.add_node("fixed");
    for node in ["fixed", "provisioned"] {
        cluster.set_condition(node, "Ready", "Unknown");
    }
    apply(&cluster, "dead-node-karpenter.yaml", |text| at_once(&text));
    let _controller = start(&cluster);
    let repair = wait_for_attempts(&cluster, "provisioned", &["deleteNode Completed"]);
    assert!(repair_state(&repair).starts_with("Running/") && repairs_of(&cluster, "fixed").is_empty());
    assert!(cluster.node("provisioned")["metadata"]["deletionTimestamp"].is_string());
    cluster.patch_node("provisioned", &json!({"metadata": {"finalizers": null}}));
}
