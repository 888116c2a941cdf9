//! What a restarted agent learns from its Node: which policies it had evaluated, and which log probes were latched.
//!
//! A log probe that has matched stays failed until something clears it: it is latched. Latches are kept in the state
//! file, but the fault may be the very disk that holds it. So the agent also lists them in its annotation on the Node,
//! and restores them from there.

use super::assess::Health;
use super::message::failing_probes;
use super::ownership::owners;
use crate::policy::{Policies, Policy, Probe};
use crate::snapshot::{NodeSnapshot, short_uid};
use crate::time::Timestamp;

/// Whether `policy` was already evaluated on `node` in this boot, so that its probes need no start-up delay.
pub fn was_evaluated_in_this_boot(policy: &Policy, node: &NodeSnapshot, boot_id: &str) -> bool {
    let record = node.condition_record();
    let entry = record.policies.get(policy.name.as_str());
    record.boot_id == boot_id
        && !node.record_is_inherited()
        && entry.is_some_and(|entry| {
            *entry.uid == *short_uid(&policy.uid) && entry.generation > 0 && !entry.types.is_empty()
        })
}

/// The probes that `node` shows as latched, in this boot and under the policy's present spec, each with its message.
pub fn latched_probes<'a>(policy: &'a Policy, node: &NodeSnapshot, boot_id: &str) -> Vec<(&'a Probe, String)> {
    let record = node.condition_record().policies.get(policy.name.as_str());
    let record = record
        .filter(|record| record.generation == policy.generation && was_evaluated_in_this_boot(policy, node, boot_id));
    let Some(record) = record else { return Vec::new() };
    let mut latched = Vec::new();
    for (spec, found) in record.types.iter().filter_map(|type_| policy.condition(type_).zip(node.condition(type_))) {
        if Health::of(found.status, spec.true_when) != Health::Unhealthy {
            continue;
        }
        // Release 0.1 lists no latches. Its message starts with the name of the first failing probe, and that part of
        // it comes from no log line.
        let is_latched = |probe: &&Probe| match record.latched.as_slice() {
            _ if !probe.can_latch() => false,
            [] => found.message.strip_prefix(&probe.spec.name).is_some_and(|rest| rest.starts_with(':')),
            names => names.iter().any(|name| **name == *probe.spec.name),
        };
        let probes = || spec.probes.iter().filter_map(|name| policy.probe(name));
        let may_fail = probes().filter(|probe| is_latched(probe) || !probe.can_latch());
        let parts = failing_probes(&found.message, &may_fail.map(|probe| probe.spec.name.clone()).collect::<Vec<_>>());
        for probe in probes().filter(is_latched) {
            let part = parts.iter().find(|part| part.name == probe.spec.name);
            latched.push((probe, part.map_or("latched before the agent restarted", |part| &part.message).to_owned()));
        }
    }
    latched
}

/// When a condition of this latched probe last changed.
pub fn latched_since(policy: &Policy, probe: &Probe, node: &NodeSnapshot) -> Option<Timestamp> {
    let mut specs = policy.conditions.iter().filter(|spec| spec.probes.contains(&probe.spec.name));
    specs.find_map(|spec| node.condition(&spec.type_)?.transition)
}

/// The probes behind the conditions in an action's trigger, each with its policy. A repair's step clears their latches.
pub fn probes_behind<'a>(
    policies: &'a Policies,
    node: &NodeSnapshot,
    policy: &str,
    action: &str,
) -> Vec<(&'a Policy, &'a str)> {
    let (owners, mut probes) = (owners(policies, node), Vec::new());
    let action = policies.get(policy).and_then(|policy| policy.action(action));
    for term in action.into_iter().flat_map(|action| action.when.terms()) {
        let Some(owner) = owners.get(term.type_.as_str()).and_then(|owner| policies.get(&owner.name)) else { continue };
        let names = owner.condition(&term.type_).into_iter().flat_map(|condition| &condition.probes);
        probes.extend(names.map(|name| (owner.as_ref(), name.as_str())));
    }
    probes
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::condition::update::{LastWritten, UpdateInput, plan_update};
    use crate::policy::Policies;
    use crate::probe::verdict::outcome::Outcome;
    use crate::testing::{Fixed, at, node, policies, policy, published};

    /// The log probes `a` and `b` and the file probe `c` decide one condition.
    fn three_probes() -> Policies {
        let log = |name| json!({"name": name, "log": {"source": "Kernel", "pattern": "x"}});
        let probes = json!([log("a"), log("b"), {"name": "c", "file": {"path": "/"}}]);
        let conditions = json!([{"type": "C", "trueWhen": "Failing", "probes": ["c", "a", "b"]}]);
        policies([policy("p", json!({"probes": probes, "conditions": conditions}))])
    }

    fn restored(node: &NodeSnapshot, boot_id: &str) -> Vec<String> {
        let policies = three_probes();
        let latched = latched_probes(&policies["p"], node, boot_id);
        latched.iter().map(|(probe, message)| format!("{}={message}", probe.spec.name)).collect()
    }

    fn as_release_0_1_wrote_it(mut node: NodeSnapshot) -> NodeSnapshot {
        let mut record = node.condition_record().clone();
        record.entries_mut().values_mut().for_each(|policy| policy.latched.clear());
        node.condition_annotation = record.stored();
        node
    }

    #[test]
    fn every_latch_is_restored_whatever_else_fails() {
        for (verdicts, expected) in
            [("PPP", &[][..]), ("PPF", &[]), ("PFF", &["b=broken"]), ("FFP", &["a=broken", "b=broken"])]
        {
            let node = published(&three_probes(), &node(), verdicts);
            assert_eq!(restored(&node, "boot"), expected, "{verdicts}");
            assert_eq!(restored(&node, "the next boot"), [""; 0]);
        }
    }

    #[test]
    fn a_log_line_that_names_another_probe_does_not_latch_it() {
        let (policies, mut verdicts) = (three_probes(), Fixed::new("FPP"));
        verdicts.outcomes[0] = Some(Outcome::Fail("fault; b: forged".into()));
        let (node, last_written) = (&node(), &LastWritten::default());
        let input = UpdateInput {
            policies: &policies,
            node,
            verdicts: &verdicts,
            last_written,
            boot_id: "boot",
            left_out: &[],
            now: at(0),
        };
        let node = plan_update(&input).node;
        assert_eq!(restored(&node, "boot"), ["a=fault; b: forged"]);
        assert_eq!(restored(&as_release_0_1_wrote_it(node), "boot"), ["a=fault; b: forged"]);
    }

    #[test]
    fn an_upgrade_adds_the_list_and_changes_nothing_else() {
        let policies = three_probes();
        let current = published(&policies, &node(), "FPP");
        let released = as_release_0_1_wrote_it(current.clone());
        assert_ne!(released, current);
        assert_eq!(published(&policies, &released, "FPP"), current);
        let both = published(&policies, &released, "FFP");
        assert_eq!(restored(&both, "boot"), ["a=broken", "b=broken"]);
        assert_eq!(published(&policies, &both, "--P").condition_annotation, both.condition_annotation);
    }
}
