//! Clocks, and the lines of the report.

use std::path::Path;
use std::sync::mpsc::{Receiver, channel};
use std::thread::sleep;
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use futures::{AsyncBufReadExt, StreamExt};
use serde_json::{Value, json};
use tokio::task::JoinHandle;

use support::cluster::{Cluster, RUNTIME};
use support::process::Process;
use support::{PATIENCE, version_of};

pub const SAMPLES: usize = 20;

pub fn millis(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1000.0
}

pub fn mebibytes(process: &Process, figure: &str) -> f64 {
    process.memory_kib(figure) as f64 / 1024.0
}

/// The process's ID and those of its children that run the same program, as an agent under its supervisor does.
pub fn with_its_worker(process: &Process) -> Vec<u32> {
    let (id, program) = (process.id(), |id: &u32| std::fs::read_link(format!("/proc/{id}/exe")).ok());
    let children = std::fs::read_to_string(format!("/proc/{id}/task/{id}/children")).unwrap();
    let children = children.split_whitespace().map(|child| child.parse().unwrap());
    [id].into_iter().chain(children).filter(|other| program(other) == program(&id)).collect()
}

/// The resident memory of these processes together. A page that several of them share counts once.
pub fn mebibytes_together(ids: &[u32]) -> f64 {
    let share = |id| {
        let totals = std::fs::read_to_string(format!("/proc/{id}/smaps_rollup")).unwrap();
        totals.split_once("\nPss:").unwrap().1.split_whitespace().next().unwrap().parse::<f64>().unwrap()
    };
    ids.iter().map(share).sum::<f64>() / 1024.0
}

/// Takes a program out of the page cache, as it is after a boot. The kernel may cache a file that was just written in
/// pieces of 2 MiB, and then maps such a piece whole when one page of it is used.
pub fn evict_from_page_cache(program: &Path) {
    let file = std::fs::File::open(program).unwrap();
    file.sync_all().unwrap();
    rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::DontNeed).unwrap();
}

pub fn cpu_millis(process: &Process) -> f64 {
    cpu_millis_of(process.id())
}

/// Of all its threads, past and present, and none of its children. /proc has that only in steps of 10 ms.
#[expect(unsafe_code, reason = "no safe crate reads another process's CPU clock")]
pub fn cpu_millis_of(id: u32) -> f64 {
    let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: each call writes only to the local that it is handed.
    let failed = unsafe {
        libc::clock_getcpuclockid(id.cast_signed(), &raw mut clock) != 0
            || libc::clock_gettime(clock, &raw mut time) != 0
    };
    assert!(!failed, "the process has ended");
    time.tv_sec as f64 * 1e3 + time.tv_nsec as f64 / 1e6
}

/// Lets `duration` pass. Returns when it began, and the share of a core that `process` used.
pub fn observe(process: &Process, duration: Duration) -> (DateTime<Utc>, f64) {
    let (since, before) = (Utc::now(), cpu_millis(process));
    sleep(duration);
    (since, (cpu_millis(process) - before) / duration.as_secs_f64() / 10.0)
}

pub fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    f64::midpoint(samples[(samples.len() - 1) / 2], samples[samples.len() / 2])
}

/// The least of the samples that `percent` of them do not exceed.
pub fn percentile(mut samples: Vec<f64>, percent: usize) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[(samples.len() * percent).div_ceil(100) - 1]
}

pub fn largest(samples: impl IntoIterator<Item = f64>) -> f64 {
    samples.into_iter().fold(0.0, f64::max)
}

pub fn report(what: &str, figure: &str) {
    println!("  {what:<58} {figure}");
}

/// `figures` are nodepulse's and, if there is one, the peer's.
pub fn compare(what: &str, unit: &str, figures: &[f64]) {
    match *figures {
        [ours, theirs] => {
            report(what, &format!("{ours:.1} {unit}, peer {theirs:.1} {unit}, ratio 1/{:.1}", theirs / ours))
        }
        _ => report(what, &format!("{:.1} {unit}, no peer", figures[0])),
    }
}

/// A watch of one object that notes when each version arrives.
pub struct Lookout {
    versions: Receiver<(Instant, String)>,
    task: JoinHandle<()>,
}

impl Lookout {
    pub fn new(cluster: &Cluster, collection: &str, name: &str) -> Self {
        let from = version_of(&cluster.get(&format!("{collection}/{name}")));
        let uri = format!("{collection}?watch=1&resourceVersion=0&fieldSelector=metadata.name={name}");
        let stream = RUNTIME.block_on(cluster.client.request_stream(http::Request::get(uri).body(vec![]).unwrap()));
        let ((sender, versions), lines) = (channel(), stream.unwrap().lines());
        let task = RUNTIME.spawn(lines.for_each(move |line| {
            let _ = sender.send((Instant::now(), line.unwrap_or_default()));
            std::future::ready(())
        }));
        let lookout = Self { versions, task };

        lookout.time(|| (), |object| version_of(object) >= from);
        lookout
    }

    /// Milliseconds from the start of `act` to the arrival of a version that is accepted.
    pub fn time<T>(&self, act: impl FnOnce() -> T, accept: impl Fn(&Value) -> bool) -> (f64, T) {
        let (started, made) = (Instant::now(), act());
        let arrived = self.arrival(Instant::now() + PATIENCE, accept).unwrap();
        (millis(arrived.saturating_duration_since(started)), made)
    }

    /// When the next version that is accepted arrived, unless none did by the deadline.
    pub fn arrival(&self, deadline: Instant, accept: impl Fn(&Value) -> bool) -> Option<Instant> {
        loop {
            let (arrived, line) =
                self.versions.recv_timeout(deadline.saturating_duration_since(Instant::now())).ok()?;
            if accept(&line.parse::<Value>().ok()?["object"]) {
                return Some(arrived);
            }
        }
    }

    /// The floor for anything that writes to this Node: the median time until a status patch of our own is seen.
    pub fn bare_patch(&self, cluster: &Cluster, node: &str) -> f64 {
        let sample = |number: usize| {
            // As far apart as the real ones, so that the server is no warmer.
            sleep(Duration::from_millis(200));
            let patch =
                json!({"status": {"conditions": [{"type": "Bare", "status": "True", "reason": format!("R{number}")}]}});
            let is_seen = |node: &Value| support::condition_of(node, "Bare")["reason"] == format!("R{number}");
            self.time(|| cluster.patch_node(node, &patch), is_seen).0
        };
        median((0..SAMPLES).map(sample).collect())
    }
}

impl Drop for Lookout {
    fn drop(&mut self) {
        self.task.abort();
    }
}
