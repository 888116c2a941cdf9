//! The controller on up to 50,000 Nodes under 20 policies, most of them copies that a stand-in server serves.

use std::process::Command;
use std::time::{Duration, Instant};

use support::cluster::{Cluster, LEASES};
use support::process::Process;
use support::wait_eq;

use crate::controller::{OURS, taint_times};
use crate::fleet::{Fleet, name};
use crate::measure::{SAMPLES, cpu_millis, mebibytes, median, observe, report};
use crate::stand_in::StandIn;
use crate::{Options, scale};

const HEARTBEAT: Duration = Duration::from_secs(60);

pub fn run(options: &Options) {
    let cluster = Cluster::disposable();
    scale::apply_policies(&cluster);
    let fleet = Fleet::new(&cluster);
    fleet.grow_to(SAMPLES);
    let load = fleet.serve(HEARTBEAT);
    for size in [1, 4, 10].map(|factor| usize::from(options.nodes) * factor) {
        let server = StandIn::start(&cluster, cluster.node(&name(0)), size - SAMPLES, HEARTBEAT);
        cluster.delete(LEASES);
        let (started, mut command) = (Instant::now(), Command::new(&options.nodepulse));
        let controller = Process::start(command.arg("controller").env("KUBECONFIG", server.kubeconfig.path()));
        // A leader writes no status until it has listed for the second time.
        wait_eq(|| cluster.policy("p0")["status"]["nodes"]["healthy"].take(), size);
        let start =
            format!("{:.1} s, with {:.1} s of CPU", started.elapsed().as_secs_f64(), cpu_millis(&controller) / 1e3);
        report(&format!("{size} Nodes: start to first status"), &start);

        // The first heartbeat of each Node after a list costs more than later ones.
        std::thread::sleep(HEARTBEAT);
        let (before, (_, share)) = (server.heartbeats_sent(), observe(&controller, HEARTBEAT));
        let rate = (server.heartbeats_sent() - before) as f64 / HEARTBEAT.as_secs_f64();
        report("  at rest", &format!("{share:.1}% of a core for {rate:.0} heartbeats a second"));
        report("  condition to taint, median", &format!("{:.1} ms", median(taint_times(&cluster, OURS, 0..SAMPLES))));
        report("  peak memory", &format!("{:.0} MiB", mebibytes(&controller, "VmHWM")));
        report("  nodes that it took for stale", &controller.metric("stale_nodes").to_string());
    }
    load.abort();
}
