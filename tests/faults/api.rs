//! The API server, and the way to it, fail.

use std::time::Instant;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::checker::{STALE_AFTER, is_tainted};
use crate::rig::{HEALTHY, Rig, STALE, UNHEALTHY, the_policy};
use support::cluster::{self, Cluster, NODES, agent_command, controller_command};
use support::control_plane::kubeconfig;
use support::process::{Machine, Process};
use support::relay::Relay;
use support::{flag_policy, repository, state_of, wait_eq, wait_until};

#[test]
fn a_server_that_stops_for_longer_than_the_stale_time_causes_no_marks_and_no_stampede() {
    let cluster = Cluster::new();
    // The history is taken from the first server, which stays up.
    let (mut server, way) = cluster.plane().second_server();
    let mut rig = Rig::start(&cluster, &cluster::client(&way), &[0; 3]).with_policy();
    server.kill();
    let (stopped, requests) = (Instant::now(), rig.agents[1].proxy.requests("").len());
    rig.toggle(0);
    rig.wait_for_runs(0, u32::try_from(STALE_AFTER * 2).unwrap());
    let heartbeats = |rig: &Rig| rig.history.changes(&cluster, "n0", |node| support::condition_of(node, "C"));
    let before = heartbeats(&rig).len();
    let _server = cluster.plane().second_server();
    wait_until(|| cluster::RUNTIME.block_on(cluster::client(&way).apiserver_version()).is_ok());
    // By the agent's own clock, of one run a second: the longest backoff twice over, as a new server refuses at first.
    rig.wait_for_runs(0, 12);
    assert_eq!(state_of(&cluster.condition("n0", "C")), UNHEALTHY, "the agent is slow to recover");
    rig.check();
    assert_ne!(heartbeats(&rig)[before]["status"], "False", "the first write carries the fault");
    assert_eq!([0, 1, 2].map(|node| rig.states(node)), [vec![HEALTHY, UNHEALTHY], vec![HEALTHY], vec![HEALTHY]]);
    // Two watches and a write each back off in 9 steps to one try in 2.5 seconds, and then heartbeats resume.
    let sent = rig.agents[1].proxy.requests("").len() - requests;
    assert!(sent as u64 <= 3 * 9 + 6 + 2 * stopped.elapsed().as_secs(), "{sent} requests in {:?}", stopped.elapsed());
}

#[test]
fn connections_that_go_silent_without_closing_are_replaced() {
    let (cluster, machine) = (Cluster::new(), Machine::new());
    let relay = Relay::start(cluster.plane());
    cluster.add_node("n");
    cluster.apply(&flag_policy("p", "C", json!({})));
    let _agent = Process::start(&mut agent_command(relay.kubeconfig(), "n", &machine));
    let _controller = Process::start(&mut controller_command(relay.kubeconfig()));
    cluster.wait_for_policy_state("p", "Healthy", "True/NodesHealthy");
    let history = cluster.record();
    relay.silence();
    machine.write("C", "");
    cluster.apply(&flag_policy("new", "New", json!({})));
    cluster.wait_for_policy_state("p", "Healthy", "False/NodesUnhealthy");
    cluster.wait_for_policy_state("new", "Healthy", "True/NodesHealthy");
    assert_eq!(history.states(&cluster, "n", "C"), [HEALTHY, UNHEALTHY]);
}

#[test]
fn an_expired_watch_is_listed_again_with_what_it_missed() {
    let cluster = Cluster::new();
    let mut rig = Rig::new(&cluster, 2);
    rig.members().for_each(|member| member.proxy.hold_watches("watch"));
    rig.toggle(0);
    cluster.wait_for_state("n0", "C", UNHEALTHY);
    rig.delete(1);
    cluster.apply(&flag_policy("new", "New", json!({})));
    rig.members().for_each(|member| member.proxy.expire_watches());
    cluster.wait_for_state("n0", "New", HEALTHY);
    wait_until(|| is_tainted(&cluster.node("n0")) && cluster.policy("p")["status"]["nodes"]["matched"] == 1);
    assert!(rig.members().all(|member| member.process.metric("watch_errors_total") < 1.0));
    rig.members().for_each(|member| member.proxy.mend());
    cluster.delete_policy("new");
    cluster.wait_for_state("n0", "New", "none");
    // The other policy's condition is no business of the checker's.
    assert_eq!(rig.states(0), [HEALTHY, UNHEALTHY]);
}

