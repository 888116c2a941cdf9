//! [`KubeApi`] on a real server.

use std::collections::BTreeSet;
use std::time::Duration;

use k8s_openapi::api::authorization::v1::{ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec};
use k8s_openapi::api::policy::v1::{Eviction, PodDisruptionBudget};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{self, DeleteOptions, ObjectMeta};
use kube::api::{
    ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams, PostParams,
    Preconditions,
};
use kube::core::{Selector, SelectorExt};
use kube::{Api, Client, ResourceExt};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use tokio::time::Instant;

use super::calls::{ApiCollection, KubeApi};
use crate::action::drain::{DrainPod, DrainedNode};
use crate::api::{Repair, UncheckedPolicy};
use crate::cluster::{CallError, NodeAs, RepairApi, TrimmedPod, call, get_node, unless_missing};
use crate::node::{Attempt, Writer};
use crate::snapshot::{NodeEdit, NodeSnapshot};
use crate::time::Timestamp;

/// The chart gives these to the Pods of the controller.
const CONTROLLER_LABELS: [(&str, &str); 2] =
    [("app.kubernetes.io/name", "nodepulse"), ("app.kubernetes.io/component", "controller")];

#[derive(Clone)]
pub struct LiveApi {
    client: Client,
    field_manager: &'static str,
    started: Instant,
}

impl LiveApi {
    pub fn new(client: Client, field_manager: &'static str) -> Self {
        Self { client, field_manager, started: Instant::now() }
    }

    fn objects(&self, ApiCollection { resource, namespace }: &ApiCollection) -> Api<DynamicObject> {
        match namespace {
            Some(namespace) => Api::namespaced_with(self.client.clone(), namespace, resource),
            None => Api::all_with(self.client.clone(), resource),
        }
    }

    /// `own_name` is that of the Pod which this process runs in.
    fn drain_pod(&self, pod: TrimmedPod, own_name: &str) -> DrainPod {
        let TrimmedPod { metadata, status, has_empty_dir, attachable_volumes, tolerates_cordon, .. } = pod;
        let (namespace, name) = (metadata.namespace.unwrap_or_default(), metadata.name.unwrap_or_default());
        let controller = metadata.owner_references.into_iter().flatten().find(|owner| owner.controller == Some(true));
        let (labels, is_beside) = (metadata.labels.unwrap_or_default(), namespace == self.client.default_namespace());
        let has_labels = CONTROLLER_LABELS.iter().all(|(key, value)| labels.get(*key).is_some_and(|it| it == value));
        DrainPod {
            is_own: is_beside && name == own_name,
            is_nodepulse_controller: is_beside && (name == own_name || has_labels),
            tolerates_cordon,
            labels,
            controller_uid: controller.as_ref().map(|owner| owner.uid.clone()),
            controller: controller.map(|owner| owner.kind),
            has_empty_dir,
            attachable_volumes,
            finished: matches!(status.phase.as_deref(), Some("Succeeded" | "Failed")),
            grace_ends: (metadata.deletion_timestamp)
                .map(|time| Timestamp::from_timestamp(time.0.as_second(), 0).unwrap_or_default()),
            came_back: false,
            namespace,
            name,
            uid: metadata.uid.unwrap_or_default(),
            annotations: metadata.annotations.unwrap_or_default(),
        }
    }
}

impl KubeApi for LiveApi {
    fn monotonic(&self) -> Duration {
        self.started.elapsed()
    }

    fn wall_clock(&self) -> Timestamp {
        chrono::Utc::now()
    }

    async fn sleep(&self, duration: Duration) {
        tokio::time::sleep(duration).await;
    }

    async fn node(&self, name: &str) -> Result<NodeSnapshot, CallError> {
        get_node(&self.client, name).await
    }

    async fn write_node(&self, edit: NodeEdit) -> Result<Attempt<NodeSnapshot>, CallError> {
        Writer::new(self.client.clone(), self.field_manager).apply(edit).await.result
    }

    async fn delete_node(&self, node: &NodeSnapshot) -> Result<(), CallError> {
        let version =
            Preconditions { uid: Some(node.uid.clone()), resource_version: Some(node.resource_version.clone()) };
        let nodes = Api::<NodeAs<Value>>::all(self.client.clone());
        call(nodes.delete(&node.name, &DeleteParams::default().preconditions(version))).await.map(drop)
    }

    async fn repair(&self, name: &str) -> Result<Option<Repair>, CallError> {
        RepairApi::new(self.client.clone(), self.field_manager).get(name).await
    }

    async fn policy(&self, name: &str) -> Result<Option<UncheckedPolicy>, CallError> {
        // A list of one, since neither role has the right to get a policy.
        let by_name = ListParams::default().fields(&format!("metadata.name={name}"));
        Ok(call(Api::all(self.client.clone()).list(&by_name)).await?.items.pop())
    }

    async fn drained_node(&self, name: &str) -> Result<DrainedNode, CallError> {
        let object: Value = get_node(&self.client, name).await?;
        let items = |field: &str| object["status"][field].as_array().into_iter().flatten();
        Ok(DrainedNode {
            node: NodeSnapshot::deserialize(&object)
                .map_err(|error| CallError::Unreachable(format!("its answer is not a Node: {error}")))?,
            attached_volumes: items("volumesAttached").filter_map(|it| it["name"].as_str()).map(Into::into).collect(),
            volumes_in_use: items("volumesInUse").filter_map(Value::as_str).map(Into::into).collect(),
        })
    }

