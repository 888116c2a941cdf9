//! Watches this node's Pods, but only while a probe needs them.

use std::convert::Infallible;
use std::sync::Arc;

use kube::Client;
use tokio::sync::Notify;

use crate::cluster::{Change, TrimmedPod, Watch};
use crate::probe::{Host, PodSnapshot, Pods, Sandbox};
use crate::time::Timestamp;

/// Starts a task that keeps `host.pods` up to date for as long as the process runs. `relist` makes it list again.
pub fn follow(client: Client, host: Arc<Host>, node_name: &str, relist: Arc<Notify>) {
    let fields = format!("spec.nodeName={node_name},status.phase!=Succeeded,status.phase!=Failed");
    host.pods.edit(|pods| *pods = Pods::Awaited);
    tokio::spawn(async move {
        loop {
            host.pods.wait_for_subscriber().await;
            let mut watch = Watch::new(client.clone(), Some(fields.clone())).listing_from_cache().resuming();
            let mut suspended = None;
            loop {
                tokio::select! {
                    () = host.pods.wait_until_unsubscribed() => break,
                    () = relist.notified() => watch.restart(),
                    change = watch.next() => {
                        // Here, since a Pod may have come and gone before a probe runs.
                        let note = |pod: &PodSnapshot| host.sandboxes().note(pod);
                        let Ok(change) = change.try_map(|pod| Ok::<_, Infallible>(snapshot(pod)).inspect(note));
                        host.pods.edit(|pods| apply(pods, &mut suspended, change));
                    }
                }
            }
            host.pods.edit(|pods| *pods = Pods::Awaited);
        }
    });
}

/// While the watch is down, probes see no Pods. Those that were known wait in `suspended` for it to resume.
fn apply(pods: &mut Pods, suspended: &mut Option<Pods>, change: Change<PodSnapshot>) {
    if let Some(known) = suspended.take() {
        *pods = known;
    }
    match (change, pods) {
        (Change::Listed(all), pods) => *pods = Pods::Known(all.into_iter().map(by_uid).collect()),
        (Change::Failed, pods) => *suspended = Some(std::mem::replace(pods, Pods::Unwatched)),
        (Change::Applied(pod), Pods::Known(known)) => known.extend([by_uid(pod)]),
        (Change::Deleted(pod), Pods::Known(known)) => _ = known.remove(&pod.uid),
        (Change::Applied(_) | Change::Deleted(_) | Change::Resumed, _) => {}
    }
}

fn by_uid(pod: PodSnapshot) -> (String, PodSnapshot) {
    (pod.uid.clone(), pod)
}

fn snapshot(TrimmedPod { metadata, status, is_on_host_network, .. }: TrimmedPod) -> PodSnapshot {
    let mut conditions = status.conditions.iter().flatten();
    let sandbox = conditions.find(|found| found.type_ == "PodReadyToStartContainers").and_then(|found| {
        let time = Timestamp::from_timestamp(found.last_transition_time.as_ref()?.0.as_second(), 0)?;
        Some(if found.status == "True" { Sandbox::Made(time) } else { Sandbox::Awaited(time) })
    });
    let is_ready = status.conditions.iter().flatten().any(|found| found.type_ == "Ready" && found.status == "True");
    let containers = status.container_statuses.iter().chain(&status.init_container_statuses).flatten();
    let is_running = status.phase.as_deref() == Some("Running") && metadata.deletion_timestamp.is_none();
    PodSnapshot {
        sandbox: sandbox.filter(|_| !is_on_host_network && metadata.deletion_timestamp.is_none()).unwrap_or_default(),
        uid: metadata.uid.unwrap_or_default(),
        name: metadata.name.unwrap_or_default(),
        address: status.pod_ip.as_ref().filter(|_| is_running).and_then(|address| address.parse().ok()),
        namespace: metadata.namespace.unwrap_or_default(),
        labels: metadata.labels.unwrap_or_default(),
        is_on_host_network,
        ready: is_ready && metadata.deletion_timestamp.is_none(),
        restarts: containers.filter_map(|container| u64::try_from(container.restart_count).ok()).sum(),
    }
}
