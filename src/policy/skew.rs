//! Runs as much as possible of a policy that was written for a later release.
//!
//! During an upgrade the CRD is newer than the agents and the controller, and may accept fields that they do not know.
//! That must not turn the policy's conditions Unknown. Files are held to the whole schema instead, by `compile`.
//!
//! A misspelt name in an expression cannot be told from a later release's, so it too costs only its own probe.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use super::compile::compile_within;
use super::compiled::{Policy, Probe};
use super::problem::{Problem, ProblemKind};
use crate::api::{ActionSpec, ConditionStatus, ProbeKind, ProbeSpec, UncheckedPolicy};
use crate::cel::CostBudget;

/// The fields of the spec that only the controller's actions depend on.
const ACTION_FIELDS: [&str; 3] = ["actions", "budget", "mode"];

/// The units that checking one policy's regular expressions may cost. Both roles do that on their main thread, where
/// every other policy waits for it. An agent parses the rest on other threads, once it needs them.
const PATTERN_CHECK_UNITS: usize = 500_000;

/// Compiles a policy that the API server has accepted.
pub fn compile_stored(stored: &UncheckedPolicy) -> Policy {
    let compile = |policy: &UncheckedPolicy| compile_within(policy, CostBudget(PATTERN_CHECK_UNITS));
    let strict = compile(stored);
    let is_unknown = |problem: &&Problem| {
        matches!(problem.kind, ProblemKind::UnknownField | ProblemKind::UnknownValue | ProblemKind::UnknownName)
    };
    if !strict.problems.iter().any(|problem| is_unknown(&problem)) {
        return strict;
    }
    let mut readable = stored.clone();
    let (mut unreadable, mut unreadable_probes) = (Vec::new(), Vec::new());
    for problem in strict.problems.iter().filter(is_unknown) {
        let (field, index, rest) = split(&problem.path);
        match (field, index, rest) {
            ("probes", Some(index), _) => unreadable_probes.push((index, problem)),
            (field, ..) if ACTION_FIELDS.contains(&field) => unreadable.push(problem.clone()),
            // A new field of the spec or of a condition may be meant to hold actions back.
            (field, None, "") | ("conditions", Some(_), field) if problem.kind == ProblemKind::UnknownField => {
                let parent = index.map_or_else(String::new, |index| format!("/conditions/{index}"));
                readable.spec.pointer_mut(&parent).and_then(Value::as_object_mut).map(|fields| fields.remove(field));
                unreadable.push(problem.clone());
            }
            _ => {}
        }
    }
    let Some(spec) = readable.spec.as_object_mut() else { return strict };
    if !unreadable.is_empty() {
        spec.retain(|field, _| !ACTION_FIELDS.contains(&field.as_str()));
    }
    // A policy with actions alone would now be empty, which the schema refuses.
    let has_probes = spec.get("probes").and_then(Value::as_array).is_some_and(|probes| !probes.is_empty());
    if !has_probes {
        spec.insert("probes".into(), json!([stand_in(&json!("none"))]));
    }
    for (index, _) in &unreadable_probes {
        if let Some(probe) = readable.spec["probes"].get_mut(index) {
            *probe = stand_in(&probe["name"]);
        }
    }

    let mut policy = compile(&readable);
    if !policy.is_valid() {
        // What is wrong with it is wrong in any release, so all of it is reported.
        return Policy { problems: strict.problems.clone(), ..policy };
    }
    if !has_probes {
        policy.probes.clear();
    }
    policy.unreadable_probes = unreadable_probes.iter().map(|(_, problem)| Problem::clone(problem)).collect();
    for (index, problem) in unreadable_probes.into_iter().rev() {
        if policy.probes.get(index).is_some_and(|probe| acts_on_error_of(&policy, probe)) {
            unreadable.push(problem.clone());
        }
        if let Some(probe) = policy.probes.get_mut(index) {
            let cause = format!("this agent cannot read the probe: upgrade nodepulse, or correct {problem}");
            let spec = ProbeSpec { kind: ProbeKind::Unreadable(cause), ..probe.spec.clone() };
            *probe = Arc::new(Probe {
                spec,
                reason: probe.reason.clone(),
                filter: None,
                expect: None,
                message: None,
                pattern_memory: None,
            });
        }
    }
    if !unreadable.is_empty() {
        // They start and release nothing. Their names let the status go on counting the nodes that they are applied on.
        let actions = stored.spec["actions"].as_array().into_iter().flatten();
        let name_only = |action: &Value| ActionSpec::deserialize(&json!({"name": action["name"], "when": {}})).ok();
        (policy.actions, policy.unreadable) = (actions.filter_map(name_only).collect(), unreadable);
        policy.mode = Deserialize::deserialize(&stored.spec["mode"]).unwrap_or_default();
    }
    policy
}

/// Whether an action asks for Unknown of a condition that lists `probe`. It would start on every node for a mistake in
/// the policy, which says nothing about any node.
fn acts_on_error_of(policy: &Policy, probe: &Probe) -> bool {
    let terms = policy.actions.iter().flat_map(|action| action.when.terms());
    let asked = terms.filter(|term| term.status == ConditionStatus::Unknown);
    asked.filter_map(|term| policy.condition(&term.type_)).any(|condition| condition.probes.contains(&probe.spec.name))
}

/// A valid probe with the same name, so that the conditions which name it stay valid.
fn stand_in(name: &Value) -> Value {
    json!({"name": name, "file": {"path": "/"}, "failureThreshold": 1})
}

