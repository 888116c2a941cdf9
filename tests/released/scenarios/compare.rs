//! Later versions may add to what a release offered, so most comparisons ask only whether anything is missing.

use serde_json::Value;

/// Fails unless `head` has every field and list item of `released`, with the same value. Under the field names in
/// `may_differ`, such as prose and durations, only the JSON type must be the same.
#[track_caller]
pub fn assert_keeps(what: &str, released: &Value, head: &Value, may_differ: &[&str]) {
    assert!(!released.is_null(), "nothing was recorded for {what}");
    let lost = lost("", released, head, may_differ);
    assert!(lost.is_empty(), "{what} differs from the release:\n{}", lost.join("\n"));
}

/// What [`assert_keeps`] objects to, one line each. `path` leads to the two values.
pub fn lost(path: &str, released: &Value, head: &Value, may_differ: &[&str]) -> Vec<String> {
    let any_value = may_differ.contains(&path.rsplit('.').next().unwrap());
    match (released, head) {
        (Value::Object(released), Value::Object(head)) => {
            let fields = released.iter().flat_map(|(name, value)| match head.get(name) {
                Some(found) => lost(&format!("{path}.{name}"), value, found, may_differ),
                None => vec![format!("{path}.{name} is gone")],
            });
            fields.collect()
        }
        (Value::Array(released), Value::Array(head)) => {
            // Order is free, but each item of `head` stands in for only one released item.
            let mut unused: Vec<_> = head.iter().collect();
            let mut unmatched = Vec::new();
            for item in released {
                match unused.iter().position(|found| lost(path, item, found, may_differ).is_empty()) {
                    Some(index) => _ = unused.remove(index),
                    None => unmatched.push(item),
                }
            }
            // An object is long, so only its difference from the most similar one is shown.
            let explain = |item: &Value| {
                let candidates = unused.iter().filter(|_| item.is_object());
                let closest = candidates.map(|found| lost(path, item, found, may_differ)).min_by_key(Vec::len);
                closest.unwrap_or_else(|| vec![format!("{path} no longer has {item}")])
            };
            unmatched.into_iter().flat_map(explain).collect()
        }
        (Value::String(_), Value::String(_)) | (Value::Number(_), Value::Number(_)) if any_value => Vec::new(),
        // A schema's limit means the same whether it is written 1 or 1.0.
        (Value::Number(released), Value::Number(head)) if released.as_f64() == head.as_f64() => Vec::new(),
        _ if released == head => Vec::new(),
        _ => vec![format!("{path} was {released} and is {head}")],
    }
}
