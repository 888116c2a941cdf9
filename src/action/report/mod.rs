//! A policy's actions in its status: how many nodes each has reached, and what holds it back.
//!
//! The same `details` go into `events`, and into what `explain` and `released_by` tell `nodepulse status`.

pub mod details;
pub mod events;
pub mod explain;
mod released_by;

use std::collections::{BTreeMap, HashMap};

use super::budget::BudgetState;
use super::planner::index::{ActionProgress, PolicyIndex, PolicyOnNode, WriteFailure};
use super::withheld::{BudgetCheck, DrainHold, HeldAction, HeldState, WithheldReason};
use crate::api::{ActionStatus, Mode, STATUS_LIST_LIMIT, reason};
use crate::policy::Policy;
use crate::text::{MESSAGE_LIMIT, Text, one_line, some_of};

/// One policy's part of the status.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ActionSummary {
    pub acted: u32,
    pub actions: Vec<ActionStatus>,
    /// By the name of the action and of the reason: the number of nodes on which it is withheld.
    pub withheld: BTreeMap<(String, &'static str), u32>,
    /// Each action and node for which that reason is someone else's cordon.
    pub cordoned_by_others: Vec<(String, String)>,
    /// The reason and the message for a policy that is not Ready because of its writes.
    pub not_ready: Option<(&'static str, String)>,
}

/// What goes into one action's message, each with the names of the nodes concerned.
#[derive(Default)]
struct ActionNotes<'a> {
    details: BTreeMap<&'a str, Vec<&'a str>>,
    held: BTreeMap<HeldState, Vec<&'a str>>,
}

/// Sums `index` up. Actions that are held back for a new reason go to `announce`, if it is given.
pub fn summarize(
    policy: &Policy,
    index: &mut PolicyIndex,
    budget: &BudgetState,
    mut announce: Option<&mut Vec<HeldAction>>,
) -> ActionSummary {
    let pretended = if policy.mode == Mode::Observe { pretend(index, budget.clone()) } else { HashMap::new() };
    let new_status =
        |name: &String| (ActionStatus { name: name.clone(), ..ActionStatus::default() }, ActionNotes::default());
    let mut actions: Vec<_> = policy.actions.iter().map(|action| new_status(&action.name)).collect();
    let (mut acted, not_ready) = (0, not_ready(index));
    for (node, PolicyOnNode { actions: entries, failure, may_not_write, observes, .. }) in &mut index.nodes {
        // A `removeTaint` that is done leaves nothing on the node.
        acted += u32::from(entries.iter().any(|entry| entry.is_applied));
        for entry in entries {
            let Some((spec, (status, notes))) = policy.actions.get(entry.position).zip(actions.get_mut(entry.position))
            else {
                continue;
            };
            if entry.is_applied || entry.has_removed_taint {
                status.applied += 1;
                status.node_names.extend((status.node_names.len() < STATUS_LIST_LIMIT).then(|| node.to_string()));
            }
            entry.details.iter().for_each(|detail| notes.details.entry(detail).or_default().push(node));
            let held = match entry.progress {
                None => continue,
                Some(ActionProgress::Held(state)) => state,
                Some(ActionProgress::Draining) => match budget.steps.halt.filter(|_| !spec.ignore_budget) {
                    Some(halt) => HeldState::DrainHeld(DrainHold::BudgetCheck(halt)),
                    None => continue,
                },
                Some(ActionProgress::Due { request, needs_budget, .. }) => {
                    let reason = match failure {
                        _ if *observes => {
                            Some(WithheldReason::Observe(pretended.get(&(Text::clone(node), entry.position)).copied()))
                        }
                        Some(WriteFailure::Failed | WriteFailure::Refused(_)) => Some(WithheldReason::NodeWriteFailed),
                        _ if *may_not_write => Some(WithheldReason::Looping),
                        _ => budget.check(request).filter(|_| needs_budget).map(WithheldReason::BudgetCheck),
                    };
                    reason.map_or(HeldState::Waiting, HeldState::Withheld)
                }
            };
            if held == HeldState::Waiting {
                status.waiting += 1;
                continue;
            }
            status.withheld += u32::from(matches!(held, HeldState::Withheld(_)));
            notes.held.entry(held).or_default().push(node);
            if let Some(announce) = &mut announce
                && entry.announced.replace(held.without_numbers()) != Some(held.without_numbers())
            {
                let (policy, action) = (policy.name.clone(), spec.name.clone());
                announce.push(HeldAction { policy, action, node: Text::clone(node), state: held });
            }
        }
    }
    let (mut withheld, mut cordoned_by_others) = (BTreeMap::new(), Vec::new());
    for (status, notes) in &actions {
        let cordoned = notes.held.get(&HeldState::Withheld(WithheldReason::CordonedByOthers)).into_iter().flatten();
        cordoned_by_others.extend(cordoned.map(|node| (status.name.clone(), (*node).to_owned())));
        for (state, nodes) in &notes.held {
            if let HeldState::Withheld(reason) = state {
                *withheld.entry((status.name.clone(), reason.name())).or_default() +=
                    u32::try_from(nodes.len()).unwrap_or(u32::MAX);
            }
        }
    }
    let actions = actions.into_iter().map(|(status, notes)| ActionStatus { message: message(policy, notes), ..status });
    ActionSummary { acted, actions: actions.collect(), withheld, cordoned_by_others, not_ready }
}

