//! What the controller reports. Every status write reaches every agent, so lists are capped, and no field
//! changes with time alone.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::action::Mode;
use super::condition::ConditionStatus;
use super::schema::{keyed_by, structural};
use crate::time::Timestamp;

/// The most entries in any list of the status.
pub const STATUS_LIST_LIMIT: usize = 20;

/// What the policy finds across its nodes. The controller writes it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[schemars(transform = structural())]
pub struct PolicyStatus {
    /// The generation of the spec that this status describes. It is 0 until the controller has seen the policy.
    pub observed_generation: i64,
    /// The selected nodes, counted by state.
    pub nodes: NodeCounts,
    /// For each condition of the spec, the selected nodes counted by state.
    #[schemars(transform = keyed_by("type"))]
    pub node_conditions: Vec<ConditionCounts>,
    /// Up to 20 conditions that are not healthy, the unhealthy ones first.
    pub problems: Vec<NodeProblem>,
    /// Up to 20 of the policy's silences, those that end first.
    pub silences: Vec<NodeSilence>,
    /// The mode in force: Enforce or Observe.
    pub mode: Mode,
    /// For each action of the spec, what it has done and what holds it back.
    #[schemars(transform = keyed_by("name"))]
    pub actions: Vec<ActionStatus>,
    /// When an action last began to drain a node, or set a NoExecute taint. A controller that starts afresh counts
    /// budget.minIntervalSeconds from it. A repair's times are in its NodeRepair.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub last_eviction_time: Option<Timestamp>,
    /// Ready is True when the policy is valid and being evaluated. Healthy is True when every selected node is
    /// healthy under the current spec. Warning is present while the spec has something that is unlikely to be meant.
    /// While Ready is False, Stalled is present if the spec has to be corrected, and otherwise Reconciling.
    #[schemars(transform = keyed_by("type"))]
    pub conditions: Vec<PolicyCondition>,
}

impl PolicyStatus {
    /// What the API server shows for a policy that has no status. kstatus, by which Helm and Flux wait, would call such
    /// an object ready; with this it waits for the controller.
    pub fn unobserved() -> serde_json::Value {
        serde_json::json!({"observedGeneration": 0})
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct NodeCounts {
    /// Nodes that the selector matches.
    pub matched: u32,
    /// Nodes whose conditions come from the current spec.
    pub up_to_date: u32,
    /// Nodes on which every condition is healthy.
    pub healthy: u32,
    /// Nodes with at least one unhealthy condition.
    pub unhealthy: u32,
    /// Nodes with no unhealthy condition, but one that is Unknown, missing or owned by someone else.
    pub unknown: u32,
    /// Nodes that have a silence of this policy, and are otherwise healthy. They count under no other state.
    pub silenced: u32,
    /// Nodes on which an action of this policy is applied.
    pub acted: u32,
}

/// The nodes' states for one condition.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("required" = ["type"]))]
pub struct ConditionCounts {
    /// The condition's type.
    #[serde(rename = "type")]
    pub type_: String,
    /// Nodes on which it is healthy.
    pub healthy: u32,
    /// Nodes on which it is unhealthy.
    pub unhealthy: u32,
    /// Nodes on which it is Unknown, missing or owned by someone else.
    pub unknown: u32,
    /// Nodes on which it is silenced, whatever it says. They count under no other state.
    pub silenced: u32,
    /// Only for a notice: the nodes on which it is raised. They count as healthy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub raised: Option<u32>,
}

/// One condition on one node that is not healthy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeProblem {
    /// The node's name.
    pub node_name: String,
    /// The condition's type.
    #[serde(rename = "type")]
    pub type_: String,
    /// Unhealthy or Unknown.
    pub state: ProblemState,
    /// The condition's reason; or Conflict, or NoAgent when no agent has reported it.
    pub reason: String,
    /// The condition's message. Numbers in it are not kept current; the Node has the latest.
    pub message: String,
    /// When the condition's status last changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("format" = "date-time"))]
    pub last_transition_time: Option<String>,
}

/// One silence on one node.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeSilence {
    /// When it ends.
    #[schemars(extend("format" = "date-time"))]
    pub until: String,
    /// The node's name.
    pub node_name: String,
    /// The condition's type. Absent if the whole policy is silenced.
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    pub type_: Option<String>,
    /// Why, in the words of whoever silenced it.
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum ProblemState {
    Unhealthy,
    Unknown,
}

/// Where one action stands.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[schemars(extend("required" = ["name"]))]
pub struct ActionStatus {
    /// The action's name.
    pub name: String,
    /// Nodes on which it is applied, or has lifted its start-up taint.
    pub applied: u32,
    /// Nodes on which it is triggered, but not yet for forSeconds.
    pub waiting: u32,
    /// Nodes on which it is due, but held back.
    pub withheld: u32,
    /// Up to 20 of the nodes on which it is applied.
    pub node_names: Vec<String>,
    /// What holds it back, how its drains stand, and what it left alone, each with the nodes concerned.
    pub message: String,
}

/// A condition of the policy itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PolicyCondition {
    /// Ready, Healthy, Warning, Stalled or Reconciling.
    #[serde(rename = "type")]
    pub type_: String,
    /// True, False or Unknown.
    pub status: ConditionStatus,
    /// Why, in one CamelCase word.
    pub reason: String,
    /// Why, for a person.
    pub message: String,
    /// The generation of the spec that this condition describes.
    pub observed_generation: i64,
    /// When the status last changed.
    #[schemars(extend("format" = "date-time"))]
    pub last_transition_time: String,
}
