//! Times condition-to-taint on a fixed schedule over several nodes, so that a slow taint does not hold up the next.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use super::testbed::Testbed;
use crate::controller::is_tainted;
use crate::fleet::name;
use crate::measure::{Lookout, millis, percentile};
use support::cluster::{Cluster, NODES};
use support::version_of;

/// How long a sample is waited for.
const LIMIT: Duration = Duration::from_secs(30);
const CALM_SPACING: Duration = Duration::from_millis(100);

/// In milliseconds, and infinite if it was over the limit.
#[derive(Clone, Copy)]
pub struct Latency(f64);

impl Latency {
    /// This as a multiple of `other`, or what is known of that if either was over the limit.
    pub fn ratio_to(self, other: Self) -> String {
        match (self.0.is_finite(), other.0.is_finite()) {
            (true, true) => format!("{:.2} x", self.0 / other.0),
            (false, true) => format!("over {:.1} x", millis(LIMIT) / other.0),
            (true, false) => format!("under {:.3} x", self.0 / millis(LIMIT)),
            (false, false) => "an unknown multiple of".into(),
        }
    }
}

impl fmt::Display for Latency {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        if self.0.is_finite() { write!(out, "{:.1} ms", self.0) } else { write!(out, "over {} s", LIMIT.as_secs()) }
    }
}

/// Both are counted from sending the status patch that makes a node sick.
struct Sample {
    /// Until a watch shows that patch, which is the API server's share alone.
    bare_patch: Latency,
    /// Until it shows the taint.
    taint: Latency,
}

pub struct Samples(Vec<Sample>);

impl Samples {
    pub fn taint(&self, percent: usize) -> Latency {
        Latency(percentile(self.0.iter().map(|sample| sample.taint.0).collect(), percent))
    }

    pub fn bare_patch(&self, percent: usize) -> Latency {
        Latency(percentile(self.0.iter().map(|sample| sample.bare_patch.0).collect(), percent))
    }
}

impl fmt::Display for Samples {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let [p95, median, slowest] = [95, 50, 100].map(|percent| self.taint(percent));
        write!(out, "p95 {p95}, median {median}, slowest {slowest} of {}", self.0.len())
    }
}

/// Makes the timed nodes sick in turn, and heals each once it is tainted.
pub struct TaintTimer<'a> {
    cluster: &'a Cluster,
    /// The type of the condition that leads to a taint.
    condition: &'a str,
    nodes: Vec<(String, Lookout)>,
}

impl<'a> TaintTimer<'a> {
    pub fn new(testbed: &'a Testbed, condition: &'a str) -> Self {
        let cluster = &testbed.cluster;
        let watched = |index| (name(index), Lookout::new(cluster, NODES, &name(index)));
        Self { cluster, condition, nodes: testbed.timed_nodes().map(watched).collect() }
    }

    /// Takes `count` samples while nothing else happens.
    pub fn calm(&mut self, count: u32) -> Samples {
        self.during(CALM_SPACING, || sleep(CALM_SPACING.mul_f64(f64::from(count) - 0.5))).0
    }

    /// Starts a sample every `spacing` for as long as `work` runs, and at least one.
    pub fn during<T: Send>(&mut self, spacing: Duration, work: impl FnOnce() -> T + Send) -> (Samples, T) {
        let (cluster, condition, started) = (self.cluster, self.condition, Instant::now());
        let (round, has_ended) = (spacing.mul_f64(self.nodes.len() as f64), &AtomicBool::new(false));
        // A node has one sample under way at most. If that takes over a round, the node's next one starts late.
        let time_node = |index: usize, (node, lookout): &mut (String, Lookout)| {
            let (mut due, mut samples) = (started + spacing.mul_f64(index as f64), vec![]);
            loop {
                while Instant::now() < due && !has_ended.load(Ordering::Relaxed) {
                    thread::park_timeout(due.saturating_duration_since(Instant::now()));
                }
                if has_ended.load(Ordering::Relaxed) && due > started {
                    return samples;
                }
                let (sample, is_released) = take_sample(cluster, node, lookout, condition);
                samples.push(sample);
                if !is_released {
                    // Its old taint would pass for the next one.
                    return samples;
                }
                due += round;
            }
        };
        thread::scope(|scope| {
            let nodes = self.nodes.iter_mut().enumerate();
            let timers: Vec<_> = nodes.map(|(index, node)| scope.spawn(move || time_node(index, node))).collect();
            // In a thread, so that the timers are stopped even if it panics.
            let outcome = scope.spawn(work).join();
            has_ended.store(true, Ordering::Relaxed);
            for timer in &timers {
                timer.thread().unpark();
            }
            (Samples(timers.into_iter().flat_map(|timer| timer.join().unwrap()).collect()), outcome.unwrap())
        })
    }
}

/// Also returns whether the taint came and went again within the limit.
fn take_sample(cluster: &Cluster, node: &str, lookout: &Lookout, condition: &str) -> (Sample, bool) {
    let started = Instant::now();
    let sick = version_of(&cluster.set_condition(node, condition, "True"));
    let patched = lookout.arrival(started + LIMIT, |node| node["kind"] == "Node" && version_of(node) >= sick);
    let tainted = lookout.arrival(started + LIMIT, is_tainted);
    cluster.set_condition(node, condition, "False");
    let released = tainted.and_then(|_| lookout.arrival(started + LIMIT, |node| !is_tainted(node)));
    let latency = |arrived: Option<Instant>| Latency(arrived.map_or(f64::INFINITY, |time| millis(time - started)));
    (Sample { bare_patch: latency(patched), taint: latency(tainted) }, released.is_some())
}
