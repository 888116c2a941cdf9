//! Hands a node to another operator, by the contract of medik8s's NodeHealthCheck.
//!
//! The object has the template's API version and namespace, its kind without "Template", its `spec.template.spec` as
//! `spec`, and the name of the Node. If the repair has made one of that kind before, the next needs another name.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::{DynamicObject, ObjectMeta, TypeMeta};
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};

use crate::api::{Phase, Repair, StoredRepair, TemplateRef};
use crate::cluster::CallError;
use crate::kube_api::{ApiCollection, KubeApi};
use crate::repair::StepReport;
use crate::snapshot::NodeSnapshot;
use crate::time::rfc3339;

const NODE_NAME: &str = "remediation.medik8s.io/node-name";
const TEMPLATE_NAME: &str = "remediation.medik8s.io/template-name";
/// On a template, it says that the remediator finds the Node by [`NODE_NAME`], whatever the object's name.
const MULTIPLE_TEMPLATES: &str = "remediation.medik8s.io/multiple-templates-support";
const TIMED_OUT: &str = "remediation.medik8s.io/nhc-timed-out";

/// The object that one repair makes from one template.
pub struct RemediationObject<'a, A> {
    api: &'a A,
    repair: &'a Repair,
    template: &'a TemplateRef,
    kind: &'a str,
    name: String,
    objects: ApiCollection,
}

impl<'a, A: KubeApi> RemediationObject<'a, A> {
    /// `None` if the server does not serve its kind.
    pub async fn find(
        api: &'a A,
        repair: &'a Repair,
        attempt: usize,
        template: &'a TemplateRef,
    ) -> Result<Option<Self>, CallError> {
        let kind = template.kind.strip_suffix("Template").unwrap_or(&template.kind);
        let objects = api.collection(&template.api_version, kind, template.namespace.as_deref()).await?;
        let name = object_name(repair, attempt, template);
        Ok(objects.map(|objects| Self { api, repair, template, kind, name, objects }))
    }

    fn label(&self) -> String {
        format!("{} {}", self.kind, self.name)
    }

    /// The object of that name, and whether this repair made it.
    async fn get(&self) -> Result<Option<(DynamicObject, bool)>, CallError> {
        let found = self.api.object(&self.objects, &self.name).await?;
        Ok(found.map(|object| {
            let is_own = object.owner_references().iter().any(|owner| owner.uid == self.repair.uid);
            (object, is_own)
        }))
    }

    async fn own(&self) -> Result<Option<DynamicObject>, CallError> {
        Ok(self.get().await?.and_then(|(object, is_own)| is_own.then_some(object)))
    }

    pub async fn create(&self, snapshot: &NodeSnapshot) -> Result<StepReport, CallError> {
        let (made, node) = (StepReport::Done(format!("made {}", self.label())), &self.repair.spec.node_name);
        match self.get().await? {
            Some((_, true)) => return Ok(made),
            Some((_, false)) => {
                return Ok(StepReport::Refused(format!("{} exists already, and is not this repair's", self.label())));
            }
            None => {}
        }
        let TemplateRef { api_version, kind, name, .. } = self.template;
        let Some(template) = self.beside_template(api_version, kind, name).await? else {
            return Ok(StepReport::Refused(format!(
                "there is no {kind} {name}: correct templateRef's name and namespace"
            )));
        };
        if self.name != *node && !template.annotations().contains_key(MULTIPLE_TEMPLATES) {
            return Ok(StepReport::Refused(format!(
                "the repair has made a {} already, and this template lacks the annotation {MULTIPLE_TEMPLATES}: remove \
                 one of the two steps",
                self.kind
            )));
        }
        let annotations = [(NODE_NAME, node), (TEMPLATE_NAME, &self.template.name)];
        let spec = Some(&template.data["spec"]["template"]["spec"]).filter(|spec| !spec.is_null());
        // The owner makes the garbage collector delete it, should the repair be deleted while no controller runs.
        let owner = OwnerReference {
            api_version: StoredRepair::api_version(&()).into(),
            kind: StoredRepair::kind(&()).into(),
            name: self.repair.name.clone(),
            uid: self.repair.uid.clone(),
            ..OwnerReference::default()
        };
        let object = DynamicObject {
            types: Some(TypeMeta { api_version: self.template.api_version.clone(), kind: self.kind.into() }),
            metadata: ObjectMeta {
                name: Some(self.name.clone()),
                annotations: Some(annotations.map(|(key, value)| (key.to_owned(), value.clone())).into()),
                owner_references: Some([owner].into_iter().chain(self.machine(snapshot).await?).collect()),
                ..ObjectMeta::default()
            },
            data: json!({"spec": spec.unwrap_or(&json!({}))}),
        };
        self.api.create_object(&self.objects, object, false).await?;
        Ok(made)
    }

