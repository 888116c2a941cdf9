//! kube-runtime's watcher, with whole lists, a time limit on listing, and backoff.

use std::borrow::Cow;
use std::fmt::Debug;
use std::ops::Range;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::BoxStream;
use kube::api::{ApiResource, ObjectMeta};
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, Resource};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use tokio::time::Instant;

use super::{Backoff, CallError};
use crate::telemetry::metrics::{METRICS, count};

/// A page is in memory whole, and twice, while it is decoded.
const PAGE_SIZE: u32 = 100;
const PAGE_LIMIT: Duration = Duration::from_secs(30);
/// A watch is renewed this often, which bounds how long a silent connection goes unnoticed.
const WATCH_SECONDS: Range<u32> = 90..150;
const CLOSE_WATCH_SECONDS: Range<u32> = 20..30;
/// A watch that has lasted this long was sound, and the next failure starts the backoff afresh.
const SOUND_AFTER: Duration = Duration::from_secs(10);

const SIGN_LIMIT: Duration = Duration::from_secs(2);
/// A watch is not taken for silent before it is this old. The age doubles each time that one is, up to the second.
const SUSPECTED_AFTER: [Duration; 2] = [Duration::from_secs(20), Duration::from_secs(320)];
/// A server that is starting may not know a CRD for a moment.
const MISSING_AFTER: Duration = Duration::from_secs(15);

/// Anything that can be decoded from a watched object.
pub trait Versioned: DeserializeOwned + Clone + Debug + Send + 'static {
    fn resource_version(&self) -> &str;
}

impl Versioned for Value {
    fn resource_version(&self) -> &str {
        self["metadata"]["resourceVersion"].as_str().unwrap_or_default()
    }
}

/// Whether a watch is delivering a version from before one that a write has already returned.
pub fn is_older(version: &str, than: &str) -> bool {
    version.parse::<u64>().ok().zip(than.parse::<u64>().ok()).is_some_and(|(version, than)| version < than)
}

#[derive(Debug)]
pub enum Change<T> {
    /// Every object there is. It comes first, and again after each failure.
    Listed(Vec<T>),
    Applied(T),
    Deleted(T),
    /// The cause is logged, and a new list follows.
    Failed,
}

/// A [`Change`], with lists taken apart. A list that has begun may fail, or begin again, instead of ending.
pub enum Step<T> {
    ListBegan,
    Listed(T),
    ListEnded,
    Applied(T),
    Deleted(T),
    Failed,
}

type Events<T> = BoxStream<'static, watcher::Result<Event<Item<T>>>>;

pub struct Watch<T> {
    start: Box<dyn Fn(u32) -> Events<T> + Send + Sync>,
    renewal_seconds: Range<u32>,
    resource: String,
    stream: Option<Events<T>>,
    /// While it lists, the deadline for the next page.
    page_due: Option<Instant>,
    listed: Vec<T>,
    /// While it is suspected of silence, the deadline for a sign of life.
    sign_due: Option<Instant>,
    began_at: Instant,
    suspected_after: Duration,
    may_be_missing: bool,
    missing_since: Option<Instant>,
    starts_at: Instant,
    backoff: Backoff,
    last_failure: Option<String>,
}

impl<T: Versioned> Watch<T> {
    /// Watches the objects of `K` in all namespaces that match a field selector, decoded as `T`.
    pub fn new<K: Resource<DynamicType = ()>>(client: Client, fields: Option<String>) -> Self {
        let resource = ApiResource::erase::<K>(&());
        let api = Api::<Item<T>>::all_with(client, &resource);
        let config = watcher::Config { field_selector: fields, ..watcher::Config::default() }.page_size(PAGE_SIZE);
        Self {
            start: Box::new(move |seconds| watcher::watcher(api.clone(), config.clone().timeout(seconds)).boxed()),
            renewal_seconds: WATCH_SECONDS,
            resource: resource.plural,
            stream: None,
            page_due: None,
            listed: Vec::new(),
            sign_due: None,
            began_at: Instant::now(),
            suspected_after: SUSPECTED_AFTER[0],
            may_be_missing: false,
            missing_since: None,
            starts_at: Instant::now(),
            backoff: Backoff::default(),
            last_failure: None,
        }
    }

    /// Takes a collection that the server has not known for a while to be empty, as that of a deleted CRD is.
    pub fn may_be_missing(self) -> Self {
        Self { may_be_missing: true, ..self }
    }

    /// Notices silence sooner, for more requests. That suits the controller, of which there are few.
    pub fn closely(self) -> Self {
        Self { renewal_seconds: CLOSE_WATCH_SECONDS, ..self }
    }

    /// Lists again on a new connection.
    pub fn restart(&mut self) {
        (self.stream, self.page_due, self.sign_due) = (None, None, None);
    }

