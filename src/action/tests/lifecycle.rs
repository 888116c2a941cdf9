//! From trigger to release, on one node.

use super::*;
use crate::api::ConditionStatus::{False, True, Unknown};
use crate::snapshot::{DrainState, Stored};

fn everything() -> Value {
    let maps =
        json!({"labels": {"l": "1"}, "annotations": {"a": "1"}, "extendedResources": {"x.io/r": 1000}, "cordon": true});
    merged(taint("NoExecute"), maps)
}

fn held_for(hold: u32, fields: Value) -> Value {
    merged(
        merged(taint("NoSchedule"), json!({"when": {"anyOf": [{"type": "C", "status": "True", "forSeconds": hold}]}})),
        fields,
    )
}

#[test]
fn every_effect_is_applied_and_released_without_a_trace() {
    let mut sim = TestController::single(everything());
    sim.set(True);
    let node = sim.node(0);
    assert_eq!((node.label("l"), node.annotation("a"), node.resource("x.io/r")), (Some("1"), Some("1"), Some("1000")));
    assert!(node.cordoned_by.is_some() && node.taints[0].time_added.is_some());
    assert_eq!(node.action_record().applied.get("p", "act").unwrap().reason, "C=True (R)");
    sim.set(False);
    assert_eq!(*sim.node(0), healthy_node(0));
}

#[test]
fn a_resource_goes_before_the_record_that_names_it() {
    let mut sim = TestController::single(everything());
    sim.set(True);
    let first = release_all(sim.node(0)).unwrap();
    assert!(first.resources.is_empty() && first.action_annotation == sim.node(0).action_annotation);
    let second = release_all(&first).unwrap();
    assert_eq!((release_all(&second), second.taints.len(), second.label("l")), (None, 0, None));
}

#[test]
fn holds_are_timed_by_what_the_controller_saw() {
    let mut sim = TestController::single(held_for(120, json!({"releaseAfterSeconds": 300})));
    sim.set(True);
    sim.wait(119);
    assert_eq!((sim.is_disrupted(), sim.status().waiting), (false, 1), "though its transition time is long past");
    sim.fail_over(sim.nodes());
    sim.wait(119);
    assert!(!sim.is_disrupted());
    sim.wait(1);
    assert!(sim.is_disrupted());
    for (status, time, disrupted) in [(False, 299, true), (True, 1, true), (False, 299, true), (False, 1, false)] {
        sim.set(status);
        sim.wait(time);
        assert_eq!(sim.is_disrupted(), disrupted);
    }
}

#[test]
fn terms_combine_with_three_values() {
    // The statuses of C and D, and what that does: start, keep as it is, or release.
    for (combinator, c, d, expected) in [
        ("anyOf", True, Unknown, "start"),
        ("anyOf", False, Unknown, "keep"),
        ("anyOf", Unknown, Unknown, "keep"),
        ("anyOf", False, False, "release"),
        ("allOf", True, True, "start"),
        ("allOf", True, Unknown, "keep"),
        ("allOf", Unknown, False, "release"),
    ] {
        let when = json!({"when": {combinator: [{"type": "C", "status": "True"}, {"type": "D", "status": "True"}]}});
        let outcome_from = |before| {
            let mut sim = TestController::single(merged(taint("NoSchedule"), when.clone()));
            for (c, d) in [(before, before), (c, d)] {
                sim.edit(0, |node| {
                    set_status(node, "C", c);
                    set_status(node, "D", d);
                });
            }
            sim.wait(9999);
            sim.is_disrupted()
        };
        let found = [["release", "keep"], ["impossible", "start"]][usize::from(outcome_from(False))]
            [usize::from(outcome_from(True))];
        assert_eq!(found, expected, "{combinator} {c:?} {d:?}");
    }
}

#[test]
fn a_missing_condition_counts_as_false_after_the_grace() {
    let mut sim = TestController::single(taint("NoSchedule"));
    sim.set(True);
    sim.wait(500);
    sim.edit(0, |node| node.conditions.truncate(1));
    sim.wait(GRACE - 1);
    assert!(sim.is_disrupted());
    sim.wait(1);
    assert!(!sim.is_disrupted());
}

