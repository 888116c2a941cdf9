//! The Node annotation in which `nodepulse run` asks for one repair.
//!
//! The controller removes it in the write that gives the node back, so no loss of history can run it a second time.
//!
//! ```json
//! {"version": 1, "nodeUID": "…", "policy": "reboot-now", "action": "reboot",
//!  "request": {"time": "2027-01-05T09:00:00.123456Z", "ignoreWindows": false}, "until": "2027-01-06T09:00:00Z"}
//! ```

use chrono::TimeDelta;
use serde::{Deserialize, Serialize};

use super::stored::RecordFormat;
use crate::api::{ActionSpec, RepairRequest};
use crate::time::Timestamp;

pub const RUN_ANNOTATION: &str = "nodepulse.io/run";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunRecord {
    /// It differs from the Node's own UID if the Node was created from a copy of another.
    #[serde(rename = "nodeUID")]
    pub node_uid: String,
    pub policy: String,
    pub action: String,
    pub request: RepairRequest,
    /// When it is dropped, if no repair has begun for it.
    pub until: Timestamp,
}

impl RunRecord {
    /// For how long a request stands, unless a person says otherwise.
    pub fn default_lifetime(action: &ActionSpec, ignores_windows: bool) -> TimeDelta {
        TimeDelta::days(if ignores_windows || action.maintenance_windows.is_empty() { 1 } else { 14 })
    }
}

impl RecordFormat for RunRecord {
    const VERSION: u32 = 1;
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::snapshot::Stored;

    /// Stored on users' Nodes: every later release must read this text.
    const VERSION_1: &str = concat!(
        r#"{"version":1,"nodeUID":"u","policy":"p","action":"a","#,
        r#""request":{"time":"2026-01-01T00:00:00.123456Z","ignoreWindows":true},"until":"2026-01-02T00:00:00Z"}"#,
    );

    #[test]
    fn version_1_round_trips() {
        assert_eq!(Stored::<RunRecord>::parse(Some(VERSION_1)).text().as_deref(), Some(VERSION_1));
    }
}
