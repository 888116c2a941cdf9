//! Formats a plan for a person. Nodes that fare alike share a line.

use std::collections::BTreeMap;

use crate::preview::{ActionForecast, ForecastKind, Plan, PolicyChange, PolicyPlan};

/// The most names in one list. The JSON output has them all.
const NAMES_SHOWN: usize = 10;

pub fn of(plan: &Plan) -> String {
    let mut lines: Vec<_> = plan.policies.iter().flat_map(policy_lines).collect();
    for conflict in &plan.conflicts {
        lines.push(format!("\nConflict for policy {} on {}", conflict.policy, nodes(&conflict.nodes)));
        lines.push(format!("  {}", conflict.message));
    }
    for same_action in plan.actions.chunk_by(|a, b| (&a.policy, &a.action) == (&b.policy, &b.action)) {
        lines.extend(action_lines(same_action));
    }
    lines.extend(plan.actions.is_empty().then(|| "\nNo action would start, wait or be released.".into()));
    lines.extend((!plan.unknowns.is_empty()).then(|| "\nThis plan cannot know:".into()));
    lines.extend(plan.unknowns.iter().map(|unknown| format!("  - {unknown}")));
    lines.join("\n") + "\n"
}

fn policy_lines(policy: &PolicyPlan) -> Vec<String> {
    let change = match policy.change {
        PolicyChange::Create => "would be created",
        PolicyChange::Update => "would be changed",
        PolicyChange::Unchanged => "is unchanged",
    };
    let differences = [("newly selects", &policy.added_nodes), ("no longer selects", &policy.removed_nodes)];
    let differences =
        differences.into_iter().filter(|(_, names)| policy.change == PolicyChange::Update && !names.is_empty());
    let first = format!("Policy {} {change}, and selects {}", policy.name, nodes(&policy.nodes));
    [first].into_iter().chain(differences.map(|(verb, names)| format!("  {verb} {}", nodes(names)))).collect()
}

fn action_lines(forecasts: &[ActionForecast]) -> Vec<String> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for forecast in forecasts {
        groups
            .entry((forecast.would, forecast.in_seconds.is_some(), &forecast.message, &forecast.effects))
            .or_default()
            .push(forecast);
    }
    let mut lines =
        Vec::from_iter(forecasts.first().map(|first| format!("\nAction {}/{}", first.policy, first.action)));
    for ((would, _, message, effects), group) in groups {
        let (verb, label) = match would {
            ForecastKind::Start => ("start", "does"),
            ForecastKind::Update => ("change its effects", "does"),
            ForecastKind::Wait => ("wait for forSeconds", "then does"),
            ForecastKind::HoldBack => ("be held back", "would do"),
            ForecastKind::Release => ("be released", "undoes"),
        };
        let times = || group.iter().filter_map(|forecast| forecast.in_seconds);
        let when = match times().min().zip(times().max()) {
            Some((first, last)) if first == last => format!(", {first}s from now"),
            Some((first, last)) => format!(", {first}s to {last}s from now"),
            None => String::new(),
        };
        let names: Vec<_> = group.iter().map(|forecast| forecast.node.clone()).collect();
        lines.push(format!("  would {verb} on {}", nodes(&names)));
        lines.extend((!effects.is_empty()).then(|| format!("    {label}: {}{when}", effects.join(", "))));
        lines.push(format!("    because: {message}"));
    }
    lines
}

/// "2 nodes: a, b".
fn nodes(names: &[String]) -> String {
    let mut names = names.to_vec();
    alphanumeric_sort::sort_str_slice(&mut names);
    let shown = names[..names.len().min(NAMES_SHOWN)].join(", ");
    match names.len() {
        0 => "no node".into(),
        1 => format!("1 node: {shown}"),
        count if count <= NAMES_SHOWN => format!("{count} nodes: {shown}"),
        count => format!("{count} nodes: {shown} and {} more", count - NAMES_SHOWN),
    }
}
