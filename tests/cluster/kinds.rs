//! The probe kinds and examples that need the agent: those that watch Pods, or compare one run with the last.

use std::io::{Read, Write};
use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use serde_json::{Value, json};

use support::check::probe;
use support::cluster::{Cluster, PODS, agent_command};
use support::control_plane::kubeconfig;
use support::process::{Machine, Process};
use support::proxy::Proxy;
use support::systemd::Systemd;
use support::{
    PATIENCE, assert_contains, flag_policy, http, merged, policy, repository, wait_eq, wait_for, wait_until,
};

/// An example with its waits cut short, and nothing else changed.
pub fn hurried(name: &str) -> Value {
    let text = std::fs::read_to_string(repository(&format!("examples/{name}.yaml"))).unwrap();
    let mut example: Value = serde_saphyr::from_str(&text).unwrap();
    for probe in example["spec"]["probes"].as_array_mut().unwrap() {
        *probe = merged(probe.take(), json!({"periodSeconds": 1, "timeoutSeconds": 30, "failureThreshold": 1}));
    }
    merged(example, json!({"spec": {"heartbeatSeconds": 1, "startupGraceSeconds": 0}}))
}

/// A policy whose condition `C` shows the value of `expression` in its message.
pub fn showing(kind: Value, expression: &str) -> Value {
    let shown = json!({
        "name": "shown", "expect": "false", "messageExpression": format!("string({expression})"),
        "periodSeconds": 1, "timeoutSeconds": 30, "failureThreshold": 1,
    });
    let conditions = json!([{"type": "C", "trueWhen": "Failing", "probes": ["shown"]}]);
    policy("p", json!({"heartbeatSeconds": 1, "probes": [merged(shown, kind)], "conditions": conditions}))
}

#[track_caller]
fn wait_to_show(cluster: &Cluster, value: &str) {
    wait_eq(|| cluster.condition("n", "C")["message"].take(), format!("shown: {value}"));
}

fn add_pod(cluster: &Cluster, name: &str, node: &str, app: &str) {
    let spec = json!({"nodeName": node, "containers": [{"name": "main", "image": "none"}]});
    cluster.create(PODS, &json!({"metadata": {"name": name, "labels": {"k8s-app": app}}, "spec": spec}));
}

/// As the kubelet would.
fn report_pod(cluster: &Cluster, name: &str, phase: &str, ready: &str, restarts: u32) {
    let status = json!({"status": {
        "phase": phase, "conditions": [{"type": "Ready", "status": ready}],
        "containerStatuses": [{"name": "main", "image": "none", "imageID": "", "ready": true, "restartCount": restarts}],
    }});
    cluster.call("PATCH", &format!("{PODS}/{name}/status"), "application/merge-patch+json", &status).unwrap();
}

#[test]
fn a_pod_probe_counts_the_matching_pods_of_this_node() {
    let (cluster, machine) = (Cluster::new(), Machine::new());
    cluster.add_node("n");
    for (name, node, app) in [("a", "n", "web"), ("b", "n", "web"), ("other", "n", "db"), ("away", "m", "web")] {
        add_pod(&cluster, name, node, app);
        report_pod(&cluster, name, "Running", "True", 2);
    }
    let watching = |namespace: &str| {
        let pod = json!({"pod": {"namespace": namespace, "selector": {"matchLabels": {"k8s-app": "web"}}}});
        cluster.apply(&showing(pod, "[self.count, self.ready, self.restarts].map(n, string(n)).join(' ')"));
    };
    watching("default");
    let _agent = cluster.agent("n", &machine);
    wait_to_show(&cluster, "2 2 4");
    report_pod(&cluster, "a", "Running", "False", 5);
    wait_to_show(&cluster, "2 1 7");
    report_pod(&cluster, "a", "Failed", "False", 5);
    wait_to_show(&cluster, "1 1 2");
    // With no kubelet to end it, it stays in deletion.
    cluster.delete(&format!("{PODS}/b"));
    wait_to_show(&cluster, "1 0 2");
    watching("kube-system");
    wait_to_show(&cluster, "0 0 0");
}

