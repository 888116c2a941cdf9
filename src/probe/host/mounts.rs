//! Reads a `mountinfo` table, and finds a path's mount in it; see proc_pid_mountinfo(5).

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

#[derive(Debug, PartialEq)]
pub struct Mount {
    pub point: PathBuf,
    pub fs_type: String,
    pub read_only: bool,
    /// Whether it is read-only although this mount was made for writing.
    pub has_stopped: bool,
    /// The device's numbers, as `major:minor`.
    pub device: String,
    /// The folder of the filesystem that is mounted: `/` unless this is a bind mount or a subvolume.
    pub root: String,
    /// What was mounted, such as `/dev/sda1`.
    pub source: String,
    /// The options of the filesystem itself, which all its mounts share, with commas between them.
    pub options: String,
}

struct MountinfoLine<'a> {
    id: &'a str,
    parent: &'a str,
    mount: Mount,
}

pub fn all(mountinfo: &str) -> impl Iterator<Item = Mount> {
    mountinfo.lines().filter_map(parse).map(|line| line.mount)
}

/// The mount that a lookup of `path` ends in. `path` has no symlinks.
pub fn containing(mountinfo: &str, path: &Path) -> Option<Mount> {
    let mut above: Vec<_> =
        mountinfo.lines().filter_map(parse).filter(|line| path.starts_with(&line.mount.point)).collect();
    let index = MountTree::of(&above).find(path)?;
    Some(above.swap_remove(index).mount)
}

/// The mounts that no other is mounted over, in the table's order.
pub fn visible(mountinfo: &str) -> Vec<Mount> {
    let lines: Vec<_> = mountinfo.lines().filter_map(parse).collect();
    let tree = MountTree::of(&lines);
    let is_visible: Vec<_> =
        lines.iter().enumerate().map(|(index, it)| tree.find(&it.mount.point) == Some(index)).collect();
    lines.into_iter().zip(is_visible).filter_map(|(line, is_visible)| is_visible.then_some(line.mount)).collect()
}

/// The index and the ID of each mount, by its parent's ID and its mount point. A parent that is not listed is `None`.
struct MountTree<'a>(HashMap<(Option<&'a str>, &'a Path), (usize, &'a str)>);

impl<'a> MountTree<'a> {
    fn of(lines: &'a [MountinfoLine<'a>]) -> Self {
        let ids: HashSet<_> = lines.iter().map(|line| line.id).collect();
        let entry = |(index, line): (usize, &'a MountinfoLine<'a>)| {
            let parent = Some(line.parent).filter(|parent| *parent != line.id && ids.contains(parent));
            ((parent, line.mount.point.as_path()), (index, line.id))
        };
        Self(lines.iter().enumerate().map(entry).collect())
    }

    /// Walks down to `path` as the kernel does, into each mount on the way, and returns the index of the last.
    fn find(&self, path: &Path) -> Option<usize> {
        let mut current: Option<(usize, &str)> = None;
        for folder in path.ancestors().collect::<Vec<_>>().into_iter().rev() {
            // The bound is for a damaged table, whose parents may lead in a circle.
            for _ in 0..self.0.len() {
                let Some(child) = self.0.get(&(current.map(|(_, id)| id), folder)) else { break };
                current = Some(*child);
            }
        }
        current.map(|(index, _)| index)
    }
}

fn parse(line: &str) -> Option<MountinfoLine<'_>> {
    let (mount, filesystem) = line.split_once(" - ")?;
    let (mut mount, mut filesystem) = (mount.split(' '), filesystem.split(' '));
    let (id, parent, device) = (mount.next()?, mount.next()?, mount.next()?);
    let (root, point, options) = (mount.next()?, mount.next()?, mount.next()?);
    let (fs_type, source, shared_options) = (filesystem.next()?, filesystem.next()?, filesystem.next()?);
    // From Linux 6.15 on, an ext4 that has stopped keeps `rw`, and shows `emergency_ro` or `shutdown` beside it.
    let takes_no_writes = |options: &str| options.split(',').any(|it| matches!(it, "ro" | "emergency_ro" | "shutdown"));
    let read_only = takes_no_writes(options) || takes_no_writes(shared_options);
    let point = point.replace("\\040", " ").replace("\\011", "\t").replace("\\012", "\n").replace("\\134", "\\");
    let mount = Mount {
        point: point.into(),
        fs_type: fs_type.into(),
        read_only,
        has_stopped: read_only && !takes_no_writes(options),
        device: device.into(),
        root: root.into(),
        source: source.into(),
        options: shared_options.into(),
    };
    Some(MountinfoLine { id, parent, mount })
}

#[cfg(test)]
mod tests {
    use super::*;

    const TABLE: &str = r"30 20 0:5 / /data/hidden rw - tmpfs none rw
20 1 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw,errors=remount-ro
31 20 8:2 / /data rw - xfs /dev/sdb rw
32 31 8:3 / /data ro - btrfs /dev/sdc rw
33 20 8:4 / /my\040disk rw shared:2 master:1 - ext4 /dev/sdd ro
34 20 8:5 / /failed rw - ext4 /dev/sde rw,emergency_ro
35 20 8:6 / /stopped rw - ext4 /dev/sdf rw,shutdown
damaged line
";

    #[test]
    fn finds_the_visible_mount() {
        for (path, point, fs_type, read_only) in [
            ("/", "/", "ext4", false),
            ("/database", "/", "ext4", false),
            ("/data/hidden/file", "/data", "btrfs", true),
            ("/my disk/file", "/my disk", "ext4", true),
            ("/failed", "/failed", "ext4", true),
            ("/stopped", "/stopped", "ext4", true),
        ] {
            let found = containing(TABLE, Path::new(path)).unwrap();
            assert_eq!((&*found.point, &*found.fs_type, found.read_only), (Path::new(point), fs_type, read_only));
        }
    }

    #[test]
    fn lists_the_visible_mounts_and_tells_which_have_stopped() {
        let found = visible(TABLE).into_iter().map(|mount| format!("{} {}", mount.source, mount.has_stopped));
        let expected = ["/dev/sda1 false", "/dev/sdc false", "/dev/sdd true", "/dev/sde true", "/dev/sdf true"];
        assert_eq!(found.collect::<Vec<_>>(), expected);
    }
}
