//! The one decision about a repair: from the repair, its policy, its Node, the budget and the time, to its next status
//! and the calls to make. Each change of the status is stored before the decision that follows from it is made.
//!
//! Nothing here does I/O or reads a clock. Besides the `NodeRepair`, the leader keeps only timers and the reports of its own
//! calls (`memory`), and a new leader starts those from zero.
//!
//! [`decide`] reads the repair's `state`, finds a [`transition`], and writes it into the `status`. That first looks for what
//! cancels or freezes a repair in any state. If nothing does, [`advance`] has one arm for each state. The other files
//! each answer one question from the same `context`, and none calls back into this one.
//!
//! | question | answered in |
//! |---|---|
//! | May this step go ahead? | `gates` |
//! | How has the attempt ended? | `attempt`, `running` |
//! | Is the node cured, healthy or sick? | `verify`, `diagnostics` |
//! | What may the repair have done to the node? | `changes` |
//! | Has another Node taken a deleted one's place? | `replacement` |
//! | What is left to do once it has ended? | `finally` |
//! | What does it wait for, and which call does it need? | `wait`, `task` |

mod attempt;
mod changes;
mod context;
mod diagnostics;
mod finally;
pub mod gates;
pub mod memory;
mod replacement;
mod running;
mod state;
pub mod status;
pub mod task;
pub mod verify;
pub mod wait;

use chrono::SubsecRound;

use self::attempt::{await_effects, follow_attempt};
use self::changes::{
    is_required_that_ran, is_still_at_its_gates, is_untested, may_be_changing, may_have_broken_it,
    required_after_drain, runs_elsewhere, was_changed,
};
use self::context::RepairContext;
use self::diagnostics::{CUT_SHORT_BY_A_HOLD, Diagnostics, test_new_node};
use self::finally::{defer_end, run_finally};
use self::gates::{Stage, await_remediator, blocking_gate, debounce_failure, end_after_edit, out_of_steps};
use self::memory::{AttemptTimers, Heartbeats, RepairReports, RepairTimers, StepReport, TaskKind};
use self::replacement::{await_replacement, joined_since};
use self::running::RunningStep;
use self::state::{RepairState, Transition, next_step};
use self::status::{NodeOutcome, apply, end_attempt_by_deletion, note_answer, note_reports, release};
use self::task::{StepTask, next_task};
use self::verify::{RequiredHealth, Verification, new_problem, partly_cleared, symptoms, verify};
use self::wait::Wait;
use super::permit::{Interruption, entry, has_effects, permit};
use crate::action::repair::history::has_new_ack;
use crate::action::{
    AfterDrain, DrainHold, DrainOrder, NodeState, PlanInput, StepBudget, Trigger, WithheldReason,
    is_released_by_a_silence,
};
use crate::api::{
    AttemptPurpose, AttemptResult, AwaitedReport, Phase, Repair, RepairAttempt, RepairReason, RepairStatus, RepairStep,
    StepKind,
};
use crate::policy::Policy;
use crate::text::Text;

pub struct RepairDecision {
    /// It equals the repair's own status if there is nothing to write.
    pub status: RepairStatus,
    /// To be run if there is nothing to write.
    pub task: Option<StepTask>,
    pub drain: Option<DrainOrder>,
    /// For the next decision.
    pub timers: RepairTimers,
    /// `Some` if a change of any Node that has joined since this time can change the decision.
    pub awaits_nodes_since: Option<i64>,
}

