//! Explains one node's actions to a person, for `nodepulse status`.

use std::collections::BTreeSet;

use chrono::TimeDelta;
use serde::Serialize;

use super::details::details;
use super::released_by::released_by;
use crate::action::node::apply::{keeps_cordon, with_outside_edits};
use crate::action::node::effect::{effects_of, is_taint};
use crate::action::trigger::{
    TermMatch, TermMeaning, are_only_notices, matching, meaning, message, reason, terms_to_cure,
};
use crate::action::withheld::{DRAIN_ON_HOLD, HeldAction, HeldState};
use crate::api::annotations::KEEP_CORDON;
use crate::api::{ActionSpec, Mode, Phase, Repair, RepairStep};
use crate::policy::hold::HOLD_POLICY;
use crate::policy::scope::{is_exempt, targets};
use crate::policy::{Policies, Policy};
use crate::snapshot::{Effect, NodeSnapshot};
use crate::text::{MESSAGE_LIMIT, one_line};
use crate::time::{Timestamp, rfc3339};

/// Kubernetes adds it to every cordoned node, whoever cordoned it.
const CORDON_TAINT: &str = "node.kubernetes.io/unschedulable";

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum ActionState {
    /// Its trigger is false, and nothing of it is on the node.
    Idle,
    /// Its trigger is true, but it has not started.
    Triggered,
    Applied,
    /// It has removed its start-up taint.
    Done,
}

impl ActionState {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Idle => "Idle",
            Self::Triggered => "Triggered",
            Self::Applied => "Applied",
            Self::Done => "Done",
        }
    }
}

/// One action on one node, as far as the Node and the policies tell.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    pub policy: String,
    pub action: String,
    pub state: ActionState,
    pub since: Option<String>,
    pub reason: Option<String>,
    /// What the conditions said when it started, or say now if it has not.
    pub message: Option<String>,
    /// What it has set, or else what it would.
    pub effects: Vec<String>,
    pub remarks: Vec<String>,
    /// For an applied action, what would release it.
    pub released_by: Option<String>,
    /// What holds it back, as the metric `withheld_nodes` names it.
    pub held_by: Option<&'static str>,
    /// Its repair, while that runs or has failed and keeps the node. The Node does not tell, so the caller sets it.
    pub repair: Option<ActiveRepair>,
    /// Whether it is triggered and has work left. A `removeTaint` stays triggered on a node that lacks the taint.
    #[serde(skip)]
    is_pending: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ActiveRepair {
    pub name: String,
    pub phase: Phase,
    pub step: String,
    #[serde(rename = "heldBy")]
    pub held_by: Option<String>,
}

impl ActiveRepair {
    pub fn of(repair: &Repair) -> Self {
        let step = one_line(&repair.status.step, MESSAGE_LIMIT);
        let held_by = repair.status.held_by.as_ref().map(|cause| one_line(cause, MESSAGE_LIMIT));
        Self { name: repair.name.clone(), phase: repair.status.phase, step, held_by }
    }
}

/// How far an action has come on a node. A later one is more worth telling.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ActionStage {
    Waiting,
    HeldBack(&'static str),
    Applied,
    Repairing,
    RepairFailed,
}

impl Explanation {
    /// What keeps it from starting, or from going on with its drain or its repair.
    pub fn what_holds_it_back(&self) -> Option<&str> {
        self.repair.as_ref().map_or(self.held_by, |repair| repair.held_by.as_deref())
    }

    /// `None` if the action has nothing to do on the node, and nothing on it.
    pub fn stage(&self) -> Option<ActionStage> {
        Some(match (&self.repair, self.held_by) {
            (Some(repair), _) if repair.phase == Phase::Running => ActionStage::Repairing,
            (Some(_), _) => ActionStage::RepairFailed,
            (None, Some(DRAIN_ON_HOLD)) => ActionStage::Applied,
            (None, Some(reason)) => ActionStage::HeldBack(reason),
            (None, None) if self.state == ActionState::Applied => ActionStage::Applied,
            (None, None) if self.is_pending => ActionStage::Waiting,
            (None, None) => return None,
        })
    }
}

/// Why an action is wanted on a node, or was.
pub struct ActionCause {
    /// The types of the conditions, each with whether its term holds now. Preconditions are left out.
    pub types: Vec<(String, bool)>,
    /// If no fault is among them: since when the notice has been raised, or a person has asked for the action.
    pub planned_since: Option<Timestamp>,
}

