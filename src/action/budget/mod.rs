//! The budget checks that an action must pass before it taints, cordons, drains or repairs a node.
//!
//! [`CHECKS`] lists them in order. They go by the slots that `usage` counts.

pub mod usage;

use std::sync::Arc;

use chrono::TimeDelta;

use self::usage::{BudgetUsage, Domain, PolicyUsage, is_control_plane};
use super::input::PlanInput;
use super::repair::DeletionLimit;
use super::withheld::BudgetCheck;
use crate::api::Amount;
use crate::policy::Policy;
use crate::snapshot::NodeSnapshot;
use crate::time::seconds;

/// Longer than one node of a rollout takes, and shorter than the time between two rollouts.
const PROVEN_FOR: TimeDelta = TimeDelta::hours(4);

/// What an action newly asks of a node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Impact {
    /// It taints, cordons, drains or repairs.
    pub disrupts: bool,
    /// It drains, or sets a NoExecute taint.
    pub evicts: bool,
    /// `Some` if it starts a repair, whose evictions are checked step by step.
    pub repair: Option<RepairCause>,
    /// For a planned repair that sets out to delete its Node: the position of its action in the policy.
    pub deletes_for: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RepairCause {
    Fault,
    /// Notices alone trigger it, or a person has asked for it.
    Notice,
    /// It tests a node that is not in service yet, and so disrupts nothing.
    NewNode,
}

/// All that the checks need to know of one action on one node. Thousands of nodes make the same few requests, so each
/// check runs once for all of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts")]
pub struct BudgetRequest {
    pub impact: Impact,
    pub is_control_plane: bool,
    pub is_ready: bool,
    /// The node already has a slot in this policy's budget.
    pub has_policy_slot: bool,
    /// The node already counts against this policy's budget, for its slot or as unavailable.
    pub is_counted: bool,
    /// `None` if the budget has no `topologyKey`.
    pub domain: Option<Domain>,
    /// The node already has a slot in the cluster's budget, for this policy or another.
    pub has_cluster_slot: bool,
    /// The policy's latest eviction is this node's own, and not yet confirmed. It must not hold up its own retry.
    pub is_latest_eviction: bool,
}

/// One policy's limits, and how much of them is used.
#[derive(Clone, Debug, PartialEq)]
pub struct BudgetState {
    used: Arc<PolicyUsage>,
    policy_limit: u32,
    domain_limit: u32,
    counts_unavailable: bool,
    /// Whether a planned repair has succeeded within [`PROVEN_FOR`].
    rollout_is_proven: bool,
    cluster_used: u32,
    cluster_limit: u32,
    control_plane_used: u32,
    pub steps: StepBudget,
}

/// The part of a policy's budget that also bears on each step of a repair, which has its slot already.
#[derive(Clone, Debug, PartialEq)]
pub struct StepBudget {
    /// `Some` while `haltAbove` is exceeded.
    pub halt: Option<BudgetCheck>,
    has_unready_control_plane: bool,
    interval_seconds: u32,
    /// Whether an eviction started within the interval: any, and any but the latest unconfirmed one.
    evicted_recently: [bool; 2],
    /// By their position in the policy, the actions that may delete no further Node.
    deletion_limits: Vec<(usize, DeletionLimit)>,
}

type Check = fn(&BudgetState, BudgetRequest) -> Option<BudgetCheck>;

/// The first that objects is the reason that users see.
const CHECKS: [Check; 10] = [
    halt_above,
    failed_repair,
    first_planned_repair,
    max_disrupted,
    max_disrupted_per_domain,
    cluster_max_disrupted,
    control_plane,
    control_plane_not_ready,
    deletion_limit,
    min_interval,
];

fn halt_above(budget: &BudgetState, request: BudgetRequest) -> Option<BudgetCheck> {
    budget.steps.halt.filter(|_| request.impact.evicts || request.impact.repair.is_some())
}

/// Planned maintenance can wait, and what broke one node is likely to break the next.
fn failed_repair(budget: &BudgetState, request: BudgetRequest) -> Option<BudgetCheck> {
    (request.impact.repair == Some(RepairCause::Notice) && budget.used.failed_planned_repairs > 0)
        .then_some(BudgetCheck::FailedRepair)
}

/// The first node of a rollout goes alone, since it takes minutes to learn that a node does not come back.
fn first_planned_repair(budget: &BudgetState, request: BudgetRequest) -> Option<BudgetCheck> {
    (request.impact.repair == Some(RepairCause::Notice) && budget.used.planned_repairs > 0 && !budget.rollout_is_proven)
        .then_some(BudgetCheck::FirstPlannedRepair)
}

