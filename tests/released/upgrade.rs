//! Takes a running cluster from the release to this tree and back. `scripts/check-upgrade` runs it.

#![allow(clippy::expect_used, clippy::unwrap_used, clippy::panic, reason = "a failed helper fails its test")]

mod scenarios;

use serde_json::Value;

use crate::scenarios::compare::assert_keeps;
use crate::scenarios::fleet::{self, ACTIONS, APP_LOG, GUARDED, Installation, annotation};
use crate::scenarios::version::{CRD, Version};
use support::cluster::{Cluster, DISRUPTION_BUDGETS, LEASES, PODS};
use support::logs::append;
use support::pods::is_evicted;
use support::{assert_contains, wait_eq, wait_for, wait_until};

/// They span 15 seconds, which is longer than a new leader waits before it acts on what it finds.
const EVICTION_ATTEMPTS: u8 = 4;

#[test]
fn an_upgrade_and_a_rollback_change_no_node() {
    let (released, head) = (Version::released(), Version::head());
    let cluster = released.new_cluster();
    let (machines, mut running) = fleet::build(&released, &cluster);
    let history = cluster.record();
    println!("The release has set up latches, taints, labels, cordons and a blocked drain.");

    for (step, version) in [("upgrade", &head), ("rollback", &released)] {
        version.run_on(&cluster, &["crd", "--apply"]).succeeded();
        let served = cluster.kubectl(&["get", CRD, "--output=json"], "").json();
        assert_keeps("the served CRD", &schema(&version.crds()[0]), &schema(&served), &[]);

        // As in a rolling update, the new Pods start while the old ones still hold the Lease and the agents' locks.
        let earlier_leader = leader(&cluster);
        let next = Installation::start(version, &cluster, &machines);
        wait_eq(|| next.controller.get("/readyz").0, 200);
        running.stop();
        running = next;
        running.wait_until_working(&cluster, EVICTION_ATTEMPTS);
        assert_ne!(leader(&cluster), earlier_leader);
        fleet::assert_unchanged(&cluster, &history);
        let versions = history.versions(&cluster).len();
        println!(
            "After the {step}, {} leads, and {versions} versions of Nodes differ only in times.",
            leader(&cluster)
        );
    }

    // A count of two shows that the first match came through both state files, and was not just copied from the Node.
    append(&machines["latched"], APP_LOG, "fault again\n");
    let message = || cluster.condition("latched", "LogProblem")["message"].to_string();
    assert_contains(wait_for(message, |message| message.contains("fault again")), "app: 2 matches");

    let pod = format!("{PODS}/{GUARDED}");
    assert!(!is_evicted(&cluster.get(&pod)));
    cluster.delete(&format!("{DISRUPTION_BUDGETS}/{GUARDED}"));
    wait_until(|| is_evicted(&cluster.get(&pod)));
    // The kubelet would do this once the Pod has stopped.
    cluster.delete(&format!("{pod}?gracePeriodSeconds=0"));
    let action = || annotation(&cluster.node("draining"), ACTIONS)["policies"]["maintenance"]["drain"].take();
    wait_for(action, |action| action["drain"]["state"] == "Drained");
    println!("The latch still counts, and the drain finished once the PodDisruptionBudget was gone.");
}

fn schema(crd: &Value) -> Value {
    crd["spec"]["versions"][0]["schema"].clone()
}

fn leader(cluster: &Cluster) -> String {
    cluster.list(LEASES)[0]["spec"]["holderIdentity"].as_str().unwrap().to_owned()
}
