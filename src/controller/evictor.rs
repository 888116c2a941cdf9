//! One round of a drain: lists a node's Pods, and evicts those that may go.
//!
//! All drains share one evictor, which bounds their load together: on the API server by the rate of its calls, and on
//! this process's memory and connections by the number of rounds at a time. Drains get their turns in the order in which
//! they asked, and a turn is short, so a node with many Pods or a webhook that hangs holds up no other.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::join_all;
use tokio::sync::Semaphore;

use crate::action::DrainOrder;
use crate::action::drain::evictions::{EvictionHistory, EvictionRound, REFUSALS_PER_ROUND};
use crate::action::drain::{Blocker, DrainPod, RemainingPods, triage};
use crate::cluster::CallError;
use crate::kube_api::KubeApi;
use crate::snapshot::AppliedAction;
use crate::telemetry::metrics::{METRICS, count};

const ROUNDS_AT_A_TIME: usize = 8;
/// Within one round.
const EVICTIONS_AT_A_TIME: usize = 4;
/// A round starts no further eviction once it has taken this long.
const LONGEST_TURN: Duration = Duration::from_secs(2);
/// 100 calls a second, after a burst of 50.
const CALL_SPACING: Duration = Duration::from_millis(10);
const BURST: Duration = Duration::from_millis(500);

pub struct Evictor<A> {
    pub api: A,
    dry_run: bool,
    pub turns: Semaphore,
    /// When the calls so far would have ended, had they been made one after the other at the allowed rate.
    paced_until: Cell<Duration>,
}

struct RoundState<'a> {
    order: &'a DrainOrder,
    history: &'a mut EvictionHistory,
    remaining: RemainingPods,
    /// By namespace: whether RBAC allows evictions there, once the server has been asked.
    may_evict_in: BTreeMap<String, bool>,
}

impl<A: KubeApi> Evictor<A> {
    pub fn new(api: A, dry_run: bool) -> Self {
        Self { api, dry_run, turns: Semaphore::new(ROUNDS_AT_A_TIME), paced_until: Cell::default() }
    }

    /// `elapsed` is the time that counts towards the drain's timeout. Returns `None` if there is nothing to report.
    pub async fn round(
        &self,
        order: &DrainOrder,
        history: &mut EvictionHistory,
        elapsed: Duration,
    ) -> Option<RemainingPods> {
        self.evict_all(order, history, elapsed).await.unwrap_or_else(|error| {
            if error.code() == Some(403) {
                return Some(RemainingPods::unknown(Blocker::NotAllowed));
            }
            tracing::warn!(node = &*order.node, cause = %error, "cannot drain the node, and will keep trying");
            Some(RemainingPods::unknown(Blocker::CallFailed(error.to_string())))
        })
    }

    async fn pace(&self) {
        let now = self.api.monotonic();
        let until = self.paced_until.get().max(now) + CALL_SPACING;
        self.paced_until.set(until);
        if let Some(wait) = until.checked_sub(now + BURST) {
            self.api.sleep(wait).await;
        }
    }

