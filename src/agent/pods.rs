//! Watches this node's Pods while a probe wants them, and not otherwise.

use std::collections::BTreeMap;
use std::sync::Arc;

use kube::Client;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::cluster::{Change, Versioned, Watch};
use crate::probe::{Host, PodView, Pods};

/// Decodes no more than a [`PodView`] needs.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Pod {
    metadata: Metadata,
    status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    uid: String,
    namespace: String,
    resource_version: String,
    labels: BTreeMap<String, String>,
    deletion_timestamp: Option<IgnoredAny>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    conditions: Vec<Condition>,
    container_statuses: Vec<Container>,
    init_container_statuses: Vec<Container>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    restart_count: i32,
}

impl Versioned for Pod {
    fn resource_version(&self) -> &str {
        &self.metadata.resource_version
    }
}

impl Pod {
    fn entry(self) -> (String, PodView) {
        let Self { metadata, status } = self;
        let is_ready = status.conditions.iter().any(|found| found.r#type == "Ready" && found.status == "True");
        let containers = status.container_statuses.iter().chain(&status.init_container_statuses);
        let view = PodView {
            namespace: metadata.namespace,
            labels: metadata.labels,
            ready: is_ready && metadata.deletion_timestamp.is_none(),
            restarts: containers.filter_map(|container| u64::try_from(container.restart_count).ok()).sum(),
        };
        (metadata.uid, view)
    }
}

/// Feeds `host` from a task of its own, for as long as the process runs.
pub fn follow(client: Client, host: Arc<Host>, node_name: &str) {
    let fields = format!("spec.nodeName={node_name},status.phase!=Succeeded,status.phase!=Failed");
    host.pods.edit(|pods| *pods = Pods::Awaited);
    tokio::spawn(async move {
        loop {
            host.pods.wanted().await;
            let mut watch = Watch::new::<k8s_openapi::api::core::v1::Pod>(client.clone(), Some(fields.clone()));
            loop {
                tokio::select! {
                    () = host.pods.unwanted() => break,
                    change = watch.next() => host.pods.edit(|pods| apply(pods, change)),
                }
            }
            host.pods.edit(|pods| *pods = Pods::Awaited);
        }
    });
}

fn apply(pods: &mut Pods, change: Change<Pod>) {
    match (change, pods) {
        (Change::Listed(all), pods) => *pods = Pods::Known(all.into_iter().map(Pod::entry).collect()),
        (Change::Failed, pods) => *pods = Pods::Unwatched,
        (Change::Applied(pod), Pods::Known(known)) => known.extend([pod.entry()]),
        (Change::Deleted(pod), Pods::Known(known)) => _ = known.remove(&pod.metadata.uid),
        (Change::Applied(_) | Change::Deleted(_), _) => {}
    }
}
