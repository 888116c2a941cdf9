//! A controller that leads a copy of the cluster, for the commands that show what the real one would do.
//!
//! A command has not watched the cluster, so it takes the times on Nodes and repairs as true. Its clock stands still at
//! the seconds since the epoch.

use std::collections::BTreeSet;
use std::time::Duration;

use super::interface::Moment;
use super::machine::ControllerState;
use super::nodes::NodeSource;
use crate::action::{HeldAction, Limits, NodeHistory, PlanInput, PolicyHistory};
use crate::api::Repair;
use crate::cluster::PolicyCache;
use crate::controller::clock::ObservedClock;
use crate::controller::leader::election::LeaseTiming;
use crate::policy::Policies;
use crate::policy::hold::with_hold_policy;
use crate::snapshot::NodeSnapshot;
use crate::text::Text;
use crate::time::since_epoch;

impl ControllerState {
    /// The cluster at the moment when its policies go from the first set to the second.
    pub fn from_copy(
        [stored, policies]: [&Policies; 2],
        nodes: impl Iterator<Item = NodeSnapshot>,
        repairs: &[Repair],
        limits: Limits,
        now: &Moment,
    ) -> Self {
        let (mut this, time) = (Self::new(LeaseTiming { lease: Duration::ZERO }, limits), since_epoch(now.wall_clock));
        let (mut history, names) = (PolicyHistory::default(), policies.keys().cloned().collect());
        history.observe_policies(&Policies::new(), stored, Duration::ZERO);
        history.observe_policies(stored, policies, time);
        (this.cluster.policies, this.cluster.clock) =
            (PolicyCache::of(policies.clone()), ObservedClock::stopped_at(time));
        this.cluster.acting_policies = with_hold_policy(policies);
        this.cluster.counts.policies_changed(policies, &names, &BTreeSet::new(), std::iter::empty());
        this.cluster.repairs.replace(repairs.to_vec(), Duration::ZERO);
        for node in nodes {
            for (policy, _, applied) in node.action_record().applied.iter().filter(|(.., it)| it.evicts_beyond(None)) {
                history.evicted(policy, applied.since.parse().map(since_epoch).unwrap_or_default());
            }
            let name = Text::clone(&node.name);
            this.take_node(node, NodeSource::List, now);
            this.cluster.nodes.set_history(&name, |node| NodeHistory::from_timestamps(policies, node, time));
        }
        this.cluster.nodes.end_list();
        this.cluster.repairs.nodes().for_each(|node| this.planner.mark_dirty(node));
        (this.cluster.history, this.leads_until) = (history, Some(Duration::MAX));
        this.planner.plan(&this.cluster.plan_input(now));
        this
    }

    /// Answers the command `ListPolicies`. A copy's policies cannot lag behind.
    pub fn policies_confirmed(&mut self) {
        self.sweeps.policy_list_ended(true);
    }

    pub fn plan_input(&self, now: &Moment) -> PlanInput<'_> {
        self.cluster.plan_input(now)
    }

    /// The actions that are triggered and do not go ahead, unless an earlier call or report has told of them.
    pub fn held_actions(&mut self, now: &Moment) -> Vec<HeldAction> {
        let input = self.cluster.plan_input(now);
        let mut held = self.planner.waiting(&input);
        self.planner.report(&input, Some(&mut held));
        held
    }
}
