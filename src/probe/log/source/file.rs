//! Follows a log file by its path, through rotation and truncation.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, Instant};

use memchr::{memchr, memrchr};
use rustix::buffer::spare_capacity;
use rustix::fs::{FsWord, PROC_SUPER_MAGIC, fstatfs};
use rustix::io::pread;

use super::batch::{Batch, LINE_LIMIT};
use super::cursor::{Cursor, StartPosition, unreadable};
use super::timestamp::TimestampParser;
use super::watcher::FileWatcher;
use crate::probe::host::root::{HostRoot, is_absent};
use crate::probe::log::state::checkpoint::Position;

/// The bytes before the offset that each read checks, to notice a file that was emptied and has grown again.
const HASHED_BYTES: u64 = 256;
const LOOKBACK_LIMIT: u64 = 256 << 20;
const SYSFS_MAGIC: FsWord = 0x6265_6572;
/// A writer keeps writing to a renamed file until it is told to reopen. Such a file is closed this long after its last
/// line.
const ROTATION_GRACE: Duration = Duration::from_secs(60);
/// The position while the file does not exist, so that all of it is read once it appears.
const BEFORE_ANY_FILE: Position = Position::File { inode: 0, offset: 0, hash: 0 };

pub struct FileCursor {
    root: HostRoot,
    path: PathBuf,
    start: StartPosition,
    current: Option<OpenFile>,
    rotated: Option<OpenFile>,
    /// The files that were written after the current one while no agent ran, the newest first.
    missed: Vec<OpenFile>,
}

/// One open file.
struct OpenFile {
    file: File,
    device: u64,
    inode: u64,
    /// The start of the next line, or a point inside a line that is too long. A partly written line is read again once
    /// it is complete.
    offset: u64,
    hash: u32,
    /// The content that predates opening the file: the offset at which it ends, and how to date its lines.
    backlog: Option<(u64, Rc<TimestampParser>)>,
    active_at: Instant,
}

impl FileCursor {
    pub fn new(root: HostRoot, path: &str, start: StartPosition) -> Self {
        Self { root, path: path.into(), start, current: None, rotated: None, missed: Vec::new() }
    }

    fn advance(&mut self, batch: &mut Batch, watcher: &FileWatcher) -> io::Result<bool> {
        if let Some(rotated) = &mut self.rotated
            && rotated.read(batch).unwrap_or(false)
        {
            return Ok(true);
        }
        self.rotated.take_if(|rotated| rotated.active_at.elapsed() > ROTATION_GRACE);
        if let Some(current) = &mut self.current {
            match current.read(batch) {
                Ok(true) => return Ok(true),
                Ok(false) => {}
                // The descriptor may be stale for good, as on NFS.
                Err(error) => {
                    self.close();
                    return Err(error);
                }
            }
        }
        if let Some(next) = self.missed.pop() {
            self.rotated = self.current.replace(next);
            return Ok(true);
        }
        let found = watcher.resolve_and_watch(&self.root, &self.path);
        let found = found.and_then(|found| Ok((fs::symlink_metadata(&found.local)?, found)));
        match (&mut self.current, found) {
            (Some(current), Ok((metadata, _))) if current.is(metadata.dev(), metadata.ino()) => {
                current.active_at = Instant::now();
                Ok(false)
            }
            (Some(current), Err(error)) if is_absent(&error) && current.active_at.elapsed() < ROTATION_GRACE => {
                Ok(false)
            }
            (_, Err(error)) => {
                self.close();
                if is_absent(&error) {
                    self.start.position.get_or_insert(BEFORE_ANY_FILE);
                }
                Err(error)
            }
            (_, Ok((_, found))) => {
                watcher.watch_writes(&found.local);
                let opened = OpenFile::open(&self.root, &found.on_host)?;
                let open_file = match self.rotated.take_if(|rotated| rotated.is(opened.device, opened.inode)) {
                    Some(renamed_back) => renamed_back,
                    None if self.current.is_none() => self.seek_to_start(opened, &found.on_host)?,
                    None => opened,
                };
                self.rotated = self.current.replace(open_file);
                Ok(true)
            }
        }
    }

    fn close(&mut self) {
        (self.start.position, self.current) = (self.position(), None);
        self.missed.clear();
    }

