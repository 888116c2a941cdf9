//! The real planner in a simulated cluster. Whenever it has nothing left to write, it must agree with the `oracle`.

mod budget;
mod isolation;
mod lifecycle;
mod oracle;
mod outside_edits;
mod properties;
mod triggers;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use self::oracle::{Replan, replan};
use super::repair::RepairCache;
use super::*;
use crate::api::annotations::{ACK, EXEMPT};
use crate::api::{Amount, ConditionStatus};
use crate::cluster::CallError;
use crate::policy::{Policies, Policy};
use crate::snapshot::{Author, Condition, DrainProgress, NodeEdit, NodeSnapshot, Taint};
use crate::testing::{at, condition, merged, node, policies, policy};
use crate::text::Text;
use crate::time::seconds;

const GRACE: u32 = 60;

/// An action on the condition `C` being True, with `fields` put in.
fn action(fields: Value) -> Value {
    merged(json!({"name": "act", "when": {"anyOf": [{"type": "C", "status": "True"}]}}), fields)
}

fn taint(effect: &str) -> Value {
    json!({"taint": {"key": "t", "effect": effect}})
}

/// A policy with these actions alone and no budget check in the way, with `fields` of the spec replaced.
fn acting(name: &str, actions: &[Value], fields: Value) -> Policy {
    let budget = json!({"maxDisrupted": "100%", "haltAbove": "100%", "minIntervalSeconds": 0});
    let spec =
        json!({"nodeSelector": {"matchLabels": {"pool": "gpu"}}, "probes": null, "actions": actions, "budget": budget});
    let policy = policy(name, merged(spec, fields));
    assert_eq!(policy.cause(), "");
    policy
}

fn foreign_taint(key: &str) -> Taint {
    Taint { key: key.into(), value: "theirs".into(), effect: "NoSchedule".into(), time_added: None }
}

fn set_status(node: &mut NodeSnapshot, type_: &str, status: ConditionStatus) {
    node.set_condition(Condition { status, ..condition(type_, Author::Other) });
}

fn healthy_node(index: usize) -> NodeSnapshot {
    let mut node = NodeSnapshot { name: format!("n{index:02}").into(), ..node() };
    set_status(&mut node, "Ready", ConditionStatus::True);
    set_status(&mut node, "C", ConditionStatus::False);
    node
}

#[derive(Default)]
struct Known {
    view: NodeSnapshot,
    observed: NodeHistory,
}

/// What a controller knows.
struct ControllerView {
    policies: Policies,
    known: BTreeMap<Text, Known>,
    history: PolicyHistory,
    repairs: RepairCache,
    max_disrupted: Amount,
    /// Whether another writer keeps changing every Node.
    is_contended: bool,
    now: Duration,
}

impl Nodes for ControllerView {
    fn state(&self, name: &str) -> Option<NodeState<'_>> {
        self.known.get(name).map(|known| NodeState { node: &known.view, history: &known.observed })
    }

    fn created_since(&self, time: i64) -> Box<dyn Iterator<Item = NodeState<'_>> + '_> {
        Box::new(self.known.keys().filter_map(|name| self.state(name)).filter(move |it| it.node.created >= time))
    }

    fn total(&self) -> u32 {
        self.known.len().try_into().unwrap()
    }

    fn matched(&self, policy: &str) -> u32 {
        self.known.values().filter(|known| self.policies[policy].selects(&known.view)).count().try_into().unwrap()
    }
}

impl WriteSlots for ControllerView {
    fn is_busy(&self, _: &str) -> bool {
        false
    }

    fn is_contended(&self, _: &str) -> bool {
        self.is_contended
    }
}

impl ControllerView {
    fn input(&self) -> PlanInput<'_> {
        PlanInput {
            policies: &self.policies,
            nodes: self,
            history: &self.history,
            repairs: &self.repairs,
            repairs_are_current: true,
            limits: Limits { max_disrupted: self.max_disrupted, orphan_grace: seconds(GRACE) },
            now: self.now,
            monotonic: self.now,
            wall_clock: at(self.now.as_secs().cast_signed()),
        }
    }
}

