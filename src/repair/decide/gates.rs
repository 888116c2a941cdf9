//! Whether a step may go ahead: one ordered list of gates, of which the first that objects decides.
//!
//! A step passes them before it is ordered, and again at each decision until it can no longer be called back.

use super::context::RepairContext;
use super::diagnostics::Diagnostics;
use super::memory::{StepReport, TaskKind};
use super::state::Transition;
use super::verify::{
    RequiredHealth, TRIGGER_UNKNOWN, Verification, awaits_boot, new_problem, partly_cleared, symptoms, verify,
};
use super::wait::Wait;
use crate::action::repair::DeletionLimit;
use crate::action::{BudgetCheck, NodeState, Trigger, WithheldReason, is_cordoned_by_others};
use crate::api::{Repair, RepairAttempt, RepairReason, RepairStep, StepKind};
use crate::snapshot::{Condition, RepairRight};

/// How far the step has come.
#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    Next,
    /// It is ordered, and has not begun.
    Ordered,
    /// It is a drain that runs, and can be stopped between any two Pods.
    Draining,
}

struct GatedStep<'a> {
    number: usize,
    step: &'a RepairStep,
    kind: StepKind,
    /// The step itself, or for a drain or a required step the cure that it prepares.
    cure: Option<&'a RepairStep>,
}

type Gate = fn(&mut RepairContext, &GatedStep) -> Option<Transition>;

const ALWAYS: &[Stage] = &[Stage::Next, Stage::Ordered, Stage::Draining];
const UNTIL_IT_BEGINS: &[Stage] = &[Stage::Next, Stage::Ordered];
const BEFORE_THE_ORDER: &[Stage] = &[Stage::Next];

const GATES: [(Gate, &[Stage]); 15] = [
    (steps_are_unchanged, ALWAYS),
    (trigger_still_holds, UNTIL_IT_BEGINS),
    (trigger_is_known, ALWAYS),
    (remediator_has_let_go, UNTIL_IT_BEGINS),
    (node_is_sick_enough_to_destroy, UNTIL_IT_BEGINS),
    (agent_is_alive, BEFORE_THE_ORDER),
    (agent_can_do_its_steps, BEFORE_THE_ORDER),
    (provisioner_would_end_the_machine, BEFORE_THE_ORDER),
    (window_is_open, ALWAYS),
    (nobody_else_has_cordoned, UNTIL_IT_BEGINS),
    (no_earlier_step_runs, UNTIL_IT_BEGINS),
    (cluster_can_take_it, ALWAYS),
    (deletion_is_within_the_limit, BEFORE_THE_ORDER),
    (interval_has_passed, BEFORE_THE_ORDER),
    (templates_can_be_used, BEFORE_THE_ORDER),
];

/// What happens instead, if the step with this number may not go ahead.
pub fn blocking_gate(context: &mut RepairContext, number: usize, stage: Stage) -> Option<Transition> {
    let repair = context.repair;
    let Some((step, kind)) = repair.spec.steps.get(number.wrapping_sub(1)).and_then(|step| Some((step, step.kind()?)))
    else {
        return Some(Transition::Wait(Wait::UnknownStep));
    };
    let gated = GatedStep { number, step, kind, cure: repair.cures_from(number).next() };
    let blocking_gate =
        GATES.iter().filter(|(_, stages)| stages.contains(&stage)).find_map(|(gate, _)| gate(context, &gated))?;
    // Rule 4: a hold can last for days, and a node whose fault has gone does not sit it out.
    let is_held = matches!(blocking_gate, Transition::Wait(Wait::Withheld(_))) && !context.is_planned();
    Some(if is_held && verify(context, RequiredHealth::Healthy) == Verification::Verified {
        not_sick(context, "the node has become healthy while its next step had to wait".into())
    } else {
        blocking_gate
    })
}

fn not_sick(context: &RepairContext, message: String) -> Transition {
    partly_cleared(context).unwrap_or(Transition::Cancel(RepairReason::NotSick, message))
}

