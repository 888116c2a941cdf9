//! Builds a policy's status from its node counts and the summary of its actions.

use std::collections::BTreeMap;
use std::time::Duration;

use super::counts::{ConditionState, PolicyCounts, condition_state, refusal};
use crate::action::ActionSummary;
use crate::api::{
    ConditionCounts, ConditionStatus, NodeCounts, NodeProblem, PolicyCondition, PolicyStatus, ProblemState, Severity,
    reason,
};
use crate::condition::ownership::{conflict, owners};
use crate::policy::{Policies, Policy, Problem, ProblemKind, unknown_types};
use crate::snapshot::NodeSnapshot;
use crate::text::{DETAIL_LIMIT, MESSAGE_LIMIT, Text, count, one_line, same_but_for_readings};
use crate::time::{Timestamp, rfc3339};

/// The time to leave between any two status writes. Each one reaches every agent's watch.
///
/// For scale: on 5,000 nodes this allows 1.6 writes a second, and kube-controller-manager allows itself 20 writes of
/// EndpointSlices, each of which reaches every kube-proxy.
pub fn write_spacing(nodes: usize) -> Duration {
    const WATCH_EVENTS_PER_SECOND: u32 = 8000;
    Duration::from_secs(nodes as u64) / WATCH_EVENTS_PER_SECOND
}

pub struct StatusInput<'a> {
    pub policy: &'a Policy,
    pub policies: &'a Policies,
    pub counts: &'a PolicyCounts,
    pub actions: &'a ActionSummary,
    /// Its keys are the condition types that any node has.
    pub types_on_nodes: &'a BTreeMap<Text, u32>,
    /// Why the controller cannot watch NodeRepairs, if it has tried and cannot.
    pub repair_watch_failure: Option<&'a str>,
    pub last_eviction_time: Option<Timestamp>,
    pub node: &'a dyn Fn(&str) -> Option<&'a NodeSnapshot>,
    /// The status as it is stored.
    pub stored: &'a PolicyStatus,
    /// Whether to update a message in which only measured values, such as "9% free", have changed.
    pub refresh_readings: bool,
    pub now: Timestamp,
}

