use std::fs;
use std::process::Command;

use crate::stdout;
use support::prerequisites::has_program;

#[test]
fn shows_a_node_breaking_and_mending_and_a_repair_then_cleans_up() {
    if !has_program("openssl") {
        return;
    }
    let temporary = tempfile::tempdir().unwrap();
    let mut demo = Command::new("scripts/demo");
    let shown = stdout(demo.env("NODEPULSE", env!("CARGO_BIN_EXE_nodepulse")).env("TMPDIR", temporary.path()));

    let column = |row: &str, index: usize| -> Vec<&str> {
        let rows = shown.lines().filter(|line| line.starts_with(row));
        rows.map(|line| line.split_whitespace().nth(index).unwrap()).collect()
    };
    assert_eq!(column("node-1 ", 1), ["False"; 3], "{shown}");
    assert_eq!(column("node-2 ", 1), ["False", "True", "False"], "{shown}");
    assert_eq!(column("maintenance-flag ", 2), ["3", "2", "3"], "{shown}");
    let last_row: Vec<_> = shown.lines().last().unwrap().split_whitespace().collect();
    assert_eq!(last_row[1..7], ["node-3", "self-healing", "mend", "2/2", "exec", "Succeeded"], "{shown}");

    assert_eq!(fs::read_dir(&temporary).unwrap().count(), 0);
    for process in fs::read_dir("/proc").unwrap().flatten() {
        let command = fs::read_to_string(process.path().join("cmdline")).unwrap_or_default();
        assert!(!command.contains(temporary.path().to_str().unwrap()), "still running: {command}");
    }
}
