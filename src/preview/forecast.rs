//! What a dry run does with each action on each node.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::Serialize;

use super::dry_run::{ClusterCopy, DryRun};
use crate::action::{HeldAction, HeldState, NodeState, PlanInput, Trigger, release_time, trigger_reason, would_do};
use crate::api::{ActionSpec, Mode};
use crate::policy::scope::targets;
use crate::policy::{Policies, Policy};
use crate::snapshot::{AppliedAction, Effect, NodeSnapshot};
use crate::text::{MESSAGE_LIMIT, one_line};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum ForecastKind {
    Start,
    /// It is applied already, and gets other effects.
    Update,
    /// Its `forSeconds` have not passed.
    Wait,
    HoldBack,
    Release,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ActionForecast {
    pub policy: String,
    pub action: String,
    pub would: ForecastKind,
    pub node: String,
    /// What it does, or for a release what it undoes.
    pub effects: Vec<String>,
    /// What holds it back, as the metric `withheld_nodes` names it.
    pub held_by: Option<&'static str>,
    /// The conditions that trigger it, or else why it is held back or released.
    pub message: String,
    /// For a wait, and for a release that is not at once.
    pub in_seconds: Option<u64>,
}

/// What the controller would do if the cluster's policies became `policies`.
pub fn forecast(copy: ClusterCopy, policies: &Policies) -> BTreeSet<ActionForecast> {
    let mut dry_run = DryRun::new(copy, policies);
    dry_run.settle();
    let (held, input) = (dry_run.held(), dry_run.input());
    let changes =
        copy.nodes.iter().filter_map(|before| Some(changes(&input, before, input.nodes.state(&before.name)?)));
    changes.flatten().chain(held.iter().filter_map(|held| of_held(&input, held))).collect()
}

/// One action on one node.
struct ForecastSubject<'a> {
    input: &'a PlanInput<'a>,
    state: NodeState<'a>,
    names: (&'a str, &'a str),
}

impl ForecastSubject<'_> {
    fn spec(&self) -> Option<(&Policy, &ActionSpec)> {
        let policy = self.input.policies.get(self.names.0)?;
        Some((policy, policy.action(self.names.1)?))
    }

    fn says(&self, would: ForecastKind, message: &str) -> ActionForecast {
        ActionForecast {
            policy: one_line(self.names.0, MESSAGE_LIMIT),
            action: one_line(self.names.1, MESSAGE_LIMIT),
            would,
            node: self.state.node.name.to_string(),
            effects: self.spec().map(|(_, action)| would_do(action)).unwrap_or_default(),
            held_by: None,
            message: one_line(message, MESSAGE_LIMIT),
            in_seconds: None,
        }
    }

    fn release(&self, applied: &AppliedAction, at: Duration) -> ActionForecast {
        let effects = applied.effects.iter().map(|effect| one_line(&effect.to_string(), MESSAGE_LIMIT)).collect();
        let in_seconds = Some(at.saturating_sub(self.input.now).as_secs()).filter(|seconds| *seconds > 0);
        let cause = match self.spec() {
            None if self.input.policies.contains_key(self.names.0) => "the action is removed",
            None => "its policy is deleted",
            Some((policy, _)) if policy.mode == Mode::Observe => "mode is Observe",
            Some((policy, action)) if !targets(policy, action, self.state.node) => "the node is not selected",
            Some((policy, action)) => match self.input.trigger(&self.state, policy, action) {
                Trigger::Clear { .. } => "its trigger is false, or its condition is gone",
                _ => "the node is exempt or silenced, or the action no longer applies",
            },
        };
        ActionForecast { effects, in_seconds, ..self.says(ForecastKind::Release, cause) }
    }
}

/// What has started, changed and been released between `before` and `state`, and what is only waiting for its release.
fn changes(input: &PlanInput, before: &NodeSnapshot, state: NodeState) -> Vec<ActionForecast> {
    let (was, is, mut found) = (before.action_record(), state.node.action_record(), Vec::new());
    let subject = |names| ForecastSubject { input, state, names };
    let is_on = |applied: &&AppliedAction| !applied.is_only_a_reminder();
    let wanted = |applied: &AppliedAction| (applied.wanted().cloned().collect::<BTreeSet<Effect>>(), applied.drains());
    let repair = |applied: &AppliedAction| applied.repair.as_ref().map(|link| link.name.clone());
    for (policy, action, applied) in is.applied.iter().filter(|(.., applied)| is_on(applied)) {
        let (subject, earlier) = (subject((policy, action)), was.applied.get(policy, action).filter(is_on));
        // Only the controller knows whether a condition has stopped changing often.
        let counts_transitions =
            subject.spec().is_some_and(|(_, it)| it.when.terms().any(|term| term.min_transitions.is_some()));
        let release = release_time(input, &state, policy, action, applied)
            .filter(|_| !counts_transitions && !applied.is_repairing());
        found.extend(match (earlier, release) {
            (Some(_), Some(at)) => Some(subject.release(applied, at)),
            (Some(earlier), _) if repair(earlier) == repair(applied) || applied.repair.is_none() => {
                (wanted(earlier) != wanted(applied)).then(|| {
                    let mut update = subject.says(ForecastKind::Update, &applied.reason);
                    let undone = earlier.effects.iter().filter(|effect| !applied.effects.contains(effect));
                    update.effects.extend(undone.map(|effect| one_line(&format!("undo {effect}"), MESSAGE_LIMIT)));
                    update
                })
            }
            _ => Some(subject.says(ForecastKind::Start, &applied.reason)),
        });
    }
    for (policy, action, applied) in was.applied.iter().filter(|(.., applied)| is_on(applied)) {
        if !is.applied.get(policy, action).is_some_and(|applied| is_on(&applied)) {
            found.push(subject((policy, action)).release(applied, Duration::ZERO));
        }
    }
    for (policy, action, removed) in is.removed_taints.iter() {
        if was.removed_taints.get(policy, action) != Some(removed) {
            found.push(subject((policy, action)).says(ForecastKind::Start, &removed.reason));
        }
    }
    found
}

fn of_held(input: &PlanInput, held: &HeldAction) -> Option<ActionForecast> {
    let subject = ForecastSubject { input, state: input.nodes.state(&held.node)?, names: (&held.policy, &held.action) };
    let (policy, action) = subject.spec()?;
    Some(match held.state {
        HeldState::Waiting => {
            let Trigger::Holds { due } = input.trigger(&subject.state, policy, action) else { return None };
            let reason = trigger_reason(&input.holding(&subject.state, policy, action));
            ActionForecast {
                in_seconds: Some(due.saturating_sub(input.now).as_secs()),
                ..subject.says(ForecastKind::Wait, &reason)
            }
        }
        HeldState::Withheld(reason) => {
            ActionForecast { held_by: held.state.name(), ..subject.says(ForecastKind::HoldBack, &reason.to_string()) }
        }
        HeldState::DrainHeld(hold) => {
            let message = format!("the drain is on hold, since {hold}");
            ActionForecast { held_by: held.state.name(), ..subject.says(ForecastKind::HoldBack, &message) }
        }
    })
}