type ConditionFields = (ConditionStatus, &'static str, String);

/// The status that the policy should have. It equals `inputs.stored` if nothing needs to be written.
pub fn status(inputs: &StatusInput) -> PolicyStatus {
    let StatusInput { policy, counts, .. } = inputs;
    let by_condition = policy.conditions.iter().zip(&counts.conditions);
    let problems = counts.problems.iter().take(crate::api::STATUS_LIST_LIMIT);
    let ready = inputs.ready();
    let progress = inputs.progress(&ready);
    PolicyStatus {
        observed_generation: policy.generation,
        nodes: NodeCounts { acted: inputs.actions.acted, ..counts.nodes.clone() },
        mode: policy.mode,
        actions: inputs.actions.actions.clone(),
        last_eviction_time: inputs.last_eviction_time.max(inputs.stored.last_eviction_time),
        node_conditions: by_condition
            .map(|(spec, &[healthy, unhealthy, unknown, silenced, raised])| ConditionCounts {
                type_: spec.type_.clone(),
                healthy,
                unhealthy,
                unknown,
                silenced,
                raised: (spec.severity == Severity::Notice).then_some(raised),
            })
            .collect(),
        problems: problems.filter_map(|(state, node, index)| inputs.problem(*state, node, *index)).collect(),
        silences: counts.silences.iter().take(crate::api::STATUS_LIST_LIMIT).cloned().collect(),
        conditions: [("Ready", ready), ("Healthy", inputs.healthy())]
            .into_iter()
            .chain(inputs.warning().map(|fields| ("Warning", fields)))
            .chain(progress)
            .map(|(type_, fields)| inputs.condition(type_, fields))
            .collect(),
    }
}

impl StatusInput<'_> {
    fn problem(&self, state: ProblemState, node_name: &str, index: usize) -> Option<NodeProblem> {
        let (node, spec) = ((self.node)(node_name)?, self.policy.conditions.get(index)?);
        let owners = owners(self.policies, node);
        let (reason, message, since) = match condition_state(self.policy, spec, node, &owners) {
            ConditionState::Reported(found, _) => {
                (one_line(&found.reason, 128), one_line(&found.message, DETAIL_LIMIT), found.transition)
            }
            ConditionState::Conflict => (reason::CONFLICT.into(), conflict(&owners, self.policy, &spec.type_)?, None),
            ConditionState::Unreported => match refusal(self.policy, node) {
                Some(cause) => (reason::WRITE_REFUSED.into(), one_line(cause, DETAIL_LIMIT), None),
                None => (reason::NO_AGENT.into(), "no agent has reported this condition yet".into(), None),
            },
        };
        let (node_name, type_) = (node_name.to_owned(), spec.type_.clone());
        let problem =
            NodeProblem { node_name, type_, state, reason, message, last_transition_time: since.map(rfc3339) };
        // A measured value that drifts with each heartbeat must not cause a status write each time.
        let stored = self.stored.problems.iter().find(|stored| {
            !self.refresh_readings
                && same_but_for_readings(&stored.message, &problem.message)
                && self.stored.observed_generation == self.policy.generation
                && **stored == NodeProblem { message: stored.message.clone(), ..problem.clone() }
        });
        Some(stored.cloned().unwrap_or(problem))
    }

    fn ready(&self) -> ConditionFields {
        let matched = count(self.counts.nodes.matched, "node");
        let conflict =
            self.counts.conflicts.first().and_then(|(node, index)| self.problem(ProblemState::Unknown, node, *index));
        if !self.policy.is_valid() {
            (ConditionStatus::False, reason::INVALID_POLICY, self.policy.cause())
        } else if let Some(first) = conflict {
            (ConditionStatus::False, reason::CONFLICT, format!("on node {}, {}", first.node_name, first.message))
        } else if !self.policy.can_act() {
            (ConditionStatus::False, reason::ACTIONS_FROZEN, self.policy.why_actions_are_frozen())
        } else if let Some(mistakes) = self.policy.mistakes() {
            (ConditionStatus::False, reason::INVALID_POLICY, mistakes)
        } else if let Some(cause) = self.repair_watch_failure.filter(|_| self.policy.has_repairs()) {
            let remedy = "upgrade the chart, which installs that CRD and the controller's rights to it";
            let message = format!("its actions wait, since NodeRepairs cannot be watched: {remedy} ({cause})");
            (ConditionStatus::False, reason::REPAIRS_UNAVAILABLE, one_line(&message, MESSAGE_LIMIT))
        } else if let Some((reason, message)) = &self.actions.not_ready {
            (ConditionStatus::False, reason, message.clone())
        } else if let Some(message) = self.refused_conditions() {
            (ConditionStatus::False, reason::WRITE_REFUSED, message)
        } else if self.counts.nodes.matched == 0 {
            (ConditionStatus::True, "NoNodes", "nodeSelector matches no node".into())
        } else if self.counts.nodes_with_agent == 0 {
            (
                ConditionStatus::False,
                "NoAgents",
                format!(
                    "no agent reports from the {matched}: check that the agents run there, and look for ConditionsRefused Events"
                ),
            )
        } else {
            let pause = if self.policy.paused { "; its actions are paused" } else { "" };
            (
                ConditionStatus::True,
                "Evaluating",
                format!("evaluated on {} of {matched}{pause}", self.counts.nodes_with_agent),
            )
        }
    }

    /// kstatus's condition for a policy that is not ready. Helm and Flux give up at once on Stalled, and wait on
    /// Reconciling. So what an upgrade causes for a moment is Reconciling: a conflict with a policy that is about to be
    /// deleted, or a field that the API server accepts and this controller does not know.
    fn progress(&self, (status, reason, message): &ConditionFields) -> Option<(&'static str, ConditionFields)> {
        let Policy { problems, unreadable, unreadable_probes, .. } = self.policy;
        let kinds: Vec<_> = problems.iter().chain(unreadable).chain(unreadable_probes).map(|one| one.kind).collect();
        let is_newer = kinds.contains(&ProblemKind::UnknownField) || kinds.contains(&ProblemKind::UnknownValue);
        match self.policy.mistakes().filter(|_| !is_newer) {
            Some(mistakes) => Some(("Stalled", (ConditionStatus::True, reason::INVALID_POLICY, mistakes))),
            None if *status == ConditionStatus::True => None,
            None => Some(("Reconciling", (ConditionStatus::True, reason, message.clone()))),
        }
    }

    fn refused_conditions(&self) -> Option<String> {
        let name = self.counts.refused.first()?;
        let cause = one_line(refusal(self.policy, (self.node)(name)?)?, DETAIL_LIMIT);
        let nodes = count(u32::try_from(self.counts.refused.len()).unwrap_or(u32::MAX), "node");
        Some(format!("the API server refuses the policy's conditions on {nodes}, as on {name}: {cause}"))
    }

    fn healthy(&self) -> ConditionFields {
        let nodes = &self.counts.nodes;
        let of_all = |number: u32, state: &str| format!("{number} of {} {state}", count(nodes.matched, "node"));
        if !self.policy.is_valid() {
            (ConditionStatus::Unknown, reason::INVALID_POLICY, "the policy is not being evaluated".into())
        } else if nodes.matched == 0 {
            // Not True: a misspelt label would make `kubectl wait` succeed.
            (ConditionStatus::Unknown, "NoNodes", "nodeSelector matches no node".into())
        } else if self.policy.conditions.is_empty() {
            (ConditionStatus::Unknown, "NoConditions", "the policy declares no conditions".into())
        } else if nodes.unhealthy > 0 {
            (ConditionStatus::False, "NodesUnhealthy", of_all(nodes.unhealthy, "unhealthy"))
        } else if nodes.unknown > 0 {
            (ConditionStatus::Unknown, "NodesUnknown", of_all(nodes.unknown, "unknown"))
        } else if nodes.up_to_date < nodes.matched {
            (ConditionStatus::Unknown, "Updating", of_all(nodes.up_to_date, "up to date"))
        } else {
            let silenced =
                if nodes.silenced > 0 { format!(", and {} silenced", nodes.silenced) } else { String::new() };
            (ConditionStatus::True, "NodesHealthy", of_all(nodes.healthy, "healthy") + &silenced)
        }
    }

    fn warning(&self) -> Option<ConditionFields> {
        let counts = || self.policy.foreign_types.iter().zip(&self.counts.foreign_types);
        // With no node there is nothing to tell a type by, and Ready says so.
        let is_on_a_node =
            |type_: &str| self.counts.nodes.matched == 0 || counts().any(|(it, nodes)| it == type_ && *nodes > 0);
        let (policies, types) = (self.policies.values().map(AsRef::as_ref), self.types_on_nodes.keys().map(|it| &**it));
        let warnings =
            [self.policy.warnings.clone(), unknown_types::in_cluster(self.policy, policies, &is_on_a_node, types)]
                .concat();
        (!warnings.is_empty()).then(|| (ConditionStatus::True, "SuspectSpec", Problem::join(&warnings)))
    }

    fn condition(&self, type_: &str, (status, reason, message): ConditionFields) -> PolicyCondition {
        let stored = self.stored.conditions.iter().find(|stored| stored.type_ == type_ && stored.status == status);
        PolicyCondition {
            type_: type_.into(),
            status,
            reason: reason.into(),
            message,
            observed_generation: self.policy.generation,
            last_transition_time: stored
                .map_or_else(|| rfc3339(self.now), |stored| stored.last_transition_time.clone()),
        }
    }
}
