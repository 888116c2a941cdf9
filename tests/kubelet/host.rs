//! What an agent in a Pod sees of its host, and may do there.

use std::fs;

use serde_json::{Value, json};

use crate::catalogue::kubelet_metric;
use crate::cluster::{Applied, await_condition, condition, quick_spec, run, scratch, until};
use crate::release::Release;
use support::merged;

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
            ("KubeletSilent", merged(kubelet_metric(json!({"serviceAccountToken": true})), json!({"expect": "true"}))),
        ]),
    );
    let await_remedy = |type_, value| {
        let unknown = await_condition(type_, "Unknown", "ProbeError");
        assert!(unknown["message"].as_str().unwrap().contains(value), "{unknown}");
    };
    await_remedy("CommandFails", "agent.allowExec");
    await_remedy("KubeletSilent", "agent.readKubeletMetrics");
    await_remedy("WriteFails", "agent.privileged");

    release.ensure(&json!({"agent": {"allowExec": true, "readKubeletMetrics": true}}));
    await_condition("KubeletSilent", "False", "ProbesPassing");
    await_condition("CommandFails", "False", "ProbesPassing");
    await_remedy("WriteFails", "agent.privileged");

    release.ensure(&json!({"agent": {"allowExec": true, "privileged": true}}));
    await_condition("WriteFails", "False", "ProbesPassing");
    until(|| fs::read_dir(&folder).unwrap().count(), |files| *files == 0);
    fs::remove_dir(&folder).unwrap();
    let failed = await_condition("CommandFails", "True", "Failed");
    assert!(failed["message"].as_str().unwrap().contains('1'), "the command ran and exited 1: {failed}");
}

pub fn ordinary_commands_see_the_nodes_processes() {
    let namespaces = run("readlink", &["/proc/self/ns/pid", "/proc/self/ns/ipc"]).replace('\n', " ");
    let shell = |script: &str| json!({"exec": {"command": ["sh", "-ec", script]}});
    let probes = [
        ("PsFails", json!({"exec": {"command": ["ps", "-C", "kubelet"]}})),
        // Outside the node's PID namespace, ps works whenever its own ID happens to be that of a process on the node.
        ("PsSometimesFails", shell("for run in $(seq 50); do ps -C kubelet; done")),
        ("SignalFails", shell("kill -0 \"$(pgrep -x kubelet)\"")),
        ("WrongOwnID", shell("test \"$(ps -o comm= -p $$)\" = sh")),
        (
            "WrongNamespaces",
            shell(&format!("test \"$(readlink /proc/self/ns/pid /proc/self/ns/ipc | tr '\\n' ' ')\" = '{namespaces}'")),
        ),
    ];
    for privileged in [true, false] {
        Release::install(&json!({"agent": {"allowExec": true, "privileged": privileged}}));
        let policy = Applied::policy("commands", &quick_spec(&probes));
        for (type_, _) in &probes {
            await_condition(type_, "False", "ProbesPassing");
        }
        let missing = json!({"exec": {"command": ["ps", "-C", "no-such-daemon"]}});
        let mut leaving = shell("setsid sleep 86399 & until pgrep -fx 'sleep 86399'; do :; done");
        leaving["periodSeconds"] = 3600.into();
        let other = Applied::policy("others", &quick_spec(&[("DaemonMissing", missing), ("LeavingFails", leaving)]));
        await_condition("DaemonMissing", "True", "Failed");
        await_condition("LeavingFails", "False", "ProbesPassing");
        until(|| run("ps", &["-eo", "args"]).contains("sleep 86399"), |is_left| !is_left);

        drop((policy, other));
        until(|| [condition("PsFails"), condition("LeavingFails")], |left| left.iter().all(Value::is_null));
    }
}