#[test]
fn a_deleted_policy_keeps_its_actions_for_the_grace_and_a_successor_inherits_them() {
    let successor = Policy { uid: "new".into(), ..acting("p", &[action(taint("NoSchedule"))], json!({})) };
    for (successor, disrupted) in [(None, false), (Some(successor), true)] {
        let mut sim = TestController::single(taint("NoSchedule"));
        sim.set(True);
        sim.wait(500);
        sim.set_policies([]);
        sim.edit(0, |node| node.conditions.truncate(1));
        sim.wait(GRACE - 1);
        assert!(sim.is_disrupted());
        sim.set_policies(successor);
        sim.wait(GRACE - 1);
        assert_eq!(sim.is_disrupted(), disrupted);
    }
}

#[test]
fn manual_release_needs_both_health_and_a_new_ack() {
    for steps in [["False", "ack"], ["ack", "False"]] {
        let mut sim = TestController::single(held_for(0, json!({"release": "Manual"})));
        sim.annotate(ACK, "old");
        sim.set(True);
        for step in steps {
            sim.wait(9999);
            assert!(sim.is_disrupted());
            if step == "ack" {
                sim.annotate(ACK, "new")
            } else {
                sim.set(False)
            };
        }
        assert!(!sim.is_disrupted());
    }
}

#[test]
fn what_an_edit_of_the_policy_does_to_an_applied_action() {
    let manual = || action(held_for(0, json!({"release": "Manual"})));
    let with = |fields| acting("p", &[manual()], fields);
    let canary = merged(manual(), json!({"nodeSelector": {"matchLabels": {"canary": "yes"}}}));
    for (case, edited, taints) in [
        ("Observe releases", with(json!({"mode": "Observe"})), &[][..]),
        ("another selector releases", with(json!({"nodeSelector": {"matchLabels": {"pool": "cpu"}}})), &[]),
        ("so does narrowing the action", acting("p", &[canary], json!({})), &[]),
        ("a smaller budget releases nothing", with(json!({"budget": {"maxDisrupted": 0}})), &["t"]),
        ("nor does an invalid policy", policy("p", json!({"actions": 5})), &["t"]),
        ("nor a paused one", Policy { paused: true, ..with(json!({"mode": "Observe"})) }, &["t"]),
        (
            "a new key replaces the old",
            acting("p", &[action(json!({"taint": {"key": "u", "effect": "NoSchedule"}}))], json!({})),
            &["u"],
        ),
    ] {
        let mut sim = TestController::new(1, with(json!({})));
        sim.set(True);
        sim.set_policies([edited]);
        sim.wait(9999);
        assert_eq!(sim.node(0).taints.iter().map(|taint| &taint.key).collect::<Vec<_>>(), taints, "{case}");
    }
}

#[test]
fn a_paused_policy_neither_starts_nor_releases() {
    let mut sim = TestController::new(2, acting("p", &[action(taint("NoSchedule"))], json!({})));
    sim.set(True);
    sim.set_policies([Policy { paused: true, ..acting("p", &[action(taint("NoSchedule"))], json!({})) }]);
    sim.set(False);
    sim.set_all(1..2, True);
    assert_eq!((sim.disrupted(), sim.status().message), (vec![0], "paused; the policy is paused [n01]".into()));
}

#[test]
fn an_exempt_node_is_released() {
    for (value, disrupted) in [("true", false), ("other, p", false), ("other,pp", true), ("false", true)] {
        let mut sim = TestController::single(held_for(0, json!({"release": "Manual"})));
        sim.set(True);
        sim.annotate(EXEMPT, value);
        assert_eq!((sim.is_disrupted(), sim.status().withheld), (disrupted, u32::from(!disrupted)), "{value}");
    }
}

