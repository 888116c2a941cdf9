//! Finds what is valid in a policy, but unlikely to do what its author meant. The policy runs all the same.

use serde_json::json;

use super::literals::literal_warnings;
use super::problem::Problem;
use crate::api::{PolicySpec, ProbeSpec, Term, When};

/// The warnings that `validate` prints and the policy's status shows.
pub fn warnings(spec: &PolicySpec) -> Vec<Problem> {
    let mut warnings = Vec::new();
    for (index, probe) in spec.probes.iter().enumerate() {
        let with_full_path =
            |warning: Problem| Problem::new(&format!("spec.probes[{index}].{}", warning.path), warning.message);
        warnings.extend(probe_warnings(probe).into_iter().map(with_full_path));
    }
    for (index, action) in spec.actions.iter().enumerate() {
        if action.repair.is_some() && holds_on_a_healthy_node(&action.when, spec) {
            let message = "holds on a healthy node, which would then be repaired: check the status of each term";
            warnings.push(Problem::new(&format!("spec.actions[{index}].when"), message));
        }
    }
    warnings
}

fn holds_on_a_healthy_node(when: &When, spec: &PolicySpec) -> bool {
    let holds = |term: &Term| {
        let declared = spec.conditions.iter().find(|it| it.type_ == term.type_);
        term.precondition || (term.min_transitions.is_none() && term.asks_for_health(declared))
    };
    if when.all_of.is_empty() { when.any_of.iter().any(holds) } else { when.all_of.iter().all(holds) }
}

/// Paths are relative to the probe, as in `file.path`.
fn probe_warnings(probe: &ProbeSpec) -> Vec<Problem> {
    let mut warnings = literal_warnings(probe);
    if probe.kind.endpoint().and_then(|endpoint| endpoint.pods.as_ref()).is_some_and(|pods| pods.namespace.is_none()) {
        let settings = json!(probe.kind);
        let kind = settings.as_object().and_then(|fields| fields.keys().next()).map_or("", String::as_str);
        let message = "has no namespace, so any tenant can make a Pod that matches and fails: set namespace";
        warnings.push(Problem::new(&format!("{kind}.pods"), message));
    }
    warnings
}
