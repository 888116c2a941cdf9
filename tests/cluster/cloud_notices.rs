//! The `cloud-notices` examples and the recipe that drains on them, with an agent that asks a provider's mock.

use serde_json::{Value, json};

use crate::actions::{is_cordoned, start};
use crate::drain::evicted;
use support::cluster::{Cluster, agent_command};
use support::metadata::*;
use support::pods::add_pod;
use support::process::{Machine, Process};
use support::{assert_contains, repository, wait_eq, wait_until};

const QUIET: &str = "False/ProbesPassing";

fn apply(cluster: &Cluster, example: &str) {
    cluster
        .kubectl(&["apply", "-f", repository(&format!("examples/{example}.yaml")).to_str().unwrap()], "")
        .succeeded();
}

/// Adds the node `n` with the label that its cloud sets, and starts its agent.
fn agent(cluster: &Cluster, machine: &Machine, mock: &MetadataMock, label: &str) -> Process {
    cluster.add_node_with("n", json!({"metadata": {"labels": {label: "x"}}}));
    for provider in ["aws", "gcp", "azure"] {
        apply(cluster, &format!("cloud-notices-{provider}"));
    }
    let mut command = agent_command(&cluster.kubeconfig(), "n", machine);
    Process::start(command.arg("--log-level=trace").env(ENDPOINT_VARIABLE, &mock.endpoint))
}

#[test]
fn a_spot_notice_drains_the_node_although_the_token_has_expired() {
    let (cluster, machine, mock) = (Cluster::new(), Machine::new(), MetadataMock::start("AWS"));
    let (agent, _controller) = (agent(&cluster, &machine, &mock, "topology.k8s.aws/zone-id"), start(&cluster));
    apply(&cluster, "actions/drain-on-termination");
    let precious =
        json!({"annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}, "ownerReferences": []});
    add_pod(&cluster, "workload", "n", json!({"metadata": precious}));
    cluster.wait_for_state("n", "TerminationNotice", QUIET);
    let history = cluster.record();

    mock.expire_token();
    mock.set(AWS_EVENTS, &aws_events(&[("instance-retirement", "active", 14 * 86_400)]));
    cluster.wait_for_state("n", "MaintenanceNotice", "True/MaintenanceScheduled");
    assert!(!is_cordoned(&cluster.node("n")));
    mock.set(AWS_SPOT, &aws_spot("terminate"));
    wait_eq(|| evicted(&cluster), ["workload"]);
    assert_eq!(history.states(&cluster, "n", "TerminationNotice"), [QUIET, "True/TerminationDue"]);
    // Each of the two probes keeps its token until it expires.
    assert!(mock.requests("PUT") <= 4);
    let seen = [agent.log(), Value::from(history.versions(&cluster)).to_string(), cluster.events("n").concat()];
    assert!(!seen.concat().contains(TOKEN));
}

#[test]
fn a_slow_first_answer_is_awaited_and_a_cancelled_event_clears() {
    let (cluster, machine, mock) = (Cluster::new(), Machine::new(), MetadataMock::start("Azure"));
    let gate = mock.events_gate.write().unwrap();
    mock.set(AZURE_EVENTS, &azure_events(&[("Preempt", AZURE_NAME, Some(30))]));
    let _agent = agent(&cluster, &machine, &mock, "kubernetes.azure.com/cluster");
    let unknown = cluster.wait_for_state("n", "TerminationNotice", "Unknown/ProbeError");
    assert_contains(unknown["message"].as_str().unwrap(), "2 minutes for its first answer");
    assert_eq!(mock.requests(AZURE_EVENTS), 2);
    drop(gate);
    cluster.wait_for_state("n", "TerminationNotice", "True/TerminationDue");
    mock.set(AZURE_EVENTS, &azure_events(&[("Preempt", "pool_2", Some(30))]));
    cluster.wait_for_state("n", "TerminationNotice", QUIET);
}

#[test]
fn a_notice_counts_at_its_first_run_and_an_error_only_at_its_third() {
    let (cluster, machine, mock) = (Cluster::new(), Machine::new(), MetadataMock::start("GCP"));
    mock.set(GCP_PREEMPTED, "TRUE");
    let agent = agent(&cluster, &machine, &mock, "cloud.google.com/gke-nodepool");
    let history = cluster.record();
    cluster.wait_for_state("n", "TerminationNotice", "True/TerminationDue");
    mock.set_status(GCP_PREEMPTED, 503, "");
    cluster.wait_for_state("n", "TerminationNotice", "Unknown/ProbeError");
    let errors = r#"probe_runs_total{policy="cloud-notices-gcp",probe="termination",result="error""#;
    assert!(agent.metric(errors) >= 3.0);
    mock.set(GCP_PREEMPTED, "FALSE");
    wait_until(|| history.states(&cluster, "n", "TerminationNotice").last().is_some_and(|state| state == QUIET));
    let messages = history.changes(&cluster, "n", |node| node["status"]["conditions"].to_string());
    assert!(!messages.concat().contains("failures in a row"), "{messages:?}");
}
