//! What one drain remembers of its evictions from round to round, so that it neither evicts for ever nor floods the
//! server with evictions that it refuses.
//!
//! - Refused evictions are retried at most every 5 seconds, and each round of retries stops after 4 refusals. Workloads
//!   take turns, so one closed PodDisruptionBudget does not hold up the Pods of another.
//! - Pods are listed from the API server's cache. A consistent list is made only to confirm that the node is empty, or
//!   that the drain has timed out.
//! - All drains together make at most 100 calls a second. Eight are worked on at a time, in turns of 2 seconds.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use super::{Blocker, DrainPod};

/// Pods that were refused are tried again this often, as `kubectl drain` does.
const RETRY_EVERY: Duration = Duration::from_secs(5);
/// The retries of a round end after this many refusals.
pub const REFUSALS_PER_ROUND: usize = 4;

#[derive(Default)]
pub struct EvictionHistory {
    /// The UIDs of the Pods that the drain has set out to evict.
    originals: HashSet<String>,
    /// The workloads of which a Pod was evicted.
    evicted: HashSet<String>,
    /// By UID: why the Pod's last eviction failed, and when.
    refused: HashMap<String, (Blocker, Duration)>,
    retry_at: Duration,
}

/// The Pods of one round that may be evicted, by what to do with them.
#[derive(Default)]
pub struct EvictionRound {
    pub first_tries: Vec<DrainPod>,
    /// Those that were refused before, in the order in which to try them again.
    pub retries: Vec<(DrainPod, Blocker)>,
    /// Whether it is time for those retries.
    pub may_retry: bool,
}

/// A Pod with no controller can only be told again by its name.
fn workload(pod: &DrainPod) -> String {
    pod.controller_uid.clone().unwrap_or_else(|| pod.full_name())
}

impl EvictionHistory {
    /// Marks the Pods that replace one which this drain evicted. Their workload tolerates the cordon or names the node,
    /// so the next replacement would come too. `kubectl drain` leaves them as well.
    pub fn mark_replacements(&mut self, pods: &mut [DrainPod]) {
        for pod in pods {
            pod.came_back = !self.originals.contains(&pod.uid) && self.evicted.contains(&workload(pod));
            self.originals.extend((!pod.came_back).then(|| pod.uid.clone()));
        }
    }

    pub fn next_round(&mut self, to_evict: Vec<DrainPod>, now: Duration) -> EvictionRound {
        let (mut round, mut retries) = (EvictionRound::default(), Vec::new());
        for pod in to_evict {
            match self.refused.get(&pod.uid) {
                Some((blocker, at)) => retries.push((*at, pod, blocker.clone())),
                None => round.first_tries.push(pod),
            }
        }
        // The Pods of one workload mostly share a PodDisruptionBudget. So one Pod of each workload comes before the
        // second of any, and the workload that was tried longest ago comes first.
        retries.sort_by_key(|(at, ..)| *at);
        let mut workloads = HashMap::<_, (usize, Duration)>::new();
        let mut ranked = Vec::new();
        for (at, pod, blocker) in retries {
            let (count, last_tried) = workloads.entry(workload(&pod)).or_default();
            ranked.push((*count, pod, blocker));
            (*count, *last_tried) = (*count + 1, at);
        }
        ranked.sort_by_cached_key(|(rank, pod, _)| (*rank, workloads[&workload(pod)].1));
        round.retries = ranked.into_iter().map(|(_, pod, blocker)| (pod, blocker)).collect();
        round.may_retry = now >= self.retry_at;
        if round.may_retry {
            self.retry_at = now + RETRY_EVERY;
        }
        round
    }

    pub fn evicted(&mut self, pod: &DrainPod) {
        self.refused.remove(&pod.uid);
        self.evicted.insert(workload(pod));
    }

    pub fn refused(&mut self, pod: &DrainPod, blocker: Blocker, now: Duration) {
        self.refused.insert(pod.uid.clone(), (blocker, now));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::time::seconds;

    /// Its name is its UID, and starts with the letter of its workload.
    fn pod(name: &str) -> DrainPod {
        DrainPod { name: name.into(), uid: name.into(), controller_uid: Some(name[..1].into()), ..DrainPod::default() }
    }

    #[test]
    fn only_a_pod_that_appears_after_an_eviction_from_its_workload_is_left() {
        let mut history = EvictionHistory::default();
        let mut pods = ["a1", "a2"].map(pod);
        history.mark_replacements(&mut pods);
        assert_eq!(pods.map(|pod| pod.came_back), [false, false]);
        history.evicted(&pod("a1"));
        let mut pods = ["a2", "a3", "b1"].map(pod);
        history.mark_replacements(&mut pods);
        assert_eq!(pods.map(|pod| pod.came_back), [false, true, false]);
    }

    #[test]
    fn workloads_take_turns_at_retries() {
        let (mut history, pods) = (EvictionHistory::default(), ["a1", "a2", "a3", "b1", "c1"].map(pod));
        assert_eq!(history.next_round(pods.to_vec(), seconds(0)).first_tries.len(), 5);
        for pod in &pods {
            history.refused(pod, Blocker::NotAllowed, seconds(0));
        }
        assert!(!history.next_round(pods.to_vec(), seconds(4)).may_retry);
        history.refused(&pods[0], Blocker::NotAllowed, seconds(5));
        let round = history.next_round(pods.to_vec(), seconds(10));
        let order: Vec<_> = round.retries.iter().map(|(pod, _)| pod.name.as_str()).collect();
        assert_eq!((round.may_retry, round.first_tries.len(), order), (true, 0, vec!["b1", "c1", "a2", "a3", "a1"]));
    }
}
