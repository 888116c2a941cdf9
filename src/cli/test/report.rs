//! Words a failed test: its step, what was expected, what came, and what led there.

use std::fmt::Write;
use std::time::Duration;

use serde_json::Value;

use crate::cli::input::LocatedValue;
use crate::simulation::policy_test::FailedStep;
use crate::text::{MESSAGE_LIMIT, one_line};

pub fn failure(file: &str, document: &LocatedValue, failed: &FailedStep) -> String {
    let FailedStep { path, after, mismatches, events, notes } = failed;
    let mut lines = Vec::new();
    for mismatch in mismatches {
        let field = format!("{path}.expect.{}", mismatch.field);
        let node = mismatch.node.as_ref().map(|node| format!(" on node {node}")).unwrap_or_default();
        lines.push((1, format!("{file}:{}: {field}{node}, after {}", document.line(&field), span(*after))));
        for (label, value) in [("expected:", &mismatch.expected), ("got:     ", &mismatch.found)] {
            match value.as_array().filter(|items| items.len() > 1 && items.iter().all(Value::is_object)) {
                Some(items) => {
                    lines.push((2, label.into()));
                    lines.extend(items.iter().map(|item| (3, format!("- {}", flow(item)))));
                }
                None => lines.push((2, format!("{label} {}", flow(value)))),
            }
        }
    }
    lines.extend(notes.iter().map(|note| (1, format!("note: {note}"))));
    lines.extend((!events.is_empty()).then(|| (1, "the latest Events:".into())));
    lines.extend(events.iter().map(|(at, event)| (2, format!("{:8} {event}", span(*at)))));
    lines.iter().fold(String::new(), |mut text, (depth, line)| {
        _ = writeln!(text, "{}{}", "  ".repeat(*depth), one_line(line, 2 * MESSAGE_LIMIT));
        text
    })
}

/// YAML on one line, as a test would give it, with the long `message` last.
fn flow(value: &Value) -> String {
    match value {
        Value::Array(items) => format!("[{}]", items.iter().map(flow).collect::<Vec<_>>().join(", ")),
        Value::Object(fields) => {
            let mut fields: Vec<_> = fields.iter().filter(|(_, value)| *value != "").collect();
            fields.sort_by_key(|(name, _)| {
                (!matches!(name.as_str(), "status" | "verdict" | "phase"), *name == "message")
            });
            let fields: Vec<_> = fields.iter().map(|(name, value)| format!("{name}: {}", flow(value))).collect();
            format!("{{{}}}", fields.join(", "))
        }
        Value::String(word) if !word.is_empty() && word.chars().all(char::is_alphabetic) => word.clone(),
        other => other.to_string(),
    }
}

/// Such as `1h30m`, as `wait` takes it.
fn span(time: Duration) -> String {
    let seconds = time.as_secs();
    let parts = [(seconds / 86_400, 'd'), (seconds / 3600 % 24, 'h'), (seconds / 60 % 60, 'm'), (seconds % 60, 's')];
    let shown = parts.iter().filter(|(count, unit)| *count > 0 || (seconds == 0 && *unit == 's'));
    shown.map(|(count, unit)| format!("{count}{unit}")).collect::<Vec<_>>().concat()
}
