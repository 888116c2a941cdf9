//! One machine: its faults, its power and its agent, and what the kubelet and the scheduler do for it.

use std::time::Duration;

use fastrand::Rng;

use super::policies::SCRIPTS;
use crate::api::ConditionStatus;
use crate::cluster::PolicyCache;
use crate::simulation::cluster::{MemoryAgent, MemoryPod, Network, Server};
use crate::simulation::tests::parts::{FlagProbes, agent};
use crate::snapshot::{Author, Condition, NodeSnapshot};
use crate::testing::condition;
use crate::time::seconds;

pub const KARPENTER: &str = "karpenter.sh/termination";
/// k3s removes it at once, and ends no machine.
pub const K3S: &str = "wrangler.cattle.io/node";

/// The mildest thing that ends a fault.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Cure {
    /// It ends by itself at this time.
    Time(Duration),
    /// A restart of the unit, or the command.
    Restart,
    Reboot,
    Replacement,
    /// Its replacements are sick too.
    Nothing,
}

#[derive(Clone, Copy, PartialEq)]
enum Power {
    On,
    /// Each of the others lasts until this time.
    ShuttingDown(Duration),
    Off(Duration),
    /// It has a new boot ID, and is not Ready yet.
    Starting(Duration),
}

pub struct Machine {
    pub name: String,
    pub node_uid: String,
    pub zone: String,
    pub boot_id: String,
    pub agent: MemoryAgent<FlagProbes>,
    pub fault: Option<Cure>,
    power: Power,
    /// Whether it stays off after its next shutdown.
    pub is_doomed: bool,
    /// Whether its kubelet keeps crashing until the next boot, so that Ready is now False and now Unknown.
    pub kubelet_crashes: bool,
    /// When the Pod that drains wait for ends.
    pub job_ends: Duration,
    /// Since when it has been unreachable, and whether the provisioner has started another for its Pods.
    pub unreachable_since: Option<Duration>,
    pub has_successor: bool,
    reported_at: Duration,
}

impl Machine {
    pub fn new(name: String, zone: String, network: &Network, rng: &mut Rng) -> Self {
        let (mut agent, boot_id, node_uid) = (agent(&name, network), rng.u64(..).to_string(), rng.u64(..).to_string());
        // As under AppArmor.
        agent.host.state().has_bus = rng.u8(..6) > 0;
        agent.start(&boot_id, PolicyCache::default());
        let mut labels = vec![("pool".into(), "a".into()), ("zone".into(), zone.as_str().into())];
        labels.splice(..0, (rng.u8(..3) == 0).then(|| ("node-role.kubernetes.io/control-plane".into(), "".into())));
        let server = &mut *network.server();
        server.put(NodeSnapshot {
            name: name.as_str().into(),
            uid: node_uid.clone(),
            created: server.wall_clock().timestamp(),
            finalizers: vec![if rng.u8(..5) == 0 { K3S } else { KARPENTER }.into()],
            labels,
            boot_id: Some(boot_id.clone()),
            conditions: vec![condition("Ready", Author::Other)],
            ..NodeSnapshot::default()
        });
        Self {
            name,
            node_uid,
            zone,
            boot_id,
            agent,
            fault: None,
            power: Power::On,
            is_doomed: false,
            kubelet_crashes: false,
            job_ends: Duration::ZERO,
            unreachable_since: None,
            has_successor: false,
            reported_at: server.now,
        }
    }

    pub fn is_on(&self) -> bool {
        self.power == Power::On
    }

    /// Kills the agent's process, and starts another if the machine runs.
    pub fn restart_agent(&mut self) {
        if !matches!(self.power, Power::Off(_)) {
            self.agent.start(&self.boot_id, PolicyCache::default());
        }
    }

    pub fn shut_down(&mut self, rng: &mut Rng, now: Duration) {
        if matches!(self.power, Power::On | Power::Starting(_)) {
            self.power = Power::ShuttingDown(now + seconds(rng.u32(..4)));
        }
    }

    pub fn step(&mut self, network: &Network, rng: &mut Rng) {
        let now = network.now();
        self.agent.probes.set("c", self.fault.is_some());
        self.agent.step();
        for step in std::mem::take(&mut self.agent.host.clone().state().completed) {
            if step.reboot.is_some() {
                self.shut_down(rng, now);
            } else if step.name().is_none_or(|name| !SCRIPTS.contains(&name)) {
                self.apply(Cure::Restart);
            }
        }
        self.apply(Cure::Time(now));
        self.follow_power(rng, now);
        let server = &mut *network.server();
        self.report(server);
        self.run_pods(server, rng);
    }

