//! Which of a node's Pods a drain evicts, by the rules of `kubectl drain`, and what it then reports.

use std::collections::BTreeMap;
use std::time::Duration;

use super::node::{AfterDrain, DrainOrder};
use crate::api::DrainSpec;
use crate::policy::selector;
use crate::snapshot::{DrainProgress, DrainState, NodeSnapshot};
use crate::text::{DETAIL_LIMIT, one_line, some_of};
use crate::time::Timestamp;

const MIRROR_ANNOTATION: &str = "kubernetes.io/config.mirror";
const SKIPPED_BY_DEFAULT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict=false";
const ROUND_PAUSE: Duration = Duration::from_secs(1);
/// A Pod that is blocked stays so for longer than one that is stopping.
const BLOCKED_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

#[derive(Clone, Debug, Default, PartialEq)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts")]
pub struct DrainPod {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    /// The kind of the object that manages it.
    pub controller: Option<String>,
    pub controller_uid: Option<String>,
    pub has_empty_dir: bool,
    /// How many of its volumes are of a kind that can be attached to a node.
    pub attachable_volumes: usize,
    pub finished: bool,
    /// `Some` once it is terminating.
    pub grace_ends: Option<Timestamp>,
    /// Whether it replaces a Pod that this drain has evicted.
    pub came_back: bool,
    /// Whether this process runs in it.
    pub is_own: bool,
    /// Whether it is a replica of nodepulse's controller.
    pub is_nodepulse_controller: bool,
    pub tolerates_cordon: bool,
}

impl DrainPod {
    pub fn full_name(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }
}

/// The node of a drain, as the round has read it.
#[derive(Default)]
pub struct DrainedNode {
    pub node: NodeSnapshot,
    /// The Node's `status.volumesAttached`, and those of them that its kubelet still uses.
    pub attached_volumes: Vec<String>,
    pub volumes_in_use: Vec<String>,
}

/// Why a Pod cannot be evicted.
#[derive(Clone, Debug, PartialEq)]
pub enum Blocker {
    Unmanaged,
    EmptyDir,
    /// It matches `waitFor`.
    Awaited,
    /// The controller lacks the RBAC rule for evictions.
    NotAllowed,
    /// A PodDisruptionBudget or an admission webhook protects it, and this is the cause in the server's words.
    Refused(String),
    /// The call has failed for this cause, which says nothing about the Pod.
    CallFailed(String),
}

/// What keeps a drain from finishing, from the most harmless on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum DrainObstacle {
    /// Every Pod that is left was asked to leave.
    #[default]
    AskedPods,
    UnaskedPods,
    OwnError,
}

/// How a drain stands after a round.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DrainReport {
    pub progress: DrainProgress,
    pub obstacle: DrainObstacle,
}

impl Blocker {
    fn as_str(&self) -> &str {
        match self {
            Self::Unmanaged => "no controller would replace it: set drain.evictUnmanaged",
            Self::EmptyDir => "it has emptyDir data: set drain.deleteEmptyDirData",
            Self::Awaited => "the drain waits for it to end by itself, as drain.waitFor asks",
            Self::NotAllowed => "the controller may not evict Pods: set the chart value controller.allowEviction=true",
            Self::Refused(cause) | Self::CallFailed(cause) => cause,
        }
    }

    fn obstacle(&self) -> DrainObstacle {
        match self {
            Self::Refused(_) => DrainObstacle::AskedPods,
            Self::Unmanaged | Self::EmptyDir | Self::Awaited => DrainObstacle::UnaskedPods,
            Self::NotAllowed | Self::CallFailed(_) => DrainObstacle::OwnError,
        }
    }
}

/// What is left on a node. Pods are `NAMESPACE/NAME` where only the name matters.
#[derive(Debug, Default, PartialEq)]
pub struct RemainingPods {
    /// For a Pod that came back, the eviction is only a dry run.
    pub to_evict: Vec<DrainPod>,
    pub stopping: Vec<String>,
    pub blocked: Vec<(String, Blocker)>,
    pub skipped: Vec<String>,
    /// Replacements of evicted Pods that were put on this node in spite of its cordon.
    pub came_back: Vec<DrainPod>,
    /// The volumes that are attached, while some of them belong to Pods that have gone.
    pub detaching: Vec<String>,
}

