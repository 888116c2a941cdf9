//! The six rules of `docs/repair.md`, and what is owed to provisioners and remediators, each by example.

use super::*;
use crate::action::repair::history::ActionHistory;

/// Makes the trigger a notice before the repair starts, and then plays `script`.
fn planned(letters: &str, script: &str) -> Fixture {
    let mut fixture = Fixture::new(letters, json!({}));
    fixture.play("severity=Notice C=True start");
    fixture.play(script);
    fixture
}

/// As `assert_all`, for repairs that are planned.
fn assert_all_planned(rows: &[(&str, &str, &str, &str)]) {
    for (case, letters, script, expected) in rows {
        assert_eq!(planned(letters, script).summary(), *expected, "{case}");
    }
}

#[test]
fn rule_1_destroy_only_on_evidence() {
    assert_all(&[
        ("a verdict from before the cure is none", "ux", "answer=Failed", "Held 1:Failed"),
        ("one from after it is", "ux", "answer=Failed 1 beat", "StepRunning 1:Failed 2:open"),
        ("none ever comes", "ux", "answer=Failed 100", "NoEvidence! 1:Failed"),
        ("nobody reports on an unreachable node", "ux", "Ready=Unknown 60", "StepRunning 1:Skipped 2:open"),
        (
            "the node recovers during the drain",
            "udx",
            "answer=Failed 1 beat C=False drain=Drained 30 beat",
            "NotSick 1:Failed 2:Completed",
        ),
        ("also with no cure before it", "dx", "C=False drain=Drained 30 beat", "NotSick 1:Completed"),
        ("but not if it stays sick", "dx", "drain=Drained", "StepRunning 1:Completed 2:open"),
        (
            "nor if the drain is known to hide the fault",
            "dx",
            "C=False drain=Drained 30 beat C=True start C=False drain=Drained",
            "StepRunning 1:Completed 2:open",
        ),
        (
            "a blip after that drain",
            "dx",
            "C=False drain=Drained 9 Ready=False 1 Ready=True 30 beat",
            "NotSick 1:Completed",
        ),
        ("or of another condition", "dx", "C=False drain=Drained 9 D=True 1 D=False 30 beat", "NotSick 1:Completed"),
        ("a sickness that lasts", "dx", "C=False drain=Drained 9 Ready=False 30", "StepRunning 1:Completed 2:open"),
        ("a reboot hangs, and the fault goes by itself", "bx", "taken 99 beat C=False 1 30 beat", "NotSick 1:TimedOut"),
        (
            "a blip is no sickness",
            "ux",
            "answer=Completed 90 C=False 20 Ready=False 1 Ready=True 30 beat",
            "Verified 1:Completed",
        ),
        (
            "one that lasts is",
            "ux",
            "answer=Completed 90 C=False 20 Ready=False+beat 30",
            "StepRunning 1:Completed 2:open",
        ),
        (
            "and so is the next",
            "ux",
            "answer=Completed 90 C=False 20 Ready=False+beat 9 Ready=True 25 Ready=False+beat 30",
            "StepRunning 1:Completed 2:open",
        ),
        (
            "a blip brings no drain either",
            "udb",
            "answer=Completed 90 C=False 20 Ready=False 1 Ready=True 30 beat",
            "Verified 1:Completed",
        ),
        (
            "blips without end are for a person",
            "ux",
            &format!("answer=Completed 90 C=False {}", "25+beat Ready=False 1+beat Ready=True ".repeat(7)),
            "NotCured! 1:Completed",
        ),
        ("no drain on a dead agent's word", "udb", "taken 99 answer=Failed", "Held 1:Failed"),
    ]);
    assert_all_planned(&[
        ("a notice is not enough", "bx", "answer=Failed 1 beat", "StepNotPossible 1:Failed"),
        ("except for the first cure", "dx", "drain=Drained", "StepRunning 1:Completed 2:open"),
        ("while it lasts", "dx", "C=False drain=Drained 30 beat", "NotSick 1:Completed"),
        ("nor after a reboot", "bx", "taken boot report 100 beat", "NotCured 1:Completed"),
        (
            "a node that the reboot has broken is",
            "bx",
            "taken boot report D=True 100 beat",
            "StepRunning 1:Completed 2:open",
        ),
    ]);
}

