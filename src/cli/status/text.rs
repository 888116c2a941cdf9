//! Formats the summary, and node reports as tables.

use std::io::IsTerminal;

use super::report::{ConditionReport, NodeReport, PolicyReport};
use super::summary::{SummaryLine, SummarySection};
use crate::action::{ActionStage, ActionState, Explanation};
use crate::api::ConditionStatus;
use crate::condition::assess::Health;
use crate::text::some_of;
use crate::time::{Timestamp, rfc3339};

/// The most lines in one section of the summary, so that it fits on a screen.
const SECTION_LIMIT: usize = 8;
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

    pub fn paint(&self, text: &str, state: Option<Health>) -> String {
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
            let not_ready = (!node.ready).then(|| format!("Ready={}", node.ready_status.as_str()));
            let (word, colour) = node.state_in_a_word();
            let invalid =
                node.policies.iter().filter(|policy| policy.invalid.is_some() && policy.conditions.is_empty());
            let invalid = invalid.map(|policy| format!("{}(InvalidPolicy)", policy.name));
            vec![
                plain(&node.name),
                (word.into(), colour),
                plain(&format!("{healthy}/{}", conditions().count())),
                plain(&age(node.heartbeat_age_seconds)),
                plain(&listed(node.actions.iter().filter_map(action_cell))),
                plain(&listed(not_ready.into_iter().chain(problems).chain(invalid).chain(silences))),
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
            let status = node.ready_status.as_str();
            let not_ready = [&*node.name, NONE, "Ready", status, "NotReady", NONE, NONE, NONE, "from the kubelet"];
            (!node.ready).then(|| not_ready.map(plain).into()).into_iter().chain(conditions).chain(
                node.actions
                    .iter()
                    .filter(|action| action.state != ActionState::Idle)
                    .map(move |action| action_row(node, action)),
            )
        });
        self.table("NODE POLICY CONDITION STATUS STATE REASON SINCE HEARTBEAT MESSAGE", rows)
    }
}

/// The summary, with an empty line after each section.
pub fn summary(lines: &[SummaryLine]) -> String {
    let section = |lines: &[SummaryLine]| match lines.first().map(|line| line.section) {
        Some(SummarySection::Attention) => summary_section("Waiting for you", lines),
        Some(SummarySection::Problems) => summary_section("Problems", lines),
        Some(SummarySection::Rollouts) => summary_section("Rollouts", lines),
        Some(SummarySection::Nodes) | None => lines.iter().map(|line| summary_line(line, "")).collect(),
    };
    lines.chunk_by(|a, b| a.section == b.section).map(|lines| section(lines) + "\n").collect()
}

pub fn summary_section(title: &str, lines: &[SummaryLine]) -> String {
    let shown: String = lines.iter().take(SECTION_LIMIT).map(|line| summary_line(line, "  ")).collect();
    let rest: Vec<_> = lines.iter().skip(SECTION_LIMIT).map(|line| &line.subject).collect();
    let rest = if rest.is_empty() { String::new() } else { format!("  and {}\n", some_of(&rest)) };
    format!("{title}:\n{shown}{rest}")
}

fn summary_line(SummaryLine { subject, text, command, .. }: &SummaryLine, indent: &str) -> String {
    let command = command.as_ref().map(|command| format!("    {command}\n")).unwrap_or_default();
    format!("{indent}{subject}: {text}\n{command}")
}

/// For `--watch`: the lines that are new, and the problems and rollouts that have ended, each after the time.
pub fn summary_changes(earlier: &[SummaryLine], lines: &[SummaryLine], now: Timestamp) -> String {
    let time = format!("{} ", rfc3339(now));
    let is_over = |line: &&SummaryLine| {
        line.section >= SummarySection::Problems
            && !lines.iter().any(|it| (it.section, &it.subject) == (line.section, &line.subject))
    };
    let new = lines.iter().filter(|line| line.section != SummarySection::Nodes && !earlier.contains(line));
    let over = earlier.iter().filter(is_over).map(|line| format!("{time}{}: over\n", line.subject));
    new.map(|line| summary_line(line, &time)).chain(over).collect()
}

/// "policy/action", with whatever tells it from one that is simply applied.
fn action_cell(action: &Explanation) -> Option<String> {
    let stage = match (action.stage()?, action.what_holds_it_back()) {
        (ActionStage::RepairFailed, _) => "(failed)".into(),
        (ActionStage::Repairing, Some(reason)) => format!("(repair-held:{reason})"),
        (_, Some(reason)) => format!("(held:{reason})"),
        (ActionStage::Applied, None) => String::new(),
        (ActionStage::Waiting | ActionStage::HeldBack(_), None) => "(waiting)".into(),
        (ActionStage::Repairing, None) => match action.repair.as_ref()?.step.split_once(' ') {
            Some((_, kind)) => format!("(repairing:{})", kind.replace(' ', "-")),
            None => "(repairing)".into(),
        },
    };
    Some(format!("{}/{}{stage}", action.policy, action.action))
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

pub fn age(seconds: Option<u64>) -> String {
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
