//! Finds the Pods on this node that match a selector, and asks each of them at the same time.

use std::time::Instant;

use futures::future::{BoxFuture, join_all};
use tokio::sync::watch;

use super::calls::too_many_targets;
use crate::api::MAX_TARGETS;
use crate::api::probe::pod::PodProbe;
use crate::policy::selector;
use crate::probe::error::ProbeError;
use crate::probe::host::pods::{PodSnapshot, Pods};
use crate::probe::observation::{Observation, Target};
use crate::probe::run::RunContext;

/// The agent watches Pods for as long as any probe holds one.
pub type PodSubscription = Option<watch::Receiver<Pods>>;

/// The matching Pods, in the order of their namespaces and names.
pub async fn matching(
    settings: &PodProbe,
    run: &RunContext,
    subscription: &mut PodSubscription,
) -> Result<Vec<PodSnapshot>, ProbeError> {
    let mut pods = subscription.get_or_insert_with(|| run.host.pods.subscribe()).clone();
    // Running into the probe's timeout would be a Fail, which says that the Pods are at fault.
    let _ = tokio::time::timeout_at(run.early_deadline(), pods.wait_for(|pods| !matches!(pods, Pods::Awaited))).await;
    let matches = |pod: &&PodSnapshot| {
        let label = |key: &str| pod.labels.get(key).map(String::as_str);
        settings.namespace.as_ref().is_none_or(|namespace| *namespace == pod.namespace)
            && settings.host_network.is_none_or(|wanted| wanted == pod.is_on_host_network)
            && settings.selector.as_ref().is_none_or(|labels| selector::matches(labels, label))
    };
    let mut found: Vec<_> = match &*pods.borrow() {
        Pods::Known(pods) => pods.values().filter(matches).cloned().collect(),
        Pods::NoCluster => {
            return Err(ProbeError::CannotObserve(
                "there are no Pods to look at: this probe needs the agent and a cluster".into(),
            ));
        }
        Pods::Awaited | Pods::Unwatched => {
            return Err(ProbeError::CannotObserve(
                "cannot watch this node's Pods: let the agent list and watch Pods (chart value \
                 agent.watchPods=true); its log has the cause"
                    .into(),
            ));
        }
    };
    found.sort_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
    Ok(found)
}

/// A running Pod as a target.
pub struct PodTarget {
    /// `namespace/name`.
    pub name: String,
    pub host: String,
}

pub fn running(pods: Vec<PodSnapshot>) -> Result<Vec<PodTarget>, ProbeError> {
    let target = |pod: PodSnapshot| {
        Some(PodTarget { name: format!("{}/{}", pod.namespace, pod.name), host: pod.address?.to_string() })
    };
    let targets: Vec<_> = pods.into_iter().filter_map(target).collect();
    if targets.len() > MAX_TARGETS { Err(ProbeError::CannotObserve(too_many_targets())) } else { Ok(targets) }
}

/// Awaits what is observed of each Pod, by its name, until `deadline`.
pub async fn observe_all(
    observations: Vec<(&str, BoxFuture<'_, Result<Observation, ProbeError>>)>,
    deadline: tokio::time::Instant,
    run: &RunContext,
) -> Vec<Target> {
    let started = Instant::now();
    // After a long wait for the list of Pods, a timeout is not their fault.
    let had_time = deadline.saturating_duration_since(started.into()) >= run.probe.timeout() / 2;
    let observe = observations.into_iter().map(|(name, observation)| async move {
        let result = match tokio::time::timeout_at(deadline, observation).await {
            Ok(result) => result.and_then(|mut observation: Observation| {
                observation.complete(Some(name), started.elapsed());
                run.memory.add(observation.memory_bytes()).map(|()| observation)
            }),
            Err(_) if had_time => Err(ProbeError::timed_out(run.probe.timeout())),
            Err(_) => Err(ProbeError::CannotObserve("not reached in time: raise timeoutSeconds".into())),
        };
        Target { name: name.to_owned(), result, is_unlisted: false }
    });
    join_all(observe).await
}
