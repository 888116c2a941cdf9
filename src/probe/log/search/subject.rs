//! Looks up whether the block device or the process that a line names is the node's own, for `nodeOnly`.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use crate::probe::host::cgroups::is_in_a_pod;
use crate::probe::host::mounts::Mount;
use crate::probe::host::node_mounts::node_mounts;
use crate::probe::host::root::HostRoot;
use crate::probe::log::source::cursor::unreadable;

/// A bound on the devices that are stacked on one disk, such as its partitions and their logical volumes.
const MAX_STACKED_DEVICES: usize = 1024;

/// What a line is about.
#[derive(Clone, PartialEq)]
pub enum LineSubject {
    /// The kernel's name for a block device, such as `dm-0`.
    Device(String),
    Process(String),
}

/// Remembers its answers, so it should live no longer than one batch.
pub struct SubjectLookup<'a> {
    root: &'a HostRoot,
    mounts: Option<Result<Vec<Mount>, String>>,
    answers: Vec<(LineSubject, bool)>,
    /// In a test of a policy nothing is looked up: all but these are the node's own.
    of_pods: Option<&'a [LineSubject]>,
}

impl<'a> SubjectLookup<'a> {
    pub fn new(root: &'a HostRoot) -> Self {
        Self { root, mounts: None, answers: Vec::new(), of_pods: None }
    }

    pub fn given(root: &'a HostRoot, of_pods: &'a [LineSubject]) -> Self {
        Self { of_pods: Some(of_pods), ..Self::new(root) }
    }

    /// The error names its remedy.
    pub fn is_the_nodes(&mut self, subject: &LineSubject) -> Result<bool, String> {
        if let Some(of_pods) = self.of_pods {
            return Ok(!of_pods.contains(subject));
        }
        if let Some((_, answer)) = self.answers.iter().find(|(known, _)| known == subject) {
            return Ok(*answer);
        }
        let answer = match subject {
            LineSubject::Process(pid) => is_a_process_of_the_node(self.root, pid),
            LineSubject::Device(name) => {
                let mounts = self.mounts.get_or_insert_with(|| read_node_mounts(self.root));
                let mounts = mounts.as_ref().map_err(String::clone)?;
                let is_the_nodes = holds_any(self.root, name, mounts);
                // Only sysfs tells which device the kernel mounted under this name before there was a /dev.
                if !is_the_nodes
                    && mounts.iter().any(|mount| mount.source == "/dev/root")
                    && list(self.root, Path::new("/sys/class/block")).is_empty()
                {
                    return Err(
                        "cannot tell which device /dev/root is: nodeOnly needs the node's /sys under --host-root"
                            .into(),
                    );
                }
                is_the_nodes
            }
        };
        self.answers.push((subject.clone(), answer));
        Ok(answer)
    }
}

fn read_node_mounts(root: &HostRoot) -> Result<Vec<Mount>, String> {
    // The agent's own table is the node's only if the agent runs on the node's root.
    let fallback = || if root.path() == "/" { "/proc/self".into() } else { root.path().join("proc/1") };
    let path = root.host_init().unwrap_or_else(fallback).join("mountinfo");
    let remedy = "nodeOnly needs the node's /proc under --host-root";
    let table = fs::read(&path).map_err(|error| unreadable(&path.to_string_lossy(), error, remedy))?;
    let mounts = node_mounts(&String::from_utf8_lossy(&table));
    if mounts.is_empty() { Err(format!("{} lists no mount: {remedy}", path.display())) } else { Ok(mounts) }
}

/// Whether one of `mounts` is on the device `name`, on one of its partitions, or on a device that is built from those.
fn holds_any(root: &HostRoot, name: &str, mounts: &[Mount]) -> bool {
    // sysfs and the kernel's log have `!` where the path below /dev has `/`.
    let mut names = vec![name.strip_prefix("/dev/").unwrap_or(name).replace('/', "!")];
    let mut next = 0;
    while let Some(name) = names.get(next).filter(|_| next < MAX_STACKED_DEVICES) {
        let folder = Path::new("/sys/class/block").join(name);
        let attribute = |path: &str| read(root, &folder.join(path)).map(|text| text.trim().to_owned());
        // btrfs shows numbers of its own in the mount table, and a disk that has vanished is no longer in sysfs. Both
        // are found by the path that was mounted.
        let (numbers, path) = (attribute("dev"), PathBuf::from(format!("/dev/{}", name.replace('!', "/"))));
        let mapper_path = attribute("dm/name").map(|name| format!("/dev/mapper/{name}"));
        let is_on_device = |mount: &Mount| {
            Some(&mount.device) == numbers.as_ref()
                || Some(&mount.source) == mapper_path.as_ref()
                || path == Path::new(&mount.source)
                || (mount.source.starts_with("/dev/")
                    && root.resolve(&mount.source).is_ok_and(|source| source.on_host == path))
        };
        if mounts.iter().any(is_on_device) {
            return true;
        }
        let partitions = list(root, &folder).into_iter().filter(|entry| entry.starts_with(name));
        let related: Vec<_> =
            partitions.chain(list(root, &folder.join("holders"))).chain(btrfs_members(root, name)).collect();
        for name in related {
            if !names.contains(&name) {
                names.push(name);
            }
        }
        next += 1;
    }
    false
}

/// The devices of the btrfs that `name` is a part of. The log may name one of them, and the mount table another.
fn btrfs_members(root: &HostRoot, name: &str) -> Vec<String> {
    let folder = Path::new("/sys/fs/btrfs");
    let mut members = list(root, folder).into_iter().map(|uuid| list(root, &folder.join(uuid).join("devices")));
    members.find(|members| members.iter().any(|member| member == name)).unwrap_or_default()
}

/// A process that has ended may have been a Pod's, so it does not count. That takes a host root that shows processes.
fn is_a_process_of_the_node(root: &HostRoot, pid: &str) -> bool {
    let cgroups_of = |pid: u32| read(root, Path::new(&format!("/proc/{pid}/cgroup")));
    let Some(cgroups) = pid.parse().ok().and_then(cgroups_of) else { return cgroups_of(1).is_none() };
    !is_in_a_pod(&cgroups)
}

fn read(root: &HostRoot, path: &Path) -> Option<String> {
    root.open(path).and_then(io::read_to_string).ok()
}

fn list(root: &HostRoot, folder: &Path) -> Vec<String> {
    let entries = root.resolve(folder).and_then(|folder| fs::read_dir(folder.local)).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().into_string().ok()).collect()
}
