//! What the chart relies on in the binary.

use std::collections::BTreeSet;
use std::fs;

use regex::Regex;
use serde_json::{Value, json};

use crate::actions::{acting, tainting};
use support::check::nodepulse;
use support::cluster::{Cluster, controller_command};
use support::control_plane::kubeconfig;
use support::process::Process;
use support::repairs::{booted_machine, exec_step, repairing_agent, repairing_policy};
use support::{repository, wait_eq, wait_for};

const CRD: &str = "crd/nodeconditionpolicies.nodepulse.io";
const REPAIR_CRD: &str = "crd/noderepairs.nodepulse.io";

#[test]
fn crd_apply_creates_or_updates_the_crds_and_leaves_other_field_managers_no_conflict() {
    let cluster = Cluster::disposable();
    let spec =
        || [CRD, REPAIR_CRD].map(|crd| cluster.kubectl(&["get", crd, "--output=json"], "").json()["spec"].take());
    let apply = || crate::nodepulse(&cluster, &["crd", "--apply"]);
    let current = spec();

    let older = json!([{"op": "remove", "path": "/spec/versions/0/additionalPrinterColumns"}]).to_string();
    cluster.kubectl(&["patch", CRD, REPAIR_CRD, "--type=json", "--patch", &older], "").succeeded();
    apply().succeeded();
    assert_eq!(spec(), current);

    cluster.kubectl(&["delete", CRD, REPAIR_CRD], "").succeeded();
    apply().succeeded();
    assert_eq!(spec(), current);

    let printed: Vec<Value> = serde_saphyr::from_multiple(&nodepulse(&["crd"], "").succeeded()).unwrap();
    assert!(printed.iter().map(|crd| &crd["spec"]).eq(&current), "the API server changes the CRDs as it stores them");
    for manager in ["--field-manager=helm", "--field-manager=kustomize-controller"] {
        cluster.kubectl(&["apply", "--server-side", manager, "--filename=charts/nodepulse/crds"], "").succeeded();
    }
}

#[test]
fn alerts_dashboard_and_runbook_name_only_metrics_that_are_served() {
    let cluster = Cluster::new();
    let machine = booted_machine(&cluster, "worker", json!({}));
    machine.write("C", "");
    // A repair that fails, and an action that a full budget holds back.
    let fails = [exec_step(&machine, "fails", "false")];
    let mut policy = repairing_policy(&fails, json!({"repair": {"finally": fails}}), json!({}));
    policy["spec"]["actions"][0]["repair"]["steps"][0]["timeoutSeconds"] = 2.into();
    cluster.apply(&policy);
    let mut held = acting(&[tainting(json!({}))], json!({"budget": {"maxDisrupted": 0}}));
    held["metadata"]["name"] = "held".into();
    cluster.apply(&held);
    // A planned repair that is postponed, since this agent may not reboot.
    let other = booted_machine(&cluster, "other", json!({"metadata": {"labels": {"pool": "b"}}}));
    other.write("N", "");
    let when = json!({"anyOf": [{"type": "N", "status": "True"}]});
    let action = json!({"name": "patch", "when": when, "repair": {"steps": [{"drain": {}}, {"reboot": {}}]}});
    let notice = json!([{"type": "N", "trueWhen": "Failing", "probes": ["flag"], "severity": "Notice"}]);
    let spec = json!({"nodeSelector": {"matchLabels": {"pool": "b"}}, "conditions": notice, "actions": [action]});
    cluster.apply(&support::flag_policy("planned", "N", spec));
    let _other_agent = cluster.agent("other", &other);
    cluster.apply(&support::flag_policy("quiet", "Quiet", json!({})));
    crate::status::ask(&cluster, "silence worker quiet --for 1h").succeeded();
    cluster.add_node_with("taken", json!({"metadata": {"labels": {"pool": "c"}}}));
    crate::status::ask(&cluster, "hold taken --reason repair --wait=false").succeeded();
    // A dead node that someone else has cordoned.
    cluster.add_node_with("dead", json!({"metadata": {"labels": {"pool": "d"}}, "spec": {"unschedulable": true}}));
    cluster.set_condition("dead", "Ready", "Unknown");
    let when = json!({"anyOf": [{"type": "Ready", "status": "Unknown"}]});
    let action = json!({"name": "replace", "when": when, "repair": {"steps": [{"drain": {}}, {"deleteNode": {}}]}});
    let spec = json!({"nodeSelector": {"matchLabels": {"pool": "d"}}, "actions": [action]});
    cluster.apply(&support::policy("dead", spec));
    let server =
        cluster.kubectl(&["config", "view", "--output=jsonpath={.clusters[0].cluster.server}"], "").succeeded();
    machine.write("kubeconfig", kubeconfig(&server, "a-wrong-token"));
    let failing = Process::start(&mut controller_command(&machine.path("kubeconfig")));
    let processes = [repairing_agent(&cluster, "worker", &machine, "Exec"), crate::actions::start(&cluster), failing];

    let pattern = Regex::new(r"\bnodepulse_[a-z_]+").unwrap();
    let names = |text: &str| pattern.find_iter(text).map(|name| name.as_str().to_owned()).collect::<BTreeSet<_>>();
    let read = |file| fs::read_to_string(repository("charts/nodepulse/files").join(file)).unwrap();
    let runbook = fs::read_to_string(repository("docs/runbook.md")).unwrap();
    let mut named = names(&(["alerts.yaml", "dashboard.json"].map(read).concat() + &runbook));
    // These need a Pod network. The test beside the probe kind `peers` compares them with the dashboard.
    named.retain(|name| !name.starts_with("nodepulse_peer_"));
    assert!(!named.is_empty());
    let unserved = || {
        let text: String = processes.iter().map(|process| process.get("/metrics").1).collect();
        let samples: Vec<_> = text.lines().filter(|line| !line.starts_with('#')).collect();
        &named - &names(&samples.join("\n"))
    };
    wait_eq(unserved, BTreeSet::new());

    // The alerts also select by the values of labels.
    for (name, label) in [("active_repairs", "phase=\"Failed\""), ("withheld_nodes", "reason=\"MaxDisrupted\"")] {
        let is_selected = |line: &str| line.starts_with(&format!("nodepulse_{name}{{")) && line.contains(label);
        wait_for(|| processes[1].get("/metrics").1, |text| text.lines().any(is_selected));
    }
}
