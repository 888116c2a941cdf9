//! One-shot commands, chosen to give every documented exit code and to fill every field of their JSON and YAML.

use serde_json::{Value, json};

use super::input;
use super::version::Version;
use support::check::{Finished, run};
use support::cluster::Cluster;
use support::control_plane::kubeconfig;
use support::http::closed_port;
use support::process::Machine;

/// Prose and measurements. Scripts can rely on the presence and type of these fields, but not on their values.
pub const MAY_DIFFER: [&str; 6] =
    ["message", "remarks", "releasedBy", "invalid", "durationSeconds", "heartbeatAgeSeconds"];

const OFFLINE: [&str; 24] = [
    "check -o json -f check.yaml --host-root host/healthy",
    "check -o json -f check.yaml --host-root host/unhealthy",
    "check -o json -f check.yaml --host-root host/unknown",
    "check -f invalid.yaml",
    "validate -o json -f check.yaml",
    "validate -o json -f invalid.yaml",
    "validate -o json -f absent.yaml",
    "import npd npd-kernel-monitor.json npd-custom-plugin.json",
    "import npd absent.json",
    "test passes.yaml",
    "test fails.yaml",
    "test absent.yaml",
    "plan -f invalid.yaml",
    "completions bash",
    "crd",
    "status --no-such-flag",
    "no-such-command",
    // The API server refuses connections.
    "status",
    "plan -f check.yaml",
    "ack node",
    "crd --apply",
    "cleanup --wait-seconds 0",
    "agent --node-name node --kubeconfig absent",
    "controller --kubeconfig absent",
];

/// By command line: the exit code, and the output if it is meant for programs.
pub fn offline(version: &Version) -> Value {
    let (machine, (port, _held)) = (Machine::new(), closed_port());
    machine.write("kubeconfig", kubeconfig(&format!("http://127.0.0.1:{port}"), "none"));
    let outcomes = OFFLINE.map(|line| {
        let mut command = version.command();
        command.args(line.split(' ')).current_dir(input("")).env("KUBECONFIG", machine.path("kubeconfig"));
        (line, outcome(line, &run(&mut command, "")))
    });
    Value::from_iter(outcomes)
}

/// The same for `status` and `plan`, on the Nodes of `fleet`.
pub fn status(version: &Version, cluster: &Cluster) -> Value {
    let nodes = cluster.list(support::cluster::NODES);
    let each_node = nodes.iter().map(|node| format!("status -o json --node {}", super::name_of(node)));
    let lines = each_node.chain(
        [
            "status -o yaml gate",
            "status --node absent",
            "plan -o json -f planned.yaml",
            "repairs -o json --since 3650d",
        ]
        .map(String::from),
    );
    let ask = |line: &str| {
        let mut command = version.command();
        command.args(line.split(' ')).current_dir(input("")).env("KUBECONFIG", cluster.kubeconfig());
        outcome(line, &run(&mut command, ""))
    };
    lines.map(|line| (line.clone(), ask(&line))).collect()
}

fn outcome(line: &str, finished: &Finished) -> Value {
    let mut outcome = json!({"exitCode": finished.code});
    if line.contains("-o json") {
        outcome["output"] = finished.json();
    } else if line.contains("-o yaml") || line.starts_with("import") {
        outcome["output"] = serde_saphyr::from_multiple::<Value>(&finished.stdout).unwrap().into();
    }
    outcome
}
