//! What the controller has seen for itself, and when. The times on a Node are from other clocks, so no timer uses them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use chrono::SubsecRound;

use super::change_log::ChangeLog;
use crate::action::node::apply::keeps_cordon;
use crate::action::node::effect::{Presence, effects_of, presence};
use crate::action::node::karpenter;
use crate::api::Mode;
use crate::api::annotations::ACK;
use crate::policy::Policies;
use crate::policy::scope::targets;
use crate::snapshot::{
    ActionRecord, AppliedAction, Condition, DrainProgress, Effect, NodeSnapshot, REPAIR_ANNOTATION, Stored,
};
use crate::time::{Timestamp, since_epoch};

/// For this long after a node starts, a provisioner may still be adding its start-up taints.
const START_UP: Duration = Duration::from_secs(300);

/// What the controller has seen of one node over time.
#[derive(Debug, Default)]
pub struct NodeHistory {
    /// One for each of the node's conditions, in their order.
    conditions: Vec<ConditionHistory>,
    /// Only for the types that a policy has in its `logged_types`.
    change_logs: Vec<ChangeLog>,
    /// When the node was first seen, or last lost a condition.
    pub(in crate::action) missing_since: Duration,
    /// The record that someone deleted or damaged while its effects were still on the node.
    lost_record: Option<Arc<ActionRecord>>,
    /// How often the status of a condition was seen to change.
    pub(in crate::action) status_changes: u32,
    /// When the node was first seen, last seen to boot, or last seen in registration by Karpenter.
    started: Duration,
    /// When the node was first seen, or the agent's annotation about repairs was last seen to change.
    pub answered: Duration,
    /// When the agent was last seen to write a heartbeat.
    pub(in crate::action) heartbeat_seen: Option<Duration>,
    /// The keys of the taints that were added after its start.
    pub(in crate::action) late_taints: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(in crate::action) struct ConditionHistory {
    /// Since when the condition has had its status.
    pub since: Duration,
    /// Whether the node has booted since the condition was last written.
    pub predates_boot: bool,
}

impl NodeHistory {
    pub fn observe(&mut self, before: Option<&NodeSnapshot>, node: &NodeSnapshot, now: Duration) {
        let before = before.filter(|before| before.uid == node.uid);
        if before.is_none() {
            self.change_logs.clear();
        }
        let has_beaten = |found: &Condition| {
            let is_new =
                |before: &NodeSnapshot| before.condition(&found.type_).is_none_or(|it| it.heartbeat != found.heartbeat);
            node.is_ours(found) && before.is_some_and(is_new)
        };
        self.heartbeat_seen =
            if node.conditions.iter().any(has_beaten) { Some(now) } else { before.and(self.heartbeat_seen) };
        if before.is_none_or(|before| before.annotation(REPAIR_ANNOTATION) != node.annotation(REPAIR_ANNOTATION)) {
            self.answered = now;
        }
        let rebooted = before.is_some_and(|before| before.boot_id.is_some() && before.boot_id != node.boot_id);
        let carried = |condition: &Condition| {
            let (earlier, seen) = self.find(before?, &condition.type_)?;
            // A new transition time on the same status is a flip and back that the watch missed.
            let unchanged = (earlier.status, earlier.transition) == (condition.status, condition.transition);
            let predates_boot = (rebooted || seen.predates_boot) && earlier.heartbeat == condition.heartbeat;
            unchanged.then_some(ConditionHistory { since: seen.since, predates_boot })
        };
        let fresh = ConditionHistory { since: now, predates_boot: false };
        self.conditions = node.conditions.iter().map(|condition| carried(condition).unwrap_or(fresh)).collect();
        if before
            .is_none_or(|before| before.conditions.iter().any(|condition| node.condition(&condition.type_).is_none()))
        {
            self.missing_since = now;
        }

        let changed = |now: &Condition| {
            before.and_then(|node| node.condition(&now.type_)).is_none_or(|was| was.status != now.status)
        };
        self.status_changes = self.status_changes.wrapping_add(node.conditions.iter().any(changed).into());
        let is_registering = karpenter::is_registering(node)
            || (karpenter::is_registered(node) && !before.is_some_and(karpenter::is_registered));
        if before.is_none() || rebooted || is_registering {
            (self.started, self.late_taints) = (now, Vec::new());
        }
        let keys = node.taints.iter().map(|taint| &taint.key);
        let is_new = |key: &String| before.is_some_and(|before| before.taints.iter().all(|taint| taint.key != *key));
        let is_late = |key: &&String| self.late_taints.contains(key) || (is_new(key) && now > self.started + START_UP);
        self.late_taints = keys.filter(is_late).cloned().collect();

        let last_known = match before.map(|before| &before.action_annotation) {
            Some(Stored::Valid(record)) => Some(Arc::clone(record)),
            Some(_) => self.lost_record.take(),
            None => None,
        };
        // A release that hands the cordon to a person also leaves an effect and no record, and has lost nothing.
        let handed_over = before.is_some_and(keeps_cordon) && !keeps_cordon(node);
        let is_left =
            |effect: &Effect| presence(effect, node) == Presence::Same && !(handed_over && *effect == Effect::Cordon);
        let has_effects = |record: &Arc<ActionRecord>| record.owned_effects().any(is_left);
        self.lost_record =
            last_known.filter(|_| !matches!(node.action_annotation, Stored::Valid(_))).filter(has_effects);
    }

