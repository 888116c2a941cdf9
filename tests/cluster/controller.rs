//! Stale marks, leftovers and policy status.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::conditions::{HEALTHY, UNHEALTHY, healthy_node};
use support::cluster::{Cluster, LEASES, NODES, POLICIES, agent_command, controller_command};
use support::process::{Machine, Process};
use support::proxy::{Fault, Proxy};
use support::{assert_contains, condition_of, flag_policy, flag_probe, items, merged, policy, wait_eq, wait_until};

const STALE: &str = "Unknown/HeartbeatStale";
const RECORD: &str = "nodepulse.io/conditions";

fn types(cluster: &Cluster, node: &str) -> Vec<String> {
    let node = cluster.node(node);
    let mut types: Vec<_> =
        items(&node["status"]["conditions"]).iter().map(|found| found["type"].as_str().unwrap().to_owned()).collect();
    types.sort();
    types
}

#[test]
fn a_dead_agents_condition_turns_stale_and_recovers() {
    let cluster = Cluster::new();
    let (machine, mut agent) = healthy_node(&cluster, json!({"staleAfterSeconds": 3}));
    agent.kill();
    let controller = cluster.controller();
    let history = cluster.record();
    let stale = cluster.wait_for_state("n", "C", STALE);
    let heartbeats = history.changes(&cluster, "n", |node| condition_of(node, "C")["lastHeartbeatTime"].take());
    assert_eq!(heartbeats.last(), Some(&stale["lastHeartbeatTime"]));
    assert_ne!(stale["lastTransitionTime"], stale["lastHeartbeatTime"], "the mark is no heartbeat");
    cluster.wait_for_policy_state("p", "Ready", "False/NoAgents");
    wait_eq(|| controller.metric("stale_nodes"), 1.0);
    wait_until(|| {
        cluster.events("n").iter().any(|event| event.starts_with("Warning HeartbeatStale: C is now Unknown"))
    });

    let _agent = cluster.agent("n", &machine);
    cluster.wait_for_state("n", "C", HEALTHY);
    cluster.wait_for_policy_state("p", "Healthy", "True/NodesHealthy");
    assert_eq!(cluster.condition("n", "Ready")["status"], "True");
}

#[test]
fn a_condition_turns_stale_after_the_server_has_forgotten_who_wrote_it() {
    let cluster = Cluster::new();
    let (_machine, mut agent) = healthy_node(&cluster, json!({"staleAfterSeconds": 2}));
    agent.kill();
    let mut managers = 0..;
    wait_until(|| {
        let manager = format!("m{}", managers.next().unwrap());
        let patch = json!({"metadata": {"labels": {&manager: ""}}});
        let node =
            cluster.call("PATCH", &format!("{NODES}/n?fieldManager={manager}"), "application/merge-patch+json", &patch);
        items(&node.unwrap()["metadata"]["managedFields"]).iter().all(|entry| entry["manager"] != "nodepulse-agent")
    });
    let _controller = cluster.controller();
    cluster.wait_for_state("n", "C", STALE);
    cluster.delete_policy("p");
    cluster.wait_for_state("n", "C", "none");
}

#[test]
fn a_paused_agent_replaces_the_mark_only_with_a_fresh_evaluation() {
    let cluster = Cluster::new();
    let probe = merged(flag_probe("flag", "C"), json!({"timeoutSeconds": 2}));
    let (machine, agent) = healthy_node(&cluster, json!({"staleAfterSeconds": 6, "probes": [probe]}));
    agent.signal(Signal::STOP);
    let _controller = cluster.controller();
    cluster.wait_for_state("n", "C", STALE);
    machine.write("C", "");
    let history = cluster.record();
    agent.signal(Signal::CONT);
    cluster.wait_for_state("n", "C", UNHEALTHY);
    assert_eq!(history.states(&cluster, "n", "C")[..2], [STALE, UNHEALTHY]);
}

