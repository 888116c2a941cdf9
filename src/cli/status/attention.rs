//! What waits for a person, each with the command to type.

use super::report::NodeReport;
use super::surroundings::Surroundings;
use crate::action::repairs::history::with_failed_finally;
use crate::action::{ActionStage, Explanation, WithheldReason, is_acknowledged};
use crate::api::annotations::PAUSED;
use crate::api::{Release, Repair};
use crate::policy::{Policies, Policy};
use crate::snapshot::{DrainState, NodeSnapshot};
use crate::text::{DETAIL_LIMIT, one_line};

pub struct AttentionItem {
    /// A node or a policy.
    pub subject: String,
    /// It does not name the subject, so that those which fare alike can share a line.
    pub text: String,
    pub command: String,
}

pub fn of_node(
    node: &NodeSnapshot,
    report: &NodeReport,
    policies: &Policies,
    surroundings: &Surroundings,
) -> Vec<AttentionItem> {
    let name = &report.name;
    let item = |(text, command)| AttentionItem { subject: name.clone(), text, command };
    // Whatever else waits on a held node is in the care of the person who holds it.
    if let Some(hold) = &report.hold {
        let overdue = ("on hold for longer than was planned".to_owned(), format!("nodepulse release {name}"));
        return hold.overdue.then_some(overdue).map(item).into_iter().collect();
    }
    let of_actions = report.actions.iter().filter_map(|action| of_action(node, action, policies));
    let of_finally = with_failed_finally(surroundings.repairs_of(node), Some(node)).into_iter().map(|repair| {
        let command = format!("nodepulse ack {name}    # once you have done its work");
        (format!("a finally step of {} has failed", action_of(repair)), command)
    });
    of_actions.chain(of_finally).map(item).collect()
}

/// The text and the command.
fn of_action(node: &NodeSnapshot, explained: &Explanation, policies: &Policies) -> Option<(String, String)> {
    let (name, action) = (&node.name, format!("{}/{}", explained.policy, explained.action));
    let mend = format!("nodepulse status --node {name}    # once it is mended: nodepulse ack {name}");
    let spec = policies.get(&explained.policy).and_then(|policy| policy.action(&explained.action));
    let applied = node.action_record().applied.get(&explained.policy, &explained.action);
    let has_timed_out = applied.and_then(|it| it.drain.as_ref()).is_some_and(|it| it.state == DrainState::TimedOut);
    let is_cordoned_by_others = explained.what_holds_it_back() == Some(WithheldReason::CordonedByOthers.name());
    let awaits_an_ack = spec.is_some_and(|spec| spec.release == Some(Release::Manual))
        && applied.is_some_and(|applied| !is_acknowledged(node, applied));
    Some(match explained.stage()? {
        ActionStage::RepairFailed | ActionStage::HeldBack("RepairFailed") => {
            (format!("the repair {action} has failed"), mend)
        }
        ActionStage::HeldBack("RepairCancelled") => {
            (format!("the repair {action} was cancelled"), format!("nodepulse ack {name}    # to let it start again"))
        }
        _ if is_cordoned_by_others && !node.is_ready() => (
            format!("not Ready, and {action} may not repair what someone else has cordoned"),
            format!("kubectl uncordon {name}"),
        ),
        ActionStage::Applied if has_timed_out => (
            format!("the drain of {action} has timed out"),
            format!("nodepulse status --node {name}    # names the Pods"),
        ),
        ActionStage::Applied if awaits_an_ack => (format!("{action} stays until a person has looked"), mend),
        _ => return None,
    })
}

pub fn of_policy(policy: &Policy) -> Option<AttentionItem> {
    let name = &policy.name;
    let (text, command) = if policy.mistakes().is_some() {
        ("invalid", format!("kubectl get ncp {name} -o wide"))
    } else if policy.paused && !policy.actions.is_empty() {
        ("paused", format!("kubectl annotate ncp {name} {PAUSED}-"))
    } else {
        return None;
    };
    Some(AttentionItem { subject: format!("policy {name}"), text: text.into(), command })
}

/// For a repair that has failed, and whose Node is gone.
pub fn of_repair_without_node(repair: &Repair) -> AttentionItem {
    AttentionItem {
        subject: one_line(&repair.spec.node_name, DETAIL_LIMIT),
        text: format!("the repair {} has failed, and the Node is gone", action_of(repair)),
        command: format!("kubectl get noderepair {0} -o wide    # to free its slot: nodepulse ack {0}", repair.name),
    }
}

fn action_of(repair: &Repair) -> String {
    one_line(&format!("{}/{}", repair.spec.policy_name, repair.spec.action_name), DETAIL_LIMIT)
}
