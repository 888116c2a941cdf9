//! What each setting and rule of a monitor becomes.

use serde_json::{Value, json};

use super::{
    assert_noted, conditions, config_map, custom, first_probe, import, monitor, policies, refused, run, setting, types,
};
use crate::files::encodings;
use support::check::nodepulse;
use support::logs::{crash_reports, kernel_says};
use support::process::Machine;
use support::{assert_contains, items, merged};

#[test]
fn a_log_monitor_in_full() {
    let rules =
        [json!({"pattern": r"fan \d stopped"}), json!({"type": "temporary", "reason": "CPUIsHot", "pattern": "hot.*"})];
    let expected = r"# These policies need the chart values: --set agent.privileged=true
---
# From standard input
# Note: not carried over, for want of a counterpart: delay
apiVersion: nodepulse.io/v1alpha1
kind: NodeConditionPolicy
metadata:
  name: npd-test
spec:
  probes:
  - name: it-broke
    reason: ItBroke
    log:
      source: Kernel
      wholeRecord: true
      pattern: fan \d stopped *$
      bufferLines: 10
      lookbackSeconds: 90
  - name: cpu-is-hot
    reason: CPUIsHot
    log:
      source: Kernel
      wholeRecord: true
      pattern: hot.*$
      bufferLines: 10
      lookbackSeconds: 90
  conditions:
  - type: Broken
    trueWhen: Failing
    probes:
    - it-broke
    healthyReason: AllWell
    healthyMessage: all is well
    adopt: true
";
    assert_eq!(import(monitor("kmsg", json!({"LookBack": "1m30s", "delay": "5m"}), rules)).succeeded(), expected);
}

#[test]
fn log_rules_match_as_they_did() {
    let machine = Machine::new();
    let settings = json!({
        "pluginConfig": {"message": r"(app|db)\[\d+\]: (.*)"}, "logPath": machine.path("app.log"),
        "lookback": "1h", "bufferSize": 3, "skipList": ["[test]"],
    });
    for (pattern, lines, fires) in [
        ("disk (a|b) lost", "app[1]: the disk a lost", true),
        ("disk (a|b) lost", "app[1]: disk a lost a block", false),
        ("disk (a|b) lost", "web[1]: disk a lost", false),
        ("disk (a|b) lost", "app[1]: [test] disk a lost", false),
        ("disk (a|b) lost", "app[1]: t disk a lost", true),
        ("app.*lost", "app[1]: lost", false),
        ("early|late", "db[1]: early on", true),
        ("early|late", "db[1]: late on", false),
        (r"one\n.*\nthree", "app[1]: one\nnoise\napp[1]: two\napp[1]: three", true),
        (r"one\n.*\n.*\nfour", "app[1]: one\napp[1]: two\napp[1]: three\napp[1]: four", false),
        (r"{code} \Q1+1\E", "app[1]: {code} 1+1", true),
    ] {
        machine.write("app.log", format!("{lines}\n"));
        let rule = json!({"pattern": pattern, "patternGeneratedMessageSuffix": "see \"the\" guide"});
        let report = run(&import(monitor("filelog", settings.clone(), [rule])));
        let expected = if fires { "Broken=True/ItBroke" } else { "Broken=False/AllWell" };
        assert_eq!(conditions(&report), [expected], "{pattern} on {lines}: {report}");
        let message = report["policies"][0]["conditions"][0]["message"].as_str().unwrap();
        assert!(message.ends_with(if fires { "; see \"the\" guide" } else { "all is well" }), "{message}");
    }
}

