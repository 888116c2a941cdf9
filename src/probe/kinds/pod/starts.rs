//! Reads the Events that `probe::sandboxes` asks for.

use futures::future::try_join_all;
use kube::api::{ApiResource, DynamicObject, ListParams};
use kube::{Api, Client};
use serde_json::Value;

use crate::api::annotations::ACK;
use crate::cluster::{CallError, call};
use crate::probe::error::ProbeError;
use crate::probe::pods::PodSnapshot;
use crate::probe::run::RunContext;
use crate::time::Timestamp;

/// Empty unless Pods cannot start on this node.
pub async fn start_problem(run: &RunContext, pods: &[PodSnapshot]) -> Result<String, ProbeError> {
    let (host, now) = (&run.host, chrono::Utc::now());
    let (node, client) =
        host.node().zip(host.client.get()).ok_or_else(|| ProbeError::internal("there is no cluster"))?;
    host.sandboxes().note_ack(node["metadata"]["annotations"][ACK].as_str().unwrap_or_default(), now);
    let asked = host.sandboxes().choose_to_ask(pods, now);
    let cannot_list = |cause: &dyn std::fmt::Display| {
        let remedy = "the agent needs the right to list Events (chart value agent.readPodEvents=true)";
        ProbeError::CannotObserve(format!("cannot read why Pods have not started: {cause}; {remedy}"))
    };
    let listing = try_join_all(asked.iter().map(|pod| latest_failure(client, pod, &node["metadata"]["name"])));
    // Running into the probe's timeout would be a Fail, which says that the node is at fault.
    let listed = tokio::time::timeout_at(run.early_deadline(), listing).await.map_err(|late| cannot_list(&late))?;
    let mut history = host.sandboxes();
    for (pod, failure) in asked.into_iter().zip(listed.map_err(|error| cannot_list(&error))?) {
        history.note_answer(pod, failure, now);
    }
    Ok(history.problem(pods, now))
}

async fn latest_failure(
    client: &Client,
    pod: &PodSnapshot,
    node: &Value,
) -> Result<Option<(Timestamp, String)>, CallError> {
    // As JSON, since a tenant may write Events too, and one that cannot be decoded must not fail the list.
    let resource = ApiResource::erase::<k8s_openapi::api::core::v1::Event>(&());
    let events = Api::<DynamicObject>::namespaced_with(client.clone(), &pod.namespace, &resource);
    let selection = format!("involvedObject.uid={},reason=FailedCreatePodSandBox", pod.uid);
    let listed = call(events.list(&ListParams::default().fields(&selection).limit(20))).await?;
    let failure = |event: &DynamicObject| {
        let time: Timestamp = event.data["lastTimestamp"].as_str()?.parse().ok()?;
        let is_the_kubelets = event.data["source"]["host"] == *node && time <= chrono::Utc::now();
        is_the_kubelets.then(|| (time, event.data["message"].as_str().unwrap_or_default().to_owned()))
    };
    Ok(listed.iter().filter_map(failure).max())
}
