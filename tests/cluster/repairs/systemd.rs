//! Restarts and reboots by a real systemd, for an agent that has no capabilities. The test plays the kubelet.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::actions::{is_cordoned, start, wait_for_release};
use crate::drain::{evicted, finish};
use support::check::run;
use support::cluster::Cluster;
use support::container::{Container, NO_CAPABILITIES};
use support::pods::add_pod;
use support::process::Process;
use support::repairs::*;
use support::{assert_contains, wait_eq, wait_until};

/// Boots the container as the node `n`, and returns its agent and a controller.
fn join(cluster: &Cluster, container: &mut Container, allowed: &str) -> [Process; 2] {
    cluster.add_node_with("n", json!({"status": {"nodeInfo": {"bootID": container.boot()}}}));
    [container.agent(&cluster.kubeconfig(), "n", allowed, NO_CAPABILITIES), start(cluster)]
}

fn restart(unit: &str) -> Value {
    json!({"restartUnit": {"unit": unit}, "timeoutSeconds": 9})
}

fn outputs(repair: &Value) -> Vec<&str> {
    repair["status"]["attempts"].as_array().unwrap().iter().filter_map(|attempt| attempt["output"].as_str()).collect()
}

fn systemctl(container: &Container, args: &[&str]) -> String {
    run(container.command("systemctl").args(args), "").succeeded()
}

/// Repairs the fault `/C` by a restart of a unit whose processes all ignore SIGTERM. Returns whether its child lived on.
fn restart_hung_unit(kill_mode: &str) -> Option<bool> {
    let unit = format!(
        "[Service]\nTimeoutStopSec=infinity\nKillMode={kill_mode}\n\
         ExecStart=sh -c 'trap \"\" TERM; rm -f /C; sleep 1000 & echo $$! >>/children; exec sleep 1000'"
    );
    let mut container = Container::new(&[("runtime", &unit)])?;
    let cluster = Cluster::new();
    let _processes = join(&cluster, &mut container, "RestartUnit");
    let children = || std::fs::read_to_string(container.machine.path("children")).unwrap_or_default();
    wait_until(|| children().ends_with('\n'));
    let child = children();
    container.machine.write("C", "");
    cluster.apply(&repairing_policy(&[restart("runtime")], json!({}), json!({})));
    wait_until(|| repairs_of(&cluster, "n").iter().any(|repair| repair["status"]["phase"] != "Running"));
    let repair = repairs_of(&cluster, "n").remove(0);
    assert_eq!(outputs(&repair), ["restarted runtime.service, after it hung and was killed"]);
    assert_eq!((repair_state(&repair).as_str(), children().lines().count()), ("Succeeded/Verified", 2));
    Some(container.command("test").args(["-d", &format!("/proc/{}", child.trim())]).status().unwrap().success())
}

#[test]
fn a_unit_that_ignores_sigterm_is_killed_with_its_children_and_restarted() {
    assert_ne!(restart_hung_unit("control-group"), Some(true));
}

#[test]
fn the_children_of_a_hung_container_runtime_outlive_its_restart() {
    assert_ne!(restart_hung_unit("process"), Some(false));
}

#[test]
fn a_unit_that_has_hit_its_start_limit_is_restarted() {
    let unit = "StartLimitBurst=2\nStartLimitIntervalSec=1d\n[Service]\nRestart=always\n\
                ExecStart=sh -c 'test -e /config && exec sleep 1000'";
    let Some(mut container) = Container::new(&[("runtime", unit)]) else { return };
    let cluster = Cluster::new();
    let _processes = join(&cluster, &mut container, "RestartUnit");
    wait_eq(|| systemctl(&container, &["show", "--value", "--property=ActiveState", "runtime"]), "failed\n");
    container.machine.write("config", "");
    run(container.command("systemctl").args(["restart", "runtime"]), "").failed(1);

    let probes = json!([{"name": "flag", "systemd": {"unit": "runtime"}, "periodSeconds": 1, "failureThreshold": 1}]);
    cluster.apply(&repairing_policy(&[restart("runtime")], json!({}), json!({"probes": probes})));
    assert_eq!(outputs(&wait_for_repairs(&cluster, "n", &["Succeeded/Verified"])), ["restarted runtime.service"]);
}

