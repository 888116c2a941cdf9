//! Looks at one path, or at each match of a pattern. A file's content is read only if an expression needs it.

use std::fs::{FileType, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use crate::api::probe::file::{FileObservation, FileProbe};
use crate::probe::content::Content;
use crate::probe::error::ProbeError;
use crate::probe::host::root::{HostRoot, is_absent};
use crate::probe::memory::RunMemory;
use crate::probe::net::certificate;
use crate::probe::observation::{MissingFields, Observation, Target};
use crate::probe::run::RunContext;
use crate::probe::targets::calls::{self, CallResult};
use crate::probe::targets::glob;

const FROM_METADATA: [&str; 3] = ["kind", "bytes", "ageSeconds"];
const FROM_CONTENT: [&str; 6] =
    ["content", "truncated", "number", "json", "certificateExpiresInSeconds", "certificateLifetimeSeconds"];

pub async fn observe(settings: &FileProbe, run: &RunContext) -> Result<Observation, ProbeError> {
    let (path, reader) = (settings.path.clone().unwrap_or_default(), FileReader::new(run));
    let summary = format!("{path} does not exist");
    if let Some(observation) = run.blocking(move |root| reader.read(root, Path::new(&path))).await? {
        return Ok(observation);
    }
    let absent = FROM_METADATA.into_iter().chain(FROM_CONTENT).map(|field| (field.into(), summary.clone())).collect();
    Observation { fields: FileObservation::default(), passes: false, summary, absent }.into_json()
}

pub async fn observe_all(pattern: &str, exclude: &[String], run: &RunContext) -> Result<Vec<Target>, ProbeError> {
    let reader = FileReader::new(run);
    let operation = if reader.wants_content { "read" } else { "stat" };
    let look =
        move |root: &HostRoot, path: &Path| Ok(reader.read(root, path)?.map_or(CallResult::Gone, CallResult::Observed));
    calls::observe_all(glob::search(pattern, exclude, operation.into(), Box::new(look)), run).await
}

struct FileReader {
    wants_content: bool,
    wants_json: bool,
    memory: RunMemory,
}

impl FileReader {
    fn new(run: &RunContext) -> Self {
        let wants_content = FROM_CONTENT.into_iter().any(|field| run.probe.reads(field));
        Self { wants_content, wants_json: run.probe.reads("json"), memory: run.memory.clone() }
    }

    /// `None` if the path does not exist. It may block.
    fn read(&self, root: &HostRoot, path: &Path) -> Result<Option<Observation>, ProbeError> {
        let name = path.to_string_lossy();
        let (metadata, content) =
            match read_path(root, path, self.wants_content.then(|| Content::new(self.memory.clone()))) {
                Ok(found) => found?,
                Err(error) if is_absent(&error) => return Ok(None),
                Err(error) => return Err(ProbeError::from_io(&format!("read {name}"), error)),
            };
        let age = chrono::Utc::now().timestamp().saturating_sub(metadata.mtime());
        let mut fields = FileObservation {
            exists: true,
            kind: Some(kind(metadata.file_type())),
            bytes: Some(metadata.len()),
            age_seconds: Some(age),
            ..FileObservation::default()
        };
        let absent = match &content {
            Some(content) => interpret(&name, content, &mut fields),
            None if self.wants_content => {
                FROM_CONTENT.map(|field| (field.into(), format!("{name} is not a regular file"))).into()
            }
            None => Vec::new(),
        };
        let summary = format!("{name} exists, has {} bytes and is {age}s old", metadata.len());
        let mut observation = Observation { fields, passes: true, summary, absent }.into_json()?;
        if let Some(content) = content.filter(|_| self.wants_json) {
            content.add_json(&name, &mut observation);
        }
        Ok(Some(observation))
    }
}

/// Fills in the fields that come from the content, and returns why each could be absent.
fn interpret(name: &str, content: &Content, fields: &mut FileObservation) -> MissingFields {
    let absent = vec![
        ("number".into(), format!("{name} does not hold just one number")),
        ("certificateExpiresInSeconds".into(), format!("{name} holds no certificate")),
        ("certificateLifetimeSeconds".into(), format!("{name} holds no certificate")),
    ];
    let text = content.text();
    fields.number = text.trim().parse().ok().filter(|number: &f64| number.is_finite());
    let validity = certificate::validity_in_file(content.bytes());
    fields.certificate_expires_in_seconds = validity.map(|validity| validity.seconds_left);
    fields.certificate_lifetime_seconds = validity.map(|validity| validity.lifetime_seconds);
    (fields.content, fields.truncated) = (Some(text), Some(content.truncated));
    absent
}

/// Fills `content`, if there is one and the path is a regular file. The inner error says that there is no memory for it.
fn read_path(
    root: &HostRoot,
    path: &Path,
    content: Option<Content>,
) -> io::Result<Result<(Metadata, Option<Content>), ProbeError>> {
    let metadata = root.resolve(path)?.local.symlink_metadata()?;
    let Some(mut content) = content.filter(|_| metadata.is_file()) else { return Ok(Ok((metadata, None))) };
    let (mut file, mut buffer) = (root.open(path)?, [0; 8192]);
    while !content.truncated {
        let pushed = match file.read(&mut buffer) {
            Ok(0) => break,
            Ok(length) => content.push(&buffer[..length]),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            Err(error) => return Err(error),
        };
        if let Err(refusal) = pushed {
            return Ok(Err(refusal));
        }
    }
    Ok(Ok((metadata, Some(content))))
}

fn kind(type_: FileType) -> &'static str {
    match type_ {
        _ if type_.is_dir() => "Directory",
        _ if type_.is_socket() => "Socket",
        _ if type_.is_fifo() => "Fifo",
        _ if type_.is_char_device() => "CharDevice",
        _ if type_.is_block_device() => "BlockDevice",
        _ => "File",
    }
}
