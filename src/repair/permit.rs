//! Whether people let a repair go on: by its policy, and by what they have done to its Node.
//!
//! It goes by stored objects alone. So the controller's decision, and the last look before a step by the agent or the
//! controller, all ask here and get the same answer.

use crate::action::{WithheldReason, with_outside_edits};
use crate::api::{ActionSpec, AttemptPurpose, Mode, Phase, Repair, RepairReason, RepairSpec, StepKind};
use crate::policy::Policy;
use crate::policy::hold::hold_drain;
use crate::policy::scope::{is_exempt, targets};
use crate::policy::silence::freezes_repair;
use crate::snapshot::{ActionRecord, AppliedAction, Effect, NodeSnapshot, RepairLinkState};
use crate::time::Timestamp;

/// What the policy says now about the repair's action.
#[derive(Clone, Copy)]
pub struct Permit<'a> {
    pub policy: &'a Policy,
    pub action: &'a ActionSpec,
    pub spec: &'a RepairSpec,
}

#[derive(Clone, Copy)]
pub enum Interruption {
    Cancel(RepairReason, &'static str),
    Freeze(WithheldReason),
}

const DELETED: Interruption = Interruption::Cancel(RepairReason::Deleted, "its NodeRepair was deleted");
const ON_HOLD: Interruption = Interruption::Cancel(RepairReason::OnHold, "a person has taken the node");

/// The repair's entry in `record`, with what was removed by hand, once the entry names this repair.
pub(super) fn entry(repair: &Repair, node: &NodeSnapshot, record: &ActionRecord) -> Option<AppliedAction> {
    let record = with_outside_edits(record, node);
    let applied = record.applied.get(&repair.spec.policy_name, &repair.spec.action_name)?;
    applied.repair.as_ref().is_some_and(|link| link.name == repair.name).then(|| applied.clone())
}

/// `node` is the repair's Node with its action record, or `None` once that is on its way out.
pub(super) fn permit<'a>(
    repair: &Repair,
    policy: Option<&'a Policy>,
    node: Option<(&NodeSnapshot, &ActionRecord)>,
) -> Result<Permit<'a>, Interruption> {
    if repair.is_deleting {
        return Err(DELETED);
    } else if let Some((node, record)) = node {
        if is_exempt(node, &repair.spec.policy_name) {
            return Err(Interruption::Cancel(RepairReason::Exempt, "the node is exempt"));
        } else if entry(repair, node, record).is_some_and(|applied| !applied.removed_by_hand.is_empty()) {
            return Err(Interruption::Cancel(RepairReason::RemovedByHand, "its cordon or taint was removed by hand"));
        } else if node.is_held() {
            // The hold takes over the budget slot first, so that the node is not uncordoned in between. A failed repair
            // stays, or a look at the node that an update has broken would let the rollout go on.
            let is_taken_over = hold_drain(node).is_some() && repair.status.phase == Phase::Running;
            return Err(if is_taken_over { ON_HOLD } else { Interruption::Freeze(WithheldReason::OnHold) });
        }
    }
    let policy = policy.filter(|policy| !policy.is_frozen()).ok_or(Interruption::Freeze(WithheldReason::Paused))?;
    if policy.mode == Mode::Observe {
        return Err(Interruption::Cancel(RepairReason::Observe, "its policy's mode is Observe"));
    }
    let action = policy.action(&repair.spec.action_name);
    let action = action.filter(|action| node.is_none_or(|(node, _)| targets(policy, action, node)));
    let Some((action, spec)) = action.and_then(|action| Some((action, action.repair.as_ref()?))) else {
        return Err(Interruption::Cancel(
            RepairReason::ActionRemoved,
            "its action was removed, or no longer repairs this node",
        ));
    };
    if node.is_some_and(|(node, _)| freezes_repair(node, &policy.name, action)) {
        return Err(Interruption::Freeze(WithheldReason::Silenced));
    }
    Ok(Permit { policy, action, spec })
}

/// The same for the tests of a new node. Like its `removeTaint`, they heed no exemption.
pub(super) fn startup_permit(
    repair: &Repair,
    policy: Option<&Policy>,
    node: &NodeSnapshot,
) -> Result<(), Interruption> {
    let has_taint = node.taints.iter().any(|taint| Some(&taint.key) == repair.spec.startup_taint.as_ref());
    let wants_tests = |policy: &Policy| {
        let action = policy.action(&repair.spec.action_name).filter(|action| targets(policy, action, node));
        policy.mode == Mode::Enforce && action.is_some_and(|action| !action.startup_tests().is_empty())
    };
    Err(match policy {
        _ if repair.is_deleting => DELETED,
        _ if node.is_held() => ON_HOLD,
        _ if !has_taint => Interruption::Cancel(RepairReason::RemovedByHand, "the start-up taint was removed by hand"),
        Some(policy) if policy.is_frozen() => Interruption::Freeze(WithheldReason::Paused),
        Some(policy) if wants_tests(policy) => return Ok(()),
        _ => Interruption::Cancel(RepairReason::ActionRemoved, "its action was removed, or no longer tests this node"),
    })
}

/// Whether the Node shows that it is given over to this repair, and is cordoned if the repair drains it.
pub(super) fn has_effects(repair: &Repair, node: &NodeSnapshot) -> bool {
    let drains = repair.status.attempts.iter().any(|attempt| attempt.kind == StepKind::Drain);
    entry(repair, node, node.action_record()).is_some_and(|applied| {
        applied.repair.as_ref().is_some_and(|link| link.state == RepairLinkState::Active)
            && (!drains || applied.wanted().any(|effect| *effect == Effect::Cordon))
    })
}

impl Permit<'_> {
    pub(super) fn has_same_steps(&self, repair: &Repair) -> bool {
        *self.spec.steps == *repair.spec.steps
    }

    pub(super) fn is_in_window(&self, repair: &Repair, now: Timestamp) -> bool {
        self.policy.skips_windows(self.action, repair.spec.request.as_ref(), now)
            || self.policy.is_in_window(self.action, now)
    }
}

/// Whether the attempt that is ordered may begin now. Whoever makes it asks this last, with objects that it has just
/// read, since no watch has to have brought a cancel yet. `heldBy` stands for the gates that only the controller sees.
pub fn may_begin(repair: &Repair, policy: Option<&Policy>, node: Option<&NodeSnapshot>, now: Timestamp) -> bool {
    let Some(attempt) = repair.status.open_attempt().filter(|_| repair.status.held_by.is_none()) else { return false };
    match (attempt.purpose, node.filter(|node| node.uid == repair.spec.node_uid && !node.is_deleting)) {
        (Some(AttemptPurpose::Finally), _) => !policy.is_some_and(Policy::is_frozen),
        (_, None) => false,
        (_, Some(node)) if repair.is_startup_test() => startup_permit(repair, policy, node).is_ok(),
        (_, Some(node)) => {
            let permit = permit(repair, policy, Some((node, node.action_record())));
            let is_wanted_now = |permit: Permit| permit.has_same_steps(repair) && permit.is_in_window(repair, now);
            has_effects(repair, node) && permit.is_ok_and(|permit| !attempt.is_in_steps() || is_wanted_now(permit))
        }
    }
}