    /// Seeks to the starting position, which may be in a file that has been rotated since.
    fn seek_to_start(&mut self, mut open_file: OpenFile, on_host: &Path) -> io::Result<OpenFile> {
        match self.start.position {
            Some(BEFORE_ANY_FILE) => return Ok(open_file),
            Some(Position::File { inode, offset, hash }) => {
                let holds_position =
                    |open_file: &OpenFile| open_file.hash_before(offset).is_ok_and(|found| found == hash);
                let root = self.root.clone();
                if open_file.inode == inode && holds_position(&open_file) {
                    open_file.seek(offset)?;
                } else if let Some(mut earlier) =
                    earlier_files(&root, on_host, inode, open_file.inode).find(holds_position)
                {
                    earlier.seek(offset)?;
                    let newest = std::mem::replace(&mut open_file, earlier);
                    let missed = [newest].into_iter().chain(rotated_since(&root, on_host, &open_file)?);
                    self.missed = missed.map(|missed| missed.with_backlog(&root)).collect::<io::Result<_>>()?;
                }
            }
            _ => {
                let metadata = open_file.file.metadata()?;
                let is_wanted = metadata.modified()?.elapsed().unwrap_or_default() < self.start.lookback;
                open_file.seek(metadata.len().saturating_sub(if is_wanted { LOOKBACK_LIMIT } else { 0 }))?;
            }
        }
        open_file.with_backlog(&self.root)
    }
}

/// Opens the files in `on_host`'s folder that `wanted` accepts. Its first argument is the rest of a name that starts
/// with `on_host`'s name, and `None` for any other name.
fn siblings(
    root: &HostRoot,
    on_host: &Path,
    wanted: impl Fn(Option<&[u8]>, &fs::Metadata) -> bool,
) -> impl Iterator<Item = OpenFile> {
    let folder = on_host.parent().and_then(|folder| root.resolve(folder).ok());
    let entries = folder.and_then(|folder| fs::read_dir(folder.local).ok()).into_iter().flatten().flatten();
    let name = on_host.file_name().unwrap_or_default().as_encoded_bytes();
    let picked = entries.filter(move |entry| {
        entry
            .metadata()
            .is_ok_and(|metadata| wanted(entry.file_name().as_encoded_bytes().strip_prefix(name), &metadata))
    });
    picked.filter_map(move |entry| OpenFile::open(root, &on_host.with_file_name(entry.file_name())).ok())
}

/// The files that may hold the saved position: the same inode under a new name or, if the file was truncated instead,
/// its copies.
fn earlier_files(root: &HostRoot, on_host: &Path, inode: u64, inode_now: u64) -> impl Iterator<Item = OpenFile> {
    siblings(
        root,
        on_host,
        move |suffix, metadata| if inode == inode_now { suffix.is_some() } else { metadata.ino() == inode },
    )
}

/// The numbered or dated files that were written after `earlier`, the newest first.
fn rotated_since(root: &HostRoot, on_host: &Path, earlier: &OpenFile) -> io::Result<Vec<OpenFile>> {
    let since = earlier.file.metadata()?.modified()?;
    let is_number = |suffix: &[u8]| !suffix.is_empty() && suffix.iter().all(|byte| b"0123456789._-".contains(byte));
    let is_later =
        |metadata: &fs::Metadata| metadata.ino() != earlier.inode && metadata.modified().is_ok_and(|time| time > since);
    let mut found: Vec<_> =
        siblings(root, on_host, |suffix, metadata| suffix.is_some_and(is_number) && is_later(metadata)).collect();
    found.sort_by_cached_key(|open_file| {
        std::cmp::Reverse(open_file.file.metadata().and_then(|found| found.modified()).ok())
    });
    Ok(found)
}

impl Cursor for FileCursor {
    fn read(&mut self, batch: &mut Batch, watcher: &FileWatcher) -> Result<bool, String> {
        self.advance(batch, watcher).map_err(|error| match self.path.display() {
            path if is_absent(&error) => {
                format!("{path} does not exist: check the path, or wait for its writer to start")
            }
            path => unreadable(&path.to_string(), error, "point path at a readable log file"),
        })
    }

    fn position(&self) -> Option<Position> {
        self.current.as_ref().map(OpenFile::position).or_else(|| self.start.position.clone())
    }
}

