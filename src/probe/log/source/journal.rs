//! Follows the system journal across its files.
//!
//! Only this boot's entries are read, in the order of the monotonic clock. The wall clock plays no part, and an entry
//! is known again after journald has moved it from /run to /var.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirEntryExt;
use std::path::PathBuf;
use std::time::Duration;

use super::batch::Batch;
use super::cursor::{Cursor, StartPosition, monotonic, unreadable};
use super::journal_file::{JournalEntry, JournalFile};
use super::watcher::FileWatcher;
use crate::probe::host::root::{HostRoot, is_absent};
use crate::probe::log::state::checkpoint::Position;

const FOLDERS: [&str; 2] = ["/run/log/journal", "/var/log/journal"];

/// A file's path on the host, and its inode.
type FileId = (PathBuf, u64);

pub struct JournalCursor {
    root: HostRoot,
    folders: Vec<PathBuf>,
    boot_id: u128,
    last: JournalPosition,
    /// The file that is being read, and the index of its next entry.
    current: Option<(JournalFile, u64)>,
    /// Archived files that have no unread entries, and whether each is of this boot.
    finished: BTreeMap<FileId, bool>,
}

/// The last entry that was read.
struct JournalPosition {
    monotonic: u64,
    sequence_id: String,
    sequence: u64,
}

impl JournalCursor {
    pub fn new(root: HostRoot, folder: Option<&str>, boot_id: &str, start: StartPosition) -> Self {
        let last = if let Some(Position::Journal { monotonic, sequence_id, sequence }) = start.position {
            JournalPosition { monotonic, sequence_id, sequence }
        } else {
            let monotonic = u64::try_from(monotonic().saturating_sub(start.lookback).as_micros()).unwrap_or_default();
            JournalPosition { monotonic, sequence_id: String::new(), sequence: 0 }
        };
        Self {
            root,
            folders: folder.map_or_else(|| FOLDERS.map(PathBuf::from).into(), |folder| vec![folder.into()]),
            boot_id: u128::from_str_radix(&boot_id.replace('-', ""), 16).unwrap_or_default(),
            last,
            current: None,
            finished: BTreeMap::new(),
        }
    }

    fn advance(&mut self, batch: &mut Batch, watcher: &FileWatcher) -> io::Result<bool> {
        let Some((mut file, mut index)) = self.current.take() else { return self.choose_file(watcher) };
        while index < file.entries && !batch.is_full() {
            match file.entry(index) {
                Ok(entry) if self.is_unread(&file, &entry) => {
                    (self.last.monotonic, self.last.sequence) = (entry.monotonic, entry.sequence);
                    self.last.sequence_id.clone_from(&file.sequence_id);
                    let age = monotonic().saturating_sub(Duration::from_micros(entry.monotonic));
                    match file.read(&entry, &mut batch.text) {
                        Ok(Some(origin)) => batch.end_record(age, origin),
                        Ok(None) => {}
                        Err(_) => batch.lost += 1,
                    }
                }
                Ok(_) => {}
                Err(_) => batch.lost += 1,
            }
            index += 1;
        }
        self.current = (index < file.entries).then_some((file, index));
        Ok(true)
    }

    fn is_unread(&self, file: &JournalFile, entry: &JournalEntry) -> bool {
        let JournalPosition { monotonic, sequence_id, sequence } = &self.last;
        // Entries that arrive together have the same time, so the sequence number orders them. Those with another
        // sequence ID are copies.
        let follows = entry.monotonic == *monotonic && file.sequence_id == *sequence_id && entry.sequence > *sequence;
        entry.boot_id == self.boot_id && (entry.monotonic > *monotonic || follows)
    }

