//! Tests the status that a policy gets for small fleets.

use proptest::prelude::*;
use serde_json::json;

use super::build::*;
use super::counts::{NodeContribution, PolicyCounts};
use crate::action::ActionSummary;
use crate::api::{PolicyStatus, reason};
use crate::condition::ownership::owners;
use crate::policy::{Policies, Policy, compile_stored};
use crate::snapshot::{Author, NodeSnapshot};
use crate::testing::{at, condition, invalid, node, policies, policy, published, seeded};
use crate::text::Text;

/// One letter for each node: its verdict, `s` for stale, `c` for a foreign condition, `0` for no agent.
fn fleet(letters: &str) -> Vec<NodeSnapshot> {
    let policies = policies([policy("p", json!({}))]);
    let one = |(index, letter): (usize, char)| {
        let mut node = NodeSnapshot { name: format!("n{index:02}").into(), ..node() };
        match letter {
            '0' => {}
            'c' => node.conditions.push(condition("C", Author::Other)),
            's' => {
                node = published(&policies, &node, "P");
                node.conditions[0] = node.conditions[0].unknown(reason::HEARTBEAT_STALE, "", at(1));
            }
            verdict => node = published(&policies, &node, &verdict.to_string()),
        }
        node
    };
    letters.char_indices().map(one).collect()
}

fn contribution(policies: &Policies, node: &NodeSnapshot) -> Option<NodeContribution> {
    NodeContribution::of(&policies["p"], node, &owners(policies, node))
}

fn counts(policies: &Policies, nodes: &[NodeSnapshot]) -> PolicyCounts {
    let mut counts = PolicyCounts::new(&policies["p"]);
    for node in nodes {
        counts.replace(&node.name, None, contribution(policies, node).as_ref());
    }
    counts
}

fn status_of(policy: Policy, nodes: &[NodeSnapshot], stored: &PolicyStatus, now: i64) -> PolicyStatus {
    let policies = policies([policy]);
    let node = |name: &str| nodes.iter().find(|node| *node.name == *name);
    let counts = counts(&policies, nodes);
    status(&StatusInput {
        last_eviction_time: None,
        repair_watch_failure: None,
        types_on_nodes: &std::collections::BTreeMap::new(),
        policy: &policies["p"],
        policies: &policies,
        counts: &counts,
        actions: &ActionSummary::default(),
        node: &node,
        stored,
        refresh_readings: now >= 300,
        now: at(now),
    })
}

#[test]
fn ready_and_healthy() {
    let plain = || policy("p", json!({}));
    let edited = Policy { generation: 2, ..plain() };
    let made_again = Policy { uid: "another".into(), ..plain() };
    for (policy, nodes, expected) in [
        (plain(), "PP", "True/Evaluating True/NodesHealthy"),
        (plain(), "PFE", "True/Evaluating False/NodesUnhealthy"),
        (plain(), "P0", "True/Evaluating Unknown/NodesUnknown"),
        (plain(), "0s", "False/NoAgents Unknown/NodesUnknown"),
        (plain(), "Pc", "False/Conflict Unknown/NodesUnknown"),
        (plain(), "", "True/NoNodes Unknown/NoNodes"),
        (invalid("p"), "PP", "False/InvalidPolicy Unknown/InvalidPolicy"),
        (policy("p", json!({"conditions": []})), "PP", "True/Evaluating Unknown/NoConditions"),
        (edited, "PP", "True/Evaluating Unknown/Updating"),
        (made_again, "PP", "True/Evaluating Unknown/Updating"),
    ] {
        let conditions = status_of(policy, &fleet(nodes), &PolicyStatus::default(), 0).conditions;
        let found: Vec<_> =
            conditions.iter().take(2).map(|found| format!("{}/{}", found.status.as_str(), found.reason)).collect();
        assert_eq!(found.join(" "), expected, "{nodes}");
    }
}

