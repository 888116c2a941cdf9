use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::{of_kind, only, render};

fn pod(workload: &Value) -> &Value {
    &workload["spec"]["template"]["spec"]
}

fn container(workload: &Value) -> &Value {
    &pod(workload)["containers"][0]
}

fn strings(list: &Value) -> Vec<&str> {
    list.as_array().unwrap().iter().map(|item| item.as_str().unwrap()).collect()
}

fn workloads(objects: &[Value]) -> Vec<&Value> {
    let found: Vec<_> = objects.iter().filter(|object| pod(object).is_object()).collect();
    assert_eq!(found.len(), 4);
    found
}

#[test]
fn defaults_are_locked_down() {
    let objects = render(&json!({}));
    for workload in workloads(&objects) {
        let context = &container(workload)["securityContext"];
        assert_eq!(context["capabilities"], json!({"drop": ["ALL"]}));
        assert_eq!(context["privileged"], Value::Null);
        assert_eq!(context["allowPrivilegeEscalation"], false);
        assert_eq!(context["readOnlyRootFilesystem"], true);
        assert_eq!(context["runAsNonRoot"] == true, workload["kind"] != "DaemonSet");
    }
    let agent = container(only(&objects, "DaemonSet"));
    assert!(!strings(&agent["args"]).contains(&"--allow-exec"));
    assert!(strings(&agent["args"]).contains(&"--listen=127.0.0.1:20290"));
    assert_eq!(agent["volumeMounts"][0]["readOnly"], true);
}

#[test]
fn only_an_agent_that_runs_commands_shares_the_nodes_processes() {
    for (values, expected) in [(json!({"privileged": true}), Value::Null), (json!({"allowExec": true}), json!(true))] {
        let objects = render(&json!({"agent": values}));
        let agent = pod(only(&objects, "DaemonSet"));
        assert_eq!([&agent["hostPID"], &agent["hostIPC"]], [&expected; 2]);
    }
}

#[test]
fn no_role_has_a_wildcard_and_agents_write_only_what_the_admission_policy_guards() {
    let objects = render(&json!({"agent": {"allowRepair": ["Reboot"], "watchPods": true}}));
    let mut agent_writes = BTreeSet::new();
    for role in of_kind(&objects, "ClusterRole").chain(of_kind(&objects, "Role")) {
        assert!(!role["rules"].to_string().contains('*'), "{role}");
        for rule in role["rules"].as_array().unwrap() {
            let writes = strings(&rule["verbs"]).iter().any(|verb| !["get", "list", "watch"].contains(verb));
            if writes && role["metadata"]["labels"]["app.kubernetes.io/component"] == "agent" {
                agent_writes.extend(strings(&rule["resources"]));
            }
        }
    }
    let is_the_agents = |policy: &&Value| policy["metadata"]["name"] == "nodepulse-agent";
    let policy = of_kind(&objects, "ValidatingAdmissionPolicy").find(is_the_agents).unwrap();
    let guarded = &policy["spec"]["matchConstraints"]["resourceRules"];
    assert_eq!(agent_writes, guarded.as_array().unwrap().iter().flat_map(|rule| strings(&rule["resources"])).collect());
}

#[test]
fn common_values_reach_every_pod_and_cannot_break_a_selector() {
    let digest = format!("sha256:{}", "a".repeat(64));
    let objects = render(&json!({
        "image": {"repository": "r.example.com/np", "tag": "ignored", "digest": digest},
        "imagePullSecrets": [{"name": "pull"}],
        "fullnameOverride": "health",
        "commonLabels": {"team": "sre", "app.kubernetes.io/name": "other"},
    }));
    for object in &objects {
        assert_eq!(object["metadata"]["labels"]["team"], "sre", "{object}");
        assert!(object["metadata"]["name"].as_str().unwrap().starts_with("health-"), "{object}");
    }
    for workload in workloads(&objects) {
        assert_eq!(container(workload)["image"], format!("r.example.com/np@{digest}"));
        assert_eq!(pod(workload)["imagePullSecrets"], json!([{"name": "pull"}]));
        let labels = &workload["spec"]["template"]["metadata"]["labels"];
        assert_eq!([&labels["team"], &labels["app.kubernetes.io/name"]], ["sre", "nodepulse"]);
    }
}

