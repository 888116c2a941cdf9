//! Wraps kube-runtime's watcher to add complete lists, a time limit on listing, backoff, and a check for dead
//! connections.
//!
//! After a restore of etcd from a snapshot, `resourceVersion`s go backwards, and a resumed watch reports nothing. Both
//! roles accept a list even if it is older than what they hold, and list Nodes and policies again when they see a
//! restore.
//!
//! | role | sees a restore when |
//! |---|---|
//! | controller | The Lease, or a Node read after a conflict, has an older version than before. It also lists after every watch error. |
//! | agent | The answer to a write has an older version, or an earlier heartbeat, than it has seen. An agent that writes no heartbeats cannot tell, so it lists after every watch error. |

use std::fmt::Debug;
use std::ops::Range;
use std::time::Duration;

use futures::StreamExt;
use futures::future::OptionFuture;
use futures::stream::BoxStream;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, Resource};
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio::time::Instant;

use super::backoff::Backoff;
use super::call::{CallError, STALL_THRESHOLD};
use crate::telemetry::metrics::{METRICS, count};

/// Pages are small, because each is held in memory twice while it is decoded.
const PAGE_SIZE: u32 = 100;
const PAGE_TIMEOUT: Duration = Duration::from_secs(30);
/// A watch is renewed this often, which bounds how long a silent connection goes unnoticed.
const WATCH_SECONDS: Range<u32> = 90..150;
const SHORT_WATCH_SECONDS: Range<u32> = 20..30;
/// A watch that has lasted this long was healthy, so its failure resets the backoff.
const RESET_BACKOFF_AFTER: Duration = Duration::from_secs(10);

/// How long a watch has to deliver an event after [`Watch::check_liveness`].
const LIVENESS_TIMEOUT: Duration = Duration::from_secs(2);
/// A liveness check restarts no watch that is younger than a minimum age. That age starts at the first value, and
/// doubles with each such restart up to the second.
const MIN_RESTART_AGE: [Duration; 2] = [Duration::from_secs(20), Duration::from_secs(320)];
/// How long a resource must be unknown before it counts as deleted. A server that is starting may briefly not know a
/// CRD.
const MISSING_AFTER: Duration = Duration::from_secs(15);

/// What a watch has seen.
#[derive(Debug)]
pub enum Change<T> {
    /// Every object there is. It comes first, and again whenever the watch could not be resumed.
    Listed(Vec<T>),
    Applied(T),
    Deleted(T),
    /// The cause is logged. A new list follows, or `Resumed`.
    Failed,
    /// The watch goes on from where it failed, and will bring all that was missed.
    Resumed,
}

impl<T> Change<T> {
    pub fn try_map<U, E>(self, mut convert: impl FnMut(T) -> Result<U, E>) -> Result<Change<U>, E> {
        Ok(match self {
            Self::Listed(objects) => Change::Listed(objects.into_iter().map(convert).collect::<Result<_, _>>()?),
            Self::Applied(object) => Change::Applied(convert(object)?),
            Self::Deleted(object) => Change::Deleted(convert(object)?),
            Self::Failed => Change::Failed,
            Self::Resumed => Change::Resumed,
        })
    }
}

/// Like [`Change`], but a list comes object by object. A list that has begun may fail, or begin again, instead of
/// ending.
pub enum WatchStep<T> {
    ListBegan,
    Listed(T),
    ListEnded,
    Applied(T),
    Deleted(T),
    Failed,
    /// It is current again, without a list.
    Resumed,
}

impl<T> WatchStep<T> {
    /// Collects the objects of a list in `listed`, and gives them as one change at its end.
    pub fn into_change(self, listed: &mut Vec<T>) -> Option<Change<T>> {
        match self {
            Self::ListBegan => listed.clear(),
            Self::Listed(object) => listed.push(object),
            Self::ListEnded => return Some(Change::Listed(std::mem::take(listed))),
            Self::Applied(object) => return Some(Change::Applied(object)),
            Self::Deleted(object) => return Some(Change::Deleted(object)),
            Self::Failed => return Some(Change::Failed),
            Self::Resumed => return Some(Change::Resumed),
        }
        None
    }