fn withheld(reason: WithheldReason) -> Transition {
    Transition::Wait(Wait::Withheld(reason))
}

fn steps_are_unchanged(context: &mut RepairContext, _: &GatedStep) -> Option<Transition> {
    end_after_edit(context)
}

/// Ends a repair whose action has other steps now. An edit must not put a node that a step has broken back into service.
pub fn end_after_edit(context: &RepairContext) -> Option<Transition> {
    if context.permit.has_same_steps(context.repair) {
        return None;
    }
    let was_changed = context.repair.status.attempts.iter().any(RepairAttempt::is_finished_cure);
    Some(match new_problem(context) {
        Some(Verification::Sick(cause)) if was_changed => {
            Transition::Stop(RepairReason::NotCured, format!("the action's steps were edited, but {cause}"))
        }
        _ => Transition::Cancel(RepairReason::StepsEdited, "the action's steps were edited".into()),
    })
}

/// Once a step has been made, a trigger that clears may be that step's doing, and verification judges it.
fn trigger_still_holds(context: &mut RepairContext, _: &GatedStep) -> Option<Transition> {
    let Repair { spec, status, .. } = context.repair;
    let cause = if context.is_requested() {
        let request = context.state.node.request_for(&spec.policy_name, &spec.action_name);
        (request != spec.request).then_some("the request was withdrawn before the first step")
    } else {
        matches!(context.trigger(), Trigger::Clear { .. }).then_some("the trigger cleared before the first step")
    };
    let is_first = status.attempts.iter().all(|attempt| attempt.result.is_none());
    cause.filter(|_| is_first).map(|cause| Transition::Cancel(RepairReason::TriggerCleared, cause.into()))
}

/// On a node that is not Ready, it is to be expected that its agent's conditions are Unknown.
fn trigger_is_known(context: &mut RepairContext, gated: &GatedStep) -> Option<Transition> {
    let trigger = if context.repair.status.attempts.is_empty() { context.trigger() } else { context.fault() };
    (trigger == Trigger::Undecided && context.state.node.is_ready() && !context.is_requested())
        .then(|| context.wait_for_evidence(TRIGGER_UNKNOWN, gated.step.timeout()))
}

fn remediator_has_let_go(context: &mut RepairContext, gated: &GatedStep) -> Option<Transition> {
    await_remediator(context, gated.step)
}

/// Remediators keep their taint on the node for as long as their object exists, and that alone can make it look sick. So
/// once the fault has gone, nothing is judged until the object has too.
pub fn await_remediator(context: &mut RepairContext, step: &RepairStep) -> Option<Transition> {
    let has_object =
        context.repair.status.attempts.iter().any(|attempt| attempt.has_object && attempt.result.is_some());
    (has_object && !awaits_boot(context) && matches!(context.fault(), Trigger::Clear { .. })).then(|| {
        let message = "the remediator's object cannot be deleted: check its finalizers, and the remediator's log";
        context.timers.current.trigger_was_clear = true;
        context.wait_at_most(Wait::RemediatorToLetGo, step.timeout(), RepairReason::StepNotPossible, message.into())
    })
}

