//! How long after a change of leader the first repair starts, with no history and with 20,000 old repairs.

use std::time::Duration;

use serde_json::{Value, json};

use crate::Options;
use crate::fleet::{Fleet, name};
use crate::measure::{Lookout, largest, mebibytes, median, observe, report};
use support::cluster::{Cluster, NODES};
use support::process::Process;
use support::{policy, wait_eq};

const SIZE: usize = 1000;
const FAILOVERS: usize = 5;

pub fn run(options: &Options) {
    let cluster = Cluster::disposable();
    let fleet = Fleet::new(&cluster);
    fleet.grow_to(SIZE);
    let when = json!({"anyOf": [{"type": "C", "status": "True"}]});
    let action = json!({"name": "a", "when": when, "repair": {"steps": [{"drain": {}}, {"reboot": {}}]}});
    let budget = json!({"maxDisrupted": "100%", "minIntervalSeconds": 0});
    cluster.apply(&policy(
        "p",
        json!({"nodeSelector": {"matchLabels": {"pool": "a"}}, "actions": [action], "budget": budget}),
    ));
    let mut healthy = (0..SIZE).map(name);
    for count in [0, 20_000] {
        fleet.add_old_repairs(&cluster, count);
        let (mut leader, mut times, mut peaks) = (settled(options, &cluster), Vec::new(), Vec::new());
        for node in healthy.by_ref().take(FAILOVERS) {
            let (standby, lookout) = (settled(options, &cluster), Lookout::new(&cluster, NODES, &node));
            let fail_over = || {
                leader.terminate();
                cluster.set_condition(&node, "C", "True")
            };
            let is_linked = |node: &Value| node["metadata"]["annotations"]["nodepulse.io/actions"].is_string();
            times.push(lookout.time(fail_over, is_linked).0 / 1e3);
            peaks.push(mebibytes(&standby, "VmHWM"));
            leader = standby;
        }
        let figures = format!(
            "median {:.2} s, slowest {:.2} s; peak {:.1} MiB",
            median(times.clone()),
            largest(times),
            largest(peaks)
        );
        report(&format!("{SIZE} nodes, {count} old repairs"), &figures);
        leader.terminate();
    }
}

/// A new replica that has read everything.
fn settled(options: &Options, cluster: &Cluster) -> Process {
    let controller = options.controller(cluster, &[]);
    wait_eq(|| controller.get("/readyz").0, 200);
    while observe(&controller, Duration::from_secs(2)).1 > 2.0 {}
    controller
}
