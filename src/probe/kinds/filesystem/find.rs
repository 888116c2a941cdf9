//! Finds the mount that holds a path, or those that a probe selects, in the node's mount table.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use crate::api::probe::filesystem::{LOCAL_FS_TYPES, MountSelector};
use crate::glob::Exclusions;
use crate::probe::error::{NEEDS_PRIVILEGE, ProbeError};
use crate::probe::host::mounts::{self, Mount};
use crate::probe::host::node_mounts::{is_pod_volume, without_pods};
use crate::probe::host::root::{HostRoot, ResolvedPath};

pub struct MountTable {
    text: String,
    /// Where the node's root is in this table's mount points.
    prefix: PathBuf,
}

impl MountTable {
    /// Under a read-only mount of the host everything looks read-only, so the flags come from the host's own table.
    pub fn read(root: &HostRoot) -> Result<Self, ProbeError> {
        let (path, prefix) = match root.host_init() {
            Some(init) => (init.join("mountinfo"), "/".into()),
            None => ("/proc/self/mountinfo".into(), root.path().to_owned()),
        };
        let text = fs::read(&path).map_err(|error| {
            ProbeError::CannotObserve(format!("cannot use {}: {error}; {NEEDS_PRIVILEGE}", path.display()))
        })?;
        Ok(Self { text: String::from_utf8_lossy(&text).into_owned(), prefix })
    }

    pub fn mount_of(&self, resolved: &ResolvedPath) -> Result<Mount, ProbeError> {
        let path = self.prefix.join(resolved.on_host.strip_prefix("/").unwrap_or(&resolved.on_host));
        let lacking = || format!("the node's mount table lacks {}: {NEEDS_PRIVILEGE}", resolved.on_host.display());
        let mount = mounts::containing(&self.text, &path).ok_or_else(|| ProbeError::CannotObserve(lacking()))?;
        Ok(self.on_host(mount))
    }

    /// One mount of each filesystem that `selector` selects.
    pub fn select(&self, selector: &MountSelector, exclusions: &Exclusions) -> Vec<Mount> {
        let below = mounts::visible(&self.text).into_iter().filter(|mount| mount.point.starts_with(&self.prefix));
        let all = below.filter(|mount| mount.point != self.prefix).chain(mounts::containing(&self.text, &self.prefix));
        let mut selected = without_pods(all.map(|mount| self.on_host(mount)));
        selected.retain(|mount| has_type(selector, &mount.fs_type) && !exclusions.excludes(&mount.point));
        // An immutable system mounts its disk read-only, and only the folders that it writes to again for writing.
        selected.sort_by_key(|mount| (mount.read_only, mount.root != "/", mount.point.as_os_str().len()));
        let by_device: BTreeMap<_, _> = selected.into_iter().rev().map(|mount| (mount.device.clone(), mount)).collect();
        by_device.into_values().collect()
    }

    /// One mount of each filesystem that is a Pod's volume, and is neither on a disk nor in memory.
    pub fn pods_network_volumes(&self) -> Vec<Mount> {
        let is_local = |fs_type: &str| LOCAL_FS_TYPES.contains(&fs_type) || matches!(fs_type, "tmpfs" | "hugetlbfs");
        let volumes = mounts::all(&self.text).filter(|mount| {
            mount.point.starts_with(&self.prefix) && is_pod_volume(&mount.point) && !is_local(&mount.fs_type)
        });
        let by_device: BTreeMap<_, _> = volumes.map(|mount| (mount.device.clone(), self.on_host(mount))).collect();
        by_device.into_values().collect()
    }

    fn on_host(&self, mount: Mount) -> Mount {
        let below_root = mount.point.strip_prefix(&self.prefix).unwrap_or(Path::new(""));
        Mount { point: Path::new("/").join(below_root), ..mount }
    }
}

fn has_type(selector: &MountSelector, fs_type: &str) -> bool {
    let family = fs_type.split('.').next().unwrap_or_default();
    match &selector.fs_types {
        Some(types) => types.iter().any(|wanted| wanted == fs_type || wanted == family),
        None => LOCAL_FS_TYPES.contains(&fs_type),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const TABLE: &str = "1 0 8:1 /ostree/deploy / ro - xfs /dev/sda4 rw
2 1 8:1 / /sysroot ro - xfs /dev/sda4 rw
3 1 8:1 /ostree/var /var rw - xfs /dev/sda4 rw
4 1 8:2 / /boot ro - ext4 /dev/sda3 ro
5 1 8:16 /exports /e rw - ext4 /dev/sdb rw
6 1 8:16 / /mnt/data rw - ext4 /dev/sdb rw
7 1 8:32 / /mnt/hidden rw - ext4 /dev/sdc rw
8 7 0:30 / /mnt/hidden rw - tmpfs none rw
9 1 7:0 / /snap/core/1 ro - squashfs /dev/loop0 ro
10 1 0:31 / /mnt/bucket rw - fuse.s3fs s3fs rw
11 1 0:32 / /mnt/home rw - nfs4 server:/home rw
12 3 0:33 / /var/lib/kubelet/pods/u/volumes/kubernetes.io~nfs/v rw - nfs4 server:/v rw
13 3 8:48 / /var/lib/kubelet/pods/u/volumes/kubernetes.io~csi/v/mount rw - ext4 /dev/sdd rw
";

    #[test]
    fn each_of_the_nodes_filesystems_is_selected_once() {
        for (selector, expected) in [
            (json!({}), "/boot /mnt/data /var"),
            (json!({"fsTypes": ["fuse", "nfs4"]}), "/mnt/bucket /mnt/home"),
            (json!({"fsTypes": ["ext4"], "exclude": ["/mnt/data/**", "/e"]}), "/boot"),
        ] {
            let (table, selector): (_, MountSelector) =
                (MountTable { text: TABLE.into(), prefix: "/".into() }, serde_json::from_value(selector).unwrap());
            let selected = table.select(&selector, &Exclusions::new(&selector.exclude).unwrap());
            let mut points: Vec<_> = selected.iter().map(|mount| mount.point.to_str().unwrap()).collect();
            points.sort_unstable();
            assert_eq!(points.join(" "), expected);
        }
    }
}
