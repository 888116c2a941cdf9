//! What `nodepulse plan` costs when its policy is triggered on every node of a large fleet, and what old repairs add to
//! it and to `nodepulse status`.

use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::Options;
use crate::fleet::{Fleet, name};
use crate::measure::{median, report};
use support::check::run as run_command;
use support::cluster::Cluster;
use support::{items, merged, policy};

pub fn run(options: &Options) {
    with_old_repairs(options);
    on_every_node(options);
}

fn with_old_repairs(options: &Options) {
    const SIZE: usize = 300;
    let cluster = Cluster::disposable();
    let fleet = Fleet::new(&cluster);
    fleet.grow_to(SIZE);
    fleet.patch_each(0..60, Duration::ZERO, &json!({"status": {"conditions": [{"type": "C", "status": "True"}]}}));
    let (when, steps) = (json!({"anyOf": [{"type": "C", "status": "True"}]}), json!([{"drain": {}}, {"reboot": {}}]));
    let action = json!({"name": "a", "when": when, "repair": {"steps": steps}});
    let repairing = policy("p", json!({"nodeSelector": {"matchLabels": {"pool": "a"}}, "actions": [action]}));
    cluster.apply(&repairing);
    for count in [0, 20_000] {
        fleet.add_old_repairs(&cluster, count);
        for arguments in ["status", &format!("status --node {}", name(0)), "plan -f -"] {
            let time = |_| {
                let (began, mut command) = (Instant::now(), Command::new(&options.nodepulse));
                command.args(arguments.split(' ')).env("KUBECONFIG", cluster.kubeconfig());
                run_command(&mut command, repairing.to_string()).succeeded();
                began.elapsed().as_secs_f64()
            };
            let seconds = median((0..5).map(time).collect());
            report(&format!("{arguments}, with {count} old repairs"), &format!("{seconds:.2} s on {SIZE} nodes"));
        }
    }
}

fn on_every_node(options: &Options) {
    let (cluster, size) = (Cluster::disposable(), usize::from(options.nodes));
    let fleet = Fleet::new(&cluster);
    fleet.grow_to(size);
    fleet.patch_each(0..size, Duration::ZERO, &json!({"status": {"conditions": [{"type": "C", "status": "True"}]}}));
    let taint = json!({"taint": {"key": "example.com/sick", "effect": "NoSchedule"}});
    let repair = json!({"repair": {"steps": [{"restartUnit": {"unit": "containerd"}}]}});
    for (what, effect, allowed) in
        [("a taint", &taint, "10%"), ("a taint", &taint, "100%"), ("a repair", &repair, "100%")]
    {
        let action = merged(json!({"name": "a", "when": {"anyOf": [{"type": "C", "status": "True"}]}}), effect.clone());
        let budget = json!({"maxDisrupted": allowed, "haltAbove": "100%"});
        let spec = json!({"nodeSelector": {"matchLabels": {"pool": "a"}}, "actions": [action], "budget": budget});
        let mut command = Command::new("bash");
        command.args(["-c", r#"TIMEFORMAT='%U %S'; time "$0" plan -f - -o json --max-disrupted-nodes 100%"#]);
        command.arg(&options.nodepulse).env("KUBECONFIG", cluster.kubeconfig());
        let finished = run_command(&mut command, policy("p", spec).to_string());
        let cpu: f64 = finished.stderr.split_whitespace().map(|seconds| seconds.parse::<f64>().unwrap()).sum();
        let starts = items(&finished.json()["actions"]).iter().filter(|it| it["would"] == "Start").count();
        report(
            &format!("{what} under maxDisrupted {allowed}"),
            &format!("{cpu:.2} s of CPU, {starts} starts; limit 5 s"),
        );
    }
}
