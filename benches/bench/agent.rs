//! The agent's cost and speed.

use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::Options;
use crate::measure::{
    Lookout, SAMPLES, compare, cpu_millis, cpu_millis_of, mebibytes, mebibytes_together, median, report,
    with_its_worker,
};
use crate::monitor::{Monitor, peer_config};
use support::cluster::{Cluster, NODES};
use support::process::Machine;
use support::{condition_of, items, policy, repository, wait_until};

const WARM_UP: Duration = Duration::from_secs(30);
const IDLE_MINUTES: u32 = 3;
const BURST: usize = 500_000;
const MARKER: &str = "bench marker raised";
/// What a busy node's kernel says all day.
const ORDINARY: [&str; 5] = [
    "cni0: port 3(veth8d2f1c0a) entered forwarding state",
    "IPv6: ADDRCONF(NETDEV_CHANGE): veth8d2f1c0a: link becomes ready",
    "audit: type=1400 audit(1767225600.123:4711): apparmor=\"STATUS\" operation=\"profile_load\" name=\"cri-containerd.apparmor.d\"",
    "EXT4-fs (nvme1n1): mounted filesystem 7c1d2b0e-6f0a-4c4e-9d58-0f3b1c9a7e21 r/w with ordered data mode",
    "TCP: request_sock_TCP: Possible SYN flooding on port 8080. Sending cookies.",
];

/// The peer's kernel rules or, without them, those of the catalogue; and one for the marker.
fn kernel_rules(options: &Options) -> Value {
    let mut config = peer_config(options, "kernel-monitor").unwrap_or_else(|| {
        let example = std::fs::read_to_string(repository("examples/kernel-faults.yaml")).unwrap();
        let example: Value = serde_saphyr::from_str(&example).unwrap();
        let rule = |probe: &Value| json!({"type": "temporary", "reason": probe["reason"], "pattern": probe["log"]["pattern"]});
        json!({"source": "kernel", "conditions": [], "rules": items(&example["spec"]["probes"]).iter().map(rule).collect::<Value>()})
    });
    let mut push = |field: &str, item| config[field].as_array_mut().unwrap().push(item);
    push("conditions", json!({"type": "Marker", "reason": "NoMarker", "message": "no marker"}));
    push("rules", json!({"type": "permanent", "condition": "Marker", "reason": "Marked", "pattern": MARKER}));
    config
}

fn is(type_: &'static str, status: &'static str) -> impl Fn(&Value) -> bool {
    move |node| condition_of(node, type_)["status"] == status
}