/// node-problem-detector sees a record with its escapes, and joins only whole records with newlines.
#[test]
fn a_kernel_rule_sees_records_as_it_did() {
    let crash = |file| crash_reports("a", file)[0].clone();
    for (pattern, records, fires) in [
        ("disk lost", vec!["sda: disk lost".to_owned()], true),
        ("disk lost", vec![crash("a\ndisk lost\n")], false),
        ("disk lost", vec![r"cannot open a\x0adisk lost\x0a: -2".to_owned()], false),
        ("^NVRM: Xid .*79.*", vec![crash_reports("NVRM: Xid 79", "a")[0].clone()], false),
        ("^NVRM: Xid .*79.*", vec!["NVRM: Xid (PCI:0000:01:00): 79, gone".to_owned()], true),
        (r"one\ntwo.*", vec!["one".to_owned(), "two".to_owned()], true),
        (r"one\ntwo.*", vec![r"cannot open one\x0atwo: -2".to_owned()], false),
        ("GPU.*gone", vec![r"NVRM: The GPU\x0aNVRM: is gone".to_owned()], true),
    ] {
        let machine = Machine::new();
        records.iter().enumerate().for_each(|(sequence, record)| kernel_says(&machine, sequence, record));
        let policy = import(monitor("kmsg", json!({"lookback": "5m"}), [json!({"pattern": pattern})])).succeeded();
        let args = ["check", "-f", "-", "-o", "json", "--host-root", &machine.root().display().to_string()];
        let expected = if fires { "Broken=True/ItBroke" } else { "Broken=False/AllWell" };
        assert_eq!(conditions(&nodepulse(&args, policy).json()), [expected], "{pattern} on {records:?}");
    }
}

#[test]
fn a_script_is_carried_inline_and_keeps_its_exit_codes() {
    let script = "#!/usr/bin/env sh\n\n\t# it's \"odd\": \\n \necho \"$0 on $NODE_NAME: $2\"\n  exit \"$1\"\n\n";
    for (code, expected) in [("0", "False/AllWell"), ("1", "True/ItBroke"), ("2", "Unknown/ProbeError")] {
        let config = custom(json!({"path": "/config/plugin/a.sh", "args": [code, "two words"]}));
        let imported = import(config_map(json!({"a.json": config.to_string(), "a.sh": script})));
        assert_noted(&imported, "--set agent.allowExec=true");
        assert_eq!(policies(&imported)[0]["spec"]["probes"][0]["exec"]["command"][3], script);
        let report = run(&imported);
        assert_eq!(conditions(&report), [format!("Broken={expected}")]);
        if code != "0" {
            assert_contains(report["policies"][0]["probes"][0]["message"].to_string(), "a.sh on worker: two words");
        }
    }
}

#[test]
fn a_plugin_keeps_its_schedule_and_a_timeout_is_unknown() {
    let rules = [
        json!({"path": "/bin/sleep", "args": ["600"], "timeout": "500ms"}),
        json!({"path": "/bin/true", "type": "temporary", "invoke_interval": "1h"}),
    ];
    let imported = import(monitor("custom", json!({"pluginConfig": {"concurrency": 1}}), rules));
    let timing = |probe: &Value| json!([probe["periodSeconds"], probe["timeoutSeconds"], probe["failureThreshold"]]);
    let found: Value = items(&policies(&imported)[0]["spec"]["probes"]).iter().map(timing).collect();
    assert_eq!(found, json!([[30, 1, 1], [3600, 5, 1]]));
    assert_noted(&imported, "/bin/sleep was not found among the files");
    assert_noted(&imported, "pluginConfig.concurrency");
    assert_eq!(conditions(&run(&imported)), ["Broken=Unknown/ProbeError"]);
}

