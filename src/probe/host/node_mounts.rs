//! Tells the node's own mounts from those of Pods' volumes and containers, by the mount table alone.

use std::collections::BTreeMap;
use std::path::Path;

use super::mounts::{self, Mount};

/// What is mounted at or above one of these is the node's own, even if it is a loop device or also a Pod's volume.
const VITAL_FOLDERS: [&str; 5] =
    ["/var/lib/kubelet", "/var/lib/containerd", "/var/lib/containers/storage", "/var/lib/docker", "/var/log"];

#[derive(PartialEq)]
enum MountedFor {
    Node,
    /// A Pod's volume, or the place where a driver stages it.
    Volume,
    /// A container's root, or one path of a volume.
    Container,
}

/// The mounts whose faults are the node's. A loop device is left out, since a Pod's image or volume may be on it.
pub fn node_mounts(mountinfo: &str) -> Vec<Mount> {
    let is_loop = |mount: &Mount| mount.device.starts_with("7:") || mount.source.starts_with("/dev/loop");
    let mut own = without_pods(mounts::all(mountinfo));
    own.retain(|mount| is_vital(mount) || !is_loop(mount));
    own
}

/// The mounts that the node itself uses. A filesystem can have several, and others that are left out: a `subPath` of an
/// `emptyDir` is a Pod's mount of the node's own disk.
pub fn without_pods(all: impl IntoIterator<Item = Mount>) -> Vec<Mount> {
    let (mut own, mut volumes) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for mount in all {
        match mounted_for(&mount.point) {
            MountedFor::Node => own.push(mount),
            MountedFor::Volume => volumes.entry((mount.device, mount.root)).or_default().push(mount.point),
            MountedFor::Container => {}
        }
    }
    // A local volume, and that of some drivers, is first mounted somewhere on the node and then given to its Pod whole.
    let is_volume = |mount: &Mount| {
        let same = volumes.get(&(mount.device.clone(), mount.root.clone()));
        same.into_iter().flatten().any(|point| !point.starts_with(&mount.point))
    };
    own.retain(|mount| is_vital(mount) || !is_volume(mount));
    own
}

/// Whether `path` is in a Pod's volume, or in the place where a driver stages one.
pub fn is_pod_volume(path: &Path) -> bool {
    mounted_for(path) == MountedFor::Volume
}

fn is_vital(mount: &Mount) -> bool {
    VITAL_FOLDERS.iter().any(|folder| Path::new(folder).starts_with(&mount.point))
}

/// Goes by the folders that the kubelet and the runtimes make, so that it does not matter where their own folders are.
fn mounted_for(point: &Path) -> MountedFor {
    let names: Vec<_> = point.iter().map(|name| name.to_str().unwrap_or_default()).collect();
    let recognise = |start: usize| match names[start..] {
        ["pods", _, "volumes" | "volumeDevices", _, ..]
        | ["plugins", "kubernetes.io", _, ..]
        | ["kubelet", "plugins", _, ..]
        // Portworx mounts a volume here before a Pod gets it, and after.
        | ["osd", "mounts", _, ..] => Some(MountedFor::Volume),
        ["pods", _, "volume-subpaths", _, ..]
        | ["containerd", "tmpmounts", _, ..]
        | ["containers", "storage", _, _, ..]
        | ["docker", "overlay2" | "devicemapper" | "btrfs" | "zfs" | "containers", _, ..]
        | ["run", "kata-containers", _, ..] => Some(MountedFor::Container),
        [plugin, _, ..] if plugin.starts_with("io.containerd.") => Some(MountedFor::Container),
        _ => None,
    };
    (0..names.len()).find_map(recognise).unwrap_or(MountedFor::Node)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn table() {
        let mounts = [
            ("8:1", "/", "/", true),
            (
                "8:1",
                "/var/lib/kubelet/pods/u/volumes/kubernetes.io~empty-dir/v/a",
                "/var/lib/kubelet/pods/u/volume-subpaths/v/c/0",
                false,
            ),
            // The node's root, as a Pod's volume.
            ("8:1", "/", "/var/lib/kubelet/pods/u/volumes/kubernetes.io~local-volume/root", false),
            ("8:16", "/", "/var/lib/containerd", true),
            ("8:16", "/", "/var/lib/kubelet/pods/u/volumes/kubernetes.io~local-volume/runtime", false),
            ("252:1", "/", "/var/lib/osd/mounts/pvc-2", false),
            ("8:17", "/", "/var/lib/containerd/io.containerd.snapshotter.v1.overlayfs", true),
            ("0:51", "/", "/run/k3s/containerd/io.containerd.runtime.v2.task/k8s.io/id/rootfs", false),
            ("8:18", "/overlay", "/var/lib/containers/storage/overlay", true),
            ("0:52", "/", "/var/lib/containers/storage/overlay/id/merged", false),
            ("253:9", "/", "/var/lib/docker/devicemapper/mnt/id", false),
            // A CSI volume, staged and published, under a kubelet folder with another name.
            ("8:32", "/", "/data/k/plugins/kubernetes.io/csi/ebs.csi.aws.com/id/globalmount", false),
            ("8:32", "/", "/data/k/pods/u/volumes/kubernetes.io~csi/pvc/mount", false),
            // A disk that is one Pod's local volume, and one that has a folder for each of many.
            ("8:48", "/", "/mnt/disks/ssd", false),
            ("8:48", "/", "/var/lib/kubelet/pods/u/volumes/kubernetes.io~local-volume/ssd", false),
            ("8:64", "/", "/mnt/shared", true),
            ("8:64", "/pv1", "/var/lib/kubelet/pods/u/volumes/kubernetes.io~local-volume/pv1", false),
            ("7:0", "/", "/snap/core/1", false),
            ("7:1", "/", "/var", true),
        ];
        let line = |(device, root, point, _): &(_, _, _, _)| {
            format!("2 1 {device} {root} {point} rw shared:1 - ext4 /dev/x rw\n")
        };
        let found = node_mounts(&(mounts.iter().map(line).collect::<String>() + "damaged line\n"));
        let expected: Vec<_> = mounts.iter().filter(|mount| mount.3).map(|mount| Path::new(mount.2)).collect();
        assert_eq!(found.iter().map(|mount| &mount.point).collect::<Vec<_>>(), expected);
    }
}
