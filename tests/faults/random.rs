//! Rounds of random faults. After each round all is mended, and the fleet must come back to the truth.
//!
//! The seed fixes which faults come in which order, but not where in its work each one finds a process.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use rustix::process::Signal;
use serde_json::json;

use crate::checker::{ACTIONS, CONDITIONS};
use crate::repair_pool::{Hold, POOL_SIZE, RepairPool};
use crate::rig::{Rig, STALE, libfaketime, name, the_policy};
use support::cluster::Cluster;
use support::prerequisites::has_program;
use support::process::Process;
use support::proxy::Fault;
use support::{condition_of, items, wait_until};

const NODES_IN_FLEET: usize = 5;
const FAULTS_IN_A_ROUND: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    ToggleHealth,
    KillAgent,
    KillController,
    KillLeader,
    Pause,
    Outage,
    OutageForAll,
    Misbehave,
    LoseAnswers,
    LagWatches,
    ExpireWatches,
    Reboot,
    RemakeNode,
    CopyNode,
    RemakePolicy,
    EditCondition,
    DamageRecord,
    ForgeRecord,
    ForeignWrite,
    NeedRepair,
    KillRepairingAgent,
}

/// Each with its weight. The leader is killed in rounds of its own.
const KINDS: [(Kind, usize); 20] = [
    (Kind::ToggleHealth, 8),
    (Kind::KillAgent, 4),
    (Kind::KillController, 2),
    (Kind::Pause, 4),
    (Kind::Outage, 3),
    (Kind::OutageForAll, 1),
    (Kind::Misbehave, 4),
    (Kind::LoseAnswers, 4),
    (Kind::LagWatches, 3),
    (Kind::ExpireWatches, 2),
    (Kind::Reboot, 2),
    (Kind::RemakeNode, 1),
    (Kind::CopyNode, 1),
    (Kind::RemakePolicy, 1),
    (Kind::EditCondition, 2),
    (Kind::DamageRecord, 2),
    (Kind::ForgeRecord, 1),
    (Kind::ForeignWrite, 3),
    (Kind::NeedRepair, 5),
    (Kind::KillRepairingAgent, 2),
];

/// The first agent and the first controller are never killed, so that what they leak would add up.
struct Run<'a> {
    rig: Rig<'a>,
    pool: RepairPool<'a>,
    rng: Rng,
}

