//! Nodes, their agents and their annotations fail.

use serde_json::json;

use crate::checker::{ACTIONS, CONDITIONS, is_tainted};
use crate::rig::{HEALTHY, Member, Rig, STALE, libfaketime};
use support::cluster::{Cluster, agent_command};
use support::logs::append;
use support::prerequisites::can_unshare;
use support::process::{Machine, Process, unshared};
use support::{policy, wait_until};

#[test]
fn clocks_that_are_hours_off_neither_cause_a_mark_nor_hide_a_death() {
    if libfaketime().is_none() {
        return;
    }
    let cluster = Cluster::new();
    let mut rig = Rig::start(&cluster, &cluster.client, &[-5 * 3600, 5 * 3600]).with_policy();
    rig.wait_for_runs(0, 8);
    assert_eq!([rig.states(0), rig.states(1)], [[HEALTHY], [HEALTHY]]);
    rig.agents.iter_mut().for_each(|agent| agent.process.kill());
    _ = ["n0", "n1"].map(|node| cluster.wait_for_state(node, "C", STALE));
    rig.agents.iter_mut().for_each(Member::restart);
    rig.check();
}

#[test]
fn a_node_that_reboots_or_is_made_again_keeps_no_verdict() {
    let cluster = Cluster::new();
    let mut rig = Rig::new(&cluster, 3);
    rig.toggle(1);
    rig.settle();
    rig.agents.iter_mut().take(2).for_each(|agent| agent.process.kill());
    rig.boot(0);
    rig.copy(1);
    rig.delete(2);
    rig.register(2);
    _ = ["n0", "n1"].map(|node| cluster.wait_for_state(node, "C", "Unknown/Pending"));
    wait_until(|| !is_tainted(&cluster.node("n1")));
    rig.agents.iter_mut().take(2).for_each(Member::restart);
    rig.check();
}

#[test]
fn a_lagging_watch_that_replays_an_earlier_node_does_not_upset_the_present_one() {
    let cluster = Cluster::new();
    let mut rig = Rig::new(&cluster, 1);
    rig.agents[0].proxy.hold_watches("/nodes");
    rig.delete(0);
    rig.register(0);
    rig.settle();
    rig.toggle(0);
    rig.settle();
    rig.agents[0].proxy.mend();
    cluster.wait_for_heartbeats("n0", "C", 2);
    rig.check();
    assert!(!rig.agents[0].process.log().contains("the Node does not exist"));
}

#[test]
fn records_that_are_damaged_or_forged_while_nothing_runs_cost_nobody_anything() {
    let cluster = Cluster::new();
    let mut rig = Rig::new(&cluster, 2);
    rig.toggle(0);
    rig.settle();
    rig.agents.iter_mut().chain(&mut rig.controllers).for_each(|member| member.process.kill());
    rig.patch(0, &json!({"metadata": {"annotations": {CONDITIONS: "{\"version\":", ACTIONS: "\u{1b}[2J"}}}));
    let claim = |type_| json!({"uid": "", "generation": 1, "types": [type_, "Foreign"]});
    let uid = cluster.node("n1")["metadata"]["uid"].take();
    let forged =
        json!({"version": 1, "nodeUID": uid, "bootID": "", "policies": {"p": claim("C"), "ghost": claim("Ready")}});
    rig.patch(1, &json!({"metadata": {"annotations": {CONDITIONS: forged.to_string()}}}));
    rig.controllers.iter_mut().for_each(Member::restart);
    wait_until(|| !cluster.node("n1")["metadata"]["annotations"][CONDITIONS].as_str().unwrap().contains("ghost"));
    rig.agents.iter_mut().for_each(Member::restart);
    rig.settle();
    // The taint is still known to be ours, and so it goes.
    rig.toggle(0);
    rig.check();
}

#[test]
fn a_latch_outlasts_a_restart_although_the_state_folder_is_full_or_read_only() {
    if !can_unshare() {
        return;
    }
    let cluster = Cluster::new();
    let probe = json!({"name": "log", "log": {"source": "File", "path": "/log", "pattern": "fault"}});
    let condition = json!({"type": "C", "trueWhen": "Failing", "probes": ["log"]});
    cluster.apply(&policy("p", json!({"heartbeatSeconds": 1, "probes": [probe], "conditions": [condition]})));
    for (node, mount) in [
        ("full", r#"mount -t tmpfs -o size=4k none "$0"; head -c 4096 /dev/zero >"$0/filler""#),
        ("read-only", r#"mount -t tmpfs -o ro none "$0""#),
    ] {
        let machine = Machine::new();
        std::fs::create_dir(machine.state_dir()).unwrap();
        machine.write("log", "");
        cluster.add_node(node);
        let agent = agent_command(&cluster.kubeconfig(), node, &machine);
        let start = || {
            let mut command = unshared("sh");
            command.args(["-ec", &format!(r#"{mount}; exec "$@""#)]).arg(machine.state_dir());
            Process::start(
                command.arg(agent.get_program()).args(agent.get_args()).env("KUBECONFIG", cluster.kubeconfig()),
            )
        };
        let mut first = start();
        cluster.wait_for_state(node, "C", HEALTHY);
        append(&machine, "log", "a fault\n");
        let latched = cluster.wait_for_state(node, "C", "True/LogFailed");
        first.wait_for_log("cannot write the state file");
        first.kill();
        machine.write("log", "");
        let second = start();
        wait_until(|| second.metric("probe_runs_total") >= 1.0);
        cluster.wait_for_heartbeats(node, "C", 2);
        let found = cluster.condition(node, "C");
        assert!(
            ["status", "message", "lastTransitionTime"].iter().all(|field| found[field] == latched[field]),
            "{found}"
        );
        cluster.patch_node(node, &json!({"metadata": {"annotations": {"nodepulse.io/ack": "1"}}}));
        cluster.wait_for_state(node, "C", HEALTHY);
    }
}
