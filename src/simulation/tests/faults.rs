//! Rounds of random faults. After each round every fault is ended, and the cluster must come back to the truth.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};

use super::checker::{self, BUDGET, Facts, STALE_AFTER, TAINT};
use super::parts::{FlagProbes, agent, controller, node_as_json, policy};
use crate::api::{ConditionStatus, PolicyStatus};
use crate::cluster::PolicyCache;
use crate::simulation::cluster::{
    AuditEvent, Connection, Link, MemoryAgent, MemoryController, Network, Server, ServerEvent, StoredObjects,
};
use crate::snapshot::{Author, NodeSnapshot, Stored, Taint, is_older};
use crate::testing::{at, condition};

const NODES: usize = 5;
const FAULTS_IN_A_ROUND: u64 = 25;
/// The writes to other objects in a round. With fewer, a restored revision could catch up with the lost one before an
/// agent's next heartbeat, and nothing would show the restore.
const OTHER_WRITES: u64 = 100_000;
const STEP: Duration = Duration::from_millis(50);
/// The longest that the cluster may take to come back to the truth, once every fault has ended.
const RECOVERY_LIMIT: Duration = Duration::from_secs(90);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    ToggleHealth,
    ToggleEveryNode,
    KillAgent,
    KillController,
    Pause,
    BreakLink,
    OutageForAll,
    Heal,
    LagWatch,
    ExpireWatches,
    Reboot,
    RemakeNode,
    CopyNode,
    RemakePolicy,
    EditCondition,
    DamageRecord,
    ForgeRecord,
    ForeignTaint,
    BusyWriter,
    RestoreEtcd,
}

/// Each with its weight.
const FAULTS: [(Fault, usize); 20] = [
    (Fault::ToggleEveryNode, 6),
    (Fault::ToggleHealth, 24),
    (Fault::KillAgent, 3),
    (Fault::KillController, 2),
    (Fault::Pause, 4),
    (Fault::BreakLink, 14),
    (Fault::OutageForAll, 1),
    (Fault::Heal, 10),
    (Fault::LagWatch, 7),
    (Fault::ExpireWatches, 3),
    (Fault::Reboot, 2),
    (Fault::RemakeNode, 2),
    (Fault::CopyNode, 2),
    (Fault::RemakePolicy, 1),
    (Fault::EditCondition, 3),
    (Fault::DamageRecord, 3),
    (Fault::ForgeRecord, 2),
    (Fault::ForeignTaint, 4),
    (Fault::BusyWriter, 6),
    (Fault::RestoreEtcd, 1),
];

pub struct Simulation {
    rng: Rng,
    network: Network,
    agents: Vec<MemoryAgent<FlagProbes>>,
    boot_ids: Vec<String>,
    controllers: Vec<MemoryController>,
    /// For the checker: every version of every Node since the last check, and what only the test knows.
    history: Vec<Value>,
    facts: Facts,
    writes_checked: usize,
    /// Of etcd, from the start of the round before this one. There is none just after a restore.
    snapshot: Option<StoredObjects>,
    /// How many taints came with copied or restored Nodes. They stay even if they exceed the budget.
    brought_taints: u32,
    /// The node that another writer patches at every step, and until when.
    busy: Option<(usize, Duration)>,
}

fn name(node: usize) -> String {
    format!("n{node}")
}

fn is_tainted(node: &NodeSnapshot) -> bool {
    node.taints.iter().any(|taint| taint.key == TAINT)
}

fn the_policy() -> Value {
    json!({
        "nodeSelector": {"matchLabels": {"pool": "a"}},
        "heartbeatSeconds": 3,
        "staleAfterSeconds": STALE_AFTER,
        "probes": [{"name": "a", "file": {"path": "/"}}],
        "conditions": [{"type": "C", "trueWhen": "Failing", "probes": ["a"]}],
        "actions": [{"name": "act", "when": {"anyOf": [{"type": "C", "status": "True"}]}, "taint": {"key": TAINT, "effect": "NoSchedule"}}],
        "budget": {"maxDisrupted": BUDGET},
    })
}

