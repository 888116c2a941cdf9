//! The completion scripts and the manual.

use std::process::Command;

use support::assert_contains;
use support::check::{nodepulse, run};

#[test]
fn bash_completes_commands_flags_and_values() {
    let script = nodepulse(&["completions", "bash"], "").succeeded();
    for (words, expected) in [(["", "sta"], "status"), (["status", "--no"], "--node"), (["status -o", "w"], "wide")] {
        let [before, current] = words;
        let call = format!(
            "COMP_WORDS=(nodepulse {before} {current}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
             _nodepulse nodepulse {current} \"${{COMP_WORDS[COMP_CWORD - 1]}}\"; echo \"${{COMPREPLY[@]}}\""
        );
        assert_eq!(run(&mut Command::new("bash"), script.clone() + &call).succeeded().trim(), expected);
    }
    for shell in ["zsh", "fish"] {
        assert_contains(nodepulse(&["completions", shell], "").succeeded(), "validate");
    }
}

#[test]
fn the_manual_has_every_command() {
    let manual = std::fs::read_to_string(support::repository("docs/commands.md")).unwrap();
    let help = nodepulse(&["--help"], "").succeeded();
    let commands = regex::Regex::new(r"(?m)^  ([a-z]+)  ").unwrap();
    let commands: Vec<_> = commands.captures_iter(&help).map(|found| found[1].to_owned()).collect();
    assert!(commands.len() > 9, "{help}");
    for command in commands.iter().filter(|command| *command != "help") {
        assert!(manual.contains(&format!("`{command}")), "add {command} to docs/commands.md");
    }
}
