//! An agent: the real [`AgentState`] for its conditions, and the real [`Repairer`] for a repair's steps.

use std::time::Duration;

use chrono::TimeDelta;
use futures::FutureExt;
use futures::future::LocalBoxFuture;
use tokio::sync::{mpsc, watch};

use super::host::{HostOfProcess, MemoryHost};
use super::network::{Link, Network, poll_once};
use super::watch::Connection;
use crate::agent::state::{AgentState, Decision, DecisionInput, NodeUpdate};
use crate::cluster::{CallError, Change, PolicyCache};
use crate::condition::latched::probes_behind;
use crate::condition::update::Verdicts;
use crate::kube_api::KubeApi;
use crate::node::Attempt;
use crate::policy::{Policies, Policy};
use crate::repair::agent::live::ordered_repairs;
use crate::repair::agent::repairer::{Repairer, RepairerInput};
use crate::snapshot::{NodeEdit, NodeSnapshot};
use crate::telemetry::events::NodeEvent;
use crate::text::Text;

/// What stands in for an agent's scheduler and its probes. `now` is the server's time.
pub trait AgentProbes: Verdicts {
    /// Drops every verdict that a new process would not have, and the latches of these probes.
    fn start_afresh(&mut self, latches: &[(&Policy, &str)], now: Duration);
    fn see_node(&mut self, node: &NodeSnapshot, now: Duration);
    /// Runs the probes of exactly the policies that select the node.
    fn select(&mut self, policies: &Policies, node: &NodeSnapshot, boot_id: &str, now: Duration);
    /// Returns whether a condition may have changed.
    fn run_due(&mut self, now: Duration, events: &mut Vec<NodeEvent>) -> bool;
}

pub struct MemoryAgent<P> {
    node_name: Text,
    pub connection: Connection,
    pub probes: P,
    pub host: MemoryHost,
    /// How far the node's clock is ahead.
    pub clock_skew: TimeDelta,
    process: Option<AgentProcess>,
}

type NodeWrite = LocalBoxFuture<'static, (NodeEdit, Result<Attempt<NodeSnapshot>, CallError>)>;

struct AgentProcess {
    state: AgentState,
    policies: PolicyCache,
    write: Option<NodeWrite>,
    has_news: bool,
    has_news_for_repairer: bool,
    wake_at: Option<Duration>,
    repairer: LocalBoxFuture<'static, ()>,
    inputs: watch::Sender<RepairerInput>,
    orders: mpsc::UnboundedSender<String>,
}

impl<P: AgentProbes> MemoryAgent<P> {
    /// It does not run until it is started.
    pub fn new(node_name: &str, network: Network, link: Link, probes: P, step_time: Duration) -> Self {
        let (connection, host) = (Connection::new(network, link, true), MemoryHost::new(step_time));
        Self { node_name: node_name.into(), connection, probes, host, clock_skew: TimeDelta::zero(), process: None }
    }

    pub fn is_running(&self) -> bool {
        self.process.is_some()
    }

    /// A new process. What an old one has sent may still land. `policies` spares it from compiling those again.
    pub fn start(&mut self, boot_id: &str, policies: PolicyCache) {
        self.connection = self.connection.renewed();
        let (api, node_name) = (self.connection.api.clone(), Text::clone(&self.node_name));
        let (inputs, (orders, ordered)) = (watch::Sender::default(), mpsc::unbounded_channel());
        self.probes.start_afresh(&[], api.monotonic());
        let host = HostOfProcess { host: self.host.clone(), api: api.clone(), node_name };
        let repairer = Repairer::new(api, host, self.node_name.to_string(), boot_id.into());
        let (state, repairer) =
            (AgentState::new(boot_id.into()), repairer.run(inputs.subscribe(), ordered).boxed_local());
        self.process = Some(AgentProcess {
            state,
            policies,
            write: None,
            has_news: false,
            has_news_for_repairer: false,
            wake_at: None,
            repairer,
            inputs,
            orders,
        });
    }

    pub fn stop(&mut self) {
        self.process = None;
    }

    /// Call it after a change of what the host allows.
    pub fn host_changed(&self) {
        self.process.as_ref().inspect(|process| process.inputs.send_modify(|_| ()));
    }

