//! What some distributions need. `tests/kubelet` runs under GKE's limit on priority classes.

use serde_json::{Value, json};

use crate::{ON_A_CLUSTER, component, names_in, of_kind, only, parse, template};
use support::items;

fn rendered(values: &Value, flag: &str) -> Vec<Value> {
    parse(&template("helm4", values, &[ON_A_CLUSTER, flag]).unwrap())
}

#[test]
fn a_quota_covers_only_the_system_classes_in_use_outside_kube_system() {
    let class = |name| json!({"priorityClassName": name});
    for (values, flag, expected) in [
        (json!({"controller": class("high")}), "--namespace=ops", vec![r#"priority ["system-node-critical"]"#]),
        (json!({"controller": class("high"), "agent": class("")}), "--namespace=ops", vec![]),
        (json!({}), "--namespace=kube-system", vec![]),
    ] {
        let objects = rendered(&values, flag);
        let describe =
            |quota| format!("{} {}", component(quota), quota["spec"]["scopeSelector"]["matchExpressions"][0]["values"]);
        assert_eq!(of_kind(&objects, "ResourceQuota").map(describe).collect::<Vec<_>>(), expected, "{values}");
    }
}

#[test]
fn only_on_openshift_the_agent_gets_an_scc_and_a_type_that_may_read_the_host() {
    let openshift = "--api-versions=security.openshift.io/v1";
    let given = json!({"agent": {"seLinuxOptions": {"type": "control_t"}}});
    for (values, flag, users, type_) in [
        (json!({}), ON_A_CLUSTER, vec![], Value::Null),
        (json!({}), openshift, vec!["agent"], json!("spc_t")),
        (given, openshift, vec!["agent"], json!("control_t")),
    ] {
        let objects = rendered(&values, flag);
        let roles = objects.iter().filter(|role| role["rules"].to_string().contains("securitycontextconstraints"));
        assert_eq!(roles.map(component).collect::<Vec<_>>(), users);
        let container = &only(&objects, "DaemonSet")["spec"]["template"]["spec"]["containers"][0];
        assert_eq!(container["securityContext"]["seLinuxOptions"]["type"], type_);
    }
}

/// It copies any other taint from a node into its idea of a new one, and then finds no Pod that would fit there.
#[test]
fn no_examples_taint_keeps_cluster_autoscaler_from_adding_nodes() {
    let mut keys = Vec::new();
    for name in names_in("examples/actions") {
        for policy in parse(&std::fs::read_to_string(format!("examples/actions/{name}.yaml")).unwrap()) {
            for action in items(&policy["spec"]["actions"]) {
                keys.extend(action["taint"]["key"].as_str().map(|key| (key.to_owned(), "status")));
                keys.extend(action["removeTaint"]["key"].as_str().map(|key| (key.to_owned(), "startup")));
            }
        }
    }
    assert!(!keys.is_empty());
    for (key, kind) in keys {
        assert!(key.starts_with(&format!("{kind}-taint.cluster-autoscaler.kubernetes.io/")), "{key}");
    }
}
