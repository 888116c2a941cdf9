//! Processes that a test starts, and ends when it is over.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use super::metadata::keep_off_the_cloud;
use super::{http, wait_for};

pub struct Process {
    child: Child,
    log: NamedTempFile,
    reaped: bool,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        keep_off_the_cloud(command);
        let log = NamedTempFile::new().unwrap();
        let output = File::options().append(true).open(log.path()).unwrap();
        let child = command.stdin(Stdio::null()).stdout(output.try_clone().unwrap()).stderr(output).spawn().unwrap();
        Self { child, log, reaped: false }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log.path()).unwrap()).into_owned()
    }

    #[track_caller]
    pub fn wait_for_log(&self, part: &str) -> String {
        wait_for(|| self.log(), |log| log.contains(part))
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn signal_if_running(&self, signal: Signal) {
        // Once it has been waited for, its ID may be another's.
        if !self.reaped {
            self.signal(signal);
        }
    }

    /// Whether the test has ended it.
    pub fn has_ended(&self) -> bool {
        self.reaped
    }

    /// A figure of /proc/PID/status, such as `VmRSS`.
    pub fn memory_kib(&self, figure: &str) -> usize {
        memory_kib_of(self.id(), figure)
    }

    /// As `kill -9` does.
    pub fn kill(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
        self.reaped = true;
    }

    #[track_caller]
    pub fn terminate(&mut self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.wait()
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        let status = wait_for(|| self.child.try_wait().unwrap(), Option::is_some).unwrap();
        self.reaped = true;
        status
    }

    /// Asks nodepulse's own server, at the address that it logged.
    pub fn get(&self, path: &str) -> (u16, String) {
        let log = self.wait_for_log("127.0.0.1:");
        let port: String = log.split("127.0.0.1:").nth(1).unwrap().chars().take_while(char::is_ascii_digit).collect();
        http::get(port.parse().unwrap(), path)
    }

    /// The sum of the series that start with `nodepulse_` and then `prefix`.
    pub fn metric(&self, prefix: &str) -> f64 {
        let (_, text) = self.get("/metrics");
        let series =
            text.lines().filter(|line| line.strip_prefix("nodepulse_").is_some_and(|line| line.starts_with(prefix)));
        series.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    }

    /// The entries of a folder such as `task` or `fd` in the process's /proc.
    pub fn count(&self, folder: &str) -> usize {
        fs::read_dir(format!("/proc/{}/{folder}", self.id())).unwrap().count()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // A silent process may have died or been stopped, which its log does not show.
        let state = match self.child.try_wait() {
            Ok(Some(status)) => format!("which has ended with {status}"),
            _ => fs::read_to_string(format!("/proc/{}/wchan", self.id()))
                .map(|it| format!("in {it}"))
                .unwrap_or_default(),
        };
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            let log = self.log();
            eprintln!(
                "--- log of process {}, {state}\n{}",
                self.id(),
                &log[log.ceil_char_boundary(log.len().saturating_sub(6000))..]
            );
        }
    }
}

/// A folder that stands for a node: its root filesystem and the agent's state.
pub struct Machine(tempfile::TempDir);

impl Machine {
    pub fn new() -> Self {
        let machine = Self(tempfile::tempdir().unwrap());
        fs::create_dir(machine.root()).unwrap();
        machine
    }

    pub fn root(&self) -> PathBuf {
        self.0.path().join("root")
    }

    pub fn state_dir(&self) -> PathBuf {
        self.0.path().join("state")
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.root().join(path.trim_start_matches('/'))
    }

    /// Replaces the file in one step, so that no probe sees half of it.
    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        let (path, draft) = (self.path(path), self.0.path().join("draft"));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&draft, content).unwrap();
        fs::rename(draft, path).unwrap();
    }

    /// `target` is the link's text, as the node would see it.
    pub fn link(&self, path: &str, target: &str) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        std::os::unix::fs::symlink(target, self.path(path)).unwrap();
    }

    /// Writes files of one line each into a folder, as sysfs shows a device's attributes.
    pub fn write_attributes(&self, folder: &str, attributes: &[(&str, &str)]) {
        for (name, value) in attributes {
            self.write(&format!("{folder}/{name}"), format!("{value}\n"));
        }
    }

    pub fn remove(&self, path: &str) {
        fs::remove_file(self.path(path)).unwrap();
    }
}

/// `program` as root in new user, mount and PID namespaces, which need no real root, where it is PID 1.
pub fn unshared(program: impl AsRef<Path>) -> Command {
    let mut command = Command::new("unshare");
    if !rustix::process::geteuid().is_root() {
        command.arg("--map-root-user");
    }
    command.args(["--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]).arg(program.as_ref());
    command
}

pub fn memory_kib_of(id: u32, figure: &str) -> usize {
    let status = fs::read_to_string(format!("/proc/{id}/status")).unwrap();
    status.split(figure).nth(1).unwrap().split_whitespace().nth(1).unwrap().parse().unwrap()
}
