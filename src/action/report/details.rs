//! What is out of the ordinary in an applied action. The status, Events and `nodepulse status` all show these.

use std::fmt;

use crate::snapshot::{AppliedAction, DrainProgress, DrainState, Effect};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ActionDetail<'a> {
    SetByOthers(&'a [Effect]),
    RemovedByHand(&'a [Effect]),
    Drain(&'a DrainProgress),
    /// Its repair was stopped in the middle of a reboot.
    Rebooting,
}

pub fn details(applied: &AppliedAction) -> Vec<ActionDetail<'_>> {
    let details = [
        (!applied.set_by_others.is_empty()).then_some(ActionDetail::SetByOthers(&applied.set_by_others)),
        (!applied.removed_by_hand.is_empty()).then_some(ActionDetail::RemovedByHand(&applied.removed_by_hand)),
        applied.drain.as_ref().filter(|_| applied.drains()).map(ActionDetail::Drain),
        applied.repair.as_ref().filter(|link| link.rebooting).map(|_| ActionDetail::Rebooting),
    ];
    details.into_iter().flatten().collect()
}

impl fmt::Display for ActionDetail<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::SetByOthers(effects) => write!(formatter, "left alone, since someone else set it: {}", list(effects)),
            Self::RemovedByHand(effects) => write!(formatter, "removed by hand, and not put back: {}", list(effects)),
            Self::Rebooting => formatter.write_str("it keeps its budget slot until the node is back from its reboot"),
            Self::Drain(DrainProgress { state, message }) => {
                formatter.write_str(match state {
                    DrainState::Draining => "draining",
                    DrainState::TimedOut => "the drain timed out",
                    DrainState::Drained => "drained",
                })?;
                if message.is_empty() { Ok(()) } else { write!(formatter, ": {message}") }
            }
        }
    }
}

/// "taint example.com/disk:NoSchedule, cordon".
pub fn list(effects: &[Effect]) -> String {
    effects.iter().map(Effect::to_string).collect::<Vec<_>>().join(", ")
}
