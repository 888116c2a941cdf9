//! How the agent keeps a condition.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use support::cluster::{Cluster, NODES, agent_command};
use support::process::{Machine, Process};
use support::proxy::{Fault, Proxy};
use support::{
    assert_contains, condition_of, flag_policy, flag_probe, http, items, merged, state_of, wait_eq, wait_for,
    wait_until,
};

pub const HEALTHY: &str = "False/ProbesPassing";
pub const UNHEALTHY: &str = "True/FlagFailed";

/// The node `n` with a running agent, and the policy `p`, whose condition `C` is healthy.
pub fn healthy_node(cluster: &Cluster, fields: Value) -> (Machine, Process) {
    let machine = Machine::new();
    cluster.add_node("n");
    cluster.apply(&flag_policy("p", "C", fields));
    let agent = cluster.agent("n", &machine);
    cluster.wait_for_state("n", "C", HEALTHY);
    (machine, agent)
}

fn with_probe(fields: Value) -> Value {
    json!({"probes": [merged(flag_probe("flag", "C"), fields)]})
}

#[test]
fn a_condition_heartbeats_flips_and_shows_in_kubectl() {
    let cluster = Cluster::new();
    let (machine, _agent) = healthy_node(&cluster, json!({}));
    let _controller = cluster.controller();
    let row = |wide: &[&str]| {
        let table = cluster.kubectl(&[&["get", "ncp"], wide].concat(), "").succeeded();
        table.split_whitespace().collect::<Vec<_>>().join(" ")
    };
    cluster.kubectl(&["wait", "--for=condition=Healthy", "ncp/p", "--timeout=90s"], "").succeeded();
    assert_contains(row(&[]), "NAME NODES HEALTHY UNHEALTHY UNKNOWN ACTED READY AGE p 1 1 0 0 0 True");
    assert_contains(row(&["-o", "wide"]), "evaluated on 1 of 1 node");

    let first = cluster.condition("n", "C");
    cluster.wait_for_heartbeats("n", "C", 2);
    assert_eq!(cluster.condition("n", "C")["lastTransitionTime"], first["lastTransitionTime"]);

    machine.write("C", "");
    let broken = cluster.wait_for_state("n", "C", UNHEALTHY);
    assert_ne!(broken["lastTransitionTime"], first["lastTransitionTime"]);
    assert_contains(broken["message"].as_str().unwrap(), "flag: /C exists");
    cluster.kubectl(&["wait", "--for=condition=Healthy=False", "ncp/p", "--timeout=90s"], "").succeeded();
    assert_contains(row(&[]), "p 1 0 1 0 0 True");
    let status = cluster.policy("p")["status"].take();
    assert_eq!(
        status["nodeConditions"],
        json!([{"type": "C", "healthy": 0, "unhealthy": 1, "unknown": 0, "silenced": 0}])
    );
    let problem = &status["problems"][0];
    assert_eq!([&problem["nodeName"], &problem["state"], &problem["reason"]], ["n", "Unhealthy", "FlagFailed"]);

    machine.remove("C");
    cluster.wait_for_state("n", "C", HEALTHY);
    let events =
        || cluster.kubectl(&["describe", "node", "n"], "").succeeded().split("Events:").nth(1).unwrap().to_owned();
    let events = wait_for(events, |events| {
        events.split("C is now True").nth(1).is_some_and(|rest| rest.contains("C is now False"))
    });
    assert_contains(events, "Warning  FlagFailed");
}

