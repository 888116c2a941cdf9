//! `nodepulse ack`: sets the ack annotation on Nodes, which clears their latched log probes, lets actions that wait
//! for a manual release end, and releases failed repairs.

use chrono::{SecondsFormat, Utc};
use kube::Client;
use serde_json::json;

use super::{output, remote};
use crate::api::Phase;
use crate::api::annotations::ACK;
use crate::cluster::{Location, RepairApi, get_node, unless_missing};
use crate::node::Writer;
use crate::snapshot::NodeSnapshot;
use crate::text::Text;

const FIELD_MANAGER: &str = "nodepulse-ack";

#[derive(Debug, clap::Args)]
pub struct AckOptions {
    /// The nodes whose problems have been dealt with, or the names of their failed repairs
    #[arg(value_name = "NODE", required = true, value_parser = node_or_repair)]
    names: Vec<String>,
    #[command(flatten)]
    location: Location,
}

enum AckTarget {
    Node(Box<NodeSnapshot>),
    Repair(String),
}

/// It also takes the forms that `kubectl get -o name` prints.
fn node_or_repair(text: &str) -> Result<String, String> {
    remote::node_name(
        ["noderepair.nodepulse.io/", "noderepair/"].iter().find_map(|kind| text.strip_prefix(kind)).unwrap_or(text),
    )
}

pub async fn run(options: AckOptions) -> Result<(), String> {
    let client = options.location.connect().await?;
    let api = RepairApi::new(client.clone(), FIELD_MANAGER);
    // Read everything before writing anything, so that a misspelt name changes nothing.
    let (mut nodes, mut repairs) = (Vec::new(), Vec::new());
    for name in &options.names {
        match find(&client, &api, name).await? {
            AckTarget::Node(node) => nodes.push(*node),
            AckTarget::Repair(name) => repairs.push(name),
        }
    }
    let writer = Writer::new(client, FIELD_MANAGER);
    let value = Utc::now().to_rfc3339_opts(SecondsFormat::Micros, true);
    for node in nodes {
        let name = Text::clone(&node.name);
        remote::annotate(&writer, node, ACK, Some(&value)).await?;
        output::print(&format!("node/{name} acknowledged\n"))?;
    }
    for name in repairs {
        let failed =
            |error| remote::explain(&error, &format!("annotate repair {name}"), "patch noderepairs.nodepulse.io");
        api.patch(&name, &json!({"metadata": {"annotations": {ACK: value}}})).await.map_err(failed)?;
        output::print(&format!("noderepair/{name} acknowledged\n"))?;
    }
    Ok(())
}

/// What to annotate for a name: the Node of that name or of that repair, or else the repair itself if its Node is gone.
async fn find(client: &Client, api: &RepairApi, name: &str) -> Result<AckTarget, String> {
    let unreadable = |error| remote::explain(&error, &format!("read node {name}"), "get nodes");
    if let Some(node) = unless_missing(get_node(client, name).await).map_err(unreadable)? {
        return Ok(AckTarget::Node(Box::new(node)));
    }
    // Whoever may not read repairs has most likely misspelt a node's name.
    let Ok(Some(repair)) = api.get(name).await else {
        return Err(format!(
            "there is no node \"{name}\": `kubectl get nodes` lists them, and `kubectl get noderepairs` the repairs"
        ));
    };
    let waits = repair.status.waits_for_ack || (repair.is_startup_test() && repair.status.phase == Phase::Failed);
    if !waits && repair.status.failed_finally().is_none() {
        let (phase, hint) = (repair.status.phase, format!("; `kubectl delete noderepair {name}` cancels it"));
        let hint = if phase == Phase::Running { hint.as_str() } else { "" };
        return Err(format!("repair {name} is {}, and does not wait for an acknowledgement{hint}", phase.as_str()));
    }
    let node: Option<NodeSnapshot> =
        unless_missing(get_node(client, &repair.spec.node_name).await).map_err(unreadable)?;
    Ok(node
        .filter(|node| node.uid == repair.spec.node_uid)
        .map_or(AckTarget::Repair(repair.name), |node| AckTarget::Node(Box::new(node))))
}
