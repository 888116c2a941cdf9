//! Formats node reports as tables, or as the detailed view of one node.

use std::io::IsTerminal;

use super::report::{ConditionReport, NodeReport, PolicyReport, RepairReport};
use crate::action::{ActionState, Explanation};
use crate::api::ConditionStatus;
use crate::condition::assess::Health;

const NONE: &str = "<none>";
/// The most items that a cell lists. Any others are only counted.
const LIST_LIMIT: usize = 3;

/// A cell's text, and the state that gives it its colour.
type Cell = (String, Option<Health>);

/// Formats reports. It remembers the columns' widths, so that later rows of `--watch` line up under the one header.
pub struct Printer {
    colour: bool,
    widths: Vec<usize>,
    has_printed: bool,
}

impl Printer {
    pub fn new() -> Self {
        let set = |name| std::env::var(name).unwrap_or_default();
        let colour = std::io::stdout().is_terminal() && set("NO_COLOR").is_empty() && set("TERM") != "dumb";
        Self { colour, widths: Vec::new(), has_printed: false }
    }

    fn paint(&self, text: &str, state: Option<Health>) -> String {
        match state.filter(|_| self.colour) {
            Some(Health::Healthy) => format!("\x1b[32m{text}\x1b[0m"),
            Some(Health::Unhealthy) => format!("\x1b[31m{text}\x1b[0m"),
            Some(Health::Unknown) => format!("\x1b[33m{text}\x1b[0m"),
            None => text.into(),
        }
    }

    fn table(&mut self, header: &str, rows: impl Iterator<Item = Vec<Cell>>) -> String {
        let header = (!std::mem::replace(&mut self.has_printed, true)).then(|| header.split(' ').map(plain).collect());
        let rows: Vec<Vec<Cell>> = header.into_iter().chain(rows).collect();
        for row in &rows {
            self.widths.resize(row.len(), 0);
            for (width, (text, _)) in self.widths.iter_mut().zip(row) {
                *width = text.chars().count().max(*width);
            }
        }
        let cell = |((text, state), width): (&Cell, &usize)| {
            self.paint(text, *state) + &" ".repeat(width + 3 - text.chars().count())
        };
        let line =
            |row: &Vec<Cell>| row.iter().zip(&self.widths).map(cell).collect::<String>().trim_end().to_owned() + "\n";
        rows.iter().map(line).collect()
    }

    /// The default table, with a row for each node.
    pub fn nodes(&mut self, nodes: &[NodeReport]) -> String {
        let row = |node: &NodeReport| {
            let conditions = || node.policies.iter().flat_map(|policy| &policy.conditions);
            let healthy = conditions().filter(|condition| condition.state == Health::Healthy).count();
            let problems = [Health::Unhealthy, Health::Unknown].into_iter().flat_map(|state| {
                let found = conditions().filter(move |one| one.state == state && one.silenced_until.is_none());
                found.map(|one| format!("{}({})", one.type_, one.reason))
            });
            let silences =
                node.silences.iter().map(|it| format!("{}(silenced:{})", it.scope, age(Some(it.seconds_left))));
            let counted = Health::worst(node.policies.iter().filter_map(|policy| policy.counted_state));
            let invalid =
                node.policies.iter().filter(|policy| policy.invalid.is_some() && policy.conditions.is_empty());
            vec![
                plain(&node.name),
                match &node.hold {
                    Some(hold) => plain(if hold.overdue { "held(overdue)" } else { "held" }),
                    None if node.silenced => plain("silenced"),
                    None => state(counted),
                },
                plain(&format!("{healthy}/{}", conditions().count())),
                plain(&age(node.heartbeat_age_seconds)),
                plain(&listed(
                    node.actions
                        .iter()
                        .filter(|one| one.state == ActionState::Applied)
                        .map(|one| format!("{}/{}", one.policy, one.action)),
                )),
                plain(&listed(
                    problems.chain(invalid.map(|policy| format!("{}(InvalidPolicy)", policy.name))).chain(silences),
                )),
            ]
        };
        self.table("NODE STATE HEALTHY HEARTBEAT ACTIONS PROBLEMS", nodes.iter().map(row))
    }

    /// The table of `-o wide`, with a row for each condition and each action that is not idle.
    pub fn conditions(&mut self, nodes: &[NodeReport]) -> String {
        let row = |node: &NodeReport, policy: &PolicyReport, condition: &ConditionReport| {
            vec![
                plain(&node.name),
                plain(&policy.name),
                plain(&condition.type_),
                plain(condition.status.map_or(NONE, ConditionStatus::as_str)),
                if condition.silenced_until.is_some() { plain("silenced") } else { state(Some(condition.state)) },
                plain(&condition.reason),
                plain(&age(condition.transition_age_seconds)),
                plain(&age(condition.heartbeat_age_seconds)),
                plain(&condition.message),
            ]
        };
        let action_row = |node: &NodeReport, action: &Explanation| {
            let (name, reason) = (format!("action/{}", action.action), action.reason.as_deref().unwrap_or_default());
            let message = format!("{}, because {reason}", action.effects.join(", "));
            [&*node.name, &action.policy, &name, action.state.as_str(), NONE, NONE, NONE, NONE, &message]
                .map(plain)
                .into()
        };
        let rows = nodes.iter().flat_map(|node| {
            let conditions = node
                .policies
                .iter()
                .flat_map(move |policy| policy.conditions.iter().map(move |one| row(node, policy, one)));
            conditions.chain(
                node.actions
                    .iter()
                    .filter(|action| action.state != ActionState::Idle)
                    .map(move |action| action_row(node, action)),
            )
        });
        self.table("NODE POLICY CONDITION STATUS STATE REASON SINCE HEARTBEAT MESSAGE", rows)
    }