    fn apply(&mut self, cure: Cure) {
        self.fault.take_if(|needed| *needed <= cure);
    }

    fn follow_power(&mut self, rng: &mut Rng, now: Duration) {
        match self.power {
            Power::ShuttingDown(until) if until <= now => {
                self.agent.stop();
                self.power = Power::Off(now + seconds(rng.u32(1..7)));
            }
            Power::Off(until) if until <= now && !self.is_doomed => {
                self.apply(Cure::Reboot);
                // Now and then a reboot does not install the update.
                self.agent.probes.set("n", self.agent.probes.is_set("n") && rng.u8(..8) == 0);
                (self.boot_id, self.kubelet_crashes) = (rng.u64(..).to_string(), false);
                self.power = Power::Starting(now + seconds(rng.u32(1..7)));
                self.restart_agent();
            }
            Power::Starting(until) if until <= now => self.power = Power::On,
            _ => {}
        }
    }

    fn ready(&self, now: Duration) -> ConditionStatus {
        match self.power {
            Power::Off(_) => ConditionStatus::Unknown,
            _ if self.kubelet_crashes && now.as_secs() % 16 < 6 => ConditionStatus::Unknown,
            _ if self.kubelet_crashes => ConditionStatus::False,
            Power::Starting(_) => ConditionStatus::False,
            Power::On | Power::ShuttingDown(_) => ConditionStatus::True,
        }
    }

    /// Brings the Node's boot ID and its Ready condition in line with the machine.
    fn report(&mut self, server: &mut Server) {
        let (now, status) = (server.wall_clock(), self.ready(server.now));
        let is_unreachable = status == ConditionStatus::Unknown;
        self.unreachable_since = is_unreachable.then(|| self.unreachable_since.unwrap_or(server.now));
        let Ok(stored) = server.node(&self.name) else { return };
        let was = stored.condition("Ready").unwrap();
        let is_due = status == ConditionStatus::False && server.now >= self.reported_at + seconds(5);
        if was.status != status || stored.boot_id.as_ref() != Some(&self.boot_id) || is_due {
            let transition = if was.status == status { was.transition } else { Some(now) };
            let ready = Condition { status, transition, heartbeat: Some(now), ..was.clone() };
            server.edit_node(&self.name, |node| {
                node.set_condition(ready);
                node.boot_id = Some(self.boot_id.clone());
            });
            self.reported_at = server.now;
        }
    }

    fn run_pods(&mut self, server: &mut Server, rng: &mut Rng) {
        let Ok(node) = server.node(&self.name) else { return };
        let takes_pods = node.is_ready() && node.cordoned_by.is_none() && node.taints.is_empty() && !node.is_deleting;
        if node.is_ready() {
            server.stop_pods(&self.name);
        }
        if server.now >= self.job_ends {
            server.pods.all.retain(|found| *found.node != *self.name || found.pod.labels.is_empty());
        }
        if takes_pods && !server.pods.on(&self.name).any(|found| found.pod.name == "web" && found.is_running()) {
            server.pods.remove_all(&self.name);
            let names = ["web", "db", "pinned", "finished", "daemon"].into_iter();
            for name in names.filter(|name| *name == "web" || rng.bool()) {
                self.start_pod(name, server);
            }
        }
    }

    pub fn start_pod(&self, name: &str, server: &mut Server) {
        let mut new = MemoryPod::new(&self.name, name, &format!("{}/{name}", self.name), server.next_version());
        new.grace_seconds = 2;
        match name {
            "db" => new.pod.attachable_volumes = 1,
            "pinned" => {
                new.pod.annotations = [("cluster-autoscaler.kubernetes.io/safe-to-evict".into(), "false".into())].into()
            }
            // A finalizer keeps it.
            "finished" => {
                (new.pod.finished, new.pod.grace_ends, new.is_stuck) = (true, Some(server.wall_clock()), true)
            }
            "daemon" => (new.pod.controller, new.pod.attachable_volumes) = (Some("DaemonSet".into()), 1),
            "job" => new.pod.labels = [("job".into(), "long".into())].into(),
            _ => {}
        }
        server.pods.all.push(new);
    }
}
