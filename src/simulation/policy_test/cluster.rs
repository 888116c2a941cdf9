//! Plays one test's steps on a cluster of its own, second by second, and stops at the first that fails.

use std::time::Duration;

use super::expect::{Mismatch, TestState};
use super::machine::TestMachine;
use super::scenario::{TestCase, TestStep, TestedPolicies};
use crate::action::Limits;
use crate::controller::leader::election::LeaseTiming;
use crate::policy::Policies;
use crate::simulation::cluster::{Link, MemoryController, Network, Server};

const TICK: Duration = Duration::from_secs(1);
/// The controller renews it once a tick.
const TIMING: LeaseTiming = LeaseTiming { lease: Duration::from_millis(7500) };
/// A bound on the rounds of writes within one second. What is left goes on in the next.
const ROUNDS: usize = 100;
/// How many of the latest Events a failure shows.
const EVENTS_SHOWN: usize = 8;

/// The first step of a test whose expectations do not hold.
pub struct FailedStep {
    /// Its place in the file, such as `tests[0].steps[2]`.
    pub path: String,
    /// The simulated time since the start.
    pub after: Duration,
    pub mismatches: Vec<Mismatch>,
    /// The latest Events of the nodes concerned, each with its time since the start.
    pub events: Vec<(Duration, String)>,
    /// What may explain it.
    pub notes: Vec<String>,
}

struct TestCluster<'a> {
    policies: &'a Policies,
    network: Network,
    controller: MemoryController,
    machines: Vec<TestMachine<'a>>,
    /// For each machine, how many of the server's Events came before its last expectation.
    events_seen: Vec<usize>,
}

pub fn run(policies: &TestedPolicies, setup: &[TestStep], test: &TestCase) -> Result<(), FailedStep> {
    let mut cluster = TestCluster::new(policies, test);
    setup.iter().chain(&test.steps).try_for_each(|step| {
        cluster.play(step);
        cluster.check(step)
    })
}

impl<'a> TestCluster<'a> {
    fn new(policies: &'a TestedPolicies, test: &'a TestCase) -> Self {
        let network = Network::new(Server::starting_at(test.start), 0);
        policies.objects.iter().for_each(|policy| network.server().put_policy(policy.clone()));
        let machines = test.nodes.iter().map(|node| TestMachine::new(node, &policies.compiled, &network)).collect();
        let limits = Limits { max_disrupted: test.max_disrupted, ..Limits::DEFAULT };
        let controller = MemoryController::new(network.clone(), Link::Instant, TIMING, limits);
        let events_seen = vec![0; test.nodes.len()];
        let mut cluster = Self { policies: &policies.compiled, network, controller, machines, events_seen };
        cluster.follow_watches();
        cluster
    }

    fn play(&mut self, step: &TestStep) {
        self.on_each(step, &|machine| machine.prepare(step));
        for command in &step.commands {
            self.on_each(step, &|machine| machine.apply(*command));
            self.settle();
        }
        if let Some(run) = &step.run {
            self.on_each(step, &|machine| machine.request(run));
        }
        if let Some(lines) = &step.log {
            self.on_each(step, &|machine| machine.log(lines));
        }
        self.settle();
        for _ in 0..step.wait.as_secs() {
            self.network.advance(TICK);
            self.settle();
        }
    }

