//! What one node's action record should become, before budgets are checked: releases, updates, and what wants to start.

use std::time::Duration;

use super::apply::with_outside_edits;
use super::effect::effects_of;
use super::eligibility::{Eligibility, is_silenced, obstacle};
use super::karpenter;
use super::release::release_time;
use crate::action::budget::Impact;
use crate::action::input::{NodeState, PlanInput};
use crate::action::repair::eligibility::{repair_eligibility, startup_test_eligibility};
use crate::action::repair::link::follow_repairs;
use crate::action::repair::request::request_expires;
use crate::action::trigger::{Trigger, reason, started_by};
use crate::action::withheld::WithheldReason;
use crate::api::{ActionSpec, Mode, Release};
use crate::policy::Policy;
use crate::policy::hold::HOLD_POLICY;
use crate::policy::scope::targets;
use crate::snapshot::{ActionRecord, AppliedAction, Effect, RemovedTaint};
use crate::time::rfc3339;

pub struct DesiredActions<'a> {
    /// The record as it stands, updated for what others have edited.
    pub found: ActionRecord,
    /// The record after releases, and after the updates that need no budget.
    pub record: ActionRecord,
    /// What nodepulse had set on the node before those.
    pub owned: Vec<Effect>,
    /// The start-up taints to remove, each as the policy's name and the taint's key.
    pub startup_taints: Vec<(&'a str, &'a str)>,
    /// Whether the request of `nodepulse run` is to be removed from the Node.
    pub drops_request: bool,
    pub candidates: Vec<Candidate<'a>>,
    /// The next time at which any of this changes by itself.
    pub deadline: Option<Duration>,
    /// Whether a mere heartbeat can change any of this.
    pub awaits_heartbeat: bool,
}

/// An action that is triggered and not yet applied, or not in full.
pub struct Candidate<'a> {
    pub policy: &'a Policy,
    pub action: &'a ActionSpec,
    pub eligibility: Eligibility,
}

pub fn desired_actions<'a>(input: &PlanInput<'a>, state: &NodeState) -> DesiredActions<'a> {
    let node = state.node;
    let found = with_outside_edits(state.record(), node);
    let (mut record, owned) = (found.clone(), found.owned_effects().cloned().collect());
    // A Node that was created from a copy of another inherits no action, so the copied effects are removed.
    if record.node_uid != node.uid {
        record = ActionRecord { node_uid: node.uid.clone(), ..ActionRecord::default() };
    }
    let mut times = follow_repairs(input, state, &mut record);
    record.applied.retain(|policy, action, applied| {
        let release = applied.repair.is_none().then(|| release_time(input, state, policy, action, applied)).flatten();
        times.extend(release);
        release.is_none_or(|release| input.now < release)
    });
    record.removed_taints.retain(|policy, action, removed| {
        let (stays, until) = input.policies.get(policy).map_or((false, input.orphan_grace_ends(policy)), |policy| {
            (!policy.can_act() || (policy.selects(node) && policy.action(action).is_some()), Duration::ZERO)
        });
        times.extend((!stays).then_some(until));
        removed.boot_id == node.boot_id && (stays || input.now < until)
    });
    let request_expiry = request_expires(input, state);
    times.extend(request_expiry);

    let mut desired = DesiredActions {
        found,
        record,
        owned,
        startup_taints: Vec::new(),
        drops_request: request_expiry.is_some_and(|time| time <= input.now),
        candidates: Vec::new(),
        deadline: None,
        awaits_heartbeat: false,
    };
    for time in times {
        desired.wake_at(input, time);
    }
    for policy in input.policies.values().filter(|policy| policy.can_act()) {
        // Also for an action that does not select the node, since that still counts towards `haltAbove`.
        for action in policy.actions.iter().filter(|_| !policy.logged_types.is_empty()) {
            if let Some(time) = input.next_expiry(state, policy, action) {
                desired.wake_at(input, time);
            }
        }
        for action in policy.actions.iter().filter(|action| targets(policy, action, node)) {
            let eligibility = if action.repair.is_some() {
                repair_eligibility(input, state, policy, action, &desired.record).map(|(eligibility, time)| {
                    desired.wake_at(input, time);
                    eligibility
                })
            } else {
                desired.update_action(input, state, policy, action)
            };
            let eligibility = eligibility.or(desired.remove_startup_taint(input, state, policy, action));
            let would_start = || {
                let has_work = action.repair.is_some() || !effects_of(action).is_empty();
                let has_taint =
                    action.remove_taint.as_ref().is_some_and(|it| node.taints.iter().any(|taint| taint.key == it.key));
                has_taint || (has_work && desired.record.applied.get(&policy.name, &action.name).is_none())
            };
            let eligibility = eligibility.or_else(|| {
                (is_silenced(input, state, policy, action) && would_start())
                    .then_some(Eligibility::Withheld(WithheldReason::Silenced))
            });
            desired.candidates.extend(eligibility.map(|eligibility| Candidate { policy, action, eligibility }));
        }
    }
    desired
}

impl<'a> DesiredActions<'a> {
    fn wake_at(&mut self, input: &PlanInput, time: Duration) {
        if time > input.now {
            self.deadline = Some(self.deadline.map_or(time, |deadline| deadline.min(time)));
        }
    }

