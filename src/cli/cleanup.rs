//! `nodepulse cleanup`: removes everything that nodepulse keeps on Nodes, in policies' status and in its Lease, and
//! ends its repairs.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::{StreamExt, stream};
use k8s_openapi::api::coordination::v1::Lease;
use kube::api::{DeleteParams, ListParams, Patch, PatchParams};
use kube::{Api, Client};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::output;
use crate::action::presence;
use crate::api::annotations::{ACK, KEEP_CORDON};
use crate::api::{Phase, PolicyStatus, Repair, UncheckedPolicy};
use crate::cluster::{Location, PAGE_SIZE, RepairApi, TrimmedPod, call, list, list_nodes, unless_missing};
use crate::condition::orphans::without_orphans;
use crate::condition::ownership::Owners;
use crate::kube_api::LiveApi;
use crate::node::Writer;
use crate::policy::Policies;
use crate::policy::hold::hold_drain;
use crate::repair::controller::tasks::run_task;
use crate::repair::{StepReport, object_deletions, uninstalled};
use crate::snapshot::{
    ACTIONS_ANNOTATION, CONDITIONS_ANNOTATION, CONTROLLER, Effect, HOLD_ANNOTATION, NodeSnapshot, PEERS_ANNOTATION,
    RECORD_IS_NEWER, REPAIR_ANNOTATION, RUN_ANNOTATION, SILENCES_ANNOTATION, Stored,
};
use crate::text::{MESSAGE_LIMIT, one_line};
use crate::time::seconds;
use crate::{action, runtime};

const CONCURRENCY: usize = 8;
const POLL: Duration = Duration::from_millis(500);
/// The label selector of the chart's agents and controllers.
const OUR_PODS: &str = "app.kubernetes.io/name=nodepulse,app.kubernetes.io/component in (agent,controller)";
/// The label selector of the Pods of the chart's Job that runs this command.
const CLEANUP_PODS: &str = "app.kubernetes.io/name=nodepulse,app.kubernetes.io/component=cleanup";
/// The annotations that record no taint, cordon or condition, so that nothing has to be undone when they are removed.
const PLAIN_ANNOTATIONS: [&str; 4] = [REPAIR_ANNOTATION, PEERS_ANNOTATION, SILENCES_ANNOTATION, ACK];

#[derive(Debug, clap::Args)]
pub struct CleanupOptions {
    /// Where nodepulse's Pods and Lease were [default: the Pod's own, or the context's]
    #[arg(long, short, value_name = "NS", value_parser = runtime::object_name)]
    namespace: Option<String>,
    /// How long to wait for the chart's Pods to go
    #[arg(long, value_name = "S", default_value_t = 60)]
    wait_seconds: u32,
    /// Print what would be removed, and remove nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    location: Location,
}

/// The next edit that removes something of nodepulse's from `node`: actions first, then conditions. `None` once it is
/// clean.
fn next_cleanup_edit(node: &NodeSnapshot) -> Option<NodeSnapshot> {
    let without = |key| node.annotation(key).map(|_| node.with_annotation(key, None));
    // Someone may still be at work on a held node, so its cordon stays, and becomes theirs to remove.
    let has_cordon = hold_drain(node).is_some_and(|applied| applied.effects.contains(&Effect::Cordon));
    let keeps_cordon =
        |node: NodeSnapshot| if has_cordon { node.with_annotation(KEEP_CORDON, Some("true")) } else { node };
    without(HOLD_ANNOTATION)
        .map(keeps_cordon)
        .or_else(|| without(RUN_ANNOTATION))
        .or_else(|| action::release_all(node))
        .or_else(|| without_orphans(&Policies::new(), &Owners::new(), node))
        .or_else(|| PLAIN_ANNOTATIONS.into_iter().find_map(without))
}