#[test]
fn rule_1_only_a_fault_that_has_cleared_in_a_drain_before_is_taken_to_hide_in_one() {
    let second_repair = |list: &str, first: &str, second: &str| {
        let mut fixture = Fixture::new("dx", json!({}));
        fixture.action["when"] = json!({list: [{"type": "C", "status": "True"}, {"type": "D", "status": "True"}]});
        fixture.play(&format!("resume {first} drain=Drained 30 beat {second} drain=Drained 30 beat"));
        fixture.summary()
    };
    assert_eq!(
        second_repair("anyOf", "C=True start C=False", "C=True start C=False"),
        "StepRunning 1:Completed 2:open"
    );
    assert_eq!(second_repair("anyOf", "C=True start C=False", "D=True start D=False"), "NotSick 1:Completed");
    let half_cleared = "C=True D=True start C=False";
    assert_eq!(second_repair("allOf", half_cleared, "C=True start C=False D=False"), "NotSick 1:Completed");
}

#[test]
fn rule_2_our_own_error_is_no_result() {
    assert_all(&[
        ("a refused call is made again", "xm", "task=Refused 99", "StepRunning 1:open"),
        ("and may then work", "xm", "task=Refused 50 task=Done", "Verifying 1:Completed"),
        ("but never escalates", "xm", "task=Refused 100", "StepNotPossible! 1:Refused"),
        ("Continue does not cover a failed call", "cx", "drain=TimedOut/error", "StepNotPossible! 1:Refused"),
        ("nor Pods that were not asked", "cx", "drain=TimedOut/unasked", "DrainTimedOut! 1:TimedOut"),
        (
            "a reboot that was never made is no cure",
            "db",
            "C=False+drain=Drained answer=Failed 30 beat",
            "StepNotPossible! 1:Completed 2:Failed",
        ),
        ("the agent tries the bus again", "bx", "obstacle=bus 99", "StepRunning 1:open"),
        ("a sick node escalates past it", "bx", "obstacle=bus 100 beat", "StepRunning 1:Skipped 2:open"),
    ]);
    assert_all_planned(&[("a healthy one does not", "bx", "obstacle=bus 100 beat", "StepNotPossible 1:Skipped")]);
    for (script, expected) in [("", "Held"), ("100+beat", "StepNotPossible!")] {
        let mut fixture = Fixture::new("db", json!({}));
        fixture.play(&format!("nobus C=True start {script}"));
        assert_eq!(fixture.summary(), expected, "no drain for a reboot that the agent cannot reach");
    }
}

#[test]
fn rule_3_a_reboot_waits_for_inhibitors_and_nothing_harsher_follows() {
    let fixture = Fixture::after("bx", "obstacle=inhibitor 99");
    assert_eq!(fixture.repair().status.message, "the reboot waits, since inhibitor");
    assert_all(&[
        ("the lock stays", "bx", "obstacle=inhibitor 100 beat", "StepNotPossible! 1:Refused"),
        ("the wait takes nothing from the reboot's time", "b", "obstacle=inhibitor 99 taken 99", "StepRunning 1:open"),
    ]);
}

#[test]
fn rule_4_no_healthy_node_stays_out() {
    for (case, script, expected, is_given_back) in [
        ("the drain times out", "drain=TimedOut", "DrainTimedOut 1:TimedOut", true),
        ("the agent dies before it", "drain=Drained C=Unknown 100", "NoEvidence 1:Completed 2:Skipped", true),
        ("the reboot is refused", "drain=Drained answer=Refused", "StepNotPossible 1:Completed 2:Refused", true),
        (
            "the notice outlasts the reboot",
            "drain=Drained taken boot report 100 beat",
            "NotCured 1:Completed 2:Completed",
            true,
        ),
        (
            "the node does not come back",
            "drain=Drained taken Ready=Unknown 100",
            "NotCured! 1:Completed 2:TimedOut",
            false,
        ),
        (
            "it comes back sick",
            "drain=Drained taken boot report+C=False+D=True 100",
            "NotCured! 1:Completed 2:Completed",
            false,
        ),
        (
            "the next notice comes during verification",
            "drain=Drained taken boot report+C=False 5 C=True 30 beat",
            "Verified 1:Completed 2:Completed",
            true,
        ),
    ] {
        let fixture = planned("db", &format!("{script} 1"));
        let found = (fixture.summary(), fixture.node.cordoned_by.is_none(), fixture.planner().disrupted() == 0);
        assert_eq!(found, (expected.into(), is_given_back, is_given_back), "{case}");
    }
    assert_all_planned(&[(
        "a notice that comes back starts at the first step",
        "ub",
        "answer=Completed C=False 30 beat C=True start",
        "StepRunning 1:open",
    )]);
}

