//! The calls that drains and repairs make, and the clock that they wait on.

use std::time::Duration;

use kube::api::{ApiResource, DynamicObject};
use serde_json::Value;

use crate::action::drain::{DrainPod, DrainedNode};
use crate::api::{Repair, UncheckedPolicy};
use crate::cluster::CallError;
use crate::node::Attempt;
use crate::snapshot::{NodeEdit, NodeSnapshot};
use crate::time::Timestamp;

/// The objects of one kind, in one namespace if the kind has namespaces.
#[derive(Clone)]
pub struct ApiCollection {
    pub resource: ApiResource,
    pub namespace: Option<String>,
}

/// Every read goes to the server, and none to a watch's cache. A read of one object gives `None` if it does not exist.
pub trait KubeApi: Clone + 'static {
    /// The time since some fixed start.
    fn monotonic(&self) -> Duration;
    fn wall_clock(&self) -> Timestamp;
    async fn sleep(&self, duration: Duration);

    async fn node(&self, name: &str) -> Result<NodeSnapshot, CallError>;
    async fn write_node(&self, edit: NodeEdit) -> Result<Attempt<NodeSnapshot>, CallError>;
    /// It fails unless the Node is still of this version.
    async fn delete_node(&self, node: &NodeSnapshot) -> Result<(), CallError>;
    async fn repair(&self, name: &str) -> Result<Option<Repair>, CallError>;
    async fn policy(&self, name: &str) -> Result<Option<UncheckedPolicy>, CallError>;

    async fn drained_node(&self, name: &str) -> Result<DrainedNode, CallError>;
    /// Unless the list `is_consistent`, it comes from the server's cache, which costs etcd nothing and may lag.
    async fn pods_on(&self, node: &str, is_consistent: bool) -> Result<Vec<DrainPod>, CallError>;
    /// A dry run is refused whenever the eviction would be, and leaves the Pod alone.
    async fn evict(&self, pod: &DrainPod, grace_period_seconds: Option<u32>, dry_run: bool) -> Result<(), CallError>;
    /// The name of a PodDisruptionBudget that does not allow the eviction of all these Pods at once.
    async fn blocking_disruption_budget(&self, pods: &[DrainPod]) -> Result<Option<String>, CallError>;
    /// Whether RBAC allows evictions in the namespace. True if the server does not say.
    async fn may_evict_in(&self, namespace: &str) -> bool;

    /// `None` if the server does not serve the kind.
    async fn collection(
        &self,
        api_version: &str,
        kind: &str,
        namespace: Option<&str>,
    ) -> Result<Option<ApiCollection>, CallError>;
    async fn object(&self, collection: &ApiCollection, name: &str) -> Result<Option<DynamicObject>, CallError>;
    /// A dry run is refused whenever the creation would be, and stores nothing.
    async fn create_object(
        &self,
        collection: &ApiCollection,
        object: DynamicObject,
        dry_run: bool,
    ) -> Result<(), CallError>;
    /// A JSON merge patch. It fails unless the object is still of this version.
    async fn patch_object(
        &self,
        collection: &ApiCollection,
        object: &DynamicObject,
        patch: Value,
    ) -> Result<(), CallError>;
    async fn delete_object(&self, collection: &ApiCollection, object: &DynamicObject) -> Result<(), CallError>;
}