/// A controller, with its own view of the nodes.
struct TestController {
    view: ControllerView,
    planner: Planner,
    dispatcher: Dispatcher,
    /// What every drain reports.
    drain: Option<DrainProgress>,
    drains: Vec<DrainOrder>,
    summaries: BTreeMap<String, ActionSummary>,
    /// The server refuses each Node for which this holds.
    refuses: fn(&NodeSnapshot) -> bool,
    writes: usize,
}

impl std::ops::Deref for TestController {
    type Target = ControllerView;

    fn deref(&self) -> &ControllerView {
        &self.view
    }
}

impl std::ops::DerefMut for TestController {
    fn deref_mut(&mut self) -> &mut ControllerView {
        &mut self.view
    }
}

impl TestController {
    fn new(nodes: usize, policy: Policy) -> Self {
        let view = ControllerView {
            policies: Policies::new(),
            known: BTreeMap::new(),
            history: PolicyHistory::default(),
            repairs: RepairCache::default(),
            max_disrupted: Amount::Percent(100),
            is_contended: false,
            now: seconds(1000),
        };
        let (planner, dispatcher, drains, summaries) = Default::default();
        let mut sim = Self { view, planner, dispatcher, drain: None, drains, summaries, refuses: |_| false, writes: 0 };
        sim.set_policies([policy]);
        (0..nodes).for_each(|index| sim.see(healthy_node(index)));
        sim
    }

    /// One node, and one action with these fields.
    fn single(fields: Value) -> Self {
        Self::new(1, acting("p", &[action(fields)], json!({})))
    }

    fn set_policies(&mut self, new: impl IntoIterator<Item = Policy>) {
        self.replace_policies(policies(new));
    }

    fn replace_policies(&mut self, new: Policies) {
        let ControllerView { policies, known, history, now, .. } = &mut self.view;
        let is_changed = |name: &&String| policies.get(*name).map(Arc::as_ptr) != new.get(*name).map(Arc::as_ptr);
        let changed: BTreeSet<_> = policies.keys().chain(new.keys()).filter(is_changed).cloned().collect();
        history.observe_policies(policies, &new, *now);
        *policies = new;
        for known in known.values_mut() {
            known.observed.follow_policies(policies, &known.view, *now);
        }
        let states = known.values().map(|known| NodeState { node: &known.view, history: &known.observed });
        self.planner.policies_changed(policies, &changed, states);
    }

    fn see(&mut self, view: NodeSnapshot) {
        let ControllerView { policies, known, history, now, .. } = &mut self.view;
        let before = known.get(&view.name).map(|known| known.view.clone());
        let known = known.entry(Text::clone(&view.name)).or_default();
        known.observed.observe(before.as_ref(), &view, *now);
        known.observed.follow_policies(policies, &view, *now);
        history.observe_node(before.as_ref(), &view, *now, at(now.as_secs().cast_signed()));
        self.planner.node_changed(
            &view.name,
            before.is_some_and(|before| before.differs_only_by_heartbeat(&view)),
            *now,
        );
        known.view = view;
    }

    /// A new leader, which has listed `nodes` and knows nothing else.
    fn fail_over(&mut self, nodes: Vec<NodeSnapshot>) {
        (self.view.known, self.view.history, self.planner, self.dispatcher) = Default::default();
        let policies = std::mem::take(&mut self.view.policies);
        self.replace_policies(policies);
        for node in nodes {
            self.see(node);
        }
    }

    /// What the oracle would do now.
    fn plan(&self) -> Replan {
        let pending = |name| self.planner.nodes.get(name).map_or(&[][..], |work| &work.pending);
        let nodes: Vec<_> = self.known.keys().map(|name| (self.state(name).unwrap(), pending(name))).collect();
        replan(&self.input(), &nodes, self.drain.as_ref())
    }

    /// The writes that the planner sends now.
    fn send(&mut self) -> Vec<NodeEdit> {
        let input = self.view.input();
        self.planner.plan(&input);
        while self.planner.has_work() {
            self.planner.plan(&input);
        }
        let edits: Vec<_> =
            std::iter::from_fn(|| self.dispatcher.next_write(&mut self.planner, &input, &self.view)).collect();
        if let Some(drains) = self.planner.take_drains(&input) {
            self.drains = drains;
        }
        self.summaries.extend(self.planner.report(&input, None));
        self.writes += edits.len();
        edits
    }

