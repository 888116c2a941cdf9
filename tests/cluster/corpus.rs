//! Holds `validate` to what kubectl, the real server and the controller say about the same files.

use std::collections::BTreeSet;
use std::fs;

use serde_json::{Value, json};

use support::check::nodepulse;
use support::cluster::{Cluster, POLICIES};
use support::{condition_of, items, repository, wait_for};

const BASE: &str = "\
apiVersion: nodepulse.io/v1alpha1
kind: NodeConditionPolicy
metadata:
  name: NAME
spec:
  heartbeatSeconds: 10
  probes:
  - name: a
    file: {path: /x}
    reason: R
  conditions:
  - {type: C, trueWhen: Failing, probes: [a], adopt: true}
";

/// Ways of writing YAML and metadata, good and bad.
fn written() -> Vec<String> {
    let long = |length| "a".repeat(length);
    let numbers =
        "0 010 08 0x10 0o17 0b11 1_0 +5 -5 10.0 1e1 1.5 30s '10' 1:30 ~ .inf 86400 86401 99999999999999999999";
    let words = "yes Y n off tRUE True 'True' null Null 1e3 0x1G 1_0 2025-01-01 !!str_5 !!int_'5' ~ '' [] {}";
    let metadata = format!(
        "labels:{{a:b}} labels:{{a:1}} labels:{{a:''}} labels:{{a:~}} labels:{{1:b}} labels:{{a:-b}} labels:{{a/b/c:d}} \
         labels:{{A.io/b:c}} labels:{{a.io/B_c:D.e}} labels:{{a:{0}}} labels:{{a:{0}a}} labels:{{{0}a:b}} labels:[a] \
         annotations:{{A.io/b:'*'}} annotations:{{a:true}} annotations:{{/a:b}} annotations:{{a:{1}}} lables:{{a:b}} \
         namespace:x generation:3 creationTimestamp:null",
        long(63),
        long(256 * 1024)
    );
    let mut cases = vec![BASE.to_owned()];
    let mut vary = |from: &str, to: &str| cases.push(BASE.replacen(from, to, 1));
    numbers.split(' ').for_each(|number| vary("10", number));
    for word in words.split(' ').map(|word| if word.starts_with('!') { word.replace('_', " ") } else { word.into() }) {
        vary("reason: R", &format!("reason: {word}"));
        vary("adopt: true", &format!("adopt: {word}"));
    }
    metadata.split(' ').for_each(|field| vary("metadata:\n", &format!("metadata:\n  {}\n", field.replace(':', ": "))));
    for name in ["NAME.b", "NAME..b", "NAME.-b", "NAME-", "NAME_b", "NAME-B", &format!("NAME.{}", long(250))] {
        vary("NAME", name);
    }
    for (from, to) in [
        ("spec:\n", "status: {nodes: {matched: 1}}\nspec:\n"),
        ("spec:\n", "status: {node: 1}\nspec:\n"),
        ("spec:\n", "extra: 1\nspec:\n"),
        ("spec:\n", "spec:\n  extra:\n"),
        ("spec:\n", "spec:\n  heartbeatSeconds: 0\n"),
        ("  probes:\n", "  heartbeatSeconds: 0\n  probes:\n"),
        ("spec:\n", "spec:\n  <<: {heartbeatSeconds: 0}\n"),
        ("  probes:\n", "  <<: {heartbeatSeconds: 0}\n  probes:\n"),
        ("  heartbeatSeconds: 10\n", "  <<: [{heartbeatSeconds: 0}, {heartbeatSeconds: 1}]\n"),
        ("  heartbeatSeconds: 10\n", "  <<: [{heartbeatSeconds: 1}, {heartbeatSeconds: 0}]\n"),
        ("  probes:\n", "  probes:\n  -\n"),
        ("  heartbeatSeconds: 10\n", "  '<<': {heartbeatSeconds: 1}\n"),
        ("10", "0X10"),
        ("10", "1__0"),
        ("10", "\n    0X10"),
        ("10", "|-\n    10"),
        ("10", "!x 10"),
        ("10", "!!float 10"),
        ("10", "!!null x"),
        ("reason: R", "reason: !x 10"),
        ("reason: R", "reason: 1e999"),
        ("reason: R", "reason: !!int R"),
        ("reason: R", "reason: !!binary Ug=="),
        ("[a]", "[a,]"),
        ("[a]", "a"),
        ("reason: R", "reason:\tR"),
        ("reason: R", "reason: R: S"),
        ("reason: R", "expect: !self.exists"),
        ("reason: R", "expect: self.exsts"),
        ("reason: R", "expect: self.exists &&"),
        ("reason: R", "expect: >\n      self.exists\n      || true"),
        ("  name:", "\tname:"),
        ("v1alpha1", "v1"),
        ("NodeConditionPolicy", "NodeConditionPolicies"),
    ] {
        vary(from, to);
    }
    cases
}

