//! Policies for a later release, as during an upgrade, when the CRD is newer than the agents and the controller.

use serde_json::{Value, json};

use crate::actions::{TAINT, action, spec, start, tainting, taints};
use crate::conditions::{HEALTHY, UNHEALTHY};
use support::check::nodepulse;
use support::cluster::{Cluster, POLICIES};
use support::process::Machine;
use support::{assert_contains, flag_policy, flag_probe, merged, policy, wait_eq, wait_until};

const REMEDY: &str = "upgrade nodepulse";

/// What freezes a policy's actions: a place in the policy, and a field to set there to an unknown value.
const FREEZING: [(&str, &str); 5] = [
    ("/spec/actions/0", "futureEffect"),
    ("/spec/actions/0", "release"),
    ("/spec/budget", "futureBrake"),
    ("/spec", "futureSetting"),
    ("/spec/conditions/0", "futureDetail"),
];

/// A cluster whose CRD keeps any field of a spec, with the node `n`.
fn cluster_with_a_later_crd() -> Cluster {
    let cluster = Cluster::disposable();
    let anything = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let patch = json!([{"op": "replace", "path": "/spec/versions/0/schema/openAPIV3Schema/properties/spec", "value": anything}]);
    let crd = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/nodeconditionpolicies.nodepulse.io";
    cluster.call("PATCH", crd, "application/json-patch+json", &patch).unwrap();
    let (dry_run, sample) = (format!("{POLICIES}?dryRun=All"), policy("sample", json!({"future": 1})));
    wait_until(|| {
        cluster.call("POST", &dry_run, "application/json", &sample).is_ok_and(|kept| kept["spec"]["future"] == 1)
    });
    cluster.add_node("n");
    cluster
}

/// The policy `pN`. It has the condition `CN`, which sets the taint `tN`; another tool's `D` sets the label `lN`.
fn readable(case: usize) -> Value {
    let type_ = format!("C{case}");
    let actions = [
        action("taint", &type_, json!({"taint": {"key": format!("t{case}"), "effect": "NoSchedule"}})),
        action("label", "D", json!({"labels": {format!("l{case}"): "1"}})),
    ];
    flag_policy(&format!("p{case}"), &type_, merged(spec(&actions), json!({"staleAfterSeconds": 4})))
}

fn freezing(case: usize) -> Value {
    let (mut policy, (place, field)) = (readable(case), FREEZING[case]);
    policy.pointer_mut(place).unwrap()[field] = "Future".into();
    policy
}