/// `budget` gives a policy's budget as it stands.
pub fn decide(
    input: &PlanInput,
    repair: &Repair,
    budget: &dyn Fn(&Policy) -> StepBudget,
    reports: &RepairReports,
    timers: &RepairTimers,
) -> RepairDecision {
    let (mut status, now) = (repair.status.clone(), input.wall_clock.trunc_subsecs(0));
    let mut timers = timers.for_attempt(status.attempts.len());
    let by_name = input.nodes.state(&repair.spec.node_name);
    let found = by_name.filter(|state| state.node.uid == repair.spec.node_uid);
    let node = found.filter(|state| !state.node.is_deleting);
    let state = RepairState::of(repair, node.is_none());

    if node.is_none() {
        status.node_deletion_time.get_or_insert(now);
    }
    note_reports(&mut status, reports);
    if let Some(state) = found {
        note_answer(&mut status, repair, state.node);
    }
    let is_acknowledged = repair.has_ack || found.is_some_and(|state| has_new_ack(state.node, &status));
    let (transition, outcome) = match state {
        RepairState::Ended => (Transition::Stay, NodeOutcome::Sick),
        _ if status.phase == Phase::Failed && is_acknowledged => {
            release(&mut status, "it was acknowledged");
            status.acknowledged_time = Some(now);
            (Transition::Stay, NodeOutcome::Sick)
        }
        _ => transition(input, repair, (state, found), budget, reports, &mut timers),
    };
    let transition = match transition {
        // No step overlaps the Pod of an earlier one, which may be about to undo it.
        Transition::Order(..) if status.attempts.iter().any(RepairAttempt::has_live_pod) => {
            Transition::Wait(Wait::EarlierStep)
        }
        other => other,
    };
    if matches!(state, RepairState::Replacing(_)) && status.is_active() {
        end_attempt_by_deletion(&mut status, now);
    }
    apply(&mut status, repair, &transition, outcome, found.map(|state| state.node), now);
    defer_end(&mut status, repair, now);

    let wait = if let Transition::Wait(wait) = &transition { Some(wait) } else { None };
    // Verification also runs for a repair that is held or has failed, and never waits for a periodic heartbeat.
    if timers.needs_heartbeat && (wait.is_some() || transition == Transition::Stay) {
        status.awaits = Some(AwaitedReport::Heartbeat);
    } else if status.phase != Phase::Running {
        status.awaits = None;
    }
    RepairDecision {
        task: next_task(repair, reports, wait, found.is_none() && by_name.is_some_and(|state| state.node.is_ready())),
        drain: node.zip(wait).and_then(|(node, wait)| drain_order(repair, node, wait)),
        awaits_nodes_since: matches!(state, RepairState::Replacing(_)).then(|| joined_since(repair)),
        status,
        timers,
    }
}

/// The transition of an active repair, and how its node is left should that stop the repair.
fn transition(
    input: &PlanInput,
    repair: &Repair,
    (state, found): (RepairState, Option<NodeState>),
    budget: &dyn Fn(&Policy) -> StepBudget,
    reports: &RepairReports,
    timers: &mut RepairTimers,
) -> (Transition, NodeOutcome) {
    let policy = input.policies.get(&repair.spec.policy_name).map(AsRef::as_ref);
    let node = found.filter(|found| !found.node.is_deleting && !matches!(state, RepairState::Replacing(_)));
    let (snapshot, now) = (node.map(|state| state.node), input.now);
    if matches!(state, RepairState::Finishing) {
        let running = RunningStep { repair, node: snapshot, reports, timers, now };
        return (run_finally(running, policy, node), NodeOutcome::Sick);
    }
    let cancellation = cancellation(input, repair, state, found, timers);
    if let Some(node) = snapshot.filter(|_| repair.is_startup_test() && cancellation.is_none()) {
        let running = RunningStep { repair, node: snapshot, reports, timers, now };
        return (test_new_node(running, policy, node), NodeOutcome::New);
    }
    let permit = permit(repair, policy, node.map(|state| (state.node, state.record())));
    let transition = match (cancellation.or(permit.err()), permit, state, node) {
        // Rule 4: taking a look at a node that a step may have broken neither skips its tests nor frees the rollout.
        (Some(Interruption::Cancel(RepairReason::OnHold, why)), ..)
            if was_changed(&repair.status) || may_be_changing(repair, snapshot) =>
        {
            Transition::Stop(RepairReason::OnHold, format!("{why} before it was verified, which follows its release"))
        }
        (Some(Interruption::Cancel(reason, why)), ..) => Transition::Cancel(reason, why.into()),
        // A failed repair stays through a hold, but its test must not run under a person's hands.
        (Some(Interruption::Freeze(WithheldReason::OnHold)), _, RepairState::Attempting(..), _)
            if repair.status.waits_for_ack =>
        {
            Transition::EndAttempt(AttemptResult::Cancelled, CUT_SHORT_BY_A_HOLD.into())
        }
        (Some(Interruption::Freeze(reason)), ..) => {
            timers.current = AttemptTimers::default();
            Transition::Wait(Wait::Withheld(reason))
        }
        (None, Ok(permit), RepairState::Replacing(step), _) => {
            await_replacement(input, repair, permit, step.timeout(), found.is_none(), timers)
        }
        (None, Ok(permit), _, Some(node)) => {
            let budget = &budget(permit.policy);
            let context = &mut RepairContext { input, repair, state: node, permit, budget, reports, timers };
            if let Some(stop) = yield_to_fault(context) {
                return (stop, NodeOutcome::Healthy);
            }
            let transition = match advance(context, state) {
                // Only a person gives back a node that was worked on and has not passed its tests.
                Transition::Cancel(reason, message) if is_untested(repair) => Transition::Stop(reason, message),
                other => other,
            };
            return (transition, outcome(context));
        }
        _ => lost_node(),
    };
    (transition, NodeOutcome::Sick)
}