/// Rule 1: a remediation or a deletion needs a node that is still sick, by a verdict from after any earlier cure.
fn node_is_sick_enough_to_destroy(context: &mut RepairContext, gated: &GatedStep) -> Option<Transition> {
    let repair = context.repair;
    let cure = gated.cure.filter(|cure| cure.kind().is_some_and(StepKind::destroys))?;
    let follows_a_cure =
        repair.cures_from(gated.number).count() < repair.spec.steps.iter().filter(|it| it.is_cure()).count();
    let is_wanted = context.is_requested() || matches!(context.fault(), Trigger::Holds { .. });
    if !follows_a_cure && (is_wanted || has_drain_hidden_the_fault(context)) {
        return None;
    }
    let (symptoms, earlier) = (symptoms(context), context.timers.at_last_cure.as_ref());
    let is_reported = symptoms.iter().any(|found| earlier.is_none_or(|(_, earlier)| earlier.is_written_since(found)));
    // Nobody writes anything about a node that is unreachable, and that it stays so is the verdict.
    if is_reported || context.state.node.is_unreachable() {
        return debounce_failure(context, &symptoms, cure);
    } else if let Some(found) = symptoms.first() {
        let cause = format!("{} has not been reported since the last step", found.type_);
        return Some(context.wait_for_evidence(&cause, cure.timeout()));
    }
    let kind = cure.kind()?.as_str();
    Some(match (context.fault(), verify(context, RequiredHealth::Healthy)) {
        _ if let Diagnostics::Failed(cause) = Diagnostics::of(repair) => {
            Transition::Stop(RepairReason::TestFailed, format!("{cause}; a test alone is not enough for {kind}"))
        }
        (_, Verification::Unknown(cause)) => context.wait_for_evidence(&cause, cure.timeout()),
        (Trigger::Clear { .. }, Verification::UnderWay(wait)) => Transition::Wait(wait),
        (Trigger::Clear { .. }, _) => not_sick(context, format!("the node is healthy again, so no {kind} follows")),
        _ => out_of_steps(context, &format!("{kind} needs a sick node, and a notice is not enough")),
    })
}

/// Some faults show only under load. One that has come back after a drain alone seemed to end it is of that kind.
fn has_drain_hidden_the_fault(context: &RepairContext) -> bool {
    context.history().has_recovered_in_a_drain(&context.permit.spec.limit, context.repair)
}

/// Rule 1: a node that has fallen sick gets `verifySeconds` to recover, unless it was so before its last cure. The fault
/// itself gets that time once, since its return is evidence. Anything else has to last, and is left to a person if it keeps
/// coming and going.
pub fn debounce_failure(context: &mut RepairContext, symptoms: &[&Condition], step: &RepairStep) -> Option<Transition> {
    let (NodeState { node, history }, spec) = (context.state, &context.repair.spec);
    let cured = context.input.repairs.last_step_ended(node, &spec.policy_name, &spec.action_name).unwrap_or_default();
    let since = symptoms.iter().filter_map(|found| history.status_since(node, &found.type_)).min()?;
    let (first, grace) = (*context.timers.current.first_sick.get_or_insert(since), context.permit.spec.verify_for());
    let since = if matches!(context.fault(), Trigger::Holds { .. }) { first.min(since) } else { since };
    if since <= cured || context.has_come(since + grace) {
        None
    } else if context.has_come(first.max(cured) + grace + step.timeout()) {
        Some(Transition::Stop(
            RepairReason::NotCured,
            "the node keeps falling sick for a moment, and recovering".into(),
        ))
    } else {
        Some(Transition::Wait(Wait::Recovery("it has only just fallen sick, and may yet recover".into())))
    }
}

/// Stops a repair whose last cure has not helped, and which has no further step for the node. Rule 2: if that cure was
/// never carried out, the failure is nodepulse's own and says nothing about the node.
pub fn out_of_steps(context: &RepairContext, cause: &str) -> Transition {
    if let Diagnostics::Failed(cause) = Diagnostics::of(context.repair) {
        return Transition::Stop(RepairReason::TestFailed, cause);
    }
    let Some(attempt) = context.repair.status.last_cure().or(context.repair.status.last_step()) else {
        return Transition::Stop(RepairReason::NotCured, cause.into());
    };
    let (kind, output) = (attempt.kind.as_str(), &attempt.output);
    if attempt.kind.is_done_by_agent() && !attempt.may_have_run() {
        return Transition::Stop(RepairReason::StepNotPossible, format!("{kind} was not carried out: {output}"));
    }
    let says_more = !attempt.is_completed() && !output.is_empty() && output != cause;
    let failure = if says_more { format!(" ({output})") } else { String::new() };
    Transition::Stop(RepairReason::NotCured, format!("the last step, {kind}{failure}, has not cured the node: {cause}"))
}

