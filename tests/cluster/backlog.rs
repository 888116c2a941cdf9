//! The gauge `nodepulse_backlog_seconds`, by which a controller says that it is behind.

use std::time::Duration;

use serde_json::json;

use crate::actions::{acting, action, permissive};
use support::cluster::{Cluster, NODES};
use support::process::Process;
use support::proxy::{Fault, Proxy};
use support::{assert_contains, wait_eq, wait_for, wait_until};

const GAUGE: &str = "backlog_seconds";

/// A controller behind a proxy, with nothing to do for its `node_count` nodes.
fn idle_controller(cluster: &Cluster, node_count: usize) -> (Proxy, Process) {
    for index in 0..node_count {
        cluster.add_node(&format!("n{index}"));
    }
    cluster.apply(&acting(&[action("act", "C", json!({"labels": {"l": "1"}}))], json!({})));
    let proxy = Proxy::start(cluster);
    let controller = Process::start(&mut permissive(proxy.kubeconfig()));
    cluster.wait_for_policy_state("p", "Ready", "True/Evaluating");
    wait_until(|| proxy.open_watches("/nodes?") > 0);
    // A gauge that is missing would read as 0 too.
    assert_contains(controller.get("/metrics").1, &format!("\nnodepulse_{GAUGE} "));
    wait_eq(|| controller.metric(GAUGE), 0.0);
    (proxy, controller)
}

fn label_every_node(cluster: &Cluster) {
    cluster.apply(&acting(&[action("act", "Ready", json!({"labels": {"l": "1"}}))], json!({})));
}

fn labelled(cluster: &Cluster) -> usize {
    cluster.list(&format!("{NODES}?labelSelector=l")).len()
}

#[test]
fn it_rises_while_writes_queue_for_a_slow_server() {
    let cluster = Cluster::new();
    let (proxy, controller) = idle_controller(&cluster, 60);
    let slow = Fault::Delay(Duration::from_secs(3));
    proxy.set_rule(move |request| if request.starts_with("PATCH /api/v1/nodes/") { slow } else { Fault::None });
    label_every_node(&cluster);
    wait_for(|| controller.metric(GAUGE), |seconds| *seconds >= 2.0);
    proxy.mend();
    wait_eq(|| labelled(&cluster), 60);
    wait_eq(|| controller.metric(GAUGE), 0.0);
}

#[test]
fn it_rises_while_the_watch_lags_behind_the_controllers_own_writes() {
    let cluster = Cluster::new();
    let (proxy, controller) = idle_controller(&cluster, 1);
    proxy.hold_watches("/nodes?");
    label_every_node(&cluster);
    wait_eq(|| labelled(&cluster), 1);
    wait_for(|| controller.metric(GAUGE), |seconds| *seconds >= 2.0);
    proxy.mend();
    wait_eq(|| controller.metric(GAUGE), 0.0);
}
