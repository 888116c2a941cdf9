//! One controller writes at a time.

use serde_json::json;

use support::cluster::{Cluster, LEASES, controller_command};
use support::process::Process;
use support::proxy::{Fault, Proxy};
use support::{flag_policy, wait_eq, wait_until};

fn leads(controller: &Process) -> bool {
    controller.metric("leader") > 0.0
}

#[test]
fn a_clean_shutdown_hands_over_without_waiting_for_the_lease() {
    let cluster = Cluster::new();
    let start = || {
        let mut command = std::process::Command::new(support::binary());
        Process::start(command.args(["controller", "--lease-seconds", "3600"]).env("KUBECONFIG", cluster.kubeconfig()))
    };
    let mut leader = start();
    wait_until(|| leads(&leader));
    let standby = start();
    wait_eq(|| standby.get("/readyz").0, 200);
    cluster.apply(&flag_policy("p", "C", json!({})));
    cluster.wait_for_policy_state("p", "Ready", "True/NoNodes");
    assert!(!leads(&standby) && standby.metric("status_writes_total") < 1.0);

    assert!(leader.terminate().success());
    cluster.add_node("n");
    cluster.wait_for_policy_state("p", "Ready", "False/NoAgents");
    assert_eq!(cluster.list(LEASES)[0]["spec"]["leaseTransitions"], 1);
}

#[test]
fn a_leader_that_cannot_renew_stops_writing_before_another_starts() {
    let cluster = Cluster::new();
    let proxy = Proxy::start(&cluster);
    let leader = Process::start(&mut controller_command(proxy.kubeconfig()));
    wait_until(|| leads(&leader));
    let standby = cluster.controller();
    cluster.apply(&flag_policy("p", "C", json!({})));
    // It can still do everything else, and has a new status to write all the time.
    proxy.set_rule(|request| if request.contains("/leases") { Fault::Answer(500) } else { Fault::None });
    let mut nodes = 0..;
    let mut give_work = || cluster.add_node(&format!("n{}", nodes.next().unwrap()));
    wait_until(|| {
        give_work();
        leads(&standby)
    });
    assert!(!leads(&leader));
    let writes = proxy.requests("PATCH").len();
    wait_until(|| {
        give_work();
        standby.metric("status_writes_total") >= 3.0
    });
    assert_eq!(proxy.requests("PATCH").len(), writes);
    assert_eq!(leader.get("/healthz").0, 200);
}

#[test]
fn a_leader_that_cannot_see_the_nodes_gives_way() {
    let cluster = Cluster::new();
    let proxy = Proxy::start(&cluster);
    let leader = Process::start(&mut controller_command(proxy.kubeconfig()));
    wait_until(|| leads(&leader));
    let standby = cluster.controller();
    proxy.set_rule(|request| if request.contains("/nodes") { Fault::Answer(403) } else { Fault::None });
    proxy.cut();
    wait_until(|| leads(&standby));
    assert!(!leads(&leader));
}
