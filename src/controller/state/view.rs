//! What the controller knows of the cluster, and all that its decisions go by.

use std::collections::BTreeSet;

use super::counts::FleetCounts;
use super::interface::Moment;
use super::nodes::{CachedNode, NodeCache};
use crate::action::repair::RepairCache;
use crate::action::{Limits, NodeState, Nodes, PlanInput, PolicyHistory};
use crate::cluster::PolicyCache;
use crate::controller::clock::ObservedClock;
use crate::policy::Policies;
use crate::repair::controller::Caches;
use crate::snapshot::NodeSnapshot;

pub struct ClusterView {
    pub policies: PolicyCache,
    /// Those, and the built-in one that carries out holds. Only actions know of that.
    pub acting_policies: Policies,
    pub history: PolicyHistory,
    pub nodes: NodeCache,
    pub repairs: RepairCache,
    pub counts: FleetCounts,
    pub clock: ObservedClock,
    pub limits: Limits,
}

impl Nodes for ClusterView {
    fn state(&self, name: &str) -> Option<NodeState<'_>> {
        self.nodes.get(name).map(CachedNode::state)
    }

    fn created_since(&self, time: i64) -> Box<dyn Iterator<Item = NodeState<'_>> + '_> {
        Box::new(self.nodes.created_since(time).map(CachedNode::state))
    }

    fn total(&self) -> u32 {
        u32::try_from(self.nodes.len()).unwrap_or(u32::MAX)
    }

    fn matched(&self, policy: &str) -> u32 {
        self.counts.of(policy).map_or(0, |counts| counts.nodes.matched)
    }
}

impl ClusterView {
    pub fn at<'a>(&'a mut self, now: &'a Moment) -> ViewAt<'a> {
        ViewAt { view: self, now }
    }

    pub fn plan_input(&self, now: &Moment) -> PlanInput<'_> {
        PlanInput {
            policies: &self.acting_policies,
            nodes: self,
            history: &self.history,
            repairs: &self.repairs,
            repairs_are_current: now.repairs_are_current,
            limits: self.limits,
            now: self.clock.stamp(now.monotonic),
            monotonic: now.monotonic,
            wall_clock: now.wall_clock,
        }
    }
}

/// The view as repairs read and edit it.
pub struct ViewAt<'a> {
    view: &'a mut ClusterView,
    now: &'a Moment,
}

impl Caches for ViewAt<'_> {
    fn input(&self) -> PlanInput<'_> {
        self.view.plan_input(self.now)
    }

    fn nodes(&self) -> impl Iterator<Item = &NodeSnapshot> {
        self.view.nodes.iter().map(|cached| &cached.node)
    }

    fn repairs_mut(&mut self) -> &mut RepairCache {
        &mut self.view.repairs
    }
}

/// The condition types that may have another owner now that the `changed` policies went from one version to the other.
pub fn affected_types(changed: &BTreeSet<String>, versions: [&Policies; 2], nodes: &NodeCache) -> BTreeSet<String> {
    let mut types = BTreeSet::new();
    for policy in changed.iter().flat_map(|name| versions.into_iter().filter_map(move |policies| policies.get(name))) {
        types.extend(policy.conditions.iter().map(|spec| spec.type_.as_str()));
        // An invalid policy keeps the types that the nodes' records give it.
        let records = nodes.iter().take_while(|_| !policy.is_valid());
        let records = records.filter_map(|cached| cached.node.condition_record().policies.get(policy.name.as_str()));
        types.extend(records.flat_map(|record| &record.types).map(|type_| &**type_));
    }
    types.into_iter().map(str::to_owned).collect()
}
