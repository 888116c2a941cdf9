//! Validates a value against the CRD's own schema and CEL rules, as the API server does.
//!
//! No server has validated the files that `nodepulse check` reads, and a stored policy may have been admitted under an
//! older CRD.

use std::collections::HashMap;

use regex::bytes::Regex;
use serde_json::{Map, Value};

use super::problem::{PROBLEMS_SHOWN, Problem, ProblemKind};
use crate::api::PROBE_REFERENCES_RULE;
use crate::cel::{CostBudget, Expression, ResultType};
use crate::pattern::compile_pattern;
use crate::text::{nearest, one_line, suggest};

/// Drops the nulls from `value`, as the server does, and returns all that is wrong with the rest.
pub fn check(value: &mut Value, schema: &Value, path: &str) -> Vec<Problem> {
    let mut checker = SchemaChecker::default();
    checker.value(value, schema, path);
    checker.problems
}

#[derive(Default)]
struct SchemaChecker<'a> {
    problems: Vec<Problem>,
    patterns: HashMap<&'a str, Option<Regex>>,
    /// The description of the value being checked. A list's entries have none, and keep that of the list.
    meaning: &'a str,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Validity {
    Valid,
    /// CEL rules still run on the value, but one that fails to evaluate is not reported.
    Invalid,
    /// The value exceeds a size limit. CEL rules are skipped, since nothing bounds their cost.
    Oversized,
}

impl<'a> SchemaChecker<'a> {
    fn report(&mut self, path: &str, message: impl Into<String>) {
        self.problems.push(Problem::new(path, message));
    }

    fn value(&mut self, value: &mut Value, schema: &'a Value, path: &str) -> Validity {
        self.meaning = schema["description"].as_str().unwrap_or(self.meaning);
        let mut unusable = Vec::new();
        let int_or_string = if value.is_string() { "string" } else { "integer" };
        let either = (schema["x-kubernetes-int-or-string"] == true).then_some(int_or_string);
        let validity = match (either.or(schema["type"].as_str()), &mut *value) {
            (Some("object"), Value::Object(fields)) => self.object(fields, schema, path, &mut unusable),
            (Some("array"), Value::Array(items)) => match self.size(items.len(), schema, path, "Items", "entries") {
                Validity::Valid => items.iter_mut().enumerate().fold(Validity::Valid, |validity, (index, item)| {
                    validity.max(self.value(item, &schema["items"], &format!("{path}[{index}]")))
                }),
                other => return other,
            },
            (Some("string"), Value::String(text)) => self.string(text, schema, path),
            (Some("integer"), Value::Number(number)) if !number.is_f64() => {
                self.range(number.as_i64().unwrap_or(i64::MAX), schema, path)
            }
            (Some("number"), Value::Number(number)) => self.fraction(number.as_f64().unwrap_or(f64::MAX), schema, path),
            (Some("boolean"), Value::Bool(_)) | (None, _) => Validity::Valid,
            (Some(wanted), found) => {
                self.problems.push(Problem::of_kind(ProblemKind::UnknownValue, path, wrong_type(wanted, found)));
                // A value of the wrong type has had no size check, and would only mislead the rules of its parents.
                *found = Value::Null;
                return Validity::Invalid;
            }
        };
        // One fault must neither hide the others nor be reported twice.
        let rules = schema["x-kubernetes-validations"].as_array().into_iter().flatten();
        for rule in rules.filter(|_| validity != Validity::Oversized) {
            let source = rule["rule"].as_str().unwrap_or_default();
            if unusable.iter().any(|name| source.contains(&format!("self.{name}"))) {
                continue;
            }
            let holds = Expression::schema_rule(source, ResultType::Bool)
                .ok()
                .and_then(|rule| rule.holds(value, &mut CostBudget::unlimited()).ok());
            if !holds.unwrap_or(validity == Validity::Invalid) {
                let kind =
                    if source == PROBE_REFERENCES_RULE { ProblemKind::UnknownProbe } else { ProblemKind::Invalid };
                self.problems.push(Problem::of_kind(kind, path, message_of(rule, value)));
            }
        }
        validity
    }

