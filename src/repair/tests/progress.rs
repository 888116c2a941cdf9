//! How attempts end, and what verification makes of the node afterwards.

use super::*;
use crate::snapshot::RepairLinkState;

#[test]
fn how_an_agents_attempt_ends() {
    assert_all(&[
        ("it is ordered", "u", "", "StepRunning 1:open"),
        ("completed", "u", "answer=Completed", "Verifying 1:Completed"),
        ("after a failure the next follows at once", "Ub", "answer=Failed", "StepRunning 1:Failed 1:open"),
        ("and then the next step", "Ub", "answer=Failed answer=Failed", "StepRunning 1:Failed 1:Failed 2:open"),
        ("a refusal is fatal", "ub", "answer=Refused", "StepNotPossible! 1:Refused"),
        ("not overdue yet", "ub", "taken 99", "StepRunning 1:open"),
        ("overdue", "ub", "taken 100 beat", "StepRunning 1:TimedOut 2:open"),
        ("nobody takes it up on a Ready node", "ub", "100", "StepNotPossible! 1:Skipped"),
        ("on another it is skipped, and not repeated", "Ux", "Ready=False 60", "StepRunning 1:Skipped 2:open"),
        ("a reboot ends by the kubelet's word", "b", "taken boot report", "Verifying 1:Completed"),
        ("and cuts any other step short", "u", "taken boot report", "Verifying 1:Failed"),
        ("a new leader starts the timeout again", "u", "taken 99 failover 99", "StepRunning 1:open"),
        ("and so does a pause", "u", "taken 99 pause 500 resume 99", "StepRunning 1:open"),
        ("it waits for the window", "u", "close 500", "Held 1:open"),
        ("unless it was taken up", "u", "taken close answer=Completed", "Verifying 1:Completed"),
        ("planned maintenance gives up", "u", "severity=Notice close", "WindowClosed 1:Cancelled"),
        ("unless it has broken something", "u", "severity=Notice D=True close", "Held 1:open"),
    ]);
}

#[test]
fn how_a_drain_or_a_task_ends() {
    assert_all(&[
        ("drained", "db", "drain=Drained", "StepRunning 1:Completed 2:open"),
        ("a drain is no cure", "db", "C=False 99 beat drain=Drained", "StepRunning 1:Completed 2:open"),
        ("its timeout is fatal", "db", "drain=TimedOut", "DrainTimedOut! 1:TimedOut"),
        ("unless it says Continue", "cb", "drain=TimedOut", "StepRunning 1:TimedOut 2:open"),
        ("it waits while the trigger is Unknown", "db", "C=Unknown 99", "Held 1:open"),
        ("but not for ever", "db", "C=Unknown 100", "NoEvidence! 1:Cancelled"),
        ("one that may have landed ends the steps", "xm", "task=Unfinished 100", "StepNotPossible! 1:TimedOut"),
        ("one that cannot work does not", "xm", "task=Failed", "StepRunning 1:Failed 2:open"),
        ("it waits for the window", "x", "task=Unfinished close 500", "Held 1:open"),
        ("an edit does not end the wait for it", "x", "task=Done steps=b gone", "Verifying 1:Completed"),
        ("the remediator gives up", "mx", "task=Done task=Failed beat", "StepRunning 1:Failed 2:open"),
        ("it is told of its timeout first", "mx", "task=Done 100", "Verifying 1:TimedOut"),
        ("and then the next step follows", "mx", "task=Done 100 task=Done beat", "StepRunning 1:TimedOut 2:open"),
    ]);
}