    pub fn map<U>(self, convert: impl FnOnce(T) -> U) -> WatchStep<U> {
        match self {
            Self::ListBegan => WatchStep::ListBegan,
            Self::Listed(object) => WatchStep::Listed(convert(object)),
            Self::ListEnded => WatchStep::ListEnded,
            Self::Applied(object) => WatchStep::Applied(convert(object)),
            Self::Deleted(object) => WatchStep::Deleted(convert(object)),
            Self::Failed => WatchStep::Failed,
            Self::Resumed => WatchStep::Resumed,
        }
    }
}

type WatcherStream<T> = BoxStream<'static, watcher::Result<Event<T>>>;

/// A list and watch of one resource that restarts by itself after any failure.
pub struct Watch<T> {
    api: Api<T>,
    config: watcher::Config,
    /// For a watch that resumes: changes each time that the server accepts one of its requests.
    accepted: Option<watch::Receiver<()>>,
    renewal_seconds: Range<u32>,
    resource: String,
    stream: Option<WatcherStream<T>>,
    /// While it lists, the deadline for the next page.
    page_deadline: Option<Instant>,
    listed: Vec<T>,
    /// During a liveness check, the time by which an event must arrive.
    liveness_deadline: Option<Instant>,
    began_at: Instant,
    min_restart_age: Duration,
    may_be_missing: bool,
    missing_since: Option<Instant>,
    starts_at: Instant,
    backoff: Backoff,
    /// When it first failed, and the latest cause. A complete list or a resumed watch ends the failure.
    failure: Option<(Instant, String)>,
    is_current: bool,
}

