//! A node whose agent stopped with a latch and a position in each kind of log, and whose logs then went on.

use std::time::Duration;

use serde_json::json;

use super::fleet::{APP_LOG, Machines, boot_id, new_machine};
use super::version::Version;
use support::cluster::Cluster;
use support::logs::{append, entry, import_entries, kernel_says};
use support::process::Process;
use support::{policy, wait_for};

pub const NODE: &str = "worker";
/// Each is a log source, and the type of the condition that rests on it.
const SOURCES: [&str; 3] = ["File", "Kernel", "Journal"];

/// Each log ends up with three faults: one that was acknowledged, one that is latched, and one that is unread. So the
/// next agent counts two only if it honours both the position and the latch in the state file.
pub fn build(version: &Version, cluster: &Cluster) -> Machines {
    let machine = new_machine(NODE);
    let log = |sequence: u8, line: &str| {
        append(&machine, APP_LOG, format!("{line}\n"));
        kernel_says(&machine, sequence.into(), line);
        let fields = format!("_BOOT_ID={}\nMESSAGE={line}", boot_id(NODE).replace('-', ""));
        let entries = [entry(Duration::from_secs(sequence.into()), 0, &fields)];
        import_entries(&machine, "/var/log/journal/machine/system.journal", true, &entries);
    };
    let probes = SOURCES.map(|source| {
        let path = (source == "File").then_some(APP_LOG);
        let log = json!({"source": source, "path": path, "pattern": "fault", "lookbackSeconds": 31_536_000});
        json!({"name": source.to_lowercase(), "log": log, "messageExpression": "string(self.matches) + ' ' + self.line"})
    });
    let conditions =
        SOURCES.map(|source| json!({"type": source, "trueWhen": "Failing", "probes": [source.to_lowercase()]}));
    cluster.add_node(NODE);
    cluster.apply(&policy("logs", json!({"heartbeatSeconds": 1, "probes": probes, "conditions": conditions})));

    log(1, "fault acknowledged");
    let mut agent = Process::start(&mut version.agent(&cluster.kubeconfig(), NODE, &machine));
    wait_for_matches(cluster, 1, "fault acknowledged");
    version.run_on(cluster, &["ack", NODE]).succeeded();
    for source in SOURCES {
        cluster.wait_for_state(NODE, source, "False/ProbesPassing");
    }
    log(2, "fault latched");
    wait_for_matches(cluster, 1, "fault latched");
    assert!(agent.terminate().success());
    log(3, "fault unread");
    [(NODE.to_owned(), machine)].into()
}

/// Waits until each probe has read up to `line`, and then expects it to have counted `count` matches.
#[track_caller]
pub fn wait_for_matches(cluster: &Cluster, count: u8, line: &str) {
    for source in SOURCES {
        let message = || cluster.condition(NODE, source)["message"].as_str().unwrap_or_default().to_owned();
        let shown = wait_for(message, |message| message.ends_with(line));
        assert_eq!(shown, format!("{}: {count} {line}", source.to_lowercase()));
    }
}
