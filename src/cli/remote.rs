//! Helpers for the commands that a person runs against a cluster: reading what they need, and explaining a failed call.

use std::sync::Arc;

use k8s_openapi::api::coordination::v1::Lease;
use kube::api::ListParams;
use kube::{Api, Client};

use crate::action::Limits;
use crate::api::UncheckedPolicy;
use crate::cluster::{self, CallError, call};
use crate::node::Writer;
use crate::policy::{Policies, compile_stored};
use crate::snapshot::{CONTROLLER, NodeSnapshot};
use crate::text::suggest;

/// A failed call in one line, with its remedy. `doing` follows the word "cannot", and `right` is the permission that
/// the call needs.
pub fn explain(error: &CallError, doing: &str, right: &str) -> String {
    let remedy = match error.code() {
        Some(401) => "the cluster refused the credentials: log in again, or pick others with --context".into(),
        Some(403) => format!("ask for a ClusterRole that may {right}"),
        Some(_) => "try again, or see whether kubectl works".into(),
        None => "check that the cluster is up, or pick another with --kubeconfig or --context".into(),
    };
    format!("cannot {doing}: {error}; {remedy}")
}

pub async fn node(client: &Client, name: &str) -> Result<NodeSnapshot, String> {
    cluster::get_node(client, name).await.map_err(|error| match error.code() {
        Some(404) => format!("there is no node \"{name}\": `kubectl get nodes` lists them"),
        _ => explain(&error, &format!("read node {name}"), "get nodes"),
    })
}

pub async fn nodes(client: &Client) -> Result<Vec<NodeSnapshot>, String> {
    cluster::list_nodes(client).await.map_err(|error| explain(&error, "list nodes", "list nodes"))
}

/// Reads them all before anything is written, so that a misspelt name changes nothing.
pub async fn named_nodes(client: &Client, names: &[String]) -> Result<Vec<NodeSnapshot>, String> {
    let mut nodes = Vec::<NodeSnapshot>::new();
    for name in names {
        if nodes.iter().all(|earlier| *earlier.name != **name) {
            nodes.push(node(client, name).await?);
        }
    }
    Ok(nodes)
}

pub async fn selected_nodes(client: &Client, selector: Option<&str>) -> Result<Vec<NodeSnapshot>, String> {
    cluster::list_selected_nodes(client, selector).await.map_err(|error| match error.code() {
        Some(400) => format!("the selector is not valid: {error}; write it as for kubectl, such as pool=a,zone!=b"),
        _ => explain(&error, "list nodes", "list nodes"),
    })
}

/// Sets or removes one annotation. The `writer` has a field manager of its own, since Flux removes what kubectl's wrote.
pub async fn annotate(writer: &Writer, node: NodeSnapshot, key: &str, value: Option<&str>) -> Result<(), String> {
    let doing = format!("annotate node {}", node.name);
    let edit = |node: &NodeSnapshot| (node.annotation(key) != value).then(|| node.with_annotation(key, value));
    let written = writer.apply_until_done(node, edit, |_, _| ()).await;
    written.map(drop).map_err(|error| explain(&error, &doing, "patch nodes"))
}

pub async fn compiled_policies(client: &Client) -> Result<Policies, String> {
    Ok(policies(client).await?.iter().map(|it| (it.name().to_owned(), Arc::new(compile_stored(it)))).collect())
}

pub async fn policies(client: &Client) -> Result<Vec<UncheckedPolicy>, String> {
    policies_as(client).await
}

pub async fn policies_as<T>(client: &Client) -> Result<Vec<T>, String>
where
    T: kube::Resource<DynamicType = ()> + serde::de::DeserializeOwned + Clone + std::fmt::Debug,
{
    cluster::list(&Api::all(client.clone())).await.map_err(|error| match error.code() {
        Some(404) => {
            "the cluster has no NodeConditionPolicy CRD: install nodepulse's chart, or run `nodepulse crd --apply`"
                .into()
        }
        _ => explain(&error, "list policies", "list nodeconditionpolicies.nodepulse.io"),
    })
}

pub fn cannot_list_repairs(error: &CallError) -> String {
    explain(error, "list repairs", "list noderepairs.nodepulse.io")
}

pub fn no_such_policy(name: &str, policies: &Policies) -> String {
    let remedy = if policies.is_empty() {
        "the cluster has none".into()
    } else {
        suggest(name, policies.keys().map(String::as_str))
    };
    format!("there is no policy \"{name}\": {remedy}")
}

/// The flags of the controller that has led last. `None` if its Lease cannot be read, or does not show them.
pub async fn controller_limits(client: &Client) -> Option<Limits> {
    let by_name = ListParams::default().fields(&format!("metadata.name={CONTROLLER}"));
    let leases = call(Api::<Lease>::all(client.clone()).list(&by_name)).await.ok()?.items;
    let latest = leases.into_iter().max_by_key(|lease| lease.spec.as_ref().and_then(|spec| spec.renew_time.clone()))?;
    Limits::from_annotations(&latest.metadata.annotations?)
}

/// Parses a node's name. It also takes `node/NAME`, as `kubectl get -o name` prints it.
pub fn node_name(text: &str) -> Result<String, String> {
    crate::runtime::object_name(text.strip_prefix("node/").unwrap_or(text))
}
