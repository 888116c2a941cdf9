//! Scenario 5: 100 policies are applied, one after another. How much CPU does the controller use to take them in?

use std::time::Instant;

use serde_json::json;

use super::testbed::{Testbed, WORK_LIMIT, holds_within, is_idle, on_every_node, tainting_action};
use crate::measure::{cpu_millis, report};
use support::cluster::POLICIES;
use support::{flag_policy, merged};

const POLICY_COUNT: usize = 100;

pub fn run(testbed: &Testbed) {
    let controller = testbed.start_controller(&[]);
    let (started, before) = (Instant::now(), cpu_millis(&controller));
    for number in 0..POLICY_COUNT {
        let (name, condition) = (format!("many-{number}"), format!("C{number}"));
        let spec = merged(on_every_node([tainting_action(&name, &condition, 0)]), json!({"heartbeatSeconds": 60}));
        testbed.cluster.create(POLICIES, &flag_policy(&name, &condition, spec));
    }
    // Not the policies' status: its writes are spaced by the size of the fleet, and take 10 minutes at 5,000 nodes.
    let reports_every_policy = || {
        let (_, metrics) = controller.get("/metrics");
        metrics.matches(r#"nodepulse_policy_ready{policy="many-"#).count() == POLICY_COUNT
    };
    let has_settled = holds_within(WORK_LIMIT, || is_idle(&controller) && reports_every_policy());
    let (cpu, took) = ((cpu_millis(&controller) - before) / 1000.0, started.elapsed().as_secs());
    let ending = if has_settled { format!("settled in {took} s") } else { format!("over {took} s to settle") };
    report("CPU until it is idle and reports every policy", &format!("{cpu:.2} s, {ending}; must be within 4 s"));
}
