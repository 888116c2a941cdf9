//! Which nodes take up budget slots. The counts are kept up to date node by node, and never recounted.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::time::Duration;

use crate::action::input::{NodeState, PlanInput};
use crate::action::repair::deleting_attempt;
use crate::api::{Phase, Repair};
use crate::policy::Policy;
use crate::snapshot::{ActionRecord, AppliedAction, NodeSnapshot};
use crate::text::Text;

const CONTROL_PLANE_LABELS: [&str; 2] = ["node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"];

pub fn is_control_plane(node: &NodeSnapshot) -> bool {
    CONTROL_PLANE_LABELS.iter().any(|key| node.label(key).is_some())
}

pub fn is_unready_control_plane(node: &NodeSnapshot) -> bool {
    is_control_plane(node) && !node.is_ready()
}

/// A failure stops the rollout at once, and not only after its `finally` steps.
fn keeps_node_as(Repair { status, .. }: &Repair) -> Phase {
    status.ending.as_ref().filter(|ending| ending.waits_for_ack).map_or(status.phase, |ending| ending.phase)
}

/// A write that was sent, and may have landed or may yet land.
#[derive(Clone, Debug)]
pub struct PendingWrite {
    pub record: Arc<ActionRecord>,
    pub sent: Duration,
    /// A write that names a resourceVersion cannot land once the Node has another. For one that does not, this is the
    /// monotonic time by which the server has given it up.
    pub may_land_until: Option<Duration>,
}

impl PendingWrite {
    /// Puts this write at the end of a node's list. Trying the same again and again does not make the list grow.
    pub fn add_to(self, list: &mut Vec<Self>) {
        let claims = |record: &ActionRecord| {
            let claim = |(policy, action, applied): (&str, &str, &AppliedAction)| {
                let disruptive = applied.wanted().filter(|effect| effect.disrupts()).cloned();
                (policy.to_owned(), action.to_owned(), disruptive.collect::<Vec<_>>(), applied.evicts())
            };
            record.applied.iter().map(claim).collect::<Vec<_>>()
        };
        // One earlier write with the same claims stays, since the new one is removed again if the server refuses it.
        let mut same = list.iter().enumerate().filter(|(_, earlier)| claims(&earlier.record) == claims(&self.record));
        if let (Some((oldest, first)), Some((next, _))) = (same.next(), same.next()) {
            list[next].may_land_until = first.may_land_until.max(list[next].may_land_until);
            list.remove(oldest);
        }
        list.push(self);
    }
}

/// The nodes that share one value of a budget's `topologyKey`, as a hash of that value. Two values with one hash would
/// only share a limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Domain(u64);

impl Domain {
    /// `None` if the policy's budget has no `topologyKey`. `label` gives the node's label with that key.
    pub fn of<'a>(policy: &Policy, label: impl FnOnce(&str) -> Option<&'a str>) -> Option<Self> {
        let value = label(policy.budget.topology_key.as_ref()?);
        Some(Self(BuildHasherDefault::<DefaultHasher>::new().hash_one(value)))
    }
}

#[derive(Default)]
pub struct BudgetUsage {
    by_node: HashMap<Text, Slots>,
    by_policy: BTreeMap<String, Arc<PolicyUsage>>,
    cluster: u32,
    control_plane: u32,
    control_plane_not_ready: BTreeSet<Text>,
    /// By node: the evictions whose write is not confirmed, each with its policy and the time it was sent.
    starting: BTreeMap<Text, Vec<(String, Duration)>>,
}

/// What counts against one policy's budget.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PolicyUsage {
    pub nodes: u32,
    pub by_domain: BTreeMap<Domain, u32>,
    /// The nodes with an active repair that notices alone started.
    pub planned_repairs: u32,
    /// Those of them on which it has failed, and waits for a person.
    pub failed_planned_repairs: u32,
}

/// The budget slots of one node.
struct Slots {
    claims: Vec<BudgetClaim>,
    is_control_plane: bool,
}

/// One node in the budget of one policy.
pub struct BudgetClaim {
    pub policy: String,
    domain: Option<Domain>,
    /// False if the policy has done nothing to the node, which only `countUnavailable` counts.
    pub is_disrupted: bool,
    /// The phase of its active repair, if notices alone started that.
    planned_repair: Option<Phase>,
}

impl PolicyUsage {
    pub fn count(&mut self, domain: Option<Domain>, change: i32) {
        self.nodes = self.nodes.saturating_add_signed(change);
        if let Some(domain) = domain {
            let count = self.by_domain.remove(&domain).unwrap_or(0).saturating_add_signed(change);
            self.by_domain.extend((count > 0).then_some((domain, count)));
        }
    }
}

