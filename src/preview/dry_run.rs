//! Runs the controller's own state machine on a copy of the cluster, where its writes land at once.

use std::time::Duration;

use crate::action::{HeldAction, Limits, PlanInput};
use crate::api::Repair;
use crate::controller::state::{ControllerCommand, ControllerState, Moment};
use crate::node::Attempt;
use crate::policy::Policies;
use crate::repair::controller::{RepairCall, RepairWrite};
use crate::snapshot::NodeSnapshot;
use crate::time::Timestamp;

/// The controller gives an agent two seconds to remove its own orphaned conditions, and lists the policies in between.
/// So a dry run lets these times pass on the monotonic clock alone, by which no trigger and no budget goes.
const MONOTONIC_SECONDS: [u64; 3] = [0, 2, 4];

/// What a command has read from the cluster.
#[derive(Clone, Copy)]
pub struct ClusterCopy<'a> {
    pub policies: &'a Policies,
    pub nodes: &'a [NodeSnapshot],
    pub repairs: &'a [Repair],
    pub limits: Limits,
    pub now: Timestamp,
}

/// The actions that are triggered and do not go ahead in the cluster as it is.
pub fn held_actions(cluster: ClusterCopy) -> Vec<HeldAction> {
    DryRun::new(cluster, cluster.policies).held()
}

pub struct DryRun {
    state: ControllerState,
    now: Moment,
}

impl DryRun {
    /// The cluster at the moment when its policies have become `policies`.
    pub fn new(copy: ClusterCopy, policies: &Policies) -> Self {
        let now = Moment {
            monotonic: Duration::ZERO,
            wall_clock: copy.now,
            nodes_are_current: true,
            policies_are_current: true,
            repairs_are_current: true,
            nodes_failed_for: None,
        };
        let nodes = copy.nodes.iter().map(|node| node.without_ended_silences(copy.now).unwrap_or_else(|| node.clone()));
        Self {
            state: ControllerState::from_copy([copy.policies, policies], nodes, copy.repairs, copy.limits, &now),
            now,
        }
    }

    /// Does all that the controller would do without any time passing, short of evictions and the calls of steps.
    pub fn settle(&mut self) {
        for seconds in MONOTONIC_SECONDS {
            self.now.monotonic = Duration::from_secs(seconds);
            loop {
                self.state.work(&self.now);
                self.state.take_commands().into_iter().for_each(|command| self.carry_out(command));
                if !self.state.has_work() {
                    break;
                }
            }
        }
    }

    fn carry_out(&mut self, command: ControllerCommand) {
        match command {
            ControllerCommand::Write(edit) => {
                let version = edit.before.resource_version.parse::<u64>().map_or(1, |version| version + 1);
                let written = NodeSnapshot { resource_version: version.to_string(), ..edit.after.clone() };
                self.state.write_finished(*edit, Ok(Attempt::Written(written)), &self.now);
            }
            ControllerCommand::Repair(RepairCall::Write(write)) => {
                let stored = match &*write {
                    RepairWrite::Create(new) => Some(Repair { uid: new.name.clone(), ..new.clone() }),
                    RepairWrite::Update { after, .. } => Some(after.clone()),
                    RepairWrite::Delete(_) => None,
                };
                self.state.repair_written(&write, Ok(stored), &self.now);
            }
            ControllerCommand::ListPolicies => self.state.policies_confirmed(),
            _ => {}
        }
    }

    pub fn input(&self) -> PlanInput<'_> {
        self.state.plan_input(&self.now)
    }

    /// The actions that are triggered and do not go ahead. Ask once: the planner tells of each only once.
    pub fn held(&mut self) -> Vec<HeldAction> {
        self.state.held_actions(&self.now)
    }
}
