//! What an agent does about the attempt that a repair has ordered, so that it runs at most once and never after a cancel.
//!
//! The agent reads the repair, the policy and its Node afresh. If the order stands, it first says on the Node that it
//! takes the attempt up, in a write that fails if the Node has changed since. If the order still stands after that,
//! it notes the attempt in its state folder, and only then runs it. A later process that finds the write or the note does
//! not run it again.

use crate::api::{AttemptResult, Repair, RepairStep, StepKind};
use crate::policy::scope::targets;
use crate::policy::{Policies, Policy};
use crate::repair::permit::may_begin;
use crate::snapshot::{AgentAnswer, NodeSnapshot, RepairRight};
use crate::time::Timestamp;

pub const RESTARTED: &str = "the agent was restarted during the step, and does not repeat it";

pub struct OrderInput<'a> {
    pub repair: &'a Repair,
    pub policy: Option<&'a Policy>,
    pub node: &'a NodeSnapshot,
    /// The kernel's.
    pub boot_id: &'a str,
    /// What its flags allow.
    pub allowed: &'a [RepairRight],
    /// What [`scripts_for_agent`] has given since before the repair began.
    pub known_scripts: &'a [RepairStep],
    /// The attempts in the state folder.
    pub noted: &'a [AgentAnswer],
    /// The attempt that this process has set out to take up. The answer to that write may have been lost.
    pub claimed: Option<&'a AgentAnswer>,
    pub now: Timestamp,
}

#[derive(Debug, PartialEq)]
pub enum AgentDecision {
    /// There is nothing to do until the repair changes.
    Ignore,
    /// The order does not stand now, but may later.
    Wait,
    /// Write this result to the Node.
    Answer(AgentAnswer),
    /// Write this to the Node and decide again. If the Node has it already, note the attempt and run it.
    TakeUp(AgentAnswer),
}

/// Whether any policy has a step that this node's agent would have to do, or after which it has to probe afresh.
pub fn has_steps_for_agent(policies: &Policies, node: &NodeSnapshot) -> bool {
    policies.values().any(|policy| {
        policy.actions.iter().filter(|action| action.makes_repairs() && targets(policy, action, node)).any(|action| {
            let mut steps = action.repair.iter().flat_map(|repair| &repair.steps);
            steps.any(|step| step.pod.is_some() && step.is_cure())
                || action.all_steps().any(|step| RepairRight::needed_for(step).is_some())
        })
    })
}

/// The commands of `verify` and `finally` that the policy has for this node.
pub fn scripts_for_agent<'a>(policy: &'a Policy, node: &'a NodeSnapshot) -> impl Iterator<Item = &'a RepairStep> {
    let actions = policy.actions.iter().filter(move |action| action.makes_repairs() && targets(policy, action, node));
    let scripts = actions.flat_map(|action| {
        action
            .repair
            .iter()
            .flat_map(|repair| repair.verify.iter().chain(&repair.finally))
            .chain(action.startup_tests())
    });
    scripts.filter(|step| step.exec.is_some())
}

/// These steps outlast an edit of the policy, and its deletion. A `NodeRepair` alone is still not enough for a command,
/// or the controller's token would be root on every node.
fn is_from_a_policy(input: &OrderInput, step: &RepairStep) -> bool {
    let present = input.policy.into_iter().flat_map(|policy| scripts_for_agent(policy, input.node));
    present.chain(input.known_scripts).any(|known| known == step)
}

/// Whether the repair has an attempt under way that is an agent's to make.
pub fn is_for_an_agent(repair: &Repair) -> bool {
    repair.status.open_attempt().is_some_and(|attempt| attempt.kind.is_done_by_agent())
}

pub fn decide_order(input: &OrderInput) -> AgentDecision {
    let OrderInput { repair, node, .. } = *input;
    let attempt = repair.status.open_attempt().filter(|_| is_for_an_agent(repair) && repair.spec.node_uid == node.uid);
    let Some((attempt, step)) = attempt.and_then(|attempt| Some((attempt, repair.step_of(attempt)?))) else {
        return AgentDecision::Ignore;
    };
    let number = repair.status.attempts.len();
    let is_this = |answer: &&AgentAnswer| answer.is_about(&repair.uid, number);
    let answer = |result, output: &str| AgentAnswer {
        repair_uid: repair.uid.clone(),
        attempt: number,
        kind: attempt.kind,
        boot_id: input.boot_id.to_owned(),
        timeout_seconds: step.timeout().as_secs().try_into().ok(),
        result,
        output: output.to_owned(),
        output_file: String::new(),
    };
    let on_node = node.repair_record().and_then(|record| record.answer);
    let (on_node, noted) = (on_node.as_ref().filter(is_this), input.noted.iter().find(is_this));
    let is_own_claim = noted.is_none() && input.claimed.as_ref().is_some_and(is_this);
    match noted.or(on_node) {
        _ if on_node.is_some_and(|answer| answer.result.is_some()) => return AgentDecision::Ignore,
        Some(ended) if ended.result.is_some() => return AgentDecision::Answer(ended.clone()),
        Some(_) if is_own_claim => {}
        // The node is going down or has come up again, which the controller sees for itself.
        Some(_) if attempt.kind == StepKind::Reboot || attempt.boot_id != input.boot_id => {
            return AgentDecision::Ignore;
        }
        Some(_) => return AgentDecision::Answer(answer(Some(AttemptResult::Failed), RESTARTED)),
        None => {}
    }
    let refuse = |cause| AgentDecision::Answer(answer(Some(AttemptResult::Refused), cause));
    match RepairRight::needed_for(step).filter(|_| step.kind() == Some(attempt.kind)) {
        None => AgentDecision::Ignore,
        Some(_) if attempt.boot_id != node.boot_id.as_deref().unwrap_or_default() => AgentDecision::Ignore,
        Some(_) if attempt.boot_id != input.boot_id => {
            refuse("the order is for another boot: the kubelet reports a boot ID that is not the kernel's")
        }
        Some(right) if !input.allowed.contains(&right) => refuse(right.remedy()),
        Some(_) if !may_begin(repair, input.policy, Some(node), input.now) => AgentDecision::Wait,
        Some(_) if !attempt.is_in_steps() && !is_from_a_policy(input, step) => {
            refuse("the policy no longer has this command, and the agent has been restarted since it had")
        }
        Some(_) => AgentDecision::TakeUp(answer(None, "")),
    }
}