    /// Failed once the remediator has set the condition Succeeded to False.
    pub async fn check(&self) -> Result<StepReport, CallError> {
        Ok(match self.own().await?.as_ref().and_then(|object| succeeded_condition(object, "False")) {
            Some(failed) => {
                let cause = ["reason", "message"]
                    .into_iter()
                    .filter_map(|field| failed[field].as_str().filter(|text| !text.is_empty()));
                StepReport::Failed(format!(
                    "{} says Succeeded=False: {}",
                    self.label(),
                    cause.collect::<Vec<_>>().join(": ")
                ))
            }
            None => StepReport::Unfinished(String::new()),
        })
    }

    /// Tells the remediator to stop, unless it has done its part: the mark would make it record a failure.
    pub async fn mark_timed_out(&self) -> Result<(), CallError> {
        let is_at_work = |object: &DynamicObject| {
            !object.annotations().contains_key(TIMED_OUT) && succeeded_condition(object, "True").is_none()
        };
        let mark = json!({"metadata": {"annotations": {TIMED_OUT: rfc3339(self.api.wall_clock())}}});
        match self.own().await?.filter(is_at_work) {
            Some(object) => self.api.patch_object(&self.objects, &object, mark).await,
            None => Ok(()),
        }
    }

    /// A remediator takes its taint off the node before it takes its finalizer off the object. So a repair that is yet
    /// to verify the node waits until the object is gone.
    pub async fn delete(&self) -> Result<StepReport, CallError> {
        let Some(object) = self.own().await? else { return Ok(StepReport::Done(String::new())) };
        if object.metadata.deletion_timestamp.is_none() {
            self.api.delete_object(&self.objects, &object).await?;
        }
        let waits = self.repair.status.outcome().0 == Phase::Running && !object.finalizers().is_empty();
        Ok(if waits { StepReport::Unfinished(String::new()) } else { StepReport::Done(String::new()) })
    }

    /// The object of this kind and name in the template's namespace.
    async fn beside_template(
        &self,
        api_version: &str,
        kind: &str,
        name: &str,
    ) -> Result<Option<DynamicObject>, CallError> {
        match self.api.collection(api_version, kind, self.template.namespace.as_deref()).await? {
            Some(collection) => self.api.object(&collection, name).await,
            None => Ok(None),
        }
    }

    /// The node's Machine. Metal3's remediator and others find their host through it, and only as the object's owner.
    /// An owner in another namespace or cluster is none to the garbage collector.
    async fn machine(&self, node: &NodeSnapshot) -> Result<Option<OwnerReference>, CallError> {
        let of_cluster_api =
            node.annotation("cluster.x-k8s.io/cluster-namespace").zip(node.annotation("cluster.x-k8s.io/machine"));
        let of_openshift = node.annotation("machine.openshift.io/machine").and_then(|it| it.split_once('/'));
        for (api_version, machine) in [
            ("cluster.x-k8s.io/v1beta2", of_cluster_api),
            ("cluster.x-k8s.io/v1beta1", of_cluster_api),
            ("machine.openshift.io/v1beta1", of_openshift),
        ] {
            if let Some((_, name)) =
                machine.filter(|(namespace, _)| self.objects.namespace.as_deref() == Some(namespace))
                && let Some(uid) = self.beside_template(api_version, "Machine", name).await?.and_then(|it| it.uid())
            {
                let (api_version, kind, name) = (api_version.into(), "Machine".into(), name.into());
                return Ok(Some(OwnerReference { api_version, kind, name, uid, ..OwnerReference::default() }));
            }
        }
        Ok(None)
    }
}

/// The Node's name, unless an earlier attempt's object has that. Objects stay while the trigger holds.
fn object_name(repair: &Repair, attempt: usize, template: &TemplateRef) -> String {
    let earlier = repair.status.attempts.iter().take(attempt.saturating_sub(1));
    let is_taken = earlier
        .filter_map(|earlier| repair.step_of(earlier)?.remediation.as_ref())
        .any(|step| step.template_ref.kind == template.kind && step.template_ref.namespace == template.namespace);
    if is_taken { format!("{}-{attempt}", repair.name) } else { repair.spec.node_name.clone() }
}

/// The object's condition Succeeded, if it has this status.
fn succeeded_condition<'a>(object: &'a DynamicObject, status: &str) -> Option<&'a Value> {
    let conditions = object.data["status"]["conditions"].as_array()?;
    conditions.iter().find(|condition| condition["type"] == "Succeeded" && condition["status"] == status)
}
