//! What `validate` reports. `tests/cluster/corpus.rs` holds its verdicts to the real server's.

use serde_json::json;

use support::check::nodepulse;
use support::{assert_contains, policy, repository};

const FAULTY: &str = "\
apiVersion: nodepulse.io/v1alpha1
kind: NodeConditionPolicy
metadata:
  name: first
  labels:
    example.com/tier: 1
spec:
  heartbeatSecond: 5
  probes:
  - name: disk
    filesystem: {path: /}
    periodSeconds: 30s
    expect: self.availablePercnt > 10
  - name: flag
    fille: {path: /x}
  conditions:
  - type: Ready
    trueWhen: failing
    probes: [disc]
---
broken: [
---
apiVersion: nodepulse.io/v1
kind: NodeConditionPolicy
metadata: {name: second}
spec:
  probes:
  - {nmae: a, file: {path: /x}}
";

#[test]
fn all_errors_come_at_once_each_with_its_place_and_remedy() {
    let finished = nodepulse(&["validate", "-f", "-"], FAULTY);
    assert_eq!((finished.code, finished.stdout.as_str()), (2, ""));
    let expected = [
        (6, "policy \"first\": metadata.labels.example.com/tier: must be a string", "put it in quotes"),
        (8, "policy \"first\": spec.heartbeatSecond: unknown field", "did you mean \"heartbeatSeconds\"?"),
        (12, "policy \"first\": spec.probes[0].periodSeconds: must be a whole number", "no unit"),
        (13, "policy \"first\": spec.probes[0].expect: ", "did you mean \"availablePercent\"?"),
        (15, "policy \"first\": spec.probes[1].fille: unknown field", "did you mean \"file\"?"),
        (17, "policy \"first\": spec.conditions[0].type: this type is reserved", "choose a name"),
        (18, "policy \"first\": spec.conditions[0].trueWhen: ", "did you mean \"Failing\"?"),
        (
            19,
            "policy \"first\": spec.conditions[0].probes[0]: a condition names the unknown probe \"disc\"",
            "did you mean",
        ),
        (21, "is not valid YAML", "close the bracket"),
        (23, "policy \"second\": apiVersion: ", "must be nodepulse.io/v1alpha1"),
        (28, "policy \"second\": spec.probes[0].nmae: unknown field", "did you mean \"name\"?"),
    ];
    assert_eq!(finished.stderr.lines().count(), expected.len(), "{}", finished.stderr);
    for (found, (line, place, remedy)) in finished.stderr.lines().zip(expected) {
        assert_contains(found, &format!("error: standard input:{line}: {place}"));
        assert_contains(found, remedy);
    }
}

#[test]
fn json_gives_the_parts_apart() {
    let finished = nodepulse(&["validate", "-f", "-", "-o", "json"], FAULTY);
    assert_eq!((finished.code, finished.stderr.as_str()), (2, ""));
    let report = finished.json();
    assert_eq!((&report["valid"], &report["policies"]), (&json!(false), &json!(["first", "second"])));
    let expected = json!({
        "file": "standard input", "line": 8, "policy": "first", "field": "spec.heartbeatSecond",
        "message": "unknown field: did you mean \"heartbeatSeconds\"?",
    });
    assert_eq!(report["errors"][1], expected);
}

#[test]
fn lines_are_right_in_json_lists_and_merged_fields() {
    let head = r#""apiVersion": "nodepulse.io/v1alpha1", "kind": "NodeConditionPolicy", "metadata": {"name": "p"}"#;
    let policy = format!("{{{head},\n\t\"spec\": {{\"probes\": [\n{{\"name\": \"a\", \"file\": {{\"path\": 1}}}}]}}}}");
    let merged = format!("{{{head},\nspec: {{probes: [{{<<: &a {{\nfile: {{path: 1}}}},\nname: a}}]}}}}");
    for (input, line) in [
        (format!("{{\"kind\": \"Secret\"}}\n\n{policy}"), 5),
        (format!("{{\"kind\": \"List\",\n\"items\": [{{\"kind\": \"Secret\"}},\n{policy}]}}"), 5),
        (format!("# one\r\n---\r\n{merged}"), 5),
    ] {
        let stderr = nodepulse(&["validate", "-f", "-"], input).stderr;
        assert_contains(stderr, &format!("input:{line}: policy \"p\": spec.probes[0].file.path: must be a string"));
    }
}

#[test]
fn every_example_is_valid() {
    let finished = nodepulse(&["validate", "-R", "-f", repository("examples").to_str().unwrap()], "");
    assert_eq!(finished.stderr, "");
    assert_contains(finished.succeeded(), "Policy maintenance-flag is valid.\n");
}

#[test]
fn what_is_valid_but_unlikely_to_be_meant_is_a_warning() {
    let policy = "\
apiVersion: nodepulse.io/v1alpha1
kind: NodeConditionPolicy
metadata: {name: p}
spec:
  probes:
  - {name: a, file: {path: /var/crash/*}}
  - {name: b, tcpSocket: {host: $(NODEIP), port: 22}}
";
    let finished = nodepulse(&["validate", "-f", "-"], policy);
    assert_contains(&finished.stderr, "warning: standard input:6: policy \"p\": spec.probes[0].file.path: has \"*\"");
    assert_contains(&finished.stderr, "did you mean $(NODE_IP)?");
    assert_eq!(finished.succeeded(), "Policy p is valid.\n");
    let report = nodepulse(&["validate", "-f", "-", "-o", "json"], policy).json();
    assert_eq!(report["valid"], true);
    assert_eq!(report["warnings"][1]["field"], "spec.probes[1].tcpSocket.host");
}

#[test]
fn a_trigger_on_a_type_that_nothing_declares_is_a_warning_with_the_nearest_name() {
    let warnings = |type_: &str| {
        let policy = format!(
            "{{apiVersion: nodepulse.io/v1alpha1, kind: NodeConditionPolicy, metadata: {{name: p}}, spec: {{actions: [
             {{name: a, when: {{anyOf: [{{type: {type_}, status: 'True'}}]}}, labels: {{l: x}}}}]}}}}"
        );
        nodepulse(&["validate", "-f", "-"], format!("---\n{policy}")).stderr
    };
    assert_contains(
        warnings("DiskSpaceLo"),
        "spec.actions[0].when.anyOf[0].type: DiskSpaceLo is declared by no policy",
    );
    assert_contains(warnings("DiskSpaceLo"), "did you mean \"DiskSpaceLow\"?");
    assert_eq!(warnings("DiskSpaceLow") + &warnings("MemoryPressure"), "");
}

#[test]
fn maintenance_that_reads_like_a_sequence_and_a_window_with_no_length_are_warnings() {
    let warnings = |required: bool, after: &str, end: &str| {
        let script = json!({"exec": {"command": ["a"]}, "required": required});
        let mut repair = json!({"steps": [script, {"drain": {}}, script, {"reboot": {}}], "finally": []});
        repair[after].as_array_mut().unwrap().push(json!({"exec": {"command": ["b"]}}));
        let actions = [json!({"name": "a", "repair": repair, "maintenanceWindows": [{"start": "22:00", "end": end}]})];
        let policy = policy("p", json!({"nodeSelector": {"matchLabels": {"pool": "a"}}, "actions": actions}));
        nodepulse(&["validate", "-f", "-"], policy.to_string()).stderr
    };
    let all = warnings(false, "steps", "22:00");
    for part in ["steps[0]: is a cure", "steps[2]: is a cure", "steps[4]: runs only if", "[0]: starts when it ends"] {
        assert_contains(&all, part);
    }
    assert_eq!(warnings(true, "finally", "05:00"), "");
}

#[test]
fn a_repair_whose_trigger_holds_on_a_healthy_node_is_a_warning() {
    let warns = |list: &str, disk_pressure: &str, precondition: bool| {
        let pressure = json!({"type": "DiskPressure", "status": disk_pressure, "precondition": precondition});
        let terms = json!([{"type": "Ready", "status": "True"}, pressure]);
        let repair = json!({"steps": [{"drain": {}}, {"deleteNode": {}}]});
        let actions = [json!({"name": "a", "when": {list: terms}, "repair": repair})];
        let policy = policy("p", json!({"nodeSelector": {"matchLabels": {"pool": "a"}}, "actions": actions}));
        let finished = nodepulse(&["validate", "-f", "-"], policy.to_string());
        let warns = finished.stderr.contains("spec.actions[0].when: holds on a healthy node");
        finished.succeeded();
        warns
    };
    assert!(!warns("allOf", "True", false));
    assert!(warns("allOf", "False", false) && warns("anyOf", "True", false) && warns("allOf", "True", true));
}

#[test]
fn so_is_any_other_action_that_would_stop_the_pods_of_a_healthy_node() {
    let taint = |effect: &str| json!({"key": "k", "effect": effect});
    for (field, value, warns) in
        [("drain", json!({}), true), ("taint", taint("NoExecute"), true), ("taint", taint("NoSchedule"), false)]
    {
        let mut action = json!({"name": "a", "when": {"anyOf": [{"type": "Ready", "status": "True"}]}, "cordon": true});
        action[field] = value;
        let policy = policy("p", json!({"nodeSelector": {"matchLabels": {"pool": "a"}}, "actions": [action]}));
        let finished = nodepulse(&["validate", "-f", "-"], policy.to_string());
        assert_eq!(
            finished.stderr.contains("holds on a healthy node, which would then lose its Pods"),
            warns,
            "{action}"
        );
        finished.succeeded();
    }
}

#[test]
fn pods_that_a_tenant_can_match_are_a_warning_or_on_request_an_error() {
    let selector = json!({"matchLabels": {"app": "a"}});
    for (probe, field) in [
        (json!({"name": "a", "pod": {"selector": selector}}), Some("pod")),
        (json!({"name": "a", "pod": {"selector": selector, "hostNetwork": false}}), Some("pod")),
        (json!({"name": "a", "tcpSocket": {"port": 1, "pods": {}}}), Some("tcpSocket.pods")),
        (json!({"name": "a", "pod": {"selector": selector, "hostNetwork": true}}), None),
        (json!({"name": "a", "pod": {"selector": selector, "namespace": "n"}}), None),
        (json!({"name": "a", "pod": {}}), None),
    ] {
        let policy = policy("p", json!({"probes": [probe]})).to_string();
        let lenient = nodepulse(&["validate", "-f", "-"], &policy);
        let strict = nodepulse(&["validate", "-f", "-", "--warnings-as-errors"], &policy);
        if let Some(field) = field {
            let complaint = format!("spec.probes[0].{field}: has no namespace");
            assert_contains(&lenient.stderr, &complaint);
            assert_contains(strict.failed(2), &complaint);
        } else {
            assert_eq!(lenient.stderr, "");
            strict.succeeded();
        }
        lenient.succeeded();
    }
}

#[test]
fn a_reason_that_its_condition_never_has_is_a_warning() {
    let warnings = |type_: &str, reason: &str| {
        let when = json!({"anyOf": [{"type": type_, "status": "True", "reasons": [reason]}]});
        let acting = json!({"nodeSelector": {"matchLabels": {"pool": "a"}}, "actions": [{"name": "a", "when": when, "cordon": true}]});
        let reporting = support::flag_policy("reporting", "C", json!({}));
        nodepulse(&["validate", "-f", "-"], format!("{reporting}\n---\n{}", policy("acting", acting))).stderr
    };
    assert_contains(
        warnings("C", "FlagFialed"),
        "anyOf[0].reasons: C never has the reason FlagFialed: did you mean \"FlagFailed\"?",
    );
    assert_contains(warnings("Ready", "KubeletNotRedy"), "did you mean \"KubeletNotReady\"?");
    for (type_, reason) in [("C", "FlagFailed"), ("C", "ProbeError"), ("Ready", "Other"), ("KernelDeadlock", "Any")] {
        assert_eq!(warnings(type_, reason), "");
    }
}

#[test]
fn of_very_many_errors_only_the_first_are_printed() {
    let spec: serde_json::Value = (0..5000).map(|number| (format!("field{number}"), 1)).collect();
    let finished = nodepulse(&["validate", "-f", "-"], policy("p", spec.clone()).to_string());
    assert_eq!((finished.code, finished.stderr.lines().count()), (2, 101));
    assert_contains(&finished.stderr, "only the first 100 errors are shown");
    let report = nodepulse(&["validate", "-o", "json", "-f", "-"], policy("p", spec).to_string()).stdout;
    assert_eq!(report.parse::<serde_json::Value>().unwrap()["errors"].as_array().unwrap().len(), 101);
}
