//! One thing that is wrong with a policy.

use std::fmt;

use crate::text::{MESSAGE_LIMIT, one_line};

/// A command prints so many errors, and so many warnings. No work is spent on the wording of later ones.
pub const PROBLEMS_SHOWN: usize = 100;

#[derive(Clone, Debug, PartialEq)]
pub struct Problem {
    pub kind: ProblemKind,
    /// The field, as in `spec.probes[0].expect`.
    pub path: String,
    /// The cause and the remedy, for a person. Code that treats some problems differently goes by `kind`.
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ProblemKind {
    /// The schema has no field of this name.
    UnknownField,
    /// The schema gives the type of this field or lists its values, and this one does not fit.
    UnknownValue,
    /// An expression names a field, a function or a variable that does not exist.
    UnknownName,
    /// A condition names a probe that the policy does not have.
    UnknownProbe,
    /// Any other value that cannot be used.
    Invalid,
}

impl Problem {
    pub fn new(path: &str, message: impl Into<String>) -> Self {
        Self::of_kind(ProblemKind::Invalid, path, message)
    }

    pub fn of_kind(kind: ProblemKind, path: &str, message: impl Into<String>) -> Self {
        Self { kind, path: one_line(path, 256), message: one_line(&message.into(), MESSAGE_LIMIT) }
    }

    /// Several problems in one line, cut to the length of a message.
    pub fn join(problems: &[Self]) -> String {
        one_line(&problems.iter().map(Self::to_string).collect::<Vec<_>>().join("; "), MESSAGE_LIMIT)
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}: {}", self.path, self.message)
    }
}
