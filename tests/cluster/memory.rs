//! Policies ask for all the memory that they can. The agent stays within its bound, and a modest policy is served.

use serde_json::{Value, json};

use crate::conditions::HEALTHY;
use support::cluster::{Cluster, agent_command};
use support::http::{response, serve};
use support::process::{Machine, Process};
use support::{flag_policy, flag_probe, merged, wait_until};

/// Of the 64 MiB, an idle agent takes 12, and the patterns of log probes about 10.
const GROWTH_LIMIT_KIB: usize = 42 * 1024;

/// Runs `policies` with `count` copies of each one's probe, until each of those has had its turn and its result.
/// Returns how many did not pass.
fn run_within_the_bound(machine: &Machine, policies: &[(Value, usize)]) -> usize {
    let cluster = Cluster::new();
    cluster.add_node("n");
    // Its file is large enough to need a share of the memory.
    machine.write("modest", "x".repeat(50_000));
    let probe = merged(flag_probe("flag", "modest"), json!({"expect": "size(self.content) == 50000"}));
    cluster.apply(&flag_policy("witness", "C", json!({"probes": [probe]})));
    let mut agent = Process::start(agent_command(&cluster.kubeconfig(), "n", machine).arg("--allow-exec"));
    cluster.wait_for_state("n", "C", HEALTHY);
    let (history, idle) = (cluster.record(), agent.memory_kib("VmHWM"));

    for (index, (probe, count)) in policies.iter().enumerate() {
        let timing = |copy| json!({"name": format!("p{copy}"), "periodSeconds": 3600, "timeoutSeconds": 60});
        let probes: Value = (0..*count).map(|copy| merged(probe.clone(), timing(copy))).collect();
        let conditions = json!([{"type": format!("Greedy{index}"), "trueWhen": "Failing", "probes": ["p0"]}]);
        cluster.apply(&flag_policy(&format!("greedy{index}"), "", json!({"probes": probes, "conditions": conditions})));
    }
    let probes: usize = policies.iter().map(|(_, count)| count).sum();
    let has_run = |line: &&str| line.contains(r#"probe_duration_seconds{policy="greedy"#);
    wait_until(|| agent.get("/metrics").1.lines().filter(has_run).count() == probes);

    let grown = agent.memory_kib("VmHWM") - idle;
    assert!(grown < GROWTH_LIMIT_KIB, "the peak grew by {grown} KiB");
    assert_eq!(history.states(&cluster, "n", "C"), [HEALTHY]);
    let is_no_pass = |line: &&str| line.contains(r#"probe_runs_total{policy="greedy"#) && !line.contains("pass");
    let not_passed = agent.get("/metrics").1.lines().filter(is_no_pass).count();
    // So that its commands end with it.
    assert!(agent.terminate().success());
    not_passed
}

#[test]
fn several_policies_that_build_large_values_from_large_json() {
    let (machine, nested) = (Machine::new(), format!("{}0{}", r#"{"a":"#.repeat(20), "}".repeat(20)));
    machine.write("nested", format!("[{}]", vec![nested; 470].join(",")));
    let expect = "self.json.map(x, self.json.map(y, {'a': y})).size() > 0";
    let probe = json!({"file": {"path": "/nested"}, "expect": expect});
    assert_eq!(run_within_the_bound(&machine, &vec![(probe, 2); 4]), 8, "each is too costly");
}

#[test]
fn many_probes_that_read_large_metrics_and_outputs() {
    let series: Vec<_> = (0..1000).map(|id| format!("m{{a=\"{}\",id=\"{id}\"}} 1\n", "v".repeat(800))).collect();
    let answer = response(200, "", &series.concat());
    let port = serve(move |_| answer.clone());
    let metric =
        json!({"metric": {"port": port, "name": "m"}, "expect": "size(self.series) > 0 && self.increase == 0"});
    let script = "head -c 262144 /dev/zero; head -c 262144 /dev/zero >&2; sleep 1";
    let exec = json!({"exec": {"command": ["sh", "-c", script], "runIn": "Container"}, "expect": "self.stdout != ''"});
    assert_eq!(run_within_the_bound(&Machine::new(), &[(metric, 12), (exec, 64)]), 0);
}