#[test]
fn what_a_person_takes_off_stays_off_until_the_trigger_has_cleared() {
    type Edit = fn(&mut NodeSnapshot);
    let edits: [(Value, Edit); 2] =
        [(taint("NoSchedule"), |node| node.taints.clear()), (json!({"drain": {}}), |node| node.cordoned_by = None)];
    for (effect, lift) in edits {
        for release_after in [0, 9999] {
            let mut sim = TestController::single(merged(effect.clone(), json!({"releaseAfterSeconds": release_after})));
            sim.set(True);
            let plan = sim.edit(0, lift);
            sim.fail_over(sim.nodes());
            sim.set(Unknown);
            sim.set(True);
            assert!(!sim.is_disrupted() && plan.drains.is_empty() && plan.disrupted == 0);
            assert!(sim.status().message.starts_with("removed by hand"));
            sim.set(False);
            assert!(!sim.is_disrupted());
            sim.set(True);
            assert!(sim.is_disrupted());
        }
    }
}

#[test]
fn what_someone_else_set_is_reported_and_outlives_the_action() {
    let theirs = |node: &mut NodeSnapshot| {
        (node.taints, node.cordoned_by) =
            (vec![Taint { effect: "NoExecute".into(), ..foreign_taint("t") }], Some(Author::Other));
        node.labels = vec![("l".into(), "theirs".into()), ("pool".into(), "gpu".into())];
        node.annotations = vec![("a".into(), "theirs".into())];
    };
    let mut expected = healthy_node(0);
    theirs(&mut expected);
    for before_us in [true, false] {
        let mut sim = TestController::single(everything());
        if !before_us {
            sim.set(True);
        }
        sim.edit(0, theirs);
        sim.set(True);
        assert!(sim.status().message.contains("label l, annotation a [n00]"), "{}", sim.status().message);
        sim.set(False);
        assert_eq!(*sim.node(0), expected);
    }
}

#[test]
fn a_shared_effect_goes_with_the_last_action_that_wants_it() {
    let on_d = action(merged(everything(), json!({"when": {"anyOf": [{"type": "D", "status": "True"}]}})));
    let mut sim = TestController::single(everything());
    sim.set_policies([acting("p", &[action(everything())], json!({})), acting("q", &[on_d], json!({}))]);
    sim.set(True);
    let applied = sim.node(0).clone();
    sim.edit(0, |node| set_status(node, "D", True));
    sim.set(False);
    let node = sim.node(0);
    assert_eq!((&node.taints, &node.labels, node.cordoned_by), (&applied.taints, &applied.labels, applied.cordoned_by));
    sim.edit(0, |node| set_status(node, "D", False));
    assert!(!sim.is_disrupted() && sim.node(0).resources.is_empty());
}

#[test]
fn a_label_a_zeroed_resource_and_a_damaged_record_are_restored() {
    let edits: [fn(&mut NodeSnapshot); 4] = [
        |node| node.labels.retain(|(key, _)| &**key != "l"),
        |node| node.resources[0].1 = "0".into(),
        |node| node.action_annotation = Stored::Unreadable,
        |node| node.action_annotation = Stored::Absent,
    ];
    for edit in edits {
        let mut sim = TestController::single(everything());
        sim.set(True);
        let applied = sim.node(0).clone();
        sim.edit(0, edit);
        assert_eq!(*sim.node(0), applied);
    }
}

#[test]
fn a_copied_node_inherits_no_action() {
    let mut sim = TestController::single(held_for(100, json!({"release": "Manual"})));
    sim.set(True);
    sim.wait(100);
    sim.edit(0, |node| node.uid = "copy".into());
    assert!(!sim.is_disrupted());
}

#[test]
fn a_start_up_taint_is_lifted_once_per_boot_on_a_verdict_from_that_boot() {
    let gate = action(json!({"removeTaint": {"key": "gate"}}));
    let mut sim = TestController::new(1, Policy { paused: true, ..acting("p", &[gate], json!({})) });
    let register = |node: &mut NodeSnapshot| node.taints = vec![foreign_taint("gate"), foreign_taint("other")];
    sim.annotate(EXEMPT, "true");
    sim.edit(0, register);
    for (status, taints) in [(Unknown, 2), (True, 1), (False, 1), (True, 1)] {
        sim.set(status);
        assert_eq!(sim.node(0).taints.len(), taints, "neither the pause nor the exemption has a say");
    }
    sim.edit(0, register);
    assert_eq!((sim.node(0).taints.len(), sim.status().withheld), (2, 1));
    sim.edit(0, |node| node.boot_id = Some("later".into()));
    assert_eq!(sim.node(0).taints.len(), 2);
    sim.edit(0, |node| node.conditions[1].heartbeat = Some(at(5)));
    assert_eq!(sim.node(0).taints, [foreign_taint("other")]);
}

