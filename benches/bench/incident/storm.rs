//! Scenario 1: a condition flips on 98% of the nodes within a minute. How soon are the others tainted for another?

use std::time::{Duration, Instant};

use serde_json::json;

use super::backlog::PeakBacklog;
use super::latency::{Latency, Samples, TaintTimer};
use super::testbed::{Testbed, on_every_node, tainting_action, wait_until_idle};
use crate::controller::{self, OURS, THEIRS};
use crate::measure::report;
use support::{merged, policy};

const CONDITION: &str = "Storm";
const LENGTH: Duration = Duration::from_secs(60);
/// Enough for a 95th percentile. At 5,000 nodes, each is on a node of its own.
const SAMPLES: u32 = 100;

/// Returns the 95th percentile of condition-to-taint during the storm.
pub fn run(testbed: &Testbed) -> Latency {
    let controller = testbed.start_controller(&[]);
    let spec = on_every_node([tainting_action("storm", CONDITION, 0)]);
    testbed.cluster.apply(&policy("storm", merged(spec, json!({"budget": {"maxDisrupted": 10}}))));
    wait_until_idle(&controller, Duration::from_secs(10));
    let mut timer = TaintTimer::new(testbed, OURS);
    let calm = timer.calm(SAMPLES);
    let (backlog, stormy) = PeakBacklog::during(&controller, || raise_storm(testbed, &mut timer, CONDITION));
    report_latencies(&calm, &stormy);
    let ratio = stormy.taint(95).ratio_to(calm.taint(95));
    report("p95 in the storm", &format!("{ratio} calm; must be within 3 x"));
    report("nodes tainted at the end", &format!("{}; the budget is 10", controller.metric("disrupted_nodes")));
    backlog.report();
    stormy.taint(95)
}

/// The nearest work that node-lifecycle-controller can do is its NoSchedule taints for the kubelet's conditions: the
/// storm is of DiskPressure, and the timed nodes get MemoryPressure. It has no budget for these taints, so it taints
/// every node in the storm, where nodepulse taints 10 and keeps count of the rest. Those taints are left in place.
pub fn run_peer(testbed: &Testbed, ours: Latency) {
    testbed.undo_actions(testbed.timed_nodes());
    let _peer = controller::start_peer(&testbed.cluster);
    controller::wait_for_events_to_end(&testbed.cluster, Duration::from_secs(2));
    let mut timer = TaintTimer::new(testbed, THEIRS);
    let calm = timer.calm(SAMPLES);
    let stormy = raise_storm(testbed, &mut timer, "DiskPressure");
    report_latencies(&calm, &stormy);
    report("p95 in the storm", &format!("{} calm", stormy.taint(95).ratio_to(calm.taint(95))));
    let ratio = ours.ratio_to(stormy.taint(95));
    report("nodepulse's p95 in the storm", &format!("{ratio} the peer's; must be within 1 x"));
}

/// Raises the condition on every node but the timed ones, and times those meanwhile.
fn raise_storm(testbed: &Testbed, timer: &mut TaintTimer, condition: &str) -> Samples {
    let (nodes, length) = (testbed.timed_nodes().end..testbed.fleet.size(), testbed.scaled(LENGTH));
    let (samples, took) = timer.during(length / SAMPLES, || {
        let started = Instant::now();
        testbed.raise_condition(nodes.clone(), condition, length);
        started.elapsed()
    });
    report("the storm", &format!("{} nodes in {:.1} s", nodes.len(), took.as_secs_f64()));
    samples
}

fn report_latencies(calm: &Samples, stormy: &Samples) {
    report("condition to taint, calm", &calm.to_string());
    report("condition to taint, in the storm", &stormy.to_string());
    let (calm, stormy) = (calm.bare_patch(95), stormy.bare_patch(95));
    report("a bare status patch, p95", &format!("{calm} calm; {stormy} in the storm, {} calm", stormy.ratio_to(calm)));
}