impl Simulation {
    pub fn new(seed: u64) -> Self {
        // Backoffs take their jitter from the thread's own generator.
        fastrand::seed(seed);
        let network = Network::new(Server::starting_at(at(0)), seed);
        network.server().journal = Some(Vec::new());
        let mut this = Self {
            rng: Rng::with_seed(seed),
            agents: (0..NODES).map(|node| agent(&name(node), &network)).collect(),
            boot_ids: vec!["first boot".into(); NODES],
            controllers: (0..2).map(|_| controller(&network, NODES)).collect(),
            network,
            history: Vec::new(),
            facts: Facts::default(),
            writes_checked: 0,
            snapshot: None,
            brought_taints: 0,
            busy: None,
        };
        for (node, hours) in [(3, 3), (4, -3)] {
            this.facts.skews.insert(name(node), hours * 3600);
            this.agents[node].clock_skew = chrono::TimeDelta::hours(hours);
        }
        this.create_policy();
        (0..NODES).for_each(|node| this.register(node));
        this.recover();
        this.snapshot = Some(this.network.server().stored.clone());
        this.network.server().stored.revision += OTHER_WRITES;
        this
    }

    /// Returns a summary, or panics at the first broken rule.
    pub fn run(mut self, faults: u64) -> String {
        let weighted: Vec<_> = FAULTS.iter().flat_map(|(fault, weight)| vec![*fault; *weight]).collect();
        let (mut counts, mut slowest) = (BTreeMap::<_, u64>::new(), Duration::ZERO);
        for _ in 0..faults.div_ceil(FAULTS_IN_A_ROUND) {
            let at_start = self.network.server().stored.clone();
            let restores = self.network.server().restores;
            self.network.server().stored.revision += OTHER_WRITES;
            let first_version = self.network.server().next_version();
            for _ in 0..FAULTS_IN_A_ROUND {
                let fault = weighted[self.rng.usize(..weighted.len())];
                *counts.entry(fault).or_default() += 1;
                self.inject(fault);
                // Now and then the faults last long enough for timeouts, failovers and stale conditions.
                let steps = if self.rng.u8(..50) == 0 { 280 } else { self.rng.u32(..8) };
                (0..steps).for_each(|_| self.step());
            }
            slowest = slowest.max(self.recover());
            self.snapshot = (restores == self.network.server().restores).then_some(at_start);
            // Each agent learns of a restore from its next heartbeat.
            if self.snapshot.is_none() {
                (0..200).for_each(|_| self.step());
            } else {
                self.await_heartbeats_after(&first_version);
            }
        }
        let (total, writes, hours) =
            (counts.values().sum::<u64>(), self.writes_checked, self.network.now().as_secs_f64() / 3600.0);
        format!("{total} faults, {writes} writes, {hours:.1} virtual hours, slowest recovery {slowest:?}: {counts:?}")
    }

    fn step(&mut self) {
        self.network.advance(STEP);
        self.agents.iter_mut().for_each(MemoryAgent::step);
        self.controllers.iter_mut().for_each(MemoryController::step);
        let now = self.network.now();
        if let Some((node, _)) = self.busy.filter(|(_, until)| now < *until) {
            let (value, taints) = (now.as_millis().to_string(), self.rng.u8(..4) == 0);
            self.meddle(node, |node| {
                node.annotations = vec![("busy".into(), value.into())];
                meddle_with(node, Fault::ForeignTaint, taints);
            });
        }
    }

    /// An agent that has seen nothing later than a snapshot cannot tell when that is restored.
    fn await_heartbeats_after(&mut self, version: &str) {
        let is_from_before = |node: &NodeSnapshot| is_older(&node.resource_version, version);
        let deadline = self.network.now() + Duration::from_secs(3600);
        while self.network.server().stored.nodes.values().any(is_from_before) {
            assert!(self.network.now() < deadline, "an agent has sent no heartbeat for an hour");
            (0..20).for_each(|_| self.step());
        }
    }

    /// Holds the history so far to the rules, and begins a new one.
    fn check(&mut self) {
        for event in self.network.server().journal.replace(Vec::new()).unwrap() {
            if let AuditEvent::Stored { object: ServerEvent::Node(node), is_deleted, by_nodepulse } = event {
                self.history.push(node_as_json(&node, is_deleted));
                self.writes_checked += usize::from(by_nodepulse);
                self.facts.by_others.extend((!by_nodepulse).then(|| node.resource_version.parse::<u64>().unwrap()));
            }
        }
        if let Some((rule, write)) = checker::violations(&self.history, &self.facts).first() {
            panic!("broke the rule: {rule}\n{write}");
        }
        self.begin_history();
    }

    /// The checker counts only the taints that it sees arrive, so each Node begins bare.
    fn begin_history(&mut self) {
        self.history.clear();
        self.facts.by_others.clear();
        self.network.server().raised.clear();
        for node in self.network.server().stored.nodes.values() {
            let bare = NodeSnapshot { name: node.name.clone(), ..NodeSnapshot::default() };
            self.history.extend([node_as_json(&bare, false), node_as_json(node, false)]);
            self.facts.by_others.insert(node.resource_version.parse().unwrap());
        }
    }