#[test]
fn rule_4_maintenance_stops_where_it_loses_a_node() {
    assert_eq!(planned("b", "taken Ready=Unknown gone").planner().disrupted(), 0, "other repairs may have its slot");
    assert_all_planned(&[
        ("during the reboot", "b", "taken Ready=Unknown gone", "NotCured! 1:Cancelled"),
        ("after it has failed", "b", "taken Ready=Unknown 100 deleting gone", "NotCured! 1:TimedOut"),
        ("but not before it has done anything", "db", "gone", "NodeDeleted 1:Cancelled"),
    ]);
}

#[test]
fn rule_4_a_postponed_repair_waits_longer_each_time() {
    let mut fixture = planned("db", "");
    for minutes in [15, 30, 60, 120, 240, 240] {
        fixture.play("drain=TimedOut");
        let history = ActionHistory::of(&fixture.repairs, &fixture.node, "p", "act");
        assert_eq!(history.retry_time(), Some(at(0) + fixture.now + seconds(minutes * 60)));
        fixture.play(&format!("{} beat start", minutes * 60));
    }
}

#[test]
fn rule_5_a_precondition_that_stops_holding_cures_nothing() {
    for (script, expected) in
        [("Ready=False 30 beat 70", "NotCured! 1:Completed"), ("C=False 30 beat", "Verified 1:Completed")]
    {
        let mut fixture = Fixture::new("u", json!({}));
        fixture.action["when"] =
            json!({"allOf": [{"type": "C", "status": "True"}, {"type": "Ready", "status": "True"}]});
        fixture.play(&format!("resume C=True start answer=Completed {script}"));
        assert_eq!(fixture.summary(), expected, "{script}");
    }
}

#[test]
fn rule_5_a_node_that_is_not_ready_is_not_cured() {
    for (script, expected) in [
        ("30 beat 70 beat 30", "NotCured! 1:Completed"),
        ("20 Ready=True 29 beat", "Verifying 1:Completed"),
        ("Ready=True 30 beat", "Verified 1:Completed"),
    ] {
        let mut fixture = Fixture::new("u", json!({}));
        fixture.play(&format!("Ready=False C=True start answer=Completed C=False {script}"));
        assert_eq!(fixture.summary(), expected, "{script}");
    }
}

#[test]
fn rule_5_of_two_faults_under_all_of_both_must_go() {
    for (script, expected) in [("D=False", "Verified"), ("", "PartlyCleared"), ("D=Unknown", "PartlyCleared")] {
        let mut fixture = Fixture::new("ux", json!({}));
        fixture.action["when"] = json!({"allOf": [{"type": "C", "status": "True"}, {"type": "D", "status": "True"}]});
        fixture.play(&format!("resume D=True C=True start answer=Completed C=False {script} 30 beat"));
        assert_eq!(fixture.summary(), format!("{expected} 1:Completed"), "{script}");
    }
}

#[test]
fn rule_5_only_the_worst_terms_of_all_of_are_the_fault() {
    let with = |other: &str, script: &str| {
        let mut fixture = Fixture::new("ux", json!({}));
        fixture.node.conditions.push(condition("Voter", Author::Other));
        fixture.action["when"] = json!({"allOf": [{"type": "C", "status": "True"}, {"type": other, "status": "True"}]});
        fixture.play(&format!("severity=Notice D=True C=True start {script}"));
        fixture.summary()
    };
    assert_eq!(with("Voter", "answer=Failed 1 beat"), "NotCured 1:Failed", "another tool's True is no sickness");
    assert_eq!(with("D", "answer=Completed C=False 30 beat"), "Verifying 1:Completed", "the notice alone has gone");
}

