//! The file in which the agent notes each attempt at a repair's step before it makes it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use crate::snapshot::{AgentAnswer, RecordFormat, Stored};

/// More than one repair can have, so that an order which a restore of etcd brings back is still known.
const KEPT: usize = 64;
/// The note is the last thing before a step. If it took longer, the order might have been cancelled meanwhile.
const DISK_LIMIT: Duration = Duration::from_secs(10);

#[derive(Clone, Default, Serialize, Deserialize)]
struct NotedAttempts {
    /// The oldest is first.
    attempts: Vec<AgentAnswer>,
}

impl RecordFormat for NotedAttempts {
    const VERSION: u32 = 1;
}

pub struct AttemptLog {
    /// A call holds the lock until it returns, so that calls to a hung disk do not pile up.
    path: Arc<Mutex<PathBuf>>,
    /// Whether the last call was given up. While that one still hangs, no other waits for it.
    has_timed_out: AtomicBool,
}

impl AttemptLog {
    pub fn new(state_dir: &Path, node_name: &str) -> Self {
        let name = format!("{}.repairs.json", &node_name[..node_name.floor_char_boundary(230)]);
        Self { path: Arc::new(Mutex::new(state_dir.join(name))), has_timed_out: AtomicBool::new(false) }
    }

    /// The error is a line for a person.
    pub async fn read(&self) -> Result<Vec<AgentAnswer>, String> {
        self.on_a_thread(read).await
    }

    /// Returns once `answer` is on the disk, in place of any earlier note of the same attempt.
    pub async fn note(&self, answer: AgentAnswer) -> Result<(), String> {
        self.edit(move |attempts| {
            attempts.retain(|noted| !noted.is_about(&answer.repair_uid, answer.attempt));
            attempts.drain(..attempts.len().saturating_sub(KEPT - 1));
            attempts.push(answer);
        })
        .await
    }

    /// Takes back the note of an attempt that is known not to have begun.
    pub async fn forget(&self, answer: AgentAnswer) -> Result<(), String> {
        self.edit(move |attempts| attempts.retain(|noted| *noted != answer)).await
    }

    /// Whether a note could be written.
    pub async fn check(&self) -> Result<(), String> {
        self.edit(|_| ()).await
    }

    async fn edit(&self, edit: impl FnOnce(&mut Vec<AgentAnswer>) + Send + 'static) -> Result<(), String> {
        self.on_a_thread(move |path| {
            let mut attempts = read(path)?;
            edit(&mut attempts);
            let draft = path.with_extension("new");
            let mut file = File::create(&draft)?;
            file.write_all(Stored::Valid(Arc::new(NotedAttempts { attempts })).text().unwrap_or_default().as_bytes())?;
            file.sync_all()?;
            fs::rename(draft, path)?;
            path.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all())
        })
        .await
    }

    /// The disk may be the very fault, and hang.
    async fn on_a_thread<T: Send + 'static>(
        &self,
        call: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
    ) -> Result<T, String> {
        let finished = async {
            let path = Arc::clone(&self.path).lock_owned().await;
            tokio::task::spawn_blocking(move || call(&path)).await.unwrap_or_else(|error| Err(error.into()))
        };
        let hung = || io::Error::other(format!("the disk has not answered in {} seconds", DISK_LIMIT.as_secs()));
        let still_hangs = self.has_timed_out.load(Relaxed) && self.path.try_lock().is_err();
        let result = if still_hangs { None } else { tokio::time::timeout(DISK_LIMIT, finished).await.ok() };
        self.has_timed_out.store(result.is_none(), Relaxed);
        result.unwrap_or_else(|| Err(hung())).map_err(|error| {
            format!("the agent cannot note its attempts: {error}; check --state-dir (chart value agent.stateDir)")
        })
    }
}

fn read(path: &Path) -> io::Result<Vec<AgentAnswer>> {
    let text = match fs::read_to_string(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        text => Some(text?),
    };
    match Stored::<NotedAttempts>::parse(text.as_deref()) {
        Stored::Absent => Ok(Vec::new()),
        Stored::Valid(noted) => Ok(Arc::unwrap_or_clone(noted).attempts),
        Stored::Unreadable | Stored::Newer => {
            Err(io::Error::other(format!("{} is damaged or from a later release, so delete it", path.display())))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Agents of later releases must go on reading this.
    const VERSION_1: &str = r#"{"version":1,"attempts":[{"repairUID":"r","attempt":1,"kind":"reboot","bootID":"b"}]}"#;

    #[tokio::test]
    async fn version_1_is_read_and_written_and_a_damaged_file_is_an_error() {
        let folder = tempfile::tempdir().unwrap();
        let (log, path) = (AttemptLog::new(folder.path(), "n"), folder.path().join("n.repairs.json"));
        fs::write(&path, VERSION_1).unwrap();
        let noted = log.read().await.unwrap().remove(0);
        log.note(noted.clone()).await.unwrap();
        assert_eq!(fs::read_to_string(&path).unwrap(), VERSION_1);
        fs::write(&path, &VERSION_1[..30]).unwrap();
        assert!(log.note(noted).await.unwrap_err().contains("is damaged"));
    }
}
