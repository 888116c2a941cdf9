//! The controller in a fleet-wide incident: seven scenarios, and the order in which they share one cluster.
//!
//! They see the controller only from outside, through the API server, `/metrics` and `/proc`, so they can measure any
//! release.

mod backlog;
mod labelling;
mod latency;
mod long_history;
mod many_drains;
mod many_policies;
mod many_tainted;
mod storm;
mod testbed;
mod waiting_actions;

use std::time::Instant;

use clap::ValueEnum;

use self::testbed::Testbed;
use crate::Options;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Scenario {
    /// A condition flips on 98% of the nodes, while others fall sick
    #[value(name = "1")]
    Storm,
    /// 16 actions wait on every node
    #[value(name = "2")]
    WaitingActions,
    /// A label-only action starts on every node, while some fall sick
    #[value(name = "3")]
    Labelling,
    /// One node changes, while many others are tainted
    #[value(name = "4")]
    ManyTainted,
    /// 100 policies are applied
    #[value(name = "5")]
    ManyPolicies,
    /// Deleted Nodes wait for replacements, beside a full history of repairs
    #[value(name = "6")]
    LongHistory,
    /// Many nodes are drained at once
    #[value(name = "7")]
    ManyDrains,
}

/// Runs the scenarios that write the least first, so that little has to be undone.
pub fn run(options: &Options) {
    let (started, testbed, size) = (Instant::now(), Testbed::new(options), usize::from(options.nodes));
    let is_chosen = |scenario| options.scenarios.is_empty() || options.scenarios.contains(&scenario);
    let announce = |scenario: Scenario| {
        let value = scenario.to_possible_value().unwrap();
        println!(" {}. {} (at {} s)", value.get_name(), value.get_help().unwrap(), started.elapsed().as_secs());
    };
    let run_if_chosen = |scenario, run: &dyn Fn(&Testbed)| {
        if is_chosen(scenario) {
            announce(scenario);
            run(&testbed);
        }
    };

    let small_labelling = is_chosen(Scenario::Labelling).then(|| {
        testbed.fleet.grow_to(size / 10);
        labelling::cost_and_undo(&testbed)
    });
    testbed.fleet.grow_to(size);
    run_if_chosen(Scenario::WaitingActions, &waiting_actions::run);
    run_if_chosen(Scenario::ManyPolicies, &many_policies::run);
    run_if_chosen(Scenario::ManyTainted, &many_tainted::run);
    let our_storm = is_chosen(Scenario::Storm).then(|| {
        announce(Scenario::Storm);
        storm::run(&testbed)
    });
    if let Some(small) = small_labelling {
        announce(Scenario::Labelling);
        labelling::run(&testbed, &small);
    }
    if let Some(ours) = our_storm.filter(|_| !options.skip_peer) {
        println!(" 1. The same for node-lifecycle-controller (at {} s)", started.elapsed().as_secs());
        storm::run_peer(&testbed, ours);
    }
    // These leave Pods and repairs behind.
    run_if_chosen(Scenario::ManyDrains, &many_drains::run);
    run_if_chosen(Scenario::LongHistory, &long_history::run);
    println!(" {size} nodes, {} s in all", started.elapsed().as_secs());
}
