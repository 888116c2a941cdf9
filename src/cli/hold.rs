//! `nodepulse hold`: sets the hold annotation on Nodes, and follows their drains until a person may work on them.

use std::collections::BTreeMap;
use std::time::Duration;

use chrono::{SubsecRound, TimeDelta, Utc};
use kube::Client;

use super::history::RepairHistory;
use super::values::{duration, reason};
use super::{output, remote};
use crate::action::{HeldState, Limits};
use crate::api::{Phase, Repair};
use crate::cluster::{Location, RepairApi};
use crate::node::Writer;
use crate::policy::hold::{HOLD_POLICY, hold_drain};
use crate::preview::{ClusterCopy, held_actions};
use crate::snapshot::{DrainState, HOLD_ANNOTATION, HoldRecord, NodeSnapshot, RecordFormat, RepairLinkState};
use crate::text::{MESSAGE_LIMIT, one_line};

const FIELD_MANAGER: &str = "nodepulse-hold";
const POLL: Duration = Duration::from_secs(1);
/// Asking why a drain has not started reads the whole cluster, so it is done only on one in so many looks.
const LOOKS_PER_EXPLANATION: u64 = 30;

#[derive(Debug, clap::Args)]
pub struct HoldOptions {
    /// The nodes
    #[arg(value_name = "NODE", required = true, value_parser = remote::node_name)]
    names: Vec<String>,
    /// Why, for whoever looks next
    #[arg(long, value_name = "TEXT", value_parser = reason)]
    reason: String,
    /// How long the work should take, such as 2h. After that the node stays held, and an alert fires
    #[arg(long = "for", value_name = "DURATION", value_parser = duration)]
    duration: Option<TimeDelta>,
    /// Also evict Pods with emptyDir volumes, whose data is lost
    #[arg(long)]
    delete_emptydir_data: bool,
    /// Also evict Pods that no controller will replace
    #[arg(long)]
    evict_unmanaged: bool,
    /// Wait until the nodes are drained, and show the progress
    #[arg(long, value_name = "BOOL", default_value_t = true, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    wait: bool,
    #[command(flatten)]
    location: Location,
}

/// How the hold of one node stands. Each text is a line for a person.
enum HoldProgress {
    AwaitsItsTurn,
    UnderWay(String),
    Drained,
    Stuck(String),
}

pub async fn run(options: HoldOptions) -> Result<(), String> {
    let client = options.location.connect().await?;
    let (writer, now) = (Writer::new(client.clone(), FIELD_MANAGER), Utc::now().trunc_subsecs(0));
    for node in remote::named_nodes(&client, &options.names).await? {
        let (name, earlier) = (node.name.clone(), node.hold());
        let hold = HoldRecord {
            reason: one_line(&options.reason, 256),
            since: earlier.as_ref().and_then(|earlier| earlier.since).or(Some(now)),
            until: options.duration.map(|duration| now + duration),
            delete_empty_dir_data: options.delete_emptydir_data,
            evict_unmanaged: options.evict_unmanaged,
        };
        if let Some(earlier) = earlier.filter(|earlier| earlier.reason != hold.reason) {
            output::warning(&format!("node {name} was on hold already, and one release ends both: {}", earlier.reason));
        }
        if let Some(run) = node.run_record() {
            output::warning(&format!("node {name} loses its request for {}/{}", run.policy, run.action));
        }
        remote::annotate(&writer, node, HOLD_ANNOTATION, hold.into_text().as_deref()).await?;
        output::print(&format!("node/{name} held\n"))?;
    }
    if options.wait { await_drains(&client, options.names).await } else { Ok(()) }
}

