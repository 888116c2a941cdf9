//! Metrics, health and logs.

use serde_json::{Value, json};

use crate::conditions::{HEALTHY, UNHEALTHY, healthy_node};
use support::cluster::{Cluster, agent_command, controller_command};
use support::process::{Machine, Process};
use support::proxy::{Fault, Proxy};
use support::{flag_policy, wait_eq, wait_until};

#[test]
fn metrics_follow_a_policy_and_go_with_it() {
    let cluster = Cluster::new();
    let (machine, agent) = healthy_node(&cluster, json!({}));
    let controller = cluster.controller();
    machine.write("C", "");
    cluster.wait_for_state("n", "C", UNHEALTHY);
    for (process, series, value) in [
        (&agent, r#"condition_state{policy="p",type="C",state="unhealthy"}"#, 1.0),
        (&agent, r#"condition_state{policy="p",type="C",state="healthy"}"#, 0.0),
        (&controller, r#"policy_nodes{policy="p",state="unhealthy"}"#, 1.0),
        (&controller, r#"policy_ready{policy="p"}"#, 1.0),
        (&controller, "leader", 1.0),
    ] {
        wait_eq(|| process.metric(series), value);
    }
    assert!(agent.metric(r#"probe_duration_seconds{policy="p",probe="flag"}"#) > 0.0);
    wait_until(|| agent.metric(r#"node_writes_total{outcome="ok"}"#) >= 2.0);
    cluster.delete_policy("p");
    for process in [&agent, &controller] {
        wait_until(|| !process.get("/metrics").1.contains("policy=\""));
    }
}

#[test]
fn with_the_api_down_both_roles_are_alive_not_ready_and_stop_when_told() {
    let (cluster, machine) = (Cluster::new(), Machine::new());
    let proxy = Proxy::start(&cluster);
    cluster.add_node("n");
    cluster.apply(&flag_policy("p", "C", json!({})));
    proxy.go_down();
    let commands = [agent_command(proxy.kubeconfig(), "n", &machine), controller_command(proxy.kubeconfig())];
    let processes = commands.map(|mut command| Process::start(command.args(["--log-format", "json"])));
    for process in &processes {
        process.wait_for_log("cannot watch");
        assert_eq!((process.get("/healthz").0, process.get("/readyz").0), (200, 503));
    }
    proxy.mend();
    cluster.wait_for_state("n", "C", HEALTHY);
    for process in &processes {
        wait_eq(|| process.get("/readyz").0, 200);
    }
    proxy.set_rule(|_| Fault::Hang);
    for mut process in processes {
        assert!(process.terminate().success());
        for line in process.log().lines() {
            let entry: Value = serde_json::from_str(line).unwrap();
            assert!(
                entry["level"].is_string() && entry["message"].is_string() && entry["timestamp"].is_string(),
                "{line}"
            );
        }
    }
}

#[test]
fn a_state_folder_that_cannot_be_made_does_not_stop_the_agent() {
    let (cluster, machine) = (Cluster::new(), Machine::new());
    std::fs::write(machine.state_dir(), "a file in the way").unwrap();
    cluster.add_node("n");
    cluster.apply(&flag_policy("p", "C", json!({})));
    let agent = cluster.agent("n", &machine);
    cluster.wait_for_state("n", "C", HEALTHY);
    agent.wait_for_log("point --state-dir at a writable folder");
}
