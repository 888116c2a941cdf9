//! What the chart relies on in the binary.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use regex::Regex;
use serde_json::json;

use crate::support::check::run;
use crate::support::cluster::{Cluster, controller_command};
use crate::support::control_plane::kubeconfig;
use crate::support::process::{Machine, Process};
use crate::support::{BINARY, flag_policy, repository, wait_eq};

const CRD: &str = "crd/nodeconditionpolicies.nodepulse.io";

#[test]
fn crd_apply_creates_the_crd_and_updates_one_that_others_wrote() {
    let cluster = Cluster::disposable();
    let spec = || cluster.kubectl(&["get", CRD, "--output=json"], "").json()["spec"].take();
    let apply = || run(Command::new(BINARY).args(["crd", "--apply"]).env("KUBECONFIG", cluster.kubeconfig()), "");
    let current = spec();

    let older = json!([{"op": "remove", "path": "/spec/versions/0/additionalPrinterColumns"}]).to_string();
    cluster.kubectl(&["patch", CRD, "--type=json", "--patch", &older], "").succeeded();
    apply().succeeded();
    assert_eq!(spec(), current);

    cluster.kubectl(&["delete", CRD], "").succeeded();
    apply().succeeded();
    assert_eq!(spec(), current);
}

#[test]
fn alerts_and_dashboard_name_only_metrics_that_are_served() {
    let cluster = Cluster::new();
    let machine = Machine::new();
    cluster.add_node("worker");
    cluster.apply(&flag_policy("flags", "Flagged", json!({})));
    let server =
        cluster.kubectl(&["config", "view", "--output=jsonpath={.clusters[0].cluster.server}"], "").succeeded();
    machine.write("kubeconfig", kubeconfig(&server, "a-wrong-token"));
    let failing = Process::start(&mut controller_command(&machine.path("kubeconfig")));
    let processes = [cluster.agent("worker", &machine), cluster.controller(), failing];

    let pattern = Regex::new(r"\bnodepulse_[a-z_]+").unwrap();
    let names = |text: &str| pattern.find_iter(text).map(|name| name.as_str().to_owned()).collect::<BTreeSet<_>>();
    let read = |file| fs::read_to_string(repository("charts/nodepulse/files").join(file)).unwrap();
    let named = names(&["alerts.yaml", "dashboard.json"].map(read).concat());
    assert!(!named.is_empty());
    let unserved = || {
        let text: String = processes.iter().map(|process| process.get("/metrics").1).collect();
        let samples: Vec<_> = text.lines().filter(|line| !line.starts_with('#')).collect();
        &named - &names(&samples.join("\n"))
    };
    wait_eq(unserved, BTreeSet::new());
}
