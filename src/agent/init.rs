//! Acts as the container's init process, for an agent that may run commands.
//!
//! A process that a command leaves behind becomes a child of the container's first process, and stays a zombie until
//! that reaps it. Reaping every child would steal the exit codes that probes wait for, so the first process starts the
//! agent as its child and runs no probes itself. It also kills processes that outlived a command by leaving its process
//! group. In the node's PID namespace it is not PID 1, and adopts those processes as a subreaper; see prctl(2).

use std::io;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use rustix::process::{
    Pid, Signal, WaitOptions, getpid, kill_process, set_child_subreaper, set_parent_process_death_signal, wait,
};
use tokio::signal::unix::{SignalKind, signal};

/// The kernel does not say when a process is adopted. Looking more often would be much of an idle agent's CPU time.
const ORPHAN_CHECK_INTERVAL: Duration = Duration::from_secs(20);
/// How long a process that was found may go on, in case it is handling SIGTERM.
const ORPHAN_GRACE: Duration = Duration::from_secs(5);

/// Whether this is the first process of a container: PID 1, or one that has the node's /proc below another root.
pub fn is_needed(host_root: &Path) -> bool {
    getpid().is_init() || (host_root != Path::new("/") && host_root.join("proc/self").exists())
}

/// Forks, and returns the child's ID in the parent, which must then [`supervise`] it. No other thread may have started.
///
/// Running the program again would give the child a second copy of the binary's relocated data, on every node.
#[expect(unsafe_code, reason = "there is no safe way to fork")]
pub fn fork_worker() -> io::Result<Option<Pid>> {
    set_child_subreaper(Some(getpid()))?;
    // SAFETY: the process has one thread, so the child inherits no lock that another holds.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        // Only the end of PID 1 kills its children by itself.
        0 => Ok(set_parent_process_death_signal(Some(Signal::KILL)).map(|()| None)?),
        child => Ok(Pid::from_raw(child)),
    }
}

/// Reaps orphans and passes signals on to `worker`, and ends as that does.
pub async fn supervise(worker: Pid) -> io::Result<ExitCode> {
    let mut exits = signal(SignalKind::child())?;
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    // The first check is at once, so it also finds a worker that has ended by now.
    let (mut checks, mut found_before) = (tokio::time::interval(ORPHAN_CHECK_INTERVAL), Vec::new());
    checks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        let to_pass_on = tokio::select! {
            _ = exits.recv() => None,
            _ = checks.tick() => {
                let found = orphaned_processes(worker);
                found.iter().filter(|pid| found_before.contains(*pid)).for_each(|pid| _ = kill_process(*pid, Signal::KILL));
                if !found.is_empty() {
                    checks.reset_after(ORPHAN_GRACE);
                }
                found_before = found;
                None
            }
            _ = terminate.recv() => Some(Signal::TERM),
            _ = interrupt.recv() => Some(Signal::INT),
        };
        if let Some(signal) = to_pass_on {
            kill_process(worker, signal)?;
        }
        while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
            if pid == worker {
                let code = status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal));
                return Ok(code.and_then(|code| u8::try_from(code).ok()).map_or(ExitCode::FAILURE, ExitCode::from));
            }
        }
    }
}

/// The processes that this one has adopted, and that no command which is still running can have started.
fn orphaned_processes(worker: Pid) -> Vec<Pid> {
    let own = getpid();
    // This spares reading every process of the node when there is no orphan. Not every kernel has the file.
    let children = std::fs::read_to_string("/proc/thread-self/children");
    if children.is_ok_and(|children| children.split_whitespace().count() == 1) {
        return Vec::new();
    }
    // Reads a process's ID, its parent's ID and its start time.
    let describe = |entry: std::fs::DirEntry| {
        let id = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        let stat = std::fs::read(entry.path().join("stat")).ok()?;
        let mut fields = str::from_utf8(stat.rsplit(|byte| *byte == b')').next()?).ok()?.split_whitespace();
        Some((id, Pid::from_raw(fields.nth(1)?.parse().ok()?)?, fields.nth(17)?.parse::<u64>().ok()?))
    };
    // The /proc of another PID namespace would name other processes.
    let is_ours = std::fs::read_link("/proc/self").is_ok_and(|link| link == Path::new(&own.as_raw_pid().to_string()));
    let entries = std::fs::read_dir("/proc").into_iter().filter(|_| is_ours).flatten().flatten();
    let processes: Vec<_> = entries.filter_map(describe).collect();
    let commands = processes.iter().filter(|(_, parent, _)| *parent == worker);
    let oldest_command = commands.map(|(.., started)| *started).min().unwrap_or(u64::MAX);
    let adopted = processes.iter().filter(|(id, parent, _)| *parent == own && *id != worker);
    adopted.filter(|(.., started)| *started < oldest_command).map(|(id, ..)| *id).collect()
}
