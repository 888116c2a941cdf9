//! Rounds of random faults and of what people do to repairs. After each round, everything must come to rest.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;

use super::checker::LIMIT_SECONDS;
use super::machine::{Cure, Machine};
use super::policies::{PolicyEdits, SCRIPTS, STEP_LISTS};
use super::world::{NODES, POLICIES, World};
use crate::api::annotations::{ACK, EXEMPT};
use crate::api::{AttemptResult, ConditionStatus, Phase, Repair, RepairReason, RepairRequest, RepairStatus, StepKind};
use crate::simulation::cluster::{Connection, Link, MemoryController, StepBehaviour, StoredObjects, Verb};
use crate::snapshot::{
    AgentAnswer, Author, HOLD_ANNOTATION, HoldRecord, NodeSnapshot, REPAIR_ANNOTATION, RUN_ANNOTATION, RecordFormat,
    RepairRecord, RunRecord, Stored,
};
use crate::time::seconds;

const FAULTS_IN_A_ROUND: u64 = 100;
/// The writes to other objects after a snapshot. With fewer, nothing would show an agent that etcd was restored.
const OTHER_WRITES: u64 = 100_000;
/// The longest that the cluster may take to come to rest, once every fault has ended.
const REST_LIMIT: Duration = Duration::from_secs(240);

#[derive(Clone, Copy, Debug)]
enum RepairFault {
    // Of machines and their Pods.
    FallSick,
    Blip,
    NeedUpdate,
    ToggleBusy,
    Doom,
    LosePower,
    CrashKubelet,
    ProtectPods,
    StartJob,
    Inhibit,
    BreakStep,
    BreakScript,
    RefuseCall,
    KillAgent,
    ForgeAnswer,
    // Of people.
    RebootByHand,
    DeleteNodeByHand,
    Exempt,
    Hold,
    Request,
    Uncordon,
    CordonByHand,
    DeleteRepair,
    AddHistory,
    Ack,
    PausePolicy,
    Observe,
    RemoveActions,
    EditSteps,
    SetWindow,
    /// People take back their exemptions, holds, cordons, pauses and `Observe`.
    Resume,
    /// They mend what keeps one machine's steps from working.
    Mend,
    // Of the controllers and the network.
    KillController,
    PauseProcess,
    BreakLink,
    LagWatch,
    ExpireWatches,
    RestoreEtcd,
    Heal,
}

/// Each with its weight.
const FAULTS: [(RepairFault, usize); 33] = [
    (RepairFault::FallSick, 40),
    (RepairFault::Blip, 8),
    (RepairFault::NeedUpdate, 20),
    (RepairFault::ToggleBusy, 8),
    (RepairFault::Doom, 2),
    (RepairFault::LosePower, 4),
    (RepairFault::CrashKubelet, 8),
    (RepairFault::ProtectPods, 6),
    (RepairFault::StartJob, 4),
    (RepairFault::Inhibit, 3),
    (RepairFault::BreakStep, 10),
    (RepairFault::BreakScript, 10),
    (RepairFault::RefuseCall, 6),
    (RepairFault::KillAgent, 14),
    (RepairFault::ForgeAnswer, 3),
    (RepairFault::RebootByHand, 2),
    (RepairFault::DeleteNodeByHand, 4),
    (RepairFault::Exempt, 2),
    (RepairFault::Hold, 5),
    (RepairFault::Request, 5),
    (RepairFault::Uncordon, 2),
    (RepairFault::CordonByHand, 2),
    (RepairFault::DeleteRepair, 4),
    (RepairFault::AddHistory, 1),
    (RepairFault::Ack, 6),
    (RepairFault::PausePolicy, 3),
    (RepairFault::Observe, 1),
    (RepairFault::RemoveActions, 1),
    (RepairFault::EditSteps, 5),
    (RepairFault::SetWindow, 2),
    (RepairFault::Resume, 40),
    (RepairFault::Mend, 12),
    (RepairFault::Heal, 30),
];

