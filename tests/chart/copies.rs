//! What `scripts/generate` writes under `charts/`.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::{CHART, names_in, of_kind, only, parse, tool};
use support::assert_contains;
use support::check::run;

#[test]
fn the_chart_has_no_links_and_its_copies_equal_their_sources() {
    assert_eq!(run(Command::new("find").args(["charts", "-type", "l"]), "").succeeded(), "");
    for (source, copy) in [("crds", "crds"), ("examples", "catalogue"), ("examples/actions", "recipes")] {
        let copy = format!("{CHART}/{copy}");
        assert_eq!(names_in(source), names_in(&copy), "run scripts/generate");
        for name in names_in(source) {
            let [source, copy] = [source, &copy].map(|folder| fs::read(format!("{folder}/{name}.yaml")).unwrap());
            assert!(source == copy, "the chart's {name}.yaml is out of date: run scripts/generate");
        }
    }
}

fn manifests(flags: &[&str]) -> Vec<Value> {
    let folder = tempfile::tempdir().unwrap();
    run(Command::new("scripts/manifests").arg(folder.path()).args(flags), "").succeeded();
    parse(&tool("kubectl", &["kustomize", folder.path().to_str().unwrap()], "").unwrap())
}

#[test]
fn the_plain_manifests_are_what_the_chart_renders() {
    let committed = parse(&tool("kubectl", &["kustomize", "charts/manifests"], "").unwrap());
    assert!(committed == manifests(&[]), "charts/manifests is out of date: run scripts/generate");
    assert_eq!(of_kind(&committed, "CustomResourceDefinition").count(), 2);
    assert!(committed.iter().all(|object| !object["metadata"].to_string().to_lowercase().contains("helm")));
}

#[test]
fn manifests_can_be_made_for_another_namespace_and_other_values() {
    let objects = manifests(&["--set", "catalogue.dns=true,image.repository=r", "--namespace", "ops"]);
    assert!(!json!(objects).to_string().contains("nodepulse-system"));
    assert_eq!(only(&objects, "Namespace")["metadata"]["name"], "ops");
    assert_eq!(only(&objects, "NodeConditionPolicy")["metadata"]["name"], "dns");
    assert_contains(only(&objects, "DaemonSet").to_string(), r#""image":"r:"#);

    let folder = tempfile::tempdir().unwrap();
    for (flags, remedy) in [(&["--namespace"][..], "not a namespace's name"), (&["--set=agnet.port=1"], "agnet")] {
        let finished = run(Command::new("scripts/manifests").arg(folder.path()).args(flags), "");
        assert!(finished.code != 0 && finished.stderr.contains(remedy), "{finished:#?}");
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
    }
}
