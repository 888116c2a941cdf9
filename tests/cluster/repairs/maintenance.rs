//! `pod` steps, `finally`, and the commands `hold`, `release`, `run` and `repairs`. No kubelet runs here, so the test
//! writes a Pod's status. `scripts/e2e` shows the same with real ones.

use serde_json::{Value, json};

use super::{RepairedNode, name_of, nodepulse};
use crate::actions::{is_cordoned, permissive, start};
use crate::drain::{evicted, finish};
use support::cluster::Cluster;
use support::pods::add_pod;
use support::process::Process;
use support::repairs::*;
use support::{assert_contains, items, wait_eq, wait_for, wait_until};

const PODS: &str = "/api/v1/namespaces/steps/pods";

/// The namespace admits only Pods that meet the restricted Pod Security Standard.
fn with_pod_steps(cluster: &Cluster) -> RepairedNode {
    let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
    cluster.create("/api/v1/namespaces", &json!({"metadata": {"name": "steps", "labels": labels}}));
    let machine = booted_machine(cluster, "n", json!({}));
    RepairedNode { agent: repairing_agent(cluster, "n", &machine, "Exec"), controller: controller(cluster), machine }
}

fn controller(cluster: &Cluster) -> Process {
    Process::start(permissive(&cluster.kubeconfig()).args(["--pod-namespace=steps", "--pod-guard-image=nodepulse"]))
}

