//! Reads what a test says that a probe observes, refuses what the probe could not, and fills in the rest.

use std::path::Path;

use serde_json::{Map, Value, json};

use super::given_probe::{GivenFindings, GivenResult};
use crate::api::{MAX_TARGETS, ProbeKind, observation_schema};
use crate::glob::Exclusions;
use crate::policy::{Probe, Problem, schema_check};
use crate::probe::ProbeError;
use crate::text::{one_line, suggest};

type MakeError = fn(String) -> ProbeError;

/// The ways for a run to have no observation. No kind has a field with one of these names.
const ERRORS: [(&str, MakeError); 3] = [
    ("unreachable", ProbeError::Unreachable),
    ("badResponse", ProbeError::BadResponse),
    ("error", ProbeError::CannotObserve),
];

/// By kind, the field that decides if a probe has no `expect`.
const DECIDING_FIELDS: [(&str, &str); 7] = [
    ("dns", "responseCode"),
    ("exec", "exitCode"),
    ("grpc", "status"),
    ("httpGet", "status"),
    ("pod", "ready"),
    ("process", "count"),
    ("systemd", "activeState"),
];

/// The values of the text fields that have few, which their schemas do not list.
const STATES: [(&str, &str, &[&str]); 2] = [
    ("grpc", "status", &["SERVING", "NOT_SERVING", "UNKNOWN", "SERVICE_UNKNOWN"]),
    (
        "systemd",
        "activeState",
        &["active", "reloading", "refreshing", "inactive", "failed", "activating", "deactivating", "maintenance"],
    ),
];

struct ObservationReader<'a> {
    probe: &'a Probe,
    problems: &'a mut Vec<Problem>,
}

/// `given` is a map. The result is of no use if there is a new problem.
pub fn read(probe: &Probe, given: &Value, path: &str, problems: &mut Vec<Problem>) -> GivenFindings {
    let (kind, mut reader) = (&probe.spec.kind, ObservationReader { probe, problems });
    let is_error = ERRORS.iter().any(|(name, _)| given.get(name).is_some());
    match (kind, given.get("targets")) {
        (ProbeKind::Log(_), _) => reader.report(path, "is a log probe: give it lines with the step's `log`"),
        (ProbeKind::Node(_), _) => reader.report(path, "looks at the Node: change that with the step's `set`"),
        (_, Some(targets)) if kind.has_many_targets() && given.as_object().is_some_and(|it| it.len() == 1) => {
            return GivenFindings::Many(reader.targets(targets, &format!("{path}.targets")));
        }
        (_, Some(_)) if !kind.has_many_targets() => {
            reader.report(path, "has one target: remove `targets`, and give the fields directly")
        }
        _ if kind.has_many_targets() && !is_error => {
            reader.report(path, "has many targets: give only `targets`, with the fields of each under its name")
        }
        _ => return GivenFindings::Single(reader.result(given, own_target(kind), path)),
    }
    GivenFindings::Many(Vec::new())
}

/// What `self.target` is for a probe with one target, unless the test says otherwise.
fn own_target(kind: &ProbeKind) -> Option<&str> {
    match kind {
        ProbeKind::File(settings) => settings.path.as_deref(),
        ProbeKind::Filesystem(settings) => settings.path.as_deref(),
        _ => kind.endpoint().and_then(|endpoint| endpoint.socket_path.as_deref()),
    }
}

