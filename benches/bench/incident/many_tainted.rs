//! Scenario 4: does one node's change cost more CPU while 5% or 50% of the nodes are tainted?

use std::time::Duration;

use serde_json::json;

use super::testbed::{BASE_POLICY, Testbed, WORK_LIMIT, holds_within, wait_until_idle};
use crate::controller::{self, CHANGES};
use crate::measure::report;
use support::process::Process;
use support::{merged, policy};

/// A second trigger of the same action. Other scenarios ignore it, so it need not be cleared afterwards.
const CONDITION: &str = "LongSick";

pub fn run(testbed: &Testbed) {
    let (controller, size) = (testbed.start_controller(&["--max-disrupted-nodes", "100%"]), testbed.fleet.size());
    let mut spec = merged(controller::tainting(), json!({"budget": {"maxDisrupted": "100%"}}));
    spec["actions"][0]["when"]["anyOf"].as_array_mut().unwrap().push(json!({"type": CONDITION, "status": "True"}));
    testbed.cluster.apply(&policy(BASE_POLICY, spec));
    // An action is released only once both of its triggers are False, and a missing one is undecided at first.
    let healthy = json!({"status": {"conditions": [{"type": CONDITION, "status": "False"}]}});
    testbed.fleet.patch_each(0..controller::CHANGING_NODES, Duration::ZERO, &healthy);

    let (calm, writes) = cost_of_a_change(testbed, &controller);
    report("CPU for one node's change, calm", &format!("{calm:.2} ms ({writes})"));
    let mut sick = 0;
    for count in [size / 20, size / 2] {
        testbed.raise_condition(size - count..size - sick, CONDITION, Duration::ZERO);
        sick = count;
        let what = format!("with {count} others tainted");
        if !holds_within(WORK_LIMIT, || controller.metric("disrupted_nodes") >= count as f64) {
            report(&what, &format!("over {} s to taint them", WORK_LIMIT.as_secs()));
            break;
        }
        let (cost, writes) = cost_of_a_change(testbed, &controller);
        report(&what, &format!("{cost:.2} ms ({writes}), {:.2} x calm; must be within 1.3 x", cost / calm));
    }
    drop(controller);
    testbed.undo_actions((size - sick)..size);
    testbed.undo_actions(0..controller::CHANGING_NODES);
}

/// Also says how many writes there were: a controller that falls behind skips changes, which flatters its cost.
fn cost_of_a_change(testbed: &Testbed, controller: &Process) -> (f64, String) {
    wait_until_idle(controller, Duration::from_secs(10));
    let writes = || controller.metric(r#"node_writes_total{outcome="ok""#);
    let before = writes();
    let cost = controller::cost_of_a_change(&testbed.cluster, controller);
    (cost, format!("{} writes for {CHANGES} changes", writes() - before))
}