#[test]
fn a_folder_gives_its_configurations_and_scripts() {
    let machine = Machine::new();
    machine.write("plugin/a.sh", "#!/bin/sh -e\r\nfalse\r\nexit 0\r\n");
    machine.write("b.sh", "exit $1");
    machine.write("c", b"\x7fELF\x02\0\0");
    let named = |type_: &str, rule| custom(rule).to_string().replace("Broken", type_);
    machine.write("a.json", named("A", json!({"path": "./config/plugin/a.sh"})));
    machine.write("b.json", named("B", json!({"path": "/bin/sh", "args": ["/config/b.sh", "1"]})));
    machine.write("c.json", named("C", json!({"path": "/no/such/c"})));
    machine.write("stats.json", r#"{"cpu": {"metricsConfigs": {}}, "invokeInterval": "60s"}"#);
    let imported = nodepulse(&["import", "npd", machine.root().to_str().unwrap()], "");
    let names: Value = policies(&imported).iter().map(|policy| policy["metadata"]["name"].clone()).collect();
    assert_eq!(names, json!(["npd-a", "npd-b", "npd-c"]));
    assert_eq!(conditions(&run(&imported)), ["A=True/ItBroke", "B=True/ItBroke", "C=Unknown/ProbeError"]);
    assert_noted(&imported, "/no/such/c has no #! line");
    assert_noted(&imported, "declares no conditions");
}

#[test]
fn every_way_of_saving_gives_the_same_policies() {
    let config = serde_json::to_string_pretty(&monitor("kmsg", json!({}), [json!({"pattern": "größe"})])).unwrap();
    let map = config_map(json!({"test.json": config.replace('\n', "\r\n")}));
    let list = json!({"kind": "List", "items": [{"kind": "DaemonSet"}, map]});
    let expected = policies(&import(&config));
    for text in [config, format!("---\n# saved\n{}---\n", serde_saphyr::to_string(&map).unwrap()), list.to_string()] {
        for (name, input) in encodings(&text) {
            assert_eq!(policies(&nodepulse(&["import", "npd", "-"], input)), expected, "{name}");
        }
    }
}

#[test]
fn the_bundled_programs_become_built_in_probes() {
    let http = |target, timeout| json!({"httpGet": target, "expect": "self.status == 200", "timeoutSeconds": timeout});
    for (program, args, expected, note) in [
        ("health-checker", "", http(json!({"path": "/healthz", "port": 10248}), 10), "--enable-repair"),
        (
            "health-checker",
            "--component kube-proxy --enable-repair=false --health-check-timeout=2s --v=3",
            http(json!({"path": "/livez", "port": 10256}), 2),
            "--v of rule ItBroke",
        ),
        (
            "health-checker",
            "--component=docker --enable-repair --health-check-timeout=5m",
            http(json!({"path": "/containers/json?limit=1", "socketPath": "/var/run/docker.sock"}), 60),
            "to restart docker, add RestartUnit to the chart value agent.allowRepair",
        ),
        (
            "health-checker",
            "--component=cri",
            json!({"grpc": {"api": "CRI", "socketPath": "/var/run/containerd/containerd.sock"}, "timeoutSeconds": 2}),
            "asked for its status",
        ),
        (
            "health-checker",
            "--component=cri --cri-socket-path=unix:///crio.sock",
            json!({"grpc": {"api": "CRI", "socketPath": "/crio.sock"}}),
            "asked for its status",
        ),
        (
            "health-checker",
            "--log-pattern=3:a(b) --loopback-time=10m",
            json!({"log": {"source": "Journal", "units": ["kubelet"], "pattern": r"(?i)a\(b\)", "minMatches": 3, "windowSeconds": 600}}),
            "--log-pattern counts over",
        ),
        (
            "log-counter",
            "--journald-source=systemd --log-path=/var/log/journal --lookback=20m --delay=5m --count=5 --pattern=up --revert-pattern=down",
            json!({"log": {
                "source": "Journal", "identifiers": ["systemd"], "pattern": "up *$", "clearPattern": "down *$",
                "wholeRecord": true, "minMatches": 5, "windowSeconds": 1200,
            }}),
            "--delay of rule ItBroke",
        ),
    ] {
        let imported = import(custom(
            json!({"path": format!("/bin/{program}"), "args": args.split_whitespace().collect::<Vec<_>>()}),
        ));
        let spec = policies(&imported)[0]["spec"].take();
        let probe = items(&spec["probes"]).last().unwrap();
        for (field, value) in expected.as_object().unwrap() {
            assert_eq!(probe[field], *value, "{args}");
        }
        assert_eq!(items(&spec["conditions"][0]["probes"]).len(), items(&spec["probes"]).len());
        assert_noted(&imported, note);
        assert_eq!(imported.stderr.contains("--enable-repair"), program != "log-counter" && !args.contains("=false"));
    }
}

#[test]
fn the_note_on_enable_repair_gives_an_action_that_is_valid_in_its_policy() {
    for (args, unit) in [
        (json!([]), "kubelet"),
        (json!(["--component=cri"]), "containerd"),
        (json!(["--service=snap.k8s.kubelet@Main.service"]), "snap.k8s.kubelet@Main.service"),
    ] {
        let imported = import(custom(json!({"path": "/bin/health-checker", "args": args})));
        let action = imported.stdout.lines().find_map(|line| line.split_once("this action: ")).unwrap().1;
        let action: Value = serde_saphyr::from_str(action).unwrap();
        assert_eq!(action["when"], json!({"anyOf": [{"type": "Broken", "status": "True"}]}));
        assert_eq!(action["repair"]["steps"], json!([{"restartUnit": {"unit": unit}}]));
        let added = json!({"spec": {"nodeSelector": {"matchLabels": {"pool": "a"}}, "actions": [action]}});
        let validated = nodepulse(&["validate", "-f", "-"], merged(policies(&imported).remove(0), added).to_string());
        assert_eq!((validated.code, validated.stderr.as_str()), (0, ""));
    }
    let temporary = import(custom(json!({"path": "/bin/health-checker", "type": "temporary"})));
    assert_noted(&temporary, "a repair needs a condition to restart kubelet, and rule ItBroke sets none");
}

#[test]
fn what_does_not_fit_is_named() {
    let kernel = |fields, rule| monitor("kmsg", fields, [merged(json!({"pattern": "x"}), rule)]);
    for (config, note) in [
        (kernel(json!({}), json!({"reason": "it broke\n---"})), "is now \"itBroke\""),
        (kernel(json!({}), json!({"condition": "Other"})), "condition: \"Other\" is not under conditions"),
        (kernel(json!({}), json!({"type": "temporary"})), "no rule sets Broken, so it is always False"),
        (kernel(json!({}), json!({"patern": "y"})), "rules[0].patern"),
        (kernel(json!({}), json!({"pattern": "^x"})), "may now match more"),
        (kernel(json!({"bufferSize": 500}), json!({})), "bufferLines is 100 instead of 500"),
        (kernel(json!({"conditions": [{"type": "Ready"}]}), json!({"condition": "Ready"})), "Ready is reserved"),
        (monitor("kmsg", json!({}), vec![json!({"pattern": "x"}); 17]), "only raises Events and does not set Broken"),
    ] {
        let imported = import(config);
        assert_eq!(policies(&imported).len(), 1);
        assert_noted(&imported, note);
    }
}

#[test]
fn a_type_gets_one_owner_and_a_large_monitor_several_policies() {
    let (first, second) =
        (monitor("kmsg", json!({}), [json!({"pattern": "a"})]), json!({"pattern": "b", "reason": "B"}));
    let many = vec![json!({"pattern": "c", "type": "temporary"}); 70];
    let imported = import(format!("{first}{}", monitor("kmsg", json!({}), [second].into_iter().chain(many))));
    let shape = |one: &Value| {
        json!([one["metadata"]["name"], items(&one["spec"]["probes"]).len(), one["spec"]["conditions"][0]["probes"]])
    };
    let expected = json!([["npd-test", 2, ["it-broke", "b"]], ["npd-test-2", 64, null], ["npd-test-3", 6, null]]);
    assert_eq!(policies(&imported).iter().map(shape).collect::<Value>(), expected);
    assert_noted(&imported, "if the two files are alternatives, import only one");
}

#[test]
fn a_broken_configuration_gets_its_place_and_no_output() {
    let pretty = |config: Value| serde_json::to_string_pretty(&config).unwrap();
    let kernel = |fields, pattern| pretty(monitor("kmsg", fields, [json!({"pattern": pattern})]));
    for (input, cause) in [
        (kernel(json!({"lookback": "5"}), "x"), "input:9: lookback: must be a duration"),
        (kernel(json!({"bufferSize": "5"}), "x"), "input:2: bufferSize: must be a whole number"),
        (kernel(json!({"plugin": "kmesg"}), "x"), "plugin: must be one of kmsg"),
        (kernel(json!({}), ""), "rules[0].pattern: is required"),
        (kernel(json!({}), "(x"), "rule ItBroke would give an invalid policy"),
        (pretty(custom(json!({"path": "log-counter"}))), "log-counter needs --journald-source"),
        (config_map(json!({"a.json": "{\n\"plugin\" 1}"})).to_string(), "configmap/npd/a.json:2: is not valid JSON"),
        ("kind: DaemonSet".into(), "found no node-problem-detector configuration"),
    ] {
        let finished = import(input);
        assert_eq!((finished.code, finished.stdout.as_str()), (2, ""));
        assert_contains(finished.stderr, cause);
    }
}

#[test]
fn a_script_that_cannot_be_carried_faithfully_is_named() {
    let with =
        |rule: Value, script: &str| import(config_map(json!({"a.json": custom(rule).to_string(), "a.sh": script})));
    let guarded = with(json!({"path": "/no/a.sh"}), "#!/bin/bash\n[[ $BASH_SOURCE != $0 ]] || exit 1");
    assert_noted(&guarded, "/no/a.sh looks at its own file");
    assert_noted(&guarded, "--set agent.allowExec=true --set agent.privileged=true");
    assert_eq!(conditions(&run(&guarded)), ["Broken=Unknown/ProbeError"]);
    assert_noted(&with(json!({"path": "bash", "args": ["-c", "/no/a.sh"]}), "exit 1"), "a.sh is not carried over");
    let python = with(json!({"path": "python3", "args": ["/no/a.sh", "x"]}), "exit(1)");
    assert_eq!(policies(&python)[0]["spec"]["probes"][0]["exec"]["command"], json!(["python3", "-c", "exit(1)", "x"]));
}

#[test]
fn scripts_with_one_name_are_told_apart_by_their_folders() {
    let machine = Machine::new();
    machine.write("a/check.sh", "#!/bin/sh\nexit 0");
    machine.write("b/check.sh", "#!/bin/sh\nexit 1");
    let [a, b] = ["a", "b"].map(|folder| machine.path(folder).join("check.sh").display().to_string());
    let calling = |path| nodepulse(&["import", "npd", "-", &a, &b], custom(json!({"path": path})).to_string());
    assert_eq!(conditions(&run(&calling("/x/b/check.sh"))), ["Broken=True/ItBroke"]);
    assert_noted(&calling("/x/check.sh"), "could be any of several files");
}

#[test]
fn binary_data_is_read_and_times_that_cannot_be_read_give_no_lookback() {
    for (layout, lookback) in [("Jan _2 15:04:05", 300), ("02/Jan/2006:15:04:05 -0700", 0)] {
        let settings = json!({"message": "(.*)", "timestampFormat": layout});
        let fields = json!({"logPath": "/var/log/a", "lookback": "5m", "pluginConfig": settings});
        let config = monitor("filelog", fields, [json!({"pattern": "x"})]).to_string();
        let binary = json!({"binaryData": {"a.json": k8s_openapi::ByteString(config.into())}});
        let imported = import(merged(config_map(json!({})), binary));
        assert_eq!(policies(&imported)[0]["spec"]["probes"][0]["log"]["lookbackSeconds"], lookback);
        assert_eq!(imported.stderr.contains("lookback is not carried over"), lookback == 0);
    }
}

#[test]
fn a_monitor_that_the_detector_would_run_on_without_does_not_block_the_rest() {
    let rule = || [json!({"pattern": "x"})];
    let file = |path| json!({"logPath": path, "pluginConfig": {"message": "(.*)"}});
    for (flawed, note) in [
        (monitor("filelog", json!({"logPath": "/var/log/a"}), rule()), "monitor is left out: pluginConfig.message"),
        (monitor("filelog", file(""), rule()), "monitor is left out: logPath: is required"),
        (monitor("filelog", file(r"C:\a.log"), rule()), "monitor is left out: logPath: must be an absolute path"),
        (monitor("journald", json!({}), rule()), "monitor is left out: pluginConfig.source"),
        (monitor("kmsg", json!({}), [json!({})]), "rule is left out: rules[0].pattern"),
        (monitor("kmsg", json!({}), [json!({"pattern": "x", "reason": ""})]), "rule is left out: rules[0].reason"),
        (monitor("kmsg", json!({"conditions": [{}]}), []), "condition is left out: conditions[0].type"),
        (custom(json!({"path": "/bin/log-counter"})), "log-counter needs --journald-source"),
        (custom(json!({"path": r"C:\health-checker.exe"})), "is a Windows program"),
    ] {
        let imported = import(config_map(json!({"a.json": flawed.to_string(), "b.json": setting("Good")})));
        assert_eq!(types(&imported), "Good", "{note}");
        assert_noted(&imported, note);
        assert_contains(refused(import(flawed)), note);
    }
}

#[test]
fn a_flawed_rule_does_not_cost_its_condition_the_others() {
    let rules = [json!({}), json!({"pattern": "x", "reason": "Kept", "type": "Permanent"})];
    let imported = import(monitor("kmsg", json!({}), rules));
    assert_eq!(policies(&imported)[0]["spec"]["conditions"][0]["probes"], json!(["kept"]));
    assert_noted(&imported, "is taken to be permanent");
}

#[test]
fn input_that_gives_no_policy_is_a_failure() {
    for (input, cause) in [
        (json!({"cpu": {"metricsConfigs": {}}}), "declares no conditions"),
        (json!({"other": 1}), "this is not a log monitor"),
        (json!({"plugin": "kmsg", "rules": []}), "no condition and no rule is left"),
        (json!({"kind": "Template", "objects": [config_map(json!({"a.json": setting("A")}))]}), "holds a monitor"),
        (config_map(json!({"start": format!("cat > a.json <<END\n{}\nEND", setting("A"))})), "holds a monitor"),
    ] {
        let said = refused(import(input));
        assert_contains(&said, cause);
        assert_contains(&said, "error: nothing was imported");
    }
}

#[test]
fn a_template_is_told_to_be_rendered_first() {
    for template in [
        "{{- if .Values.on }}\nkind: ConfigMap\n{{- end }}\n",
        "{{ with .Detector }}\n---\nkind: ConfigMap\n{{ end }}\n",
        "{{/* a remark */}}\nkind: ConfigMap\n",
        "kind: ConfigMap\ndata:\n{{ .Values.files | toYaml | indent 2 }}\nmetadata: {}\n",
        "kind: ConfigMap\nmetadata:\n  name: {{ include \"name\" . }}\n",
        "{% if on %}\nkind: ConfigMap\n{% endif %}\n",
    ] {
        assert_contains(refused(import(template)), "render any {{ template }} first");
    }
}

#[test]
fn a_renamed_program_is_known_by_its_flags() {
    let counting = json!(["--journald-source=systemd", "--lookback=10m", "--count=4", "--pattern=up"]);
    for (args, script, kind) in [
        (counting.clone(), None, "log"),
        (json!(["--component", "kubelet", "--enable-repair=false"]), None, "httpGet"),
        (counting, Some("#!/bin/sh\nexit 0"), "exec"),
        (json!(["30", "/bin/count", "--journald-source=a", "--pattern=up"]), None, "exec"),
        (json!(["--pattern=up", "--component=kubelet"]), None, "exec"),
    ] {
        let config = custom(json!({"path": "/usr/bin/other", "args": args})).to_string();
        let imported = import(config_map(json!({"a.json": config, "other": script})));
        assert!(first_probe(&imported)[kind].is_object(), "{imported:#?}");
        assert_eq!(imported.stderr.contains("whose flags it has"), kind != "exec");
    }
}

#[test]
fn a_rule_on_the_kernel_in_the_journal_is_not_matched_by_a_process_name() {
    for (source, is_guarded) in [("kernel", true), ("kubelet", false)] {
        let config = monitor("journald", json!({"pluginConfig": {"source": source}}), [json!({"pattern": "^x"})]);
        assert_eq!(first_probe(&import(config))["log"]["excludePattern"].is_string(), is_guarded);
    }
}
