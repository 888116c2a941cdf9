//! Logs for probes to follow: files, a stand-in for the kernel's, and journals that systemd's own programs write.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::process::Command;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

use super::check::run;
use super::prerequisites::{can_unshare, has_file};
use super::process::{Machine, Process};
use super::wait_until;

const JOURNALD: &str = "/usr/lib/systemd/systemd-journald";
const JOURNAL_REMOTE: &str = "/usr/lib/systemd/systemd-journal-remote";
pub const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";

pub fn append(machine: &Machine, path: &str, text: impl AsRef<[u8]>) {
    fs::create_dir_all(machine.path(path).parent().unwrap()).unwrap();
    File::options().append(true).create(true).open(machine.path(path)).unwrap().write_all(text.as_ref()).unwrap();
}

/// The time of a record that is written now.
pub fn monotonic() -> Duration {
    clock_gettime(ClockId::Monotonic).try_into().unwrap()
}

/// Adds a record to the machine's own /dev/kmsg, which is a file.
pub fn kernel_says(machine: &Machine, sequence: usize, message: &str) {
    append(machine, "/dev/kmsg", format!("3,{sequence},{},-;{message}\n", monotonic().as_micros()));
}

/// Gives the machine a mount table and block devices: `/` is on the logical volume dm-0 on sda2, and nvme1n1 and sdd1
/// hold other filesystems of the node's. dm-4, pxd!pxd1 and sdc are Pods' volumes, and loop0 is an image.
pub fn add_disks(machine: &Machine) {
    let volumes = "/var/lib/kubelet/pods/0a1b/volumes";
    let mounts = [
        "253:0 / / rw - ext4 /dev/mapper/vg-root".to_owned(),
        "259:1 / /var/lib/containerd rw - xfs /dev/nvme1n1".to_owned(),
        "0:40 /@ /var/log rw - btrfs /dev/disk/by-label/logs".to_owned(),
        "253:0 /etc/app /var/lib/kubelet/pods/0a1b/volume-subpaths/config/app/0 rw - ext4 /dev/mapper/vg-root"
            .to_owned(),
        format!("253:4 / {volumes}/kubernetes.io~csi/pvc-1/mount rw - xfs /dev/mapper/mpatha"),
        "252:1 / /var/lib/osd/mounts/pvc-2 rw - ext4 /dev/pxd/pxd1".to_owned(),
        format!("252:1 / {volumes}/kubernetes.io~portworx-volume/pvc-2 rw - ext4 /dev/pxd/pxd1"),
        "8:32 / /var/lib/kubelet/plugins/kubernetes.io/csi/d/0f/globalmount rw - ext4 /dev/sdc".to_owned(),
        "7:0 / /mnt/image rw - xfs /dev/loop0".to_owned(),
    ];
    let lines: Vec<_> = mounts.iter().zip(20..).map(|(mount, id)| format!("{id} 1 {mount} rw\n")).collect();
    machine.write("/proc/1/mountinfo", lines.concat());
    for (device, numbers) in [
        ("dm-0", "253:0"),
        ("dm-4", "253:4"),
        ("pxd!pxd1", "252:1"),
        ("sdc", "8:32"),
        ("loop0", "7:0"),
        ("sdd1", "8:49"),
    ] {
        machine.write(&format!("/sys/class/block/{device}/dev"), format!("{numbers}\n"));
    }
    for path in [
        "class/block/sda/sda2",
        "class/block/sda2/holders/dm-0",
        "fs/btrfs/7c1d/devices/sdd1",
        "fs/btrfs/7c1d/devices/sde",
    ] {
        fs::create_dir_all(machine.path("/sys").join(path)).unwrap();
    }
    machine.write("/dev/sdd1", "");
    fs::create_dir_all(machine.path("/dev/disk/by-label")).unwrap();
    std::os::unix::fs::symlink("../../sdd1", machine.path("/dev/disk/by-label/logs")).unwrap();
}

/// What the kernel logs when a program crashes on x86 and on Arm, as /dev/kmsg escapes it. A tenant chooses the first 15
/// bytes of `process`, and up to 255 of `file`.
pub fn crash_reports(process: &str, file: &str) -> [String; 4] {
    let escape = |name: &str, limit: usize| name[..name.len().min(limit)].replace('\\', r"\x5c").replace('\n', r"\x0a");
    let (process, file) = (escape(process, 15), escape(file, 255));
    [
        format!(
            "{process}[4242]: segfault at 0 ip 000055d0c0de1139 sp 00007ffc0badf00d error 6 in {file}[55d0c0de1000+1000]"
        ),
        format!(
            "traps: {process}[4242] trap int3 ip:401000 sp:7ffe2b8 error:0 in {file}[1000,401000+1000] likely on CPU 1 (core 1, socket 0)"
        ),
        format!(
            "{process}[4242]: unhandled exception: DABT (lower EL), ESR 0x92000046, level 2 translation fault in {file}[400000+1000]"
        ),
        // The end of a report becomes a record of its own if another message comes between.
        format!(" in {file}[400000+1000]"),
    ]
}