/// These come only in every other round. They excuse nodepulse from the rules about time, which the rest then test.
const DISTURBANCES: [(RepairFault, usize); 7] = [
    (RepairFault::KillController, 5),
    (RepairFault::PauseProcess, 4),
    (RepairFault::BreakLink, 24),
    (RepairFault::LagWatch, 10),
    (RepairFault::ExpireWatches, 6),
    (RepairFault::RestoreEtcd, 1),
    (RepairFault::Heal, 30),
];

pub struct RepairSimulation {
    world: World,
    /// Of etcd, from some time in this round.
    snapshot: Option<StoredObjects>,
}

impl RepairSimulation {
    pub fn new(seed: u64) -> Self {
        Self { world: World::new(seed), snapshot: None }
    }

    /// Returns a summary, or panics at the first broken rule.
    pub fn run(mut self, faults: u64) -> String {
        let (rounds, mut slowest) = (faults.div_ceil(FAULTS_IN_A_ROUND), Duration::ZERO);
        for round in 0..rounds {
            let kinds = FAULTS.iter().chain(DISTURBANCES.iter().filter(|_| round % 2 == 1));
            let weighted: Vec<_> = kinds.flat_map(|(fault, weight)| vec![*fault; *weight]).collect();
            let snapshot_at = self.world.rng.u64(..FAULTS_IN_A_ROUND / 2);
            for count in 0..FAULTS_IN_A_ROUND {
                if count == snapshot_at {
                    self.snapshot = Some(self.world.network.server().stored.clone());
                    self.world.network.server().stored.revision += OTHER_WRITES;
                }
                if self.world.machines.len() < NODES / 2 {
                    self.world.add_machine("z0".into(), None);
                }
                let fault = weighted[self.world.rng.usize(..weighted.len())];
                self.inject(fault);
                self.wait_for_the_next_fault();
            }
            self.snapshot = None;
            slowest = slowest.max(self.come_to_rest());
        }
        let World { writes, network, checker, .. } = &self.world;
        let (faults, hours) = (rounds * FAULTS_IN_A_ROUND, network.now().as_secs_f64() / 3600.0);
        format!(
            "{faults} faults, {writes} writes, {hours:.1} virtual hours, slowest rest {slowest:?}: {:?}",
            checker.seen
        )
    }

    /// Attempts are short, so faults come sooner while an agent is in the middle of one.
    fn wait_for_the_next_fault(&mut self) {
        for _ in 0..self.world.rng.u32(..40) {
            self.world.step();
            let is_ordered =
                |repair: &Repair| repair.status.open_attempt().is_some_and(|it| it.kind.is_done_by_agent());
            if self.world.rng.u8(..40) == 0 && self.world.network.server().stored.repairs.values().any(is_ordered) {
                return;
            }
        }
    }

    fn edit_node(&mut self, machine: usize, edit: impl FnOnce(&mut NodeSnapshot)) {
        self.world.network.server().edit_node(&self.world.machines[machine].name, edit);
    }

    fn edit_policy(&mut self, index: usize, edit: impl FnOnce(&mut PolicyEdits)) {
        let before = self.world.policies[index].clone();
        edit(&mut self.world.policies[index]);
        if self.world.policies[index] != before {
            self.world.apply_policy(index);
        }
    }

    fn active_repairs(&self) -> Vec<Repair> {
        self.world
            .network
            .server()
            .stored
            .repairs
            .values()
            .filter(|repair| repair.status.is_active())
            .cloned()
            .collect()
    }

