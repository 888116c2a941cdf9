//! Looks at the filesystem that holds one path, or at each that the node has mounted.

use std::io;

use super::find::MountTable;
use super::inspect::{cannot_look_at, inspect};
use crate::api::probe::filesystem::{FilesystemProbe, MountSelector};
use crate::glob::Exclusions;
use crate::probe::error::ProbeError;
use crate::probe::mounts::Mount;
use crate::probe::observation::{Observation, Target};
use crate::probe::root::{HostRoot, ResolvedPath, is_absent};
use crate::probe::run::RunContext;
use crate::probe::targets::calls::{self, BlockingCall, CallResult};

pub async fn observe(settings: &FilesystemProbe, run: &RunContext) -> Result<Observation, ProbeError> {
    let (path, write_test) = (settings.path.clone().unwrap_or_default(), WriteTest::new(settings.write_test, run));
    run.blocking(move |root| {
        let missing =
            || ProbeError::CannotObserve(format!("{path} does not exist: correct path, or narrow the nodeSelector"));
        let resolved = found(&path, root.resolve(&path))?.ok_or_else(missing)?;
        write_test.inspect(root, &path, &resolved, MountTable::read(root)?.mount_of(&resolved)?)
    })
    .await
}

pub async fn observe_all(
    selector: &MountSelector,
    write_test: bool,
    run: &RunContext,
) -> Result<Vec<Target>, ProbeError> {
    let (selector, write_test) = (selector.clone(), WriteTest::new(write_test, run));
    let work = Box::new(move |root: &HostRoot| {
        let exclusions = Exclusions::new(&selector.exclude).map_err(|cause| format!("mounts.exclude {cause}"));
        let table = MountTable::read(root).map_err(|error| error.to_string());
        Ok(match exclusions.and_then(|exclusions| Ok(table?.select(&selector, &exclusions))) {
            Ok(mounts) => CallResult::Listed(mounts.into_iter().map(|mount| call_for(mount, write_test)).collect()),
            Err(cause) => CallResult::Refused(cause),
        })
    });
    let first = BlockingCall { name: "the mount table".into(), key: "mounts".into(), is_listing: true, work };
    calls::observe_all(first, run).await
}

/// The mount point of a Pod's network volume that does not answer, if there is one. It gives up at `deadline`.
pub async fn hung_pod_volume(run: &RunContext, deadline: tokio::time::Instant) -> Option<String> {
    let no_write = WriteTest::new(false, run);
    let work = Box::new(move |root: &HostRoot| {
        let volumes = MountTable::read(root)?.pods_network_volumes();
        Ok(CallResult::Listed(volumes.into_iter().map(|mount| call_for(mount, no_write)).collect()))
    });
    let first = BlockingCall { name: "the mount table".into(), key: "mounts".into(), is_listing: true, work };
    let volumes = calls::observe_until(first, run, deadline).await.ok()?;
    // One that is not listed is the table itself.
    let hangs = |volume: &Target| !volume.is_unlisted && matches!(volume.result, Err(ProbeError::Unreachable(_)));
    volumes.into_iter().find(hangs).map(|volume| volume.name)
}

fn call_for(mount: Mount, write_test: WriteTest) -> BlockingCall {
    let name = mount.point.to_string_lossy().into_owned();
    // With the device in the key, a mount that replaces a hung one is looked at afresh.
    let key = format!("{} {} {name}", if write_test.is_on { "write" } else { "statfs" }, mount.device);
    let path = name.clone();
    let work = Box::new(move |root: &HostRoot| match found(&path, root.resolve(&mount.point))? {
        Some(resolved) => write_test.inspect(root, &path, &resolved, mount).map(CallResult::Observed),
        None => Ok(CallResult::Gone),
    });
    BlockingCall { name, key, is_listing: false, work }
}

fn found(path: &str, resolved: io::Result<ResolvedPath>) -> Result<Option<ResolvedPath>, ProbeError> {
    match resolved {
        Err(error) if is_absent(&error) => Ok(None),
        other => other.map(Some).map_err(|error| cannot_look_at(path, error)),
    }
}

#[derive(Clone, Copy)]
struct WriteTest {
    is_on: bool,
    /// An `expect` that does not mention `writable` must not hide a failed write.
    overrides_expect: bool,
}

impl WriteTest {
    fn new(is_on: bool, run: &RunContext) -> Self {
        Self { is_on, overrides_expect: run.probe.expect.is_some() && !run.probe.expects("writable") }
    }

    fn inspect(
        self,
        root: &HostRoot,
        path: &str,
        resolved: &ResolvedPath,
        mount: Mount,
    ) -> Result<Observation, ProbeError> {
        let observation = inspect(root, path, resolved, mount, self.is_on)?;
        if observation.fields.writable == Some(false) && self.overrides_expect {
            return Err(ProbeError::BadResponse(observation.summary));
        }
        observation.into_json()
    }
}