#[test]
fn pods_are_watched_only_on_this_node_and_only_while_a_policy_needs_them() {
    let (cluster, machine) = (Cluster::new(), Machine::new());
    // The audit log of Kubernetes 1.30 calls each watch complete as soon as it starts.
    let proxy = Proxy::start(&cluster);
    let open_watches = || proxy.open_watches("/pods?");
    cluster.add_node("n");
    cluster.apply(&flag_policy("flag", "Flag", json!({})));
    let selector = json!({"spec": {"nodeSelector": {"matchLabels": {"pool": "b"}}}});
    cluster.apply(&merged(showing(json!({"pod": {}}), "self.count"), selector));
    let _agent = Process::start(&mut agent_command(proxy.kubeconfig(), "n", &machine));
    cluster.wait_for_heartbeats("n", "Flag", 2);
    assert_eq!(cluster.audited("list", &["/pods"]).len(), 0);

    for round in 1..=2 {
        add_pod(&cluster, &format!("pod-{round}"), "n", "web");
        cluster.patch_node("n", &json!({"metadata": {"labels": {"pool": "b"}}}));
        wait_to_show(&cluster, &round.to_string());
        wait_eq(open_watches, 1);
        cluster.patch_node("n", &json!({"metadata": {"labels": {"pool": "a"}}}));
        wait_eq(open_watches, 0);
    }
    assert!(proxy.requests("GET /api/v1/pods").iter().all(|request| request.contains("spec.nodeName%3Dn%2C")));
}

#[test]
fn pods_that_cannot_be_watched_are_an_error_and_no_verdict() {
    probe(json!({"pod": {}})).is("Error", "needs the agent and a cluster");

    let (cluster, machine) = (Cluster::disposable(), Machine::new());
    let kubectl = |line: &str| cluster.kubectl(&line.split(' ').collect::<Vec<_>>(), "").succeeded();
    let grant = |name: &str, resources: &str| {
        kubectl(&format!("create clusterrole {name} --verb=get,list,watch,patch --resource={resources}"));
        kubectl(&format!("create clusterrolebinding {name} --clusterrole={name} --serviceaccount=default:agent"));
    };
    kubectl("create serviceaccount agent");
    grant("agent", "nodes,nodes/status,nodeconditionpolicies.nodepulse.io");
    let server = kubectl("config view -o jsonpath={.clusters[0].cluster.server}");
    machine.write("kubeconfig", kubeconfig(&server, kubectl("create token agent").trim()));
    cluster.add_node("n");
    cluster.apply(&showing(json!({"pod": {}}), "self.count"));
    let history = cluster.record();
    let _agent = Process::start(&mut agent_command(&machine.path("kubeconfig"), "n", &machine));
    let unknown = cluster.wait_for_state("n", "C", "Unknown/ProbeError");
    assert_contains(unknown["message"].as_str().unwrap(), "agent.watchPods=true");
    assert!(!history.states(&cluster, "n", "C").iter().any(|state| state.starts_with("True")));
    grant("pods", "pods");
    wait_to_show(&cluster, "0");
}

#[test]
fn the_cni_example_follows_the_plugins_pod() {
    let (cluster, machine) = (Cluster::new(), Machine::new());
    cluster.add_node("n");
    for (name, app, host_network) in
        [("plugin", "cilium", true), ("proxy", "kube-proxy", true), ("tenant", "cilium", false)]
    {
        let fields = json!({"metadata": {"labels": {"k8s-app": app}}, "spec": {"hostNetwork": host_network}});
        support::pods::add_pod(&cluster, name, "n", fields);
    }
    cluster.apply(&hurried("cni"));
    let _agent = cluster.agent("n", &machine);
    for (ready, state) in [("False", "False/PluginPodNotReady"), ("True", "True/ProbesPassing")] {
        report_pod(&cluster, "plugin", "Running", ready, 0);
        cluster.wait_for_state("n", "NetworkPluginReady", state);
    }
    cluster.delete(&format!("{PODS}/plugin?gracePeriodSeconds=0"));
    cluster.wait_for_state("n", "NetworkPluginReady", "False/PluginPodNotReady");
}

