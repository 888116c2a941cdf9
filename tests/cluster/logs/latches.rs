//! What a latch outlasts, and what clears it.

use std::fs;

use serde_json::json;

use super::{FAILED, HEALTHY, Scene, log_policy};
use support::cluster::{NODES, agent_command};
use support::logs::{BOOT_ID, append};
use support::process::Process;
use support::{assert_contains, wait_until};

/// With a lookback, a probe that forgot its place would count old lines again.
fn scene() -> Scene {
    Scene::new(json!({"lookbackSeconds": 3600}))
}

fn state_file(scene: &Scene) -> std::path::PathBuf {
    scene.machine.state_dir().join("n.logs.json")
}

#[test]
fn a_latch_outlasts_restarts_edits_and_the_loss_of_its_file() {
    let scene = scene();
    let mut agent = scene.healthy_agent();
    scene.counts_next_as(1);
    let history = scene.cluster.record();
    agent.kill();
    let mut agent = scene.agent();
    scene.counts_next_as(2);
    scene.edit(&log_policy("p", "C", json!({"pattern": "^fault", "lookbackSeconds": 3600})));
    scene.counts_next_as(3);

    agent.terminate();
    scene.machine.remove("/log");
    let agent = scene.agent();
    wait_until(|| agent.metric("probe_runs") > 0.0);
    scene.cluster.wait_for_heartbeats("n", "C", 2);
    scene.counts_next_as(4);
    assert_eq!(history.states(&scene.cluster, "n", "C"), [FAILED]);
    assert_eq!(history.transitions(&scene.cluster, "n", "C").len(), 1);

    scene.cluster.apply(&log_policy("p", "C", json!({"pattern": "(invalid"})));
    scene.reaches("Unknown/InvalidPolicy");
    scene.write("fault meanwhile\n");
    scene.cluster.apply(&log_policy("p", "C", json!({})));
    scene.counts_next_as(6);
}

#[test]
fn a_clearing_line_or_a_new_ack_clears_it_for_good() {
    let scene = Scene::new(json!({"lookbackSeconds": 3600, "clearPattern": "recovered"}));
    let mut agent = scene.healthy_agent();
    scene.counts_next_as(1);
    scene.write("recovered\n");
    scene.reaches(HEALTHY);
    scene.write("fault\nrecovered\n");
    scene.counts_next_as(1);

    scene.ack(Some("first"));
    scene.reaches(HEALTHY);
    agent.terminate();
    let mut agent = scene.agent();
    scene.counts_next_as(1);
    scene.ack(None);
    scene.ack(Some("first"));
    scene.cluster.wait_for_heartbeats("n", "C", 2);
    scene.counts_next_as(2);

    agent.terminate();
    scene.ack(Some("second"));
    let _agent = scene.healthy_agent();
    scene.counts_next_as(1);
}

#[test]
fn a_reboot_or_a_new_node_inherits_no_latch() {
    let scene = scene();
    let mut agent = scene.healthy_agent();
    scene.counts_next_as(1);
    scene.cluster.delete(&format!("{NODES}/n"));
    scene.cluster.add_node("n");
    scene.reaches(HEALTHY);
    scene.counts_next_as(1);

    agent.terminate();
    scene.write(format!(
        "{} fault while shutting down\n",
        (chrono::Utc::now() - chrono::Duration::hours(1)).to_rfc3339()
    ));
    scene.machine.write(BOOT_ID, "another boot\n");
    scene.machine.write("/proc/uptime", "60.00 0.00\n");
    let _agent = scene.healthy_agent();
    scene.counts_next_as(1);
}

#[test]
fn a_damaged_state_file_is_replaced() {
    let scene = scene();
    let mut agent = scene.healthy_agent();
    scene.counts_next_as(1);
    agent.terminate();
    let text = fs::read_to_string(state_file(&scene)).unwrap();
    fs::write(state_file(&scene), &text[..text.len() / 2]).unwrap();
    let mut agent = scene.agent();
    agent.wait_for_log("cannot use the state file");
    scene.counts_next_as(2);
    agent.terminate();
    assert_contains(fs::read_to_string(state_file(&scene)).unwrap(), "\"count\":2");
}

#[test]
fn detection_goes_on_when_the_state_cannot_be_written() {
    let scene = scene();
    // Every write to this device finds it full, even root's.
    fs::create_dir(scene.machine.state_dir()).unwrap();
    std::os::unix::fs::symlink("/dev/full", state_file(&scene).with_extension("new")).unwrap();
    let mut agent = scene.healthy_agent();
    scene.counts_next_as(1);
    agent.wait_for_log("cannot write the state file");
    assert!(agent.terminate().success());

    fs::remove_dir_all(scene.machine.state_dir()).unwrap();
    fs::write(scene.machine.state_dir(), "no folder can be made here").unwrap();
    let _agent = scene.agent();
    scene.counts_next_as(2);
}

#[test]
fn a_dry_run_writes_no_state() {
    let scene = scene();
    fs::create_dir(scene.machine.state_dir()).unwrap();
    append(&scene.machine, "/log", "fault\n");
    let mut agent = Process::start(agent_command(&scene.cluster.kubeconfig(), "n", &scene.machine).arg("--dry-run"));
    agent.wait_for_log("LogFailed");
    agent.terminate();
    assert_eq!(fs::read_dir(scene.machine.state_dir()).unwrap().count(), 0);
}

#[test]
fn a_probe_that_no_condition_names_raises_an_event_for_each_match_and_never_latches() {
    let scene = scene();
    let mut unnamed = log_policy("p", "C", json!({"lookbackSeconds": 3600}));
    unnamed["spec"]["conditions"].take();
    scene.cluster.apply(&unnamed);
    scene.write("fault a\nfine\nfault b\n");
    let events = |lines: &[&str]| {
        let expected = lines.iter().map(|line| format!("Warning LogFailed: probe log of policy p: 1 fault {line}"));
        support::wait_eq(|| scene.cluster.events("n"), expected.collect::<Vec<_>>());
    };
    let mut agent = scene.agent();
    events(&["a", "b"]);
    agent.terminate();
    scene.write("fault c\n");
    let _agent = scene.agent();
    events(&["a", "b", "c"]);
    scene.cluster.apply(&log_policy("p", "C", json!({"lookbackSeconds": 3600})));
    scene.reaches(HEALTHY);
    scene.counts_next_as(1);
}

#[test]
fn an_unnamed_probe_raises_no_event_below_its_count() {
    let scene = Scene::new(json!({"minMatches": 2, "windowSeconds": 3600}));
    let mut policy = scene.cluster.policy("p");
    policy["spec"]["conditions"] = json!([]);
    scene.cluster.apply(&policy);
    let agent = scene.agent();
    support::wait_until(|| agent.metric("probe_runs_total") >= 1.0);
    scene.write("fault one\n");
    support::wait_until(|| agent.metric("log_matches_total") >= 1.0);
    scene.write("fault two\n");
    let events = support::wait_for(|| scene.cluster.events("n"), |events| !events.is_empty());
    assert!(events[0].ends_with("fault two"), "{events:?}");
}
