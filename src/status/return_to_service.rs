//! Whether a node that a person has held is fit to take work again.

use super::counts::{ConditionState, condition_state};
use crate::api::Severity;
use crate::condition::assess::Health;
use crate::condition::ownership::owners;
use crate::policy::{Policies, silence};
use crate::snapshot::NodeSnapshot;

/// What is wrong with the node, each in a line for a person. A problem that is silenced does not count. One that is not
/// known to be absent does, since the verdicts from before the work say nothing about the machine now.
pub fn objections_to_release(policies: &Policies, node: &NodeSnapshot) -> Vec<String> {
    if !node.is_ready() {
        return vec!["it is not Ready".into()];
    }
    let (owners, silences, mut objections) = (owners(policies, node), node.silences(), Vec::new());
    for policy in policies.values().filter(|policy| policy.selects(node)) {
        let problems = policy.conditions.iter().filter(|spec| spec.severity == Severity::Problem);
        for spec in problems.filter(|spec| silence::of_condition(&silences, &policy.name, &spec.type_).is_none()) {
            objections.extend(match condition_state(policy, spec, node, &owners) {
                ConditionState::Reported(_, Health::Healthy) | ConditionState::Conflict => None,
                ConditionState::Reported(found, _) => {
                    Some(format!("{} is {}: {}", spec.type_, found.status.as_str(), found.message))
                }
                ConditionState::Unreported => Some(format!("{} has not been reported since it booted", spec.type_)),
            });
        }
    }
    objections
}