#[test]
fn a_drain_runs_after_the_cordon_while_it_is_called_for() {
    let mut sim = TestController::single(json!({"drain": {}, "releaseAfterSeconds": 100}));
    let mut unhealthy = sim.node(0).clone();
    set_status(&mut unhealthy, "C", True);
    sim.see(unhealthy);
    assert!(sim.plan().drains.is_empty(), "the cordon is not on the Node yet");
    for (status, drains) in [(True, 1), (Unknown, 0), (False, 0), (Unknown, 0), (True, 1)] {
        assert_eq!(sim.set(status).drains.len(), drains, "{status:?}");
    }
    for (state, drains) in [(DrainState::TimedOut, 1), (DrainState::Drained, 0)] {
        sim.drain = Some(DrainProgress { state, message: "ns/pod".into() });
        let plan = sim.settle();
        assert_eq!((plan.drains.len(), plan.disrupted), (drains, 1));
        assert!(sim.status().message.ends_with(": ns/pod [n00]"));
    }
}

#[test]
fn the_explanation_says_what_would_release_it() {
    let mut sim = TestController::single(held_for(5, json!({"release": "Manual", "releaseAfterSeconds": 300})));
    let explained = |sim: &TestController| explain(&sim.policies, sim.node(0), None, at(0)).remove(0);
    assert_eq!(explained(&sim).state, ActionState::Idle);
    sim.set(True);
    assert_eq!(explained(&sim).state, ActionState::Triggered);
    sim.wait(5);
    let found = explained(&sim);
    assert_eq!((found.state, found.effects), (ActionState::Applied, vec!["taint t:NoSchedule".to_owned()]));
    assert_eq!(found.released_by.unwrap(), "C being False for 300 seconds, and `nodepulse ack n00`");

    sim.set(False);
    let needs = explained(&sim).released_by.unwrap();
    assert!(needs.starts_with("its trigger staying false until ") && needs.ends_with("ack n00`"), "{needs}");
}

#[test]
fn the_explanation_leaves_out_what_a_release_no_longer_needs() {
    let terms = json!([{"type": "C", "status": "Unknown"}, {"type": "C", "status": "True"}]);
    let fields = merged(taint("NoSchedule"), json!({"when": {"anyOf": terms}, "release": "Manual"}));
    let mut sim = TestController::single(fields.clone());
    sim.set(True);
    let policy = || acting("p", &[action(fields.clone())], json!({}));
    let paused = || Policy { paused: true, ..policy() };
    let needs = |policy: Policy, node: &NodeSnapshot| {
        let policies = [(policy.name.clone(), Arc::new(policy))].into();
        explain(&policies, node, None, at(0)).remove(0).released_by.unwrap()
    };
    let mut node = sim.node(0).clone();
    assert_eq!(needs(policy(), &node), "C being False, and `nodepulse ack n00`");
    assert_eq!(needs(Policy { mode: crate::api::Mode::Observe, ..paused() }, &node), "unpausing the policy");
    let silence = crate::snapshot::Silence {
        policy: "p".into(),
        type_: None,
        until: at(9),
        reason: String::new(),
        release: true,
    };
    assert_eq!(needs(paused(), &node.with_silences(vec![silence])), "unpausing the policy");
    set_status(&mut node, "C", False);
    assert_eq!(needs(policy(), &node), "`nodepulse ack n00`");
    node.conditions.retain(|condition| &*condition.type_ != "C");
    assert!(needs(policy(), &node).starts_with("the end of the orphan grace, since the node has no condition C"));
}

#[test]
fn an_action_may_not_set_a_label_that_selects_its_nodes() {
    let spec = json!({"nodeSelector": {"matchLabels": {"pool": "gpu"}}, "actions": [action(json!({"labels": {"pool": "sick"}}))]});
    assert!(policy("p", spec).cause().starts_with("spec.actions[0].labels: sets pool"));
}
