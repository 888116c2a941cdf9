//! What can be checked of `scripts/e2e` without starting its machines.

use std::process::Command;

use crate::{failure, stdout};
use support::assert_contains;
use support::prerequisites::{has_program, has_tool};
use support::tools::tool;

#[test]
fn its_python_passes_ruff_and_mypy() {
    if !has_tool("ruff") || !has_tool("mypy") {
        return;
    }
    let check =
        |program, arguments: &[&str]| stdout(Command::new(tool(program)).args(arguments).current_dir("tests/e2e"));
    check("ruff", &["check", "--no-cache"]);
    check("ruff", &["format", "--no-cache", "--diff"]);
    check("mypy", &["--strict", "--cache-dir=/dev/null", "."]);
}

#[test]
fn it_lists_its_scenarios_and_refuses_any_other_before_it_builds() {
    if !has_program("python3") {
        return;
    }
    let listed = stdout(Command::new("scripts/e2e").arg("--list"));
    assert!(listed.lines().any(|line| line == "patch-night"), "{listed}");
    assert_contains(
        failure(Command::new("scripts/e2e").args(["patch-night", "patch"])),
        "there is no scenario 'patch'",
    );
}
