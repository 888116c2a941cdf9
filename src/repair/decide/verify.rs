//! How a node under repair is: cured, merely healthy, or sick.

use std::time::Duration;

use super::context::RepairContext;
use super::diagnostics::Diagnostics;
use super::memory::{HealthTimers, Heartbeats};
use super::state::Transition;
use super::wait::Wait;
use crate::action::{TermMeaning, Trigger, meaning};
use crate::api::{RepairReason, Severity, StepKind, Term};
use crate::condition::assess::Health;
use crate::condition::ownership::{Owners, owners};
use crate::policy::Policies;
use crate::policy::silence::of_condition;
use crate::snapshot::{Condition, NodeSnapshot};

pub const READY: &str = "Ready";
pub const TRIGGER_UNKNOWN: &str = "the trigger is Unknown";

/// What a node has to show.
#[derive(Clone, Copy, PartialEq)]
pub enum RequiredHealth {
    /// The latest step has done its job.
    Cured,
    /// It can take work, whatever became of the steps. A notice may remain.
    Healthy,
}

impl RequiredHealth {
    fn timers<'a>(self, context: &'a mut RepairContext) -> &'a mut HealthTimers {
        match self {
            Self::Cured => &mut context.timers.current.cured,
            Self::Healthy => &mut context.timers.current.healthy,
        }
    }
}

/// Each text completes the word "since".
#[derive(Debug, PartialEq)]
pub enum Verification {
    Verified,
    /// Nothing is wrong with the node, but that has not been seen for long enough.
    UnderWay(Wait),
    Sick(String),
    /// The trigger was false after the step, and is due again.
    Relapsed,
    Unknown(String),
}

/// The health of one of nodepulse's conditions. `None` if no policy wants it on the node as a Problem.
fn health_of(owners: &Owners, node: &NodeSnapshot, type_: &str) -> Option<Health> {
    let spec = owners.get(type_)?.condition(type_).filter(|spec| spec.severity == Severity::Problem)?;
    let found = node.condition(type_).filter(|_| !node.record_is_outdated());
    Some(found.map_or(Health::Unknown, |found| Health::of(found.status, spec.true_when)))
}

/// The conditions that a repair must not leave worse than it found them.
pub fn healthy_conditions(policies: &Policies, node: &NodeSnapshot) -> Vec<String> {
    let owners = owners(policies, node);
    let ours = owners.keys().copied().filter(|type_| health_of(&owners, node, type_) == Some(Health::Healthy));
    node.is_ready().then_some(READY).into_iter().chain(ours).map(str::to_owned).collect()
}

/// The conditions that were healthy at the start and are not now, each with its health.
fn worsened<'a>(context: &RepairContext<'a>) -> Vec<(&'a str, Health)> {
    let node = context.state.node;
    let (owners, silences) = (owners(context.input.policies, node), node.silences());
    let health = |type_: &'a String| match owners.get(type_.as_str()) {
        _ if type_ == READY => (!node.is_ready()).then_some((READY, Health::Unhealthy)),
        // A person has said that nothing is to start for it, and that includes a harsher step.
        Some(owner) if of_condition(&silences, &owner.name, type_).is_some() => None,
        _ => Some((type_.as_str(), health_of(&owners, node, type_).filter(|health| *health != Health::Healthy)?)),
    };
    context.repair.status.healthy_at_start.iter().filter_map(health).collect()
}

/// A test that has failed, or else the worst of the conditions that were healthy at the start, unless all are so again.
pub fn new_problem(context: &RepairContext) -> Option<Verification> {
    if let Diagnostics::Failed(cause) = Diagnostics::of(context.repair) {
        return Some(Verification::Sick(cause));
    }
    Some(match worsened(context).into_iter().min_by_key(|(_, health)| *health != Health::Unhealthy)? {
        (READY, _) => Verification::Sick("the node is not Ready".into()),
        (type_, Health::Unhealthy) => Verification::Sick(format!("the node has the new problem {type_}")),
        (type_, _) => Verification::Unknown(format!("{type_} is Unknown")),
    })
}

/// The conditions by which the node is sick: `Ready`, the faults of the trigger, and problems that have come since the
/// start. A notice is none, and neither is an older problem that this repair is not for.
pub fn symptoms<'a>(context: &RepairContext<'a>) -> Vec<&'a Condition> {
    let RepairContext { input, state, permit, .. } = context;
    // Under `allOf`, the terms that are left once one has cleared may be mere preconditions.
    let has_cleared =
        matches!(input.trigger_for_verification(state, permit.policy, permit.action), Trigger::Clear { .. });
    let uncured = input.uncured(state, permit.policy, permit.action);
    let uncured = uncured.into_iter().filter(|(term, _)| !has_cleared && may_be_a_fault(context, term));
    let new = worsened(context).into_iter().filter(|(_, health)| *health == Health::Unhealthy).map(|(type_, _)| type_);
    let types = new.chain((!state.node.is_ready()).then_some(READY));
    uncured.map(|(_, found)| found).chain(types.filter_map(|type_| state.node.condition(type_))).collect()
}

