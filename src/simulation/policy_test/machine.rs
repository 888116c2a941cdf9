//! One node in a test: its power, its kubelet and its Pod, its provisioner and remediator, and the edits that a test makes
//! to its Node.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::json;

use super::given_log::GivenLines;
use super::node_probes::NodeProbes;
use super::scenario::{
    GivenCondition, NodeFields, NodeRemovals, NodeSetup, StepCommand, StepResult, TestRun, TestStep,
};
use crate::api::annotations::ACK;
use crate::api::{ConditionStatus, RepairRequest, StepKind};
use crate::cluster::PolicyCache;
use crate::policy::Policies;
use crate::simulation::cluster::{AgentProbes, Link, MemoryAgent, MemoryPod, Network, Server, StepBehaviour, Verb};
use crate::snapshot::{
    Author, Condition, HOLD_ANNOTATION, HoldRecord, NodeSnapshot, RUN_ANNOTATION, RecordFormat, RunRecord, Taint,
};
use crate::status::return_to_service::objections_to_release;
use crate::text::Text;
use crate::time::Timestamp;

/// How long a repair's step takes, unless it times out.
const STEP_TIME: Duration = Duration::from_secs(5);
/// How long a node is down for a reboot.
const REBOOT_TIME: Duration = Duration::from_secs(60);
/// How often the kubelet and node-problem-detector write conditions that have not changed.
const REPORT_PERIOD: Duration = Duration::from_secs(300);

pub struct TestMachine<'a> {
    pub setup: &'a NodeSetup,
    pub agent: MemoryAgent<NodeProbes>,
    policies: &'a Policies,
    network: Network,
    power: MachinePower,
    results: Vec<(StepKind, StepResult)>,
}

#[derive(Clone, Copy, PartialEq)]
enum MachinePower {
    /// With the time at which its other tools next report.
    On(Duration),
    /// Until when, if it comes up by itself.
    Off(Option<Duration>),
}

impl<'a> TestMachine<'a> {
    pub fn new(setup: &'a NodeSetup, policies: &'a Policies, network: &Network) -> Self {
        let agent = MemoryAgent::new(&setup.name, network.clone(), Link::Instant, NodeProbes::new(), STEP_TIME);
        let (network, power) = (network.clone(), MachinePower::Off(None));
        let mut machine = Self { setup, agent, policies, network, power, results: Vec::new() };
        if setup.has_joined {
            machine.join(setup.uptime);
        }
        machine
    }

    fn result(&self, kind: StepKind) -> StepResult {
        self.results.iter().rfind(|(known, _)| *known == kind).map(|(_, result)| *result).unwrap_or_default()
    }

    fn node(&self) -> Option<NodeSnapshot> {
        self.network.server().node(&self.setup.name).ok().cloned()
    }

    /// Those that the policies' deletions ask for.
    fn finalizers(&self) -> Vec<Text> {
        let repairs = self.policies.values().flat_map(|policy| &policy.actions).filter_map(|it| it.repair.as_ref());
        let deletions = repairs.flat_map(|repair| &repair.steps).filter_map(|step| step.delete_node.as_ref());
        let has_them = self.result(StepKind::DeleteNode) != StepResult::Failed;
        deletions.filter(|_| has_them).map(|deletion| deletion.finalizer().into()).collect()
    }

    fn join(&mut self, uptime: Duration) {
        let name = Text::from(self.setup.name.as_str());
        let labels =
            vec![("kubernetes.io/hostname".into(), Text::clone(&name)), ("kubernetes.io/os".into(), "linux".into())];
        let now = self.network.server().wall_clock();
        let (uid, created) = (self.new_id("node"), now.timestamp().saturating_sub_unsigned(uptime.as_secs()));
        let mut node =
            NodeSnapshot { name, uid, created, labels, finalizers: self.finalizers(), ..NodeSnapshot::default() };
        self.boot(&mut node, uptime);
        self.agent.probes.allocatable.clear();
        self.set(&mut node, &self.setup.fields, now);
        self.network.server().put(node);
        self.start_pod(&mut self.network.server());
    }

