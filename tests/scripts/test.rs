//! The closing summary of `scripts/test`, on a machine where nothing can be installed.

use crate::bare_machine::BareMachine;
use support::assert_contains;
use support::check::{Finished, run};

/// It needs openssl, which the machine lacks.
const DEMO_TEST: &str = "demo::shows_a_node_breaking_and_mending_and_a_repair_then_cleans_up";

/// Runs `scripts/test` with a cargo whose `test` runs the demo's test from this binary, and then the command `after`.
fn run_script(machine: &BareMachine, after: &str, variables: &[(&str, &str)]) -> Finished {
    let tests = std::env::current_exe().unwrap();
    machine.program(
        "bin/cargo",
        &format!(r#"[ "$1" != test ] || {{ '{}' --exact {DEMO_TEST} && {after}; }}"#, tests.display()),
    );
    run(machine.command("scripts/test").envs(variables.iter().copied()), "")
}

#[test]
fn counts_and_names_what_was_skipped_whether_or_not_the_tests_pass() {
    let Some(machine) = BareMachine::new() else { return };
    let summary = [
        "Skipped: 2",
        "  for lack of openssl on PATH",
        &format!("    scripts::{DEMO_TEST}"),
        "  for lack of shellcheck (scripts/tools shellcheck says why it cannot be installed)",
        "    shellcheck\n",
    ];
    for code in [0, 101] {
        let finished = run_script(&machine, &format!("exit {code}"), &[]);
        assert!(finished.code == code && finished.stdout.ends_with(&summary.join("\n")), "{finished:#?}");
    }
}

#[test]
fn says_so_when_nothing_was_skipped() {
    let Some(machine) = BareMachine::new() else { return };
    machine.fake("bin/shellcheck", "0.11.0");
    machine.program("bin/cargo", "true");
    let output = run(&mut machine.command("scripts/test"), "").succeeded();
    assert!(output.ends_with("\nSkipped: 0\n"), "{output}");
}

#[test]
fn in_ci_a_skip_is_a_failure() {
    let Some(machine) = BareMachine::new() else { return };
    let fails_with = |message: &str| {
        let finished = run_script(&machine, "true", &[("CI", "true")]);
        assert_ne!(finished.code, 0);
        assert_contains(finished.stdout + &finished.stderr, message);
    };
    fails_with("shellcheck may not be skipped in CI");
    machine.fake("bin/shellcheck", "0.11.0");
    fails_with("may not be skipped in CI, and this one needs openssl on PATH");
}
