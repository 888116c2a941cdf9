//! Runs a command in a process group of its own, and leaves nothing of that group behind.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::sync::{Arc, LazyLock, Once};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group, test_kill_process_group};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::{Child, ChildStderr, ChildStdout, Command};
use tokio::sync::{Mutex, OwnedMutexGuard, OwnedRwLockReadGuard};

use super::TERM_GRACE;
use super::root::HostRoot;
use crate::probe::content::Content;
use crate::probe::error::{NEEDS_PRIVILEGE, ProbeError};
use crate::probe::run::RunContext;

pub struct CommandLine {
    /// The program, and then its arguments.
    pub words: Vec<String>,
    /// The whole environment. Its `PATH` is where the program is looked for.
    pub environment: BTreeMap<String, String>,
}

pub struct CommandOutput {
    /// 128 plus the signal, if one ended the command.
    pub exit_code: i32,
    pub stdout: Content,
    pub stderr: Content,
}

/// The start of what a command prints, on both its streams. A clone is the same, so it outlasts a run that times out.
#[derive(Clone, Default)]
pub struct Transcript(Arc<std::sync::Mutex<Vec<u8>>>);

impl Transcript {
    const LIMIT: usize = 1 << 20;

    /// Returns whether there is room for more.
    fn push(&self, bytes: &[u8]) -> bool {
        self.0.lock().is_ok_and(|mut kept| {
            let room = Self::LIMIT - kept.len();
            kept.extend_from_slice(&bytes[..bytes.len().min(room)]);
            bytes.len() < room
        })
    }

    pub fn take(&self) -> Vec<u8> {
        self.0.lock().map(|mut kept| std::mem::take(&mut *kept)).unwrap_or_default()
    }
}

/// Runs a probe's commands one at a time, so that commands that cannot be killed do not pile up.
#[derive(Default)]
pub struct CommandRunner {
    turn: Arc<Mutex<()>>,
    transcript: Option<Transcript>,
}

impl CommandRunner {
    pub fn recording_to(transcript: Transcript) -> Self {
        Self { transcript: Some(transcript), ..Self::default() }
    }

    /// With `on_host`, the command sees the host's filesystem as its own.
    pub async fn run(
        &self,
        run: &RunContext,
        command: CommandLine,
        on_host: bool,
    ) -> Result<CommandOutput, ProbeError> {
        let locks = (Arc::clone(&self.turn).lock_owned().await, Arc::clone(&run.host.commands).read_owned().await);
        // Spawning blocks until the program has loaded, and it may be on a hung mount.
        let mut group =
            run.blocking(move |root| Ok(ProcessGroup(Some((start(&command, root, on_host)?, locks))))).await?;
        let is_read = ["stdout", "stderr", "json", "truncated"].into_iter().any(|field| run.probe.reads(field));
        let content = || if is_read { Content::new(run.memory.clone()) } else { Content::start_only() };
        group.output(content(), content(), self.transcript.as_ref()).await
    }
}

fn start(command: &CommandLine, root: &HostRoot, on_host: bool) -> Result<ChildProcess, ProbeError> {
    let enters_host = on_host && root.path() != "/";
    let new_root = enters_host.then(|| new_root(root)).transpose()?;
    spawn(command, new_root).map_err(|error| {
        let program = command.words.first().map_or("", String::as_str);
        let remedy = match rustix::io::Errno::from_io_error(&error) {
            Some(rustix::io::Errno::PERM) if enters_host => NEEDS_PRIVILEGE,
            _ if on_host => "install it on the node and make it executable, or correct command",
            _ => "add it to the agent's image, or set runIn: Host",
        };
        ProbeError::CannotObserve(format!("cannot run {program}: {error}; {remedy}"))
    })
}

/// Rust ignores SIGPIPE, and resets it for commands. Any other comes from what started the agent, such as `nohup`.
static IGNORES_ONLY_SIGPIPE: LazyLock<bool> = LazyLock::new(|| {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:\t")?, 16).ok());
    // The first bit is signal 1. The C library keeps those from 32 on for itself.
    ignored.is_some_and(|mask| mask & 0x7fff_ffff == 1 << (libc::SIGPIPE - 1))
});

/// Blocks until the program has loaded.
fn spawn(line: &CommandLine, root: Option<NewRoot>) -> io::Result<ChildProcess> {
    let (program, arguments) = line.words.split_first().ok_or(io::ErrorKind::NotFound)?;
    let mut command = Command::new(program);
    command.args(arguments).env_clear().envs(&line.environment).process_group(0).current_dir("/");
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    // With nothing to do before `exec`, the standard library can use `posix_spawn`, which saves a quarter of an idle agent's CPU
    // time. That does not run a script without a `#!` line, so what it cannot start gets a second try.
    let spawned = (root.is_none() && *IGNORES_ONLY_SIGPIPE).then(|| command.spawn().ok()).flatten();
    let mut child = spawned.map_or_else(|| fork_and_exec(command, root), Ok)?;
    let id = child.id().and_then(|id| Pid::from_raw(id.cast_signed()));
    let (id, pipes) = id.zip(child.stdout.take().zip(child.stderr.take())).ok_or(io::ErrorKind::BrokenPipe)?;
    Ok(ChildProcess { id, child, pipes })
}

