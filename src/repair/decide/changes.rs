//! What a repair may have done to its node so far. That decides how the repair may end, by rule 4.

use super::diagnostics::Diagnostics;
use super::running::has_begun;
use crate::api::{AttemptPurpose, Repair, RepairAttempt, RepairStatus, StepKind};
use crate::snapshot::NodeSnapshot;

/// An agent's attempt that is still open counts only for `may_be_changing`, since the status does not say if it has begun.
pub fn is_required_that_ran(attempt: &RepairAttempt) -> bool {
    let has_run =
        attempt.result.map_or(attempt.pod.as_ref().is_some_and(|pod| pod.started), |_| attempt.may_have_run());
    attempt.purpose == Some(AttemptPurpose::Required) && has_run
}

fn after_drain(status: &RepairStatus) -> impl Iterator<Item = &RepairAttempt> {
    status.attempts.iter().skip_while(|attempt| attempt.kind != StepKind::Drain)
}

/// The required steps that have run on the emptied node. Unlike a gate before the drain, they are there to change it.
pub fn required_after_drain(status: &RepairStatus) -> impl Iterator<Item = &RepairAttempt> {
    after_drain(status).filter(|attempt| is_required_that_ran(attempt))
}

pub fn was_changed(status: &RepairStatus) -> bool {
    status.last_change().is_some() || required_after_drain(status).next().is_some()
}

/// Whether a required step is under way on the emptied node. A Pod may exist before the status names it.
pub fn may_be_changing(repair: &Repair, node: Option<&NodeSnapshot>) -> bool {
    after_drain(&repair.status).any(|attempt| {
        attempt.result.is_none()
            && attempt.purpose == Some(AttemptPurpose::Required)
            && (attempt.kind == StepKind::Pod || has_begun(repair, attempt, node))
    })
}

/// Whether the node was worked on, and has not passed its tests since.
pub fn is_untested(repair: &Repair) -> bool {
    (was_changed(&repair.status) || Diagnostics::have_begun(repair)) && Diagnostics::of(repair) != Diagnostics::Passed
}

/// Whether the attempt is a Pod on another node, such as a gate on the cluster's health.
pub fn runs_elsewhere(repair: &Repair, attempt: &RepairAttempt) -> bool {
    repair.step_of(attempt).and_then(|step| step.pod.as_ref()).is_some_and(|pod| !pod.runs_on_the_node())
}

/// Whether any step but a drain may have run on the node, and so may be what has broken it.
pub fn may_have_broken_it(repair: &Repair) -> bool {
    let ran_there = |attempt: &RepairAttempt| {
        attempt.purpose == Some(AttemptPurpose::Required) && attempt.may_have_run() && !runs_elsewhere(repair, attempt)
    };
    was_changed(&repair.status) || repair.status.attempts.iter().any(ran_there)
}

/// Whether the repair has begun, and has got no further than gates that run elsewhere.
pub fn is_still_at_its_gates(repair: &Repair) -> bool {
    let is_gate = |attempt| runs_elsewhere(repair, attempt) && attempt.purpose == Some(AttemptPurpose::Required);
    !repair.status.attempts.is_empty() && repair.status.attempts.iter().all(is_gate)
}
