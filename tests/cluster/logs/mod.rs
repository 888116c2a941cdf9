//! Log probes in a running agent.
//!
//! The condition's message shows the count and the last line. A test writes one more line after each upset, and the
//! count that comes with that line shows that none was lost and none counted twice.

mod costs;
mod files;
mod latches;
mod sources;

use serde_json::{Value, json};

use support::cluster::Cluster;
use support::logs::append;
use support::process::{Machine, Process};
use support::{merged, policy, wait_eq, wait_for};

const HEALTHY: &str = "False/ProbesPassing";
const FAILED: &str = "True/LogFailed";
const BLIND: &str = "Unknown/ProbeError";

/// A policy whose condition `type_` rests on lines of /log that say "fault", unless `fields` say otherwise.
fn log_policy(name: &str, type_: &str, fields: Value) -> Value {
    let log = merged(json!({"source": "File", "path": "/log", "pattern": "fault"}), fields);
    let shown = "string(self.matches) + ' ' + self.line";
    let probes = json!([{"name": "log", "log": log, "messageExpression": shown, "timeoutSeconds": 60}]);
    let conditions = json!([{"type": type_, "trueWhen": "Failing", "probes": ["log"]}]);
    policy(name, json!({"heartbeatSeconds": 1, "staleAfterSeconds": 3600, "probes": probes, "conditions": conditions}))
}

/// The node `n`, with an empty /log and the policy `p` for the condition `C`.
struct Scene {
    machine: Machine,
    cluster: Cluster,
}

impl Scene {
    fn new(fields: Value) -> Self {
        let scene = Self { cluster: Cluster::new(), machine: Machine::new() };
        scene.cluster.add_node("n");
        scene.cluster.apply(&log_policy("p", "C", fields));
        scene.write("");
        scene
    }

    fn agent(&self) -> Process {
        self.cluster.agent("n", &self.machine)
    }

    #[track_caller]
    fn healthy_agent(&self) -> Process {
        let agent = self.agent();
        self.reaches(HEALTHY);
        agent
    }

    fn write(&self, text: impl AsRef<[u8]>) {
        append(&self.machine, "/log", text);
    }

    #[track_caller]
    fn reaches(&self, state: &str) -> Value {
        self.cluster.wait_for_state("n", "C", state)
    }

    #[track_caller]
    fn shows(&self, count: usize, line: &str) {
        self.shows_in("C", count, line);
    }

    #[track_caller]
    fn shows_in(&self, type_: &str, count: usize, line: &str) {
        let message = || self.cluster.condition("n", type_)["message"].as_str().unwrap_or_default().to_owned();
        assert_eq!(wait_for(message, |message| message.ends_with(line)), format!("log: {count} {line}"));
    }

    /// Writes a fault, and sees it counted as the `count`th.
    #[track_caller]
    fn counts_next_as(&self, count: usize) {
        let line = format!("fault {}", fastrand::u32(..));
        self.write(format!("{line}\n"));
        self.shows(count, &line);
    }

    fn ack(&self, value: Option<&str>) {
        self.cluster.patch_node("n", &json!({"metadata": {"annotations": {"nodepulse.io/ack": value}}}));
    }

    /// Applies a new spec of `p`, and waits until the agent goes by it.
    #[track_caller]
    fn edit(&self, policy: &Value) {
        self.cluster.apply(policy);
        let record = || {
            let node = self.cluster.node("n");
            let text = node["metadata"]["annotations"]["nodepulse.io/conditions"].as_str().unwrap();
            serde_json::from_str::<Value>(text).unwrap()["policies"]["p"]["generation"].take()
        };
        wait_eq(record, self.cluster.policy("p")["metadata"]["generation"].take());
    }
}
