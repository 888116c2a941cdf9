//! Finds the `reasons` of a trigger that its condition never has, as after a misspelling. Such a term never holds.

use super::compiled::Policy;
use super::problem::Problem;
use crate::api::{ConditionSpec, reason};
use crate::text::{nearest, suggest};

/// Kubernetes gives these to Ready. Other components may give it more, so only a near miss is reported.
const OF_READY: [&str; 4] = ["KubeletReady", "KubeletNotReady", "NodeStatusUnknown", "NodeStatusNeverUpdated"];

/// `policies` are all that may declare the conditions, `policy` among them.
pub fn warnings<'a>(policy: &Policy, policies: &(impl Iterator<Item = &'a Policy> + Clone)) -> Vec<Problem> {
    let mut warnings = Vec::new();
    for (index, action) in policy.actions.iter().enumerate() {
        let list = if action.when.all_of.is_empty() { "anyOf" } else { "allOf" };
        for (position, term) in action.when.terms().enumerate().filter(|(_, term)| !term.reasons.is_empty()) {
            let declared = policies.clone().filter_map(|owner| Some(reasons_of(owner, owner.condition(&term.type_)?)));
            let mut known: Vec<_> = if term.type_ == "Ready" { OF_READY.into() } else { declared.flatten().collect() };
            known.sort_unstable();
            known.dedup();
            for wanted in term.reasons.iter().filter(|wanted| !known.is_empty() && !known.contains(&wanted.as_str())) {
                if term.type_ != "Ready" || nearest(wanted, OF_READY).is_some() {
                    let remedy = suggest(wanted, known.iter().copied());
                    let path = format!("spec.actions[{index}].when.{list}[{position}].reasons");
                    warnings
                        .push(Problem::new(&path, format!("{} never has the reason {wanted}: {remedy}", term.type_)));
                }
            }
        }
    }
    warnings
}

fn reasons_of<'a>(owner: &'a Policy, condition: &'a ConditionSpec) -> impl Iterator<Item = &'a str> {
    let of_probes = condition.probes.iter().filter_map(|name| Some(owner.probe(name)?.reason.as_str()));
    let healthy = condition.healthy_reason.as_deref().unwrap_or(reason::PROBES_PASSING);
    of_probes.chain([healthy, reason::PENDING, reason::PROBE_ERROR, reason::INVALID_POLICY, reason::HEARTBEAT_STALE])
}
