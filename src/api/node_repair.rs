//! The `NodeRepair` resource: one repair of one node. It is the agent's order, the budget's memory and the history.
//!
//! Only the controller writes it. Its status is no subresource, so that it is created together with its status, and a
//! backup cannot bring back a repair without the record of what it has already done.

#![allow(clippy::duplicated_attributes, reason = "it takes the keys of different printer columns for repeats")]

use std::sync::Arc;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::condition::ConditionStatus;
use super::repair::{MAX_SCRIPTS, MAX_STEPS, RepairStep, ScriptStep, StepKind};
use super::schema::{keyed_by, rule, structural};
use crate::time::Timestamp;

/// The label by which an agent watches only its own node's repairs.
pub const NODE_UID_LABEL: &str = "nodepulse.io/node-uid";
/// When the repair ended, in seconds since the epoch. A label selector can compare numbers, and a field selector cannot.
pub const END_TIME_LABEL: &str = "nodepulse.io/end-time";
/// A repair has it if one of its `finally` steps has failed.
pub const FINALLY_FAILED_LABEL: &str = "nodepulse.io/finally-failed";
/// It keeps a repair that a person deletes until its `finally` steps have run.
pub const FINALLY_FINALIZER: &str = "nodepulse.io/finally";

/// Which node is repaired, why, and by which steps. It cannot be changed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[serde(rename_all = "camelCase")]
#[kube(
    group = "nodepulse.io",
    version = "v1alpha1",
    kind = "NodeRepair",
    status = "RepairStatus",
    shortname = "nrep",
    selectable = ".spec.nodeName",
    selectable = ".status.reason",
    doc = "A NodeRepair is one repair of one node, which nodepulse's controller has started for an action of a \
           NodeConditionPolicy. Delete it to cancel the repair.",
    printcolumn(name = "Node", type_ = "string", json_path = ".spec.nodeName"),
    printcolumn(name = "Policy", type_ = "string", json_path = ".spec.policyName"),
    printcolumn(name = "Action", type_ = "string", json_path = ".spec.actionName"),
    printcolumn(name = "Step", type_ = "string", json_path = ".status.step"),
    printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.reason", priority = 1),
    printcolumn(name = "Message", type_ = "string", json_path = ".status.message", priority = 1)
)]
#[schemars(transform = structural())]
#[schemars(extend("x-kubernetes-validations" = [rule(
    "self == oldSelf",
    "a repair's spec cannot be changed: delete the NodeRepair to cancel it",
)]))]
pub struct NodeRepairSpec {
    /// The name of the Node.
    pub node_name: String,
    /// The UID of the Node. The repair never touches another Node of the same name.
    #[serde(rename = "nodeUID")]
    pub node_uid: String,
    /// The name of the policy that has the action.
    pub policy_name: String,
    /// The name of the action that has the repair.
    pub action_name: String,
    /// The conditions that started the repair, as they were then.
    #[serde(default)]
    #[schemars(length(max = 16))]
    pub trigger: Vec<TriggerCondition>,
    /// Set if `nodepulse run` has asked for the repair.
    pub request: Option<RepairRequest>,
    /// For the tests of a new node: the key of the taint that it loses if they pass.
    pub startup_taint: Option<String>,
    /// The action's steps. If the policy's are edited, the repair is cancelled. The tests of a new node have none.
    #[serde(default)]
    #[schemars(length(max = MAX_STEPS), with = "Vec<RepairStep>")]
    pub steps: Arc<[RepairStep]>,
    /// The action's tests, as they were at the start.
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    #[schemars(length(max = MAX_SCRIPTS), with = "Vec<ScriptStep>")]
    pub verify: Arc<[RepairStep]>,
    /// The action's finally steps, as they were at the start.
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    #[schemars(length(max = MAX_SCRIPTS), with = "Vec<ScriptStep>")]
    pub finally: Arc<[RepairStep]>,
}

/// One call of `nodepulse run`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RepairRequest {
    /// When it was made, with a fraction of a second that tells it from any other.
    pub time: String,
    /// Whether the repair may run outside the action's maintenance windows.
    #[serde(default)]
    pub ignore_windows: bool,
}