    fn new_id(&self, kind: &str) -> String {
        format!("{kind}-{}", self.network.server().next_version())
    }

    fn start_pod(&self, server: &mut Server) {
        let (name, uid) = (&self.setup.name, server.next_version());
        server.pods.all.push(MemoryPod::new(name, "test", name, uid));
    }

    fn boot(&mut self, node: &mut NodeSnapshot, uptime: Duration) {
        let (boot_id, now) = (self.new_id("boot"), self.network.now());
        (self.power, self.agent.probes.booted) = (MachinePower::On(now + REPORT_PERIOD), (now, uptime));
        self.start_agent(&boot_id);
        node.boot_id = Some(boot_id);
        set_ready(node, ConditionStatus::True, "KubeletReady", self.network.server().wall_clock());
    }

    fn start_agent(&mut self, boot_id: &str) {
        self.agent.probes.probed = None;
        self.agent.start(boot_id, PolicyCache::of(self.policies.clone()));
    }

    fn power_on(&mut self) {
        if let Some(mut node) = self.node().filter(|_| matches!(self.power, MachinePower::Off(_))) {
            self.boot(&mut node, Duration::ZERO);
            self.network.server().put(node);
        }
    }

    fn power_off(&mut self, comes_up: bool) {
        self.power = MachinePower::Off(comes_up.then(|| self.network.now() + REBOOT_TIME));
        self.agent.stop();
        self.agent.probes.probes.stop();
        let (server, reason) = (&mut *self.network.server(), "NodeStatusUnknown");
        let now = server.wall_clock();
        server.edit_node(&self.setup.name, |node| set_ready(node, ConditionStatus::Unknown, reason, now));
    }

    /// Does all that happens on the machine and to it at this moment.
    pub fn work(&mut self) {
        if self.network.server().node(&self.setup.name).is_ok_and(|node| node.is_deleting) {
            return self.apply(StepCommand::Delete);
        }
        let now = self.network.now();
        match self.power {
            MachinePower::Off(Some(until)) if until <= now => self.power_on(),
            MachinePower::On(report_at) if report_at <= now => self.report_again(),
            _ => {}
        }
        self.play_neighbours(&mut self.network.server());
        self.agent.step();
        let completed = std::mem::take(&mut self.agent.host.state().completed);
        if completed.iter().any(|step| step.reboot.is_some()) {
            self.power_off(self.result(StepKind::Reboot) == StepResult::Completed);
        }
    }

    fn report_again(&mut self) {
        let server = &mut *self.network.server();
        let now = server.wall_clock();
        self.power = MachinePower::On(server.now + REPORT_PERIOD);
        server.edit_node(&self.setup.name, |node| {
            let others = node.conditions.iter_mut().filter(|found| found.author == Author::Other);
            others.for_each(|found| found.heartbeat = Some(now));
        });
    }

    /// Plays the node's Pod and its remediator.
    fn play_neighbours(&self, server: &mut Server) {
        let name = &self.setup.name;
        let Ok(node) = server.node(name) else { return };
        let (is_ready, is_cordoned) = (node.is_ready(), node.cordoned_by.is_some());
        if is_cordoned {
            // On a node that is not Ready, a Pod that never stops would not hold up a drain.
            let is_blocked = self.result(StepKind::Drain) != StepResult::Completed;
            server.pods.min_available.insert(name.clone(), usize::from(is_blocked && !is_ready));
            server
                .pods
                .all
                .iter_mut()
                .filter(|found| *found.node == **name)
                .for_each(|found| found.is_stuck = is_blocked);
            server.stop_pods(name);
        } else if !server.pods.on(name).any(MemoryPod::is_running) {
            server.pods.remove_all(name);
            self.start_pod(server);
        }
        for object in server.remediations(name).filter(|_| self.result(StepKind::Remediation) == StepResult::Failed) {
            let gave_up = json!({"type": "Succeeded", "status": "False", "message": "the test lets it fail"});
            object.data["status"] = json!({"conditions": [gave_up]});
        }
    }

