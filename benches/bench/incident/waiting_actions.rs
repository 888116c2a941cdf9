//! Scenario 2: 16 actions wait out an hour on every node. What does the controller use while nothing changes?

use std::time::Duration;

use super::testbed::{Testbed, WORK_LIMIT, holds_within, on_every_node, tainting_action, wait_until_idle};
use crate::measure::{mebibytes, observe, report};
use support::{items, policy};

const ACTIONS: usize = 16;

pub fn run(testbed: &Testbed) {
    let controller = testbed.start_controller(&[]);
    let actions = (0..ACTIONS).map(|number| tainting_action(&format!("wait-{number}"), "Ready", 3600));
    testbed.cluster.apply(&policy("waiting", on_every_node(actions)));
    let all_are_waiting = || {
        let policy = testbed.cluster.policy("waiting");
        let actions = items(&policy["status"]["actions"]).iter();
        actions.filter(|action| action["waiting"] == testbed.fleet.size()).count() == ACTIONS
    };
    if !holds_within(WORK_LIMIT, all_are_waiting) {
        report("until the policy's status shows them all waiting", &format!("over {} s", WORK_LIMIT.as_secs()));
    }
    wait_until_idle(&controller, Duration::from_secs(3));
    let (_, load) = observe(&controller, testbed.scaled(Duration::from_secs(15)));
    report("share of a core at rest", &format!("{load:.2}%; must be under 2%"));
    let [now, peak] = ["VmRSS", "VmHWM"].map(|figure| mebibytes(&controller, figure));
    report("resident memory", &format!("{now:.1} MiB, peak {peak:.1} MiB; must be under 48 MiB"));
}