/// One condition of the node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TriggerCondition {
    /// The condition's type.
    #[serde(rename = "type")]
    pub type_: String,
    /// True, False or Unknown.
    pub status: ConditionStatus,
    /// The condition's reason.
    pub reason: String,
    /// The condition's message.
    pub message: String,
}

/// How the repair stands, and what it has done.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[schemars(transform = structural())]
pub struct RepairStatus {
    /// One more than the number of the node's repair before it. Unlike the time of creation, it orders two repairs from
    /// the same second. It is 0 in a repair that release 0.2 started.
    pub number: u32,
    /// Running, Succeeded, Failed or Cancelled. Only Running ever changes.
    pub phase: Phase,
    /// Why it is in that phase, in one CamelCase word.
    #[schemars(with = "String")]
    pub reason: RepairReason,
    /// What it waits for, or how it ended, for a person.
    pub message: String,
    /// What holds the repair while its reason is Held, in one CamelCase word, such as OutsideWindow or HaltAbove.
    pub held_by: Option<String>,
    /// What it waits to hear from the node's agent, which then does not wait for its periods: Recovery or Heartbeat.
    #[schemars(with = "Option<String>")]
    pub awaits: Option<AwaitedReport>,
    /// The step of the latest attempt, as in "3/4 reboot".
    pub step: String,
    /// Each attempt at a step, in order. An attempt is stored before it is made.
    pub attempts: Vec<RepairAttempt>,
    /// While its finally steps run: how the repair will have ended after them.
    pub ending: Option<RepairEnding>,
    /// When the phase stopped being Running.
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub completion_time: Option<Timestamp>,
    /// For kubectl wait: Complete is True in every phase but Running. Succeeded is True, False, or Unknown while the
    /// repair runs.
    #[schemars(transform = keyed_by("type"))]
    pub conditions: Vec<RepairCondition>,
    /// True while a failed repair keeps its effects and its budget slot, which it does until its node is healthy, or
    /// until `nodepulse ack`.
    pub waits_for_ack: bool,
    /// When a person acknowledged the failure. Repairs from before then no longer count against the limit.
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub acknowledged_time: Option<Timestamp>,
    /// The Node's annotation nodepulse.io/ack when the repair started or ended. Another value acknowledges it.
    pub ack: String,
    /// The number of the step to begin with, from 1. It is a later one if an earlier repair's fault has returned. A
    /// drain that comes before that step is made all the same.
    pub first_step: usize,
    /// The types of the conditions that were healthy at the start, and must be so again at the end.
    pub healthy_at_start: Vec<String>,
    /// Whether it is no repair of a fault: notices alone or `nodepulse run` started it, or it tests a new node.
    pub planned: bool,
    /// When the conditions that started it turned bad. Only a Node that has joined since then can replace this one.
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub fault_time: Option<Timestamp>,
    /// With the reason LimitReached: true if the action has deleted too many Nodes, and false if it has repaired this
    /// node too often.
    pub at_deletion_limit: bool,
    /// The node's value of the budget's topologyKey. The repair keeps a slot there if a step deletes the Node.
    pub domain: Option<String>,
    /// The Node that has taken the place of one that a step deleted.
    pub replacement: Option<String>,
    /// When that Node was found to be healthy.
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub replacement_time: Option<Timestamp>,
    /// When the controller found the Node deleted, or being deleted. The repair is deleted 30 days later.
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub node_deletion_time: Option<Timestamp>,
}