/// Sorts a node's Pods into those to evict, to wait for, and to leave. If a later step would end whatever is left,
/// no Pod is spared the eviction by which its PodDisruptionBudget can object.
pub fn triage(
    mut pods: Vec<DrainPod>,
    DrainOrder { spec, attempt, next_step, .. }: &DrainOrder,
    DrainedNode { node, attached_volumes, volumes_in_use }: &DrainedNode,
    elapsed: Duration,
    now: Timestamp,
) -> RemainingPods {
    let empties_node = *next_step != AfterDrain::PodsStay;
    let default = [SKIPPED_BY_DEFAULT.to_owned()];
    let skip = spec.skip_pod_annotations.as_deref().unwrap_or(&default);
    let mut remaining = RemainingPods::default();
    pods.retain(|pod| !pod.finished);
    let is_gone = |pod: &DrainPod| {
        // Nobody will stop a Pod on an unreachable node. A kubelet that is not Ready may, but may never confirm it.
        pod.grace_ends.is_some_and(|end| node.is_unreachable() || (!node.is_ready() && end <= now))
    };
    let is_awaited = |pod: &&DrainPod| {
        let labels = |key: &str| pod.labels.get(key).map(String::as_str);
        !node.is_unreachable()
            && !is_gone(pod)
            && spec.wait_for.as_ref().is_some_and(|it| selector::matches(it, labels))
    };
    remaining.blocked = pods.iter().filter(is_awaited).map(|pod| (pod.full_name(), Blocker::Awaited)).collect();
    if !remaining.blocked.is_empty() {
        return remaining;
    }
    let (claims, mut last) = (pods.iter().map(|pod| pod.attachable_volumes).sum::<usize>(), Vec::new());
    for pod in pods {
        let is_marked = skip.iter().any(|mark| match mark.split_once('=') {
            Some((key, value)) => pod.annotations.get(key).is_some_and(|found| found == value),
            None => pod.annotations.contains_key(mark),
        });
        let mut block = |why| remaining.blocked.push((pod.full_name(), why));
        match pod.controller.as_deref() {
            // A repair needs a controller to end it. One that tolerates the cordon would come back, and evict itself again.
            _ if pod.is_nodepulse_controller && (attempt.is_some() || pod.tolerates_cordon) => {}
            _ if pod.annotations.contains_key(MIRROR_ANNOTATION) || is_gone(&pod) => {}
            Some("DaemonSet") => {}
            _ if pod.grace_ends.is_some() => remaining.stopping.push(pod.full_name()),
            _ if pod.came_back => remaining.came_back.push(pod),
            _ if is_marked && !empties_node => remaining.skipped.push(pod.full_name()),
            None if !spec.evict_unmanaged => block(Blocker::Unmanaged),
            _ if pod.has_empty_dir && !spec.delete_empty_dir_data => block(Blocker::EmptyDir),
            _ if is_marked || pod.is_own => last.push(pod),
            _ => remaining.to_evict.push(pod),
        }
    }
    // The last Pods wait until the others have gone. If the timeout is about to end them, they are asked all the same.
    let is_last_round = *next_step == AfterDrain::PodsEndEvenOnTimeout && elapsed >= spec.timeout();
    if remaining.is_drained() || (is_last_round && remaining.blocked.is_empty()) {
        remaining.to_evict.extend(last);
    }
    // The Pods that stay, such as those of DaemonSets, keep their volumes in use. Any other volume is yet to detach.
    let is_detaching =
        attached_volumes.len() > claims || attached_volumes.iter().any(|it| !volumes_in_use.contains(it));
    if empties_node && !node.is_unreachable() && remaining.is_drained() && is_detaching {
        remaining.detaching.clone_from(attached_volumes);
    }
    // Evicting a Pod that has come back would never end. The next step ends it, so its budget still has to agree.
    if empties_node && (remaining.is_drained() || is_last_round) {
        remaining.to_evict.extend(remaining.came_back.iter().cloned());
    }
    remaining
}

impl RemainingPods {
    /// What a round has found if it could not even tell which Pods there are.
    pub fn unknown(blocker: Blocker) -> Self {
        Self { blocked: vec![("all Pods".into(), blocker)], ..Self::default() }
    }

    pub fn is_drained(&self) -> bool {
        self.to_evict.is_empty() && self.has_only_dry_runs_left()
    }

    /// Whether nothing but dry runs stand between this round and the end of the drain.
    pub fn has_only_dry_runs_left(&self) -> bool {
        let are_dry_runs = self.to_evict.iter().all(|pod| pod.came_back);
        are_dry_runs && self.blocked.is_empty() && self.stopping.is_empty() && self.detaching.is_empty()
    }

    /// The report after `elapsed`, and the pause before the next round.
    pub fn report(&self, spec: &DrainSpec, elapsed: Duration) -> (DrainReport, Duration) {
        let mut by_cause = BTreeMap::<_, Vec<_>>::new();
        for (pod, why) in &self.blocked {
            by_cause.entry(why.as_str()).or_default().push(pod);
        }
        let mut notes: Vec<_> = by_cause.iter().map(|(why, pods)| format!("{}: {why}", some_of(pods))).collect();
        let mut note = |before: &str, names: &[String], after: &str| {
            notes.extend((!names.is_empty()).then(|| format!("{before}{}{after}", some_of(names))));
        };
        note("volumes are still attached: ", &self.detaching, "");
        let (state, pause) = match elapsed.checked_sub(spec.timeout()) {
            _ if self.is_drained() => {
                note("left for their annotations: ", &self.skipped, "");
                let came_back: Vec<_> = self.came_back.iter().map(DrainPod::full_name).collect();
                note("left, since they came back after an eviction: ", &came_back, "");
                (DrainState::Drained, LONGEST_PAUSE)
            }
            // The round has ended only to let other drains take their turn.
            _ if !self.to_evict.is_empty() => (DrainState::Draining, Duration::ZERO),
            // Waiting as long as it has been overdue doubles the pause each time.
            Some(overtime) => {
                note("", &self.stopping, ": still stopping");
                (DrainState::TimedOut, overtime.clamp(BLOCKED_PAUSE, LONGEST_PAUSE))
            }
            None if self.stopping.is_empty() && self.detaching.is_empty() => (DrainState::Draining, BLOCKED_PAUSE),
            None => (DrainState::Draining, ROUND_PAUSE),
        };
        let obstacle = self.blocked.iter().map(|(_, why)| why.obstacle()).max().unwrap_or_default();
        let progress = DrainProgress { state, message: one_line(&notes.join("; "), 2 * DETAIL_LIMIT) };
        (DrainReport { progress, obstacle }, pause)
    }
}

pub mod evictions;
#[cfg(test)]
mod tests;