impl BudgetUsage {
    /// Counts what the node carries, what its `pending` writes would add, and its repairs. A release counts once it is
    /// confirmed. `state` is `None` if there is no Node of this name, in which case a repair may still hold a slot.
    pub fn set(&mut self, input: &PlanInput, name: &Text, state: Option<NodeState>, pending: &[PendingWrite]) {
        self.remove(name);
        let (node, confirmed) = (state.map(|state| state.node), state.map(|state| state.record()));
        if node.is_some_and(is_unready_control_plane) {
            self.control_plane_not_ready.insert(Text::clone(name));
        }
        let records = confirmed.into_iter().chain(pending.iter().map(|write| write.record.as_ref()));
        let disruptive = records.flat_map(|record| record.applied.iter()).filter(|(.., applied)| applied.disrupts());
        let repairing = input.repairs.with_slot(name).map(|repair| repair.spec.policy_name.as_str());
        let disrupting: BTreeSet<_> = disruptive.map(|(policy, ..)| policy).chain(repairing).collect();
        let unavailable = node.filter(|node| node.cordoned_by.is_some() || !node.is_ready());
        let counting = input.policies.values().filter(|policy| {
            policy.budget.count_unavailable
                && unavailable.is_some_and(|node| policy.selects(node))
                && !disrupting.contains(policy.name.as_str())
        });
        let claim = |policy: &str| {
            let repair = input.repairs.with_slot(name).find(|repair| repair.spec.policy_name == policy);
            // A new Node may have a deleted one's name, and be in another domain.
            let node = node.filter(|node| repair.is_none_or(|repair| repair.spec.node_uid == node.uid));
            let label = |key: &str| node.map_or_else(|| repair?.status.domain.as_deref(), |node| node.label(key));
            // Maintenance that has lost its Node stops its own rollout, and leaves the cluster's slot to other repairs.
            let is_lost = |Repair { status, .. }: &Repair| {
                node.is_none() && status.planned && status.phase == Phase::Failed && deleting_attempt(status).is_none()
            };
            BudgetClaim {
                policy: policy.to_owned(),
                domain: input.policies.get(policy).and_then(|policy| Domain::of(policy, label)),
                is_disrupted: disrupting.contains(policy) && !repair.is_some_and(is_lost),
                planned_repair: repair.filter(|repair| repair.status.planned).map(keeps_node_as),
            }
        };
        let claims: Vec<_> =
            disrupting.iter().copied().chain(counting.map(|policy| policy.name.as_str())).map(claim).collect();
        if !claims.is_empty() {
            let slots = Slots { claims, is_control_plane: node.is_some_and(is_control_plane) };
            self.count(&slots, 1);
            self.by_node.insert(Text::clone(name), slots);
        }
        for (write, confirmed) in pending.iter().filter_map(|write| Some((write, confirmed?))) {
            for policy in write.record.new_evictions(confirmed) {
                self.starting.entry(Text::clone(name)).or_default().push((policy.to_owned(), write.sent));
            }
        }
    }

    fn remove(&mut self, node: &str) {
        self.starting.remove(node);
        self.control_plane_not_ready.remove(node);
        if let Some(slots) = self.by_node.remove(node) {
            self.count(&slots, -1);
        }
    }

    fn count(&mut self, slots: &Slots, change: i32) {
        let step =
            |counter: &mut u32, counts: bool| *counter = counter.saturating_add_signed(change * i32::from(counts));
        let is_disrupted = slots.claims.iter().any(|claim| claim.is_disrupted);
        step(&mut self.cluster, is_disrupted);
        step(&mut self.control_plane, is_disrupted && slots.is_control_plane);
        for claim in &slots.claims {
            let usage = Arc::make_mut(self.by_policy.entry(claim.policy.clone()).or_default());
            usage.count(claim.domain, change);
            step(&mut usage.planned_repairs, claim.planned_repair.is_some());
            step(&mut usage.failed_planned_repairs, claim.planned_repair == Some(Phase::Failed));
            if usage.nodes == 0 {
                self.by_policy.remove(&claim.policy);
            }
        }
    }

    /// The budgets that the node counts against.
    pub fn claims_of(&self, node: &str) -> &[BudgetClaim] {
        self.by_node.get(node).map_or(&[], |slots| &slots.claims)
    }

    pub fn of_policy(&self, policy: &str) -> Arc<PolicyUsage> {
        self.by_policy.get(policy).cloned().unwrap_or_default()
    }

    pub fn of_cluster(&self) -> u32 {
        self.cluster
    }

    pub fn of_control_plane(&self) -> u32 {
        self.control_plane
    }

    pub fn has_unready_control_plane(&self) -> bool {
        !self.control_plane_not_ready.is_empty()
    }

    /// When the policy last sent an unconfirmed eviction to each node, the latest first.
    pub fn unconfirmed_evictions(&self, policy: &str) -> Vec<(Duration, &Text)> {
        let last = |writes: &[(String, Duration)]| {
            writes.iter().filter(|(name, _)| name == policy).map(|(_, sent)| *sent).max()
        };
        let mut evictions: Vec<_> =
            self.starting.iter().filter_map(|(node, writes)| Some((last(writes)?, node))).collect();
        evictions.sort_by(|a, b| b.cmp(a));
        evictions
    }
}
