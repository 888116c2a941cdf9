//! An applied action meets edits: of its policy, of its record, and of what it set.

use super::*;
use crate::api::ConditionStatus::{False, True};
use crate::snapshot::Stored;

fn manual(fields: Value) -> Value {
    merged(json!({"release": "Manual"}), fields)
}

#[test]
fn a_drain_that_was_on_hold_waits_out_its_hold_again() {
    let when = json!({"anyOf": [{"type": "C", "status": "True", "forSeconds": 60}]});
    let mut sim = TestController::single(manual(json!({"drain": {}, "when": when})));
    for _ in 0..2 {
        assert_eq!((sim.set(True).drains.len(), sim.wait(60).drains.len(), sim.set(False).drains.len()), (0, 1, 0));
    }
}

#[test]
fn each_drain_of_a_node_runs() {
    let drain = |name| action(json!({"name": name, "drain": {}}));
    let mut sim = TestController::new(1, acting("p", &[drain("gentle"), drain("hard")], json!({})));
    assert_eq!(sim.set(True).drains.len(), 2);
}

#[test]
fn a_foreign_taint_that_a_person_removes_is_not_replaced_by_ours() {
    let mut sim = TestController::single(manual(taint("NoSchedule")));
    sim.edit(0, |node| node.taints = vec![foreign_taint("t")]);
    sim.set(True);
    sim.set(False);
    sim.edit(0, |node| node.taints.clear());
    assert!(!sim.is_disrupted());
}

#[test]
fn an_edit_that_adds_an_eviction_needs_the_trigger_and_passes_the_budget_checks() {
    let policy = |fields: Value| {
        let budget = json!({"maxDisrupted": "100%", "haltAbove": "100%", "minIntervalSeconds": 600});
        acting("p", &[action(manual(merged(json!({"drain": {}}), fields)))], json!({"budget": budget}))
    };
    let mut sim = TestController::new(2, policy(json!({})));
    sim.set_all(0..2, True);
    sim.wait(600);
    sim.set(False);
    sim.set_policies([policy(taint("NoExecute"))]);
    let tainted = |sim: &TestController| [0, 1].map(|index| sim.node(index).taints.len());
    sim.settle();
    assert_eq!((sim.disrupted().len(), tainted(&sim)), (2, [0, 0]));
    sim.wait(600);
    sim.wait(600);
    assert_eq!(tainted(&sim), [0, 1], "the first node is healthy, and only awaits its acknowledgement");
}

#[test]
fn another_effect_does_not_bring_back_a_taint_that_a_person_removed() {
    let mut sim = TestController::single(taint("NoSchedule"));
    sim.set(True);
    sim.edit(0, |node| node.taints.clear());
    sim.set_policies([acting("p", &[action(taint("NoExecute"))], json!({}))]);
    sim.settle();
    assert!(!sim.is_disrupted());
}

#[test]
fn a_fault_that_returns_needs_another_acknowledgement() {
    let mut sim = TestController::single(manual(merged(taint("NoSchedule"), json!({"releaseAfterSeconds": 100}))));
    sim.set(True);
    sim.set(False);
    sim.annotate(ACK, "first");
    sim.set(True);
    sim.set(False);
    sim.wait(100);
    assert!(sim.is_disrupted());
    sim.annotate(ACK, "second");
    assert!(!sim.is_disrupted());
}

#[test]
fn a_resource_that_another_writer_changes_is_theirs() {
    let mut sim = TestController::single(json!({"extendedResources": {"x.io/r": 1}}));
    sim.set(True);
    sim.edit(0, |node| node.resources[0].1 = "8".into());
    sim.set(False);
    assert_eq!(sim.node(0).resource("x.io/r"), Some("8"));
}

#[test]
fn a_taint_that_comes_long_after_the_start_is_no_start_up_taint() {
    for (delay, taints) in [(299, 0), (301, 1)] {
        let mut sim = TestController::single(json!({"removeTaint": {"key": "gate"}}));
        sim.set(True);
        sim.wait(delay);
        sim.edit(0, |node| node.taints = vec![foreign_taint("gate")]);
        assert_eq!(sim.node(0).taints.len(), taints);
    }
}

#[test]
fn a_record_that_was_damaged_unseen_is_rebuilt_and_a_newer_one_is_left_alone() {
    for (stored, is_released) in [(Stored::Unreadable, true), (Stored::Newer, false)] {
        let mut sim = TestController::single(taint("NoSchedule"));
        sim.set(True);
        sim.fail_over(vec![NodeSnapshot { action_annotation: stored.clone(), ..sim.node(0).clone() }]);
        sim.settle();
        assert_eq!(sim.status().message.contains("from a later release"), !is_released);
        sim.set(False);
        assert_eq!((!sim.is_disrupted(), sim.node(0).action_annotation != stored), (is_released, is_released));
    }
}

#[test]
fn a_release_on_a_busy_node_is_guarded_by_its_trigger_even_if_the_record_is_damaged() {
    for is_damaged in [false, true] {
        let mut sim = TestController::single(taint("NoSchedule"));
        sim.set(True);
        let mut node = sim.node(0).clone();
        set_status(&mut node, "C", False);
        if is_damaged {
            node.action_annotation = Stored::Unreadable;
        }
        sim.is_contended = true;
        sim.see(node);
        let edit = sim.send().remove(0);
        assert_eq!(edit.after.taints, []);
        let is_guarded =
            matches!(&edit.guard, crate::snapshot::Guard::Fields(read) if read.conditions.contains(&"C".into()));
        assert!(is_guarded, "{is_damaged}: {:?}", edit.guard);
    }
}
