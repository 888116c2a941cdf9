//! Triggers that ask for a reason or count transitions, maintenance windows, and notices.

use super::*;
use crate::api::ConditionStatus::{False, True, Unknown};
use crate::snapshot::Stored;

fn cordoning(term: Value) -> TestController {
    TestController::single(
        json!({"cordon": true, "when": {"anyOf": [merged(json!({"type": "C", "status": "True"}), term)]}}),
    )
}

/// Takes a script of words. `T`, `F` and `U` give `C` that status, and any further letter is its reason. `flip` moves
/// only its transition time, a number waits that many seconds, and `failover` brings a new leader.
fn play(sim: &mut TestController, script: &str) {
    for word in script.split(' ') {
        match (word, word.parse()) {
            (_, Ok(seconds)) => _ = sim.wait(seconds),
            ("failover", _) => {
                sim.fail_over(sim.nodes());
                sim.settle();
            }
            ("flip", _) => {
                _ = sim.edit(0, |node| {
                    node.conditions[1].transition = node.conditions[1].transition.map(|time| time + seconds(1))
                })
            }
            _ => {
                let (status, reason) = word.split_at(1);
                let status = [True, False, Unknown]["TFU".find(status).unwrap()];
                sim.edit(0, |node| (node.conditions[1].status, node.conditions[1].reason) = (status, reason.into()));
            }
        }
    }
}

#[test]
fn for_seconds_counts_the_time_with_a_listed_reason() {
    for (case, script, is_cordoned) in [
        ("a listed reason", "Ta 30", true),
        ("not for long enough", "Ta 29", false),
        ("another reason", "Tx 100", false),
        ("the time under another reason does not count", "Tx 100 Ta 29", false),
        ("it counts from the change of reason", "Tx 100 Ta 30", true),
        ("two listed reasons add up", "Ta 20 Tb 10", true),
        ("another reason in between starts it again", "Ta 20 Tx 1 Ta 29", false),
        ("the reason alone is not enough", "Fa 100 Ta 29", false),
        ("another reason releases", "Ta 30 Tx", false),
        ("Unknown releases nothing", "Ta 30 Ux 100", true),
    ] {
        let mut sim = cordoning(json!({"reasons": ["a", "b"], "forSeconds": 30}));
        play(&mut sim, script);
        assert_eq!(sim.is_disrupted(), is_cordoned, "{case}");
    }
}

#[test]
fn min_transitions_counts_entries_into_the_status() {
    for (case, script, is_cordoned) in [
        ("too few", "T F T F", false),
        ("enough", "T F T F T", true),
        ("it holds between the faults too", "T F T F T F 99", true),
        ("until the oldest has expired", "T 10 F T F T F 90", false),
        ("even if the condition stays True", "T F T F T 100", false),
        ("too far apart", "T F 60 T F 40 T", false),
        ("a later one takes the place of the oldest", "T F 50 T F T F 40 T F 59", true),
        ("an agent that was away has seen nothing flap", "T U T U T U T", false),
        ("a change across Unknown counts", "T F U T U F U T", true),
        ("a flip that the watch missed counts", "T flip flip", true),
        ("Unknown releases nothing", "T F T F T U 500", true),
        ("a new leader has not watched for long enough", "T F T F T F failover 99", true),
        ("and then it has", "T F T F T F failover 100", false),
        ("a new leader counts from zero", "T F T F failover T", false),
    ] {
        let mut sim = cordoning(json!({"minTransitions": 3, "withinSeconds": 100}));
        play(&mut sim, script);
        assert_eq!(sim.is_disrupted(), is_cordoned, "{case}");
    }
}

#[test]
fn a_window_that_opens_starts_the_action_and_one_that_closes_releases_nothing() {
    // The wall clock begins at 08:16:40.
    let windows = json!([{"start": "08:20", "end": "08:22"}]);
    let mut sim = TestController::new(
        2,
        acting("p", &[action(json!({"cordon": true, "maintenanceWindows": windows}))], json!({})),
    );
    sim.set(True);
    sim.wait(199);
    assert!(!sim.is_disrupted() && sim.status().message.contains("maintenanceWindows"), "{:?}", sim.status());
    sim.wait(1);
    assert_eq!(sim.disrupted(), [0]);
    sim.wait(120);
    sim.set_all(1..2, True);
    assert_eq!(sim.disrupted(), [0]);
    sim.wait(86400 - 120);
    assert_eq!(sim.disrupted(), [0, 1]);
}

#[test]
fn notices_do_not_count_towards_halt_above_but_nodes_that_are_not_ready_do() {
    for (severity, not_ready, evicted) in [("Problem", 0, 0), ("Notice", 0, 4), ("Notice", 2, 4), ("Notice", 3, 0)] {
        let spec = json!({
            "nodeSelector": {"matchLabels": {"pool": "gpu"}},
            "conditions": [{"type": "C", "trueWhen": "Failing", "probes": ["a"], "severity": severity}],
            "actions": [action(taint("NoExecute"))],
            "budget": {"maxDisrupted": "100%", "haltAbove": 2, "minIntervalSeconds": 0},
        });
        let mut sim = TestController::new(8, policy("p", spec));
        let policies = json!({"p": {"uid": "p", "generation": 1, "types": ["C"]}});
        let record = json!({"version": 1, "nodeUID": "uid", "bootID": "boot", "policies": policies}).to_string();
        for (index, mut node) in sim.nodes().into_iter().enumerate() {
            node.condition_annotation = Stored::parse(Some(&record));
            node.conditions[0].status = if index >= 8 - not_ready { False } else { True };
            node.conditions[1].status = if index < 4 { True } else { False };
            node.conditions[1].heartbeat = Some(at(1000));
            sim.see(node);
        }
        sim.settle();
        assert_eq!(sim.disrupted().len(), evicted, "{severity}, with {not_ready} not Ready");
    }
}

#[test]
fn a_new_controller_evicts_only_on_a_recent_heartbeat_or_on_one_that_it_has_seen_arrive() {
    for (ahead, evicts_at_once) in [(0, true), (-70, true), (2, true), (-80, false), (-10_800, false), (10_800, false)]
    {
        let budget = json!({"maxDisrupted": "100%", "haltAbove": "100%", "minIntervalSeconds": 0});
        let selector = json!({"matchLabels": {"pool": "gpu"}});
        let spec = json!({"nodeSelector": selector, "actions": [action(taint("NoExecute"))], "budget": budget});
        let mut sim = TestController::new(1, policy("p", spec));
        let policies = json!({"p": {"uid": "p", "generation": 1, "types": ["C"]}});
        let record = json!({"version": 1, "nodeUID": "uid", "bootID": "boot", "policies": policies}).to_string();
        let mut node = sim.node(0).clone();
        node.condition_annotation = Stored::parse(Some(&record));
        node.set_condition(Condition { heartbeat: Some(at(1000 + ahead)), ..condition("C", Author::Nodepulse) });
        sim.fail_over(vec![node]);
        sim.settle();
        assert_eq!(sim.disrupted().len(), usize::from(evicts_at_once), "a heartbeat {ahead} s ahead");
        sim.edit(0, |node| node.conditions[1].heartbeat = Some(at(1001 + ahead)));
        assert_eq!(sim.disrupted().len(), 1, "the heartbeat after one that was {ahead} s ahead");
    }
}
