//! Decides which monitors in the input are imported, converts those, and names the rest.
//!
//! If the input shows node-problem-detector's DaemonSet, the monitors that it runs are imported. If not, all are.

use std::cell::RefCell;
use std::collections::BTreeSet;

use super::scripts::ScriptFinder;
use super::sources::{FilePlace, ImportDocument, ImportSources, is_configuration, nearest_by_path, stem};
use super::workloads::{Workloads, report};
use crate::cli::input::{self, Diagnostics, InputFile};
use crate::import::Draft;
use crate::import::npd::installation::{
    Detector, detectors, holds_a_monitor, missing_monitor_note, starts_the_detector, text_holds_a_monitor,
};
use crate::import::npd::{self, ConfigMapFiles, MonitorContext, PodFile};

/// The most installations in one input. Each may repeat every monitor.
const MAX_DETECTORS: usize = 64;

/// With `all_monitors`, those that no DaemonSet runs are imported too.
pub fn drafts(mut sources: ImportSources, all_monitors: bool, diagnostics: &mut Diagnostics) -> Vec<Draft> {
    let workloads = Workloads::find(&mut sources, diagnostics);
    let mut found = Vec::new();
    for workload in &workloads.all {
        match detectors(&workload.daemon_set, &sources.config_maps) {
            Ok(detectors) => found.extend(detectors.into_iter().map(|detector| (workload, detector))),
            Err(error) => report(&workload.origin, None, error, diagnostics),
        }
        if found.len() > MAX_DETECTORS {
            let message =
                format!("comes after {MAX_DETECTORS} other installations, which is the limit: import them in parts");
            diagnostics.error(&workload.origin, None, message);
            return Vec::new();
        }
    }
    let used = workloads.read_files.clone();
    let mut selection = MonitorSelection { sources: &sources, diagnostics, drafts: Vec::new(), used };
    for (workload, detector) in &found {
        let index = selection.drafts.len();
        let mut notes = [workload.notes.clone(), selection.follow(detector)].concat();
        if found.iter().any(|(other, _)| workload.is_alternative_to(other)) {
            notes
                .push("the input has several versions of it, and all are followed: give only the one that runs".into());
        }
        if !notes.is_empty() {
            selection.drafts.insert(index, Draft::of_notes(&workload.origin, notes));
        }
    }
    selection.add_others(found.is_empty(), all_monitors);
    selection.name_unused_scripts(&found.iter().map(|(_, detector)| detector).collect::<Vec<_>>());
    let mut drafts = selection.drafts;
    drafts.extend(workloads.unread);
    npd::reconcile(&mut drafts);
    drafts
}

/// A file in the input that may be a monitor.
#[derive(Clone, Copy)]
enum MonitorFile<'a> {
    Alone(&'a ImportDocument),
    InConfigMap { map: &'a ConfigMapFiles, key: &'a str, text: &'a str },
}

impl<'a> MonitorFile<'a> {
    fn all_in(map: &'a ConfigMapFiles) -> impl Iterator<Item = Self> {
        let files = map.files.iter().filter(|(key, text)| is_configuration(key, text));
        files.map(move |(key, text)| Self::InConfigMap { map, key, text })
    }

    fn origin(self) -> String {
        match self {
            Self::Alone(document) => document.origin.clone(),
            Self::InConfigMap { map, key, .. } => map.origin_of(key),
        }
    }

    fn is_monitor(self) -> bool {
        match self {
            Self::Alone(document) => holds_a_monitor(&document.object.value),
            Self::InConfigMap { text, .. } => text_holds_a_monitor(text),
        }
    }

    fn has_same_content(self, other: Self) -> bool {
        match (self, other) {
            (Self::Alone(ours), Self::Alone(theirs)) => ours.object.value == theirs.object.value,
            (Self::InConfigMap { text: ours, .. }, Self::InConfigMap { text: theirs, .. }) => ours == theirs,
            _ => false,
        }
    }
}

struct MonitorSelection<'a> {
    sources: &'a ImportSources,
    diagnostics: &'a mut Diagnostics,
    drafts: Vec<Draft>,
    /// The origins of the files that are accounted for.
    used: BTreeSet<String>,
}

