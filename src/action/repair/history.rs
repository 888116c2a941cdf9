//! What a node's earlier repairs mean for its next one, and how long they are kept.
//!
//! The history has to outlast the controller, so unlike every timer it goes by the wall clock.

use std::collections::BTreeMap;
use std::time::Duration;

use super::cache::RepairCache;
use super::index::deleting_attempt;
use crate::api::annotations::ACK;
use crate::api::{
    AttemptPurpose, Phase, Repair, RepairAttempt, RepairLimit, RepairReason, RepairSpec, RepairStatus, RepairStep,
    StepKind,
};
use crate::policy::Policies;
use crate::snapshot::NodeSnapshot;
use crate::time::Timestamp;

/// So many repairs of faults, and so many planned ones.
const KEPT_FOR_EACH_NODE: usize = 20;
/// It is also the longest that a limit can look back.
const KEPT_AFTER_ITS_NODE: Duration = Duration::from_secs(30 * 86400);
/// The wait after a planned repair could not go on. It doubles each time, up to a length that still fits twice into a
/// night's window.
const FIRST_BACKOFF: Duration = Duration::from_secs(15 * 60);
const LONGEST_BACKOFF: Duration = Duration::from_secs(4 * 3600);

/// Whether the Node has an ack annotation that it did not have when the repair started or ended.
pub fn has_new_ack(node: &NodeSnapshot, status: &RepairStatus) -> bool {
    node.annotation(ACK).is_some_and(|ack| ack != status.ack)
}

/// A repair counts once it may have changed the node. So does one that has drained it in vain, or the node could be
/// drained and given back for ever: a drain can hide a fault, and the step after it may never be possible.
fn counts_against_limit(status: &RepairStatus) -> bool {
    let has_cleared = matches!(status.reason, RepairReason::NotSick | RepairReason::PartlyCleared);
    let is_in_vain = status.phase == Phase::Failed || has_cleared || was_postponed(status);
    let has_drained = |attempt: &RepairAttempt| {
        attempt.kind == StepKind::Drain && if status.planned { attempt.is_completed() } else { attempt.may_have_run() }
    };
    let is_required = |attempt: &RepairAttempt| attempt.purpose == Some(AttemptPurpose::Required);
    !matches!(status.reason, RepairReason::StepsEdited | RepairReason::TriggerCleared)
        && (status.last_change().is_some()
            || (status.phase == Phase::Succeeded && status.attempts.iter().any(is_required))
            || (is_in_vain && status.attempts.iter().any(has_drained)))
}

/// Whether it is a planned repair that could not go on, and gave its node back.
pub fn was_postponed(status: &RepairStatus) -> bool {
    use RepairReason::{
        DrainTimedOut, NoEvidence, NodeUnhealthy, NotCured, RequiredStepFailed, StepNotPossible, WindowClosed,
    };
    status.phase == Phase::Cancelled
        && matches!(
            status.reason,
            DrainTimedOut | NoEvidence | NodeUnhealthy | NotCured | RequiredStepFailed | StepNotPossible | WindowClosed
        )
}

/// Of one node's repairs, oldest first: those that were the last of their action to run `finally`, had a step of it fail,
/// and have not been acknowledged.
pub fn with_failed_finally<'a>(
    repairs: impl Iterator<Item = &'a Repair>,
    node: Option<&NodeSnapshot>,
) -> Vec<&'a Repair> {
    let has_run_finally = |repair: &&Repair| {
        repair.status.ending.is_none()
            && repair.status.attempts.iter().any(|attempt| attempt.purpose == Some(AttemptPurpose::Finally))
    };
    let by_action = |repair: &'a Repair| ((&repair.spec.policy_name, &repair.spec.action_name), repair);
    let latest: BTreeMap<_, _> = repairs.filter(has_run_finally).map(by_action).collect();
    let is_acknowledged =
        |repair: &Repair| repair.has_ack || node.is_some_and(|node| has_new_ack(node, &repair.status));
    latest.into_values().filter(|repair| repair.status.failed_finally().is_some() && !is_acknowledged(repair)).collect()
}

/// One action's repairs of one node, since a person last acknowledged one. The latest is first.
pub struct ActionHistory<'a> {
    repairs: Vec<&'a Repair>,
    node: &'a NodeSnapshot,
}

impl<'a> ActionHistory<'a> {
    pub fn of(cache: &'a RepairCache, node: &'a NodeSnapshot, policy: &str, action: &str) -> Self {
        let own = cache.of_node(&node.name).rev().filter(|repair| repair.is_of(policy, action));
        // The ack that ends a `release: Manual` after a success resets nothing, or such an action would never escalate.
        let is_acknowledged = |status: &RepairStatus| {
            status.acknowledged_time.is_some()
                || ((status.phase == Phase::Failed || was_postponed(status)) && has_new_ack(node, status))
        };
        Self { repairs: own.take_while(|repair| !is_acknowledged(&repair.status)).collect(), node }
    }