pub fn has_journal_remote() -> bool {
    has_file(JOURNAL_REMOTE)
}

/// An entry of this boot in the journal's export format. `fields` are lines of `NAME=value`.
pub fn entry(monotonic: Duration, wall_clock_shift: i64, fields: &str) -> String {
    let boot_id = fs::read_to_string(BOOT_ID).unwrap().trim().replace('-', "");
    let realtime = chrono::Utc::now().timestamp_micros() + wall_clock_shift * 1_000_000;
    let boot = if fields.contains("_BOOT_ID=") { String::new() } else { format!("_BOOT_ID={boot_id}\n") };
    format!("__REALTIME_TIMESTAMP={realtime}\n__MONOTONIC_TIMESTAMP={}\n{boot}{fields}\n\n", monotonic.as_micros())
}

/// Has systemd-journal-remote add entries to a journal file, in today's layout or in that before systemd 252.
pub fn import_entries(machine: &Machine, path: &str, compact: bool, entries: &[String]) {
    fs::create_dir_all(machine.path(path).parent().unwrap()).unwrap();
    let mut command = Command::new(JOURNAL_REMOTE);
    command.env("SYSTEMD_LOG_TARGET", "console").env("SYSTEMD_JOURNAL_COMPACT", compact.to_string());
    run(command.arg("--output").arg(machine.path(path)).arg("-"), entries.concat()).succeeded();
}

/// A real journald, in namespaces where /run and /var/log are the machine's and the real kernel log is out of reach.
pub struct Journald<'a> {
    machine: &'a Machine,
    _process: Process,
}

impl<'a> Journald<'a> {
    /// `None` if the test is skipped.
    pub fn start(machine: &'a Machine) -> Option<Self> {
        if !has_file(JOURNALD) || !can_unshare() {
            return None;
        }
        machine.write("/etc/machine-id", "0123456789abcdef0123456789abcdef\n");
        machine.write(
            "/etc/systemd/journald.conf",
            "[Journal]\nStorage=persistent\nReadKMsg=no\nAudit=\nRateLimitBurst=0\n",
        );
        let script = r#"cd "$1"; mkdir -p run/systemd/journal var/log/journal; rm -f run/systemd/journal/socket
            for path in run var/log etc; do mount --bind "$path" "/$path"; done
            mount --bind /dev/null /dev/kmsg
            exec "$2""#;
        // No PID namespace: journald hangs up on a caller whose process it cannot see.
        let mut command = Command::new("unshare");
        command
            .args((!rustix::process::geteuid().is_root()).then_some("--map-root-user"))
            .args(["--mount", "--net", "sh"]);
        command.args(["-ec", script, "sh"]).arg(machine.root()).arg(JOURNALD).env("SYSTEMD_LOG_TARGET", "console");
        let journald = Self { machine, _process: Process::start(&mut command) };
        wait_until(|| UnixDatagram::unbound().unwrap().connect(machine.path("/run/systemd/journal/socket")).is_ok());
        journald.ask("Synchronize");
        Some(journald)
    }

    /// `fields` are lines of `NAME=value`.
    pub fn send(&self, fields: &str) {
        let socket = self.machine.path("/run/systemd/journal/socket");
        UnixDatagram::unbound().unwrap().send_to(format!("{fields}\n").as_bytes(), socket).unwrap();
    }

    /// Calls Rotate, FlushToVar or Synchronize, as journalctl does, and waits until it is done.
    pub fn ask(&self, method: &str) {
        let connect = || UnixStream::connect(self.machine.path("/run/systemd/journal/io.systemd.journal"));
        let mut stream = super::wait_for(connect, Result::is_ok).unwrap();
        stream.write_all(format!("{{\"method\":\"io.systemd.Journal.{method}\"}}\0").as_bytes()).unwrap();
        let mut reply = [0; 256];
        let length = stream.read(&mut reply).unwrap();
        let reply = String::from_utf8_lossy(&reply[..length]);
        assert!(length > 0 && !reply.contains("error"), "{reply}");
    }
}