impl<T: Resource<DynamicType = ()> + DeserializeOwned + Clone + Debug + Send + Sync + 'static> Watch<T> {
    /// Watches the objects in all namespaces that match a field selector.
    pub fn new(client: Client, fields: Option<String>) -> Self {
        Self::of(Api::all(client), fields)
    }

    pub fn of(api: Api<T>, fields: Option<String>) -> Self {
        let config = watcher::Config { field_selector: fields, ..watcher::Config::default() }.page_size(PAGE_SIZE);
        Self {
            api,
            config,
            accepted: None,
            renewal_seconds: WATCH_SECONDS,
            resource: T::plural(&()).into_owned(),
            stream: None,
            page_deadline: None,
            listed: Vec::new(),
            liveness_deadline: None,
            began_at: Instant::now(),
            min_restart_age: MIN_RESTART_AGE[0],
            may_be_missing: false,
            missing_since: None,
            starts_at: Instant::now(),
            backoff: Backoff::default(),
            failure: None,
            is_current: false,
        }
    }

    /// Watches only the objects that match a label selector.
    pub fn with_labels(mut self, labels: Option<String>) -> Self {
        self.config.label_selector = labels;
        self
    }

    /// Treats a resource that the server has not known for a while as empty, as when its CRD was deleted.
    pub fn may_be_missing(self) -> Self {
        Self { may_be_missing: true, ..self }
    }

    /// Notices a dead connection sooner, at the cost of more requests. That suits the controller, which has few
    /// replicas.
    pub fn with_short_timeout(self) -> Self {
        Self { renewal_seconds: SHORT_WATCH_SECONDS, ..self }
    }

    /// Lists from the API server's cache. On Kubernetes 1.30, any other list of Pods reads every Pod from etcd.
    pub fn listing_from_cache(mut self) -> Self {
        // The server ignores `resourceVersion=0` in a list with pages.
        (self.config.list_semantic, self.config.page_size) = (watcher::ListSemantic::Any, None);
        self
    }

    /// Goes on from its resourceVersion after an error, so that an outage is not followed by a list from every agent.
    /// Unlike a list, that does not notice a restore of etcd from a snapshot: the caller must, and then [`Self::restart`].
    pub fn resuming(self) -> Self {
        // kube-runtime does not say when it is watching again, and a quiet resource sends no event. Without this signal
        // `pod` probes would see no Pods after an outage until one changes, or every agent would have to list again.
        let (client, (sender, accepted)) = (self.api.into_client(), watch::channel(()));
        let namespace = client.default_namespace().to_owned();
        let observing = tower::service_fn(move |request| {
            let (client, sender) = (client.clone(), sender.clone());
            async move {
                let response = client.send(request).await;
                response.inspect(|response| _ = sender.send_if_modified(|()| response.status().is_success()))
            }
        });
        Self { api: Api::all(Client::new(observing, namespace)), accepted: Some(accepted), ..self }
    }

    /// Lists again on a new connection.
    pub fn restart(&mut self) {
        (self.stream, self.page_deadline, self.liveness_deadline, self.is_current) = (None, None, None, false);
    }

    /// Relists unless an event arrives soon. Call it when another request has timed out, since the connection may be
    /// dead. A server that is merely slow must not get a list from every agent for each timeout, so a young watch gets
    /// longer.
    pub fn check_liveness(&mut self) {
        if self.stream.is_some() && self.page_deadline.is_none() {
            self.liveness_deadline
                .get_or_insert((Instant::now() + LIVENESS_TIMEOUT).max(self.began_at + self.min_restart_age));
        }
    }

    /// Why it is not watching, until it is again.
    pub fn failure(&self) -> Option<&str> {
        self.failure.as_ref().map(|(_, cause)| cause.as_str())
    }

    /// When the watch failed, if it has not relisted since.
    pub fn failed_at(&self) -> Option<Instant> {
        self.failure.as_ref().map(|(since, _)| *since).filter(|_| !self.is_current)
    }

    /// Whether it has delivered a complete list, and has been watching since.
    pub fn is_current(&self) -> bool {
        self.is_current
    }

    /// Waits for the next change. Safe to cancel.
    pub async fn next(&mut self) -> Change<T> {
        loop {
            if let Some(change) = self.step().await.into_change(&mut self.listed) {
                return change;
            }
        }
    }

    /// As [`Watch::next`], but a list comes object by object, so that a large one is never held twice. Safe to cancel.
    pub async fn step(&mut self) -> WatchStep<T> {
        loop {
            if self.starts_at > Instant::now() {
                tokio::time::sleep_until(self.starts_at).await;
            }
            let is_resuming = self.failure.is_some() && self.stream.is_some() && self.page_deadline.is_none();
            let stream = self.stream.get_or_insert_with(|| {
                let config = self.config.clone().timeout(fastrand::u32(self.renewal_seconds.clone()));
                watcher::watcher(self.api.clone(), config).boxed()
            });
            let deadline = self.page_deadline.or(self.liveness_deadline);
            let accepted =
                OptionFuture::from(self.accepted.as_mut().filter(|_| is_resuming).map(watch::Receiver::changed));
            let event = tokio::select! {
                biased;
                Some(Ok(())) = accepted => {
                    tracing::info!(resource = self.resource, "watching again");
                    (self.failure, self.liveness_deadline, self.is_current) = (None, None, true);
                    return WatchStep::Resumed;
                }
                event = stream.next() => event,
                Some(()) = OptionFuture::from(deadline.map(tokio::time::sleep_until)) => None,
            };
            if self.liveness_deadline.take().is_some() && event.is_none() {
                let [shortest, longest] = MIN_RESTART_AGE;
                let was_stable = self.began_at.elapsed() > longest * 2;
                self.min_restart_age = (if was_stable { shortest } else { self.min_restart_age } * 2).min(longest);
                self.restart();
                continue;
            }
            let now = Instant::now();
            return match event {
                Some(Ok(Event::Init)) => {
                    (self.began_at, self.page_deadline, self.is_current) = (now, Some(now + PAGE_TIMEOUT), false);
                    WatchStep::ListBegan
                }
                Some(Ok(Event::InitApply(item))) => {
                    self.page_deadline = Some(now + PAGE_TIMEOUT);
                    WatchStep::Listed(item)
                }
                Some(Ok(Event::InitDone)) => {
                    (self.page_deadline, self.missing_since, self.is_current) = (None, None, true);
                    if self.failure.take().is_some() {
                        tracing::info!(resource = self.resource, "watching again");
                    }
                    WatchStep::ListEnded
                }
                Some(Ok(Event::Apply(item))) => WatchStep::Applied(item),
                Some(Ok(Event::Delete(item))) => WatchStep::Deleted(item),
                // An expired watch is routine, and says nothing about the server's health.
                Some(Err(watcher::Error::WatchError(status))) if status.code == 410 => {
                    self.back_off();
                    self.restart();
                    continue;
                }
                Some(Err(error)) => self.fail(can_resume_after(&error), &cause_of(error)),
                None => match deadline.map(|deadline| deadline.elapsed()).filter(|late| *late >= STALL_THRESHOLD) {
                    Some(late) => self.fail(false, &CallError::Stalled(late)),
                    None => self.fail(false, &CallError::Unreachable("the list timed out".into())),
                },
            };
        }
    }

    fn back_off(&mut self) {
        if self.page_deadline.is_none() && self.starts_at.elapsed() > RESET_BACKOFF_AFTER {
            self.backoff = Backoff::default();
        }
        self.starts_at = Instant::now() + self.backoff.next_wait();
    }

    fn fail(&mut self, can_resume: bool, error: &CallError) -> WatchStep<T> {
        let is_missing = self.may_be_missing && self.page_deadline.is_some() && error.is_not_found();
        self.missing_since = is_missing.then(|| self.missing_since.unwrap_or_else(Instant::now));
        self.back_off();
        match &mut self.accepted {
            Some(accepted) if can_resume && self.page_deadline.is_none() => accepted.mark_unchanged(),
            _ => self.restart(),
        }
        count(&METRICS.watch_errors, "resource", &self.resource);
        let cause = error.to_string();
        if self.failure() != Some(&cause) {
            let remedy = match error.code() {
                Some(404) => "; install the CRD with `nodepulse crd | kubectl apply -f -`",
                Some(401 | 403) => "; check the credentials and their roles",
                _ => "",
            };
            tracing::warn!(resource = self.resource, cause, "cannot watch, and will keep trying{remedy}");
        }
        self.failure = Some((self.failure.take().map_or_else(Instant::now, |(since, _)| since), cause));
        self.is_current = self.missing_since.is_some_and(|since| since.elapsed() > MISSING_AFTER);
        if self.is_current { WatchStep::ListEnded } else { WatchStep::Failed }
    }
}

/// Whether the watcher still has a resourceVersion from which it would miss nothing.
fn can_resume_after(error: &watcher::Error) -> bool {
    use watcher::Error::{WatchError, WatchFailed, WatchStartFailed};
    // The resource is gone, the version is too old, or it is too new for the server.
    const NEED_A_LIST: [u16; 3] = [404, 410, 504];
    match error {
        WatchError(status) | WatchStartFailed(kube::Error::Api(status)) => !NEED_A_LIST.contains(&status.code),
        WatchStartFailed(_) | WatchFailed(kube::Error::ReadEvents(_)) => true,
        _ => false,
    }
}

fn cause_of(error: watcher::Error) -> CallError {
    use watcher::Error::{InitialListFailed, WatchError, WatchFailed, WatchStartFailed};
    match error {
        InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => error.into(),
        WatchError(status) => status.as_ref().into(),
        watcher::Error::NoResourceVersion => CallError::Unreachable(error.to_string()),
    }
}
