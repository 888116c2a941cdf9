//! `nodepulse test`: the examples' tests, its reports, its refusals, and what the examples leave untried.

use std::collections::BTreeSet;
use std::fs;

use support::check::{Finished, nodepulse};
use support::process::Machine;
use support::{assert_contains, repository};

const POLICY: &str = "
apiVersion: nodepulse.io/v1alpha1
kind: NodeConditionPolicy
metadata: {name: p}
spec:
  nodeSelector: {matchLabels: {kubernetes.io/os: linux}}
  probes:
  - {name: web, httpGet: {port: 80}, failureThreshold: 1}
  - {name: report, file: {path: /r}, expect: self.json.ok, initialDelaySeconds: 30, failureThreshold: 1}
  - {name: disk, filesystem: {path: /}, expect: self.availableBytes > 9, failureThreshold: 1}
  - {name: links, sysfs: {glob: /sys/class/net/*, exclude: ['**/lo'], attributes: [mtu]}, expect: self.number.mtu > 9}
  - {name: unit, systemd: {unit: a}}
  - {name: script, exec: {command: [a], exitCodes: NodeProblemDetector}, failureThreshold: 1}
  - {name: journal, log: {source: Journal, units: [kubelet], pattern: broken, clearPattern: mended}}
  - {name: app, log: {source: File, path: /app.log, pattern: 'panic\\n.*at', bufferLines: 2}}
  conditions:
  - {type: WebDown, trueWhen: Failing, probes: [web]}
  - {type: Broken, trueWhen: Failing, probes: [journal]}
  actions:
  - {name: fence, when: {anyOf: [{type: WebDown, status: 'True'}]}, cordon: true}
  - name: fix
    when: {anyOf: [{type: Broken, status: 'True'}]}
    repair: {steps: [{restartUnit: {unit: kubelet}}, {exec: {command: [a]}}], verifySeconds: 10}
";
const HEAD: &str = "apiVersion: test.nodepulse.io/v1alpha1\nkind: PolicyTest\npolicies: [p.yaml]\n";

fn run_file(text: &str, args: &[&str]) -> Finished {
    let machine = Machine::new();
    machine.write("p.yaml", POLICY);
    machine.write("t.yaml", text);
    let finished = nodepulse(&[&["test", machine.path("t.yaml").to_str().unwrap()], args].concat(), "");
    let folder = format!("{}/", machine.path("t.yaml").parent().unwrap().display());
    let [stdout, stderr] = [&finished.stdout, &finished.stderr].map(|text| text.replace(&folder, ""));
    Finished { stdout, stderr, ..finished }
}

/// A file with a test on each line from the fifth on, which has these steps.
fn with_tests<'a>(steps: impl IntoIterator<Item = &'a str>) -> String {
    let tests = steps.into_iter().enumerate().map(|(index, steps)| format!("- {{name: t{index}, steps: [{steps}]}}\n"));
    format!("{HEAD}tests:\n{}", tests.collect::<Vec<_>>().concat())
}

#[test]
fn every_example_has_tests_and_they_pass() {
    let names = |folders: &[&str]| -> BTreeSet<_> {
        let entries = folders.iter().flat_map(|folder| fs::read_dir(repository(folder)).unwrap());
        let names = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap());
        names.filter_map(|name| Some(name.strip_suffix(".yaml")?.to_owned())).collect()
    };
    let examples = names(&["examples", "examples/actions"]);
    assert_eq!(examples, names(&["examples/tests"]), "each example has a file of its name in examples/tests");
    let finished = nodepulse(&["test", repository("examples/tests").to_str().unwrap()], "");
    assert_eq!(finished.stderr, "");
    let report = finished.succeeded();
    for name in examples {
        let text = fs::read_to_string(repository(&format!("examples/tests/{name}.yaml"))).unwrap();
        assert_contains(text, &format!("/{name}.yaml"));
        assert_contains(&report, &format!("/{name}.yaml: "));
    }
}

#[test]
fn sequences_holds_and_requests_do_what_the_manual_says() {
    let report = nodepulse(&["test", repository("tests/cli/maintenance").to_str().unwrap()], "").succeeded();
    assert_contains(report, "25 tests passed");
}

#[test]
fn the_manuals_test_passes() {
    let manual = fs::read_to_string(repository("docs/testing.md")).unwrap();
    let first = manual.split("```yaml\n").nth(1).unwrap().split("```").next().unwrap();
    let text = first.replace("../", &format!("{}/", repository("examples").display()));
    assert_contains(nodepulse(&["test", "-"], text).succeeded(), "1 test passed, 0 failed.");
}

