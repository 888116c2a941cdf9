//! The Pods of `pod` steps: what the scheduler and the kubelet do with them. Every PodTemplate exists, and has one
//! container that is named after it.

use std::time::Duration;

use kube::api::DynamicObject;
use serde::Deserialize;
use serde_json::{Value, json};

use super::server::{POD, Server, answer};
use super::step_behaviour::StepBehaviour;
use crate::cluster::CallError;
use crate::repair::controller::step_pod::has_ended;
use crate::time::{Timestamp, rfc3339};

const STEP_TIME: Duration = Duration::from_secs(5);

/// The name of the node under repair.
pub fn repaired_node(pod: &DynamicObject) -> &str {
    pod.data["spec"]["containers"][0]["env"][0]["value"].as_str().unwrap_or_default()
}

fn template_name(pod: &DynamicObject) -> &str {
    pod.data["spec"]["containers"][0]["name"].as_str().unwrap_or_default()
}

impl Server {
    pub(super) fn pod_template(name: &str) -> Option<DynamicObject> {
        let spec = json!({"containers": [{"name": name}], "terminationGracePeriodSeconds": 1});
        DynamicObject::deserialize(json!({"metadata": {"name": name}, "template": {"spec": spec}})).ok()
    }

    fn pod_behaviour(&self, pod: &DynamicObject) -> StepBehaviour {
        let of = |template: &str| self.pod_behaviours.get(&(repaired_node(pod).to_owned(), template.to_owned()));
        of(template_name(pod)).or(of("")).copied().unwrap_or(StepBehaviour::Completes(STEP_TIME))
    }

    pub(super) fn admit(&self, pod: &DynamicObject) -> Result<(), CallError> {
        let is_refused = self.pod_behaviour(pod) == StepBehaviour::IsNotAllowed;
        if is_refused { Err(answer(403, "the test lets admission refuse it")) } else { Ok(()) }
    }

    pub fn run_step_pods(&mut self) {
        let pods = self.stored.objects.iter().filter(|((kind, _), pod)| kind == POD && !has_ended(pod));
        let changed: Vec<_> = pods.filter_map(|(_, pod)| Some((pod.clone(), self.next_status(pod)?))).collect();
        for (pod, status) in changed.into_iter().filter(|(pod, status)| pod.data["status"] != *status) {
            let version = Some(self.next_version());
            self.edit_object(&pod, |stored| {
                (stored.data["status"], stored.metadata.resource_version) = (status, version)
            });
        }
    }

    /// `None` while no kubelet works on it.
    fn next_status(&self, pod: &DynamicObject) -> Option<Value> {
        let (spec, status, now) = (&pod.data["spec"], &pod.data["status"], self.wall_clock());
        let placement = &spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
        let is_on_the_node = placement["nodeSelectorTerms"][0]["matchFields"][0]["operator"] == "In";
        let node = self.node(repaired_node(pod)).ok().filter(|_| is_on_the_node);
        if spec["schedulingGates"][0].is_object() || (is_on_the_node && !node?.is_ready()) {
            return None;
        }
        let started = status["startTime"].as_str().and_then(|text| text.parse::<Timestamp>().ok());
        let (started, boot_id) = (started.unwrap_or(now), json!(node.and_then(|node| node.boot_id.as_ref())));
        let has_lasted = |time: Duration| started + time <= now;
        let exit = |code: u8, message: &str| json!({"terminated": {"exitCode": code, "message": message}});
        let (phase, state) = match self.pod_behaviour(pod) {
            _ if status.is_object() && status["bootID"] != boot_id => ("Failed", exit(255, "the node was rebooted")),
            _ if has_lasted(Duration::from_secs(spec["activeDeadlineSeconds"].as_u64()?)) => ("Failed", exit(143, "")),
            StepBehaviour::Completes(time) if has_lasted(time) => ("Succeeded", exit(0, "the test lets it complete")),
            StepBehaviour::Fails(time) if has_lasted(time) => ("Failed", exit(1, "the test lets it fail")),
            StepBehaviour::IsDenied => ("Pending", json!({"waiting": {"reason": "ImagePullBackOff"}})),
            _ => ("Running", json!({"running": {}})),
        };
        let containers = [json!({"name": template_name(pod), "state": state})];
        Some(json!({"phase": phase, "startTime": rfc3339(started), "bootID": boot_id, "containerStatuses": containers}))
    }
}
