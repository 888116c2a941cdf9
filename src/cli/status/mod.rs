//! `nodepulse status`: prints the conditions and actions of each node, once or as they change. `report` builds a node's
//! report, and `text` formats it.

mod report;
mod surroundings;
mod text;

use std::collections::BTreeMap;

use chrono::Utc;
use kube::Client;
use serde::Serialize;

use super::{output, remote};
use crate::api::Repair;
use crate::cluster::{Change, Location, NodeAs, PolicyCache, Watch, watch_policies};
use crate::policy::Policies;
use crate::runtime;
use crate::snapshot::NodeSnapshot;
use crate::text::{Text, some_of};
use report::NodeReport;
use surroundings::Surroundings;
use text::Printer;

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
    /// Go on, and print each node again when it changes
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
    let lines: Vec<_> = repairs.iter().flat_map(|it| text::repair_details(&report::repair(it))).collect();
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
    let mut status_output = StatusOutput { options: &options, printer: Printer::new(), shown: BTreeMap::new() };
    let reports = status_output.changed_reports(&client, &policies, &nodes).await;
    match &options.policy {
        _ if !reports.is_empty() => {}
        _ if nodes.is_empty() && options.selector.is_some() => output::note("no node has these labels"),
        _ if options.unhealthy => {
            output::note("no node is unhealthy, unknown, not Ready, or tainted or cordoned by nodepulse")
        }
        Some(policy) => output::note(&format!("policy {policy} selects no node")),
        None => {}
    }
    status_output.print(&reports)?;
    if options.watch { watch_and_print(client, cache, status_output).await } else { Ok(()) }
}

/// For `--watch`: prints each node again when its report changes, until interrupted.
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
    while !output::is_closed() {
        // The nodes whose reports may have changed. `None` stands for every node.
        let changed = tokio::select! {
            () = shutdown.requested() => break,
            change = policy_watch.next() => if cache.apply(&change).is_some() { None } else { Some(Vec::new()) },
            change = node_watch.next() => match change {
                Change::Listed(all) => {
                    nodes = all.into_iter().map(|NodeAs { node, .. }| (Text::clone(&node.name), node)).collect();
                    status_output.report_deleted(|name| !nodes.contains_key(name));
                    None
                }
                Change::Applied(NodeAs { node, .. }) => {
                    nodes.insert(Text::clone(&node.name), node.clone());
                    Some(vec![node])
                }
                Change::Deleted(NodeAs { node, .. }) => {
                    nodes.remove(&node.name);
                    status_output.report_deleted(|name| *name == node.name);
                    Some(Vec::new())
                }
                Change::Failed | Change::Resumed => Some(Vec::new()),
            },
        };
        if let Some(cause) =
            node_watch.failure().or(policy_watch.failure()).filter(|cause| warned.as_deref() != Some(*cause))
        {
            output::warning(&format!("cannot watch, and will keep trying: {cause}"));
            warned = Some(cause.to_owned());
        }
        let reports = match (cache.get(), &changed) {
            (Some(policies), Some(changed)) => status_output.changed_reports(&client, policies, changed).await,
            (Some(policies), None) => status_output.changed_reports(&client, policies, nodes.values()).await,
            (None, _) => Vec::new(),
        };
        if !reports.is_empty() {
            warned = None;
            status_output.print(&reports)?;
        }
    }
    Ok(())
}

/// Prints reports in the chosen format, and under `--watch` remembers them so that only changes are printed.
struct StatusOutput<'a> {
    options: &'a StatusOptions,
    printer: Printer,
    /// What was last printed of each node.
    shown: BTreeMap<Text, NodeReport>,
}

impl StatusOutput<'_> {
    /// The reports of those `nodes` that have not been printed yet, or have changed since.
    async fn changed_reports<'n>(
        &mut self,
        client: &Client,
        policies: &Policies,
        nodes: impl IntoIterator<Item = &'n NodeSnapshot>,
    ) -> Vec<NodeReport> {
        let (options, now, mut changed) = (self.options, Utc::now(), Vec::new());
        let nodes: Vec<_> = nodes.into_iter().collect();
        // The tables do not show what holds an action back, and a watch of a fleet cannot list it at each change.
        let shows_brakes = matches!(options.output, StatusFormat::Json | StatusFormat::Yaml) && !options.watch;
        let surroundings = if !nodes.is_empty() && (options.node.is_some() || shows_brakes) {
            Surroundings::of(client, policies, &nodes, options.node.is_some()).await
        } else {
            Surroundings::default()
        };
        for node in nodes {
            let report = report::of(node, policies, &surroundings, options.policy.as_deref(), now);
            let is_wanted = !report.policies.is_empty() || options.policy.is_none() || options.node.is_some();
            let is_wanted = is_wanted && (!options.unhealthy || report.needs_attention());
            if self.shown.get(&node.name).map_or(is_wanted, |shown| !shown.differs_only_by_numbers(&report)) {
                self.shown.extend(options.watch.then(|| (Text::clone(&node.name), report.clone())));
                changed.push(report);
            }
        }
        changed
    }

    fn report_deleted(&mut self, is_gone: impl Fn(&Text) -> bool) {
        for (name, _) in self.shown.extract_if(.., |name, _| is_gone(name)) {
            let or_relabelled = if self.options.selector.is_some() { ", or no longer has the labels" } else { "" };
            output::note(&format!("node {name} was deleted{or_relabelled}"));
        }
    }

    fn print(&mut self, nodes: &[NodeReport]) -> Result<(), String> {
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
        output::print(&match self.options.output {
            StatusFormat::Json => output::json(&StatusReport { nodes })?,
            StatusFormat::Yaml if self.options.watch => {
                format!("---\n{}", output::yaml_unfolded(&StatusReport { nodes })?)
            }
            StatusFormat::Yaml => output::yaml_unfolded(&StatusReport { nodes })?,
            StatusFormat::Wide => self.printer.conditions(nodes),
            StatusFormat::Text if self.options.node.is_some() => {
                nodes.iter().map(|node| self.printer.node_details(node)).collect()
            }
            StatusFormat::Text => self.printer.nodes(nodes),
        })
    }
}