impl Run<'_> {
    fn inject(&mut self, kind: Kind) {
        let Self { rig, pool, rng } = self;
        let (node, mortal) = (rng.usize(..NODES_IN_FLEET), rng.usize(1..NODES_IN_FLEET));
        let member = if rng.bool() { &rig.agents[node] } else { &rig.controllers[rng.usize(..2)] };
        let repaired = rng.usize(..POOL_SIZE);
        let proxy = if rng.u8(..4) == 0 { &pool.proxies[repaired] } else { &member.proxy };
        let (coin, code, mut own_rng) = (rng.bool(), [409, 410, 429, 500][rng.usize(..4)], rng.fork());
        match kind {
            Kind::ToggleHealth => rig.toggle(node),
            Kind::NeedRepair => pool.make_sick(repaired),
            Kind::KillRepairingAgent => pool.nodes[repaired].restart_agent(),
            Kind::KillAgent if coin => rig.agents[mortal].restart(),
            Kind::KillAgent => rig.agents[mortal].process.kill(),
            Kind::KillController | Kind::KillLeader => rig.controllers[1].restart(),
            Kind::Pause => member.process.signal_if_running(Signal::STOP),
            Kind::Outage => proxy.go_down(),
            Kind::OutageForAll => rig.members().for_each(|member| member.proxy.go_down()),
            Kind::Misbehave => proxy.set_rule(move |_| {
                let delay = Fault::Delay(Duration::from_millis(own_rng.u64(..3000)));
                [Fault::None, Fault::Drop, Fault::Hang, delay, Fault::Answer(code), Fault::Answer(403)]
                    [own_rng.usize(..6)]
            }),
            Kind::LoseAnswers => proxy.set_rule(move |request| match request {
                _ if request.starts_with("GET") || own_rng.bool() => Fault::None,
                _ if coin => Fault::DropAfter,
                _ => Fault::AnswerAfter(code),
            }),
            Kind::LagWatches => proxy.hold_watches(["/nodes", "policies"][usize::from(coin)]),
            Kind::ExpireWatches => proxy.expire_watches(),
            Kind::Reboot => {
                rig.agents[mortal].process.kill();
                rig.boot(mortal);
            }
            Kind::RemakeNode => {
                rig.delete(node);
                rig.register(node);
            }
            Kind::CopyNode => rig.copy(node),
            Kind::RemakePolicy => {
                rig.policy_is_going();
                rig.cluster.delete_policy("p");
                rig.cluster.apply(&the_policy());
            }
            Kind::EditCondition => {
                let edit = if coin {
                    json!({"type": "C", "$patch": "delete"})
                } else {
                    json!({"type": "C", "message": "edited"})
                };
                // An edit of one that is not there would make it another tool's.
                let version = rig.cluster.node(&name(node));
                if coin || !condition_of(&version, "C").is_null() {
                    rig.patch_version(node, &version, &json!({"status": {"conditions": [edit]}}));
                }
            }
            Kind::DamageRecord => {
                let annotation = if coin { CONDITIONS } else { ACTIONS };
                rig.patch(node, &json!({"metadata": {"annotations": {annotation: "{\"version\": 1, \"polic"}}}));
            }
            Kind::ForgeRecord => {
                let (uid, entry) = (
                    rig.cluster.node(&name(node))["metadata"]["uid"].take(),
                    json!({"uid": "", "generation": 1, "types": ["Ready", "Foreign"]}),
                );
                let forged = json!({"version": 1, "nodeUID": uid, "bootID": "", "policies": {"ghost": entry}});
                rig.patch(node, &json!({"metadata": {"annotations": {CONDITIONS: forged.to_string()}}}));
            }
            Kind::ForeignWrite => {
                let version = rig.cluster.node(&name(node));
                let others =
                    items(&version["spec"]["taints"]).iter().filter(|taint| taint["key"] != "passing").cloned();
                let taints: Vec<_> =
                    others.chain(coin.then(|| json!({"key": "passing", "effect": "NoSchedule"}))).collect();
                rig.patch_version(node, &version, &json!({"spec": {"taints": taints}}));
            }
        }
    }

    fn mend(&mut self) {
        for member in self.rig.agents.iter_mut().chain(&mut self.rig.controllers) {
            member.proxy.mend();
            member.process.signal_if_running(Signal::CONT);
            if member.process.has_ended() {
                member.restart();
            }
        }
        self.pool.settle();
        self.rig.settle();
        self.rig.policy_is_back();
    }

    fn let_the_mortal_controller_lead(&self) {
        self.rig.controllers[0].proxy.go_down();
        wait_until(|| self.rig.controllers[1].leads());
        self.rig.controllers[0].proxy.mend();
    }

    /// Stale marks need a calm in which the controller's clock runs, and the rounds are too short for that.
    fn let_an_agent_go_stale(&mut self) {
        let node = self.rng.usize(..NODES_IN_FLEET);
        self.rig.agents[node].process.signal(Signal::STOP);
        self.rig.cluster.wait_for_state(&name(node), "C", STALE);
        self.rig.toggle(node);
    }
}

/// Resident KiB, threads and open files.
fn footprint(process: &Process) -> [usize; 3] {
    [process.memory_kib("VmRSS"), process.count("task"), process.count("fd")]
}

