//! The duties of PID 1.
//!
//! What a command leaves behind becomes a child of PID 1, and stays a zombie until that reaps it. Reaping every child
//! would steal the exit codes that probes wait for, so PID 1 starts the real process and does nothing else.

use std::io;
use std::process::{Command, ExitCode};

use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, wait};
use tokio::signal::unix::{SignalKind, signal};

pub fn is_pid_1() -> bool {
    getpid().is_init()
}

/// Runs this program again with the same arguments, and ends as it does.
pub async fn supervise() -> io::Result<ExitCode> {
    let mut exits = signal(SignalKind::child())?;
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let worker = Pid::from_child(&Command::new(std::env::current_exe()?).args(std::env::args_os().skip(1)).spawn()?);
    loop {
        let to_pass_on = tokio::select! {
            _ = exits.recv() => None,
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