    /// The view of `--node`, with every policy, condition and action of one node.
    pub fn node_details(&mut self, node: &NodeReport) -> String {
        let mut lines = Vec::from_iter(std::mem::replace(&mut self.has_printed, true).then(String::new));
        let word = |state: Health| self.paint(state.name(), Some(state));
        lines.push(match node.state {
            Some(state) if !node.ready => {
                format!("Node {} is not Ready. By its policies it is {}.", node.name, word(state))
            }
            None if !node.ready => format!("Node {} is not Ready, and has no conditions from nodepulse.", node.name),
            Some(state) if node.silenced => format!("Node {} is {}, and silenced.", node.name, word(state)),
            Some(state) => format!("Node {} is {}.", node.name, word(state)),
            None if node.policies.is_empty() => format!("Node {} is not selected.", node.name),
            None => format!("Node {} has no conditions from nodepulse.", node.name),
        });
        if let Some(hold) = &node.hold {
            let since = hold.since.as_ref().map(|since| format!(" since {since}")).unwrap_or_default();
            lines.push(format!("\nOn hold{since}, until `nodepulse release {}`: {}", node.name, hold.reason));
            let verb = if hold.overdue { "was" } else { "is" };
            lines.extend(hold.until.iter().map(|until| format!("  it {verb} due back at {until}")));
            lines.push(format!("  {}", hold.drain));
        }
        for policy in &node.policies {
            lines.push(format!("\nPolicy {}: {}", policy.name, policy.state.map_or("no conditions".into(), word)));
            lines.extend(policy.paused.then(|| "  Its actions are paused.".into()));
            match &policy.invalid {
                Some(cause) => lines.push(format!("  It is invalid, and is not being evaluated in full: {cause}")),
                None if !policy.up_to_date => lines.push("  Its current spec has not been evaluated here yet.".into()),
                None => {}
            }
            for condition in &policy.conditions {
                let status = condition.status.map_or("not reported", ConditionStatus::as_str);
                let since = condition.transition_age_seconds.map(|since| format!(" for {}", age(Some(since))));
                let heartbeat =
                    condition.heartbeat_age_seconds.map(|seconds| format!(", heartbeat {} ago", age(Some(seconds))));
                lines.push(format!(
                    "  Condition {} is {}{} ({}){}",
                    condition.type_,
                    self.paint(status, Some(condition.state)),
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
        }
        let is_orphaned = |action: &&Explanation| node.policies.iter().all(|policy| policy.name != action.policy);
        for actions in node.actions.iter().filter(is_orphaned).collect::<Vec<_>>().chunk_by(|a, b| a.policy == b.policy)
        {
            lines.push(format!("\nPolicy {}: deleted, or no longer selects this node", actions[0].policy));
            lines.extend(actions.iter().copied().flat_map(action_details));
        }
        lines.extend(history_details(node));
        lines.join("\n") + "\n"
    }
}

/// The end of the view of `--node`: what belongs to no one policy.
fn history_details(node: &NodeReport) -> Vec<String> {
    let mut lines: Vec<_> = node.repairs.iter().flat_map(repair_details).collect();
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

fn plain(text: &str) -> Cell {
    (text.into(), None)
}

fn state(state: Option<Health>) -> Cell {
    (state.map_or(NONE, Health::name).into(), state)
}

fn listed(items: impl Iterator<Item = String>) -> String {
    let mut items: Vec<_> = items.collect();
    if items.len() > LIST_LIMIT {
        let more = items.split_off(LIST_LIMIT).len();
        items.push(format!("+{more}"));
    }
    if items.is_empty() { NONE.into() } else { items.join(",") }
}

fn age(seconds: Option<u64>) -> String {
    match seconds {
        None => NONE.into(),
        Some(seconds @ ..120) => format!("{seconds}s"),
        Some(seconds @ ..7200) => format!("{}m", seconds / 60),
        Some(seconds @ ..172_800) => format!("{}h", seconds / 3600),
        Some(seconds) => format!("{}d", seconds / 86400),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ages_and_long_lists() {
        assert_eq!(
            [119, 120, 7199, 7200, 172_800].map(|seconds| age(Some(seconds))),
            ["119s", "2m", "119m", "2h", "2d"]
        );
        assert_eq!(listed((1..=5).map(|number| number.to_string())), "1,2,3,+2");
    }
}