/// Returns the footprints of the two long-lived processes after each round.
fn run(seed: u64, rounds: usize) -> Vec<[[usize; 3]; 2]> {
    let cluster = Cluster::new();
    let skew = if libfaketime().is_some() { 3 * 3600 } else { 0 };
    let rig = Rig::start(&cluster, &cluster.client, &[0, 0, 0, skew, -skew]).with_policy();
    let mut run = Run { rig, pool: RepairPool::new(&cluster), rng: Rng::with_seed(seed) };
    let weighted: Vec<_> = KINDS.iter().flat_map(|(kind, weight)| vec![*kind; *weight]).collect();
    let (mut counts, mut footprints) = (BTreeMap::<_, usize>::new(), Vec::new());
    for round in 1..=rounds {
        if round % 10 == 2 {
            run.let_an_agent_go_stale();
        }
        // A repair takes some seconds. This makes the round's faults find one under way.
        match round % 8 {
            0 => run.pool.hold(Hold::ClosedWindow),
            4 => run.pool.hold(Hold::Silence),
            _ => run.pool.make_sick(round % POOL_SIZE),
        }
        let mut kinds: Vec<_> = (0..FAULTS_IN_A_ROUND).map(|_| weighted[run.rng.usize(..weighted.len())]).collect();
        if round % 5 == 3 {
            run.let_the_mortal_controller_lead();
            // Early, before the other faults can cost it the Lease.
            kinds[..3].copy_from_slice(&[Kind::ToggleHealth, Kind::ToggleHealth, Kind::KillLeader]);
        }
        println!("seed {seed}, round {round}: {kinds:?}");
        for kind in kinds {
            run.inject(kind);
            *counts.entry(kind).or_default() += 1;
            // Not a wait for anything: it is how long the faults so far get to work.
            std::thread::sleep(Duration::from_millis(run.rng.u64(..1200)));
            run.pool.play_machines();
        }
        if round % 10 == 2 {
            // Longer than a call's time limit, and than the checker lets a verdict lag.
            std::thread::sleep(Duration::from_secs(12));
        }
        run.mend();
        footprints.push([&run.rig.agents[0], &run.rig.controllers[0]].map(|member| footprint(&member.process)));
        if round % 10 == 0 {
            run.rig.check();
            run.pool.check(&run.rig.history);
        }
    }
    let versions = run.rig.check();
    println!("{} faults, {versions} versions of Nodes, no violation: {counts:?}", rounds * FAULTS_IN_A_ROUND);
    let covered = run.pool.check(&run.rig.history);
    println!("repairs: {covered:?}");
    assert!(covered["exec"] > 0 && covered["reboot"] > 0);
    footprints
}

#[test]
fn a_short_run_of_random_faults_breaks_no_rule() {
    if has_program("dbus-daemon") {
        run(1, 4);
    }
}

#[test]
#[ignore = "long; scripts/soak runs it"]
fn a_long_run_breaks_no_rule_and_leaks_nothing() {
    let setting = |name| std::env::var(name).unwrap().parse::<usize>().unwrap();
    let footprints = run(setting("SOAK_SEED") as u64, setting("SOAK_FAULTS").div_ceil(FAULTS_IN_A_ROUND));
    // The first quarter warms up. Medians, since a round may end with spare connections open.
    let quarter = footprints.len() / 4;
    let median = |rounds: &[[[usize; 3]; 2]], role: usize, figure: usize| {
        let mut values: Vec<_> = rounds.iter().map(|round| round[role][figure]).collect();
        values.sort_unstable();
        values[values.len() / 2]
    };
    for (role, role_name) in ["agent", "controller"].into_iter().enumerate() {
        for (figure, (unit, allowed)) in [("KiB", 1024), ("threads", 1), ("open files", 3)].into_iter().enumerate() {
            let [early, late] = [&footprints[quarter..2 * quarter], &footprints[3 * quarter..]]
                .map(|rounds| median(rounds, role, figure));
            println!("{role_name}: {early} {unit} in the second quarter, {late} in the last");
            assert!(late <= early + allowed, "the {role_name} leaks");
        }
    }
}
