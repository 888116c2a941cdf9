//! What an agent in a Pod sees of its host, and may do there.

use std::fs;

use serde_json::json;

use crate::cluster::{Applied, await_condition, condition, quick_spec, run, scratch, until};
use crate::release::Release;

/// Mounted once the agent runs, so that only mount propagation can show it to the agent.
fn mount_small_disk(name: &str) -> String {
    let disk = scratch(name);
    fs::create_dir(&disk).unwrap();
    run("mount", &["-t", "tmpfs", "-o", "size=1m", "tmpfs", &disk]);
    disk
}

pub fn a_full_or_read_only_filesystem_flips_its_condition() {
    Release::install(&json!({}));
    let disk = mount_small_disk("small-disk");
    let _policy = Applied::policy(
        "disks",
        &quick_spec(&[
            ("DiskFull", json!({"filesystem": {"path": disk}, "expect": "self.availablePercent > 10"})),
            ("DiskReadOnly", json!({"filesystem": {"path": disk}})),
            ("RootReadOnly", json!({"filesystem": {"path": "/"}})),
        ]),
    );
    for type_ in ["DiskFull", "DiskReadOnly", "RootReadOnly"] {
        await_condition(type_, "False", "ProbesPassing");
    }

    let filler = format!("{disk}/filler");
    fs::write(&filler, vec![0; 1_000_000]).unwrap();
    await_condition("DiskFull", "True", "Failed");
    fs::remove_file(&filler).unwrap();
    await_condition("DiskFull", "False", "ProbesPassing");

    // The whole filesystem, as after an I/O error; then only the host's mount of it, which the Pod's copy ignores.
    for remount in ["remount", "remount,bind"] {
        run("mount", &["-o", &format!("{remount},ro"), &disk]);
        await_condition("DiskReadOnly", "True", "Failed");
        run("mount", &["-o", &format!("{remount},rw"), &disk]);
        await_condition("DiskReadOnly", "False", "ProbesPassing");
    }
    assert_eq!(condition("RootReadOnly")["status"], "False");
}

pub fn a_probe_that_needs_more_names_the_value_to_set() {
    let release = Release::install(&json!({}));
    let folder = scratch("writable");
    fs::create_dir(&folder).unwrap();
    let _policy = Applied::policy(
        "demanding",
        &quick_spec(&[
            // The image has neither a shell nor this folder.
            ("CommandFails", json!({"exec": {"command": ["sh", "-c", "test -d \"$0\"", folder]}})),
            ("WriteFails", json!({"filesystem": {"path": folder, "writeTest": true}})),
        ]),
    );
    let await_remedy = |type_, value| {
        let unknown = await_condition(type_, "Unknown", "ProbeError");
        assert!(unknown["message"].as_str().unwrap().contains(value), "{unknown}");
    };
    await_remedy("CommandFails", "agent.allowExec");
    await_remedy("WriteFails", "agent.privileged");

    release.upgrade(&json!({"agent": {"allowExec": true}}));
    await_condition("CommandFails", "False", "ProbesPassing");
    await_remedy("WriteFails", "agent.privileged");

    release.upgrade(&json!({"agent": {"allowExec": true, "privileged": true}}));
    await_condition("WriteFails", "False", "ProbesPassing");
    until(|| fs::read_dir(&folder).unwrap().count(), |files| *files == 0);
    fs::remove_dir(&folder).unwrap();
    let failed = await_condition("CommandFails", "True", "Failed");
    assert!(failed["message"].as_str().unwrap().contains('1'), "the command ran and exited 1: {failed}");
}
