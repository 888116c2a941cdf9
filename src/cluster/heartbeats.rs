//! Lets the watch of all Nodes deliver heartbeats in batches, and any other change at once.
//!
//! A process that has just woken up has cold CPU caches, and so takes several times as long for its first event as for
//! the next. Nearly all events are heartbeats: status updates that only renew the `lastHeartbeatTime` of conditions. They
//! can wait a moment. Any event that differs from its Node's previous one only in digits is taken for one, and so is a
//! label that goes from `1` to `2`. No event is dropped, changed or reordered, so the controller is then just
//! [`LONGEST_WAIT`] behind, as it is with a slow watch.
//!
//! Decoding is the work to batch, so this wraps the HTTP body, in which each line is one event in JSON.

use std::hash::BuildHasher;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use foldhash::HashMap;
use futures::future::OptionFuture;
use futures::{Stream, StreamExt, stream};
use http::Request;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Bytes, Frame};
use kube::Client;
use kube::client::Body;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

const LONGEST_WAIT: Duration = Duration::from_millis(250);
/// A change waits until the batch before it is decoded, which takes about a millisecond at this size.
const BATCH_BYTES: usize = 256 * 1024;

/// A client for one watch of Nodes.
pub fn batching_heartbeats(client: Client) -> Client {
    let (namespace, known) = (client.default_namespace().to_owned(), Arc::<Mutex<Fingerprints>>::default());
    let service = tower::service_fn(move |request: Request<Body>| {
        let (client, known) = (client.clone(), Arc::clone(&known));
        let is_watch = request.uri().query().is_some_and(|query| query.split('&').any(|pair| pair == "watch=true"));
        async move {
            let (head, body) = client.send(request).await?.into_parts();
            let body = if is_watch {
                let batches = in_batches(body.into_data_stream(), known);
                StreamBody::new(batches.map(|batch| batch.map(Frame::data))).boxed_unsync()
            } else {
                // A list shows no deletions, so the Nodes that have gone meanwhile would be remembered for ever.
                known.lock().unwrap_or_else(PoisonError::into_inner).by_name.clear();
                body.boxed_unsync()
            };
            Ok::<_, kube::Error>(http::Response::from_parts(head, body))
        }
    });
    Client::new(service, namespace)
}

/// The same bytes as `chunks`. A task of its own collects them, so that the reader is not even woken for a heartbeat.
fn in_batches<E: Send + 'static>(
    mut chunks: impl Stream<Item = Result<Bytes, E>> + Send + Unpin + 'static,
    known: Arc<Mutex<Fingerprints>>,
) -> impl Stream<Item = Result<Bytes, E>> {
    let (sender, mut batches) = mpsc::channel(1);
    tokio::spawn(async move {
        // `held` has complete lines up to `lines_end`, and then the start of the next.
        let (mut held, mut lines_end, mut due) = (Vec::new(), 0, None);
        let error_if_any = loop {
            let is_due = tokio::select! {
                biased;
                () = sender.closed() => return,
                Some(()) = OptionFuture::from(due.map(sleep_until)) => true,
                chunk = chunks.next() => {
                    let Some(Ok(chunk)) = chunk else { break chunk };
                    let (start, mut has_change) = (held.len(), false);
                    held.extend_from_slice(&chunk);
                    for end in memchr::memchr_iter(b'\n', &chunk).map(|at| start + at + 1) {
                        has_change |= !known.lock().unwrap_or_else(PoisonError::into_inner).repeats(&held[lines_end..end]);
                        lines_end = end;
                        due.get_or_insert_with(|| Instant::now() + LONGEST_WAIT);
                    }
                    has_change || lines_end >= BATCH_BYTES
                }
            };
            if is_due {
                _ = sender.send(Ok(Bytes::copy_from_slice(&held[..lines_end]))).await;
                held.drain(..lines_end);
                (lines_end, due) = (0, None);
            }
        };
        for last in [Ok(held.into())].into_iter().chain(error_if_any) {
            _ = sender.send(last).await;
        }
    });
    stream::poll_fn(move |context| batches.poll_recv(context))
}

/// A fingerprint of each Node's latest event.
///
/// It is the sum of a random weight for each byte but the digits. So it ignores times, versions and the readings in
/// messages, and also the order of `managedFields`, which the server sorts by time.
struct Fingerprints {
    weights: [u32; 256],
    /// The keys are hashes of the names.
    by_name: HashMap<u64, u32>,
}