#[test]
fn rule_5_among_other_tools_conditions_any_may_be_the_fault() {
    let play = |second: &str, script: &str| {
        let mut fixture = Fixture::new("udx", json!({}));
        let other = |type_, status| Condition { status, ..condition(type_, Author::Other) };
        fixture.node.conditions.extend([other("X", ConditionStatus::True), other("Y", parsed(second))]);
        fixture.action["when"] = json!({"allOf": [{"type": "X", "status": "True"}, {"type": "Y", "status": second}]});
        fixture.play(&format!("resume 1 beat start answer=Completed {script}"));
        fixture.summary()
    };
    assert_eq!(play("False", "X=False Y=True 30 beat"), "Verified 1:Completed");
    assert_eq!(play("True", "X=False Y=False 30 beat"), "Verified 1:Completed");
    for (second, only_one_ends) in [("False", "X=False"), ("False", "Y=True"), ("True", "X=False"), ("True", "Y=False")]
    {
        let summary = play(second, &format!("{only_one_ends} 30 beat"));
        assert_eq!(summary, "PartlyCleared 1:Completed", "neither a success nor a deletion, after {only_one_ends}");
    }
    assert_eq!(play("True", "100 beat X=False drain=Drained 30 beat"), "PartlyCleared 1:Completed 2:Completed");
}

#[test]
fn rule_5_only_a_mark_tells_another_tools_fault_from_a_precondition() {
    let play = |severity: &str, marked: &str, script: &str| {
        let mut fixture = Fixture::new("ux", json!({}));
        fixture.node.conditions.push(condition("X", Author::Other));
        let term = |type_: &str| json!({"type": type_, "status": "True", "precondition": type_ == marked});
        fixture.action["when"] = json!({"allOf": [term("C"), term("X")]});
        fixture.play(&format!("severity={severity} C=True 1 beat start answer=Completed {script}"));
        fixture.summary()
    };
    for severity in ["Notice", "Problem"] {
        for (marked, script, expected) in [
            ("neither", "C=False 100 beat", "PartlyCleared 1:Completed"),
            ("neither", "C=False+X=False 30 beat", "Verified 1:Completed"),
            ("X", "C=False 30 beat", "Verified 1:Completed"),
            ("X", "X=False 30 beat", "Verifying 1:Completed"),
            ("C", "X=False 30 beat", "Verified 1:Completed"),
            ("C", "C=False 100 beat", "StepRunning 1:Completed 2:open"),
        ] {
            assert_eq!(play(severity, marked, script), expected, "C is a {severity}, {marked} is marked: {script}");
        }
    }
}

#[test]
fn rule_6_only_a_fault_that_outlived_cures_keeps_its_healthy_node() {
    let at_limit =
        |each: &str| Fixture::after("db", &format!("{} C=False 30 beat", format!("{each} C=True start ").repeat(2)));
    assert_eq!(at_limit("drain=Drained answer=Failed C=False 30 beat").summary(), "LimitReached");
    let mut fixture = at_limit("drain=Drained taken boot report+C=False 30 beat");
    fixture.play("86000 beat 30 beat");
    assert_eq!(fixture.summary(), "LimitReached!");
    fixture.play("400 beat 30 beat");
    assert_eq!(
        (fixture.summary(), fixture.node.cordoned_by),
        ("LimitReached".into(), None),
        "the limit has room again"
    );
}

#[test]
fn rule_6_a_fault_resumes_only_among_the_steps_that_it_was_tried_with() {
    let cured = "answer=Completed C=False 30 beat";
    assert_all(&[
        ("the same steps", "ux", &format!("{cured} C=True start 30 beat"), "StepRunning 2:open"),
        (
            "a step that nobody took up was not tried",
            "ux",
            "C=Unknown 100 C=False 30 beat C=True start",
            "StepRunning 1:open",
        ),
        (
            "refused calls use up no limit",
            "m",
            &"task=Refused 100 task=Done C=False 30 beat C=True start ".repeat(2),
            "StepRunning 1:open",
        ),
        ("unless it turns out that somebody did", "ux", "100 answer=Completed", "StepNotPossible! 1:Completed"),
        ("edited ones", "ux", &format!("{cured} steps=Ux C=True start"), "StepRunning 1:open"),
    ]);
}