fn max_disrupted(budget: &BudgetState, request: BudgetRequest) -> Option<BudgetCheck> {
    (request.finds_no_room(budget.used.nodes, budget.policy_limit)).then_some(BudgetCheck::MaxDisrupted {
        limit: budget.policy_limit,
        counts_unavailable: budget.counts_unavailable,
    })
}

fn max_disrupted_per_domain(budget: &BudgetState, request: BudgetRequest) -> Option<BudgetCheck> {
    let used = budget.used.by_domain.get(&request.domain?).copied().unwrap_or(0);
    (request.finds_no_room(used, budget.domain_limit)).then_some(BudgetCheck::MaxDisruptedPerDomain {
        limit: budget.domain_limit,
        counts_unavailable: budget.counts_unavailable,
    })
}

fn cluster_max_disrupted(budget: &BudgetState, request: BudgetRequest) -> Option<BudgetCheck> {
    (request.needs_cluster_slot() && budget.free_cluster_slots() == 0)
        .then_some(BudgetCheck::ClusterMaxDisrupted { limit: budget.cluster_limit })
}

fn control_plane(budget: &BudgetState, request: BudgetRequest) -> Option<BudgetCheck> {
    (request.needs_cluster_slot() && request.is_control_plane && budget.control_plane_used > 0)
        .then_some(BudgetCheck::ControlPlane)
}

fn min_interval(budget: &BudgetState, request: BudgetRequest) -> Option<BudgetCheck> {
    budget.steps.min_interval(request.is_latest_eviction).filter(|_| request.impact.evicts)
}

fn control_plane_not_ready(budget: &BudgetState, request: BudgetRequest) -> Option<BudgetCheck> {
    budget.steps.control_plane_not_ready(request.is_control_plane && request.is_ready)
}

fn deletion_limit(budget: &BudgetState, request: BudgetRequest) -> Option<BudgetCheck> {
    budget.steps.deletion_limit(request.impact.deletes_for?).map(|_| BudgetCheck::DeletionLimit)
}

impl StepBudget {
    /// The check that keeps any step from going ahead on `node`.
    pub fn check(&self, node: &NodeSnapshot) -> Option<BudgetCheck> {
        self.halt.or(self.control_plane_not_ready(is_control_plane(node) && node.is_ready()))
    }

    /// The quorum of etcd may hang on each control-plane node that still works.
    fn control_plane_not_ready(&self, is_ready_control_plane: bool) -> Option<BudgetCheck> {
        (is_ready_control_plane && self.has_unready_control_plane).then_some(BudgetCheck::ControlPlaneNotReady)
    }

    pub fn min_interval(&self, is_latest_eviction: bool) -> Option<BudgetCheck> {
        let is_too_soon = self.evicted_recently[usize::from(is_latest_eviction)];
        is_too_soon.then_some(BudgetCheck::MinInterval { seconds: self.interval_seconds })
    }

    pub fn deletion_limit(&self, action: usize) -> Option<DeletionLimit> {
        self.deletion_limits.iter().find(|(position, _)| *position == action).map(|(_, limit)| *limit)
    }
}

impl BudgetRequest {
    pub fn new(usage: &BudgetUsage, policy: &Policy, node: &NodeSnapshot, impact: Impact) -> Self {
        let claims = usage.claims_of(&node.name);
        let own = claims.iter().find(|claim| claim.policy == policy.name);
        Self {
            impact,
            is_control_plane: is_control_plane(node),
            is_ready: node.is_ready(),
            has_policy_slot: own.is_some_and(|claim| claim.is_disrupted),
            is_counted: own.is_some(),
            domain: Domain::of(policy, |key| node.label(key)),
            has_cluster_slot: claims.iter().any(|claim| claim.is_disrupted),
            is_latest_eviction: usage
                .unconfirmed_evictions(&policy.name)
                .first()
                .is_some_and(|(_, name)| **name == node.name),
        }
    }

    /// Whether it needs a slot, and the other nodes among those `used` leave none.
    fn finds_no_room(self, used: u32, limit: u32) -> bool {
        self.impact.disrupts && !self.has_policy_slot && used.saturating_sub(self.is_counted.into()) >= limit
    }

    pub fn needs_cluster_slot(self) -> bool {
        self.impact.disrupts && !self.has_cluster_slot
    }