/// The fields of the same names in the status, as they are to become.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RepairEnding {
    /// Succeeded, Failed or Cancelled.
    pub phase: Phase,
    /// Why, in one CamelCase word.
    #[schemars(with = "String")]
    pub reason: RepairReason,
    /// Why, for a person.
    pub message: String,
    /// Whether the repair is to keep its node.
    pub waits_for_ack: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    #[default]
    Running,
    Succeeded,
    Failed,
    Cancelled,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum RepairReason {
    // Running.
    #[default]
    Starting,
    StepRunning,
    Verifying,
    /// The next step may not start yet.
    Held,
    /// It is over but for its `finally` steps.
    Finally,
    // Succeeded.
    Verified,
    Replaced,
    /// The Node was deleted, and no other has joined in its place.
    Removed,
    // Failed, or Cancelled if it is planned and has left its node healthy.
    NotCured,
    /// The trigger or another condition stayed Unknown.
    NoEvidence,
    NotReplaced,
    DrainTimedOut,
    /// A step lacks its chart value, or its agent refused it or did not answer.
    StepNotPossible,
    LimitReached,
    RequiredStepFailed,
    /// A test of `verify` has failed, and no step is left.
    TestFailed,
    // Cancelled by a person.
    Deleted,
    Exempt,
    RemovedByHand,
    Observe,
    ActionRemoved,
    Uninstalled,
    // Cancelled by the controller.
    StepsEdited,
    TriggerCleared,
    /// The node was healthy again by the time of its remediation or deletion.
    NotSick,
    /// The end of one term of `allOf` has made the trigger false, and another that may be a fault is left.
    PartlyCleared,
    WindowClosed,
    /// It is planned, and the node fell sick before any step had touched it.
    NodeUnhealthy,
    /// A silence has asked for the release of its action. Another repair may start when that ends.
    Silenced,
    /// A person has taken the node. Another repair may start when they release it.
    OnHold,
    NodeDeleted,
    /// Two leaders each started a repair of the node during a failover.
    Duplicate,
    /// One that a later release has added.
    #[serde(other)]
    Other,
}

/// One attempt at one step.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RepairAttempt {
    /// The number of the step in its list, from 1.
    pub step: usize,
    /// Verify or Finally for a step of those lists. For one of spec.steps it is Required, or absent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub purpose: Option<AttemptPurpose>,
    /// The kind of that step.
    pub kind: StepKind,
    /// The node's boot ID when the attempt was ordered. An agent refuses it in any other boot.
    #[serde(rename = "bootID", default)]
    pub boot_id: String,
    /// When it was ordered.
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub start_time: Timestamp,
    /// When it got its result.
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub end_time: Option<Timestamp>,
    /// Completed, Failed, Refused, Skipped, TimedOut or Cancelled; absent while it is under way. Completed says that
    /// the step was carried out, not that it cured the node.
    pub result: Option<AttemptResult>,
    /// The first line of its output, or the cause of its result.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub output: String,
    /// For an exec: the file on the node that has its whole output, up to 1 MiB.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub output_file: String,
    /// For a pod: its Pod, once that exists.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod: Option<Box<AttemptPod>>,
    /// For a remediation: true until the other operator's object is known to be deleted.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_object: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum AttemptPurpose {
    Required,
    Verify,
    Finally,
}

/// The one Pod that may run for an attempt.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct AttemptPod {
    /// The namespace of the Pod.
    pub namespace: String,
    /// The name of the Pod.
    pub name: String,
    /// The UID of the Pod.
    pub uid: String,
    /// Whether one of its template's containers was seen to start.
    pub started: bool,
    /// Whether it is known to have ended, or was stopped.
    pub ended: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum AttemptResult {
    Completed,
    Failed,
    Refused,
    Skipped,
    TimedOut,
    Cancelled,
}

/// A condition of the repair itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RepairCondition {
    /// Complete or Succeeded.
    #[serde(rename = "type")]
    pub type_: String,
    /// True, False or Unknown.
    pub status: ConditionStatus,
    /// The repair's phase.
    pub reason: Phase,
    /// When the status last changed.
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub last_transition_time: Timestamp,
}

/// What a repair waits to hear from its node's agent. The agent answers each with one heartbeat.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum AwaitedReport {
    /// That the node is healthy. The agent runs the probes that do not pass more often meanwhile.
    Recovery,
    /// That the agent is still alive, now that the node has been healthy for long enough.
    Heartbeat,
    /// A later release has added it.
    #[serde(other)]
    Other,
}

impl Phase {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Running => "Running",
            Self::Succeeded => "Succeeded",
            Self::Failed => "Failed",
            Self::Cancelled => "Cancelled",
        }
    }
}

