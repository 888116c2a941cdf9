//! Holds the state of a test's cluster against what a step expects.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::machine::TestMachine;
use super::names::{find_action, find_probe};
use crate::api::RepairAttempt;
use crate::condition::update::Verdicts;
use crate::policy::Policies;
use crate::probe::verdict::outcome::Outcome;
use crate::simulation::cluster::{RaisedEvent, Server};
use crate::snapshot::{NodeSnapshot, Taint};

const ABSENT: &str = "Absent";

/// One expectation that does not hold.
pub struct Mismatch {
    /// `None` if it is about the whole cluster.
    pub node: Option<String>,
    /// Its field within `expect`, such as `conditions.DiskSpaceLow`.
    pub field: String,
    pub expected: Value,
    pub found: Value,
}

/// All that an expectation can be about.
pub struct TestState<'a> {
    pub policies: &'a Policies,
    pub server: &'a Server,
    /// By policy, action and reason, as the metric `withheld_nodes` counts them.
    pub withheld: BTreeMap<(String, String, String), u32>,
}

impl TestState<'_> {
    /// `events` are those that no earlier step has held against an expectation for this node.
    pub fn of_node(&self, expect: &Value, machine: &TestMachine, events: &[&RaisedEvent]) -> Vec<Mismatch> {
        let (name, mut mismatches) = (&machine.setup.name, Vec::new());
        let node = self.server.stored.nodes.get(name.as_str());
        let mut hold = |field: String, expected: &Value, found: Value, holds: fn(&Value, &Value) -> bool| {
            if !holds(expected, &found) {
                mismatches.push(Mismatch { node: Some(name.clone()), field, expected: expected.clone(), found });
            }
        };
        for (section, expected) in entries(expect) {
            let field = section.clone();
            match (section.as_str(), node) {
                ("withheld", _) => {}
                ("exists", _) => hold(field, expected, node.is_some().into(), fits),
                ("repair", _) => hold(field, expected, self.repair(name), fits),
                ("events", _) => hold(field, expected, events.iter().map(|it| describe(it)).collect(), covers_events),
                (_, None) => hold(field, expected, "there is no such Node".into(), |_, _| false),
                ("cordoned", Some(node)) => hold(field, expected, node.cordoned_by.is_some().into(), fits),
                ("held", Some(node)) => hold(field, expected, node.is_held().into(), fits),
                ("taints", Some(node)) => {
                    hold(field, expected, node.taints.iter().map(taint).collect(), has_same_items)
                }
                (_, Some(node)) => {
                    for (key, expected) in entries(expected) {
                        hold(format!("{section}.{key}"), expected, self.entry(section, key, node, machine), fits);
                    }
                }
            }
        }
        mismatches
    }

    pub fn of_cluster(&self, expect: &Value) -> Vec<Mismatch> {
        let mismatch = |(key, expected): (&String, &Value)| {
            let (policy, action) = find_action(self.policies, key).ok()?;
            let own = self.withheld.iter().filter(|(key, _)| key.0 == policy.name && key.1 == action);
            let found: Value = own.map(|((.., reason), nodes)| (reason.as_str(), *nodes)).collect();
            let field = format!("withheld.{key}");
            (found != *expected).then(|| Mismatch { node: None, field, expected: expected.clone(), found })
        };
        entries(&expect["withheld"]).filter_map(mismatch).collect()
    }

    /// The state of one condition, probe, action, label or annotation.
    fn entry(&self, section: &str, key: &str, node: &NodeSnapshot, machine: &TestMachine) -> Value {
        match section {
            "conditions" => node.condition(key).map_or_else(
                || json!({"status": ABSENT}),
                |found| json!({"status": found.status, "reason": found.reason, "message": found.message}),
            ),
            "probes" => find_probe(self.policies, key).map_or(Value::Null, |(policy, probe)| {
                let (probes, names) = (&machine.agent.probes, (&policy.name, &probe.spec.name));
                let (verdict, message) = match probes.verdict(names.0, names.1) {
                    _ if !machine.agent.is_running() => (ABSENT, "the agent does not run".into()),
                    Some(Outcome::Pass) => ("Pass", String::new()),
                    Some(Outcome::Fail(message)) => ("Fail", message.clone()),
                    Some(Outcome::Error(message)) => ("Error", message.clone()),
                    None => probes.waits_for(names.0, names.1).map_or((ABSENT, String::new()), |why| ("Pending", why)),
                };
                json!({"verdict": verdict, "message": message})
            }),
            "actions" => find_action(self.policies, key).map_or(Value::Null, |(policy, action)| {
                let record = node.action_record();
                let is_applied = record.applied.get(&policy.name, action).is_some_and(|it| !it.is_only_a_reminder())
                    || record.removed_taints.get(&policy.name, action).is_some();
                json!(if is_applied { "Applied" } else { "NotApplied" })
            }),
            "labels" => node.label(key).unwrap_or(ABSENT).into(),
            _ => node.annotation(key).unwrap_or(ABSENT).into(),
        }
    }

    /// The node's latest repair.
    fn repair(&self, node: &str) -> Value {
        let repairs: Vec<_> =
            self.server.stored.repairs.values().filter(|repair| repair.spec.node_name == node).collect();
        let Some(latest) = repairs.iter().max_by_key(|repair| repair.order()) else {
            return json!({"phase": ABSENT, "count": 0});
        };
        let (status, attempts) = (&latest.status, latest.status.attempts.iter());
        let results = attempts.clone().map(|attempt| attempt.result.map_or(json!("Running"), |result| json!(result)));
        json!({
            "phase": status.phase,
            "reason": status.reason,
            "message": status.message,
            "action": latest.spec.action_name,
            "attempts": attempts.map(RepairAttempt::label).collect::<Value>(),
            "results": results.collect::<Value>(),
            "waitsForAck": status.waits_for_ack,
            "count": repairs.len(),
        })
    }
}

fn entries(map: &Value) -> impl Iterator<Item = (&String, &Value)> {
    map.as_object().into_iter().flatten()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// As kubectl writes it.
fn taint(Taint { key, value, effect, .. }: &Taint) -> String {
    if value.is_empty() { format!("{key}:{effect}") } else { format!("{key}={value}:{effect}") }
}

fn describe(RaisedEvent { event, .. }: &RaisedEvent) -> Value {
    json!({"type": if event.warning { "Warning" } else { "Normal" }, "reason": event.reason, "message": event.message})
}

/// A map fits if each of its fields does, and a `message` if it is a part of the real one.
fn fits(expected: &Value, found: &Value) -> bool {
    let Some(fields) = expected.as_object() else { return expected == found };
    fields.iter().all(|(name, value)| match (name.as_str(), value.as_str().zip(found[name].as_str())) {
        ("message", Some((part, whole))) => whole.contains(part),
        _ => *value == found[name],
    })
}

fn has_same_items(expected: &Value, found: &Value) -> bool {
    let is_within = |some: &Value, all: &Value| items(some).all(|item| items(all).any(|other| other == item));
    is_within(expected, found) && is_within(found, expected)
}

/// Each expected Event has come, and no Warning has come that is not expected.
fn covers_events(expected: &Value, found: &Value) -> bool {
    let mut warnings = items(found).filter(|event| event["type"] == "Warning");
    items(expected).all(|wanted| items(found).any(|event| fits(wanted, event)))
        && warnings.all(|event| items(expected).any(|wanted| fits(wanted, event)))
}