impl<'a> MonitorSelection<'a> {
    /// Imports the monitors that `detector` runs, and returns the notes about it.
    fn follow(&mut self, detector: &Detector<'a>) -> Vec<String> {
        let (mut notes, mut files) = (Vec::new(), Vec::new());
        for path in &detector.monitors {
            match self.candidates(path, detector).as_slice() {
                [] => notes.push(missing_monitor_note(path, &detector.pod)),
                [first, rest @ ..] if rest.iter().all(|other| other.has_same_content(*first)) => {
                    if !matches!(detector.pod.mounts.locate(path), PodFile::InConfigMap { .. }) {
                        notes.push(format!("{path} is taken to be {}", first.origin()));
                    }
                    self.used.extend(rest.iter().map(|other| other.origin()));
                    files.push(*first);
                }
                _ if detector.may_run_more => {}
                several => {
                    self.used.extend(several.iter().map(|file| file.origin()));
                    notes.push(format!("{path} is not imported: it could be any of several files, so give only one"));
                }
            }
        }
        for file in detector.stats.iter().flat_map(|path| self.candidates(path, detector)).collect::<Vec<_>>() {
            self.used.insert(file.origin());
        }
        let mut origins = BTreeSet::new();
        files.retain(|file| origins.insert(file.origin()));
        if detector.may_run_more {
            let mut seen = BTreeSet::new();
            let mounted = detector.pod.mounts.config_maps().filter(|map| seen.insert(&map.origin));
            let more =
                mounted.flat_map(MonitorFile::all_in).chain(self.sources.monitors.iter().map(MonitorFile::Alone));
            files.extend(more.filter(|file| file.is_monitor() && !origins.contains(&file.origin())));
        }
        if detector.nodes.is_windows() {
            self.used.extend(files.iter().map(|file| file.origin()));
            return vec!["is left out with its monitors, since it runs on Windows and nodepulse on Linux".into()];
        }
        // Two DaemonSets may run one file on the same nodes, as when the input has a manifest and its live copy.
        files.retain(|file| {
            let origin = file.origin();
            !self.drafts.iter().any(|draft| draft.origin == origin && draft.nodes == detector.nodes)
        });
        for file in files {
            self.convert(file, Some(detector));
        }
        [notes, detector.notes.clone()].concat()
    }

