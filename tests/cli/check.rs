//! The exit codes and the output of `check`.

use serde_json::{Value, json};

use support::check::{Finished, nodepulse};
use support::process::Machine;
use support::{assert_contains, flag_policy, policy};

fn check(machine: &Machine, policies: &[&Value], format: &str) -> Finished {
    let input: Vec<_> = policies.iter().map(ToString::to_string).collect();
    nodepulse(&["check", "-f", "-", "--host-root", machine.root().to_str().unwrap(), "-o", format], input.join("\n"))
}

#[test]
fn the_exit_code_is_the_worst_state() {
    let machine = Machine::new();
    machine.write("/Bad", "");
    let (healthy, unhealthy) = (flag_policy("a", "Good", json!({})), flag_policy("b", "Bad", json!({})));
    let unknown = policy("c", json!({"probes": [{"name": "off", "exec": {"command": ["true"]}}]}));
    let invalid = flag_policy("d", "Ready", json!({}));
    for (policies, code) in [
        (&[&healthy][..], 0),
        (&[&healthy, &unhealthy], 1),
        (&[&healthy, &unknown], 3),
        (&[&unknown, &unhealthy], 1),
        (&[&unhealthy, &invalid], 2),
    ] {
        let finished = check(&machine, policies, "text");
        assert_eq!((finished.code, finished.stdout.is_empty()), (code, code == 2), "{finished:#?}");
    }
}

#[test]
fn text_and_json_tell_the_same() {
    let machine = Machine::new();
    machine.write("/Bad", "");
    let mut policy = flag_policy("p", "Bad", json!({}));
    policy["spec"]["probes"][0]["messageExpression"] = "'the flag is up'".into();
    let expected = "Policy p is unhealthy.

PROBE   RESULT   MESSAGE
flag    Fail     the flag is up

CONDITION   STATUS   STATE       REASON
Bad         True     unhealthy   FlagFailed
";
    assert_eq!(check(&machine, &[&policy], "text").stdout, expected);
    let mut report = check(&machine, &[&policy], "json").json();
    assert!(report["policies"][0]["probes"][0]["durationSeconds"].take().is_f64());
    let expected = json!({"state": "Unhealthy", "policies": [{
        "name": "p", "state": "Unhealthy",
        "probes": [{"name": "flag", "result": "Fail", "message": "the flag is up", "durationSeconds": null}],
        "conditions": [
            {"type": "Bad", "status": "True", "state": "Unhealthy", "reason": "FlagFailed", "message": "flag: the flag is up"},
        ],
    }]});
    assert_eq!(report, expected);
}

#[test]
fn bad_flags_and_missing_files_exit_with_2() {
    let policy = flag_policy("p", "C", json!({})).to_string();
    for (args, part) in [
        (&["check"][..], "--filename"),
        (&["check", "-f", "-", "-o", "xml"], "possible values: text, json"),
        (&["check", "-f", "/no/such.yaml"], "/no/such.yaml: cannot be read: No such file"),
        (&["check", "-f", "-", "--host-root", "/no/such"], "/no/such"),
    ] {
        let finished = nodepulse(args, &policy);
        assert_eq!(finished.code, 2);
        assert_contains(finished.stderr, part);
    }
}

#[test]
fn a_policy_with_only_actions_has_nothing_to_run() {
    let action =
        json!({"name": "a", "when": {"anyOf": [{"type": "Ready", "status": "False"}]}, "labels": {"a.b/c": "d"}});
    let (machine, policy) = (Machine::new(), policy("p", json!({"actions": [action]})));
    let expected = "Policy p has no probes, so there is nothing to run: `nodepulse test` tries its actions.\n";
    assert_eq!(check(&machine, &[&policy], "text").succeeded(), expected);
    let report = check(&machine, &[&policy], "json").json();
    assert_eq!((&report["state"], &report["policies"][0]["state"]), (&json!("Healthy"), &Value::Null));
}
