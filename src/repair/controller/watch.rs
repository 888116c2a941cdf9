//! The controller's watch of repairs, and how a new leader learns that it has seen all that the old one wrote.
//!
//! A new list would show that, but a year of history takes many seconds to list. So the new leader annotates one repair
//! that has ended, and waits for its watch to bring that write. A watch keeps the order of writes, so every earlier one
//! has arrived by then. If that takes too long, or the write fails, it lists after all.

use std::time::Duration;

use chrono::Utc;
use futures::future::{BoxFuture, OptionFuture};
use kube::Client;
use serde_json::json;
use tokio::time::Instant;

use crate::api::{Repair, StoredRepair};
use crate::cluster::{CallError, RepairApi, Watch, WatchStep};
use crate::runtime::sleep_until;
use crate::snapshot::CONTROLLER;

/// Nothing reads it. Its value only has to differ from the last.
const MARKER_ANNOTATION: &str = "nodepulse.io/leader-changed";
pub const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(5);

pub struct RepairWatch {
    client: Client,
    watch: Watch<StoredRepair>,
    catch_up: Option<CatchUp>,
    /// The write of the marker, while it is in flight.
    write: Option<BoxFuture<'static, Result<Repair, CallError>>>,
}

struct CatchUp {
    repair: String,
    deadline: Instant,
    /// The repair's resourceVersion as the write has returned it, and as the watch has last brought it. Either may come
    /// first.
    written: Option<String>,
    watched: Option<String>,
}

impl RepairWatch {
    pub fn new(client: Client) -> Self {
        let watch = Watch::new(client.clone(), None).may_be_missing().with_short_timeout();
        Self { client, watch, catch_up: None, write: None }
    }

    pub fn relist(&mut self) {
        (self.catch_up, self.write) = (None, None);
        self.watch.restart();
    }

    /// Stops being current until the watch has brought a write to `repair`, which [`WatchStep::Resumed`] then says.
    pub fn catch_up(&mut self, repair: String) {
        if !self.watch.is_current() {
            return self.relist();
        }
        let (api, name) = (RepairApi::new(self.client.clone(), CONTROLLER), repair.clone());
        let patch = json!({"metadata": {"annotations": {MARKER_ANNOTATION: Utc::now()}}});
        self.write = Some(Box::pin(async move { api.patch(&name, &patch).await }));
        self.catch_up =
            Some(CatchUp { repair, deadline: Instant::now() + CATCH_UP_TIMEOUT, written: None, watched: None });
    }

    /// Drops the write of the marker, which only a leader may make.
    pub fn abandon(&mut self) {
        if self.write.is_some() {
            self.relist();
        }
    }

    pub fn is_current(&self) -> bool {
        self.watch.is_current() && self.catch_up.is_none()
    }

    pub fn failure(&self) -> Option<&str> {
        self.watch.failure()
    }

    /// Safe to cancel.
    pub async fn step(&mut self) -> WatchStep<StoredRepair> {
        loop {
            // Equal, and not merely as new: after a restore of etcd, the watch may be ahead of the server.
            if self.catch_up.take_if(|it| it.written.is_some() && it.written == it.watched).is_some() {
                return WatchStep::Resumed;
            }
            tokio::select! {
                biased;
                Some(result) = OptionFuture::from(self.write.as_mut()) => self.take_write(result),
                step = self.watch.step() => {
                    self.take_step(&step);
                    return step;
                }
                () = sleep_until(self.catch_up.as_ref().map(|it| it.deadline)) => self.relist(),
            }
        }
    }

    fn take_write(&mut self, result: Result<Repair, CallError>) {
        self.write = None;
        match (result, &mut self.catch_up) {
            (Ok(repair), Some(catch_up)) => catch_up.written = Some(repair.resource_version),
            _ => self.relist(),
        }
    }

    fn take_step(&mut self, step: &WatchStep<StoredRepair>) {
        match (step, &mut self.catch_up) {
            (WatchStep::Applied(StoredRepair { repair: Some(repair), .. }), Some(catch_up))
                if repair.name == catch_up.repair =>
            {
                catch_up.watched = Some(repair.resource_version.clone())
            }
            // A list that begins now shows all that the marker would.
            (WatchStep::ListBegan | WatchStep::Failed, _) => (self.catch_up, self.write) = (None, None),
            _ => {}
        }
    }
}