/// Rule 4: maintenance has no part in what befalls a node that it has not touched, and must not keep the repair of that
/// fault away. A gate may wait for an hour, and a sick node is just what keeps it closed.
fn yield_to_fault(context: &RepairContext) -> Option<Transition> {
    let status = &context.repair.status;
    if !status.planned || status.phase != Phase::Running || !is_still_at_its_gates(context.repair) {
        return None;
    }
    let Verification::Sick(cause) = new_problem(context)? else { return None };
    Some(Transition::Stop(
        RepairReason::NodeUnhealthy,
        format!("it has not touched the node, and gives way, since {cause}"),
    ))
}

/// Rule 4: maintenance that has lost its node stops the rollout. Otherwise an update that kills nodes would go through
/// the fleet wherever something else clears dead Nodes away.
fn lost_node() -> Transition {
    Transition::Stop(RepairReason::NotCured, "the Node was deleted before it was seen to be healthy again".into())
}

/// What ends a repair in any state, and takes more than its policy and its Node to see.
fn cancellation(
    input: &PlanInput,
    repair: &Repair,
    state: RepairState,
    node: Option<NodeState>,
    timers: &mut RepairTimers,
) -> Option<Interruption> {
    let policy = input.policies.get(&repair.spec.policy_name);
    if policy.is_none() && timers.has_come(input.orphan_grace_ends(&repair.spec.policy_name), input.now) {
        return Some(Interruption::Cancel(RepairReason::ActionRemoved, "its policy was deleted"));
    } else if matches!(state, RepairState::Replacing(_)) {
        return None;
    }
    let Some(node) = node.filter(|state| !state.node.is_deleting) else {
        return (!(repair.status.planned && may_have_broken_it(repair)))
            .then_some(Interruption::Cancel(RepairReason::NodeDeleted, "someone else has deleted the Node"));
    };
    // If two leaders each started a repair during a failover, the one that has done something goes on.
    let is_ahead = |other: &Repair| !other.status.attempts.is_empty() || other.order() < repair.order();
    let mut others = input.repairs.active(&node.node.name).filter(|other| other.spec.node_uid == node.node.uid);
    if repair.status.attempts.is_empty() && others.any(|other| other.is_stored() && is_ahead(other)) {
        return Some(Interruption::Cancel(RepairReason::Duplicate, "the node has another repair"));
    }
    let policy = policy.filter(|policy| !policy.is_frozen())?;
    let applied = entry(repair, node.node, node.record()).unwrap_or_default();
    is_released_by_a_silence(input, &node, policy, policy.action(&repair.spec.action_name)?, &applied)
        .then_some(Interruption::Cancel(RepairReason::Silenced, "a silence has released its action"))
}

fn advance(context: &mut RepairContext, state: RepairState) -> Transition {
    note_end_of_cure(context);
    match state {
        RepairState::Waiting(number) => begin(context, number),
        RepairState::Attempting(attempt, step) => follow_attempt(context, attempt, step),
        RepairState::Verifying(attempt, step) => verify_cure(context, attempt, step),
        RepairState::Stopped(attempt) => stop_at_required_step(context.repair, attempt),
        RepairState::Failed => recover(context),
        RepairState::Replacing(_) | RepairState::Finishing | RepairState::Ended => Transition::Stay,
    }
}

/// Remembers the conditions as the latest cure has left them. Only what is written later is evidence that it has failed.
fn note_end_of_cure(context: &mut RepairContext) {
    let latest = context.repair.status.attempts.iter().rposition(RepairAttempt::is_finished_cure);
    let noted = &mut context.timers.at_last_cure;
    if latest != noted.as_ref().map(|(index, _)| *index) {
        *noted = latest.map(|index| (index, Heartbeats::of(context.state.node.conditions.iter())));
    }
}

fn begin(context: &mut RepairContext, number: usize) -> Transition {
    let timeout = context.repair.spec.steps.first().map(RepairStep::timeout).unwrap_or_default();
    let blocked = blocking_gate(context, number, Stage::Next);
    // The action's effects come before the first step, and before a repair can fail and keep them.
    match blocked {
        Some(cancel @ Transition::Cancel(..)) => cancel,
        _ => await_effects(context, timeout).or(blocked).unwrap_or(Transition::Order(None, number)),
    }
}

