//! The controller's calls for repairs: their watch, their writes, and the tasks of their steps.

use std::time::Duration;

use futures::future::{BoxFuture, OptionFuture};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use kube::api::ListParams;
use kube::{Api, Client};
use tokio::time::Instant;

use super::pod_calls::prune;
use super::runner::{RepairCall, RepairWrite};
use super::step_pod::StepPodSettings;
use super::tasks::run_task;
use super::watch::RepairWatch;
use crate::api::{Phase, Repair, StoredRepair};
use crate::cluster::{CallError, RepairApi, WatchStep, call};
use crate::kube_api::LiveApi;
use crate::repair::{StepReport, StepTask};
use crate::snapshot::CONTROLLER;
use crate::telemetry::metrics::{METRICS, labels};

/// How often the Pods of steps are listed, to delete those that have been kept for long enough.
const PRUNE_EVERY: Duration = Duration::from_secs(3600);

#[expect(clippy::large_enum_variant, reason = "one at a time, and handed on at once")]
pub enum RepairInput {
    Watched(WatchStep<StoredRepair>),
    Written(Box<RepairWrite>, Result<Option<Repair>, CallError>),
    TaskEnded(Box<StepTask>, StepReport),
}

pub struct RepairCalls {
    client: Client,
    dry_run: bool,
    /// `None` if `pod` steps are off.
    pods: Option<StepPodSettings>,
    prune_at: Instant,
    /// `None` until repairs are used.
    watch: Option<RepairWatch>,
    /// Whether the cluster has repairs from earlier, which may have to be ended although no policy has any now.
    has_earlier: Option<BoxFuture<'static, bool>>,
    calls: FuturesUnordered<BoxFuture<'static, RepairInput>>,
}

impl RepairCalls {
    pub fn new(client: Client, pods: Option<StepPodSettings>, dry_run: bool) -> Self {
        Self {
            client,
            dry_run,
            pods,
            prune_at: Instant::now(),
            watch: None,
            has_earlier: None,
            calls: FuturesUnordered::new(),
        }
    }

    pub fn start_watch(&mut self) {
        self.watch.get_or_insert_with(|| RepairWatch::new(self.client.clone()));
    }

    /// Lists again. Without a watch, it asks once whether there are any repairs, and takes an error for no.
    pub fn relist(&mut self) {
        let Some(watch) = &mut self.watch else {
            let api = Api::<StoredRepair>::all(self.client.clone());
            let any = async move {
                call(api.list(&ListParams::default().limit(1))).await.is_ok_and(|list| !list.items.is_empty())
            };
            return self.has_earlier = Some(any.boxed());
        };
        watch.relist();
    }

    /// Makes sure of having seen every earlier write: by a write to the repair `marker`, or else by a list.
    pub fn catch_up(&mut self, marker: Option<String>) {
        match (&mut self.watch, marker) {
            (Some(watch), Some(marker)) if !self.dry_run => watch.catch_up(marker),
            _ => self.relist(),
        }
    }

    pub fn is_current(&self) -> bool {
        self.watch.as_ref().is_some_and(RepairWatch::is_current)
    }

    pub fn watch_failure(&self) -> Option<&str> {
        self.watch.as_ref()?.failure()
    }

    pub fn start(&mut self, call: RepairCall) {
        match call {
            RepairCall::Write(write) => self.write(write),
            RepairCall::Task(task) => self.run_task(task),
        }
    }

    fn write(&mut self, write: Box<RepairWrite>) {
        let (api, dry_run) = (RepairApi::new(self.client.clone(), CONTROLLER), self.dry_run);
        self.calls.push(Box::pin(async move {
            let result = match &*write {
                // No agent could take up its steps, so a dry run does not go on as if it had written.
                _ if dry_run => Err(CallError::NotSent("a dry run writes no NodeRepair".into())),
                RepairWrite::Create(repair) => api.create(repair).await.map(Some),
                RepairWrite::Update { after, .. } => api.set_status(after).await.map(Some),
                RepairWrite::Delete(repair) => api.delete(repair).await.map(|()| None),
            };
            report(&write, &result);
            RepairInput::Written(write, result)
        }));
    }

    fn run_task(&mut self, task: Box<StepTask>) {
        let (api, pods) = (LiveApi::new(self.client.clone(), CONTROLLER), self.pods.clone());
        if !self.dry_run {
            self.calls.push(Box::pin(async move {
                let report = run_task(&api, pods.as_ref(), &task).await;
                RepairInput::TaskEnded(task, report)
            }));
        }
    }

    /// Starts to delete the old Pods of steps, if that is due. A cluster that has never had a repair has none.
    pub fn prune_pods(&mut self) {
        if let Some(pods) = self.pods.as_ref().filter(|_| !self.dry_run && self.watch.is_some())
            && self.prune_at <= Instant::now()
        {
            self.prune_at = Instant::now() + PRUNE_EVERY;
            tokio::spawn(prune(self.client.clone(), pods.namespace.clone()));
        }
    }

    /// Drops the calls in flight.
    pub fn abandon(&mut self) {
        self.calls.clear();
        self.watch.iter_mut().for_each(RepairWatch::abandon);
    }

    /// Waits for the calls in flight.
    pub async fn settle(&mut self) {
        self.calls.by_ref().count().await;
    }

    /// Waits for the watch or a call, or for ever. Safe to cancel.
    pub async fn next(&mut self) -> RepairInput {
        loop {
            tokio::select! {
                Some(ended) = self.calls.next() => return ended,
                Some(step) = OptionFuture::from(self.watch.as_mut().map(RepairWatch::step)) => return RepairInput::Watched(step),
                Some(has_earlier) = OptionFuture::from(self.has_earlier.as_mut()) => {
                    self.has_earlier = None;
                    if has_earlier {
                        self.start_watch();
                    }
                }
                else => std::future::pending().await,
            }
        }
    }
}

/// Logs a write that failed, and counts the attempts and the repairs that a write has ended.
fn report(write: &RepairWrite, result: &Result<Option<Repair>, CallError>) {
    let Repair { name, spec, status, is_deleting, .. } = write.repair();
    let before = match (write, result) {
        (_, Err(error)) if !matches!(error.code(), Some(404 | 409)) => {
            return tracing::warn!(repair = name, cause = %error, "cannot write the NodeRepair, and will keep trying");
        }
        (RepairWrite::Create(_), Ok(_)) => None,
        (RepairWrite::Update { before, .. }, Ok(_)) => Some(before),
        _ => return,
    };
    let with = |key, value| labels([("policy", &spec.policy_name), ("action", &spec.action_name), (key, value)]);
    if let Some(new) = status.attempts.get(before.map_or(0, |before| before.attempts.len())) {
        METRICS.repair_attempts.get_or_create(&with("step", new.kind.as_str())).inc();
    }
    if status.phase != before.map_or(Phase::Running, |before| before.phase) {
        METRICS.repairs_ended.get_or_create(&with("phase", status.phase.as_str())).inc();
        // Nothing is left of such a repair for a gauge to go by.
        METRICS.failed_finally_of_deleted.inc_by((*is_deleting && status.failed_finally().is_some()).into());
    }
}