#[test]
fn only_a_mistake_in_the_spec_is_stalled() {
    let stored = |probe: serde_json::Value| {
        let conditions = json!([{"type": "C", "trueWhen": "Failing", "probes": ["a"]}]);
        let spec = json!({"probes": [probe], "conditions": conditions});
        compile_stored(&json!({"metadata": {"name": "p", "generation": 1}, "spec": spec}).into())
    };
    let expecting = |expect: &str| stored(json!({"name": "a", "file": {"path": "/"}, "expect": expect}));
    for (policy, nodes, expected) in [
        (policy("p", json!({})), "PF", ""),
        (policy("p", json!({})), "", ""),
        (policy("p", json!({})), "00", "Reconciling/NoAgents"),
        (policy("p", json!({})), "Pc", "Reconciling/Conflict"),
        (expecting("self.exists &&"), "PP", "Stalled/InvalidPolicy"),
        (expecting("self.exsits"), "", "Stalled/InvalidPolicy"),
        (expecting("self.exsits"), "Pc", "Stalled/InvalidPolicy"),
        (stored(json!({"name": "a", "file": {"path": "/", "fromTheFuture": 1}})), "PP", "Reconciling/InvalidPolicy"),
    ] {
        let conditions = status_of(policy, &fleet(nodes), &PolicyStatus::default(), 0).conditions;
        let found: Vec<_> =
            conditions.iter().skip(2).map(|found| format!("{}/{}", found.type_, found.reason)).collect();
        assert_eq!(found.join(" "), expected, "{conditions:?}");
    }
}

#[test]
fn problems_are_capped_with_the_unhealthy_first() {
    let status =
        status_of(policy("p", json!({})), &fleet(&format!("{}PF", "0".repeat(30))), &PolicyStatus::default(), 0);
    assert_eq!((status.nodes.healthy, status.nodes.unhealthy, status.nodes.unknown), (1, 1, 30));
    assert_eq!(status.problems.len(), 20);
    assert_eq!((&*status.problems[0].node_name, &*status.problems[0].reason), ("n31", "AFailed"));
    assert_eq!(status.problems[1].reason, "NoAgent");
}

#[test]
fn neither_time_nor_heartbeats_nor_numbers_change_the_status() {
    let mut nodes = fleet("PF");
    nodes[1].conditions[0].message = "9.5% free".into();
    let stored = status_of(policy("p", json!({})), &nodes, &PolicyStatus::default(), 0);
    nodes[1].conditions[0].heartbeat = Some(at(60));
    nodes[1].conditions[0].message = "8% free".into();
    assert_eq!(status_of(policy("p", json!({})), &nodes, &stored, 60), stored);
    assert_eq!(status_of(policy("p", json!({})), &nodes, &stored, 300).problems[0].message, "8% free");
    nodes[1].conditions[0].message = "read-only".into();
    assert_eq!(status_of(policy("p", json!({})), &nodes, &stored, 60).problems[0].message, "read-only");
}

#[test]
fn writes_are_spaced_by_the_size_of_the_fleet() {
    assert_eq!([8, 800, 5000].map(|nodes| write_spacing(nodes).as_millis()), [1, 100, 625]);
}

proptest! {
    #![proptest_config(seeded())]
    #[test]
    fn incremental_counts_equal_a_recount(history in prop::collection::vec("[PFE0sc-]{5}", 1..5)) {
        let policies = policies([policy("p", json!({}))]);
        let (mut running, mut before) = (PolicyCounts::new(&policies["p"]), Vec::new());
        for letters in history {
            let nodes = fleet(&letters);
            for (index, node) in nodes.iter().enumerate() {
                let earlier = before.get(index).and_then(|earlier| contribution(&policies, earlier));
                running.replace(&Text::clone(&node.name), earlier.as_ref(), contribution(&policies, node).as_ref());
            }
            prop_assert_eq!(&running, &counts(&policies, &nodes));
            prop_assert_eq!(running.nodes.unhealthy as usize, letters.matches('F').count());
            before = nodes;
        }
    }
}
