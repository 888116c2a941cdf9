//! Whether an action that is triggered may start on a node, apart from the budget checks.

use std::time::Duration;

use crate::action::budget::Impact;
use crate::action::input::{NodeState, PlanInput};
use crate::action::trigger::{SilencedTerm, Trigger};
use crate::action::withheld::WithheldReason;
use crate::api::ActionSpec;
use crate::policy::Policy;
use crate::policy::hold::HOLD_POLICY;
use crate::policy::scope::is_exempt;
use crate::snapshot::{AppliedAction, NodeSnapshot, SILENCES_ANNOTATION};

pub enum Eligibility {
    /// Its `forSeconds` have not passed.
    NotYet,
    Withheld(WithheldReason),
    /// It starts as `applied`, if the budget checks allow its `impact`.
    Due {
        applied: Box<AppliedAction>,
        impact: Impact,
        due: Duration,
    },
}

/// Whether the action's trigger would hold but for a silence.
pub fn is_silenced(input: &PlanInput, state: &NodeState, policy: &Policy, action: &ActionSpec) -> bool {
    let holds = |silenced| matches!(input.trigger_with(silenced, state, policy, action), Trigger::Holds { .. });
    state.node.annotation(SILENCES_ANNOTATION).is_some()
        && holds(SilencedTerm::AsItIs)
        && !holds(SilencedTerm::Undecided)
}

/// What keeps any action from starting, although its trigger holds and is `due` then.
pub fn obstacle(
    input: &PlanInput,
    node: &NodeSnapshot,
    policy: &Policy,
    action: &ActionSpec,
    due: Duration,
) -> Option<Eligibility> {
    Some(match () {
        () if due > input.now => Eligibility::NotYet,
        () if node.is_held() && policy.name != HOLD_POLICY => Eligibility::Withheld(WithheldReason::OnHold),
        () if is_exempt(node, &policy.name) => Eligibility::Withheld(WithheldReason::Exempt),
        () if policy.paused => Eligibility::Withheld(WithheldReason::Paused),
        () if !policy.is_in_window(action, input.wall_clock) => Eligibility::Withheld(WithheldReason::OutsideWindow),
        () => return None,
    })
}
