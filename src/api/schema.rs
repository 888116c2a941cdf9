//! Turns Rust types into the structural schemas that Kubernetes wants.

use schemars::generate::SchemaSettings;
use schemars::transform::{RecursiveTransform, Transform};
use schemars::{JsonSchema, Schema};
use serde_json::{Value, json};

pub const DNS_LABEL: &str = "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$";
pub const OBJECT_NAME: &str = "^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$";
pub const QUALIFIED_NAME: &str = "^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$";
/// A path on the node.
pub const ABSOLUTE_PATH: &str = r"^/[^\x00]*$";
/// A pattern of paths that are left out.
pub const EXCLUDED_PATHS: &str = r"^(/|\*\*/)[^\x00]*$";
pub const REASON: &str = "^[A-Za-z0-9]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$";

/// One entry of `x-kubernetes-validations`.
pub fn rule(rule: &str, message: &str) -> Value {
    json!({"rule": rule, "message": message})
}

/// A rule whose message is a CEL expression, so that it can name the offender.
pub fn rule_naming(rule: &str, message_expression: &str) -> Value {
    json!({"rule": rule, "messageExpression": message_expression})
}

/// Makes a list a map by the field `key` of its entries, which they must then have.
pub fn keyed_by(key: &'static str) -> impl Transform {
    move |list: &mut Schema| {
        list.insert("x-kubernetes-list-type".into(), json!("map"));
        list.insert("x-kubernetes-list-map-keys".into(), json!([key]));
    }
}

/// The self-contained schema of `T`.
pub fn schema_of<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft07()
        .with(|settings| {
            settings.inline_subschemas = true;
            settings.meta_schema = None;
        })
        .with_transform(structural());
    settings.into_generator().into_root_schema_for::<T>().to_value()
}

/// Removes what schemars adds and the CRD must not have. With `nullable` the server would store a null that it otherwise
/// drops, and with a `default` inside a list `kubectl apply` would report a change every time.
pub fn structural() -> impl Transform + Clone + Send {
    RecursiveTransform(make_structural)
}

fn make_structural(schema: &mut Schema) {
    let Some(keywords) = schema.as_object_mut() else { return };
    keywords.retain(|keyword, value| match keyword.as_str() {
        "title" | "default" => false,
        "format" => value == "date-time",
        "additionalProperties" => value.is_object(),
        _ => true,
    });
    // An optional field is simply not required; the server drops its nulls.
    if let Some(Value::Array(types)) = keywords.get("type")
        && let Some(only) = types.iter().find(|name| *name != "null").cloned()
    {
        keywords.insert("type".into(), only);
    }
    if let Some(Value::Array(choices)) = keywords.get_mut("enum") {
        choices.retain(|choice| !choice.is_null());
    }
    if let Some(Value::String(description)) = keywords.get_mut("description") {
        *description = description.split_whitespace().collect::<Vec<_>>().join(" ");
    }
}
