//! What a running repair waits for. Code goes by the variant, and the text is for people.

use std::fmt;

use crate::action::WithheldReason;
use crate::api::{AwaitedReport, RepairReason, StepKind};

#[derive(Clone, Debug, PartialEq)]
pub enum Wait {
    /// The Node does not show the action's effects yet.
    Effects,
    /// The PodTemplates are being checked, or one cannot be used for this cause.
    Templates(Option<String>),

    /// The attempt is under way.
    Step(StepKind),
    /// The drain has not finished, and this names what is left on the node.
    Pods(String),
    /// A call of nodepulse's own has failed for this cause, and is made again.
    Retry(StepKind, String),
    /// The step's Pod does not run, for this cause.
    PodStart(String),
    /// The reboot waits for the inhibitor locks that this names.
    Inhibitors(String),

    /// The attempt has just ended.
    Verdict(StepKind),
    /// The node is still sick, for this cause, and its step has not timed out.
    Recovery(String),
    /// The node is healthy, and has to stay so for this many seconds.
    Health(u64),
    /// It has done so, and the agent has yet to vouch for that time.
    Heartbeat(u64),
    RemediatorToStop,
    RemediatorToLetGo,
    Finalizers,
    Replacement,
    /// The replacement of this name is healthy, but not yet for long enough.
    ReplacementHealth(String),

    /// Nothing may go ahead, for a reason that would keep a new repair from starting too.
    Withheld(WithheldReason),
    /// There is no telling how the node is, for this cause.
    Evidence(String),
    /// The agent cannot reach what a coming step needs, for this cause.
    AgentAbility(String),
    /// A command, a reboot or a Pod from an earlier attempt has not ended.
    EarlierStep,
    /// A later release has added the step's kind.
    UnknownStep,
    /// The repair has just got its outcome.
    Finally,
}

impl Wait {
    /// The `reason` in the repair's status.
    pub fn reason(&self) -> RepairReason {
        match self {
            Self::Effects | Self::Templates(None) => RepairReason::Starting,
            Self::Step(_) | Self::Pods(_) | Self::Retry(..) | Self::PodStart(_) | Self::Inhibitors(_) => {
                RepairReason::StepRunning
            }
            _ if self.held_by().is_some() => RepairReason::Held,
            _ => RepairReason::Verifying,
        }
    }

    /// The `awaits` in the repair's status, unless verification asks for a heartbeat.
    pub fn awaits(&self) -> Option<AwaitedReport> {
        match self {
            Self::Verdict(StepKind::Drain) => None,
            Self::Verdict(_) | Self::Recovery(_) | Self::Health(_) | Self::Evidence(_) => Some(AwaitedReport::Recovery),
            _ => None,
        }
    }

    /// The `heldBy` in the repair's status, which is also the `reason` label of the metric `withheld_nodes`.
    pub fn held_by(&self) -> Option<&'static str> {
        match self {
            Self::Withheld(reason) => Some(reason.name()),
            Self::Evidence(_) => Some("NoEvidence"),
            Self::AgentAbility(_) | Self::Templates(Some(_)) => Some("StepNotPossible"),
            Self::EarlierStep => Some("EarlierStep"),
            Self::UnknownStep => Some("UnknownStep"),
            _ => None,
        }
    }
}

impl fmt::Display for Wait {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let mut say = |text: fmt::Arguments| formatter.write_fmt(text);
        match self {
            Self::Effects => say(format_args!("the action's effects are being applied")),
            Self::Step(kind) => say(format_args!("{} is under way", kind.as_str())),
            Self::Pods(left) => say(format_args!("the drain is blocked: {left}")),
            Self::Retry(kind, cause) => say(format_args!("{} is being tried again: {cause}", kind.as_str())),
            Self::Inhibitors(locks) => say(format_args!("the reboot waits, since {locks}")),
            Self::Verdict(kind) => say(format_args!("{} has ended", kind.as_str())),
            Self::Recovery(cause) => say(format_args!("the node is not cured yet: {cause}")),
            Self::Health(seconds) => say(format_args!("the node must stay healthy for {seconds} seconds")),
            Self::Heartbeat(seconds) => {
                say(format_args!("the node has been healthy for {seconds} seconds: its agent is asked to confirm it"))
            }
            Self::RemediatorToStop => say(format_args!("the remediation has timed out")),
            Self::RemediatorToLetGo => {
                say(format_args!("the trigger is false: the remediator's object is being deleted"))
            }
            Self::Finalizers => say(format_args!("the node is not replaced yet: a finalizer still holds the Node")),
            Self::Replacement => {
                say(format_args!("the node is not replaced yet: no new Node is Ready and untriggered"))
            }
            Self::ReplacementHealth(name) => say(format_args!("its replacement {name} must stay healthy")),
            Self::Withheld(WithheldReason::Paused) => say(format_args!("its policy is paused, invalid or deleted")),
            Self::Withheld(WithheldReason::OutsideWindow) => {
                say(format_args!("the step waits for a maintenance window"))
            }
            Self::Withheld(reason) => say(format_args!("the step waits, since {reason}")),
            Self::Evidence(cause) => say(format_args!("there is no telling yet how the node is, since {cause}")),
            Self::Templates(None) => say(format_args!("its PodTemplates are being checked")),
            Self::PodStart(cause) => say(format_args!("{cause}")),
            Self::Finally => say(format_args!("its steps are about to run")),
            Self::AgentAbility(cause) | Self::Templates(Some(cause)) => {
                say(format_args!("the step waits, since {cause}"))
            }
            Self::EarlierStep => say(format_args!("the step waits for an earlier one that still runs")),
            Self::UnknownStep => say(format_args!("the step waits, since this controller does not know its kind")),
        }
    }
}
