//! Policies whose patterns take too much time or memory, beside one that must not notice.

use serde_json::{Value, json};

use super::{BLIND, HEALTHY, Scene, log_policy};
use support::{assert_contains, merged, policy, wait_for};

/// Almost every byte of random text takes its automaton to a state that it has not been in.
const HUNGRY: &str = r"[a-f].{0,40}\d{2}.{20}[A-Z]";

/// Lines that keep such patterns busy, and that none of them matches.
fn noise(lines: usize, length: usize) -> String {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut line = || (0..length).map(|_| ['a', 'b', '1', '2', 'x'][rng.usize(..5)]).chain(['\n']).collect::<String>();
    (0..lines).map(|_| line()).collect()
}

/// A policy whose last probe decides the condition `type_`.
fn many_probes(name: &str, type_: &str, count: usize, fields: &Value) -> Value {
    let log = merged(json!({"source": "File", "path": "/log"}), fields.clone());
    let probes: Vec<_> =
        (0..count).map(|n| json!({"name": format!("p{n}"), "log": log, "timeoutSeconds": 60})).collect();
    let conditions = json!([{"type": type_, "trueWhen": "Failing", "probes": [format!("p{}", count - 1)]}]);
    policy(name, json!({"heartbeatSeconds": 1, "staleAfterSeconds": 3600, "probes": probes, "conditions": conditions}))
}

fn message(condition: &Value) -> &str {
    condition["message"].as_str().unwrap()
}

#[test]
fn the_policy_that_asks_for_too_much_memory_fails_and_the_agent_stays_small() {
    let scene = Scene::new(json!({}));
    let hungry = |name, type_, count| {
        many_probes(name, type_, count, &json!({"pattern": HUNGRY, "excludePattern": HUNGRY, "clearPattern": HUNGRY}))
    };
    let agent = scene.healthy_agent();
    let baseline = agent.memory_kib("VmHWM");
    scene.cluster.apply(&hungry("huge", "Huge", 64));
    assert_contains(message(&scene.cluster.wait_for_state("n", "Huge", BLIND)), "log patterns can take");

    // Each of these fits alone. The larger gives way, although it came first, and returns when there is room.
    scene.cluster.apply(&hungry("larger", "Larger", 22));
    scene.cluster.wait_for_state("n", "Larger", HEALTHY);
    scene.cluster.apply(&hungry("smaller", "Smaller", 14));
    scene.cluster.wait_for_state("n", "Smaller", HEALTHY);
    assert_contains(message(&scene.cluster.wait_for_state("n", "Larger", BLIND)), "use fewer patterns");
    scene.cluster.kubectl(&["delete", "nodeconditionpolicy", "smaller"], "").succeeded();
    scene.cluster.wait_for_state("n", "Larger", HEALTHY);

    // Enough text to fill every cache, and then a line that only `pattern` matches.
    let pattern = format!("{HUNGRY}|^end$");
    let fields = json!({"pattern": pattern, "excludePattern": HUNGRY, "clearPattern": HUNGRY, "lookbackSeconds": 3600});
    scene.cluster.kubectl(&["delete", "nodeconditionpolicy", "larger"], "").succeeded();
    scene.write(noise(8, 100) + "end\n");
    scene.cluster.apply(&many_probes("full", "Full", 27, &fields));
    wait_for(|| scene.cluster.condition("n", "Full"), |condition| condition["status"] == "True");
    scene.counts_next_as(1);
    let grown = agent.memory_kib("VmHWM") - baseline;
    assert!(grown < 32 * 1024, "the peak grew by {grown} KiB");
}

#[test]
fn a_literal_table_in_an_expression_does_not_take_the_agents_memory() {
    let scene = Scene::new(json!({}));
    let agent = scene.healthy_agent();
    let baseline = agent.memory_kib("VmHWM");
    let tail: String = ('g'..='z').chain('A'..='Z').chain('0'..='9').cycle().take(97).collect();
    let tests: Vec<_> = (0..8).map(|n| format!("self.content.matches('[a-f][a-f][a-f]{n}{tail}')")).collect();
    scene.machine.write("/text", "text");
    let probes = json!([{"name": "e", "file": {"path": "/text"}, "expect": format!("!({})", tests.join(" || "))}]);
    let conditions = json!([{"type": "E", "trueWhen": "Failing", "probes": ["e"]}]);
    scene.cluster.apply(&policy("e", json!({"probes": probes, "conditions": conditions})));
    scene.cluster.wait_for_state("n", "E", HEALTHY);
    let grown = agent.memory_kib("VmHWM") - baseline;
    assert!(grown < 16 * 1024, "the peak grew by {grown} KiB");
}

#[test]
fn a_policy_with_slow_patterns_delays_only_itself_and_says_so() {
    let scene = Scene::new(json!({}));
    let slow = many_probes("slow", "Slow", 8, &json!({"pattern": "[a-f].{0,500}[12]{2}.{200}[A-Z]"}));
    scene.cluster.apply(&slow);
    let _agent = scene.healthy_agent();
    scene.cluster.wait_for_state("n", "Slow", HEALTHY);
    // Minutes of work for the slow policy, even in an optimised build.
    scene.write(noise(4000, 1000));
    scene.counts_next_as(1);
    assert_contains(message(&scene.cluster.wait_for_state("n", "Slow", BLIND)), "too slow to keep up");
    scene.counts_next_as(2);
    scene.cluster.wait_for_heartbeats("n", "Slow", 2);

    // An edit ends the search that is under way, and the new pattern goes on from where the old one was.
    scene.cluster.apply(&many_probes("slow", "Slow", 8, &json!({"pattern": "^fault"})));
    let caught_up = |condition: &Value| message(condition).contains("2 matches");
    wait_for(|| scene.cluster.condition("n", "Slow"), caught_up);
}

#[test]
fn a_policy_that_moves_to_its_own_reader_loses_no_line_and_repeats_none() {
    let scene = Scene::new(json!({}));
    scene.cluster.apply(&log_policy("large", "Large", json!({"pattern": "^fault.*|^Z.{1000}"})));
    let agent = scene.healthy_agent();
    scene.cluster.wait_for_state("n", "Large", HEALTHY);
    scene.counts_next_as(1);
    // At worst, searching so long a line with so large a pattern would hold the shared reader up.
    scene.write(format!("fault before\n{}fault after\n", noise(1, 60_000)));
    scene.shows_in("Large", 3, "fault after");
    scene.shows(3, "fault after");
    let tasks = std::fs::read_dir(format!("/proc/{}/task", agent.id())).unwrap().flatten();
    let names = tasks.filter_map(|task| std::fs::read_to_string(task.path().join("comm")).ok());
    assert_eq!(names.filter(|name| name == "log-reader\n").count(), 2);
}
