//! Tests the agent's decisions over sequences of verdicts, restarts and edits by others.

use proptest::prelude::*;
use serde_json::json;

use super::*;
use crate::testing::{Fixed, adopting, at, condition, invalid, node, outcome, policies, policy, seeded};

/// An agent and its Node. Each step takes ten seconds.
struct Agent {
    policies: Policies,
    node: NodeSnapshot,
    last_written: LastWritten,
    boot_id: &'static str,
    seconds: i64,
}

impl Agent {
    fn new(policy: Policy) -> Self {
        Self {
            policies: policies([policy]),
            node: node(),
            last_written: LastWritten::default(),
            boot_id: "boot",
            seconds: 0,
        }
    }

    fn with_one_probe() -> Self {
        Self::new(policy("p", json!({})))
    }

    fn with_two_probes(min_passing: u32) -> Self {
        let probes = json!([{"name": "a", "file": {"path": "/"}}, {"name": "b", "file": {"path": "/"}}]);
        let conditions = json!([{"type": "C", "trueWhen": "Failing", "probes": ["a", "b"], "minPassing": min_passing}]);
        Self::new(policy("p", json!({"probes": probes, "conditions": conditions})))
    }

    fn plan(&self, verdicts: &Fixed) -> ConditionUpdate {
        let Self { policies, node, last_written, boot_id, seconds } = self;
        plan_update(&UpdateInput { policies, node, verdicts, last_written, boot_id, left_out: &[], now: at(*seconds) })
    }

    fn write_with(&mut self, verdicts: &Fixed) -> Urgency {
        self.seconds += 10;
        let plan = self.plan(verdicts);
        (self.node, self.last_written) = (plan.node, plan.if_written);
        plan.urgency
    }

    fn write(&mut self, verdicts: &str) -> Urgency {
        self.write_with(&Fixed::new(verdicts))
    }

    fn restart(&mut self) {
        self.last_written = LastWritten::default();
    }

    fn mark_stale(&mut self) {
        let stale = self.node.condition("C").unwrap().unknown(reason::HEARTBEAT_STALE, "", at(self.seconds + 5));
        self.node.set_condition(stale);
    }

    /// The condition's status, reason, transition time and heartbeat time.
    fn summary(&self) -> String {
        let found = self.node.condition("C").unwrap();
        let second = |time: Option<Timestamp>| (time.unwrap() - at(0)).num_seconds();
        format!("{} {} {} {}", found.status.as_str(), found.reason, second(found.transition), second(found.heartbeat))
    }

    fn generation(&self) -> i64 {
        self.node.condition_record().policies["p"].generation
    }
}

#[test]
fn the_transition_time_moves_only_with_the_status() {
    let mut agent = Agent::with_two_probes(2);
    for (verdicts, urgency, summary) in [
        ("--", Urgency::Change, "Unknown Pending 10 10"),
        ("EP", Urgency::Change, "Unknown ProbeError 10 20"),
        ("PP", Urgency::Change, "False ProbesPassing 30 30"),
        ("PP", Urgency::None, "False ProbesPassing 30 40"),
        ("PF", Urgency::Change, "True BFailed 50 50"),
        ("FP", Urgency::Change, "True AFailed 50 60"),
        ("FF", Urgency::Change, "True AFailed 50 70"),
        ("FF", Urgency::None, "True AFailed 50 80"),
    ] {
        assert_eq!((agent.write(verdicts), agent.summary().as_str()), (urgency, summary), "{verdicts}");
    }
}

#[test]
fn a_write_whose_answer_was_lost_keeps_its_transition_time() {
    let mut agent = Agent::with_one_probe();
    agent.write("P");
    let before = agent.last_written.clone();
    agent.write("F");
    agent.last_written = before;
    agent.write("F");
    assert_eq!(agent.summary(), "True AFailed 20 30");
}

#[test]
fn a_new_message_alone_waits_for_the_heartbeat() {
    let failing = |message: &str| Fixed { outcomes: vec![Some(Outcome::Fail(message.into()))], ..Fixed::new("") };
    let mut agent = Agent::with_one_probe();
    agent.write_with(&failing("9% free"));
    assert_eq!(agent.write_with(&failing("8% free")), Urgency::None);
    agent.restart();
    assert_eq!(agent.write_with(&failing("7% free")), Urgency::None);
    assert_eq!(&*agent.node.conditions[0].message, "a: 7% free");
}

