//! Scenario 6: deleted Nodes wait for replacements, among many new Nodes and a full history of repairs.

use std::time::{Duration, Instant};

use chrono::{SecondsFormat, Utc};
use serde_json::{Value, json};

use super::backlog::PeakBacklog;
use super::latency::TaintTimer;
use super::testbed::{Testbed, WORK_LIMIT, holds_within, on_every_node, wait_until_idle};
use crate::controller::OURS;
use crate::fleet::name;
use crate::measure::{mebibytes, observe, report};
use support::cluster::REPAIRS;
use support::{merged, policy};

/// As many as the controller keeps for each node.
const HISTORY: usize = 20;

fn now() -> String {
    Utc::now().to_rfc3339_opts(SecondsFormat::Secs, true)
}

fn steps() -> Value {
    json!([{"drain": {}}, {"deleteNode": {}, "timeoutSeconds": 86400}])
}

/// A repair that has deleted its Node, with `status` put in.
fn repair(node: &str, number: usize, status: Value) -> Value {
    let attempt = |step, kind| json!({"step": step, "kind": kind, "bootID": format!("{:036}", 0), "startTime": now(), "endTime": now(), "result": "Completed", "output": "it has ended as it should"});
    let trigger =
        json!([{"type": "Dead", "status": "True", "reason": "Incident", "message": "as a probe would word it"}]);
    let stored = json!({"number": number, "step": "2/2 deleteNode", "attempts": [attempt(1, "drain"), attempt(2, "deleteNode")], "healthyAtStart": ["Ready"], "nodeDeletionTime": now()});
    json!({
        "apiVersion": "nodepulse.io/v1alpha1", "kind": "NodeRepair", "metadata": {"name": format!("{node}-replace-{number}")},
        "spec": {"nodeName": node, "nodeUID": format!("{number:036}"), "policyName": "dead", "actionName": "replace", "trigger": trigger, "steps": steps()},
        "status": merged(stored, status),
    })
}

/// It adds a tenth to the fleet, and leaves the history.
pub fn run(testbed: &Testbed) {
    let (fleet, size) = (&testbed.fleet, testbed.fleet.size());
    let (waiting, new) = ((size / 25).max(1), size..size + size / 10);
    let calm = {
        let _controller = testbed.start_controller(&[]);
        TaintTimer::new(testbed, OURS).calm(100)
    };
    let fault_time = now();
    fleet.grow_to(new.end);
    // Each new Node has replaced another already, so those that wait go on waiting.
    fleet.create_each(REPAIRS, size * HISTORY, |index| {
        let replacement = name(new.start + index % new.len());
        let status = json!({"phase": "Succeeded", "reason": "Replaced", "message": format!("node {replacement} has taken its place"), "replacement": replacement, "completionTime": now()});
        repair(&name(index / HISTORY), index % HISTORY + 1, status)
    });
    let running = json!({"phase": "Running", "reason": "Verifying", "faultTime": fault_time});
    fleet.create_each(REPAIRS, waiting, |index| repair(&format!("gone{index}"), 1, running.clone()));

    let (started, controller) = (Instant::now(), testbed.start_controller(&["--max-disrupted-nodes", "100%"]));
    let when = json!({"anyOf": [{"type": "Dead", "status": "True"}]});
    let action = json!({"name": "replace", "when": when, "repair": {"steps": steps()}});
    testbed.cluster.apply(&policy("dead", on_every_node([action])));
    let all_are_waiting = || controller.metric(r#"active_repairs{policy="dead""#) >= waiting as f64;
    assert!(holds_within(2 * WORK_LIMIT, all_are_waiting), "the controller has not taken up the repairs");
    let what = format!("{waiting} waiting, {} new, {} old: until it has read them", new.len(), size * HISTORY);
    report(&what, &format!("{} s", started.elapsed().as_secs()));
    wait_until_idle(&controller, WORK_LIMIT);
    let (_, load) = observe(&controller, testbed.scaled(Duration::from_secs(30)));
    report("share of a core at rest", &format!("{load:.2}%; must be under 2%"));

    let mut timer = TaintTimer::new(testbed, OURS);
    let at_rest = timer.calm(100);
    let change_new_nodes = || testbed.raise_condition(new.clone(), "Changing", testbed.scaled(Duration::from_secs(20)));
    let (backlog, (busy, ())) =
        PeakBacklog::during(&controller, || timer.during(Duration::from_millis(200), change_new_nodes));
    report("an unrelated taint, with no repairs", &calm.to_string());
    for (what, samples) in [("with them", at_rest), ("while every new Node changes", busy)] {
        report(
            what,
            &format!("{samples}; p95 {} calm; must be within 3 x", samples.taint(95).ratio_to(calm.taint(95))),
        );
    }
    backlog.report();
    let [now, peak] = ["VmRSS", "VmHWM"].map(|figure| mebibytes(&controller, figure));
    report("resident memory", &format!("{now:.1} MiB, peak {peak:.1} MiB; the chart's limit is 512 MiB"));
    assert!(all_are_waiting(), "some repairs have stopped waiting, so less was measured than is reported");
}
