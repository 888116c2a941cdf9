//! Reads users' files as kubectl does, however they were saved.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use kube::Resource;
use serde_json::Value;

use crate::api::NodeConditionPolicy;
use crate::policy::compile::compile;
use crate::policy::text::suggest;
use crate::policy::{Policy, Problem};
use crate::probe;
use crate::role::object_name;

const SIZE_LIMIT: u64 = 8 * 1024 * 1024;

/// A file's name, for messages, and its text.
pub struct Source {
    pub name: String,
    pub text: String,
}

/// The valid policies in `paths`, or else everything that is wrong, one line each.
pub fn policies(paths: &[PathBuf]) -> Result<Vec<Policy>, String> {
    let (mut policies, mut errors, kinds) = (Vec::new(), Vec::new(), probe::kinds());
    for source in sources(paths)? {
        for object in objects(&source).map_err(|error| errors.push(error)).unwrap_or_default() {
            let Some(mut problems) = header_problems(&object) else { continue };
            let policy = compile(&object, &kinds);
            problems.extend(policy.problems.iter().cloned());
            errors.extend(
                problems.iter().map(|problem| format!("{}: policy \"{}\": {problem}", source.name, policy.name)),
            );
            policies.push(policy);
        }
    }
    if errors.is_empty() && policies.is_empty() {
        errors.push("found no object of kind NodeConditionPolicy: check the file's name and its `kind` line".into());
    }
    if errors.is_empty() { Ok(policies) } else { Err(errors.join("\n")) }
}

/// What is wrong outside `spec`, or `None` for an object that is not meant to be a policy.
fn header_problems(object: &Value) -> Option<Vec<Problem>> {
    let (kind, api_version) = (NodeConditionPolicy::kind(&()), NodeConditionPolicy::api_version(&()));
    let in_our_group =
        object["apiVersion"].as_str().is_some_and(|version| version.starts_with(&*NodeConditionPolicy::group(&())));
    if object["kind"] != *kind && !in_our_group {
        return None;
    }
    let mut problems = Vec::new();
    for (field, wanted) in [("apiVersion", api_version), ("kind", kind)] {
        if object[field] != *wanted {
            problems.push(Problem::new(field, format!("must be {wanted}")));
        }
    }
    if let Err(remedy) = object_name(object["metadata"]["name"].as_str().unwrap_or_default()) {
        problems.push(Problem::new("metadata.name", format!("is missing or invalid: {remedy}")));
    }
    let known = ["apiVersion", "kind", "metadata", "spec", "status"];
    for field in object.as_object()?.keys().filter(|field| !known.contains(&field.as_str())) {
        problems
            .push(Problem::new(field, format!("unknown field: indent it under spec, or {}", suggest(field, known))));
    }
    Some(problems)
}

/// Reads files, the YAML and JSON files in folders, and `-` for standard input.
pub fn sources(paths: &[PathBuf]) -> Result<Vec<Source>, String> {
    let unreadable = |path: &Path, error: io::Error| format!("cannot read {}: {error}", path.display());
    let mut sources = Vec::new();
    for path in paths {
        let files = if path.is_dir() {
            manifests_in(path).map_err(|error| unreadable(path, error))?
        } else {
            vec![path.clone()]
        };
        for file in files {
            let (name, text) = match file.to_str() {
                Some("-") => ("standard input".into(), read(io::stdin())),
                _ => (file.display().to_string(), File::open(&file).and_then(read)),
            };
            sources.push(Source { text: text.map_err(|error| unreadable(Path::new(&name), error))?, name });
        }
    }
    Ok(sources)
}

fn manifests_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    files.retain(|file| {
        file.is_file() && file.extension().is_some_and(|end| ["yaml", "yml", "json"].iter().any(|known| end == *known))
    });
    files.sort();
    Ok(files)
}

fn read(reader: impl Read) -> io::Result<String> {
    let mut bytes = Vec::new();
    if reader.take(SIZE_LIMIT + 1).read_to_end(&mut bytes)? as u64 > SIZE_LIMIT {
        return Err(io::Error::other(format!("it is larger than {} MiB; split it", SIZE_LIMIT >> 20)));
    }
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        let (pairs, rest) = bytes.as_chunks();
        String::from_utf16(&pairs.iter().copied().map(unit).collect::<Vec<_>>()).ok().filter(|_| rest.is_empty())
    };
    let text = match bytes.as_slice() {
        [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => utf16(u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => utf16(u16::from_be_bytes),
        _ => String::from_utf8(bytes).ok(),
    };
    let text = text.ok_or_else(|| io::Error::other("it is neither UTF-8 nor UTF-16 text; save it as UTF-8"))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// The objects in a source: its documents, with each `List` opened.
pub fn objects(Source { name, text }: &Source) -> Result<Vec<Value>, String> {
    let as_json = serde_json::Deserializer::from_str(text).into_iter().collect::<Result<Vec<Value>, _>>();
    let documents = as_json.or_else(|_| {
        let options = serde_saphyr::options! { with_snippet: false, legacy_octal_numbers: true };
        serde_saphyr::from_str_multiple_with_options(text, options)
    });
    let documents: Vec<Value> =
        documents.map_err(|error| format!("{name}: is not valid YAML or JSON: {error}").replace('\n', " "))?;
    let mut objects = Vec::new();
    for mut document in documents.into_iter().filter(|document| !document.is_null()) {
        let is_list = document["kind"].as_str().is_some_and(|kind| kind.ends_with("List"));
        if is_list && let Some(Value::Array(items)) = document.get_mut("items") {
            objects.append(items);
        } else if document.is_object() {
            objects.push(document);
        } else {
            return Err(format!("{name}: holds a document that is not an object: each needs apiVersion and kind"));
        }
    }
    Ok(objects)
}