impl ObservationReader<'_> {
    fn report(&mut self, path: &str, message: impl Into<String>) {
        self.problems.push(Problem::new(path, message));
    }

    fn targets(&mut self, given: &Value, path: &str) -> Vec<(String, GivenResult)> {
        let Some(targets) = given.as_object().filter(|targets| targets.len() <= MAX_TARGETS) else {
            self.report(path, format!("must be a map of up to {MAX_TARGETS} targets by name: write {{}} for none"));
            return Vec::new();
        };
        let (glob, exclude) = match &self.probe.spec.kind {
            ProbeKind::File(settings) => (settings.glob.clone(), settings.exclude.as_slice()),
            ProbeKind::Sysfs(settings) => (Some(settings.glob.clone()), settings.exclude.as_slice()),
            ProbeKind::Filesystem(settings) => {
                (Some("/**".into()), settings.mounts.as_ref().map_or([].as_slice(), |mounts| &mounts.exclude))
            }
            _ => (None, [].as_slice()),
        };
        // An exclusion is held against a whole path, in the syntax of a glob.
        let matcher = glob.as_ref().and_then(|glob| Exclusions::new(std::slice::from_ref(glob)).ok());
        let exclusions = Exclusions::new(exclude).ok();
        let mut read = |(name, fields): (&String, &Value)| {
            let path = format!("{path}.{name}");
            if let Some(glob) =
                glob.as_ref().filter(|_| matcher.as_ref().is_some_and(|it| !it.excludes(Path::new(name))))
            {
                self.report(&path, format!("is no path that the probe finds: give one that matches {glob}"));
            } else if glob.is_none() && !name.contains('/') {
                self.report(&path, "is no Pod: write NAMESPACE/NAME");
            }
            let result = self.result(fields, Some(name), &path);
            let is_found = !exclusions.as_ref().is_some_and(|exclusions| exclusions.excludes(Path::new(name)));
            is_found.then(|| (name.clone(), result))
        };
        targets.iter().filter_map(&mut read).collect()
    }

    fn result(&mut self, given: &Value, target: Option<&str>, path: &str) -> GivenResult {
        if let Some((name, error)) = ERRORS.iter().find(|(name, _)| given.get(name).is_some()) {
            let cause = given[name].as_str().filter(|_| given.as_object().is_some_and(|fields| fields.len() == 1));
            if cause.is_none() {
                self.report(&format!("{path}.{name}"), "must be the text of the cause, with no other field beside it");
            }
            return Err(error(cause.unwrap_or_default().to_owned()));
        }
        let (mut fields, schema) = (given.clone(), observation_schema(self.probe.spec.kind.name()));
        let known = self.problems.len();
        if let Some(fields) = fields.as_object_mut() {
            fields.retain(|_, value| !value.is_null());
            self.hold_to_kind(fields, target, path);
        }
        let mut missing = Vec::new();
        self.fill_in(&mut fields, schema, path, &mut missing);
        self.problems.extend(schema_check::check(&mut fields, schema, path));
        // A field that seems to be missing is most often the one that was misspelt.
        if self.problems.len() == known {
            self.problems.extend(missing);
        }
        self.hold_to_ranges(&fields, path);
        Ok(fields)
    }

    /// Applies what the kind's schema does not say: which fields go together, and which the probe's settings rule out.
    fn hold_to_kind(&mut self, fields: &mut Map<String, Value>, target: Option<&str>, path: &str) {
        let kind = &self.probe.spec.kind;
        let mut refused: Vec<(String, String)> = Vec::new();
        let mut refuse = |field: &str, why: &str| refused.push((field.to_owned(), why.to_owned()));
        let has = |field: &str| fields.contains_key(field);
        match kind {
            ProbeKind::File(_) if fields.get("exists") == Some(&false.into()) => {
                if kind.has_many_targets() {
                    refuse("exists", "is never false, since a glob finds only what exists: leave the target out");
                }
                let is_shared = |name: &&String| matches!(name.as_str(), "exists" | "target" | "durationSeconds");
                for name in fields.keys().filter(|name| !is_shared(name)) {
                    refuse(name, "is absent for a file that does not exist: remove it");
                }
            }
            ProbeKind::File(_) => _ = fields.entry("exists").or_insert(true.into()),
            ProbeKind::Filesystem(settings) => {
                let has_write_result = has("writable");
                if fields.get("stopped") == Some(&true.into())
                    && *fields.entry("readOnly").or_insert(true.into()) != true
                {
                    refuse("readOnly", "is true of a filesystem that has stopped: remove it");
                }
                if has_write_result && !settings.write_test {
                    refuse("writable", "is absent unless the probe sets writeTest: remove it");
                } else if settings.write_test {
                    let is_writable = fields.get("readOnly") != Some(&true.into());
                    fields.entry("writable").or_insert(is_writable.into());
                }
                fields.entry("mountPoint").or_insert(target.into());
            }
            ProbeKind::Metric(settings) => {
                if has("quantile") && settings.quantile.is_none() {
                    refuse("quantile", "is absent unless the probe sets quantile: remove it");
                }
                for name in ["values", "series"].into_iter().filter(|name| fields.get(*name) == Some(&json!([]))) {
                    refuse(name, "is never empty: remove it, as it is absent when no series matches");
                }
                if let Some(Value::Array(series)) = fields.get("series").filter(|_| !has("values")) {
                    let values = series.iter().map(|series| series["value"].as_f64().unwrap_or_default()).collect();
                    fields.insert("values".into(), values);
                }
            }
            ProbeKind::HttpGet(_)
                if fields.get("status").and_then(Value::as_i64).is_some_and(|code| !(100..1000).contains(&code)) =>
            {
                refuse("status", "has three digits: for no answer at all, write unreachable");
            }
            ProbeKind::Pod(_) => {
                let count = |name: &str| fields.get(name).and_then(Value::as_u64);
                if count("count").is_some_and(|all| count("ready") > Some(all)) {
                    refuse("ready", "is never more than count: lower it");
                }
            }
            ProbeKind::Sysfs(settings) => {
                for name in ["number", "increase"].into_iter().filter(|name| has(name)) {
                    refuse(name, "is worked out from `text`: give the attributes there");
                }
                let given = fields.get("text").and_then(Value::as_object).into_iter().flat_map(Map::keys);
                for name in given.filter(|name| !settings.attributes.contains(name)) {
                    let remedy = suggest(name, settings.attributes.iter().map(String::as_str));
                    refuse(&format!("text.{name}"), &format!("is not among the probe's attributes: {remedy}"));
                }
            }
            _ => {}
        }
        for (_, field, states) in STATES.iter().filter(|(of, ..)| *of == kind.name()) {
            if let Some(state) = fields.get(*field).and_then(Value::as_str).filter(|state| !states.contains(state)) {
                let remedy = suggest(state, states.iter().copied());
                refuse(field, &format!("is never \"{}\": {remedy}", one_line(state, 64)));
            }
        }
        for (field, why) in refused {
            self.report(&format!("{path}.{field}"), why);
        }
        fields.entry("durationSeconds").or_insert(0.into());
        if let Some(target) = target {
            fields.entry("target").or_insert(target.into());
        }
    }

    /// Fills in the fields that every observation has. A number or a text that the result depends on gets no default,
    /// since the test would then pass or fail by a value that nobody chose.
    fn fill_in(&self, value: &mut Value, schema: &Value, path: &str, missing: &mut Vec<Problem>) {
        if let Value::Array(items) = value {
            for (index, item) in items.iter_mut().enumerate() {
                self.fill_in(item, &schema["items"], &format!("{path}[{index}]"), missing);
            }
        }
        let Some(fields) = value.as_object_mut() else { return };
        for name in schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str) {
            let field = &schema["properties"][name];
            // The schema itself asks for a field that has a list of values.
            if fields.contains_key(name) || field["enum"].is_array() {
                continue;
            }
            let default = match field["type"].as_str() {
                Some("boolean") => json!(false),
                Some("array") => json!([]),
                Some("object") => json!({}),
                Some("string") => json!(""),
                _ => json!(0),
            };
            if (default.is_string() || default.is_number()) && self.depends_on(name) {
                missing.push(Problem::new(path, format!("lacks {name}, on which the probe's result depends: add it")));
            }
            fields.insert(name.into(), default);
        }
        for (name, inner) in fields {
            if let Some(schema) = schema["properties"].get(name) {
                self.fill_in(inner, schema, &format!("{path}.{name}"), missing);
            }
        }
    }

    fn depends_on(&self, field: &str) -> bool {
        let Probe { spec, expect, filter, .. } = self.probe;
        let mut words = [expect, filter]
            .into_iter()
            .flatten()
            .flat_map(|expression| expression.source().split(|character: char| !character.is_alphanumeric()));
        words.any(|word| word == field) || (expect.is_none() && DECIDING_FIELDS.contains(&(spec.kind.name(), field)))
    }

    fn hold_to_ranges(&mut self, fields: &Value, path: &str) {
        for (name, value) in fields.as_object().into_iter().flatten().filter(|(name, _)| *name != "json") {
            let path = format!("{path}.{name}");
            let is_share = matches!(name.as_str(), "availablePercent" | "inodesFreePercent");
            match value.as_f64() {
                Some(number) if is_share && !(0.0..=100.0).contains(&number) => {
                    self.report(&path, format!("is {number}: it must be from 0 to 100"))
                }
                Some(..0.0) if matches!(name.as_str(), "usedPercent" | "durationSeconds" | "increase") => {
                    self.report(&path, "is never negative: raise it")
                }
                _ => self.hold_to_ranges(value, &path),
            }
        }
    }
}
