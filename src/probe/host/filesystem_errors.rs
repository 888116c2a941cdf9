//! Finds out whether a filesystem has stopped after an error, where the mount table does not show it. Everything here
//! may block.
//!
//! XFS stays `rw` in the table when it shuts down. So does ext4 on Linux 6.12 to 6.14, and on the older stable kernels
//! that took the same change.

use std::fs;
use std::path::{Path, PathBuf};

use rustix::io::Errno;

use super::mounts::Mount;
use super::root::HostRoot;

/// The first kernel whose mount table shows an ext4 that has stopped.
const SHOWS_EMERGENCY_RO: (u32, u32) = (6, 15);

#[derive(Debug, Default)]
pub struct FilesystemErrors {
    /// The errors recorded since the last fsck. `None` if the filesystem keeps no count.
    pub count: Option<u64>,
    /// Whether it takes no more writes.
    pub has_stopped: bool,
}

/// `local` is any path on the filesystem, as this process sees it.
pub fn read(root: &HostRoot, mount: &Mount, local: &Path) -> FilesystemErrors {
    match mount.fs_type.as_str() {
        "ext2" | "ext3" | "ext4" => {
            let recorded = ext4_errors(root, mount).unwrap_or_default();
            FilesystemErrors { has_stopped: recorded.has_stopped || is_shut_down(local), ..recorded }
        }
        "xfs" => FilesystemErrors { count: None, has_stopped: is_shut_down(local) },
        _ => FilesystemErrors::default(),
    }
}

/// Once shut down, ext4 and XFS answer EIO to a request for any extended attribute, before they look for it. Reading
/// one under `security.` takes no permission.
fn is_shut_down(local: &Path) -> bool {
    rustix::fs::lgetxattr(local, "security.nodepulse", &mut [0_u8; 1][..]) == Err(Errno::IO)
}

fn ext4_errors(root: &HostRoot, mount: &Mount) -> Option<FilesystemErrors> {
    let sys = Some(root.path().join("sys")).filter(|sys| sys.join("fs/ext4").is_dir()).unwrap_or("/sys".into());
    // The source is only a fallback: it may be an alias, such as /dev/root or a name under /dev/mapper.
    let device = fs::read_link(sys.join("dev/block").join(&mount.device))
        .or_else(|_| root.resolve(&mount.source).map(|resolved| resolved.on_host))
        .unwrap_or_else(|_| PathBuf::from(&mount.source));
    let name = device.file_name()?.to_str()?;
    let number = |file| fs::read_to_string(sys.join("fs/ext4").join(name).join(file)).ok()?.trim().parse::<u64>().ok();

    let count = number("errors_count")?;
    let has_stopped = count > 0 && {
        let release = root.open("/proc/sys/kernel/osrelease").and_then(std::io::read_to_string).unwrap_or_default();
        // The mount table leaves out the options that the superblock has as its defaults.
        let options = root.read_proc(&format!("fs/ext4/{name}/options")).unwrap_or_else(|_| mount.options.clone());
        stopped_at_last_error(&release, &options, number("last_error_time"), booted_at(root)?)
    };
    Some(FilesystemErrors { count: Some(count), has_stopped })
}

/// In seconds since the epoch.
fn booted_at(root: &HostRoot) -> Option<u64> {
    u64::try_from(chrono::Utc::now().timestamp()).ok()?.checked_sub(root.uptime().ok()?.as_secs())
}

/// Whether an ext4 that has recorded errors must have stopped unseen. The count is kept on the disk, so errors from an
/// earlier boot say nothing about this one.
fn stopped_at_last_error(kernel_release: &str, options: &str, last_error_at: Option<u64>, booted_at: u64) -> bool {
    let mut numbers = kernel_release.split(['.', '-']).map_while(|number| number.trim().parse().ok());
    let table_would_show_it = numbers.next().zip(numbers.next()).is_some_and(|version| version >= SHOWS_EMERGENCY_RO);
    let carries_on = options.split([',', '\n']).any(|option| option == "errors=continue");
    !table_would_show_it && !carries_on && last_error_at.is_none_or(|at| at >= booted_at)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_error_of_this_boot_that_the_table_cannot_show_counts_as_a_stop() {
        for (release, options, last_error_at, expected) in [
            ("6.12.48+deb13-amd64\n", "rw,errors=remount-ro", 1500, true),
            ("6.14.0-1011-aws\n", "rw\nbarrier\nerrors=remount-ro\n", 1000, true),
            ("6.6.105\n", "rw", 1500, true),
            ("6.12.48\n", "rw,errors=remount-ro", 999, false),
            ("6.12.48\n", "rw\nerrors=continue\n", 1500, false),
            ("6.15-rc1\n", "rw,errors=remount-ro", 1500, false),
            ("7.0.1\n", "rw,errors=remount-ro", 1500, false),
        ] {
            let found = stopped_at_last_error(release, options, Some(last_error_at), 1000);
            assert_eq!(found, expected, "{release} {options} {last_error_at}");
        }
    }
}