#[test]
fn a_failure_shows_the_step_what_was_expected_and_what_came() {
    let text = format!(
        "{HEAD}tests:
- name: wrong
  steps:
  - observe: {{web: {{unreachable: refused}}}}
  - wait: 90s
    expect:
      conditions: {{WebDown: False}}
- name: right
  steps: [{{expect: {{cordoned: false}}}}]
"
    );
    let expected = r#"FAIL  t.yaml: wrong
  t.yaml:10: tests[0].steps[1].expect.conditions.WebDown on node worker, after 1m30s
    expected: {status: False}
    got:      {status: True, reason: WebFailed, message: "web: refused"}
  the latest Events:
    0s       worker WebFailed: WebDown is now True: web: refused
    0s       worker ActionApplied: action fence of policy p: cordon, because WebDown=True (WebFailed)
ok    t.yaml: right

1 test passed, 1 failed.
"#;
    let finished = run_file(&text, &[]);
    assert_eq!((finished.code, finished.stdout.as_str()), (1, expected));
    assert_eq!(run_file(&text, &["--run", "right"]).code, 0);
    assert_contains(run_file(&text, &["--run", "none"]).failed(2), "no test has \"none\" in its name");
}

#[test]
fn every_kind_of_expectation_can_fail() {
    let wrong = [
        "conditions: {WebDown: Absent}",
        "conditions: {WebDown: {reason: Other}}",
        "conditions: {WebDown: {message: other}}",
        "probes: {web: Pass}",
        "events: []",
        "events: [WebFailed]",
        "events: [WebFailed, ActionApplied, Other]",
        "actions: {fence: NotApplied}",
        "withheld: {fence: {Exempt: 1}}",
        "taints: ['a:NoSchedule']",
        "cordoned: false",
        "labels: {kubernetes.io/os: Absent}",
        "annotations: {a: b}",
        "exists: false",
        "repair: Running",
    ];
    let steps = wrong.map(|expect| format!("{{observe: {{web: {{status: 500}}}}, expect: {{{expect}}}}}"));
    let finished = run_file(&with_tests(steps.iter().map(String::as_str)), &[]);
    assert_contains(finished.stdout, &format!("0 tests passed, {} failed.", wrong.len()));
}

#[test]
fn steps_do_what_the_manual_says() {
    let broken = "log: {source: Journal, unit: kubelet, lines: broken}";
    let silence = r#"{"version":1,"silences":[{"policy":"p","until":"2026-01-05T12:10:00Z"}]}"#;
    let steps = [
        // Observations.
        r#"{observe: {report: {content: '{"ok": true}'}}, wait: 29s, expect: {probes: {report: Pending}}},
           {wait: 1s, expect: {probes: {p/report: Pass}}},
           {observe: {report: {content: x}}, wait: 10s, expect: {probes: {report: {message: is not JSON}}}}"#,
        "{observe: {disk: {availableBytes: 3}}, expect: {probes: {disk: {message: 'with availableBytes=3 (expected'}}}}",
        "{observe: {links: {targets: {/sys/class/net/lo: {}, /sys/class/net/a: {text: {mtu: '10'}}}}, \
          unit: {activeState: active}, script: {exitCode: 2}}, expect: {probes: {links: Pass, unit: Pass, script: Error}}}",
        "{wait: 1h, expect: {conditions: {WebDown: {status: Unknown, message: given it no observation}}}}",
        // Logs.
        "{log: {source: Journal, unit: other, lines: broken}, expect: {probes: {journal: Pass}}}, \
         {log: {source: Journal, unit: kubelet, lines: [broken, mended]}, expect: {probes: {journal: Pass}}}, \
         {log: {source: Journal, error: denied}, expect: {conditions: {Broken: {reason: ProbeError}}}}",
        "{log: {path: /app.log, lines: panic}, expect: {events: []}}, \
         {log: {path: /app.log, lines: at main}, expect: {events: [{reason: AppFailed, message: at main}]}}",
        // Repairs.
        &format!("{{{broken}, wait: 2m, expect: {{repair: {{phase: Succeeded, attempts: restartUnit}}}}}}"),
        &format!(
            "{{results: {{restartUnit: Failed}}, {broken}, wait: 2m, expect: {{repair: {{results: [Failed, Completed]}}}}}}"
        ),
        &format!(
            "{{results: {{restartUnit: Refused}}, {broken}, wait: 9s, expect: {{repair: {{reason: StepNotPossible}}}}}}"
        ),
        // Changes of the Node.
        "{observe: {web: {status: 500}}, expect: {cordoned: true}}, {set: {cordoned: false}, wait: 1m, expect: {cordoned: false}}",
        "{observe: {web: {status: 500}}, expect: {cordoned: true}}, \
         {remove: {labels: kubernetes.io/os}, wait: 5s, expect: {cordoned: false, conditions: {WebDown: Absent}}}",
        "{set: {annotations: {nodepulse.io/exempt: 'true'}}, observe: {web: {status: 500}}, \
          expect: {withheld: {fence: {Exempt: 1}}}}",
        &format!(
            "{{set: {{annotations: {{nodepulse.io/silences: '{silence}'}}}}, observe: {{web: {{status: 500}}}}, wait: 9m, \
             expect: {{cordoned: false}}}}, {{wait: 2m, expect: {{cordoned: true}}}}"
        ),
    ];
    assert_contains(run_file(&with_tests(steps), &[]).succeeded(), &format!("{} tests passed", steps.len()));
}