#[test]
fn ten_policies_cost_one_write_per_heartbeat_and_a_steady_fleet_no_status_write() {
    let cluster = Cluster::new();
    let (names, machines) = (["a", "b", "c"], [(); 3].map(|()| Machine::new()));
    for index in 0..10 {
        cluster.apply(&flag_policy(&format!("p{index}"), &format!("C{index}"), json!({"heartbeatSeconds": 2 + index})));
    }
    let start = |(name, machine): (&&str, &Machine)| (cluster.add_node(name), cluster.agent(name, machine));
    let (_agents, _controller): (Vec<_>, _) = (names.iter().zip(&machines).map(start).collect(), cluster.controller());
    for index in 0..10 {
        cluster.wait_for_policy_state(&format!("p{index}"), "Healthy", "True/NodesHealthy");
    }
    cluster.wait_for_heartbeats("a", "C0", 1);
    let status_writes = || cluster.audited("patch", &["nodeconditionpolicies/", "/status"]).len();
    let node_writes = || cluster.audited("patch", &["/nodes/a/status"]);
    let (history, status_writes_before, node_writes_before) = (cluster.record(), status_writes(), node_writes().len());
    cluster.wait_for_heartbeats("a", "C9", 5);

    // Writes are two seconds apart, so by the server's own clock no more than this many fit.
    let writes = node_writes().split_off(node_writes_before);
    let received = |write: &Value| {
        write["requestReceivedTimestamp"].as_str().unwrap().parse::<chrono::DateTime<chrono::Utc>>().unwrap()
    };
    let span = received(writes.last().unwrap()) - received(&writes[0]);
    assert!(
        writes.len() >= 4 && i64::try_from(writes.len()).unwrap() <= span.num_seconds() / 2 + 2,
        "{} in {span}",
        writes.len()
    );
    let beats = history.changes(&cluster, "a", |node| {
        let ours = items(&node["status"]["conditions"]).iter().filter(|found| found["type"] != "Ready");
        ours.map(|found| found["lastHeartbeatTime"].to_string()).collect::<BTreeSet<_>>()
    });
    assert!(beats.iter().all(|times| times.len() == 1), "each write carries all ten: {beats:?}");
    assert!(status_writes_before >= 10);
    assert_eq!(status_writes(), status_writes_before);
    assert!(cluster.audited("patch", &["/nodes/", "nodepulse-controller"]).is_empty());
}

#[test]
fn the_agent_watches_only_its_own_node_and_waits_for_it() {
    let (cluster, machine) = (Cluster::new(), Machine::new());
    let proxy = Proxy::start(&cluster);
    let other = cluster.add_node("other");
    cluster.apply(&flag_policy("p", "C", json!({})));
    let agent = Process::start(&mut agent_command(proxy.kubeconfig(), "n", &machine));
    agent.wait_for_log("the Node does not exist");
    cluster.add_node("n");
    cluster.wait_for_state("n", "C", HEALTHY);
    assert_eq!(cluster.node("other"), other);
    for request in proxy.requests("") {
        let allowed = ["metadata.name%3Dn", "/nodes/n/status?", "/nodes/n?", "nodeconditionpolicies?", "/events"];
        assert!(allowed.iter().any(|part| request.contains(part)), "{request}");
    }
}

#[test]
fn a_killed_agent_comes_back_without_a_blip() {
    let cluster = Cluster::new();
    let (machine, mut agent) = healthy_node(&cluster, with_probe(json!({"failureThreshold": 3})));
    let _controller = cluster.controller();
    machine.write("C", "");
    let before = cluster.wait_for_state("n", "C", UNHEALTHY);
    let history = cluster.record();
    agent.kill();
    let agent = cluster.agent("n", &machine);
    wait_until(|| agent.metric("probe_runs_total") >= 4.0);
    cluster.wait_for_heartbeats("n", "C", 1);
    assert_eq!(history.states(&cluster, "n", "C"), [UNHEALTHY]);
    assert_eq!(history.transitions(&cluster, "n", "C"), [before["lastTransitionTime"].clone()]);
}

#[test]
fn two_failures_of_three_change_nothing() {
    let (cluster, requests) = (Cluster::new(), Arc::new(AtomicUsize::new(0)));
    let counted = Arc::clone(&requests);
    let port = http::serve(move |_| {
        let passes = matches!(counted.fetch_add(1, Ordering::SeqCst), 0 | 3 | 6);
        http::response(if passes { 200 } else { 500 }, "", "")
    });
    let probe = json!({"file": null, "expect": null, "httpGet": {"port": port}, "failureThreshold": 3});
    let (_machine, _agent) = healthy_node(&cluster, with_probe(probe));
    // The first three failures in a row are requests 8 to 10.
    cluster.wait_for_state("n", "C", UNHEALTHY);
    assert!(requests.load(Ordering::SeqCst) >= 10);
    let warnings = || cluster.events("n").iter().filter(|event| event.starts_with("Warning")).count();
    wait_eq(warnings, 1);
}

