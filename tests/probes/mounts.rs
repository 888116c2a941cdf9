//! `filesystem.mounts`, on mounts in a namespace of the test's own.

use serde_json::{Value, json};

use support::check::{Finished, Probed, run, single};
use support::prerequisites::{can_open, can_unshare, has_program, is_root};
use support::process::{Machine, unshared};
use support::{binary, items, merged, repository, state_of};

/// Checks a policy on a node whose root is a small filesystem, after `setup` has run there.
fn check_after(setup: &str, policy: &str) -> Finished {
    let machine = Machine::new();
    let script = format!(
        r#"disk() {{ mkdir -p "$1" && mount -t tmpfs -o size=1m,nr_inodes=100 none "$1"; }}
        hung() {{ mkdir -p "$1"; exec 3<>/dev/fuse; mount -ci -t fuse -o fd=3,rootmode=40000,user_id=0,group_id=0 none "$PWD/$1"; }}
        disk "$1"; cd "$1"; {setup}
        exec "$2" check -f - -o json --host-root "$1""#
    );
    run(unshared("sh").args(["-ec", &script, "sh"]).arg(machine.root()).arg(binary()), policy)
}

fn probe_after(setup: &str, fields: Value) -> Probed {
    let probe =
        json!({"filesystem": {"mounts": {"fsTypes": ["tmpfs", "fuse"]}}, "expect": "self.availablePercent > 10"});
    Probed::from(&check_after(setup, &single(merged(probe, fields))))
}

#[test]
fn each_of_the_nodes_filesystems_is_one_target() {
    if !can_unshare() {
        return;
    }
    let setup = "fill() { head -c 1000k /dev/zero >\"$1/file\"; }
        disk 'my data'; fill 'my data'; mkdir -p bound/again; mount --bind 'my data' bound/again
        disk covered; fill covered; disk covered
        disk scratch/a; fill scratch/a
        volume=var/lib/kubelet/pods/u/volumes/kubernetes.io~empty-dir/v; disk $volume; fill $volume";
    let excluding = |exclude: Value| probe_after(setup, json!({"filesystem": {"mounts": {"exclude": exclude}}}));
    excluding(json!(["/scratch/**"])).is("Fail", "1 of 3 targets fails: /my data has 2.3% of its space");
    excluding(json!(["/scratch/*", "/my data", "/bound/**"])).is("Pass", "2 of 2 targets pass: / has");
    probe_after(setup, json!({"filesystem": {"mounts": {"fsTypes": ["xfs"]}}})).is("Error", "found no target");
    let write_test = json!({"filesystem": {"writeTest": true}, "expect": "true"});
    probe_after("disk a; head -c 1024k /dev/zero >a/file", write_test).is("Fail", "cannot write to /a: No space left");
}

#[test]
fn a_filesystem_that_answers_with_an_error_is_broken_but_not_full() {
    if !can_unshare() {
        return;
    }
    let ask = |expect: &str| {
        let probe = json!({"filesystem": {"path": "/loop"}, "expect": expect, "onUnreachable": "Error"});
        Probed::from(&check_after("ln -s loop loop", &single(probe)))
    };
    ask("!self.stopped").is("Fail", "cannot look at /loop");
    ask("self.availablePercent > 10").is("Error", "cannot look at /loop");
}

#[test]
fn one_hung_mount_among_fifty_hides_none_of_the_others() {
    if !is_root() || !can_unshare() || !can_open("/dev/fuse") {
        return;
    }
    let disks = "hung m/0; for name in $(seq 48); do disk m/$name; done; head -c 1000k /dev/zero >m/9/file";
    let (as_fail, as_error) = (json!({"timeoutSeconds": 5}), json!({"timeoutSeconds": 5, "onUnreachable": "Error"}));
    let glob = json!({"name": "glob", "file": {"glob": "/m/*/f*"}, "expect": "false", "timeoutSeconds": 5});
    let mounts =
        json!({"filesystem": {"mounts": {"fsTypes": ["tmpfs", "fuse"]}}, "expect": "self.availablePercent > 10"});
    let probes = [("fail", as_fail), ("error", as_error)]
        .map(|(name, it)| merged(merged(mounts.clone(), it), json!({"name": name})));
    let policy = support::policy("p", json!({"probes": [probes[0], probes[1], glob]}));
    let report = check_after(disks, &policy.to_string()).json();
    for (found, start) in items(&report["policies"][0]["probes"]).iter().zip([
        "2 of 50 targets fail: /m/0: no answer within 5s; /m/9 has 2.3% of its space",
        "1 of 50 targets fails: /m/9 has 2.3% of its space",
        "2 of 2 targets fail: /m/0/f*: no answer within 5s; /m/9/file exists",
    ]) {
        assert!(found["result"] == "Fail" && found["message"].as_str().unwrap().starts_with(start), "{found}");
    }
}

#[test]
fn the_local_disks_example() {
    if !is_root()
        || !can_unshare()
        || !["/dev/loop-control", "/dev/fuse"].into_iter().all(can_open)
        || !has_program("mkfs.ext4")
    {
        return;
    }
    let example = std::fs::read_to_string(repository("examples/local-disks.yaml")).unwrap();
    let ext4 = "truncate -s 8M $1.image; mkfs.ext4 -q -N 128 $1.image; mkdir data; mount -o loop,errors=remount-ro $1.image data";
    let fill = "cat /dev/zero >data/file 2>/dev/null || true";
    for (fault, expected) in [
        ("umount data", ""),
        ("", ""),
        (fill, "True/SpaceLow"),
        (&format!("{fill}; mount -o remount,ro data"), ""),
        ("touch $(seq -f data/%g 200) 2>/dev/null || true", "True/InodesLow"),
        ("echo test >/sys/fs/ext4/$(basename $(findmnt -no SOURCE data))/trigger_fs_error", "True/FilesystemStopped"),
        ("hung remote", "True/FilesystemNotAnswering"),
    ] {
        let report = check_after(&format!("{ext4}\n{fault}"), &example).json();
        let states = items(&report["policies"][0]["conditions"]).iter().map(state_of);
        assert_eq!(states.filter(|state| !state.starts_with("False")).collect::<String>(), expected, "{fault}");
    }
}