async fn await_drains(client: &Client, names: Vec<String>) -> Result<(), String> {
    // By node: the line that was printed last.
    let mut pending: BTreeMap<_, _> = names.into_iter().map(|name| (name, String::new())).collect();
    let (mut failures, mut looks) = (Vec::new(), 0);
    while !pending.is_empty() {
        tokio::time::sleep(POLL).await;
        looks += 1;
        let mut explanations = None;
        for (name, shown) in std::mem::take(&mut pending) {
            let line = match progress(client, &remote::node(client, &name).await?).await {
                HoldProgress::Drained => {
                    output::print(&format!("node/{name} drained: give it back with `nodepulse release {name}`\n"))?;
                    continue;
                }
                HoldProgress::Stuck(cause) => {
                    failures.push(format!("node {name} is not drained: {cause}"));
                    continue;
                }
                HoldProgress::UnderWay(line) => line,
                HoldProgress::AwaitsItsTurn if looks % LOOKS_PER_EXPLANATION == 3 => {
                    if explanations.is_none() {
                        explanations = Some(why_drains_wait(client).await.unwrap_or_default());
                    }
                    let known = explanations.as_mut().and_then(|found| found.remove(name.as_str()));
                    known.unwrap_or("waits for the controller: check that one leads".into())
                }
                HoldProgress::AwaitsItsTurn => shown.clone(),
            };
            if line != shown {
                output::print(&format!("node/{name} {}\n", one_line(&line, MESSAGE_LIMIT)))?;
            }
            pending.insert(name, line);
        }
    }
    if failures.is_empty() { Ok(()) } else { Err(failures.join("\n")) }
}

async fn progress(client: &Client, node: &NodeSnapshot) -> HoldProgress {
    let drain = match hold_drain(node) {
        _ if !node.is_held() => return HoldProgress::Stuck("someone has released it".into()),
        None => return HoldProgress::AwaitsItsTurn,
        Some(applied) if !applied.drains() || node.cordoned_by.is_none() => {
            return HoldProgress::Stuck("someone has uncordoned it; release it with --force, and hold it again".into());
        }
        Some(applied) => applied.drain.clone().unwrap_or_default(),
    };
    let message = drain.message.replace("set drain.deleteEmptyDirData", "hold it again with --delete-emptydir-data");
    let message = message.replace("set drain.evictUnmanaged", "hold it again with --evict-unmanaged");
    match drain.state {
        DrainState::Draining if message.is_empty() => HoldProgress::UnderWay("draining".into()),
        DrainState::Draining => HoldProgress::UnderWay(format!("draining: {message}")),
        DrainState::TimedOut => HoldProgress::UnderWay(format!("still draining, past its timeout: {message}")),
        DrainState::Drained => busy_repair(client, node).await.map_or(HoldProgress::Drained, HoldProgress::UnderWay),
    }
}

/// A repair that the hold has cancelled may still have a command, a reboot or its `finally` steps under way.
async fn busy_repair(client: &Client, node: &NodeSnapshot) -> Option<String> {
    let answer = node.repair_record().and_then(|record| record.answer).filter(|answer| answer.result.is_none());
    if let Some(answer) = answer.filter(|answer| node.is_ready() && node.boot_id.as_ref() == Some(&answer.boot_id)) {
        return Some(format!("waits for the end of a step that had begun: {}", answer.kind.as_str()));
    }
    for link in node.action_record().applied.values().filter_map(|applied| applied.repair.as_ref()) {
        let api = RepairApi::new(client.clone(), FIELD_MANAGER);
        let is_busy = |Repair { status, .. }| {
            status.phase == Phase::Running || status.attempts.iter().any(|it| it.result.is_none() || it.has_live_pod())
        };
        let may_run = async || api.get(&link.name).await.map_or(true, |repair| repair.is_some_and(is_busy));
        if link.rebooting || (link.state == RepairLinkState::Active && may_run().await) {
            return Some(format!("waits for the end of the repair {}, or of its reboot", link.name));
        }
    }
    None
}

/// By node: the budget check that its drain waits for. `None` for whoever may not read the whole cluster.
async fn why_drains_wait(client: &Client) -> Option<BTreeMap<String, String>> {
    let (policies, nodes) = (remote::compiled_policies(client).await.ok()?, remote::nodes(client).await.ok()?);
    let history = RepairHistory::read(client, Utc::now()).await.ok()?;
    let limits = remote::controller_limits(client).await.unwrap_or(Limits::DEFAULT);
    let held = held_actions(ClusterCopy {
        policies: &policies,
        nodes: &nodes,
        repairs: history.repairs(),
        limits,
        now: Utc::now(),
    });
    let lines = held.into_iter().filter(|held| held.policy == HOLD_POLICY).filter_map(|held| match held.state {
        HeldState::Withheld(reason) => Some((held.node.to_string(), format!("waits to be drained, since {reason}"))),
        HeldState::Waiting | HeldState::DrainHeld(_) => None,
    });
    Some(lines.collect())
}