pub async fn run(options: CleanupOptions) -> Result<(), String> {
    let client = options.location.connect().await?;
    let namespace = options.namespace.unwrap_or_else(|| client.default_namespace().to_owned());
    if !options.dry_run {
        wait_for_pods(&client, &namespace, seconds(options.wait_seconds)).await?;
    }
    let nodes: Vec<NodeSnapshot> = list_nodes(&client).await.map_err(|error| format!("cannot list Nodes: {error}"))?;
    let policies: Vec<UncheckedPolicy> = unless_missing(list(&Api::all(client.clone())).await)
        .map_err(|error| format!("cannot list policies: {error}"))?
        .unwrap_or_default();

    let cleaner = &Cleaner { client, dry_run: options.dry_run };
    let mut report = CleanupReport { dry_run: options.dry_run, removed: 0, failures: Vec::new() };
    // Repairs end first, so that no step can follow once a node has been uncordoned.
    match RepairApi::new(cleaner.client.clone(), CONTROLLER).list().await {
        Ok(repairs) => {
            for repair in repairs {
                report.add(&format!("noderepair/{}", repair.name), cleaner.repair(repair).await)?;
            }
        }
        Err(error) => report.add("noderepairs", Err(error.into()))?,
    }
    let clean = |node: NodeSnapshot| async move { (format!("node/{}", node.name), cleaner.node(node).await) };
    let mut outcomes = stream::iter(nodes).map(clean).buffered(CONCURRENCY);
    while let Some((node, outcome)) = outcomes.next().await {
        report.add(&node, outcome)?;
    }
    let unobserved = PolicyStatus::unobserved();
    for policy in policies.iter().filter(|policy| policy.status.is_object() && policy.status != unobserved) {
        let name = policy.name();
        report.add(&format!("ncp/{name}"), cleaner.status(name).await)?;
    }
    report.add(&format!("namespace/{namespace}"), cleaner.lease(&namespace).await)?;
    report.add(&format!("namespace/{namespace}"), cleaner.stuck_attempts(&namespace).await)?;
    report.finish()
}

/// Waits until nodepulse's Pods are gone, since a running agent would put its conditions back.
async fn wait_for_pods(client: &Client, namespace: &str, timeout: Duration) -> Result<(), String> {
    let (api, ours) =
        (Api::<TrimmedPod>::namespaced(client.clone(), namespace), ListParams::default().labels(OUR_PODS));
    let deadline = Instant::now() + timeout;
    loop {
        let pods =
            call(api.list(&ours)).await.map_err(|error| format!("cannot list the Pods in {namespace}: {error}"))?.items;
        if pods.is_empty() || Instant::now() >= deadline {
            // A Pod that is still terminating is ignored: on a dead node it never ends, and its credentials were
            // deleted with the Helm release.
            return pods.into_iter().map(|object| object.metadata).find(|pod| pod.deletion_timestamp.is_none()).map_or(
                Ok(()),
                |pod| {
                    Err(format!(
                        "the Pod \"{}\" still runs in {namespace}: uninstall nodepulse first",
                        pod.name.unwrap_or_default()
                    ))
                },
            );
        }
        // Listing a large fleet's Pods is slow, so wait longer the more there are.
        sleep(POLL * (1 + u32::try_from(pods.len()).unwrap_or(0) / PAGE_SIZE)).await;
    }
}

/// What was removed from an object, if anything.
type Removed = Result<Option<String>, Box<dyn std::error::Error>>;

struct Cleaner {
    client: Client,
    dry_run: bool,
}

impl Cleaner {
    async fn node(&self, node: NodeSnapshot) -> Removed {
        let writer = Writer::new(self.client.clone(), CONTROLLER).dry_run(self.dry_run);
        let mut removed = Vec::new();
        if node.is_held() && node.cordoned_by.is_some() {
            output::warning(&format!(
                "node {} is on hold, and stays cordoned: uncordon it when the work is done",
                node.name
            ));
        }
        let applied = writer
            .apply_until_done(node, next_cleanup_edit, |before, after| removed.extend(removed_items(before, after)));
        // A Node that was deleted meanwhile is clean.
        let node = unless_missing(applied.await)?.unwrap_or_default();
        let unknown = match node.action_annotation {
            Stored::Unreadable => {
                "its annotation nodepulse.io/actions is damaged: remove any taint, cordon or label of nodepulse's by hand, and then the annotation"
            }
            Stored::Newer => RECORD_IS_NEWER,
            Stored::Absent | Stored::Valid(_) => "",
        };
        if !unknown.is_empty() {
            return Err(unknown.into());
        }
        Ok((!removed.is_empty()).then(|| one_line(&removed.join(", "), MESSAGE_LIMIT)))
    }

