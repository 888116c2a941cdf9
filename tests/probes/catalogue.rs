//! The files in `examples`, as they are, against their faults. Those that need the agent are in `tests/cluster`.

use std::io::Write;
use std::net::TcpListener;

use chrono::{Datelike, Days, Utc};
use rustix::process::Signal;
use serde_json::Value;

use crate::servers::{containerd, dnsmasq, in_own_network};
use support::check::{Finished, nodepulse, run};
use support::http::{read_head, response};
use support::prerequisites::{can_make_networks, can_open, can_unshare, has_program, is_root};
use support::process::{Machine, unshared};
use support::{assert_contains, binary, items, repository, state_of, wait_eq};

const HEALTHY: &str = "False/ProbesPassing";

fn example(name: &str) -> String {
    repository(&format!("examples/{name}.yaml")).display().to_string()
}

fn conditions(finished: &Finished) -> Vec<Value> {
    items(&finished.json()["policies"][0]["conditions"]).to_vec()
}

fn states(finished: &Finished) -> Vec<String> {
    conditions(finished).iter().map(state_of).collect()
}

fn check(name: &str, machine: &Machine) -> Finished {
    nodepulse(&["check", "-o", "json", "-f", &example(name), "--host-root", machine.root().to_str().unwrap()], "")
}

#[test]
fn only_a_probe_that_checks_for_an_answer_blames_the_node_for_getting_none() {
    let mut blaming = Vec::new();
    for folder in ["examples", "examples/actions"] {
        let files = std::fs::read_dir(repository(folder)).unwrap().map(|entry| entry.unwrap().path());
        for file in files.filter(|file| file.extension().is_some_and(|it| it == "yaml")) {
            let policies: Vec<Value> = serde_saphyr::from_multiple(&std::fs::read_to_string(&file).unwrap()).unwrap();
            let probes = policies.iter().filter_map(|policy| policy["spec"]["probes"].as_array()).flatten();
            // These kinds wait for nothing, or report a source that does not answer as an Error by themselves.
            let can_time_out =
                |probe: &&Value| ["log", "node", "pod", "peers", "cloudNotice"].iter().all(|it| probe[it].is_null());
            for probe in probes.filter(can_time_out).filter(|probe| probe["onUnreachable"] != "Error") {
                blaming.push(format!("{}/{}", file.file_stem().unwrap().display(), probe["name"].as_str().unwrap()));
            }
        }
    }
    blaming.sort();
    let expected =
        "container-runtime/containerd dns/resolver hung-mount/kubelet kubelet-health/healthz local-disks/answers";
    assert_eq!(blaming.join(" "), expected);
}

/// Checks a node of three small filesystems, after `fault` has run in its root.
fn check_disks(name: &str, fault: &str) -> Vec<String> {
    let machine = Machine::new();
    let script = format!(
        r#"disk() {{ mkdir -p "$1" && mount -t tmpfs -o size=1m,nr_inodes=100 none "$1"; }}
        disk "$1"; cd "$1"; disk var/lib/kubelet; disk var/log
        {fault}
        exec "$2" check -o json -f "$3" --host-root "$1""#
    );
    states(&run(unshared("sh").args(["-ec", &script, "sh"]).arg(machine.root()).args([binary(), &example(name)]), ""))
}

#[test]
fn disk_space() {
    if !can_unshare() {
        return;
    }
    for (fault, expected) in [
        ("head -c 800k /dev/zero >file; touch $(seq 80)", [HEALTHY, HEALTHY]),
        ("head -c 840k /dev/zero >file", ["True/RootDiskLow", HEALTHY]),
        ("head -c 900k /dev/zero >file; mount -o remount,bind,ro .", [HEALTHY, HEALTHY]),
        ("head -c 900k /dev/zero >var/lib/kubelet/file", ["True/KubeletDiskLow", HEALTHY]),
        ("touch $(seq 90)", [HEALTHY, "True/RootInodesLow"]),
        ("cd var/lib/kubelet; touch $(seq 90)", [HEALTHY, "True/KubeletInodesLow"]),
    ] {
        assert_eq!(check_disks("disk-space", fault), expected, "{fault}");
    }
}