#[test]
fn rule_6_a_new_controller_keeps_to_the_interval() {
    let script = "minIntervalSeconds=60 steps=cb 10 restart beat start";
    assert_all(&[
        ("too soon", "db", &format!("{script} 49 beat"), "Held"),
        ("late enough", "db", &format!("{script} 50 beat"), "StepRunning 1:open"),
    ]);
}

#[test]
fn what_is_owed_to_provisioners() {
    assert_all(&[
        ("someone else is deleting the Node", "u", "deleting", "NodeDeleted 1:Cancelled"),
        ("a replacement", "x", "task=Done 5 C=False+namesake+report 30", "Replaced 1:Completed"),
        (
            "one that is leaving is none",
            "x",
            "task=Done 5 C=False+namesake+report+deleting 30",
            "Verifying 1:Completed",
        ),
        ("no replacement comes", "x", "task=Done gone 100", "Removed 1:Completed"),
        ("the finalizer is never removed", "x", "task=Done deleting 100", "NotReplaced! 1:Completed"),
        ("until it is", "x", "task=Done deleting 100 gone", "NotReplaced 1:Completed"),
    ]);
    let mut fixture = Fixture::new("dx", json!({}));
    fixture.play("k3s C=True start");
    assert_eq!(fixture.summary(), "StepNotPossible!", "no drain for a deletion that would leave the machine running");
}

#[test]
fn what_is_owed_to_remediators() {
    let fixture = Fixture::after("m", "task=Done C=False");
    assert_eq!(fixture.task.map(|task| task.kind), Some(TaskKind::DeleteObject), "its taint stays until then");
    assert_all(&[
        ("verification waits for that", "m", "task=Done C=False 30 beat", "Verifying 1:Completed"),
        ("and follows it", "m", "task=Done C=False task=Done 30 beat", "Verified 1:Completed"),
    ]);
    for (script, is_deleted) in [("gone", false), ("Ready=False+namesake", false), ("namesake", true)] {
        let task = Fixture::after("m", &format!("task=Done {script}")).task.map(|task| task.kind);
        assert_eq!(
            task == Some(TaskKind::DeleteObject),
            is_deleted,
            "it may still have to bring the machine back: {script}"
        );
    }
    let refused = Fixture::after("mx", "task=Done 100 task=Done beat task=Refused C=False D=True");
    assert_eq!(
        refused.task.map(|task| task.kind),
        Some(TaskKind::DeleteObject),
        "its taint must not get the Node deleted"
    );
    let late = Fixture::after("m", "task=Done 100 task=Done gone");
    assert_eq!((late.summary().as_str(), late.planner().disrupted()), ("NotCured! 1:TimedOut", 1));
    assert!(late.repair().status.node_deletion_time.is_some(), "a deletion counts whenever it comes");
}

#[test]
fn a_node_is_not_emptied_for_a_reboot_that_its_silent_agent_cannot_do() {
    for (steps, script, expected) in [
        ("db", "beat run+start", "StepRunning 1:open"),
        ("db", "beat 90 run+start", "Held"),
        ("db", "beat 90 run+start beat", "StepRunning 1:open"),
        ("dx", "beat 90 run+start", "StepRunning 1:open"),
    ] {
        let mut fixture = Fixture::new(steps, json!({}));
        fixture.play(script);
        assert_eq!(fixture.summary(), expected, "{steps}: {script}");
    }
}

#[test]
fn the_test_of_a_failed_repair_ends_with_its_node() {
    let mut fixture = Fixture::new("u", json!({}));
    fixture.action["repair"]["verify"] = json!([{"exec": {"command": ["test"]}}]);
    fixture.record.allowed.push(RepairRight::Exec);
    fixture.answer(None);
    fixture.play("severity=Notice C=True start answer=Completed 1 beat 100 beat 100 beat");
    assert_eq!(fixture.summary(), "NotCured! 1:Completed 1:open");
    fixture.play("gone");
    assert_eq!(fixture.summary(), "NotCured! 1:Completed 1:Cancelled");
}
