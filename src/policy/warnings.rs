//! Finds what is valid in a policy, but unlikely to do what its author meant. The policy runs all the same.

use serde_json::json;

use super::literals::literal_warnings;
use super::problem::Problem;
use crate::api::{ActionSpec, PolicySpec, ProbeKind, ProbeSpec, RepairStep, Severity, TaintEffect, Term, When};

/// The warnings that `validate` prints and the policy's status shows.
pub fn warnings(spec: &PolicySpec) -> Vec<Problem> {
    let mut warnings = Vec::new();
    for (index, probe) in spec.probes.iter().enumerate() {
        let with_full_path =
            |warning: Problem| Problem::new(&format!("spec.probes[{index}].{}", warning.path), warning.message);
        warnings.extend(probe_warnings(probe).into_iter().map(with_full_path));
    }
    for (index, action) in spec.actions.iter().enumerate() {
        let evicts =
            action.drain.is_some() || action.taint.as_ref().is_some_and(|it| it.effect == TaintEffect::NoExecute);
        if (evicts || action.repair.is_some()) && holds_on_a_healthy_node(&action.when, spec) {
            let fate = if evicts { "lose its Pods" } else { "be repaired" };
            let message = format!("holds on a healthy node, which would then {fate}: check the status of each term");
            warnings.push(Problem::new(&format!("spec.actions[{index}].when"), message));
        }
        for (position, _) in action.maintenance_windows.iter().enumerate().filter(|(_, it)| it.start == it.end) {
            let message = "starts when it ends, so it stays open for 24 hours: if that is not meant, correct end";
            warnings.push(Problem::new(&format!("spec.actions[{index}].maintenanceWindows[{position}]"), message));
        }
        for (position, message) in sequence_warnings(action, spec) {
            warnings.push(Problem::new(&format!("spec.actions[{index}].repair.steps[{position}]"), message));
        }
    }
    warnings
}

/// Steps are a ladder of cures, and people who script maintenance read them as a sequence. Each warning comes with the
/// position of its step.
fn sequence_warnings(action: &ActionSpec, spec: &PolicySpec) -> Vec<(usize, &'static str)> {
    const BEFORE: &str = "is a cure: the next step follows only if this one has not cleared the trigger, and then even if \
                          it has failed. For a step of a sequence, set required: true";
    const AFTER: &str = "runs only if the reboot before it has not cured the node: move it to verify or finally";
    let steps = action.repair.as_ref().map_or(&[][..], |repair| &repair.steps);
    let reboot = steps.iter().position(|step| step.reboot.is_some());
    let is_script = |step: &RepairStep| step.exec.is_some() || step.pod.is_some();
    let warning = |(position, step): (usize, &RepairStep)| match reboot {
        _ if !is_script(step) => None,
        Some(reboot) if reboot < position => Some((position, AFTER)),
        _ => (!step.required && position + 1 < steps.len()).then_some((position, BEFORE)),
    };
    let warnings: Vec<_> = steps.iter().enumerate().filter_map(warning).collect();
    let severity = |term: &Term| {
        let declared = spec.conditions.iter().find(|it| it.type_ == term.type_);
        let is_precondition = term.precondition || term.asks_for_health(declared);
        if is_precondition { Some(Severity::Notice) } else { declared.map(|declared| declared.severity) }
    };
    let is_planned = action.when.terms().all(|term| severity(term) == Some(Severity::Notice));
    // Another policy may declare the trigger's conditions. Commands on both sides of a reboot then have to tell.
    let may_be_planned = action.when.terms().all(|term| severity(term) != Some(Severity::Problem));
    let surrounds_a_reboot = [BEFORE, AFTER].iter().all(|wanted| warnings.iter().any(|(_, found)| found == wanted));
    if is_planned || (may_be_planned && surrounds_a_reboot) { warnings } else { Vec::new() }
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
    let pods = match &probe.kind {
        // With no selector, it is meant to look at everyone's Pods.
        ProbeKind::Pod(pods) => Some((pods, "")).filter(|_| pods.selector.is_some()),
        kind => kind.endpoint().and_then(|endpoint| Some((endpoint.pods.as_ref()?, ".pods"))),
    };
    if let Some((_, field)) = pods.filter(|(pods, _)| pods.namespace.is_none() && pods.host_network != Some(true)) {
        let settings = json!(probe.kind);
        let kind = settings.as_object().and_then(|fields| fields.keys().next()).map_or("", String::as_str);
        let message = "has no namespace, so any tenant can make a Pod that matches and sways the result: set namespace, \
                       or hostNetwork: true";
        warnings.push(Problem::new(&format!("{kind}{field}"), message));
    }
    warnings
}