    fn inject(&mut self, fault: RepairFault) {
        // Most faults hit a machine that is under repair.
        let active = self.active_repairs();
        let World { rng, machines, network, .. } = &mut self.world;
        let repair = rng.choice(active).filter(|_| rng.u8(..4) > 0);
        let under_repair = |repair: &Repair| machines.iter().position(|found| found.node_uid == repair.spec.node_uid);
        let (any, coin, choice, now) = (rng.usize(..machines.len()), rng.usize(..2), rng.usize(..4), network.now());
        let (index, steps) = (repair.as_ref().and_then(under_repair).unwrap_or(any), rng.usize(..STEP_LISTS));
        match fault {
            RepairFault::FallSick | RepairFault::NeedUpdate if choice == 0 => {
                self.befall(any, RepairFault::StartJob);
                self.befall(any, fault);
            }
            RepairFault::FallSick | RepairFault::NeedUpdate | RepairFault::StartJob => self.befall(any, fault),
            // The newest machine may be about to count as a replacement.
            RepairFault::DeleteNodeByHand if coin == 0 => {
                let newest = machines.len() - 1;
                self.edit_node(newest, |node| node.is_deleting = true);
            }
            RepairFault::ForgeAnswer => self.forge_answer(index, repair.as_ref()),
            RepairFault::DeleteNodeByHand => self.edit_node(index, |node| node.is_deleting = true),
            RepairFault::Exempt => self.edit_node(index, |node| *node = node.with_annotation(EXEMPT, Some("true"))),
            RepairFault::Hold => self.edit_node(index, |node| {
                *node = node.with_annotation(HOLD_ANNOTATION, HoldRecord::default().into_text().as_deref())
            }),
            RepairFault::Request => self.request_patch(any),
            RepairFault::Uncordon => self.edit_node(index, |node| node.cordoned_by = None),
            RepairFault::CordonByHand => {
                self.edit_node(index, |node| _ = node.cordoned_by.get_or_insert(Author::Other))
            }
            RepairFault::DeleteRepair => _ = repair.map(|repair| network.server().delete_repair(repair)),
            RepairFault::AddHistory => self.add_history(any),
            RepairFault::Ack if choice < 2 => self.ack_node(any),
            RepairFault::Ack => self.ack_failures(|_| true),
            RepairFault::PausePolicy => self.edit_policy(coin, |policy| policy.is_paused = true),
            RepairFault::Observe => self.edit_policy(coin, |policy| policy.observes = true),
            RepairFault::RemoveActions => self.edit_policy(coin, |policy| policy.lacks_actions = true),
            RepairFault::EditSteps => self.edit_policy(coin, |policy| policy.steps = steps),
            RepairFault::SetWindow => {
                let minute = u32::try_from(now.as_secs() / 60).unwrap() + u32::from(choice < 2);
                self.edit_policy(coin, |policy| policy.closed_minute = Some(minute));
            }
            RepairFault::Resume => self.resume(),
            RepairFault::Mend => self.mend(any),
            RepairFault::KillController if choice < 2 => {
                self.world.controllers.iter_mut().for_each(MemoryController::restart)
            }
            RepairFault::KillController => self.world.controllers[coin].restart(),
            RepairFault::RestoreEtcd => _ = self.snapshot.take().map(|snapshot| self.world.restore(&snapshot)),
            RepairFault::Heal if coin == 0 => self.heal(),
            RepairFault::PauseProcess
            | RepairFault::BreakLink
            | RepairFault::LagWatch
            | RepairFault::ExpireWatches
            | RepairFault::Heal => {
                let process = if rng.bool() { 2 + index } else { rng.usize(..2) };
                disturb(self.world.connections().nth(process).unwrap(), fault, choice);
            }
            _ => self.befall(index, fault),
        }
        self.world.check();
    }

