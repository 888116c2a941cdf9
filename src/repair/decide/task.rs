//! What the controller has to do for a repair's `remediation`, `deleteNode` and `pod` steps.
//!
//! Each task can be run twice with the effect of once, so a new leader simply runs it again.

use super::memory::{RepairReports, StepReport, TaskKind};
use super::wait::Wait;
use crate::api::{AttemptPod, AttemptResult, Phase, Repair, RepairAttempt, RepairReason, RepairStep, StepKind};

#[derive(Clone, Debug, PartialEq)]
pub struct StepTask {
    pub kind: TaskKind,
    /// As the controller last saw it.
    pub repair: Repair,
    /// The number of the attempt, from 1.
    pub attempt: usize,
}

impl StepTask {
    pub fn its_attempt(&self) -> Option<&RepairAttempt> {
        self.repair.status.attempts.get(self.attempt.checked_sub(1)?)
    }

    pub fn step(&self) -> Option<&RepairStep> {
        self.repair.step_of(self.its_attempt()?)
    }

    pub fn pod(&self) -> Option<&AttemptPod> {
        self.its_attempt()?.pod.as_deref()
    }
}

fn task(repair: &Repair, index: usize, kind: TaskKind) -> StepTask {
    StepTask { kind, repair: repair.clone(), attempt: index + 1 }
}

/// `wait` is what the repair waits for, if it goes on as it is. `has_namesake` says that a new Node of its node's name is
/// Ready. Remediators go by the name, and would take that one for the sick one.
pub fn next_task(
    repair: &Repair,
    reports: &RepairReports,
    wait: Option<&Wait>,
    has_namesake: bool,
) -> Option<StepTask> {
    let status = &repair.status;
    let goes_ahead = wait.is_some_and(|wait| wait.reason() == RepairReason::StepRunning);
    let kind_for = |index: usize, attempt: &RepairAttempt| {
        let kind = match (attempt.kind, attempt.result) {
            (StepKind::DeleteNode, None) if goes_ahead => TaskKind::DeleteNode,
            (StepKind::Pod, None) if goes_ahead => TaskKind::RunPod,
            (StepKind::Pod, Some(_)) if attempt.has_live_pod() => TaskKind::StopPod,
            _ if !attempt.has_object => return None,
            _ if status.outcome().0 != Phase::Running || has_namesake => TaskKind::DeleteObject,
            (_, Some(_)) if wait == Some(&Wait::RemediatorToLetGo) => TaskKind::DeleteObject,

            (_, None) if goes_ahead => TaskKind::CreateObject,
            (_, Some(AttemptResult::Completed)) if matches!(wait, Some(Wait::Recovery(_) | Wait::Evidence(_))) => {
                TaskKind::CheckObject
            }
            (_, Some(AttemptResult::TimedOut)) => TaskKind::MarkTimedOut,
            _ => return None,
        };
        (!reports.task(index + 1, kind).is_some_and(StepReport::is_final)).then(|| task(repair, index, kind))
    };
    let check = matches!(wait, Some(Wait::Templates(_))).then(|| StepTask {
        kind: TaskKind::CheckTemplates,
        repair: repair.clone(),
        attempt: status.attempts.len(),
    });
    check.or_else(|| status.attempts.iter().enumerate().rev().find_map(|(index, attempt)| kind_for(index, attempt)))
}

/// The tasks that delete all objects which the repair has made for remediators.
pub fn object_deletions(repair: &Repair) -> Vec<StepTask> {
    let with_objects = repair.status.attempts.iter().enumerate().filter(|(_, attempt)| attempt.has_object);
    with_objects.map(|(index, _)| task(repair, index, TaskKind::DeleteObject)).collect()
}

/// The tasks that stop the repair's Pods which may still run.
pub fn pod_stops(repair: &Repair) -> impl Iterator<Item = StepTask> {
    let with_pods = repair.status.attempts.iter().enumerate().filter(|(_, attempt)| attempt.has_live_pod());
    with_pods.map(|(index, _)| task(repair, index, TaskKind::StopPod))
}