    /// Opens the file with the earliest unread entry. Returns whether there may be one.
    fn choose_file(&mut self, watcher: &FileWatcher) -> io::Result<bool> {
        let names = self.list(watcher)?;
        self.finished.retain(|name, _| names.contains(name));
        let mut is_live = self.finished.values().any(|of_this_boot| *of_this_boot);
        let mut earliest = None;
        for name in &names {
            if self.finished.contains_key(name) {
                continue;
            }
            let file = match self.root.open(&name.0).and_then(JournalFile::open) {
                Ok(file) => file,
                // The file is being created or removed, or journald has abandoned it as damaged.
                Err(error)
                    if is_absent(&error)
                        || matches!(error.kind(), ErrorKind::InvalidData | ErrorKind::UnexpectedEof) =>
                {
                    continue;
                }
                Err(error) => return Err(error),
            };
            let tail = first_readable(&file, (0..file.entries).rev()).map(|(_, entry)| entry);
            let of_this_boot = tail.as_ref().map_or(!file.is_archived, |tail| tail.boot_id == self.boot_id);
            is_live |= of_this_boot;
            if let Some((index, entry)) =
                tail.filter(|tail| self.is_unread(&file, tail)).and_then(|_| self.first_unread(&file))
            {
                let order = (entry.monotonic, entry.sequence);
                if earliest.as_ref().is_none_or(|(other, _)| order < *other) {
                    earliest = Some((order, (file, index)));
                }
            } else if file.is_archived {
                self.finished.insert(name.clone(), of_this_boot);
            }
        }
        // A rotation in the meantime may have hidden the file that comes first.
        if self.list(watcher)? != names {
            return Ok(true);
        }
        self.current = earliest.map(|(_, current)| current);
        if is_live { Ok(self.current.is_some()) } else { Err(io::Error::other("it has no entries of this boot")) }
    }

    /// Finds the first unread entry by binary search, since the unread ones are the file's last.
    fn first_unread(&self, file: &JournalFile) -> Option<(u64, JournalEntry)> {
        let (mut low, mut high) = (0, file.entries);
        while low < high {
            let middle = low.midpoint(high);
            match first_readable(file, middle..file.entries) {
                Some((_, entry)) if !self.is_unread(file, &entry) => low = middle + 1,
                _ => high = middle,
            }
        }
        first_readable(file, low..file.entries).filter(|(_, entry)| self.is_unread(file, entry))
    }

    /// The files in each folder, and in its folder for each machine ID.
    fn list(&self, watcher: &FileWatcher) -> io::Result<Vec<FileId>> {
        let mut folders: Vec<_> = self.folders.iter().map(|folder| (folder.clone(), true)).collect();
        let mut names = Vec::new();
        while let Some((folder, is_top)) = folders.pop() {
            let listed = watcher.resolve_and_watch(&self.root, &folder).and_then(|found| {
                watcher.watch_entries(&found.local);
                watcher.watch_writes(&found.local);
                fs::read_dir(found.local)?.collect::<io::Result<Vec<_>>>()
            });
            let entries = match listed {
                Err(error) if is_absent(&error) => continue,
                listed => listed?,
            };
            for entry in entries {
                let name = entry.file_name().to_string_lossy().into_owned();
                match name.rsplit_once('.') {
                    Some((_, "journal" | "journal~")) if !name.starts_with("user-") => {
                        names.push((folder.join(name), entry.ino()))
                    }
                    // The folder `remote` holds other machines' journals.
                    None if is_top && name != "remote" => folders.push((folder.join(name), false)),
                    _ => {}
                }
            }
        }
        names.sort();
        Ok(names)
    }
}

/// The first of these entries that is not damaged. It gives up after 1024 damaged ones.
fn first_readable(file: &JournalFile, indexes: impl Iterator<Item = u64>) -> Option<(u64, JournalEntry)> {
    indexes.take(1024).find_map(|index| Some((index, file.entry(index).ok()?)))
}

impl Cursor for JournalCursor {
    fn read(&mut self, batch: &mut Batch, watcher: &FileWatcher) -> Result<bool, String> {
        self.advance(batch, watcher).map_err(|error| {
            let folders: Vec<_> = self.folders.iter().map(|folder| folder.to_string_lossy()).collect();
            let remedy = match error.kind() {
                ErrorKind::Unsupported => "upgrade nodepulse",
                _ => "check that journald runs and stores its journal there, or set path",
            };
            unreadable(&format!("the journal in {}", folders.join(" or ")), error, remedy)
        })
    }

    fn position(&self) -> Option<Position> {
        let JournalPosition { monotonic, sequence_id, sequence } = &self.last;
        Some(Position::Journal { monotonic: *monotonic, sequence_id: sequence_id.clone(), sequence: *sequence })
    }
}
