//! The first screen of `nodepulse status`: what waits for a person, what is wrong and what is being done about it, and
//! how far each rollout has come.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use chrono::TimeDelta;

use super::attention::{self, AttentionItem};
use super::context::ReportContext;
use super::report::NodeReport;
use crate::action::{ActionStage, Explanation, cause_of};
use crate::api::{ActionSpec, Phase, Repair};
use crate::condition::assess::Health;
use crate::policy::{Policies, Policy};
use crate::snapshot::{DrainState, Effect, NodeSnapshot};
use crate::text::some_of;
use crate::time::Timestamp;

/// One node that waits for ever must not make every earlier rollout part of this one.
const LONGEST_ROLLOUT: TimeDelta = TimeDelta::days(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SummarySection {
    Nodes,
    Attention,
    Problems,
    Rollouts,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SummaryLine {
    pub section: SummarySection,
    pub subject: String,
    pub text: String,
    pub command: Option<String>,
}

#[derive(Default)]
pub struct FleetSummary<'a> {
    /// By the word in the table's column STATE.
    states: BTreeMap<&'static str, usize>,
    attention: Vec<AttentionItem>,
    /// By the condition's type. Those that are Unknown go by their reason, since one dead agent makes dozens so.
    problems: BTreeMap<String, ProblemTally<'a>>,
    /// By the names of the policy and of the action.
    rollouts: BTreeMap<(&'a str, &'a str), RolloutTally<'a>>,
}

#[derive(Default)]
struct ProblemTally<'a> {
    nodes: Vec<&'a str>,
    /// For conditions that are Unknown: their types.
    types: BTreeSet<&'a str>,
    /// By node: the action that has come furthest, and the words for that. It may outlast the problem.
    responses: BTreeMap<&'a str, (ActionStage, String)>,
}

struct RolloutTally<'a> {
    policy: &'a Policy,
    action: &'a ActionSpec,
    /// Of each node that is not done, with what holds it back.
    stages: BTreeMap<&'a str, (ActionStage, Option<&'a str>)>,
    /// Since when the one that has waited longest has done so.
    since: Timestamp,
}

impl<'a> FleetSummary<'a> {
    pub fn add_policy(&mut self, policy: &Policy, policies: &Policies) {
        self.attention.extend(attention::of_policy(policy, policies));
    }

    pub fn add_repair_without_node(&mut self, repair: &'a Repair) {
        if repair.status.phase == Phase::Running && !repair.status.planned {
            self.problems.entry("Deleted, and not yet replaced".into()).or_default().add_node(&repair.spec.node_name);
        }
        self.attention.extend(repair.status.waits_for_ack.then(|| attention::of_repair_without_node(repair)));
    }