    async fn pods_on(&self, node: &str, is_consistent: bool) -> Result<Vec<DrainPod>, CallError> {
        let on_node = ListParams::default().fields(&format!("spec.nodeName={node}"));
        let params = if is_consistent { on_node } else { on_node.match_any() };
        let pods = call(Api::<TrimmedPod>::all(self.client.clone()).list(&params)).await?;
        // On the host's network the host name is not the Pod's, so the chart sets POD_NAME.
        let host_name = || rustix::system::uname().nodename().to_string_lossy().into_owned();
        let own_name = std::env::var("POD_NAME").unwrap_or_else(|_| host_name());
        Ok(pods.items.into_iter().map(|pod| self.drain_pod(pod, &own_name)).collect())
    }

    async fn evict(&self, pod: &DrainPod, grace_period_seconds: Option<u32>, dry_run: bool) -> Result<(), CallError> {
        let (name, namespace) = (Some(pod.name.clone()), Some(pod.namespace.clone()));
        let eviction = Eviction {
            metadata: ObjectMeta { name, namespace, ..ObjectMeta::default() },
            delete_options: Some(DeleteOptions {
                grace_period_seconds: grace_period_seconds.map(i64::from),
                // A StatefulSet's next Pod has the same name, on another node.
                preconditions: Some(v1::Preconditions { uid: Some(pod.uid.clone()), resource_version: None }),
                ..DeleteOptions::default()
            }),
        };
        let pods = Api::<TrimmedPod>::namespaced(self.client.clone(), &pod.namespace);
        call(pods.create_subresource(
            "eviction",
            &pod.name,
            &PostParams { dry_run, ..PostParams::default() },
            &eviction,
        ))
        .await
        .map(|IgnoredAny| ())
    }

    async fn blocking_disruption_budget(&self, pods: &[DrainPod]) -> Result<Option<String>, CallError> {
        for namespace in pods.iter().map(|pod| &pod.namespace).collect::<BTreeSet<_>>() {
            let api = Api::<PodDisruptionBudget>::namespaced(self.client.clone(), namespace);
            for budget in call(api.list(&ListParams::default())).await? {
                let selector = budget.spec.as_ref().and_then(|spec| Selector::try_from(spec.selector.clone()?).ok());
                let is_covered = |pod: &&DrainPod| {
                    pod.namespace == *namespace && selector.as_ref().is_some_and(|it| it.matches(&pod.labels))
                };
                let allowed = budget.status.as_ref().map_or(0, |status| status.disruptions_allowed);
                // For one Pod, its own dry run has the better answer.
                if pods.iter().filter(is_covered).count() > usize::try_from(allowed).unwrap_or(0).max(1) {
                    return Ok(Some(budget.name_any()));
                }
            }
        }
        Ok(None)
    }

    async fn may_evict_in(&self, namespace: &str) -> bool {
        let attributes = ResourceAttributes {
            namespace: Some(namespace.into()),
            resource: Some("pods".into()),
            subresource: Some("eviction".into()),
            verb: Some("create".into()),
            ..ResourceAttributes::default()
        };
        let spec = SelfSubjectAccessReviewSpec { resource_attributes: Some(attributes), non_resource_attributes: None };
        let review = SelfSubjectAccessReview { spec, ..SelfSubjectAccessReview::default() };
        let answer = call(Api::all(self.client.clone()).create(&PostParams::default(), &review)).await;
        answer.ok().and_then(|review| review.status).is_none_or(|status| status.allowed)
    }

    async fn collection(
        &self,
        api_version: &str,
        kind: &str,
        namespace: Option<&str>,
    ) -> Result<Option<ApiCollection>, CallError> {
        let served = unless_missing(call(self.client.list_api_group_resources(api_version)).await)?;
        let (group, version) = api_version.split_once('/').unwrap_or_default();
        let mut resources = served.into_iter().flat_map(|served| served.resources);
        Ok(resources.find(|found| found.kind == kind && !found.name.contains('/')).map(|found| ApiCollection {
            resource: ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, kind), &found.name),
            namespace: namespace.filter(|_| found.namespaced).map(Into::into),
        }))
    }

    async fn object(&self, collection: &ApiCollection, name: &str) -> Result<Option<DynamicObject>, CallError> {
        unless_missing(call(self.objects(collection).get(name)).await)
    }

    async fn create_object(
        &self,
        collection: &ApiCollection,
        object: DynamicObject,
        dry_run: bool,
    ) -> Result<(), CallError> {
        let params = PostParams { field_manager: Some(self.field_manager.into()), dry_run };
        call(self.objects(collection).create(&params, &object)).await.map(drop)
    }

    async fn patch_object(
        &self,
        collection: &ApiCollection,
        object: &DynamicObject,
        mut patch: Value,
    ) -> Result<(), CallError> {
        patch["metadata"]["resourceVersion"] = object.resource_version().into();
        let patch = Patch::Merge(patch);
        let params = PatchParams { field_manager: Some(self.field_manager.into()), ..PatchParams::default() };
        call(self.objects(collection).patch(&object.name_any(), &params, &patch)).await.map(drop)
    }

    async fn delete_object(&self, collection: &ApiCollection, object: &DynamicObject) -> Result<(), CallError> {
        let params = DeleteParams::default().preconditions(Preconditions { uid: object.uid(), resource_version: None });
        unless_missing(call(self.objects(collection).delete(&object.name_any(), &params)).await).map(drop)
    }
}
