//! Every way of saving a file gives the result of the clean one, or a message that names the cause.

use std::fs;

use serde_json::{Value, json};

use support::check::{Finished, nodepulse};
use support::process::Machine;
use support::{assert_contains, items};

const CLEAN: &str = "\
apiVersion: nodepulse.io/v1alpha1
kind: NodeConditionPolicy
metadata:
  name: p
spec:
  probes:
  - name: a
    file: {path: /}
    timeoutSeconds: 60
    expect: \"!self.exists\"
    messageExpression: |
      'größe 😀'
  - name: b
    file: {path: /}
    timeoutSeconds: 60
    expect: self.kind == 'none'
    messageExpression: self.kind
  conditions:
  - {type: C, trueWhen: Failing, probes: [a, b]}
";

fn check(input: impl AsRef<[u8]>) -> Finished {
    nodepulse(&["check", "-f", "-"], input)
}

/// The same text in each encoding and with each kind of line end.
pub fn encodings(text: &str) -> Vec<(&'static str, Vec<u8>)> {
    let marked = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    vec![
        ("CRLF", text.replace('\n', "\r\n").into()),
        ("CR", text.replace('\n', "\r").into()),
        ("no last line end", text.trim_end().into()),
        ("byte-order mark", marked.clone().into()),
        ("UTF-16LE", marked.encode_utf16().flat_map(u16::to_le_bytes).collect()),
        ("UTF-16BE", marked.encode_utf16().flat_map(u16::to_be_bytes).collect()),
    ]
}

#[test]
fn every_form_gives_the_result_of_the_clean_file() {
    let clean = check(CLEAN);
    assert_contains(&clean.stdout, "a       Fail     größe 😀");
    let object: Value = serde_saphyr::from_str(CLEAN).unwrap();
    let pretty = serde_json::to_string_pretty(&object).unwrap();
    let other = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "n"}});
    let bare = json!({"metadata": object["metadata"], "spec": object["spec"]});
    let typed = json!({"apiVersion": object["apiVersion"], "kind": "NodeConditionPolicyList", "items": [bare]});
    let shared = "    file: {path: /}\n    timeoutSeconds: 60\n";
    let forms = [
        ("empty documents", format!("---\n---\n# nothing\n---\n{CLEAN}...\n---\nnull\n---")),
        ("other kinds", format!("kind: Namespace\n---\n{CLEAN}--- # next\n{other}\n")),
        ("joined files with marks", format!("\u{feff}kind: Namespace\n---\n\u{feff}{CLEAN}")),
        ("directive", format!("%YAML 1.1\n---\n{CLEAN}")),
        ("comments", format!("{}{}", "# note\n".repeat(200), CLEAN.replace("name: a\n", "name: a # first\n\n# é\n"))),
        ("anchors", CLEAN.replacen("{path: /}", "&root {path: /}", 1).replace("file: {path: /}", "file: *root")),
        (
            "merge keys",
            CLEAN
                .replacen(shared, "    <<: &all {file: {path: /}, timeoutSeconds: 60}\n", 1)
                .replace(shared, "    <<: [*all]\n"),
        ),
        ("nulls and whole decimals", CLEAN.replace("60\n", "60.0\n    reason:\n")),
        ("JSON", object.to_string()),
        ("JSON with tabs and escapes", pretty.replace("  ", "\t").replace('😀', r"\ud83d\ude00").replace('/', r"\/")),
        ("JSON objects in a row", format!("{other}{pretty}\n{other}\n")),
        ("JSON documents", format!("{other}\n---\n{pretty}")),
        ("a List", json!({"apiVersion": "v1", "kind": "List", "items": [other, object]}).to_string()),
        ("a typed list and an empty one", format!("{typed}\n---\nkind: List\nitems: []")),
    ];
    let forms = forms.map(|(name, text)| (name, text.into_bytes()));
    for (name, input) in forms.into_iter().chain(encodings(CLEAN)).chain(encodings(&pretty)) {
        let found = check(input);
        assert_eq!((found.code, &found.stdout, found.stderr.as_str()), (1, &clean.stdout, ""), "{name}");
    }
}

