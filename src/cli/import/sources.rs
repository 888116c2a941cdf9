//! Sorts what was given to `nodepulse import` by what it is: monitors, scripts, ConfigMaps, Helm values and workloads.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use k8s_openapi::ByteString;
use serde::Deserialize;
use serde_json::Value;

use crate::cli::input::{self, Diagnostics, InputFile, LocatedValue};
use crate::import::npd::ConfigMapFiles;
use crate::import::npd::installation::{aliases_in, chart_values_in, is_about_the_detector, is_overlay};

/// Where a file is.
#[derive(Clone, Default)]
pub struct FilePlace {
    /// Standard input and pipes have no folder to search for scripts.
    pub folder: Option<PathBuf>,
    /// Its name, without folder and extension. It is empty if it would make a poor name for a policy.
    pub stem: String,
    /// Whether it was found in a folder, rather than named on the command line.
    pub was_listed: bool,
}

/// One document of a file.
#[derive(Clone)]
pub struct ImportDocument {
    pub origin: String,
    pub place: FilePlace,
    pub object: LocatedValue,
    /// For a part of a parent chart's values, the key that it was under.
    pub alias: Option<String>,
}

#[derive(Default)]
pub struct ImportSources {
    /// The documents that have no `kind` and are not Helm values. Most are monitors.
    pub monitors: Vec<ImportDocument>,
    /// The documents that are, or could be, the Helm chart's values.
    pub values: Vec<ImportDocument>,
    /// The Kubernetes objects other than ConfigMaps.
    pub objects: Vec<ImportDocument>,
    pub config_maps: Vec<ConfigMapFiles>,
    /// The scripts that were named as files.
    pub scripts: Vec<InputFile>,
    /// The files in the named folders that are not YAML or JSON. One is read only if a rule runs it.
    pub other_files: Vec<PathBuf>,
    origins: BTreeSet<String>,
}

impl ImportSources {
    pub fn read(paths: &[PathBuf], recursive: bool, diagnostics: &mut Diagnostics) -> Self {
        let mut sources = Self::default();
        for path in input::expand(paths, recursive, diagnostics) {
            let Some(file) = input::read(&path, diagnostics) else { continue };
            let folder = path.parent().filter(|_| path != Path::new("-") && path.is_file()).map(Path::to_owned);
            let stem = if folder.is_some() && input::is_manifest(&path) { stem(&path) } else { String::new() };
            sources.add(file, &FilePlace { folder, stem, was_listed: !paths.contains(&path) }, diagnostics);
        }
        for folder in paths.iter().filter(|path| *path != Path::new("-") && path.is_dir()) {
            // `expand` has reported a folder that cannot be read.
            let _ = input::list_folder(folder, recursive, |file| !input::is_manifest(file), &mut sources.other_files);
        }
        sources
    }

    pub fn add(&mut self, file: InputFile, place: &FilePlace, diagnostics: &mut Diagnostics) {
        if file.text.starts_with("#!") {
            return self.scripts.push(file);
        }
        let earlier_errors = diagnostics.errors.len();
        let objects = input::objects(&file, diagnostics);
        // A repository has other tools' files too, and nobody asked for those to be read.
        if place.was_listed && !is_about_the_detector(&file.text) {
            let errors = diagnostics.errors.split_off(earlier_errors);
            diagnostics.warnings.extend(errors);
        }
        for object in objects {
            let list = match object.value["kind"].as_str() {
                Some("ConfigMap") => {
                    self.add_config_map(&object.value, place, diagnostics);
                    continue;
                }
                Some(_) => &mut self.objects,
                None if is_kustomization(&object.value, place) => &mut self.objects,
                None if self.add_aliased_values(&file.name, place, &object) => continue,
                None if chart_values_in(&object.value).is_some() || is_overlay(&object.value) => &mut self.values,
                None => &mut self.monitors,
            };
            list.push(ImportDocument { origin: file.name.clone(), place: place.clone(), object, alias: None });
        }
    }