#[expect(unsafe_code, reason = "there is no safe way to act between fork and exec")]
fn fork_and_exec(mut command: Command, root: Option<NewRoot>) -> io::Result<Child> {
    let prepare = move || {
        if let Some(NewRoot { mount_namespace, path }) = &root {
            let join = |namespace: &File| move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Mount));
            if mount_namespace.as_ref().is_none_or(|namespace| join(namespace).is_err()) {
                rustix::process::chroot(path.as_c_str())?;
            }
        }
        // `exec` would pass on the signals that the agent ignores.
        // SAFETY: the child has signal handlers of its own, so the agent's stay as they are.
        (1..32).for_each(|signal| _ = unsafe { libc::signal(signal, libc::SIG_DFL) });
        Ok(rustix::process::chdir(c"/")?)
    };
    // SAFETY: the closure only makes system calls. It takes no lock and allocates nothing.
    unsafe { command.pre_exec(prepare) }.spawn()
}

/// The command joins `mount_namespace` if that is allowed. Otherwise `path` becomes its root.
struct NewRoot {
    mount_namespace: Option<File>,
    path: CString,
}

/// A process cannot join the PID namespace above its own, so only the Pod's spec can mend this.
fn warn_of_another_pid_namespace(root: &HostRoot) {
    static CHECKED: Once = Once::new();
    CHECKED.call_once(|| {
        let id_on_host = std::fs::read_link(root.path().join("proc/self"));
        if id_on_host.is_ok_and(|id| id.to_str() != Some(&std::process::id().to_string())) {
            tracing::warn!("commands are outside the node's PID namespace, where ps and systemctl fail: set hostPID");
        }
    });
}

fn new_root(root: &HostRoot) -> Result<NewRoot, ProbeError> {
    warn_of_another_pid_namespace(root);
    Ok(NewRoot {
        mount_namespace: root.host_init().and_then(|init| File::open(init.join("ns/mnt")).ok()),
        path: CString::new(root.path().as_os_str().as_bytes()).map_err(ProbeError::internal)?,
    })
}

struct ChildProcess {
    /// Also that of its process group.
    id: Pid,
    child: Child,
    /// Kept open until the group is gone, or a command that prints as it cleans up would die of SIGPIPE.
    pipes: (ChildStdout, ChildStderr),
}

/// Held until the process group is gone: the runner's lock, and the read lock that shutdown waits on.
type CommandLocks = (OwnedMutexGuard<()>, OwnedRwLockReadGuard<()>);

/// Ends the process group when dropped.
struct ProcessGroup(Option<(ChildProcess, CommandLocks)>);

impl ProcessGroup {
    async fn output(
        &mut self,
        mut stdout: Content,
        mut stderr: Content,
        transcript: Option<&Transcript>,
    ) -> Result<CommandOutput, ProbeError> {
        let Some((ChildProcess { child, pipes: (out_pipe, err_pipe), .. }, _)) = &mut self.0 else {
            return Err(ProbeError::internal("no process"));
        };

        let mut pushed = (Ok(()), Ok(()));
        let reading = async {
            tokio::join!(
                read_all(out_pipe, &mut stdout, &mut pushed.0, transcript),
                read_all(err_pipe, &mut stderr, &mut pushed.1, transcript)
            );
            std::future::pending().await
        };
        // The exit ends the run, not the pipes: a process left in the background may hold those open.
        let status = tokio::select! { status = child.wait() => status, never = reading => never };
        let status = status.map_err(|error| ProbeError::from_io("read the command's output", error))?;
        let exit_code = status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(-1);
        pushed.0.and(pushed.1)?;
        read_buffered(out_pipe, &mut stdout, transcript)?;
        read_buffered(err_pipe, &mut stderr, transcript)?;
        Ok(CommandOutput { exit_code, stdout, stderr })
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        let Some((ChildProcess { id, mut child, pipes }, locks)) = self.0.take() else { return };
        if kill_process_group(id, Signal::TERM).is_err() && matches!(child.try_wait(), Ok(Some(_))) {
            return;
        }
        tokio::spawn(async move {
            let all_gone = async {
                let _ = child.wait().await;
                while test_kill_process_group(id).is_ok() {
                    tokio::time::sleep(Duration::from_millis(20)).await;
                }
            };
            if tokio::time::timeout(TERM_GRACE, all_gone).await.is_err() {
                let _ = kill_process_group(id, Signal::KILL);
                // The child may have left its process group, so it is also killed directly.
                let _ = child.kill().await;
            }
            drop((pipes, locks));
        });
    }
}

/// Reads on past the cap, and after `pushed` has become an error, so that the command never blocks on a full pipe.
async fn read_all(
    pipe: &mut (impl AsyncRead + Unpin),
    content: &mut Content,
    pushed: &mut Result<(), ProbeError>,
    transcript: Option<&Transcript>,
) {
    let mut buffer = vec![0; 4096];
    while let Ok(length @ 1..) = pipe.read(&mut buffer).await {
        transcript.map(|transcript| transcript.push(&buffer[..length]));
        if pushed.is_ok() {
            *pushed = content.push(&buffer[..length]);
        }
    }
}

/// Reads what is left in the pipe, without waiting for more.
fn read_buffered(pipe: &impl AsFd, content: &mut Content, transcript: Option<&Transcript>) -> Result<(), ProbeError> {
    let mut buffer = [0; 4096];
    while let Ok(length @ 1..) = rustix::io::read(pipe, &mut buffer) {
        content.push(&buffer[..length])?;
        // A process in the background may never stop writing.
        if !transcript.is_some_and(|transcript| transcript.push(&buffer[..length])) && content.truncated {
            break;
        }
    }
    Ok(())
}
