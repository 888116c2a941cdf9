//! The Node annotation in which the agent says which repair steps it may do, and answers an order.
//!
//! The agent's token and the kubelet can both write it. So it never orders anything, and never proves a cure.
//!
//! The agent answers in the Node annotation `nodepulse.io/repair`, which it keeps while a policy has a step for it:
//!
//! ```json
//! {"version": 1, "nodeUID": "…", "allowed": ["RestartUnit", "Reboot"],
//!  "answer": {"repairUID": "…", "attempt": 1, "kind": "restartUnit", "bootID": "…", "timeoutSeconds": 120,
//!             "result": "Completed", "output": "restarted containerd.service"}}
//! ```
//!
//! `answer` has no `result` while the step runs. The optional `unavailable` has the cause for each step that the agent
//! may do and cannot, and `obstacle` the reason why it does not take up the attempt that is ordered. The controller
//! takes no answer as proof of a cure or of a reboot. The file `NODE.repairs.json` in `--state-dir` has `version` 1 and
//! `attempts`, a list of the last 64 such answers.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::stored::RecordFormat;
use crate::api::{AttemptResult, RepairStep, StepKind};
use crate::time::seconds;

pub const REPAIR_ANNOTATION: &str = "nodepulse.io/repair";
/// Room for an answer, an obstacle and a cause for each right, with every character of their texts escaped.
pub(super) const REPAIR_BYTES: usize = 7000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RepairRecord {
    /// It differs from the Node's own UID if the Node was created from a copy of another.
    #[serde(rename = "nodeUID")]
    pub node_uid: String,
    /// What its flags allow, and it has found that it can do.
    pub allowed: Vec<RepairRight>,
    /// What its flags allow and it cannot do, each with the cause.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub unavailable: BTreeMap<RepairRight, String>,
    /// Why it does not take up the attempt that is ordered.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub obstacle: Option<AgentObstacle>,
    /// About the latest attempt that the agent has taken up or refused.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub answer: Option<AgentAnswer>,
}

/// Something that an agent's flags allow it to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum RepairRight {
    RestartUnit,
    Exec,
    Reboot,
    /// A reboot by the step's own command.
    RebootCommand,
    /// One that a later release has added.
    #[serde(other)]
    Other,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AgentAnswer {
    #[serde(rename = "repairUID")]
    pub repair_uid: String,
    /// The attempt's number in the repair's status, from 1.
    pub attempt: usize,
    pub kind: StepKind,
    /// The boot in which the agent took it up.
    #[serde(rename = "bootID")]
    pub boot_id: String,
    /// For how long it may stay under way. Release 0.2 leaves it out.
    #[serde(rename = "timeoutSeconds", default, skip_serializing_if = "Option::is_none")]
    pub timeout_seconds: Option<u32>,
    /// `None` while it is under way. A reboot that works never gets one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub result: Option<AttemptResult>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub output: String,
    /// The file on the node that has a command's whole output.
    #[serde(rename = "outputFile", default, skip_serializing_if = "String::is_empty")]
    pub output_file: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AgentObstacle {
    #[serde(rename = "repairUID")]
    pub repair_uid: String,
    pub attempt: usize,
    pub cause: String,
    /// Whether work on the node asks for the wait, by an inhibitor lock. Otherwise something of the agent's has failed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub inhibited: bool,
}

impl AgentAnswer {
    pub fn timeout(&self) -> Duration {
        seconds(self.timeout_seconds.unwrap_or(900))
    }

    pub fn is_about(&self, repair_uid: &str, attempt: usize) -> bool {
        self.repair_uid == repair_uid && self.attempt == attempt
    }
}

impl RepairRight {
    /// `None` for a step that the controller does.
    pub fn needed_for(step: &RepairStep) -> Option<Self> {
        match step.kind()? {
            StepKind::RestartUnit => Some(Self::RestartUnit),
            StepKind::Exec => Some(Self::Exec),
            StepKind::Reboot if step.command().is_some() => Some(Self::RebootCommand),
            StepKind::Reboot => Some(Self::Reboot),
            StepKind::Pod | StepKind::Drain | StepKind::Remediation | StepKind::DeleteNode => None,
        }
    }

    /// What to tell a person whose agent lacks this right.
    pub fn remedy(self) -> &'static str {
        match self {
            Self::RestartUnit => {
                "the agent may not restart units: add RestartUnit to the chart value agent.allowRepair"
            }
            Self::Exec => {
                "the agent may not run a repair's commands: add Exec to the chart value agent.allowRepair, and set \
                 agent.allowExec=true"
            }
            Self::Reboot => "the agent may not reboot: add Reboot to the chart value agent.allowRepair",
            Self::RebootCommand => {
                "the agent may not reboot by a command: add Reboot to the chart value agent.allowRepair, and set \
                 agent.allowExec=true and agent.privileged=true"
            }
            Self::Other => "the agent may not do this step",
        }
    }
}

impl RecordFormat for RepairRecord {
    const VERSION: u32 = 1;
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::snapshot::Stored;

    /// Stored on users' Nodes: every later release must read this text.
    const VERSION_1: &str = concat!(
        r#"{"version":1,"nodeUID":"u","allowed":["RestartUnit","Exec","Reboot","RebootCommand"],"#,
        r#""answer":{"repairUID":"r","attempt":2,"kind":"exec","bootID":"b","result":"Failed","output":"exit code 1"}}"#,
    );

    const WITH_OPTIONAL_FIELDS: &str = concat!(
        r#"{"version":1,"nodeUID":"u","allowed":[],"unavailable":{"Reboot":"no bus"},"#,
        r#""obstacle":{"repairUID":"r","attempt":3,"cause":"backup","inhibited":true},"#,
        r#""answer":{"repairUID":"r","attempt":2,"kind":"exec","bootID":"b","timeoutSeconds":300,"outputFile":"/f"}}"#,
    );

    #[test]
    fn version_1_round_trips() {
        for text in [VERSION_1, WITH_OPTIONAL_FIELDS] {
            assert_eq!(Stored::<RepairRecord>::parse(Some(text)).text().as_deref(), Some(text));
        }
    }
}
