//! Decides which conditions the agent should write to its Node, and how urgent that write is.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use chrono::SubsecRound;

use super::assess::{Assessment, Health, assess};
use super::latched::was_evaluated_in_this_boot;
use super::ownership::owners;
use crate::api::{ConditionSpec, ConditionStatus, reason};
use crate::policy::{Policies, Policy};
use crate::probe::verdict::outcome::Outcome;
use crate::snapshot::{Author, Condition, ConditionRecord, NodeSnapshot, PolicyRecord, Stored, short_uid};
use crate::text::{MESSAGE_LIMIT, Text, one_line, same_but_for_numbers};
use crate::time::Timestamp;

/// Stands for the orphaned conditions in a list of policy names. No policy can have this name.
pub const ORPHANS: &str = "";

/// The current results of the agent's probes.
pub trait Verdicts {
    /// `None` while the probe is pending.
    fn verdict(&self, policy: &str, probe: &str) -> Option<&Outcome>;
    /// False when a result is overdue, so that the verdict says nothing about now.
    fn on_schedule(&self, policy: &str, probe: &str) -> bool;
    /// The verdict, or while the probe is pending the outcome of its last run. `None` if no run has ended since the agent
    /// started or the probe was edited.
    fn provisional_verdict(&self, policy: &str, probe: &str) -> Option<&Outcome>;
    /// Why a probe that is pending or overdue has no verdict, if that is known.
    fn waits_for(&self, _policy: &str, _probe: &str) -> Option<String> {
        None
    }
}

/// What the agent last wrote. Comparing with it tells someone else's edit from a change of the agent's own.
#[derive(Clone, Debug, Default)]
pub struct LastWritten {
    conditions: BTreeMap<Text, WrittenCondition>,
    record: Stored<ConditionRecord>,
}

#[derive(Clone, Debug)]
struct WrittenCondition {
    condition: Condition,
    failing: Vec<String>,
}

/// Why a write is needed before the next heartbeat, from the least urgent to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    /// Any difference can wait for the next heartbeat.
    None,
    /// Someone else edited a condition or the annotation that the agent owns.
    Restore,
    /// The agent has something new to report.
    Change,
}

/// The result of [`plan_update`].
#[derive(Debug)]
pub struct ConditionUpdate {
    /// The Node as it should be, with fresh heartbeats.
    pub node: NodeSnapshot,
    pub urgency: Urgency,
    /// The last heartbeat of each condition that is due a fresh one in every period.
    pub heartbeats: Vec<Option<Timestamp>>,
    /// What to remember once `node` is written.
    pub if_written: LastWritten,
    /// What to remember if nothing is urgent and nothing is written.
    pub if_not_written: LastWritten,
}

pub struct UpdateInput<'a> {
    pub policies: &'a Policies,
    pub node: &'a NodeSnapshot,
    pub verdicts: &'a dyn Verdicts,
    pub last_written: &'a LastWritten,
    /// The boot ID as the kernel gives it. The one in the Node's status may lag behind.
    pub boot_id: &'a str,
    /// The policies whose conditions the server refuses. They are left as they are, so that the others can be written.
    /// It may also have [`ORPHANS`].
    pub left_out: &'a [String],
    pub now: Timestamp,
}

/// What one condition should say.
struct DesiredCondition {
    condition: Condition,
    failing: Vec<String>,
    /// Whether it was evaluated on schedule. Only then does it get a new heartbeat time.
    renews_heartbeat: bool,
    /// Whether it comes from the policy's current spec.
    is_up_to_date: bool,
}

