//! Runs the Pod of a `pod` step at most once. `step_pod` says what the Pod is, and reads its status.
//!
//! The Pod is created with a scheduling gate, which is lifted only after its UID is stored in the attempt. So a Pod that
//! is not stored has never run and may be made again, and one that is stored is never replaced once it has begun.

use k8s_openapi::api::core::v1::{Pod, PodTemplate};
use kube::api::{ApiResource, DeleteParams, DynamicObject, ListParams};
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::json;

use super::step_pod::{self, PodProgress, STEP_POD_SELECTOR, StepPodSettings};
use crate::api::{AttemptPod, RepairStep};
use crate::cluster::{CallError, call, unless_missing};
use crate::kube_api::{ApiCollection, KubeApi};
use crate::repair::{StepReport, StepTask};

const STEP_IS_OFF: &str = "pod steps are off: set the chart value controller.podNamespace";

pub struct StepPods<'a, A> {
    pub api: &'a A,
    pub settings: Option<&'a StepPodSettings>,
    pub task: &'a StepTask,
}

fn collection<K: Resource<DynamicType = ()>>(namespace: &str) -> ApiCollection {
    ApiCollection { resource: ApiResource::erase::<K>(&()), namespace: Some(namespace.into()) }
}

impl<A: KubeApi> StepPods<'_, A> {
    /// Whether the server would take the Pod of each step that the repair may come to.
    pub async fn check_templates(&self) -> Result<StepReport, CallError> {
        for step in self.task.repair.all_steps().filter(|step| step.pod.is_some()) {
            // No attempt has the number 0, so no Pod is in the way of this one.
            if let Err(cause) = self.create(step, 0, true).await? {
                return Ok(StepReport::Refused(cause));
            }
        }
        Ok(StepReport::Done(String::new()))
    }

    /// The inner error is a cause for a person.
    async fn create(&self, step: &RepairStep, attempt: usize, dry_run: bool) -> Result<Result<(), String>, CallError> {
        let (Some(settings), Some(name)) = (self.settings, step.name()) else { return Ok(Err(STEP_IS_OFF.into())) };
        let (repair, namespace) = (&self.task.repair, &settings.namespace);
        let Some(template) = self.api.object(&collection::<PodTemplate>(namespace), name).await? else {
            return Ok(Err(format!("there is no PodTemplate {name} in the namespace {namespace}: create it there")));
        };
        let node = unless_missing(self.api.node(&repair.spec.node_name).await)?.unwrap_or_default();
        let pod = step_pod::build(&template.data["template"], settings, repair, (step, attempt), &node);
        match self.api.create_object(&collection::<Pod>(namespace), pod, dry_run).await {
            Err(error) if error.is_refusal() => Ok(Err(format!("the Pod of the template {name} is refused: {error}"))),
            created => created.map(Ok),
        }
    }

    /// Takes the attempt's Pod one step further, or reports how it stands.
    pub async fn run(
        &self,
        order_stands: impl AsyncFnOnce() -> Result<bool, CallError>,
    ) -> Result<StepReport, CallError> {
        let Some(stored) = self.task.pod() else { return self.prepare().await };
        let pods = collection::<Pod>(&stored.namespace);
        let Some(pod) = self.find(stored).await? else {
            return Ok(StepReport::Lost(format!("the Pod {} was deleted before its result was seen", stored.name)));
        };
        Ok(match step_pod::progress(&pod) {
            PodProgress::Gated if order_stands().await? => {
                self.api.patch_object(&pods, &pod, step_pod::without_gate(&pod)).await?;
                StepReport::Unfinished("its Pod is starting".into())
            }
            PodProgress::Gated => StepReport::Unfinished("the repair, its policy or its Node has changed".into()),
            PodProgress::Rejected(_) if !stored.started && self.is_same_boot().await? => StepReport::PodChanged(None),
            PodProgress::Running if !stored.started => {
                StepReport::PodChanged(Some(AttemptPod { started: true, ..stored.clone() }))
            }
            PodProgress::Running => StepReport::Running,
            PodProgress::Pending(cause) => StepReport::Unfinished(cause),
            PodProgress::Rejected(cause) | PodProgress::CutShort(cause) => StepReport::Lost(cause),
            PodProgress::Succeeded(output) => StepReport::Done(output),
            PodProgress::Failed(output) => StepReport::Failed(output),
        })
    }

    /// Makes the gated Pod, and has its UID stored.
    async fn prepare(&self) -> Result<StepReport, CallError> {
        let (Some(settings), Some(step)) = (self.settings, self.task.step()) else {
            return Ok(StepReport::Refused(STEP_IS_OFF.into()));
        };
        let (pods, name) =
            (collection::<Pod>(&settings.namespace), step_pod::name(&self.task.repair, self.task.attempt));
        let mut found = self.api.object(&pods, &name).await?;
        if found.is_none() {
            if let Err(cause) = self.create(step, self.task.attempt, false).await? {
                return Ok(StepReport::Refused(cause));
            }
            found = self.api.object(&pods, &name).await?;
        }
        let Some(pod) = found else { return Ok(StepReport::Unfinished("its Pod was deleted at once".into())) };
        if let PodProgress::Rejected(cause) = step_pod::progress(&pod) {
            self.api.delete_object(&pods, &pod).await?;
            return Ok(StepReport::Refused(cause));
        }
        let (namespace, uid) = (settings.namespace.clone(), pod.uid().unwrap_or_default());
        Ok(StepReport::PodChanged(Some(AttemptPod { namespace, name, uid, ..AttemptPod::default() })))
    }

    /// After a boot, the kubelet may also reject a Pod that had begun unseen.
    async fn is_same_boot(&self) -> Result<bool, CallError> {
        let node = unless_missing(self.api.node(&self.task.repair.spec.node_name).await)?;
        Ok(node.zip(self.task.its_attempt()).is_some_and(|(node, attempt)| attempt.is_of_boot(node.boot_id.as_deref())))
    }

    async fn find(&self, stored: &AttemptPod) -> Result<Option<DynamicObject>, CallError> {
        let found = self.api.object(&collection::<Pod>(&stored.namespace), &stored.name).await?;
        Ok(found.filter(|pod| pod.metadata.uid.as_ref() == Some(&stored.uid)))
    }

    /// Ends a Pod whose attempt is over. One that has begun stays, with its log.
    pub async fn stop(&self) -> Result<StepReport, CallError> {
        let done = Ok(StepReport::Done(String::new()));
        let Some(stored) = self.task.pod() else { return done };
        let Some(pod) = self.find(stored).await?.filter(|pod| !step_pod::has_ended(pod)) else { return done };
        let pods = collection::<Pod>(&stored.namespace);
        // Only a kubelet keeps to a deadline.
        if pod.data["status"]["startTime"].is_null() {
            self.api.delete_object(&pods, &pod).await?;
        } else if pod.data["spec"]["activeDeadlineSeconds"] != 1 {
            self.api.patch_object(&pods, &pod, json!({"spec": {"activeDeadlineSeconds": 1}})).await?;
            return Ok(StepReport::Unfinished(String::new()));
        }
        // The kubelet of a dead node never confirms it, and will not start the Pod again either.
        let ended = self.task.its_attempt().and_then(|attempt| attempt.end_time).unwrap_or_default();
        let is_overdue = ended + step_pod::time_to_stop(&pod) <= self.api.wall_clock();
        if is_overdue { done } else { Ok(StepReport::Unfinished(String::new())) }
    }
}

/// Deletes the Pods of steps that have been kept for long enough.
pub async fn prune(client: Client, namespace: String) {
    let pods = Api::<DynamicObject>::namespaced_with(client, &namespace, &collection::<Pod>(&namespace).resource);
    let pruned = async {
        let mut page = ListParams::default().labels(STEP_POD_SELECTOR).limit(100);
        loop {
            let listed = call(pods.list(&page)).await?;
            for pod in listed.items.iter().filter(|pod| step_pod::has_expired(pod, chrono::Utc::now())) {
                unless_missing(call(pods.delete(&pod.name_any(), &DeleteParams::default())).await)?;
            }
            page.continue_token = listed.metadata.continue_.filter(|token| !token.is_empty());
            if page.continue_token.is_none() {
                return Ok::<_, CallError>(());
            }
        }
    };
    if let Err(error) = pruned.await {
        tracing::warn!(namespace, cause = %error, "cannot delete the old Pods of steps, and will try again in an hour");
    }
}
