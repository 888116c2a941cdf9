//! The Node annotation in which `nodepulse hold` keeps a node for a person.
//!
//! The node is held for as long as the annotation is there, even if it cannot be read: someone's hands may be in the
//! machine.
//!
//! ```json
//! {"version": 1, "reason": "new DIMM", "since": "2027-01-05T09:00:00Z", "until": "2027-01-05T11:00:00Z"}
//! ```
//!
//! `until` is optional, and so are the booleans `deleteEmptyDirData` and `evictUnmanaged`. The drain and the cordon
//! show in the action record under the policy `nodepulse:hold`.

use serde::{Deserialize, Serialize};

use super::stored::RecordFormat;
use crate::time::Timestamp;

pub const HOLD_ANNOTATION: &str = "nodepulse.io/hold";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct HoldRecord {
    pub reason: String,
    pub since: Option<Timestamp>,
    /// When an alert begins to fire. The hold itself does not end then.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<Timestamp>,
    /// These two are the fields of the same names in a drain.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub delete_empty_dir_data: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub evict_unmanaged: bool,
}

impl RecordFormat for HoldRecord {
    const VERSION: u32 = 1;
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::snapshot::Stored;

    /// Stored on users' Nodes: every later release must read this text.
    const VERSION_1: &str = concat!(
        r#"{"version":1,"reason":"a new DIMM","since":"2026-01-01T00:00:00Z","until":"2026-01-01T02:00:00Z","#,
        r#""deleteEmptyDirData":true,"evictUnmanaged":true}"#,
    );

    #[test]
    fn version_1_round_trips() {
        assert_eq!(Stored::<HoldRecord>::parse(Some(VERSION_1)).text().as_deref(), Some(VERSION_1));
    }

    #[test]
    fn one_that_cannot_be_read_still_holds() {
        for text in ["true", r#"{"version":2}"#] {
            assert!(crate::testing::node().with_annotation(HOLD_ANNOTATION, Some(text)).hold().is_some());
        }
    }
}
