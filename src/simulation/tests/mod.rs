//! Random faults on the cluster in `crate::simulation::cluster`, which runs the real controller and agents on virtual time.
//!
//! A seed fixes every fault, delay and backoff, so a run that fails can be repeated exactly. In the scenario of `faults`,
//! each write is held to the same checker as the runs against a real API server. That of `repairs` has a checker of its
//! own. `scripts/simulate` makes a long run.

#[allow(dead_code, reason = "the tests against a real server use the rest")]
#[path = "../../../tests/faults/checker.rs"]
mod checker;
mod faults;
mod parts;
mod repairs;

use faults::Simulation;
use repairs::RepairSimulation;

/// `SIMULATION_SEED` and `SIMULATION_FAULTS` ask for another run.
fn seed_and_faults(default_faults: u64) -> (u64, u64) {
    let setting = |name, default| std::env::var(name).map_or(default, |value| value.parse::<u64>().unwrap());
    (setting("SIMULATION_SEED", 1), setting("SIMULATION_FAULTS", default_faults))
}

#[test]
fn random_faults_break_no_rule_and_the_cluster_always_recovers() {
    let (seed, faults) = seed_and_faults(1000);
    println!("seed {seed}: {}", Simulation::new(seed).run(faults));
}

#[test]
fn repairs_break_no_rule_and_always_come_to_rest() {
    let (seed, faults) = seed_and_faults(1000);
    println!("seed {seed}: {}", RepairSimulation::new(seed).run(faults));
}

#[test]
fn a_seed_gives_the_same_run_each_time() {
    let run = |seed| Simulation::new(seed).run(50);
    assert_eq!(run(7), run(7));
    assert_ne!(run(7), run(8));
    let repair = |seed| RepairSimulation::new(seed).run(1);
    assert_eq!(repair(7), repair(7));
}