    async fn evict_all(
        &self,
        order: &DrainOrder,
        history: &mut EvictionHistory,
        elapsed: Duration,
    ) -> Result<Option<RemainingPods>, CallError> {
        // An eviction cannot be guarded by the Node's version, and the watch may not have brought an uncordon yet.
        self.pace().await;
        let found = self.api.drained_node(&order.node).await?;
        let applied = found.node.action_record().applied.get(&order.policy, &order.action);
        if !self.dry_run && (found.node.cordoned_by.is_none() || !applied.is_some_and(AppliedAction::drains)) {
            return Ok(None);
        }
        // The server's cache may lag, so only a consistent list can let the next step follow.
        let mut remaining = RemainingPods::default();
        for is_consistent in [elapsed >= order.spec.timeout(), true] {
            self.pace().await;
            let mut pods = self.api.pods_on(&order.node, is_consistent).await?;
            history.mark_replacements(&mut pods);
            remaining = triage(pods, order, &found, elapsed, self.api.wall_clock());
            if is_consistent || !remaining.has_only_dry_runs_left() {
                break;
            }
        }
        // A dry run uses up none of a budget's allowance, so each of several Pods could pass on the same one.
        let dry_runs: Vec<_> = remaining.to_evict.iter().filter(|pod| pod.came_back).cloned().collect();
        if dry_runs.len() > 1
            && let Some(budget) = self.api.blocking_disruption_budget(&dry_runs).await?
        {
            let cause =
                format!("they came back, and the disruption budget {budget} does not let them all end together");
            remaining.to_evict.retain(|pod| !pod.came_back);
            remaining.blocked.extend(dry_runs.iter().map(|pod| (pod.full_name(), Blocker::Refused(cause.clone()))));
        }
        let began = self.api.monotonic();
        let EvictionRound { mut first_tries, mut retries, may_retry } =
            history.next_round(std::mem::take(&mut remaining.to_evict), began);
        let mut round = RoundState { order, history, remaining, may_evict_in: BTreeMap::new() };
        while !first_tries.is_empty() && self.api.monotonic() < began + LONGEST_TURN {
            let pods: Vec<_> = first_tries.drain(..EVICTIONS_AT_A_TIME.min(first_tries.len())).collect();
            self.evict_together(&pods, &mut round).await;
        }
        let mut refusals_left = if may_retry { REFUSALS_PER_ROUND } else { 0 };
        while refusals_left > 0 && !retries.is_empty() && self.api.monotonic() < began + LONGEST_TURN {
            let pods: Vec<_> = retries.drain(..refusals_left.min(retries.len())).map(|(pod, _)| pod).collect();
            refusals_left -= self.evict_together(&pods, &mut round).await;
        }
        let mut remaining = RemainingPods { to_evict: first_tries, ..round.remaining };
        remaining.blocked.extend(retries.into_iter().map(|(pod, blocker)| (pod.full_name(), blocker)));
        // In a fixed order, so that the message does not change with whose turn it was.
        remaining.blocked.sort_by(|(a, _), (b, _)| a.cmp(b));
        remaining.stopping.sort();
        // Nothing went in a dry run, and saying so once is enough.
        Ok(Some(if self.dry_run {
            RemainingPods { stopping: Vec::new(), to_evict: Vec::new(), ..remaining }
        } else {
            remaining
        }))
    }

    /// Returns how many of the evictions failed.
    async fn evict_together(&self, pods: &[DrainPod], round: &mut RoundState<'_>) -> usize {
        let (outcomes, mut failures) = (join_all(pods.iter().map(|pod| self.evict(pod, round.order))).await, 0);
        for (pod, outcome) in pods.iter().zip(outcomes) {
            let blocker = match outcome {
                // The next round shows whether it has gone.
                Ok(()) | Err(CallError::Answer { code: 404 | 409, .. }) => {
                    round.history.evicted(pod);
                    round.remaining.stopping.extend((!pod.came_back).then(|| pod.full_name()));
                    continue;
                }
                // An admission webhook refuses with the same status code as RBAC, and needs another remedy.
                Err(CallError::Answer { code: 403, message }) => {
                    if !round.may_evict_in.contains_key(&pod.namespace) {
                        round.may_evict_in.insert(pod.namespace.clone(), self.api.may_evict_in(&pod.namespace).await);
                    }
                    if round.may_evict_in[&pod.namespace] { Blocker::Refused(message) } else { Blocker::NotAllowed }
                }
                // A server that sheds load answers with the same status code as a PodDisruptionBudget.
                Err(CallError::Answer { code: 400 | 422 | 429, message })
                    if !message.starts_with("Too many requests") =>
                {
                    Blocker::Refused(message)
                }
                Err(CallError::Answer { message, .. }) => Blocker::CallFailed(message),
                Err(error) => Blocker::CallFailed(error.to_string()),
            };
            failures += 1;
            round.history.refused(pod, blocker.clone(), self.api.monotonic());
            round.remaining.blocked.push((pod.full_name(), blocker));
        }
        failures
    }

    async fn evict(&self, pod: &DrainPod, order: &DrainOrder) -> Result<(), CallError> {
        if self.dry_run {
            tracing::info!(node = &*order.node, pod = pod.full_name(), "dry run: would evict");
            return Ok(());
        }
        self.pace().await;
        let outcome = self.api.evict(pod, order.spec.grace_period_seconds, pod.came_back).await;
        let label = match &outcome {
            Ok(()) if pod.came_back => return outcome,
            Ok(()) => {
                tracing::info!(node = &*order.node, pod = pod.full_name(), "evicted");
                "ok"
            }
            Err(error) if error.code() == Some(429) => "blocked",
            Err(error) => error.outcome(),
        };
        count(&METRICS.evictions, "outcome", label);
        outcome
    }
}
