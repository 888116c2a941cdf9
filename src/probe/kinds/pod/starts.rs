//! Reads the Events that `probe::host::sandboxes` asks for.

use std::time::Duration;

use futures::future::try_join_all;
use kube::api::{ApiResource, DynamicObject, ListParams};
use kube::{Api, Client};
use serde_json::Value;

use crate::api::annotations::ACK;
use crate::cluster::{CallError, call};
use crate::probe::error::ProbeError;
use crate::probe::host::pods::PodSnapshot;
use crate::probe::host::sandboxes::SandboxEvent;
use crate::probe::run::RunContext;
use crate::time::Timestamp;

/// The kubelet combines similar Events from the tenth on, so a Pod has far fewer.
const EVENTS_OF_A_POD: u32 = 100;
/// The kubelet sends an Event about a Pod every 5 minutes however much it is throttled, so a failure that lasts is newer.
const OLDEST_EVENT: Duration = Duration::from_secs(15 * 60);

/// Empty unless Pods cannot start on this node.
pub async fn start_problem(run: &RunContext, pods: &[PodSnapshot]) -> Result<String, ProbeError> {
    let (host, now) = (&run.host, chrono::Utc::now());
    let (node, client) =
        host.node().zip(host.client.get()).ok_or_else(|| ProbeError::internal("there is no cluster"))?;
    host.sandboxes().note_ack(node["metadata"]["annotations"][ACK].as_str().unwrap_or_default(), now);
    let uptime = host.uptime().map_err(|error| ProbeError::from_io("read the uptime", error))?;
    let asked = host.sandboxes().choose_to_ask(pods, uptime, now);
    let cannot_list = |cause: &dyn std::fmt::Display| {
        let remedy = "the agent needs the right to list Events (chart value agent.readPodEvents=true)";
        ProbeError::CannotObserve(format!("cannot read why Pods have not started: {cause}; {remedy}"))
    };
    let listing = try_join_all(asked.iter().map(|pod| latest_event(client, pod, &node["metadata"]["name"])));
    // Running into the probe's timeout would be a Fail, which says that the node is at fault.
    let listed = tokio::time::timeout_at(run.early_deadline(), listing).await.map_err(|late| cannot_list(&late))?;
    let mut history = host.sandboxes();
    for (pod, event) in asked.into_iter().zip(listed.map_err(|error| cannot_list(&error))?) {
        history.note_answer(pod, event, now);
    }
    Ok(history.problem(pods, now))
}

/// The kubelet raises `SandboxChanged`, and nothing else, for as long as it cannot remove a Pod's old sandbox.
async fn latest_event(client: &Client, pod: &PodSnapshot, node: &Value) -> Result<Option<SandboxEvent>, CallError> {
    // As JSON, since a tenant may write Events too, and one that cannot be decoded must not fail the list.
    let resource = ApiResource::erase::<k8s_openapi::api::core::v1::Event>(&());
    let events = Api::<DynamicObject>::namespaced_with(client.clone(), &pod.namespace, &resource);
    let selection = format!("involvedObject.uid={},source=kubelet", pod.uid);
    let listed = call(events.list(&ListParams::default().fields(&selection).limit(EVENTS_OF_A_POD))).await?;
    let now = chrono::Utc::now();
    let latest = |reasons: &[&str]| {
        let with_reason = listed.iter().filter(|event| reasons.iter().any(|reason| event.data["reason"] == *reason));
        let timed = with_reason.filter_map(|event| {
            let time: Timestamp = event.data["lastTimestamp"].as_str()?.parse().ok()?;
            let is_the_kubelets = event.data["source"]["host"] == *node && (now - OLDEST_EVENT..=now).contains(&time);
            is_the_kubelets.then(|| (time, event.data["message"].as_str().unwrap_or_default().to_owned()))
        });
        timed.max()
    };
    // The kubelet mounts a Pod's volumes before it makes the sandbox, and turns to the images after that.
    let before = latest(&["FailedMount", "FailedMapVolume"]).map(|(time, _)| time);
    let after = latest(&["Pulling", "Pulled", "ErrImageNeverPull", "InspectFailed"]).map(|(time, _)| time);
    Ok(match latest(&["FailedCreatePodSandBox", "SandboxChanged"]) {
        Some((time, message)) if before.max(after) < Some(time) => {
            Some(SandboxEvent::Failed(time, latest(&["FailedCreatePodSandBox"]).map_or(message, |(_, cause)| cause)))
        }
        _ => after.map(SandboxEvent::Made),
    })
}
