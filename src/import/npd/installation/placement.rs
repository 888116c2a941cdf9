//! Reads from a Pod's spec which nodes it runs on.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::api::Operator;
use crate::import::node_set::{LabelTerm, LabelTest, MAX_TERMS, NodeSet};
use crate::import::npd::fields::ConfigError;
use crate::import::npd::pod::{bounded_list, list_of, text_of};

/// The most labels, and the most expressions, in a policy's selector.
const MAX_TESTS: usize = 32;

/// The nodes that the `nodeSelector` and the required node affinity allow. A preferred affinity excludes no node.
pub fn nodes(spec: &Value, notes: &mut Vec<String>) -> Result<NodeSet, ConfigError> {
    let too_many = || {
        let message =
            format!("would take more than {MAX_TERMS} policies for each monitor: select the nodes by one label");
        ConfigError::fatal("nodeSelectorTerms", message)
    };
    let required = &spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
    let listed = bounded_list(required, "nodeSelectorTerms")?;
    let mut terms = listed.iter().map(|it| term(it, notes)).collect::<Result<Vec<_>, _>>()?;
    // For the scheduler an empty term matches no node, whereas an empty selector matches all.
    terms.retain(|term| !term.is_empty());
    if terms.is_empty() && !required.is_null() {
        return Err(ConfigError::fatal(
            "nodeSelectorTerms",
            "matches no node: add matchExpressions, or remove the affinity",
        ));
    }
    let mut labels = labels(&spec["nodeSelector"], notes)?;
    if let Some(name) = spec["nodeName"].as_str().filter(|name| !name.is_empty()) {
        notes.push("it has a nodeName, and the policies match the label kubernetes.io/hostname instead: check that the two are equal".into());
        labels.insert("kubernetes.io/hostname".into(), name.into());
    }
    let nodes = NodeSet::new(labels, terms).ok_or_else(too_many)?;
    if nodes.selectors().len() > 1 {
        notes.push(
            "its node affinity has alternatives and a nodeSelector has none, so each monitor gets a policy for each"
                .into(),
        );
    }
    let tolerates_any_key = |it: &Value| {
        it["operator"] == "Exists"
            && text_of(&it["key"]).is_empty()
            && matches!(text_of(&it["effect"]), "" | "NoSchedule")
    };
    if !list_of(&spec["tolerations"]).iter().any(tolerates_any_key) {
        notes.push(
            "it stays off nodes with taints that it does not tolerate, such as a control plane's, and \
             nodepulse's agents do not: to leave those nodes out, narrow the policies' nodeSelector"
                .into(),
        );
    }
    Ok(nodes)
}

fn labels(selector: &Value, notes: &mut Vec<String>) -> Result<BTreeMap<String, String>, ConfigError> {
    let label = |(key, value): (&String, &Value)| Ok((key.clone(), label_value(value, "nodeSelector")?));
    match selector {
        Value::Null => Ok(BTreeMap::new()),
        // In Helm's values, null removes a key.
        Value::Object(labels) if labels.len() <= MAX_TESTS => {
            let (removed, kept): (Vec<_>, Vec<_>) = labels.iter().partition(|(_, value)| value.is_null());
            notes.extend(removed.iter().map(|(key, _)| {
                format!("its nodeSelector has no value for {key}, so the policies ignore that label: for an empty value, write \"\"")
            }));
            kept.into_iter().map(label).collect()
        }
        Value::String(text) => Err(ConfigError::fatal(
            "nodeSelector",
            format!("is the text {text:?}, and must be a map: put a plain space after each colon"),
        )),
        _ => Err(ConfigError::fatal("nodeSelector", format!("must be a map of at most {MAX_TESTS} labels"))),
    }
}

fn label_value(value: &Value, field: &str) -> Result<String, ConfigError> {
    let text = value.as_str().map(str::to_owned);
    text.ok_or_else(|| ConfigError::fatal(field, format!("{value} must be a string: put it in quotes")))
}

fn term(term: &Value, notes: &mut Vec<String>) -> Result<LabelTerm, ConfigError> {
    let (expressions, fields) = (bounded_list(term, "matchExpressions")?, bounded_list(term, "matchFields")?);
    if expressions.len() + fields.len() > MAX_TESTS {
        return Err(ConfigError::fatal("matchExpressions", format!("has more than {MAX_TESTS} entries: remove some")));
    }
    let mut tests = Vec::new();
    for expression in expressions {
        tests.push(test(text_of(&expression["key"]), expression, notes)?);
    }
    // The only field that a term may match is the Node's name.
    for field in fields {
        notes.push(
            "its node affinity matches nodes by name, and the policies match the label kubernetes.io/hostname instead: \
             check that the two are equal"
                .into(),
        );
        tests.push(test("kubernetes.io/hostname", field, notes)?);
    }
    Ok(tests)
}

fn test(key: &str, expression: &Value, notes: &mut Vec<String>) -> Result<LabelTest, ConfigError> {
    let operator = match text_of(&expression["operator"]) {
        "In" => Operator::In,
        "NotIn" => Operator::NotIn,
        "Exists" => Operator::Exists,
        "DoesNotExist" => Operator::DoesNotExist,
        comparison @ ("Gt" | "Lt") => {
            notes.push(format!(
                "a nodeSelector has no {comparison}, so the policies select every node that has the label {key}: list \
                 the values with In"
            ));
            return Ok(LabelTest { key: key.into(), operator: Operator::Exists, values: Vec::new() });
        }
        _ => return Err(ConfigError::fatal("operator", "must be one of In, NotIn, Exists, DoesNotExist, Gt, Lt")),
    };
    let values = bounded_list(expression, "values")?.iter().map(|value| label_value(value, "values"));
    Ok(LabelTest { key: key.into(), operator, values: values.collect::<Result<_, _>>()? })
}
