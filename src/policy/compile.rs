//! Checks a policy and compiles it. This never fails: an invalid policy has problems, and still owns its conditions.

use std::collections::BTreeSet;
use std::sync::Arc;

use kube::ResourceExt;
use kube::api::ObjectMeta;
use serde::Deserialize;
use serde_json::{Value, json};

use super::compiled::{Policy, Probe, Selection};
use super::literals::unexpanded_path;
use super::log_rules::PatternCheck;
use super::problem::{Problem, ProblemKind};
use super::warnings::warnings;
use super::window::TimeZones;
use super::{log_rules, rules, schema_check};
use crate::api::annotations::PAUSED;
use crate::api::{
    MAX_PROBES, NodeConditionPolicy, POLICY_SPEC_SCHEMA, PROBE_KINDS, PolicySpec, ProbeKind, ProbeSpec,
    UncheckedPolicy, observation_schema,
};
use crate::cel::{CompileError, CostBudget, Expression, ResultType};
use crate::pattern::{Pattern, parsing_cost};
use crate::time::seconds;

/// The units for a pattern with repeat counts, which may have to be compiled to learn whether it is too large.
const REPEATS_COST: usize = 10_000;

pub fn compile(unchecked: &UncheckedPolicy) -> Policy {
    compile_within(unchecked, CostBudget::unlimited())
}

/// Checks regular expressions, those within expressions too, only as far as `patterns` pays for parsing them.
pub fn compile_within(unchecked: &UncheckedPolicy, mut patterns: CostBudget) -> Policy {
    let mut spec = if unchecked.spec.is_null() { json!({}) } else { unchecked.spec.clone() };
    let mut problems = schema_check::check(&mut spec, &POLICY_SPEC_SCHEMA, "spec");
    let decoded = problems.is_empty().then(|| PolicySpec::deserialize(&spec)).transpose().unwrap_or_else(|error| {
        problems.push(Problem::new("spec", format!("cannot be decoded: {error}")));
        None
    });
    problems.extend(decoded.iter().flat_map(rules::action_problems));

    // Every probe is checked, also where the spec breaks the schema, so that one fault does not hide the others.
    let mut probes = Vec::new();
    for (index, raw) in spec["probes"].as_array().into_iter().flatten().take(MAX_PROBES).enumerate() {
        let kind = decoded.as_ref().and_then(|spec| spec.probes.get(index)).map(|probe| &probe.kind);
        let mut conditions = decoded.iter().flat_map(|spec| &spec.conditions);
        let sets_condition = conditions.any(|condition| condition.probes.iter().any(|name| raw["name"] == **name));
        let path = format!("spec.probes[{index}]");
        probes.push(check_probe(raw, kind, &path, sets_condition, &mut patterns, &mut problems));
    }
    let selection = match &decoded {
        Some(spec) => spec.node_selector.clone().map_or(Selection::All, Selection::Labels),
        None => Selection::Nothing,
    };
    let resource =
        NodeConditionPolicy { metadata: unchecked.metadata.clone(), spec: decoded.unwrap_or_default(), status: None };
    with_defaults(resource, selection, probes, problems)
}

/// Whether the policy has the pause annotation. Any value but "false" pauses: whoever set it in an emergency meant it,
/// however they spelt it.
pub fn is_paused(metadata: &ObjectMeta) -> bool {
    let value = metadata.annotations.as_ref().and_then(|annotations| annotations.get(PAUSED));
    value.is_some_and(|value| !value.trim().eq_ignore_ascii_case("false"))
}

/// A probe's `where`, `expect` and `messageExpression`, and what is known of its log patterns.
#[derive(Default)]
struct ProbeParts {
    filter: Option<Expression>,
    expect: Option<Expression>,
    message: Option<Expression>,
    pattern_memory: Option<usize>,
    warnings: Vec<Problem>,
}