/// `repair` is the action's active one.
pub fn cause_of(
    policies: &Policies,
    node: &NodeSnapshot,
    policy: &Policy,
    action: &ActionSpec,
    repair: Option<&Repair>,
) -> ActionCause {
    let (matches, applied) =
        (visible_matches(action, node), node.action_record().applied.get(&policy.name, &action.name));
    let terms = terms_to_cure(&action.when, policies, node);
    let types = terms.filter(|term| meaning(policies, node, term) != TermMeaning::Precondition).filter_map(|term| {
        let holds = matches.iter().any(|(matched, _)| *matched == term);
        (holds || applied.is_some_and(|it| it.types.contains(&term.type_))).then(|| (term.type_.clone(), holds))
    });
    let (types, request): (Vec<_>, _) = (types.collect(), node.request_for(&policy.name, &action.name));
    let asked = repair.and_then(|it| it.spec.request.clone()).or(request).and_then(|it| it.time.parse().ok());
    let planned_since = match repair {
        Some(repair) if repair.status.planned => asked.or(repair.status.fault_time).or(Some(repair.created)),
        Some(_) => None,
        None if are_only_notices(&action.when, policies, node, &matches) => {
            let notices = matches.iter().filter(|(term, _)| meaning(policies, node, term) == TermMeaning::Notice);
            notices.filter_map(|(_, found)| found.transition).min()
        }
        None => asked.filter(|_| types.iter().all(|(_, holds)| !holds)),
    };
    ActionCause { types, planned_since }
}

/// Every action that targets `node` or has left something on it. `held` is what the planner holds back, if it was asked.
pub fn explain(
    policies: &Policies,
    node: &NodeSnapshot,
    held: Option<&[HeldAction]>,
    now: Timestamp,
) -> Vec<Explanation> {
    let record = node.action_record();
    let declared = policies.values().flat_map(|policy| {
        policy
            .actions
            .iter()
            .filter(|action| targets(policy, action, node))
            .map(|action| (policy.name.as_str(), action.name.as_str()))
    });
    let recorded = record.applied.iter().map(|(policy, action, _)| (policy, action));
    let names: BTreeSet<_> = declared.chain(recorded.filter(|(policy, _)| *policy != HOLD_POLICY)).collect();
    let explain = |(policy_name, action_name): (&str, &str)| {
        let policy = policies.get(policy_name).map(AsRef::as_ref);
        let spec = policy.and_then(|policy| policy.action(action_name));
        let is_this =
            |held: &&HeldAction| (&*held.policy, &*held.action, &held.node) == (policy_name, action_name, &node.name);
        let state = held.map(|held| held.iter().find(is_this).map(|held| held.state));
        let clean = |text: &str| one_line(text, MESSAGE_LIMIT);
        let request = node.request_for(policy_name, action_name);
        let mut found = Explanation {
            policy: clean(policy_name),
            action: clean(action_name),
            state: ActionState::Idle,
            since: None,
            reason: None,
            message: None,
            effects: spec.map(would_do).unwrap_or_default(),
            remarks: Vec::new(),
            released_by: None,
            held_by: state.flatten().and_then(HeldState::name),
            repair: None,
            is_pending: false,
        };
        if let Some(applied) =
            record.applied.get(policy_name, action_name).filter(|applied| !applied.is_only_a_reminder())
        {
            (found.state, found.since, found.reason) =
                (ActionState::Applied, Some(clean(&applied.since)), Some(clean(&applied.reason)));
            found.message = Some(clean(&applied.message));
            found.effects = applied.effects.iter().map(|effect| clean(&effect.to_string())).collect();
            found.effects.extend((applied.drains() && applied.repair.is_none()).then(|| "drain".into()));
            found.remarks = details(applied).iter().map(|detail| clean(&detail.to_string())).collect();
            found.remarks.extend(applied.effects.contains(&Effect::Cordon).then(|| cordon_on_release(node)));
            found.remarks.extend(state.flatten().filter(|state| *state != HeldState::Waiting).map(held_because));
            found.released_by = Some(released_by(policy, spec, applied, node));
        } else if let Some(removal) = record.removed_taints.get(policy_name, action_name) {
            (found.state, found.since, found.reason) =
                (ActionState::Done, Some(clean(&removal.time)), Some(clean(&removal.reason)));
        } else if let Some((policy, spec)) =
            policy.zip(spec).filter(|(_, it)| request.is_some() || is_triggered(it, node))
        {
            let asked = request.map(|request| clean(&format!("nodepulse run asked for it at {}", request.time)));
            found.reason = Some(asked.unwrap_or_else(|| reason(&visible_matches(spec, node))));
            (found.state, found.is_pending) = (ActionState::Triggered, !lacks_its_taint(spec, node));
            found.message = Some(message(&visible_matches(spec, node)));
            found.remarks.push(match state.flatten() {
                Some(held) if held != HeldState::Waiting => held_because(held),
                _ => not_applied_because(policy, spec, node, state.is_some(), now),
            });
        } else if spec.is_some_and(|spec| spec.when.terms().any(|term| term.min_transitions.is_some())) {
            found
                .remarks
                .push("only the controller counts transitions: the policy's status says if they hold it back".into());
        }
        found.message.take_if(|message| message.is_empty());
        found
    };
    names.into_iter().map(explain).collect()
}

