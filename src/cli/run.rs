//! `nodepulse run`: leaves a request for one repair on Nodes. The controller starts each when its budgets allow.

use chrono::{SecondsFormat, SubsecRound, TimeDelta, Utc};

use super::values::duration;
use super::{output, remote};
use crate::api::{ActionSpec, Mode, RepairRequest};
use crate::cluster::Location;
use crate::node::Writer;
use crate::policy::scope::{is_exempt, targets};
use crate::policy::{Policies, Policy};
use crate::snapshot::{AppliedAction, Author, NodeSnapshot, RUN_ANNOTATION, RecordFormat, RunRecord};
use crate::text::suggest;
use crate::time::rfc3339;

const FIELD_MANAGER: &str = "nodepulse-run";

#[derive(Debug, clap::Args)]
pub struct RunOptions {
    /// An action that has a repair
    #[arg(value_name = "POLICY/ACTION")]
    action: String,
    /// The nodes
    #[arg(value_name = "NODE", required_unless_present = "selector", value_parser = remote::node_name)]
    names: Vec<String>,
    /// Instead of names: the action's nodes that have these labels, as for kubectl
    #[arg(short = 'l', long, value_name = "SELECTOR", conflicts_with = "names", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    selector: Option<String>,
    /// Do not wait for a maintenance window
    #[arg(long)]
    now: bool,
    /// Drop the request on nodes where it has not begun by then [default: 1d, or 14d if it waits for a window]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    within: Option<TimeDelta>,
    /// Withdraw the request from the nodes on which no step has begun
    #[arg(long, conflicts_with_all = ["now", "within"])]
    cancel: bool,
    #[command(flatten)]
    location: Location,
}

pub async fn run(options: RunOptions) -> Result<(), String> {
    let client = options.location.connect().await?;
    let policies = remote::compiled_policies(&client).await?;
    let (policy, action) = find_action(&policies, &options.action)?;
    let mut nodes = remote::named_nodes(&client, &options.names).await?;
    if let Some(selector) = &options.selector {
        nodes = remote::selected_nodes(&client, Some(selector)).await?;
        nodes.retain(|node| targets(policy, action, node));
        nodes.first().ok_or_else(|| format!("{} selects no node with the labels {selector}", options.action))?;
    }
    let writer = Writer::new(client, FIELD_MANAGER);
    if options.cancel {
        return withdraw(&writer, nodes, policy, action).await;
    }
    let refusals: Vec<_> = nodes.iter().filter_map(|node| refusal(policy, action, node)).collect();
    if !refusals.is_empty() {
        return Err(refusals.join("\n") + "\nnothing was requested");
    }
    let time = Utc::now().to_rfc3339_opts(SecondsFormat::Micros, true);
    let request = RepairRequest { time, ignore_windows: options.now };
    let until =
        Utc::now().trunc_subsecs(0) + options.within.unwrap_or(RunRecord::default_lifetime(action, options.now));
    for node in nodes {
        let name = node.name.clone();
        // A second request would run the repair again after the one that has started for the first.
        if node.run_record().is_some() && has_active_repair(&node, policy, action) {
            output::print(&format!("node/{name} is being repaired already\n"))?;
            continue;
        }
        let (policy, action, request) = (policy.name.clone(), action.name.clone(), request.clone());
        let run = RunRecord { node_uid: node.uid.clone(), policy, action, request, until };
        remote::annotate(&writer, node, RUN_ANNOTATION, run.into_text().as_deref()).await?;
        output::print(&format!("node/{name} {} requested\n", options.action))?;
    }
    output::note(&format!("where it has not begun by {}, it is dropped: --within sets that time", rfc3339(until)));
    if policy.paused {
        output::warning(&format!("policy {} is paused, and starts nothing meanwhile", policy.name));
    } else if !options.now && !policy.is_in_window(action, Utc::now()) {
        output::note("no maintenance window is open, so the repairs wait for the next: --now skips that");
    }
    output::note(
        "`kubectl get noderepairs --watch` follows them, and `nodepulse status --node NAME` says why one waits",
    );
    Ok(())
}

fn find_action<'a>(policies: &'a Policies, text: &str) -> Result<(&'a Policy, &'a ActionSpec), String> {
    let repairing = || {
        let all = policies.values().flat_map(|policy| policy.actions.iter().map(move |action| (&**policy, action)));
        all.filter(|(_, action)| action.repair.is_some())
    };
    let full_name = |(policy, action): &(&Policy, &ActionSpec)| format!("{}/{}", policy.name, action.name);
    let names: Vec<_> = repairing().map(|found| full_name(&found)).collect();
    let named_policy = text.split('/').next().and_then(|name| policies.get(name));
    match repairing().find(|found| full_name(found) == text) {
        _ if let Some(policy) = named_policy.filter(|policy| !policy.can_act()) => {
            Err(format!("policy {0} is invalid: `kubectl get ncp {0} -o wide` gives the cause", policy.name))
        }
        Some(found) => Ok(found),
        None if names.is_empty() => Err("no policy has an action with a repair: apply one first".into()),
        None => {
            Err(format!("\"{text}\" is no action with a repair: {}", suggest(text, names.iter().map(String::as_str))))
        }
    }
}

/// A request that could not start now must not lie in wait, and reboot the node when nobody expects it any more.
fn refusal(policy: &Policy, action: &ActionSpec, node: &NodeSnapshot) -> Option<String> {
    let other = node.run_record().filter(|run| run.policy != policy.name || run.action != action.name);
    let cause = match other {
        _ if policy.mode == Mode::Observe => format!("policy {} has mode Observe: set it to Enforce", policy.name),
        _ if !targets(policy, action, node) => "the action does not select it: check the nodeSelectors".into(),
        _ if node.is_held() => "it is on hold: release it first".into(),
        _ if is_exempt(node, &policy.name) => "it is exempt: remove the annotation nodepulse.io/exempt first".into(),
        _ if node.cordoned_by == Some(Author::Other) => "someone has cordoned it: uncordon it first".into(),
        Some(run) => format!("it has a request for {}/{}: wait for that, or --cancel it", run.policy, run.action),
        None => return None,
    };
    Some(format!("node {}: {cause}", node.name))
}

fn has_active_repair(node: &NodeSnapshot, policy: &Policy, action: &ActionSpec) -> bool {
    node.action_record().applied.get(&policy.name, &action.name).is_some_and(AppliedAction::is_repairing)
}

async fn withdraw(
    writer: &Writer,
    nodes: Vec<NodeSnapshot>,
    policy: &Policy,
    action: &ActionSpec,
) -> Result<(), String> {
    for node in nodes {
        let request = node.request_for(&policy.name, &action.name);
        let outcome = match request {
            None => "has no such request",
            Some(_) if has_active_repair(&node, policy, action) => {
                "is being repaired: delete its NodeRepair to stop that"
            }
            Some(_) => "request withdrawn",
        };
        let line = format!("node/{} {outcome}\n", node.name);
        if request.is_some() {
            remote::annotate(writer, node, RUN_ANNOTATION, None).await?;
        }
        output::print(&line)?;
    }
    Ok(())
}
