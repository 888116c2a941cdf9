//! How the tests of `verify` stand, and the repair that does nothing but run them on a new node.

use super::running::RunningStep;
use super::state::Transition;
use super::wait::Wait;
use crate::api::{AttemptPurpose, AttemptResult, Repair, RepairAttempt, RepairReason, StepKind};
use crate::policy::Policy;
use crate::repair::agent::order::RESTARTED;
use crate::repair::permit::{Interruption, startup_permit};
use crate::snapshot::NodeSnapshot;

pub const CUT_SHORT_BY_A_HOLD: &str = "a person has taken the node";
/// For a test that is cut short each time. It may be what ends the agent.
const TRIES: usize = 3;

/// Each text completes the word "since".
#[derive(PartialEq)]
pub enum Diagnostics {
    /// Also if there are none.
    Passed,
    /// The number of the first that has no result yet.
    Next(usize),
    Failed(String),
    /// One could not be run, which says nothing about the node.
    NotPossible(String),
}

impl Diagnostics {
    /// Only the tests since the latest step that may have changed the node count.
    pub fn of(repair: &Repair) -> Self {
        let attempts = repair.status.attempts.iter().rev();
        let since = attempts.take_while(|it| !it.is_in_steps() || it.kind == StepKind::Drain || !it.may_have_run());
        let mut made = since.filter(|attempt| attempt.is_a_test());
        let next = match made.next() {
            None => 1,
            Some(latest) => match latest.result {
                None => latest.step,
                Some(AttemptResult::Completed) => latest.step + 1,
                Some(AttemptResult::Failed | AttemptResult::TimedOut) => {
                    return Self::Failed(describe(repair, latest, "has failed"));
                }
                Some(_)
                    if was_cut_short(repair, latest) && made.filter(|it| !it.is_completed()).count() + 1 < TRIES =>
                {
                    latest.step
                }
                Some(_) => return Self::NotPossible(describe(repair, latest, "could not be run")),
            },
        };
        if next > repair.spec.verify.len() { Self::Passed } else { Self::Next(next) }
    }

    pub fn have_begun(repair: &Repair) -> bool {
        !repair.spec.verify.is_empty() && Self::of(repair) != Self::Next(1)
    }
}

/// Rule 2: a hold and a restart of the agent say nothing about the node. A Pod that was lost may have crashed it.
fn was_cut_short(repair: &Repair, test: &RepairAttempt) -> bool {
    test.result == Some(AttemptResult::Cancelled)
        && (repair.status.reason == RepairReason::OnHold || [CUT_SHORT_BY_A_HOLD, RESTARTED].contains(&&*test.output))
}

fn describe(repair: &Repair, attempt: &RepairAttempt, what: &str) -> String {
    let name = repair.step_of(attempt).and_then(|step| step.name()).unwrap_or_default();
    format!("the test {name} {what}: {}", attempt.output)
}

/// The transition of a repair that tests a new node for a `removeTaint`.
pub fn test_new_node(mut running: RunningStep, policy: Option<&Policy>, node: &NodeSnapshot) -> Transition {
    let repair = running.repair;
    match startup_permit(repair, policy, node) {
        Err(Interruption::Cancel(reason, why)) => return Transition::Cancel(reason, why.into()),
        Err(Interruption::Freeze(reason)) => {
            running.timers.current.started = None;
            return Transition::Wait(Wait::Withheld(reason));
        }
        Ok(()) => {}
    }
    if let Some((attempt, step)) = repair.status.open_attempt().and_then(|it| Some((it, repair.step_of(it)?))) {
        return running.follow(attempt, step);
    }
    match Diagnostics::of(repair) {
        Diagnostics::Next(number) => Transition::Order(Some(AttemptPurpose::Verify), number),
        Diagnostics::Passed => Transition::Succeed(RepairReason::Verified, "the node has passed its tests".into()),
        Diagnostics::Failed(cause) => Transition::Stop(RepairReason::TestFailed, cause),
        Diagnostics::NotPossible(cause) => Transition::Stop(RepairReason::StepNotPossible, cause),
    }
}
