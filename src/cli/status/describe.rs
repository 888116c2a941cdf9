//! Formats the report of one node, for `--node`. What is wrong comes first.

use super::report::{NodeReport, PolicyReport, RepairReport};
use super::summary::{SummaryLine, SummarySection};
use super::text::{Printer, age, summary_section};
use crate::action::{ActionState, Explanation};
use crate::api::ConditionStatus;
use crate::condition::assess::Health;

const ENDED_REPAIRS_SHOWN: usize = 2;

/// If it `is_folded`, the policies that have nothing to tell share one line.
pub fn of(node: &NodeReport, summary: &[SummaryLine], is_folded: bool, printer: &Printer) -> String {
    let mut lines = vec![headline(node, printer)];
    let mut attention: Vec<_> = summary.iter().filter(|it| it.section == SummarySection::Attention).cloned().collect();
    // The reader has just typed this command.
    let this_command = format!("nodepulse status --node {}    ", node.name);
    for command in attention.iter_mut().filter_map(|line| line.command.as_mut()) {
        *command = command.replace(&this_command, "");
    }
    if !attention.is_empty() {
        lines.push(format!("\n{}", summary_section("Waiting for you", &attention).trim_end()));
    }
    if let Some(hold) = &node.hold {
        let since = hold.since.as_ref().map(|since| format!(" since {since}")).unwrap_or_default();
        lines.push(format!("\nOn hold{since}, until `nodepulse release {}`: {}", node.name, hold.reason));
        let verb = if hold.overdue { "was" } else { "is" };
        lines.extend(hold.until.iter().map(|until| format!("  it {verb} due back at {until}")));
        lines.push(format!("  {}", hold.drain));
    }
    let (quiet, mut others): (Vec<_>, Vec<_>) = node.policies.iter().partition(|it| is_folded && is_quiet(node, it));
    others.sort_by_key(|policy| (policy.state != Some(Health::Unhealthy), policy.state != Some(Health::Unknown)));
    lines.extend(others.into_iter().flat_map(|policy| policy_details(node, policy, printer)));
    let is_orphaned = |action: &&Explanation| node.policies.iter().all(|policy| policy.name != action.policy);
    for actions in node.actions.iter().filter(is_orphaned).collect::<Vec<_>>().chunk_by(|a, b| a.policy == b.policy) {
        lines.push(format!("\nPolicy {}: deleted, or no longer selects this node", actions[0].policy));
        lines.extend(actions.iter().copied().flat_map(action_details));
    }
    lines.extend(node.repairs.iter().filter(|repair| repair.is_active()).flat_map(repair_details));
    if !quiet.is_empty() {
        let names: Vec<_> = quiet.iter().map(|policy| policy.name.as_str()).collect();
        lines.push(format!("\nAll is well under {}", names.join(", ")));
    }
    lines.extend(history_details(node));
    lines.join("\n") + "\n"
}

fn headline(node: &NodeReport, printer: &Printer) -> String {
    let (name, word) = (&node.name, |state: Health| printer.paint(state.name(), Some(state)));
    let not_ready = format!("Node {name} is not Ready (Ready={})", node.ready_status.as_str());
    match node.state {
        Some(state) if !node.ready => format!("{not_ready}. By its policies it is {}.", word(state)),
        None if !node.ready => format!("{not_ready}, and has no conditions from nodepulse."),
        Some(state) if node.silenced => format!("Node {name} is {}, and silenced.", word(state)),
        Some(state) => format!("Node {name} is {}.", word(state)),
        None if node.policies.is_empty() => format!("Node {name} is not selected."),
        None => format!("Node {name} has no conditions from nodepulse."),
    }
}

fn is_quiet(node: &NodeReport, policy: &PolicyReport) -> bool {
    let mut actions = node.actions.iter().filter(|action| action.policy == policy.name);
    policy.up_to_date
        && !policy.paused
        && policy.invalid.is_none()
        && policy
            .conditions
            .iter()
            .all(|it| it.state == Health::Healthy && !it.is_raised && it.silenced_until.is_none())
        && actions.all(|action| action.stage().is_none())
}

