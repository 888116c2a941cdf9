//! What passes between the controller's state machine and its loop.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::action::DrainOrder;
use crate::repair::controller::RepairCall;
use crate::snapshot::NodeEdit;
use crate::telemetry::events::NodeEvent;
use crate::text::Text;
use crate::time::Timestamp;

/// The time, and the state of the watches, when an event is handed in.
#[derive(Clone, Copy)]
pub struct Moment {
    /// The time since the process started.
    pub monotonic: Duration,
    pub wall_clock: Timestamp,
    /// Whether the watch has delivered a complete list, and has been watching since.
    pub nodes_are_current: bool,
    pub policies_are_current: bool,
    pub repairs_are_current: bool,
    /// How long ago the watch of Nodes failed, if it has not relisted since.
    pub nodes_failed_for: Option<Duration>,
}

pub enum ControllerCommand {
    /// Its result goes to `write_finished`.
    Write(Box<NodeEdit>),
    /// These are all unfinished drains now. Their progress goes to `drain_progressed`.
    Drain(Vec<DrainOrder>),
    /// Its result goes to `repair_written` or `task_finished`.
    Repair(RepairCall),
    /// Start to watch repairs, unless that has begun. A cluster that uses none needs no right to them, and no CRD.
    WatchRepairs,
    /// Minor Events are the first to be dropped when there are too many.
    Publish {
        node: Text,
        events: Vec<NodeEvent>,
        is_minor: bool,
    },
    /// Read the policies past the watch. The result goes to `policies_listed`.
    ListPolicies,
    /// Restart all watches with a new list.
    Relist,
    /// The watch may have gone silent: relist unless it delivers soon.
    CheckNodeWatch,
    CheckPolicyWatch,
    /// The watches may not have brought the old leader's last writes yet. List Nodes and policies again, and have the
    /// watch of repairs catch up with a write to the repair `marker`, or list those too.
    StartedLeading {
        marker: Option<String>,
    },
    /// Drop all writes in flight.
    StoppedLeading,
}

pub struct Gauges {
    pub stale_nodes: u32,
    pub disrupted_nodes: u32,
    pub timed_out_drains: usize,
    /// By policy, action and reason: the nodes on which an action is withheld.
    pub withheld: BTreeMap<(String, String, String), u32>,
    /// By policy, action and phase: the repairs that run, or wait for an acknowledgement.
    pub active_repairs: BTreeMap<(String, String, &'static str), u32>,
    /// The policy, the action and the node of each of those, and its phase.
    pub repaired_nodes: Vec<([String; 3], &'static str)>,
    /// The policy, the action and the node of each planned repair that waits to be tried again, and how often it was.
    pub postponed_repairs: Vec<([String; 3], u32)>,
    /// The same for each repair with a `finally` step that has failed, until that is acknowledged or made good.
    pub failed_finally: Vec<[String; 3]>,
    /// The same for each node that is not Ready, and is not repaired because someone else has cordoned it.
    pub cordoned_dead_nodes: Vec<[String; 3]>,
    /// Each policy, and whether it is paused.
    pub paused: Vec<(String, bool)>,
    /// The nodes on hold, each with whether it is past its time.
    pub holds: Vec<(Text, bool)>,
    /// How far the controller is behind.
    pub backlog: Duration,
}
