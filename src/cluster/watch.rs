//! kube-runtime's watcher, with whole lists, a time limit on listing, and backoff.

use std::borrow::Cow;
use std::fmt::Debug;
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

const PAGE_SIZE: u32 = 250;
const PAGE_LIMIT: Duration = Duration::from_secs(30);
/// A watch is renewed this often, which bounds how long a silent connection goes unnoticed.
const WATCH_SECONDS: std::ops::Range<u32> = 90..150;
/// A watch that has lasted this long was sound, and the next failure starts the backoff afresh.
const SOUND_AFTER: Duration = Duration::from_secs(10);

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

type Events<T> = BoxStream<'static, watcher::Result<Event<Item<T>>>>;

pub struct Watch<T> {
    start: Box<dyn Fn() -> Events<T> + Send + Sync>,
    resource: String,
    stream: Option<Events<T>>,
    /// The pages so far, and the deadline for the next one.
    listing: Option<(Vec<T>, Instant)>,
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
            start: Box::new(move || {
                watcher::watcher(api.clone(), config.clone().timeout(fastrand::u32(WATCH_SECONDS))).boxed()
            }),
            resource: resource.plural,
            stream: None,
            listing: None,
            starts_at: Instant::now(),
            backoff: Backoff::default(),
            last_failure: None,
        }
    }

    /// Lists again on a new connection. For when another call suggests that this one may have gone silent.
    pub fn restart(&mut self) {
        (self.stream, self.listing) = (None, None);
    }

    /// Why it is not watching, until it has listed again.
    pub fn failure(&self) -> Option<&str> {
        self.last_failure.as_deref()
    }

    /// Safe to cancel.
    pub async fn next(&mut self) -> Change<T> {
        loop {
            if self.stream.is_none() {
                tokio::time::sleep_until(self.starts_at).await;
            }
            let next = self.stream.get_or_insert_with(&self.start).next();
            let event = match &self.listing {
                Some((_, deadline)) => tokio::time::timeout_at(*deadline, next).await.ok().flatten(),
                None => next.await,
            };
            match event {
                Some(Ok(Event::Init)) => self.listing = Some((Vec::new(), Instant::now() + PAGE_LIMIT)),
                Some(Ok(Event::InitApply(item))) => {
                    if let Some((items, deadline)) = &mut self.listing {
                        items.push(item.object);
                        *deadline = Instant::now() + PAGE_LIMIT;
                    }
                }
                Some(Ok(Event::InitDone)) => {
                    if self.last_failure.take().is_some() {
                        tracing::info!(resource = self.resource, "watching again");
                    }
                    return Change::Listed(self.listing.take().map(|(items, _)| items).unwrap_or_default());
                }
                Some(Ok(Event::Apply(item))) => return Change::Applied(item.object),
                Some(Ok(Event::Delete(item))) => return Change::Deleted(item.object),
                // An expired watch is routine, and says nothing about the server's health.
                Some(Err(watcher::Error::WatchError(status))) if status.code == 410 => self.start_over(),
                Some(Err(error)) => return self.fail(&cause_of(error)),
                None => return self.fail(&CallError::Unreachable("the list timed out".into())),
            }
        }
    }

    fn start_over(&mut self) {
        if self.listing.is_none() && self.starts_at.elapsed() > SOUND_AFTER {
            self.backoff = Backoff::default();
        }
        self.restart();
        self.starts_at = Instant::now() + self.backoff.next_wait();
    }

    fn fail(&mut self, error: &CallError) -> Change<T> {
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
        Change::Failed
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
