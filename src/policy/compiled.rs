//! A policy in the form that both roles work with: defaults applied, and expressions compiled.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::problem::Problem;
use super::selector;
use super::window::TimeZones;
use crate::api::{
    ActionSpec, Budget, ConditionSpec, LabelSelector, Mode, OnUnreachable, ProbeKind, ProbeSpec, RepairRequest,
};
use crate::cel::Expression;
use crate::snapshot::NodeSnapshot;
use crate::text::{MESSAGE_LIMIT, one_line};
use crate::time::{Timestamp, seconds};

/// The cluster's policies, by name.
pub type Policies = BTreeMap<String, Arc<Policy>>;

#[derive(Debug)]
pub struct Policy {
    pub name: String,
    pub uid: String,
    pub generation: i64,
    /// Seconds since the epoch. Of two policies that want one condition, the older gets it.
    pub created: i64,
    pub selection: Selection,
    pub heartbeat: Duration,
    pub stale_after: Duration,
    pub startup_grace: Duration,
    /// Empty in an invalid policy.
    pub probes: Vec<Arc<Probe>>,
    pub conditions: Vec<ConditionSpec>,
    pub mode: Mode,
    pub paused: bool,
    pub actions: Vec<ActionSpec>,
    pub time_zones: TimeZones,
    /// The types that a trigger names with `reasons`, with `minTransitions` or in several statuses. The controller logs
    /// each of their changes.
    pub logged_types: Vec<String>,
    /// The types that a trigger names and that the policy does not declare, each once.
    pub foreign_types: Vec<String>,
    pub budget: Budget,
    pub problems: Vec<Problem>,
    /// What is valid, but unlikely to be meant.
    pub warnings: Vec<Problem>,
    /// What this release cannot read in a policy that a later CRD accepted. Its conditions run, and its actions stay as
    /// they are.
    pub unreadable: Vec<Problem>,
    /// What this release cannot read in the probes of a stored policy. Each such probe is an Error, and the others run.
    pub unreadable_probes: Vec<Problem>,
}

/// The nodes that a policy's `nodeSelector` selects.
#[derive(Debug)]
pub enum Selection {
    All,
    Labels(LabelSelector),
    /// The spec breaks the schema, so its selector cannot be trusted.
    Nothing,
}

#[derive(Debug)]
pub struct Probe {
    pub spec: ProbeSpec,
    /// The reason that a condition gets when this probe fails.
    pub reason: String,
    /// The probe's `where`.
    pub filter: Option<Expression>,
    pub expect: Option<Expression>,
    pub message: Option<Expression>,
    /// For a log probe, the most bytes that its patterns can come to take. `None` if they were too costly to parse when
    /// the policy was loaded.
    pub pattern_memory: Option<usize>,
}

impl Policy {
    pub fn is_valid(&self) -> bool {
        self.problems.is_empty()
    }

    /// Whether its actions are valid and were read in full.
    pub fn can_act(&self) -> bool {
        self.is_valid() && self.unreadable.is_empty()
    }

    pub fn why_actions_are_frozen(&self) -> String {
        let fields = Problem::join(&self.unreadable);
        one_line(
            &format!("this controller cannot read all of the policy: upgrade nodepulse, or correct {fields}"),
            MESSAGE_LIMIT,
        )
    }

    /// The keys of the labels that can decide which nodes the policy or one of its actions selects.
    pub fn selector_keys(&self) -> impl Iterator<Item = &str> {
        let own = if let Selection::Labels(labels) = &self.selection { Some(labels) } else { None };
        let of_actions = self.actions.iter().filter_map(|action| action.node_selector.as_ref());
        own.into_iter().chain(of_actions).flat_map(LabelSelector::keys)
    }

    pub fn selects(&self, node: &NodeSnapshot) -> bool {
        match &self.selection {
            Selection::All => true,
            Selection::Labels(labels) => selector::matches(labels, |key| node.label(key)),
            Selection::Nothing => false,
        }
    }

    /// Whether the policy selects `node`, or is invalid and had it before, so that a bad edit removes nothing.
    pub fn applies_to(&self, node: &NodeSnapshot) -> bool {
        self.selects(node) || (!self.is_valid() && node.condition_record().policies.contains_key(self.name.as_str()))
    }

    pub fn condition(&self, type_: &str) -> Option<&ConditionSpec> {
        self.conditions.iter().find(|condition| condition.type_ == type_)
    }

    /// Whether any condition lists this probe.
    pub fn references_probe(&self, probe: &str) -> bool {
        self.conditions.iter().any(|condition| condition.probes.iter().any(|name| name == probe))
    }

    pub fn probe(&self, name: &str) -> Option<&Probe> {
        self.probes.iter().map(AsRef::as_ref).find(|probe| probe.spec.name == name)
    }

