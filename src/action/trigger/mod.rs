//! Whether an action's `when` holds on a node: yes, no, or there is no telling.
//!
//! It goes by what the controller has `observed` for itself, including a `change_log` for conditions that flap.

mod change_log;
pub mod observed;

use std::time::Duration;

use self::observed::NodeHistory;
use crate::api::annotations::ACK;
use crate::api::{ConditionStatus, Severity, Term, When, is_reserved};
use crate::policy::{Policies, silence};
use crate::snapshot::{AppliedAction, Condition, NodeSnapshot};
use crate::text::{DETAIL_LIMIT, one_line};
use crate::time::{Timestamp, rfc3339, seconds};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trigger {
    /// It holds, and has held for long enough from `due` on.
    Holds {
        due: Duration,
    },
    /// It does not hold, counted from `since`. That is still to come for a condition that went missing lately, or
    /// whose transitions have not been counted for long enough.
    Clear {
        since: Duration,
    },
    Undecided,
}

/// What a term counts as while a silence covers it.
#[derive(Clone, Copy, PartialEq)]
pub enum SilencedTerm {
    Undecided,
    /// What the condition says, as if there were no silence.
    AsItIs,
    /// False if the silence asks for a release, and otherwise undecided.
    FalseIfReleasing,
}

#[derive(Clone, Copy)]
pub struct TriggerInput<'a> {
    /// The name of the action's policy.
    pub policy: &'a str,
    pub silenced: SilencedTerm,
    pub node: &'a NodeSnapshot,
    pub history: &'a NodeHistory,
    /// From when a missing condition counts as false.
    pub missing_is_false: Duration,
    /// Whether another tool's condition, too, must have been written since the node booted.
    pub from_this_boot: bool,
    pub now: Duration,
    /// When a step of the action's repair last ended on this node. Earlier transitions have been dealt with.
    pub step_ended: Option<Duration>,
    /// Whether the question is if a repair has cured the node. A fault under another reason is no cure, and neither is
    /// the end of a precondition.
    pub verifies: bool,
    pub policies: &'a Policies,
}

/// What it says about a node that a term holds, from the most harmless on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TermMeaning {
    /// It is marked as one, or asks for a healthy status.
    Precondition,
    /// It is about another tool's condition, and only that tool knows which status is the healthy one. So it may be a
    /// fault, or a precondition that nobody has marked.
    Foreign,
    Notice,
    Fault,
}

pub fn meaning(policies: &Policies, node: &NodeSnapshot, term: &Term) -> TermMeaning {
    let owner = node.condition_record().owner_of(&term.type_).and_then(|policy| policies.get(policy));
    let declared = owner.and_then(|policy| policy.condition(&term.type_));
    match declared {
        _ if term.precondition || term.asks_for_health(declared) => TermMeaning::Precondition,
        Some(spec) if spec.severity == Severity::Notice => TermMeaning::Notice,
        None if !is_reserved(&term.type_) => TermMeaning::Foreign,
        _ => TermMeaning::Fault,
    }
}

/// The terms for whose sake a repair takes step after step. Under `allOf` those are the worst.
pub fn terms_to_cure<'a>(
    when: &'a When,
    policies: &'a Policies,
    node: &'a NodeSnapshot,
) -> impl Iterator<Item = &'a Term> {
    let worst = when.all_of.iter().map(|term| meaning(policies, node, term)).max();
    when.terms().filter(move |term| worst.is_none_or(|worst| meaning(policies, node, term) == worst))
}

fn judged_terms<'a>(when: &'a When, input: &TriggerInput<'a>) -> impl Iterator<Item = &'a Term> {
    let to_cure = input.verifies.then(|| terms_to_cure(when, input.policies, input.node));
    let all = (!input.verifies).then(|| when.terms());
    to_cure.into_iter().flatten().chain(all.into_iter().flatten())
}

pub fn evaluate(when: &When, input: &TriggerInput) -> Trigger {
    if when.terms().next().is_none() {
        return Trigger::Clear { since: Duration::ZERO };
    }
    let triggers = || judged_terms(when, input).map(|term| term_trigger(when, term, input));
    let due = || triggers().map(|trigger| if let Trigger::Holds { due } = trigger { Some(due) } else { None });
    let clear = || triggers().map(|trigger| if let Trigger::Clear { since } = trigger { Some(since) } else { None });
    // One term decides as soon as it can; all of them decide when the last one does.
    let earliest = |times: &mut dyn Iterator<Item = Option<Duration>>| times.flatten().min();
    let latest =
        |times: &mut dyn Iterator<Item = Option<Duration>>| times.collect::<Option<Vec<_>>>()?.into_iter().max();
    let (due, since) = if when.all_of.is_empty() {
        (earliest(&mut due()), latest(&mut clear()))
    } else {
        (latest(&mut due()), earliest(&mut clear()))
    };
    due.map(|due| Trigger::Holds { due }).or(since.map(|since| Trigger::Clear { since })).unwrap_or(Trigger::Undecided)
}

