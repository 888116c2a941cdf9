//! The values that allow repair steps. `tests/kubelet` shows that the rights suffice.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::{CHART, HELMS, ON_A_CLUSTER, component, of_kind, only, render, tool};
use support::check::run;
use support::{assert_contains, items};

const CORDON: &str = "node.kubernetes.io/unschedulable";
const DOCUMENTED_TAINT: &str = "status-taint.cluster-autoscaler.kubernetes.io/nodepulse";

/// "ROLE VERB RESOURCE" for each rule of each ClusterRole, and "ROLE aggregates SELECTORS".
fn rights(objects: &[Value]) -> BTreeSet<String> {
    let mut rights = BTreeSet::new();
    for role in of_kind(objects, "ClusterRole").filter(|role| component(role) != "view") {
        let name = &role["metadata"]["name"];
        assert!(of_kind(objects, "ClusterRoleBinding").any(|binding| binding["roleRef"]["name"] == *name), "{name}");
        for rule in items(&role["rules"]) {
            for verb in items(&rule["verbs"]) {
                rights.extend(items(&rule["resources"]).iter().map(|resource| format!("{name} {verb} {resource}")));
            }
        }
        rights.extend(
            role.get("aggregationRule").map(|rule| format!("{name} aggregates {}", rule["clusterRoleSelectors"])),
        );
    }
    rights.iter().map(|right| right.replace('"', "")).collect()
}

/// The keys that the controller tolerates. The Job of an upgrade must tolerate them too, and the cordon in any case.
fn tolerated(objects: &[Value]) -> BTreeSet<&str> {
    fn keys(workload: &Value) -> BTreeSet<&str> {
        let tolerations = items(&workload["spec"]["template"]["spec"]["tolerations"]);
        tolerations.iter().map(|toleration| toleration["key"].as_str().unwrap()).collect()
    }
    let controllers = keys(only(objects, "Deployment"));
    let job = of_kind(objects, "Job").find(|job| component(job) == "update-crd").unwrap();
    assert_eq!(keys(job), &controllers | &[CORDON].into());
    controllers
}

#[test]
fn each_value_adds_its_own_rights_and_lets_the_controller_start_on_a_node_under_repair() {
    let defaults = render(&json!({}));
    assert!(tolerated(&defaults).is_empty());
    let offered = "aggregates [{matchLabels:{rbac.ext-remediation/aggregate-to-ext-remediation:true}}]";
    for (values, added) in [
        (
            json!({"agent": {"allowRepair": ["RestartUnit", "Reboot"]}}),
            ["get", "list", "watch"].map(|verb| format!("nodepulse-agent {verb} noderepairs")).to_vec(),
        ),
        (
            json!({"controller": {"allowRemediation": true}}),
            vec![
                format!("nodepulse-cleanup-remediation {offered}"),
                "nodepulse-controller get machines".into(),
                format!("nodepulse-controller-remediation {offered}"),
            ],
        ),
        (json!({"controller": {"allowNodeDeletion": true}}), vec!["nodepulse-controller delete nodes".into()]),
    ] {
        let objects = render(&values);
        assert_eq!(Vec::from_iter(&rights(&objects) - &rights(&defaults)), added);
        assert_eq!(tolerated(&objects), [CORDON, DOCUMENTED_TAINT].into());
        let arguments = &only(&objects, "DaemonSet")["spec"]["template"]["spec"]["containers"][0]["args"];
        let flag = items(arguments).iter().find_map(|argument| argument.as_str()?.strip_prefix("--allow-repair="));
        assert_eq!(flag, values.get("agent").map(|_| "RestartUnit,Reboot"));
    }
}

#[test]
fn the_right_to_make_pods_ends_at_one_namespace_that_is_not_the_releases() {
    let creating = |objects: &[Value]| -> Vec<_> {
        let creates_pods = |rule: &Value| {
            items(&rule["resources"]).contains(&"pods".into()) && items(&rule["verbs"]).contains(&"create".into())
        };
        let roles = objects.iter().filter(|role| items(&role["rules"]).iter().any(creates_pods));
        roles.map(|role| json!([role["kind"], role["metadata"]["namespace"]])).collect()
    };
    assert_eq!(creating(&render(&json!({}))), [Value::Null; 0]);
    assert_eq!(creating(&render(&json!({"controller": {"podNamespace": "steps"}}))), [json!(["Role", "steps"])]);
    for (value, refusal) in
        [("controller.podNamespace=own", "the release's own"), ("recipes.gpu-gate=true", "controller.podNamespace=")]
    {
        let flags =
            ["template", CHART, "--kube-version=1.30.0", "--namespace=own", "--set=image.repository=r", "--set", value];
        assert_contains(tool(HELMS[0], &flags, "").unwrap_err(), refusal);
    }
}

#[test]
fn the_controller_tolerates_the_taints_of_shipped_repairs() {
    let tainting = |key: &str| json!({"taint": {"key": key, "effect": "NoSchedule"}});
    let repairing = |key: &str| json!({"taint": tainting(key)["taint"], "repair": {"steps": [{"drain": {}}]}});
    let objects = render(&json!({
        "agent": {"allowRepair": ["Reboot"]},
        "controller": {"allowEviction": true, "tolerations": [{"key": "given", "operator": "Exists"}]},
        "policies": {"a": {"actions": [repairing("shipped"), tainting("no-repair")]}, "dropped": null},
        "catalogue": {"clock": {"actions": [repairing("added")]}, "dns": true},
        "recipes": {"reboot-for-updates": {"actions": {"reboot": tainting("tuned")}}},
    }));
    assert_eq!(tolerated(&objects), [CORDON, DOCUMENTED_TAINT, "given", "shipped", "added", "tuned"].into());
}

/// A graceful shutdown ends the Pods of DaemonSets, and their successors come only onto a node whose taints they tolerate.
#[test]
fn no_recipe_sets_a_taint() {
    let recipes = fs::read_dir("examples/actions").unwrap().map(|entry| fs::read_to_string(entry.unwrap().path()));
    let recipes: Vec<Value> = recipes.map(|text| serde_saphyr::from_str(&text.unwrap()).unwrap()).collect();
    let actions = recipes.iter().flat_map(|recipe| items(&recipe["spec"]["actions"]));
    assert_eq!(actions.filter_map(|action| action.get("taint")).collect::<Vec<_>>(), [&Value::Null; 0]);
}

/// `helm upgrade --reuse-values` puts the installed release's defaults in the place of the new chart's.
#[test]
fn the_defaults_of_release_0_1_can_be_reused() {
    let folder = tempfile::tempdir().unwrap();
    let reusing = folder.path().join("chart");
    run(Command::new("cp").args(["--recursive", CHART]).arg(&reusing), "").succeeded();
    fs::copy("tests/released/0.1.0/values.yaml", reusing.join("values.yaml")).unwrap();
    for values in ["log.level=info", "agent.allowRepair={Reboot}", "controller.allowRemediation=true"] {
        for helm in HELMS {
            let [reused, fresh] = [reusing.to_str().unwrap(), CHART].map(|chart| {
                let flags = [
                    "--kube-version=1.30.0",
                    ON_A_CLUSTER,
                    "--set=image.repository=r,catalogue.dns=true",
                    // The defaults that have changed since, as the changelog says.
                    "--set=controller.resources.limits.memory=512Mi,agent.maxUnavailable=34%",
                    "--set",
                    values,
                ];
                tool(helm, &[&["template", "nodepulse", chart][..], &flags].concat(), "").unwrap()
            });
            assert_eq!(reused, fresh, "{values}");
        }
    }
}
