//! Decides when the agent writes its conditions, and what: one patch at a time, for all policies together.
//! Nothing here does I/O or reads a clock. Every `Duration` is monotonic time.

use std::sync::Arc;
use std::time::Duration;

use super::refusals::{NOTES, Refusals};
use crate::api::UncheckedPolicy;
use crate::cluster::{Backoff, CallError, Change};
use crate::condition::events::transitions;
use crate::condition::heartbeat::{HeartbeatRequest, HeartbeatSchedule, WriteRateLimiter};
use crate::condition::ownership::owners;
use crate::condition::update::{LastWritten, ORPHANS, UpdateInput, Urgency, Verdicts, plan_update};
use crate::node::Attempt;
use crate::policy::Policies;
use crate::snapshot::{Guard, NodeEdit, NodeSnapshot, is_older};
use crate::telemetry::events::NodeEvent;
use crate::time::Timestamp;

/// Timers follow the monotonic clock and heartbeat periods the wall clock. Waking this much late makes sure that the
/// new period has begun.
const WAKE_UP_MARGIN: Duration = Duration::from_millis(2);

#[derive(Default)]
pub struct AgentState {
    boot_id: String,
    /// `None` while the Node does not exist.
    node: Option<NodeSnapshot>,
    /// The highest resourceVersion seen, on the Node or a policy.
    newest_version: String,
    last_written: LastWritten,
    rate_limiter: WriteRateLimiter,
    heartbeat_request: HeartbeatRequest,
    refusals: Refusals,
    backoff: Backoff,
    retry_at: Duration,
    in_flight: Option<ConditionWrite>,
    writes_heartbeats: bool,
}

struct ConditionWrite {
    urgency: Urgency,
    if_written: LastWritten,
    /// The policies whose conditions it carries, and the one of them that was refused before.
    included: Vec<String>,
    on_trial: Option<String>,
    newest_version: String,
}

pub struct DecisionInput<'a> {
    pub policies: &'a Policies,
    pub verdicts: &'a dyn Verdicts,
    /// No write starts before this, so that new probes can bring their first results.
    pub not_before: Duration,
    pub now: Duration,
    pub wall_clock: Timestamp,
}

pub enum Decision {
    Write(Box<NodeEdit>),
    /// Nothing is to be written before this time, if any, unless something changes.
    Wait {
        until: Option<Duration>,
        desired: Box<NodeSnapshot>,
    },
}

/// What a new version of the Node means for the probes.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum NodeUpdate {
    /// There is none, or it is older than the known one.
    #[default]
    Ignored,
    Changed,
    /// It is the first, or has other labels, so other policies may select it.
    Relabelled,
    /// It is another Node under the same name, and inherits nothing.
    Replaced,
    /// The Node does not exist.
    Gone,
}

#[derive(Default)]
pub struct WriteFeedback {
    pub events: Vec<NodeEvent>,
    pub node: NodeUpdate,
    /// The answer shows that etcd was restored from a snapshot. All watches must relist.
    pub was_restored: bool,
}

impl AgentState {
    pub fn new(boot_id: String) -> Self {
        Self { boot_id, ..Self::default() }
    }

    pub fn boot_id(&self) -> &str {
        &self.boot_id
    }

    pub fn node(&self) -> Option<&NodeSnapshot> {
        self.node.as_ref()
    }

    /// A watch that resumes after a restore of etcd stays silent. The answers to heartbeats show such a restore, so an
    /// agent that writes none has to list instead.
    pub fn can_trust_resumed_watch(&self) -> bool {
        self.writes_heartbeats
    }

    /// Returns whether the watch must list again.
    pub fn policy_watch_changed(&mut self, change: &Change<UncheckedPolicy>) -> bool {
        match change {
            Change::Listed(objects) => {
                objects.iter().map(UncheckedPolicy::resource_version).for_each(|version| self.saw_version(version))
            }
            Change::Applied(object) | Change::Deleted(object) => self.saw_version(object.resource_version()),
            Change::Resumed | Change::Failed => {}
        }
        matches!(change, Change::Resumed) && !self.can_trust_resumed_watch()
    }