#[test]
fn what_holds_or_cancels_a_repair() {
    assert_all(&[
        ("haltAbove", "ub", "haltAbove=0 answer=Failed", "Held 1:Failed"),
        (
            "a node that recovers meanwhile is given back",
            "db",
            "haltAbove=0 close drain=Drained C=False 30 beat",
            "NotSick 1:Completed",
        ),
        (
            "which notices do not count for",
            "ub",
            "severity=Notice haltAbove=0 answer=Failed",
            "StepRunning 1:Failed 2:open",
        ),
        ("someone else's cordon", "ub", "cordon answer=Failed", "Held 1:Failed"),
        ("a window that opens", "ub", "taken close answer=Failed 500 beat open", "StepRunning 1:Failed 2:open"),
        ("exempt", "u", "exempt", "Exempt 1:Cancelled"),
        ("an uncordon", "db", "uncordon", "RemovedByHand 1:Cancelled"),
        ("Observe", "u", "mode=Observe", "Observe 1:Cancelled"),
        ("other steps", "u", "steps=b", "StepsEdited 1:Cancelled"),
        ("other steps during a drain", "db", "steps=cb", "StepsEdited 1:Cancelled"),
        ("a step that has begun is seen through", "u", "taken steps=b", "StepRunning 1:open"),
        ("and verified", "u", "taken steps=b answer=Completed C=False 30 beat", "Verified 1:Completed"),
        ("but no old step follows it", "ub", "taken steps=b answer=Failed", "StepsEdited 1:Failed"),
        ("nor does it fail for want of one", "u", "taken steps=b answer=Failed", "StepsEdited 1:Failed"),
        (
            "a node that it broke stays held",
            "ub",
            "answer=Completed C=False D=True steps=b 100",
            "NotCured! 1:Completed",
        ),
        ("and so does one that is not back", "b", "taken Ready=False steps=u 100", "NotCured! 1:TimedOut"),
        ("the trigger clears before the step begins", "u", "C=False", "TriggerCleared 1:Cancelled"),
        ("someone else deletes the Node", "u", "gone", "NodeDeleted 1:Cancelled"),
        ("a failure outlasts an edit", "u", "answer=Failed steps=b", "NotCured! 1:Failed"),
        ("an earlier ack is none of the failure", "u", "ack answer=Failed", "NotCured! 1:Failed"),
        ("a later one is", "u", "answer=Failed ack", "NotCured 1:Failed"),
        ("the node recovers after all", "u", "answer=Failed C=False 30 beat", "NotCured 1:Failed"),
    ]);
}

#[test]
fn a_held_repair_names_the_cause() {
    for (events, cause) in [
        ("haltAbove=0 answer=Failed", Some("HaltAbove")),
        ("cordon answer=Failed", Some("CordonedByOthers")),
        ("close", Some("OutsideWindow")),
        ("pause", Some("Paused")),
        ("answer=Completed C=Unknown", Some("NoEvidence")),
        ("close open", None),
    ] {
        assert_eq!(Fixture::after("ub", events).repair().status.held_by.as_deref(), cause, "{events}");
    }
}

#[test]
fn no_verification_waits_for_a_periodic_heartbeat() {
    let awaited = |steps, script: &str| {
        let fixture = Fixture::after(steps, script);
        let on_the_node = fixture.state("n").unwrap().record().awaited_report();
        assert_eq!(on_the_node, fixture.repair().status.awaits);
        on_the_node
    };
    for (state, steps, script) in [
        ("running", "u", "answer=Completed C=False"),
        ("failed", "u", "answer=Failed C=False"),
        ("held", "udb", "answer=Failed drain=Drained+close C=False"),
    ] {
        assert_ne!(awaited(steps, &format!("{script} 29")), Some(AwaitedReport::Heartbeat), "{state}");
        assert_eq!(awaited(steps, &format!("{script} 30")), Some(AwaitedReport::Heartbeat), "{state}");
        assert_eq!(awaited(steps, &format!("{script} 30 beat")), None, "{state}");
    }
    let sick_again = awaited("u", "answer=Failed C=False 30 C=True");
    assert_eq!(sick_again, None, "a failed repair can last for days, and the probes keep their periods");
}