    pub fn action(&self, name: &str) -> Option<&ActionSpec> {
        self.actions.iter().find(|action| action.name == name)
    }

    /// Whether the action's maintenance windows let it, or a step of its repair, start at `now`.
    pub fn is_in_window(&self, action: &ActionSpec, now: Timestamp) -> bool {
        self.time_zones.is_within(&action.maintenance_windows, now)
    }

    /// Whether `nodepulse run --now` lets a repair run whatever the windows. It skips only a freeze in which it was given.
    pub fn skips_windows(&self, action: &ActionSpec, request: Option<&RepairRequest>, now: Timestamp) -> bool {
        let is_excepted = |time| self.time_zones.is_excepted(&action.maintenance_windows, time);
        request.is_some_and(|it| it.ignore_windows && (!is_excepted(now) || it.time.parse().is_ok_and(is_excepted)))
    }

    pub fn has_repairs(&self) -> bool {
        self.actions.iter().any(ActionSpec::makes_repairs)
    }

    /// Whether its actions are left as they are on every node, neither applied nor released.
    pub fn is_frozen(&self) -> bool {
        self.paused || !self.can_act()
    }

    /// What its author has to correct, in one line: why it is invalid, or else which probes cannot be read.
    pub fn mistakes(&self) -> Option<String> {
        [&self.problems, &self.unreadable_probes]
            .into_iter()
            .find(|found| !found.is_empty())
            .map(|found| Problem::join(found))
    }

    /// Why the policy is invalid, in one line.
    pub fn cause(&self) -> String {
        Problem::join(&self.problems)
    }
}

impl Probe {
    /// A probe that no policy declares, for a repair's step that works on the host as this kind does.
    pub fn for_step(kind: ProbeKind, timeout: Duration) -> Self {
        let spec = ProbeSpec {
            name: String::new(),
            expect: None,
            where_: None,
            min_targets: None,
            max_failing_targets: None,
            message_expression: None,
            reason: None,
            on_unreachable: None,
            initial_delay_seconds: None,
            period_seconds: None,
            timeout_seconds: timeout.as_secs().try_into().ok(),
            failure_threshold: None,
            success_threshold: None,
            kind,
        };
        Self { spec, reason: String::new(), filter: None, expect: None, message: None, pattern_memory: None }
    }

    pub fn on_unreachable(&self) -> OnUnreachable {
        self.spec.on_unreachable.unwrap_or(match self.spec.kind {
            // These ask one program about another, so a missing answer says nothing of what the probe is about.
            ProbeKind::Metric(_) | ProbeKind::Systemd(_) => OnUnreachable::Error,
            _ => OnUnreachable::Fail,
        })
    }

    pub fn initial_delay(&self) -> Duration {
        seconds(self.spec.initial_delay_seconds.unwrap_or(0))
    }

    pub fn period(&self) -> Duration {
        seconds(self.spec.period_seconds.unwrap_or(if self.is_urgent() { 1 } else { 10 }))
    }

    pub fn timeout(&self) -> Duration {
        seconds(self.spec.timeout_seconds.unwrap_or(5))
    }

    pub fn failure_threshold(&self) -> u32 {
        self.spec.failure_threshold.unwrap_or(if self.is_urgent() { 1 } else { 3 })
    }

    /// The Errors in a row that it takes to make one the verdict. A notice counts at once, but one request that
    /// the metadata service drops must not turn the condition Unknown.
    pub fn error_threshold(&self) -> u32 {
        if self.is_urgent() { 3 } else { 1 }
    }

    /// A cloud's notice may come only 30 seconds ahead.
    fn is_urgent(&self) -> bool {
        matches!(self.spec.kind, ProbeKind::CloudNotice(_))
    }

    pub fn success_threshold(&self) -> u32 {
        self.spec.success_threshold.unwrap_or(1)
    }

    /// Whether a failure lasts until something clears it, provided that a condition names the probe.
    pub fn can_latch(&self) -> bool {
        matches!(&self.spec.kind, ProbeKind::Log(log) if log.window_seconds.is_none()) || self.looks_at_pod_starts()
    }

    pub fn looks_at_pod_starts(&self) -> bool {
        matches!(self.spec.kind, ProbeKind::Pod(_)) && self.expects("startProblem")
    }

    /// Whether `expect` reads this field of the observation.
    pub fn expects(&self, field: &str) -> bool {
        self.expect.as_ref().is_some_and(|expect| expect.reads(field))
    }

    /// Whether an expression reads this field of the observation.
    pub fn reads(&self, field: &str) -> bool {
        [&self.filter, &self.expect, &self.message].into_iter().flatten().any(|expression| expression.reads(field))
    }
}
