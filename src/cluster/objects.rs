//! Nodes and Pods in the forms that nodepulse reads them in. Each works with [`Api`] as the k8s-openapi type does.

use std::borrow::Cow;
use std::fmt::Debug;

use k8s_openapi::api::core::v1::{Node, Pod, PodStatus};
use kube::api::ObjectMeta;
use kube::{Api, Client, Resource};
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use super::call::{CallError, call, list_selected};
use crate::snapshot::NodeSnapshot;

/// A Node decoded as `T`. The controller holds thousands, and so reads only a [`NodeSnapshot`] of each.
#[derive(Clone, Debug)]
pub struct NodeAs<T> {
    /// Only the resourceVersion, from which kube-runtime's watcher resumes.
    metadata: ObjectMeta,
    pub node: T,
}

/// A type into which a Node's JSON can be decoded.
pub trait NodeForm: DeserializeOwned + Clone + Debug {
    fn resource_version(&self) -> &str;
}

impl NodeForm for NodeSnapshot {
    fn resource_version(&self) -> &str {
        &self.resource_version
    }
}

/// The whole Node, which a `node` probe's expressions may read any part of.
impl NodeForm for Value {
    fn resource_version(&self) -> &str {
        self["metadata"]["resourceVersion"].as_str().unwrap_or_default()
    }
}

impl<'de, T: NodeForm> Deserialize<'de> for NodeAs<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let node = T::deserialize(deserializer)?;
        let resource_version = Some(node.resource_version().to_owned());
        Ok(Self { metadata: ObjectMeta { resource_version, ..ObjectMeta::default() }, node })
    }
}

pub async fn get_node<T: NodeForm>(client: &Client, name: &str) -> Result<T, CallError> {
    Ok(call(Api::<NodeAs<T>>::all(client.clone()).get(name)).await?.node)
}

pub async fn list_nodes(client: &Client) -> Result<Vec<NodeSnapshot>, CallError> {
    list_selected_nodes(client, None).await
}

pub async fn list_selected_nodes(client: &Client, labels: Option<&str>) -> Result<Vec<NodeSnapshot>, CallError> {
    let nodes = list_selected(&Api::<NodeAs<NodeSnapshot>>::all(client.clone()), labels).await?;
    Ok(nodes.into_iter().map(|object| object.node).collect())
}

/// A Pod without its managedFields and its spec, which are most of its size.
#[derive(Clone, Debug)]
pub struct TrimmedPod {
    pub metadata: ObjectMeta,
    pub status: PodStatus,
    pub node_name: String,
    pub is_on_host_network: bool,
    pub has_empty_dir: bool,
    /// How many of its volumes are claims, or of a kind that is attached to a node without one.
    pub attachable_volumes: usize,
    pub tolerates_cordon: bool,
}

impl<'de> Deserialize<'de> for TrimmedPod {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut pod = Value::deserialize(deserializer)?;
        pod.get_mut("metadata").and_then(Value::as_object_mut).map(|metadata| metadata.remove("managedFields"));
        drop_out_of_range_times(&mut pod);
        let volumes_of = |kind: &str| {
            pod["spec"]["volumes"].as_array().into_iter().flatten().filter(|volume| !volume[kind].is_null()).count()
        };
        let has_empty_dir = volumes_of("emptyDir") > 0;
        let attachable_volumes = ["persistentVolumeClaim", "ephemeral", "iscsi", "fc"].map(volumes_of).iter().sum();
        let tolerates_cordon = pod["spec"]["tolerations"].as_array().into_iter().flatten().any(|toleration| {
            let allows = |field: &str, value: &str| toleration[field].as_str().is_none_or(|found| found == value);
            allows("key", "node.kubernetes.io/unschedulable") && allows("effect", "NoSchedule")
        });
        let node_name = pod["spec"]["nodeName"].as_str().unwrap_or_default().to_owned();
        let is_on_host_network = pod["spec"]["hostNetwork"] == true;
        let mut take = |field| pod.get_mut(field).map_or_else(|| json!({}), Value::take);
        Ok(Self {
            metadata: serde_json::from_value(take("metadata")).map_err(D::Error::custom)?,
            status: serde_json::from_value(take("status")).map_err(D::Error::custom)?,
            node_name,
            is_on_host_network,
            has_empty_dir,
            attachable_volumes,
            tolerates_cordon,
        })
    }
}

/// The server takes times up to the end of the year 9999, and k8s-openapi only up to two days before. One tenant's Pod
/// with such a time would otherwise fail the list of all Pods on its node, and so stop the node's drain.
fn drop_out_of_range_times(value: &mut Value) {
    let is_too_late = |text: &str| text.ends_with('Z') && (text.starts_with("9999-12-3") || text.starts_with("10000-"));
    match value {
        Value::Object(fields) => {
            fields.retain(|_, value| !value.as_str().is_some_and(is_too_late));
            fields.values_mut().for_each(drop_out_of_range_times);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_out_of_range_times),
        _ => {}
    }
}

/// Gives a wrapper the URLs of the k8s-openapi type that it stands for.
macro_rules! resource_like {
    ($wrapper:ident$(<$parameter:ident>)?, $original:ty) => {
        impl$(<$parameter>)? Resource for $wrapper$(<$parameter>)? {
            type DynamicType = ();
            type Scope = <$original as Resource>::Scope;

            fn kind((): &()) -> Cow<'_, str> {
                <$original>::kind(&())
            }

            fn group((): &()) -> Cow<'_, str> {
                <$original>::group(&())
            }

            fn version((): &()) -> Cow<'_, str> {
                <$original>::version(&())
            }

            fn plural((): &()) -> Cow<'_, str> {
                <$original>::plural(&())
            }

            fn meta(&self) -> &ObjectMeta {
                &self.metadata
            }

            fn meta_mut(&mut self) -> &mut ObjectMeta {
                &mut self.metadata
            }
        }
    };
}

resource_like!(NodeAs<T>, Node);
resource_like!(TrimmedPod, Pod);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_with_a_time_at_the_end_of_9999_is_still_decoded() {
        let conditions = json!([{"type": "Gate", "status": "True", "lastProbeTime": "9999-12-31T23:59:59Z"}]);
        let pod = json!({"metadata": {"name": "p"}, "spec": {"containers": []}, "status": {"conditions": conditions}});
        assert!(Pod::deserialize(&pod).is_err());
        assert_eq!(TrimmedPod::deserialize(&pod).unwrap().status.conditions.unwrap()[0].type_, "Gate");
    }
}
