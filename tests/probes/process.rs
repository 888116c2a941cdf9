//! The `process` probe, on real processes in a PID namespace of the test's own.

use serde_json::{Value, json};

use support::check::{probe_on, run};
use support::prerequisites::{can_open, can_unshare, has_program, is_root};
use support::process::{Machine, unshared};
use support::{binary, items, merged, policy, repository};

/// The message of each probe after `setup` has run. Its `await` repeats a command until that succeeds.
fn messages(setup: &str, probes: &[Value]) -> Vec<String> {
    let machine = Machine::new();
    let script = format!(
        r#"await() {{ until "$@" >/dev/null; do sleep 0.05; done; }}
        cd "$1"; {setup}
        "$2" check -f - -o json"#
    );
    let named = |(index, probe): (usize, &Value)| {
        merged(json!({"name": format!("p{index}"), "timeoutSeconds": 60}), probe.clone())
    };
    let policy = policy("p", json!({"probes": probes.iter().enumerate().map(named).collect::<Value>()}));
    let report =
        run(unshared("sh").args(["-ec", &script, "sh"]).arg(machine.root()).arg(binary()), policy.to_string()).json();
    let line = |probe: &Value| format!("{}: {}", probe["result"].as_str().unwrap(), probe["message"].as_str().unwrap());
    items(&report["policies"][0]["probes"]).iter().map(line).collect()
}

#[test]
fn processes_are_counted_by_name_and_command() {
    if !can_unshare() || !has_program("pgrep") {
        return;
    }
    // The last process never collects the child that it had as a shell.
    let setup = r#"for name in a-name-of-over-15-bytes a-name-of-over-15-other dead; do cp "$(command -v sleep)" $name; done
        ./a-name-of-over-15-bytes 1001 & ./a-name-of-over-15-bytes 1002 & ./a-name-of-over-15-other 1003 &
        sh -c './dead 1004 & exec sleep 1005' &
        for seconds in 1001 1002 1003 1004 1005; do await pgrep -fx "[^ ]+ $seconds"; done
        pkill -x dead; await pgrep -r Z"#;
    let probes = [
        json!({"name": "a-name-of-over-15-bytes"}),
        json!({"name": "a-name"}),
        json!({"commandPattern": r"^\S+-15-\w+ 100[23]$"}),
        json!({"name": "dead"}),
    ];
    let expected = [
        "Pass: 2 matching processes run",
        "Fail: no matching process runs",
        "Pass: 2 matching processes run",
        "Fail: no matching process runs; zombies: 1",
    ];
    assert_eq!(messages(setup, &probes.map(|settings| json!({"process": settings}))), expected);
}

#[test]
fn a_process_that_waits_for_a_hung_mount_is_blocked() {
    if !is_root() || !can_unshare() || !can_open("/dev/fuse") || !has_program("pgrep") {
        return;
    }
    let setup = r#"mkdir hung; exec 3<>/dev/fuse; mount -ci -t fuse -o fd=3,rootmode=40000,user_id=0,group_id=0 none "$PWD/hung"
        stat -f hung 3>&- & await pgrep -r D -x stat"#;
    let found = messages(setup, &[json!({"process": {"name": "stat"}, "expect": "self.blocked == 0"})]).remove(0);
    assert!(found.starts_with("Fail: 1 matching process runs; blocked: stat["), "{found}");
}

#[test]
fn what_a_pods_hung_volume_blocks_is_no_fault_of_the_node() {
    if !is_root() || !can_unshare() || !can_open("/dev/fuse") || !has_program("pgrep") {
        return;
    }
    let setup = r#"volume=$PWD/pods/u/volumes/kubernetes.io~nfs/data; mkdir -p "$volume"; exec 3<>/dev/fuse
        mount -ci -t fuse -o fd=3,rootmode=40000,user_id=0,group_id=0 none "$volume"
        stat -f "$volume" 3>&- & await pgrep -r D -x stat
        cp "$(command -v stat)" kubelet; ln -s "$volume" link; ./kubelet -f link 3>&- & await pgrep -r D -x kubelet"#;
    let probe = |name: &str, node_only: bool| json!({"process": {"name": name, "nodeOnly": node_only}, "expect": "self.blocked == 0", "timeoutSeconds": 6});
    let found = messages(setup, &[probe("stat", true), probe("kubelet", true), probe("kubelet", false)]);
    assert_eq!(found[0], "Pass: 1 matching process runs");
    assert!(found[1].starts_with("Error: ") && found[1].contains("kubernetes.io~nfs/data"), "{}", found[1]);
    assert!(found[2].starts_with("Fail: 1 matching process runs; blocked: kubelet["), "{}", found[2]);
}

/// Writes what /proc shows of a process whose parent is `parent`.
fn add_process(machine: &Machine, pid: u32, name_and_state: &str, parent: u32, cgroup: &str) {
    let stat = format!("{pid} {name_and_state} {parent} 1 1 0 -1 4194560 0 0 0 0 0 0 0 0 20 0 1 0 5 0");
    machine.write_attributes(&format!("proc/{pid}"), &[("stat", &stat), ("cgroup", cgroup)]);
}

#[test]
fn a_pods_processes_can_be_left_out() {
    let machine = Machine::new();
    let kubelet = |node_only| probe_on(&machine, json!({"process": {"name": "kubelet", "nodeOnly": node_only}}));
    kubelet(false).is("Error", "does not show the node's processes");
    add_process(&machine, 1, "(systemd) S", 0, "0::/init.scope");
    add_process(&machine, 2, "(kubelet) S", 1, "0::/kubepods.slice/kubepods-pod0a.slice/cri-containerd-9f.scope");
    kubelet(false).passes();
    kubelet(true).is("Fail", "no matching process runs");

    let example = std::fs::read_to_string(repository("examples/stuck-processes.yaml")).unwrap();
    let probe = serde_saphyr::from_str::<Value>(&example).unwrap()["spec"]["probes"][0].take();
    for (parent, result) in [(2, "Pass"), (1, "Fail")] {
        (10..1010).for_each(|pid| add_process(&machine, pid, "(child) Z", parent, "4:memory:/"));
        probe_on(&machine, probe.clone()).is(result, "1 matching process runs");
    }
}
