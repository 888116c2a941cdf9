//! What applying some policies would do to a cluster. Its types are the JSON output of `nodepulse plan`.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::dry_run::ClusterCopy;
use super::forecast::{ActionForecast, ForecastKind, forecast};
use crate::condition::ownership::{conflict, owners};
use crate::policy::scope::exempt_mistake;
use crate::policy::{Policies, Policy, Problem, unknown_types};
use crate::snapshot::NodeSnapshot;
use crate::text::some_of;

#[derive(Serialize)]
pub struct Plan {
    pub policies: Vec<PolicyPlan>,
    pub conflicts: Vec<PlannedConflict>,
    /// All of the planned policies' own, and those of other policies that come out differently because of them.
    pub actions: Vec<ActionForecast>,
    pub warnings: Vec<String>,
    /// What the plan cannot know.
    pub unknowns: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
pub enum PolicyChange {
    Create,
    Update,
    Unchanged,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PolicyPlan {
    pub name: String,
    pub change: PolicyChange,
    /// The nodes that it would select, those among them that it does not now, and those that it no longer would.
    pub nodes: Vec<String>,
    pub added_nodes: Vec<String>,
    pub removed_nodes: Vec<String>,
}

/// A condition that a policy would want and not get.
#[derive(Serialize)]
pub struct PlannedConflict {
    pub policy: String,
    #[serde(rename = "type")]
    pub type_: String,
    pub message: String,
    pub nodes: Vec<String>,
}

/// `planned` is all policies as they would be, and `changes` names those that were asked about.
pub fn plan(copy: ClusterCopy, planned: &Policies, changes: &BTreeMap<String, PolicyChange>) -> Plan {
    let asked = || changes.iter().filter_map(|(name, change)| Some((planned.get(name)?, *change)));
    let mut plan = Plan {
        policies: asked().map(|(policy, change)| selection(copy, policy, change)).collect(),
        conflicts: conflicts(copy, planned, changes),
        actions: actions(copy, planned, changes),
        warnings: asked().flat_map(|(policy, _)| warnings(copy, planned, policy)).collect(),
        unknowns: asked().flat_map(|(policy, _)| unknowns(copy, policy)).collect(),
    };
    let mut exempt = BTreeMap::<_, Vec<_>>::new();
    for node in copy.nodes.iter().filter(|node| asked().any(|(policy, _)| policy.selects(node))) {
        if let Some(mistake) = exempt_mistake(planned, node) {
            exempt.entry(mistake).or_default().push(&node.name);
        }
    }
    plan.warnings.extend(exempt.iter().map(|(mistake, nodes)| format!("on {}, {mistake}", some_of(nodes))));
    let starting = plan.actions.iter().filter(|it| matches!(it.would, ForecastKind::Start | ForecastKind::Update));
    let specs: Vec<_> = starting.filter_map(|it| planned.get(&it.policy)?.action(&it.action)).collect();
    let notes = [
        (specs.iter().any(|it| it.drain.is_some()), "whether a drain may evict each Pod"),
        (
            specs.iter().any(|it| it.repair.is_some()),
            "whether a repair's steps are allowed, and which of them cures the node",
        ),
        (specs.iter().any(|it| it.remove_taint.is_some()), "whether a start-up taint was added too late to be removed"),
        (!specs.is_empty(), "whether an admission rule refuses a write"),
    ];
    plan.unknowns.extend(notes.into_iter().filter(|note| note.0).map(|note| note.1.into()));
    plan
}

fn selection(copy: ClusterCopy, policy: &Policy, change: PolicyChange) -> PolicyPlan {
    let selected_now = |node: &NodeSnapshot| copy.policies.get(&policy.name).is_some_and(|stored| stored.selects(node));
    let names = |wanted: &dyn Fn(&NodeSnapshot) -> bool| {
        copy.nodes.iter().filter(|it| wanted(it)).map(|it| it.name.to_string()).collect()
    };
    PolicyPlan {
        name: policy.name.clone(),
        change,
        nodes: names(&|node| policy.selects(node)),
        added_nodes: names(&|node| policy.selects(node) && !selected_now(node)),
        removed_nodes: names(&|node| !policy.selects(node) && selected_now(node)),
    }
}

/// Those of the planned policies, and those that they cause for another.
fn conflicts(copy: ClusterCopy, planned: &Policies, changes: &BTreeMap<String, PolicyChange>) -> Vec<PlannedConflict> {
    let mut found = BTreeMap::<_, Vec<_>>::new();
    for node in copy.nodes {
        let owners = owners(planned, node);
        for policy in planned.values().filter(|policy| policy.selects(node)) {
            for type_ in policy.conditions.iter().map(|spec| spec.type_.as_str()) {
                let is_asked = changes.contains_key(&policy.name)
                    || owners.get(type_).is_some_and(|it| changes.contains_key(&it.name));
                if let Some(message) = conflict(&owners, policy, type_).filter(|_| is_asked) {
                    found.entry((&policy.name, type_, message)).or_default().push(node.name.to_string());
                }
            }
        }
    }
    let conflict = |((policy, type_, message), nodes): ((&String, &str, _), _)| PlannedConflict {
        policy: policy.clone(),
        type_: type_.into(),
        message,
        nodes,
    };
    found.into_iter().map(conflict).collect()
}

fn actions(copy: ClusterCopy, planned: &Policies, changes: &BTreeMap<String, PolicyChange>) -> Vec<ActionForecast> {
    let (own, others): (Vec<_>, Vec<_>) =
        forecast(copy, planned).into_iter().partition(|it| changes.contains_key(&it.policy));
    let anyway = if others.is_empty() { BTreeSet::new() } else { forecast(copy, copy.policies) };
    own.into_iter().chain(others.into_iter().filter(|it| !anyway.contains(it))).collect()
}

fn warnings(copy: ClusterCopy, planned: &Policies, policy: &Policy) -> Vec<String> {
    let types_of = |wanted: &dyn Fn(&NodeSnapshot) -> bool| -> BTreeSet<_> {
        copy.nodes
            .iter()
            .filter(|node| wanted(node))
            .flat_map(|node| &node.conditions)
            .map(|found| &*found.type_)
            .collect()
    };
    let (selected, all) = (types_of(&|node| policy.selects(node)), types_of(&|_| true));
    let problems = if copy.nodes.iter().any(|node| policy.selects(node)) {
        let policies = planned.values().map(AsRef::as_ref);
        unknown_types::in_cluster(policy, policies, &|type_| selected.contains(type_), all.into_iter())
    } else {
        vec![Problem::new("spec.nodeSelector", "selects no node: compare it with `kubectl get nodes --show-labels`")]
    };
    problems.iter().map(|problem| format!("policy \"{}\": {problem}", policy.name)).collect()
}

fn unknowns(copy: ClusterCopy, policy: &Policy) -> Vec<String> {
    let (name, stored) = (&policy.name, copy.policies.get(&policy.name));
    let gains_nodes = copy.nodes.iter().any(|node| policy.selects(node) && !stored.is_some_and(|it| it.selects(node)));
    let is_new = |probe: &str| {
        stored.and_then(|it| it.probe(probe)).map(|it| &it.spec) != policy.probe(probe).map(|it| &it.spec)
    };
    let probes: Vec<_> =
        policy.probes.iter().map(|it| &it.spec.name).filter(|probe| gains_nodes || is_new(probe)).collect();
    let is_edited = |type_: &str| stored.and_then(|it| it.condition(type_)) != policy.condition(type_);
    let types = policy
        .conditions
        .iter()
        .filter(|it| is_edited(&it.type_) || it.probes.iter().any(|probe| probes.contains(&probe)));
    let types: Vec<_> = types.map(|spec| &spec.type_).collect();
    let flapping =
        policy.actions.iter().filter(|action| action.when.terms().any(|term| term.min_transitions.is_some()));
    let flapping: Vec<_> = flapping.map(|action| &action.name).collect();
    let notes = [
        (!probes.is_empty()).then(|| {
            format!(
                "the verdicts of probes that have not run on every selected node: {} of policy {name}",
                some_of(&probes)
            )
        }),
        (!types.is_empty()).then(|| {
            format!(
                "what {} of policy {name} will say: the actions above go by the conditions as they are now",
                some_of(&types)
            )
        }),
        (!flapping.is_empty())
            .then(|| format!("how often conditions have changed, for {} of policy {name}", some_of(&flapping))),
    ];
    notes.into_iter().flatten().collect()
}