/// Works out the conditions and the annotation that the Node should have, without the orphaned conditions.
pub fn plan_update(inputs: &UpdateInput) -> ConditionUpdate {
    let UpdateInput { policies, node, last_written, .. } = *inputs;
    let owners = owners(policies, node);
    let mut plan = ConditionUpdate {
        node: node.clone(),
        urgency: Urgency::None,
        heartbeats: Vec::new(),
        if_written: LastWritten::default(),
        if_not_written: LastWritten::default(),
    };
    let mut record = node.new_condition_record(inputs.boot_id);
    for policy in policies.values().filter(|policy| policy.applies_to(node)) {
        if inputs.left_out.contains(&policy.name) {
            let earlier = node.condition_record();
            if earlier.boot_id == record.boot_id && earlier.node_uid == record.node_uid {
                record.entries_mut().extend(
                    earlier
                        .policies
                        .get_key_value(policy.name.as_str())
                        .map(|(name, entry)| (Text::clone(name), entry.clone())),
                );
            } else {
                // The new record would make verdicts from an earlier boot pass for this one's.
                let is_its =
                    |found: &Condition| owners.get(&*found.type_).is_some_and(|owner| owner.name == policy.name);
                plan.node.conditions.retain(|found| !(is_its(found) && node.is_ours(found)));
            }
            continue;
        }
        let (mut types, mut is_up_to_date) = (Vec::new(), policy.is_valid());
        for (type_, _) in owners.iter().filter(|(_, owner)| owner.name == policy.name) {
            let desired = inputs.desired_condition(policy, type_);
            is_up_to_date &= desired.as_ref().is_some_and(|desired| desired.is_up_to_date);
            if let Some(desired) = desired {
                types.push(Text::clone(&desired.condition.type_));
                plan.add(inputs, desired);
            }
        }
        if !types.is_empty() || !policy.probes.is_empty() {
            let uid = Text::from(short_uid(&policy.uid));
            let earlier = node.condition_record().policies.get(policy.name.as_str()).filter(|entry| entry.uid == uid);
            let generation =
                if is_up_to_date { policy.generation } else { earlier.map_or(0, |entry| entry.generation) };
            let latched = inputs.latched(policy, earlier);
            record
                .entries_mut()
                .insert(policy.name.as_str().into(), PolicyRecord { uid, generation, types, latched, refused: None });
        }
    }

    let removes_orphans = !inputs.left_out.iter().any(|name| name == ORPHANS);
    let is_orphaned = |found: &Condition| removes_orphans && node.is_ours(found) && !owners.contains_key(&*found.type_);
    for orphan in node.conditions.iter().filter(|found| is_orphaned(found)) {
        plan.raise_urgency(!last_written.conditions.contains_key(&orphan.type_));
    }
    plan.node.conditions.retain(|found| !is_orphaned(found));
    plan.node.condition_annotation = record.stored();
    if plan.node.condition_annotation != node.condition_annotation {
        plan.raise_urgency(plan.node.condition_annotation == last_written.record);
    }
    plan.if_written.record = plan.node.condition_annotation.clone();
    plan.if_not_written.record = node.condition_annotation.clone();
    plan
}

impl ConditionUpdate {
    /// Asks for a write before the next heartbeat.
    fn raise_urgency(&mut self, undoes_an_edit: bool) {
        self.urgency = self.urgency.max(if undoes_an_edit { Urgency::Restore } else { Urgency::Change });
    }

    /// Puts a condition into the plan, and raises the urgency if the Node differs in a way that cannot wait.
    fn add(
        &mut self,
        inputs: &UpdateInput,
        DesiredCondition { condition, failing, renews_heartbeat, .. }: DesiredCondition,
    ) {
        let type_ = Text::clone(&condition.type_);
        let (found, remembered) = (inputs.node.condition(&type_), inputs.last_written.conditions.get(&type_));
        let same = |other: &Condition| {
            (other.status, &other.reason, other.transition)
                == (condition.status, &condition.reason, condition.transition)
        };
        let unchanged = remembered.is_some_and(|last| same(&last.condition) && last.failing == failing);
        let node_matches = found.is_some_and(|found| match remembered {
            _ if !same(found) => false,
            _ if found.message == condition.message => true,
            // No heartbeat will come to carry the message.
            _ if !renews_heartbeat => false,
            Some(last) => unchanged && found.message == last.condition.message,
            None => same_but_for_numbers(&found.message, &condition.message),
        });
        if !node_matches || remembered.is_some_and(|last| same(&last.condition) && last.failing != failing) {
            self.raise_urgency(unchanged && renews_heartbeat);
        }
        if renews_heartbeat {
            self.heartbeats.push(inputs.last_reported(&type_).and_then(|last| last.heartbeat));
        }
        if let Some(found) = found {
            // Remember the agent's own heartbeat time, so that another writer's cannot decide when the next one is due.
            let heartbeat = remembered.map_or(found.heartbeat, |last| last.condition.heartbeat);
            let on_node =
                WrittenCondition { condition: Condition { heartbeat, ..found.clone() }, failing: failing.clone() };
            self.if_not_written.conditions.insert(Text::clone(&type_), on_node);
        }
        self.node.set_condition(condition.clone());
        self.if_written.conditions.insert(type_, WrittenCondition { condition, failing });
    }
}

