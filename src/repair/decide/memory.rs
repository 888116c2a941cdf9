//! What the leader remembers of one repair, besides the `NodeRepair` itself. Losing it can only delay the repair.

use std::time::Duration;

use crate::action::drain::DrainReport;
use crate::api::AttemptPod;
use crate::snapshot::Condition;
use crate::text::Text;
use crate::time::Timestamp;

/// Something that the controller does for a step.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TaskKind {
    DeleteNode,
    CreateObject,
    /// Looks whether the other operator has given up.
    CheckObject,
    MarkTimedOut,
    DeleteObject,
    /// Looks whether the server would take the Pod of each step.
    CheckTemplates,
    RunPod,
    StopPod,
}

/// How one run of a task ended, with a line for a person.
#[derive(Clone, Debug, PartialEq)]
pub enum StepReport {
    Done(String),
    /// The step cannot cure the node, and the next may be tried.
    Failed(String),
    /// Nothing was done, as for lack of a permission or a template. The task is run again.
    Refused(String),
    /// It may have been done, or has something to wait for. The task is run again.
    Unfinished(String),
    /// The attempt is to name this Pod, or none, before the task is run again.
    PodChanged(Option<AttemptPod>),
    /// The attempt's Pod runs. The task is run again.
    Running,
    /// The attempt's Pod may have run, and will never have a result.
    Lost(String),
}

/// What the controller's own calls have brought, each with the number of its attempt.
#[derive(Default)]
pub struct RepairReports {
    tasks: Vec<(usize, TaskKind, StepReport)>,
    drain: Option<(usize, DrainReport)>,
    pub is_task_running: bool,
}

/// Times are on the controller's observed clock.
#[derive(Clone, Default)]
pub struct RepairTimers {
    /// The number of the attempt that `current` is for.
    attempt: usize,
    pub(super) current: AttemptTimers,
    /// The number of the latest attempt that may have cured the node, and the conditions as they were at its end.
    pub(super) at_last_cure: Option<(usize, Heartbeats)>,
    /// The earliest time at which something that the last decision waited for runs out.
    pub wake_at: Option<Duration>,
    /// Whether the last decision found the node healthy for long enough, and lacked only the agent's word for it.
    pub(super) needs_heartbeat: bool,
}

#[derive(Clone, Default)]
pub(super) struct AttemptTimers {
    /// From when the step's timeout counts. `None` while it does not.
    pub started: Option<Duration>,
    /// Whether the agent has been seen to take the attempt up, or its Pod to start.
    pub is_taken_up: bool,
    /// Since when every decision has waited for something that the repair gives up on in the end.
    pub impatient_since: Option<Duration>,
    pub is_impatient: bool,
    /// One for each standard, since a node can meet one and not the other.
    pub cured: HealthTimers,
    pub healthy: HealthTimers,
    /// Whether the trigger has been false since the step.
    pub trigger_was_clear: bool,
    /// When the first sickness began that was about to bring a harsher step.
    pub first_sick: Option<Duration>,
    /// Since when the Node has been on its way out.
    pub deleted_since: Option<Duration>,
}

#[derive(Clone, Default)]
pub(super) struct HealthTimers {
    /// Since when the node has met the standard without a break.
    pub since: Option<Duration>,
    /// The conditions as they were when `verifySeconds` had passed.
    pub when_verified: Option<Heartbeats>,
}

/// When each of some conditions was last written, by its writer's clock. So it is only ever tested for a change.
#[derive(Clone)]
pub(super) struct Heartbeats(Vec<(Text, Option<Timestamp>, Option<Timestamp>)>);

impl Heartbeats {
    pub fn of<'a>(conditions: impl Iterator<Item = &'a Condition>) -> Self {
        Self(conditions.map(|found| (Text::clone(&found.type_), found.heartbeat, found.transition)).collect())
    }

    pub fn is_written_since(&self, condition: &Condition) -> bool {
        !self.0.contains(&(Text::clone(&condition.type_), condition.heartbeat, condition.transition))
    }
}

impl StepReport {
    pub fn is_final(&self) -> bool {
        matches!(self, Self::Done(_) | Self::Failed(_) | Self::Lost(_))
    }
}

impl RepairReports {
    pub fn task_ended(&mut self, attempt: usize, kind: TaskKind, report: StepReport) {
        self.tasks.retain(|(number, of, _)| (*number, *of) != (attempt, kind));
        self.tasks.push((attempt, kind, report));
        self.is_task_running = false;
    }

    pub(super) fn task(&self, attempt: usize, kind: TaskKind) -> Option<&StepReport> {
        self.tasks.iter().find(|(number, of, _)| (*number, *of) == (attempt, kind)).map(|(.., report)| report)
    }

    pub fn drain_progressed(&mut self, attempt: usize, report: DrainReport) {
        self.drain = Some((attempt, report));
    }

    pub(super) fn drain(&self, attempt: usize) -> Option<&DrainReport> {
        self.drain.as_ref().filter(|(number, _)| *number == attempt).map(|(_, report)| report)
    }
}

impl RepairTimers {
    /// The timers with which the next decision begins. A new attempt has new ones.
    pub(super) fn for_attempt(&self, attempt: usize) -> Self {
        let mut current = if self.attempt == attempt { self.current.clone() } else { AttemptTimers::default() };
        if !std::mem::take(&mut current.is_impatient) {
            current.impatient_since = None;
        }
        Self { attempt, current, at_last_cure: self.at_last_cure.clone(), wake_at: None, needs_heartbeat: false }
    }

    /// Whether `time` has come. If not, the repair is decided on again then. Every comparison with the clock goes
    /// through here, so that no wait lacks its deadline.
    pub(super) fn has_come(&mut self, time: Duration, now: Duration) -> bool {
        if now < time {
            self.wake_at = Some(self.wake_at.map_or(time, |earlier| earlier.min(time)));
        }
        now >= time
    }

    /// Whether the attempt has taken `timeout`, without the time before its last hold.
    pub(super) fn is_overdue(&mut self, timeout: Duration, now: Duration) -> bool {
        let started = *self.current.started.get_or_insert(now);
        self.has_come(started + timeout, now)
    }
}