fn add_template(cluster: &Cluster, name: &str) {
    let confined = json!({
        "runAsNonRoot": true, "allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    });
    let spec = json!({"containers": [{"name": "c", "image": "i", "securityContext": confined}]});
    let template = json!({"metadata": {"name": name}, "template": {"spec": spec}});
    cluster.create("/api/v1/namespaces/steps/podtemplates", &template);
}

fn wait_for_ungated_pod(cluster: &Cluster) -> Value {
    let is_free = |pod: &Value| items(&pod["spec"]["schedulingGates"]).is_empty();
    wait_for(|| cluster.list(PODS), |pods| pods.len() == 1 && is_free(&pods[0])).remove(0)
}

fn set_pod_status(cluster: &Cluster, pod: &Value, phase: &str, state: &Value) {
    let container =
        json!({"name": "c", "image": "i", "imageID": "", "ready": false, "restartCount": 0, "state": state});
    let status = json!({"status": {"phase": phase, "containerStatuses": [container]}});
    cluster.call("PATCH", &format!("{PODS}/{}/status", name_of(pod)), "application/merge-patch+json", &status).unwrap();
}

#[test]
fn a_missing_template_is_named_before_the_drain_and_one_pod_runs_across_a_failover() {
    let cluster = Cluster::disposable();
    let mut node = with_pod_steps(&cluster);
    let steps = [
        json!({"drain": {}}),
        json!({"pod": {"template": "t"}, "required": true}),
        exec_step(&node.machine, "cure", "rm C"),
    ];
    node.fall_sick(&cluster, &steps, json!({}));
    let waiting = wait_for_repair_message(&cluster, "n", "there is no PodTemplate t in the namespace steps");
    assert_eq!((attempts(&waiting).len(), is_cordoned(&cluster.node("n"))), (0, false));

    add_template(&cluster, "t");
    let pod = wait_for_ungated_pod(&cluster);
    assert_eq!(pod["spec"]["containers"][0]["env"][0], json!({"name": "NODE_NAME", "value": "n"}));
    set_pod_status(
        &cluster,
        &pod,
        "Pending",
        &json!({"waiting": {"reason": "ErrImagePull", "message": "no such image"}}),
    );
    wait_for_repair_message(&cluster, "n", "ErrImagePull: no such image");
    node.controller.kill();
    set_pod_status(&cluster, &pod, "Succeeded", &json!({"terminated": {"exitCode": 0, "message": "all set"}}));
    node.controller = controller(&cluster);

    let repair = wait_for_repairs(&cluster, "n", &["Succeeded/Verified"]);
    assert_eq!(attempts(&repair), ["drain Completed", "pod Completed", "exec Completed"]);
    assert_eq!(repair["status"]["attempts"][1]["output"], "exit code 0: all set");
    assert_eq!(wait_for_ungated_pod(&cluster)["metadata"]["uid"], pod["metadata"]["uid"]);
}

#[test]
fn a_test_whose_pod_is_deleted_has_not_failed_and_no_harsher_step_follows() {
    let cluster = Cluster::disposable();
    let node = with_pod_steps(&cluster);
    add_template(&cluster, "t");
    let steps = [exec_step(&node.machine, "cure", "rm C"), exec_step(&node.machine, "harsher", "true")];
    node.fall_sick(&cluster, &steps, json!({"repair": {"verify": [{"pod": {"template": "t"}}]}}));
    cluster.delete(&format!("{PODS}/{}", name_of(&wait_for_ungated_pod(&cluster))));
    wait_for_repairs(&cluster, "n", &["Failed/StepNotPossible"]);
    assert_eq!((steps_run(&node.machine), cluster.list(PODS)), (vec!["cure".to_owned()], Vec::new()));
}

#[test]
fn without_the_namespace_a_pod_step_names_the_chart_value() {
    let cluster = Cluster::new();
    let node = RepairedNode::new(&cluster);
    node.fall_sick(&cluster, &[json!({"pod": {"template": "t"}, "timeoutSeconds": 1})], json!({}));
    let repair = wait_for_repairs(&cluster, "n", &["Failed/StepNotPossible"]);
    assert_contains(repair["status"]["message"].as_str().unwrap(), "controller.podNamespace");
}

#[test]
fn a_missing_program_does_not_fail_a_step_that_exits_with_0_but_passes_no_test() {
    let cluster = Cluster::new();
    let node = RepairedNode::new(&cluster);
    let [cure, test] = ["no-such-tool; rm C", "! no-such-tool"].map(|script| exec_step(&node.machine, "step", script));
    node.fall_sick(&cluster, &[cure], json!({"repair": {"verify": [test]}}));
    assert_eq!(
        attempts(&wait_for_repairs(&cluster, "n", &["Failed/StepNotPossible"])),
        ["exec Completed", "exec Refused"]
    );
}

#[test]
fn finally_runs_before_a_deleted_repair_is_gone_and_its_failure_is_counted() {
    let cluster = Cluster::new();
    let node = RepairedNode::new(&cluster);
    add_pod(&cluster, "workload", "n", json!({}));
    let steps = [json!({"drain": {}}), exec_step(&node.machine, "cure", "rm C")];
    node.fall_sick(&cluster, &steps, json!({"repair": {"finally": [exec_step(&node.machine, "undo", "false")]}}));
    wait_eq(|| evicted(&cluster), ["workload"]);
    cluster.kubectl(&["delete", "nrep", "--field-selector=spec.nodeName=n"], "").succeeded();
    assert_eq!((steps_run(&node.machine), repairs_of(&cluster, "n")), (vec!["undo".to_owned()], Vec::new()));
    wait_until(|| !is_cordoned(&cluster.node("n")));
    wait_eq(|| node.controller.metric("failed_finally_of_deleted_repairs"), 1.0);
}

#[test]
fn a_request_runs_once_and_the_history_says_where_the_whole_output_is() {
    let cluster = Cluster::new();
    let node = RepairedNode::new(&cluster);
    let mut policy = repairing_policy(&[exec_step(&node.machine, "say", "seq 300000")], json!({}), json!({}));
    policy["spec"]["actions"][0].as_object_mut().unwrap().remove("when");
    cluster.apply(&policy);
    cluster.wait_for_state("n", "C", "False/ProbesPassing");
    assert_contains(nodepulse(&cluster, &["run", "p/fixx", "n"]).stderr, "p/fix");
    assert_contains(nodepulse(&cluster, &["run", "p/fix", "-l", "pool=a"]).succeeded(), "node/n p/fix requested");

    let repair = wait_for_repairs(&cluster, "n", &["Succeeded/Verified"]);
    wait_until(|| cluster.node("n")["metadata"]["annotations"]["nodepulse.io/run"].is_null());
    assert_eq!(steps_run(&node.machine), ["say"]);
    let file = repair["status"]["attempts"][0]["outputFile"].as_str().unwrap();
    let output = std::fs::read_to_string(file).unwrap();
    assert!(output.starts_with("1\n2\n") && output.contains("\n150000\n") && output.len() < (1 << 20) + 200);
    assert_contains(nodepulse(&cluster, &["repairs", "--node", "n"]).succeeded(), file);
    let counts: Value = nodepulse(&cluster, &["repairs", "--by", "node", "-o", "json"]).succeeded().parse().unwrap();
    assert_eq!(
        ["key", "faults", "planned"].map(|it| counts["groups"][0][it].clone()),
        [json!("n"), json!(0), json!(1)]
    );
}

#[test]
fn a_hold_drains_with_no_policy_and_outlasts_a_failover_and_a_fault() {
    let cluster = Cluster::new();
    let mut node = RepairedNode::new(&cluster);
    add_pod(&cluster, "workload", "n", json!({}));
    let hold = |flag| nodepulse(&cluster, &["hold", "n", "--reason", "a new DIMM", "--for", "1s", flag]).succeeded();
    hold("--wait=false");
    wait_eq(|| evicted(&cluster), ["workload"]);
    finish(&cluster, "workload");
    assert_contains(hold("--wait"), "node/n drained");

    node.controller.kill();
    node.controller = start(&cluster);
    node.fall_sick(&cluster, &[exec_step(&node.machine, "cure", "rm C")], json!({}));
    wait_eq(|| cluster.condition("n", "C")["status"].clone(), "True");
    wait_eq(|| node.controller.metric("hold_overdue"), 1.0);
    assert_contains(nodepulse(&cluster, &["release", "n"]).stderr, "node n stays held: C is True");
    assert_contains(nodepulse(&cluster, &["status", "--node", "n"]).stdout, "a new DIMM");
    cluster.wait_for_renewals(2);
    assert_eq!((repairs_of(&cluster, "n"), is_cordoned(&cluster.node("n"))), (Vec::new(), true));

    node.machine.remove("C");
    cluster.wait_for_state("n", "C", "False/ProbesPassing");
    assert_eq!(nodepulse(&cluster, &["release", "n"]).succeeded(), "node/n released\n");
    assert!(!is_cordoned(&cluster.node("n")));
}
