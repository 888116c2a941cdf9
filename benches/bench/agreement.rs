//! The same log lines and script results for node-problem-detector and for the policies imported from it.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::Options;
use crate::measure::report;
use crate::monitor::{Monitor, peer_config};
use support::cluster::Cluster;
use support::{items, state_of};

/// Longer than either program takes, so that what one lacks by then it will never have.
const SETTLING: Duration = Duration::from_secs(4);

enum Step {
    /// Lines that must change nothing.
    Harmless(&'static [&'static str]),
    Log(&'static [&'static str]),
    Script(&'static str),
}

const STEPS: [(&str, Step); 16] = [
    ("ordinary lines", Step::Harmless(&["cni0: port 3(veth8d2f) entered blocking state"])),
    (
        "a rule's text that does not end the line",
        Step::Harmless(&["task docker:77 blocked for more than 120 seconds. Not really"]),
    ),
    ("a line on the skip list", Step::Harmless(&["first half", "skip: second half"])),
    ("a match over two lines", Step::Log(&["first half", "second half"])),
    (
        "an out-of-memory kill",
        Step::Log(&["Killed process 4711 (stress) total-vm:8392kB, anon-rss:7340kB, file-rss:4kB, shmem-rss:0kB"]),
    ),
    ("a hung task", Step::Log(&["INFO: task kworker/u8:2:77 blocked for more than 241 seconds."])),
    (
        "filesystem and disk errors",
        Step::Log(&["EXT4-fs error (device sda1): bad block", "Buffer I/O error on dev sda1"]),
    ),
    ("a corrected hardware error", Step::Log(&["{1}[Hardware Error]: event severity: corrected"])),
    ("a hung daemon", Step::Log(&["INFO: task docker:20744 blocked for more than 120 seconds."])),
    ("an XFS shutdown", Step::Log(&["XFS (dm-0): Log I/O Error Detected. Shutting down filesystem."])),
    ("a read-only remount", Step::Log(&["EXT4-fs (sda1): Remounting filesystem read-only"])),
    ("a fatal hardware error", Step::Log(&["{2}[Hardware Error]: event severity: fatal"])),
    ("the script exits with 1", Step::Script("exit 1")),
    ("the script exits with 2", Step::Script("exit 2")),
    ("the script exits with 0", Step::Script("exit 0")),
    ("the script times out", Step::Script("exec sleep 3")),
];

/// Each condition's type, status and reason, and the reasons of the Events that temporary rules may raise.
fn answers(cluster: &Cluster, node: &str, event_reasons: &BTreeSet<String>) -> BTreeSet<String> {
    let (object, events) = (cluster.node(node), cluster.events(node));
    let conditions = items(&object["status"]["conditions"]).iter();
    let conditions = conditions.map(|found| format!("{}={}", found["type"].as_str().unwrap(), state_of(found)));
    // The one deliberate difference here: an Unknown has the reason ProbeError, where the peer keeps the healthy one.
    let conditions = conditions
        .map(|state| state.replace("Unknown/ProbeError", "Unknown").replace("Unknown/ScriptPasses", "Unknown"));
    let raised = event_reasons
        .iter()
        .filter(|reason| events.iter().any(|event| event.starts_with(&format!("Warning {reason}:"))));
    conditions.chain(raised.map(|reason| format!("Event {reason}"))).collect()
}

pub fn run(options: &Options) {
    if options.npd.is_none() {
        return report("skipped", "it needs --npd");
    }
    let cluster = Cluster::disposable();
    let configs = ["kernel-monitor", "readonly-monitor"].map(|name| peer_config(options, name).unwrap());
    let temporary =
        configs.iter().flat_map(|config| items(&config["rules"])).filter(|rule| rule["type"] == "temporary");
    let event_reasons = temporary.map(|rule| rule["reason"].as_str().unwrap().to_owned()).collect();
    let mut monitors = Monitor::each(options, &cluster);
    for monitor in &mut monitors {
        for config in &configs {
            monitor.add_rules(config.clone());
        }
        monitor.add_rules(json!({
"source": "own", "bufferSize": 5, "skipList": ["skip:"], "conditions": [{"type": "Spanning", "reason": "None", "message": "none"}],
"rules": [{"type": "permanent", "condition": "Spanning", "reason": "BothHalves", "pattern": "first half\\n.*second half"}],
}));
        monitor.machine.write("result", "exit 0");
        monitor.add_script(&format!(". {}", monitor.machine.path("result").display()), "1s");
        monitor.install();
        monitor.reset();
    }
    let _processes: Vec<_> = monitors.iter().map(Monitor::start).collect();
    let look = |node| answers(&cluster, node, &event_reasons);
    std::thread::sleep(SETTLING);
    let mut earlier = look("theirs");
    for (what, step) in STEPS {
        for monitor in &monitors {
            match step {
                Step::Harmless(lines) | Step::Log(lines) => monitor.log(lines.iter().copied()),
                Step::Script(result) => monitor.machine.write("result", result),
            }
        }
        let has_effect = !matches!(step, Step::Harmless(_));
        let started = Instant::now();
        while started.elapsed() < SETTLING || (look("ours") != look("theirs") && started.elapsed() < SETTLING * 2) {
            std::thread::sleep(Duration::from_millis(200));
        }
        let (ours, theirs) = (look("ours"), look("theirs"));
        let news = theirs.difference(&earlier).cloned().collect::<Vec<_>>().join(", ");
        assert_eq!(ours, theirs, "{what}");
        assert_eq!(!news.is_empty(), has_effect, "{what}: {news}");
        report(what, &format!("the same: {}", if has_effect { &news } else { "nothing" }));
        earlier = theirs;
    }
}
