//! What a test may lack on a developer's machine. Each check skips the test if it returns false.
//!
//! `scripts/test` lists the skipped tests at its end. With `CI` set, a skip is a failure.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use super::process::unshared;
use super::tools::install;

/// Skips the running test. `need` completes the words "for lack of".
pub fn skip(need: &str) {
    skip_named(std::thread::current().name().unwrap_or_default(), need);
}

pub fn skip_named(test: &str, need: &str) {
    assert!(std::env::var_os("CI").is_none(), "a test may not be skipped in CI, and this one needs {need}");
    // Cargo names a suite's program SUITE-HASH.
    let program = std::env::current_exe().unwrap();
    let name = format!("{}::{test}", program.file_name().unwrap().to_str().unwrap().split('-').next().unwrap());
    // Unlike eprintln, this gets past the capture of a passing test's output.
    std::io::stderr().write_all(format!("SKIPPED {name} for lack of {need}\n").as_bytes()).unwrap();
    if let Some(list) = std::env::var_os("NODEPULSE_SKIPPED") {
        // One write for the whole line, since other tests append at the same time.
        File::options().append(true).open(list).unwrap().write_all(format!("{name}\t{need}\n").as_bytes()).unwrap();
    }
}

/// Returns `is_met`.
pub fn require(is_met: bool, need: &str) -> bool {
    if !is_met {
        skip(need);
    }
    is_met
}

pub fn is_root() -> bool {
    require(rustix::process::geteuid().is_root(), "root")
}

pub fn is_on_path(program: &str) -> bool {
    std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).any(|folder| folder.join(program).is_file())
}

pub fn has_program(name: &str) -> bool {
    require(is_on_path(name), &format!("{name} on PATH"))
}

/// For a program or library that is not on PATH when it is installed.
pub fn has_file(path: &str) -> bool {
    require(Path::new(path).exists(), path)
}

/// Whether `scripts/tools` finds or can install this program.
pub fn has_tool(name: &str) -> bool {
    require(install(name).is_ok(), &format!("{name} (scripts/tools {name} says why it cannot be installed)"))
}

pub fn can_open(device: &str) -> bool {
    require(File::options().read(true).write(true).open(device).is_ok(), &format!("the right to use {device}"))
}

/// Whether [`unshared`] works. Some systems let a user make namespaces but mount nothing in them.
pub fn can_unshare() -> bool {
    let mut mount = unshared("mount");
    mount.args(["-t", "tmpfs", "none"]).arg(std::env::temp_dir());
    require(succeeds(&mut mount), "unshare and mount, with the right to make namespaces")
}

/// Whether this is root with the right to make and set up a network namespace, which root in a container may lack.
pub fn can_make_networks() -> bool {
    is_root() && has_program("ip") && require(makes_networks(), "the right to make network namespaces")
}

pub fn makes_networks() -> bool {
    succeeds(Command::new("unshare").args(["--net", "ip", "link", "set", "lo", "up"]))
}

fn succeeds(command: &mut Command) -> bool {
    command.stderr(Stdio::null()).status().is_ok_and(|status| status.success())
}
