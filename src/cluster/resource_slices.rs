//! The ResourceSlices in which a driver for Dynamic Resource Allocation publishes a node's devices.

use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};
use kube::{Api, Client};
use serde_json::Value;

use super::call::{CallError, call, unless_missing};

/// One driver's slices for one node. A cluster without Dynamic Resource Allocation has none.
pub async fn list_resource_slices(client: &Client, node: &str, driver: &str) -> Result<Vec<Value>, CallError> {
    // From the server's cache, since etcd would have to read the slices of all nodes.
    let selection = ListParams::default().fields(&format!("spec.nodeName={node},spec.driver={driver}")).match_any();
    // Kubernetes 1.34, 1.33 and 1.32 each brought one of these.
    for version in ["v1", "v1beta2", "v1beta1"] {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("resource.k8s.io", version, "ResourceSlice"));
        let api = Api::<DynamicObject>::all_with(client.clone(), &resource);
        if let Some(slices) = unless_missing(call(api.list(&selection)).await)? {
            return Ok(slices.into_iter().map(|slice| slice.data).collect());
        }
    }
    Ok(Vec::new())
}
