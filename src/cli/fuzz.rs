//! The fuzz targets for the code that reads users' files.

use super::import::selection;
use super::import::sources::{FilePlace, ImportSources};
use super::input::{Diagnostics, InputFile, LocatedValue, normalize_text, objects};
use crate::policy::compile;
use crate::simulation::policy_test::{self, TestedPolicies};

fn file_of(input: &[u8]) -> InputFile {
    InputFile { name: "input".into(), text: normalize_text(&String::from_utf8_lossy(input)) }
}

fn read(input: &[u8]) -> Vec<LocatedValue> {
    objects(&file_of(input), &mut Diagnostics::default())
}

/// Checks that whatever the importer prints without an error reads back as the same, valid policies.
pub fn import(input: &[u8]) -> bool {
    let (mut sources, mut diagnostics) = (ImportSources::default(), Diagnostics::default());
    // A file with no place has no folder, so the search for scripts stays off the disk.
    for file in [file_of(input), InputFile { name: "a.sh".into(), text: "#!/bin/sh\ntrue\n".into() }] {
        sources.add(file, &FilePlace::default(), &mut diagnostics);
    }
    let drafts = selection::drafts(sources, false, &mut diagnostics);
    let Ok(text) = super::import::render(&drafts, &mut diagnostics) else { return false };
    if !diagnostics.errors.is_empty() {
        return false;
    }
    let (mut names, printed) = (std::collections::BTreeSet::new(), read(text.as_bytes()));
    let meant = drafts.iter().flat_map(|draft| draft.policies(&mut names)).map(|policy| serde_json::json!(policy));
    assert_eq!(printed.iter().map(|object| object.value.clone()).collect::<Vec<_>>(), meant.collect::<Vec<_>>());
    !printed.is_empty()
}

/// Checks that each problem of a policy has a line number, and holds no control characters.
pub fn policy(input: &[u8]) -> bool {
    let is_valid = |object: &LocatedValue| {
        let policy = compile(&object.value.clone().into());
        for problem in &policy.problems {
            assert!(object.line(&problem.path) > 0 && !problem.to_string().contains(char::is_control));
        }
        policy.is_valid() && !policy.probes.is_empty()
    };
    read(input).iter().filter(|object| is_valid(object)).count() > 0
}

/// The policy that each fuzzed test is about, whatever files it names.
const TESTED_POLICY: &str = "
metadata: {name: p}
spec:
  nodeSelector: {matchLabels: {kubernetes.io/os: linux}}
  probes:
  - {name: web, httpGet: {port: 80}, expect: self.json.ok, failureThreshold: 1}
  - {name: links, sysfs: {glob: /sys/class/net/*, attributes: [a], windowSeconds: 20}, expect: self.increase.a == 0}
  - {name: oops, log: {source: Kernel, pattern: '^Oops (?P<device>.+)', nodeOnly: true}}
  - {name: self, node: {}, expect: self.allocatable.cpu > 1}
  conditions: [{type: C, trueWhen: Failing, probes: [web, links, oops]}]
  actions:
  - name: fix
    when: {anyOf: [{type: C, status: 'True'}]}
    repair: {steps: [{restartUnit: {unit: u}, timeoutSeconds: 30}, {drain: {}}, {reboot: {}}, {deleteNode: {}}]}
";

/// Checks that each problem of a test file has a line number and no control characters, and runs the tests that are short.
pub fn test(input: &[u8]) -> bool {
    let compiled = read(TESTED_POLICY.as_bytes()).into_iter().map(|it| (compile(&it.value.clone().into()), it.value));
    let policies = TestedPolicies::new(compiled.collect());
    let is_valid = |document: &LocatedValue| {
        let checked = super::test::format::checked(&document.value);
        let file = checked.and_then(|checked| policy_test::read(&checked, &policies.compiled));
        for problem in file.as_ref().err().into_iter().flatten() {
            assert!(document.line(&problem.path) > 0 && !problem.to_string().contains(char::is_control));
        }
        let Ok(file) = file else { return false };
        for test in file.tests.iter().take(4) {
            let seconds: u64 = file.setup.iter().chain(&test.steps).map(|step| step.wait.as_secs()).sum();
            if seconds * test.nodes.len() as u64 <= 3600 {
                _ = policy_test::run(&policies, &file.setup, test);
            }
        }
        true
    };
    read(input).iter().filter(|document| is_valid(document)).count() > 0
}
