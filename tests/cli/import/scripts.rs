//! Where a rule's script is found, and what it is said to expect of its old Pod.

use serde_json::{Value, json};

use super::{assert_noted, conditions, config_map, custom, daemon_set, first_probe, import, import_files, list, run};
use support::check::Finished;
use support::process::Machine;
use support::{assert_contains, merged};

/// Imports one rule and the script `/c/a.sh`, in a Pod with a few mounts and with `env`.
fn in_pod(rule: Value, script: &str, env: Value) -> Finished {
    let from_node = [("/node", "/"), ("/k", "/var/lib/kubelet"), ("/var/log", "/var/log/"), ("/var/run/a", "/run/a")];
    let others = [
        ("/c", json!({"configMap": {"name": "npd"}})),
        ("/key", json!({"secret": {}})),
        ("/tmp", json!({"emptyDir": {}})),
    ];
    let all = from_node.map(|(path, source)| (path, json!({"hostPath": {"path": source}}))).into_iter().chain(others);
    let (mounts, volumes): (Vec<_>, Vec<_>) = all
        .map(|(path, source)| (json!({"name": path, "mountPath": path}), merged(json!({"name": path}), source)))
        .unzip();
    let container = json!({"args": ["--config.custom-plugin-monitor=/c/a.json"], "volumeMounts": mounts});
    let set = daemon_set(merged(container, Value::from_iter([("env", env)])), json!({"volumes": volumes}));
    let config = custom(merged(json!({"path": "/c/a.sh"}), rule)).to_string();
    import(list([set, config_map(json!({"a.json": config, "a.sh": format!("#!/bin/sh\n{script}")}))]))
}

#[test]
fn with_no_daemon_set_the_usual_signs_of_a_pod_are_named() {
    for (script, what) in [
        ("test -d /host/etc", Some("/host")),
        ("chroot /rootfs true", Some("/rootfs")),
        ("cat /var/run/secrets/kubernetes.io/serviceaccount/token", Some("the Pod's service account")),
        ("kubectl get node $NODE_NAME", Some("the Pod's service account")),
        ("echo $KUBERNETES_SERVICE_HOST", Some("KUBERNETES_SERVICE_HOST of the Pod's environment")),
        ("test $LIMIT -gt 1", Some("LIMIT of the Pod's environment")),
        ("nslookup kubernetes.default", Some("the cluster's DNS")),
        ("/home/kubernetes/bin/log-counter || true", Some("a program from the image")),
        ("LIMIT=1; grep -c $NODE_NAME /etc/hosts | grep $LIMIT", None),
    ] {
        let config = custom(json!({"path": "/c/a.sh"})).to_string();
        let imported = import(config_map(json!({"a.json": config, "a.sh": format!("#!/bin/sh\n{script}")})));
        assert_eq!(imported.stderr.matches("/c/a.sh uses").count(), usize::from(what.is_some()), "{imported:#?}");
        what.inspect(|what| {
            assert_noted(&imported, &format!("/c/a.sh uses {what}, which will not be there on the node"))
        });
    }
}

#[test]
fn with_a_daemon_set_its_own_mounts_decide() {
    let root = json!([{"name": "ROOT", "value": "/node"}]);
    for (rule, script, note) in [
        (json!({}), "ls /node/etc", Some("uses /node, which will not be there on the node: it now runs in")),
        (json!({}), "ls $ROOT/etc", Some("uses /node")),
        (json!({"args": ["/k/pods"]}), "ls $1", Some("write /var/lib/kubelet, which the Pod mounted there")),
        (json!({}), ". /c/lib.sh", Some("uses /c, which")),
        (json!({}), "cat /key/token", Some("uses /key, which")),
        (json!({}), "ls /host /var/log /var/run/a /tmp/a /keys $UNSET", None),
    ] {
        let imported = in_pod(rule, script, root.clone());
        assert_eq!(imported.stderr.matches("will not be there").count(), usize::from(note.is_some()), "{imported:#?}");
        note.inspect(|note| assert_noted(&imported, note));
    }
}

#[test]
fn what_a_script_may_need_of_its_image_is_named() {
    let script =
        "# curl is slow\n. /config/lib.sh\nif ! dig +short a | jq .; then echo ping failed; /opt/tools/check; fi";
    assert_noted(&in_pod(json!({}), script, json!([])), "a.sh needs /config/lib.sh, /opt/tools/check, dig, jq, which");
    assert!(!in_pod(json!({}), "grep -q curl /etc/hosts", json!([])).stderr.contains("a.sh needs"));
}

