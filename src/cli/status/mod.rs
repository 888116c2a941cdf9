//! `nodepulse status`: prints how the nodes stand, once or as that changes.
//!
//! `context` reads what the Nodes alone do not tell, and `report` builds each node's report. `summary` sums those up,
//! with the `attention` that they need first. `text` formats them as tables, and `describe` the report of one node.

mod attention;
mod context;
mod describe;
mod report;
mod summary;
mod text;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use chrono::Utc;
use kube::Client;
use serde::Serialize;
use tokio::time::{Instant, sleep_until};

use super::{output, remote};
use crate::api::Repair;
use crate::cluster::{Change, Location, NodeAs, PolicyCache, Watch, watch_policies};
use crate::policy::Policies;
use crate::runtime;
use crate::snapshot::NodeSnapshot;
use crate::text::{Text, some_of};
use crate::time::Timestamp;
use context::{NodeFilter, ReportContext};
use report::NodeReport;
use summary::{FleetSummary, SummaryLine};
use text::Printer;

/// Under `--watch`, a look at the cluster is followed by a pause of so many times its length.
const PAUSE_FOR_A_LOOK: u32 = 5;
/// A repair can take a step, and a window can open, with no change to a Node or a policy.
const LOOK_AT_LEAST_EVERY: Duration = Duration::from_secs(5);

#[derive(Debug, clap::Args)]
pub struct StatusOptions {
    /// Show only this policy, and its nodes
    #[arg(value_name = "POLICY")]
    policy: Option<String>,
    /// Show one node in full detail
    #[arg(long, value_name = "NAME", value_parser = remote::node_name)]
    node: Option<String>,
    /// Show only the nodes with these labels, as for kubectl
    #[arg(short = 'l', long, value_name = "SELECTOR", conflicts_with = "node")]
    selector: Option<String>,
    /// Show only the nodes that are held or not Ready, that nodepulse has tainted or cordoned, or that have an unsilenced problem
    #[arg(long, conflicts_with = "node")]
    unhealthy: bool,
    /// The form of the output; wide has a row for each condition
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: StatusFormat,
    /// Go on, and print each node and each line of the summary again when it changes
    #[arg(short, long)]
    watch: bool,
    #[command(flatten)]
    location: Location,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
enum StatusFormat {
    Text,
    Wide,
    Json,
    Yaml,
}

/// The repairs of one node, as `--node` tells them.
pub fn repair_stories(repairs: &[Repair]) -> String {
    let lines: Vec<_> = repairs.iter().flat_map(|it| describe::repair_details(&report::repair(it))).collect();
    lines.join("\n").trim_start().to_owned() + "\n"
}

pub async fn run(options: StatusOptions) -> Result<(), String> {
    let client = options.location.connect().await?;
    let objects = remote::policies(&client).await?;
    let mut cache = PolicyCache::default();
    cache.apply(&Change::Listed(objects));
    let policies = cache.get().cloned().unwrap_or_default();
    match &options.policy {
        _ if policies.is_empty() && options.policy.is_none() => output::note("the cluster has no policies yet"),
        Some(name) if !policies.contains_key(name) => return Err(remote::no_such_policy(name, &policies)),
        _ => {}
    }
    let nodes: Vec<NodeSnapshot> = match &options.node {
        Some(name) => vec![remote::node(&client, name).await?],
        None => remote::selected_nodes(&client, options.selector.as_deref()).await?,
    };
    let mut status_output = StatusOutput {
        options: &options,
        printer: Printer::new(),
        shown: BTreeMap::new(),
        summary: None,
        failure: None,
    };
    let (summary, reports) = status_output.look(&client, &policies, &nodes).await;
    match &options.policy {
        _ if !reports.is_empty() => {}
        _ if nodes.is_empty() && options.selector.is_some() => output::note("no node has these labels"),
        _ if options.unhealthy => {
            output::note("no node is unhealthy, unknown, not Ready, or tainted or cordoned by nodepulse")
        }
        Some(policy) => output::note(&format!("policy {policy} selects no node")),
        None => {}
    }
    status_output.print(&summary, &reports)?;
    if options.watch { watch_and_print(client, cache, status_output).await } else { Ok(()) }
}

/// For `--watch`: prints what changes, until interrupted.
async fn watch_and_print(
    client: Client,
    mut cache: PolicyCache,
    mut status_output: StatusOutput<'_>,
) -> Result<(), String> {
    let fields = status_output.options.node.as_ref().map(|name| format!("metadata.name={name}"));
    let mut node_watch =
        Watch::<NodeAs<NodeSnapshot>>::new(client.clone(), fields).with_labels(status_output.options.selector.clone());
    let mut policy_watch = watch_policies(client.clone());
    let (mut nodes, mut warned, mut shutdown) = (BTreeMap::new(), None, runtime::Shutdown::listen()?);
    let (mut has_changed, mut pause_ends) = (false, Instant::now());
    while !output::is_closed() {
        let next_look = if has_changed { pause_ends } else { pause_ends + LOOK_AT_LEAST_EVERY };
        tokio::select! {
            () = shutdown.requested() => break,
            change = policy_watch.next() => has_changed |= cache.apply(&change).is_some(),
            change = node_watch.next() => has_changed |= follow(&mut nodes, change),
            () = sleep_until(next_look), if node_watch.is_current() && cache.get().is_some() => {
                let (began, policies) = (Instant::now(), cache.get().cloned().unwrap_or_default());
                status_output.report_deleted(|name| !nodes.contains_key(name));
                let nodes: Vec<_> = nodes.values().cloned().collect();
                let (summary, reports) = status_output.look(&client, &policies, &nodes).await;
                status_output.print(&summary, &reports)?;
                (has_changed, pause_ends) = (false, Instant::now() + began.elapsed() * PAUSE_FOR_A_LOOK);
            }
        }
        let failure = node_watch.failure().or(policy_watch.failure()).map(str::to_owned);
        if let Some(cause) = failure.as_ref().filter(|_| failure != warned) {
            output::warning(&format!("cannot watch, and will keep trying: {cause}"));
        }
        warned = failure;
    }
    Ok(())
}

/// Returns whether that was a change of the Nodes.
fn follow(nodes: &mut BTreeMap<Text, NodeSnapshot>, change: Change<NodeAs<NodeSnapshot>>) -> bool {
    let by_name = |NodeAs { node, .. }: NodeAs<NodeSnapshot>| (Text::clone(&node.name), node);
    match change {
        Change::Listed(all) => *nodes = all.into_iter().map(by_name).collect(),
        Change::Applied(node) => nodes.extend([by_name(node)]),
        Change::Deleted(NodeAs { node, .. }) => _ = nodes.remove(&node.name),
        Change::Failed | Change::Resumed => return false,
    }
    true
}

/// Prints reports in the chosen format, and under `--watch` remembers them so that only changes are printed.
struct StatusOutput<'a> {
    options: &'a StatusOptions,
    printer: Printer,
    /// What was last printed of each node.
    shown: BTreeMap<Text, NodeReport>,
    /// The last summary. `None` until something has been printed.
    summary: Option<Vec<SummaryLine>>,
    /// Why the last look could not read the repairs.
    failure: Option<String>,
}

