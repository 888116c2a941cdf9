//! What earlier repairs mean for a new one, and when they are deleted.

use super::*;
use crate::action::repair::history::{ActionHistory, has_expired};
use crate::api::RepairReason;

/// The step works, and then the fault returns.
const RETURNS: &str = "answer=Completed C=False 30 beat C=True start";
const RETURNS_AFTER_REBOOT: &str = "drain=Drained taken boot report+C=False 30 beat C=True start";

#[test]
fn a_fault_that_returns_resumes_and_stops_at_the_limit() {
    let twice = format!("{RETURNS} {RETURNS}");
    let after_a_day = RETURNS.replace("C=True", "86400 C=True");
    assert_all(&[
        ("at the next step", "Ub", RETURNS, "StepRunning 2:open"),
        ("the last is repeated", "u", RETURNS, "StepRunning 1:open"),
        ("with its drain", "db", RETURNS_AFTER_REBOOT, "StepRunning 1:open"),
        (
            "but not the steps between",
            "dbx",
            &format!("{RETURNS_AFTER_REBOOT} 30 beat drain=Drained"),
            "StepRunning 1:Completed 3:open",
        ),
        ("a day later from the start", "ub", &after_a_day, "StepRunning 1:open"),
        ("a step that was cancelled is not judged", "ub", "steps=Ub start", "StepRunning 1:open"),
        ("the limit", "u", &twice, "LimitReached!"),
        ("health does not lift it", "u", &format!("{twice} C=False 500 beat"), "LimitReached!"),
        ("an ack does", "u", &format!("{twice} ack 5 start"), "StepRunning 1:open"),
        ("and so does time", "u", &format!("{RETURNS} {after_a_day}"), "StepRunning 1:open"),
        ("an ack after a success resets nothing", "ub", &RETURNS.replace("C=True", "ack C=True"), "StepRunning 2:open"),
        ("edits do not count", "u", "steps=U start steps=u start steps=U start", "StepRunning 1:open"),
        ("drains alone do not count", "db", "steps=cb start steps=db start", "StepRunning 1:open"),
    ]);
}

#[test]
fn a_node_at_its_limit_is_cordoned_if_the_steps_drain() {
    let fixture = Fixture::after("db", &format!("{RETURNS_AFTER_REBOOT} {RETURNS_AFTER_REBOOT}"));
    assert_eq!((fixture.summary().as_str(), fixture.node.cordoned_by), ("LimitReached!", Some(Author::Nodepulse)));
}

#[test]
fn deletions_count_over_the_whole_action() {
    for (steps, others, age, expected) in [
        ("x", 1, 0, "StepRunning 1:open"),
        ("x", 2, 0, "LimitReached!"),
        ("x", 2, 86401, "StepRunning 1:open"),
        ("dx", 2, 0, "LimitReached!"),
        ("dbx", 2, 0, "StepRunning 1:open"),
    ] {
        let (mut fixture, earlier) =
            (Fixture::new(steps, json!({})), Fixture::after("x", "task=Done gone exempt mode=Observe"));
        for other in 0..others {
            let mut repair = earlier.repair().clone();
            repair.name = format!("other{other}");
            std::sync::Arc::make_mut(&mut repair.spec).node_name = format!("other{other}");
            fixture.repairs.store(repair, RepairSource::Watch, fixture.now);
        }
        fixture.play(&format!("{age} C=True+beat start"));
        assert_eq!(fixture.summary(), expected, "{steps}, {others} others, {age} seconds ago");
        if expected == "LimitReached!" {
            fixture.play("86401 beat");
            assert_eq!(fixture.summary(), "LimitReached", "it makes way for a new repair once the limit has room");
        }
    }
}

#[test]
fn when_a_repair_expires() {
    const DAYS_30: u32 = 30 * 86400;
    for (case, letters, script, later, expired) in [
        ("not while its Node is there", "u", format!("exempt {DAYS_30}"), 19, false),
        ("after 20 later ones", "u", "exempt 86400".into(), 20, true),
        ("but not while its limit is counted from it", "u", "exempt 86399".into(), 20, false),
        ("not just after its Node", "u", format!("gone {}", DAYS_30 - 1), 0, false),
        ("30 days after it", "u", format!("gone {DAYS_30}"), 0, true),
        ("not while it waits for a person", "x", format!("task=Done deleting 100 {DAYS_30}"), 20, false),
        ("not before its remediation is deleted", "m", "exempt 86400".into(), 20, false),
        ("but after", "m", "exempt task=Done 86400".into(), 20, true),
    ] {
        let mut fixture = Fixture::after(letters, &script);
        let repair = fixture.repair().clone();
        for number in 1..=later {
            let later =
                Repair { name: number.to_string(), created: repair.created + seconds(number), ..repair.clone() };
            fixture.repairs.store(later, RepairSource::Watch, fixture.now);
        }
        assert_eq!(has_expired(&fixture.repairs, &fixture.policies, &repair, at(0) + fixture.now), expired, "{case}");
    }
}

#[test]
fn the_limit_on_deletions_is_not_mixed_up_with_that_of_one_node() {
    // The action has deleted as many Nodes as it may, and then the repair of `n` has failed, after a restart.
    let after_failure = |reason, is_acknowledged: bool, fault_began| {
        let mut fixture = Fixture::after("ux", "answer=Failed 1 beat task=Done");
        let (deleting, now) = (fixture.repair().clone(), at(0) + fixture.now);
        for name in ["a", "b"] {
            let mut other = Repair { name: name.into(), ..deleting.clone() };
            std::sync::Arc::make_mut(&mut other.spec).node_name = name.into();
            fixture.repairs.store(other, RepairSource::Watch, fixture.now);
        }
        let mut failed = deleting;
        failed.status.attempts.truncate(1);
        (failed.status.phase, failed.status.reason) = (crate::api::Phase::Failed, reason);
        failed.status.completion_time = Some(now);
        failed.status.at_deletion_limit = reason == RepairReason::LimitReached;
        failed.status.acknowledged_time = is_acknowledged.then(|| now + seconds(1));
        fixture.repairs.store(failed, RepairSource::Watch, fixture.now);
        let (action, once) = (&fixture.policies["p"].actions[0], serde_json::from_value(json!({"count": 1})).unwrap());
        let history = ActionHistory::of(&fixture.repairs, &fixture.node, "p", "act")
            .before_this_fault(now + seconds(fault_began));
        (
            fixture.repairs.deletion_limit("p", action, now).is_some(),
            history.at_limit_until(&once, false, now).is_some(),
        )
    };
    assert_eq!(after_failure(RepairReason::LimitReached, false, 0), (true, false), "it can start again later");
    assert_eq!(after_failure(RepairReason::LimitReached, false, 9), (true, true), "for a new fault it counts");
    assert_eq!(after_failure(RepairReason::LimitReached, true, 0), (false, false));
    assert_eq!(after_failure(RepairReason::DrainTimedOut, false, 0), (true, true));
    assert_eq!(after_failure(RepairReason::DrainTimedOut, true, 0), (true, false), "that ack allows no deletion");
}
