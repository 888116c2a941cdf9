//! The tutorial's commands work, and print what it and the README show.

use std::process::Command;

use regex::Regex;

use crate::stdout;
use support::prerequisites::has_program;
use support::{assert_contains, binary};

const TUTORIAL: &str = include_str!("../../docs/tutorial.md");
const README: &str = include_str!("../../README.md");

fn blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    page.split("```").skip(1).step_by(2).filter_map(|block| block.strip_prefix(language)).collect()
}

/// With single spaces, and `_` for each time, age and random name.
fn comparable(text: &str) -> String {
    let text = Regex::new(r"\S+T\S+Z|\b(\d+[sm])+\b|-mend-\w+").unwrap().replace_all(text.trim(), "_");
    Regex::new(" +").unwrap().replace_all(&text, " ").into_owned()
}

#[test]
fn its_commands_print_what_it_shows() {
    if !has_program("openssl") {
        return;
    }
    let temporary = tempfile::tempdir().unwrap();
    let script = format!("trap stop_demo ERR\n{}", blocks(TUTORIAL, "sh").concat());
    let mut shell = Command::new("bash");
    let printed = stdout(shell.args(["-ec", &script]).env("NODEPULSE", binary()).env("TMPDIR", temporary.path()));

    let (in_tutorial, in_readme) = (blocks(TUTORIAL, "text"), blocks(README, "console"));
    assert!(in_tutorial.len() == 5 && !in_readme.is_empty());
    let answers = in_readme.iter().flat_map(|block| block.split("$ ").skip(1));
    for shown in in_tutorial.into_iter().chain(answers.map(|command| command.split_once('\n').unwrap().1)) {
        assert_contains(comparable(&printed), &comparable(shown));
    }
    assert_eq!(std::fs::read_dir(&temporary).unwrap().count(), 0);
}
