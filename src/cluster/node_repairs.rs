//! Reads and writes `NodeRepair` objects.

use kube::api::{DeleteParams, ListParams, Patch, PatchParams, PostParams};
use kube::{Api, Client, Resource};
use serde_json::{Value, json};

use super::call::{CallError, call, list, unless_missing};
use crate::api::{Repair, StoredRepair};

#[derive(Clone)]
pub struct RepairApi {
    client: Client,
    field_manager: &'static str,
}

fn readable(stored: StoredRepair) -> Result<Repair, CallError> {
    stored.repair.ok_or_else(|| CallError::Unreachable("its answer is no NodeRepair that this release can read".into()))
}

impl RepairApi {
    pub fn new(client: Client, field_manager: &'static str) -> Self {
        Self { client, field_manager }
    }

    fn api(&self) -> Api<StoredRepair> {
        Api::all(self.client.clone())
    }

    /// `None` if there is none of this name, or this release cannot read it.
    pub async fn get(&self, name: &str) -> Result<Option<Repair>, CallError> {
        Ok(unless_missing(call(self.api().get(name)).await)?.and_then(|stored| stored.repair))
    }

    /// A cluster without the CRD has none.
    pub async fn list(&self) -> Result<Vec<Repair>, CallError> {
        let stored = unless_missing(list(&self.api()).await)?.unwrap_or_default();
        Ok(stored.into_iter().filter_map(|stored| stored.repair).collect())
    }

    /// From the API server's cache, which may be a moment behind. Otherwise the server may read and decode every repair in
    /// etcd, only to drop most.
    pub async fn list_selected(&self, selection: ListParams) -> Result<Vec<Repair>, CallError> {
        let stored = unless_missing(call(self.api().list(&selection.match_any())).await)?;
        Ok(stored.into_iter().flatten().filter_map(|stored| stored.repair).collect())
    }

    pub async fn create(&self, repair: &Repair) -> Result<Repair, CallError> {
        let params = PostParams { field_manager: Some(self.field_manager.into()), ..PostParams::default() };
        let request = kube::core::Request::new(StoredRepair::url_path(&(), None))
            .create(&params, repair.to_json().to_string().into());
        readable(call(self.client.request(request.map_err(kube::Error::BuildRequest)?)).await?)
    }

    /// Stores the status of `repair`, provided that it still has its resourceVersion. The spec is not sent, since it may
    /// have fields that this release does not know.
    pub async fn set_status(&self, repair: &Repair) -> Result<Repair, CallError> {
        let mut metadata =
            json!({"uid": repair.uid, "resourceVersion": repair.resource_version, "labels": repair.labels()});
        if repair.wanted_finalizers() != repair.finalizers {
            metadata["finalizers"] = repair.wanted_finalizers().into();
        }
        self.patch(&repair.name, &json!({"metadata": metadata, "status": repair.status})).await
    }

    pub async fn patch(&self, name: &str, patch: &Value) -> Result<Repair, CallError> {
        let params = PatchParams { field_manager: Some(self.field_manager.into()), ..PatchParams::default() };
        readable(call(self.api().patch(name, &params, &Patch::Merge(patch))).await?)
    }

    pub async fn delete(&self, repair: &Repair) -> Result<(), CallError> {
        unless_missing(call(self.api().delete(&repair.name, &DeleteParams::default())).await).map(drop)
    }
}
