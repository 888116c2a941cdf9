//! Random fleets, faults, edits and failovers. The server's Nodes are kept apart from what the controller has seen of
//! them, and writes land late or never.

use proptest::prelude::*;

use super::*;
use crate::action::node::effect;
use crate::api::ConditionStatus::{False, True, Unknown};
use crate::testing::seeded;

const INTERVAL: u32 = 30;
const ZONES: [Option<&str>; 3] = [Some("a"), Some("b"), None];

/// Each policy has a taint of its own name, so the server's Nodes alone show who disrupted what.
#[derive(Clone, Debug)]
#[expect(clippy::struct_excessive_bools, reason = "independent choices")]
struct Spec {
    evicts: bool,
    cordons: bool,
    drains: bool,
    manual: bool,
    hold: u32,
    observes: bool,
    paused: bool,
}

/// What both policies ask of the condition `C`, besides that it is True.
#[derive(Clone, Copy, Debug, PartialEq)]
enum TriggerKind {
    Nothing,
    Reason,
    Transitions,
}

/// What both policies have in common.
#[derive(Clone, Copy, Debug)]
struct Shared {
    asks: TriggerKind,
    /// `None` for a budget without a `topologyKey`.
    per_zone: Option<usize>,
    counts_unavailable: bool,
}

fn shared() -> impl Strategy<Value = Shared> {
    let asks = prop::sample::select(vec![
        TriggerKind::Nothing,
        TriggerKind::Nothing,
        TriggerKind::Reason,
        TriggerKind::Transitions,
    ]);
    (asks, prop::option::weighted(0.4, 1..3_usize), prop::bool::weighted(0.3))
        .prop_map(|(asks, per_zone, counts_unavailable)| Shared { asks, per_zone, counts_unavailable })
}

