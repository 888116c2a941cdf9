//! What a probe's targets cost as their number grows, and how soon a cloud's notice is a condition.

use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use serde_json::{Value, json};

use crate::Options;
use crate::measure::{Lookout, SAMPLES, cpu_millis, largest, mebibytes, median, report};
use support::cluster::{Cluster, NODES};
use support::metadata::{AWS_SPOT, ENDPOINT_VARIABLE, MetadataMock, aws_spot};
use support::process::{Machine, Process};
use support::{condition_of, merged, policy, wait_until};

const RUNS: f64 = 15.0;

pub fn run(options: &Options) {
    let sysfs = json!({"glob": "/sys/class/x/*", "attributes": ["state", "errors"], "windowSeconds": 600});
    for (kind, probe) in [
        ("file.glob", json!({"file": {"glob": "/sys/class/x/*/errors"}, "expect": "self.number == 0"})),
        ("sysfs", json!({"sysfs": sysfs, "where": "self.text.state == 'up'", "expect": "self.increase.errors == 0"})),
        ("filesystem.mounts", json!({"filesystem": {"mounts": {}}, "expect": "self.availableBytes > 0"})),
    ] {
        let [(few, _), (many, memory)] = [100, 1000].map(|count| cost_of_a_run(options, &probe, count));
        let figure = format!("{few:.1} ms, {many:.1} ms, ratio {:.1}; agent's peak {memory:.1} MiB", many / few);
        report(&format!("{kind}: CPU of a run with 100 and 1,000 targets"), &figure);
    }
    notice_to_condition(options);
}

fn one_probe(probe: Value) -> Value {
    let conditions = json!([{"type": "C", "trueWhen": "Failing", "probes": ["a"]}]);
    policy("p", json!({"probes": [merged(probe, json!({"name": "a"}))], "conditions": conditions}))
}

/// Milliseconds of the agent's CPU for one run, and its peak memory. The mounts are folders that a table calls disks.
fn cost_of_a_run(options: &Options, probe: &Value, count: usize) -> (f64, f64) {
    let (cluster, machine) = (Cluster::new(), Machine::new());
    let mut table = vec!["1 0 0:1 / / rw - tmpfs none rw\n".to_owned()];
    for index in 0..count {
        machine.write_attributes(&format!("sys/devices/x{index}"), &[("state", "up"), ("errors", "0")]);
        machine.link(&format!("sys/class/x/x{index}"), &format!("../../devices/x{index}"));
        table.push(format!("{} 1 8:{index} / /sys/devices/x{index} rw - xfs /dev/x{index} rw\n", index + 2));
    }
    machine.write("proc/1/mountinfo", table.concat());
    cluster.add_node("n");
    cluster.apply(&one_probe(merged(probe.clone(), json!({"periodSeconds": 1, "minTargets": count}))));
    let agent = options.agent(&cluster, "n", &machine, &machine.root());
    cluster.wait_for_state("n", "C", "False/ProbesPassing");
    let runs = || agent.metric(r#"probe_runs_total{policy="p",probe="a",result="pass""#);
    let after_a_run = || {
        let before = runs();
        wait_until(|| runs() > before);
    };
    after_a_run();
    let (first, cpu) = (runs(), cpu_millis(&agent));
    // Asking for the metrics costs the agent too, so the time passes unwatched.
    sleep(Duration::from_secs_f64(RUNS + 0.4));
    ((cpu_millis(&agent) - cpu) / (runs() - first), mebibytes(&agent, "VmHWM"))
}

fn notice_to_condition(options: &Options) {
    let (cluster, machine, mock) = (Cluster::new(), Machine::new(), MetadataMock::start("AWS"));
    cluster.add_node("n");
    cluster.apply(&one_probe(json!({"cloudNotice": {"provider": "AWS"}})));
    let mut command = Command::new(&options.nodepulse);
    command.args(["agent", "--node-name", "n", "--state-dir"]).arg(machine.state_dir());
    let _agent = Process::start(command.env("KUBECONFIG", cluster.kubeconfig()).env(ENDPOINT_VARIABLE, &mock.endpoint));
    let lookout = Lookout::new(&cluster, NODES, "n");
    let sample = |_| {
        mock.set_status(AWS_SPOT, 404, "");
        cluster.wait_for_state("n", "C", "False/ProbesPassing");
        // A notice comes at any moment of the probe's period.
        sleep(Duration::from_millis(fastrand::u64(1000..2000)));
        lookout
            .time(|| mock.set(AWS_SPOT, &aws_spot("terminate")), |node| condition_of(node, "C")["status"] == "True")
            .0
    };
    let samples: Vec<_> = (0..SAMPLES).map(sample).collect();
    let figure = format!("median {:.0} ms, longest {:.0} ms", median(samples.clone()), largest(samples));
    report("a cloud's notice to its condition", &figure);
}