fn stop_at_required_step(repair: &Repair, attempt: &RepairAttempt) -> Transition {
    let name = repair.step_of(attempt).and_then(RepairStep::name).unwrap_or(attempt.kind.as_str());
    let (reason, what) = if attempt.may_have_run() {
        (RepairReason::RequiredStepFailed, "has failed")
    } else {
        (RepairReason::StepNotPossible, "was not carried out")
    };
    Transition::Stop(reason, format!("the required step {} ({name}) {what}: {}", attempt.step, attempt.output))
}

/// Verifies the node, and goes on to the next attempt only on evidence that it is not cured.
fn verify_cure(context: &mut RepairContext, attempt: &RepairAttempt, step: &RepairStep) -> Transition {
    let (repair, is_completed, tests) = (context.repair, attempt.is_completed(), Diagnostics::of(context.repair));
    let number = repair.status.attempts.len();
    let is_remediating = attempt.has_object && is_completed;
    // A boot may cure what the step that it has cut short did not, and no node is healthy the moment it is up.
    let may_yet_recover =
        is_completed || (attempt.kind.is_done_by_agent() && !attempt.is_of_boot(context.state.node.boot_id.as_deref()));
    if let Some(wait) = await_remediator(context, step) {
        return wait;
    }
    if let Some(StepReport::Failed(cause)) =
        context.reports.task(number, TaskKind::CheckObject).filter(|_| is_remediating)
    {
        return Transition::EndAttempt(AttemptResult::Failed, cause.clone());
    }
    let cause = match (verify(context, RequiredHealth::Cured), tests) {
        (_, Diagnostics::Failed(cause)) => cause,
        (_, Diagnostics::NotPossible(cause)) => return Transition::Stop(RepairReason::StepNotPossible, cause),
        _ if context.is_requested() && attempt.is_cure() && !may_yet_recover => "it has not completed".into(),
        // The tests come before `verifySeconds`, so that a fault which they bring out is seen too.
        (Verification::Verified | Verification::UnderWay(_), Diagnostics::Next(test)) => {
            return Transition::Order(Some(AttemptPurpose::Verify), test);
        }
        (Verification::Verified, _) => return conclude(context, attempt),
        (Verification::UnderWay(wait), _) => return Transition::Wait(wait),
        (Verification::Unknown(cause), _) => return context.wait_for_evidence(&cause, step.timeout()),
        (Verification::Sick(cause), _) if may_yet_recover && !context.is_overdue(step.timeout()) => {
            return Transition::Wait(Wait::Recovery(cause));
        }
        (Verification::Sick(cause), _) if may_yet_recover => {
            match debounce_failure(context, &symptoms(context), step) {
                Some(wait) => return wait,
                None => cause,
            }
        }
        (Verification::Sick(cause), _) => cause,
        (Verification::Relapsed, _) => "the trigger has turned true again".into(),
    };
    // The remediator is told to stop before anything else is tried.
    let has_timed_out = attempt.has_object && attempt.result == Some(AttemptResult::TimedOut);
    if is_remediating {
        return Transition::EndAttempt(AttemptResult::TimedOut, cause);
    } else if has_timed_out && context.reports.task(number, TaskKind::MarkTimedOut).is_none() {
        return Transition::Wait(Wait::RemediatorToStop);
    }
    // Rule 2: only a node that is sick gets a harsher step in place of one that could not be made.
    let may_escalate = attempt.result != Some(AttemptResult::Skipped) || !symptoms(context).is_empty();
    match next_step(repair).filter(|_| may_escalate) {
        Some(next) => begin(context, next),
        None => end_after_edit(context).unwrap_or_else(|| out_of_steps(context, &cause)),
    }
}

/// Ends a repair whose node has passed verification after `attempt`.
fn conclude(context: &RepairContext, attempt: &RepairAttempt) -> Transition {
    let kind = attempt.kind.as_str();
    let has_failed_to_run = attempt.result == Some(AttemptResult::Failed) && !attempt.may_have_run();
    if let Some(cancel) = partly_cleared(context) {
        cancel
    } else if has_failed_to_run && context.repair.status.last_change().is_none() {
        // Rule 2. Nothing was done to the node, and its drain may only be hiding the fault.
        out_of_steps(context, "")
    } else if attempt.result == Some(AttemptResult::Failed) && attempt.may_have_run() {
        Transition::Succeed(RepairReason::Verified, format!("the node is healthy, although {kind} has failed"))
    } else if attempt.may_have_run() {
        Transition::Succeed(RepairReason::Verified, format!("the node is healthy after {kind}"))
    } else {
        Transition::Succeed(RepairReason::Verified, format!("the node is healthy, although {kind} was not carried out"))
    }
}

