//! The machines, the controllers and the neighbours, step by step, and all of it as the checker reads it.

use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};

use super::checker::{CLUSTER_BUDGET, RepairChecker};
use super::machine::{Cure, Machine};
use super::neighbours::Neighbours;
use super::policies::PolicyEdits;
use crate::api::Repair;
use crate::simulation::cluster::{
    AuditEvent, Connection, Link, MemoryController, MemoryPod, Network, Server, ServerEvent, StoredObjects,
};
use crate::simulation::tests::parts::{controller, node_as_json};
use crate::snapshot::NodeSnapshot;
use crate::testing::at;
use crate::time::rfc3339;

pub const NODES: usize = 6;
pub const POLICIES: [&str; 2] = ["p", "q"];
const ZONES: usize = 3;
const STEP: Duration = Duration::from_millis(100);

pub struct World {
    pub rng: Rng,
    pub network: Network,
    pub machines: Vec<Machine>,
    pub controllers: Vec<MemoryController>,
    pub neighbours: Neighbours,
    pub policies: [PolicyEdits; 2],
    pub checker: RepairChecker,
    pub writes: usize,
}

fn repair_as_json(repair: &Repair, is_deleted: bool, by_nodepulse: bool) -> Value {
    let mut json = repair.to_json();
    json["metadata"]["uid"] = repair.uid.clone().into();
    json["metadata"]["creationTimestamp"] = rfc3339(repair.created).into();
    (json["deleted"], json["byNodepulse"]) = (is_deleted.into(), by_nodepulse.into());
    json["deleting"] = repair.is_deleting.into();
    json
}

fn whole_node_as_json(node: &NodeSnapshot, is_deleted: bool) -> Value {
    let mut json = node_as_json(node, is_deleted);
    (json["deleting"], json["created"]) = (node.is_deleting.into(), node.created.into());
    json["metadata"]["finalizers"] = json!(node.finalizers);
    json
}

fn is_disturbed(connection: &Connection) -> bool {
    let Connection { api, is_paused, nodes, policies, repairs } = connection;
    api.link.get() != Link::Healthy || *is_paused || nodes.lags || policies.lags || repairs.lags
}

impl World {
    pub fn new(seed: u64) -> Self {
        // Backoffs and the names of repairs come from the thread's own generator.
        fastrand::seed(seed);
        let network = Network::new(Server::starting_at(at(0)), seed);
        network.server().journal = Some(Vec::new());
        let mut world = Self {
            rng: Rng::with_seed(seed),
            machines: Vec::new(),
            controllers: (0..2).map(|_| controller(&network, CLUSTER_BUDGET)).collect(),
            network,
            neighbours: Neighbours::default(),
            policies: Default::default(),
            checker: RepairChecker::new(at(0).timestamp()),
            writes: 0,
        };
        (0..POLICIES.len()).for_each(|policy| world.apply_policy(policy));
        (0..NODES).for_each(|index| world.add_machine(format!("z{}", index % ZONES), None));
        world
    }

    /// Some provisioners give a new machine the name of one that has gone.
    pub fn add_machine(&mut self, zone: String, fault: Option<Cure>) {
        let is_free = |name: &String| self.machines.iter().all(|machine| machine.name != *name);
        let used_again = (0..NODES).map(|index| format!("n{index}")).find(is_free).filter(|_| self.rng.bool());
        let name = used_again.unwrap_or_else(|| format!("n{}", self.network.server().next_version()));
        let mut machine = Machine::new(name, zone, &self.network, &mut self.rng);
        machine.fault = fault;
        self.machines.push(machine);
    }

    pub fn apply_policy(&mut self, index: usize) {
        let object = self.policies[index].object(POLICIES[index], self.network.server().stored.revision + 1);
        self.network.server().put_policy(object.clone().into());
        self.tell(&object);
    }

    pub fn connections(&mut self) -> impl Iterator<Item = &mut Connection> {
        let agents = self.machines.iter_mut().map(|machine| &mut machine.agent.connection);
        self.controllers.iter_mut().map(|controller| &mut controller.connection).chain(agents)
    }

    pub fn step(&mut self) {
        self.network.advance(STEP);
        self.check();
        for index in 0..self.machines.len() {
            self.machines[index].step(&self.network, &mut self.rng);
            self.check();
            let machine = &mut self.machines[index];
            let deleted_for = self.neighbours.remediate(machine, &mut self.network.server(), &mut self.rng);
            if self.neighbours.provision(machine, &mut self.network.server(), &mut self.rng) {
                let (zone, fault) = (machine.zone.clone(), machine.fault.filter(|cure| *cure == Cure::Nothing));
                self.add_machine(zone, fault);
            }
            deleted_for.inspect(|repair| self.tell(&json!({"kind": "DeletedByRemediator", "repairUID": repair})));
        }
        self.drop_ended_machines();
        self.network.server().run_step_pods();
        Neighbours::collect_garbage(&mut self.network.server());
        self.controllers.iter_mut().for_each(MemoryController::step);
        self.tell_what_only_the_test_knows();
        self.network.server().raised.clear();
    }