fn term_trigger(when: &When, term: &Term, input: &TriggerInput) -> Trigger {
    let silences = if input.silenced == SilencedTerm::AsItIs { Vec::new() } else { input.node.silences() };
    match silence::of_term(&silences, input.node, input.policy, &term.type_).map(|silence| silence.release).max() {
        Some(true) if input.silenced == SilencedTerm::FalseIfReleasing => {
            return Trigger::Clear { since: Duration::ZERO };
        }
        Some(_) => return Trigger::Undecided,
        None => {}
    }
    let Some((condition, seen)) = input.history.find(input.node, &term.type_) else {
        return Trigger::Clear { since: input.missing_is_false };
    };
    let outdated = if input.node.is_ours(condition) {
        input.node.record_is_outdated()
    } else {
        input.from_this_boot && seen.predates_boot
    };
    if outdated || (condition.status == ConditionStatus::Unknown && term.status != ConditionStatus::Unknown) {
        return Trigger::Undecided;
    }
    if let Some(within) = term.within_seconds {
        let Some(log) = input.history.change_log(&term.type_) else { return Trigger::Undecided };
        return match log.flaps_until(term, input.step_ended, input.verifies) {
            Some(until) if input.now < until => Trigger::Holds { due: Duration::ZERO },
            // A condition that has stopped flapping by staying in the bad status is not cured.
            _ if input.verifies && condition.status == term.status => Trigger::Holds { due: Duration::MAX },
            until => {
                let counted_in_full = input.step_ended.unwrap_or(log.watched_since + seconds(within));
                Trigger::Clear { since: counted_in_full.max(until.unwrap_or_default()) }
            }
        };
    }
    let log = input.history.change_log(&term.type_).filter(|_| condition.status == term.status && !input.verifies);
    let since = match log {
        Some(log) if !term.reasons.is_empty() => seen.since.max(log.reason_settled(term)),
        // A condition that moves between statuses which are all listed keeps its timer.
        Some(log) => seen.since.min(log.only_listed_since(|it| it == term.status || when.lists(&term.type_, it))),
        None => seen.since,
    };
    if term.accepts(condition.status, &condition.reason) || (input.verifies && condition.status == term.status) {
        // With no hold it is due at any reading of the clock, which may step back by what an outage took.
        let hold = term.for_seconds.filter(|hold| *hold > 0);
        Trigger::Holds { due: hold.map_or(Duration::ZERO, |hold| since + seconds(hold)) }
    } else {
        Trigger::Clear { since }
    }
}

/// When a term of `when` next stops holding because its transitions have grown too old.
pub fn next_expiry(when: &When, input: &TriggerInput) -> Option<Duration> {
    let expiry = |term: &Term| input.history.change_log(&term.type_)?.flaps_until(term, input.step_ended, false);
    when.terms().filter_map(expiry).filter(|time| *time > input.now).min()
}

/// A term, and the node's condition that it names.
pub type TermMatch<'a> = (&'a Term, &'a Condition);

/// The terms that hold, whether or not they are due.
pub fn holding<'a>(when: &'a When, node: &'a NodeSnapshot, input: &TriggerInput) -> Vec<TermMatch<'a>> {
    let holds = |term: &&Term| matches!(term_trigger(when, term, input), Trigger::Holds { .. });
    when.terms().filter(holds).filter_map(|term| Some((term, node.condition(&term.type_)?))).collect()
}

/// The terms that are not known to be false.
pub fn not_cleared<'a>(when: &'a When, input: &TriggerInput) -> Vec<&'a Term> {
    when.terms().filter(|term| !matches!(term_trigger(when, term, input), Trigger::Clear { .. })).collect()
}

/// The terms that may hold, as far as the Node alone tells. It does not tell how often a condition has changed.
pub fn matching<'a>(when: &'a When, node: &'a NodeSnapshot) -> impl Iterator<Item = TermMatch<'a>> {
    let named = when.terms().filter_map(|term| Some((term, node.condition(&term.type_)?)));
    named.filter(|(term, found)| term.min_transitions.is_some() || term.accepts(found.status, &found.reason))
}

/// Whether a notice is among the terms that hold, and no fault. `Ready=True` beside a notice is no fault.
pub fn are_only_notices(when: &When, policies: &Policies, node: &NodeSnapshot, holding: &[TermMatch]) -> bool {
    let of_term = |(term, _): &TermMatch| meaning(policies, node, term);
    // Under `allOf`, another tool's condition is a precondition. Under `anyOf` it starts the action, and so is a fault.
    let is_fault = |found| match found {
        TermMeaning::Precondition | TermMeaning::Notice => false,
        TermMeaning::Foreign => when.all_of.is_empty(),
        TermMeaning::Fault => true,
    };
    holding.iter().map(of_term).any(|found| found == TermMeaning::Notice) && !holding.iter().map(of_term).any(is_fault)
}

/// The entry of an action that these terms start now.
pub fn started_by(terms: &[TermMatch], node: &NodeSnapshot, now: Timestamp) -> AppliedAction {
    // What no condition has started, a person has.
    let by_a_person = || node.hold().map_or("nodepulse run asked for it".into(), |hold| hold.reason);
    AppliedAction {
        since: rfc3339(now),
        reason: if terms.is_empty() { one_line(&by_a_person(), DETAIL_LIMIT) } else { reason(terms) },
        types: terms.iter().map(|(term, _)| term.type_.clone()).collect(),
        message: message(terms),
        ack: node.annotation(ACK).map(str::to_owned),
        ..AppliedAction::default()
    }
}

/// What the terms' conditions say. It is kept on the Node for each action, and so is short.
pub fn message(terms: &[TermMatch]) -> String {
    let messages = terms.iter().map(|(_, found)| &*found.message).filter(|message| !message.is_empty());
    one_line(&messages.collect::<Vec<_>>().join("; "), DETAIL_LIMIT)
}

/// "RootDiskProblem=True (RootDiskLow)".
pub fn reason(terms: &[TermMatch]) -> String {
    let describe = |(term, found): &TermMatch| {
        let (type_, status) = (&term.type_, term.status.as_str());
        match (term.min_transitions.zip(term.within_seconds), &*found.reason) {
            (Some((count, within)), _) => format!("{type_}={status} {count} times in {within} seconds"),
            (None, "") => format!("{type_}={status}"),
            (None, reason) => format!("{type_}={status} ({reason})"),
        }
    };
    one_line(&terms.iter().map(describe).collect::<Vec<_>>().join(", "), DETAIL_LIMIT)
}
