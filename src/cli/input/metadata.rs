//! Applies the API server's rules to all of a policy but its `spec`: type and object metadata, status and size.

use kube::Resource;
use serde_json::{Value, json};

use crate::api::{NodeConditionPolicy, policy_schema};
use crate::policy::{Problem, ProblemKind, schema_check};
use crate::text::suggest;

/// The API server's limit on all annotations of an object together.
const ANNOTATION_BYTES: usize = 256 * 1024;
/// etcd's default limit on the size of one request, and so of one object.
const OBJECT_BYTES: usize = 1536 * 1024;
/// The syntax of a label value, and of the name in a qualified name, as error messages state it.
const NAME_SYNTAX: &str = "up to 63 letters, digits, dashes, underscores and dots, with a letter or digit at each end";

/// Whether the object is meant to be a policy, even if its kind or version is misspelt.
pub fn is_policy(object: &Value) -> bool {
    let text = |field: &str| object[field].as_str().unwrap_or_default();
    text("kind").eq_ignore_ascii_case(&NodeConditionPolicy::kind(&()))
        || text("apiVersion").starts_with(&*NodeConditionPolicy::group(&()))
}

/// Why the API server or kubectl would refuse the object, whatever its `spec` says.
pub fn problems(object: &Value) -> Vec<Problem> {
    let mut problems = Vec::new();
    for (field, wanted) in
        [("apiVersion", NodeConditionPolicy::api_version(&())), ("kind", NodeConditionPolicy::kind(&()))]
    {
        if object[field] != *wanted {
            problems.push(Problem::new(field, format!("must be {wanted}")));
        }
    }
    let known = ["apiVersion", "kind", "metadata", "spec", "status"];
    for (field, _) in object.as_object().into_iter().flatten().filter(|(field, _)| !known.contains(&field.as_str())) {
        let remedy = suggest(field, known);
        problems.push(Problem::new(field, format!("unknown field: indent it under spec, or {remedy}")));
    }
    problems.extend(metadata_problems(&object["metadata"]));
    // The API server drops a status without validating its values, but it does refuse unknown fields in it.
    let status = schema_check::check(&mut object["status"].clone(), &policy_schema("status"), "status");
    problems.extend(status.into_iter().filter(|problem| problem.kind == ProblemKind::UnknownField));
    if object.to_string().len() > OBJECT_BYTES {
        problems.push(Problem::new("spec", "is larger than the 1.5 MiB that a cluster stores: split the policy"));
    }
    problems
}

/// Client-side `kubectl apply` keeps a copy of the object in an annotation, so it fails on a larger `spec`. One that no
/// cluster stores is an error instead.
pub fn needs_server_side_apply(object: &Value) -> bool {
    (ANNOTATION_BYTES + 1..=OBJECT_BYTES).contains(&object["spec"].to_string().len())
}

fn metadata_problems(metadata: &Value) -> Vec<Problem> {
    let mut metadata = if metadata.is_null() { json!({}) } else { metadata.clone() };
    let mut problems = schema_check::check(&mut metadata, &metadata_schema(), "metadata");
    if metadata["name"].as_str().is_some_and(|name| !is_dns_subdomain(name)) {
        let remedy = "use up to 253 lower-case letters, digits, dashes and dots, with a letter or digit at each end";
        problems.push(Problem::new("metadata.name", format!("is not a valid name: {remedy}")));
    }
    let mut annotation_bytes = 0;
    for map in ["labels", "annotations"] {
        for (key, value) in metadata[map].as_object().into_iter().flatten() {
            let (path, value) = (format!("metadata.{map}.{key}"), value.as_str().unwrap_or_default());
            // The API server ignores the case of an annotation's key, but not that of a label's.
            if !is_qualified_name(&if map == "labels" { key.clone() } else { key.to_lowercase() }) {
                problems.push(Problem::new(
                    &path,
                    format!("is not a valid key: use {NAME_SYNTAX}, after an optional example.com/"),
                ));
            }
            if map == "annotations" {
                annotation_bytes += key.len() + value.len();
            } else if !value.is_empty() && !is_name_segment(value) {
                problems.push(Problem::new(&path, format!("is not a valid label value: use {NAME_SYNTAX}")));
            }
        }
    }
    if annotation_bytes > ANNOTATION_BYTES {
        problems.push(Problem::new("metadata.annotations", "are larger than 256 KiB together: shorten them"));
    }
    problems
}

/// The fields of `ObjectMeta`. A CRD leaves them to the API server, so its own schema does not list them.
fn metadata_schema() -> Value {
    let (text, number, list) = (json!({"type": "string"}), json!({"type": "integer"}), json!({"type": "array"}));
    let map = json!({"type": "object", "additionalProperties": text});
    json!({"type": "object", "required": ["name"], "properties": {
        "name": {"type": "string", "description": "Give the policy a name."},
        "labels": map, "annotations": map, "finalizers": {"type": "array", "items": text},
        "generateName": text, "namespace": text, "selfLink": text, "uid": text, "resourceVersion": text,
        "creationTimestamp": text, "deletionTimestamp": text, "generation": number, "deletionGracePeriodSeconds": number,
        "ownerReferences": list, "managedFields": list,
    }})
}

fn is_name_segment(text: &str) -> bool {
    let is_alphanumeric = |character: char| character.is_ascii_alphanumeric();
    text.len() <= 63
        && text.starts_with(is_alphanumeric)
        && text.ends_with(is_alphanumeric)
        && text.chars().all(|character| is_alphanumeric(character) || matches!(character, '-' | '_' | '.'))
}

fn is_dns_subdomain(text: &str) -> bool {
    let is_alphanumeric = |character: char| matches!(character, 'a'..='z' | '0'..='9');
    let is_label = |label: &str| {
        label.starts_with(is_alphanumeric)
            && label.ends_with(is_alphanumeric)
            && label.chars().all(|inner| is_alphanumeric(inner) || inner == '-')
    };
    text.len() <= 253 && text.split('.').all(is_label)
}

fn is_qualified_name(key: &str) -> bool {
    key.split_once('/')
        .map_or_else(|| is_name_segment(key), |(prefix, name)| is_dns_subdomain(prefix) && is_name_segment(name))
}