    pub fn follow_watches(&mut self) {
        let Some(process) = &mut self.process else { return };
        let (now, connection) = (self.connection.api.monotonic(), &mut self.connection);
        for change in connection.poll_policies() {
            if process.state.policy_watch_changed(&change) {
                connection.policies.restart();
            }
            if let Some(before) = process.policies.apply(&change) {
                process.state.policies_changed(&before, process.policies.or_none());
                process.node_updated(NodeUpdate::Relabelled, &mut self.probes, now);
            }
        }
        let steps = connection.poll_nodes(Some(&self.node_name));
        for change in connection.nodes.changes(steps) {
            if matches!(change, Change::Resumed) && !process.state.can_trust_resumed_watch() {
                connection.nodes.restart();
            }
            let update = process.state.node_watch_changed(change);
            process.node_updated(update, &mut self.probes, now);
        }
        let input = process.inputs.borrow();
        if input.has_steps {
            let steps = connection.poll_repairs(Some(&input.node_uid));
            let changes = connection.repairs.changes(steps);
            changes.into_iter().flat_map(ordered_repairs).for_each(|name| _ = process.orders.send(name));
        }
    }

    /// Does all that the process would do at this moment.
    pub fn step(&mut self) {
        if self.connection.is_paused {
            return;
        }
        self.follow_watches();
        if let Some(process) = &mut self.process {
            process.run_repairer(&mut self.connection);
        }
        // Where calls take no time, a write of conditions must not conflict with the repairer's and wait for its retry.
        self.follow_watches();
        let Some(process) = &mut self.process else { return };
        let (api, mut events) = (&self.connection.api, Vec::new());
        let now = api.monotonic();
        for step in std::mem::take(&mut self.host.state().renewals) {
            let node = process.state.node().filter(|_| step.may_have_cured);
            let latches = node.map(|node| probes_behind(process.policies.or_none(), node, &step.policy, &step.action));
            self.probes.start_afresh(&latches.unwrap_or_default(), now);
        }
        process.has_news |= self.probes.run_due(now, &mut events);
        if std::mem::take(&mut process.has_news) || process.wake_at.is_some_and(|at| at <= now) {
            process.decide(&self.probes, &self.connection, self.clock_skew);
        }
        if let Some((edit, result)) = process.write.as_mut().and_then(poll_once) {
            let feedback = process.state.write_finished(process.policies.or_none(), &edit, result, now);
            events.extend(feedback.events);
            if feedback.was_restored {
                self.connection.restart_watches();
            }
            (process.write, process.has_news) = (None, true);
            process.node_updated(feedback.node, &mut self.probes, now);
        }
        self.connection.api.network.server().publish(&self.node_name, events);
    }
}

impl AgentProcess {
    fn node_updated(&mut self, update: NodeUpdate, probes: &mut impl AgentProbes, now: Duration) {
        self.has_news |= update != NodeUpdate::Ignored;
        self.has_news_for_repairer |= self.has_news;
        if matches!(update, NodeUpdate::Replaced | NodeUpdate::Gone) {
            self.write = None;
            probes.start_afresh(&[], now);
        }
        let Some(node) = self.state.node().filter(|_| update != NodeUpdate::Ignored) else { return };
        probes.see_node(node, now);
        if let Some(policies) = self.policies.get().filter(|_| update != NodeUpdate::Changed) {
            probes.select(policies, node, self.state.boot_id(), now);
        }
    }

    fn run_repairer(&mut self, connection: &mut Connection) {
        if let Some((policies, node)) =
            self.policies.get().zip(self.state.node()).filter(|_| std::mem::take(&mut self.has_news_for_repairer))
        {
            let (input, known) = (RepairerInput::of(policies, node), self.inputs.borrow().clone());
            if (&input.node_uid, input.has_steps) != (&known.node_uid, known.has_steps) {
                connection.repairs.restart();
            }
            self.inputs.send_if_modified(|known| std::mem::replace(known, input) != *known);
        }
        poll_once(&mut self.repairer);
    }

    fn decide(&mut self, verdicts: &dyn Verdicts, connection: &Connection, clock_skew: TimeDelta) {
        let Some(policies) = self.policies.get() else { return };
        let api = connection.api.clone();
        let (now, wall_clock) = (api.monotonic(), api.wall_clock() + clock_skew);
        self.wake_at = None;
        match self.state.decide(&DecisionInput { policies, verdicts, not_before: Duration::ZERO, now, wall_clock }) {
            Some(Decision::Wait { until, .. }) => self.wake_at = until,
            Some(Decision::Write(edit)) => {
                self.write = Some(Box::pin(async move { (*edit.clone(), api.write_node(*edit).await) }));
            }
            None => {}
        }
    }
}