    /// Brings an applied action in line with its spec. Returns its eligibility if it wants to start, or to disrupt
    /// the node further.
    fn update_action(
        &mut self,
        input: &PlanInput,
        state: &NodeState,
        policy: &Policy,
        action: &ActionSpec,
    ) -> Option<Eligibility> {
        let (node, trigger) = (state.node, input.trigger(state, policy, action));
        let recorded = self.record.applied.get(&policy.name, &action.name).cloned();
        let due = if let Trigger::Holds { due } = trigger { Some(due) } else { None };
        if recorded.is_none() && due.is_none() {
            return None;
        }
        if let Trigger::Holds { due: time } | Trigger::Clear { since: time } = trigger {
            self.wake_at(input, time);
        }
        let is_due = due.is_some_and(|due| due <= input.now);
        let started_now = || started_by(&input.holding(state, policy, action), node, input.wall_clock);
        let mut applied = recorded.clone().unwrap_or_else(started_now);
        let involves_a_person = !applied.removed_by_hand.is_empty() || action.release == Some(Release::Manual);
        applied.trigger_cleared |=
            involves_a_person && matches!(trigger, Trigger::Clear { since } if since <= input.now);
        if applied.trigger_cleared && is_due {
            // This is a new fault, so what a person did about the last one no longer counts.
            let AppliedAction { since, effects, set_by_others, repair, .. } = applied;
            applied = AppliedAction { since, effects, set_by_others, repair, ..started_now() };
        }
        // What a person removed from under one action, another action does not put back. A hold is their own wish.
        let mut wanted = effects_of(action);
        let others =
            self.record.applied.values().filter(|other| !other.trigger_cleared && Some(*other) != recorded.as_ref());
        for removed in others.filter(|_| policy.name != HOLD_POLICY).flat_map(|other| &other.removed_by_hand) {
            if wanted.iter().any(|effect| effect.has_same_key(removed)) && !applied.removed_by_hand.contains(removed) {
                applied.removed_by_hand.push(removed.clone());
            }
        }
        if wanted.is_empty() {
            return None;
        }
        wanted.retain(|effect| !applied.removed_by_hand.iter().any(|removed| removed.has_same_key(effect)));
        // `apply_record` moves those that nodepulse can own to `effects`.
        (applied.effects, applied.set_by_others) = (Vec::new(), wanted);
        applied.drain = action.drain.as_ref().map(|_| applied.drain.take().unwrap_or_default());

        let impact = Impact {
            disrupts: applied.wanted_beyond(recorded.as_ref()).any(Effect::disrupts),
            evicts: applied.evicts_beyond(recorded.as_ref()),
            ..Impact::default()
        };
        if recorded.is_some() && !impact.disrupts && !impact.evicts {
            if !policy.paused {
                self.record.applied.insert(&policy.name, &action.name, applied);
            }
            return None;
        }
        let due = due?;
        if let Some(obstacle) = obstacle(input, node, policy, action, due) {
            return Some(obstacle);
        }
        match input.heartbeat_overdue_at(state, policy, action).filter(|_| impact.evicts) {
            Some(overdue) if overdue <= input.now => {
                self.awaits_heartbeat = true;
                return Some(Eligibility::Withheld(WithheldReason::HeartbeatMissed));
            }
            Some(overdue) => self.wake_at(input, overdue),
            None => {}
        }
        Some(Eligibility::Due { applied: Box::new(applied), impact, due })
    }

    /// Carries out `removeTaint`, or returns why not yet. Neither an exemption nor a pause stops it, because a new node
    /// that stays tainted serves nobody.
    fn remove_startup_taint(
        &mut self,
        input: &PlanInput,
        state: &NodeState,
        policy: &'a Policy,
        action: &'a ActionSpec,
    ) -> Option<Eligibility> {
        let (node, key) = (state.node, action.remove_taint.as_ref()?.key.as_str());
        let is_ours = self.owned.iter().any(|effect| matches!(effect, Effect::Taint { key: ours, .. } if ours == key));
        if is_ours
            || !node.taints.iter().any(|taint| taint.key == key)
            || self.startup_taints.iter().any(|(_, other)| *other == key)
        {
            return None;
        }
        let trigger = input.trigger_in_this_boot(state, policy, action);
        // A heartbeat can show that a condition is from this boot.
        self.awaits_heartbeat |= trigger != input.trigger(state, policy, action);
        let Trigger::Holds { due } = trigger else { return None };
        self.wake_at(input, due);
        let is_final = |removed: &RemovedTaint| removed.key == key && !removed.while_registering;
        if due > input.now {
            return Some(Eligibility::NotYet);
        } else if node.is_held() {
            return Some(Eligibility::Withheld(WithheldReason::OnHold));
        } else if policy.mode == Mode::Observe {
            return Some(Eligibility::Withheld(WithheldReason::ObserveRemoveTaint));
        } else if !policy.is_in_window(action, input.wall_clock) {
            return Some(Eligibility::Withheld(WithheldReason::OutsideWindow));
        } else if self.record.removed_taints.values().any(is_final) {
            return Some(Eligibility::Withheld(WithheldReason::TaintAlreadyRemoved));
        } else if state.history.late_taints.iter().any(|late| late == key) {
            return Some(Eligibility::Withheld(WithheldReason::TaintAddedLate));
        } else if let Some((eligibility, time)) = startup_test_eligibility(input, state, policy, action, due) {
            self.wake_at(input, time);
            return Some(eligibility);
        }
        let removed = RemovedTaint {
            key: key.into(),
            time: rfc3339(input.wall_clock),
            reason: reason(&input.holding(state, policy, action)),
            boot_id: node.boot_id.clone(),
            while_registering: karpenter::is_registering(node),
        };
        self.record.removed_taints.insert(&policy.name, &action.name, removed);
        self.startup_taints.push((&policy.name, key));
        None
    }
}
