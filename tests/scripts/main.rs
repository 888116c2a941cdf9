//! The scripts that users run.

#![allow(clippy::unwrap_used, clippy::panic, reason = "a failed helper fails its test")]

mod bare_machine;
mod demo;
mod e2e;
mod image;
mod release;
mod test;
mod tools;
mod tutorial;

use std::process::Command;

use support::check::run;

/// The standard output of a command that must succeed.
#[track_caller]
fn stdout(command: &mut Command) -> String {
    run(command, "").succeeded()
}

/// The standard error of a command that must fail.
#[track_caller]
fn failure(command: &mut Command) -> String {
    let finished = run(command, "");
    assert!(finished.code != 0 && finished.stdout.is_empty(), "{finished:#?}");
    finished.stderr
}