    /// The same request, once another action of the same policy has been granted `earlier` on this node.
    pub fn after(self, earlier: Impact) -> Self {
        Self {
            has_policy_slot: self.has_policy_slot || earlier.disrupts,
            is_counted: self.is_counted || earlier.disrupts,
            has_cluster_slot: self.has_cluster_slot || earlier.disrupts,
            is_latest_eviction: self.is_latest_eviction || earlier.evicts,
            ..self
        }
    }
}

impl BudgetState {
    /// `affected` is the number of the policy's nodes that are triggered or not Ready.
    pub fn new(input: &PlanInput, usage: &BudgetUsage, policy: &Policy, affected: u32) -> Self {
        let matched = input.nodes.matched(&policy.name);
        // A fault that is everywhere is not the nodes' own, and their Pods would have nowhere better to go.
        let above = |amount| match amount {
            Amount::Nodes(nodes) => affected > nodes,
            Amount::Percent(percent) => u64::from(affected) * 100 > u64::from(matched) * u64::from(percent),
        };
        let halted = policy.budget.halt_above.map_or(above(Amount::Percent(33)) && above(Amount::Nodes(3)), above);
        let interval_seconds = policy.budget.min_interval_seconds.unwrap_or(60);
        let unconfirmed = usage.unconfirmed_evictions(&policy.name);
        let by_a_repair = input.repairs.last_eviction(&policy.name).map(|(time, _)| *time);
        let confirmed = input.history.last_eviction(&policy.name).max(by_a_repair);
        // What an earlier leader has started is known only by its stored time. That leader's clock may have been ahead.
        let stored =
            [input.repairs.last_stored_eviction(&policy.name), input.history.stored_eviction_time(&policy.name)];
        let is_stored_recently = (stored.into_iter().flatten())
            .any(|time| (input.wall_clock - time).abs() < TimeDelta::seconds(interval_seconds.into()));
        let evicted_recently = [0, 1].map(|skipped| {
            let last = unconfirmed.get(skipped).map(|(sent, _)| *sent).max(confirmed);
            is_stored_recently || last.is_some_and(|last| input.now.saturating_sub(last) < seconds(interval_seconds))
        });
        let deletion_limits = policy.actions.iter().enumerate().filter_map(|(position, action)| {
            Some((position, input.repairs.deletion_limit(&policy.name, action, input.wall_clock)?))
        });
        Self {
            used: usage.of_policy(&policy.name),
            domain_limit: policy.budget.max_disrupted_per_domain.unwrap_or(1),
            rollout_is_proven: (input.repairs.last_planned_success(&policy.name))
                .is_some_and(|time| input.wall_clock - time < PROVEN_FOR),
            counts_unavailable: policy.budget.count_unavailable,
            policy_limit: policy.budget.max_disrupted.unwrap_or(Amount::Percent(10)).of(matched),
            cluster_used: usage.of_cluster(),
            cluster_limit: input.limits.max_disrupted.of(input.nodes.total()),
            control_plane_used: usage.of_control_plane(),
            steps: StepBudget {
                halt: halted.then_some(BudgetCheck::HaltAbove { affected, matched }),
                has_unready_control_plane: usage.has_unready_control_plane(),
                interval_seconds,
                evicted_recently,
                deletion_limits: deletion_limits.collect(),
            },
        }
    }

    /// The check that holds `request` back, if any does.
    pub fn check(&self, request: BudgetRequest) -> Option<BudgetCheck> {
        let mut checks = CHECKS.iter().filter(|_| request.impact.repair != Some(RepairCause::NewNode));
        checks.find_map(|check| check(self, request))
    }

    pub fn free_cluster_slots(&self) -> u32 {
        self.cluster_limit.saturating_sub(self.cluster_used)
    }

    /// Counts `request` as granted, in this copy alone. That is how a policy in Observe mode says what it would do.
    pub fn pretend_to_grant(&mut self, request: BudgetRequest) {
        if request.impact.disrupts && !request.is_counted {
            Arc::make_mut(&mut self.used).count(request.domain, 1);
        }
        if request.impact.repair == Some(RepairCause::Notice) {
            Arc::make_mut(&mut self.used).planned_repairs += 1;
        }
        self.cluster_used += u32::from(request.needs_cluster_slot());
        self.control_plane_used += u32::from(request.needs_cluster_slot() && request.is_control_plane);
        if request.impact.evicts && !request.is_latest_eviction {
            self.steps.evicted_recently = [self.steps.interval_seconds > 0, self.steps.evicted_recently[0]];
        }
    }
}