#[test]
fn each_roles_values_reach_its_pods() {
    for (role, kind) in [("agent", "DaemonSet"), ("controller", "Deployment")] {
        let values = json!({
            "priorityClassName": "high",
            "tolerations": [{"key": "a", "operator": "Exists"}],
            "affinity": {"nodeAffinity": {}},
            "nodeSelector": {"pool": "a", "kubernetes.io/os": "linux"},
            "resources": {"limits": {"memory": "1Gi"}},
            "podLabels": {"a": "1"},
            "podAnnotations": {"b": "2"},
            "extraArgs": ["--dry-run"],
            "extraEnv": [{"name": "C", "value": "3"}],
            "port": 4000,
        });
        let objects = render(&json!({role: values}));
        let workload = only(&objects, kind);
        for field in ["priorityClassName", "tolerations", "affinity", "nodeSelector"] {
            assert_eq!(pod(workload)[field], values[field], "{role}.{field}");
        }
        let (metadata, container) = (&workload["spec"]["template"]["metadata"], container(workload));
        assert_eq!([&metadata["labels"]["a"], &metadata["annotations"]["b"]], ["1", "2"]);
        assert_eq!(container["resources"]["limits"]["memory"], "1Gi");
        assert_eq!(strings(&container["args"]).last(), Some(&"--dry-run"));
        assert!(container["env"].as_array().unwrap().contains(&values["extraEnv"][0]));
        assert_eq!(container["ports"][0]["containerPort"], 4000);
        assert!(strings(&container["args"]).iter().any(|argument| argument.ends_with(":4000")));
    }
}

#[test]
fn optional_parts_can_be_left_out() {
    let off = json!({"enabled": false});
    let objects = render(&json!({
        "admissionPolicy": off, "updateCRD": off, "cleanup": off, "priorityQuota": off, "viewRole": off,
        "controller": {"disruptionBudget": off},
    }));
    let kinds: BTreeSet<_> = objects.iter().map(|object| object["kind"].as_str().unwrap()).collect();
    let needed =
        ["ClusterRole", "ClusterRoleBinding", "DaemonSet", "Deployment", "Role", "RoleBinding", "ServiceAccount"];
    assert_eq!(kinds, needed.into());
    assert_eq!(of_kind(&objects, "ServiceAccount").count(), 2);
    assert_eq!(of_kind(&objects, "ClusterRole").count(), 2);
}

#[test]
fn a_pod_monitor_can_reach_both_roles() {
    let objects = render(&json!({"podMonitor": {"enabled": true, "labels": {"release": "prometheus"}}}));
    let monitor = only(&objects, "PodMonitor");
    assert_eq!(monitor["metadata"]["labels"]["release"], "prometheus");
    for workload in ["DaemonSet", "Deployment"].map(|kind| only(&objects, kind)) {
        for (key, value) in monitor["spec"]["selector"]["matchLabels"].as_object().unwrap() {
            assert_eq!(&workload["spec"]["template"]["metadata"]["labels"][key], value);
        }
        let container = container(workload);
        assert_eq!(container["ports"][0]["name"], monitor["spec"]["podMetricsEndpoints"][0]["port"]);
        assert!(strings(&container["args"]).iter().any(|argument| argument.starts_with("--listen=$(POD_IP):")));
        assert_eq!(container["readinessProbe"]["httpGet"]["host"], Value::Null);
    }
}

#[test]
fn one_node_that_is_dead_or_reboots_holds_up_no_upgrade() {
    let objects = render(&json!({"catalogue": {"dns": true}}));
    // The DaemonSet controller rounds up, and counts the dead node's agent among the unavailable.
    let share = &only(&objects, "DaemonSet")["spec"]["updateStrategy"]["rollingUpdate"]["maxUnavailable"];
    let percent: u32 = share.as_str().unwrap().trim_end_matches('%').parse().unwrap();
    assert_eq!((3 * percent).div_ceil(100), 2);
    let retries: Vec<_> = of_kind(&objects, "Job").map(|job| job["spec"]["backoffLimit"].as_u64().unwrap()).collect();
    assert!(retries.len() == 3 && !retries.contains(&0), "{retries:?}");
}

#[test]
fn eviction_rights_and_the_clusters_limits_follow_their_values() {
    for (values, evicts, limits) in [
        (json!({}), false, ["--max-disrupted-nodes=20%", "--orphan-grace-seconds=60"]),
        (
            json!({"allowEviction": true, "maxDisruptedNodes": 0, "orphanGraceSeconds": 5}),
            true,
            ["--max-disrupted-nodes=0", "--orphan-grace-seconds=5"],
        ),
    ] {
        let objects = render(&json!({"controller": values}));
        assert_eq!(of_kind(&objects, "ClusterRole").any(|role| role.to_string().contains("pods/eviction")), evicts);
        let arguments = strings(&container(only(&objects, "Deployment"))["args"]);
        assert!(limits.iter().all(|limit| arguments.contains(limit)), "{arguments:?}");
    }
}