#[derive(Clone, Debug)]
enum Step {
    Reason(usize, &'static str),
    Condition(usize, &'static str, ConditionStatus),
    Foreign(usize, u8),
    LiftByHand(usize),
    Policy(&'static str, Option<Spec>),
    Wait(u32),
    /// The controller plans and sends its edits, of which the server refuses some.
    Plan(u8),
    /// A write in flight reaches the server.
    Land(usize),
    /// The watch brings a node's latest version.
    Deliver(usize),
    FailOver,
    Exempt(usize, bool),
    /// Everything arrives, and the planner is held to the oracle.
    CalmDown,
}

fn spec() -> impl Strategy<Value = Spec> {
    let rarely = || prop::bool::weighted(0.1);
    (any::<(bool, bool, bool, bool)>(), prop_oneof![Just(0), Just(20)], rarely(), rarely()).prop_map(
        |((evicts, cordons, drains, manual), hold, observes, paused)| Spec {
            evicts,
            cordons,
            drains,
            manual,
            hold,
            observes,
            paused,
        },
    )
}

fn step() -> impl Strategy<Value = Step> {
    let status = prop::sample::select(vec![True, True, True, False, Unknown]);
    prop_oneof![
        8 => (any::<usize>(), prop::sample::select(vec!["C", "C", "C", "Ready"]), status).prop_map(|(node, type_, status)| Step::Condition(node, type_, status)),
        2 => (any::<usize>(), prop::sample::select(vec!["R", "Other"])).prop_map(|(node, reason)| Step::Reason(node, reason)),
        2 => any::<(usize, u8)>().prop_map(|(node, what)| Step::Foreign(node, what)),
        1 => any::<usize>().prop_map(Step::LiftByHand),
        1 => (prop::sample::select(vec!["p", "q"]), prop::option::of(spec())).prop_map(|(name, spec)| Step::Policy(name, spec)),
        3 => (1..70_u32).prop_map(Step::Wait),
        8 => any::<u8>().prop_map(Step::Plan),
        8 => any::<usize>().prop_map(Step::Land),
        12 => any::<usize>().prop_map(Step::Deliver),
        1 => Just(Step::FailOver),
        1 => any::<(usize, bool)>().prop_map(|(node, exempt)| Step::Exempt(node, exempt)),
        1 => Just(Step::CalmDown),
    ]
}

struct Cluster {
    sim: TestController,
    server: Vec<NodeSnapshot>,
    /// The Nodes as they would be with no nodepulse.
    without_us: Vec<NodeSnapshot>,
    in_flight: Vec<NodeEdit>,
    /// The writes that have reached the server, whose answer is lost.
    unanswered: Vec<NodeEdit>,
    budget: usize,
    halt_above: usize,
    shared: Shared,
    last_eviction: BTreeMap<String, Duration>,
}

impl Cluster {
    fn policy(&self, name: &str, spec: &Spec) -> Policy {
        let asked = match self.shared.asks {
            TriggerKind::Nothing => json!({"forSeconds": spec.hold}),
            TriggerKind::Reason => json!({"forSeconds": spec.hold, "reasons": ["R"]}),
            TriggerKind::Transitions => json!({"minTransitions": 2, "withinSeconds": 200}),
        };
        let action = action(json!({
            "when": {"anyOf": [merged(json!({"type": "C", "status": "True"}), asked)]},
            "taint": {"key": name, "effect": if spec.evicts { "NoExecute" } else { "NoSchedule" }},
            "cordon": spec.cordons, "labels": {"l": "ours"}, "extendedResources": {"x.io/r": 1},
            "releaseAfterSeconds": spec.hold, "drain": spec.drains.then(|| json!({})), "release": spec.manual.then_some("Manual"),
        }));
        let budget = json!({"maxDisrupted": self.budget, "haltAbove": self.halt_above, "minIntervalSeconds": INTERVAL});
        let by_zone = self
            .shared
            .per_zone
            .map_or(json!({}), |limit| json!({"topologyKey": "zone", "maxDisruptedPerDomain": limit}));
        let budget = merged(merged(budget, by_zone), json!({"countUnavailable": self.shared.counts_unavailable}));
        let fields = json!({"budget": budget, "mode": if spec.observes { "Observe" } else { "Enforce" }});
        Policy { paused: spec.paused, ..acting(name, &[action], fields) }
    }

    fn store(&mut self, index: usize, edit: impl Fn(&mut NodeSnapshot)) {
        let node = &mut self.server[index];
        edit(node);
        node.resource_version.push('+');
    }

    fn by_another(&mut self, index: usize, edit: impl Fn(&mut NodeSnapshot)) {
        let index = index % self.server.len();
        edit(&mut self.without_us[index]);
        self.store(index, edit);
    }

    fn take(&mut self, step: &Step) {
        let count = self.server.len();
        match *step {
            Step::Condition(index, type_, status) => self.by_another(index, |node| set_status(node, type_, status)),
            Step::Reason(index, reason) => self.by_another(index, |node| node.conditions[1].reason = reason.into()),
            Step::Foreign(index, what) => self.by_another(index, |node| match what % 3 {
                0 => node.cordoned_by = Some(Author::Other),
                1 => node.taints.push(foreign_taint(&format!("f{what}"))),
                _ => effect::add(
                    &crate::snapshot::Effect::Label { key: "l".into(), value: "theirs".into() },
                    node,
                    at(0),
                ),
            }),
            Step::LiftByHand(index) => {
                self.by_another(index, |node| (node.taints, node.cordoned_by) = (Vec::new(), None))
            }
            Step::Policy(name, ref spec) => {
                let mut policies = self.sim.policies.clone();
                policies.remove(name);
                policies.extend(spec.as_ref().map(|spec| (name.to_owned(), Arc::new(self.policy(name, spec)))));
                self.sim.replace_policies(policies);
            }
            Step::Wait(time) => {
                // A write has a time limit: it has landed by then, or never will.
                self.time_out();
                self.sim.now += seconds(time);
            }
            Step::Exempt(index, exempt) => self.by_another(index, |node| {
                node.annotations = Vec::from_iter(exempt.then(|| (EXEMPT.into(), "true".into())))
            }),
            Step::CalmDown => self.calm_down(),
            Step::Plan(mask) => self.send(mask),
            Step::Land(index) if !self.in_flight.is_empty() => {
                let edit = self.in_flight.remove(index % self.in_flight.len());
                self.land(&edit.after);
                self.unanswered.push(edit);
            }

            Step::Deliver(index) if *self.sim.node(index % count) != self.server[index % count] => {
                self.sim.see(self.server[index % count].clone());
            }
            Step::Land(_) | Step::Deliver(_) => {}
            Step::FailOver => {
                (self.in_flight, self.unanswered) = Default::default();
                self.sim.fail_over(self.server.clone());
                // A new leader knows only of the evictions that it still finds on a node.
                self.last_eviction.clear();
            }
        }
    }

    fn send(&mut self, mask: u8) {
        // One version of a Node does not tell whether it flaps, so that is left to the oracle.
        let asks = self.shared.asks;
        let is_sick = |node: &NodeSnapshot| {
            let Condition { status, reason, .. } = &node.conditions[1];
            *status == True && (asks == TriggerKind::Nothing || (asks == TriggerKind::Reason && **reason == *"R"))
        };
        let may_be_sick = |node: &NodeSnapshot| {
            is_sick(node) || (asks == TriggerKind::Transitions && node.conditions[1].status != Unknown)
        };
        let affected = self.sim.nodes().iter().filter(|node| !node.is_ready() || is_sick(node)).count();
        let edits = self.sim.send();
        for drain in self.sim.drains.iter().filter(|drain| drain.hold.is_none()) {
            assert!(affected <= self.halt_above, "a drain under a halt");
            assert!(may_be_sick(&self.sim.known[&drain.node].view), "a drain of a node that may be healthy");
        }
        for (index, edit) in edits.into_iter().enumerate() {
            let NodeEdit { before, after, .. } = &edit;
            let added: Vec<_> = after.taints.iter().filter(|taint| !before.taints.contains(taint)).collect();
            let starts_evicting = added.iter().any(|taint| taint.effect == "NoExecute");
            assert!(!starts_evicting || affected <= self.halt_above, "an eviction under a halt");
            let cordons = before.cordoned_by.is_none() && after.cordoned_by.is_some();
            assert!((added.is_empty() && !cordons) || may_be_sick(after), "a healthy node");
            assert!((added.is_empty() && !cordons) || before.annotation(EXEMPT).is_none(), "an exempt node");
            if index == 0 || mask >> (index % 8) & 1 == 1 {
                self.in_flight.push(edit);
            } else {
                self.sim.end(&edit, &WriteEnd::Failed(&CallError::Answer { code: 403, message: String::new() }));
            }
        }
    }

    /// Every write in flight times out, and every Node's latest version arrives. The planner's writes then succeed.
    fn calm_down(&mut self) {
        self.time_out();
        for index in 0..self.server.len() {
            self.store(index, |_| ());
            self.sim.see(self.server[index].clone());
        }
        self.sim.settle();
        self.server = self.sim.nodes();
        self.last_eviction.clear();
    }

    fn time_out(&mut self) {
        for edit in std::mem::take(&mut self.unanswered).into_iter().chain(self.in_flight.drain(..)) {
            self.sim.end(&edit, &WriteEnd::Failed(&CallError::TimedOut));
        }
    }

    fn land(&mut self, edit: &NodeSnapshot) {
        let index = self.server.iter().position(|node| node.name == edit.name).unwrap();
        if self.server[index].resource_version != edit.resource_version {
            return;
        }
        for taint in
            edit.taints.iter().filter(|taint| taint.effect == "NoExecute" && !self.server[index].taints.contains(taint))
        {
            let last = self.last_eviction.insert(taint.key.clone(), self.sim.now);
            assert!(last.is_none_or(|last| self.sim.now >= last + seconds(INTERVAL)), "two evictions in one interval");
        }
        self.store(index, |node| node.clone_from(edit));
    }

    fn check(&self, cluster_budget: usize) {
        for name in ["p", "q"] {
            let tainted = self.server.iter().filter(|node| node.taints.iter().any(|taint| taint.key == name));
            assert!(tainted.clone().count() <= self.budget, "the budget of {name}");
            for zone in ZONES {
                let in_zone = tainted.clone().filter(|node| node.label("zone") == zone).count();
                assert!(self.shared.per_zone.is_none_or(|limit| in_zone <= limit), "the limit of {name} in {zone:?}");
            }
        }
        assert!(self.server.iter().filter(|node| is_disrupted(node)).count() <= cluster_budget, "the cluster's budget");
        assert!(self.server[..2].iter().filter(|node| is_disrupted(node)).count() <= 1, "two control-plane nodes");
        for (node, theirs) in self.server.iter().zip(&self.without_us) {
            assert!(theirs.taints.iter().all(|taint| node.taints.contains(taint)), "a foreign taint");
            assert!(theirs.labels.iter().all(|label| node.labels.contains(label)), "a foreign label");
            assert!(theirs.cordoned_by.is_none() || node.cordoned_by == theirs.cordoned_by, "a foreign cordon");
        }
    }
}

proptest! {
    #![proptest_config(seeded())]
    #[test]
    fn no_budget_is_exceeded_nothing_foreign_changes_and_health_undoes_all(
        (nodes, budget, cluster_budget, halt_above) in (3..9_usize, 0..4_usize, 1..5_u32, 2..9_usize),
        specs in [spec(), spec()],
        shared in shared(),
        steps in prop::collection::vec(step(), 100..250),
    ) {
        let mut server: Vec<_> = (0..nodes).map(healthy_node).collect();
        for node in &mut server[..2] {
            node.labels.insert(0, ("node-role.kubernetes.io/master".into(), "".into()));
        }
        for (node, zone) in server.iter_mut().zip(ZONES.iter().cycle()) {
            node.labels.extend(zone.map(|zone| ("zone".into(), zone.into())));
        }
        let mut sim = TestController::single(taint("NoSchedule"));
        sim.max_disrupted = Amount::Nodes(cluster_budget);
        let (without_us, in_flight, last_eviction) = (server.clone(), Vec::new(), BTreeMap::new());
        let mut cluster = Cluster { sim, server, without_us, in_flight, unanswered: Vec::new(), budget, halt_above, shared, last_eviction };
        let [p, q] = specs.map(Some);
        for step in [Step::Policy("p", p), Step::Policy("q", q), Step::FailOver].iter().chain(&steps) {
            cluster.take(step);
            cluster.check(cluster_budget as usize);
        }

        let calm = Spec { evicts: false, cordons: true, drains: false, manual: false, hold: 20, observes: false, paused: false };
        let mending = (0..nodes).flat_map(|index| [Step::Condition(index, "C", False), Step::Deliver(index)]);
        for step in mending.chain([Step::Policy("p", Some(calm)), Step::Policy("q", None)]) {
            cluster.take(&step);
        }
        cluster.calm_down();
        cluster.sim.wait(GRACE + 200);
        for (node, expected) in cluster.sim.nodes().into_iter().zip(cluster.without_us) {
            prop_assert_eq!(NodeSnapshot { resource_version: String::new(), ..node }, expected);
        }
    }
}
