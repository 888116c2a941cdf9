//! A fleet under 20 policies: as it grows, at rest, in turmoil, and when a fifth of its agents die.
//!
//! A tenth of the nodes have real agents. Writes are counted in the server's audit log.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::sleep;
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use serde_json::{Value, json};

use crate::controller::{self, OURS, taint_times};
use crate::fleet::{Fleet, name};
use crate::measure::{Lookout, SAMPLES, largest, mebibytes, median, observe, report};
use crate::{Options, plot};
use support::cluster::{Cluster, POLICIES};
use support::process::{Machine, Process};
use support::{merged, policy, wait_eq};

const POLICY_COUNT: usize = 20;
const HEARTBEAT: Duration = Duration::from_secs(60);
const STALE_AFTER: Duration = Duration::from_secs(150);

/// Each has one condition, and the first also taints.
pub fn apply_policies(cluster: &Cluster) {
    for number in 0..POLICY_COUNT {
        let spec = json!({
            "staleAfterSeconds": STALE_AFTER.as_secs(),
            "probes": [{"name": "flag", "file": {"path": "/flag"}, "expect": "!self.exists"}],
            "conditions": [{"type": format!("C{number}"), "trueWhen": "Failing", "probes": ["flag"]}],
        });
        cluster.apply(&policy(
            &format!("p{number}"),
            if number == 0 { merged(spec, controller::tainting()) } else { spec },
        ));
    }
}

pub fn run(options: &Options) {
    let (cluster, size) = (Cluster::disposable(), usize::from(options.nodes));
    apply_policies(&cluster);
    let fleet = Fleet::new(&cluster);
    a_small_cluster(options, &cluster, &fleet);
    growth(options, &cluster, &fleet);

    let machine = Machine::new();
    fleet.first_served.store(size / 10, Relaxed);
    let mut agents: Vec<_> =
        (0..size / 10).map(|index| options.agent(&cluster, &name(index), &machine, &machine.root())).collect();
    for agent in &agents {
        wait_eq(|| agent.get("/readyz").0, 200);
    }
    let (load, controller) = (fleet.serve(HEARTBEAT), controller::start(options, &cluster));
    // Until every node has had a heartbeat, and the last policy its turn to be written.
    sleep(HEARTBEAT);
    at_rest(&cluster, &controller, &agents);
    fleet.churns.store(true, Relaxed);
    in_turmoil(&cluster, &controller, size);
    fleet.churns.store(false, Relaxed);

    agents.clear();
    fleet.first_served.store(size / 5, Relaxed);
    // The worst case: a new controller's timers all run out at once.
    drop(controller);
    after_a_mass_death(&cluster, &controller::start(options, &cluster), size);
    load.abort();
    report("heartbeats of the load generator that failed", &fleet.failures.load(Relaxed).to_string());
}

fn a_small_cluster(options: &Options, cluster: &Cluster, fleet: &Fleet) {
    fleet.grow_to(10);
    let (_controller, lookout) = (controller::start(options, cluster), Lookout::new(cluster, POLICIES, "p1"));
    let sample = |number: usize| {
        sleep(Duration::from_millis(fastrand::u64(..1000)));
        let (status, unhealthy) = [("True", 1), ("False", 0)][number % 2];
        let is_shown = |policy: &Value| policy["status"]["nodes"]["unhealthy"] == unhealthy;
        lookout.time(|| cluster.set_condition(&name(1), "C1", status), is_shown).0
    };
    let times: Vec<_> = (0..SAMPLES).map(sample).collect();
    report(
        "10 nodes: condition to policy status",
        &format!("median {:.0} ms, slowest {:.0} ms", median(times.clone()), largest(times)),
    );
}

fn growth(options: &Options, cluster: &Cluster, fleet: &Fleet) {
    let sizes = [10, 4, 2, 1].map(|share| usize::from(options.nodes) / share);
    let (mut ours, mut theirs, mut costs) = (vec![], vec![], vec![]);
    for size in sizes {
        fleet.grow_to(size);
        let controller = controller::start(options, cluster);
        costs.push(controller::cost_of_a_change(cluster, &controller));
        taint_times(cluster, OURS, 0..1);
        ours.push(mebibytes(&controller, "VmHWM"));
        drop(controller);
        theirs.push(mebibytes(&controller::start_peer(cluster), "VmHWM"));
        let [memory, peer, cost] = [&ours, &theirs, &costs].map(|figures| figures[figures.len() - 1]);
        report(
            &format!("{size} nodes"),
            &format!("peak {memory:.1} MiB, peer {peer:.0} MiB; {cost:.2} ms of CPU for a change"),
        );
    }
    report("a Node with the 20 conditions", &format!("{} bytes", cluster.node(&name(0)).to_string().len()));
    if let Some(path) = &options.plot {
        let memory = vec![("nodepulse controller", ours), ("node-lifecycle-controller", theirs)];
        let panels = [
            plot::Panel { title: "Peak resident memory, MiB", lines: memory },
            plot::Panel { title: "CPU for one node's change, ms", lines: vec![("nodepulse controller", costs)] },
        ];
        std::fs::write(path, plot::svg(&sizes, &panels)).unwrap();
    }
}