impl Default for Fingerprints {
    fn default() -> Self {
        let mut weights = std::array::from_fn(|_| fastrand::u32(..));
        weights[usize::from(b'0')..=usize::from(b'9')].fill(0);
        Self { weights, by_name: HashMap::default() }
    }
}

impl Fingerprints {
    /// Remembers an event, and returns whether it has the fingerprint of its Node's previous one.
    fn repeats(&mut self, event: &[u8]) -> bool {
        const NAME: &[u8] = br#""name":""#;
        // The server puts the Node's own name before any other. Errors and bookmarks have none.
        let Some(at) = memchr::memmem::find(event, NAME) else { return false };
        let name = self.by_name.hasher().hash_one(event[at + NAME.len()..].split(|byte| *byte == b'"').next());
        if event.starts_with(br#"{"type":"DELETED""#) {
            self.by_name.remove(&name);
            return false;
        }
        let sum = event.iter().fold(0, |sum: u32, byte| sum.wrapping_add(self.weights[usize::from(*byte)]));
        self.by_name.insert(name, sum) == Some(sum)
    }
}

#[cfg(test)]
mod tests {
    use futures::channel::mpsc::{UnboundedSender, unbounded};
    use proptest::prelude::*;

    use super::*;

    fn event(type_: &str, name: &str, status: &str, time: u32) -> String {
        format!(r#"{{"type":"{type_}","object":{{"name":"{name}","status":"{status}","time":"{time}"}}}}"#) + "\n"
    }

    type Chunk = Result<Bytes, &'static str>;

    fn watch() -> (UnboundedSender<Chunk>, impl Stream<Item = Chunk>) {
        let (server, chunks) = unbounded();
        (server, in_batches(chunks, Arc::default()))
    }

    #[tokio::test(start_paused = true)]
    async fn only_heartbeats_wait() {
        let (server, mut batches) = watch();
        let (beat, change) = (|time| event("MODIFIED", "n1", "False", time), event("MODIFIED", "n1", "True", 9));
        let many = beat(3).repeat(BATCH_BYTES / beat(3).len() + 1);
        for (events, wait) in [
            (vec![beat(1)], Duration::ZERO),
            (vec![beat(2), beat(300)], LONGEST_WAIT),
            (vec![many], Duration::ZERO),
            (vec![beat(4), change], Duration::ZERO),
            // Back to what it said before, and then what only another Node has said.
            (vec![beat(10)], Duration::ZERO),
            (vec![event("MODIFIED", "n2", "False", 10)], Duration::ZERO),
            // A real change is taken for a heartbeat if it is only in digits.
            (vec![event("MODIFIED", "n2", "False7", 10)], LONGEST_WAIT),
            (vec![beat(11), event("DELETED", "n1", "False", 12)], Duration::ZERO),
            (vec!["{\"type\":\"ERROR\"}\n".to_owned()], Duration::ZERO),
        ] {
            let sent = Instant::now();
            for event in &events {
                server.unbounded_send(Ok(event.clone().into())).unwrap();
            }
            assert_eq!((batches.next().await, sent.elapsed()), (Some(Ok(events.concat().into())), wait));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn an_abandoned_watch_closes_its_connection() {
        let (server, batches) = watch();
        drop(batches);
        tokio::time::sleep(LONGEST_WAIT).await;
        assert!(server.is_closed());
    }

    #[test]
    fn a_deleted_node_is_forgotten() {
        let mut known = Fingerprints::default();
        for (type_, remembered) in [("ADDED", 1), ("DELETED", 0)] {
            known.repeats(event(type_, "n1", "False", 1).as_bytes());
            assert_eq!(known.by_name.len(), remembered);
        }
    }

    proptest! {
        #[test]
        fn every_byte_arrives_in_order_and_before_the_error(text in r#"("name":"[ab]"[x1]?\n|[x\n])*"#, size in 1..40_usize) {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
            let mut arrived: Vec<_> = runtime.block_on(async {
                let (server, batches) = watch();
                let chunks = text.as_bytes().chunks(size).map(|chunk| Ok(Bytes::copy_from_slice(chunk)));
                chunks.chain([Err("reset")]).for_each(|chunk| server.unbounded_send(chunk).unwrap());
                batches.collect().await
            });
            prop_assert_eq!(arrived.pop(), Some(Err("reset")));
            prop_assert_eq!(arrived.into_iter().flat_map(Result::unwrap).collect::<Vec<_>>(), text.as_bytes());
        }
    }
}
