//! Lets a reader thread sleep until its files change, using inotify.

use std::cell::Cell;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use rustix::io::Errno;

use crate::probe::host::root::{HostRoot, ResolvedPath};

/// How often to poll when the node has run out of inotify instances or watches.
const FALLBACK_PERIOD: Duration = Duration::from_millis(500);

pub struct FileWatcher {
    inotify: std::cell::OnceCell<Option<OwnedFd>>,
    misses_changes: Cell<bool>,
}

impl FileWatcher {
    pub fn new() -> Self {
        Self { inotify: std::cell::OnceCell::new(), misses_changes: Cell::new(false) }
    }

    /// A watcher that watches nothing, for reading a log only once.
    pub fn disabled() -> Self {
        Self { inotify: None.into(), misses_changes: Cell::new(true) }
    }

    /// Watches a file, or every file in a folder, for writes. `local` is the path as this process sees it.
    pub fn watch_writes(&self, local: &Path) {
        self.watch(local, WatchFlags::MODIFY);
    }

    /// Resolves `on_host`, and watches for anything that would make it lead elsewhere: the file, a folder above it or a
    /// symlink on the way being created, replaced or removed.
    pub fn resolve_and_watch(&self, root: &HostRoot, on_host: &Path) -> io::Result<ResolvedPath> {
        root.resolve_visiting(on_host, &mut |folder| self.watch_entries(folder))
    }

    /// Watches for files to be created in, moved in or out of, or removed from `folder`.
    pub fn watch_entries(&self, folder: &Path) {
        self.watch(folder, WatchFlags::CREATE | WatchFlags::MOVE | WatchFlags::DELETE);
    }

    fn watch(&self, local: &Path, events: WatchFlags) {
        let inotify = self.inotify.get_or_init(|| inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC).ok());
        let added = inotify.as_ref().map(|inotify| inotify::add_watch(inotify, local, events | WatchFlags::MASK_ADD));
        if matches!(added, None | Some(Err(Errno::NOSPC | Errno::NOMEM))) && !self.misses_changes.replace(true) {
            let remedy = "raise the sysctls fs.inotify.max_user_instances and fs.inotify.max_user_watches";
            tracing::warn!(path = %local.display(), "cannot watch a log, and will look twice a second: {remedy}");
        }
    }

    /// Waits for a change, for one of `others` to turn readable, or for `timeout`.
    pub fn wait<'a>(&'a self, others: impl Iterator<Item = BorrowedFd<'a>>, timeout: Duration) {
        let inotify = self.inotify.get().and_then(Option::as_ref);
        let descriptors = others.chain(inotify.map(AsFd::as_fd));
        let mut descriptors: Vec<_> = descriptors.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        let timeout = if self.misses_changes.get() { timeout.min(FALLBACK_PERIOD) } else { timeout };
        let _ = poll(&mut descriptors, Timespec::try_from(timeout).ok().as_ref());
        // The events are discarded, because each cursor checks its own source for changes.
        if let Some(inotify) = inotify {
            let _ = rustix::io::read(inotify, &mut [0; 4096]);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;
    use crate::probe::log::source::batch::Batch;
    use crate::probe::log::source::cursor::{Cursor, StartPosition};
    use crate::probe::log::source::file::FileCursor;
    use crate::probe::log::source::journal::JournalCursor;

    /// Whether a reader would be woken. inotify queues an event before the change returns.
    fn take_events(watcher: &FileWatcher) -> bool {
        rustix::io::read(watcher.inotify.get().unwrap().as_ref().unwrap(), &mut [0; 4096]).is_ok()
    }

    fn read_all(cursor: &mut dyn Cursor, watcher: &FileWatcher) -> String {
        let (mut text, mut more) = (Vec::new(), true);
        while more {
            let mut batch = Batch::default();
            more = cursor.read(&mut batch, watcher) == Ok(true);
            text.extend(batch.text);
        }
        String::from_utf8(text).unwrap()
    }

    /// The path is /var/log/app/log, where `log` in /var is a symlink to /data/old.
    #[test]
    fn whatever_makes_the_path_lead_elsewhere_wakes_the_reader() {
        for (case, renames) in [
            ("the folder is replaced", &[("data/old/app", "data/gone"), ("data/new/app", "data/old/app")][..]),
            ("the folder above is replaced", &[("data/old", "gone"), ("data/new", "data/old")]),
            ("the symlink is retargeted", &[("var/next", "var/log")]),
            ("the symlink's folder is replaced", &[("var", "gone"), ("other-var", "var")]),
        ] {
            for is_journal in [false, true] {
                let folder = tempfile::tempdir().unwrap();
                let inside = |path: &str| folder.path().join(path);
                for path in ["data/old/app", "data/new/app", "var", "other-var"] {
                    fs::create_dir_all(inside(path)).unwrap();
                }
                for (link, target) in
                    [("var/log", "/data/old"), ("var/next", "/data/new"), ("other-var/log", "/data/new")]
                {
                    symlink(target, inside(link)).unwrap();
                }
                fs::write(inside("data/old/app/log"), "").unwrap();
                fs::write(inside("data/new/app/log"), "new\n").unwrap();
                let (root, watcher) = (HostRoot::new(folder.path()).unwrap(), FileWatcher::new());
                let start = StartPosition { position: None, lookback: Duration::ZERO };
                let mut cursor: Box<dyn Cursor> = if is_journal {
                    Box::new(JournalCursor::new(root, Some("/var/log/app"), "", start))
                } else {
                    Box::new(FileCursor::new(root, "/var/log/app/log", start))
                };
                let mut text = read_all(&mut *cursor, &watcher);
                for (from, to) in renames {
                    assert!(!take_events(&watcher), "{case}");
                    fs::rename(inside(from), inside(to)).unwrap();
                    assert!(take_events(&watcher), "{case}: {from}");
                    text += &read_all(&mut *cursor, &watcher);
                }
                assert_eq!(text, if is_journal { "" } else { "new\n" }, "{case}");
            }
        }
    }
}
