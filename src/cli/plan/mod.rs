//! `nodepulse plan`: reads the cluster, and shows what the policies in some files would do to it. It writes nothing.

mod applied;
mod text;

use std::collections::{BTreeMap, BTreeSet};
use std::process::ExitCode;
use std::sync::Arc;

use chrono::Utc;
use kube::Client;

use self::applied::{AppliedPolicy, StoredPolicy, apply};
use super::history::RepairHistory;
use super::input::{self, Diagnostics, FilenameOptions};
use super::output::{self, TextOrJson};
use super::remote;
use crate::action::Limits;
use crate::api::{Amount, UncheckedPolicy};
use crate::cluster::{CallError, Location};
use crate::policy::{Policies, compile_stored};
use crate::preview::{ClusterCopy, ForecastKind, Plan, PolicyChange, plan};
use crate::text::one_line;

#[derive(Debug, clap::Args)]
pub struct PlanOptions {
    #[command(flatten)]
    files: FilenameOptions,
    /// The form of the output
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: TextOrJson,
    /// Plan as if the controller had this flag [default: the controller's own]
    #[arg(long, value_name = "X")]
    max_disrupted_nodes: Option<Amount>,
    #[command(flatten)]
    location: Location,
}

pub async fn run(options: PlanOptions) -> Result<ExitCode, String> {
    let mut diagnostics = Diagnostics::default();
    let filed = input::filed_policies(&options.files, &mut diagnostics);
    if let Err(errors) = diagnostics.report() {
        output::error(&errors);
        return Ok(ExitCode::from(output::BAD_INPUT));
    }
    let client = options.location.connect().await?;
    let stored: Vec<StoredPolicy> = remote::policies_as(&client).await?;
    let compiled = |object: &UncheckedPolicy| (object.name().to_owned(), Arc::new(compile_stored(object)));
    let policies: Policies = stored.iter().map(|stored| compiled(&stored.unchecked())).collect();
    let (mut planned, mut changes, mut warnings) = (policies.clone(), BTreeMap::new(), Vec::new());
    for filed in &filed {
        let name = &filed.policy.name;
        let stored = stored.iter().find(|stored| stored.metadata.name.as_ref() == Some(name));
        let AppliedPolicy { object, change, kept } = apply(&filed.object.value, stored);
        warnings.extend(kept.iter().map(|field| {
            let field = one_line(field, 200);
            format!("policy \"{name}\" keeps {field}, which no apply has set: to change it, name it in the file")
        }));
        planned.extend([compiled(&object)]);
        changes.insert(name.clone(), change);
    }
    let nodes = remote::nodes(&client).await?;
    let of_controller = remote::controller_limits(&client).await;
    let mut limits = of_controller.unwrap_or(Limits::DEFAULT);
    limits.max_disrupted = options.max_disrupted_nodes.unwrap_or(limits.max_disrupted);

    let copy = ClusterCopy { policies: &policies, nodes: &nodes, repairs: &[], limits, now: Utc::now() };
    let plan = plan_with_history(&client, copy, &planned, &changes).await;
    let mut plan = plan.map_err(|error| remote::cannot_list_repairs(&error))?;
    if of_controller.is_none() && options.max_disrupted_nodes.is_none() && !plan.actions.is_empty() {
        plan.unknowns.push(format!(
            "the controller's --max-disrupted-nodes, since its Lease cannot be read: {} is assumed, so pass yours",
            String::from(limits.max_disrupted)
        ));
    }
    plan.warnings.extend(warnings);
    plan.warnings.iter().for_each(|warning| output::warning(warning));
    // Reading the files has printed theirs already.
    plan.warnings.extend(diagnostics.warnings.iter().map(ToString::to_string));
    output::print(&match options.output {
        TextOrJson::Json => output::json(&plan)?,
        TextOrJson::Text => text::of(&plan),
    })?;
    Ok(ExitCode::SUCCESS)
}

/// A node's own history matters only if an action would otherwise start on it. If that history holds it back and so gives
/// its turn to other nodes, all of it is read.
async fn plan_with_history(
    client: &Client,
    copy: ClusterCopy<'_>,
    planned: &Policies,
    changes: &BTreeMap<String, PolicyChange>,
) -> Result<Plan, CallError> {
    // A cluster that uses no repairs needs no right to them.
    if copy.policies.values().chain(planned.values()).all(|policy| !policy.has_repairs()) {
        return Ok(plan(copy, planned, changes));
    }
    let (mut history, mut is_first) = (RepairHistory::read(client, copy.now).await?, true);
    loop {
        let plan = plan(ClusterCopy { repairs: history.repairs(), ..copy }, planned, changes);
        let starts = plan.actions.iter().filter(|it| it.would == ForecastKind::Start);
        let starts = starts.filter(|it| planned.get(&it.policy).is_some_and(|policy| policy.has_repairs()));
        let names: BTreeSet<_> = starts.map(|it| it.node.as_str()).collect();
        let unread = copy.nodes.iter().filter(|node| names.contains(&*node.name) && !history.has_node(&node.uid));
        let uids: Vec<_> = unread.map(|node| node.uid.clone()).collect();
        if uids.is_empty() {
            return Ok(plan);
        } else if std::mem::take(&mut is_first) {
            history.add_nodes(uids).await?;
        } else {
            history.add_all().await?;
        }
    }
}