    /// The files that `path` in the Pod could be. If it does not lead to a ConfigMap in the input, a file of the same
    /// name may be a copy from the image, or the source from which Kustomize or an init container makes the volume.
    fn candidates(&self, path: &str, detector: &Detector<'a>) -> Vec<MonitorFile<'a>> {
        let mut files: Vec<_> = self.sources.monitors.iter().map(MonitorFile::Alone).collect();
        match detector.pod.mounts.locate(path) {
            PodFile::InConfigMap { map, key, text } => return vec![MonitorFile::InConfigMap { map, key, text }],
            PodFile::InVolume(_) | PodFile::OnNode(_) => {
                files.extend(self.sources.config_maps.iter().flat_map(MonitorFile::all_in))
            }
            _ => {}
        }
        nearest_by_path(path, files, |file| file.origin())
    }

    /// Imports or names the files that no detector runs.
    fn add_others(&mut self, has_no_detector: bool, all_monitors: bool) {
        let alone = self.sources.monitors.iter().map(MonitorFile::Alone);
        let files = alone.chain(self.sources.config_maps.iter().flat_map(MonitorFile::all_in));
        for file in files.filter(|file| !self.used.contains(&file.origin())).collect::<Vec<_>>() {
            if has_no_detector || (all_monitors && file.is_monitor()) {
                self.convert(file, None);
            } else if file.is_monitor() {
                let note = "is unused, since no DaemonSet's flags name it: to import it anyway, pass --all-monitors";
                self.drafts.push(Draft::of_notes(&file.origin(), vec![note.into()]));
            } else if matches!(file, MonitorFile::Alone(document) if !document.place.was_listed) {
                let note = "is left out, since it is neither a monitor nor known as values of node-problem-detector's \
                            chart: if it is values, name it after the main values file, with only that chart's keys";
                self.drafts.push(Draft::of_notes(&file.origin(), vec![note.into()]));
            }
        }
    }

    fn convert(&mut self, file: MonitorFile, detector: Option<&Detector>) {
        let origin = file.origin();
        let (documents, map) = match file {
            MonitorFile::Alone(document) => (vec![document.clone()], None),
            MonitorFile::InConfigMap { map, key, text } => {
                let place = FilePlace { folder: map.folder.clone(), stem: stem(key), was_listed: false };
                let objects = input::objects(&InputFile { name: origin.clone(), text: text.into() }, self.diagnostics);
                let document =
                    |object| ImportDocument { origin: origin.clone(), place: place.clone(), object, alias: None };
                (objects.into_iter().map(document).collect(), Some(map))
            }
        };
        if documents.is_empty() {
            self.drafts.push(Draft::of_notes(&origin, vec!["is empty, so there is nothing to import".into()]));
        }
        for ImportDocument { place, object, .. } in &documents {
            let (pod, folder) = (detector.map(|detector| &detector.pod), place.folder.as_deref());
            let (used, notes) = (RefCell::default(), RefCell::default());
            let finder = ScriptFinder { sources: self.sources, pod, map, folder, used, notes };
            let context = MonitorContext { scripts: &|path| finder.find(path), pod };
            match npd::convert(&origin, &place.stem, &object.value, context) {
                Ok(mut draft) => {
                    draft.nodes = detector.map(|detector| detector.nodes.clone()).unwrap_or_default();
                    finder.notes.take().into_iter().for_each(|note| draft.note(note));
                    self.drafts.push(draft);
                }
                Err(error) => report(&origin, Some(object.line(&error.path)), error, self.diagnostics),
            }
            self.used.extend(finder.used.take());
        }
        self.used.insert(origin);
    }

    /// A cluster's ConfigMaps are mostly other programs', so only those count that hold a monitor or that a detector
    /// mounts. With no detector to tell, so does any script.
    fn name_unused_scripts(&mut self, detectors: &[&Detector]) {
        let mounted = detectors.iter().flat_map(|detector| detector.pod.mounts.config_maps());
        let mounted: BTreeSet<_> = mounted.map(|map| &map.origin).collect();
        let mut unused: Vec<_> =
            self.sources.scripts.iter().map(|script| (script.name.clone(), &script.text)).collect();
        for map in &self.sources.config_maps {
            let is_ours = mounted.contains(&map.origin) || map.files.values().any(|text| text_holds_a_monitor(text));
            let counts = |text: &str| is_ours || (detectors.is_empty() && text.starts_with("#!"));
            let scripts = map.files.iter().filter(|(key, text)| counts(text) && !is_configuration(key, text));
            unused.extend(scripts.map(|(key, text)| (map.origin_of(key), text)));
        }
        for (origin, text) in unused.into_iter().filter(|(origin, _)| !self.used.contains(origin)) {
            if text_holds_a_monitor(text) {
                let note = "is left out, although it holds a monitor: give it as a file of its own";
                self.drafts.push(Draft::of_notes(&origin, vec![note.into()]));
            } else if !self.drafts.is_empty() && !starts_the_detector(text) {
                let name = origin.rsplit('/').next().unwrap_or_default();
                let note = format!(
                    "{name} is not carried over, since no imported rule runs it directly: if one needs it, put \
                     it on each node"
                );
                self.drafts.push(Draft::of_notes(&origin, vec![note]));
            }
        }
    }
}