/// Rule 5: how a repair ends whose trigger is false while a term that may be a fault is not known to have ended.
pub fn partly_cleared(context: &RepairContext) -> Option<Transition> {
    let RepairContext { input, state, permit, .. } = context;
    let mut left = input.not_cleared(state, permit.policy, permit.action).into_iter();
    let message = format!(
        "the trigger is false, so no further step follows, but {} has not cleared: if that is no fault, give its term \
         precondition: true",
        left.find(|term| may_be_a_fault(context, term))?.type_
    );
    Some(Transition::Cancel(RepairReason::PartlyCleared, message))
}

fn may_be_a_fault(context: &RepairContext, term: &Term) -> bool {
    matches!(meaning(context.input.policies, context.state.node, term), TermMeaning::Fault | TermMeaning::Foreign)
}

/// Whether the latest cure is to boot the node, and has not. A remediation that no fault has asked for shows by nothing else.
pub fn awaits_boot(context: &RepairContext) -> bool {
    context.repair.status.last_cure().is_some_and(|attempt| {
        let boots =
            attempt.kind == StepKind::Reboot || (attempt.kind == StepKind::Remediation && context.is_requested());
        boots && attempt.may_have_run() && attempt.is_of_boot(context.state.node.boot_id.as_deref())
    })
}

pub fn verify(context: &mut RepairContext, standard: RequiredHealth) -> Verification {
    let (node, status, now) = (context.state.node, &context.repair.status, context.input.now);
    let is_old_boot = standard == RequiredHealth::Cured && awaits_boot(context);
    let fault = context.fault();
    context.timers.current.trigger_was_clear |= matches!(fault, Trigger::Clear { .. }) && !is_old_boot;
    // Each test is an attempt with timers of its own, and began only once the trigger was false.
    let was_clear = context.timers.current.trigger_was_clear || Diagnostics::have_begun(context.repair);
    // A notice that comes back, as for the next update, is new work and no relapse.
    let is_excused = context.is_planned() && (was_clear || standard == RequiredHealth::Healthy);
    let finding = match fault {
        Trigger::Undecided if node.is_ready() => Some(Verification::Unknown(TRIGGER_UNKNOWN.into())),
        _ if is_old_boot => Some(Verification::Sick("the node has not booted again".into())),
        Trigger::Holds { due } if !is_excused && was_clear && context.has_come(due) => Some(Verification::Relapsed),
        Trigger::Holds { .. } if !is_excused => Some(Verification::Sick("the trigger still holds".into())),
        _ if !node.is_ready() => Some(Verification::Sick("the node is not Ready".into())),
        _ => new_problem(context),
    };
    if let Some(finding) = finding {
        *standard.timers(context) = HealthTimers::default();
        return finding;
    }
    // A fault can come and go between two decisions, as during a list. The node's history has it all the same.
    let cleared = if let Trigger::Clear { since } = fault { Some(since) } else { None };
    let guarded = status.healthy_at_start.iter().map(String::as_str).chain([READY]);
    let history = context.state.history;
    let changed = guarded.filter_map(|type_| history.status_since(node, type_)).chain(cleared);
    let healthy_since = changed.fold(*standard.timers(context).since.get_or_insert(now), Duration::max);
    let needed = context.permit.spec.verify_for();
    if !context.has_come(healthy_since + needed) {
        standard.timers(context).when_verified = None;
        return Verification::UnderWay(Wait::Health(needed.as_secs()));
    }
    // A condition keeps its status for minutes after its agent has died. Only a later heartbeat vouches for the whole time.
    let named = context.permit.action.when.terms().map(|term| &term.type_).chain(&status.healthy_at_start);
    let mut ours = named.filter_map(|type_| node.condition(type_)).filter(|found| node.is_ours(found));
    let earlier = standard.timers(context).when_verified.get_or_insert_with(|| Heartbeats::of(node.conditions.iter()));
    if ours.all(|found| earlier.is_written_since(found)) {
        Verification::Verified
    } else {
        context.timers.needs_heartbeat = true;
        Verification::UnderWay(Wait::Heartbeat(needed.as_secs()))
    }
}
