//! Scenarios that any version of nodepulse can be put through. `record.rs` saves what a release does in them, and the
//! tests compare the present tree with that.

#![allow(dead_code, reason = "each test binary uses its own part")]

pub mod chart;
pub mod commands;
pub mod compare;
pub mod flags;
pub mod fleet;
pub mod log_state;
pub mod metrics;
pub mod repairs;
pub mod snapshot;
pub mod version;

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use support::repository;

/// Each has a folder of fixtures. All but the first had repairs and `nodepulse test`.
pub const RELEASES: [&str; 3] = ["0.1.0", "0.2.0", "0.3.0"];

/// A file that a release wrote.
pub fn fixture(release: &str, name: &str) -> PathBuf {
    repository("tests/released").join(release).join(name)
}

/// A file that the scenarios give to every version.
pub fn input(name: &str) -> PathBuf {
    repository("tests/released/scenarios/inputs").join(name)
}

pub fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

pub fn write_json(path: &Path, value: &Value) {
    fs::write(path, format!("{value:#}\n")).unwrap();
}

pub fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

/// Every file below `folder`, relative to it.
pub fn files_in(folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let name = PathBuf::from(entry.file_name());
        if entry.path().is_dir() {
            files.extend(files_in(&entry.path()).iter().map(|file| name.join(file)));
        } else {
            files.push(name);
        }
    }
    files
}