fn with_defaults(
    resource: NodeConditionPolicy,
    selection: Selection,
    parts: Vec<ProbeParts>,
    problems: Vec<Problem>,
) -> Policy {
    let (name, uid) = (resource.name_any(), resource.uid().unwrap_or_default());
    let NodeConditionPolicy { metadata, spec, .. } = resource;
    let mut warnings = warnings(&spec);
    warnings.extend(parts.iter().flat_map(|probe| probe.warnings.clone()));
    warnings.extend(log_rules::memory_warning(parts.iter().filter_map(|probe| probe.pattern_memory).sum()));
    let probe = |(mut spec, ProbeParts { filter, expect, message, pattern_memory, .. }): (ProbeSpec, _)| {
        if let Some(problem) = unexpanded_path(&spec) {
            spec.kind = ProbeKind::Unreadable(problem.to_string());
        }
        let reason = spec.reason.clone().unwrap_or_else(|| format!("{}Failed", camel_case(&spec.name)));
        Arc::new(Probe { spec, reason, filter, expect, message, pattern_memory })
    };
    let named = spec.actions.iter().flat_map(|action| action.when.terms()).map(|term| &term.type_);
    let foreign_types: BTreeSet<_> =
        named.filter(|type_| spec.conditions.iter().all(|it| it.type_ != **type_)).cloned().collect();
    let heartbeat = spec.heartbeat_seconds.unwrap_or(60);
    Policy {
        name,
        uid,
        generation: metadata.generation.unwrap_or(0),
        created: metadata.creation_timestamp.as_ref().map_or(0, |time| time.0.as_second()),
        selection,
        heartbeat: seconds(heartbeat),
        stale_after: seconds(spec.stale_after_seconds.unwrap_or(3 * heartbeat + 30)),
        startup_grace: seconds(spec.startup_grace_seconds.unwrap_or(0)),
        probes: spec.probes.into_iter().zip(parts).filter(|_| problems.is_empty()).map(probe).collect(),
        conditions: spec.conditions,
        mode: spec.mode,
        paused: is_paused(&metadata),
        logged_types: (spec.actions.iter())
            .flat_map(|action| action.when.terms().filter(|term| action.when.needs_changes_of(term)))
            .map(|term| term.type_.clone())
            .collect(),
        foreign_types: foreign_types.into_iter().collect(),
        time_zones: TimeZones::of(&spec.actions),
        actions: spec.actions,
        budget: spec.budget,
        problems,
        warnings,
        unreadable: Vec::new(),
        unreadable_probes: Vec::new(),
    }
}

/// Adds what the schema cannot see to `problems`, and compiles the expressions. `decoded` is `None` if the spec breaks
/// the schema. A field that already has a problem is passed over, so that none is reported twice.
fn check_probe(
    raw: &Value,
    decoded: Option<&ProbeKind>,
    path: &str,
    sets_condition: bool,
    patterns: &mut CostBudget,
    problems: &mut Vec<Problem>,
) -> ProbeParts {
    let Some(kind) = PROBE_KINDS.iter().copied().find(|kind| raw.get(kind).is_some()) else {
        return ProbeParts::default();
    };
    let has_no_problem = |problems: &[Problem], field: &str| {
        !problems.iter().any(|problem| problem.path.starts_with(&format!("{path}.{field}")))
    };
    let by_itself = (decoded.is_none() && has_no_problem(problems, kind)).then(|| decode_kind(raw, kind)).flatten();
    let settings = decoded.or(by_itself.as_ref());
    let checked = settings.and_then(|settings| check_patterns(settings, sets_condition, patterns));
    let with_path = |problem: &Problem| {
        Problem::new(format!("{path}.{kind}.{}", problem.path).trim_end_matches('.'), problem.message.clone())
    };
    problems.extend(settings.map(rules::probe_problems).iter().flatten().map(with_path));
    problems.extend(checked.iter().flat_map(|checked| &checked.problems).map(with_path));
    let mut expression = |field: &str, result_type| {
        let source = raw[field].as_str().filter(|_| has_no_problem(problems, field))?;
        let compiled = Expression::compile(source, observation_schema(kind), result_type, patterns);
        let report = |CompileError { message, is_unknown_name }| {
            let kind = if is_unknown_name { ProblemKind::UnknownName } else { ProblemKind::Invalid };
            problems.push(Problem::of_kind(kind, &format!("{path}.{field}"), message));
        };
        compiled.map_err(report).ok()
    };
    ProbeParts {
        pattern_memory: checked.as_ref().map(|checked| checked.memory),
        warnings: checked.iter().flat_map(|checked| &checked.warnings).map(with_path).collect(),
        filter: expression("where", ResultType::Bool),
        expect: expression("expect", ResultType::Bool),
        message: expression("messageExpression", ResultType::Text),
    }
}