/// Probes that this release cannot read, each with the type of its condition.
fn unreadable_probes() -> [(&'static str, Value); 5] {
    [
        ("NewKind", json!({"name": "kind", "futureKind": {}, "periodSeconds": 1})),
        ("NewField", merged(flag_probe("field", "x"), json!({"futureField": 1}))),
        ("NewFieldOfKind", merged(flag_probe("inner", "x"), json!({"file": {"futureField": 1}}))),
        ("NewObservedField", merged(flag_probe("observed", "x"), json!({"expect": "self.futureCount == 0"}))),
        ("NewFunction", merged(flag_probe("function", "x"), json!({"messageExpression": "futureText(self.exists)"}))),
    ]
}

/// The policy `p`, whose condition `C` sets a taint, with more probes that each have a condition.
fn with_probes(more: &[(&str, Value)]) -> Value {
    let all = [&[("C", flag_probe("flag", "C"))], more].concat();
    let probes: Vec<_> = all.iter().map(|(_, probe)| probe).collect();
    let conditions: Vec<_> = all
        .iter()
        .map(|(type_, probe)| json!({"type": type_, "trueWhen": "Failing", "probes": [probe["name"]]}))
        .collect();
    flag_policy("p", "C", merged(spec(&[tainting(json!({}))]), json!({"probes": probes, "conditions": conditions})))
}

#[test]
fn an_unknown_field_freezes_the_actions_while_the_conditions_run_and_are_counted_and_marked() {
    let (cluster, machine) = (cluster_with_a_later_crd(), Machine::new());
    let cases = || 0..FREEZING.len();
    let taints_and_labels = || {
        let node = cluster.node("n");
        (taints(&node).len(), cases().filter(|case| node["metadata"]["labels"][format!("l{case}")] == "1").count())
    };
    for case in cases() {
        machine.write(&format!("C{case}"), "");
        cluster.apply(&readable(case));
    }
    let (mut agent, mut controller) = (cluster.agent("n", &machine), start(&cluster));
    wait_eq(taints_and_labels, (FREEZING.len(), 0));
    let history = cluster.record();

    cases().for_each(|case| cluster.apply(&freezing(case)));
    for (case, (_, field)) in FREEZING.into_iter().enumerate() {
        let ready = cluster.wait_for_policy_state(&format!("p{case}"), "Ready", "False/ActionsFrozen");
        assert_contains(ready["message"].as_str().unwrap(), field);
        assert_contains(ready["message"].as_str().unwrap(), REMEDY);
    }
    // The next controller has never seen the policies in a form that it can read.
    assert!(controller.terminate().success());
    let _controller = start(&cluster);
    cluster.set_condition("n", "D", "True");
    cases().for_each(|case| machine.remove(&format!("C{case}")));
    for case in cases() {
        cluster.wait_for_state("n", &format!("C{case}"), HEALTHY);
        wait_eq(|| cluster.policy(&format!("p{case}"))["status"]["nodes"]["healthy"].take(), 1);
    }
    agent.kill();
    for case in cases() {
        let type_ = format!("C{case}");
        cluster.wait_for_state("n", &type_, "Unknown/HeartbeatStale");
        assert!(!history.states(&cluster, "n", &type_).contains(&"Unknown/InvalidPolicy".to_owned()));
    }
    assert_eq!(history.changes(&cluster, "n", |node| (taints(node), node["metadata"]["labels"].clone())).len(), 1);

    let _agent = cluster.agent("n", &machine);
    cases().for_each(|case| cluster.apply(&readable(case)));
    wait_eq(taints_and_labels, (0, FREEZING.len()));
}

#[test]
fn an_unreadable_probe_makes_only_its_own_condition_unknown() {
    let (cluster, machine) = (cluster_with_a_later_crd(), Machine::new());
    cluster.apply(&with_probes(&unreadable_probes()));
    let _roles = [cluster.agent("n", &machine), start(&cluster)];
    cluster.wait_for_state("n", "C", HEALTHY);
    for (type_, _) in unreadable_probes() {
        assert_contains(cluster.wait_for_state("n", type_, "Unknown/ProbeError")["message"].as_str().unwrap(), REMEDY);
    }
    machine.write("C", "");
    cluster.wait_for_state("n", "C", UNHEALTHY);
    wait_eq(|| taints(&cluster.node("n")), [TAINT]);
    machine.remove("C");
    wait_until(|| taints(&cluster.node("n")).is_empty());

    let ready = cluster.wait_for_policy_state("p", "Ready", "False/InvalidPolicy");
    for path in ["spec.probes[1].futureKind", "spec.probes[2].futureField", "spec.probes[4].expect"] {
        assert_contains(ready["message"].as_str().unwrap(), path);
    }
    cluster.apply(&with_probes(&[]));
    cluster.wait_for_policy_state("p", "Ready", "True/Evaluating");
}

#[test]
fn a_misspelt_name_starts_no_action_that_asks_for_unknown() {
    let (cluster, machine) = (Cluster::new(), Machine::new());
    cluster.add_node("n");
    let when = json!({"anyOf": [{"type": "C", "status": "Unknown"}]});
    let misspelt = merged(flag_probe("flag", "C"), json!({"expect": "!self.exits"}));
    cluster.apply(&flag_policy(
        "p",
        "C",
        merged(spec(&[tainting(json!({"when": when}))]), json!({"probes": [misspelt]})),
    ));
    let _roles = [cluster.agent("n", &machine), start(&cluster)];
    cluster.wait_for_state("n", "C", "Unknown/ProbeError");
    let ready = cluster.wait_for_policy_state("p", "Ready", "False/ActionsFrozen");
    assert_contains(ready["message"].as_str().unwrap(), "spec.probes[0].expect: has the unknown field \"exits\"");
    cluster.wait_for_heartbeats("n", "C", 2);
    assert!(taints(&cluster.node("n")).is_empty());
}

#[test]
fn validate_refuses_all_that_the_running_roles_put_up_with() {
    let validate = |policy: &Value| nodepulse(&["validate", "-f", "-"], policy.to_string());
    validate(&readable(0)).succeeded();
    validate(&with_probes(&[])).succeeded();
    let frozen = FREEZING.iter().enumerate().map(|(case, (_, field))| (freezing(case), *field));
    for (policy, field) in frozen.chain(unreadable_probes().map(|probe| (with_probes(&[probe]), "future"))) {
        let finished = validate(&policy);
        assert_eq!(finished.code, 2, "{policy}");
        assert_contains(finished.stderr, field);
    }
}
