//! Turns a test file that fits its schema into a scenario, and finds what the schema cannot: names that the policies do
//! not have, tests that expect nothing, and more work than a file may ask for.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use chrono::Datelike;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::given_log::GivenLines;
use super::given_probe::GivenFindings;
use super::names::{find_action, find_probe};
use super::observations;
use super::scenario::{NodeSetup, StepCommand, StepResult, TestCase, TestFile, TestRun, TestStep};
use crate::api::probe::log::LogSource;
use crate::api::{ActionSpec, Amount, ProbeKind, RepairStep, StepKind};
use crate::policy::{PROBLEMS_SHOWN, Policies, Problem};
use crate::text::{one_line, suggest};
use crate::time::Timestamp;

const DAY: u64 = 86_400;
/// What one file may ask for, each summed over its tests and their nodes.
const NODE_DAYS_LIMIT: u64 = 100;
const INPUTS_LIMIT: usize = 200_000;
/// A Monday, so that a test which has no start of its own is outside a weekend's window.
const DEFAULT_START: &str = "2026-01-05T12:00:00Z";

struct TestReader<'a> {
    policies: &'a Policies,
    /// The types of condition that a policy declares or that a test sets.
    types: BTreeSet<&'a str>,
    problems: Vec<Problem>,
}

pub fn read(file: &Value, policies: &Policies) -> Result<TestFile, Vec<Problem>> {
    let declared = policies.values().flat_map(|policy| &policy.conditions).map(|condition| condition.type_.as_str());
    let mut types: BTreeSet<_> = declared.chain(["Ready"]).collect();
    for holder in items(&file["tests"]).chain([file]) {
        let steps = items(&holder["steps"]).chain(items(&holder["setup"]));
        for fields in items(&holder["nodes"]).chain(steps.map(|step| &step["set"])) {
            types.extend(entries(&fields["conditions"]).map(|(type_, _)| type_.as_str()));
        }
    }
    let mut reader = TestReader { policies, types, problems: Vec::new() };
    let setup = reader.steps(&file["setup"], "setup");
    let tests = items(&file["tests"]).enumerate().map(|(index, test)| reader.test(file, test, index)).collect();
    let file = TestFile { setup, tests };
    if reader.is_within_limits(&file) {
        reader.check_node_names(&file);
    }
    // What the tests inherit is read once for each of them.
    let mut seen = BTreeSet::new();
    reader.problems.retain(|problem| seen.insert(problem.to_string()));
    if reader.problems.is_empty() { Ok(file) } else { Err(reader.problems) }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn entries(map: &Value) -> impl Iterator<Item = (&String, &Value)> {
    map.as_object().into_iter().flatten()
}

/// The schema has made sure of the type, so only a field that is left out gives the default.
fn typed<T: DeserializeOwned + Default>(value: &Value) -> T {
    T::deserialize(value).unwrap_or_default()
}

/// Reads such as `1h30m`, whose form the schema has checked.
fn duration(value: &Value) -> Option<Duration> {
    let seconds = value.as_str()?.split_inclusive(char::is_alphabetic).map(|part| {
        let units = [('s', 1), ('m', 60), ('h', 3600), ('d', DAY)];
        units.iter().find_map(|(unit, length)| part.strip_suffix(*unit)?.parse::<u64>().ok()?.checked_mul(*length))
    });
    seconds.sum::<Option<u64>>().map(Duration::from_secs)
}

impl TestReader<'_> {
    fn report(&mut self, path: &str, message: impl Into<String>) {
        self.problems.push(Problem::new(path, message));
    }

    fn test(&mut self, file: &Value, test: &Value, index: usize) -> TestCase {
        let path = format!("tests[{index}]");
        let inherited = |field: &str| match test.get(field) {
            Some(own) => (own, format!("{path}.{field}")),
            None => (&file[field], field.to_owned()),
        };
        let ((start, start_path), (limit, limit_path)) = (inherited("start"), inherited("maxDisruptedNodes"));
        let start = start.as_str().unwrap_or(DEFAULT_START).parse::<Timestamp>().ok();
        let start = start.filter(|start| (1971..9000).contains(&start.year())).unwrap_or_else(|| {
            self.report(&start_path, format!("must be a date and time with its zone, such as {DEFAULT_START}"));
            Timestamp::default()
        });
        let limit = if limit.is_number() { limit.to_string() } else { limit.as_str().unwrap_or("20%").to_owned() };
        let max_disrupted = limit.parse().unwrap_or_else(|remedy| {
            self.report(&limit_path, format!("is not valid: {remedy}"));
            Amount::Nodes(0)
        });
        let (nodes, nodes_path) = inherited("nodes");
        let (nodes, steps) = (self.nodes(nodes, &nodes_path), self.steps(&test["steps"], &format!("{path}.steps")));
        if steps.iter().all(|step| step.expect.is_null()) {
            self.report(&path, "expects nothing, so it cannot fail: give one of its steps an `expect`");
        }
        TestCase { name: typed(&test["name"]), start, max_disrupted, nodes, steps }
    }

    fn nodes(&mut self, given: &Value, path: &str) -> Vec<NodeSetup> {
        let (unnamed, mut nodes) = (serde_json::json!([{}]), Vec::<NodeSetup>::new());
        for (index, node) in items(if given.is_null() { &unnamed } else { given }).enumerate() {
            let name = node["name"].as_str().unwrap_or("worker").to_owned();
            if nodes.iter().any(|earlier| earlier.name == name) {
                self.report(&format!("{path}[{index}].name"), format!("an earlier node is also {name}: rename one"));
            }
            let uptime = duration(&node["uptime"]).unwrap_or(Duration::from_secs(DAY));
            let has_joined = node["joined"] != false;
            nodes.push(NodeSetup { name, has_joined, uptime, fields: typed(node), of_pods: typed(node) });
        }
        nodes
    }

    fn steps(&mut self, given: &Value, path: &str) -> Vec<TestStep> {
        items(given).enumerate().map(|(index, step)| self.step(step, format!("{path}[{index}]"))).collect()
    }

    fn step(&mut self, given: &Value, path: String) -> TestStep {
        let mut observe = Vec::new();
        for (key, fields) in entries(&given["observe"]) {
            let path = format!("{path}.observe.{key}");
            match find_probe(self.policies, key) {
                Ok(_) if !fields.is_object() => self.report(&path, "must be a map of what the probe observes"),
                Ok((policy, probe)) => {
                    let findings = observations::read(probe, fields, &path, &mut self.problems);
                    observe.push(((policy.name.clone(), probe.spec.name.clone()), Rc::new(findings)));
                }
                Err(message) => self.report(&path, message),
            }
        }
        self.check_names(&given["expect"], &format!("{path}.expect"));
        TestStep {
            nodes: typed(&given["node"]),
            set: typed(&given["set"]),
            remove: typed(&given["remove"]),
            results: self.results(&given["results"], &format!("{path}.results")),
            named_results: self.named_results(&given["results"]["steps"], &format!("{path}.results.steps")),
            run: given.get("run").and_then(|run| self.run(run, &format!("{path}.run"))),
            observe,
            commands: typed::<Vec<StepCommand>>(&given["do"]),
            log: given.get("log").map(|log| self.log(typed(log), &format!("{path}.log"))),
            wait: duration(&given["wait"]).unwrap_or_default(),
            expect: given["expect"].clone(),
            path,
        }
    }

    fn results(&mut self, given: &Value, path: &str) -> Vec<(StepKind, StepResult)> {
        let mut kinds = Vec::new();
        for action in self.policies.values().flat_map(|policy| &policy.actions) {
            kinds.extend(action.drain.as_ref().map(|_| StepKind::Drain));
            kinds.extend(action.all_steps().filter_map(RepairStep::kind));
        }
        let result = |(name, result): (&String, &Value)| {
            let kind = kinds.iter().find(|kind| kind.as_str() == name);
            if kind.is_none() {
                self.report(&format!("{path}.{name}"), "no action of the policies has such a step: remove it");
            }
            Some((*kind?, typed(result)))
        };
        entries(given).filter(|(name, _)| *name != "steps").filter_map(result).collect()
    }

    fn named_results(&mut self, given: &Value, path: &str) -> Vec<(String, StepResult)> {
        let steps = self.policies.values().flat_map(|policy| &policy.actions).flat_map(ActionSpec::all_steps);
        let names: BTreeSet<_> = steps.filter_map(RepairStep::name).collect();
        for (name, _) in entries(given).filter(|(name, _)| !names.contains(name.as_str())) {
            let remedy = suggest(name, names.iter().copied());
            self.report(&format!("{path}.{name}"), format!("no step has this template or program: {remedy}"));
        }
        entries(given).map(|(name, result)| (name.clone(), typed(result))).collect()
    }

    fn run(&mut self, given: &Value, path: &str) -> Option<TestRun> {
        match find_action(self.policies, given["action"].as_str()?) {
            Ok((policy, action)) if policy.action(action)?.repair.is_some() => {
                return Some(TestRun { policy: policy.name.clone(), action: action.into(), now: given["now"] == true });
            }
            Ok(_) => self.report(path, "this action has no repair: name one that has"),
            Err(message) => self.report(path, message),
        }
        None
    }

    /// Fills in the source and the path where the policies leave no choice.
    fn log(&mut self, mut log: GivenLines, path: &str) -> GivenLines {
        let probes = self.policies.values().flat_map(|policy| &policy.probes);
        let (mut all, mut fitting) = (BTreeSet::new(), Vec::new());
        for probe in probes {
            let ProbeKind::Log(settings) = &probe.spec.kind else { continue };
            let place = (settings.source, settings.path.clone().filter(|_| settings.source == LogSource::File));
            let file = place.1.as_ref().map(|path| format!(", path: {path}")).unwrap_or_default();
            all.insert(format!("{{source: {:?}{file}}}", place.0));
            let fits = log.source.is_none_or(|source| source == place.0) && (log.path.is_none() || log.path == place.1);
            fitting.extend((fits && !fitting.contains(&place)).then_some(place));
        }
        let choices = all.into_iter().collect::<Vec<_>>().join(" or ");
        match fitting.as_slice() {
            [(source, file)] => (log.source, log.path) = (Some(*source), file.clone()),
            [] if choices.is_empty() => self.report(path, "the policies have no log probe: remove it"),
            [] => self.report(path, format!("no probe reads this log: give {choices}")),
            _ => self.report(path, format!("the policies read several logs: give {choices}")),
        }
        if log.source.is_some_and(|it| it != LogSource::Journal) && (log.unit.is_some() || log.identifier.is_some()) {
            self.report(path, "only the journal has a unit and an identifier: remove them");
        }
        if log.lines.is_empty() && log.error.is_none() {
            self.report(path, "says nothing: give it `lines` or `error`");
        }
        log
    }

    /// A misspelt name would make an expectation such as `Absent` hold for ever.
    fn check_names(&mut self, expect: &Value, path: &str) {
        for section in ["conditions", "probes", "actions", "withheld"] {
            for (key, _) in entries(&expect[section]) {
                let problem = match section {
                    "conditions" if self.types.contains(key.as_str()) => None,
                    "conditions" => {
                        let remedy = suggest(key, self.types.iter().copied());
                        Some(format!("no policy declares this condition, and no step sets it: {remedy}"))
                    }
                    "probes" => find_probe(self.policies, key).err(),
                    _ => find_action(self.policies, key).err(),
                };
                self.problems.extend(problem.map(|message| Problem::new(&format!("{path}.{section}.{key}"), message)));
            }
        }
    }

    fn check_node_names(&mut self, file: &TestFile) {
        let (mut reported, tests) = (BTreeSet::new(), file.tests.iter());
        for (test, step) in tests.flat_map(|test| file.setup.iter().chain(&test.steps).map(move |step| (test, step))) {
            let names = || test.nodes.iter().map(|node| node.name.as_str());
            for name in step.nodes.iter().filter(|name| names().all(|known| known != *name)) {
                if reported.len() > PROBLEMS_SHOWN {
                    return;
                } else if reported.insert((&step.path, name)) {
                    let message =
                        format!("the test has no node \"{}\": {}", one_line(name, 64), suggest(name, names()));
                    self.report(&format!("{}.node", step.path), message);
                }
            }
        }
    }

    /// Reports the step with which the file passes a limit.
    fn is_within_limits(&mut self, file: &TestFile) -> bool {
        let (mut node_seconds, mut inputs) = (0_u64, 0);
        for test in &file.tests {
            for step in file.setup.iter().chain(&test.steps) {
                let targets = step.observe.iter().map(|(_, findings)| match &**findings {
                    GivenFindings::Single(_) => 1,
                    GivenFindings::Many(targets) => targets.len(),
                });
                let lines = step.log.as_ref().map_or(0, |log| log.lines.len());
                inputs += (1 + lines + targets.sum::<usize>()) * test.nodes.len();
                node_seconds += step.wait.as_secs() * test.nodes.len() as u64;
                let excess = if node_seconds > NODE_DAYS_LIMIT * DAY {
                    format!("wait for more than {NODE_DAYS_LIMIT} days")
                } else if inputs > INPUTS_LIMIT {
                    format!("have more than {INPUTS_LIMIT} steps, observations and lines")
                } else {
                    continue;
                };
                let message =
                    format!("with this, the tests {excess}, counted for each node: shorten or split the file");
                self.report(&step.path, message);
                return false;
            }
        }
        true
    }
}