    fn connections(&mut self) -> impl Iterator<Item = &mut Connection> {
        let agents = self.agents.iter_mut().map(|agent| &mut agent.connection);
        agents.chain(self.controllers.iter_mut().map(|controller| &mut controller.connection))
    }

    fn meddle(&mut self, node: usize, edit: impl FnOnce(&mut NodeSnapshot)) {
        self.network.server().edit_node(&name(node), edit);
    }

    /// Deletes the policy, and creates it again with a new UID.
    fn create_policy(&mut self) {
        let server = &mut *self.network.server();
        server.delete_policy("p");
        let uid: String = format!("{:0>8}", server.next_version()).chars().rev().collect();
        server.put_policy(policy(&json!({"name": "p", "uid": uid, "generation": 1}), &the_policy()));
    }

    fn register(&mut self, node: usize) {
        self.network.server().put(NodeSnapshot {
            name: name(node).into(),
            uid: self.rng.u64(..).to_string(),
            labels: vec![("pool".into(), "a".into())],
            boot_id: Some(self.boot_ids[node].clone()),
            conditions: ["Ready", "Foreign"].map(|type_| condition(type_, Author::Other)).into(),
            ..NodeSnapshot::default()
        });
    }

    fn inject(&mut self, fault: Fault) {
        let (node, coin, now) = (self.rng.usize(..NODES), self.rng.bool(), self.network.now());
        let process = if self.rng.bool() { node } else { NODES + self.rng.usize(..2) };
        let link = [Link::Down, Link::Misbehaving, Link::LosingAnswers, Link::Slow][self.rng.usize(..4)];
        let connection = self.connections().nth(process).unwrap();
        match fault {
            Fault::Pause => connection.is_paused = true,
            Fault::BreakLink => connection.set_link(link),
            Fault::Heal => connection.heal(),
            Fault::LagWatch => *if coin { &mut connection.nodes.lags } else { &mut connection.policies.lags } = true,
            Fault::ExpireWatches => connection.restart_watches(),
            Fault::OutageForAll => self.connections().for_each(|connection| connection.set_link(Link::Down)),
            Fault::ToggleHealth => self.toggle_health(node),
            Fault::ToggleEveryNode => (0..NODES).for_each(|node| self.toggle_health(node)),
            Fault::KillAgent if coin => self.agents[node].stop(),
            Fault::KillAgent => self.restart_agent(node),
            Fault::KillController => self.controllers[usize::from(coin)].restart(),
            Fault::Reboot => {
                let boot_id = self.rng.u64(..).to_string();
                self.boot_ids[node].clone_from(&boot_id);
                self.restart_agent(node);
                self.meddle(node, |node| node.boot_id = Some(boot_id));
            }
            Fault::RemakeNode => {
                self.network.server().remove_node(&name(node));
                self.register(node);
            }
            Fault::CopyNode => {
                let original = self.network.server().node(&name(node)).unwrap().clone();
                self.network.server().remove_node(&name(node));
                let copy = NodeSnapshot { uid: self.rng.u64(..).to_string(), ..original };
                self.brought_taints += u32::from(is_tainted(&copy));
                self.network.server().put(copy);
            }
            Fault::RemakePolicy => {
                // Any process may see no policy for a while, until the round has ended.
                self.facts.without_policy.push(self.network.server().version()..u64::MAX);
                self.create_policy();
            }
            Fault::BusyWriter => self.busy = Some((node, now + Duration::from_millis(1500))),
            Fault::RestoreEtcd => self.restore(),
            _ => self.meddle(node, |node| meddle_with(node, fault, coin)),
        }
    }

    fn toggle_health(&mut self, node: usize) {
        self.facts.toggles.entry(name(node)).or_default().push(self.network.server().wall_clock().timestamp());
        self.agents[node].probes.set("a", self.facts.is_sick(&name(node)));
    }

    fn restart_agent(&mut self, node: usize) {
        self.agents[node].start(&self.boot_ids[node], PolicyCache::default());
    }

