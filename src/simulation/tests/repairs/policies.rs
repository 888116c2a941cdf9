//! The two policies, as people have edited them.
//!
//! `p` repairs the fault `C`, unless the node is busy (`B`). Its condition `D` is a DaemonSet's Pod that a remediator's
//! taint keeps off the node. `q` patches a node that has the notice `N`, and hands one that is not Ready to a remediator.

use serde_json::{Value, json};

use super::checker::{BUDGET, DEAD_AFTER, HEARTBEAT, LIMIT, LIMIT_SECONDS, VERIFY_SECONDS, min_interval};
use crate::api::annotations::PAUSED;
use crate::testing::{at, merged};
use crate::time::seconds;

pub const STEP_LISTS: usize = 10;

#[derive(Clone, Default, PartialEq)]
pub struct PolicyEdits {
    pub is_paused: bool,
    pub observes: bool,
    pub lacks_actions: bool,
    /// Which of the lists of steps its first action has.
    pub steps: usize,
    /// The minute for which the window is closed, counted from the start of the run.
    pub closed_minute: Option<u32>,
}

/// The names of the PodTemplates and programs that prepare, test and undo. None of them cures anything.
pub const SCRIPTS: [&str; 4] = ["gate", "install", "test", "undo"];

/// The fields `steps`, `verify` and `finally`.
fn steps(list: usize) -> Value {
    let pod = |template, run_on| json!({"pod": {"template": template, "runOn": run_on}, "timeoutSeconds": 10});
    let command = |program| json!({"exec": {"command": [program]}, "timeoutSeconds": 10});
    let required = |step| merged(step, json!({"required": true}));
    let restart = |attempts| json!({"restartUnit": {"unit": "u"}, "maxAttempts": attempts, "timeoutSeconds": 6});
    let exec = json!({"exec": {"command": ["fix"]}, "timeoutSeconds": 30});
    let drain = json!({"drain": {"timeoutSeconds": 12, "waitFor": {"matchLabels": {"job": "long"}}}});
    let hasty_drain = json!({"drain": {"timeoutSeconds": 8, "onTimeout": "Continue"}});
    let (reboot, delete) =
        (json!({"reboot": {}, "timeoutSeconds": 18}), json!({"deleteNode": {}, "timeoutSeconds": 25}));
    let steps = match list % STEP_LISTS {
        0 => json!([restart(1), drain, reboot, delete]),
        1 => json!([restart(2), hasty_drain, reboot]),
        2 => json!([drain, reboot]),
        3 => json!([drain, delete]),
        4 => json!([exec, drain, reboot, remediation()]),
        5 => json!([exec, hasty_drain, delete]),
        6 => json!([drain, reboot, delete]),
        7 => json!([required(pod("gate", "OtherNode")), drain, required(command("install")), reboot]),
        8 => json!([required(command("gate")), restart(1), drain, required(pod("install", "Node")), reboot, delete]),
        _ => json!([pod("install", "Node"), drain, reboot]),
    };
    match list % STEP_LISTS {
        7 => json!({"steps": steps, "verify": [pod("test", "Node")], "finally": [pod("undo", "OtherNode")]}),
        8 => json!({"steps": steps, "verify": [command("test")], "finally": [command("undo"), pod("undo", "Node")]}),
        9 => json!({"steps": steps, "verify": [pod("test", "Node"), command("test")]}),
        _ => json!({"steps": steps}),
    }
}

fn remediation() -> Value {
    let template = json!({"apiVersion": "example.com/v1", "kind": "FenceTemplate", "name": "t"});
    json!({"remediation": {"templateRef": template}, "timeoutSeconds": 25})
}

fn term(type_: &str, status: &str) -> Value {
    json!({"type": type_, "status": status})
}

impl PolicyEdits {
    fn action(&self, name: &str, when: &Value, steps: &Value) -> Value {
        let limit = json!({"count": LIMIT, "withinSeconds": LIMIT_SECONDS});
        let time = |minute| (at(0) + seconds(60 * minute)).format("%H:%M").to_string();
        let windows = self.closed_minute.map(|minute| json!([{"start": time(minute + 1), "end": time(minute)}]));
        let repair = merged(steps.clone(), json!({"verifySeconds": VERIFY_SECONDS, "limit": limit}));
        let action = json!({"name": name, "when": when, "repair": repair});
        merged(action, windows.map_or(json!({}), |windows| json!({"maintenanceWindows": windows})))
    }

    pub fn object(&self, name: &str, generation: u64) -> Value {
        let mut budget = json!({"maxDisrupted": BUDGET, "haltAbove": "100%", "minIntervalSeconds": min_interval(name)});
        let (conditions, actions) = if name == "p" {
            budget["topologyKey"] = "zone".into();
            let when = json!({"allOf": [term("C", "True"), term("B", "False")]});
            (
                vec![("C", "Problem"), ("B", "Notice"), ("D", "Problem")],
                vec![self.action("fix", &when, &steps(self.steps))],
            )
        } else {
            let not_ready =
                ["False", "Unknown"].map(|status| merged(term("Ready", status), json!({"forSeconds": DEAD_AFTER})));
            let delete = json!({"deleteNode": {"withoutDrain": true}, "timeoutSeconds": 25});
            let patch = self.action("patch", &json!({"anyOf": [term("N", "True")]}), &steps(self.steps + 2));
            let dead = self.action("dead", &json!({"anyOf": not_ready}), &json!({"steps": [remediation(), delete]}));
            (vec![("N", "Notice")], vec![patch, dead])
        };
        let probe = |(type_, _): &(&str, _)| json!({"name": type_.to_lowercase(), "file": {"path": "/"}});
        let condition = |(type_, severity): &(&str, &str)| json!({"type": type_, "trueWhen": "Failing", "probes": [type_.to_lowercase()], "severity": severity});
        let annotations = Value::from_iter(self.is_paused.then_some((PAUSED, "true")));
        json!({
            "kind": "NodeConditionPolicy",
            "metadata": {"name": name, "uid": name, "generation": generation, "annotations": annotations},
            "spec": {
                "nodeSelector": {"matchLabels": {"pool": "a"}},
                "mode": if self.observes { "Observe" } else { "Enforce" },
                "heartbeatSeconds": HEARTBEAT,
                "staleAfterSeconds": 24,
                "probes": conditions.iter().map(probe).collect::<Value>(),
                "conditions": conditions.iter().map(condition).collect::<Value>(),
                "actions": if self.lacks_actions { Vec::new() } else { actions },
                "budget": budget,
            },
        })
    }
}