impl RepairReason {
    /// Whether a person stopped the repair, so that no other may start until the trigger has cleared.
    pub fn is_a_persons_cancel(self) -> bool {
        use RepairReason::{ActionRemoved, Deleted, Exempt, Observe, RemovedByHand, Uninstalled};
        matches!(self, Deleted | Exempt | RemovedByHand | Observe | ActionRemoved | Uninstalled)
    }
}

impl RepairAttempt {
    /// Whether its step is one of `spec.steps`, and not of `verify` or `finally`.
    pub fn is_in_steps(&self) -> bool {
        matches!(self.purpose, None | Some(AttemptPurpose::Required))
    }

    pub fn is_cure(&self) -> bool {
        self.purpose.is_none() && self.kind != StepKind::Drain
    }

    pub fn is_a_test(&self) -> bool {
        self.purpose == Some(AttemptPurpose::Verify)
    }

    pub fn is_completed(&self) -> bool {
        self.result == Some(AttemptResult::Completed)
    }

    /// "verify" or "finally" for a step of those lists, and otherwise its kind.
    pub fn label(&self) -> &'static str {
        match self.purpose {
            Some(AttemptPurpose::Verify) => "verify",
            Some(AttemptPurpose::Finally) => "finally",
            Some(AttemptPurpose::Required) | None => self.kind.as_str(),
        }
    }

    /// Whether it has a Pod that may still run.
    pub fn has_live_pod(&self) -> bool {
        self.pod.as_ref().is_some_and(|pod| !pod.ended)
    }

    /// False only if the step is known not to have been carried out.
    pub fn may_have_run(&self) -> bool {
        match self.result {
            Some(AttemptResult::Refused | AttemptResult::Skipped) => false,
            // A command that fails may have done half its work. These two either happen or do not.
            Some(AttemptResult::Failed) => !matches!(self.kind, StepKind::Reboot | StepKind::DeleteNode),
            _ => true,
        }
    }

    /// Whether it was ordered in the boot with this ID.
    pub fn is_of_boot(&self, boot_id: Option<&str>) -> bool {
        boot_id.unwrap_or_default() == self.boot_id
    }

    /// Whether it is a cure that has ended, and may have changed the node.
    pub fn is_finished_cure(&self) -> bool {
        self.is_cure() && self.result.is_some() && self.may_have_run()
    }
}

impl RepairStatus {
    /// The latest attempt at a step that can cure.
    pub fn last_cure(&self) -> Option<&RepairAttempt> {
        self.attempts.iter().rfind(|attempt| attempt.is_cure())
    }

    /// The latest attempt at one of `spec.steps`.
    pub fn last_step(&self) -> Option<&RepairAttempt> {
        self.attempts.iter().rfind(|attempt| attempt.is_in_steps())
    }

    /// The first of its `finally` steps that has not completed, although it has ended.
    pub fn failed_finally(&self) -> Option<&RepairAttempt> {
        let mut ended = self.attempts.iter().filter(|attempt| attempt.result.is_some());
        ended.find(|attempt| attempt.purpose == Some(AttemptPurpose::Finally) && !attempt.is_completed())
    }

    /// The phase and the reason, or those that it will have after its `finally` steps.
    pub fn outcome(&self) -> (Phase, RepairReason) {
        self.ending.as_ref().map_or((self.phase, self.reason), |ending| (ending.phase, ending.reason))
    }

    /// Whether any attempt so far stops Pods.
    pub fn has_evicted(&self) -> bool {
        self.attempts.iter().any(|attempt| attempt.kind.evicts())
    }

    /// The latest attempt that may have changed the node.
    pub fn last_change(&self) -> Option<&RepairAttempt> {
        self.attempts.iter().rfind(|attempt| attempt.is_cure() && attempt.may_have_run())
    }

    /// Whether the repair keeps its node's effects and a budget slot.
    pub fn is_active(&self) -> bool {
        self.phase == Phase::Running || self.waits_for_ack
    }

