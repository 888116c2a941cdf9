//! The Pod of a `pod` step: how it is made from its template, and what its status says.
//!
//! Both stay JSON, so that a template may use fields of a later Kubernetes than this release knows.

use std::time::Duration;

use kube::ResourceExt;
use kube::api::{DynamicObject, ObjectMeta, TypeMeta};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::api::{NODE_UID_LABEL, PodStep, Repair, RepairStep};
use crate::snapshot::{AppliedAction, Effect, NodeSnapshot};
use crate::time::Timestamp;

pub const STEP_POD_SELECTOR: &str = "nodepulse.io/repair-uid";
const GATE: &str = "nodepulse.io/recorded";
/// The name of the init container, and of its volume.
const GUARD: &str = "nodepulse-run-once";
const DAY: Duration = Duration::from_secs(86400);

/// The controller's flags for `pod` steps.
#[derive(Clone)]
pub struct StepPodSettings {
    pub namespace: String,
    pub guard_image: String,
}

/// Each text is a line for a person.
#[derive(Debug, PartialEq)]
pub enum PodProgress {
    Gated,
    /// None of its template's containers runs, as while it is unschedulable or its image cannot be pulled.
    Pending(String),
    Running,
    /// The kubelet has refused it, as for a device that is not there yet.
    Rejected(String),
    /// It has ended for a cause that lies outside its containers, and so says nothing about the node.
    CutShort(String),
    Succeeded(String),
    Failed(String),
}

pub fn name(repair: &Repair, attempt: usize) -> String {
    format!("{}-{attempt}", repair.name)
}

fn items(list: &Value) -> impl DoubleEndedIterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Puts `first` before whatever the list has.
fn prepend(list: &mut Value, first: impl IntoIterator<Item = Value>) {
    *list = first.into_iter().chain(items(list).cloned()).collect();
}

/// `template` is a PodTemplate's field of that name, as the API server has validated it.
pub fn build(
    template: &Value,
    settings: &StepPodSettings,
    repair: &Repair,
    (step, attempt): (&RepairStep, usize),
    node: &NodeSnapshot,
) -> DynamicObject {
    let mut spec = Value::Object(template["spec"].as_object().cloned().unwrap_or_default());
    // The step has its timeout to start, and again to run. This ends it even if no controller does.
    let deadline = (2 * step.timeout()).as_secs().min(spec["activeDeadlineSeconds"].as_u64().unwrap_or(u64::MAX));
    (spec["restartPolicy"], spec["activeDeadlineSeconds"]) = ("Never".into(), deadline.into());
    prepend(&mut spec["schedulingGates"], [json!({"name": GATE})]);
    set_variables(&mut spec, repair);
    place(&mut spec, repair, step.pod.as_ref().is_none_or(PodStep::runs_on_the_node), node);
    add_guard(&mut spec, &settings.guard_image);

    let given = ObjectMeta::deserialize(&template["metadata"]).unwrap_or_default();
    let ours = [(STEP_POD_SELECTOR, &repair.uid), (NODE_UID_LABEL, &repair.spec.node_uid)];
    let labels = given.labels.into_iter().flatten().chain(ours.map(|(key, value)| (key.into(), value.clone())));
    let metadata = ObjectMeta {
        name: Some(name(repair, attempt)),
        labels: Some(labels.collect()),
        annotations: given.annotations,
        ..ObjectMeta::default()
    };
    let types = Some(TypeMeta { api_version: "v1".into(), kind: "Pod".into() });
    DynamicObject { types, metadata, data: json!({"spec": spec}) }
}

/// They come first, so that the template's own variables can refer to them.
fn set_variables(spec: &mut Value, repair: &Repair) {
    let conditions =
        repair.spec.trigger.iter().map(|it| format!("{}={}: {}", it.type_, it.status.as_str(), it.message));
    let variables = [
        ("NODE_NAME", repair.spec.node_name.clone()),
        ("NODEPULSE_REPAIR", repair.name.clone()),
        ("NODEPULSE_TRIGGER", conditions.collect::<Vec<_>>().join("\n")),
    ];
    // The kubelet would expand $(NAME) in a value, and a message can quote any line of a log.
    let variables = variables.map(|(name, value)| json!({"name": name, "value": value.replace('$', "$$")}));
    for list in ["initContainers", "containers"] {
        for container in spec.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten() {
            let own = items(&container["env"]).filter(|own| variables.iter().all(|it| it["name"] != own["name"]));
            container["env"] = variables.iter().chain(own).cloned().collect();
            // The attempt can then quote the last line of a failure's log.
            container["terminationMessagePolicy"] = "FallbackToLogsOnError".into();
        }
    }
}

