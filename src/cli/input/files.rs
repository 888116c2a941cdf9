//! Turns the paths on a command line into text: lists folders, reads files and decodes them.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::diagnostics::Diagnostics;

/// The most bytes that one file may hold.
pub const SIZE_LIMIT: usize = 8 * 1024 * 1024;

/// The flags `-f` and `-R`, as kubectl has them.
#[derive(Debug, clap::Args)]
pub struct FilenameOptions {
    /// Files of policies, folders of them, or - for standard input
    #[arg(short = 'f', long = "filename", value_name = "FILE", required = true, num_args = 1..)]
    pub(super) paths: Vec<PathBuf>,
    /// Also read the folders inside a folder
    #[arg(short = 'R', long)]
    pub(super) recursive: bool,
}

impl FilenameOptions {
    pub fn of(paths: Vec<PathBuf>) -> Self {
        Self { paths, recursive: false }
    }
}

/// A file's name, for messages, and its text.
#[derive(Clone)]
pub struct InputFile {
    pub name: String,
    pub text: String,
}

/// The files that `paths` stand for: a folder stands for the YAML and JSON files in it.
pub fn expand(paths: &[PathBuf], recursive: bool, diagnostics: &mut Diagnostics) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for path in paths {
        let before = files.len();
        if path == "-" || !path.is_dir() {
            files.push(path.clone());
        } else if let Err(error) = list_folder(path, recursive, is_manifest, &mut files) {
            diagnostics.error(&path.display().to_string(), None, format!("cannot be read: {error}"));
        } else if files.len() == before {
            let remedy = if recursive { "name a file" } else { "name a file, or pass -R for the folders inside it" };
            diagnostics.error(
                &path.display().to_string(),
                None,
                format!("holds no .yaml, .yml or .json file: {remedy}"),
            );
        }
    }
    files
}

/// Adds the files in `folder` that are `wanted` to `files`, in the order of their names.
pub fn list_folder(
    folder: &Path,
    recursive: bool,
    wanted: fn(&Path) -> bool,
    files: &mut Vec<PathBuf>,
) -> io::Result<()> {
    let mut entries = fs::read_dir(folder)?.collect::<io::Result<Vec<_>>>()?;
    entries.sort_by_key(fs::DirEntry::file_name);
    // Hidden entries are editors' locks, macOS's `._` files, or the second copy in a mounted ConfigMap.
    for entry in entries.iter().filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b".")) {
        let path = entry.path();
        if recursive && entry.file_type()?.is_dir() {
            list_folder(&path, recursive, wanted, files)?;
        } else if wanted(&path) && !path.is_dir() {
            files.push(path);
        }
    }
    Ok(())
}

/// Whether the extension is one that kubectl looks for in a folder.
pub fn is_manifest(path: &Path) -> bool {
    path.extension().is_some_and(|end| ["yaml", "yml", "json"].iter().any(|known| end.eq_ignore_ascii_case(known)))
}

/// Reads one file, or standard input for `-`.
pub fn read(path: &Path, diagnostics: &mut Diagnostics) -> Option<InputFile> {
    let (name, bytes) = match path.to_str() {
        Some("-") => ("standard input".to_owned(), read_up_to_limit(io::stdin())),
        _ => (path.display().to_string(), File::open(path).and_then(read_up_to_limit)),
    };
    let bytes = bytes.map_err(|error| diagnostics.error(&name, None, format!("cannot be read: {error}"))).ok()?;
    let (text, has_replacements) = decode(&bytes).map_err(|cause| diagnostics.error(&name, None, cause)).ok()?;
    // This is only a warning because kubectl replaces such bytes too, and most of them are in comments.
    if has_replacements {
        let line = text.lines().position(|line| line.contains(char::REPLACEMENT_CHARACTER)).map(|index| index + 1);
        diagnostics.warning(&name, line, "has bytes that are not UTF-8, which were replaced: save it as UTF-8");
    }
    Some(InputFile { name, text })
}

fn read_up_to_limit(reader: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if reader.take(SIZE_LIMIT as u64 + 1).read_to_end(&mut bytes)? > SIZE_LIMIT {
        return Err(io::Error::other(format!("it is larger than {} MiB; split it", SIZE_LIMIT >> 20)));
    }
    Ok(bytes)
}

/// Decodes as kubectl does: in the encoding that a byte-order mark names, and as UTF-8 if there is none. Also returns
/// whether any bytes were replaced.
pub fn decode(bytes: &[u8]) -> Result<(String, bool), &'static str> {
    let (text, _, has_replacements) = encoding_rs::UTF_8.decode(bytes);
    // No YAML, JSON or command line can hold NUL, so such a file must not be parsed in part, or imported as a script.
    if text.contains('\0') {
        return Err(
            "is neither UTF-8 nor UTF-16 with a byte-order mark: save it as UTF-8, or unpack it if it is an archive",
        );
    }
    Ok((normalize_text(&text), has_replacements))
}

/// Gives text Unix line ends, which an imported script needs, and removes the byte-order mark from the start of each
/// line, where concatenated files have one.
pub fn normalize_text(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\r', "\n").replace("\n\u{feff}", "\n").trim_start_matches('\u{feff}').into()
}