impl OpenFile {
    fn open(root: &HostRoot, path: &Path) -> io::Result<Self> {
        let file = root.open(path)?;
        // Files in /proc and /sys change from one read to the next, which would look like endless rotation.
        if [PROC_SUPER_MAGIC, SYSFS_MAGIC].contains(&fstatfs(&file)?.f_type) {
            return Err(io::Error::other("a file of /proc or /sys is no log"));
        }
        let metadata = file.metadata()?;
        Ok(Self {
            device: metadata.dev(),
            inode: metadata.ino(),
            file,
            offset: 0,
            hash: hash(&[]),
            backlog: None,
            active_at: Instant::now(),
        })
    }

    fn is(&self, device: u64, inode: u64) -> bool {
        (self.device, self.inode) == (device, inode)
    }

    /// Marks everything unread as backlog, whose lines are dated by their timestamps.
    fn with_backlog(mut self, root: &HostRoot) -> io::Result<Self> {
        let metadata = self.file.metadata()?;
        if self.offset < metadata.len() {
            self.backlog = Some((metadata.len(), Rc::new(TimestampParser::new(root, metadata.modified()?))));
        }
        Ok(self)
    }

    fn position(&self) -> Position {
        Position::File { inode: self.inode, offset: self.offset, hash: self.hash }
    }

    fn hash_before(&self, offset: u64) -> io::Result<u32> {
        let mut bytes = vec![0; hashed_length(offset)];
        self.file.read_exact_at(&mut bytes, offset.saturating_sub(HASHED_BYTES))?;
        Ok(hash(&bytes))
    }

    fn seek(&mut self, offset: u64) -> io::Result<()> {
        (self.hash, self.offset) = (self.hash_before(offset)?, offset);
        Ok(())
    }

    /// Reads the next whole lines into `batch`. Returns whether the offset moved.
    fn read(&mut self, batch: &mut Batch) -> io::Result<bool> {
        let (before, text) = (hashed_length(self.offset), &mut batch.text);
        // Read into spare capacity, since zeroing the buffer first would cost more than the search.
        text.clear();
        text.reserve_exact(hashed_length(HASHED_BYTES) + LINE_LIMIT);
        let length =
            pread(&self.file, spare_capacity(text), self.offset.saturating_sub(HASHED_BYTES))?.min(before + LINE_LIMIT);
        if length < before || hash(&text[..before]) != self.hash {
            (self.offset, self.hash, self.backlog) = (0, hash(&[]), None);
            text.clear();
            return Ok(true);
        }
        let fresh = &text[before..length];
        let is_within_line = before > 0 && !matches!(text[before - 1], b'\n' | 0);
        // A writer that keeps its offset when its file is emptied leaves zeros before its next line.
        let zeros = fresh.iter().take_while(|byte| **byte == 0).count();
        let (lines, consumed) = match memrchr(b'\n', fresh) {
            _ if is_within_line => (0, memchr(b'\n', fresh).map_or(fresh.len(), |newline| newline + 1)),
            _ if zeros > 0 => (0, zeros),
            Some(newline) => (newline + 1, newline + 1),
            None if fresh.len() == LINE_LIMIT => (LINE_LIMIT, LINE_LIMIT),
            None => (0, 0),
        };
        self.backlog.take_if(|(end, _)| self.offset >= *end);
        // Lines that came after the backlog are new, whatever time they bear, so they get a batch of their own.
        let backlog_left = self.backlog.as_ref().and_then(|(end, _)| usize::try_from(end - self.offset).ok());
        let cut =
            backlog_left.filter(|left| *left < lines).and_then(|left| Some(left + memchr(b'\n', &fresh[left - 1..])?));
        let (lines, consumed) = cut.map_or((lines, consumed), |cut| (cut, cut));

        self.offset += consumed as u64;
        self.hash = hash(&text[before + consumed - hashed_length(self.offset)..before + consumed]);
        text.truncate(before + lines);
        text.drain(..before);
        if text.last().is_some_and(|last| *last != b'\n') {
            text.push(b'\n');
        }
        if consumed > 0 {
            batch.timestamps = self.backlog.as_ref().map(|(_, timestamps)| Rc::clone(timestamps));
            self.active_at = Instant::now();
        }
        Ok(consumed > 0)
    }
}

/// How many bytes before `offset` the hash covers.
fn hashed_length(offset: u64) -> usize {
    usize::try_from(offset.min(HASHED_BYTES)).unwrap_or_default()
}

/// FNV-1a. The state file holds it, so it must never change.
fn hash(bytes: &[u8]) -> u32 {
    bytes.iter().fold(0x811c_9dc5, |hash, byte| (hash ^ u32::from(*byte)).wrapping_mul(0x0100_0193))
}