#[test]
fn rights_that_are_taken_away_and_a_token_that_is_replaced_are_picked_up_again() {
    let (cluster, machine) = (Cluster::disposable(), Machine::new());
    let kubectl = |line: &str| cluster.kubectl(&line.split(' ').collect::<Vec<_>>(), "").succeeded();
    let grant = || kubectl("create clusterrolebinding ours --clusterrole cluster-admin --serviceaccount default:ours");
    let issue = |secret: &str| {
        kubectl(&format!("create secret generic {secret}"));
        machine.write(
            "token",
            kubectl(&format!("create token ours --bound-object-kind Secret --bound-object-name {secret}")).trim(),
        );
    };
    kubectl("create serviceaccount ours");
    grant();
    issue("first");
    let mut config: Value = kubeconfig(&format!("https://{}", cluster.plane().address()), "").parse().unwrap();
    config["users"][0]["user"] = json!({"tokenFile": machine.path("token")});
    machine.write("kubeconfig", config.to_string());
    cluster.add_node("n");
    cluster.apply(&flag_policy("p", "C", json!({})));
    let agent = Process::start(&mut agent_command(&machine.path("kubeconfig"), "n", &machine));
    let controller = Process::start(&mut controller_command(&machine.path("kubeconfig")));
    cluster.wait_for_policy_state("p", "Healthy", "True/NodesHealthy");
    let history = cluster.record();

    kubectl("delete clusterrolebinding ours");
    _ = [&agent, &controller].map(|process| process.wait_for_log("answered 403"));
    machine.write("C", "");
    grant();
    cluster.wait_for_policy_state("p", "Healthy", "False/NodesUnhealthy");

    kubectl("delete secret first");
    agent.wait_for_log("answered 401");
    issue("second");
    machine.remove("C");
    cluster.wait_for_policy_state("p", "Healthy", "True/NodesHealthy");
    assert_eq!(history.states(&cluster, "n", "C"), [HEALTHY, UNHEALTHY, HEALTHY]);
}

#[test]
fn a_leader_that_is_cut_off_or_paused_writes_nothing_late() {
    let cluster = Cluster::new();
    let mut rig = Rig::new(&cluster, 4);
    let first = rig.leader();
    rig.controllers[first].proxy.go_down();
    rig.toggle(0);
    rig.toggle(1);
    rig.settle();
    rig.controllers[first].proxy.mend();
    // The second leader wakes with a cache in which it leads, and every heartbeat is old.
    rig.controllers[1 - first].process.signal(Signal::STOP);
    (0..4).for_each(|node| rig.toggle(node));
    rig.settle();
    let writes = rig.controllers[1 - first].proxy.requests("PATCH").len();
    rig.controllers[1 - first].process.signal(Signal::CONT);
    wait_until(|| !rig.controllers[1 - first].leads());
    rig.wait_for_runs(0, 2);
    rig.check();
    assert_eq!(rig.controllers[1 - first].proxy.requests("PATCH").len(), writes);
    assert!((0..4).all(|node| !rig.states(node).contains(&STALE.to_owned())));
}

#[test]
fn the_crd_may_come_late_go_unseen_and_come_again() {
    let cluster = Cluster::disposable();
    let delete_crd = || cluster.kubectl(&["delete", "-f", repository("crds").to_str().unwrap()], "").succeeded();
    delete_crd();
    let mut rig = Rig::start(&cluster, &cluster.client, &[0; 2]);
    rig.members().for_each(|member| _ = member.process.wait_for_log("install the CRD"));
    cluster.plane().install_crd();
    rig.toggle(0);
    let mut rig = rig.with_policy();

    // Nobody sees the policy go: all that they find afterwards is that its kind is unknown.
    rig.members().for_each(|member| member.proxy.go_down());
    rig.policy_is_going();
    delete_crd();
    rig.members().for_each(|member| member.proxy.mend());
    let is_bare = |node: &Value| node["metadata"]["annotations"] == json!({"theirs": "1"}) && !is_tainted(node);
    wait_eq(|| cluster.list(NODES).iter().filter(|node| is_bare(node)).count(), 2);
    cluster.plane().install_crd();
    cluster.apply(&the_policy());
    rig.check();
}