#[test]
fn a_metrics_increase_survives_a_counter_reset() {
    let (cluster, machine, scrapes) = (Cluster::new(), Machine::new(), Arc::new(AtomicU32::new(0)));
    // From 1000 it falls to 7, and grows by 7 from there.
    let served = Arc::clone(&scrapes);
    let port = http::serve(move |_| {
        let value = Some(7 * served.fetch_add(1, Ordering::SeqCst)).filter(|value| *value > 0).unwrap_or(1000);
        http::response(200, "", &format!("# TYPE errors counter\nerrors_total {value}\n# EOF\n"))
    });
    cluster.add_node("n");
    let expect = "self.increase == (self.values[0] == 1000 ? 0 : 7)";
    cluster.apply(&showing(json!({"metric": {"port": port, "name": "errors_total"}, "expect": expect}), "0"));
    let agent = cluster.agent("n", &machine);
    let runs = |result: &str| agent.metric(&format!(r#"probe_runs_total{{policy="p",probe="shown",result="{result}""#));
    wait_for(|| runs("pass"), |passes| *passes >= 3.0);
    assert!(runs("fail") + runs("error") < 1.0);
}

#[test]
fn the_restart_loops_example_counts_the_restarts_of_a_real_systemd() {
    let (cluster, machine) = (Cluster::new(), Machine::new());
    // It crashes once for each file in `crashes`.
    let script = r#"while sleep 0.05; do for file in *; do rm "$file" 2>/dev/null && exit 1; done; done"#;
    machine.write("kubelet", format!("cd {} || exit\n{script}\n", machine.path("crashes").display()));
    std::fs::create_dir(machine.path("crashes")).unwrap();
    let kubelet = format!("Restart=always\nRestartSec=10ms\nExecStart=sh {}", machine.path("kubelet").display());
    let services = [("kubelet", kubelet.as_str()), ("containerd", "ExecStart=sleep infinity")];
    let Some(systemd) = Systemd::start(&machine, &services) else { return };
    systemd.ask("StartUnit", "kubelet.service");
    systemd.ask("StartUnit", "containerd.service");
    cluster.add_node("n");
    cluster.apply(&hurried("restart-loops"));
    cluster.apply(&showing(json!({"systemd": {"unit": "kubelet"}}), "self.subState + ' ' + string(self.restarts)"));
    let _agent = cluster.agent("n", &machine);
    wait_to_show(&cluster, "running 0");

    systemd.ask("RestartUnit", "kubelet.service");
    wait_to_show(&cluster, "running 1");
    cluster.wait_for_state("n", "ServiceRestartLoop", "False/ProbesPassing");

    (0..6).for_each(|crash| machine.write(&format!("crashes/{crash}"), ""));
    wait_to_show(&cluster, "running 7");
    cluster.wait_for_state("n", "ServiceRestartLoop", "True/KubeletRestarting");
}

#[test]
fn a_run_that_times_out_closes_its_connection() {
    let (cluster, machine) = (Cluster::new(), Machine::new());
    let path = "/run/dbus/system_bus_socket";
    std::fs::create_dir_all(machine.path("run/dbus")).unwrap();
    cluster.add_node("n");
    let _agent = cluster.agent("n", &machine);
    for kind in [
        json!({"systemd": {"unit": "kubelet"}}),
        json!({"grpc": {"socketPath": path}}),
        json!({"metric": {"socketPath": path, "name": "up"}}),
    ] {
        let silent = UnixListener::bind(machine.path(path)).unwrap();
        cluster.apply(&showing(merged(kind.clone(), json!({"timeoutSeconds": 1})), "0"));
        // The first may be a last run of the kind before.
        for mut connection in silent.incoming().take(2).map(Result::unwrap) {
            connection.set_read_timeout(Some(PATIENCE)).unwrap();
            connection.read_to_end(&mut Vec::new()).unwrap_or_else(|error| panic!("{kind}: {error}"));
            // The end of the stream could also be a connection that is only half closed.
            wait_until(|| connection.write(&[]).is_err());
        }
        machine.remove(path);
    }
}