/// When each of the requests came that the server has had since then, and its URI.
fn requests(cluster: &Cluster, since: DateTime<Utc>, verb: &str, parts: &[&str]) -> Vec<(DateTime<Utc>, String)> {
    let text = |entry: &Value, field: &str| entry[field].as_str().unwrap().to_owned();
    let entries = cluster.audited(verb, parts);
    let requests = entries
        .iter()
        .map(|entry| (text(entry, "requestReceivedTimestamp").parse().unwrap(), text(entry, "requestURI")));
    requests.filter(|(time, _)| *time >= since).collect()
}

fn at_rest(cluster: &Cluster, controller: &Process, agents: &[Process]) {
    const PERIODS: u32 = 2;
    let stored = || cluster.plane().etcd_metric("etcd_debugging_mvcc_total_put_size_in_bytes");
    let (before, (since, load), after) = (stored(), observe(controller, HEARTBEAT * PERIODS), stored());
    let until = since + HEARTBEAT * PERIODS;
    let (mut by_node, mut by_second, mut all) = (vec![0.0; agents.len()], BTreeMap::<_, f64>::new(), 0.0);
    for (time, uri) in requests(cluster, since, "patch", &["nodepulse-agent"]).iter().filter(|(time, _)| *time < until)
    {
        all += 1.0;
        let index: usize = uri.split('/').nth(4).unwrap()[1..].parse().unwrap();
        if let Some(count) = by_node.get_mut(index) {
            *count += 1.0 / f64::from(PERIODS);
            *by_second.entry(time.timestamp()).or_default() += 1.0;
        }
    }
    let (mean, seconds) = (by_node.iter().sum::<f64>() / agents.len() as f64, (HEARTBEAT * PERIODS).as_secs_f64());
    report("at rest: Node writes a second", &format!("{:.1}", all / seconds));
    report(
        &format!("writes of {} real agents, for each node and heartbeat", agents.len()),
        &format!("mean {mean:.3}, most {}", largest(by_node)),
    );
    report(
        "their writes in one second",
        &format!(
            "mean {:.1}, most {}",
            mean * agents.len() as f64 / HEARTBEAT.as_secs_f64(),
            largest(by_second.into_values())
        ),
    );
    report(
        "their resident memory, median",
        &format!("{:.1} MiB", median(agents.iter().map(|agent| mebibytes(agent, "VmRSS")).collect())),
    );
    let writes = requests(cluster, since, "patch", &["nodepulse-controller"]).len()
        + requests(cluster, since, "create", &["/events"]).len();
    report(
        "the controller",
        &format!(
            "{writes} writes besides its Lease, {load:.2}% of a core, peak {:.1} MiB",
            mebibytes(controller, "VmHWM")
        ),
    );

    report("stored in etcd for each heartbeat", &format!("{:.1} kB", (after - before) / all / 1000.0));
}

fn in_turmoil(cluster: &Cluster, controller: &Process, size: usize) {
    let (since, load) = observe(controller, HEARTBEAT);
    let (until, mut by_policy) = (since + HEARTBEAT, BTreeMap::<_, Vec<_>>::new());
    for (time, uri) in requests(cluster, since, "patch", &[POLICIES]).into_iter().filter(|(time, _)| *time < until) {
        by_policy.entry(uri).or_default().push(time);
    }
    let writes: usize = by_policy.values().map(Vec::len).sum();
    let gaps = by_policy.values().flat_map(|times| {
        let moments = || times.iter().copied();
        std::iter::once(since).chain(moments()).zip(moments().chain([until])).map(|(a, b)| (b - a).as_seconds_f64())
    });
    report(
        &format!("longest time without a write, for the {} policies that had any", by_policy.len()),
        &format!("{:.1} s", largest(gaps)),
    );
    let events = (writes * size) as f64 / HEARTBEAT.as_secs_f64();
    report(
        "half of the heartbeats flip a condition",
        &format!("{writes} status writes in a minute, {events:.0} watch events a second, {load:.1}% of a core"),
    );
}

fn after_a_mass_death(cluster: &Cluster, controller: &Process, size: usize) {
    let stale = || controller.metric("stale_nodes");
    let deadline = Instant::now() + STALE_AFTER * 4;
    while stale() < 1.0 && Instant::now() < deadline {
        sleep(Duration::from_millis(100));
    }
    let (since, mut times, mut live) = (Utc::now(), vec![], (size / 5..size).rev());
    while stale() < (size / 5) as f64 && Instant::now() < deadline {
        times.extend(live.next().into_iter().flat_map(|index| taint_times(cluster, OURS, index..index + 1)));
    }
    let ended = Utc::now();
    let took = (ended - since).as_seconds_f64();
    report(&format!("{} agents die together", size / 5), &format!("{} nodes marked stale in {took:.0} s", stale()));
    let renewals = requests(cluster, since - Duration::from_secs(3), "update", &["/leases/nodepulse-controller"]);
    let mut moments: Vec<_> = renewals.iter().map(|(time, _)| *time).chain([since, ended]).collect();
    moments.sort();
    let gap = largest(moments.windows(2).map(|pair| (pair[1] - pair[0]).as_seconds_f64()));
    report("meanwhile, the longest gap between Lease renewals", &format!("{gap:.2} s"));
    if !times.is_empty() {
        report(
            "meanwhile, condition to taint",
            &format!(
                "median {:.0} ms, slowest {:.0} ms of {}",
                median(times.clone()),
                largest(times.clone()),
                times.len()
            ),
        );
    }
}