#[test]
fn verification() {
    assert_all(&[
        ("cured", "ub", "answer=Completed C=False 30 beat", "Verified 1:Completed"),
        ("not for long enough", "ub", "answer=Completed C=False 29 beat", "Verifying 1:Completed"),
        (
            "the time before the step does not count",
            "ub",
            "taken C=False 90 answer=Completed 29 beat",
            "Verifying 1:Completed",
        ),
        ("it waits for a later heartbeat", "ub", "answer=Completed C=False 29 beat 500", "Verifying 1:Completed"),
        ("the timeout spares one that has begun", "ub", "answer=Completed 99 C=False 30 beat", "Verified 1:Completed"),
        ("still sick", "ub", "answer=Completed 100 beat", "StepRunning 1:Completed 2:open"),
        ("a relapse", "ub", "answer=Completed C=False 5 C=True", "StepRunning 1:Completed 2:open"),
        (
            "a fault between two decisions",
            "ub",
            "answer=Completed C=False 29 C=True+C=False 1 beat",
            "Verifying 1:Completed",
        ),
        ("or another problem", "ub", "answer=Completed C=False 30 D=True+D=False+beat", "Verifying 1:Completed"),
        ("a new problem", "u", "answer=Completed C=False D=True 100 beat", "NotCured! 1:Completed"),
        ("a node that is no longer Ready", "u", "answer=Completed C=False Ready=False 100", "NotCured! 1:Completed"),
        ("Unknown escalates nothing", "ub", "answer=Completed C=Unknown 100", "NoEvidence! 1:Completed"),
        ("nor does another Unknown", "ub", "answer=Completed C=False D=Unknown 100", "NoEvidence! 1:Completed"),
        ("a reboot", "b", "taken boot report+C=False 30 beat", "Verified 1:Completed"),
        (
            "a step that a loss of power ends",
            "ub",
            "taken boot+Ready=False 99 Ready=True+report+C=False 30 beat",
            "Verified 1:Failed",
        ),
        ("its timeout begins again with the boot", "ub", "taken 99 boot report 99 beat", "Verifying 1:Failed"),
        ("as the agent may be the first to say", "ub", "taken boot+answer=Failed report 99", "Verifying 1:Failed"),
        ("the boot has not cured it either", "ub", "taken boot report 100 beat", "StepRunning 1:Failed 2:open"),
        ("a step that ended just before", "ub", "answer=Completed+boot report+C=False 30 beat", "Verified 1:Completed"),
        ("one that did not happen", "b", "answer=Completed C=False 100 beat", "NotCured! 1:Completed"),
        ("verdicts from the old boot", "b", "taken C=False boot 30 beat", "Held 1:Completed"),
        (
            "a skipped reboot needs no new boot",
            "b",
            "Ready=False 60 Ready=True+C=False 30 beat",
            "StepNotPossible 1:Skipped",
        ),
    ]);
}

#[test]
fn verification_of_narrow_triggers() {
    let (reasons, flaps) = (json!({"reasons": ["R"]}), json!({"minTransitions": 2, "withinSeconds": 600}));
    for (case, term, script, expected) in [
        ("another reason is no cure", &reasons, "C=True/Other 30 beat 70", "NotCured! 1:Completed"),
        ("earlier transitions do not count", &flaps, "C=False 30 beat", "Verified 1:Completed"),
        ("later ones do", &flaps, "C=False 1 C=True C=False 1 C=True C=False", "NotCured! 1:Completed"),
        ("a condition that is stuck is not cured", &flaps, "30 beat 70", "NotCured! 1:Completed"),
    ] {
        let mut fixture = Fixture::new("u", term.clone());
        fixture.play("C=True C=False C=True start answer=Completed");
        fixture.play(script);
        assert_eq!(fixture.summary(), expected, "{case}");
    }
}

#[test]
fn a_problem_from_before_the_repair_does_not_fail_it() {
    let mut fixture = Fixture::new("u", json!({}));
    fixture.play("D=True C=True start answer=Completed C=False 30 beat");
    assert_eq!(fixture.summary(), "Verified 1:Completed");
}

#[test]
fn a_cancelled_reboot_keeps_its_slot_until_the_node_is_back() {
    for (case, script, slots) in [
        ("no agent took it up", "exempt", 0),
        ("it may be about to go down", "taken exempt 99", 1),
        ("it never did", "taken exempt 100", 0),
        ("it is down", "taken exempt Ready=False 5000", 1),
        ("it has booted", "taken exempt Ready=False boot", 1),
        ("it is back", "taken exempt Ready=False boot Ready=True", 0),
        ("a person gives it up", "taken exempt Ready=False ack", 0),
    ] {
        assert_eq!(Fixture::after("b", script).planner().disrupted(), slots, "{case}");
    }
}

#[test]
fn a_cancel_does_not_make_a_flapping_trigger_clear() {
    for (case, script, is_remembered) in [
        ("an attempt that was cancelled", "exempt 599", true),
        ("until the transitions have expired", "exempt 600", false),
        (
            "a new controller has to watch for that long",
            "answer=Completed 1 C=False C=True C=False+C=True+exempt restart 599",
            true,
        ),
    ] {
        let mut fixture = Fixture::new("uu", json!({"minTransitions": 2, "withinSeconds": 600}));
        fixture.play("C=True C=False C=True start");
        fixture.play(script);
        let link = fixture.node.action_record().applied.values().find_map(|applied| applied.repair.as_ref());
        assert_eq!(link.is_some_and(|link| link.state == RepairLinkState::Cancelled), is_remembered, "{case}");
    }
}
