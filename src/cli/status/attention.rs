//! What waits for a person, each with the command to type.

use super::context::ReportContext;
use super::report::NodeReport;
use crate::action::repair::history::with_failed_finally;
use crate::action::{ActionStage, Explanation, WithheldReason, is_acknowledged};
use crate::api::annotations::PAUSED;
use crate::api::{Release, Repair};
use crate::policy::{Policies, Policy, unknown_reasons};
use crate::snapshot::{DrainState, NodeSnapshot};
use crate::text::{DETAIL_LIMIT, MESSAGE_LIMIT, one_line};

pub struct AttentionItem {
    /// A node or a policy.
    pub subject: String,
    /// It does not name the subject, so that those which fare alike can share a line.
    pub text: String,
    /// What stands for the subject in the command.
    pub name: String,
    /// It has `{first}` where one name goes, and `{all}` where any number may.
    pub command: String,
}

/// A longer command would fill the screen.
const NAMES_IN_A_COMMAND: usize = 30;

/// The command for items that share a line.
pub fn command_for(items: &[&AttentionItem]) -> Option<String> {
    let names: Vec<_> = items.iter().take(NAMES_IN_A_COMMAND).map(|item| item.name.as_str()).collect();
    let command = items.first()?.command.replace("{first}", names.first()?).replace("{all}", &names.join(" "));
    Some(if items.len() > names.len() { format!("{command}    # and then the others") } else { command })
}

pub fn of_node(
    node: &NodeSnapshot,
    report: &NodeReport,
    policies: &Policies,
    context: &ReportContext,
) -> Vec<AttentionItem> {
    let name = &report.name;
    let item = |(text, command): (String, &str)| AttentionItem {
        subject: name.clone(),
        text,
        name: name.clone(),
        command: String::from(command),
    };
    // Whatever else waits on a held node is in the care of the person who holds it.
    if let Some(hold) = &report.hold {
        let overdue = (
            "on hold for longer than was planned".to_owned(),
            "nodepulse release {all}    # or hold it again, for longer",
        );
        return hold.overdue.then_some(overdue).map(item).into_iter().collect();
    }
    let of_actions = report.actions.iter().filter_map(|action| of_action(node, action, policies));
    let of_finally = with_failed_finally(context.repairs_of(node), Some(node)).into_iter().map(|repair| {
        let command = "nodepulse ack {all}    # once you have done its work";
        (format!("a finally step of {} has failed", action_of(repair)), command)
    });
    of_actions.chain(of_finally).map(item).collect()
}

/// The text and the command.
fn of_action(node: &NodeSnapshot, explained: &Explanation, policies: &Policies) -> Option<(String, &'static str)> {
    let action = format!("{}/{}", explained.policy, explained.action);
    let mend = "nodepulse status --node {first}    # once it is mended: nodepulse ack {first}";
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
            (format!("the repair {action} was cancelled"), "nodepulse ack {all}    # to let it start again")
        }
        _ if is_cordoned_by_others && !node.is_ready() => {
            (format!("not Ready, and {action} may not repair what someone else has cordoned"), "kubectl uncordon {all}")
        }
        ActionStage::Applied if has_timed_out => {
            (format!("the drain of {action} has timed out"), "nodepulse status --node {first}    # names the Pods")
        }
        ActionStage::Applied if awaits_an_ack => (format!("{action} stays until a person has looked"), mend),
        _ => return None,
    })
}

pub fn of_policy(policy: &Policy, policies: &Policies) -> Option<AttentionItem> {
    let name = &policy.name;
    let (text, command) = if policy.mistakes().is_some() {
        ("invalid".into(), "kubectl get ncp {all} -o wide".into())
    } else if policy.paused && !policy.actions.is_empty() {
        ("paused".into(), format!("kubectl annotate ncp {{all}} {PAUSED}-"))
    } else {
        // Such a trigger never holds, and nothing else here would show why its action is idle.
        let misspelt = unknown_reasons::warnings(policy, &policies.values().map(AsRef::as_ref));
        (one_line(&misspelt.first()?.to_string(), MESSAGE_LIMIT), "kubectl edit ncp {all}".into())
    };
    Some(AttentionItem { subject: format!("policy {name}"), text, name: name.clone(), command })
}

/// For a repair that has failed, and whose Node is gone.
pub fn of_repair_without_node(repair: &Repair) -> AttentionItem {
    AttentionItem {
        subject: one_line(&repair.spec.node_name, DETAIL_LIMIT),
        text: format!("the repair {} has failed, and the Node is gone", action_of(repair)),
        name: repair.name.clone(),
        command: "kubectl get noderepair {all} -o wide    # to free the slot: nodepulse ack {all}".into(),
    }
}

fn action_of(repair: &Repair) -> String {
    one_line(&format!("{}/{}", repair.spec.policy_name, repair.spec.action_name), DETAIL_LIMIT)
}