#[test]
fn a_change_does_not_wait_for_the_heartbeat_and_a_new_number_does() {
    let cluster = Cluster::new();
    let message = json!({"expect": "!self.exists", "messageExpression": "'level ' + string(self.number)"});
    let slow = merged(with_probe(message), json!({"heartbeatSeconds": 86400, "staleAfterSeconds": null}));
    let (machine, agent) = healthy_node(&cluster, slow);
    machine.write("C", "1");
    assert_eq!(cluster.wait_for_state("n", "C", UNHEALTHY)["message"], "flag: level 1");
    machine.write("C", "2");
    let runs = agent.metric("probe_runs_total");
    wait_until(|| agent.metric("probe_runs_total") >= runs + 3.0);
    let now = cluster.condition("n", "C");
    assert!(now["message"] == "flag: level 1" || now["lastHeartbeatTime"] != now["lastTransitionTime"], "{now}");
}

#[test]
fn an_edit_takes_effect_and_keeps_the_status_until_there_is_a_verdict() {
    let cluster = Cluster::new();
    let (machine, agent) = healthy_node(&cluster, json!({}));
    let _controller = cluster.controller();
    machine.write("other", "");
    let history = cluster.record();
    // The delay is for a node that is starting, and would let the condition go stale.
    let edit = |threshold| {
        with_probe(json!({"file": {"path": "/other"}, "failureThreshold": threshold, "initialDelaySeconds": 3600}))
    };
    cluster.apply(&flag_policy("p", "C", edit(1000)));
    cluster.wait_for_policy_state("p", "Healthy", "Unknown/Updating");
    wait_until(|| agent.metric(r#"probe_runs_total{policy="p",probe="flag",result="fail"}"#) >= 2.0);
    cluster.apply(&flag_policy("p", "C", edit(1)));
    cluster.wait_for_state("n", "C", UNHEALTHY);
    assert_eq!(history.states(&cluster, "n", "C"), [HEALTHY, UNHEALTHY]);
    wait_eq(|| cluster.policy("p")["status"]["nodes"]["upToDate"].take(), 1);
}

#[test]
fn a_new_policy_is_pending_for_its_initial_delay() {
    let (cluster, machine) = (Cluster::new(), Machine::new());
    cluster.add_node("n");
    cluster.apply(&flag_policy("p", "C", with_probe(json!({"initialDelaySeconds": 3600}))));
    let agent = cluster.agent("n", &machine);
    cluster.wait_for_state("n", "C", "Unknown/Pending");
    cluster.wait_for_heartbeats("n", "C", 2);
    assert!(agent.metric("probe_runs_total") < 1.0);
}

#[test]
fn after_a_reboot_nothing_is_healthy_or_unhealthy_until_it_has_passed() {
    let cluster = Cluster::new();
    let (machine, mut agent) = healthy_node(&cluster, json!({"startupGraceSeconds": 600}));
    agent.kill();
    machine.write("proc/sys/kernel/random/boot_id", "another-boot\n");
    machine.write("proc/uptime", "5.00 9.00\n");
    machine.write("C", "");
    let history = cluster.record();
    let agent = cluster.agent("n", &machine);
    cluster.wait_for_state("n", "C", "Unknown/Pending");
    wait_until(|| agent.metric("probe_runs_total") >= 3.0);
    machine.remove("C");
    cluster.wait_for_state("n", "C", HEALTHY);
    machine.write("C", "");
    cluster.wait_for_state("n", "C", UNHEALTHY);
    assert_eq!(history.states(&cluster, "n", "C"), [HEALTHY, "Unknown/Pending", HEALTHY, UNHEALTHY]);
}

#[test]
fn a_node_made_again_from_a_copy_inherits_nothing() {
    let cluster = Cluster::new();
    let (machine, _agent) = healthy_node(&cluster, with_probe(json!({"failureThreshold": 3})));
    machine.write("C", "");
    let before = cluster.wait_for_state("n", "C", UNHEALTHY);
    let copy = merged(cluster.node("n"), json!({"metadata": {"uid": null, "resourceVersion": null}}));
    cluster.delete(&format!("{NODES}/n"));
    let uid = cluster.create(NODES, &copy)["metadata"]["uid"].take();
    let node = wait_for(
        || cluster.node("n"),
        |node| {
            node["metadata"]["annotations"]["nodepulse.io/conditions"].as_str().unwrap().contains(uid.as_str().unwrap())
                && state_of(&condition_of(node, "C")) == UNHEALTHY
        },
    );
    assert_ne!(condition_of(&node, "C")["lastTransitionTime"], before["lastTransitionTime"]);
}

#[test]
fn probes_run_through_an_outage_and_the_newest_state_is_written_after() {
    let (cluster, machine) = (Cluster::new(), Machine::new());
    let proxy = Proxy::start(&cluster);
    cluster.add_node("n");
    cluster.apply(&flag_policy("p", "C", json!({})));
    let agent = Process::start(&mut agent_command(proxy.kubeconfig(), "n", &machine));
    cluster.wait_for_state("n", "C", HEALTHY);
    let history = cluster.record();
    proxy.go_down();
    machine.write("C", "");
    wait_until(|| agent.metric(r#"probe_runs_total{policy="p",probe="flag",result="fail"}"#) >= 2.0);
    assert_eq!(agent.get("/healthz").0, 200);
    assert_eq!(state_of(&cluster.condition("n", "C")), HEALTHY);
    // The first write after the outage goes through, but its answer is lost.
    let mut writes = 0;
    proxy.set_rule(move |request| {
        writes += usize::from(request.starts_with("PATCH"));
        if request.starts_with("PATCH") && writes == 1 { Fault::DropAfter } else { Fault::None }
    });
    cluster.wait_for_state("n", "C", UNHEALTHY);
    cluster.wait_for_heartbeats("n", "C", 2);
    assert_eq!(history.states(&cluster, "n", "C"), [HEALTHY, UNHEALTHY]);
    assert_eq!(history.transitions(&cluster, "n", "C").len(), 2);
}

#[test]
fn a_second_agent_waits_for_the_first() {
    let cluster = Cluster::new();
    let (machine, mut first) = healthy_node(&cluster, json!({}));
    let second = cluster.agent("n", &machine);
    second.wait_for_log("another agent runs on this node");
    cluster.wait_for_heartbeats("n", "C", 2);
    assert!(second.metric("node_writes_total") + second.metric("probe_runs_total") < 1.0);
    assert_eq!((second.get("/healthz").0, second.get("/readyz").0), (200, 503));
    assert!(first.terminate().success());
    wait_until(|| second.metric("node_writes_total") >= 1.0);
}

#[test]
fn a_dry_run_writes_nothing() {
    let (cluster, machine) = (Cluster::new(), Machine::new());
    machine.write("C", "");
    let node = cluster.add_node("n");
    cluster.apply(&flag_policy("p", "C", json!({})));
    let agent = Process::start(agent_command(&cluster.kubeconfig(), "n", &machine).arg("--dry-run"));
    let controller = Process::start(support::cluster::controller_command(&cluster.kubeconfig()).arg("--dry-run"));
    wait_until(|| agent.metric(r#"node_writes_total{outcome="dry_run"}"#) >= 2.0);
    assert_contains(agent.log(), r#""reason":"FlagFailed""#);
    controller.wait_for_log("would patch the status");
    assert_eq!(cluster.node("n"), node);
    assert_eq!((&cluster.policy("p")["status"], cluster.events("n").len()), (&json!({"observedGeneration": 0}), 0));
    assert!(cluster.list(support::cluster::LEASES).is_empty());
}
