//! Carries out the controller's part of a repair's steps: it deletes Nodes, makes objects for remediators, and runs Pods.

use super::pod_calls::StepPods;
use super::remediation::RemediationObject;
use super::step_pod::StepPodSettings;
use crate::cluster::{CallError, unless_missing};
use crate::kube_api::KubeApi;
use crate::policy::compile_stored;
use crate::repair::permit::may_begin;
use crate::repair::{StepReport, StepTask, TaskKind, lacks_finalizer};
use crate::snapshot::NodeSnapshot;

/// Runs the task once. `pods` is `None` if `pod` steps are off.
pub async fn run_task(api: &impl KubeApi, pods: Option<&StepPodSettings>, task: &StepTask) -> StepReport {
    try_task(api, pods, task).await.unwrap_or_else(|error| match error.code() {
        // Nothing will wait for ever for a Pod that may not be stopped. Its own deadline ends it.
        _ if task.kind == TaskKind::StopPod && error.is_refusal() => StepReport::Failed(error.to_string()),
        Some(403) if matches!(task.kind, TaskKind::CheckTemplates | TaskKind::RunPod) => {
            StepReport::Refused(error.to_string())
        }
        Some(403) if task.kind == TaskKind::DeleteNode => StepReport::Refused(format!(
            "the controller may not delete the Node: set the chart value controller.allowNodeDeletion=true ({error})"
        )),
        Some(403) => StepReport::Refused(format!(
            "the controller may not use the remediator's objects: set the chart value controller.allowRemediation=true, \
             and check the remediator's ClusterRole ({error})"
        )),
        _ if error.is_refusal() => StepReport::Refused(error.to_string()),
        _ => StepReport::Unfinished(error.to_string()),
    })
}

async fn try_task(
    api: &impl KubeApi,
    pods: Option<&StepPodSettings>,
    task: &StepTask,
) -> Result<StepReport, CallError> {
    let pods = StepPods { api, settings: pods, task };
    match task.kind {
        TaskKind::CheckTemplates => pods.check_templates().await,
        TaskKind::RunPod => pods.run(async || Ok(order_stands(api, task).await?.0)).await,
        TaskKind::StopPod => pods.stop().await,
        _ => delete_or_remediate(api, task).await,
    }
}

async fn delete_or_remediate(api: &impl KubeApi, task: &StepTask) -> Result<StepReport, CallError> {
    let (done, step) = (StepReport::Done(String::new()), task.step());
    let changed = StepReport::Unfinished("the repair, its policy or its Node has changed".into());
    if let Some(deletion) = step.and_then(|step| step.delete_node.as_ref()) {
        let Some(node) = node_if_still_ordered(api, task).await? else { return Ok(changed) };
        let finalizer = deletion.finalizer();
        if !node.has_finalizer(finalizer) {
            return Ok(StepReport::Failed(lacks_finalizer(finalizer)));
        }
        // The Node's version makes sure that it still has its finalizer, and that nobody has exempted it since.
        api.delete_node(&node).await?;
        return Ok(StepReport::Done(format!("deleted the Node, which has the finalizer {finalizer}")));
    }
    let Some(template) = step.and_then(|step| step.remediation.as_ref()).map(|it| &it.template_ref) else {
        return Ok(done);
    };
    let Some(object) = RemediationObject::find(api, &task.repair, task.attempt, template).await? else {
        let cause = format!(
            "the cluster does not serve {} of {}: install the remediator, or correct templateRef",
            template.kind, template.api_version
        );
        return Ok(if task.kind == TaskKind::DeleteObject { done } else { StepReport::Refused(cause) });
    };
    match task.kind {
        TaskKind::CreateObject => match node_if_still_ordered(api, task).await? {
            Some(node) => object.create(&node).await,
            None => Ok(changed),
        },
        TaskKind::CheckObject => object.check().await,
        TaskKind::MarkTimedOut => object.mark_timed_out().await.map(|()| done),
        _ => object.delete().await,
    }
}

async fn node_if_still_ordered(api: &impl KubeApi, task: &StepTask) -> Result<Option<NodeSnapshot>, CallError> {
    let (stands, node) = order_stands(api, task).await?;
    Ok(node.filter(|_| stands))
}

/// The last look before a step, with the Node that it has found. The watches may not have brought a cancel or a pause yet.
async fn order_stands(api: &impl KubeApi, task: &StepTask) -> Result<(bool, Option<NodeSnapshot>), CallError> {
    let (known, spec) = (&task.repair, &task.repair.spec);
    let policy = api.policy(&spec.policy_name).await?.as_ref().map(compile_stored);
    let repair = api.repair(&known.name).await?;
    let repair = repair.filter(|fresh| fresh.uid == known.uid && fresh.status.attempts.len() == task.attempt);
    let node = unless_missing(api.node(&spec.node_name).await)?;
    Ok((repair.is_some_and(|repair| may_begin(&repair, policy.as_ref(), node.as_ref(), api.wall_clock())), node))
}