    /// Takes in the parts of a step that come before its commands.
    pub fn prepare(&mut self, step: &TestStep) {
        step.results.iter().for_each(|(kind, result)| self.set_result(*kind, *result));
        for (name, result) in &step.named_results {
            let behaviour = behaviour(*result);
            self.agent.host.state().programs.insert(name.clone(), behaviour);
            self.network.server().pod_behaviours.insert((self.setup.name.clone(), name.clone()), behaviour);
        }
        if let Some(mut node) = self.node() {
            let now = self.network.server().wall_clock();
            self.set(&mut node, &step.set, now);
            remove(&mut node, &step.remove);
            node.finalizers = self.finalizers();
            if !step.set.allocatable.is_empty() && self.agent.is_running() {
                self.agent.probes.probed = None;
                self.agent.probes.see_node(&node, self.network.now());
            }
            self.network.server().put(node);
        }
        step.observe.iter().for_each(|(key, findings)| self.agent.probes.probes.give(key, findings));
    }

    fn set_result(&mut self, kind: StepKind, result: StepResult) {
        self.results.push((kind, result));
        // The machine goes down, and stays off.
        let stays_off = kind == StepKind::Reboot && result == StepResult::TimedOut;
        let behaviour = behaviour(if stays_off { StepResult::Completed } else { result });
        if kind == StepKind::Pod {
            self.network.server().pod_behaviours.insert((self.setup.name.clone(), String::new()), behaviour);
        }
        self.agent.host.state().set_behaviour(kind, behaviour);
        self.agent.host_changed();
        if kind.destroys() {
            let verb = if kind == StepKind::DeleteNode { Verb::DeleteNode } else { Verb::CreateObject };
            let (key, refusals) = ((verb, self.setup.name.as_str().into()), &mut self.network.server().refusals);
            refusals.remove(&key);
            refusals.extend((result == StepResult::Refused).then_some((key, 403)));
        }
    }

    pub fn apply(&mut self, command: StepCommand) {
        let is_on = matches!(self.power, MachinePower::On(..));
        match (command, self.node()) {
            (StepCommand::Join, None) => self.join(Duration::ZERO),
            (StepCommand::Ack, Some(node)) => {
                let value = self.new_id("ack");
                self.network.server().put(node.with_annotation(ACK, Some(&value)));
            }
            (StepCommand::Hold, Some(node)) => {
                let hold = HoldRecord { reason: "the test holds it".into(), ..HoldRecord::default() }.into_text();
                self.network.server().put(node.with_annotation(HOLD_ANNOTATION, hold.as_deref()));
            }
            (StepCommand::Release, Some(node)) if objections_to_release(self.policies, &node).is_empty() => {
                self.network.server().put(node.with_annotation(HOLD_ANNOTATION, None));
            }
            (StepCommand::Reboot | StepCommand::PowerOff, Some(_)) => self.power_off(command == StepCommand::Reboot),
            (StepCommand::PowerOn, _) => self.power_on(),
            (StepCommand::StopAgent, _) => self.agent.stop(),
            (StepCommand::StartAgent, Some(node)) if is_on && !self.agent.is_running() => {
                self.start_agent(node.boot_id.as_deref().unwrap_or_default())
            }
            (StepCommand::Delete, _) => {
                self.network.server().remove_node(&self.setup.name);
                self.power_off(false);
            }
            _ => {}
        }
    }