#[test]
fn disk_space_warns_before_the_kubelet_evicts() {
    if !is_root() || !can_unshare() || !can_open("/dev/loop-control") || !has_program("mkfs.ext4") {
        return;
    }
    // The kubelet evicts below 15% of all blocks, the reserved ones included. This leaves 17%.
    let fill = "image=$1.image; truncate -s 64M $image; mkfs.ext4 -q -m 5 $image; mount -o loop $image var/lib/kubelet
        fallocate -l $(($(stat -f -c '(%a - %b * 17 / 100) * %S' var/lib/kubelet))) var/lib/kubelet/file";
    assert_eq!(check_disks("disk-space", fill), ["True/KubeletDiskLow", HEALTHY]);
}

#[test]
fn read_only_filesystem() {
    if !can_unshare() {
        return;
    }
    for (fault, expected) in [
        ("mount -o remount,bind,ro .", HEALTHY),
        ("mount -o remount,bind,ro var/lib/kubelet", "True/KubeletFilesystemReadOnly"),
        ("mount -o remount,bind,ro var/log", "True/LogFilesystemReadOnly"),
    ] {
        assert_eq!(check_disks("read-only-filesystem", fault), [expected], "{fault}");
    }
}

#[test]
fn hung_mount() {
    if !is_root() || !can_unshare() || !can_open("/dev/fuse") {
        return;
    }
    assert_eq!(check_disks("hung-mount", "mount -o remount,bind,ro var/lib/kubelet"), [HEALTHY]);
    let fuse_with_no_server =
        "exec 3<>/dev/fuse; mount -ci -t fuse -o fd=3,rootmode=40000,user_id=0,group_id=0 none \"$1/var/lib/kubelet\"";
    assert_eq!(check_disks("hung-mount", fuse_with_no_server), ["True/FilesystemNotAnswering"]);
}

#[test]
fn kubelet_health() {
    if !can_make_networks() {
        return;
    }
    in_own_network(|| {
        let machine = Machine::new();
        assert_eq!(states(&check("kubelet-health", &machine)), ["True/KubeletNotHealthy"]);
        let listener = TcpListener::bind("127.0.0.1:10248").unwrap();
        let kubelet = std::thread::spawn(move || {
            for (status, body) in [(200, "ok"), (500, "[+]ping ok\n[-]syncloop failed: reason withheld\n")] {
                let (mut stream, _) = listener.accept().unwrap();
                assert_contains(read_head(&mut stream), "GET /healthz ");
                stream.write_all(response(status, "", body).as_bytes()).unwrap();
            }
        });
        assert_eq!(states(&check("kubelet-health", &machine)), [HEALTHY]);
        assert_eq!(states(&check("kubelet-health", &machine)), ["True/KubeletNotHealthy"]);
        kubelet.join().unwrap();
    });
}

#[test]
fn container_runtime() {
    if !is_root() || !has_program("containerd") {
        return;
    }
    let message = |machine: &Machine| conditions(&check("container-runtime", machine))[0]["message"].to_string();
    let machine = Machine::new();
    assert_eq!(states(&check("container-runtime", &machine)), ["Unknown/ProbeError"]);
    machine.write("run/containerd/left-behind", "");
    assert_eq!(states(&check("container-runtime", &machine)), ["True/RuntimeNotServing"]);
    // Its health service says SERVING all the same.
    let without_cri = containerd(&machine, false);
    assert_contains(message(&machine), "does not offer the service runtime.v1.RuntimeService");
    drop(without_cri);

    // It has no network plugin, which is no fault of the runtime.
    let machine = Machine::new();
    let runtime = containerd(&machine, true);
    std::fs::create_dir(machine.path("run/crio")).unwrap();
    drop(std::os::unix::net::UnixListener::bind(machine.path("run/crio/crio.sock")).unwrap());
    // CRI-O may be the kubelet's runtime, and have crashed.
    wait_eq(|| states(&check("container-runtime", &machine)), ["Unknown/ProbeError"]);
    std::fs::rename(machine.path("run/containerd/containerd.sock"), machine.path("run/crio/crio.sock")).unwrap();
    wait_eq(|| states(&check("container-runtime", &machine)), [HEALTHY]);
    // Frozen, it still accepts connections.
    runtime.signal(Signal::STOP);
    wait_eq(|| states(&check("container-runtime", &machine)), ["True/RuntimeNotServing"]);
}

