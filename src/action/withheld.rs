//! Why an action that is triggered does not go ahead on a node. Code goes by the variant; the text is for people.

use std::fmt;

use crate::snapshot::RECORD_IS_NEWER;
use crate::text::{Text, count};

pub const DRAIN_ON_HOLD: &str = "DrainOnHold";

/// One action on one node that does not go ahead yet.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct HeldAction {
    pub policy: String,
    pub action: String,
    pub node: Text,
    pub state: HeldState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum HeldState {
    /// Its `forSeconds` have not passed, or its write has not landed yet.
    Waiting,
    Withheld(WithheldReason),
    DrainHeld(DrainHold),
}

/// A budget check that stands in the way. None of the numbers changes with time alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum BudgetCheck {
    HaltAbove { affected: u32, matched: u32 },
    FailedRepair,
    FirstPlannedRepair,
    MaxDisrupted { limit: u32, counts_unavailable: bool },
    MaxDisruptedPerDomain { limit: u32, counts_unavailable: bool },
    ClusterMaxDisrupted { limit: u32 },
    ControlPlane,
    ControlPlaneNotReady,
    DeletionLimit,
    MinInterval { seconds: u32 },
}

/// Why an action that is due has not started.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum WithheldReason {
    BudgetCheck(BudgetCheck),
    Exempt,
    /// A person has taken the node with `nodepulse hold`.
    OnHold,
    Silenced,
    Paused,
    OutsideWindow,
    /// A person stopped the action's last repair, and the trigger has not cleared since.
    RepairCancelled,
    /// The action's last repair failed and gave the node back, and the trigger has not cleared since.
    RepairFailed,
    /// The last planned repair could not go on, and the next waits for its turn.
    Backoff,
    /// The node has had as many planned repairs as `repair.limit` allows.
    LimitReached,
    NodeDeleting,
    /// The trigger rests on the word of an agent that may be dead.
    HeartbeatMissed,
    /// A node has one repair at a time.
    OtherRepair,
    /// No repair starts on a node that someone else has cordoned.
    CordonedByOthers,
    /// The policy's mode is Observe. Under Enforce, this budget check would hold the action, or none would.
    Observe(Option<BudgetCheck>),
    /// The policy's mode is Observe, and the action is a `removeTaint`.
    ObserveRemoveTaint,
    /// The tests of a `removeTaint` are under way.
    Testing,
    /// They have failed, and nobody has acknowledged that.
    TestFailed,
    /// The start-up taint was removed once in this boot, and is there again.
    TaintAlreadyRemoved,
    /// The taint appeared too long after the node started to be a start-up taint.
    TaintAddedLate,
    /// The node's record is from a later release.
    NewerRecord,
    /// The last write to the Node failed.
    NodeWriteFailed,
    /// The policy's writes to the node are delayed, because they repeat without end.
    Looping,
}

/// Why a drain that has started evicts nothing for now.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum DrainHold {
    PolicyFrozen,
    TriggerCleared,
    TriggerUnknown,
    Silenced,
    TriggerNotDue,
    RepairHeld,
    BudgetCheck(BudgetCheck),
}

impl HeldState {
    /// What holds the action back, in one word. `None` if only time does.
    pub fn name(self) -> Option<&'static str> {
        match self {
            Self::Waiting => None,
            Self::Withheld(reason) => Some(reason.name()),
            Self::DrainHeld(_) => Some(DRAIN_ON_HOLD),
        }
    }

    /// The same state, whatever the numbers of its budget check.
    pub fn without_numbers(self) -> Self {
        match self {
            Self::Withheld(WithheldReason::BudgetCheck(check)) => {
                Self::Withheld(WithheldReason::BudgetCheck(check.without_numbers()))
            }
            Self::Withheld(WithheldReason::Observe(Some(check))) => {
                Self::Withheld(WithheldReason::Observe(Some(check.without_numbers())))
            }
            Self::DrainHeld(DrainHold::BudgetCheck(check)) => {
                Self::DrainHeld(DrainHold::BudgetCheck(check.without_numbers()))
            }
            other => other,
        }
    }
}

impl BudgetCheck {
    /// The same check, whatever its numbers.
    pub fn without_numbers(self) -> Self {
        match self {
            Self::HaltAbove { .. } => Self::HaltAbove { affected: 0, matched: 0 },
            Self::FailedRepair
            | Self::FirstPlannedRepair
            | Self::ControlPlane
            | Self::ControlPlaneNotReady
            | Self::DeletionLimit => self,
            Self::MaxDisrupted { .. } => Self::MaxDisrupted { limit: 0, counts_unavailable: false },
            Self::MaxDisruptedPerDomain { .. } => Self::MaxDisruptedPerDomain { limit: 0, counts_unavailable: false },
            Self::ClusterMaxDisrupted { .. } => Self::ClusterMaxDisrupted { limit: 0 },
            Self::MinInterval { .. } => Self::MinInterval { seconds: 0 },
        }
    }
}

