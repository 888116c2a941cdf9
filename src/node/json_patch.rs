//! The JSON patch for an edit under [`Guard::Fields`](crate::snapshot::Guard). Its `test` operations take the place of
//! the `resourceVersion`, so that another writer's changes to other fields are no conflict.
//!
//! Both roles make every write conditional on the Node's `resourceVersion`, and decide again after a conflict. That
//! includes heartbeats: an unconditional one could bring back a condition that had just been removed.
//!
//! Such a write can never succeed if another writer changes the Node faster than a round trip to the server. So after
//! two conflicts in a row, the write is sent as this JSON patch whose `test` operations guard only:
//!
//! - the fields that it changes;
//! - the Node's UID and boot ID;
//! - the three records, and the annotations `nodepulse.io/ack`, `exempt`, `silences` and `keep-cordon`;
//! - for an action, the status of the conditions that the policy's triggers name, and the labels that its selectors
//!   read.
//!
//! The agent logs a warning when it starts to write this way.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::api::annotations::{ACK, EXEMPT, KEEP_CORDON};
use crate::snapshot::{
    ACTIONS_ANNOTATION, CONDITIONS_ANNOTATION, FieldsRead, HOLD_ANNOTATION, NodeSnapshot, REPAIR_ANNOTATION,
    RUN_ANNOTATION, SILENCES_ANNOTATION, to_json,
};
use crate::text::Text;

/// The annotations that any decision may rest on.
const ALWAYS_TESTED: [&str; 9] = [
    HOLD_ANNOTATION,
    RUN_ANNOTATION,
    CONDITIONS_ANNOTATION,
    ACTIONS_ANNOTATION,
    REPAIR_ANNOTATION,
    SILENCES_ANNOTATION,
    ACK,
    EXEMPT,
    KEEP_CORDON,
];

pub struct JsonPatch {
    /// The API server takes a test for null to mean that the field is absent.
    pub tests: Vec<Value>,
    pub changes: Vec<Value>,
}

impl JsonPatch {
    /// Covers everything but extended resources, which merge by key and need no guard.
    pub fn between(before: &NodeSnapshot, after: &NodeSnapshot, read: &FieldsRead) -> Self {
        let mut patch = Self { tests: Vec::new(), changes: Vec::new() };
        patch.test("/metadata/uid", &json!(before.uid));
        if let Some(boot_id) = &before.boot_id {
            patch.test("/status/nodeInfo/bootID", &json!(boot_id));
        }
        let [before, after] = [before, after].map(as_stored);
        patch.map("/metadata/labels", &before, &after, &read.labels.iter().map(|key| &**key).collect::<Vec<_>>());
        patch.map("/metadata/annotations", &before, &after, &ALWAYS_TESTED);
        for path in ["/spec/taints", "/spec/unschedulable"] {
            patch.field(path, at(&before, path), at(&after, path));
        }
        patch.conditions(&before, &after, &read.conditions);
        patch
    }

    /// Whether the tests would pass on `node`. If so, a server that refused the patch refused the change itself.
    pub fn tests_pass_on(&self, node: &Value) -> bool {
        self.tests.iter().all(|test| *at(node, test["path"].as_str().unwrap_or_default()) == test["value"])
    }

    fn test(&mut self, path: &str, value: &Value) {
        self.tests.push(json!({"op": "test", "path": path, "value": value}));
    }

    /// Changes a field as a whole, provided that it still has its old value.
    fn field(&mut self, path: &str, before: &Value, after: &Value) {
        if before == after {
            return;
        }
        // An annotation that could not be read is held as an empty text, which it is not equal to.
        if before != "" {
            self.test(path, before);
        }
        self.changes.push(match after {
            Value::Null => json!({"op": "remove", "path": path}),
            value => json!({"op": "add", "path": path, "value": value}),
        });
    }

    fn map(&mut self, path: &str, before: &Value, after: &Value, always_tested: &[&str]) {
        let (before, after) = (at(before, path), at(after, path));
        if before.is_null() {
            return self.field(path, before, after);
        }
        let keys =
            [before, after].into_iter().filter_map(Value::as_object).flat_map(|map| map.keys().map(String::as_str));
        for key in keys.chain(always_tested.iter().copied()).collect::<BTreeSet<_>>() {
            let path = format!("{path}/{}", key.replace('~', "~0").replace('/', "~1"));
            if before[key] != after[key] {
                self.field(&path, &before[key], &after[key]);
            } else if always_tested.contains(&key) && before[key] != "" {
                self.test(&path, &before[key]);
            }
        }
    }

    fn conditions(&mut self, before: &Value, after: &Value, tested: &[Text]) {
        const PATH: &str = "/status/conditions";
        let Some(earlier) = at(before, PATH).as_array() else { return self.field(PATH, &Value::Null, at(after, PATH)) };
        let later = at(after, PATH).as_array().map_or(&[][..], Vec::as_slice);
        // From the last to the first, so that a removal does not move the indexes that follow.
        for (index, was) in earlier.iter().enumerate().rev() {
            let (path, is) = (format!("{PATH}/{index}"), later.iter().find(|is| is["type"] == was["type"]));
            let fields = match is {
                Some(is) if is == was && tested.iter().any(|type_| was["type"] == **type_) => &["type", "status"][..],
                Some(is) if is == was => continue,
                _ => &["type", "status", "lastHeartbeatTime"],
            };
            for field in fields {
                self.test(&format!("{path}/{field}"), &was[field]);
            }
            match is {
                None => self.changes.push(json!({"op": "remove", "path": path})),
                Some(is) if is != was => self.changes.push(json!({"op": "replace", "path": path, "value": is})),
                Some(_) => {}
            }
        }
        for new in later.iter().filter(|is| earlier.iter().all(|was| was["type"] != is["type"])) {
            self.changes.push(json!({"op": "add", "path": format!("{PATH}/-"), "value": new}));
        }
    }
}

fn at<'a>(node: &'a Value, path: &str) -> &'a Value {
    node.pointer(path).unwrap_or(&Value::Null)
}

/// The Node as the server stores it, which leaves out what is empty.
pub fn as_stored(node: &NodeSnapshot) -> Value {
    fn prune(value: &mut Value) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(prune),
            Value::Object(fields) => fields.retain(|_, field| {
                prune(field);
                !(field.is_null() || *field == json!([]) || *field == json!({}))
            }),
            _ => {}
        }
    }
    let mut node = to_json(node);
    for taint in node["spec"]["taints"].as_array_mut().into_iter().flatten().filter(|taint| taint["value"] == "") {
        taint["value"] = Value::Null;
    }
    prune(&mut node);
    node
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::snapshot::Taint;
    use crate::testing::node;

    #[test]
    fn only_the_labels_that_a_selector_reads_are_guarded() {
        let tainted = NodeSnapshot { taints: vec![Taint { key: "t".into(), ..Taint::default() }], ..node() };
        let read = FieldsRead { labels: vec!["pool".into(), "canary".into()], ..FieldsRead::default() };
        let before = NodeSnapshot { boot_id: None, ..node() };
        let patch = JsonPatch::between(&before, &tainted, &read);
        for (label, passes) in [("other", true), ("pool", false), ("canary", false)] {
            let mut changed = as_stored(&before);
            changed["metadata"]["labels"][label] = "changed".into();
            assert_eq!(patch.tests_pass_on(&changed), passes, "{label}");
        }
    }
}
