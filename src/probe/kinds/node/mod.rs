//! Looks at this node's own Node object.

mod gpus;

use serde_json::{Value, json};

use crate::api::probe::node::{GpuCounts, NodeObservation};
use crate::cluster::list_resource_slices;
use crate::probe::error::ProbeError;
use crate::probe::observation::Observation;
use crate::probe::run::RunContext;
use crate::quantity;

const GPUS: &str = "nvidiaGPUs";

pub async fn observe(run: &RunContext) -> Result<Observation<NodeObservation>, ProbeError> {
    let no_cluster =
        || ProbeError::CannotObserve("there is no Node to look at: this probe needs the agent and a cluster".into());
    let node = run.host.node().ok_or_else(no_cluster)?;
    let mut devices = Vec::new();
    // A node has the device plugin or the DRA driver, so most are spared this call.
    if run.probe.reads(GPUS) && !gpus::plugin_offers_any(&node) {
        let name = node["metadata"]["name"].as_str().unwrap_or_default();
        let listing = list_resource_slices(run.host.client.get().ok_or_else(no_cluster)?, name, gpus::DRA_DRIVER);
        let cannot_list = |cause: &dyn std::fmt::Display| {
            let remedy = "the agent needs the right to list resourceslices in resource.k8s.io";
            ProbeError::CannotObserve(format!("cannot list this node's ResourceSlices: {cause}; {remedy}"))
        };
        // Running into the probe's timeout would be a Fail, which says that the GPUs are at fault.
        let listed = tokio::time::timeout_at(run.early_deadline(), listing).await.map_err(|late| cannot_list(&late))?;
        devices = gpus::current_devices(&listed.map_err(|error| cannot_list(&error))?).ok_or_else(|| {
            ProbeError::CannotObserve(
                "the DRA driver has published only some of this node's ResourceSlices: see its log".into(),
            )
        })?;
    }
    Ok(describe(&node, &devices, |field| run.probe.reads(field)))
}

/// What the probe makes of a Node and its GPUs' DRA devices, as the API server gives them. Fields that are not `wanted`
/// stay empty, since copying a whole Node costs far more than most expressions.
pub fn describe(node: &Value, devices: &[Value], wanted: impl Fn(&str) -> bool) -> Observation<NodeObservation> {
    // The API server omits empty and false fields. Without defaults, the plainest expression would be an error.
    let part = |name: &str, mut defaults: Value| {
        for (field, value) in node[name].as_object().filter(|_| wanted(name)).into_iter().flatten() {
            if !matches!(field.as_str(), "managedFields" | "images") {
                defaults[field] = value.clone();
            }
        }
        defaults
    };
    let numbers = |name: &str| {
        let quantities = node["status"][name].as_object().filter(|_| wanted(name)).into_iter().flatten();
        quantities.filter_map(|(resource, text)| Some((resource.clone(), quantity::parse(text.as_str()?)?))).collect()
    };
    let conditions = node["status"]["conditions"].as_array().filter(|_| wanted("conditions")).into_iter().flatten();
    let (nvidia_gpus, summary) =
        if wanted(GPUS) { gpus::count(node, devices) } else { (GpuCounts::default(), "looked at the Node".into()) };
    let fields = NodeObservation {
        nvidia_gpus,
        metadata: part("metadata", json!({"labels": {}, "annotations": {}})),
        spec: part("spec", json!({"taints": [], "unschedulable": false})),
        status: part("status", json!({})),
        conditions: conditions.filter_map(|found| Some((found["type"].as_str()?.to_owned(), found.clone()))).collect(),
        capacity: numbers("capacity"),
        allocatable: numbers("allocatable"),
    };
    Observation { fields, passes: true, summary, absent: Vec::new() }
}