/// By affinity, as for a DaemonSet's Pod. The scheduler then waits for the node's devices, where a kubelet would refuse.
fn place(spec: &mut Value, repair: &Repair, is_on_the_node: bool, node: &NodeSnapshot) {
    spec.as_object_mut().map(|fields| fields.remove("nodeName"));
    let operator = if is_on_the_node { "In" } else { "NotIn" };
    let by_name = json!({"key": "metadata.name", "operator": operator, "values": [repair.spec.node_name]});
    let terms =
        &mut spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"];
    if items(terms).next().is_none() {
        *terms = json!([{}]);
    }
    for term in terms.as_array_mut().into_iter().flatten() {
        prepend(&mut term["matchFields"], [by_name.clone()]);
    }
    if is_on_the_node {
        let effects = node.action_record().applied.values().flat_map(AppliedAction::wanted);
        let taints =
            effects.filter_map(|effect| if let Effect::Taint { key, .. } = effect { Some(&**key) } else { None });
        let keys = taints.chain(repair.spec.startup_taint.as_deref()).chain(["node.kubernetes.io/unschedulable"]);
        prepend(&mut spec["tolerations"], keys.map(|key| json!({"key": key, "operator": "Exists"})));
    }
}

/// A kubelet whose runtime has forgotten a Pod's containers, as in a reboot, starts them again whatever the
/// `restartPolicy`. An emptyDir outlasts that, so this init container fails the second time.
fn add_guard(spec: &mut Value, image: &str) {
    let resources = json!({"cpu": "100m", "memory": "32Mi"});
    let guard = json!({
        "name": GUARD, "image": image, "imagePullPolicy": "IfNotPresent", "args": ["run-once", "/run-once"],
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [{"name": GUARD, "mountPath": "/run-once"}],
        "resources": {"requests": resources, "limits": resources},
        "securityContext": {
            "readOnlyRootFilesystem": true, "allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    });
    prepend(&mut spec["initContainers"], [guard]);
    prepend(&mut spec["volumes"], [json!({"name": GUARD, "emptyDir": {}})]);
    // The restricted Pod Security Standard wants this of each container, unless the Pod says it. A Pod that runs as root
    // would fail it.
    if spec["securityContext"]["runAsUser"] != 0 {
        spec["initContainers"][0]["securityContext"]["runAsNonRoot"] = true.into();
    }
}

/// The merge patch that lets the Pod be scheduled.
pub fn without_gate(pod: &DynamicObject) -> Value {
    let others: Value =
        items(&pod.data["spec"]["schedulingGates"]).filter(|gate| gate["name"] != GATE).cloned().collect();
    json!({"spec": {"schedulingGates": others}})
}

pub fn has_ended(pod: &DynamicObject) -> bool {
    matches!(pod.data["status"]["phase"].as_str(), Some("Succeeded" | "Failed"))
}

/// "Reason: message", from a status, a condition or a container's state.
fn cause(found: &Value) -> String {
    let parts = ["reason", "message"].into_iter().filter_map(|field| found[field].as_str());
    parts.filter(|part| !part.is_empty()).collect::<Vec<_>>().join(": ")
}

pub fn progress(pod: &DynamicObject) -> PodProgress {
    let (spec, status, name) = (&pod.data["spec"], &pod.data["status"], pod.name_any());
    let all = || items(&status["initContainerStatuses"]).chain(items(&status["containerStatuses"]));
    // Sidecars run beside a Pod that is stuck, and are killed at its end.
    let is_sidecar =
        |name: &Value| items(&spec["initContainers"]).any(|it| it["name"] == *name && it["restartPolicy"] == "Always");
    let own = || all().filter(|it| it["name"] != GUARD && !is_sidecar(&it["name"])).map(|it| &it["state"]);
    let failure = own().map(|state| &state["terminated"]).find(|end| end.is_object() && end["exitCode"] != 0);
    let output = |end: &Value| {
        let last_line = end["message"].as_str().and_then(|text| text.lines().rfind(|line| !line.trim().is_empty()));
        let said = match end["reason"].as_str() {
            Some("Unknown" | "ContainerStatusUnknown") => {
                Some("the runtime has lost its container, as in a crash of the node")
            }
            reason => last_line.or(reason.filter(|reason| *reason == "OOMKilled")),
        };
        let (code, said) = (end["exitCode"].as_i64().unwrap_or_default(), said.map(|it| format!(": {it}")));
        format!("exit code {code}{}", said.unwrap_or_default())
    };
    let condition = |type_: &str, wanted: &str| {
        items(&status["conditions"]).find(|it| it["type"] == type_ && it["status"] == wanted)
    };
    let not_started = |found: &Value| format!("the Pod {name} has not started: {}", cause(found));
    match (status["phase"].as_str(), failure) {
        (Some("Succeeded"), _) => {
            PodProgress::Succeeded(output(own().next_back().map_or(&Value::Null, |it| &it["terminated"])))
        }
        (Some("Failed"), Some(end)) if end["reason"] == "StartError" => PodProgress::CutShort(not_started(end)),
        (Some("Failed"), _) if let Some(disruption) = condition("DisruptionTarget", "True") => {
            PodProgress::CutShort(format!("the Pod {name} was stopped: {}", cause(disruption)))
        }
        (Some("Failed"), None) if all().next().is_none() && status["reason"].is_string() => {
            PodProgress::Rejected(not_started(status))
        }
        (Some("Failed"), _)
            if let Some(end) = all().find(|it| it["name"] == GUARD).map(|it| &it["state"]["terminated"])
                && end["exitCode"].as_i64().is_some_and(|code| code != 0) =>
        {
            PodProgress::CutShort(format!("the Pod {name} has no result: {}", cause(end)))
        }
        (Some("Failed"), _) if pod.metadata.deletion_timestamp.is_some() => {
            PodProgress::CutShort(format!("the Pod {name} was deleted"))
        }
        (Some("Failed"), Some(end)) => PodProgress::Failed(output(end)),
        (Some("Failed"), None) => PodProgress::Failed(format!("the Pod {name} has failed. {}", cause(status))),
        _ if items(&spec["schedulingGates"]).any(|gate| gate["name"] == GATE) => PodProgress::Gated,
        _ if own().any(|state| state["running"].is_object()) => PodProgress::Running,
        _ => {
            let waiting = all().map(|it| &it["state"]["waiting"]).filter(|it| it.is_object());
            let stuck = waiting.min_by_key(|it| it["message"].is_null()).or(condition("PodScheduled", "False"));
            PodProgress::Pending(stuck.map_or("its Pod is starting".into(), not_started))
        }
    }
}

/// How long a Pod can take to end once it has been told to.
pub fn time_to_stop(pod: &DynamicObject) -> Duration {
    let grace = pod.data["spec"]["terminationGracePeriodSeconds"].as_u64().unwrap_or(30);
    // A kubelet looks at a Pod's deadline every few seconds.
    Duration::from_secs(grace).min(DAY) + Duration::from_secs(30)
}

/// A Pod is kept for a day after its end, or a week unless it has succeeded.
pub fn has_expired(pod: &DynamicObject, now: Timestamp) -> bool {
    let status = &pod.data["status"];
    let ends = items(&status["containerStatuses"]).map(|it| it["state"]["terminated"]["finishedAt"].as_str());
    let ended = ends.filter_map(|text| text?.parse::<Timestamp>().ok()).max();
    let created = pod.creation_timestamp().and_then(|time| Timestamp::from_timestamp(time.0.as_second(), 0));
    let kept = if status["phase"] == "Succeeded" { DAY } else { 7 * DAY };
    ended.max(created).is_some_and(|since| since + kept <= now)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::{ConditionStatus, TriggerCondition};

    fn built(run_on: &str, spec: &Value) -> Value {
        let step = RepairStep::deserialize(json!({"pod": {"template": "t", "runOn": run_on}})).unwrap();
        let mut repair = Repair::default();
        let (type_, reason, message) = ("C".into(), String::new(), "said $(TOKEN); `reboot`".into());
        let of_repair = std::sync::Arc::make_mut(&mut repair.spec);
        of_repair.trigger = vec![TriggerCondition { type_, status: ConditionStatus::True, reason, message }];
        of_repair.node_name = "n".into();
        let settings = StepPodSettings { namespace: "s".into(), guard_image: "g".into() };
        build(&json!({"spec": spec}), &settings, &repair, (&step, 1), &NodeSnapshot::default()).data["spec"].take()
    }

    #[test]
    fn a_message_stays_text_and_a_template_cannot_choose_the_node() {
        let container = json!({"env": [{"name": "NODE_NAME", "value": "other"}, {"name": "OWN"}]});
        let spec = built("Node", &json!({"nodeName": "other", "containers": [container]}));
        let values: Vec<_> = items(&spec["containers"][0]["env"]).map(|it| it["value"].as_str()).collect();
        assert_eq!(values, [Some("n"), Some(""), Some("C=True: said $$(TOKEN); `reboot`"), None]);
        assert_eq!((&spec["nodeName"], &spec["restartPolicy"]), (&Value::Null, &json!("Never")));
    }

    #[test]
    fn each_of_the_templates_terms_is_narrowed_and_only_the_node_itself_is_tolerated() {
        let terms = json!({"nodeSelectorTerms": [{"matchExpressions": ["a"]}, {"matchExpressions": ["b"]}]});
        let given = json!({"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}});
        for (run_on, operator, tolerations) in [("Node", "In", 1), ("OtherNode", "NotIn", 0)] {
            let spec = built(run_on, &given);
            assert_eq!(spec["affinity"].to_string().matches(&format!(r#""operator":"{operator}""#)).count(), 2);
            assert_eq!(items(&spec["tolerations"]).count(), tolerations);
        }
    }

    #[test]
    fn only_the_exit_of_the_templates_own_container_is_a_failure() {
        let ended = |name, end: Value| json!([{"name": name, "state": {"terminated": end}}]);
        let failed = ended("c", json!({"exitCode": 3, "message": "first\nlast\n"}));
        let evicted = json!([{"type": "DisruptionTarget", "status": "True", "reason": "TerminationByKubelet"}]);
        for (mut status, expected) in [
            (json!({"containerStatuses": failed}), r#"Failed("exit code 3: last")"#),
            (
                json!({"containerStatuses": ended("c", json!({"exitCode": 255, "reason": "Unknown"}))}),
                r#"Failed("exit code 255: the"#,
            ),
            (json!({"containerStatuses": failed, "conditions": evicted}), "CutShort"),
            (json!({"containerStatuses": ended("c", json!({"exitCode": 128, "reason": "StartError"}))}), "CutShort"),
            (json!({"initContainerStatuses": ended(GUARD, json!({"exitCode": 1}))}), "CutShort"),
            (json!({"reason": "UnexpectedAdmissionError"}), "Rejected"),
        ] {
            status["phase"] = "Failed".into();
            let pod = DynamicObject::deserialize(json!({"metadata": {}, "status": status})).unwrap();
            assert!(format!("{:?}", progress(&pod)).starts_with(expected), "{status}");
        }
    }

    #[test]
    fn a_pod_is_kept_for_a_day_or_for_a_week_if_it_failed() {
        let (created, hour) = ("2026-01-01T00:00:00Z", Duration::from_secs(3600));
        for (phase, hours) in [("Succeeded", 24), ("Failed", 168)] {
            let pod = json!({"metadata": {"creationTimestamp": created}, "status": {"phase": phase}});
            let (pod, end) =
                (DynamicObject::deserialize(pod).unwrap(), created.parse::<Timestamp>().unwrap() + hours * hour);
            assert_eq!([end - hour, end].map(|now| has_expired(&pod, now)), [false, true]);
        }
    }
}
