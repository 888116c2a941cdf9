//! Installations that are kept as the usual Helm chart's values, bare or in a GitOps object.

use serde_json::{Value, json};

use super::{
    assert_noted, config_map, custom, first_probe, import, import_files, list, monitor, policies, refused, setting,
    types,
};
use support::process::Machine;
use support::{assert_contains, merged};

fn definitions() -> Value {
    json!({"settings": {"custom_monitor_definitions": {"a.json": setting("A"), "b.json": setting("B")}}})
}

fn running(name: &str) -> Value {
    json!({"settings": {"log_monitors": [format!("/custom-config/{name}.json")]}})
}

fn values() -> Value {
    merged(merged(definitions(), running("a")), json!({"nodeSelector": {"pool": "gpu"}}))
}

fn yaml(value: &Value) -> String {
    serde_saphyr::to_string(value).unwrap()
}

fn object(kind: &str, spec: Value) -> Value {
    Value::from_iter([("kind", json!(kind)), ("metadata", json!({"name": "it", "namespace": "ns"})), ("spec", spec)])
}

fn helm_release(spec: Value) -> Value {
    object("HelmRelease", merged(json!({"chart": {"spec": {"chart": "node-problem-detector"}}}), spec))
}

#[test]
fn every_way_of_keeping_the_values_gives_the_same_policy() {
    let argo = |helm| json!({"chart": "node-problem-detector", "helm": helm});
    let from = |reference| json!([merged(json!({"kind": "ConfigMap", "name": "npd"}), reference)]);
    let other = merged(values(), running("b"));
    let at_path = from(json!({"valuesKey": "m", "targetPath": r"settings.custom_monitor_definitions.a\.json"}));
    let parameter = json!([{"name": "settings.log_monitors", "value": "{/custom-config/a.json}"}]);
    for input in [
        values(),
        json!({"global": {}, "detector": values()}),
        helm_release(json!({"values": values()})),
        object("HelmRelease", json!({"chartRef": {"name": "mirror"}, "values": values()})),
        list([
            helm_release(json!({"valuesFrom": from(json!({})), "values": running("a")})),
            config_map(json!({"values.yaml": yaml(&other)})),
        ]),
        list([
            helm_release(
                json!({"valuesFrom": at_path, "values": merged(running("a"), json!({"nodeSelector": {"pool": "gpu"}}))}),
            ),
            config_map(json!({"m": setting("A")})),
        ]),
        object("Application", json!({"source": argo(json!({"values": yaml(&values())}))})),
        object(
            "Application",
            json!({"sources": [{"ref": "x"}, argo(json!({"valuesObject": other, "parameters": parameter}))]}),
        ),
        object("HelmChart", json!({"chart": "node-problem-detector", "valuesContent": yaml(&values())})),
    ] {
        let imported = import(yaml(&input));
        assert_eq!(types(&imported), "A", "{input}");
        assert_eq!(policies(&imported)[0]["metadata"]["name"], "npd-a");
        assert_eq!(policies(&imported)[0]["spec"]["nodeSelector"], json!({"matchLabels": {"pool": "gpu"}}));
        assert!(!imported.stderr.contains("left out"), "{imported:#?}");
    }
}

#[test]
fn the_charts_default_monitors_run_unless_the_values_replace_them() {
    for input in [helm_release(json!({})), json!({"metrics": {"enabled": true}}), definitions()] {
        let said = refused(import(input));
        for file in ["kernel", "docker", "readonly"] {
            assert_contains(&said, &format!("/config/{file}-monitor.json is not imported"));
        }
    }
    for replaced in [json!(null), json!([])] {
        let settings = json!({"log_monitors": replaced, "extraArgs": ["--system-log-monitors /custom-config/b.json"]});
        let imported = import(merged(definitions(), json!({"settings": settings})));
        assert_eq!(types(&imported), "B");
        assert!(!imported.stderr.contains("kernel-monitor"), "{imported:#?}");
    }
}

#[test]
fn another_charts_release_is_passed_over() {
    let other =
        object("HelmRelease", json!({"chart": {"spec": {"chart": "web"}}, "values": {"nodeSelector": {"a": "b"}}}));
    let imported = import(list([other, config_map(json!({"a.json": setting("A")}))]));
    assert_eq!(types(&imported), "A");
    assert_eq!(policies(&imported)[0]["spec"]["nodeSelector"], Value::Null);
}

#[test]
fn a_node_selector_that_was_mistyped_is_named() {
    let with = |selector: Value| super::import(merged(values(), json!({"nodeSelector": selector})));
    assert_noted(&with(json!({"pool": null, "zone": "east"})), "has no value for pool");
    let refused = with(json!("pool:\u{a0}gpu"));
    assert_eq!(refused.code, 2);
    assert_contains(refused.stderr, "put a plain space after each colon");
}

#[test]
fn named_files_are_merged_in_order_and_those_in_a_folder_are_not() {
    let machine = Machine::new();
    machine.write("a.yaml", yaml(&values()));
    machine.write("b.yaml", yaml(&running("b")));
    machine.write("pool.yaml", "nodeSelector: {pool: null, zone: east}");
    let imported = import_files(&machine, &["a.yaml", "b.yaml", "pool.yaml"]);
    assert_eq!(types(&imported), "B");
    assert_eq!(policies(&imported)[0]["spec"]["nodeSelector"], json!({"matchLabels": {"zone": "east"}}));
    assert_noted(&imported, "are merged in this order");
    assert_eq!(types(&import_files(&machine, &["b.yaml", "a.yaml"])), "A");
    let from_folder = import_files(&machine, &["."]);
    assert_eq!(types(&from_folder), "A");
    assert_contains(from_folder.stderr, "pool.yaml: is left out");
}