/// Parses the regular expressions in a probe's settings. `None` if it has none, or `budget` does not pay for them.
fn check_patterns(kind: &ProbeKind, sets_condition: bool, budget: &mut CostBudget) -> Option<PatternCheck> {
    let mut pay_for = |pattern: &str| {
        let (parsing, case_folding) = parsing_cost(pattern);
        let repeats = if pattern.contains('{') { REPEATS_COST } else { 0 };
        budget.0.checked_sub(parsing + case_folding + repeats).map(|left| budget.0 = left)
    };
    let checked = match kind {
        ProbeKind::Log(log) => {
            log_rules::patterns(log).try_for_each(|(_, pattern)| pay_for(pattern))?;
            log_rules::check(log, sets_condition)
        }
        ProbeKind::Process(process) => {
            let pattern = process.command_pattern.as_deref()?;
            pay_for(pattern)?;
            let problem = Pattern::parse(pattern).err().map(|cause| Problem::new("commandPattern", cause));
            PatternCheck { problems: problem.into_iter().collect(), ..PatternCheck::default() }
        }
        _ => return None,
    };
    Some(checked)
}

/// Decodes only the settings of a probe's kind, since its other fields may be broken.
fn decode_kind(raw: &Value, kind: &str) -> Option<ProbeKind> {
    ProbeSpec::deserialize(&json!({"name": "", kind: raw[kind]})).ok().map(|probe| probe.kind)
}

fn camel_case(name: &str) -> String {
    let words = name.split('-').filter_map(|word| word.split_at_checked(1));
    words.map(|(initial, rest)| initial.to_uppercase() + rest).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{node, policy};

    #[test]
    fn defaults() {
        let policy = policy("p", json!({"probes": [{"name": "root-space-2", "file": {"path": "/"}}]}));
        let probe = &policy.probes[0];
        let times = [policy.heartbeat, policy.stale_after, probe.initial_delay(), probe.period(), probe.timeout()];
        assert_eq!(times.map(|time| time.as_secs()), [60, 210, 0, 10, 5]);
        assert_eq!((probe.failure_threshold(), probe.success_threshold()), (3, 1));
        assert_eq!(probe.reason, "RootSpace2Failed");
    }

    #[test]
    fn reports_every_problem_with_its_field() {
        let policy = policy(
            "p",
            json!({"heartbeatSecond": 1, "probes": [
                {"name": "a", "file": {"path": "/"}, "periodSeconds": "30s"},
                {"name": "b", "file": {"path": "/"}, "expect": "self.nubmer > 1"},
                {"name": "c", "file": null},
            ]}),
        );
        let found: Vec<_> = policy.problems.iter().map(Problem::to_string).collect();
        let expected = [
            "spec.heartbeatSecond: unknown field: did you mean \"heartbeatSeconds\"?",
            "spec.probes[0].periodSeconds: must be a whole number: write it with no unit and no quotes",
            "spec.probes[2]: a probe needs exactly one kind: set one of cloudNotice, dns, exec, file, filesystem, grpc, \
             httpGet, log, metric, node, peers, pod, process, sysfs, system, systemd, tcpSocket, and make a second probe for \
             another",
            "spec.probes[1].expect: has the unknown field \"nubmer\": did you mean \"number\"?",
        ];
        assert_eq!(found, expected);
        assert!(policy.probes.is_empty());
    }

    #[test]
    fn a_selector_that_breaks_the_schema_selects_nothing() {
        for selector in [json!({}), json!({"pool": "gpu"}), json!("gpu")] {
            let policy = policy("p", json!({"nodeSelector": selector}));
            assert!(!policy.is_valid() && !policy.selects(&node()), "{selector}");
        }
    }

    #[test]
    fn a_policy_at_every_limit_is_valid() {
        let probes: Vec<_> = (0..64).map(|n| json!({"name": format!("p{n}"), "file": {"path": "/"}})).collect();
        let names: Vec<_> = (48..64).map(|n| format!("p{n}")).collect();
        let conditions: Vec<_> =
            (0..32).map(|n| json!({"type": format!("C{n}"), "trueWhen": "Failing", "probes": names})).collect();
        assert_eq!(policy("p", json!({"probes": probes, "conditions": conditions})).cause(), "");
    }
}