    pub fn add_node(
        &mut self,
        (node, report): (&NodeSnapshot, &'a NodeReport),
        policies: &'a Policies,
        context: &ReportContext,
        now: Timestamp,
    ) {
        *self.states.entry(report.state_in_a_word().0).or_default() += 1;
        self.attention.extend(attention::of_node(node, report, policies, context));
        if report.hold.is_some() {
            return;
        }
        let ready = format!("Ready={}", report.ready_status.as_str());
        if !report.ready {
            let problem = self.problems.entry(ready.clone()).or_default();
            problem.add_node(&report.name);
            // It may be a reboot for some other cause.
            let repairing = report.actions.iter().filter(|action| action.repair.is_some());
            repairing.for_each(|action| problem.add_response(&report.name, node, action));
        }
        for found in report.policies.iter().flat_map(|it| &it.conditions).filter(|it| it.silenced_until.is_none()) {
            let key = match found.state {
                Health::Unhealthy => found.type_.clone(),
                Health::Unknown if report.ready => format!("Unknown ({})", found.reason),
                Health::Unknown | Health::Healthy => continue,
            };
            let problem = self.problems.entry(key).or_default();
            problem.add_node(&report.name);
            problem.types.extend((found.state == Health::Unknown).then_some(found.type_.as_str()));
        }
        for explained in &report.actions {
            let Some((stage, policy)) = explained.stage().zip(policies.get(&explained.policy)) else { continue };
            let Some(action) = policy.action(&explained.action) else { continue };
            let repair =
                context.repairs_of(node).find(|it| it.is_of(&policy.name, &action.name) && it.status.is_active());
            let cause = cause_of(policies, node, policy, action, repair);
            if let Some(since) =
                cause.planned_since.filter(|_| action.repair.is_some() && stage != ActionStage::Applied)
            {
                let new = || RolloutTally { policy, action, stages: BTreeMap::new(), since: now };
                let rollout = self.rollouts.entry((&policy.name, &action.name)).or_insert_with(new);
                rollout.stages.insert(&report.name, (stage, explained.what_holds_it_back()));
                rollout.since = rollout.since.min(since).max(now - LONGEST_ROLLOUT);
                continue;
            }
            for (type_, holds) in cause.types {
                let key = if type_ == "Ready" && !report.ready { ready.clone() } else { type_ };
                let problem = self.problems.entry(key).or_default();
                if holds {
                    problem.add_node(&report.name);
                }
                problem.add_response(&report.name, node, explained);
            }
        }
    }

    /// `lines` counts the repairs that have succeeded since this time.
    pub fn start_of_rollouts(&self) -> Option<Timestamp> {
        self.rollouts.values().map(|rollout| rollout.since).min()
    }

    /// In the order of their sections, and in each the most pressing first.
    pub fn lines(&self, repairs: &[&Repair], now: Timestamp) -> Vec<SummaryLine> {
        let line = |section, subject, text| SummaryLine { section, subject, text, command: None };
        let mut states: Vec<_> = self.states.iter().collect();
        states.sort_by_key(|(_, count)| Reverse(**count));
        let states = states.into_iter().map(|(state, count)| match *state {
            "<none>" => format!("{count} with no conditions"),
            state => format!("{count} {state}"),
        });
        let total = self.states.values().sum();
        let mut lines = vec![line(SummarySection::Nodes, nodes(total), states.collect::<Vec<_>>().join(", "))];
        lines.extend(self.attention_lines());

        let mut problems: Vec<_> = self.problems.iter().collect();
        problems.sort_by_key(|(_, problem)| (!problem.types.is_empty(), Reverse(problem.nodes.len())));
        lines.extend(problems.into_iter().map(|(key, it)| line(SummarySection::Problems, key.clone(), it.text())));
        lines.extend(self.rollouts.iter().map(|((policy, action), rollout)| {
            let name = if rollout.policy.actions.len() == 1 { (*policy).into() } else { format!("{policy}/{action}") };
            line(SummarySection::Rollouts, name, rollout.text(repairs, now))
        }));
        lines
    }

    /// Those with the same text share a line, with the command for the first of them.
    fn attention_lines(&self) -> Vec<SummaryLine> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        self.attention.iter().for_each(|item| groups.entry(&item.text).or_default().push(item));
        let line = |(text, items): (&String, Vec<&AttentionItem>)| SummaryLine {
            section: SummarySection::Attention,
            subject: some_of(&items.iter().map(|item| &item.subject).collect::<Vec<_>>()),
            text: text.clone(),
            command: attention::command_for(&items),
        };
        groups.into_iter().map(line).collect()
    }
}

impl<'a> ProblemTally<'a> {
    /// Nodes are added one after the other, each perhaps several times.
    fn add_node(&mut self, name: &'a str) {
        if self.nodes.last() != Some(&name) {
            self.nodes.push(name);
        }
    }