/// Each example, and for each field that any of them sets, copies that leave it out, misspell it or spoil its value.
fn spoilt_examples() -> Vec<String> {
    fn pointers(value: &Value, at: &str, found: &mut Vec<String>) {
        let fields = value.as_object().into_iter().flatten().map(|(name, value)| (name.replace('/', "~1"), value));
        for (step, inner) in fields.chain(items(value).iter().enumerate().map(|(n, item)| (n.to_string(), item))) {
            found.push(format!("{at}/{step}"));
            pointers(inner, &format!("{at}/{step}"), found);
        }
    }
    let (mut cases, mut seen, mut paths) = (Vec::new(), BTreeSet::new(), vec![repository("examples")]);
    while let Some(path) = paths.pop() {
        if path.is_dir() {
            paths.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()).collect::<BTreeSet<_>>());
            continue;
        }
        let text = if path.extension().unwrap() == "yaml" { fs::read_to_string(path).unwrap() } else { continue };
        let objects: Vec<Value> = serde_saphyr::from_str_multiple(&text).unwrap();
        for mut example in objects.into_iter().filter(|object| object["kind"] == "NodeConditionPolicy") {
            example["metadata"] = json!({"name": "NAME"});
            cases.push(example.to_string());
            let mut all = Vec::new();
            pointers(&example["spec"], "/spec", &mut all);
            for pointer in all.iter().filter(|pointer| seen.insert(pointer.replace(char::is_numeric, ""))) {
                let spoilt = match example.pointer(pointer).unwrap() {
                    Value::String(_) => vec![json!(""), json!("not so")],
                    Value::Number(_) => vec![json!(0), json!(1_u64 << 32)],
                    Value::Array(list) => vec![json!([]), json!([list.first(), list.first()])],
                    Value::Object(_) => vec![json!({})],
                    _ => vec![json!("true")],
                };
                for value in spoilt.into_iter().chain([Value::Null]) {
                    let mut case = example.clone();
                    *case.pointer_mut(pointer).unwrap() = value;
                    cases.push(case.to_string());
                }
            }
        }
    }
    cases
}

#[test]
fn validate_accepts_exactly_what_the_cluster_accepts() {
    let (cluster, folder) = (Cluster::new(), tempfile::tempdir().unwrap());
    let cases: Vec<_> = written().into_iter().chain(spoilt_examples()).collect();
    let name = |index: usize| format!("case-{index:04}");
    for (index, case) in cases.iter().enumerate() {
        fs::write(folder.path().join(name(index) + ".yaml"), case.replacen("NAME", &name(index), 1)).unwrap();
    }
    let folder = folder.path().to_str().unwrap();
    let refusals = cluster.kubectl(&["create", "-f", folder], "").stderr;

    // Expressions and patterns are judged by the controller, and not by the server.
    let _controller = cluster.controller();
    let ready = |policy: &Value| condition_of(policy, "Ready");
    let stored =
        || cluster.list(POLICIES).iter().map(|one| (one["metadata"]["name"].to_string(), ready(one))).collect();
    let stored: Vec<_> = wait_for(stored, |all: &Vec<(_, Value)>| all.iter().all(|(_, ready)| !ready.is_null()));
    // A later release may know a time zone that this one does not, so such a policy is frozen and not invalid.
    let is_refused = |ready: &Value| ready["reason"] == "InvalidPolicy" || ready["reason"] == "ActionsFrozen";
    let accepted: Vec<_> = stored.iter().filter(|(_, ready)| !is_refused(ready)).collect();

    let report = nodepulse(&["validate", "-o", "json", "-f", folder], "").json();
    let mut disagreements = Vec::new();
    for (index, case) in cases.iter().enumerate() {
        let name = name(index);
        let error = items(&report["errors"]).iter().find(|error| error["file"].as_str().unwrap().contains(&name));
        if error.is_some() == accepted.iter().any(|(stored, _)| stored.contains(&name)) {
            let refusal = refusals.lines().find(|line| line.contains(&name));
            disagreements.push(format!("{case:.1500}\nvalidate: {error:?}\nkubectl: {refusal:?}\n"));
        }
    }
    assert!(disagreements.is_empty(), "{}", disagreements.join("\n"));
    println!("{} cases, {} stored, {} accepted", cases.len(), stored.len(), accepted.len());
    assert!(accepted.len() > 40 && accepted.len() < stored.len() && stored.len() + 40 < cases.len());
}

#[test]
fn utf16_needs_a_byte_order_mark_as_it_does_for_kubectl() {
    let (cluster, folder) = (Cluster::new(), tempfile::tempdir().unwrap());
    let path = folder.path().join("policy.yaml");
    for (mark, is_read) in [("\u{feff}", true), ("", false)] {
        for unit in [u16::to_le_bytes, u16::to_be_bytes] {
            let text = format!("{mark}{}", BASE.replace("NAME", "p"));
            fs::write(&path, text.encode_utf16().flat_map(unit).collect::<Vec<_>>()).unwrap();
            let path = path.to_str().unwrap();
            let kubectl = cluster.kubectl(&["create", "--dry-run=server", "-f", path], "");
            let validate = nodepulse(&["validate", "-f", path], "");
            assert_eq!((kubectl.code == 0, validate.code == 0), (is_read, is_read), "{kubectl:#?}\n{validate:#?}");
        }
    }
}

#[test]
fn what_kubectl_prints_reads_as_the_file_did() {
    let cluster = Cluster::new();
    cluster.kubectl(&["apply", "-f", "-"], BASE.replace("NAME", "p")).succeeded();
    let _controller = cluster.controller();
    cluster.wait_for_policy_state("p", "Ready", "True/NoNodes");
    for args in [&["get", "ncp,ns", "-o", "yaml", "--show-managed-fields"][..], &["get", "ncp", "p", "-o", "json"]] {
        let finished = nodepulse(&["validate", "-f", "-"], cluster.kubectl(args, "").succeeded());
        assert_eq!((finished.stdout.as_str(), finished.stderr.as_str()), ("Policy p is valid.\n", ""));
    }
}
