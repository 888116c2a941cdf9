//! `nodepulse repairs`: lists the stored repairs, or counts them by node, reason or action.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use chrono::{TimeDelta, Utc};
use serde::Serialize;
use serde_json::json;

use super::output::{self, TextOrJson};
use super::{remote, values};
use crate::api::{Phase, Repair};
use crate::cluster::{Location, RepairApi};
use crate::snapshot::CONTROLLER;
use crate::text::{MESSAGE_LIMIT, one_line, some_of};
use crate::time::rfc3339;

#[derive(Debug, clap::Args)]
pub struct RepairsOptions {
    /// How far to look back
    #[arg(long, value_name = "DURATION", default_value = "30d", value_parser = |text: &str| values::duration_up_to(text, 3650))]
    since: TimeDelta,
    /// Count them instead, with the most faults first
    #[arg(long, value_name = "KEY")]
    by: Option<RepairGrouping>,
    /// Show only this node's, each with its attempts and where their output is
    #[arg(long, value_name = "NAME", value_parser = remote::node_name)]
    node: Option<String>,
    /// The form of the output
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: TextOrJson,
    #[command(flatten)]
    location: Location,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
enum RepairGrouping {
    Node,
    /// The condition that started a repair, with its reason
    Reason,
    Action,
}

/// One row of `--by`.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct RepairGroup {
    key: String,
    /// How many of its repairs were for a fault, and how many were planned.
    faults: u32,
    planned: u32,
    /// How many of either kind have failed.
    failed: u32,
    last: String,
    nodes: BTreeSet<String>,
    /// Those of the faults.
    reasons: BTreeSet<String>,
}

pub async fn run(options: RepairsOptions) -> Result<(), String> {
    let listed = RepairApi::new(options.location.connect().await?, CONTROLLER).list().await;
    let mut repairs = listed.map_err(|error| remote::cannot_list_repairs(&error))?;
    let since = Utc::now() - options.since;
    repairs.retain(|repair| {
        (repair.created >= since || repair.status.is_active())
            && options.node.as_ref().is_none_or(|name| *name == repair.spec.node_name)
    });
    repairs.sort_by(|a, b| (a.created, a.order()).cmp(&(b.created, b.order())));
    output::print(&match (options.output, options.by) {
        (TextOrJson::Json, Some(by)) => output::json(&json!({"groups": groups(&repairs, by)}))?,
        (TextOrJson::Json, None) => {
            let whole = |repair: &Repair| {
                let stored = repair.to_json();
                json!({"name": repair.name, "created": repair.created, "spec": stored["spec"], "status": stored["status"]})
            };
            output::json(&json!({"repairs": repairs.iter().map(whole).collect::<Vec<_>>()}))?
        }
        (TextOrJson::Text, _) if repairs.is_empty() => {
            output::note(&format!("no repair has started since {}", rfc3339(since)));
            String::new()
        }
        (TextOrJson::Text, Some(by)) => group_table(&groups(&repairs, by), by),
        (TextOrJson::Text, None) if options.node.is_some() => super::status::repair_stories(&repairs),
        (TextOrJson::Text, None) => history_table(&repairs),
    })
}

/// "GPUFault(Xid79)" for each condition that started it, or else what did.
fn reasons(repair: &Repair) -> Vec<String> {
    match repair.spec.trigger.as_slice() {
        _ if repair.is_startup_test() => vec!["NewNode".into()],
        [] => vec!["Requested".into()],
        trigger => trigger.iter().map(|it| one_line(&format!("{}({})", it.type_, it.reason), MESSAGE_LIMIT)).collect(),
    }
}

fn action(repair: &Repair) -> String {
    format!("{}/{}", repair.spec.policy_name, repair.spec.action_name)
}

/// `repairs` has the oldest first.
fn groups(repairs: &[Repair], by: RepairGrouping) -> Vec<RepairGroup> {
    let mut groups = BTreeMap::<String, RepairGroup>::new();
    for repair in repairs {
        let keys = match by {
            RepairGrouping::Node => vec![repair.spec.node_name.clone()],
            RepairGrouping::Reason => reasons(repair),
            RepairGrouping::Action => vec![action(repair)],
        };
        for key in keys {
            let group = groups.entry(key.clone()).or_insert_with(|| RepairGroup { key, ..RepairGroup::default() });
            *if repair.status.planned { &mut group.planned } else { &mut group.faults } += 1;
            group.failed += u32::from(repair.status.phase == Phase::Failed);
            group.last = rfc3339(repair.created);
            group.nodes.insert(repair.spec.node_name.clone());
            group.reasons.extend(reasons(repair).into_iter().filter(|_| !repair.status.planned));
        }
    }
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.sort_by_key(|group| Reverse((group.faults, group.failed)));
    groups
}

fn group_table(groups: &[RepairGroup], by: RepairGrouping) -> String {
    let (key, rest) = match by {
        RepairGrouping::Node => ("NODE", "REASONS"),
        RepairGrouping::Reason => ("REASON", "NODES"),
        RepairGrouping::Action => ("ACTION", "NODES"),
    };
    let row = |group: &RepairGroup| {
        let rest = Vec::from_iter(if by == RepairGrouping::Node { &group.reasons } else { &group.nodes });
        let counts = [group.faults, group.planned, group.failed].map(|count| count.to_string());
        [group.key.clone()].into_iter().chain(counts).chain([group.last.clone(), some_of(&rest)]).collect()
    };
    output::table(&[key, "FAULTS", "PLANNED", "FAILED", "LAST", rest], groups.iter().map(row))
}

fn history_table(repairs: &[Repair]) -> String {
    let row = |repair: &Repair| {
        let Repair { name, created, spec, status, .. } = repair;
        let outcome = format!("{}/{:?}", status.phase.as_str(), status.reason);
        vec![
            rfc3339(*created),
            spec.node_name.clone(),
            action(repair),
            outcome,
            name.clone(),
            reasons(repair).join(","),
        ]
    };
    output::table(&["STARTED", "NODE", "ACTION", "OUTCOME", "NAME", "REASON"], repairs.iter().map(row))
}