    fn on_each(&mut self, step: &TestStep, change: &dyn Fn(&mut TestMachine<'a>)) {
        self.machines.iter_mut().filter(|machine| step.concerns(&machine.setup.name)).for_each(change);
        self.follow_watches();
    }

    fn follow_watches(&mut self) {
        self.machines.iter_mut().for_each(|machine| machine.agent.follow_watches());
        self.controller.follow_watches();
    }

    /// Lets both roles do all that they would do at this moment.
    fn settle(&mut self) {
        for _ in 0..ROUNDS {
            let before = self.network.server().last_event();
            self.machines.iter_mut().for_each(TestMachine::work);
            self.network.server().run_step_pods();
            // The controller waits for the agents, so that it counts together the nodes that fall sick together.
            if self.network.server().last_event() == before {
                self.controller.step();
            }
            if self.network.server().last_event() == before {
                return;
            }
        }
    }

    fn check(&mut self, step: &TestStep) -> Result<(), FailedStep> {
        if step.expect.is_null() {
            return Ok(());
        }
        let withheld = self.controller.state.gauges(&self.controller.moment()).withheld;
        let server = &*self.network.server();
        let evidence = TestState { policies: self.policies, server, withheld };
        let mut mismatches = evidence.of_cluster(&step.expect);
        let machines = self.machines.iter().zip(&mut self.events_seen);
        for (machine, seen) in machines.filter(|(machine, _)| step.concerns(&machine.setup.name)) {
            let new = server.raised.iter().skip(std::mem::replace(seen, server.raised.len()));
            let events: Vec<_> = new.filter(|raised| *raised.node == *machine.setup.name).collect();
            mismatches.extend(evidence.of_node(&step.expect, machine, &events));
        }
        if mismatches.is_empty() { Ok(()) } else { Err(self.explain(server, step, mismatches)) }
    }

    fn explain(&self, server: &Server, step: &TestStep, mismatches: Vec<Mismatch>) -> FailedStep {
        let is_concerned = |node: &str| mismatches.iter().any(|it| it.node.as_ref().is_none_or(|name| name == node));
        let latest = server.raised.iter().rev().filter(|raised| is_concerned(&raised.node)).take(EVENTS_SHOWN);
        let mut events: Vec<_> =
            latest.map(|it| (it.at, format!("{} {}: {}", it.node, it.event.reason, it.event.message))).collect();
        events.reverse();
        let mut notes = Vec::new();
        for node in server.stored.nodes.values().filter(|node| is_concerned(&node.name)) {
            let others = self.policies.values().filter(|policy| !policy.selects(node));
            notes.extend(others.map(|policy| format!("policy {} does not select node {}", policy.name, node.name)));
        }
        FailedStep { path: step.path.clone(), after: server.now, mismatches, events, notes }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::api::Phase;
    use crate::policy::compile;
    use crate::simulation::policy_test::read;

    /// `SIMULATION_NODES` asks for another number of nodes.
    #[test]
    fn a_rollout_loses_no_time_between_its_nodes() {
        let size: usize = std::env::var("SIMULATION_NODES").map_or(20, |text| text.parse().unwrap());
        let action = json!({"name": "reboot", "repair": {"steps": [{"drain": {}}, {"reboot": {}}]}});
        let budget = json!({"maxDisrupted": "10%", "minIntervalSeconds": 0});
        let spec = json!({"nodeSelector": {"matchLabels": {"kubernetes.io/os": "linux"}}, "actions": [action], "budget": budget});
        let policy = json!({"metadata": {"name": "p"}, "spec": spec});
        let policies = TestedPolicies::new(vec![(compile(&policy.clone().into()), policy)]);
        let nodes: Vec<_> = (0..size).map(|index| json!({"name": format!("n{index}")})).collect();
        let steps = json!([{"run": {"action": "reboot"}, "expect": {"exists": true}}]);
        let file = read(&json!({"tests": [{"name": "rollout", "nodes": nodes, "steps": steps}]}), &policies.compiled);
        let test = &file.unwrap().tests[0];

        let mut cluster = TestCluster::new(&policies, test);
        cluster.play(&test.steps[0]);
        // The drain, the reboot, and `verifySeconds`. The first node goes alone.
        let least = (5 + 60 + 120) * (1 + (size - 1).div_ceil(size / 10));
        let took = (1..least * 2).find(|_| {
            cluster.network.advance(TICK);
            cluster.settle();
            let server = cluster.network.server();
            server.stored.repairs.values().filter(|repair| repair.status.phase == Phase::Succeeded).count() == size
        });
        println!("{size} nodes took {took:?} seconds, and {least} are the least");
        assert!((least..=least * 101 / 100).contains(&took.unwrap()));
    }
}
