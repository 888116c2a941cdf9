//! The commands and flags that a binary's help lists.

use std::collections::BTreeMap;

use regex::Regex;
use serde_json::{Value, json};

use super::version::Version;
use support::check::run;

/// By command and then by flag or positional argument: its short form, default, environment variable and values.
pub fn listed_by(version: &Version) -> Value {
    let (mut commands, mut pending) = (BTreeMap::new(), vec![vec!["nodepulse".to_owned()]]);
    let subcommand = Regex::new(r"(?m)^  ([a-z][-a-z]*)  ").unwrap();
    while let Some(words) = pending.pop() {
        // The help would show the values of environment variables, and wrap at $COLUMNS.
        let help = run(version.command().args(&words[1..]).arg("-h").env_clear(), "").succeeded();
        let names = subcommand.captures_iter(&help).map(|found| found[1].to_owned());
        pending.extend(names.filter(|name| name != "help").map(|name| [&words[..], &[name]].concat()));
        commands.insert(words.join(" "), arguments(&help));
    }
    json!(commands)
}

fn arguments(help: &str) -> Value {
    let start = Regex::new(r"(?m)^ {2,6}(?:(-\w), )?(--[-a-z]+|[<\[][A-Z_]+[>\]])").unwrap();
    let note = Regex::new(r"\[(default|env|possible values): ([^\]=]*)").unwrap();
    let descriptions = start.split(help).skip(1);
    let arguments = start.captures_iter(help).zip(descriptions).map(|(names, description)| {
        let mut facts = json!({});
        if let Some(short) = names.get(1) {
            facts["short"] = short.as_str().into();
        }
        for found in note.captures_iter(&description.split_whitespace().collect::<Vec<_>>().join(" ")) {
            let values: Vec<_> = found[2].split(", ").collect();
            // A default such as "the host name" is prose, which may be reworded.
            if !values.iter().any(|value| value.contains(' ')) {
                facts[&found[1]] = values.into();
            }
        }
        (names[2].to_owned(), facts)
    });
    arguments.collect()
}