    /// Ends a repair that is active, and deletes what it has made for remediators. The NodeRepair stays as history.
    async fn repair(&self, repair: Repair) -> Removed {
        let (was_active, deletions) = (repair.status.is_active(), object_deletions(&repair));
        if !was_active && deletions.is_empty() {
            return Ok(None);
        }
        if repair.status.phase == Phase::Running
            && !repair.spec.finally.is_empty()
            && !repair.status.attempts.is_empty()
        {
            output::warning(&format!(
                "the finally steps of repair {} will not run: do their work by hand",
                repair.name
            ));
        }
        if !self.dry_run {
            let api = RepairApi::new(self.client.clone(), CONTROLLER);
            let mut ended =
                api.set_status(&Repair { status: uninstalled(&repair, chrono::Utc::now()), ..repair }).await?;
            for task in &deletions {
                if let StepReport::Unfinished(cause) =
                    run_task(&LiveApi::new(self.client.clone(), CONTROLLER), None, task).await
                {
                    return Err(cause.into());
                }
            }
            ended.status.attempts.iter_mut().for_each(|attempt| attempt.has_object = false);
            // One that a person had deleted went with its finalizer.
            unless_missing(api.set_status(&ended).await)?;
        }
        Ok(Some(if was_active { "its hold on the node" } else { "its remediation" }.into()))
    }

    /// Removes a policy's status, which would otherwise say Healthy for ever with no controller to update it.
    async fn status(&self, policy: &str) -> Removed {
        if !self.dry_run {
            let api = Api::<UncheckedPolicy>::all(self.client.clone());
            let params = PatchParams { field_manager: Some(CONTROLLER.into()), ..PatchParams::default() };
            unless_missing(call(api.patch_status(policy, &params, &Patch::Merge(json!({"status": null})))).await)?;
        }
        Ok(Some("the status".into()))
    }

    async fn lease(&self, namespace: &str) -> Removed {
        let leases = Api::<Lease>::namespaced(self.client.clone(), namespace);
        let lease = unless_missing(if self.dry_run {
            call(leases.get(CONTROLLER)).await.map(drop)
        } else {
            call(leases.delete(CONTROLLER, &DeleteParams::default())).await.map(drop)
        })?;
        Ok(lease.map(|()| format!("the Lease {CONTROLLER}")))
    }

    /// Removes the Job's earlier Pods that were evicted from a dead node. They would stay Terminating, and from
    /// Kubernetes 1.31 on, a Job with such a Pod never completes.
    async fn stuck_attempts(&self, namespace: &str) -> Removed {
        let api = Api::<TrimmedPod>::namespaced(self.client.clone(), namespace);
        let pods = call(api.list(&ListParams::default().labels(CLEANUP_PODS))).await?.items;
        let terminating = pods.into_iter().map(|pod| pod.metadata).filter(|pod| pod.deletion_timestamp.is_some());
        let names: Vec<_> = terminating.filter_map(|pod| pod.name).collect();
        for name in names.iter().filter(|_| !self.dry_run) {
            unless_missing(call(api.delete(name, &DeleteParams::default().grace_period(0))).await)?;
        }
        Ok((!names.is_empty()).then(|| format!("the stuck Pods {}", names.join(", "))))
    }
}

/// Names what an edit removed from a Node.
fn removed_items(before: &NodeSnapshot, after: &NodeSnapshot) -> Vec<String> {
    let gone = before.conditions.iter().filter(|condition| after.condition(&condition.type_).is_none());
    let undone =
        before.action_record().owned_effects().filter(|effect| presence(effect, before) != presence(effect, after));
    let records = [
        (before.condition_annotation != after.condition_annotation).then_some(CONDITIONS_ANNOTATION),
        (before.action_annotation != after.action_annotation).then_some(ACTIONS_ANNOTATION),
    ];
    let others = PLAIN_ANNOTATIONS.into_iter().chain([HOLD_ANNOTATION, RUN_ANNOTATION]);
    let records =
        records.into_iter().flatten().chain(others.filter(|key| before.annotation(key) != after.annotation(key)));
    let names = gone.map(|condition| &*condition.type_).chain(records).map(str::to_owned);
    undone.collect::<BTreeSet<_>>().into_iter().map(ToString::to_string).chain(names).collect()
}

struct CleanupReport {
    dry_run: bool,
    removed: usize,
    failures: Vec<String>,
}

impl CleanupReport {
    fn add(&mut self, object: &str, outcome: Removed) -> Result<(), String> {
        match outcome {
            Ok(None) => {}
            Ok(Some(what)) => {
                self.removed += 1;
                output::print(&format!(
                    "{object}: {} {what}\n",
                    if self.dry_run { "would remove" } else { "removed" }
                ))?;
            }
            Err(error) => self.failures.push(format!("{object}: {error}")),
        }
        Ok(())
    }

    fn finish(self) -> Result<(), String> {
        match (self.failures.is_empty(), self.removed) {
            (false, _) => {
                Err(format!("{}\nthese are not clean: mend the cause and run this again", self.failures.join("\n")))
            }
            (true, 0) => output::print("nothing to remove\n"),
            (true, _) => Ok(()),
        }
    }
}