/// Takes `spec.conditions[2].weight` apart into the spec's field, the index in it, and the rest.
fn split(path: &str) -> (&str, Option<usize>, &str) {
    let path = path.strip_prefix("spec.").unwrap_or(path);
    let (first, rest) = path.split_once('.').unwrap_or((path, ""));
    let (field, index) = first.split_once('[').unwrap_or((first, ""));
    (field, index.trim_end_matches(']').parse().ok(), rest)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::compile;

    fn with(pointer: &str, value: Value) -> UncheckedPolicy {
        let mut spec = json!({
            "nodeSelector": {"matchLabels": {"a": "b"}},
            "probes": [{"name": "a", "file": {"path": "/"}}, {"name": "b", "dns": {"name": "x"}}],
            "conditions": [{"type": "C", "trueWhen": "Failing", "probes": ["a", "b"]}],
            "actions": [{"name": "act", "when": {"anyOf": [{"type": "C", "status": "True"}]}, "cordon": true}],
            "budget": {},
        });
        match (pointer.rsplit_once('/').unwrap(), spec.pointer(pointer).is_some()) {
            (_, true) => *spec.pointer_mut(pointer).unwrap() = value,
            ((parent, field), false) => spec.pointer_mut(parent).unwrap()[field] = value,
        }
        json!({"spec": spec}).into()
    }

    #[test]
    fn costly_patterns_are_left_unparsed_and_the_cheap_ones_after_them_are_not() {
        let log = |name: &str, pattern: &str| json!({"name": name, "log": {"source": "Kernel", "pattern": pattern}});
        let costly = format!(r"(?i)[{}](", r"\pL".repeat(600));
        let process =
            json!({"name": "c", "process": {"commandPattern": format!("(?ix){}(", "[a - \u{10ffff}]".repeat(6))}});
        let stored = json!({"spec": {"probes": [log("a", &costly), log("b", "cheap"), process]}}).into();
        let is_parsed = compile_stored(&stored).probes.iter().map(|it| it.pattern_memory.is_some()).collect::<Vec<_>>();
        assert_eq!(is_parsed, [false, true, false]);
        assert_eq!(compile(&stored).problems.len(), 2);
    }

    #[test]
    fn what_is_unknown_costs_only_its_own_part() {
        let later = json!({"name": "act", "when": {"anyOf": [{"type": "C", "status": "True"}]}, "migrate": {}});
        for (pointer, value, is_valid, can_act, unreadable_probes) in [
            ("/actions/0", later, true, false, 0),
            ("/actions/0/release", json!("Later"), true, false, 0),
            ("/budget/rackKey", json!("zone"), true, false, 0),
            ("/conditions/0/weight", json!(2), true, false, 0),
            ("/budget/maxDisrupted", json!({"perZone": 1}), true, false, 0),
            ("/suspend", json!(true), true, false, 0),
            ("/probes/1", json!({"name": "b", "smart": {}}), true, true, 1),
            ("/probes/1/unless", json!("true"), true, true, 1),
            ("/probes/1/dns/recordType", json!("CAA"), true, true, 1),
            ("/nodeSelector/matchFields", json!([]), false, false, 0),
            ("/conditions/0/trueWhen", json!("Flapping"), false, false, 0),
            ("/probes/0/expect", json!("self.errors == 0"), true, true, 1),
            ("/probes/0/expect", json!("self.content.reverse() == ''"), true, true, 1),
            ("/probes/0/expect", json!("[1].all(index, item, index < item)"), true, true, 1),
            ("/probes/0/messageExpression", json!("self.owner"), true, true, 1),
            ("/probes/0/expect", json!("self.exists =="), false, false, 0),
            ("/probes/0/expect", json!("self.content == 1"), false, false, 0),
            ("/probes/0/expect", json!("self.content.matches('(')"), false, false, 0),
        ] {
            let stored = with(pointer, value);
            assert!(!compile(&stored).is_valid(), "{pointer}");
            let policy = compile_stored(&stored);
            let unreadable = policy.probes.iter().filter(|probe| matches!(probe.spec.kind, ProbeKind::Unreadable(_)));
            assert_eq!(
                (policy.is_valid(), policy.can_act(), unreadable.count()),
                (is_valid, can_act, unreadable_probes),
                "{pointer}"
            );
            assert_eq!(policy.mistakes().is_some(), !is_valid || unreadable_probes > 0, "{pointer}");
            if is_valid {
                assert_eq!(
                    (policy.probes.len(), policy.conditions.len(), policy.actions.len()),
                    (2, 1, 1),
                    "{pointer}"
                );
            }
        }
    }

    #[test]
    fn an_unreadable_probe_starts_no_action_that_asks_for_unknown() {
        let mut stored = with("/actions/0/when/anyOf/0/status", json!("Unknown"));
        stored.spec["probes"][0]["expect"] = "self.exits".into();
        let policy = compile_stored(&stored);
        assert_eq!((policy.is_valid(), policy.is_frozen()), (true, true));
        assert!(policy.why_actions_are_frozen().contains("spec.probes[0].expect"));
        stored.spec["conditions"][0]["probes"] = json!(["b"]);
        assert!(!compile_stored(&stored).is_frozen());
    }

    #[test]
    fn a_stored_policys_patterns_are_checked_only_up_to_a_cost() {
        let large = vec!["self.content.matches('[ab]{3000}')"; 50].join(" || ");
        let stored = with("/probes/0/expect", json!(format!("{large} || self.content.matches('(')")));
        assert_eq!((compile(&stored).is_valid(), compile_stored(&stored).is_valid()), (false, true));
    }

    #[test]
    fn a_policy_with_actions_alone_is_frozen_and_needs_no_agent() {
        let mut stored = with("/budget/rackKey", json!("zone"));
        (stored.spec["probes"], stored.spec["conditions"]) = (Value::Null, Value::Null);
        let policy = compile_stored(&stored);
        assert_eq!((policy.is_valid(), policy.is_frozen(), policy.probes.len()), (true, true, 0));
    }
}
