//! The catalogue's `pod-starts`. No kubelet runs here, so the test writes what one would.

use chrono::{SecondsFormat, TimeDelta, Utc};
use serde_json::{Value, json};

use support::cluster::Cluster;
use support::process::Machine;
use support::{assert_contains, repository};

const TYPE: &str = "PodStartProblem";

fn time(seconds_ago: i64) -> String {
    (Utc::now() - TimeDelta::seconds(seconds_ago)).to_rfc3339_opts(SecondsFormat::Secs, true)
}

fn add_pod(cluster: &Cluster, namespace: &str, name: &str, has_sandbox: &str, seconds_ago: i64) -> Value {
    let pods = format!("/api/v1/namespaces/{namespace}/pods");
    let spec = json!({"nodeName": "n", "containers": [{"name": "c", "image": "i"}]});
    let pod = cluster.create(&pods, &json!({"metadata": {"name": name}, "spec": spec}));
    let condition =
        json!({"type": "PodReadyToStartContainers", "status": has_sandbox, "lastTransitionTime": time(seconds_ago)});
    let status = json!({"status": {"conditions": [condition]}});
    cluster.call("PATCH", &format!("{pods}/{name}/status"), "application/merge-patch+json", &status).unwrap();
    pod
}

fn add_stuck_pod(cluster: &Cluster, namespace: &str, name: &str, reason: &str) {
    add_event(cluster, &add_pod(cluster, namespace, name, "False", 29), reason, 0);
}

fn add_event(cluster: &Cluster, pod: &Value, reason: &str, seconds_ago: i64) {
    let [namespace, name, uid] = ["namespace", "name", "uid"].map(|field| pod["metadata"][field].as_str().unwrap());
    let event = json!({
        "metadata": {"generateName": name}, "involvedObject": {"kind": "Pod", "namespace": namespace, "name": name, "uid": uid},
        "reason": reason, "message": "rpc error: code = Unknown desc = no IP addresses available",
        "source": {"component": "kubelet", "host": "n"}, "lastTimestamp": time(seconds_ago),
    });
    cluster.create(&format!("/api/v1/namespaces/{namespace}/events"), &event);
}

#[test]
fn one_tenant_raises_nothing_and_two_do_until_a_pod_has_started_even_across_a_restart() {
    let (cluster, machine) = (Cluster::disposable(), Machine::new());
    machine.write("/proc/uptime", "1000.0 1000.0");
    cluster.add_node("n");
    let text = std::fs::read_to_string(repository("examples/pod-starts.yaml")).unwrap();
    let mut policy: Value = serde_saphyr::from_str(&text).unwrap();
    policy["spec"]["probes"][0]["periodSeconds"] = 1.into();
    (policy["spec"]["startupGraceSeconds"], policy["spec"]["heartbeatSeconds"]) = (0.into(), 2.into());
    cluster.apply(&policy);
    (0..200).for_each(|index| add_stuck_pod(&cluster, "default", &format!("bad-{index}"), "FailedCreatePodSandBox"));
    add_stuck_pod(&cluster, "kube-public", "lacks-a-secret", "FailedMount");
    // Their sandboxes have failed once, but that is not what they wait for now.
    for (name, events) in [
        ("failed-long-ago", [("FailedCreatePodSandBox", 3000), ("Scheduled", 3100)]),
        ("lacks-a-config-map", [("FailedCreatePodSandBox", 20), ("FailedMount", 1)]),
        ("lacks-its-image", [("FailedCreatePodSandBox", 20), ("ErrImageNeverPull", 1)]),
    ] {
        let pod = add_pod(&cluster, "kube-public", name, "False", 3000);
        for (reason, seconds_ago) in events {
            add_event(&cluster, &pod, reason, seconds_ago);
        }
    }
    let (history, mut agent) = (cluster.record(), cluster.agent("n", &machine));
    cluster.wait_for_state("n", TYPE, "False/ProbesPassing");
    cluster.wait_for_heartbeats("n", TYPE, 3);
    assert!(history.states(&cluster, "n", TYPE).iter().all(|state| !state.starts_with("True")));
    assert!((4..=12).contains(&cluster.audited("list", &["/events", "involvedObject.uid"]).len()));

    add_stuck_pod(&cluster, "kube-system", "bad", "FailedCreatePodSandBox");
    let found = cluster.wait_for_state("n", TYPE, "True/SandboxesFail");
    assert_contains(found["message"].as_str().unwrap(), "Pods of 2 namespaces cannot start: no IP addresses available");
    cluster.delete("/api/v1/namespaces/kube-system/pods/bad?gracePeriodSeconds=0");
    agent.kill();
    let _agent = cluster.agent("n", &machine);
    cluster.wait_for_heartbeats("n", TYPE, 3);
    assert_eq!(history.states(&cluster, "n", TYPE).last().unwrap(), "True/SandboxesFail");

    add_pod(&cluster, "default", "good", "True", 0);
    cluster.wait_for_state("n", TYPE, "False/ProbesPassing");
}