#[test]
fn a_restart_keeps_what_the_pending_probes_may_confirm() {
    for (min_passing, before, after, summary) in [
        (2, "FF", "--", "True AFailed 10 20"),
        (2, "FF", "-F", "True AFailed 10 20"),
        (2, "PF", "E-", "True BFailed 10 20"),
        (2, "PP", "P-", "False ProbesPassing 10 20"),
        (2, "PE", "--", "Unknown ProbeError 10 20"),
        (2, "PP", "F-", "True AFailed 20 20"),
        (2, "PP", "E-", "Unknown ProbeError 20 20"),
        (1, "FF", "P-", "False ProbesPassing 20 20"),
    ] {
        let mut agent = Agent::with_two_probes(min_passing);
        agent.write(before);
        agent.restart();
        agent.write_with(&Fixed { provisional: before.chars().next_back().and_then(outcome), ..Fixed::new(after) });
        assert_eq!(agent.summary(), summary, "{before} then {after}");
    }
}

#[test]
fn a_carried_over_verdict_gets_a_heartbeat_only_while_the_runs_so_far_agree_with_it() {
    for before in ['P', 'F', 'E'] {
        for last_run in ['-', 'P', 'F', 'E'] {
            let mut agent = Agent::with_one_probe();
            agent.write(&before.to_string());
            let written = agent.node.conditions[0].clone();
            agent.restart();
            let verdicts = Fixed { provisional: outcome(last_run), ..Fixed::new("-") };
            assert_eq!(agent.plan(&verdicts).heartbeats.len(), usize::from(last_run == before), "{before} {last_run}");
            agent.write_with(&verdicts);
            let heartbeat = Some(at(if last_run == before { 20 } else { 10 }));
            assert_eq!(agent.node.conditions[0], Condition { heartbeat, ..written }, "{before} {last_run}");
        }
    }
}

#[test]
fn a_policy_was_evaluated_in_this_boot_from_its_first_verdict_until_the_next_boot() {
    let mut agent = Agent::with_one_probe();
    let was_evaluated = |agent: &Agent, boot_id| was_evaluated_in_this_boot(&agent.policies["p"], &agent.node, boot_id);
    agent.write("-");
    assert!(!was_evaluated(&agent, "boot"));
    agent.write("F");
    assert!(was_evaluated(&agent, "boot") && !was_evaluated(&agent, "later"));
}

#[test]
fn an_edit_is_up_to_date_once_it_has_a_verdict() {
    let mut agent = Agent::with_one_probe();
    agent.write("P");
    agent.policies = policies([Policy { generation: 2, ..policy("p", json!({})) }]);
    agent.write_with(&Fixed { provisional: Some(Outcome::Pass), ..Fixed::new("-") });
    assert_eq!((agent.summary().as_str(), agent.generation()), ("False ProbesPassing 10 20", 1));
    agent.write("P");
    assert_eq!((agent.summary().as_str(), agent.generation()), ("False ProbesPassing 10 30", 2));
}

#[test]
fn nothing_is_healthy_after_a_reboot_until_it_is_probed() {
    let mut agent = Agent::with_one_probe();
    agent.write("P");
    agent.restart();
    agent.boot_id = "later";
    assert_eq!((agent.write("-"), agent.summary().as_str()), (Urgency::Change, "Unknown Pending 20 20"));
}

#[test]
fn a_node_made_from_a_copy_inherits_nothing() {
    for (verdict, summary) in [("-", "Unknown Pending 20 20"), ("F", "True AFailed 20 20")] {
        let mut agent = Agent::with_one_probe();
        agent.write("F");
        agent.restart();
        agent.node.uid = "another".into();
        agent.write(verdict);
        assert_eq!(agent.summary(), summary);
    }
}