    fn drop_ended_machines(&mut self) {
        let server = self.network.server();
        self.machines.retain(|machine| server.node(&machine.name).is_ok_and(|node| node.uid == machine.node_uid));
    }

    fn tell_what_only_the_test_knows(&mut self) {
        self.check();
        let is_led = self.controllers.iter().any(|controller| controller.state.may_act(&controller.moment()));
        let is_behind = !is_led || self.controllers.iter().any(|controller| is_disturbed(&controller.connection));
        self.checker.past.set("controllers disturbed", "", is_behind);
        let lags = |it: &MemoryController| {
            it.state.leads_until().is_some() && (it.connection.is_paused || it.connection.nodes.lags)
        };
        self.checker.past.set("leader lags", "", self.controllers.iter().any(lags));
        for Machine { name, agent, fault, .. } in &self.machines {
            self.checker.past.set("is well", name, fault.is_none());
            self.checker.past.set("is sick", name, fault.is_some() || agent.probes.is_set("d"));
            self.checker.past.set("agent disturbed", name, !agent.is_running() || is_disturbed(&agent.connection));
            let is_handed_over =
                self.network.server().remediations(name).any(|it| it.metadata.deletion_timestamp.is_none());
            self.checker.past.set("handed over", name, is_handed_over);
            self.checker.past.set("has a bus", name, agent.host.state().has_bus);
        }
        self.checker.check_waits().unwrap_or_else(|broken| panic!("after {:?}, {broken}", self.network.now()));
    }

    /// Gives the checker something that the server has not seen, after all that it has.
    pub fn tell(&mut self, event: &Value) {
        self.check();
        self.hand_in(event);
    }

    fn hand_in(&mut self, event: &Value) {
        let now = self.network.now();
        self.checker.take(now.as_secs_f64(), event).unwrap_or_else(|broken| panic!("after {now:?}, {broken}"));
    }

    /// Hands the server's journal to the checker.
    pub fn check(&mut self) {
        self.checker.past.now = self.network.now().as_secs_f64();
        let journal = self.network.server().journal.replace(Vec::new()).unwrap();
        for event in journal {
            self.writes += usize::from(matches!(event, AuditEvent::Stored { by_nodepulse: true, .. }));
            let event = self.as_json(&event);
            event.inspect(|event| self.hand_in(event));
        }
    }

    fn as_json(&self, event: &AuditEvent) -> Option<Value> {
        let server = self.network.server();
        let pod_as_json = |MemoryPod { node, pod, .. }: &MemoryPod| {
            json!({
                "kind": "Eviction", "node": node, "uid": pod.uid, "name": pod.name, "controller": pod.controller,
                "finished": pod.finished, "terminating": pod.grace_ends.is_some(),
            })
        };
        Some(match event {
            AuditEvent::Stored { object: ServerEvent::Node(node), is_deleted, .. } => {
                whole_node_as_json(node, *is_deleted)
            }
            AuditEvent::Stored { object: ServerEvent::Repair(repair), is_deleted, by_nodepulse } => {
                repair_as_json(repair, *is_deleted, *by_nodepulse)
            }
            AuditEvent::Stored { object: ServerEvent::Policy(_), .. } => return None,
            AuditEvent::Eviction(uid) => pod_as_json(server.pods.all.iter().find(|found| found.pod.uid == *uid)?),
            AuditEvent::Step { node, repair_uid, attempt, read_since } => json!({
                "kind": "Step", "node": node, "repairUID": repair_uid, "attempt": attempt,
                "readSince": read_since.as_secs_f64(), "pods": server.pods.on(node).map(pod_as_json).collect::<Value>(),
                "detaching": server.pods.detaching.iter().any(|(on, _, until)| on == node && server.now < *until),
            }),
        })
    }

    /// The API server is stopped for longer than a Lease lasts. Afterwards people apply the policies again, and the Nodes
    /// that have no machine are deleted.
    pub fn restore(&mut self, snapshot: &StoredObjects) {
        for _ in 0..110 {
            self.connections().for_each(Connection::cut);
            self.step();
        }
        self.tell(&json!({"kind": "Restore"}));
        let objects = snapshot.nodes.values().map(|node| whole_node_as_json(node, false));
        for object in objects.chain(snapshot.repairs.values().map(|repair| repair_as_json(repair, false, false))) {
            self.hand_in(&object);
        }
        self.tell(&json!({"kind": "Restored"}));
        self.network.server().restore(snapshot.clone());
        (0..POLICIES.len()).for_each(|policy| self.apply_policy(policy));
        for node in snapshot.nodes.values().filter(|node| self.machines.iter().all(|it| it.node_uid != node.uid)) {
            self.network.server().remove_node(&node.name);
        }
        self.drop_ended_machines();
        self.connections().for_each(|connection| connection.set_link(Link::Healthy));
    }
}