    pub fn node_watch_changed(&mut self, change: Change<NodeSnapshot>) -> NodeUpdate {
        match change {
            Change::Failed | Change::Resumed => NodeUpdate::Ignored,
            Change::Listed(mut nodes) if !nodes.is_empty() => self.set_node(nodes.swap_remove(0), true),
            Change::Applied(node) => self.set_node(node, false),
            // The deleted Node is an earlier one: the answer to a write has already brought its replacement.
            Change::Deleted(gone) if self.node.as_ref().is_some_and(|known| gone.uid != known.uid) => {
                NodeUpdate::Ignored
            }
            Change::Listed(_) | Change::Deleted(_) => {
                self.forget_node();
                NodeUpdate::Gone
            }
        }
    }

    fn saw_version(&mut self, version: &str) {
        if !is_older(version, &self.newest_version) {
            version.clone_into(&mut self.newest_version);
        }
    }

    /// A list is accepted `even_if_older`, since etcd may have been restored from a snapshot.
    fn set_node(&mut self, node: NodeSnapshot, even_if_older: bool) -> NodeUpdate {
        let update = match &self.node {
            Some(known) if !even_if_older && is_older(&node.resource_version, &known.resource_version) => {
                return NodeUpdate::Ignored;
            }
            Some(known) if known.uid != node.uid => NodeUpdate::Replaced,
            Some(known) if known.labels == node.labels => NodeUpdate::Changed,
            _ => NodeUpdate::Relabelled,
        };
        if update == NodeUpdate::Replaced {
            self.forget_node();
        }
        self.saw_version(&node.resource_version);
        self.node = Some(node);
        update
    }

    /// Drops all state about the Node, and its write in flight.
    fn forget_node(&mut self) {
        (self.node, self.last_written, self.in_flight, self.writes_heartbeats) =
            (None, LastWritten::default(), None, false);
        self.refusals = Refusals::default();
    }

    /// An edit may be the remedy for a refusal.
    pub fn policies_changed(&mut self, before: &Policies, after: &Policies) {
        let is_edited = |name: &&String| before.get(*name).map(Arc::as_ptr) != after.get(*name).map(Arc::as_ptr);
        before.keys().filter(is_edited).for_each(|name| self.refusals.accepted(name));
    }

    /// `None` while there is no Node, or a write is in flight.
    pub fn decide(&mut self, input: &DecisionInput) -> Option<Decision> {
        let DecisionInput { policies, verdicts, not_before, now, wall_clock } = *input;
        let node = self.node.as_ref().filter(|_| self.in_flight.is_none())?;
        let with_conditions =
            policies.values().filter(|policy| !policy.conditions.is_empty() && policy.applies_to(node));
        let owners = owners(policies, node);
        let has_orphans =
            node.conditions.iter().any(|found| node.is_ours(found) && !owners.contains_key(&*found.type_));
        let names = with_conditions.clone().map(|policy| policy.name.as_str());
        let names: Vec<_> = names.chain(has_orphans.then_some(ORPHANS)).collect();
        let (on_trial, left_out) = self.refusals.select(&names, node, now);
        let (last_written, boot_id) = (&self.last_written, self.boot_id.as_str());
        let mut plan = plan_update(&UpdateInput {
            policies,
            node,
            verdicts,
            last_written,
            boot_id,
            left_out: &left_out,
            now: wall_clock,
        });
        if on_trial.as_deref() == Some(NOTES) {
            (plan.node, plan.if_written) =
                (self.refusals.with_notes(node, policies, boot_id, now), last_written.clone());
        }

        let period = with_conditions.filter(|policy| policy.is_valid()).map(|policy| policy.heartbeat).min();
        self.writes_heartbeats = period.is_some();
        let heartbeat_at = period.map(|period| HeartbeatSchedule::new(&node.name, period)).map(|schedule| {
            if plan.heartbeats.iter().any(|last| schedule.is_due(*last, wall_clock)) {
                now
            } else {
                now + schedule.until_next(wall_clock) + WAKE_UP_MARGIN
            }
        });
        self.heartbeat_request.observe(node.action_record().awaited_report(), wall_clock);
        let requested_in = plan.heartbeats.iter().filter_map(|last| self.heartbeat_request.due_in(*last, wall_clock));
        let requested_at = requested_in.min().map(|wait| now + wait);
        // A suspect has to be tried even if it has no change of its own, since the next suspect waits for its turn.
        let change_at = on_trial.as_ref().map(|_| now).or(self.rate_limiter.earliest_write(plan.urgency));
        let write_at = [heartbeat_at, requested_at, change_at].into_iter().flatten().min();
        let write_at = write_at.map(|at| at.max(self.retry_at).max(not_before));
        if write_at.is_none_or(|at| at > now) {
            if plan.urgency == Urgency::None && write_at.is_some() {
                self.last_written = plan.if_not_written;
            }
            let until = write_at.into_iter().chain(self.refusals.next_retry(now)).min();
            return Some(Decision::Wait { until, desired: Box::new(plan.node) });
        }
        let included = names.into_iter().map(str::to_owned).filter(|name| !left_out.contains(name)).collect();
        let newest_version = self.newest_version.clone();
        self.in_flight = Some(ConditionWrite {
            urgency: plan.urgency,
            if_written: plan.if_written,
            included,
            on_trial,
            newest_version,
        });
        let guard = Guard::plain(self.backoff.is_contended());
        Some(Decision::Write(Box::new(NodeEdit { before: node.clone(), after: plan.node, guard })))
    }

