//! Collects the errors and warnings about users' files, so that one run reports them all.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

use crate::cli::output;
use crate::policy::PROBLEMS_SHOWN;
use crate::text::{MESSAGE_LIMIT, one_line};

/// One error or warning. Its fields are what `validate -o json` prints.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Diagnostic {
    pub file: Option<String>,
    pub line: Option<usize>,
    pub policy: Option<String>,
    pub field: Option<String>,
    /// The cause and the remedy.
    pub message: String,
}

impl Diagnostic {
    pub fn at(file: &str, line: Option<usize>, message: impl AsRef<str>) -> Self {
        Self { file: Some(file.into()), line, message: one_line(message.as_ref(), MESSAGE_LIMIT), ..Self::default() }
    }
}

/// `file:line:` comes first, as editors and pipelines expect.
impl fmt::Display for Diagnostic {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let line = self.line.map(|line| format!(":{line}")).unwrap_or_default();
        let place = self.file.as_ref().map(|file| format!("{file}{line}"));
        let policy = self.policy.as_ref().map(|policy| format!("policy \"{}\"", one_line(policy, 64)));
        let parts: Vec<_> =
            [place, policy, self.field.clone(), Some(self.message.clone())].into_iter().flatten().collect();
        formatter.write_str(&one_line(&parts.join(": "), 2 * MESSAGE_LIMIT))
    }
}

/// All errors and warnings of one command.
#[derive(Debug, Default, Serialize)]
pub struct Diagnostics {
    pub errors: Vec<Diagnostic>,
    /// What kubectl lets pass, although it is unlikely to be meant.
    pub warnings: Vec<Diagnostic>,
}

impl Diagnostics {
    pub fn error(&mut self, file: &str, line: Option<usize>, message: impl AsRef<str>) {
        self.errors.push(Diagnostic::at(file, line, message));
    }

    pub fn warning(&mut self, file: &str, line: Option<usize>, message: impl AsRef<str>) {
        self.warnings.push(Diagnostic::at(file, line, message));
    }

    /// Reports that the input holds nothing to work on, unless an earlier error already explains that.
    pub fn nothing_found(&mut self, message: &str) {
        if self.errors.is_empty() {
            self.errors.push(Diagnostic { message: message.into(), ..Diagnostic::default() });
        }
    }

    /// The first errors and the first warnings of each file. A last entry says if it has more.
    pub fn shortened(&self) -> Self {
        let first = |all: &[Diagnostic], noun: &str| {
            let mut counts = BTreeMap::<_, usize>::new();
            let shown = all.iter().filter_map(|diagnostic| {
                let count = counts.entry(&diagnostic.file).or_default();
                *count += 1;
                match (*count).cmp(&(PROBLEMS_SHOWN + 1)) {
                    Ordering::Less => Some(diagnostic.clone()),
                    Ordering::Equal => Some(Diagnostic {
                        file: diagnostic.file.clone(),
                        message: format!(
                            "only the first {PROBLEMS_SHOWN} {noun} are shown: correct those, and try again"
                        ),
                        ..Diagnostic::default()
                    }),
                    Ordering::Greater => None,
                }
            });
            shown.collect()
        };
        Self { errors: first(&self.errors, "errors"), warnings: first(&self.warnings, "warnings") }
    }

    /// Prints the warnings, and returns the errors, one to a line.
    pub fn report(&self) -> Result<(), String> {
        let Self { errors, warnings } = self.shortened();
        for warning in warnings {
            output::warning(&warning.to_string());
        }
        if errors.is_empty() {
            return Ok(());
        }
        Err(errors.iter().map(Diagnostic::to_string).collect::<Vec<_>>().join("\n"))
    }
}