    fn befall(&mut self, index: usize, fault: RepairFault) {
        let World { rng, machines, network, checker, .. } = &mut self.world;
        let (machine, now) = (&mut machines[index], network.now());
        match fault {
            RepairFault::FallSick => {
                let cures =
                    [Cure::Restart, Cure::Restart, Cure::Reboot, Cure::Reboot, Cure::Replacement, Cure::Nothing];
                machine.fault = machine.fault.or(rng.choice(cures));
            }
            RepairFault::Blip => _ = machine.fault.get_or_insert(Cure::Time(now + seconds(rng.u32(2..20)))),
            RepairFault::NeedUpdate => machine.agent.probes.set("n", true),
            RepairFault::ToggleBusy => machine.agent.probes.set("b", !machine.agent.probes.is_set("b")),
            RepairFault::Doom => machine.is_doomed = true,
            RepairFault::LosePower | RepairFault::RebootByHand => {
                machine.is_doomed |= matches!(fault, RepairFault::LosePower);
                machine.shut_down(rng, now);
            }
            RepairFault::CrashKubelet => machine.kubelet_crashes = true,
            RepairFault::ProtectPods => {
                let workload = format!("{}/{}", machine.name, if rng.bool() { "web" } else { "pinned" });
                network.server().pods.min_available.insert(workload, 1);
            }
            RepairFault::StartJob if network.server().node(&machine.name).is_ok_and(|it| it.cordoned_by.is_none()) => {
                machine.job_ends = now + seconds(rng.u32(5..60));
                machine.start_pod("job", &mut network.server());
            }
            RepairFault::Inhibit => machine.agent.host.state().is_inhibited = true,
            RepairFault::BreakStep => {
                let kind = [StepKind::RestartUnit, StepKind::Exec, StepKind::Reboot][rng.usize(..3)];
                let behaviours = [StepBehaviour::Fails(seconds(1)), StepBehaviour::Hangs, StepBehaviour::IsDenied];
                machine.agent.host.state().set_behaviour(kind, behaviours[rng.usize(..3)]);
                // A command that hangs can outlast its repair.
                if rng.bool() {
                    machine.agent.host.state().set_behaviour(StepKind::Exec, StepBehaviour::Hangs);
                }
            }
            RepairFault::BreakScript => {
                use StepBehaviour::{Fails, Hangs, IsDenied, IsNotAllowed};
                let behaviour = [Fails(seconds(1)), Fails(seconds(1)), Hangs, IsDenied, IsNotAllowed][rng.usize(..5)];
                let name = SCRIPTS[rng.usize(..SCRIPTS.len())].to_owned();
                machine.agent.host.state().programs.insert(name.clone(), behaviour);
                network.server().pod_behaviours.insert((machine.name.clone(), name), behaviour);
            }
            RepairFault::RefuseCall => {
                let verb = [Verb::ListPods, Verb::Evict, Verb::DeleteNode, Verb::CreateObject][rng.usize(..4)];
                network
                    .server()
                    .refusals
                    .insert((verb, machine.name.as_str().into()), if rng.bool() { 403 } else { 500 });
            }
            RepairFault::KillAgent if rng.u8(..4) == 0 => machine.agent.stop(),
            RepairFault::KillAgent => {
                machine.restart_agent();
                checker.past.mark("agent restarted", &machine.name);
            }
            _ => {}
        }
    }

    fn mend(&mut self, index: usize) {
        let (machine, server) = (&mut self.world.machines[index], &mut *self.world.network.server());
        machine.agent.probes.set("b", false);
        machine.agent.host.state().is_inhibited = false;
        machine.agent.host.state().reset_behaviours();
        server.pod_behaviours.retain(|(node, _), _| *node != machine.name);
        server.refusals.retain(|(_, node), _| **node != *machine.name);
        server.pods.min_available.retain(|workload, _| !workload.starts_with(&format!("{}/", machine.name)));
    }

    /// Any answer about this attempt or the next, or none.
    fn forge_answer(&mut self, machine: usize, repair: Option<&Repair>) {
        let World { rng, machines, .. } = &mut self.world;
        let answer = repair.map(|repair| AgentAnswer {
            repair_uid: repair.uid.clone(),
            attempt: repair.status.attempts.len() + rng.usize(..2),
            kind: if rng.bool() { StepKind::Reboot } else { StepKind::RestartUnit },
            boot_id: machines[machine].boot_id.clone(),
            timeout_seconds: Some(18),
            result: rng.bool().then_some(AttemptResult::Completed),
            output: String::new(),
            output_file: String::new(),
        });
        self.world.tell(&json!({"kind": "Forgery", "node": self.world.machines[machine].name}));
        self.edit_node(machine, |node| {
            let record = node.repair_record().map(|record| Arc::new(RepairRecord { answer, ..record }));
            *node = node.with_annotation(REPAIR_ANNOTATION, record.and_then(|it| Stored::Valid(it).text()).as_deref());
        });
    }

