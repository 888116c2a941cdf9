//! One policy beside another that is refused, loops or floods; and what people and provisioners do to a node meanwhile.

use super::*;
use crate::api::ConditionStatus::{False, True};
use crate::api::annotations::KEEP_CORDON;

fn on(type_: &str, fields: Value) -> Value {
    action(merged(json!({"when": {"anyOf": [{"type": type_, "status": "True"}]}}), fields))
}

fn with_tainting(nodes: usize, others: impl IntoIterator<Item = Policy>) -> TestController {
    let tainting = || acting("p", &[action(taint("NoSchedule"))], json!({}));
    let mut sim = TestController::new(nodes, tainting());
    sim.set_policies(others.into_iter().chain([tainting()]));
    sim
}

/// Unlike `TestController::set`, it does not wait for a policy that is in backoff.
fn set_now(sim: &mut TestController, index: usize, status: ConditionStatus) {
    let mut node = sim.node(index).clone();
    set_status(&mut node, "C", status);
    sim.see(node);
    sim.write_all();
}

fn not_ready(sim: &TestController, policy: &str) -> String {
    sim.summaries[policy].not_ready.as_ref().map(|(reason, message)| format!("{reason}: {message}")).unwrap_or_default()
}

#[test]
fn a_refused_label_holds_up_no_other_policy_and_is_tried_less_and_less() {
    let mut sim = with_tainting(1, [acting("bad", &[on("Ready", json!({"labels": {"l": "1"}}))], json!({}))]);
    sim.refuses = |node| node.label("l").is_some();
    for status in [True, False, True] {
        set_now(&mut sim, 0, status);
        assert_eq!(sim.is_disrupted(), status == True);
    }
    let expected = "WriteRefused: its actions cannot be written to n00: the API server answered 422: denied";
    assert_eq!((not_ready(&sim, "bad").as_str(), not_ready(&sim, "p").as_str()), (expected, ""));
    sim.writes = 0;
    for _ in 0..63 {
        sim.now += seconds(1);
        sim.write_all();
    }
    assert_eq!(sim.writes, 6);
    sim.refuses = |_| false;
    sim.settle();
    assert_eq!((sim.node(0).label("l"), not_ready(&sim, "bad").as_str()), (Some("1"), ""));
}

#[test]
fn annotations_leave_room_for_the_records_of_taints() {
    let annotations: Value = (0..16).map(|key| (format!("a{key}"), "x".repeat(256))).collect();
    let mut sim = with_tainting(1, [acting("big", &[on("Ready", json!({"annotations": annotations}))], json!({}))]);
    sim.see(NodeSnapshot { annotation_bytes_cut: 220 * 1024, ..sim.node(0).clone() });
    set_now(&mut sim, 0, True);
    assert!(sim.is_disrupted() && sim.node(0).annotations.is_empty());
    assert!(not_ready(&sim, "big").contains("annotations would take 229 KiB"), "{}", not_ready(&sim, "big"));
}

#[test]
fn a_loop_of_labels_is_damped_and_named_until_an_edit_ends_it() {
    let labelling = |name, key, operator, sets: &str| {
        let selector = json!({"matchLabels": null, "matchExpressions": [{"key": key, "operator": operator}]});
        acting(name, &[on("Ready", json!({"labels": {sets: "1"}}))], json!({"nodeSelector": selector}))
    };
    let mut sim = with_tainting(1, [labelling("a", "x", "DoesNotExist", "y"), labelling("b", "y", "Exists", "x")]);
    for _ in 0..600 {
        sim.write_all();
        sim.now += seconds(1);
    }
    assert!((12..32).contains(&sim.writes), "{}", sim.writes);
    assert!(not_ready(&sim, "a").starts_with("ActionLoop: on n00") && not_ready(&sim, "a").contains("policy b"));
    set_now(&mut sim, 0, True);
    assert!(sim.is_disrupted());
    let mut policies = sim.policies.clone();
    policies.insert("b".into(), Arc::new(labelling("b", "y", "Exists", "z")));
    sim.replace_policies(policies);
    sim.write_all();
    assert_eq!((not_ready(&sim, "a"), sim.node(0).label("z")), (String::new(), Some("1")));
}

#[test]
fn a_condition_that_flaps_is_no_loop() {
    let mut sim = with_tainting(1, []);
    for status in [True, False].repeat(20) {
        set_now(&mut sim, 0, status);
        assert_eq!((sim.is_disrupted(), not_ready(&sim, "p")), (status == True, String::new()));
    }
}

#[test]
fn a_flood_of_labels_or_taints_leaves_room_for_another_policys_taint() {
    for effect in [json!({"labels": {"l": "1"}}), json!({"taint": {"key": "flood", "effect": "NoSchedule"}})] {
        let mut sim = with_tainting(99, [acting("flood", &[on("Ready", effect)], json!({}))]);
        assert!(!sim.send().is_empty() && sim.dispatcher.is_saturated());
        let mut last = sim.node(98).clone();
        set_status(&mut last, "C", True);
        sim.see(last);
        let [edit] = sim.send().try_into().unwrap();
        assert!(*edit.after.name == *"n98" && edit.after.taints.iter().any(|taint| taint.key == "t"));
    }
}

