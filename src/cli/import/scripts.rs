//! Finds the text of the script that a rule runs, in the input or in the folders around it.
//!
//! For `/config/plugin/a.sh` the importer takes the first of these:
//!
//! 1. the file that the DaemonSet mounts there from a ConfigMap
//! 2. `a.sh` in the monitor's ConfigMap
//! 3. `config/plugin/a.sh`, `plugin/a.sh` or `a.sh` in the monitor's folder
//! 4. an `a.sh` in another ConfigMap, or among the command's arguments
//! 5. an `a.sh` in a folder that you named, or with `-R` anywhere below it
//! 6. `plugin/a.sh` beside the monitor's folder

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::Path;

use super::sources::{ImportSources, is_configuration, nearest_by_path};
use crate::cli::input::{self, Diagnostics};
use crate::import::npd::{ConfigMapFiles, DetectorPod, NOT_FOUND, PodFile};

/// A script's text, or why it is not available, as the rest of a sentence about it.
type FoundScript = Result<String, &'static str>;

/// Looks up the scripts of one monitor.
pub struct ScriptFinder<'a> {
    pub sources: &'a ImportSources,
    pub pod: Option<&'a DetectorPod<'a>>,
    /// The ConfigMap that holds the monitor.
    pub map: Option<&'a ConfigMapFiles>,
    /// The folder of the monitor's file.
    pub folder: Option<&'a Path>,
    /// The origins of the files in the input that were found.
    pub used: RefCell<BTreeSet<String>>,
    /// The finds that went by little more than a file's name.
    pub notes: RefCell<Vec<String>>,
}

impl ScriptFinder<'_> {
    /// The Pod's mounts decide if they lead to a ConfigMap. Otherwise the nearest file with the same name counts: one
    /// in the monitor's ConfigMap, in its folder, elsewhere in the input, or in a folder beside its own.
    pub fn find(&self, path: &str) -> FoundScript {
        if let Some(PodFile::InConfigMap { map, key, text }) = self.pod.map(|pod| pod.mounts.locate(path)) {
            self.used.borrow_mut().insert(map.origin_of(key));
            return Ok(text.into());
        }
        let name = path.rsplit('/').next().unwrap_or(path);
        let in_map = |map: &ConfigMapFiles| {
            let text = map.files.get(name).filter(|text| !is_configuration(name, text))?;
            Some((map.origin_of(name), text.clone()))
        };
        let in_input = || {
            let named = nearest_by_path(path, &self.sources.scripts, |script| script.name.clone());
            let named = named.into_iter().map(|script| (script.name.clone(), script.text.clone()));
            self.nearest(path, self.sources.config_maps.iter().filter_map(in_map).chain(named))
        };
        self.nearest(path, self.map.and_then(in_map))
            .or_else(|| self.below(self.folder?, path, 1).map(|(_, text)| Ok(text)))
            .or_else(in_input)
            .or_else(|| self.in_other_folders(path))
            .unwrap_or(Err(NOT_FOUND))
    }

    /// The best of some files, given as their origins and texts.
    fn nearest(&self, path: &str, files: impl IntoIterator<Item = (String, String)>) -> Option<FoundScript> {
        let best = nearest_by_path(path, files, |(origin, _)| origin.clone());
        self.used.borrow_mut().extend(best.iter().map(|(origin, _)| origin.clone()));
        let (_, text) = best.first()?;
        let are_identical = best.iter().all(|(_, other)| other == text);
        Some(if are_identical { Ok(text.clone()) } else { Err("could be any of several files with that name") })
    }

    /// For `/config/plugin/a.sh` this tries `config/plugin/a.sh`, `plugin/a.sh` and `a.sh` in `folder`, but nothing
    /// with fewer steps than `least_steps`.
    fn below(&self, folder: &Path, path: &str, least_steps: usize) -> Option<(String, String)> {
        let steps: Vec<_> = path.split('/').filter(|step| !matches!(*step, "" | "." | "..")).collect();
        let ends = (least_steps..=steps.len()).rev().map(|count| steps[steps.len() - count..].join("/"));
        ends.map(|end| folder.join(end)).find(|file| file.is_file()).map(|file| self.read(&file))
    }

    fn in_other_folders(&self, path: &str) -> Option<FoundScript> {
        let listed = nearest_by_path(path, &self.sources.other_files, |file| file.display().to_string());
        let mut files: Vec<_> = listed.into_iter().map(|file| self.read(file)).collect();
        if files.is_empty() {
            // Nobody named these folders, so the script's folder must match too. Those in / are this machine's own.
            let above = self.folder?.join("..").canonicalize().ok().filter(|above| above.parent().is_some())?;
            files.extend(self.below(&above, path, 2));
        }
        let origin = files.first()?.0.clone();
        let found = self.nearest(path, files)?;
        if found.is_ok() {
            self.notes.borrow_mut().push(format!("{path} is taken to be {origin}"));
        }
        Some(found)
    }

    /// A file's origin and text. A program that is not text counts as a script with no #! line.
    fn read(&self, file: &Path) -> (String, String) {
        let text = input::read(file, &mut Diagnostics::default()).map(|file| file.text).unwrap_or_default();
        // The same file may also have been named on the command line.
        let same = self.sources.scripts.iter().filter(|script| script.text == text);
        self.used.borrow_mut().extend(same.map(|script| script.name.clone()));
        (file.display().to_string(), text)
    }
}
