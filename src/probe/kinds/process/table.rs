//! Reads the node's /proc; see proc_pid_stat(5). Everything here may block.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use regex::bytes::Regex;

use crate::api::probe::process::ProcessProbe;
use crate::pattern::compile_pattern;
use crate::probe::error::ProbeError;
use crate::probe::host::cgroups::is_in_a_pod;
use crate::probe::host::node_mounts::is_pod_volume;
use crate::probe::host::root::HostRoot;

/// The kernel keeps this many bytes of a program's name.
const NAME_LIMIT: usize = 15;
const FILE_LIMIT: u64 = 32 * 1024;
const PF_KTHREAD: u64 = 0x0020_0000;

pub struct ProcessEntry {
    /// Such as `kubelet[812]`.
    pub name: String,
    pub is_zombie: bool,
    /// Each thread in state D: its ID, and how often it has been switched out. While that stays, it has not woken.
    pub blocked_threads: Vec<(u32, u64)>,
}

/// The processes that match. Without `wants_threads`, only each one's main thread is looked at.
pub fn matching(
    root: &HostRoot,
    settings: &ProcessProbe,
    wants_threads: bool,
) -> Result<Vec<ProcessEntry>, ProbeError> {
    let pattern = settings.command_pattern.as_deref().map(compile_pattern).transpose();
    let pattern = pattern.map_err(|cause| ProbeError::CannotObserve(format!("commandPattern {cause}")))?;
    let proc = root.path().join("proc");
    let pids = ids_in(&proc);
    // With the mount option hidepid, other processes would seem not to run.
    if !pids.contains(&1) {
        return Err(ProbeError::CannotObserve(format!(
            "{} does not show the node's processes: mount the node's /proc under --host-root, and if it has hidepid, \
             set the chart value agent.privileged=true",
            proc.display()
        )));
    }
    let entry = |pid: u32| {
        let folder = proc.join(pid.to_string());
        let stat = ProcessStat::read(&folder)?;
        // A main thread that has ended before the others is a zombie, while its process runs on.
        let is_zombie = stat.state == b'Z' && stat.threads <= 1;
        // Under cgroup v1 a zombie is shown in the root, so it goes by the parent that has not collected it.
        let owner = if is_zombie { proc.join(stat.parent.to_string()) } else { folder.clone() };
        let is_selected = has_name(settings.name.as_deref(), &stat, &folder)
            && !(settings.node_only && is_in_a_pod(&String::from_utf8_lossy(&read(&owner.join("cgroup"))?)))
            && pattern.as_ref().is_none_or(|pattern| command_matches(pattern, &folder));
        is_selected.then(|| {
            let threads = if wants_threads && stat.threads > 1 { ids_in(&folder.join("task")) } else { vec![pid] };
            let blocked = |tid: u32| {
                let thread = if tid == pid { folder.clone() } else { folder.join(format!("task/{tid}")) };
                let state = if tid == pid { stat.state } else { ProcessStat::read(&thread)?.state };
                (state == b'D').then(|| switches(&thread)).flatten().map(|switches| (tid, switches))
            };
            let name = format!("{}[{pid}]", String::from_utf8_lossy(&stat.name));
            let mut blocked_threads: Vec<_> = threads.into_iter().filter_map(blocked).collect();
            if settings.node_only && wants_threads && !blocked_threads.is_empty() && works_on_a_pod_volume(&folder) {
                blocked_threads.clear();
            }
            ProcessEntry { name, is_zombie, blocked_threads }
        })
    };
    Ok(pids.into_iter().filter_map(entry).collect())
}

#[derive(Debug, PartialEq)]
struct ProcessStat {
    name: Vec<u8>,
    state: u8,
    parent: u64,
    is_kernel_thread: bool,
    threads: u64,
}

impl ProcessStat {
    /// `None` if the process has ended.
    fn read(folder: &Path) -> Option<Self> {
        Self::parse(&read(&folder.join("stat"))?)
    }

    /// A name can hold spaces and brackets, so it ends at the last bracket of the line.
    fn parse(line: &[u8]) -> Option<Self> {
        let (open, close) = (memchr::memchr(b'(', line)?, memchr::memrchr(b')', line)?);
        let fields: Vec<_> = str::from_utf8(&line[close + 1..]).ok()?.split_whitespace().take(18).collect();
        let number = |index: usize| fields.get(index)?.parse::<u64>().ok();
        Some(Self {
            name: line.get(open + 1..close)?.to_vec(),
            state: *fields.first()?.as_bytes().first()?,
            parent: number(1)?,
            is_kernel_thread: number(6)? & PF_KTHREAD != 0,
            threads: number(17)?,
        })
    }
}

fn has_name(wanted: Option<&str>, stat: &ProcessStat, folder: &Path) -> bool {
    let Some(wanted) = wanted.map(str::as_bytes) else { return !stat.is_kernel_thread };
    // The rest of a long name is in the command line: first, or after the interpreter of a script. A zombie has none.
    let is_in_command = || {
        let command = read(&folder.join("cmdline")).unwrap_or_default();
        let mut programs =
            command.split(|byte| *byte == 0).take(3).filter_map(|path| path.rsplit(|it| *it == b'/').next());
        command.is_empty() || programs.any(|program| program == wanted)
    };
    stat.name == wanted || (stat.name.len() == NAME_LIMIT && wanted.starts_with(&stat.name) && is_in_command())
}

fn command_matches(pattern: &Regex, folder: &Path) -> bool {
    let command = read(&folder.join("cmdline")).unwrap_or_default();
    let command = String::from_utf8_lossy(&command).trim_end_matches('\0').replace('\0', " ");
    pattern.is_match(command.as_bytes())
}

/// Whether the command line names a Pod's volume, as that of a `mount`, `umount` or `fsck` from the kubelet does. Volumes
/// that live on the node's own disk or in its memory do not count.
fn works_on_a_pod_volume(folder: &Path) -> bool {
    const ON_THE_NODE: [&str; 5] = ["~empty-dir/", "~configmap/", "~secret/", "~projected/", "~downward-api/"];
    let command = read(&folder.join("cmdline")).unwrap_or_default();
    String::from_utf8_lossy(&command)
        .split('\0')
        .skip(1)
        .filter(|word| !ON_THE_NODE.iter().any(|kind| word.contains(kind)))
        .any(|word| word.starts_with('/') && is_pod_volume(Path::new(word)))
}

fn switches(thread: &Path) -> Option<u64> {
    let status = read(&thread.join("status"))?;
    let status = String::from_utf8_lossy(&status);
    let counts =
        status.lines().filter_map(|line| line.trim_start_matches("non").strip_prefix("voluntary_ctxt_switches:"));
    Some(counts.filter_map(|count| count.trim().parse().ok()).fold(0, u64::wrapping_add))
}

fn ids_in(folder: &Path) -> Vec<u32> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

fn read(path: &Path) -> Option<Vec<u8>> {
    // Files in /proc show no size, and without room to start with they would be read 32 bytes at a time.
    let mut bytes = Vec::with_capacity(1024);
    File::open(path).ok()?.take(FILE_LIMIT).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_pass_for_a_state() {
        let line = b"42 (a) D 1 (\xff\n) S 7 42 42 0 -1 4194560 9 0 0 0 1 2 0 0 20 0 3 0 55 1000";
        let name = b"a) D 1 (\xff\n".to_vec();
        let expected = ProcessStat { name, state: b'S', parent: 7, is_kernel_thread: false, threads: 3 };
        assert_eq!(ProcessStat::parse(line), Some(expected));
        assert_eq!(ProcessStat::parse(b") ("), None);
    }
}
