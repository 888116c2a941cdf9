//! `import npd`. The imported policies are run through `check`, so the tests see what they do and not how they read.

mod charts;
mod daemon_sets;
mod monitors;
mod scripts;

use serde_json::{Value, json};

use support::check::{Finished, nodepulse};
use support::process::Machine;
use support::{assert_contains, items, merged};

fn import(input: impl std::fmt::Display) -> Finished {
    nodepulse(&["import", "npd", "-"], format!("{input}"))
}

fn policies(finished: &Finished) -> Vec<Value> {
    assert_eq!(finished.code, 0, "{finished:#?}");
    serde_saphyr::from_str_multiple(&finished.stdout).unwrap()
}

/// "Type=Status/Reason" for each condition.
fn conditions(report: &Value) -> Vec<String> {
    let all = items(&report["policies"]).iter().flat_map(|policy| items(&policy["conditions"]));
    all.map(|one| format!("{}={}/{}", one["type"], one["status"], one["reason"]).replace('"', "")).collect()
}

fn run(imported: &Finished) -> Value {
    nodepulse(&["check", "-f", "-", "--allow-exec", "-o", "json"], &imported.stdout).json()
}

#[track_caller]
fn assert_noted(finished: &Finished, part: &str) {
    assert_contains(&finished.stderr, part);
    assert!(finished.stdout.lines().any(|line| line.starts_with('#') && line.contains(part)), "{finished:#?}");
}

fn monitor(plugin: &str, fields: Value, rules: impl IntoIterator<Item = Value>) -> Value {
    let permanent = json!({"type": "permanent", "condition": "Broken", "reason": "ItBroke"});
    let rules: Vec<_> = rules.into_iter().map(|rule| merged(permanent.clone(), rule)).collect();
    let conditions = json!([{"type": "Broken", "reason": "AllWell", "message": "all is well"}]);
    merged(json!({"plugin": plugin, "source": "test", "conditions": conditions, "rules": rules}), fields)
}

fn custom(rule: Value) -> Value {
    monitor("custom", json!({"pluginConfig": {"timeout": "1m"}}), [rule])
}

fn config_map(data: Value) -> Value {
    merged(
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "npd"}}),
        Value::from_iter([("data", data)]),
    )
}

/// The text of a kernel monitor that sets the condition `type_`.
fn setting(type_: &str) -> String {
    monitor("kmsg", json!({}), [json!({"pattern": "x"})]).to_string().replace("Broken", type_)
}

/// A DaemonSet that mounts the ConfigMap `npd` at /c. `container` and `spec` are laid over its own fields.
fn daemon_set(container: Value, spec: Value) -> Value {
    let mounts = json!([{"name": "c", "mountPath": "/c/"}]);
    let container = merged(json!({"name": "main", "image": "example.com/any", "volumeMounts": mounts}), container);
    let (volumes, tolerations) =
        (json!([{"name": "c", "configMap": {"name": "npd"}}]), json!([{"operator": "Exists"}]));
    let spec = merged(json!({"containers": [container], "volumes": volumes, "tolerations": tolerations}), spec);
    json!({"kind": "DaemonSet", "metadata": {"name": "ds", "namespace": "ns"}, "spec": {"template": {"spec": spec}}})
}

fn list(objects: impl IntoIterator<Item = Value>) -> Value {
    json!({"kind": "List", "items": Value::from_iter(objects)})
}

/// Runs the import on paths in `machine`. Flags are passed as they are.
fn import_files(machine: &Machine, args: &[&str]) -> Finished {
    let place =
        |arg: &&str| if arg.starts_with('-') { (*arg).to_owned() } else { machine.path(arg).display().to_string() };
    let args: Vec<_> = args.iter().map(place).collect();
    nodepulse(&["import", "npd"].into_iter().chain(args.iter().map(String::as_str)).collect::<Vec<_>>(), "")
}

/// The condition types of all policies, joined by spaces.
fn types(finished: &Finished) -> String {
    let policies = policies(finished);
    let all = policies.iter().flat_map(|policy| items(&policy["spec"]["conditions"]));
    all.map(|condition| condition["type"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
}

fn first_probe(finished: &Finished) -> Value {
    policies(finished)[0]["spec"]["probes"][0].take()
}

/// Checks that the import gave up and printed no policy, and returns what it said.
#[track_caller]
fn refused(finished: Finished) -> String {
    assert_eq!(finished.stdout, "");
    finished.failed(2)
}
