//! The Node annotation in which `nodepulse silence` keeps a node's silences.
//!
//! A silence counts for as long as it is in the annotation, and the controller removes it at its end. So no other
//! decision has to compare a time that a person's machine wrote with a clock of its own.
//!
//! ```json
//! {"version": 1, "silences": [
//!   {"policy": "storage", "type": "RootDiskProblem", "until": "2026-03-01T14:00:00Z", "reason": "disk on order", "release": true}]}
//! ```
//!
//! `type`, `reason` and `release` are optional.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::stored::{RecordFormat, Stored};
use crate::time::Timestamp;

pub const SILENCES_ANNOTATION: &str = "nodepulse.io/silences";
/// The longest text of the annotation. A longer one is unreadable.
pub const SILENCES_BYTES: usize = 16 * 1024;

/// The content of the annotation `nodepulse.io/silences`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SilenceRecord {
    pub silences: Vec<Silence>,
}

impl RecordFormat for SilenceRecord {
    const VERSION: u32 = 1;
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Silence {
    pub policy: String,
    /// `None` for all of the policy's conditions and triggers.
    #[serde(rename = "type", default, skip_serializing_if = "Option::is_none")]
    pub type_: Option<String>,
    pub until: Timestamp,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reason: String,
    /// Whether the actions that rest on it are released, instead of being left as they are.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub release: bool,
}

impl Silence {
    pub fn covers(&self, policy: &str, type_: &str) -> bool {
        self.policy == policy && self.type_.as_ref().is_none_or(|only| only == type_)
    }

    /// `POLICY` or `POLICY/TYPE`, as the command takes it.
    pub fn scope(&self) -> String {
        self.type_.as_ref().map_or_else(|| self.policy.clone(), |type_| format!("{}/{type_}", self.policy))
    }
}

impl SilenceRecord {
    /// The annotation's text, or `None` if there is to be no annotation.
    pub fn text(silences: Vec<Silence>) -> Option<String> {
        (!silences.is_empty()).then(|| Stored::Valid(Arc::new(Self { silences })).text()).flatten()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_is_read_and_written_as_it_was_released() {
        let text = r#"{"version":1,"silences":[{"policy":"p","until":"2026-01-01T04:00:00Z"},{"policy":"q","type":"example.com/T","until":"2026-01-02T00:00:00Z","reason":"why","release":true}]}"#;
        let Stored::<SilenceRecord>::Valid(record) = Stored::parse(Some(text)) else { panic!("unreadable") };
        assert_eq!(record.silences.iter().map(Silence::scope).collect::<Vec<_>>(), ["p", "q/example.com/T"]);
        assert_eq!(SilenceRecord::text(record.silences.clone()).as_deref(), Some(text));
    }
}
