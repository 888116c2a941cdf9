//! Words the values that a failing `expect` has read, for its default message.
//!
//! The message ends up on the Node, which many can read, so it gives only numbers, booleans and states from a fixed
//! list. Which values it gives depends on the probe and never on their size: a message that differs from the last in
//! more than its digits costs a write.

use serde_json::Value;

use crate::cel::Expression;
use crate::policy::Probe;

/// The most bytes that the names of the values may take together.
const NAMES_LIMIT: usize = 100;

/// Such as `, with availableBytes=3, fsType=xfs`. Empty if there is nothing to add to the summary.
pub fn readings(probe: &Probe, fields: &Value) -> String {
    let (kind, mut room) = (probe.spec.kind.name(), NAMES_LIMIT);
    let paths = probe.expect.iter().flat_map(Expression::paths);
    let readings = paths.filter_map(|path| {
        let steps: Vec<_> = path.iter().map(String::as_str).collect();
        if is_in_summary(kind, &steps) || is_content(kind, &steps, fields) {
            return None;
        }
        let value = match steps.iter().fold(fields, |value, step| &value[*step]) {
            Value::Bool(value) => value.to_string(),
            Value::Number(number) => rounded(number),
            Value::String(state) if is_state(kind, &steps) => state.clone(),
            _ => return None,
        };
        let name = steps.join(".");
        room = room.checked_sub(name.len())?;
        Some(format!("{name}={value}"))
    });
    let readings = readings.collect::<Vec<_>>().join(", ");
    if readings.is_empty() { readings } else { format!(", with {readings}") }
}

/// Whether the kind's own summary gives the value already.
fn is_in_summary(kind: &str, path: &[&str]) -> bool {
    matches!(
        (kind, path),
        ("exec", ["exitCode"])
            | ("file", ["exists" | "bytes" | "ageSeconds"])
            | (
                "filesystem",
                ["availablePercent" | "inodesFreePercent" | "readOnly" | "stopped" | "writable" | "errors"]
            )
            | ("httpGet", ["status"])
            | ("metric", ["increase" | "quantile"])
            | ("peers", ["cutOff" | "losesLargePackets"])
            | ("pod", ["count" | "ready" | "restarts"])
            | ("process", ["count" | "zombies" | "blockedSeconds"])
            | ("sysfs", ["number" | "increase", _])
            | (
                "system",
                ["load" | "pids" | "fileDescriptors" | "conntrack" | "clock" | "cpus" | "uptimeSeconds", ..]
                    | ["memory", "availablePercent"]
                    | ["pressure", _, "some", "avg60"]
            )
            | ("systemd", ["restarts"])
    )
}

/// Whether the value is a part of a file, a body or a command's output, where even a number may be a secret.
fn is_content(kind: &str, path: &[&str], fields: &Value) -> bool {
    let is_the_kernels = |target: &str| target.starts_with("/sys/") || target.starts_with("/proc/sys/");
    match (kind, path) {
        (_, ["json", ..]) => true,
        ("file", ["number"]) => !fields["target"].as_str().is_some_and(|it| is_the_kernels(it) && !it.contains("..")),
        _ => false,
    }
}

fn is_state(kind: &str, path: &[&str]) -> bool {
    matches!((kind, path), ("file", ["kind"]) | ("filesystem", ["fsType"]) | ("node", ["conditions", _, "status"]))
}

/// It has no exponent, whose letter would count as a change of the message.
fn rounded(number: &serde_json::Number) -> String {
    let Some(fraction) = number.as_f64().filter(|_| number.is_f64()) else { return number.to_string() };
    let text = format!("{fraction:.*}", if fraction.abs() < 1.0 { 6 } else { 3 });
    text.trim_end_matches('0').trim_end_matches('.').to_owned()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{merged, policy};
    use crate::text::same_but_for_numbers;

    fn told(kind: &Value, expect: &str, fields: &Value) -> String {
        let probe = merged(json!({"name": "a", "expect": expect}), kind.clone());
        readings(&policy("p", json!({"probes": [probe]})).probes[0], fields)
    }

    #[test]
    fn it_tells_numbers_and_states_but_no_content_and_nothing_twice() {
        let (file, disk) = (json!({"file": {"path": "/f"}}), json!({"filesystem": {"path": "/"}}));
        let (http, node) = (json!({"httpGet": {"port": 80}}), json!({"node": {}}));
        let fields = json!({
            "target": "/etc/pin", "number": 1234, "content": "secret", "json": {"pin": 1234, "ok": false}, "kind": "File",
            "availableBytes": 3, "fsType": "xfs", "availablePercent": 5.0, "status": 500, "durationSeconds": 0.25,
            "headers": {"a": "secret"}, "body": "secret", "truncated": false, "capacity": {"a.b/gpu": 7.0},
            "conditions": {"Ready": {"status": "False", "message": "secret"}}, "metadata": {"labels": {"a": "secret"}},
        });
        for (kind, expect, expected) in [
            (
                &disk,
                "self.availableBytes == 0 && self.availableBytes < 9 && self.fsType == 'ext4'",
                ", with availableBytes=3, fsType=xfs",
            ),
            (&disk, "self.availablePercent > 20", ""),
            (&disk, "self.?availableBytes.orValue(0) == 0", ", with availableBytes=3"),
            (&disk, "!has(self.availableBytes)", ""),
            (&file, "self.number == 1 || self.content == '' || self.json.pin == 1 || self.json.ok", ""),
            (&http, "self.status == 200 && self.durationSeconds < 0.1", ", with durationSeconds=0.25"),
            (&http, "self.body == '' || self.headers['a'] == '' || self.truncated", ", with truncated=false"),
            (&node, "[8].all(n, self.capacity[?'a.b/gpu'].orValue(0) >= n)", ", with capacity.a.b/gpu=7"),
            (&node, "self.conditions.Ready.status == 'True'", ", with conditions.Ready.status=False"),
            (&node, "self.conditions.Ready.message == '' || self.metadata.labels.a == ''", ""),
        ] {
            assert_eq!(told(kind, expect, &fields), expected, "{expect}");
        }
        assert_eq!(told(&file, "self.number < 9", &json!({"target": "/proc/sys/a", "number": 9.0})), ", with number=9");
    }

    #[test]
    fn it_is_bounded_and_differs_only_in_digits_whatever_the_numbers() {
        let names: Vec<_> = (0..30).map(|index| format!("resource{index}")).collect();
        let expect: Vec<_> = names.iter().map(|name| format!("self.capacity.{name} == 1")).collect();
        let with = |number: f64| {
            let capacity: Value = names.iter().map(|name| (name, number)).collect();
            told(&json!({"node": {}}), &expect.join(" || "), &json!({"capacity": capacity}))
        };
        assert_eq!(with(0.0).matches('=').count(), 5);
        for number in [1e-9, -2.5, 100.0, 1e21] {
            assert!(same_but_for_numbers(&with(0.0), &with(number)), "{}", with(number));
        }
    }
}
