use serde_json::{Value, json};

use support::check::{Probed, probe_on, run, single};
use support::prerequisites::{can_open, can_unshare, has_program, is_root};
use support::process::{Machine, unshared};
use support::{binary, merged};

/// Probes `/disk`, a filesystem of 1 MiB and 100 inodes, after `setup` has run in its parent folder.
fn on_small_disk(setup: &str, fields: Value) -> Probed {
    let machine = Machine::new();
    let script = format!(
        r#"cd "$1"; mkdir disk; mount -t tmpfs -o size=1m,nr_inodes=100 none disk; {setup}
        "$2" check -f - -o json --host-root "$1" || true
        [ -z "$(find disk -name '.nodepulse*')" ]"#
    );
    let policy = single(merged(json!({"filesystem": {"path": "/disk"}}), fields));
    let finished = run(unshared("sh").args(["-ec", &script, "sh"]).arg(machine.root()).arg(binary()), policy);
    assert_eq!(finished.code, 0, "{finished:#?}");
    Probed::from(&finished)
}

#[test]
fn measures_space_and_inodes() {
    if !can_unshare() {
        return;
    }
    let fill = "head -c 786432 /dev/zero >disk/a; touch $(seq -f disk/%g 48)";
    let expect = "self.availablePercent == 25 && self.availableBytes == 262144 && self.inodesFreePercent == 50 \
        && self.mountPoint == '/disk' && self.fsType == 'tmpfs' && !self.readOnly";
    on_small_disk(fill, json!({"expect": expect})).passes();
    let low = on_small_disk(fill, json!({"expect": "self.availablePercent > 30"}));
    low.is("Fail", "/disk has 25.0% of its space and 50.0% of its inodes free (expected self.availablePercent > 30)");
}

#[test]
fn a_read_only_or_full_filesystem_fails() {
    if !can_unshare() {
        return;
    }
    let (write_test, fill) = (json!({"filesystem": {"writeTest": true}}), "head -c 1048576 /dev/zero >disk/a");
    on_small_disk("true", write_test.clone()).passes();
    on_small_disk("mount -o remount,ro,bind disk", json!({})).is("Fail", "/disk is read-only");
    on_small_disk(fill, json!({})).passes();
    on_small_disk(fill, write_test.clone()).is("Fail", "No space left");
    on_small_disk(fill, merged(write_test.clone(), json!({"expect": "!self.readOnly"}))).is("Fail", "No space left");
    on_small_disk(fill, merged(write_test, json!({"expect": "!self.writable"}))).passes();
}

#[test]
fn a_missing_path_is_an_error() {
    probe_on(&Machine::new(), json!({"filesystem": {"path": "/missing"}})).is("Error", "correct path");
}

/// Probes `/disk`, a real ext4 on the loop device `$loop`, after `fault` has run in its parent folder.
fn on_ext4(fault: &str, fields: Value) -> Probed {
    let machine = Machine::new();
    let script = format!(
        r#"cd "$1"; mkdir disk; truncate -s 8M image; mkfs.ext4 -q image; mount -o loop,errors=remount-ro image disk
        loop=$(basename "$(findmnt -no SOURCE disk)")
        {fault}
        exec "$2" check -f - -o json --host-root "$1""#
    );
    let policy = single(merged(json!({"filesystem": {"path": "/disk"}}), fields));
    Probed::from(&run(unshared("sh").args(["-ec", &script, "sh"]).arg(machine.root()).arg(binary()), policy))
}

#[test]
fn a_real_ext4_that_has_stopped_is_read_only() {
    if !is_root()
        || !can_unshare()
        || !can_open("/dev/loop-control")
        || !["mkfs.ext4", "perl"].into_iter().all(has_program)
    {
        return;
    }
    on_ext4("", json!({"expect": "self.errors == 0 && !self.readOnly"})).passes();
    let error = "echo test >/sys/fs/ext4/$loop/trigger_fs_error";
    on_ext4(error, json!({})).is("Fail", "/disk is read-only");
    on_ext4(error, json!({"expect": "self.errors == 1 && self.readOnly"})).passes();

    // EXT4_IOC_SHUTDOWN leaves the filesystem as an error does on Linux 6.12, but counts none.
    let shut_down = r#"perl -e 'open F, "disk"; $flags = pack "L", 2; ioctl F, 0x8004587d, $flags or die $!'"#;
    on_ext4(shut_down, json!({})).is("Fail", "/disk is read-only");
    let old_table = "mkdir -p proc/1; echo '1 0 0:0 / /disk rw - ext4 none rw' >proc/1/mountinfo";
    on_ext4(old_table, json!({})).passes();
    on_ext4(&format!("{old_table}; {shut_down}"), json!({})).is("Fail", "its filesystem has stopped");
}

#[test]
fn on_linux_6_12_an_error_of_this_boot_shows_that_ext4_has_stopped() {
    let machine = Machine::new();
    machine.write("proc/1/mountinfo", "20 1 253:3 / / rw - ext4 /dev/mapper/vg-root rw\n");
    machine.write("proc/sys/kernel/osrelease", "6.12.48-amd64\n");
    machine.write("proc/uptime", "3600.00 0.00\n");
    std::fs::create_dir_all(machine.path("sys/dev/block")).unwrap();
    std::os::unix::fs::symlink("../../devices/virtual/block/dm-3", machine.path("sys/dev/block/253:3")).unwrap();
    for (count, seconds_ago, on_error, result, message) in [
        (0, 60, "remount-ro", "Pass", "of its inodes free"),
        (2, 60, "remount-ro", "Fail", "/ is read-only: its filesystem has stopped (errors since the last fsck: 2)"),
        (2, 86_400, "remount-ro", "Pass", "free (errors since the last fsck: 2)"),
        (2, 60, "continue", "Pass", "free (errors since the last fsck: 2)"),
    ] {
        machine.write("sys/fs/ext4/dm-3/errors_count", format!("{count}\n"));
        machine.write("sys/fs/ext4/dm-3/last_error_time", (chrono::Utc::now().timestamp() - seconds_ago).to_string());
        machine.write("proc/fs/ext4/dm-3/options", format!("rw\nerrors={on_error}\n"));
        probe_on(&machine, json!({"filesystem": {"path": "/"}})).is(result, message);
    }
    machine.write("proc/1/mountinfo", "20 1 0:9 / / rw - tmpfs none rw\n");
    let counted = probe_on(&machine, json!({"filesystem": {"path": "/"}, "expect": "self.errors == 0"}));
    counted.is("Error", "this tmpfs keeps no count");
}