    /// Checks an object. It adds to `unusable` the fields that are misspelt, missing, or wrong as a whole, so that the
    /// caller skips the rules which read them.
    fn object(
        &mut self,
        fields: &mut Map<String, Value>,
        schema: &'a Value,
        path: &str,
        unusable: &mut Vec<String>,
    ) -> Validity {
        let known = schema["properties"].as_object();
        fields.retain(|name, value| !value.is_null() || known.is_some_and(|known| !known.contains_key(name)));
        let mut validity = self.size(fields.len(), schema, path, "Properties", "entries");
        if validity != Validity::Valid {
            return validity;
        }
        for (name, value) in fields.iter_mut() {
            let path = format!("{path}.{name}");
            if let Some(known) = known.filter(|known| !known.contains_key(name)) {
                let names = || known.keys().map(String::as_str);
                let is_shown = self.problems.len() < PROBLEMS_SHOWN;
                let remedy = if is_shown { suggest(name, names()) } else { "remove it".into() };
                self.problems.push(Problem::of_kind(
                    ProblemKind::UnknownField,
                    &path,
                    format!("unknown field: {remedy}"),
                ));
                unusable.extend(is_shown.then(|| nearest(name, names())).flatten().map(str::to_owned));
                validity = validity.max(Validity::Invalid);
                continue;
            }
            let own =
                self.value(value, schema["properties"].get(name).unwrap_or(&schema["additionalProperties"]), &path);
            if own != Validity::Valid && self.problems.last().is_some_and(|last| last.path == path) {
                unusable.push(name.clone());
            }
            validity = validity.max(own);
        }
        for name in schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str) {
            if !fields.contains_key(name) && !unusable.iter().any(|misspelt| misspelt == name) {
                let meaning = schema["properties"][name]["description"].as_str().unwrap_or_default();
                self.report(&format!("{path}.{name}"), format!("is required. {meaning}"));
                unusable.push(name.to_owned());
                validity = validity.max(Validity::Invalid);
            }
        }
        validity
    }

    fn string(&mut self, text: &str, schema: &'a Value, path: &str) -> Validity {
        let validity = self.size(text.chars().count(), schema, path, "Length", "characters");
        if validity != Validity::Valid {
            return validity;
        }
        let shown = || one_line(text, 64);
        if let Some(choices) = schema["enum"].as_array().filter(|choices| !choices.iter().any(|choice| choice == text))
        {
            let remedy = suggest(text, choices.iter().filter_map(Value::as_str));
            let message = format!("\"{}\" is not supported: {remedy}", shown());
            self.problems.push(Problem::of_kind(ProblemKind::UnknownValue, path, message));
            return Validity::Invalid;
        }
        if let Some(pattern) = schema["pattern"].as_str() {
            let compiled = self.patterns.entry(pattern).or_insert_with(|| compile_pattern(pattern).ok());
            if !compiled.as_ref().is_some_and(|compiled| compiled.is_match(text.as_bytes())) {
                let meaning = self.meaning;
                let remedy =
                    if text.trim() == text { format!(". {meaning}") } else { ": remove the spaces around it".into() };
                self.report(path, format!("\"{}\" must match {pattern}{remedy}", shown()));
            }
        }
        Validity::Valid
    }

    fn size(&mut self, size: usize, schema: &Value, path: &str, keyword: &str, unit: &str) -> Validity {
        let limit = |end: &str| schema[format!("{end}{keyword}")].as_u64();
        match (limit("min"), limit("max")) {
            (Some(least), _) if (size as u64) < least => {
                self.report(path, format!("has {size} {unit}: give at least {least}"));
                Validity::Invalid
            }
            (_, Some(most)) if size as u64 > most => {
                self.report(path, format!("has {size} {unit}: give at most {most}"));
                Validity::Oversized
            }
            _ => Validity::Valid,
        }
    }

    fn range(&mut self, number: i64, schema: &Value, path: &str) -> Validity {
        match (schema["minimum"].as_i64(), schema["maximum"].as_i64()) {
            (Some(least), _) if number < least => {
                self.report(path, format!("is {number}: it must be at least {least}"));
            }
            (_, Some(most)) if number > most => self.report(path, format!("is {number}: it must be at most {most}")),
            _ => return Validity::Valid,
        }
        Validity::Invalid
    }

    fn fraction(&mut self, number: f64, schema: &Value, path: &str) -> Validity {
        match schema["minimum"].as_f64().zip(schema["maximum"].as_f64()) {
            Some((least, most)) if !(least..=most).contains(&number) => {
                self.report(path, format!("is {number}: it must be from {least} to {most}. {}", self.meaning));
                Validity::Invalid
            }
            _ => Validity::Valid,
        }
    }
}

fn message_of(rule: &Value, value: &Value) -> String {
    let expression = rule["messageExpression"].as_str();
    let computed = expression.and_then(|source| {
        Expression::schema_rule(source, ResultType::Text).ok()?.text(value, &mut CostBudget::unlimited()).ok()
    });
    computed.or(rule["message"].as_str().map(str::to_owned)).unwrap_or_else(|| format!("breaks {}", rule["rule"]))
}

/// The message for a value of the wrong type. It does not quote the value, since a header or an environment variable
/// may hold a secret.
fn wrong_type(wanted: &str, found: &Value) -> String {
    match (wanted, found) {
        ("string", Value::Bool(_)) => "must be a string, but YAML reads it as a boolean: put it in quotes",
        ("string", Value::Number(_)) => "must be a string, but YAML reads it as a number: put it in quotes",
        (_, Value::Null) => "is empty: give it a value, or remove it",
        ("string", _) => "must be a string, but YAML reads it as a map or a list: put it in quotes",
        ("integer", Value::String(_)) => "must be a whole number: write it with no unit and no quotes",
        ("integer", _) => "must be a whole number",
        ("number", _) => "must be a number, such as 0.99: write it with no unit and no quotes",
        ("boolean", _) => "must be true or false, with no quotes",
        ("array", _) => "must be a list: write [first, second], or one \"- entry\" on each line",
        _ => "must be a map of fields: check its indentation",
    }
    .into()
}