impl UpdateInput<'_> {
    /// The condition as nodepulse last reported it, ignoring edits by others where possible: the Node's copy if the
    /// controller marked it stale or pending, else what the agent last wrote, else the Node's copy.
    fn last_reported(&self, type_: &str) -> Option<&Condition> {
        let found = self.node.condition(type_).filter(|_| !self.node.record_is_inherited());
        let marked_unknown = found.filter(|found| found.is_stale() || found.is_unknown_for(reason::PENDING));
        marked_unknown.or(self.last_written.conditions.get(type_).map(|last| &last.condition)).or(found)
    }

    /// What the condition should say. `None` leaves a condition that is being adopted to the other tool until there is
    /// a verdict to replace it with.
    fn desired_condition(&self, policy: &Policy, type_: &str) -> Option<DesiredCondition> {
        let last = self.last_reported(type_);
        let Some(spec) = policy.condition(type_).filter(|_| policy.is_valid()) else {
            return Some(self.invalid_policy_condition(policy, type_));
        };
        let on_schedule = spec.probes.iter().all(|probe| self.verdicts.on_schedule(&policy.name, probe));
        let verdict = |probe: &str| {
            self.verdicts.verdict(&policy.name, probe).filter(|_| self.verdicts.on_schedule(&policy.name, probe))
        };
        let assessment = assess(policy, spec, verdict, |probe| self.verdicts.waits_for(&policy.name, probe));
        let undecided = assessment.health == Health::Unknown && !assessment.possible_health.is_empty();

        if let Some(last) = last {
            let record = self.node.condition_record();
            if undecided && record.owner_of(type_).is_none() && last.author != Author::Nodepulse {
                return None;
            }
            let from_this_boot = record.boot_id == self.boot_id && record.owner_of(type_) == Some(&policy.name);
            if (last.is_stale() && undecided) || (from_this_boot && keeps_earlier_verdict(last, spec, &assessment)) {
                let renews_heartbeat = on_schedule && !last.is_stale() && self.is_confirmed(policy, spec, last);
                let heartbeat = if renews_heartbeat { Some(self.now()) } else { last.heartbeat };
                let failing =
                    self.last_written.conditions.get(type_).map(|last| last.failing.clone()).unwrap_or_default();
                return Some(DesiredCondition {
                    condition: Condition { heartbeat, ..last.clone() },
                    failing,
                    renews_heartbeat,
                    is_up_to_date: false,
                });
            }
        }
        let Assessment { health, reason, message, failing, possible_health } = assessment;
        let renews_heartbeat = on_schedule || !undecided;
        let condition = self.condition(type_, health.status(spec.true_when), &reason, &message, renews_heartbeat);
        Some(DesiredCondition {
            condition,
            failing,
            renews_heartbeat,
            is_up_to_date: possible_health.iter().all(|possible| *possible == health),
        })
    }

    /// Whether the runs so far agree with an earlier verdict. An agent that keeps dying before its probes reach their
    /// thresholds must not keep that verdict fresh against what they see.
    fn is_confirmed(&self, policy: &Policy, spec: &ConditionSpec, earlier: &Condition) -> bool {
        let so_far = assess(policy, spec, |probe| self.verdicts.provisional_verdict(&policy.name, probe), |_| None);
        so_far.possible_health.is_empty() && so_far.health == Health::of(earlier.status, spec.true_when)
    }

    /// The names of the policy's latched probes. One that has no verdict yet stays as `earlier` has it.
    fn latched(&self, policy: &Policy, earlier: Option<&PolicyRecord>) -> Vec<Text> {
        let earlier = earlier.filter(|_| was_evaluated_in_this_boot(policy, self.node, self.boot_id));
        let is_latched = |name: &&str| match self.verdicts.verdict(&policy.name, name) {
            Some(verdict) => matches!(verdict, Outcome::Fail(_)),
            None => earlier.is_some_and(|earlier| earlier.latched.iter().any(|latched| **latched == **name)),
        };
        let can_latch =
            policy.probes.iter().filter(|probe| probe.can_latch() && policy.references_probe(&probe.spec.name));
        can_latch.map(|probe| probe.spec.name.as_str()).filter(is_latched).map(Text::from).collect()
    }

    /// The condition of an invalid policy: Unknown with the cause, unless it is already marked stale.
    fn invalid_policy_condition(&self, policy: &Policy, type_: &str) -> DesiredCondition {
        let message = one_line(&format!("policy {} is invalid: {}", policy.name, policy.cause()), MESSAGE_LIMIT);
        let condition = match self.last_reported(type_) {
            Some(marked_unknown) if marked_unknown.is_stale() => marked_unknown.clone(),
            _ => self.condition(type_, ConditionStatus::Unknown, reason::INVALID_POLICY, &message, false),
        };
        DesiredCondition { condition, failing: Vec::new(), renews_heartbeat: false, is_up_to_date: false }
    }

    /// Builds a condition, and keeps the earlier transition time if the status has not changed.
    fn condition(
        &self,
        type_: &str,
        status: ConditionStatus,
        reason: &str,
        message: &str,
        renews_heartbeat: bool,
    ) -> Condition {
        let last = self.last_reported(type_);
        // The Node may hold a later write of ours than we remember, whose answer was lost.
        let later =
            self.node.condition(type_).filter(|found| last.is_some_and(|last| found.transition >= last.transition));
        let since =
            last.into_iter().chain(later).find(|known| known.status == status).and_then(|known| known.transition);
        Condition {
            type_: type_.into(),
            status,
            reason: reason.into(),
            message: message.into(),
            heartbeat: last.filter(|_| !renews_heartbeat).and_then(|last| last.heartbeat).or(Some(self.now())),
            transition: since.or(Some(self.now())),
            author: Author::Nodepulse,
        }
    }

    fn now(&self) -> Timestamp {
        self.now.trunc_subsecs(0)
    }
}

/// Whether to keep an earlier verdict, because the probes that are still pending may yet confirm it.
fn keeps_earlier_verdict(last: &Condition, spec: &ConditionSpec, assessment: &Assessment) -> bool {
    let was_a_verdict = last.status != ConditionStatus::Unknown || last.is_unknown_for(reason::PROBE_ERROR);
    was_a_verdict
        && assessment.health != Health::Healthy
        && assessment.possible_health.contains(&Health::of(last.status, spec.true_when))
}
