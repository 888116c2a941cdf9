//! `nodepulse ack`.

use std::time::Duration;

use chrono::{SecondsFormat, Utc};
use k8s_openapi::api::core::v1::Node;

use super::{output, remote};
use crate::cluster::{CallError, Location};
use crate::node::{Error, Writer};

const ANNOTATION: &str = "nodepulse.io/ack";
/// The writer itself would wait out any outage.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Debug, clap::Args)]
pub struct Options {
    /// The nodes whose problems have been dealt with
    #[arg(value_name = "NODE", required = true, value_parser = remote::node_name)]
    nodes: Vec<String>,
    #[command(flatten)]
    location: Location,
}

pub async fn run(options: Options) -> Result<(), String> {
    let client = options.location.connect().await?;
    // All are read first, so that a misspelt name changes nothing.
    let mut nodes = Vec::new();
    for name in &options.nodes {
        nodes.push((name, remote::node::<Node>(&client, name).await?));
    }
    let writer = Writer::new(client, "nodepulse-ack");
    let value = Utc::now().to_rfc3339_opts(SecondsFormat::Micros, true);
    let edit = |node: &mut Node| {
        node.metadata.annotations.get_or_insert_default().insert(ANNOTATION.into(), value.clone());
    };
    for (name, node) in nodes {
        let failed = |error| remote::explain(&error, &format!("annotate node {name}"), "patch nodes");
        match tokio::time::timeout(PATIENCE, writer.edit_cached(&node, edit)).await {
            Ok(Ok(_)) => output::print(&format!("node/{name} acknowledged\n"))?,
            Ok(Err(Error::Refused { code, message, .. })) => return Err(failed(CallError::Answer { code, message })),
            Ok(Err(other)) => return Err(other.to_string()),
            Err(_) => return Err(failed(CallError::TimedOut)),
        }
    }
    Ok(())
}