#[test]
fn a_start_up_taint_that_karpenter_puts_back_is_removed_again_and_a_later_one_is_not() {
    let mut sim = TestController::single(json!({"removeTaint": {"key": "gate"}}));
    let keys = |sim: &TestController| sim.node(0).taints.iter().map(|taint| taint.key.clone()).collect::<Vec<_>>();
    sim.edit(0, |node| node.taints = vec![foreign_taint("gate"), foreign_taint("karpenter.sh/unregistered")]);
    sim.set(True);
    assert_eq!(keys(&sim), ["karpenter.sh/unregistered"]);
    sim.wait(600);
    sim.edit(0, |node| {
        node.taints = vec![foreign_taint("gate")];
        node.labels.insert(0, ("karpenter.sh/registered".into(), "true".into()));
    });
    assert_eq!(keys(&sim), [""; 0]);
    sim.edit(0, |node| node.taints = vec![foreign_taint("gate")]);
    assert_eq!(keys(&sim), ["gate"]);
}

#[test]
fn a_cordon_that_a_person_asks_to_keep_outlives_this_action_and_the_next() {
    let mut sim = TestController::single(json!({"cordon": true}));
    sim.set(True);
    sim.annotate(KEEP_CORDON, "true");
    for status in [False, True, False] {
        sim.set(status);
        assert!(sim.node(0).cordoned_by.is_some() && sim.node(0).annotations.is_empty());
    }
    assert_eq!(sim.node(0).action_annotation, crate::snapshot::Stored::Absent);
}

#[test]
fn an_action_that_taints_cannot_take_that_room_with_its_annotations() {
    let annotations: Value = (0..16).map(|key| (format!("a{key}"), "x".repeat(256))).collect();
    let effects = json!({"annotations": annotations, "taint": {"key": "big", "effect": "NoSchedule"}});
    let mut sim = with_tainting(1, [acting("big", &[on("Ready", effects)], json!({}))]);
    sim.see(NodeSnapshot { annotation_bytes_cut: 220 * 1024, ..sim.node(0).clone() });
    set_now(&mut sim, 0, True);
    assert!(sim.is_disrupted() && sim.node(0).annotations.is_empty());
    assert!(not_ready(&sim, "big").starts_with("WriteRefused"));
}

#[test]
fn a_flapping_condition_is_no_loop_although_another_policy_selects_by_its_label() {
    let flapping = || acting("p", &[action(json!({"labels": {"sick": "1"}}))], json!({}));
    let conditions = json!([{"type": "Other", "trueWhen": "Failing", "probes": ["a"]}]);
    let reader = json!({"nodeSelector": {"matchLabels": {"sick": "1"}}, "conditions": conditions});
    let mut sim = TestController::new(1, flapping());
    sim.set_policies([flapping(), crate::testing::policy("reader", reader)]);
    for status in [True, False].repeat(10) {
        set_now(&mut sim, 0, status);
        assert_eq!((sim.node(0).label("sick").is_some(), not_ready(&sim, "p").as_str()), (status == True, ""));
    }
}

#[test]
fn a_write_that_hangs_on_one_node_holds_up_no_taint_on_another_and_is_reported() {
    let hanging = acting("bad", &[on("Foreign", json!({"labels": {"l": "1"}}))], json!({}));
    let mut sim = with_tainting(2, [hanging]);
    let mut node = sim.node(0).clone();
    node.conditions.push(crate::testing::condition("Foreign", Author::Other));
    sim.see(node);
    let mut hung = sim.send();
    for index in 0..2 {
        set_now(&mut sim, index, True);
    }
    assert_eq!([0, 1].map(|index| sim.node(index).taints.len()), [0, 1]);

    for _ in 0..3 {
        sim.end(&hung[0], &WriteEnd::Failed(&CallError::TimedOut));
        sim.write_all();
        sim.now += seconds(10);
        hung = sim.send();
    }
    assert!(not_ready(&sim, "bad").contains("did not answer in time"));
}

#[test]
fn policies_whose_writes_hang_leave_room_for_another_policys_taint() {
    let hanging =
        |name| acting(name, &[on("Ready", json!({"taint": {"key": name, "effect": "NoSchedule"}}))], json!({}));
    let mut sim = with_tainting(40, [hanging("a"), hanging("b")]);
    assert_eq!(sim.send().len(), 16);
    let mut node = sim.node(39).clone();
    set_status(&mut node, "C", True);
    sim.see(node);
    let tainted: Vec<_> = sim.send().into_iter().flat_map(|edit| edit.after.taints).map(|taint| taint.key).collect();
    assert!(tainted.contains(&"t".into()), "{tainted:?}");
}
