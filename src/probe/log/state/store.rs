//! Loads and saves the checkpoint. A thread of its own writes the file, so a full or hung disk blocks no reader.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use serde_json::Value;
use tokio::sync::oneshot;

use super::checkpoint::LogCheckpoint;
use super::mutex::lock;
use crate::api::annotations::ACK;

/// How long a change of position alone may go unsaved. After a crash those lines are read again, which is harmless
/// because they matched nothing.
const SAVE_INTERVAL: Duration = Duration::from_secs(60);
/// The least time between writes.
const MIN_WRITE_GAP: Duration = Duration::from_millis(250);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);
const SIZE_LIMIT: u64 = 16 << 20;

#[derive(Default)]
pub struct CheckpointStore {
    checkpoint: Arc<Mutex<LogCheckpoint>>,
    writer: Mutex<WriterState>,
}

#[derive(Default)]
enum WriterState {
    #[default]
    Off,
    /// An agent with nothing to remember needs no thread and no file.
    NotStarted(PathBuf),
    Running(SyncSender<()>, oneshot::Receiver<()>),
}

impl CheckpointStore {
    pub fn checkpoint(&self) -> MutexGuard<'_, LogCheckpoint> {
        lock(&self.checkpoint)
    }

    /// Reads the state file, or starts empty if it is missing or unusable. It is saved again only if `writes` is set.
    pub fn load(&self, path: PathBuf, boot_id: &str, writes: bool) {
        let mut text = Vec::new();
        let found = match File::open(&path).and_then(|file| file.take(SIZE_LIMIT).read_to_end(&mut text)) {
            Ok(_) => LogCheckpoint::parse(&text),
            Err(error) if crate::probe::host::root::is_absent(&error) => Ok(LogCheckpoint::default()),
            Err(error) => Err(error.to_string()),
        };
        let mut checkpoint = found.unwrap_or_else(|cause| {
            tracing::warn!(file = %path.display(), cause, "cannot use the state file: log probes start from their lookback");
            LogCheckpoint::default()
        });
        checkpoint.update_boot_id(boot_id);
        *self.checkpoint() = checkpoint;
        if writes {
            *lock(&self.writer) = WriterState::NotStarted(path);
        }
    }

    /// Passes the Node's UID and ack annotation on to the checkpoint, and returns whether that has cleared it.
    pub fn update_node(&self, node: &Value) -> bool {
        let metadata = &node["metadata"];
        let (uid, ack) = (metadata["uid"].as_str().unwrap_or_default(), metadata["annotations"][ACK].as_str());
        let has_cleared = self.checkpoint().update_node(uid, ack);
        if has_cleared {
            self.save_soon();
        }
        has_cleared
    }

    /// Asks for a write without waiting for it, and starts the writer thread on first use.
    pub fn save_soon(&self) {
        let checkpoint = self.checkpoint();
        let is_empty = checkpoint.probes.is_empty() && checkpoint.targets.is_empty();
        drop(checkpoint);
        let mut writer = lock(&self.writer);
        if let (WriterState::NotStarted(path), false) = (&*writer, is_empty) {
            let ((request, requests), (done, is_done)) = (sync_channel(1), oneshot::channel::<()>());
            let (path, checkpoint) = (path.clone(), Arc::clone(&self.checkpoint));
            let run_writer = move || {
                write_loop(&path, &checkpoint, &requests);
                drop(done);
            };
            if std::thread::Builder::new().name("log-state".into()).spawn(run_writer).is_ok() {
                *writer = WriterState::Running(request, is_done);
            }
        }
        if let WriterState::Running(request, _) = &*writer {
            let _ = request.try_send(());
        }
    }

    /// Waits a limited time for the final write.
    pub async fn close(&self) {
        let writer = std::mem::take(&mut *lock(&self.writer));
        if let WriterState::Running(request, is_done) = writer {
            drop(request);
            let _ = tokio::time::timeout(CLOSE_TIMEOUT, is_done).await;
        }
    }
}

fn write_loop(path: &Path, checkpoint: &Mutex<LogCheckpoint>, requests: &Receiver<()>) {
    let (mut saved, mut failing) = (None, false);
    loop {
        let closing = requests.recv_timeout(SAVE_INTERVAL) == Err(RecvTimeoutError::Disconnected);
        let current = Some(lock(checkpoint).clone());
        if let Some(changed) = current.as_ref().filter(|_| current != saved) {
            match write(path, changed) {
                Ok(()) => (saved, failing) = (current, false),
                Err(_) if failing => {}
                Err(cause) => {
                    let remedy = "latches will not outlast a restart; free some space, or point --state-dir at a writable folder";
                    tracing::warn!(file = %path.display(), %cause, "cannot write the state file: {remedy}");
                    failing = true;
                }
            }
        }
        if closing {
            return;
        }
        std::thread::sleep(MIN_WRITE_GAP);
    }
}

fn write(path: &Path, checkpoint: &LogCheckpoint) -> io::Result<()> {
    let temporary = path.with_extension("new");
    // The file quotes log lines, which not every user of the node may read.
    let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&temporary)?;
    file.write_all(checkpoint.to_json()?.as_bytes())?;
    file.sync_data()?;
    fs::rename(temporary, path)
}
