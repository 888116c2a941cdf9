use std::fs;

use serde_json::{Value, json};

use crate::{HELMS, of_kind, only, render, template, tool};

/// Karpenter replaces a node on these.
const ACTED_ON: [&str; 5] =
    ["KernelReady", "StorageReady", "NetworkingReady", "ContainerRuntimeReady", "AcceleratedHardwareReady"];

fn example(name: &str) -> Vec<Value> {
    serde_saphyr::from_multiple(&fs::read_to_string(format!("examples/{name}.yaml")).unwrap()).unwrap()
}

/// The name and the whole row of each entry in the index.
fn index() -> Vec<(&'static str, &'static str)> {
    let rows = include_str!("../../examples/README.md").lines().take_while(|line| *line != "## Recipes");
    rows.filter_map(|row| Some((row.strip_prefix("| [")?.split_once(']')?.0, row))).collect()
}

#[test]
fn the_index_has_every_example_that_only_reports() {
    for path in fs::read_dir("examples").unwrap().map(|entry| entry.unwrap().path()) {
        let Some(name) = path.file_name().unwrap().to_str().unwrap().strip_suffix(".yaml") else { continue };
        let row = index().into_iter().find(|(listed, _)| *listed == name).map(|(_, row)| row);
        let only_reports = example(name).iter().all(|policy| policy["spec"]["actions"].is_null());
        assert_eq!(row.is_some(), only_reports, "{name} and the table in examples/README.md");
        let Some(row) = row else { continue };
        for policy in example(name) {
            for condition in policy["spec"]["conditions"].as_array().into_iter().flatten() {
                let type_ = condition["type"].as_str().unwrap();
                assert!(row.contains(&format!("`{type_}`")) && !ACTED_ON.contains(&type_), "{name}: {type_}");
                assert_eq!(type_.ends_with("Ready"), condition["trueWhen"] == "Passing", "{name}: {type_}");
            }
        }
    }
}

#[test]
fn each_example_ships_as_written_also_from_a_packaged_chart() {
    let specs = |policies: Vec<&Value>| -> Value {
        policies.iter().map(|one| (one["metadata"]["name"].as_str().unwrap(), one["spec"].clone())).collect()
    };
    let catalogue: Value = index().iter().map(|(name, _)| (*name, true)).collect();
    let values = json!({"catalogue": catalogue, "podNetwork": {"enabled": true}, "agent": {"watchPods": true, "readPodEvents": true, "privileged": true, "readKubeletMetrics": true}, "image": {"repository": "r"}});
    let written: Vec<_> = index().iter().flat_map(|(name, _)| example(name)).collect();
    let written = specs(written.iter().collect());
    assert_eq!(specs(of_kind(&render(&values), "NodeConditionPolicy").collect()), written);

    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path().to_str().unwrap();
    tool("helm4", &["package", crate::CHART, "--destination", folder], "").unwrap();
    let package = format!("{folder}/nodepulse-{}.tgz", env!("CARGO_PKG_VERSION"));
    let text = tool("helm4", &["template", &package, "--kube-version=1.30.0", "--values=-"], &values.to_string());
    let objects: Vec<Value> = serde_saphyr::from_multiple(&text.unwrap()).unwrap();
    assert_eq!(specs(of_kind(&objects, "NodeConditionPolicy").collect()), written);
}

#[test]
fn an_example_needs_just_the_values_that_the_index_names() {
    let (demanding, modest): (Vec<_>, Vec<_>) = index().into_iter().partition(|(_, row)| !row.ends_with("| |"));
    let modest: Value = modest.iter().map(|(name, _)| (*name, true)).collect();
    template("helm4", &json!({"catalogue": modest}), &[]).unwrap();
    assert!(!demanding.is_empty());
    for (name, row) in demanding {
        let needed = row.rsplit('|').nth(1).unwrap().split('`').skip(1).step_by(2);
        let (needed, values) =
            (needed.map(|it| format!("{it}=true")).collect::<Vec<_>>(), json!({"catalogue": {name: true}}));
        let refusal = template("helm4", &values, &[]).unwrap_err();
        assert!(needed.iter().all(|value| refusal.contains(&format!("set {value}"))), "{name}");
        template("helm4", &values, &[&format!("--set={}", needed.join(","))]).unwrap();
    }
}

#[test]
fn given_fields_replace_the_examples_own() {
    let selector = json!({"matchLabels": {"pool": "databases"}});
    let catalogue = json!({"clock": {"nodeSelector": selector, "startupGraceSeconds": 0}, "dns": false, "cni": null});
    let mut expected = example("clock")[0]["spec"].clone();
    (expected["nodeSelector"], expected["startupGraceSeconds"]) = (selector, json!(0));
    assert_eq!(only(&render(&json!({"catalogue": catalogue})), "NodeConditionPolicy")["spec"], expected);
}

#[test]
fn a_bad_choice_is_refused_with_the_remedy() {
    for (values, remedy) in [
        (
            json!({"catalogue": {"disks": true}}),
            "catalogue.disks: there is no such example; choose from clock, cloud-notices-aws",
        ),
        (json!({"catalogue": {"dns": "false"}}), "dns"),
        (json!({"catalogue": {"dns": true}, "policies": {"dns": {}}}), "policies.dns has the same name"),
    ] {
        for helm in HELMS {
            let error = template(helm, &values, &[]).unwrap_err();
            assert!(error.contains(remedy), "{helm} {values}: {error}");
        }
    }
}

#[test]
fn agents_may_read_pods_only_with_watch_pods() {
    let verbs = |values: Value| -> Vec<Value> {
        let objects = render(&values);
        let roles = objects.iter().filter(|role| role["metadata"]["labels"]["app.kubernetes.io/component"] == "agent");
        let rules = roles.flat_map(|role| role["rules"].as_array().into_iter().flatten());
        rules.filter(|rule| rule["resources"].to_string().contains("pods")).map(|rule| rule["verbs"].clone()).collect()
    };
    assert!(verbs(json!({})).is_empty());
    assert_eq!(verbs(json!({"agent": {"watchPods": true}})), [json!(["list", "watch"])]);
}
