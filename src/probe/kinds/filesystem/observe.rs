//! Looks at the filesystem that holds one path, or at each that the node has mounted.

use std::io;

use super::find::MountTable;
use super::inspect::inspect;
use crate::api::probe::filesystem::{FilesystemProbe, MountSelector};
use crate::glob::Exclusions;
use crate::probe::error::ProbeError;
use crate::probe::host::mounts::Mount;
use crate::probe::host::root::{HostRoot, ResolvedPath, is_absent};
use crate::probe::observation::{Observation, Target};
use crate::probe::run::RunContext;
use crate::probe::targets::calls::{self, BlockingCall, BlockingFn, CallResult};

pub async fn observe(settings: &FilesystemProbe, run: &RunContext) -> Result<Observation, ProbeError> {
    let (path, inspection) = (settings.path.clone().unwrap_or_default(), Inspection::new(settings.write_test, run));
    run.blocking(move |root| {
        let missing =
            || ProbeError::CannotObserve(format!("{path} does not exist: correct path, or narrow the nodeSelector"));
        let resolved = inspection.found(&path, root.resolve(&path))?.ok_or_else(missing)?;
        inspection.run(root, &path, &resolved, MountTable::read(root)?.mount_of(&resolved)?)
    })
    .await
}

pub async fn observe_all(
    selector: &MountSelector,
    write_test: bool,
    run: &RunContext,
) -> Result<Vec<Target>, ProbeError> {
    let (selector, inspection) = (selector.clone(), Inspection::new(write_test, run));
    let work = Box::new(move |root: &HostRoot| {
        let exclusions = Exclusions::new(&selector.exclude).map_err(|cause| format!("mounts.exclude {cause}"));
        let table = MountTable::read(root).map_err(|error| error.to_string());
        Ok(match exclusions.and_then(|exclusions| Ok(table?.select(&selector, &exclusions))) {
            Ok(mounts) => CallResult::Listed(mounts.into_iter().map(|mount| call_for(mount, inspection)).collect()),
            Err(cause) => CallResult::Refused(cause),
        })
    });
    calls::observe_all(listing_of_mounts(work), run).await
}

/// The mount point of a Pod's network volume that does not answer, if there is one. It gives up at `deadline`.
pub async fn hung_pod_volume(run: &RunContext, deadline: tokio::time::Instant) -> Option<String> {
    let inspection = Inspection::new(false, run);
    // Any answer will do, since even an error blocks nobody.
    let answers = move |mount| {
        let BlockingCall { name, key, is_listing, work } = call_for(mount, inspection);
        let work = Box::new(move |root: &HostRoot| {
            _ = work(root);
            Ok(CallResult::Gone)
        });
        BlockingCall { name, key, is_listing, work }
    };
    let work = Box::new(move |root: &HostRoot| {
        let volumes = MountTable::read(root)?.pods_network_volumes();
        Ok(CallResult::Listed(volumes.into_iter().map(answers).collect()))
    });
    let volumes = calls::observe_until(listing_of_mounts(work), run, deadline).await.ok()?;
    // An unlisted target stands for the mount table, which could not be read, and is no volume.
    let hangs = |volume: &Target| !volume.is_unlisted && matches!(volume.result, Err(ProbeError::Unreachable(_)));
    volumes.into_iter().find(hangs).map(|volume| volume.name)
}

fn listing_of_mounts(work: BlockingFn) -> BlockingCall {
    BlockingCall { name: "the mount table".into(), key: "mounts".into(), is_listing: true, work }
}

fn call_for(mount: Mount, inspection: Inspection) -> BlockingCall {
    let name = mount.point.to_string_lossy().into_owned();
    // With the device in the key, a mount that replaces a hung one is looked at afresh.
    let key = format!("{} {} {name}", if inspection.tests_writing { "write" } else { "statfs" }, mount.device);
    let path = name.clone();
    let work = Box::new(move |root: &HostRoot| match inspection.found(&path, root.resolve(&mount.point))? {
        Some(resolved) => inspection.run(root, &path, &resolved, mount).map(CallResult::Observed),
        None => Ok(CallResult::Gone),
    });
    BlockingCall { name, key, is_listing: false, work }
}

/// What a probe wants to know of a filesystem.
#[derive(Clone, Copy)]
struct Inspection {
    tests_writing: bool,
    /// An `expect` that does not mention `writable` must not hide a failed write.
    overrides_expect: bool,
    is_about_space: bool,
}

impl Inspection {
    fn new(tests_writing: bool, run: &RunContext) -> Self {
        let is_about_space =
            ["availablePercent", "availableBytes", "inodesFreePercent"].iter().any(|it| run.probe.expects(it));
        Self {
            tests_writing,
            is_about_space,
            overrides_expect: run.probe.expect.is_some() && !run.probe.expects("writable"),
        }
    }

    fn found(self, path: &str, resolved: io::Result<ResolvedPath>) -> Result<Option<ResolvedPath>, ProbeError> {
        match resolved {
            Err(error) if is_absent(&error) => Ok(None),
            other => {
                other.map(Some).map_err(|error| self.classify(ProbeError::from_io(&format!("look at {path}"), error)))
            }
        }
    }

    /// A filesystem that answers with an I/O error is broken, but need not be full: for that, `onUnreachable` decides.
    fn classify(self, error: ProbeError) -> ProbeError {
        match error {
            ProbeError::BadResponse(cause) if self.is_about_space => ProbeError::Unreachable(cause),
            other => other,
        }
    }

    fn run(
        self,
        root: &HostRoot,
        path: &str,
        resolved: &ResolvedPath,
        mount: Mount,
    ) -> Result<Observation, ProbeError> {
        let observation =
            inspect(root, path, resolved, mount, self.tests_writing).map_err(|error| self.classify(error))?;
        if observation.fields.writable == Some(false) && self.overrides_expect {
            return Err(ProbeError::BadResponse(observation.summary));
        }
        observation.into_json()
    }
}
