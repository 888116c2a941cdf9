//! The settings of a `pod` probe, and what it observes.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::api::schema::DNS_LABEL;
use crate::api::selector::LabelSelector;

/// Looks at the Pods on this node, if the agent may watch them (chart value agent.watchPods). Passes by default when
/// a matching Pod is Ready.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PodProbe {
    /// The Pods' namespace. Default: all of them.
    #[schemars(length(max = 63), pattern(DNS_LABEL))]
    pub namespace: Option<String>,
    /// A label selector for the Pods. Default: all of them.
    pub selector: Option<LabelSelector>,
    /// Whether the Pods are on the host's network, as those of a network plugin are. Pod Security admission keeps tenants off
    /// it, so true leaves their Pods out where the namespace is not known. Default: either.
    pub host_network: Option<bool>,
}

#[derive(Default, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PodObservation {
    /// The number of matching Pods, not counting those that have succeeded or failed.
    pub count: u32,
    /// How many of them are Ready and not being deleted.
    pub ready: u32,
    /// The sum of their containers' restart counts, init containers included.
    pub restarts: u64,
    /// Empty, unless sandboxes have failed for matching Pods of two namespaces and no Pod has started since: then the
    /// cause. An expression that reads it needs the chart value agent.readPodEvents.
    pub start_problem: String,
}
