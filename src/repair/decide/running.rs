//! Follows an attempt that runs on a machine: an agent's step by its answer, and a Pod by the reports of its task.
//!
//! It needs no policy, and no Node either, since `finally` steps run even when those are gone.

use std::time::Duration;

use super::memory::{RepairReports, RepairTimers, StepReport, TaskKind};
use super::state::{Transition, not_possible};
use super::wait::Wait;
use crate::api::{AttemptResult, Repair, RepairAttempt, RepairStep, StepKind};
use crate::repair::agent::order::RESTARTED;
use crate::snapshot::{AgentAnswer, AgentObstacle, NodeSnapshot};

/// The agent of a node that is not Ready gets only this long to take up its step.
const TAKE_UP_WHEN_NOT_READY: Duration = Duration::from_secs(60);

pub struct RunningStep<'a> {
    pub repair: &'a Repair,
    pub node: Option<&'a NodeSnapshot>,
    pub reports: &'a RepairReports,
    pub timers: &'a mut RepairTimers,
    pub now: Duration,
}

/// Whether it is too late to call back `attempt`, which is the repair's open one.
pub fn has_begun(repair: &Repair, attempt: &RepairAttempt, node: Option<&NodeSnapshot>) -> bool {
    match node {
        _ if attempt.kind == StepKind::Pod => attempt.pod.is_some(),
        Some(node) => !attempt.is_of_boot(node.boot_id.as_deref()) || answer_to_latest(repair, node).is_some(),
        None => true,
    }
}

fn answer_to_latest(repair: &Repair, node: &NodeSnapshot) -> Option<AgentAnswer> {
    node.repair_record()?.answer.filter(|answer| answer.is_about(&repair.uid, repair.status.attempts.len()))
}

