//! Events on Nodes, sent in the background. kube's recorder has no rate limit, and merges Events whose text differs.

use std::collections::HashMap;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::metrics::METRICS;

const QUEUE_LIMIT: usize = 1024;
/// For one node and reason: the Events that may come back to back, and the spacing once those are used up.
const BURST: u32 = 25;
const SUSTAINED_SPACING: Duration = Duration::from_secs(60);
const ATTEMPTS: u32 = 4;
const CALL_LIMIT: Duration = Duration::from_secs(10);
const MESSAGE_LIMIT: usize = 1024;

pub struct Event<'a> {
    pub node_name: &'a str,
    /// `kubectl describe node` finds Events by this.
    pub node_uid: &'a str,
    pub warning: bool,
    pub reason: &'a str,
    pub message: &'a str,
}

pub struct Events {
    component: &'static str,
    /// `None` in a dry run.
    queue: Option<mpsc::Sender<Value>>,
    refilled_at: HashMap<(String, String), Instant>,
}

impl Events {
    pub fn start(client: kube::Client, component: &'static str, dry_run: bool) -> Self {
        let (queue, queued) = mpsc::channel(QUEUE_LIMIT);
        tokio::spawn(deliver(client, queued));
        Self { component, queue: (!dry_run).then_some(queue), refilled_at: HashMap::new() }
    }

    /// Logs the Event and queues it. It never waits.
    pub fn publish(&mut self, event: &Event) {
        if !self.admit(event) {
            METRICS.events_dropped.inc();
            return;
        }
        tracing::info!(node = event.node_name, reason = event.reason, "{}", event.message);
        let now = chrono::Utc::now();
        let time = now.to_rfc3339_opts(chrono::SecondsFormat::Secs, true);
        let prefix = event.node_name[..event.node_name.floor_char_boundary(200)].trim_end_matches(['.', '-']);
        let body = json!({
            "apiVersion": "v1",
            "kind": "Event",
            // Named here, so that a retry cannot make a second one.
            "metadata": {"name": format!("{prefix}.{:x}{:04x}", now.timestamp_micros(), fastrand::u16(..))},
            "involvedObject": {"apiVersion": "v1", "kind": "Node", "name": event.node_name, "uid": event.node_uid},
            "type": if event.warning { "Warning" } else { "Normal" },
            "reason": event.reason,
            "message": event.message[..event.message.floor_char_boundary(MESSAGE_LIMIT)],
            "source": {"component": self.component},
            "reportingComponent": self.component,
            "firstTimestamp": time,
            "lastTimestamp": time,
            "count": 1,
        });
        if self.queue.as_ref().is_some_and(|queue| queue.try_send(body).is_err()) {
            METRICS.events_dropped.inc();
        }
    }

    fn admit(&mut self, event: &Event) -> bool {
        let now = Instant::now();
        if self.refilled_at.len() == self.refilled_at.capacity() {
            self.refilled_at.retain(|_, refilled_at| *refilled_at > now);
        }
        let refilled_at = self.refilled_at.entry((event.node_name.into(), event.reason.into())).or_insert(now);
        let admitted = *refilled_at < now + SUSTAINED_SPACING * (BURST - 1) + Duration::from_millis(1);
        if admitted {
            *refilled_at = (*refilled_at).max(now) + SUSTAINED_SPACING;
        }
        admitted
    }
}

async fn deliver(client: kube::Client, mut queued: mpsc::Receiver<Value>) {
    while let Some(event) = queued.recv().await {
        for attempt in 1..=ATTEMPTS {
            let Err(cause) = create(&client, &event).await else { break };
            if attempt == ATTEMPTS {
                tracing::warn!(cause, "cannot create an Event");
                METRICS.events_dropped.inc();
            } else {
                tokio::time::sleep(Duration::from_secs(attempt.into())).await;
            }
        }
    }
}

async fn create(client: &kube::Client, event: &Value) -> Result<(), String> {
    // A Node has no namespace; its Events live in this one.
    let request = http::Request::post("/api/v1/namespaces/default/events").header("content-type", "application/json");
    let request = request.body(event.to_string().into_bytes()).map_err(|error| error.to_string())?;
    match tokio::time::timeout(CALL_LIMIT, client.request_text(request)).await.map_err(|_| "timed out")? {
        Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(()),
        Err(kube::Error::Api(status)) => Err(status.message),
        other => other.map(drop).map_err(|error| error.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_flood_is_limited_for_its_own_node_and_reason() {
        let mut events = Events { component: "test", queue: None, refilled_at: HashMap::new() };
        let mut admitted = |node_name, reason| {
            let event = Event { node_name, node_uid: "", warning: true, reason, message: "" };
            (0..100).filter(|_| events.admit(&event)).count()
        };
        assert_eq!([admitted("a", "X"), admitted("a", "X"), admitted("a", "Y"), admitted("b", "X")], [25, 0, 25, 25]);
        tokio::time::advance(Duration::from_secs(120)).await;
        assert_eq!(admitted("a", "X"), 2);
    }
}
