//! Runs one probe, whatever its kind, within its timeout.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use futures::future::{BoxFuture, OptionFuture};
use serde::Serialize;
use serde_json::json;

use super::error::ProbeError;
use super::host::Host;
use super::host::command::CommandRunner;
use super::kinds::{
    cloud_notice, dns, exec, file, filesystem, grpc, http_get, log, metric, node, peers, pod, process, sysfs, system,
    systemd, tcp_socket,
};
use super::memory::{MemoryClaim, MemoryPool, PolicyMemory, RunMemory};
use super::net::endpoint;
use super::observation::{Findings, Observation, Target};
use super::run::{Baseline, RunContext};
use super::targets::pods::{self, PodSubscription};
use crate::api::ProbeKind;
use crate::api::probe::file::FileProbe;
use crate::api::probe::filesystem::FilesystemProbe;
use crate::api::probe::pod::PodProbe;
use crate::policy::Probe;

/// One probe, ready to run again and again.
pub struct Prober {
    run: RunContext,
    state: KindState,
    /// For a probe of many Pods, the state of each, by its name.
    pod_states: BTreeMap<String, KindState>,
}

/// What some kinds keep from one run to the next.
#[derive(Default)]
struct KindState {
    runner: CommandRunner,
    metric: metric::MetricHistory,
    sysfs: sysfs::SysfsHistory,
    processes: process::BlockedThreads,
    metadata: cloud_notice::MetadataSession,
    pod_subscription: PodSubscription,
    restarts: systemd::Restarts,
    peers: peers::PeersState,
}

impl Prober {
    pub fn new(host: Arc<Host>, probe: Arc<Probe>) -> Self {
        let lock_key = format!("{} {}", probe.spec.name, json!(probe.spec.kind));
        Self { run: RunContext::new(host, probe, lock_key), state: KindState::default(), pod_states: BTreeMap::new() }
    }

    /// Runs the probe, within the memory that it shares with the agent's other runs.
    pub async fn observe(&mut self, memory: RunMemory) -> Findings {
        self.run.memory = memory;
        let targets = OptionFuture::from(self.observe_many()).await;
        let findings = match targets {
            Some(Ok(targets)) => Findings::Many(targets),
            Some(Err(error)) => Findings::Single(Err(error)),
            None => Findings::Single(self.observe_single().await),
        };
        self.run.baseline = Baseline::Previous;
        findings
    }

    /// Runs the probe for the first and last time, with the memory that it could have in an agent.
    pub async fn observe_once(mut self) -> Findings {
        let claim = MemoryClaim::new(PolicyMemory::new(MemoryPool::default()));
        self.run.baseline = Baseline::Nothing;
        self.observe(RunMemory::within(&claim)).await
    }

    /// Call it if the last run's result is thrown away, so that the next run still sees a counter's increase.
    pub fn discard_run(&mut self) {
        self.run.baseline = Baseline::Earlier;
    }

    /// A kind's future is dropped at the timeout, so it must never block: see [`RunContext::blocking`].
    async fn observe_single(&mut self) -> Result<Observation, ProbeError> {
        let (run, started) = (&self.run, Instant::now());
        let (kind, timeout) = (&run.probe.spec.kind, run.probe.timeout());
        let finished = tokio::time::timeout(timeout, observe_kind(kind, run, &mut self.state)).await;
        let mut observation = finished.map_err(|_| ProbeError::timed_out(timeout))??;
        let target = match kind {
            ProbeKind::File(FileProbe { path, .. }) | ProbeKind::Filesystem(FilesystemProbe { path, .. }) => {
                path.clone()
            }
            // It may have had to find its socket, and so names its target itself.
            ProbeKind::Grpc(_) => None,
            _ => kind.endpoint().and_then(|endpoint| endpoint::name(endpoint, run).ok()),
        };
        observation.complete(target.as_deref(), started.elapsed());
        Ok(observation)
    }

