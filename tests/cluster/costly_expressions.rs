//! One policy's expressions cost all that they may. The other policies on that node do not notice.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::conditions::HEALTHY;
use support::cluster::{Cluster, agent_command};
use support::process::{Machine, Process};
use support::proxy::{Fault, Proxy};
use support::{assert_contains, condition_of, flag_policy, flag_probe, items, merged, wait_for, wait_until};

/// Each of these uses up, or nearly uses up, the cost limit.
fn costly_expressions() -> [String; 5] {
    let patterns: Vec<_> = (0..40).map(|index| format!(r"self.content.matches(r'(?i)\p{{Any}}{index}')")).collect();
    [
        "self.json.l.all(a, self.json.l.all(b, self.json.?l[?0].hasValue()))".into(),
        "self.json.l.all(a, self.json.l.map(b, {'b': [b]}).size() > 0)".into(),
        "self.json.s.matches('a[ab]{400}[cd]')".into(),
        "self.json.l.all(a, self.json.l.all(b, {self.json.s: 1}.size() == 1))".into(),
        patterns.join(" || "),
    ]
}

fn machine_with_data() -> Machine {
    let (machine, mut random) = (Machine::new(), fastrand::Rng::with_seed(1));
    let letters: String = (0..35_000).map(|_| if random.bool() { 'a' } else { 'b' }).collect();
    machine.write("data", json!({"l": vec![0; 3000], "s": letters}).to_string());
    machine
}

fn reading_data(name: &str, expect: &str) -> Value {
    merged(flag_probe(name, "data"), json!({"expect": expect}))
}

/// The policy `witness`. Its probe `large` is too costly for the agent's main thread, and far from the limit.
fn witness() -> Value {
    let probes = [flag_probe("flag", "C"), reading_data("large", "self.json.l.all(x, self.json.?l[?0].hasValue())")];
    let conditions = json!([{"type": "C", "trueWhen": "Failing", "probes": ["flag", "large"]}]);
    flag_policy("witness", "C", json!({"probes": probes, "conditions": conditions}))
}

#[test]
fn sixty_four_probes_at_the_limit_cost_another_policy_no_run_and_no_heartbeat() {
    let (cluster, machines) = (Cluster::new(), [machine_with_data(), machine_with_data()]);
    cluster.add_node_with("busy", json!({"metadata": {"labels": {"costly": "true"}}}));
    // The agent of this node is the clock, since a loaded machine slows it down as well.
    cluster.add_node("calm");
    cluster.apply(&witness());
    let (busy, calm) = (cluster.agent("busy", &machines[0]), cluster.agent("calm", &machines[1]));
    let _controller = cluster.controller();
    cluster.wait_for_policy_state("witness", "Healthy", "True/NodesHealthy");
    let runs = |agent: &Process| {
        ["flag", "large"].map(|probe| agent.metric(&format!(r#"probe_runs_total{{policy="witness",probe="{probe}""#)))
    };
    let (history, busy_before, calm_before) = (cluster.record(), runs(&busy), runs(&calm));

    let expressions = costly_expressions();
    let probe = |index: usize| {
        merged(reading_data(&format!("p{index}"), &expressions[index % 5]), json!({"timeoutSeconds": 5}))
    };
    let condition =
        |index| json!({"type": format!("Costly{index}"), "trueWhen": "Failing", "probes": [format!("p{index}")]});
    let spec = json!({
        "nodeSelector": {"matchLabels": {"costly": "true"}},
        "probes": (0..64).map(probe).collect::<Value>(),
        "conditions": (0..32).map(condition).collect::<Value>(),
    });
    cluster.apply(&flag_policy("costly", "Costly", spec));
    let names_the_cause = |problem: &Value| problem["message"].to_string().contains("raise periodSeconds");
    wait_for(|| cluster.policy("costly"), |policy| items(&policy["status"]["problems"]).iter().any(names_the_cause));
    wait_until(|| runs(&calm)[0] >= calm_before[0] + 15.0);

    let (calm_after, busy_after) = (runs(&calm), runs(&busy));
    for probe in 0..2 {
        let (kept, expected) = (busy_after[probe] - busy_before[probe], calm_after[probe] - calm_before[probe]);
        assert!(kept >= expected * 0.6, "{kept} of {expected} runs");
    }
    let heartbeats =
        |node| history.changes(&cluster, node, |node| condition_of(node, "C")["lastHeartbeatTime"].take()).len();
    let (kept, expected) = (heartbeats("busy"), heartbeats("calm"));
    assert!(kept * 10 >= expected * 6, "{kept} of {expected} heartbeats");
    assert_eq!(history.states(&cluster, "busy", "C"), [HEALTHY]);
    let (peak, calm_peak) = (busy.memory_kib("VmHWM"), calm.memory_kib("VmHWM"));
    assert!(peak < calm_peak + 40 * 1024, "{peak} KiB against {calm_peak} KiB");
    assert!(!busy.log().contains("did not answer"), "{}", busy.log());
}

#[test]
fn patterns_that_take_long_to_parse_hold_up_no_other_policy() {
    let (cluster, machine) = (Cluster::new(), Machine::new());
    let policy = |name: &str, type_: &str, pattern: &str, probes: usize| {
        let log = json!({"source": "File", "path": "/log", "pattern": pattern, "lookbackSeconds": 3600});
        let probes: Value = (0..probes).map(|index| json!({"name": format!("p{index}"), "log": log})).collect();
        let conditions = json!([{"type": type_, "trueWhen": "Failing", "probes": ["p0"]}]);
        flag_policy(name, type_, json!({"probes": probes, "conditions": conditions}))
    };
    let folding = |classes: usize| format!(r"(?i)[{}]+ broke", r"\pL".repeat(classes));
    cluster.add_node("n");
    machine.write("log", "");
    cluster.apply(&policy("a-bit-costly", "Soon", &folding(8), 1));
    let _agent = cluster.agent("n", &machine);
    cluster.wait_for_state("n", "Soon", HEALTHY);
    // Parsing these takes a debug build minutes, so all that follows happens meanwhile.
    cluster.apply(&policy("costly", "Late", &folding(670), 64));
    cluster.apply(&policy("witness", "C", "it broke", 1));
    cluster.wait_for_state("n", "C", HEALTHY);
    machine.write("log", "it broke\n");
    for type_ in ["C", "Soon"] {
        cluster.wait_for_state("n", type_, "True/P0Failed");
    }
    cluster.wait_for_state("n", "Late", "Unknown/Pending");
}

#[test]
fn an_agent_that_stood_still_during_a_write_does_not_blame_the_api_server() {
    let (cluster, machines) = (Cluster::new(), [Machine::new(), Machine::new()]);
    let proxy = Proxy::start(&cluster);
    cluster.add_node("paused");
    cluster.add_node("clock");
    cluster.apply(&flag_policy("p", "C", json!({})));
    proxy.set_rule(|request| if request.starts_with("PATCH") { Fault::Hang } else { Fault::None });
    let _clock = cluster.agent("clock", &machines[1]);
    let agent = Process::start(&mut agent_command(proxy.kubeconfig(), "paused", &machines[0]));
    wait_until(|| !proxy.requests("PATCH").is_empty());
    agent.signal(Signal::STOP);
    cluster.wait_for_heartbeats("clock", "C", 13);
    agent.signal(Signal::CONT);
    let log = agent.wait_for_log("cannot write the conditions");
    let first = log.lines().find(|line| line.contains("cannot write the conditions")).unwrap();
    assert_contains(first, "nodepulse itself did not run for");
    proxy.mend();
    cluster.wait_for_state("paused", "C", HEALTHY);
}
