//! Two policies whose labels select and deselect each other's nodes, so that their actions never come to rest.

use serde_json::{Value, json};

use crate::actions::{TAINT, acting, action, spec, start, tainting, taints};
use support::cluster::{Cluster, NODES};
use support::process::Process;
use support::{assert_contains, condition_of, merged, policy, wait_eq, wait_for, wait_until};

const NODE: &str = "worker-1";

/// The policy `sets-LABEL`, which puts that label on the nodes that `requirement` selects.
fn setting(label: &str, requirement: &Value) -> Value {
    let actions = [action("act", "Ready", json!({"labels": {label: "1"}}))];
    let selector = json!({"nodeSelector": {"matchExpressions": [requirement]}});
    policy(&format!("sets-{label}"), merged(spec(&actions), selector))
}

fn start_loop(cluster: &Cluster) -> Process {
    cluster.add_node(NODE);
    cluster.apply(&setting("y", &json!({"key": "x", "operator": "DoesNotExist"})));
    cluster.apply(&setting("x", &json!({"key": "y", "operator": "Exists"})));
    start(cluster)
}

/// Returns the message of a policy that reports the loop, and the other policy's name.
#[track_caller]
fn wait_for_report(cluster: &Cluster) -> (String, &'static str) {
    let ready = |name| condition_of(&cluster.policy(name), "Ready");
    let reports = |ready: &Value| ready["status"] == "False" && ready["reason"] == "ActionLoop";
    let both = wait_for(
        || [(ready("sets-x"), "sets-y"), (ready("sets-y"), "sets-x")],
        |both| both.iter().any(|(ready, _)| reports(ready)),
    );
    let (ready, other) = both.into_iter().find(|(ready, _)| reports(ready)).unwrap();
    (ready["message"].as_str().unwrap().to_owned(), other)
}

#[test]
fn a_loop_is_damped_and_named_until_an_edit_ends_it() {
    let cluster = Cluster::new();
    let _controller = start_loop(&cluster);
    let writes = || cluster.audited("patch", &[NODES]).len();
    wait_until(|| writes() >= 4);
    cluster.wait_for_renewals(15);
    assert!(writes() < 60, "{} writes", writes());
    let (message, other) = wait_for_report(&cluster);
    assert_contains(&message, NODE);
    assert_contains(&message, other);

    cluster.apply(&setting("y", &json!({"key": "pool", "operator": "Exists"})));
    wait_until(|| ["x", "y"].iter().all(|label| cluster.node(NODE)["metadata"]["labels"][label] == "1"));
    for name in ["sets-x", "sets-y"] {
        cluster.wait_for_policy_state(name, "Ready", "True/Evaluating");
    }
}

#[test]
fn a_third_policy_does_not_wait_for_the_damped_writes() {
    let cluster = Cluster::new();
    cluster.apply(&acting(&[tainting(json!({}))], json!({})));
    let _controller = start_loop(&cluster);
    wait_for_report(&cluster);
    // Ten writes that each waited twice as long as the last would take far longer than a test waits.
    for _ in 0..5 {
        cluster.set_condition(NODE, "C", "True");
        wait_eq(|| taints(&cluster.node(NODE)), [TAINT]);
        cluster.set_condition(NODE, "C", "False");
        wait_until(|| taints(&cluster.node(NODE)).is_empty());
    }
    cluster.wait_for_policy_state("p", "Ready", "True/Evaluating");
}
