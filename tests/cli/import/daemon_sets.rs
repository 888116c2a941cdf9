//! Following a DaemonSet: which monitors it runs, where their files are, and on which nodes.

use serde_json::{Value, json};

use super::{
    assert_noted, config_map, daemon_set, first_probe, import, import_files, list, monitor, policies, refused, setting,
    types,
};
use support::check::{Finished, nodepulse};
use support::process::Machine;
use support::{assert_contains, merged, repository};

fn three_monitors() -> Value {
    config_map(json!({"a.json": setting("A"), "b.json": setting("B"), "c.json": setting("C")}))
}

fn running(paths: &str) -> Value {
    json!({"args": [format!("--config.system-log-monitor={paths}")]})
}

fn with_spec(spec: Value) -> Finished {
    import(list([daemon_set(running("/c/a.json"), spec), three_monitors()]))
}

fn requiring(terms: impl IntoIterator<Item = Value>) -> Value {
    let required = json!({"nodeSelectorTerms": Value::from_iter(terms)});
    json!({"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}})
}

fn label(key: &str, operator: &str, values: &[&str]) -> Value {
    json!({"key": key, "operator": operator, "values": values})
}

fn term(labels: &[Value]) -> Value {
    json!({"matchExpressions": labels})
}

fn selectors(finished: &Finished) -> Value {
    policies(finished).iter().map(|policy| policy["spec"]["nodeSelector"].clone()).collect()
}

#[test]
fn only_the_monitors_that_the_flags_name_are_imported() {
    let shell = |script: &str| json!({"command": ["/bin/sh", "-c", script]});
    let start = "#!/bin/bash\n# --config.system-log-monitor=/c/c.json\ncat <<END\nit's time\nEND\nDIR=/c\n\
                 FLAGS=\"--v=2 --config.system-log-monitor=$DIR/a.json\"\nFLAGS+=\",${OTHER:-/c/b.json}\"\n\
                 exec /node-problem-detector \\\n  $FLAGS \"$@\"\n";
    let from_map = json!({"name": "LIST", "valueFrom": {"configMapKeyRef": {"name": "npd", "key": "LIST"}}});
    for container in [
        running("/c/a.json,/c/b.json,/c//a.json"),
        json!({"command": ["/npd", "--config.system-log-monitor", "/c/a.json"], "args": ["--config.custom-plugin-monitor=/c/b.json"]}),
        json!({"args": ["--system-log-monitors=/c/a.json", "-kernel-monitor=/c/b.json"]}),
        merged(running("a.json,./../c/b.json"), json!({"workingDir": "/c"})),
        merged(running("$(LIST)"), json!({"env": [from_map]})),
        merged(
            running("$(TWO)"),
            json!({"env": [{"name": "ONE", "value": "/c/a.json"}, {"name": "TWO", "value": "$(ONE),/c/b.json"}]}),
        ),
        merged(
            shell("exec /npd --config.system-log-monitor=$MY_LIST"),
            json!({"envFrom": [{"prefix": "MY_", "configMapRef": {"name": "npd"}}]}),
        ),
        shell("exec /node-problem-detector --config.system-log-monitor='/c/a.json,/c/b.json'>>/log 2>&1"),
        shell(
            "ARGS=(--config.system-log-monitor=/c/a.json --config.system-log-monitor=/c/b.json); /npd \"${ARGS[@]}\"",
        ),
        json!({"command": ["tini", "--", "bash", "-ec"], "args": ["sleep 1 && sh -c \"/npd --system-log-monitors /c/a.json,\\\n/c/b.json;\""]}),
        json!({"command": ["/c/start"]}),
        shell("umask 077; bash /c/start"),
    ] {
        let map = merged(three_monitors(), json!({"data": {"start": start, "LIST": "/c/a.json,/c/b.json"}}));
        let imported = import(list([daemon_set(container.clone(), json!({})), map]));
        assert_eq!(types(&imported), "A B", "{container}");
        assert_noted(&imported, "is unused");
        assert_contains(&imported.stderr, "configmap/npd/c.json: is unused");
    }
}

#[test]
fn all_monitors_adds_the_unused_ones_for_every_node() {
    let input = list([daemon_set(running("/c/b.json"), json!({"nodeSelector": {"a": "b"}})), three_monitors()]);
    let imported = nodepulse(&["import", "npd", "--all-monitors", "-"], input.to_string());
    assert_eq!(types(&imported), "B A C");
    assert_eq!(selectors(&imported), json!([{"matchLabels": {"a": "b"}}, null, null]));
}

#[test]
fn flags_that_cannot_be_told_give_every_mounted_monitor_and_a_note() {
    let doubling: String = (0..60).map(|_| "A=$A$A; ").collect();
    for (command, note) in [
        (json!(["/start-in-the-image"]), "its command names no monitors"),
        (json!(["/c/loop"]), "its command names no monitors"),
        (json!(["sh", "-c", "/npd --config.system-log-monitor=/c/a.json,$(ls /c/*.json)"]), "its command has $(ls"),
        (json!(["sh", "-c", "/node-problem-detector --config.system-log-monitor=/c/a.json $MORE"]), "has $MORE"),
        (json!(["sh", "-c", format!("A=x; {doubling} /npd --config.system-log-monitor=$A")]), "its command has"),
    ] {
        let map = merged(three_monitors(), json!({"data": {"loop": "#!/bin/sh\n/c/loop; /c/loop /c/loop"}}));
        let elsewhere = merged(config_map(json!({"d.json": setting("D")})), json!({"metadata": {"name": "other"}}));
        let set = daemon_set(json!({"command": command}), json!({"nodeSelector": {"a": "b"}}));
        let imported = import(list([set, map, elsewhere]));
        assert_eq!(types(&imported), "A B C", "{note}");
        assert_eq!(selectors(&imported)[2], json!({"matchLabels": {"a": "b"}}));
        assert_noted(&imported, note);
    }
}

#[test]
fn what_a_command_leaves_in_doubt_is_named() {
    for (script, note) in [
        ("if [ -e /a ]; then /npd --config.system-log-monitor=/c/a.json; fi", "has branches"),
        ("/npd --config.system-log-monitor=/c/a.json --enable-k8s-exporter=false", "keep it from setting conditions"),
        ("/npd --config.system-log-monitor=/c/a.json --config.system-stats-monitor=/s.json", "/s.json: a system-stats"),
    ] {
        let imported =
            import(list([daemon_set(json!({"command": ["sh", "-c", script]}), json!({})), three_monitors()]));
        assert_eq!(types(&imported), "A");
        assert_noted(&imported, note);
    }
}

#[test]
fn a_path_is_followed_through_the_mounts() {
    let items = json!({"name": "npd", "items": [{"key": "b.json", "path": "deep/a.json"}]});
    for (path, mounts, volume) in [
        ("/c/deep/a.json", json!([{"name": "c", "mountPath": "/c"}]), json!({"configMap": items})),
        (
            "/c/deep/a.json",
            json!([{"name": "c", "mountPath": "/c"}]),
            json!({"projected": {"sources": [{"secret": {}}, {"configMap": items}]}}),
        ),
        (
            "/c/a.json",
            json!([{"name": "c", "mountPath": "/c"}, {"name": "c", "mountPath": "/c/a.json", "subPath": "b.json"}]),
            json!({"configMap": {"name": "npd"}}),
        ),
        ("/c/b.json", json!([{"name": "c", "mountPath": "/c"}]), json!({"emptyDir": {}})),
    ] {
        let spec = json!({"volumes": [merged(json!({"name": "c"}), volume)]});
        let set = daemon_set(merged(running(path), json!({"volumeMounts": mounts})), spec);
        assert_eq!(types(&import(list([set, three_monitors()]))), "B", "{path}");
    }
}

#[test]
fn the_rest_of_a_cluster_is_passed_over() {
    let named = |name: &str, namespace: &str, data| {
        merged(config_map(data), json!({"metadata": {"name": name, "namespace": namespace}}))
    };
    let proxy =
        daemon_set(json!({"args": ["--config=/c/a.json"], "volumeMounts": []}), json!({"nodeSelector": {"a": true}}));
    let mut set = daemon_set(running("/c/a.json"), json!({}));
    let sidecar = json!({"name": "npd-exporter", "image": "example.com/exporter"});
    set["spec"]["template"]["spec"]["containers"].as_array_mut().unwrap().insert(0, sidecar);
    let imported = import(list([
        proxy,
        set.clone(),
        set,
        named(
            "cni",
            "ns",
            json!({"net.json": "{\"mtu\": <MTU>,,", "install.sh": "#!/bin/sh\n", "Corefile": ".:53 {}"}),
        ),
        named("npd", "ns", json!({"a.json": setting("A"), "spare.json": "{\"plugin\": \"rules\",,"})),
        named("npd", "elsewhere", json!({"a.json": setting("Z")})),
    ]));
    assert_eq!(policies(&imported)[0]["spec"]["conditions"][0]["probes"], json!(["it-broke"]));
    assert_eq!(types(&imported), "A");
    let subjects: Vec<_> = imported.stderr.lines().map(|line| line.split(": ").nth(1).unwrap()).collect();
    assert_eq!(
        subjects,
        ["configmap/npd/spare.json", "configmap/npd#3/a.json", "These policies need the chart values"]
    );
}

#[test]
fn a_monitor_that_the_input_lacks_is_named_with_the_way_to_get_it() {
    let volume = |source| json!({"volumes": [merged(json!({"name": "c"}), source)]});
    for (path, spec, note) in [
        ("/config/kernel-monitor.json", json!({}), "--set catalogue.kernel-faults=true"),
        ("/config/docker-monitor.json", json!({}), "Only nodes that run Docker"),
        ("/cc/a.json", json!({}), "kubectl -n ns exec daemonset/ds -c main -- cat /cc/a.json > a.json"),
        ("/my files/z.json", json!({}), "cat '/my files/z.json' > z.json"),
        ("/c/z.json", json!({}), "is not among the files that are mounted there"),
        ("/c/z.json", volume(json!({"configMap": {"name": "gone"}})), "kubectl -n ns get configmap gone -o yaml"),
        ("/c/z.json", volume(json!({"hostPath": {"path": "/etc/npd"}})), "comes from /etc/npd/z.json on the node"),
        ("/c/z.json", volume(json!({"secret": {}})), "comes from the volume c"),
    ] {
        assert_contains(refused(import(list([daemon_set(running(path), spec), three_monitors()]))), note);
    }
}

#[test]
fn the_table_of_stand_ins_in_the_manual_is_true_and_names_real_entries() {
    let manual = std::fs::read_to_string(repository("docs/migrating.md")).unwrap();
    let table = manual.split_once("`/config` | catalogue |\n|---|---|\n").unwrap().1.split("\n\n").next().unwrap();
    for row in table.lines() {
        let (files, entries): (Vec<_>, Vec<_>) = row.split('`').skip(1).step_by(2).partition(|it| it.contains('.'));
        assert!(entries.iter().all(|entry| repository(&format!("examples/{entry}.yaml")).exists()), "{row}");
        let flags: Vec<_> = entries.iter().map(|entry| format!("--set catalogue.{entry}=true")).collect();
        for file in files {
            let said = refused(import(daemon_set(running(&format!("/config/{file}")), json!({}))));
            assert_contains(said, &format!(": {}.", flags.join(" ")));
        }
    }
}

#[test]
fn the_stock_image_runs_its_own_monitors_unless_there_is_a_command() {
    let stock = merged(running("/c/a.json"), json!({"image": "registry.k8s.io/node-problem-detector:v1.35.1"}));
    for (command, runs_them) in [(json!(null), true), (json!(["/node-problem-detector"]), false)] {
        let set = daemon_set(merged(stock.clone(), json!({"command": command})), json!({}));
        let imported = import(list([set, three_monitors()]));
        assert_eq!(types(&imported), "A");
        assert_eq!(imported.stderr.contains("/config/readonly-monitor.json is not imported"), runs_them);
    }
}

#[test]
fn a_file_beside_the_manifest_stands_for_one_that_the_pod_gets_from_elsewhere() {
    let machine = Machine::new();
    let set = daemon_set(running("/config/a.json,/c/b.json,/x/twice.json"), json!({"nodeSelector": {"a": "b"}}));
    machine.write("deploy/set.yaml", set.to_string());
    machine.write("deploy/kustomization.yaml", "resources: [set.yaml]\npatches: [{path: patch.yaml}]");
    machine.write("deploy/patch.yaml", "kind: DaemonSet\nspec: {template: {spec: {containers: [{name: npd}]}}}");
    machine.write("ci/matrix.json", "[1, 2]");
    for (file, type_) in [("config/a", "A"), ("old/a", "Old"), ("b", "B"), ("one/twice", "One"), ("two/twice", "Two")] {
        machine.write(&format!("{file}.json"), setting(type_));
    }
    let imported = import_files(&machine, &["-R", "."]);
    assert_eq!(types(&imported), "A B");
    assert_eq!(selectors(&imported), json!([{"matchLabels": {"a": "b"}}, {"matchLabels": {"a": "b"}}]));
    assert_noted(&imported, "/x/twice.json is not imported: it could be any of several files");
    assert_noted(&imported, "its patches are not applied");
    assert_contains(&imported.stderr, "old/a.json: is unused");
    assert_contains(refused(import_files(&machine, &["b.json", "ci/matrix.json"])), "holds a bare list");
    machine.write("cut.json", &setting("Cut")[..60]);
    assert_contains(refused(import_files(&machine, &["-R", "."])), "cut.json:1: is not valid JSON");
}

#[test]
fn a_log_is_read_where_the_node_has_it() {
    let file = |path| json!({"logPath": path, "pluginConfig": {"message": "(.*)"}});
    let journal = |path| json!({"logPath": path, "pluginConfig": {"source": "a"}});
    for (plugin, fields, expected, is_noted) in [
        ("filelog", file("/log/app/a.log"), json!("/var/log/app/a.log"), false),
        ("filelog", file("/logs/a.log"), json!("/logs/a.log"), true),
        ("journald", journal("/log/journal"), json!(null), false),
        ("journald", journal("/log/other"), json!("/var/log/other"), false),
    ] {
        let mounts = json!({"volumeMounts": [{"name": "c", "mountPath": "/c"}, {"name": "l", "mountPath": "/log"}]});
        let volumes =
            json!([{"name": "c", "configMap": {"name": "npd"}}, {"name": "l", "hostPath": {"path": "/var/log/"}}]);
        let set = daemon_set(merged(running("/c/a.json"), mounts), json!({"volumes": volumes}));
        let config = monitor(plugin, fields, [json!({"pattern": "x"})]).to_string();
        let imported = import(list([set, config_map(json!({"a.json": config}))]));
        assert_eq!(first_probe(&imported)["log"]["path"], expected);
        assert_eq!(imported.stderr.contains("is now read on the node"), is_noted);
    }
}

#[test]
fn the_policies_select_the_nodes_that_it_ran_on() {
    let (gpu, arm) = (label("pool", "In", &["gpu"]), label("arch", "In", &["arm"]));
    let only = |label: &Value| term(std::slice::from_ref(label));
    let preferred = json!({"affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{}]}}});
    for (spec, expected, note) in [
        (preferred, json!([null]), None),
        (
            merged(requiring([only(&gpu), json!({})]), json!({"nodeSelector": {"on": "true"}})),
            json!([{"matchLabels": {"on": "true"}, "matchExpressions": [gpu]}]),
            None,
        ),
        (
            requiring([only(&gpu), only(&label("pool", "In", &["tpu"]))]),
            json!([only(&label("pool", "In", &["gpu", "tpu"]))]),
            None,
        ),
        (
            requiring([only(&gpu), only(&arm)]),
            json!([only(&gpu), term(&[arm.clone(), label("pool", "NotIn", &["gpu"])])]),
            Some("has alternatives"),
        ),
        (
            requiring([only(&label("cpus", "Gt", &["4"]))]),
            json!([only(&json!({"key": "cpus", "operator": "Exists"}))]),
            Some("has no Gt"),
        ),
        (
            requiring([json!({"matchFields": [label("metadata.name", "NotIn", &["w1"])]})]),
            json!([only(&label("kubernetes.io/hostname", "NotIn", &["w1"]))]),
            Some("matches nodes by name"),
        ),
        (json!({"tolerations": [{"key": "a", "operator": "Exists"}]}), json!([null]), Some("does not tolerate")),
    ] {
        let imported = with_spec(spec);
        assert_eq!(selectors(&imported), expected);
        assert_eq!(imported.stderr.matches("daemonset/ds: ").count(), usize::from(note.is_some()), "{imported:#?}");
        note.inspect(|note| assert_noted(&imported, note));
    }
}

#[test]
fn a_placement_that_cannot_be_carried_is_refused() {
    let pair = |index: usize| term(&["a", "b"].map(|key| label(&format!("{key}{index}"), "Exists", &[])));
    for (spec, cause) in [
        (json!({"nodeSelector": {"on": true}}), "daemonset/ds: nodeSelector: true must be a string: put it in quotes"),
        (json!({"nodeSelector": ["a"]}), "nodeSelector: must be a map"),
        (requiring([json!({})]), "matches no node"),
        (requiring([term(&[label("a", "Is", &[])])]), "operator: must be one of"),
        (requiring((0..200).map(pair)), "more than 16 policies"),
        (json!({"nodeSelector": {"kubernetes.io/os": "windows"}}), "runs on Windows"),
    ] {
        assert_contains(refused(with_spec(spec)), cause);
    }
}

#[test]
fn two_daemon_sets_keep_their_own_rules_for_one_type() {
    for (second, may_contend) in [(json!({"pool": "b"}), false), (json!({"zone": "b"}), true)] {
        let set = |path, labels| daemon_set(running(path), json!({"nodeSelector": labels}));
        let map = config_map(json!({"a.json": setting("A"), "b.json": setting("A")}));
        let imported = import(list([set("/c/a.json", json!({"pool": "a"})), set("/c/b.json", second.clone()), map]));
        assert_eq!(types(&imported), "A A");
        assert_eq!(selectors(&imported), json!([{"matchLabels": {"pool": "a"}}, {"matchLabels": second}]));
        assert_eq!(imported.stderr.contains("only one of them sets it"), may_contend);
        assert_noted(&imported, "the input has several versions of it");
    }
}

#[test]
fn input_past_a_limit_is_refused() {
    let paths: Vec<_> = (0..257).map(|index| format!("/c/{index}.json")).collect();
    assert_contains(refused(import(daemon_set(running(&paths.join(",")), json!({})))), "more than 256 monitors");
    let many = list(vec![daemon_set(running("/c/a.json"), json!({})); 65]);
    assert_contains(refused(import(many)), "after 64 other installations");
}

#[test]
fn a_start_script_that_moves_copies_or_quotes_loses_no_monitor_and_adds_none_unsaid() {
    let start = "exec /node-problem-detector --config.system-log-monitor";
    for (script, expected, note) in [
        (format!("cd /c && {start}=a.json,/c/b.json"), "A B", "is unused"),
        (format!("echo 'run npd --config.system-log-monitor=/c/b.json'; {start}=/c/a.json"), "A", "is unused"),
        (format!("cp /c/a.json /tmp/a.json; {start}=/tmp/a.json"), "A B C", "remove those that do not run"),
        (format!("if a; then M=/c/a.json; else M=/c/b.json; fi; {start}=$M"), "B A C", "its command has $M"),
    ] {
        let imported =
            import(list([daemon_set(json!({"command": ["sh", "-c", script]}), json!({})), three_monitors()]));
        assert_eq!(types(&imported), expected, "{script}");
        assert_noted(&imported, note);
    }
}

#[test]
fn a_plugin_gets_what_the_start_script_exports_and_a_pinned_pod_keeps_its_node() {
    let script = "export LIMIT=5; cd /; ZONE=a exec npd --config.custom-plugin-monitor=/c/m.json";
    let monitor = super::custom(json!({"path": "/c/s.sh"})).to_string().replace(r#""Broken""#, r#""NTP Problem""#);
    let files = config_map(json!({"m.json": monitor, "s.sh": "#!/bin/sh\nK=kubectl\ntest 1 -lt $LIMIT $ZONE"}));
    let imported =
        import(list([daemon_set(json!({"command": ["sh", "-c", script]}), json!({"nodeName": "n"})), files]));
    assert_eq!(super::first_probe(&imported)["exec"]["env"], json!([{"name": "LIMIT", "value": "5"}]));
    assert_eq!(selectors(&imported), json!([{"matchLabels": {"kubernetes.io/hostname": "n"}}]));
    assert_eq!(types(&imported), "NTPProblem");
    for note in ["uses ZONE", "the Pod's service account", "a type is one word"] {
        assert_noted(&imported, note);
    }
}
