//! `nodepulse release`: removes the hold annotation from Nodes that are fit to take work again.

use std::time::Duration;

use kube::Client;
use tokio::time::{Instant, sleep};

use super::{output, remote};
use crate::cluster::Location;
use crate::node::Writer;
use crate::policy::hold::hold_drain;
use crate::snapshot::{AppliedAction, HOLD_ANNOTATION, NodeSnapshot};
use crate::status::return_to_service::objections_to_release;
use crate::text::{MESSAGE_LIMIT, one_line};

const FIELD_MANAGER: &str = "nodepulse-hold";
/// Longer than a change of leader takes.
const WAIT_FOR_THE_CONTROLLER: Duration = Duration::from_secs(30);

#[derive(Debug, clap::Args)]
pub struct ReleaseOptions {
    /// The nodes
    #[arg(value_name = "NODE", required = true, value_parser = remote::node_name)]
    names: Vec<String>,
    /// Release them even if they are not Ready, or have a problem
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    location: Location,
}

pub async fn run(options: ReleaseOptions) -> Result<(), String> {
    let client = options.location.connect().await?;
    let (nodes, policies) =
        (remote::named_nodes(&client, &options.names).await?, remote::compiled_policies(&client).await?);
    let (writer, mut refusals, mut released) = (Writer::new(client.clone(), FIELD_MANAGER), Vec::new(), Vec::new());
    for node in nodes {
        let (name, objections) = (node.name.clone(), objections_to_release(&policies, &node));
        if !node.is_held() {
            output::note(&format!("node {name} is not on hold"));
        } else if objections.is_empty() || options.force {
            remote::annotate(&writer, node, HOLD_ANNOTATION, None).await?;
            released.push(name);
        } else {
            refusals
                .extend(objections.iter().map(|it| format!("node {name} stays held: {}", one_line(it, MESSAGE_LIMIT))));
        }
    }
    let deadline = Instant::now() + WAIT_FOR_THE_CONTROLLER;
    for name in released {
        let note = what_keeps_it(&await_uncordon(&client, &name, deadline).await?);
        output::print(&format!("node/{name} released{}\n", note.map(|it| format!(", but {it}")).unwrap_or_default()))?;
    }
    if refusals.is_empty() {
        return Ok(());
    }
    refusals.push("mend that or wait, clear a latched condition with `nodepulse ack`, or pass --force".into());
    Err(refusals.join("\n"))
}

async fn await_uncordon(client: &Client, name: &str, deadline: Instant) -> Result<NodeSnapshot, String> {
    loop {
        let node = remote::node(client, name).await?;
        if hold_drain(&node).is_none() || Instant::now() >= deadline {
            return Ok(node);
        }
        sleep(Duration::from_millis(200)).await;
    }
}

/// Why the node takes no work yet.
fn what_keeps_it(node: &NodeSnapshot) -> Option<String> {
    let disrupts = |(.., applied): &(&str, &str, &AppliedAction)| applied.disrupts();
    match node.action_record().applied.iter().find(disrupts) {
        _ if hold_drain(node).is_some() => Some("no controller has uncordoned it yet: check that one leads".into()),
        Some((policy, action, _)) => {
            let cause =
                format!("the action {policy}/{action} keeps it: `nodepulse status --node {}` says why", node.name);
            Some(one_line(&cause, MESSAGE_LIMIT))
        }
        None => node.cordoned_by.map(|_| format!("its cordon is someone else's: `kubectl uncordon {}`", node.name)),
    }
}
