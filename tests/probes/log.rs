//! What a log probe finds in its lookback. Following a log needs the agent: see `tests/cluster/logs`.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::time::{Duration, SystemTime};

use chrono::{TimeDelta, Utc};
use serde_json::{Value, json};

use support::check::{Probed, nodepulse, probe, probe_on, single};
use support::logs::{Journald, add_disks, append, entry, has_journal_remote, import_entries, kernel_says, monotonic};
use support::process::Machine;
use support::{assert_contains, merged};

const JOURNAL: &str = "/var/log/journal/machine/system.journal";

/// It has been up for a day, whenever the real one booted.
fn machine() -> Machine {
    let machine = Machine::new();
    machine.write("/proc/uptime", "86400.00 0.00\n");
    machine
}

fn look(machine: &Machine, source: &str, fields: Value) -> Probed {
    let log = json!({"source": source, "path": (source == "File").then_some("/log"), "pattern": "fault"});
    probe_on(machine, json!({"log": merged(log, fields)}))
}

#[test]
fn a_files_lookback_goes_by_the_times_in_its_lines() {
    let machine = machine();
    let ago = |minutes| Utc::now() - TimeDelta::minutes(minutes);
    append(&machine, "/log", format!("{} fault before the boot\n", ago(2000).to_rfc3339()));
    append(&machine, "/log", format!("{} host fault a\n", ago(120).format("%b %e %T")));
    append(&machine, "/log", format!("{} fault b\n{} fine\n", ago(30).to_rfc3339(), ago(0).to_rfc3339()));
    look(&machine, "File", json!({})).is("Pass", "no line matches");
    look(&machine, "File", json!({"windowSeconds": 3600, "minMatches": 2})).is("Pass", "1 match in 3600s");
    look(&machine, "File", json!({"lookbackSeconds": 1_000_000})).is("Fail", "2 matches, the last: ");

    // Two hours west of Greenwich, the time with no zone is now. This is a zone file with one offset and no changes.
    let counts = [0, 0, 0, 0, 1, 4].map(u32::to_be_bytes).concat();
    machine
        .write("/etc/localtime", [&b"TZif"[..], &[0; 16], &counts, &(-7200_i32).to_be_bytes(), b"\0\0WWW\0"].concat());
    look(&machine, "File", json!({})).is("Fail", "host fault a");
}

#[test]
fn lines_with_no_time_are_as_old_as_the_files_last_change() {
    let machine = machine();
    append(&machine, "/log", "fault 7\n");
    let log = json!({"source": "File", "path": "/log", "pattern": r"fault (\d)"});
    probe_on(&machine, json!({"log": log, "messageExpression": "'code ' + self.groups[1]"})).is("Fail", "code 7");
    File::open(machine.path("/log")).unwrap().set_modified(SystemTime::now() - Duration::from_secs(3600)).unwrap();
    look(&machine, "File", json!({})).passes();
    look(&machine, "File", json!({"lookbackSeconds": 7200})).is("Fail", "fault 7");
}

#[test]
fn a_source_that_cannot_be_read_is_an_error_with_a_remedy() {
    let machine = machine();
    look(&machine, "File", json!({})).is("Error", "/log does not exist: check the path");
    look(&machine, "Kernel", json!({})).is("Error", "agent.privileged=true");
    look(&machine, "Journal", json!({})).is("Error", "check that journald runs");
    rustix::fs::mkfifoat(rustix::fs::CWD, machine.path("/log"), 0o600.into()).unwrap();
    look(&machine, "File", json!({})).is("Error", "not a regular file; point path at");
    let restless = json!({"source": "File", "path": "/proc/sys/kernel/random/uuid", "pattern": "-"});
    probe(json!({"log": restless})).is("Error", "is no log");
}

#[test]
fn a_bad_pattern_is_refused_with_its_field() {
    for field in ["pattern", "excludePattern", "messagePattern", "clearPattern"] {
        let log = merged(json!({"source": "Kernel", "pattern": "x"}), json!({field: "(open"}));
        let checked = nodepulse(&["check", "-f", "-"], single(json!({"log": log})));
        assert_eq!(checked.code, 2);
        assert_contains(checked.stderr, &format!("log.{field}: is invalid: unclosed group"));
    }
}

