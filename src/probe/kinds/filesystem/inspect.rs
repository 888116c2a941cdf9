//! Looks at a filesystem's space, inodes and mount flags, and can try a write. Everything here may block.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use rustix::fs::StatVfs;

use crate::api::probe::filesystem::FilesystemObservation;
use crate::probe::error::{NEEDS_PRIVILEGE, ProbeError};
use crate::probe::host::filesystem_errors;
use crate::probe::host::mounts::Mount;
use crate::probe::host::root::{HostRoot, ResolvedPath};
use crate::probe::observation::Observation;

/// `path` is the name for messages of `resolved`, which is on `mount`.
pub fn inspect(
    root: &HostRoot,
    path: &str,
    resolved: &ResolvedPath,
    mut mount: Mount,
    write_test: bool,
) -> Result<Observation<FilesystemObservation>, ProbeError> {
    let usage =
        rustix::fs::statvfs(&resolved.local).map_err(|error| ProbeError::from_io(&format!("look at {path}"), error))?;
    let errors = filesystem_errors::read(root, &mount, &resolved.local);
    mount.read_only |= errors.has_stopped;
    mount.has_stopped |= errors.has_stopped;
    let write_failure = if write_test { try_writing(path, root, resolved, &mount)? } else { None };
    let fields = FilesystemObservation {
        writable: write_test.then_some(write_failure.is_none()),
        errors: errors.count,
        ..observation(&usage, mount)
    };

    let space = fields.available_percent.map(|percent| format!("{percent:.1}% of its space and ")).unwrap_or_default();
    let mut summary = match (&write_failure, fields.read_only) {
        _ if fields.stopped => format!("{path} is read-only: its filesystem has stopped"),
        (_, true) => format!("{path} is read-only"),
        (Some(error), _) => format!("cannot write to {path}: {error}"),
        _ => format!("{path} has {space}{:.1}% of its inodes free", fields.inodes_free_percent),
    };
    if let Some(count @ 1..) = errors.count {
        summary = format!("{summary} (errors since the last fsck: {count})");
    }
    let absent = vec![
        ("errors".into(), format!("this {} keeps no count of them", fields.fs_type)),
        ("availablePercent".into(), format!("{} has no size", fields.fs_type)),
        ("writable".into(), "writeTest is off".to_owned()),
    ];
    Ok(Observation { passes: passes(fields.read_only, fields.writable), fields, summary, absent })
}

/// Returns `Ok(Some(error))` if the write failed through the filesystem's fault, and `Err` if the agent may not write.
fn try_writing(
    path: &str,
    root: &HostRoot,
    resolved: &ResolvedPath,
    mount: &Mount,
) -> Result<Option<io::Error>, ProbeError> {
    if mount.read_only {
        return Ok(Some(io::ErrorKind::ReadOnlyFilesystem.into()));
    }
    let mut outcome = write_in(&resolved.local);
    // The agent's own mount of the host is read-only; the host's first process has the real one.
    if outcome.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::ReadOnlyFilesystem)
        && let Some(init) = root.host_init()
    {
        outcome = write_in(&init.join("root").join(resolved.on_host.strip_prefix("/").unwrap_or(&resolved.on_host)));
    }
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            Err(ProbeError::CannotObserve(format!("writeTest may not write to {path}: {NEEDS_PRIVILEGE}")))
        }
        outcome => Ok(outcome.err()),
    }
}

fn write_in(path: &Path) -> io::Result<()> {
    let folder = if path.metadata()?.is_dir() { path } else { path.parent().unwrap_or(path) };
    let name = folder.join(format!(".nodepulse-write-test-{:x}", fastrand::u64(..)));
    let mut file = fs::File::create_new(&name)?;
    // Unlinked first, so that nothing is left if the write hangs and the agent is killed.
    fs::remove_file(&name)?;
    file.write_all(&[0x5a; 4096])?;
    file.sync_all()
}

#[expect(clippy::cast_precision_loss, reason = "a percentage needs few digits")]
fn observation(usage: &StatVfs, mount: Mount) -> FilesystemObservation {
    let percent = |part: u64, whole: u64| (whole > 0).then(|| 100.0 * part as f64 / whole as f64);
    let usable_blocks = usage.f_blocks.saturating_sub(usage.f_bfree).saturating_add(usage.f_bavail);
    FilesystemObservation {
        available_percent: percent(usage.f_bavail, usable_blocks),
        available_bytes: usage.f_bavail.saturating_mul(usage.f_frsize),
        inodes_free_percent: percent(usage.f_ffree, usage.f_files).unwrap_or(100.0),
        read_only: mount.read_only,
        stopped: mount.has_stopped,
        mount_point: mount.point.to_string_lossy().into_owned(),
        fs_type: mount.fs_type,
        writable: None,
        errors: None,
    }
}

/// The result of a probe that has no `expect`.
pub fn passes(read_only: bool, writable: Option<bool>) -> bool {
    !read_only && writable != Some(false)
}