impl RunningStep<'_> {
    /// `attempt` is the repair's open one.
    pub fn follow(&mut self, attempt: &RepairAttempt, step: &RepairStep) -> Transition {
        match (&step.pod, self.node) {
            (Some(pod), node) if node.is_some() || !pod.runs_on_the_node() => self.follow_pod(attempt, step),
            (None, Some(node)) => self.follow_agent(node, attempt, step),
            _ => Transition::EndAttempt(AttemptResult::Skipped, "the Node is gone".into()),
        }
    }

    fn number(&self) -> usize {
        self.repair.status.attempts.len()
    }

    fn is_overdue(&mut self, timeout: Duration) -> bool {
        self.timers.is_overdue(timeout, self.now)
    }

    /// However long the step had to wait, it gets its whole timeout.
    fn note_start(&mut self) {
        if !std::mem::replace(&mut self.timers.current.is_taken_up, true) {
            self.timers.current.started = None;
        }
    }

    fn await_end(&mut self, kind: StepKind, step: &RepairStep) -> Transition {
        if self.is_overdue(step.timeout()) {
            let output = format!("it did not end within {} seconds", step.timeout().as_secs());
            Transition::EndAttempt(AttemptResult::TimedOut, output)
        } else {
            Transition::Wait(Wait::Step(kind))
        }
    }

    /// Rule 2: only what the Pod's containers have done is a result.
    fn follow_pod(&mut self, attempt: &RepairAttempt, step: &RepairStep) -> Transition {
        if attempt.pod.as_ref().is_some_and(|pod| pod.started) {
            self.note_start();
        }
        match self.reports.task(self.number(), TaskKind::RunPod).cloned() {
            Some(StepReport::Done(output)) => Transition::EndAttempt(AttemptResult::Completed, output),
            Some(StepReport::Failed(output)) => Transition::EndAttempt(AttemptResult::Failed, output),
            // What has begun may have changed the node, and a refusal would say that it has not.
            Some(StepReport::Lost(cause)) if self.timers.current.is_taken_up => {
                not_possible(AttemptResult::Cancelled, cause)
            }
            Some(StepReport::Lost(cause)) => not_possible(AttemptResult::Refused, cause),
            Some(StepReport::Running) => self.await_end(attempt.kind, step),
            Some(StepReport::Refused(cause) | StepReport::Unfinished(cause)) if self.is_overdue(step.timeout()) => {
                let has_run = self.timers.current.is_taken_up;
                not_possible(if has_run { AttemptResult::Cancelled } else { AttemptResult::Refused }, cause)
            }
            Some(StepReport::Refused(cause) | StepReport::Unfinished(cause)) => Transition::Wait(Wait::PodStart(cause)),
            Some(StepReport::PodChanged(_)) | None => Transition::Wait(Wait::Step(attempt.kind)),
        }
    }

    fn follow_agent(&mut self, node: &NodeSnapshot, attempt: &RepairAttempt, step: &RepairStep) -> Transition {
        let answer = answer_to_latest(self.repair, node);
        // The kubelet's word on the boot counts, and not the agent's.
        if !attempt.is_of_boot(node.boot_id.as_deref()) {
            let (result, output) = match answer {
                _ if attempt.kind == StepKind::Reboot => {
                    (AttemptResult::Completed, "the node has a new boot ID".into())
                }
                Some(answer) if answer.result == Some(AttemptResult::Completed) => {
                    (AttemptResult::Completed, answer.output)
                }
                _ => (AttemptResult::Failed, "the node was rebooted before the step had completed".into()),
            };
            // A reboot's timeout allows for the boot, and that of any other step does not.
            if attempt.kind != StepKind::Reboot {
                self.timers.current.started = None;
            }
            return Transition::EndAttempt(result, output);
        }
        let Some(answer) = answer else {
            let obstacle = node.repair_record().and_then(|record| record.obstacle);
            return match obstacle.filter(|it| it.repair_uid == self.repair.uid && it.attempt == self.number()) {
                Some(obstacle) => self.await_obstacle(attempt.kind, step, obstacle),
                None => self.await_take_up(node, attempt.kind, step),
            };
        };
        self.note_start();
        match answer.result {
            Some(AttemptResult::Refused) => not_possible(AttemptResult::Refused, answer.output),
            Some(AttemptResult::Completed) => Transition::EndAttempt(AttemptResult::Completed, answer.output),
            // Rule 2: the agent's own restart fails no test.
            Some(_) if attempt.is_a_test() && answer.output == RESTARTED => {
                Transition::EndAttempt(AttemptResult::Cancelled, answer.output)
            }
            Some(_) => Transition::EndAttempt(AttemptResult::Failed, answer.output),
            None => self.await_end(attempt.kind, step),
        }
    }

    fn await_obstacle(&mut self, kind: StepKind, step: &RepairStep, obstacle: AgentObstacle) -> Transition {
        let AgentObstacle { cause, inhibited, .. } = obstacle;
        match (self.is_overdue(step.timeout()), inhibited) {
            (false, true) => Transition::Wait(Wait::Inhibitors(cause)),
            (false, false) => Transition::Wait(Wait::Retry(kind, cause)),
            // Rule 3: a harsher step would end the very work that the lock protects.
            (true, true) => not_possible(AttemptResult::Refused, format!("the node was not rebooted, since {cause}")),
            (true, false) => Transition::EndAttempt(AttemptResult::Skipped, cause),
        }
    }

    fn await_take_up(&mut self, node: &NodeSnapshot, kind: StepKind, step: &RepairStep) -> Transition {
        if !node.is_ready() && self.is_overdue(step.timeout().min(TAKE_UP_WHEN_NOT_READY)) {
            Transition::EndAttempt(AttemptResult::Skipped, "no agent took it up, and the node is not Ready".into())
        } else if self.is_overdue(step.timeout()) {
            let remedy = "check that one runs on the node, and the chart value agent.allowRepair";
            not_possible(AttemptResult::Skipped, format!("no agent took up {}: {remedy}", kind.as_str()))
        } else {
            Transition::Wait(Wait::Step(kind))
        }
    }
}
