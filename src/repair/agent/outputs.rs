//! The folder in which the agent keeps the whole output of each `exec` step, as evidence for a person.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

/// As many as the attempts that are noted.
const KEPT: usize = 64;
/// The disk may be the very fault, and hang.
const DISK_LIMIT: Duration = Duration::from_secs(10);
const SUFFIX: &str = ".output";

pub struct OutputFolder(pub PathBuf);

impl OutputFolder {
    /// Returns the file's path once the disk has it, since a reboot may follow at once.
    pub async fn save(&self, repair: &str, attempt: usize, output: Vec<u8>) -> io::Result<String> {
        // A file's name has up to 255 bytes. The end of a repair's is what makes it unique.
        let name = &repair[repair.ceil_char_boundary(repair.len().saturating_sub(230))..];
        let (folder, name) = (self.0.clone(), format!("{name}-{attempt}{SUFFIX}"));
        let saving = tokio::task::spawn_blocking(move || write(&folder, &name, &output));
        Ok(tokio::time::timeout(DISK_LIMIT, saving).await???.display().to_string())
    }
}

fn write(folder: &Path, name: &str, output: &[u8]) -> io::Result<PathBuf> {
    // A command may print secrets.
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let earlier = fs::read_dir(folder)?.flatten().filter(|it| it.file_name().to_string_lossy().ends_with(SUFFIX));
    let mut earlier: Vec<_> =
        earlier.filter_map(|it| Some((it.metadata().ok()?.modified().ok()?, it.path()))).collect();
    earlier.sort();
    earlier.iter().rev().skip(KEPT - 1).try_for_each(|(_, path)| fs::remove_file(path))?;
    let path = folder.join(name);
    let mut file = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&path)?;
    file.write_all(output)?;
    file.sync_all()?;
    File::open(folder)?.sync_all()?;
    Ok(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_the_latest_outputs_are_kept_and_other_files_are_left_alone() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("notes.txt"), "").unwrap();
        let mut last = String::new();
        for attempt in 100..200 {
            last = OutputFolder(folder.path().into()).save(&"r".repeat(253), attempt, b"said".into()).await.unwrap();
        }
        assert_eq!((fs::read_dir(&folder).unwrap().count(), fs::read(last).unwrap()), (KEPT + 1, b"said".into()));
    }
}