    /// For a command, which has seen nothing for itself: takes the Node's own times as true, in seconds since the epoch.
    /// Its count of transitions starts `now`.
    pub fn from_timestamps(policies: &Policies, node: &NodeSnapshot, now: Duration) -> Self {
        let mut history = Self::default();
        history.observe(None, node, Duration::ZERO);
        history.follow_policies(policies, node, Duration::ZERO);
        history.change_logs.iter_mut().for_each(|log| (log.watched_since, log.left) = (now, [now; 3]));
        for (seen, condition) in history.conditions.iter_mut().zip(&node.conditions) {
            seen.since = condition.transition.map_or(Duration::ZERO, since_epoch);
        }
        history
    }

    /// The part of the history that depends on the policies. Call it after [`Self::observe`], and when they change.
    pub fn follow_policies(&mut self, policies: &Policies, node: &NodeSnapshot, now: Duration) {
        let logged = || policies.values().flat_map(|policy| &policy.logged_types);
        let is_wanted = |type_: &str| logged().any(|logged| logged == type_) && node.condition(type_).is_some();
        self.change_logs.retain(|log| is_wanted(&log.latest.type_));
        for condition in logged().filter_map(|type_| node.condition(type_)) {
            if let Some(log) = self.change_logs.iter_mut().find(|log| log.latest.type_ == condition.type_) {
                log.observe(condition, now);
            } else {
                self.change_logs.reserve_exact(1);
                self.change_logs.push(ChangeLog::new(condition, now));
            }
        }
        self.recover(policies, node);
    }

    pub(in crate::action) fn change_log(&self, type_: &str) -> Option<&ChangeLog> {
        self.change_logs.iter().find(|log| *log.latest.type_ == *type_)
    }

    /// Since when the node has had this condition in its present status.
    pub fn status_since(&self, node: &NodeSnapshot, type_: &str) -> Option<Duration> {
        self.find(node, type_).map(|(_, seen)| seen.since)
    }

    /// Rebuilds a record that was damaged before it could be seen whole, from the actions whose effects are all there.
    /// An absent one is not rebuilt, since nothing shows that nodepulse ever acted on the node.
    fn recover(&mut self, policies: &Policies, node: &NodeSnapshot) {
        if node.action_annotation != Stored::Unreadable {
            return;
        }
        let mut rebuilt = ActionRecord { node_uid: node.uid.clone(), ..self.record(node).clone() };
        for policy in policies.values().filter(|policy| policy.mode == Mode::Enforce) {
            for action in policy.actions.iter().filter(|action| targets(policy, action, node)) {
                let effects = effects_of(action);
                let is_there =
                    !effects.is_empty() && effects.iter().all(|effect| presence(effect, node) == Presence::Same);
                if is_there && rebuilt.applied.get(&policy.name, &action.name).is_none() {
                    let (ack, drain) = (
                        node.annotation(ACK).map(str::to_owned),
                        action.drain.as_ref().map(|_| DrainProgress::default()),
                    );
                    let entry = AppliedAction {
                        reason: "unknown: the record was damaged".into(),
                        effects,
                        ack,
                        drain,
                        ..AppliedAction::default()
                    };
                    rebuilt.applied.insert(&policy.name, &action.name, entry);
                }
            }
        }
        self.lost_record = (!rebuilt.applied.is_empty()).then(|| Arc::new(rebuilt));
    }