    /// For when another call suggests that the connection has gone silent. It lists again unless it delivers soon. A
    /// server that is merely slow must not get a list from everyone for each call that times out, so a young watch
    /// gets longer.
    pub fn suspect(&mut self) {
        if self.stream.is_some() && self.page_due.is_none() {
            self.sign_due.get_or_insert((Instant::now() + SIGN_LIMIT).max(self.began_at + self.suspected_after));
        }
    }

    /// Why it is not watching, until it has listed again.
    pub fn failure(&self) -> Option<&str> {
        self.last_failure.as_deref()
    }

    /// Safe to cancel.
    pub async fn next(&mut self) -> Change<T> {
        loop {
            match self.step().await {
                Step::ListBegan => self.listed.clear(),
                Step::Listed(object) => self.listed.push(object),
                Step::ListEnded => return Change::Listed(std::mem::take(&mut self.listed)),
                Step::Applied(object) => return Change::Applied(object),
                Step::Deleted(object) => return Change::Deleted(object),
                Step::Failed => return Change::Failed,
            }
        }
    }

    /// As [`Watch::next`], but a list comes object by object, so that a large one is never held twice. Safe to cancel.
    pub async fn step(&mut self) -> Step<T> {
        loop {
            if self.stream.is_none() {
                tokio::time::sleep_until(self.starts_at).await;
            }
            let next =
                self.stream.get_or_insert_with(|| (self.start)(fastrand::u32(self.renewal_seconds.clone()))).next();
            let event = match self.page_due.or(self.sign_due) {
                Some(deadline) => tokio::time::timeout_at(deadline, next).await.ok().flatten(),
                None => next.await,
            };
            if self.sign_due.take().is_some() && event.is_none() {
                let [shortest, longest] = SUSPECTED_AFTER;
                let was_calm = self.began_at.elapsed() > longest * 2;
                self.suspected_after = (if was_calm { shortest } else { self.suspected_after } * 2).min(longest);
                self.restart();
                continue;
            }
            let now = Instant::now();
            return match event {
                Some(Ok(Event::Init)) => {
                    (self.began_at, self.page_due) = (now, Some(now + PAGE_LIMIT));
                    Step::ListBegan
                }
                Some(Ok(Event::InitApply(item))) => {
                    self.page_due = Some(now + PAGE_LIMIT);
                    Step::Listed(item.object)
                }
                Some(Ok(Event::InitDone)) => {
                    (self.page_due, self.missing_since) = (None, None);
                    if self.last_failure.take().is_some() {
                        tracing::info!(resource = self.resource, "watching again");
                    }
                    Step::ListEnded
                }
                Some(Ok(Event::Apply(item))) => Step::Applied(item.object),
                Some(Ok(Event::Delete(item))) => Step::Deleted(item.object),
                // An expired watch is routine, and says nothing about the server's health.
                Some(Err(watcher::Error::WatchError(status))) if status.code == 410 => {
                    self.start_over();
                    continue;
                }
                Some(Err(error)) => self.fail(&cause_of(error)),
                None => self.fail(&CallError::Unreachable("the list timed out".into())),
            };
        }
    }

    fn start_over(&mut self) {
        if self.page_due.is_none() && self.starts_at.elapsed() > SOUND_AFTER {
            self.backoff = Backoff::default();
        }
        self.restart();
        self.starts_at = Instant::now() + self.backoff.next_wait();
    }

    fn fail(&mut self, error: &CallError) -> Step<T> {
        let is_missing = self.may_be_missing && self.page_due.is_some() && error.code() == Some(404);
        self.missing_since = is_missing.then(|| self.missing_since.unwrap_or_else(Instant::now));
        self.start_over();
        count(&METRICS.watch_errors, "resource", &self.resource);
        let cause = error.to_string();
        if self.last_failure.as_ref() != Some(&cause) {
            let remedy = match error.code() {
                Some(404) => "; install the CRD with `nodepulse crd | kubectl apply -f -`",
                Some(401 | 403) => "; check the credentials and their roles",
                _ => "",
            };
            tracing::warn!(resource = self.resource, cause, "cannot watch, and will keep trying{remedy}");
        }
        self.last_failure = Some(cause);
        if self.missing_since.is_some_and(|since| since.elapsed() > MISSING_AFTER) {
            Step::ListEnded
        } else {
            Step::Failed
        }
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

/// Gives `T` the little that the watcher needs of a Kubernetes object.
#[derive(Clone, Debug)]
struct Item<T> {
    metadata: ObjectMeta,
    object: T,
}

impl<'de, T: Versioned> Deserialize<'de> for Item<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let object = T::deserialize(deserializer)?;
        let resource_version = Some(object.resource_version().to_owned());
        Ok(Self { metadata: ObjectMeta { resource_version, ..ObjectMeta::default() }, object })
    }
}

impl<T> Resource for Item<T> {
    type DynamicType = ApiResource;
    type Scope = kube::core::DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        resource.kind.as_str().into()
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        resource.group.as_str().into()
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        resource.version.as_str().into()
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        resource.plural.as_str().into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