fn policy_details(node: &NodeReport, policy: &PolicyReport, printer: &Printer) -> Vec<String> {
    let state = policy.state.map_or("no conditions".into(), |state| printer.paint(state.name(), Some(state)));
    let mut lines = vec![format!("\nPolicy {}: {state}", policy.name)];
    lines.extend(policy.paused.then(|| "  Its actions are paused.".into()));
    match &policy.invalid {
        Some(cause) => lines.push(format!("  It is invalid, and is not being evaluated in full: {cause}")),
        None if !policy.up_to_date => lines.push("  Its current spec has not been evaluated here yet.".into()),
        None => {}
    }
    let mut conditions: Vec<_> = policy.conditions.iter().collect();
    conditions.sort_by_key(|condition| condition.state == Health::Healthy);
    for condition in conditions {
        let status = condition.status.map_or("not reported", ConditionStatus::as_str);
        let since = condition.transition_age_seconds.map(|since| format!(" for {}", age(Some(since))));
        let heartbeat =
            condition.heartbeat_age_seconds.map(|seconds| format!(", heartbeat {} ago", age(Some(seconds))));
        lines.push(format!(
            "  Condition {} is {}{} ({}){}",
            condition.type_,
            printer.paint(status, Some(condition.state)),
            since.unwrap_or_default(),
            condition.reason,
            heartbeat.unwrap_or_default()
        ));
        lines.extend(
            condition.failing_probes.iter().map(|probe| format!("    probe {}: {}", probe.name, probe.message)),
        );
        if condition.failing_probes.is_empty() && condition.state != Health::Healthy {
            lines.push(format!("    {}", condition.message));
        }
        lines.extend(condition.silenced_until.iter().map(|until| format!("    silenced until {until}")));
    }
    lines.extend(node.actions.iter().filter(|action| action.policy == policy.name).flat_map(action_details));
    lines
}

/// The end of the view of `--node`: what belongs to no one policy.
fn history_details(node: &NodeReport) -> Vec<String> {
    let ended: Vec<_> = node.repairs.iter().filter(|repair| !repair.is_active()).collect();
    let (older, latest) = ended.split_at(ended.len().saturating_sub(ENDED_REPAIRS_SHOWN));
    let mut lines: Vec<_> = latest.iter().rev().copied().flat_map(repair_details).collect();
    if !older.is_empty() {
        lines.push(format!(
            "\nIt has {} earlier repairs: nodepulse repairs --node {} --since 3650d",
            older.len(),
            node.name
        ));
    }
    for silence in &node.silences {
        let release = if silence.release { ", which releases its actions" } else { "" };
        lines.push(format!(
            "\nSilence of {} until {} ({} left){release}",
            silence.scope,
            silence.until,
            age(Some(silence.seconds_left))
        ));
        lines.extend((!silence.reason.is_empty()).then(|| format!("  {}", silence.reason)));
    }
    lines.extend(
        (!node.set_by_others.is_empty()).then(|| format!("\nNot from nodepulse: {}", node.set_by_others.join(", "))),
    );
    lines.extend((!node.events.is_empty()).then(|| "\nRecent Events:".into()));
    lines.extend(node.events.iter().map(|it| format!("  {} {} {}: {}", it.time, it.type_, it.reason, it.message)));
    lines
}

pub fn repair_details(repair: &RepairReport) -> Vec<String> {
    let step = if repair.step.is_empty() { String::new() } else { format!(" at step {}", repair.step) };
    let mut lines = vec![
        format!("\nRepair {}, started {}: {}{step}", repair.name, repair.created, repair.phase.as_str()),
        format!("  {}", repair.message),
    ];
    lines.extend(repair.waits_for_ack.then(|| format!("  It keeps the node until `nodepulse ack {}`.", repair.node)));
    lines.extend(repair.trigger.iter().map(|condition| format!("  because: {condition}")));
    lines.extend(repair.attempts.iter().map(|attempt| format!("  {attempt}")));
    lines
}

fn action_details(action: &Explanation) -> Vec<String> {
    let since = action.since.as_ref().map(|since| format!(" since {since}")).unwrap_or_default();
    let mut lines = vec![format!("  Action {} is {}{since}", action.action, action.state.as_str().to_lowercase())];
    let label = if matches!(action.state, ActionState::Applied | ActionState::Done) { "effects" } else { "would do" };
    lines.extend((!action.effects.is_empty()).then(|| format!("    {label}: {}", action.effects.join(", "))));
    lines.extend(action.reason.iter().map(|reason| format!("    because: {reason}")));
    lines.extend(action.message.iter().map(|message| format!("    message: {message}")));
    lines.extend(action.remarks.iter().map(|remark| format!("    {remark}")));
    lines.extend(action.released_by.iter().map(|release| format!("    released by: {release}")));
    lines
}