#[test]
fn kubelet_certificate() {
    let (machine, key) = (Machine::new(), rcgen::KeyPair::generate().unwrap());
    assert_eq!(states(&check("kubelet-certificate", &machine)), [HEALTHY]);
    machine.write("var/lib/kubelet/pki/kubelet-client-1.pem", "");
    let current = machine.path("var/lib/kubelet/pki/kubelet-client-current.pem");
    std::os::unix::fs::symlink("/var/lib/kubelet/pki/kubelet-client-1.pem", current).unwrap();
    for (end, days_of_life, state, message) in [
        (Utc::now() + Days::new(9), 365, HEALTHY, ""),
        (Utc::now() + Days::new(3), 30, HEALTHY, ""),
        (Utc::now() + Days::new(6), 365, "True/ClientCertificateExpiring", "expires in 1"),
        (Utc::now() - Days::new(1), 30, "True/ClientCertificateExpiring", "has expired"),
    ] {
        let mut certificate = rcgen::CertificateParams::default();
        [certificate.not_before, certificate.not_after] = [end - Days::new(days_of_life), end]
            .map(|it| rcgen::date_time_ymd(it.year(), it.month().try_into().unwrap(), it.day().try_into().unwrap()));
        let pem = certificate.self_signed(&key).unwrap().pem() + &key.serialize_pem();
        machine.write("var/lib/kubelet/pki/kubelet-client-1.pem", &pem);
        let k3s = Machine::new();
        k3s.write("var/lib/rancher/k3s/agent/client-kubelet.crt", pem);
        for machine in [&machine, &k3s] {
            let found = conditions(&check("kubelet-certificate", machine)).remove(0);
            assert_eq!(state_of(&found), state);
            assert_contains(found["message"].as_str().unwrap(), message);
        }
    }
}

#[test]
fn dns() {
    if !can_make_networks() || !has_program("dnsmasq") {
        return;
    }
    in_own_network(|| {
        let machine = Machine::new();
        machine.write("etc/resolv.conf", "search test\nnameserver 127.0.0.1\n");
        assert_eq!(states(&check("dns", &machine)), ["True/ResolverFailing"]);
        for (option, state, message) in [
            ("--address=/#/192.0.2.1", HEALTHY, "with 1 of its records"),
            ("--address=/#/", HEALTHY, "NXDOMAIN"),
            ("--local=/test/", "True/ResolverFailing", "REFUSED"),
        ] {
            let _server = dnsmasq("127.0.0.1", 53, &[option]);
            let checked = check("dns", &machine);
            assert_eq!(states(&checked), [state]);
            assert_contains(&checked.stdout, message);
        }
    });
}

// The next two limits are shared by the whole machine, so their faults are samples of the kernel's files.

#[test]
fn conntrack() {
    let machine = Machine::new();
    machine.write("proc/sys/net/netfilter/nf_conntrack_max", "131072\n");
    for (count, expected) in [("117000\n", HEALTHY), ("118000\n", "True/ConntrackEntriesHigh"), ("", HEALTHY)] {
        machine.write("proc/sys/net/netfilter/nf_conntrack_count", count);
        assert_eq!(states(&check("conntrack", &machine)), [expected], "{count}");
    }
}

#[test]
fn pid_exhaustion() {
    let machine = Machine::new();
    machine.write("proc/sys/kernel/pid_max", "32768\n");
    machine.write("proc/sys/kernel/threads-max", "126431\n");
    for (tasks, expected) in [(29_000, HEALTHY), (30_000, "True/TooManyTasks")] {
        machine.write("proc/loadavg", format!("0.52 0.58 0.59 2/{tasks} 31744\n"));
        assert_eq!(states(&check("pid-exhaustion", &machine)), [expected]);
    }
}