/// Each step must be refused at its line, with the text.
fn assert_refused(cases: &[(&str, &str)]) {
    let steps: Vec<_> = cases.iter().map(|(step, _)| format!("{{{step}}}, {{expect: {{exists: true}}}}")).collect();
    let errors = run_file(&with_tests(steps.iter().map(String::as_str)), &[]).failed(2);
    let errors: Vec<_> = errors.lines().filter(|line| line.starts_with("error: ")).collect();
    assert_eq!(errors.len(), cases.len(), "{errors:#?}");
    for (index, (error, (_, text))) in errors.iter().zip(cases).enumerate() {
        assert_contains(error, &format!("error: t.yaml:{}: tests[{index}].steps[0]", index + 5));
        assert_contains(error, text);
    }
}

#[test]
fn a_mistake_of_form_is_named_with_its_remedy() {
    assert_refused(&[
        ("wiat: 5s", "unknown field: did you mean \"wait\"?"),
        ("wait: 90", "Give a number and its unit"),
        ("do: rebot", "did you mean \"reboot\"?"),
        ("expect: {}", "give at least 1"),
        ("expect: {cordoned: true, taints: null}", "taints: is empty"),
        ("expect: {conditions: {WebDown: Ture}}", "did you mean \"True\"?"),
        ("set: {taints: [a]}", "Write a taint as kubectl does"),
        ("results: {drain: Failed}", "use one of Completed, TimedOut"),
    ]);
}

#[test]
fn what_the_policies_do_not_have_or_a_probe_cannot_observe_is_refused() {
    assert_refused(&[
        ("observe: {wbe: {status: 200}}", "the policies have no probe \"wbe\""),
        ("observe: {web: {stauts: 200}}", "unknown field: did you mean \"status\"?"),
        ("observe: {web: {status: ok}}", "must be a whole number"),
        ("observe: {web: {body: ok}}", "lacks status"),
        ("observe: {web: {status: 200, unreachable: refused}}", "with no other field beside it"),
        ("observe: {web: {targets: {}}}", "has one target"),
        ("observe: {disk: {availableBytes: -1}}", "must be at least 0"),
        ("observe: {disk: {availableBytes: 1, availablePercent: 101}}", "from 0 to 100"),
        ("observe: {disk: {availableBytes: 1, writable: true}}", "unless the probe sets writeTest"),
        ("observe: {report: {exists: false, bytes: 1}}", "absent for a file that does not exist"),
        ("observe: {unit: {activeState: activ}}", "did you mean \"active\"?"),
        ("observe: {links: {text: {mtu: '1'}}}", "has many targets"),
        ("observe: {links: {targets: {eth0: {}}}}", "give one that matches /sys/class/net/*"),
        ("observe: {links: {targets: {/sys/class/net/a: {text: {mut: '1'}}}}}", "not among the probe's attributes"),
        ("observe: {links: {targets: {/sys/class/net/a: {number: {mtu: 1}}}}}", "worked out from `text`"),
        ("observe: {journal: {matches: 1}}", "is a log probe"),
        ("log: a line", "several logs: give {source: File, path: /app.log} or {source: Journal}"),
        ("log: {source: Kernel, lines: a}", "no probe reads this log"),
        ("results: {reboot: Failed}", "no action of the policies has such a step"),
        ("node: wroker", "did you mean \"worker\"?"),
        ("expect: {conditions: {WebDwn: Absent}}", "did you mean \"WebDown\"?"),
        ("expect: {actions: {fenc: NotApplied}}", "did you mean \"fence\"?"),
    ]);
    assert_refused(&[("wait: 9999999d", "more than 100 days")]);
}

#[test]
fn a_file_that_would_test_nothing_is_refused() {
    let good = with_tests(["{expect: {exists: true}}"]);
    for (text, error) in [
        (with_tests(["{wait: 1s}"]), "t.yaml:5: tests[0]: expects nothing"),
        (POLICY.to_owned(), "found no object of kind PolicyTest"),
        (good.replace("p.yaml", "q.yaml"), "t.yaml:3: policies[0]: there is no file q.yaml"),
        (good.replace("p.yaml", "t.yaml"), "t.yaml:3: found no object of kind NodeConditionPolicy"),
        (good.replace("v1alpha1", "v2"), "t.yaml:1: apiVersion: \"test.nodepulse.io/v2\" is not supported"),
        (good.clone() + "start: Monday\n", "t.yaml:6: start: must be a date and time"),
        (good + "nodes: [a, a]\n", "an earlier node is also a"),
    ] {
        assert_contains(run_file(&text, &[]).failed(2), error);
    }
}