#[test]
fn a_restart_tells_how_it_ended_and_cannot_take_the_node_down() {
    let Some(mut container) = Container::new(&[("broken", "[Service]\nType=oneshot\nExecStart=false")]) else { return };
    let cluster = Cluster::new();
    let _processes = join(&cluster, &mut container, "RestartUnit");
    container.machine.write("C", "");
    let steps = ["missing", "broken", "reboot.target", "systemd-reboot", "dbus"].map(restart);
    cluster.apply(&repairing_policy(&steps, json!({}), json!({})));
    let repair = wait_for_repair_message(&cluster, "n", "not cured yet");
    let expected = [
        "Unit missing.service not found",
        "broken.service is failed (exit-code)",
        "reboot.target would take the node down",
        "systemd-reboot.service would take the node down",
        "restarted dbus.service",
    ];
    assert_eq!(outputs(&repair).len(), expected.len(), "{repair}");
    for (output, part) in outputs(&repair).into_iter().zip(expected) {
        assert_contains(output, part);
    }
}

#[test]
fn a_reboot_waits_for_a_block_inhibitor_and_names_it() {
    let Some(mut container) = Container::new(&[]) else { return };
    let cluster = Cluster::new();
    let _processes = join(&cluster, &mut container, "Reboot");
    let lock = [
        "--what=shutdown",
        "--who=backup",
        "--why=it is half done",
        "sh",
        "-c",
        "while test -e /busy; do sleep 0.1; done",
    ];
    container.machine.write("busy", "");
    let _backup = Process::start(container.command("systemd-inhibit").args(lock));
    wait_until(|| run(container.command("systemd-inhibit").arg("--list"), "").succeeded().contains("backup"));
    container.machine.write("C", "");
    cluster.apply(&repairing_policy(&[json!({"reboot": {"withoutDrain": true}})], json!({}), json!({})));
    let waiting = wait_for_repair_message(&cluster, "n", "it is half done");
    assert_contains(waiting["status"]["message"].as_str().unwrap(), "the reboot waits, since backup");
    cluster.wait_for_heartbeats("n", "C", 2);
    container.machine.remove("busy");
    container.wait_for_reboot();
}

#[test]
fn a_fault_that_outlasts_a_restart_is_cured_by_a_reboot_and_verified_in_the_new_boot() {
    const VERIFY: Duration = Duration::from_secs(4);
    let unit = "Conflicts=shutdown.target\nBefore=shutdown.target\n[Service]\nExecStart=sleep 1000\n\
                ExecStopPost=sh -c 'echo stopped >>/steps'";
    let Some(mut container) = Container::new(&[("runtime", unit)]) else { return };
    let cluster = Cluster::new();
    let [agent, _controller] = join(&cluster, &mut container, "RestartUnit,Reboot");
    assert_contains(
        run(container.command("cat").arg("/proc/self/status"), "").succeeded(),
        "CapPrm:\t0000000000000000",
    );
    add_pod(&cluster, "workload", "n", json!({}));
    // The fault is on a tmpfs, so only a real reboot ends it.
    run(container.command("touch").arg("/run/C"), "").succeeded();
    let steps =
        [json!({"restartUnit": {"unit": "runtime"}, "timeoutSeconds": 4}), json!({"drain": {}}), json!({"reboot": {}})];
    let probes = json!([support::flag_probe("flag", "run/C")]);
    let verify = json!({"repair": {"verifySeconds": VERIFY.as_secs()}});
    cluster.apply(&repairing_policy(&steps, verify, json!({"probes": probes})));
    wait_eq(|| evicted(&cluster), ["workload"]);
    finish(&cluster, "workload");

    container.wait_for_reboot();
    drop(agent);
    assert_eq!(steps_run(&container.machine), ["stopped", "stopped"], "an orderly reboot stops the unit too");
    cluster.set_condition("n", "Ready", "False");
    cluster.patch_node("n", &json!({"status": {"nodeInfo": {"bootID": container.boot()}}}));
    let _agent = container.agent(&cluster.kubeconfig(), "n", "RestartUnit,Reboot", NO_CAPABILITIES);
    cluster.wait_for_state("n", "C", "False/ProbesPassing");
    wait_for_repair_message(&cluster, "n", "the node is not Ready");

    // A break in its health starts the time again.
    cluster.set_condition("n", "Ready", "True");
    wait_for_repair_message(&cluster, "n", "must stay healthy");
    cluster.set_condition("n", "Ready", "False");
    wait_for_repair_message(&cluster, "n", "the node is not Ready");
    cluster.wait_for_heartbeats("n", "C", 2);
    let healthy_since = Instant::now();
    assert!(is_cordoned(&cluster.set_condition("n", "Ready", "True")));
    wait_until(|| !is_cordoned(&cluster.node("n")));
    assert!(healthy_since.elapsed() >= VERIFY, "released after {:?}", healthy_since.elapsed());
    let repair = wait_for_repairs(&cluster, "n", &["Succeeded/Verified"]);
    assert_eq!(attempts(&repair), ["restartUnit Completed", "drain Completed", "reboot Completed"]);
    wait_for_release(&cluster, "n");
    assert_eq!(steps_run(&container.machine).len(), 2);
}