    /// The latest of this very Node.
    pub fn latest(&self) -> Option<&'a Repair> {
        self.repairs.iter().copied().find(|repair| repair.spec.node_uid == self.node.uid)
    }

    /// Without those that met the limit on deletions over a fault that has lasted since `fault_time`. A new repair only
    /// goes on where they had to stop, so they are not in its way.
    pub fn before_this_fault(mut self, fault_time: Timestamp) -> Self {
        self.repairs.retain(|it| !it.status.at_deletion_limit || it.status.completion_time < Some(fault_time));
        self
    }

    /// Those that count against the limit of a new repair. Maintenance uses up none of a fault's.
    fn counted(&self, limit: &RepairLimit, is_planned: bool, now: Timestamp) -> impl Iterator<Item = &'a Repair> {
        let since = now - limit.within();
        self.repairs.iter().copied().filter(move |repair| {
            repair.created > since && counts_against_limit(&repair.status) && (is_planned || !repair.status.planned)
        })
    }

    /// Until when the limit allows no new repair, if it allows none now.
    pub fn at_limit_until(&self, limit: &RepairLimit, is_planned: bool, now: Timestamp) -> Option<Timestamp> {
        let oldest = self.counted(limit, is_planned, now).nth(limit.count().saturating_sub(1))?;
        Some(oldest.created + limit.within())
    }

    /// Whether any repair that counts against a fault's limit has got as far as a cure.
    pub fn has_tried_a_cure(&self, limit: &RepairLimit, now: Timestamp) -> bool {
        self.counted(limit, false, now).any(|repair| repair.status.last_change().is_some())
    }

    /// Whether an earlier repair for the same conditions as `repair` has found this Node healthy after no more than a drain,
    /// and counts against a fault's limit.
    pub fn has_recovered_in_a_drain(&self, limit: &RepairLimit, repair: &Repair) -> bool {
        self.counted(limit, false, repair.created).any(|Repair { spec, status, .. }| {
            spec.node_uid == self.node.uid
                && spec.trigger.iter().map(|it| &it.type_).eq(repair.spec.trigger.iter().map(|it| &it.type_))
                && status.reason == RepairReason::NotSick
                && status.last_change().is_none()
        })
    }

    /// The number of the step at which the repair of a fault begins. One that has returned needs more than the step that
    /// seemed to cure it. That says nothing of other steps, and a repair that was cancelled is not judged.
    pub fn first_step(&self, spec: &RepairSpec, now: Timestamp) -> usize {
        let tried = self.counted(&spec.limit, false, now).filter(|earlier| {
            earlier.status.phase != Phase::Cancelled
                && earlier.spec.node_uid == self.node.uid
                && *earlier.spec.steps == *spec.steps
        });
        let tried = tried.filter_map(|earlier| earlier.status.last_change()).map(|attempt| attempt.step).max();
        let last_cure = spec.steps.iter().rposition(RepairStep::is_cure).unwrap_or(0) + 1;
        tried.map_or(1, |step| (step + 1).min(last_cure))
    }

    /// The latest planned repairs that were postponed in a row.
    pub fn postponed(&self) -> impl Iterator<Item = &'a RepairStatus> {
        let own = self.repairs.iter().filter(|repair| repair.spec.node_uid == self.node.uid);
        let ended = own.map(|repair| &repair.status).filter(|status| status.phase != Phase::Running);
        ended.take_while(|status| status.phase == Phase::Cancelled).filter(|status| was_postponed(status))
    }

    /// When the next planned repair may start, if the last was postponed. A closed window is wait enough.
    pub fn retry_time(&self) -> Option<Timestamp> {
        let (latest, times) = (self.postponed().next()?, self.postponed().take(8).count());
        let backoff = (FIRST_BACKOFF * (1 << (times - 1))).min(LONGEST_BACKOFF);
        Some(
            latest.completion_time?
                + if latest.reason == RepairReason::WindowClosed { Duration::ZERO } else { backoff },
        )
    }
}

/// Whether a repair is to be deleted: 30 days after its Node, or once the node has had 20 later ones of its kind,
/// planned or not. It stays for as long as its action's limit is counted from it.
pub fn has_expired(cache: &RepairCache, policies: &Policies, repair: &Repair, now: Timestamp) -> bool {
    let (spec, status) = (&repair.spec, &repair.status);
    let later = cache.of_node(&spec.node_name).rev().take_while(|other| other.name != repair.name);
    let is_due = status.node_deletion_time.is_some_and(|time| time + KEPT_AFTER_ITS_NODE <= now)
        || later.filter(|other| other.status.planned == status.planned).count() >= KEPT_FOR_EACH_NODE;
    let is_counted = || {
        let action =
            policies.get(&spec.policy_name).and_then(|policy| policy.action(&spec.action_name)?.repair.as_ref());
        let within = action.map_or(KEPT_AFTER_ITS_NODE, |action| action.limit.within());
        let times = [counts_against_limit(status).then_some(repair.created), status.acknowledged_time];
        let deleted = deleting_attempt(status).and(status.node_deletion_time);
        times.into_iter().chain([deleted]).flatten().any(|time| now < time + within)
    };
    is_due
        && !status.is_active()
        && !status.attempts.iter().any(|it| it.has_object || it.has_live_pod())
        && !is_counted()
}