#[test]
fn an_outage_longer_than_the_stale_time_marks_nothing() {
    let (cluster, machine) = (Cluster::new(), Machine::new());
    let proxy = Proxy::start(&cluster);
    cluster.add_node("n");
    cluster.apply(&flag_policy("p", "C", json!({"staleAfterSeconds": 6})));
    let _controller = Process::start(&mut controller_command(proxy.kubeconfig()));
    let agent = Process::start(&mut agent_command(proxy.kubeconfig(), "n", &machine));
    cluster.wait_for_policy_state("p", "Healthy", "True/NodesHealthy");
    let history = cluster.record();
    proxy.go_down();
    let runs = agent.metric("probe_runs_total");
    wait_until(|| agent.metric("probe_runs_total") >= runs + 8.0);
    // The controller is back first.
    proxy.set_rule(|request| if request.contains("nodepulse-agent") { Fault::Drop } else { Fault::None });
    cluster.wait_for_renewals(3);
    proxy.mend();
    cluster.wait_for_heartbeats("n", "C", 2);
    assert_eq!(history.states(&cluster, "n", "C"), [HEALTHY]);
}

#[test]
fn a_lagging_controller_neither_marks_a_live_condition_nor_removes_a_new_one() {
    let cluster = Cluster::new();
    let proxy = Proxy::start(&cluster);
    let (_machine, _agent) = healthy_node(&cluster, json!({"staleAfterSeconds": 6}));
    let controller = Process::start(&mut controller_command(proxy.kubeconfig()));
    cluster.wait_for_policy_state("p", "Healthy", "True/NodesHealthy");
    let history = cluster.record();

    proxy.hold_watches("/nodes?");
    wait_until(|| controller.metric(r#"node_writes_total{outcome="conflict"}"#) >= 1.0);
    proxy.hold_watches("nodeconditionpolicies");
    cluster.apply(&flag_policy("new", "New", json!({})));
    wait_until(|| proxy.requests(&format!("GET {POLICIES}?&limit=250")).len() >= 2);
    proxy.mend();
    cluster.wait_for_policy_state("new", "Healthy", "True/NodesHealthy");
    assert_eq!(history.states(&cluster, "n", "C"), [HEALTHY]);
    assert!(controller.metric(r#"node_writes_total{outcome="ok"}"#) < 1.0);
}

fn removes_exactly_what_is_no_longer_wanted(agents_stay_up: bool) {
    let cluster = Cluster::new();
    let spec = |types: &[&str]| {
        let conditions: Vec<_> =
            types.iter().map(|type_| json!({"type": type_, "trueWhen": "Failing", "probes": ["flag"]})).collect();
        flag_policy("p", "x", json!({"nodeSelector": {"matchLabels": {"pool": "a"}}, "conditions": conditions}))
    };
    cluster.apply(&spec(&["Kept", "Dropped"]));
    cluster.apply(&flag_policy("q", "Deleted", json!({})));
    let machine = Machine::new();
    cluster.add_node_with("n", json!({"metadata": {"annotations": {"theirs": "1"}}}));
    let before = cluster.set_condition("n", "Foreign", "True");
    let mut agent = cluster.agent("n", &machine);
    wait_eq(|| types(&cluster, "n"), ["Deleted", "Dropped", "Foreign", "Kept", "Ready"]);
    // Only one of the two runs, so each is shown to do it alone.
    let _controller = (!agents_stay_up).then(|| {
        agent.kill();
        cluster.controller()
    });

    cluster.delete_policy("q");
    wait_eq(|| types(&cluster, "n"), ["Dropped", "Foreign", "Kept", "Ready"]);
    cluster.apply(&spec(&["Kept"]));
    wait_eq(|| types(&cluster, "n"), ["Foreign", "Kept", "Ready"]);
    cluster.patch_node("n", &json!({"metadata": {"labels": {"pool": "b"}}}));
    wait_eq(|| types(&cluster, "n"), ["Foreign", "Ready"]);
    let after = cluster.node("n");
    assert_eq!(after["metadata"]["annotations"], json!({"theirs": "1"}));
    for type_ in ["Ready", "Foreign"] {
        assert_eq!(condition_of(&after, type_), condition_of(&before, type_));
    }
}

#[test]
fn the_agent_removes_exactly_what_is_no_longer_wanted() {
    removes_exactly_what_is_no_longer_wanted(true);
}

#[test]
fn the_controller_does_so_when_the_agent_is_gone() {
    removes_exactly_what_is_no_longer_wanted(false);
}

#[test]
fn nothing_is_removed_before_the_policies_are_known() {
    let cluster = Cluster::new();
    let (machine, mut agent) = healthy_node(&cluster, json!({}));
    agent.kill();
    let proxy = Proxy::start(&cluster);
    proxy.set_rule(|request| if request.contains("nodeconditionpolicies") { Fault::Answer(403) } else { Fault::None });
    let agent = Process::start(&mut agent_command(proxy.kubeconfig(), "n", &machine));
    let controller = Process::start(&mut controller_command(proxy.kubeconfig()));
    let history = cluster.record();
    wait_until(|| [&agent, &controller].iter().all(|process| process.metric("watch_errors_total") >= 9.0));
    assert!(cluster.list(LEASES).is_empty(), "a controller that cannot see stood for leader");
    for process in [&agent, &controller] {
        process.wait_for_log("check the credentials and their roles");
        assert_eq!(process.get("/readyz").0, 503);
    }
    proxy.mend();
    cluster.wait_for_heartbeats("n", "C", 1);
    assert_eq!(history.states(&cluster, "n", "C"), [HEALTHY]);
}

#[test]
fn one_nodes_failure_holds_up_no_other() {
    let cluster = Cluster::new();
    let proxy = Proxy::start(&cluster);
    cluster.apply(&flag_policy("p", "C", json!({})));
    for name in ["a", "b", "c"] {
        cluster.add_node(name);
        let machine = Machine::new();
        let _agent = cluster.agent(name, &machine);
        cluster.wait_for_state(name, "C", HEALTHY);
    }
    proxy.set_rule(|request| match request {
        _ if request.starts_with("PATCH /api/v1/nodes/a/") => Fault::Hang,
        _ if request.starts_with("PATCH /api/v1/nodes/b/") => Fault::Answer(500),
        _ => Fault::None,
    });
    cluster.delete_policy("p");
    let _controller = Process::start(&mut controller_command(proxy.kubeconfig()));
    cluster.wait_for_state("c", "C", "none");
    wait_until(|| proxy.requests("PATCH /api/v1/nodes/b/").len() >= 2);
    proxy.mend();
    cluster.wait_for_state("b", "C", "none");
}

#[test]
fn a_policy_that_cannot_be_compiled_or_decoded_says_why_and_disturbs_no_other() {
    let cluster = Cluster::disposable();
    let (_machine, _agent) = healthy_node(&cluster, json!({}));
    let _controller = cluster.controller();
    cluster.apply(&flag_policy("bad", "Bad", json!({})));
    cluster.wait_for_state("n", "Bad", HEALTHY);
    let history = cluster.record();
    let cause = || condition_of(&cluster.policy("bad"), "Ready")["message"].as_str().unwrap_or_default().to_owned();

    let misspelt = merged(flag_probe("flag", "Bad"), json!({"expect": "!self.exits"}));
    cluster.apply(&flag_policy("bad", "Bad", json!({"probes": [misspelt]})));
    cluster.wait_for_policy_state("bad", "Ready", "False/InvalidPolicy");
    assert_eq!(cause(), r#"spec.probes[0].expect: has the unknown field "exits": did you mean "exists"?"#);
    assert_contains(cluster.wait_for_state("n", "Bad", "Unknown/ProbeError")["message"].as_str().unwrap(), "exits");

    let broken = merged(flag_probe("flag", "Bad"), json!({"expect": "self.exists =="}));
    cluster.apply(&flag_policy("bad", "Bad", json!({"probes": [broken]})));
    assert_contains(
        cluster.wait_for_state("n", "Bad", "Unknown/InvalidPolicy")["message"].as_str().unwrap(),
        "not valid CEL",
    );

    // As a CRD from another version would let through.
    let anything = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let loosen = json!([{"op": "replace", "path": "/spec/versions/0/schema/openAPIV3Schema/properties/spec", "value": anything}]);
    cluster
        .kubectl(&["patch", "crd", "nodeconditionpolicies.nodepulse.io", "--type=json", "-p", &loosen.to_string()], "")
        .succeeded();
    let undecodable = policy(
        "bad",
        json!({"probes": "none", "conditions": [{"type": "Ready", "trueWhen": "Failing", "probes": ["x"]}]}),
    );
    wait_until(|| cluster.kubectl(&["replace", "--validate=false", "-f", "-"], undecodable.to_string()).code == 0);
    wait_until(|| cause().contains("spec.probes: must be a list"));
    cluster.wait_for_heartbeats("n", "C", 2);
    cluster.wait_for_policy_state("p", "Healthy", "True/NodesHealthy");

    cluster.apply(&flag_policy("bad", "Bad", json!({})));
    cluster.wait_for_policy_state("bad", "Healthy", "True/NodesHealthy");
    assert!(!history.states(&cluster, "n", "Bad").contains(&"none".to_owned()));
    assert_eq!(history.states(&cluster, "n", "C"), [HEALTHY]);
    assert_eq!(history.states(&cluster, "n", "Ready"), ["True/KubeletReady"]);
}

#[test]
fn a_forged_record_and_an_absurd_condition_harm_nothing() {
    let cluster = Cluster::new();
    cluster.add_node("n");
    cluster.set_condition("n", "Foreign", "banana");
    let absurd = json!({"type": "Absurd", "status": "True", "lastHeartbeatTime": "9999-12-31T23:59:59Z"});
    let before = cluster.patch_node("n", &json!({"status": {"conditions": [absurd]}}));
    let entry = json!({"uid": "", "generation": 1, "types": ["Ready", "Foreign"]});
    let forged =
        json!({"version": 1, "nodeUID": before["metadata"]["uid"], "bootID": "", "policies": {"ghost": entry}});
    cluster.patch_node("n", &json!({"metadata": {"annotations": {RECORD: forged.to_string()}}}));
    let _controller = cluster.controller();
    wait_eq(|| cluster.node("n")["metadata"]["annotations"][RECORD].take(), Value::Null);
    assert_eq!(cluster.node("n")["status"], before["status"]);
}

#[test]
fn the_status_follows_the_fleet() {
    let cluster = Cluster::new();
    let _controller = cluster.controller();
    cluster.apply(&flag_policy("p", "C", json!({"nodeSelector": {"matchLabels": {"pool": "a"}}})));
    cluster.wait_for_policy_state("p", "Healthy", "Unknown/NoNodes");
    for index in 0..25 {
        cluster.add_node(&format!("n{index}"));
    }
    cluster.add_node_with("elsewhere", json!({"metadata": {"labels": {"pool": "b"}}}));
    cluster.wait_for_policy_state("p", "Ready", "False/NoAgents");
    let machine = Machine::new();
    machine.write("C", "");
    let _agent = cluster.agent("n9", &machine);
    cluster.delete(&format!("{NODES}/n0"));
    let counts =
        json!({"matched": 24, "upToDate": 1, "healthy": 0, "unhealthy": 1, "unknown": 23, "silenced": 0, "acted": 0});
    wait_eq(|| cluster.policy("p")["status"]["nodes"].take(), counts);
    let problems = cluster.policy("p")["status"]["problems"].take();
    assert_eq!(
        (items(&problems).len(), &problems[0]["nodeName"], &problems[1]["reason"]),
        (20, &json!("n9"), &json!("NoAgent"))
    );
}