/// Rule 1: no Pod is stopped on the last word of an agent that has missed its heartbeat. That word is the trigger or,
/// in maintenance, its offer to do the step for which the node is emptied.
fn agent_is_alive(context: &mut RepairContext, gated: &GatedStep) -> Option<Transition> {
    let (input, state) = (context.input, &context.state);
    let needs_the_agent = context.is_planned() && gated.cure.and_then(RepairRight::needed_for).is_some();
    let for_its_offer = input.agent_silent_at(state).filter(|_| needs_the_agent);
    let for_the_trigger = input.heartbeat_overdue_at(state, context.policy(), context.permit.action);
    let overdue_at = for_the_trigger.into_iter().chain(for_its_offer).min()?;
    (gated.kind.evicts() && overdue_at <= context.input.now)
        .then(|| context.wait_for_evidence("the node's agent has missed its heartbeat", gated.step.timeout()))
}

/// Rule 2: nothing is begun that the agent may not or cannot finish: the steps up to the next cure, its tests, and `finally`.
fn agent_can_do_its_steps(context: &mut RepairContext, gated: &GatedStep) -> Option<Transition> {
    let spec = &context.repair.spec;
    let coming = spec.steps.iter().zip(1..).skip(gated.number - 1);
    let preparing = coming.take_while(|(step, number)| !step.is_cure() || *number < context.repair.status.first_step);
    let required: Vec<_> = preparing.map(|(step, _)| step).filter(|step| step.required).collect();
    let mut needed = required.into_iter().chain(gated.cure).chain(&*spec.verify).chain(&*spec.finally);
    needed.find_map(|step| agent_can_do(context, gated, step))
}

fn agent_can_do(context: &mut RepairContext, gated: &GatedStep, step: &RepairStep) -> Option<Transition> {
    let (node, timeout) = (context.state.node, gated.step.timeout());
    let right = RepairRight::needed_for(step)?;
    let not_possible = |message: &str| Transition::Stop(RepairReason::StepNotPossible, message.into());
    match node.repair_record() {
        Some(record) if record.allowed.contains(&right) => None,
        Some(mut record) => Some(match record.unavailable.remove(&right) {
            Some(cause) => {
                let message = format!("the agent cannot do {}: {cause}", step.kind()?.as_str());
                context.wait_at_most(
                    Wait::AgentAbility(message.clone()),
                    timeout,
                    RepairReason::StepNotPossible,
                    message,
                )
            }
            None => not_possible(right.remedy()),
        }),
        // Whether an agent is there shows when it takes the step up.
        None if gated.kind != StepKind::Drain => None,
        None if node.is_ready() => Some(context.wait_for_evidence("no agent has said which steps it may do", timeout)),
        // The agent's steps will be skipped, and the drain serves the controller's.
        None if context.repair.cures_from(gated.number).any(|step| RepairRight::needed_for(step).is_none()) => None,
        None => Some(not_possible("the node is not Ready, and has no agent to do the remaining steps")),
    }
}

/// Nor for a Pod that the server would not take. That is checked before the first step, and again before each drain.
fn templates_can_be_used(context: &mut RepairContext, gated: &GatedStep) -> Option<Transition> {
    let made = context.repair.status.attempts.len();
    context.repair.all_steps().find(|step| step.pod.is_some() && (made == 0 || gated.kind == StepKind::Drain))?;
    match context.reports.task(made, TaskKind::CheckTemplates).cloned() {
        Some(StepReport::Refused(cause) | StepReport::Unfinished(cause)) => {
            let wait = Wait::Templates(Some(cause.clone()));
            Some(context.wait_at_most(wait, gated.step.timeout(), RepairReason::StepNotPossible, cause))
        }
        Some(_) => None,
        None => Some(Transition::Wait(Wait::Templates(None))),
    }
}

/// Nor is a node drained for a deletion that will not be made.
fn provisioner_would_end_the_machine(context: &mut RepairContext, gated: &GatedStep) -> Option<Transition> {
    let mut cures = context.repair.cures_from(gated.number).filter(|_| !gated.step.is_cure());
    let finalizer = cures.next()?.delete_node.as_ref()?.finalizer();
    (cures.next().is_none() && !context.state.node.has_finalizer(finalizer))
        .then(|| Transition::Stop(RepairReason::StepNotPossible, lacks_finalizer(finalizer)))
}

