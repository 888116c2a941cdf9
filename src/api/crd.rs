//! Assembles the CustomResourceDefinition from the types here and the probe kinds' schemas.

use kube::Resource;
use serde_json::{Value, json};

use super::schema::{rule, schema_of};
use super::{NodeConditionPolicy, PolicySpec, PolicyStatus};

/// The schema of `spec`, given each probe kind's name, its schema, and its rules over the whole probe.
pub fn spec_schema(kinds: impl IntoIterator<Item = (&'static str, Value, Vec<Value>)>) -> Value {
    let mut spec = schema_of::<PolicySpec>();
    let probe = &mut spec["properties"]["probes"]["items"];
    let (mut names, mut rules) = (Vec::new(), Vec::new());
    for (name, schema, own_rules) in kinds {
        probe["properties"][name] = schema;
        names.push(name);
        rules.extend(own_rules);
    }
    let present: Vec<_> = names.iter().map(|name| format!("has(self.{name})")).collect();
    rules.push(rule(
        &format!("[{}].exists_one(set, set)", present.join(", ")),
        &format!(
            "a probe needs exactly one kind: set one of {}, and make a second probe for another",
            names.join(", ")
        ),
    ));
    probe["x-kubernetes-validations"] = rules.into();
    spec
}

pub fn crd(spec_schema: &Value) -> Value {
    type Policy = NodeConditionPolicy;
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{}.{}", Policy::plural(&()), Policy::group(&()))},
        "spec": {
            "group": Policy::group(&()),
            "scope": "Cluster",
            "names": {
                "kind": Policy::kind(&()),
                "plural": Policy::plural(&()),
                "singular": Policy::kind(&()).to_lowercase(),
                "shortNames": ["ncp"],
            },
            "versions": [{
                "name": Policy::version(&()),
                "served": true,
                "storage": true,
                "subresources": {"status": {}},
                "additionalPrinterColumns": printer_columns(),
                "schema": {"openAPIV3Schema": {
                    "description": "A NodeConditionPolicy declares probes to run on nodes, and the node conditions \
                        that nodepulse keeps up to date from their results.",
                    "type": "object",
                    "required": ["spec"],
                    "properties": {"spec": spec_schema, "status": schema_of::<PolicyStatus>()},
                }},
            }],
        },
    })
}

fn printer_columns() -> Vec<Value> {
    const ALWAYS: u8 = 0;
    const WIDE: u8 = 1;
    [
        ("Nodes", "integer", ".status.nodes.matched", ALWAYS),
        ("Healthy", "integer", ".status.nodes.healthy", ALWAYS),
        ("Unhealthy", "integer", ".status.nodes.unhealthy", ALWAYS),
        ("Unknown", "integer", ".status.nodes.unknown", ALWAYS),
        ("Acted", "integer", ".status.nodes.acted", ALWAYS),
        ("Ready", "string", r#".status.conditions[?(@.type=="Ready")].status"#, ALWAYS),
        ("Age", "date", ".metadata.creationTimestamp", ALWAYS),
        ("Up-to-date", "integer", ".status.nodes.upToDate", WIDE),
        ("Mode", "string", ".status.mode", WIDE),
        ("Message", "string", r#".status.conditions[?(@.type=="Ready")].message"#, WIDE),
    ]
    .into_iter()
    .map(|(name, type_, path, priority)| json!({"name": name, "type": type_, "jsonPath": path, "priority": priority}))
    .collect()
}