pub fn beside_the_peer(options: &Options) {
    let cluster = Cluster::disposable();
    let mut monitors = Monitor::each(options, &cluster);
    let on_kernel_log = peer_config(options, "readonly-monitor").filter(|_| std::fs::File::open("/dev/kmsg").is_ok());
    if on_kernel_log.is_none() {
        report("left out", "the rule on the kernel's log, which needs root and --npd-config");
    }
    for monitor in &mut monitors {
        monitor.add_rules(kernel_rules(options));
        if let Some(config) = &on_kernel_log {
            monitor.add_log(config);
        }
        monitor.add_script("echo broken; exit 1", "10s");
        monitor.install();
    }
    let each = |figure: &dyn Fn(usize, &Monitor) -> f64| -> Vec<_> {
        monitors.iter().enumerate().map(|(index, monitor)| figure(index, monitor)).collect()
    };
    compare("binary size", "MB", &each(&|_, monitor| monitor.binary().metadata().unwrap().len() as f64 / 1e6));

    let processes: Vec<_> = monitors.iter().inspect(|monitor| monitor.reset()).map(Monitor::start).collect();
    sleep(WARM_UP);
    let ids: Vec<_> = processes.iter().map(with_its_worker).collect();
    let cpu = |index: usize| ids[index].iter().copied().map(cpu_millis_of).sum::<f64>();
    let idle_minute = |_| {
        let before = each(&|index, _| cpu(index));
        sleep(Duration::from_secs(60));
        each(&|index, _| cpu(index) - before[index])
    };
    let minutes: Vec<_> = (0..IDLE_MINUTES).map(idle_minute).collect();
    let label = format!("resident memory, of {} processes for nodepulse", ids[0].len());
    compare(&label, "MiB", &each(&|index, _| mebibytes_together(&ids[index])));
    let idle = each(&|index, _| median(minutes.iter().map(|minute| minute[index]).collect()));
    compare("idle CPU in a minute, commands left out, median of 3", "ms", &idle);
    let burst = each(&|index, monitor| {
        let (lookout, before) = (Lookout::new(&cluster, NODES, monitor.node), cpu(index));
        lookout.time(|| monitor.log(ORDINARY.into_iter().cycle().take(BURST).chain([MARKER])), is("Marker", "True"));
        cpu(index) - before
    });
    compare("CPU for a burst of 500,000 log lines", "ms", &burst);
    drop(processes);

    // A condition that a log line raised stays, so each sample needs a new start.
    let sample = |monitor: &Monitor| {
        monitor.reset();
        let lookout = Lookout::new(&cluster, NODES, monitor.node);
        let (start, _process) = lookout.time(|| monitor.start(), is("ScriptProblem", "True"));
        // The peer writes once a second, so the line must come at any moment of that second.
        sleep(Duration::from_millis(fastrand::u64(500..1500)));
        (start, lookout.time(|| monitor.log([MARKER]), is("Marker", "True")).0)
    };
    let medians = monitors.iter().map(|monitor| {
        let (starts, lines) = (0..SAMPLES).map(|_| sample(monitor)).unzip();
        (median(starts), median(lines))
    });
    let (starts, lines): (Vec<_>, Vec<_>) = medians.unzip();
    compare("start to first true condition, median", "ms", &starts);
    compare("log line to condition on the server, median", "ms", &lines);
    let bare = Lookout::new(&cluster, NODES, "ours").bare_patch(&cluster, "ours");
    report(
        "a bare status patch, median",
        &format!("{bare:.1} ms; the log line takes {:.1} times that", lines[0] / bare),
    );
}

pub fn with_many_probes(options: &Options) {
    const PERIODS: u32 = 30;
    let (cluster, machine) = (Cluster::disposable(), Machine::new());
    cluster.add_node("n");
    let port = support::http::serve(|_| support::http::response(200, "", "ok"));
    let kinds = [
        json!({"file": {"path": "/flag"}, "expect": "!self.exists"}),
        json!({"filesystem": {"path": "/"}, "expect": "self.availablePercent >= 0"}),
        json!({"httpGet": {"port": port}}),
        json!({"system": {}, "expect": "self.cpus > 0"}),
        json!({"node": {}, "expect": "self.metadata.name == 'n'"}),
    ];
    let mut applied = 0;
    for policies in [5, 25, 50] {
        for number in applied..policies {
            let names: Vec<_> = (0..10).map(|probe| format!("p{number}-{probe}")).collect();
            let probe = |(name, kind): (&String, &Value)| {
                support::merged(json!({"name": name, "periodSeconds": 1}), kind.clone())
            };
            let probes: Value = names.iter().zip(kinds.iter().cycle()).map(probe).collect();
            let conditions = json!([{"type": format!("C{number}"), "trueWhen": "Failing", "probes": names}]);
            cluster.apply(&policy(&format!("p{number}"), json!({"probes": probes, "conditions": conditions})));
        }
        applied = policies;
        let agent = options.agent(&cluster, "n", &machine, &machine.root());
        let passes = || -> Vec<f64> {
            let text = agent.get("/metrics").1;
            let mut lines: Vec<_> = text.lines().filter(|line| line.contains(r#"result="pass""#)).collect();
            lines.sort_unstable();
            lines.iter().map(|line| line.rsplit(' ').next().unwrap().parse().unwrap()).collect()
        };
        wait_until(|| passes().len() == policies * 10);
        let (before, cpu, started) = (passes(), cpu_millis(&agent), Instant::now());
        sleep(Duration::from_secs(PERIODS.into()));
        let fewest = passes().iter().zip(before).map(|(after, before)| after - before).fold(f64::MAX, f64::min);
        let (memory, load) =
            (mebibytes(&agent, "VmHWM"), (cpu_millis(&agent) - cpu) / started.elapsed().as_secs_f64() / 10.0);
        report(
            &format!("{policies} policies, {} probes, each every second", policies * 10),
            &format!("peak {memory:.1} MiB, {load:.2}% of a core, at least {fewest} runs of each in {PERIODS} s"),
        );
    }
}
