//! The settings of a `node` probe, and what it observes.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{NodeCondition, NodeSpec, NodeStatus};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Looks at this node's own Node object. Write it as `node: {}`. It has no default verdict, so it needs expect.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NodeProbe {}

#[derive(Serialize, JsonSchema)]
pub struct NodeObservation {
    /// The Node's metadata, without managedFields. Its labels and annotations are always there.
    #[schemars(with = "ObjectMeta", transform = without("managedFields"))]
    pub metadata: Value,
    /// The Node's spec. Its taints and unschedulable are always there.
    #[schemars(with = "NodeSpec")]
    pub spec: Value,
    /// The Node's status, without images.
    #[schemars(with = "NodeStatus", transform = without("images"))]
    pub status: Value,
    /// The Node's conditions by type.
    #[schemars(with = "BTreeMap<String, NodeCondition>")]
    pub conditions: BTreeMap<String, Value>,
    /// The Node's capacity by resource, as numbers: cores, bytes or items.
    pub capacity: BTreeMap<String, f64>,
    /// What Pods may use of the capacity, in the same units.
    pub allocatable: BTreeMap<String, f64>,
    /// The NVIDIA GPUs that the node offers to Pods, through the device plugin or through Dynamic Resource Allocation.
    #[serde(rename = "nvidiaGPUs")]
    pub nvidia_gpus: GpuCounts,
}

#[derive(Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct GpuCounts {
    /// How many there are, however they are shared. The device plugin's MIG devices each count as one, unless
    /// GPU Feature Discovery's labels tell of the mixed strategy.
    pub count: u64,
    /// How many devices are unhealthy, or are not offered although GPU Feature Discovery's labels count them.
    pub missing: u64,
}

fn without(field: &'static str) -> impl FnMut(&mut schemars::Schema) {
    move |schema| _ = schema.get_mut("properties").and_then(Value::as_object_mut).map(|fields| fields.remove(field))
}
