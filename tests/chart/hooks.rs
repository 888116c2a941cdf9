//! When the Jobs are rendered, and where they may run.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::{ON_A_CLUSTER, component, of_kind, parse, render, template};
use support::items;

#[test]
fn hooks_are_rendered_only_for_a_tool_that_runs_them() {
    for (helm, flags, expected) in [
        ("helm3", &[][..], ""),
        ("helm4", &[], ""),
        ("helm3", &[ON_A_CLUSTER], "cleanup update-crd validate"),
        ("helm3", &[ON_A_CLUSTER, "--set=catalogue.dns=false"], "cleanup update-crd"),
        ("helm3", &[ON_A_CLUSTER, "--set=validatePolicies.enabled=false"], "cleanup update-crd"),
        ("helm4", &[ON_A_CLUSTER], "cleanup update-crd validate"),
        ("helm4", &["--set=hooks=Always"], "cleanup update-crd validate"),
        ("helm4", &[ON_A_CLUSTER, "--set=hooks=Never"], ""),
    ] {
        let objects = parse(&template(helm, &json!({"catalogue": {"dns": true}}), flags).unwrap());
        let (hooks, others): (Vec<_>, Vec<_>) =
            objects.iter().partition(|object| object["metadata"]["annotations"]["helm.sh/hook"].is_string());
        let jobs: BTreeSet<_> = hooks.into_iter().map(component).collect();
        assert!(others.iter().all(|object| object["kind"] != "Job" && !jobs.contains(component(object))));
        assert_eq!(Vec::from_iter(jobs).join(" "), expected, "{helm} {flags:?}");
    }
}

fn cleanup_pod(values: &Value) -> Value {
    let objects = render(values);
    of_kind(&objects, "Job").find(|job| component(job) == "cleanup").unwrap()["spec"]["template"]["spec"].clone()
}

#[test]
fn the_cleanup_keeps_to_the_controllers_nodes_and_does_not_stay_on_a_dead_one() {
    let affinity = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": []}});
    let controller = json!({
        "nodeSelector": {"pool": "trusted"}, "affinity": {"nodeAffinity": affinity}, "tolerations": [{"operator": "Exists"}],
    });
    let pod = cleanup_pod(&json!({"controller": controller}));
    assert_eq!([&pod["nodeSelector"]["pool"], &pod["affinity"]["nodeAffinity"]], [&json!("trusted"), &affinity]);
    for key in ["node.kubernetes.io/unreachable", "node.kubernetes.io/not-ready"] {
        let first = items(&pod["tolerations"]).iter().find(|one| one["key"].is_null() || one["key"] == key);
        assert_eq!(first.unwrap()["tolerationSeconds"], 0, "{key}");
    }

    let narrow = cleanup_pod(&json!({"cleanup": {"tolerateAllTaints": false}}));
    let keys: Vec<_> = items(&narrow["tolerations"]).iter().map(|one| &one["key"]).collect();
    assert_eq!(keys, ["node.kubernetes.io/unschedulable"]);
}