pub fn lacks_finalizer(finalizer: &str) -> String {
    format!(
        "the Node has no finalizer {finalizer}, so deleting it would leave its machine running: name its provisioner's \
         in deleteNode.finalizer, or use a remediation"
    )
}

/// Rule 4: maintenance gives the node back when its window closes, unless it has made the node sick. The drain of a
/// sick node goes on.
fn window_is_open(context: &mut RepairContext, gated: &GatedStep) -> Option<Transition> {
    if context.permit.is_in_window(context.repair, context.input.wall_clock) {
        None
    } else if context.is_planned() && new_problem(context).is_none() {
        let message = "the maintenance window has closed: it starts again in the next";
        Some(Transition::Cancel(RepairReason::WindowClosed, message.into()))
    } else {
        let is_draining = gated.kind == StepKind::Drain && context.repair.status.open_attempt().is_some();
        (!is_draining).then(|| withheld(WithheldReason::OutsideWindow))
    }
}

/// A remediator may cordon the node itself.
fn nobody_else_has_cordoned(context: &mut RepairContext, _: &GatedStep) -> Option<Transition> {
    let was_handed_over = context.repair.status.attempts.iter().any(|attempt| attempt.kind == StepKind::Remediation);
    (is_cordoned_by_others(&context.state) && !was_handed_over).then(|| withheld(WithheldReason::CordonedByOthers))
}

/// A cancel does not interrupt a command, and the agent makes one step at a time.
fn no_earlier_step_runs(context: &mut RepairContext, _: &GatedStep) -> Option<Transition> {
    let node = Some(context.state.node).filter(|node| !node.is_unreachable())?;
    let answer = node.repair_record()?.answer.filter(|answer| answer.result.is_none())?;
    let may_be_running = node.boot_id.as_ref() == Some(&answer.boot_id) && answer.repair_uid != context.repair.uid;
    (may_be_running && !context.has_come(context.state.history.answered + answer.timeout()))
        .then_some(Transition::Wait(Wait::EarlierStep))
}

/// `haltAbove`, and rule 3 for control-plane nodes. The cluster then needs every healthy node, so maintenance gives way.
fn cluster_can_take_it(context: &mut RepairContext, _: &GatedStep) -> Option<Transition> {
    let reason = WithheldReason::BudgetCheck(context.budget.check(context.state.node)?);
    Some(if context.is_planned() && context.state.node.is_ready() && new_problem(context).is_none() {
        Transition::Cancel(RepairReason::StepNotPossible, format!("it cannot go on, since {reason}"))
    } else {
        withheld(reason)
    })
}

/// Rule 6: a deletion counts from the start of the drain that leads to it.
fn deletion_is_within_the_limit(context: &mut RepairContext, gated: &GatedStep) -> Option<Transition> {
    let (permit, kind) = (context.permit, gated.cure?.kind()?);
    if !kind.destroys() || context.input.repairs.is_set_to_delete(context.repair) {
        return None;
    }
    Some(match context.deletion_limit()? {
        DeletionLimit::SetAside => withheld(WithheldReason::BudgetCheck(BudgetCheck::DeletionLimit)),
        DeletionLimit::Reached => Transition::Stop(
            RepairReason::LimitReached,
            format!("the action has deleted as many Nodes as its limit of {} allows", permit.spec.limit),
        ),
    })
}

fn interval_has_passed(context: &mut RepairContext, gated: &GatedStep) -> Option<Transition> {
    let repair = context.repair;
    // A write that was to begin the eviction, and failed, must not hold up its own retry.
    let latest = context.input.repairs.last_eviction(&repair.spec.policy_name);
    if !gated.kind.evicts() || repair.status.has_evicted() || latest.is_some_and(|(_, name)| *name == repair.name) {
        return None;
    }
    context.budget.min_interval(false).map(|check| withheld(WithheldReason::BudgetCheck(check)))
}