    /// Takes in the end of a write.
    pub fn write_finished(
        &mut self,
        policies: &Policies,
        NodeEdit { before, after, .. }: &NodeEdit,
        result: Result<Attempt<NodeSnapshot>, CallError>,
        now: Duration,
    ) -> WriteFeedback {
        let mut feedback = WriteFeedback::default();
        let Some(write) = self.in_flight.take() else { return feedback };
        match &result {
            Ok(Attempt::Outdated(fresh)) => {
                self.retry_at = now + self.backoff.next_wait_after_conflict();
                feedback.was_restored =
                    is_older(&fresh.resource_version, &before.resource_version) || lost_a_heartbeat(before, fresh);
            }
            Ok(made) => {
                self.rate_limiter.record_write(write.urgency, now);
                match write.on_trial.as_deref() {
                    Some(NOTES) => self.refusals.notes_accepted(now),
                    Some(policy) => self.refusals.accepted(policy),
                    None => {}
                }
                (self.last_written, self.backoff) = (write.if_written, Backoff::default());
                feedback.events = transitions(policies, before, after);
                match made {
                    Attempt::Written(node) => {
                        feedback.was_restored = node.resource_version != before.resource_version
                            && is_older(&node.resource_version, &write.newest_version);
                    }
                    // A dry run goes on as if it had written.
                    _ if self.node.as_ref() == Some(before) => self.node = Some(after.clone()),
                    _ => {}
                }
            }
            Err(error) => {
                self.retry_at = now + self.backoff.next_wait();
                // It may have gone through, so only the Node can say what was last written.
                self.last_written = LastWritten::default();
                if error.is_refusal() {
                    feedback.events.extend(self.refusals.refused(
                        &write.included,
                        write.on_trial.as_deref(),
                        error,
                        now,
                    ));
                }
            }
        }
        if feedback.was_restored {
            (self.newest_version, self.last_written) = (String::new(), LastWritten::default());
        }
        if let Ok(Attempt::Written(node) | Attempt::Outdated(node)) = result {
            feedback.node = self.set_node(node, feedback.was_restored);
        }
        feedback
    }
}

/// Whether `fresh` has an earlier heartbeat of ours than `before`. No other writer sets those.
fn lost_a_heartbeat(before: &NodeSnapshot, fresh: &NodeSnapshot) -> bool {
    let mut ours = before.conditions.iter().filter(|condition| before.uid == fresh.uid && before.is_ours(condition));
    ours.any(|was| fresh.condition(&was.type_).is_some_and(|is| is.heartbeat.is_some() && is.heartbeat < was.heartbeat))
}