    /// Adds each part of a parent chart's values that is this chart's, and says whether there is one. An overlay has no
    /// sign of its own, so it is known by the aliases of the files before it.
    fn add_aliased_values(&mut self, origin: &str, place: &FilePlace, object: &LocatedValue) -> bool {
        let earlier = self.values.iter().filter_map(|values| values.alias.as_deref());
        let earlier = earlier.filter(|alias| object.value[alias].is_object());
        let aliases: BTreeSet<_> = earlier.chain(aliases_in(&object.value)).map(str::to_owned).collect();
        for alias in &aliases {
            let mut part = object.clone();
            part.value = object.value[alias].clone();
            self.values.push(ImportDocument {
                origin: origin.into(),
                place: place.clone(),
                object: part,
                alias: Some(alias.clone()),
            });
        }
        !aliases.is_empty()
    }

    /// `wanted`, or `wanted#2` and so on if something else is already called that in messages.
    pub fn unique_origin(&mut self, wanted: &str) -> String {
        let origin =
            if self.origins.contains(wanted) { format!("{wanted}#{}", self.origins.len() + 1) } else { wanted.into() };
        self.origins.insert(origin.clone());
        origin
    }

    fn add_config_map(&mut self, map: &Value, place: &FilePlace, diagnostics: &mut Diagnostics) {
        let [name, namespace] =
            ["name", "namespace"].map(|it| map["metadata"][it].as_str().unwrap_or_default().to_owned());
        let origin = self.unique_origin(&format!("configmap/{name}"));
        let field = |name: &str| map[name].as_object().into_iter().flatten();
        let mut files: BTreeMap<_, _> = field("data")
            .filter_map(|(key, text)| Some((key.clone(), input::normalize_text(text.as_str()?))))
            .collect();
        // kubectl puts a file in `binaryData` if even one of its bytes is not UTF-8.
        for (key, base64) in field("binaryData") {
            let decoded = input::decode(&ByteString::deserialize(base64).unwrap_or_default().0);
            // Any other entry may be a compiled plugin, which counts as a script with no #! line.
            if let (Err(cause), true) = (&decoded, is_json(key)) {
                diagnostics.error(&format!("{origin}/{key}"), None, *cause);
            }
            files.insert(key.clone(), decoded.map(|(text, _)| text).unwrap_or_default());
        }
        self.config_maps.push(ConfigMapFiles { name, namespace, origin, folder: place.folder.clone(), files });
    }
}

/// Kustomize lets its file go without a `kind`.
pub fn is_kustomization(object: &Value, place: &FilePlace) -> bool {
    object["kind"].as_str().map_or(place.stem == "kustomization", |kind| kind == "Kustomization")
}

/// Whether a file in a ConfigMap is meant as a configuration, rather than as a script.
pub fn is_configuration(key: &str, text: &str) -> bool {
    is_json(key) || text.trim_start().starts_with('{')
}

fn is_json(name: &str) -> bool {
    Path::new(name).extension().is_some_and(|end| end == "json")
}

pub fn stem(path: impl AsRef<Path>) -> String {
    path.as_ref().file_stem().unwrap_or_default().to_string_lossy().into_owned()
}

/// Those of `candidates` whose names end in the most steps of `path`. None does unless the file's name is the same.
pub fn nearest_by_path<T>(path: &str, candidates: impl IntoIterator<Item = T>, name: impl Fn(&T) -> String) -> Vec<T> {
    let shared_steps = |name: &str| name.rsplit('/').zip(path.rsplit('/')).take_while(|(a, b)| a == b).count();
    let scored = candidates.into_iter().map(|candidate| (shared_steps(&name(&candidate)), candidate));
    let scored: Vec<_> = scored.filter(|(steps, _)| *steps > 0).collect();
    let most = scored.iter().map(|(steps, _)| *steps).max();
    scored.into_iter().filter(|(steps, _)| Some(*steps) == most).map(|(_, candidate)| candidate).collect()
}
