//! Holds a value to the CRD's own schema and rules, as the API server does.
//!
//! Files that `check` reads never met a server, and a stored policy may have met an older CRD.

use std::collections::HashMap;

use regex::bytes::Regex;
use serde_json::{Map, Value};

use super::Problem;
use super::expression::{Expression, Yields, compile_pattern};
use super::text::{one_line, suggest};

/// Drops the nulls from `value`, as the server does, and returns all that is wrong with the rest.
pub fn check(value: &mut Value, schema: &Value, path: &str) -> Vec<Problem> {
    let mut checker = Checker::default();
    checker.value(value, schema, path);
    checker.problems
}

#[derive(Default)]
struct Checker<'a> {
    problems: Vec<Problem>,
    patterns: HashMap<&'a str, Option<Regex>>,
}

impl<'a> Checker<'a> {
    fn report(&mut self, path: &str, message: impl Into<String>) {
        self.problems.push(Problem::new(path, message));
    }

    /// Returns whether the value is well enough formed, and small enough, for rules to run over it.
    fn value(&mut self, value: &mut Value, schema: &'a Value, path: &str) -> bool {
        let well_formed = match (schema["type"].as_str(), &mut *value) {
            (Some("object"), Value::Object(fields)) => self.object(fields, schema, path),
            (Some("array"), Value::Array(items)) => {
                self.size(items.len(), schema, path, "Items", "entries")
                    && items.iter_mut().enumerate().fold(true, |well_formed, (index, item)| {
                        self.value(item, &schema["items"], &format!("{path}[{index}]")) && well_formed
                    })
            }
            (Some("string"), Value::String(text)) => self.string(text, schema, path),
            (Some("integer"), Value::Number(number)) if !number.is_f64() => {
                self.range(number.as_i64().unwrap_or(i64::MAX), schema, path)
            }
            (Some("boolean"), Value::Bool(_)) | (None, _) => true,
            (Some(wanted), found) => {
                self.report(path, wrong_type(wanted, found));
                false
            }
        };
        if well_formed {
            for rule in schema["x-kubernetes-validations"].as_array().into_iter().flatten() {
                if let Some(message) = broken(rule, value) {
                    self.report(path, message);
                }
            }
        }
        well_formed
    }

    fn object(&mut self, fields: &mut Map<String, Value>, schema: &'a Value, path: &str) -> bool {
        fields.retain(|_, value| !value.is_null());
        if !self.size(fields.len(), schema, path, "Properties", "entries") {
            return false;
        }
        let mut well_formed = true;
        for (name, value) in fields.iter_mut() {
            let path = format!("{path}.{name}");
            if let Some(known) = schema["properties"].as_object().filter(|known| !known.contains_key(name)) {
                self.report(&path, format!("unknown field: {}", suggest(name, known.keys().map(String::as_str))));
                well_formed = false;
            } else {
                well_formed &=
                    self.value(value, schema["properties"].get(name).unwrap_or(&schema["additionalProperties"]), &path);
            }
        }
        for name in schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str) {
            if !fields.contains_key(name) {
                let meaning = schema["properties"][name]["description"].as_str().unwrap_or_default();
                self.report(&format!("{path}.{name}"), format!("is required. {meaning}"));
                well_formed = false;
            }
        }
        well_formed
    }

    fn string(&mut self, text: &str, schema: &'a Value, path: &str) -> bool {
        if !self.size(text.chars().count(), schema, path, "Length", "characters") {
            return false;
        }
        let shown = || one_line(text, 64);
        if let Some(choices) = schema["enum"].as_array().filter(|choices| !choices.iter().any(|choice| choice == text))
        {
            let remedy = suggest(text, choices.iter().filter_map(Value::as_str));
            self.report(path, format!("\"{}\" is not supported: {remedy}", shown()));
            return false;
        }
        if let Some(pattern) = schema["pattern"].as_str() {
            let compiled = self.patterns.entry(pattern).or_insert_with(|| compile_pattern(pattern).ok());
            if !compiled.as_ref().is_some_and(|compiled| compiled.is_match(text.as_bytes())) {
                self.report(path, format!("\"{}\" must match {pattern}", shown()));
            }
        }
        true
    }

    fn size(&mut self, size: usize, schema: &Value, path: &str, keyword: &str, unit: &str) -> bool {
        let limit = |end: &str| schema[format!("{end}{keyword}")].as_u64();
        match (limit("min"), limit("max")) {
            (Some(least), _) if (size as u64) < least => {
                self.report(path, format!("has {size} {unit}: give at least {least}"));
            }
            (_, Some(most)) if size as u64 > most => {
                self.report(path, format!("has {size} {unit}: give at most {most}"));
            }
            _ => return true,
        }
        false
    }

    fn range(&mut self, number: i64, schema: &Value, path: &str) -> bool {
        match (schema["minimum"].as_i64(), schema["maximum"].as_i64()) {
            (Some(least), _) if number < least => {
                self.report(path, format!("is {number}: it must be at least {least}"));
            }
            (_, Some(most)) if number > most => self.report(path, format!("is {number}: it must be at most {most}")),
            _ => return true,
        }
        false
    }
}

/// The message of `rule` if `value` breaks it.
fn broken(rule: &Value, value: &Value) -> Option<String> {
    let compile = |key: &str, yields| Expression::schema_rule(rule[key].as_str()?, yields).ok();
    if compile("rule", Yields::Bool).is_some_and(|rule| rule.holds(value) == Ok(true)) {
        return None;
    }
    let computed = compile("messageExpression", Yields::Text).and_then(|message| message.text(value).ok());
    Some(computed.or(rule["message"].as_str().map(str::to_owned)).unwrap_or_else(|| format!("breaks {}", rule["rule"])))
}

/// Values are not quoted: a header or an environment variable may hold a secret.
fn wrong_type(wanted: &str, found: &Value) -> String {
    match (wanted, found) {
        ("string", Value::Bool(_)) => "must be a string, but YAML reads it as a boolean: put it in quotes",
        ("string", Value::Number(_)) => "must be a string, but YAML reads it as a number: put it in quotes",
        ("string", _) => "must be a string",
        ("integer", Value::String(_)) => "must be a whole number: write it with no unit and no quotes",
        ("integer", _) => "must be a whole number",
        ("boolean", _) => "must be true or false, with no quotes",
        ("array", _) => "must be a list: write [first, second], or one \"- entry\" on each line",
        _ => "must be a map of fields: check its indentation",
    }
    .into()
}
