//! Scenario 3: a label-only action starts on every node. Does a taint wait behind the labels, and is their cost linear?

use std::pin::pin;
use std::time::{Duration, Instant};

use futures::{AsyncBufReadExt, StreamExt};
use serde_json::json;

use super::backlog::PeakBacklog;
use super::latency::{Samples, TaintTimer};
use super::testbed::{LABEL, Testbed, WORK_LIMIT, on_every_node, wait_until_idle};
use crate::controller::OURS;
use crate::fleet::METADATA_ONLY;
use crate::measure::{SAMPLES, cpu_millis, report};
use support::cluster::{NODES, RUNTIME};
use support::policy;
use support::process::Process;

/// What it took to label a fleet.
pub struct Cost {
    nodes: usize,
    /// Fewer than `nodes` if the time ran out.
    labelled: usize,
    took: Duration,
    cpu_millis: f64,
}

impl Cost {
    fn per_label(&self) -> f64 {
        self.cpu_millis / self.labelled as f64
    }

    fn report(&self) {
        let progress = if self.labelled == self.nodes {
            format!("done in {:.1} s", self.took.as_secs_f64())
        } else {
            format!("over {} s, with {} done", self.took.as_secs(), self.labelled)
        };
        let cpu = format!("{:.2} s of CPU, {:.2} ms a node", self.cpu_millis / 1000.0, self.per_label());
        report(&format!("labelling {} nodes", self.nodes), &format!("{progress}; {cpu}"));
    }
}

/// Labels the fleet while it is still small, for [`run`] to compare with.
pub fn cost_and_undo(testbed: &Testbed) -> Cost {
    let controller = testbed.start_controller(&[]);
    let (cost, ..) = label_while_timing_taints(testbed, &controller, &mut TaintTimer::new(testbed, OURS));
    drop(controller);
    testbed.undo_actions(0..cost.nodes);
    cost
}

/// Leaves the labels in place.
pub fn run(testbed: &Testbed, small: &Cost) {
    let controller = testbed.start_controller(&[]);
    let mut timer = TaintTimer::new(testbed, OURS);
    let calm = timer.calm(SAMPLES.try_into().unwrap());
    let (whole, busy, backlog) = label_while_timing_taints(testbed, &controller, &mut timer);
    report("condition to taint, calm", &calm.to_string());
    report("condition to taint, while labelling", &busy.to_string());
    let [median, p95] = [50, 95].map(|percent| busy.taint(percent).ratio_to(calm.taint(percent)));
    report("while labelling", &format!("median {median} calm, p95 {p95} calm; must be within 10 x"));
    small.report();
    whole.report();
    let ratio = whole.per_label() / small.per_label();
    report("CPU a node, in the whole fleet", &format!("{ratio:.2} x that in a tenth; linear is 1 x, quadratic 10 x"));
    backlog.report();
}

/// The CPU includes that for the timed taints and the scrapes, which are few beside the labels.
fn label_while_timing_taints(
    testbed: &Testbed,
    controller: &Process,
    timer: &mut TaintTimer,
) -> (Cost, Samples, PeakBacklog) {
    let (nodes, before) = (testbed.fleet.size(), cpu_millis(controller));
    let when = json!({"anyOf": [{"type": "Ready", "status": "True"}]});
    let action = json!({"name": "label", "when": when, "labels": {LABEL: "true"}});
    let started = Instant::now();
    testbed.cluster.apply(&policy("labelling", on_every_node([action])));
    let (backlog, (samples, (labelled, took, cpu_by_then))) = PeakBacklog::during(controller, || {
        timer.during(testbed.scaled(Duration::from_secs(1)), || {
            (count_labelled(testbed), started.elapsed(), cpu_millis(controller))
        })
    });
    // Work that follows the last label counts too. But if the time ran out, later CPU is for labels not counted.
    let after = if labelled == nodes {
        wait_until_idle(controller, Duration::from_secs(10));
        cpu_millis(controller)
    } else {
        cpu_by_then
    };
    (Cost { nodes, labelled, took, cpu_millis: after - before }, samples, backlog)
}

/// Returns once every node has the label, or the time has run out. A watch of the label adds each node once.
fn count_labelled(testbed: &Testbed) -> usize {
    let uri = format!("{NODES}?watch=1&resourceVersion=0&labelSelector={LABEL}");
    let (nodes, deadline) = (testbed.fleet.size(), tokio::time::Instant::now() + WORK_LIMIT);
    let watch_and_count = async || {
        let request = http::Request::get(&uri).header("accept", METADATA_ONLY).body(vec![]).unwrap();
        let watch = testbed.cluster.client.request_stream(request).await.unwrap();
        let (mut events, mut labelled) = (pin!(watch.lines()), 0);
        while labelled < nodes
            && let Ok(Some(Ok(event))) = tokio::time::timeout_at(deadline, events.next()).await
        {
            labelled += usize::from(event.starts_with(r#"{"type":"ADDED""#));
        }
        labelled
    };
    // The server closes a watch that falls behind. A new one starts with the nodes that have the label already.
    loop {
        let labelled = RUNTIME.block_on(watch_and_count());
        if labelled == nodes || tokio::time::Instant::now() >= deadline {
            return labelled;
        }
    }
}
