//! etcd is restored from a snapshot under running agents and a running controller, so resourceVersions go back.

use serde_json::json;

use crate::actions::{acting, spec, start, tainting, taints};
use crate::conditions::{HEALTHY, UNHEALTHY};
use support::cluster::Cluster;
use support::process::Machine;
use support::{flag_policy, version_of, wait_eq};

fn tainted(cluster: &Cluster) -> [bool; 2] {
    ["sick", "healed"].map(|node| !taints(&cluster.node(node)).is_empty())
}

/// Takes the snapshot, and then adds so many revisions that the restored etcd does not catch up during the test.
fn snapshot_and_move_on(cluster: &Cluster) {
    cluster.plane().snapshot_etcd();
    cluster.add_node_with("busy", json!({"metadata": {"labels": {"pool": "b"}}}));
    for count in 0..500 {
        cluster.patch_node("busy", &json!({"metadata": {"annotations": {"count": count.to_string()}}}));
    }
}

fn restore(cluster: &Cluster) {
    let latest = version_of(&cluster.node("sick"));
    cluster.plane().restore_etcd();
    assert!(version_of(&cluster.node("sick")) < latest, "etcd was not restored");
}

/// With no agent to heartbeat, the controller's own write is the last that it has seen of each Node.
#[test]
fn a_taint_and_a_release_that_a_restore_undid_are_made_again() {
    let cluster = Cluster::disposable();
    cluster.add_node("sick");
    cluster.add_node("healed");
    cluster.set_condition("healed", "C", "True");
    cluster.apply(&acting(&[tainting(json!({}))], json!({})));
    let mut controller = start(&cluster);
    wait_eq(|| tainted(&cluster), [false, true]);
    // The snapshot must have the new conditions, but not yet the controller's answer to them.
    assert!(controller.terminate().success());
    cluster.set_condition("sick", "C", "True");
    cluster.set_condition("healed", "C", "False");
    snapshot_and_move_on(&cluster);
    let _controller = start(&cluster);
    wait_eq(|| tainted(&cluster), [true, false]);

    restore(&cluster);
    wait_eq(|| tainted(&cluster), [true, false]);
}

#[test]
fn agents_report_again_and_follow_the_restored_policies() {
    let (cluster, sick, healed) = (Cluster::disposable(), Machine::new(), Machine::new());
    cluster.add_node("sick");
    cluster.add_node("healed");
    healed.write("C", "");
    cluster.apply(&flag_policy("p", "C", spec(&[tainting(json!({}))])));
    cluster.apply(&flag_policy("deleted", "Deleted", json!({})));
    let _roles = [cluster.agent("sick", &sick), cluster.agent("healed", &healed), start(&cluster)];
    cluster.wait_for_state("sick", "Deleted", HEALTHY);
    wait_eq(|| tainted(&cluster), [false, true]);
    snapshot_and_move_on(&cluster);
    sick.write("C", "");
    healed.remove("C");
    cluster.delete_policy("deleted");
    cluster.apply(&flag_policy("lost", "Lost", json!({})));
    wait_eq(|| tainted(&cluster), [true, false]);
    cluster.wait_for_state("sick", "Lost", HEALTHY);
    cluster.wait_for_state("sick", "Deleted", "none");

    restore(&cluster);
    cluster.wait_for_state("sick", "C", UNHEALTHY);
    cluster.wait_for_state("healed", "C", HEALTHY);
    wait_eq(|| tainted(&cluster), [true, false]);
    cluster.wait_for_state("sick", "Deleted", HEALTHY);
    cluster.wait_for_heartbeats("sick", "Deleted", 2);
    cluster.wait_for_state("sick", "Lost", "none");

    // A watch that resumed from a version in the future would stay silent about these.
    cluster.apply(&flag_policy("new", "New", json!({})));
    cluster.wait_for_policy_state("new", "Healthy", "True/NodesHealthy");
    sick.remove("C");
    wait_eq(|| tainted(&cluster), [false, false]);
}
