//! Keeps the pages in docs/probes in step with the kinds' schemas.

use std::fmt::Write;
use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::api::{POLICY_SPEC_SCHEMA, PROBE_KINDS, observation_schema};
use crate::policy::compile;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/probes");
const END: &str = "<!-- end -->";

fn type_of(schema: &Value) -> String {
    if let Some(choices) = schema["enum"].as_array() {
        return choices.iter().map(|choice| format!("`{}`", choice.as_str().unwrap())).collect::<Vec<_>>().join(", ");
    }
    match schema["type"].as_str() {
        Some("array") => format!("list of {}", type_of(&schema["items"])),
        Some("object") if schema["additionalProperties"].is_object() => {
            format!("map of {}", type_of(&schema["additionalProperties"]))
        }
        other => other.unwrap_or("any").to_owned(),
    }
}

/// One item for each field, nested ones included. Kubernetes' own types have their own reference.
fn observed(schema: &Value, prefix: &str, list: &mut String) {
    let mut shapes: Vec<(&String, &Value)> = Vec::new();
    // docs/probes.md describes these once.
    let is_own = |(name, _): &(&String, _)| !["durationSeconds", "target"].contains(&name.as_str());
    for (name, field) in schema["properties"].as_object().into_iter().flatten().filter(is_own) {
        let meaning = field["description"].as_str().unwrap_or_else(|| panic!("{prefix}{name} has no doc comment"));
        let twin = shapes.iter().find(|(_, shape)| field.get("properties") == Some(shape));
        let type_ = twin.map_or_else(|| type_of(field), |(twin, _)| format!("as `{twin}`"));
        writeln!(list, "- `{prefix}{name}` ({type_}): {meaning}").unwrap();
        if twin.is_none() && !meaning.starts_with("The Node's") {
            shapes.push((name, &field["properties"]));
            observed(field, &format!("{prefix}{name}."), list);
            observed(&field["items"], &format!("{prefix}{name}[]."), list);
        }
    }
}

/// The settings are only named, since `kubectl explain` describes them. It knows nothing of what a kind observes.
fn section(kind: &str) -> String {
    let (schema, mut list) = (&POLICY_SPEC_SCHEMA["properties"]["probes"]["items"]["properties"][kind], String::new());
    observed(observation_schema(kind), "self.", &mut list);
    let fields: Vec<_> =
        schema["properties"].as_object().into_iter().flatten().map(|(it, _)| format!("`{it}`")).collect();
    let fields = if fields.is_empty() { String::new() } else { format!("Fields: {}.\n\n", fields.join(", ")) };
    let gap = if list.is_empty() { "" } else { "\n" };
    format!("\n{}\n\n{fields}{list}{gap}", schema["description"].as_str().unwrap())
}

/// The path and the text of the overview, and of each page in docs/probes.
fn pages() -> Vec<(PathBuf, String)> {
    let paths = fs::read_dir(FOLDER).unwrap().map(|entry| entry.unwrap().path()).chain([format!("{FOLDER}.md").into()]);
    paths.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

#[test]
fn the_pages_list_every_field_of_every_kind() {
    let mut unlisted = PROBE_KINDS.to_vec();
    for (path, committed) in pages() {
        let (mut page, before) = (committed.clone(), unlisted.len());
        unlisted.retain(|kind| {
            let start = format!("<!-- generated: {kind} -->");
            let Some((before, rest)) = page.split_once(&start) else { return true };
            page = format!("{before}{start}{}{END}{}", section(kind), rest.split_once(END).unwrap().1);
            false
        });
        assert_eq!(page.matches(END).count(), before - unlisted.len(), "{} has a section for no kind", path.display());
        if std::env::var_os("UPDATE_DOCS").is_some() {
            fs::write(path, page).unwrap();
        } else {
            assert!(
                page == committed,
                "{} is out of date; run: UPDATE_DOCS=1 cargo test --lib reference",
                path.display()
            );
        }
    }
    assert!(unlisted.is_empty(), "{unlisted:?} needs a section in docs/probes, with <!-- generated: KIND -->{END}");
}

#[test]
fn the_pages_have_a_valid_example_of_every_kind() {
    let (text, mut shown) = (pages().into_iter().map(|(_, text)| text).collect::<String>(), Vec::new());
    for block in text.split("```yaml\n").skip(1).map(|rest| rest.split_once("```").unwrap().0) {
        let probes: Value = serde_saphyr::from_str(block).unwrap();
        let policy = compile(&json!({"spec": {"probes": probes}}).into());
        assert_eq!(policy.cause(), "", "{block}");
        shown.extend(policy.probes.iter().map(|probe| json!(probe.spec.kind)));
    }
    for kind in PROBE_KINDS {
        assert!(shown.iter().any(|probe| probe.get(kind).is_some()), "docs/probes has no example of {kind}");
    }
}