#[test]
fn what_kubectl_lets_pass_but_is_unlikely_to_be_meant_is_a_warning() {
    let clean = check(CLEAN).stdout;
    for (input, warning) in [
        ([b"\n# gr\xf6\xdfe\n", CLEAN.as_bytes()].concat(), ":2: has bytes that are not UTF-8"),
        (
            CLEAN.replace("  name: p\n", "  name: q\n  name: p\n").into(),
            ":5: sets \"name\" again, so line 4 has no effect",
        ),
        (CLEAN.replace("  name: p\n", "  name: q\n  <<: {name: p}\n").into(), "put the << line first"),
        (CLEAN.replace("name: p", "name: !x p").into(), ":4: has a word that starts with !"),
        (
            format!("{CLEAN}---\n{CLEAN}").into(),
            ":24: policy \"p\": metadata.name: is also the name at standard input:4",
        ),
    ] {
        let found = check(input);
        assert!(found.code == 1 && found.stdout.starts_with(&clean), "{found:#?}");
        assert!(found.stderr.starts_with("warning: standard input:"), "{found:#?}");
        assert_contains(found.stderr, warning);
    }
}

#[test]
fn what_kubectl_refuses_gets_its_cause() {
    let with = |from: &str, to: &str| CLEAN.replacen(from, to, 1);
    for (input, cause) in [
        (String::new(), "found no object of kind NodeConditionPolicy"),
        (with("name: p", "name: yes"), ":4: metadata.name: must be a string, but YAML reads it as a boolean"),
        (
            with("60", "30s"),
            ":9: policy \"p\": spec.probes[0].timeoutSeconds: must be a whole number: write it with no unit",
        ),
        (with("\"!self.exists\"", "!self.exists"), ":10: has a word that starts with !"),
        (with("  name: p", "\tname: p"), "indent with spaces"),
        (with("\"!self.exists\"", r#""\d""#), "put a pattern in single quotes"),
        (with("{path: /}", "*root"), "define the anchor earlier"),
        (with("60", "!!int sixty"), ":9: is not valid YAML at column 27: the value does not fit its tag"),
        (with("timeoutSeconds: 60", "<<: 60"), ":9: has a << that is not followed by a map"),
        (with("{path: /}", "&a [*a]"), "an alias inside its own anchor"),
        (with("name: p", "name: {{ .Release.Name }}"), "render any {{ template }} first"),
        (with("spec:", "---\nspec:"), ":6: holds an object with no kind"),
        (with("  conditions", " conditions"), ":18: is not valid YAML"),
        ("just words".into(), "holds plain text"),
        ("[{\"kind\": \"x\"}]".into(), "holds a bare list"),
        ("{\n// why\n\"kind\": \"x\"}".into(), ":2: has a // comment"),
        (format!("```yaml\n{CLEAN}```"), ":1: has a Markdown fence"),
        (with("kind: ", "kind:\u{a0}"), ":2: has a no-break space"),
        (with("name: a", "name: 'a '"), "remove the spaces around it"),
        ("{\"a\": 1\n\"b\": 2}".into(), ":2: is not valid JSON"),
        ("\u{1f}\u{8}\0\0".into(), "neither UTF-8 nor UTF-16"),
    ] {
        let found = check(&input);
        assert_eq!(found.code, 2, "{input}");
        assert_contains(found.stderr, cause);
    }
}

#[test]
fn utf16_without_a_byte_order_mark_is_refused() {
    let message = "is neither UTF-8 nor UTF-16 with a byte-order mark: save it as UTF-8";
    for unit in [u16::to_le_bytes, u16::to_be_bytes] {
        let found = check(CLEAN.encode_utf16().flat_map(unit).collect::<Vec<_>>());
        assert_eq!(found.code, 2);
        assert_contains(found.stderr, &format!("error: standard input: {message}"));
    }
    // This is {"é":1} in UTF-16LE, which kubectl puts under binaryData.
    let map = json!({"kind": "ConfigMap", "metadata": {"name": "m"}, "binaryData": {"a.json": "ewAiAOkAIgA6ADEAfQA="}});
    let stderr = nodepulse(&["import", "npd", "-"], map.to_string()).stderr;
    assert_contains(stderr, &format!("error: configmap/m/a.json: {message}"));
}

#[test]
fn a_syntax_error_hides_no_other_document() {
    for (before, after) in [("a: [\n---\n", ""), ("a: \"\n...\n%YAML 1.1\n---\n", ""), ("", "...\n@"), ("", "---\n@")] {
        let report = nodepulse(&["validate", "-o", "json", "-f", "-"], format!("{before}{CLEAN}{after}")).json();
        assert_eq!((&report["policies"], items(&report["errors"]).len()), (&json!(["p"]), 1), "{report}");
    }
}

#[test]
fn an_anchor_may_be_used_many_times_and_warns_once() {
    let found = check(format!("{CLEAN}---\nkind: X\na: &a {{b: 1, b: 2}}\nc:\n{}", "- <<: *a\n".repeat(1000)));
    assert_eq!((found.code, found.stderr.lines().count()), (1, 1), "{found:#?}");
    assert_contains(found.stderr, ":22: sets \"b\" again");
}

#[test]
fn input_past_a_limit_is_refused() {
    let nested = |depth| format!("{CLEAN}---\nkind: X\na: {}{}", "[".repeat(depth), "]".repeat(depth));
    assert_eq!(check(nested(63)).code, 1);
    let doubling = |seed: &str| {
        let levels = (1..40).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1));
        format!("a0: &a0 {seed}\n{}", levels.collect::<Vec<_>>().concat())
    };
    let deep = format!("a: &a {0}{1}\nb: {0}*a{1}", "[".repeat(40), "]".repeat(40));
    for (input, cause) in [
        (nested(64), "nested more than 64 levels"),
        (nested(1_000_000), "nested more than 64 levels"),
        ("{\"a\":".repeat(100_000), "nested more than 64 levels"),
        ("- ".repeat(100_000), "nested more than 64 levels"),
        (deep, "nested more than 64 levels"),
        (doubling("x"), "more than 500000 values or 8 MiB"),
        // The limits are for the file, and no one of these documents exceeds them.
        (format!("---\nkind: X\na: &a {}\nb: [{}]\n", "x".repeat(100_000), "*a,".repeat(30)).repeat(4), "or 8 MiB"),
        (doubling(&"x".repeat(100_000)), "more than 500000 values or 8 MiB"),
    ] {
        let found = check(input);
        assert_eq!((found.code, found.stderr.lines().count()), (2, 1), "{found:#?}");
        assert_contains(found.stderr, cause);
    }
    assert_contains(nodepulse(&["validate", "-f", "/dev/zero"], "").stderr, "larger than 8 MiB");
}

