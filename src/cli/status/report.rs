//! Builds the report of one node under each policy, which is also the JSON output of `nodepulse status`. It decides
//! nothing itself: states come from the code that the controller uses.

use k8s_openapi::api::core::v1::Event;
use serde::Serialize;

use super::context::{NodeFilter, ReportContext};
use crate::action::{ActiveRepair, Explanation, HeldState, details, explain, set_by_others};
use crate::api::{ConditionSpec, ConditionStatus, Phase, Repair, RepairStep, reason};
use crate::condition::assess::Health;
use crate::condition::message::{FailingProbe, failing_probes};
use crate::condition::ownership::{Owners, conflict, owners};
use crate::policy::hold::{HOLD_POLICY, hold_drain};
use crate::policy::scope::exempt_mistake;
use crate::policy::{Policies, Policy, silence};
use crate::snapshot::{Effect, NodeSnapshot, SILENCES_ANNOTATION, Silence, Stored};
use crate::status::counts::{ConditionState, NodeContribution, condition_state};
use crate::text::{MESSAGE_LIMIT, one_line, same_but_for_numbers};
use crate::time::{Timestamp, rfc3339};

/// A node's report has this many of its latest Events.
const EVENTS_SHOWN: usize = 15;

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeReport {
    pub name: String,
    /// `None` if no policy with conditions applies.
    pub state: Option<Health>,
    /// Whether it has a silence, and no problem besides.
    pub silenced: bool,
    /// Whether the kubelet's condition Ready is True. `state` goes by the policies' own conditions alone.
    pub ready: bool,
    #[serde(skip)]
    pub ready_status: ConditionStatus,
    /// Whether an action of nodepulse's has tainted or cordoned it.
    #[serde(skip)]
    pub is_disrupted: bool,
    /// The age of the oldest heartbeat among its conditions.
    pub heartbeat_age_seconds: Option<u64>,
    pub policies: Vec<PolicyReport>,
    /// The actions on the node, including those that a deleted policy has left.
    pub actions: Vec<Explanation>,
    /// The taints and the cordon that nodepulse did not set.
    pub set_by_others: Vec<String>,
    /// Only with `--node`. The oldest is first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub repairs: Vec<RepairReport>,
    pub silences: Vec<SilenceReport>,
    pub hold: Option<HoldReport>,
    /// What a person has put on the Node that does not work as they meant.
    pub warnings: Vec<String>,
    /// Only with `--node`. The oldest is first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub events: Vec<EventReport>,
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SilenceReport {
    /// `POLICY` or `POLICY/TYPE`.
    pub scope: String,
    pub until: String,
    #[serde(skip)]
    pub seconds_left: u64,
    pub reason: String,
    pub release: bool,
}

#[derive(Clone, Serialize)]
pub struct HoldReport {
    pub reason: String,
    pub since: Option<String>,
    pub until: Option<String>,
    pub overdue: bool,
    /// How far its drain has come, or why that waits.
    pub drain: String,
}

#[derive(Clone, Serialize)]
pub struct EventReport {
    pub time: String,
    #[serde(rename = "type")]
    pub type_: String,
    pub reason: String,
    pub message: String,
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RepairReport {
    pub name: String,
    #[serde(skip)]
    pub node: String,
    pub policy: String,
    pub action: String,
    pub created: String,
    pub phase: Phase,
    pub step: String,
    pub message: String,
    pub waits_for_ack: bool,
    /// What the conditions said when it started.
    pub trigger: Vec<String>,
    pub attempts: Vec<String>,
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PolicyReport {
    pub name: String,
    /// `None` if it has no conditions.
    pub state: Option<Health>,
    /// The state of the conditions that are not silenced. `None` if it has none, or they are healthy beside a silence.
    #[serde(skip)]
    pub counted_state: Option<Health>,
    pub silenced: bool,
    pub paused: bool,
    pub up_to_date: bool,
    /// Why the policy or one of its probes is invalid, if so.
    pub invalid: Option<String>,
    pub conditions: Vec<ConditionReport>,
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ConditionReport {
    #[serde(rename = "type")]
    pub type_: String,
    /// `None` if the Node has no condition from this policy.
    pub status: Option<ConditionStatus>,
    pub state: Health,
    /// Whether it is a notice that has something to tell. Its node is healthy all the same.
    #[serde(skip)]
    pub is_raised: bool,
    pub reason: String,
    pub message: String,
    pub failing_probes: Vec<FailingProbe>,
    pub silenced_until: Option<String>,
    pub last_transition_time: Option<String>,
    #[serde(skip)]
    pub transition_age_seconds: Option<u64>,
    pub heartbeat_age_seconds: Option<u64>,
}

/// The report of `node` under all policies, or under the one named `only`.
pub fn of(
    node: &NodeSnapshot,
    policies: &Policies,
    context: &ReportContext,
    only: Option<&str>,
    shown: NodeFilter,
    now: Timestamp,
) -> NodeReport {
    // The controller may not have removed them yet.
    let current = node.without_ended_silences(now);
    let node = current.as_ref().unwrap_or(node);
    let owners = owners(policies, node);
    let mut silences = node.silences();
    let warnings = warnings(node, policies, &silences);
    silences.retain(|silence| only.is_none_or(|name| silence.policy == name));
    let wanted = policies.values().filter(|policy| only.is_none_or(|name| policy.name == name));
    let reports = wanted.filter_map(|policy| {
        let contribution = NodeContribution::of(policy, node, &owners)?;
        Some(PolicyReport {
            name: policy.name.clone(),
            state: contribution.health,
            counted_state: contribution.counted_health,
            silenced: contribution.counts_as_silenced(),
            paused: policy.paused,
            up_to_date: contribution.up_to_date,
            invalid: policy.mistakes(),
            conditions: policy.conditions.iter().map(|spec| condition(policy, spec, node, &owners, now)).collect(),
        })
    });
    let mut actions = explain(policies, node, context.held_on(&node.name), now);
    actions.retain(|action| only.is_none_or(|name| action.policy == name));
    for action in &mut actions {
        let mut own = context.repairs_of(node).filter(|repair| repair.is_of(&action.policy, &action.action));
        action.repair = own.find(|repair| repair.status.is_active()).map(ActiveRepair::of);
    }
    let is_told =
        |repair: &&Repair| shown == NodeFilter::OneNode && only.is_none_or(|name| repair.spec.policy_name == name);
    let policies: Vec<_> = reports.collect();
    let conditions = policies.iter().flat_map(|policy| &policy.conditions);
    NodeReport {
        name: node.name.to_string(),
        state: Health::worst(policies.iter().filter_map(|policy| policy.state)),
        silenced: policies.iter().any(|policy| policy.silenced) && !policies.iter().any(PolicyReport::has_problems),
        ready: node.is_ready(),
        ready_status: node.condition("Ready").map_or(ConditionStatus::Unknown, |ready| ready.status),
        is_disrupted: node
            .action_record()
            .owned_effects()
            .any(|it| matches!(it, Effect::Taint { .. } | Effect::Cordon)),
        silences: silences.iter().map(|it| silence_report(it, now)).collect(),
        hold: hold_report(node, context, now),
        warnings,
        events: events(&context.events),
        actions,
        set_by_others: set_by_others(node),
        repairs: context.repairs_of(node).filter(is_told).map(repair).collect(),
        heartbeat_age_seconds: conditions.filter_map(|condition| condition.heartbeat_age_seconds).max(),
        policies,
    }
}

fn warnings(node: &NodeSnapshot, policies: &Policies, silences: &[Silence]) -> Vec<String> {
    let unreadable = matches!(node.silence_annotation(), Stored::Unreadable | Stored::Newer).then(|| {
        format!("the annotation {SILENCES_ANNOTATION} cannot be read, and silences nothing: use `nodepulse silence`")
    });
    let useless = silences.iter().filter(|it| !silence::is_of_use(policies, it)).map(|silence| {
        one_line(
            &format!("the silence of {} names a policy or a type that no longer exists", silence.scope()),
            MESSAGE_LIMIT,
        )
    });
    exempt_mistake(policies, node).into_iter().chain(unreadable).chain(useless).collect()
}

fn hold_report(node: &NodeSnapshot, context: &ReportContext, now: Timestamp) -> Option<HoldReport> {
    let hold = node.hold()?;
    let withheld = context.held_on(&node.name).into_iter().flatten().find(|held| held.policy == HOLD_POLICY);
    let drain = match (hold_drain(node), withheld.map(|held| held.state)) {
        (Some(applied), _) => details(applied).iter().map(ToString::to_string).collect::<Vec<_>>().join("; "),
        (None, Some(HeldState::Withheld(reason))) => format!("not drained yet, since {reason}"),
        (None, _) => "not drained yet".into(),
    };
    Some(HoldReport {
        reason: one_line(&hold.reason, MESSAGE_LIMIT),
        since: hold.since.map(rfc3339),
        until: hold.until.map(rfc3339),
        overdue: hold.until.is_some_and(|until| until <= now),
        drain: one_line(&drain, MESSAGE_LIMIT),
    })
}

fn silence_report(silence: &Silence, now: Timestamp) -> SilenceReport {
    SilenceReport {
        scope: one_line(&silence.scope(), MESSAGE_LIMIT),
        until: rfc3339(silence.until),
        seconds_left: (silence.until - now).num_seconds().try_into().unwrap_or(0),
        reason: one_line(&silence.reason, MESSAGE_LIMIT),
        release: silence.release,
    }
}

fn events(events: &[Event]) -> Vec<EventReport> {
    let time = |event: &Event| {
        let recorded = event.last_timestamp.as_ref().or(event.metadata.creation_timestamp.as_ref());
        recorded.and_then(|time| Timestamp::from_timestamp(time.0.as_second(), 0))
    };
    let version = |event: &Event| event.metadata.resource_version.as_ref().and_then(|it| it.parse::<u64>().ok());
    let mut events: Vec<_> = events.iter().collect();
    // Times are in whole seconds, so the order in which the server stored them decides within one.
    events.sort_by_key(|event| (time(event), version(event)));
    let clean = |text: &Option<String>| one_line(text.as_deref().unwrap_or_default(), MESSAGE_LIMIT);
    let report = |event: &&Event| EventReport {
        time: time(event).map(rfc3339).unwrap_or_default(),
        type_: clean(&event.type_),
        reason: clean(&event.reason),
        message: clean(&event.message),
    };
    events[events.len().saturating_sub(EVENTS_SHOWN)..].iter().map(report).collect()
}

pub fn repair(whole: &Repair) -> RepairReport {
    let Repair { name, created, spec, status, .. } = whole;
    let clean = |text: &str| one_line(text, MESSAGE_LIMIT);
    RepairReport {
        name: name.clone(),
        node: clean(&spec.node_name),
        policy: clean(&spec.policy_name),
        action: clean(&spec.action_name),
        created: rfc3339(*created),
        phase: status.phase,
        step: clean(&status.step),
        message: clean(&status.message),
        waits_for_ack: status.waits_for_ack,
        trigger: spec
            .trigger
            .iter()
            .map(|it| clean(format!("{}={}: {}", it.type_, it.status.as_str(), it.message).trim_end_matches(": ")))
            .collect(),
        attempts: (status.attempts.iter())
            .map(|attempt| {
                let result = attempt.result.map_or("under way".into(), |result| format!("{result:?}"));
                let name = whole.step_of(attempt).and_then(RepairStep::name).map(|name| format!(" {name}"));
                let (time, step) =
                    (rfc3339(attempt.start_time), attempt.label().to_owned() + &name.unwrap_or_default());
                let text = format!("{time} {step}: {result}: {}", attempt.output);
                let log = attempt.pod.as_ref().map(|pod| format!(" [kubectl logs -n {} {}]", pod.namespace, pod.name));
                let file =
                    (!attempt.output_file.is_empty()).then(|| format!(" [on the node: {}]", attempt.output_file));
                clean(text.trim_end_matches(": "))
                    + &log.or(file).map(|it| format!(" {}", clean(&it))).unwrap_or_default()
            })
            .collect(),
    }
}

fn condition(
    policy: &Policy,
    spec: &ConditionSpec,
    node: &NodeSnapshot,
    owners: &Owners,
    now: Timestamp,
) -> ConditionReport {
    let absent = |reason: &str, message: String| ConditionReport {
        type_: spec.type_.clone(),
        status: None,
        state: Health::Unknown,
        is_raised: false,
        reason: one_line(reason, 128),
        message,
        failing_probes: Vec::new(),
        silenced_until: silence::of_condition(&node.silences(), &policy.name, &spec.type_).map(|it| rfc3339(it.until)),
        last_transition_time: None,
        transition_age_seconds: None,
        heartbeat_age_seconds: None,
    };
    // The node's clock may be ahead of ours.
    let age = |then: Timestamp| (now - then).num_seconds().try_into().unwrap_or(0);
    match condition_state(policy, spec, node, owners) {
        ConditionState::Conflict => absent(reason::CONFLICT, conflict(owners, policy, &spec.type_).unwrap_or_default()),
        ConditionState::Unreported => {
            absent(reason::NO_AGENT, "no agent has reported this condition yet: check that one runs on the node".into())
        }
        ConditionState::Reported(found, state) => {
            let message = one_line(&found.message, MESSAGE_LIMIT);
            ConditionReport {
                status: Some(found.status),
                state: state.of_node(spec),
                is_raised: state != state.of_node(spec),
                failing_probes: if spec.healthy_message.is_some() && state == Health::Healthy {
                    Vec::new()
                } else {
                    failing_probes(&message, &spec.probes)
                },
                last_transition_time: found.transition.map(rfc3339),
                transition_age_seconds: found.transition.map(age),
                heartbeat_age_seconds: found.heartbeat.map(age),
                ..absent(&found.reason, message)
            }
        }
    }
}

impl PolicyReport {
    /// Whether a condition that is not silenced is unhealthy or unknown.
    pub fn has_problems(&self) -> bool {
        self.counted_state.is_some_and(|state| state != Health::Healthy)
    }
}

impl RepairReport {
    pub fn is_active(&self) -> bool {
        self.phase == Phase::Running || self.waits_for_ack
    }
}

impl NodeReport {
    /// The table's column STATE, and the state that gives it its colour.
    pub fn state_in_a_word(&self) -> (&'static str, Option<Health>) {
        let counted = Health::worst(self.policies.iter().filter_map(|policy| policy.counted_state));
        match &self.hold {
            Some(hold) => (if hold.overdue { "held(overdue)" } else { "held" }, None),
            None if !self.ready => ("NotReady", Some(Health::Unhealthy)),
            None if self.silenced => ("silenced", None),
            None => (counted.map_or("<none>", Health::name), counted),
        }
    }

    /// Whether `--unhealthy` lists it.
    pub fn needs_attention(&self) -> bool {
        !self.ready || self.hold.is_some() || self.is_disrupted || self.policies.iter().any(PolicyReport::has_problems)
    }

    /// Whether the reports are equal apart from numbers. Ages and measured values change all the time, and are no
    /// reason to print a node again.
    pub fn differs_only_by_numbers(&self, other: &Self) -> bool {
        let json = |report: &Self| serde_json::to_string(report).unwrap_or_default();
        same_but_for_numbers(&json(self), &json(other))
    }
}