/// Rule 4: a failed repair gives its node back once that is healthy and has passed its tests. Each test has one try, since
/// it may take hours, or be what crashes the node.
fn recover(context: &mut RepairContext) -> Transition {
    let verification = (!keeps_returning(context)).then(|| verify(context, RequiredHealth::Healthy));
    let tests = Diagnostics::of(context.repair);
    if let (Some(Verification::Verified | Verification::UnderWay(_)), Diagnostics::Next(test)) = (&verification, &tests)
    {
        Transition::Order(Some(AttemptPurpose::Verify), *test)
    } else if verification == Some(Verification::Verified) && tests == Diagnostics::Passed {
        Transition::Release("the node has recovered")
    } else if context.repair.status.at_deletion_limit
        && context.deletion_limit().is_none()
        && matches!(context.trigger(), Trigger::Holds { .. })
    {
        Transition::Release("the limit allows a deletion again")
    } else if context.repair.status.reason == RepairReason::OnHold
        && !context.repair.status.planned
        && matches!(context.trigger(), Trigger::Holds { .. })
    {
        // Only the hold kept it from its next step, at which a new repair resumes.
        Transition::Release("the fault is there after the hold")
    } else {
        Transition::Stay
    }
}

/// A fault that has come back after cures as often as the limit allows is known to come and go, so its node stays out
/// until the limit would allow another repair.
fn keeps_returning(context: &mut RepairContext) -> bool {
    let Repair { status, created, .. } = context.repair;
    if status.reason != RepairReason::LimitReached || status.at_deletion_limit || status.planned {
        return false;
    }
    let (history, limit, wall_clock) = (context.history(), &context.permit.spec.limit, context.input.wall_clock);
    let until_there_is_room =
        history.at_limit_until(limit, false, wall_clock).and_then(|time| (time - wall_clock).to_std().ok());
    history.has_tried_a_cure(limit, *created)
        && until_there_is_room.is_some_and(|left| !context.has_come(context.input.now + left))
}

/// Rule 4: maintenance that cannot go on keeps its node only if it leaves that sick, or has changed it and cannot tell.
fn outcome(context: &mut RepairContext) -> NodeOutcome {
    let status = &context.repair.status;
    let is_left_half_done = required_after_drain(status).last().is_some_and(|attempt| !attempt.is_completed());
    if !status.planned || !context.is_planned() || is_left_half_done || is_untested(context.repair) {
        return NodeOutcome::Sick;
    }
    // An agent's attempt that is still open when its repair stops has not been taken up.
    let is_change = |attempt: &RepairAttempt| {
        attempt.is_finished_cure()
            || (is_required_that_ran(attempt) && !runs_elsewhere(context.repair, attempt))
            || (attempt.result.is_none() && attempt.kind.destroys())
    };
    let (problem, is_changed) = (new_problem(context), status.attempts.iter().any(is_change));
    let is_in_doubt = problem.is_some() || !context.state.node.is_ready() || context.fault() == Trigger::Undecided;
    if matches!(problem, Some(Verification::Sick(_))) || (is_changed && is_in_doubt) {
        NodeOutcome::Sick
    } else {
        NodeOutcome::Healthy
    }
}

/// The drain that is the repair's present step. Nothing is evicted until the cordon is known to be on the Node.
fn drain_order(repair: &Repair, node: NodeState, wait: &Wait) -> Option<DrainOrder> {
    let attempt = repair.status.open_attempt().filter(|_| has_effects(repair, node.node))?;
    let step = repair.step_of(attempt)?.drain.as_ref()?;
    let next_step = match repair.cures_from(attempt.step).filter_map(RepairStep::kind).any(StepKind::evicts) {
        false => AfterDrain::PodsStay,
        true if step.continues_on_timeout() => AfterDrain::PodsEndEvenOnTimeout,
        true => AfterDrain::PodsEnd,
    };
    Some(DrainOrder {
        node: Text::clone(&node.node.name),
        policy: repair.spec.policy_name.clone(),
        action: repair.spec.action_name.clone(),
        spec: step.settings.clone(),
        timed_out: false,
        attempt: Some((repair.name.clone(), repair.status.attempts.len())),
        next_step,
        hold: wait.held_by().map(|_| DrainHold::RepairHeld),
    })
}