    /// The attempt that is under way. In a failed repair it is a test of a node that seems to have recovered.
    pub fn open_attempt(&self) -> Option<&RepairAttempt> {
        self.attempts.last().filter(|attempt| self.is_active() && attempt.result.is_none())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// Stored in users' clusters: every later release must read each of these fields and names.
    #[test]
    fn v1alpha1_is_read_and_written_whole() {
        let time = "2026-01-01T00:00:00Z";
        let template = json!({"apiVersion": "a.io/v1", "kind": "FenceTemplate", "name": "t", "namespace": "s"});
        let mut stored = json!({
            "apiVersion": "nodepulse.io/v1alpha1", "kind": "NodeRepair", "metadata": {"name": "n-fix-abcde"},
            "spec": {
                "nodeName": "n", "nodeUID": "u", "policyName": "p", "actionName": "fix",
                "trigger": [{"type": "C", "status": "True", "reason": "R", "message": "m"}],
                "steps": [
                    {"restartUnit": {"unit": "a"}, "timeoutSeconds": 60, "maxAttempts": 2}, {"exec": {"command": ["a"]}},
                    {"drain": {"onTimeout": "Continue"}}, {"reboot": {"withoutDrain": true}},
                    {"remediation": {"templateRef": template}}, {"deleteNode": {"finalizer": "a.io/b"}},
                    {"pod": {"template": "t", "runOn": "OtherNode"}, "required": true},
                ],
                "verify": [{"pod": {"template": "t"}}], "finally": [{"exec": {"command": ["a"]}}],
                "startupTaint": "k", "request": {"time": time, "ignoreWindows": true},
            },
            "status": {
                "phase": "Failed", "reason": "NotCured", "message": "m", "heldBy": "OutsideWindow", "step": "5/6 remediation",
                "attempts": [{
                    "step": 5, "kind": "remediation", "bootID": "b", "startTime": time, "endTime": time,
                    "result": "Completed", "output": "o", "hasObject": true, "purpose": "Verify", "outputFile": "/f",
                    "pod": {"namespace": "s", "name": "p", "uid": "u", "started": true, "ended": true},
                }],
                "completionTime": time, "waitsForAck": true, "acknowledgedTime": time, "ack": "a", "firstStep": 2,
                "conditions": [{"type": "Complete", "status": "True", "reason": "Failed", "lastTransitionTime": time}],
                "healthyAtStart": ["Ready"], "planned": true, "domain": "z", "replacement": "m", "nodeDeletionTime": time,
                "number": 3, "faultTime": time, "atDeletionLimit": true, "replacementTime": time,
                "ending": {"phase": "Failed", "reason": "NotCured", "message": "m", "waitsForAck": true},
            },
        });
        let reasons = "Starting StepRunning Verifying Held Verified Replaced NotCured NoEvidence NotReplaced DrainTimedOut \
            StepNotPossible LimitReached Exempt RemovedByHand Observe ActionRemoved Uninstalled StepsEdited TriggerCleared \
            WindowClosed Silenced NodeDeleted Duplicate Removed NotSick PartlyCleared Finally RequiredStepFailed \
            TestFailed Deleted OnHold NodeUnhealthy";
        for (field, names) in [
            ("/status/reason", reasons),
            ("/status/phase", "Running Succeeded Failed Cancelled"),
            ("/status/attempts/0/kind", "restartUnit exec pod drain reboot remediation deleteNode"),
            ("/status/attempts/0/purpose", "Required Verify Finally"),
            ("/status/attempts/0/result", "Completed Failed Refused Skipped TimedOut Cancelled"),
        ] {
            for name in names.split(' ') {
                *stored.pointer_mut(field).unwrap() = name.into();
                assert_keeps(&stored, &json!(NodeRepair::deserialize(&stored).unwrap()));
            }
        }
    }

    /// Writing may add fields that have their defaults.
    fn assert_keeps(stored: &Value, written: &Value) {
        match stored {
            Value::Object(fields) => fields.iter().for_each(|(key, it)| assert_keeps(it, &written[key])),
            Value::Array(items) => items.iter().enumerate().for_each(|(index, it)| assert_keeps(it, &written[index])),
            _ => assert_eq!(stored, written),
        }
    }
}
