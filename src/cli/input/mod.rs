//! Reads users' files as kubectl does, however they were saved.
//!
//! Paths become [`Source`]s of text, text becomes [`Object`]s that remember their lines (`documents`), and objects
//! become policies (`policies`). Nothing stops at the first fault: all go to one list of [`Findings`].

mod documents;
mod findings;
mod header;
mod policies;
mod scalar;

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

pub use documents::{Object, objects};
pub use findings::{Finding, Findings};
pub use policies::policies;

const SIZE_LIMIT: usize = 8 * 1024 * 1024;

#[derive(Debug, clap::Args)]
pub struct Files {
    /// Files of policies, folders of them, or - for standard input
    #[arg(short = 'f', long = "filename", value_name = "FILE", required = true, num_args = 1..)]
    paths: Vec<PathBuf>,
    /// Also read the folders inside a folder
    #[arg(short = 'R', long)]
    recursive: bool,
}

/// A file's name, for messages, and its text.
#[derive(Clone)]
pub struct Source {
    pub name: String,
    pub text: String,
}

/// The files that `paths` stand for: a folder stands for the YAML and JSON files in it.
pub fn expand(paths: &[PathBuf], recursive: bool, findings: &mut Findings) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for path in paths {
        let before = files.len();
        if path == "-" || !path.is_dir() {
            files.push(path.clone());
        } else if let Err(error) = list(path, recursive, &mut files) {
            findings.error(&path.display().to_string(), None, format!("cannot be read: {error}"));
        } else if files.len() == before {
            let remedy = if recursive { "name a file" } else { "name a file, or pass -R for the folders inside it" };
            findings.error(&path.display().to_string(), None, format!("holds no .yaml, .yml or .json file: {remedy}"));
        }
    }
    files
}

fn list(folder: &Path, recursive: bool, files: &mut Vec<PathBuf>) -> io::Result<()> {
    let mut entries = fs::read_dir(folder)?.collect::<io::Result<Vec<_>>>()?;
    entries.sort_by_key(fs::DirEntry::file_name);
    // Hidden entries are editors' locks, macOS's `._` files, or the second copy in a mounted ConfigMap.
    for entry in entries.iter().filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b".")) {
        let path = entry.path();
        if recursive && entry.file_type()?.is_dir() {
            list(&path, recursive, files)?;
        } else if is_manifest(&path) && !path.is_dir() {
            files.push(path);
        }
    }
    Ok(())
}

pub fn is_manifest(path: &Path) -> bool {
    path.extension().is_some_and(|end| ["yaml", "yml", "json"].iter().any(|known| end.eq_ignore_ascii_case(known)))
}

/// Reads one file, or standard input for `-`.
pub fn read(path: &Path, findings: &mut Findings) -> Option<Source> {
    let (name, bytes) = match path.to_str() {
        Some("-") => ("standard input".to_owned(), bounded(io::stdin())),
        _ => (path.display().to_string(), File::open(path).and_then(bounded)),
    };
    let text = bytes.map_err(|error| format!("cannot be read: {error}")).and_then(|bytes| {
        let text = decode(&bytes)?;
        // kubectl reads on too, and most such bytes are in comments.
        if let Some(at) = text.find(char::REPLACEMENT_CHARACTER).filter(|_| str::from_utf8(&bytes).is_err()) {
            let line = text[..at].matches('\n').count() + 1;
            findings.warning(&name, Some(line), "has bytes that are not UTF-8, which were replaced: save it as UTF-8");
        }
        Ok(text)
    });
    text.map_err(|cause| findings.error(&name, None, cause)).ok().map(|text| Source { name, text })
}

fn bounded(reader: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if reader.take(SIZE_LIMIT as u64 + 1).read_to_end(&mut bytes)? > SIZE_LIMIT {
        return Err(io::Error::other(format!("it is larger than {} MiB; split it", SIZE_LIMIT >> 20)));
    }
    Ok(bytes)
}

pub fn decode(bytes: &[u8]) -> Result<String, String> {
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
    };
    let text = match bytes {
        [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => utf16(u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => utf16(u16::from_be_bytes),
        _ => String::from_utf8_lossy(bytes).into_owned(),
    };
    if text.contains('\0') {
        return Err("is neither UTF-8 nor UTF-16 text: unpack it, or save it as UTF-8".into());
    }
    Ok(tidy(&text))
}

/// Text with Unix line ends and no byte-order marks. Files that were joined have a mark at the start of each.
pub fn tidy(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\r', "\n").replace("\n\u{feff}", "\n").trim_start_matches('\u{feff}').into()
}
