//! The Prometheus metrics of both roles.

use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

pub type Labels = Vec<(&'static str, String)>;

pub fn labels<const N: usize>(pairs: [(&'static str, &str); N]) -> Labels {
    pairs.into_iter().map(|(name, value)| (name, escape(value))).collect()
}

/// Escapes a label value, which `prometheus_client`'s encoder does not do.
fn escape(value: &str) -> String {
    value.replace('\\', "\\\\").replace('"', "\\\"").replace(char::is_control, " ")
}

pub static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::default);

#[derive(Default)]
pub struct Metrics {
    pub node_writes: Family<Labels, Counter>,
    pub watch_errors: Family<Labels, Counter>,
    pub events_dropped: Counter,

    pub probe_runs: Family<Labels, Counter>,
    pub probe_duration: Family<Labels, Gauge<f64, AtomicU64>>,
    pub condition_state: Family<Labels, Gauge>,
    pub silence_end: Family<Labels, Gauge>,
    pub log_matches: Family<Labels, Counter>,
    pub log_lines_lost: Family<Labels, Counter>,
    pub peer_pings: Family<Labels, Counter>,
    pub peer_pings_lost: Family<Labels, Counter>,
    pub peer_round_trips: Family<Labels, Counter>,
    pub peer_round_trip_seconds: Family<Labels, Counter<f64, AtomicU64>>,

    pub leader: Gauge,
    pub stale_nodes: Gauge,
    pub backlog: Gauge<f64, AtomicU64>,
    pub status_writes: Family<Labels, Counter>,
    pub policy_nodes: Family<Labels, Gauge>,
    pub policy_ready: Family<Labels, Gauge>,
    pub action_nodes: Family<Labels, Gauge>,
    pub applied_action: Family<Labels, Gauge>,
    pub active_repair: Family<Labels, Gauge>,
    pub disrupted_nodes: Gauge,
    pub withheld_nodes: Family<Labels, Gauge>,
    pub evictions: Family<Labels, Counter>,
    pub timed_out_drains: Gauge,
    pub active_repairs: Family<Labels, Gauge>,
    pub postponed_repairs: Family<Labels, Gauge>,
    pub failed_finally: Family<Labels, Gauge>,
    pub failed_finally_of_deleted: Counter,
    pub hold_overdue: Family<Labels, Gauge>,
    pub cordoned_dead_node: Family<Labels, Gauge>,
    pub policy_paused: Family<Labels, Gauge>,
    pub repair_attempts: Family<Labels, Counter>,
    pub repairs_ended: Family<Labels, Counter>,
}

#[derive(Clone, Copy, Debug)]
pub enum Role {
    Agent,
    Controller,
}

impl Metrics {
    /// A registry with the metrics that `role` serves.
    pub fn registry(&self, role: Role) -> Registry {
        let mut registry = Registry::with_prefix("nodepulse");
        let build = Family::<Labels, Gauge>::default();
        build.get_or_create(&labels([("version", env!("CARGO_PKG_VERSION"))])).set(1);
        registry.register("build_info", "The running version", build);
        registry.register("node_writes", "Patches of Nodes, by outcome", self.node_writes.clone());
        registry.register("watch_errors", "Failed lists and watches, by resource", self.watch_errors.clone());
        registry.register(
            "events_dropped",
            "Events that were rate-limited or not delivered",
            self.events_dropped.clone(),
        );
        match role {
            Role::Agent => self.register_agent(&mut registry),
            Role::Controller => self.register_controller(&mut registry),
        }
        registry
    }

    fn register_agent(&self, registry: &mut Registry) {
        registry.register("probe_runs", "Probe runs, by result", self.probe_runs.clone());
        registry.register("probe_duration_seconds", "How long a probe's last run took", self.probe_duration.clone());
        registry.register("condition_state", "1 for the state that a condition is in", self.condition_state.clone());
        registry.register("silence_end_timestamp_seconds", "When a condition's silence ends", self.silence_end.clone());
        registry.register("peer_pings", "Small pings sent to peers", self.peer_pings.clone());
        registry.register("peer_pings_lost", "Small pings that had no answer", self.peer_pings_lost.clone());
        registry.register("peer_round_trips", "Round trips to peers that were timed", self.peer_round_trips.clone());
        registry.register("peer_round_trip_seconds", "The sum of their times", self.peer_round_trip_seconds.clone());
        registry.register("log_matches", "Matches of a log probe", self.log_matches.clone());
        registry.register(
            "log_lines_lost",
            "Lines that were overwritten or damaged before they were read, by source",
            self.log_lines_lost.clone(),
        );
    }

    fn register_controller(&self, registry: &mut Registry) {
        registry.register("leader", "1 while this controller leads", self.leader.clone());
        registry.register("stale_nodes", "Nodes with a condition marked HeartbeatStale", self.stale_nodes.clone());
        registry.register(
            "backlog_seconds",
            "How long Node writes have been queueing, or the watch of Nodes lagging",
            self.backlog.clone(),
        );
        registry.register("action_nodes", "An action's nodes, by state", self.action_nodes.clone());
        registry.register(
            "disrupted_nodes",
            "Nodes that are tainted, cordoned, drained or being repaired",
            self.disrupted_nodes.clone(),
        );
        registry.register(
            "applied_action_info",
            "1 for a node on which an action is applied",
            self.applied_action.clone(),
        );
        registry.register("repair_info", "1 for a node whose repair runs or has failed", self.active_repair.clone());
        registry.register("evictions", "Requests to evict a Pod, by outcome", self.evictions.clone());
        registry.register(
            "withheld_nodes",
            "Nodes on which an action is held back, by reason",
            self.withheld_nodes.clone(),
        );
        registry.register(
            "timed_out_drains",
            "Actions' drains that have timed out and are still tried",
            self.timed_out_drains.clone(),
        );
        registry.register(
            "active_repairs",
            "Repairs that run, or have failed and wait for a person",
            self.active_repairs.clone(),
        );
        registry.register(
            "postponed_repairs",
            "How many of a node's planned repairs in a row could not go on",
            self.postponed_repairs.clone(),
        );
        registry.register(
            "failed_finally",
            "1 for a node on which a repair's finally step has failed, until that is acknowledged",
            self.failed_finally.clone(),
        );
        registry.register(
            "failed_finally_of_deleted_repairs",
            "Repairs that a person has deleted, and of which a finally step has then failed",
            self.failed_finally_of_deleted.clone(),
        );
        registry.register(
            "hold_overdue",
            "For each node on hold: 1 if it is past its time, and otherwise 0",
            self.hold_overdue.clone(),
        );
        registry.register(
            "repair_attempts",
            "Attempts that repairs have ordered, by kind of step",
            self.repair_attempts.clone(),
        );
        registry.register("repairs_ended", "Repairs that have ended, by phase", self.repairs_ended.clone());
        registry.register("status_writes", "Patches of policy status, by outcome", self.status_writes.clone());
        registry.register("policy_nodes", "A policy's nodes, by state", self.policy_nodes.clone());
        registry.register(
            "cordoned_dead_node",
            "1 for a node that is not Ready, and is not repaired because someone else has cordoned it",
            self.cordoned_dead_node.clone(),
        );
        registry.register("policy_paused", "1 while a policy's actions are paused", self.policy_paused.clone());
        registry.register("policy_ready", "1 while a policy is valid and evaluated", self.policy_ready.clone());
    }
}

/// Increments a counter that has a single label.
pub fn count(family: &Family<Labels, Counter>, label: &'static str, value: &str) {
    family.get_or_create(&labels([(label, value)])).inc();
}