#[test]
fn only_a_fresh_evaluation_renews_the_heartbeat_or_ends_staleness() {
    let overdue = Fixed { on_schedule: false, ..Fixed::new("P") };
    let mut agent = Agent::with_one_probe();
    agent.write("P");
    assert_eq!((agent.write_with(&overdue), agent.summary().as_str()), (Urgency::None, "False ProbesPassing 10 10"));
    agent.mark_stale();
    for verdicts in [overdue, Fixed::new("-")] {
        assert_eq!(
            (agent.write_with(&verdicts), agent.summary().as_str()),
            (Urgency::None, "Unknown HeartbeatStale 25 10")
        );
    }
    assert_eq!((agent.write("P"), agent.summary().as_str()), (Urgency::Change, "False ProbesPassing 50 50"));
}

#[test]
fn an_edited_or_deleted_condition_or_record_is_restored_as_it_was() {
    let edits: [fn(&mut NodeSnapshot); 5] = [
        |node| node.conditions.clear(),
        |node| node.conditions[0].status = ConditionStatus::False,
        |node| node.conditions[0].message = "fine".into(),
        |node| node.conditions[0].transition = Some(at(-9999)),
        |node| node.condition_annotation = Stored::Unreadable,
    ];
    for edit in edits {
        let mut agent = Agent::with_one_probe();
        agent.write("F");
        edit(&mut agent.node);
        assert_eq!((agent.write("F"), agent.summary().as_str()), (Urgency::Restore, "True AFailed 10 20"));
    }
}

#[test]
fn an_invalid_policy_says_so_and_removes_nothing() {
    for broken in [invalid("p"), policy("p", json!({"conditions": 5}))] {
        let mut agent = Agent::with_one_probe();
        agent.write("P");
        agent.policies = policies([broken]);
        assert_eq!((agent.write(""), agent.summary().as_str()), (Urgency::Change, "Unknown InvalidPolicy 20 10"));
        assert_eq!(agent.write(""), Urgency::None);
    }
}

#[test]
fn adoption_waits_for_a_verdict_and_keeps_the_transition_time() {
    let mut agent = Agent::new(adopting("p"));
    agent.node.conditions.push(condition("C", Author::Other));
    agent.write("-");
    assert_eq!(agent.summary(), "True R -500 -10");
    agent.write("F");
    assert_eq!(agent.summary(), "True AFailed -500 20");
}

proptest! {
    #![proptest_config(seeded())]
    /// Letters are verdicts; `r` restarts, `b` reboots, `s` marks stale and `d` deletes the policy.
    #[test]
    fn any_history_keeps_the_rules(history in "[PFE-][PFErbsd-]{0,30}") {
        let mut agent = Agent::with_one_probe();
        agent.node.conditions = vec![condition("Ready", Author::Other), condition("Foreign", Author::Unrecorded)];
        let untouched = agent.node.clone();
        let (mut last_verdict, mut boots) = (None, ["one", "two"].into_iter().cycle());
        for step in history.chars() {
            match step {
                'r' => agent.restart(),
                'b' => {
                    (agent.boot_id, last_verdict) = (boots.next().unwrap(), None);
                    agent.restart();
                }
                's' => agent.mark_stale(),
                'd' => {
                    let wanted = std::mem::take(&mut agent.policies);
                    agent.write("");
                    prop_assert_eq!(&agent.node, &untouched);
                    (agent.policies, last_verdict) = (wanted, None);
                }
                '-' => {}
                verdict => last_verdict = Some(verdict),
            }
            let before = agent.node.condition("C").cloned();
            agent.write(&step.to_string());
            let after = agent.node.condition("C").unwrap();
            match after.status {
                ConditionStatus::False => prop_assert_eq!(last_verdict, Some('P')),
                ConditionStatus::True => prop_assert_eq!(last_verdict, Some('F')),
                ConditionStatus::Unknown => prop_assert!(!"PF".contains(step)),
            }
            if let Some(before) = before {
                prop_assert_eq!(before.status == after.status, before.transition == after.transition);
            }
            prop_assert_eq!(&agent.node.conditions[..2], &untouched.conditions[..]);
            prop_assert_eq!(agent.plan(&Fixed::new(&step.to_string())).urgency, Urgency::None, "it settles in one write");
        }
    }
}