    /// `node` must be the version that was last observed.
    pub(in crate::action) fn find<'a>(
        &self,
        node: &'a NodeSnapshot,
        type_: &str,
    ) -> Option<(&'a Condition, ConditionHistory)> {
        node.conditions.iter().zip(self.conditions.iter().copied()).find(|(condition, _)| *condition.type_ == *type_)
    }

    /// What nodepulse has done to the node, as far as is known.
    pub fn record<'a>(&'a self, node: &'a NodeSnapshot) -> &'a ActionRecord {
        self.lost_record.as_deref().unwrap_or(node.action_record())
    }
}

/// What the controller has seen of the policies over time.
#[derive(Debug, Default)]
pub struct PolicyHistory {
    /// When the policies were first listed. Any that was missing then may have been deleted just before.
    first_listed: Option<Duration>,
    /// When each policy was last created or deleted.
    changed: BTreeMap<String, Duration>,
    last_eviction: BTreeMap<String, Duration>,
    /// The same by the wall clock, which the policy's status keeps for the controllers that come later.
    stored_eviction_time: BTreeMap<String, Timestamp>,
}

impl PolicyHistory {
    /// Longer than any interval or grace that can be set.
    const KEPT: Duration = Duration::from_secs(2 * 86400);

    pub fn observe_policies(&mut self, before: &Policies, after: &Policies, now: Duration) {
        self.first_listed.get_or_insert(now);
        for times in [&mut self.changed, &mut self.last_eviction] {
            times.retain(|_, time| now.saturating_sub(*time) < Self::KEPT);
        }
        self.stored_eviction_time.retain(|name, _| after.contains_key(name));
        for name in before.keys().chain(after.keys()) {
            if before.get(name).map(|policy| &policy.uid) != after.get(name).map(|policy| &policy.uid) {
                self.changed.insert(name.clone(), now);
            }
        }
    }

    /// An eviction counts as started when it is first seen, so a standby knows of the leader's too. One that was there
    /// before its Node was first seen may be of any age, so its time is not stored.
    pub fn observe_node(
        &mut self,
        before: Option<&NodeSnapshot>,
        node: &NodeSnapshot,
        now: Duration,
        wall_clock: Timestamp,
    ) {
        let empty = ActionRecord::default();
        for policy in node.action_record().new_evictions(before.map_or(&empty, NodeSnapshot::action_record)) {
            self.evicted(policy, now);
            if before.is_some() {
                self.store_eviction_time(policy, wall_clock.trunc_subsecs(0));
            }
        }
    }

    pub fn evicted(&mut self, policy: &str, time: Duration) {
        let last = self.last_eviction.entry(policy.to_owned()).or_default();
        *last = time.max(*last);
    }

    pub fn store_eviction_time(&mut self, policy: &str, time: Timestamp) {
        let last = self.stored_eviction_time.entry(policy.to_owned()).or_insert(time);
        *last = time.max(*last);
    }

    pub fn stored_eviction_time(&self, policy: &str) -> Option<Timestamp> {
        self.stored_eviction_time.get(policy).copied()
    }

    pub(in crate::action) fn changed(&self, policy: &str) -> Duration {
        self.changed.get(policy).copied().or(self.first_listed).unwrap_or_default()
    }

    pub(in crate::action) fn last_eviction(&self, policy: &str) -> Option<Duration> {
        self.last_eviction.get(policy).copied()
    }
}