#[test]
fn one_thing_gets_one_piece_of_advice() {
    let (fetch, install) = ("add this file", "must exist on each node");
    for (rule, script, said, not_said) in [
        (json!({"path": "/opt/tool/check"}), "", install, fetch),
        (json!({"path": "/usr/local/bin/check.sh"}), "", fetch, install),
        (json!({"condition": "Undeclared"}), "ls /node", "is not under conditions", "uses /node"),
        (json!({}), "kubectl --kubeconfig /etc/k.conf get node", "needs kubectl", "service account"),
    ] {
        let imported = in_pod(rule, script, json!([]));
        assert!(imported.stderr.contains(said) && !imported.stderr.contains(not_said), "{imported:#?}");
    }
}

#[test]
fn a_script_keeps_the_variables_whose_values_the_input_shows() {
    let field = |name, path| json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}});
    let env = json!([
        field("WHO", "spec.nodeName"), field("WHERE", "status.hostIP"), field("POD", "metadata.name"),
        {"name": "WHAT", "value": "$(WHO) is \"ill\""}, {"name": "UNREAD", "value": "1"},
        {"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "npd", "key": "a.sh"}}},
    ]);
    let imported = in_pod(json!({}), "echo \"$WHAT at ${WHERE}$POD$TOKEN.\"; exit 1", env);
    assert_contains(
        run(&imported)["policies"][0]["probes"][0]["message"].as_str().unwrap(),
        "worker is \"ill\" at 127.0.0.1.",
    );
    assert_noted(&imported, "uses WHAT, WHERE of the Pod's environment, now in the probe's env");
    assert_noted(&imported, "uses POD, TOKEN of the Pod's environment, which will not be there");
    assert!(!imported.stdout.contains("UNREAD"));
}

#[test]
fn a_program_that_is_not_in_the_input_is_run_or_asked_for_where_it_is() {
    for (path, command, note) in [
        ("/node/opt/check", "/opt/check", "where it runs as /opt/check"),
        ("./config/plugin/b.sh", "./config/plugin/b.sh", "-- cat /config/plugin/b.sh > b.sh"),
    ] {
        let imported = in_pod(json!({"path": path}), "", json!([]));
        assert_eq!(first_probe(&imported)["exec"]["command"], json!([command]));
        assert_noted(&imported, note);
    }
    let checker = json!({"path": "/health-checker", "args": ["--component=cri", "--cri-socket-path=unix:///node/run/containerd.sock"]});
    assert_eq!(first_probe(&in_pod(checker, "", json!([])))["grpc"]["socketPath"], "/run/containerd.sock");
}

#[test]
fn a_script_is_found_in_a_sibling_folder() {
    let machine = Machine::new();
    machine.write("monitors/a.json", custom(json!({"path": "/etc/detector/plugin/a.sh"})).to_string());
    machine.write("deep/er/b.json", custom(json!({"path": "/etc/detector/b.sh"})).to_string().replace("Broken", "B"));
    machine.write("plugin/a.sh", "#!/bin/sh\nexit 1");
    machine.write("old/a.sh", "#!/bin/sh\nexit 0");
    machine.write("deep/b.sh", "#!/bin/sh\nexit 1");
    let all = import_files(&machine, &["-R", "."]);
    assert_eq!(conditions(&run(&all)), ["B=True/ItBroke", "Broken=True/ItBroke"]);
    assert_noted(&all, "/etc/detector/b.sh is taken to be");
    assert_eq!(conditions(&run(&import_files(&machine, &["monitors"]))), ["Broken=True/ItBroke"]);
    // Outside the folders that were named, a file's name alone is too little to go by.
    assert_noted(&import_files(&machine, &["deep/er"]), "b.sh was not found");
}

#[test]
fn a_script_that_is_too_long_to_carry_is_said_to_be_searched_only_in_part() {
    let imported = in_pod(json!({}), &format!("ls /node\n# {}", "é".repeat(65536)), json!([]));
    assert_eq!(first_probe(&imported)["exec"]["command"], json!(["/c/a.sh"]));
    assert_noted(&imported, "/c/a.sh uses /node");
    assert_noted(&imported, "only the start of /c/a.sh was searched");
}