#[test]
fn the_kernels_lookback_goes_by_its_own_clock() {
    let machine = machine();
    append(&machine, "/dev/kmsg", "3,0,0,-;fault at boot\n");
    let since_boot = monotonic().as_secs();
    kernel_says(&machine, 1, "fault now");
    let count = |lookback| look(&machine, "Kernel", json!({"lookbackSeconds": lookback, "minMatches": 9}));
    count(since_boot - 1).is("Pass", "1 match: fault now");
    machine.write("/proc/uptime", format!("{} 0\n", since_boot + 1000));
    count(since_boot + 1000).is("Pass", "2 matches");
}

#[test]
fn journal_entries_are_selected_in_both_layouts_whatever_the_wall_clock_did() {
    if !has_journal_remote() {
        return;
    }
    for compact in [true, false] {
        let (machine, now) = (machine(), monotonic());
        let entries = [
            entry(now, 0, "_BOOT_ID=11111111111111111111111111111111\nMESSAGE=fault of another boot"),
            entry(Duration::from_micros(1), 0, "MESSAGE=fault at boot"),
            entry(now, 36_000, "_SYSTEMD_UNIT=app.service\nSYSLOG_IDENTIFIER=app\nMESSAGE=fault from app"),
            entry(now, -36_000, "UNIT=app.service\nSYSLOG_IDENTIFIER=systemd\nMESSAGE=fault about app"),
            entry(now, -36_000, "SYSLOG_IDENTIFIER=fault\nOTHER=no message"),
            entry(now, 0, &format!("_SYSTEMD_UNIT=x.mount\nMESSAGE=fault compressed {}", "x".repeat(10_000_000))),
        ];
        import_entries(&machine, JOURNAL, compact, &entries);
        assert_eq!(fs::read(machine.path(JOURNAL)).unwrap()[12] & 16 != 0, compact);
        for (fields, expected) in [
            (json!({}), "3 matches, the last: fault compressed xxx"),
            (json!({"units": ["app"]}), "2 matches, the last: fault about app"),
            (json!({"units": ["x.mount", "none"]}), "1 match: fault compressed"),
            (json!({"units": ["app.service"], "identifiers": ["app"]}), "1 match: fault from app"),
            (json!({"identifiers": ["systemd"], "path": "/var/log/journal/machine"}), "1 match: fault about app"),
        ] {
            let fields = merged(json!({"minMatches": 9, "lookbackSeconds": now.as_secs() - 1}), fields);
            look(&machine, "Journal", fields).is("Pass", expected);
        }
    }
}

#[test]
fn a_damaged_journal_gives_what_is_left() {
    if !has_journal_remote() {
        return;
    }
    let machine = machine();
    let entries: Vec<_> = (0..300).map(|n| entry(monotonic(), 0, &format!("MESSAGE=fault {n:03}."))).collect();
    import_entries(&machine, JOURNAL, true, &entries);
    machine.write("/var/log/journal/machine/system@junk.journal~", "not a journal ".repeat(100));
    look(&machine, "Journal", json!({})).is("Fail", "300 matches");

    let bytes = fs::read(machine.path(JOURNAL)).unwrap();
    let offset = |text: &[u8]| bytes.windows(text.len()).position(|window| window == text).unwrap() as u64;
    let file = File::options().write(true).open(machine.path(JOURNAL)).unwrap();
    let (from, to) = (offset(b"fault 140."), offset(b"fault 160."));
    file.write_all_at(&vec![0xff; usize::try_from(to - from).unwrap()], from).unwrap();
    look(&machine, "Journal", json!({"pattern": r"fault (0|2)"})).is("Fail", "200 matches, the last: fault 299.");
    file.set_len(offset(b"fault 100.")).unwrap();
    look(&machine, "Journal", json!({})).is("Fail", "100 matches, the last: fault 099.");
    file.write_all_at(&[0x80], 13).unwrap();
    look(&machine, "Journal", json!({})).is("Error", "upgrade nodepulse");
}

#[test]
fn journalds_files_are_read_in_order() {
    let machine = machine();
    let Some(journald) = Journald::start(&machine) else { return };
    for (n, then) in ["Rotate", "FlushToVar", "Rotate", "Synchronize"].into_iter().enumerate() {
        journald.send(&format!("MESSAGE=line {n}\nSYSLOG_IDENTIFIER=app"));
        journald.ask(then);
    }
    let in_order = json!({"pattern": r"^line 0\nline 1\nline 2\nline 3$", "bufferLines": 4, "identifiers": ["app"]});
    support::wait_eq(|| look(&machine, "Journal", in_order.clone()).message, "line 0 line 1 line 2 line 3");
}