    /// Twenty repairs by another policy, which push the node's earlier ones out of its history.
    fn add_history(&mut self, machine: usize) {
        let (machine, server) = (&self.world.machines[machine], &mut *self.world.network.server());
        let own = server.stored.repairs.values().filter(|repair| repair.spec.node_name == machine.name);
        let latest = own.map(|repair| repair.status.number).max().unwrap_or(0);
        for number in latest + 1..=latest + 20 {
            let (name, created) = (format!("other-{}", server.next_version()), server.wall_clock());
            let status = RepairStatus {
                number,
                phase: Phase::Succeeded,
                reason: RepairReason::Verified,
                ..RepairStatus::default()
            };
            let mut repair = Repair { uid: name.clone(), name, created, status, ..Repair::default() };
            let spec = std::sync::Arc::make_mut(&mut repair.spec);
            (spec.node_name, spec.node_uid) = (machine.name.clone(), machine.node_uid.clone());
            server.store_repair(repair, false, false);
        }
    }

    /// As `nodepulse run q/patch` does it.
    fn request_patch(&mut self, machine: usize) {
        let now = self.world.network.server().wall_clock();
        let (time, until) = (now.to_rfc3339(), now + seconds(120));
        let (request, node_uid) =
            (RepairRequest { time, ignore_windows: false }, self.world.machines[machine].node_uid.clone());
        let run = RunRecord { node_uid, policy: "q".into(), action: "patch".into(), request, until }.into_text();
        self.edit_node(machine, |node| {
            if node.run_record().is_none() {
                *node = node.with_annotation(RUN_ANNOTATION, run.as_deref());
            }
        });
    }

    fn ack_node(&mut self, machine: usize) {
        let value = self.world.network.server().next_version();
        self.edit_node(machine, |node| *node = node.with_annotation(ACK, Some(&value)));
    }

    /// Does what `nodepulse ack` does, for each chosen repair that waits for it.
    fn ack_failures(&mut self, is_chosen: fn(&RepairStatus) -> bool) {
        let waits = |repair: &Repair| repair.status.waits_for_ack && !repair.has_ack && is_chosen(&repair.status);
        for repair in self.active_repairs().into_iter().filter(waits) {
            match self.world.machines.iter().position(|machine| machine.node_uid == repair.spec.node_uid) {
                Some(machine) => self.ack_node(machine),
                None => _ = self.world.network.server().store_repair(Repair { has_ack: true, ..repair }, false, false),
            }
        }
    }

    fn heal(&mut self) {
        self.world.connections().for_each(Connection::heal);
        self.world.machines.iter_mut().filter(|machine| !machine.agent.is_running()).for_each(Machine::restart_agent);
    }

    fn resume(&mut self) {
        for index in 0..POLICIES.len() {
            self.edit_policy(index, |policy| {
                (policy.is_paused, policy.observes, policy.lacks_actions) = Default::default()
            });
        }
        for machine in 0..self.world.machines.len() {
            self.edit_node(machine, |node| {
                *node = node.with_annotation(EXEMPT, None).with_annotation(HOLD_ANNOTATION, None);
                node.cordoned_by.take_if(|author| *author == Author::Other);
            });
        }
    }