impl WithheldReason {
    /// The `reason` label of a metric.
    pub fn name(self) -> &'static str {
        match self {
            Self::BudgetCheck(BudgetCheck::HaltAbove { .. }) => "HaltAbove",
            Self::BudgetCheck(BudgetCheck::FailedRepair) => "FailedRepair",
            Self::BudgetCheck(BudgetCheck::FirstPlannedRepair) => "FirstPlannedRepair",
            Self::BudgetCheck(BudgetCheck::MaxDisrupted { .. }) => "MaxDisrupted",
            Self::BudgetCheck(BudgetCheck::MaxDisruptedPerDomain { .. }) => "MaxDisruptedPerDomain",
            Self::BudgetCheck(BudgetCheck::ClusterMaxDisrupted { .. }) => "ClusterMaxDisrupted",
            Self::BudgetCheck(BudgetCheck::ControlPlane) => "ControlPlane",
            Self::BudgetCheck(BudgetCheck::MinInterval { .. }) => "MinInterval",
            Self::BudgetCheck(BudgetCheck::ControlPlaneNotReady) => "ControlPlaneNotReady",
            Self::BudgetCheck(BudgetCheck::DeletionLimit) | Self::LimitReached => "LimitReached",
            Self::RepairFailed | Self::TestFailed => "RepairFailed",
            Self::Testing => "Testing",
            Self::OnHold => "OnHold",
            Self::Backoff => "Backoff",
            Self::NodeDeleting => "NodeDeleting",
            Self::HeartbeatMissed => "HeartbeatMissed",
            Self::Exempt => "Exempt",
            Self::Silenced => "Silenced",
            Self::Paused => "Paused",
            Self::OutsideWindow => "OutsideWindow",
            Self::RepairCancelled => "RepairCancelled",
            Self::OtherRepair => "OtherRepair",
            Self::CordonedByOthers => "CordonedByOthers",
            Self::Observe(_) | Self::ObserveRemoveTaint => "Observe",
            Self::TaintAlreadyRemoved => "TaintAlreadyRemoved",
            Self::TaintAddedLate => "TaintAddedLate",
            Self::NewerRecord => "NewerRecord",
            Self::NodeWriteFailed => "WriteFailed",
            Self::Looping => "Looping",
        }
    }
}

impl fmt::Display for BudgetCheck {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let counting = |unavailable| if unavailable { ", counting those that are cordoned or not Ready" } else { "" };
        match *self {
            Self::HaltAbove { affected, matched } => write!(
                formatter,
                "budget.haltAbove stops evictions: {affected} of {matched} nodes are triggered or not Ready"
            ),
            Self::FirstPlannedRepair => write!(formatter, "planned repairs go one at a time until one has succeeded"),
            Self::FailedRepair => write!(formatter, "another node's repair has failed, and waits for `nodepulse ack`"),
            Self::MaxDisrupted { limit, counts_unavailable } => {
                write!(formatter, "budget.maxDisrupted allows {}{}", count(limit, "node"), counting(counts_unavailable))
            }
            Self::MaxDisruptedPerDomain { limit, counts_unavailable } => write!(
                formatter,
                "budget.maxDisruptedPerDomain allows {} in each domain{}",
                count(limit, "node"),
                counting(counts_unavailable)
            ),
            Self::ClusterMaxDisrupted { limit } => {
                write!(formatter, "--max-disrupted-nodes allows {} for all policies", count(limit, "node"))
            }
            Self::ControlPlane => write!(formatter, "control-plane nodes are disrupted one at a time"),
            Self::ControlPlaneNotReady => write!(formatter, "another control-plane node is not Ready"),
            Self::DeletionLimit => write!(formatter, "repair.limit allows no further deletion of a Node for now"),
            Self::MinInterval { seconds } => {
                write!(formatter, "budget.minIntervalSeconds allows one eviction in {seconds} seconds")
            }
        }
    }
}

impl fmt::Display for WithheldReason {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::BudgetCheck(check) => return check.fmt(formatter),
            Self::Observe(Some(check)) => return write!(formatter, "mode is Observe: would wait, since {check}"),
            Self::Observe(None) => "mode is Observe: would act",
            Self::ObserveRemoveTaint => "mode is Observe: would remove the start-up taint",
            Self::Exempt => "the node is exempt",
            Self::OnHold => "the node is on hold, until `nodepulse release`",
            Self::Testing => "the node is being tested",
            Self::TestFailed => "the node has failed its test, and is tested again after `nodepulse ack`",
            Self::Silenced => "its trigger is silenced",
            Self::Paused => "the policy is paused",
            Self::OutsideWindow => "none of its maintenanceWindows is open",
            Self::RepairCancelled => {
                "its repair was cancelled: none starts until the trigger clears, or `nodepulse ack`"
            }
            Self::RepairFailed => "its repair has failed: none starts until the trigger clears, or `nodepulse ack`",
            Self::Backoff => "its last repair could not go on, and is tried again later or after `nodepulse ack`",
            Self::LimitReached => "repair.limit allows no further repair of the node for now",
            Self::NodeDeleting => "the Node is being deleted",
            Self::HeartbeatMissed => "the node's agent has missed its heartbeat",
            Self::OtherRepair => "the node has another repair",
            Self::CordonedByOthers => "someone else has cordoned the node, so it is not repaired",
            Self::TaintAlreadyRemoved => "the taint was removed once in this boot, so this one is someone else's",
            Self::TaintAddedLate => "the taint came long after the node started, so it is someone else's",
            Self::NewerRecord => RECORD_IS_NEWER,
            Self::NodeWriteFailed => "the Node cannot be written: see the controller's log",
            Self::Looping => "its writes to the node are in a loop, and are delayed",
        })
    }
}

impl fmt::Display for DrainHold {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::BudgetCheck(check) => return check.fmt(formatter),
            Self::PolicyFrozen => "the policy is paused or invalid",
            Self::RepairHeld => "its repair is held",
            Self::TriggerCleared => "its trigger has cleared",
            Self::Silenced => "its trigger is silenced",
            Self::TriggerUnknown => "its trigger is Unknown",
            Self::TriggerNotDue => "its trigger has not held for forSeconds",
        })
    }
}