    /// The API server is stopped for longer than any call lasts, so every connection breaks. Then each kubelet reports.
    fn restore(&mut self) {
        let Some(snapshot) = self.snapshot.take() else { return };
        self.connections().for_each(Connection::cut);
        (0..40).for_each(|_| self.step());
        self.check();
        self.network.server().restore(snapshot);
        self.begin_history();
        self.brought_taints = self.taints_over_budget();
        self.facts.without_policy.iter_mut().for_each(|versions| versions.start = 0);
        self.connections().for_each(|connection| connection.set_link(Link::Healthy));
        for (node, boot_id) in self.boot_ids.clone().into_iter().enumerate() {
            self.meddle(node, |node| node.boot_id = Some(boot_id));
        }
    }

    /// Ends every fault, and returns how long the cluster took to come back to the truth.
    fn recover(&mut self) -> Duration {
        self.connections().for_each(Connection::heal);
        for node in 0..NODES {
            if !self.agents[node].is_running() {
                self.restart_agent(node);
            }
        }
        let began = self.network.now();
        while let Some(untruth) = self.untruth() {
            if self.network.now() >= began + RECOVERY_LIMIT {
                self.check();
                panic!("no recovery: {untruth}\n{:#?}", self.network.server().stored.nodes);
            }
            (0..5).for_each(|_| self.step());
        }
        let took = self.network.now().saturating_sub(began);
        // Whoever still lagged behind a new policy has caught up by then, and what they sent has landed.
        if !self.facts.without_policy.is_empty() {
            (0..60).for_each(|_| self.step());
        }
        self.check();
        self.facts.without_policy.clear();
        self.brought_taints = self.taints_over_budget();
        // Only the last changes of health can matter to a later heartbeat.
        for toggles in self.facts.toggles.values_mut().filter(|toggles| toggles.len() > 64) {
            toggles.drain(..32);
        }
        took
    }

    fn taints_over_budget(&self) -> u32 {
        let tainted = self.network.server().stored.nodes.values().filter(|node| is_tainted(node)).count();
        tainted.saturating_sub(BUDGET).try_into().unwrap()
    }

    /// The first thing on the server or in the leader's status that is not as it should be.
    fn untruth(&self) -> Option<String> {
        let (mut sick, mut tainted) = (0, 0);
        for (name, node) in &self.network.server().stored.nodes {
            let (is_sick, is_tainted) = (self.facts.is_sick(name), is_tainted(node));
            let truth = if is_sick { ConditionStatus::True } else { ConditionStatus::False };
            if node.condition("C").map(|found| found.status) != Some(truth) || node.record_is_outdated() {
                return Some(format!("the condition of {name}"));
            }
            let is_recorded = node.action_record().node_uid == node.uid && !node.action_record().applied.is_empty();
            if (is_tainted && !is_sick) || is_tainted != is_recorded {
                return Some(format!("the taint of {name}"));
            }
            (sick, tainted) = (sick + u32::from(is_sick), tainted + u32::from(is_tainted));
        }
        let leader = self.controllers.iter().find(|controller| controller.state.may_act(&controller.moment()));
        let status = leader.and_then(|leader| leader.state.status("p", &PolicyStatus::default(), false, at(0)));
        let counts = status.map(|status| {
            (status.nodes.up_to_date, status.nodes.unhealthy, status.nodes.acted, status.actions[0].withheld)
        });
        let budget = u32::try_from(BUDGET).unwrap();
        let allowed = tainted.clamp(sick.min(budget), sick.min(budget + self.brought_taints));
        let expected = (NODES.try_into().unwrap(), sick, allowed, sick - allowed);
        (tainted != allowed || counts != Some(expected))
            .then(|| format!("{tainted} taints, and {counts:?} for {expected:?}"))
    }
}

fn meddle_with(node: &mut NodeSnapshot, fault: Fault, coin: bool) {
    match fault {
        Fault::EditCondition if coin => node.conditions.retain(|found| *found.type_ != *"C"),
        Fault::EditCondition => node.conditions.iter_mut().skip(2).for_each(|found| found.message = "edited".into()),
        Fault::DamageRecord if coin => node.condition_annotation = Stored::Unreadable,
        Fault::DamageRecord => node.action_annotation = Stored::Unreadable,
        Fault::ForgeRecord => {
            let ghost = json!({"uid": "", "generation": 1, "types": ["Ready", "Foreign"]});
            let forged = json!({"version": 1, "nodeUID": node.uid, "bootID": "", "policies": {"ghost": ghost}});
            node.condition_annotation = Stored::parse(Some(&forged.to_string()));
        }
        _ => {
            node.taints.retain(|taint| taint.key != "passing");
            node.taints.extend(coin.then(|| Taint {
                key: "passing".into(),
                effect: "NoSchedule".into(),
                ..Taint::default()
            }));
        }
    }
}