    /// Ends every fault and cures every machine. People withdraw their requests, and acknowledge only a fault that has
    /// come back too often, maintenance that has lost its node, and a test that has not passed: every other failure has
    /// to end by itself.
    fn come_to_rest(&mut self) -> Duration {
        self.resume();
        (0..POLICIES.len()).for_each(|index| self.edit_policy(index, |policy| policy.closed_minute = None));
        let began = self.world.network.now();
        loop {
            for index in 0..self.world.machines.len() {
                self.mend(index);
                self.edit_node(index, |node| *node = node.with_annotation(RUN_ANNOTATION, None));
                let machine = &mut self.world.machines[index];
                (machine.is_doomed, machine.kubelet_crashes, machine.fault, machine.job_ends) = Default::default();
                machine.agent.probes.set("n", false);
                machine.agent.host.state().has_bus = true;
            }
            self.heal();
            self.ack_failures(|status| status.reason == RepairReason::LimitReached && !status.at_deletion_limit);
            self.ack_failures(|status| {
                status.planned && status.node_deletion_time.is_some() && status.reason != RepairReason::NotReplaced
            });
            self.ack_failures(|status| {
                let latest = status.attempts.iter().rfind(|it| it.is_a_test());
                latest.is_some_and(|test| test.result.is_some() && !test.is_completed())
            });
            (0..20).for_each(|_| self.world.step());
            let now = self.world.network.now();
            let Some(unrest) = self.unrest() else {
                self.tidy_up();
                return now.saturating_sub(began);
            };
            assert!(now < began + REST_LIMIT, "after {now:?}, no rest: {unrest}");
        }
    }

    /// The provisioner brings the pool back to its size, and people delete the repairs that no limit looks at any more.
    fn tidy_up(&mut self) {
        (NODES..self.world.machines.len()).for_each(|extra| {
            self.world.machines[extra].has_successor = true;
            self.edit_node(extra, |node| node.is_deleting = true);
        });
        (self.world.machines.len()..NODES).for_each(|index| self.world.add_machine(format!("z{}", index % 3), None));
        let server = &mut *self.world.network.server();
        let oldest = server.wall_clock() - seconds(3 * LIMIT_SECONDS);
        for old in server.stored.repairs.values().filter(|it| it.created < oldest).cloned().collect::<Vec<_>>() {
            server.store_repair(old, true, false);
        }
    }

    /// The first thing that is left of the round.
    fn unrest(&self) -> Option<String> {
        let is_at_rest = |node: &NodeSnapshot| {
            let is_marked = node.annotations.iter().any(|(key, _)| !key.starts_with("nodepulse.io/"));
            let is_healthy = |type_| node.condition(type_).is_some_and(|found| found.status == ConditionStatus::False);
            let is_free =
                node.cordoned_by.is_none() && node.taints.is_empty() && node.action_annotation == Stored::Absent;
            ["C", "D", "N"].into_iter().all(is_healthy) && node.is_ready() && !is_marked && is_free && !node.is_deleting
        };
        let repair = self.active_repairs().first().map(|repair| repair.to_json().to_string());
        let server = self.world.network.server();
        let node = || server.stored.nodes.values().find(|node| !is_at_rest(node)).map(|node| format!("{node:?}"));
        let machine =
            || self.world.machines.iter().find(|machine| !machine.is_on()).map(|machine| machine.name.clone());
        let object = || server.stored.objects.keys().next().map(|it| format!("{it:?}"));
        repair.or_else(node).or_else(machine).or_else(object)
    }
}

fn disturb(connection: &mut Connection, fault: RepairFault, choice: usize) {
    match fault {
        RepairFault::PauseProcess => connection.is_paused = true,
        RepairFault::BreakLink => {
            connection.set_link([Link::Down, Link::Misbehaving, Link::LosingAnswers, Link::LosingAnswers][choice])
        }
        RepairFault::LagWatch if choice == 0 => connection.nodes.lags = true,
        RepairFault::LagWatch if choice == 1 => connection.policies.lags = true,
        RepairFault::LagWatch => connection.repairs.lags = true,
        RepairFault::ExpireWatches => connection.restart_watches(),
        _ => connection.heal(),
    }
}
