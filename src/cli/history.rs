//! Reads as much of the stored repairs as a command's answer depends on.
//!
//! Nearly all of a cluster's repairs have ended with the reason Verified, and listing tens of thousands takes the API
//! server seconds. Those matter only if they are recent, or if they count against the limit of a node that is about to be
//! repaired. So the others are read at once, and these when a command asks for them.

use std::collections::BTreeSet;

use chrono::TimeDelta;
use futures::future::try_join_all;
use kube::Client;
use kube::api::ListParams;

use crate::api::{END_TIME_LABEL, FINALLY_FAILED_LABEL, NODE_UID_LABEL, Repair};
use crate::cluster::{CallError, RepairApi};
use crate::snapshot::CONTROLLER;
use crate::time::Timestamp;

/// No budget check looks further back at the repairs of other nodes.
const RECENT: TimeDelta = TimeDelta::days(1);
/// It keeps a request's URL within what proxies take.
const UIDS_IN_A_SELECTOR: usize = 100;

pub struct RepairHistory {
    api: RepairApi,
    /// By the name of the node, and then the oldest first.
    repairs: Vec<Repair>,
    /// What has been read: all that have ended since this time, all of the Nodes with these UIDs, or everything.
    ended_since: Timestamp,
    node_uids: BTreeSet<String>,
    is_complete: bool,
}

impl RepairHistory {
    pub async fn read(client: &Client, now: Timestamp) -> Result<Self, CallError> {
        let (api, ended_since) = (RepairApi::new(client.clone(), CONTROLLER), now - RECENT);
        let mut this = Self { api, repairs: Vec::new(), ended_since, node_uids: BTreeSet::new(), is_complete: false };
        let unusual = ListParams::default().fields("status.reason!=Verified");
        match this.add([unusual, with_labels(FINALLY_FAILED_LABEL), ended_after(ended_since)]).await {
            // Kubernetes 1.30 cannot select custom resources by their fields, and no server can while it fills its cache.
            Err(error) if matches!(error.code(), Some(400 | 429)) => this.add_all().await?,
            added => added?,
        }
        // A later repair of the node may have made up for a `finally` step that failed.
        let failed = this.repairs.iter().filter(|repair| repair.status.failed_finally().is_some());
        let uids: Vec<_> = failed.map(|repair| repair.spec.node_uid.clone()).collect();
        this.add_nodes(uids).await?;
        Ok(this)
    }

    pub fn repairs(&self) -> &[Repair] {
        &self.repairs
    }

    pub fn of_node(&self, name: &str) -> &[Repair] {
        let first = self.repairs.partition_point(|repair| repair.spec.node_name.as_str() < name);
        &self.repairs[first..self.repairs.partition_point(|repair| repair.spec.node_name.as_str() <= name)]
    }

    /// Whether it has all repairs of the Node with this UID.
    pub fn has_node(&self, uid: &str) -> bool {
        self.is_complete || self.node_uids.contains(uid)
    }

    pub async fn add_nodes(&mut self, mut uids: Vec<String>) -> Result<(), CallError> {
        uids.retain(|uid| !self.is_complete && self.node_uids.insert(uid.clone()));
        let selector = |uids: &[String]| with_labels(&format!("{NODE_UID_LABEL} in ({})", uids.join(",")));
        self.add(uids.chunks(UIDS_IN_A_SELECTOR).map(selector)).await
    }

    pub async fn add_ended_since(&mut self, time: Timestamp) -> Result<(), CallError> {
        let is_new = !self.is_complete && time < self.ended_since;
        self.ended_since = self.ended_since.min(time);
        self.add(is_new.then(|| ended_after(time))).await
    }

    pub async fn add_all(&mut self) -> Result<(), CallError> {
        let all = self.api.list().await?;
        self.is_complete = true;
        self.insert(all);
        Ok(())
    }

    async fn add(&mut self, selections: impl IntoIterator<Item = ListParams>) -> Result<(), CallError> {
        let lists = try_join_all(selections.into_iter().map(|selection| self.api.list_selected(selection))).await?;
        self.insert(lists.concat());
        Ok(())
    }

    /// The version that was read last replaces an earlier one.
    fn insert(&mut self, mut repairs: Vec<Repair>) {
        repairs.append(&mut self.repairs);
        repairs.sort_by(|a, b| (&a.spec.node_name, a.order()).cmp(&(&b.spec.node_name, b.order())));
        repairs.dedup_by(|later, earlier| later.name == earlier.name);
        self.repairs = repairs;
    }
}

fn with_labels(selector: &str) -> ListParams {
    ListParams::default().labels(selector)
}

fn ended_after(time: Timestamp) -> ListParams {
    with_labels(&format!("{END_TIME_LABEL}>{}", (time.timestamp() - 1).max(0)))
}