impl StatusOptions {
    fn shown(&self) -> NodeFilter {
        match self {
            Self { node: Some(_), .. } => NodeFilter::OneNode,
            Self { selector: Some(_), .. } => NodeFilter::SomeNodes,
            _ => NodeFilter::AllNodes,
        }
    }

    fn includes(&self, policy: &str) -> bool {
        self.policy.as_deref().is_none_or(|only| only == policy)
    }
}

impl StatusOutput<'_> {
    /// The summary of `nodes`, and the reports of those that have not been printed yet, or have changed since.
    async fn look(
        &mut self,
        client: &Client,
        policies: &Policies,
        nodes: &[NodeSnapshot],
    ) -> (Vec<SummaryLine>, Vec<NodeReport>) {
        let (options, now) = (self.options, Utc::now());
        let mut context = ReportContext::of(client, policies, nodes, options.shown(), now).await;
        let report =
            |node| (node, report::of(node, policies, &context, options.policy.as_deref(), options.shown(), now));
        let mut reports: Vec<_> = nodes.iter().map(report).collect();
        reports.sort_by(|(a, _), (b, _)| alphanumeric_sort::compare_str(&*a.name, &*b.name));
        let is_selected =
            |report: &NodeReport| !report.policies.is_empty() || options.policy.is_none() || options.node.is_some();
        let selected = reports.iter().filter(|(_, it)| is_selected(it)).map(|(node, report)| (*node, report)).collect();
        let mut summary = self.summarize(selected, policies, &mut context, now).await;
        if let Some(cause) = &context.failure {
            if self.failure != context.failure {
                output::warning(cause);
            }
            // Without the repairs, a rollout would seem to be over.
            summary = self.summary.clone().unwrap_or(summary);
        }
        self.failure = context.failure;

        let mut changed = Vec::new();
        for (node, report) in reports {
            let is_wanted = is_selected(&report) && (!options.unhealthy || report.needs_attention());
            if self.shown.get(&node.name).map_or(is_wanted, |shown| !shown.differs_only_by_numbers(&report)) {
                self.shown.extend(options.watch.then(|| (Text::clone(&node.name), report.clone())));
                changed.push(report);
            }
        }
        (summary, changed)
    }

    async fn summarize(
        &self,
        nodes: Vec<(&NodeSnapshot, &NodeReport)>,
        policies: &Policies,
        context: &mut ReportContext,
        now: Timestamp,
    ) -> Vec<SummaryLine> {
        let (options, mut summary) = (self.options, FleetSummary::default());
        if options.output != StatusFormat::Text || nodes.is_empty() {
            return Vec::new();
        }
        for node in &nodes {
            summary.add_node(*node, policies, context, now);
        }
        let applies = |policy: &str| nodes.iter().any(|(_, report)| report.policies.iter().any(|it| it.name == policy));
        let is_all = options.shown() == NodeFilter::AllNodes;
        for policy in policies.values().filter(|it| options.includes(&it.name) && (is_all || applies(&it.name))) {
            summary.add_policy(policy, policies);
        }
        if let Some((history, start)) = context.history.as_mut().zip(summary.start_of_rollouts())
            && let Err(error) = history.add_ended_since(start).await
        {
            context.failure = Some(remote::cannot_list_repairs(&error));
        }
        let uids: BTreeSet<&str> = nodes.iter().map(|(node, _)| &*node.uid).collect();
        let is_shown = |repair: &&Repair| {
            options.includes(&repair.spec.policy_name) && (is_all || uids.contains(repair.spec.node_uid.as_str()))
        };
        let repairs: Vec<_> = context.repairs().iter().filter(is_shown).collect();
        for repair in repairs.iter().filter(|repair| repair.status.node_deletion_time.is_some()) {
            summary.add_repair_without_node(repair);
        }
        summary.lines(&repairs, now)
    }

    fn report_deleted(&mut self, is_gone: impl Fn(&Text) -> bool) {
        for (name, _) in self.shown.extract_if(.., |name, _| is_gone(name)) {
            let or_relabelled = if self.options.selector.is_some() { ", or no longer has the labels" } else { "" };
            output::note(&format!("node {name} was deleted{or_relabelled}"));
        }
    }

    fn print(&mut self, summary: &[SummaryLine], nodes: &[NodeReport]) -> Result<(), String> {
        #[derive(Serialize)]
        struct StatusReport<'a> {
            nodes: &'a [NodeReport],
        }
        let mut warned = BTreeMap::<_, Vec<_>>::new();
        for node in nodes {
            node.warnings.iter().for_each(|warning| warned.entry(warning).or_default().push(&node.name));
        }
        for (warning, names) in warned {
            output::warning(&format!("on {}, {warning}", some_of(&names)));
        }
        let earlier = self.summary.replace(summary.to_vec());
        output::print(&match self.options.output {
            StatusFormat::Text if self.options.node.is_some() => {
                let gap = if earlier.is_some() { "\n" } else { "" };
                let is_folded = self.options.policy.is_none();
                let one = |node| gap.to_owned() + &describe::of(node, summary, is_folded, &self.printer);
                nodes.iter().map(one).collect()
            }
            StatusFormat::Text => match earlier {
                Some(earlier) => self.printer.nodes(nodes) + &text::summary_changes(&earlier, summary, Utc::now()),
                None => text::summary(summary) + &self.printer.nodes(nodes),
            },
            _ if nodes.is_empty() && earlier.is_some() => String::new(),
            StatusFormat::Json => output::json(&StatusReport { nodes })?,
            StatusFormat::Yaml if self.options.watch => {
                format!("---\n{}", output::yaml_unfolded(&StatusReport { nodes })?)
            }
            StatusFormat::Yaml => output::yaml_unfolded(&StatusReport { nodes })?,
            StatusFormat::Wide => self.printer.conditions(nodes),
        })
    }
}