#[test]
fn values_that_a_release_refers_to_are_asked_for_and_may_be_given_as_a_file() {
    let machine = Machine::new();
    let spec =
        json!({"valuesFrom": [{"kind": "Secret", "name": "npd"}], "values": running("b"), "postRenderers": [{}]});
    machine.write("release.yaml", helm_release(spec).to_string());
    machine.write("values.yaml", yaml(&values()));
    assert_contains(refused(import_files(&machine, &["release.yaml"])), "the values in the Secret npd are left out");
    for args in [&["release.yaml", "values.yaml"][..], &["."]] {
        let imported = import_files(&machine, args);
        assert_eq!(types(&imported), "B");
        assert_noted(&imported, "its postRenderers are not applied");
    }
}

#[test]
fn the_values_mounts_and_environment_reach_the_monitors() {
    let with = |config: Value, more| {
        let settings = json!({"settings": {"custom_monitor_definitions": {"a.json": config.to_string()}}});
        merged(merged(settings, running("a")), more)
    };
    let log =
        monitor("filelog", json!({"logPath": "/l/a", "pluginConfig": {"message": "(.*)"}}), [json!({"pattern": "x"})]);
    let imported = import(with(log, json!({"logDir": {"host": "/data/log/", "pod": "/l"}})));
    assert_eq!(first_probe(&imported)["log"]["path"], "/data/log/a");
    let more = json!({
        "env": [{"name": "LIMIT", "value": "5"}],
        "extraVolumes": [{"name": "s", "configMap": {"name": "npd", "items": [{"key": "k", "path": "a.sh"}]}}],
        "extraVolumeMounts": [{"name": "s", "mountPath": "/s"}],
    });
    let script = "#!/bin/sh\nexit $LIMIT";
    let imported = import(list([with(custom(json!({"path": "./s/a.sh"})), more), config_map(json!({"k": script}))]));
    assert_eq!(first_probe(&imported)["exec"]["command"][2], script);
    assert_eq!(first_probe(&imported)["exec"]["env"], json!([{"name": "LIMIT", "value": "5"}]));
}

#[test]
fn values_of_the_wrong_shape_are_refused() {
    let cut = json!({"log_monitors": ["/custom-config/a.json"], "custom_monitor_definitions": {"a.json": "{\n\"plugin\" 1}"}});
    for (settings, cause) in [
        (json!({"log_monitors": "/a.json"}), "settings.log_monitors: must be a list"),
        (json!({"custom_plugin_monitors": [{}]}), "settings.custom_plugin_monitors: must be a list of strings"),
        (json!({"custom_monitor_definitions": []}), "settings.custom_monitor_definitions: must be a map"),
        (cut, "standard input/a.json:2: is not valid JSON"),
    ] {
        assert_contains(refused(import(json!({"settings": settings}))), cause);
    }
}

#[test]
fn an_unusual_chart_is_not_taken_for_the_usual_one() {
    let image = json!({"repository": "example.com/node-problem-detector"});
    let general = json!({"controllers": {"main": {"image": image, "args": ["--config.system-log-monitor=/a.json"]}}});
    for (input, advice) in [
        (general.clone(), "import the output of helm template"),
        (helm_release(json!({"values": general})), "give the DaemonSet and the ConfigMaps that come of it"),
        (merged(running("a"), json!({"extraMonitors": {"a.json": setting("A")}})), "the monitor under extraMonitors"),
    ] {
        let said = refused(import(input));
        assert_contains(&said, advice);
        assert!(!said.contains("kernel-monitor"), "{said}");
    }
}

#[test]
fn each_alias_of_a_parent_chart_is_an_installation_with_its_own_overlays() {
    let machine = Machine::new();
    let [a, b] = ["a", "b"].map(|name| merged(definitions(), running(name)));
    machine.write("parent.yaml", yaml(&json!({"first": a, "second": b})));
    machine.write("prod.yaml", "second: {nodeSelector: {pool: gpu}}");
    machine.write("all.yaml", "{nodeSelector: {os: linux}, global: {a: b}}");
    machine.write("other.yaml", "third: {nodeSelector: {pool: cpu}}");
    let imported = import_files(&machine, &["parent.yaml", "prod.yaml", "all.yaml", "other.yaml"]);
    let labels: Vec<_> =
        policies(&imported).iter().map(|it| it["spec"]["nodeSelector"]["matchLabels"].clone()).collect();
    assert_eq!(types(&imported), "A B");
    assert_eq!(labels, [json!({"os": "linux"}), json!({"os": "linux", "pool": "gpu"})]);
    assert_noted(&imported, "is left out, since it is neither a monitor nor known as values");
    assert_noted(&import(helm_release(json!({"values": {"first": a, "second": b}}))), "not second");
}

#[test]
fn a_release_and_a_patch_of_it_are_named_as_versions_of_one() {
    let [whole, patch] =
        [values(), json!({"nodeSelector": {"pool": "cpu"}})].map(|it| helm_release(json!({"values": it})));
    assert_noted(&import(list([whole, patch])), "several versions of it");
}