    fn add_response(&mut self, name: &'a str, node: &NodeSnapshot, action: &Explanation) {
        let Some(stage) = action.stage() else { return };
        let words = match stage {
            ActionStage::Waiting => "waiting".into(),
            ActionStage::HeldBack(reason) => format!("held back ({reason})"),
            ActionStage::Applied => what_was_done(node, action).into(),
            ActionStage::Repairing => match action.what_holds_it_back() {
                Some(reason) => format!("with a repair that is held back ({reason})"),
                None => "under repair".into(),
            },
            ActionStage::RepairFailed => "with a failed repair".into(),
        };
        // A label says less about a node than a taint that the budget holds back.
        let rank = |(stage, words): &(ActionStage, String)| (words != "labelled", *stage);
        let response = (stage, words);
        if self.responses.get(name).is_none_or(|earlier| rank(earlier) < rank(&response)) {
            self.responses.insert(name, response);
        }
    }

    /// "60 nodes, 30 tainted, 30 held back (MaxDisrupted)".
    fn text(&self) -> String {
        let extent = match self.nodes.len() {
            0 => "cleared".into(),
            count @ 1..=3 => format!("{} ({})", nodes(count), some_of(&self.nodes)),
            count => nodes(count),
        };
        let types = (!self.types.is_empty()).then(|| format!("for {}", some_of(&Vec::from_iter(&self.types))));
        let mut counts = BTreeMap::<_, usize>::new();
        self.responses.values().for_each(|response| *counts.entry(response).or_default() += 1);
        let responses = counts.into_iter().rev().map(|((_, words), count)| format!("{count} {words}"));
        [extent].into_iter().chain(types).chain(responses).collect::<Vec<_>>().join(", ")
    }
}

/// The strongest effect of an applied action.
fn what_was_done(node: &NodeSnapshot, action: &Explanation) -> &'static str {
    let Some(applied) = node.action_record().applied.get(&action.policy, &action.action) else { return "labelled" };
    match applied.drain.as_ref().map(|drain| drain.state) {
        Some(DrainState::Drained) => "drained",
        _ if applied.drains() && action.held_by.is_none() => "draining",
        _ if applied.wanted().any(|effect| *effect == Effect::Cordon) => "cordoned",
        _ if applied.wanted().any(|effect| matches!(effect, Effect::Taint { .. })) => "tainted",
        _ => "labelled",
    }
}

impl RolloutTally<'_> {
    /// "50 done, 1 running, 249 waiting; the window opens Thu 22:00 CET".
    fn text(&self, repairs: &[&Repair], now: Timestamp) -> String {
        let own = repairs.iter().filter(|it| it.is_of(&self.policy.name, &self.action.name) && it.status.planned);
        let awaits_a_replacement =
            |it: &&&Repair| it.status.phase == Phase::Running && it.status.node_deletion_time.is_some();
        let replacing = own.clone().filter(awaits_a_replacement).count();
        let succeeded =
            own.filter(|it| it.status.phase == Phase::Succeeded && it.status.completion_time >= Some(self.since));
        let names = succeeded.map(|repair| repair.spec.node_name.as_str());
        let done = names.filter(|name| !self.stages.contains_key(name)).collect::<BTreeSet<_>>().len();
        let running = self.stages.values().filter(|it| **it == (ActionStage::Repairing, None)).count();
        let failed = self.stages.values().filter(|(stage, _)| *stage == ActionStage::RepairFailed).count();
        let waiting = self.stages.len() - running - failed;
        let failed = if failed > 0 { format!(", {failed} failed") } else { String::new() };

        let mut reasons = BTreeMap::<_, usize>::new();
        for reason in self.stages.values().filter_map(|(_, reason)| *reason) {
            *reasons.entry(reason).or_default() += 1;
        }
        let reasons = reasons.into_iter().map(|(reason, count)| match reason {
            "OutsideWindow" => match self.policy.time_zones.next_opening(&self.action.maintenance_windows, now) {
                Some(time) => format!("; the window opens {time}"),
                None => "; no window opens within a year".into(),
            },
            reason => format!("; {count} held back ({reason})"),
        });
        format!(
            "{done} done, {} running{failed}, {waiting} waiting{}",
            running + replacing,
            reasons.collect::<String>()
        )
    }
}

fn nodes(count: usize) -> String {
    crate::text::count(count.try_into().unwrap_or(u32::MAX), "node")
}