    pub fn request(&mut self, TestRun { policy, action, now }: &TestRun) {
        let Some(node) = self.node() else { return };
        let server = &mut *self.network.server();
        // The fraction tells two requests of one second apart.
        let time = (server.wall_clock() + Duration::from_nanos(server.version())).to_rfc3339();
        let request = RepairRequest { time, ignore_windows: *now };
        let Some(spec) = self.policies.get(policy).and_then(|policy| policy.action(action)) else { return };
        let until = server.wall_clock() + RunRecord::default_lifetime(spec, *now);
        let run =
            RunRecord { node_uid: node.uid.clone(), policy: policy.clone(), action: action.clone(), request, until };
        server.put(node.with_annotation(RUN_ANNOTATION, run.into_text().as_deref()));
    }

    pub fn log(&mut self, lines: &GivenLines) {
        let uptime = self.agent.probes.uptime(self.network.now());
        self.agent.probes.probes.give_lines(lines, &self.setup.of_pods, uptime);
    }

    fn set(&mut self, node: &mut NodeSnapshot, fields: &NodeFields, now: Timestamp) {
        merge(&mut node.labels, &fields.labels);
        merge(&mut node.annotations, &fields.annotations);
        merge(&mut node.resources, &fields.capacity);
        self.agent.probes.allocatable.extend(fields.allocatable.clone());
        for text in &fields.taints {
            let (key_and_value, effect) = text.rsplit_once(':').unwrap_or((text, ""));
            let (key, value) = key_and_value.split_once('=').unwrap_or((key_and_value, ""));
            node.taints.retain(|taint| taint.key != key || taint.effect != effect);
            node.taints.push(Taint { key: key.into(), value: value.into(), effect: effect.into(), time_added: None });
        }
        for (type_, condition) in &fields.conditions {
            set_condition(node, type_, condition, now);
        }
        // As with kubectl, cordoning a node that is cordoned already writes nothing.
        if let Some(is_cordoned) = fields.cordoned {
            node.cordoned_by = is_cordoned.then_some(node.cordoned_by.unwrap_or(Author::Other));
        }
    }
}

fn behaviour(result: StepResult) -> StepBehaviour {
    match result {
        StepResult::Completed => StepBehaviour::Completes(STEP_TIME),
        StepResult::TimedOut => StepBehaviour::Hangs,
        StepResult::Failed => StepBehaviour::Fails(STEP_TIME),
        StepResult::Refused => StepBehaviour::IsNotAllowed,
    }
}

fn merge(pairs: &mut Vec<(Text, Text)>, given: &BTreeMap<String, String>) {
    pairs.retain(|(key, _)| !given.contains_key(&**key));
    pairs.extend(given.iter().map(|(key, value)| (key.as_str().into(), value.as_str().into())));
    pairs.sort();
}

fn remove(node: &mut NodeSnapshot, removals: &NodeRemovals) {
    let keeps = |removed: &[String], key: &str| removed.iter().all(|name| name != key);
    node.labels.retain(|(key, _)| keeps(&removals.labels, key));
    node.annotations.retain(|(key, _)| keeps(&removals.annotations, key));
    node.taints.retain(|taint| keeps(&removals.taints, &taint.key));
    node.conditions.retain(|condition| keeps(&removals.conditions, &condition.type_));
}

fn set_ready(node: &mut NodeSnapshot, status: ConditionStatus, reason: &str, now: Timestamp) {
    set_condition(node, "Ready", &GivenCondition { status, reason: reason.into(), message: String::new() }, now);
}

fn set_condition(node: &mut NodeSnapshot, type_: &str, given: &GivenCondition, now: Timestamp) {
    let earlier = node.condition(type_);
    node.set_condition(Condition {
        type_: type_.into(),
        status: given.status,
        reason: given.reason.as_str().into(),
        message: given.message.as_str().into(),
        heartbeat: Some(now),
        transition: earlier.filter(|earlier| earlier.status == given.status).map_or(Some(now), |it| it.transition),
        author: earlier.map_or(Author::Other, |earlier| earlier.author),
    });
}
