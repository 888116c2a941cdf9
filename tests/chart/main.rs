//! What the chart renders, with Helm 3 and Helm 4. `tests/kubelet` installs it.

#![allow(clippy::unwrap_used, clippy::panic, reason = "a failed helper fails its test")]

mod catalogue;
mod copies;
mod hooks;
mod monitoring;
mod platforms;
mod repairs;
mod tuning;
mod workloads;

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use support::check::run;

const CHART: &str = "charts/nodepulse";
const HELMS: [&str; 2] = ["helm3", "helm4"];
/// Helm, Flux and Argo CD tell a chart the kinds that the cluster serves.
const ON_A_CLUSTER: &str = "--api-versions=batch/v1/Job";

/// The tool's standard output, or all that it printed if it failed.
fn tool(name: &str, arguments: &[&str], input: &str) -> Result<String, String> {
    let finished = run(Command::new(support::tools::tool(name)).args(arguments).env("KUBECONFIG", "/dev/null"), input);
    if finished.code == 0 { Ok(finished.stdout) } else { Err(finished.stdout + &finished.stderr) }
}

fn template(helm: &str, values: &Value, flags: &[&str]) -> Result<String, String> {
    let mut values = values.clone();
    if values["image"]["repository"].is_null() {
        values["image"]["repository"] = json!("registry.example.com/nodepulse");
    }
    let arguments = ["template", "nodepulse", CHART, "--namespace=ops", "--kube-version=1.30.0", "--values=-"];
    tool(helm, &[&arguments, flags].concat(), &values.to_string())
}

fn parse(documents: &str) -> Vec<Value> {
    let mut objects: Vec<Value> = serde_saphyr::from_multiple(documents).unwrap();
    objects.sort_by_key(Value::to_string);
    objects
}

/// The objects of an install, on which both Helms must agree.
fn render(values: &Value) -> Vec<Value> {
    let [three, four] = HELMS.map(|helm| parse(&template(helm, values, &[ON_A_CLUSTER]).unwrap()));
    assert_eq!(three, four);
    four
}

fn component(object: &Value) -> &str {
    object["metadata"]["labels"]["app.kubernetes.io/component"].as_str().unwrap_or_default()
}

/// The names of the YAML files in a folder, without their ending.
fn names_in(folder: &str) -> BTreeSet<String> {
    let files = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name());
    files.filter_map(|file| Some(file.to_str()?.strip_suffix(".yaml")?.to_owned())).collect()
}

/// Values that allow all that an example can need.
fn allowing_everything() -> Value {
    json!({
        "podNetwork": {"enabled": true},
        "agent": {
            "allowExec": true, "privileged": true, "watchPods": true, "readPodEvents": true, "readKubeletMetrics": true,
            "allowRepair": ["RestartUnit", "Exec", "Reboot"],
        },
        "controller": {"podNamespace": "steps", "allowEviction": true, "allowRemediation": true, "allowNodeDeletion": true},
    })
}

fn of_kind<'a>(objects: &'a [Value], kind: &'a str) -> impl Iterator<Item = &'a Value> {
    objects.iter().filter(move |object| object["kind"] == kind)
}

fn only<'a>(objects: &'a [Value], kind: &'a str) -> &'a Value {
    let found: Vec<_> = of_kind(objects, kind).collect();
    assert_eq!(found.len(), 1, "{kind}");
    found[0]
}

#[test]
fn passes_lint() {
    for helm in HELMS {
        let values = "--set=image.repository=r,hooks=Always,catalogue.dns=true,podMonitor.enabled=true,alerts.enabled=true,dashboard.enabled=true";
        tool(helm, &["lint", "--strict", "--kube-version=1.30.0", values, CHART], "").unwrap();
    }
}

#[test]
fn has_the_crates_version_and_crds() {
    let chart: Value = serde_saphyr::from_str(include_str!("../../charts/nodepulse/Chart.yaml")).unwrap();
    assert_eq!([&chart["version"], &chart["appVersion"]], [env!("CARGO_PKG_VERSION"); 2]);
    for helm in HELMS {
        let crds = tool(helm, &["show", "crds", CHART], "").unwrap();
        assert!(crds.contains(include_str!("../../crds/nodeconditionpolicies.yaml").trim()));
        assert!(crds.contains(include_str!("../../crds/noderepairs.yaml").trim()));
    }
}

#[test]
fn bad_values_are_refused_by_name() {
    for (values, named) in [
        (json!({"image": {"repository": ""}}), "set image.repository"),
        (json!({"image": {"digest": "latest"}}), "digest"),
        (json!({"agent": {"alowExec": true}}), "alowExec"),
        (json!({"agent": {"privileged": "false"}}), "privileged"),
        (json!({"agent": {"allowRepair": true}}), "allowRepair"),
        (json!({"agent": {"allowRepair": ["reboot"]}}), "allowRepair"),
        (json!({"agent": {"maxUnavailable": 0}}), "maxUnavailable"),
        (json!({"agent": {"stateDir": "/"}}), "stateDir"),
        (json!({"controller": {"port": 80}}), "port"),
        (json!({"log": {"format": "xml"}}), "format"),
        (json!({"policies": [{"name": "a"}]}), "policies"),
        (json!({"hooks": false}), "hooks"),
        (json!({"agent": {"seLinuxOptions": {"kind": "spc_t"}}}), "kind"),
        (json!({"replicaCount": 1}), "replicaCount"),
    ] {
        for helm in HELMS {
            let error = template(helm, &values, &[]).unwrap_err();
            assert!(error.contains(named), "{helm} {values}: {error}");
        }
    }
}

#[test]
fn kubernetes_before_1_30_is_refused() {
    for helm in HELMS {
        assert!(template(helm, &json!({}), &["--kube-version=1.29.9"]).unwrap_err().contains(">=1.30"));
        template(helm, &json!({}), &["--kube-version=1.30.3-eks-a737599"]).unwrap();
    }
}

#[test]
fn shipped_policies_stay_as_written() {
    let probe =
        json!({"name": "a", "exec": {"command": ["echo", "{{ .Release.Name }}", "$(NODE_NAME)", "no\n---\n1"]}});
    let spec = json!({"staleAfterSeconds": 604_800, "probes": [probe]});
    let objects = render(&json!({"policies": {"123": spec, "dropped": null}}));
    let policy = only(&objects, "NodeConditionPolicy");
    assert_eq!(policy["metadata"]["name"], "123");
    assert_eq!(policy["spec"], spec);
}
