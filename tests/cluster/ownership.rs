//! Several parties that want one condition.

use serde_json::json;

use crate::conditions::{HEALTHY, UNHEALTHY, healthy_node};
use support::cluster::Cluster;
use support::process::Machine;
use support::{assert_contains, flag_policy, flag_probe, state_of, wait_eq, wait_until};

#[test]
fn the_incumbent_policy_keeps_a_type_and_the_other_reports_conflict() {
    let cluster = Cluster::new();
    let (machine, _agent) = healthy_node(&cluster, json!({}));
    let _controller = cluster.controller();
    machine.write("rival", "");
    let history = cluster.record();
    cluster.apply(&flag_policy("a-rival", "C", json!({"probes": [flag_probe("flag", "rival")]})));
    let ready = cluster.wait_for_policy_state("a-rival", "Ready", "False/Conflict");
    assert_contains(ready["message"].as_str().unwrap(), "on node n, C belongs to policy p");
    cluster.wait_for_heartbeats("n", "C", 2);
    assert_eq!(history.states(&cluster, "n", "C"), [HEALTHY]);
    cluster.delete_policy("p");
    cluster.wait_for_policy_state("a-rival", "Healthy", "False/NodesUnhealthy");
    assert_eq!(history.states(&cluster, "n", "C"), [HEALTHY, UNHEALTHY]);
}

#[test]
fn another_tools_condition_is_left_alone_until_it_is_adopted() {
    let (cluster, machine) = (Cluster::new(), Machine::new());
    cluster.add_node("n");
    cluster.set_condition("n", "C", "False");
    let theirs = cluster.condition("n", "C");
    let conditions = |adopt| {
        let condition = |type_| json!({"type": type_, "trueWhen": "Failing", "probes": ["flag"], "adopt": adopt});
        json!({"conditions": [condition("C"), condition("Beside")]})
    };
    cluster.apply(&flag_policy("p", "C", conditions(false)));
    let (_agent, _controller) = (cluster.agent("n", &machine), cluster.controller());
    let ready = cluster.wait_for_policy_state("p", "Ready", "False/Conflict");
    assert_contains(ready["message"].as_str().unwrap(), "set adopt: true");
    cluster.wait_for_heartbeats("n", "Beside", 2);
    assert_eq!(cluster.condition("n", "C"), theirs);

    cluster.apply(&flag_policy("p", "C", conditions(true)));
    assert_eq!(cluster.wait_for_state("n", "C", HEALTHY)["lastTransitionTime"], theirs["lastTransitionTime"]);
    cluster.wait_for_policy_state("p", "Healthy", "True/NodesHealthy");
}

#[test]
fn an_edited_or_deleted_condition_or_record_is_restored_without_a_heartbeat() {
    let cluster = Cluster::new();
    let (_machine, _agent) = healthy_node(&cluster, json!({"heartbeatSeconds": 86400, "staleAfterSeconds": null}));
    let look = || {
        let (node, found) = (cluster.node("n"), cluster.condition("n", "C"));
        (state_of(&found), found["lastTransitionTime"].clone(), node["metadata"]["annotations"].clone())
    };
    let original = look();
    for edit in [
        json!({"status": {"conditions": [{"type": "C", "status": "True", "lastTransitionTime": "2001-01-01T00:00:00Z"}]}}),
        json!({"status": {"conditions": [{"type": "C", "$patch": "delete"}]}}),
        json!({"metadata": {"annotations": {"nodepulse.io/conditions": "{damaged"}}}),
    ] {
        cluster.patch_node("n", &edit);
        wait_eq(look, original.clone());
    }
}

#[test]
fn a_writer_that_fights_back_does_not_set_the_agents_pace() {
    let cluster = Cluster::new();
    let (_machine, agent) = healthy_node(&cluster, json!({"heartbeatSeconds": 86400, "staleAfterSeconds": null}));
    let writes = || {
        cluster
            .audited("patch", &["nodepulse-agent"])
            .into_iter()
            .filter(|write| write["responseStatus"]["code"] == 200)
    };
    let before = writes().count();
    wait_until(|| {
        cluster.set_condition("n", "C", "True");
        writes().count() >= before + 3
    });
    drop(agent);
    let time = |write: serde_json::Value| write["requestReceivedTimestamp"].as_str().unwrap().parse().unwrap();
    let times: Vec<chrono::DateTime<chrono::Utc>> = writes().skip(before).map(time).collect();
    assert!((times[2] - times[0]).num_milliseconds() >= 3000, "{times:?}");
}