    /// `None` if the probe has a single target. Each of these futures keeps to the timeout by itself.
    fn observe_many(&mut self) -> Option<BoxFuture<'_, Result<Vec<Target>, ProbeError>>> {
        let Self { run, state, pod_states } = self;
        Some(match &run.probe.spec.kind {
            ProbeKind::File(FileProbe { glob: Some(glob), exclude, .. }) => {
                Box::pin(file::observe_all(glob, exclude, run))
            }
            ProbeKind::Filesystem(FilesystemProbe { mounts: Some(mounts), write_test, .. }) => {
                Box::pin(filesystem::observe_all(mounts, *write_test, run))
            }
            ProbeKind::Sysfs(settings) => Box::pin(sysfs::observe_all(settings, run, &mut state.sysfs)),
            kind => {
                Box::pin(observe_pods(kind.endpoint()?.pods.as_ref()?, run, &mut state.pod_subscription, pod_states))
            }
        })
    }
}

async fn observe_pods(
    selector: &PodProbe,
    run: &RunContext,
    subscription: &mut PodSubscription,
    states: &mut BTreeMap<String, KindState>,
) -> Result<Vec<Target>, ProbeError> {
    let deadline = tokio::time::Instant::now() + run.probe.timeout();
    let targets = pods::running(pods::matching(selector, run, subscription).await?)?;
    let kinds: BTreeMap<_, _> = targets.iter().map(|pod| (&pod.name, run.probe.spec.kind.at_host(&pod.host))).collect();
    *states = kinds.keys().map(|name| (String::clone(name), states.remove(*name).unwrap_or_default())).collect();
    let each = kinds.iter().zip(states.values_mut());
    let observations = each.map(|((name, kind), state)| (name.as_str(), observe_kind(kind, run, state))).collect();
    Ok(pods::observe_all(observations, deadline, run).await)
}

fn observe_kind<'a>(
    kind: &'a ProbeKind,
    run: &'a RunContext,
    state: &'a mut KindState,
) -> BoxFuture<'a, Result<Observation, ProbeError>> {
    let fails = |error| Box::pin(std::future::ready(Err(error)));
    match kind {
        ProbeKind::Unreadable(cause) => fails(ProbeError::CannotObserve(cause.clone())),
        ProbeKind::CloudNotice(settings) => boxed(cloud_notice::observe(settings, run, &mut state.metadata)),
        ProbeKind::Dns(settings) => boxed(dns::observe(settings, run)),
        ProbeKind::Exec(settings) => Box::pin(exec::observe(settings, run, &state.runner, exec::CommandPurpose::Check)),
        ProbeKind::File(settings) => Box::pin(file::observe(settings, run)),
        ProbeKind::Filesystem(settings) => Box::pin(filesystem::observe(settings, run)),
        ProbeKind::Grpc(settings) => Box::pin(grpc::observe(settings, run)),
        ProbeKind::HttpGet(settings) => Box::pin(http_get::observe(settings, run)),
        ProbeKind::Log(settings) => boxed(log::observe(settings, run)),
        ProbeKind::Metric(settings) => Box::pin(metric::observe(settings, run, &mut state.metric)),
        ProbeKind::Node(_) => boxed(node::observe(run)),
        ProbeKind::Peers(settings) => boxed(peers::observe(settings, run, &mut state.peers)),
        ProbeKind::Pod(settings) => boxed(pod::observe(settings, run, &mut state.pod_subscription)),
        ProbeKind::Process(settings) => boxed(process::observe(settings, run, &mut state.processes)),
        ProbeKind::Sysfs(_) => fails(ProbeError::internal("a sysfs probe has many targets")),
        ProbeKind::System(_) => boxed(system::observe(run)),
        ProbeKind::Systemd(settings) => boxed(systemd::observe(settings, run, &mut state.restarts)),
        ProbeKind::TcpSocket(settings) => boxed(tcp_socket::observe(settings, run)),
    }
}

/// Each kind's future is boxed by itself, so that a small probe does not take the memory of the largest kind.
fn boxed<'a, T: Serialize>(
    observe: impl Future<Output = Result<Observation<T>, ProbeError>> + Send + 'a,
) -> BoxFuture<'a, Result<Observation, ProbeError>> {
    Box::pin(async move { observe.await?.into_json() })
}