    fn end(&mut self, edit: &NodeEdit, end: &WriteEnd) {
        self.dispatcher.write_ended(&mut self.planner, &self.view.input(), edit, end);
    }

    /// Makes the planner's writes until it has none left.
    fn write_all(&mut self) {
        for _ in 0..50 {
            for (order, progress) in self.drains.iter().filter_map(|order| Some((order, self.drain.clone()?))) {
                self.planner.drain_progressed(order, progress);
            }
            let edits = self.send();
            if edits.is_empty() {
                return;
            }
            for edit in edits {
                if (self.refuses)(&edit.after) {
                    self.end(&edit, &WriteEnd::Failed(&CallError::Answer { code: 422, message: "denied".into() }));
                } else {
                    self.end(&edit, &WriteEnd::Made);
                    self.see(edit.after);
                }
            }
        }
        panic!("it does not settle: {:#?}", self.send());
    }

    /// Makes all writes, and holds the result to the oracle. A policy that has to wait is given its time first.
    fn settle(&mut self) -> Replan {
        self.write_all();
        // A deleted policy may have to wait too, before its actions are released.
        let recorded = self.known.values().flat_map(|known| known.view.action_record().policies());
        let names: Vec<_> = recorded.map(str::to_owned).chain(self.policies.keys().cloned()).collect();
        while self.planner.nodes.values().any(|work| names.iter().any(|policy| work.is_waiting(policy, self.now))) {
            self.now += seconds(1);
            self.write_all();
        }
        let plan = self.plan();
        assert_eq!(plan.edits, [], "the planner has missed a write");
        let running = self.drains.iter().filter(|drain| drain.hold.is_none());
        let running: Vec<_> =
            running.map(|drain| (drain.policy.clone(), drain.action.clone(), drain.node.to_string())).collect();
        assert_eq!((&running, self.planner.disrupted() as usize), (&plan.drains, plan.disrupted));
        // A failed write is reported until the node's next turn, and the oracle remembers no failures.
        let has_failed = |policy: &str| self.planner.nodes.values().any(|work| work.retries.get(policy).is_some());
        for policy in self.policies.values().filter(|policy| !has_failed(&policy.name)) {
            let summary = ActionSummary { not_ready: None, ..self.summaries[&policy.name].clone() };
            assert_eq!(summary, plan.summary(policy, &self.nodes()));
        }
        plan
    }

    /// Only the planner's own deadlines make it look at a node again, so a missing one shows as a missed write.
    fn wait(&mut self, count: u32) -> Replan {
        self.settle();
        self.now += seconds(count);
        self.settle()
    }

    fn node(&self, index: usize) -> &NodeSnapshot {
        &self.known.values().nth(index).unwrap().view
    }

    fn nodes(&self) -> Vec<NodeSnapshot> {
        self.known.values().map(|known| known.view.clone()).collect()
    }

    fn edit(&mut self, index: usize, edit: impl FnOnce(&mut NodeSnapshot)) -> Replan {
        let mut node = self.node(index).clone();
        edit(&mut node);
        self.see(node);
        self.settle()
    }

    /// Sets `C` on the first node.
    fn set(&mut self, status: ConditionStatus) -> Replan {
        self.edit(0, |node| set_status(node, "C", status))
    }

    fn annotate(&mut self, key: &str, value: &str) -> Replan {
        self.edit(0, |node| node.annotations = vec![(key.into(), value.into())])
    }

    /// Sets `C` on several nodes at the same moment.
    fn set_all(&mut self, nodes: std::ops::Range<usize>, status: ConditionStatus) -> Replan {
        for index in nodes {
            let mut node = self.node(index).clone();
            set_status(&mut node, "C", status);
            self.see(node);
        }
        self.settle()
    }

    fn is_disrupted(&self) -> bool {
        is_disrupted(self.node(0))
    }

    fn disrupted(&self) -> Vec<usize> {
        (0..self.known.len()).filter(|index| is_disrupted(self.node(*index))).collect()
    }

    /// The first action of the policy `p`, as the status has it.
    fn status(&self) -> crate::api::ActionStatus {
        self.summaries["p"].actions[0].clone()
    }
}

fn is_disrupted(node: &NodeSnapshot) -> bool {
    node.cordoned_by == Some(Author::Nodepulse) || node.taints.iter().any(|taint| taint.value != "theirs")
}