#[test]
fn a_folder_stands_for_its_manifests() {
    let machine = Machine::new();
    for (file, name) in [("b.yml", "b"), ("a.YAML", "a"), ("inner/c.yaml", "c"), (".hidden/d.yaml", "d")] {
        machine.write(file, CLEAN.replace("name: p", &format!("name: {name}")));
    }
    machine.write("README.md", "not: [yaml");
    machine.write("._a.yaml", [0, 5, 22, 7]);
    fs::create_dir(machine.path("empty")).unwrap();
    let path = |path: &str| machine.path(path).to_str().unwrap().to_owned();
    let names =
        |args: &[&str]| nodepulse(&[&["validate", "-o", "json"], args].concat(), CLEAN).json()["policies"].take();
    assert_eq!(names(&["-f", &path("")]), json!(["a", "b"]));
    assert_eq!(names(&["-R", "-f", &path("")]), json!(["a", "b", "c"]));
    assert_eq!(names(&["-f", &path("inner"), &path("b.yml"), "-f", "-"]), json!(["c", "b", "p"]));
    let stderr = nodepulse(&["validate", "-f", &path("empty"), &path("gone.yaml")], "").stderr;
    assert_contains(&stderr, "empty: holds no .yaml, .yml or .json file");
    assert_contains(&stderr, "gone.yaml: cannot be read");
}