/// All that the action does to a node, each in a few words.
pub fn would_do(action: &ActionSpec) -> Vec<String> {
    let drain = action.drain.as_ref().map(|_| "drain".to_owned());
    let startup = action.remove_taint.as_ref().map(|startup| format!("remove taint {}", startup.key));
    let listed = |verb: &str, steps: &[RepairStep]| {
        let describe = |step: &RepairStep| {
            let template = step.pod.as_ref().map(|pod| format!(" {}", pod.template)).unwrap_or_default();
            Some(format!("{}{}{template}", if step.required { "required " } else { "" }, step.kind()?.as_str()))
        };
        let steps: Vec<_> = steps.iter().filter_map(describe).collect();
        (!steps.is_empty()).then(|| format!("{verb} {}", steps.join(", then ")))
    };
    let tests = listed("test by", action.startup_tests());
    let repair = action.repair.iter().flat_map(|it| {
        [listed("repair by", &it.steps), listed("verify by", &it.verify), listed("finally", &it.finally)]
    });
    let mut effects = effects_of(action);
    let mut steps = action.repair.iter().flat_map(|repair| &repair.steps);
    if !effects.contains(&Effect::Cordon) && steps.any(|step| step.drain.is_some()) {
        effects.push(Effect::Cordon);
    }
    effects.iter().map(Effect::to_string).chain(drain).chain(tests).chain(startup).chain(repair.flatten()).collect()
}

/// The node's taints and cordon that no action accounts for.
pub fn set_by_others(node: &NodeSnapshot) -> Vec<String> {
    let record = with_outside_edits(node.action_record(), node);
    let taints = node.taints.iter().filter(|taint| taint.key != CORDON_TAINT);
    let taints = taints.filter(|taint| !record.owned_effects().any(|effect| is_taint(effect, taint)));
    let cordon = node.cordoned_by.filter(|_| !record.owned_effects().any(|effect| *effect == Effect::Cordon));
    taints.map(|taint| format!("taint {}:{}", taint.key, taint.effect)).chain(cordon.map(|_| "cordon".into())).collect()
}

fn cordon_on_release(node: &NodeSnapshot) -> String {
    if keeps_cordon(node) {
        format!("the cordon will stay on release, since the node has the annotation {KEEP_CORDON}")
    } else {
        format!("to keep the cordon after release: kubectl annotate node {} {KEEP_CORDON}=true", node.name)
    }
}

/// The terms that the Node alone shows to hold.
fn visible_matches<'a>(action: &'a ActionSpec, node: &'a NodeSnapshot) -> Vec<TermMatch<'a>> {
    matching(&action.when, node).filter(|(term, _)| term.min_transitions.is_none()).collect()
}

fn is_triggered(action: &ActionSpec, node: &NodeSnapshot) -> bool {
    visible_matches(action, node).len() >= action.when.all_of.len().max(1)
}

/// Whether all that the action does is to remove a taint which the node does not have.
fn lacks_its_taint(action: &ActionSpec, node: &NodeSnapshot) -> bool {
    let is_gone = action.remove_taint.as_ref().is_some_and(|it| node.taints.iter().all(|taint| taint.key != it.key));
    is_gone && effects_of(action).is_empty()
}

fn held_because(state: HeldState) -> String {
    match state {
        HeldState::Waiting => "waiting for forSeconds".into(),
        HeldState::Withheld(reason) => format!("held back ({}): {reason}", reason.name()),
        HeldState::DrainHeld(hold) => format!("the drain is on hold, since {hold}"),
    }
}

/// When the action's `forSeconds` end, by the times on the Node.
fn due_time(action: &ActionSpec, node: &NodeSnapshot) -> Option<Timestamp> {
    let matches = visible_matches(action, node);
    let ends = matches.iter().filter_map(|(term, found)| {
        found.transition?.checked_add_signed(TimeDelta::seconds(term.for_seconds.unwrap_or(0).into()))
    });
    if action.when.all_of.is_empty() { ends.min() } else { ends.max() }
}

fn not_applied_because(
    policy: &Policy,
    action: &ActionSpec,
    node: &NodeSnapshot,
    asked_planner: bool,
    now: Timestamp,
) -> String {
    match due_time(action, node).filter(|due| *due > now) {
        _ if lacks_its_taint(action, node) => "the node does not have the taint".into(),
        _ if !policy.is_valid() => "the policy is invalid".into(),
        _ if !policy.can_act() => "the policy has fields that this release does not know".into(),
        Some(due) => format!("waiting for forSeconds, until {}", rfc3339(due)),
        _ if node.is_held() => "the node is on hold".into(),
        _ if policy.mode == Mode::Observe => "mode is Observe".into(),
        _ if is_exempt(node, &policy.name) => "the node is exempt".into(),
        _ if policy.paused => "the policy is paused".into(),
        _ if asked_planner => {
            "it is due, and no budget check holds it back: check that a controller leads, and the policy's \
            status for a refused write; a controller that has just started counts forSeconds afresh"
                .into()
        }
        _ => {
            format!("it is due: `nodepulse status --node {}` names what holds it back, if it may list Nodes", node.name)
        }
    }
}