#[test]
fn a_sender_cannot_pass_for_the_kernel_or_for_systemd() {
    let machine = machine();
    let Some(journald) = Journald::start(&machine) else { return };
    journald.send("MESSAGE=fault\nSYSLOG_IDENTIFIER=kernel\n_TRANSPORT=kernel");
    journald.send("MESSAGE=fault\nSYSLOG_IDENTIFIER=systemd\nUNIT=nodepulse-test.service\n_PID=1");
    support::wait_eq(|| look(&machine, "Journal", json!({})).message, "2 matches, the last: fault");
    look(&machine, "Journal", json!({"identifiers": ["kernel", "systemd"]})).passes();
    look(&machine, "Journal", json!({"units": ["nodepulse-test"]})).passes();
}

#[test]
fn the_kernels_and_systemds_own_entries_are_selected_and_a_crash_report_is_one_line() {
    if !has_journal_remote() {
        return;
    }
    // The export format gives a value with newlines as its length and its bytes.
    let from_kernel = |message: &str| {
        let length = String::from_utf8(u64::try_from(message.len()).unwrap().to_le_bytes().into()).unwrap();
        format!("_TRANSPORT=kernel\nSYSLOG_IDENTIFIER=kernel\nMESSAGE\n{length}{message}")
    };
    let fields = [
        from_kernel("driver: first line\nfault on the second"),
        from_kernel("a[7]: segfault at 0 in a\nfault in a name\n[400000+1000]"),
        "_TRANSPORT=journal\n_PID=1\nSYSLOG_IDENTIFIER=systemd\nUNIT=app.service\nMESSAGE=fault of app".to_owned(),
    ];
    let machine = machine();
    import_entries(&machine, JOURNAL, true, &fields.map(|fields| entry(monotonic(), 0, &fields)));
    for (fields, expected) in [
        (json!({"identifiers": ["kernel"]}), "1 match: fault on the second"),
        (json!({"identifiers": ["kernel"], "wholeRecord": true}), "no line matches"),
        (json!({"wholeRecord": true, "pattern": r"^driver: .*\nfault"}), "1 match: driver: first line fault on"),
        (json!({"identifiers": ["systemd"], "units": ["app"]}), "1 match: fault of app"),
    ] {
        look(&machine, "Journal", merged(json!({"pattern": "^fault", "minMatches": 9}), fields)).is("Pass", expected);
    }
}

#[test]
fn node_only_follows_a_disk_to_its_partitions_and_volumes_and_is_an_error_without_a_mount_table() {
    let node_only = |device: &str| json!({"pattern": format!("^fault on (?P<device>{device})$"), "nodeOnly": true});
    let machine = machine();
    add_disks(&machine);
    append(&machine, "/log", "fault on sda\nfault on sdc\nfault on /dev/nvme1n1\nfault on ../block/dm-0\n");
    for (device, result) in [("sda", "Fail"), ("sdc", "Pass"), ("/dev/nvme1n1", "Fail"), (r"\.\..*", "Pass")] {
        look(&machine, "File", node_only(device)).is(result, "");
    }
    machine.write("/proc/1/mountinfo", "2 1 8:33 / / rw - ext4 /dev/root rw\n");
    std::fs::remove_dir_all(machine.path("/sys")).unwrap();
    look(&machine, "File", node_only("sdc")).is("Error", "nodeOnly needs the node's /sys");
    machine.write("/proc/1/mountinfo", "");
    look(&machine, "File", node_only("sda")).is("Error", "lists no mount");
    machine.remove("/proc/1/mountinfo");
    look(&machine, "File", node_only("sda")).is("Error", "nodeOnly needs the node's /proc");
    std::fs::remove_dir_all(machine.path("/proc/1")).unwrap();
    look(&machine, "File", node_only("sda")).is("Error", "nodeOnly needs the node's /proc");
}

#[test]
fn node_only_counts_no_process_that_has_ended() {
    let machine = machine();
    for (pid, cgroup) in [(1, "/init.scope"), (7, "/system.slice/kubelet.service"), (8, "/kubepods.slice/a")] {
        machine.write(&format!("/proc/{pid}/cgroup"), format!("0::{cgroup}\n"));
    }
    append(&machine, "/log", "hung 7\nhung 8\nhung 9\n");
    for (pid, result) in [(7, "Fail"), (8, "Pass"), (9, "Pass")] {
        look(&machine, "File", json!({"pattern": format!("^hung (?P<pid>{pid})$"), "nodeOnly": true})).is(result, "");
    }
}
