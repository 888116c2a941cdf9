//! Probe targets that misbehave, all at once, beside a policy that must not notice.

use std::io::Write;
use std::os::unix::fs::symlink;
use std::time::Duration;

use serde_json::{Value, json};

use crate::rig::HEALTHY;
use support::cluster::{Cluster, agent_command};
use support::http::{response, serve, serve_raw};
use support::logs::append;
use support::prerequisites::can_unshare;
use support::process::{Machine, Process, unshared};
use support::{assert_contains, flag_policy, merged, policy, state_of, wait_eq, wait_for, wait_until};

/// What all the targets together may add to the agent's peak.
const MEMORY_CAP_KIB: usize = 32 * 1024;

/// A policy with a condition for each probe, of the probe's name.
fn probing(name: &str, probes: impl IntoIterator<Item = (&'static str, Value)>) -> Value {
    let timing = |name: &str| json!({"name": name, "periodSeconds": 1, "timeoutSeconds": 2, "failureThreshold": 1});
    let start = |name, fields: &Value| if fields["log"].is_null() { timing(name) } else { json!({"name": name}) };
    let probes: Vec<_> = probes.into_iter().map(|(name, fields)| merged(start(name, &fields), fields)).collect();
    let condition = |probe: &Value| json!({"type": probe["name"], "trueWhen": "Failing", "probes": [probe["name"]]});
    policy(
        name,
        json!({"heartbeatSeconds": 1, "probes": probes, "conditions": probes.iter().map(condition).collect::<Value>()}),
    )
}

fn shell(script: &str) -> Value {
    json!({"exec": {"command": ["sh", "-c", script], "runIn": "Container"}})
}

/// Sends `chunk` for ever, with `pause` between.
fn endless(chunk: &'static [u8], pause: Duration) -> u16 {
    serve_raw(move |_, stream| {
        let mut sent = stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n");
        while sent.is_ok() {
            std::thread::sleep(pause);
            sent = stream.write_all(chunk);
        }
    })
}

#[test]
fn each_ends_within_its_timeout_and_the_memory_cap_while_another_policy_beats() {
    let (cluster, machine) = (Cluster::new(), Machine::new());
    cluster.add_node("n");
    cluster.apply(&flag_policy("witness", "Witness", json!({"staleAfterSeconds": 10})));
    let agent = Process::start(agent_command(&cluster.kubeconfig(), "n", &machine).arg("--allow-exec"));
    let _controller = cluster.controller();
    cluster.wait_for_state("n", "Witness", HEALTHY);
    let (history, baseline) = (cluster.record(), agent.memory_kib("VmHWM"));

    let mut rng = fastrand::Rng::with_seed(1);
    let letters: Vec<_> = (0..250_000).map(|_| b"ab"[rng.usize(..2)]).collect();
    machine.write("letters", &letters);
    machine.write("log", [&letters[..20_000], b"c\n"].concat());
    let nest = format!("{}1{}", r#"{"":"#.repeat(99), "}".repeat(99));
    machine.write("nested", format!("[{}]", vec![&*nest; 99].join(",")));
    machine.write("more-nested", format!("[{}]", vec![&*nest; 400].join(",")));
    symlink("../../../../../etc/passwd", machine.path("escape")).unwrap();
    let get = |port: u16| json!({"httpGet": {"port": port}, "expect": "self.body == ''"});
    let reading = |path: &str, expect: &str| json!({"file": {"path": path}, "expect": expect});
    let flood = endless(&[b'x'; 16384], Duration::ZERO);
    let costly_log =
        json!({"source": "File", "path": "/log", "pattern": "a[ab]{999}[cd]|bc|ac", "lookbackSeconds": 600});
    let cases = [
        ("endless-body", get(flood), "True", "expect"),
        (
            "endless-metrics",
            json!({"metric": {"port": flood, "name": "up"}, "expect": "true", "onUnreachable": "Error"}),
            "Unknown",
            "",
        ),
        ("dripping-body", get(endless(b"x", Duration::from_millis(100))), "True", "timed out after 2s"),
        ("redirect-loop", get(serve(|_| response(302, "Location: /\r\n", ""))), "True", "redirect"),
        ("forks", shell("for i in 1 2 3 4 5 6 7 8; do sleep 1000 & done; wait"), "True", "timed out after 2s"),
        ("floods", shell("exec yes"), "True", "timed out after 2s"),
        ("ignores-term", shell("trap '' TERM; sleep 1000"), "True", "timed out after 2s"),
        ("escape", reading("/escape", "self.exists"), "True", "does not exist"),
        ("costly-pattern", reading("/letters", "self.content.matches('a[ab]{999}[cd]')"), "Unknown", "too costly"),
        (
            "costly-loop",
            reading("/nested", "self.json.all(a, self.json.all(b, self.json.all(c, a == c)))"),
            "Unknown",
            "too costly",
        ),
        ("huge-json", reading("/more-nested", "size(self.json) > 0"), "Unknown", "more than 10000 values"),
        ("costly-log", json!({"log": costly_log}), "True", "ab"),
    ];
    // A run that overstays its timeout is thrown away, so a verdict shows that it did not.
    cluster.apply(&probing("hostile", cases.iter().map(|(name, probe, ..)| (*name, probe.clone()))));
    for (name, _, status, part) in cases {
        let is_decided = |found: &Value| !["none", "Unknown/Pending", HEALTHY].contains(&&*state_of(found));
        let says =
            |found: &Value| found["status"].to_string().contains(status) && found["message"].to_string().contains(part);
        wait_for(|| cluster.condition("n", name), |found| is_decided(found) && says(found));
    }
    cluster.wait_for_heartbeats("n", "Witness", 5);
    assert_eq!(history.states(&cluster, "n", "Witness"), [HEALTHY]);
    let grown = agent.memory_kib("VmHWM") - baseline;
    assert!(grown < MEMORY_CAP_KIB, "the peak grew by {grown} KiB");
    // So that its commands end with it.
    let mut agent = agent;
    assert!(agent.terminate().success());
}

#[test]
fn a_process_that_leaves_its_group_does_not_outlive_its_command_for_long() {
    if !can_unshare() {
        return;
    }
    let (cluster, machine) = (Cluster::new(), Machine::new());
    cluster.add_node("n");
    // The stray holds a lock for as long as it lives.
    let lock = machine.path("lock");
    let script = format!("exec 9>{}; flock 9; setsid sh -c 'sleep 1000 & wait' & sleep 1", lock.display());
    let probe = merged(shell(&script), json!({"periodSeconds": 3600, "timeoutSeconds": 60}));
    cluster.apply(&probing("p", [("stray", probe)]));
    let agent = agent_command(&cluster.kubeconfig(), "n", &machine);
    let mut command = unshared(agent.get_program());
    let _agent =
        Process::start(command.args(agent.get_args()).arg("--allow-exec").env("KUBECONFIG", cluster.kubeconfig()));
    cluster.wait_for_state("n", "stray", HEALTHY);
    wait_until(|| std::fs::File::open(&lock).unwrap().try_lock().is_ok());
}

#[test]
fn what_a_target_prints_stays_text_and_no_secret_is_echoed() {
    const NOISE: &str = "loud \u{1b}[2J\u{7}\u{9b}\u{202e}\rforged";
    let (cluster, machine) = (Cluster::new(), Machine::new());
    cluster.add_node("n");
    machine.write("noise", NOISE);
    append(&machine, "log", format!("{NOISE}\n"));
    let echo = serve(|request| response(500, "X-Echo: header-secret\r\n", request));
    let printing = merged(
        shell(&format!("echo $TOKEN $(cat {}); exit 1", machine.path("noise").display())),
        json!({"exec": {"env": [{"name": "TOKEN", "value": "env-secret"}]}}),
    );
    let headers = json!([{"name": "Authorization", "value": "header-secret"}]);
    let mut spec = probing(
        "p",
        [
            ("command", printing),
            ("line", json!({"log": {"source": "File", "path": "/log", "pattern": "loud", "lookbackSeconds": 600}})),
            ("quoted", json!({"file": {"path": "/noise"}, "expect": "false", "messageExpression": "self.content"})),
            ("web", json!({"httpGet": {"port": echo, "httpHeaders": headers}})),
        ],
    );
    let unnamed = json!({"name": "event", "log": spec["spec"]["probes"][1]["log"]});
    spec["spec"]["probes"].as_array_mut().unwrap().push(unnamed);
    cluster.apply(&spec);
    let agent = Process::start(agent_command(&cluster.kubeconfig(), "n", &machine).args([
        "--allow-exec",
        "--log-level",
        "debug",
    ]));
    let controller = cluster.controller();
    wait_eq(|| cluster.events("n").iter().filter(|event| event.contains("forged")).count() >= 4, true);
    wait_eq(|| cluster.policy("p")["status"]["problems"].as_array().map(Vec::len), Some(4));
    let message = |object: Value| object["message"].as_str().unwrap().to_owned();
    let problems = (0..4).map(|index| message(cluster.policy("p")["status"]["problems"][index].take()));
    let conditions = ["command", "line", "quoted", "web"].map(|type_| message(cluster.condition("n", type_)));
    assert_contains(&conditions[0], "exit code 1: *** loud");
    let status = support::check::nodepulse(
        &["status", "-o", "wide", "--kubeconfig", cluster.kubeconfig().to_str().unwrap()],
        "",
    );
    let outputs =
        [agent.log(), controller.log(), agent.get("/metrics").1, controller.get("/metrics").1, status.succeeded()];
    for text in outputs.into_iter().chain(conditions).chain(problems).chain(cluster.events("n")) {
        let is_active = |character: char| (character.is_control() && character != '\n') || character == '\u{202e}';
        assert!(!text.contains(is_active) && !text.contains("-secret"), "{text:?}");
    }
}