fn message(policy: &Policy, ActionNotes { details, held }: ActionNotes) -> String {
    let held = held.into_iter().filter_map(|(state, nodes)| match state {
        HeldState::Waiting => None,
        HeldState::Withheld(reason) => Some((reason.to_string(), nodes)),
        HeldState::DrainHeld(hold) => Some((format!("the drain is on hold, since {hold}"), nodes)),
    });
    let notes: BTreeMap<_, _> =
        details.into_iter().map(|(detail, nodes)| (detail.to_owned(), nodes)).chain(held).collect();
    let paused = policy.paused.then(|| "paused".to_owned());
    let notes = paused.into_iter().chain(notes.iter().map(|(note, nodes)| format!("{note} [{}]", some_of(nodes))));
    one_line(&notes.collect::<Vec<_>>().join("; "), 2 * MESSAGE_LIMIT)
}

/// For a policy in Observe mode: by node and position, the actions that a budget check would hold back under Enforce.
fn pretend(index: &PolicyIndex, mut budget: BudgetState) -> HashMap<(Text, usize), BudgetCheck> {
    let mut due = Vec::new();
    for (node, entry) in &index.nodes {
        for action in &entry.actions {
            if let Some(ActionProgress::Due { request, due: since, needs_budget }) = action.progress {
                due.push((since, node, action.position, request, needs_budget));
            }
        }
    }
    due.sort();
    let (mut granted, mut held_by) = (HashMap::<_, Vec<_>>::new(), HashMap::new());
    for (_, node, position, request, needs_budget) in due {
        let request = granted.get(node).into_iter().flatten().fold(request, |request, earlier| request.after(*earlier));
        if let Some(check) = budget.check(request).filter(|_| needs_budget) {
            held_by.insert((Text::clone(node), position), check);
        } else {
            budget.pretend_to_grant(request);
            granted.entry(node).or_default().push(request.impact);
        }
    }
    held_by
}

fn not_ready(index: &PolicyIndex) -> Option<(&'static str, String)> {
    let (mut refused, mut looping) = (Vec::new(), Vec::new());
    for (node, entry) in &index.nodes {
        match &entry.failure {
            Some(WriteFailure::Refused(cause)) => refused.push((node, cause)),
            Some(WriteFailure::Looping(others)) => looping.push((node, others)),
            Some(WriteFailure::Failed) | None => {}
        }
    }
    if let Some((_, cause)) = refused.first() {
        let nodes = some_of(&refused.iter().map(|(node, _)| node).collect::<Vec<_>>());
        return Some((
            reason::WRITE_REFUSED,
            one_line(&format!("its actions cannot be written to {nodes}: {cause}"), MESSAGE_LIMIT),
        ));
    }
    let cause = match looping.first()?.1.as_slice() {
        [] => "check whether another controller undoes its effects, or sets a label that it selects by".to_owned(),
        others => format!(
            "so are those of policy {}: check whether each sets a label that the other selects by",
            some_of(others)
        ),
    };
    let nodes = some_of(&looping.iter().map(|(node, _)| node).collect::<Vec<_>>());
    Some((
        reason::ACTION_LOOP,
        one_line(
            &format!("on {nodes} its actions are written again and again, and are now delayed; {cause}"),
            MESSAGE_LIMIT,
        ),
    ))
}
