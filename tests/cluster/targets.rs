//! What probes with many targets do from one run to the next, and those that need an agent's Pods.

use std::io::Write;
use std::net::TcpListener;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use serde_json::{Value, json};

use crate::kinds::{hurried, showing};
use support::check::run;
use support::cluster::{Cluster, PODS, agent_command};
use support::hardware::{GPU, IB_PORT, MEMORY, NIC, server};
use support::http::{read_head, response, serve};
use support::pods::add_pod;
use support::prerequisites::{can_make_networks, can_open, can_unshare, is_root};
use support::process::{Machine, Process};
use support::{assert_contains, merged, wait_eq, wait_for, wait_until};

#[track_caller]
fn wait_for_message(cluster: &Cluster, type_: &str, part: &str) {
    let message = || cluster.condition("n", type_)["message"].as_str().unwrap_or_default().to_owned();
    wait_for(message, |message| message.contains(part));
}

/// An agent in a mount namespace of its own, in which `setup` has run in the machine's root.
fn agent_after(setup: &str, cluster: &Cluster, machine: &Machine) -> Process {
    let (agent, mut command) = (agent_command(&cluster.kubeconfig(), "n", machine), Command::new("unshare"));
    command.args(["--mount", "sh", "-ec", &format!("{setup}\nexec \"$@\""), "sh"]).arg(agent.get_program());
    Process::start(command.args(agent.get_args()).env("KUBECONFIG", cluster.kubeconfig()).current_dir(machine.root()))
}

#[test]
fn a_hung_mount_costs_one_thread_for_all_probes_and_runs_and_delays_no_other() {
    if !is_root() || !can_unshare() || !can_open("/dev/fuse") {
        return;
    }
    let (cluster, machine) = (Cluster::new(), Machine::new());
    cluster.add_node("n");
    let mounts = json!({"filesystem": {"mounts": {"fsTypes": ["tmpfs", "fuse"]}}, "timeoutSeconds": 4});
    let mut policy = showing(merged(mounts, json!({"expect": "self.availablePercent > 10"})), "'full'");
    let probe = policy["spec"]["probes"][0].take();
    policy["spec"]["probes"] = ["shown", "b", "c"].map(|name| merged(probe.clone(), json!({"name": name}))).into();
    cluster.apply(&policy);
    let setup = r#"for name in $(seq 49); do mkdir $name; mount -t tmpfs -o size=64k none $name; done
        mkdir 0; exec 3<>/dev/fuse; mount -ci -t fuse -o fd=3,rootmode=40000,user_id=0,group_id=0 none "$PWD/0""#;
    let agent = agent_after(setup, &cluster, &machine);
    wait_for_message(&cluster, "C", "targets fails: /0: no answer within 4s");
    std::fs::write(format!("/proc/{}/root{}", agent.id(), machine.path("9/file").display()), vec![0; 64_000]).unwrap();
    wait_for_message(&cluster, "C", "targets fail: /0: no answer within 4s; /9: full");

    wait_until(|| agent.metric(r#"probe_runs_total{policy="p",probe="c""#) >= 4.0);
    let threads = || std::fs::read_dir(format!("/proc/{}/task", agent.id())).unwrap().flatten();
    let is_blocked = |thread: &std::fs::DirEntry| {
        std::fs::read_to_string(thread.path().join("stat")).is_ok_and(|it| it.contains(") D "))
    };
    wait_eq(|| threads().filter(is_blocked).count(), 1);
    // Once it is known to hang, a run no longer waits for it.
    wait_until(|| agent.metric(r#"probe_duration_seconds{policy="p",probe="c""#) < 2.0);
}

#[test]
fn a_real_link_that_flaps_counts_for_its_window_and_one_that_vanishes_is_dropped() {
    if !can_make_networks() || !can_unshare() {
        return;
    }
    let (cluster, machine) = (Cluster::new(), Machine::new());
    let script =
        "ip link add name a up type veth peer name b && ip link set dev b up && echo made && exec sleep infinity";
    let network = Process::start(Command::new("unshare").args(["--net", "sh", "-c", script]));
    network.wait_for_log("made\n");
    let enter = format!("nsenter --net=/proc/{}/ns/net", network.id());
    let ip = |batch: &str| run(Command::new("sh").args(["-c", &format!("{enter} ip -batch -")]), batch).succeeded();
    cluster.add_node("n");
    let sysfs = json!({"glob": "/sys/class/net/a*", "attributes": ["carrier_down_count"], "windowSeconds": 8});
    let probe = json!({"sysfs": sysfs, "expect": "self.increase.carrier_down_count < 3"});
    cluster.apply(&showing(probe, "self.increase.carrier_down_count"));
    let _agent = agent_after(&format!("mkdir sys; {enter} mount -t sysfs none sys"), &cluster, &machine);
    cluster.wait_for_state("n", "C", "False/ProbesPassing");
    ip(&"link set dev b down\nlink set dev b up\n".repeat(3));
    wait_for_message(&cluster, "C", "1 of 1 target fails: /sys/class/net/a: 3");
    cluster.wait_for_state("n", "C", "False/ProbesPassing");
    ip("link del dev a\n");
    wait_for_message(&cluster, "C", "found no target");
}

#[test]
fn the_hardware_examples_report_counters_that_grow_and_not_those_that_are_high() {
    let (cluster, machine) = (Cluster::new(), server());
    cluster.add_node("n");
    for name in ["network-links", "infiniband", "pcie", "memory-errors"] {
        cluster.apply(&hurried(name));
    }
    let _agent = cluster.agent("n", &machine);
    let faults = [
        ("LinkFlapping", NIC, "carrier_down_count", "5", "/sys/class/net/eth0 lost its link 4 times"),
        ("InfiniBandErrors", IB_PORT, "counters/symbol_error", "9500", "ports/1: in an hour, symbol_error grew by 500"),
        ("PCIeErrors", GPU, "aer_dev_fatal", "DLP 1\nTOTAL_ERR_FATAL 1", "aer_dev_fatal=TOTAL_ERR_FATAL 1 (+1)"),
        ("MemoryWearing", MEMORY, "ce_count", "6000", "mc0 has ce_count=6000 (+1000)"),
    ];
    for (type_, folder, attribute, value, _) in faults {
        cluster.wait_for_state("n", type_, "False/ProbesPassing");
        machine.write_attributes(folder, &[(attribute, value)]);
    }
    for (type_, .., message) in faults {
        wait_for_message(&cluster, type_, message);
        assert_eq!(cluster.condition("n", type_)["status"], "True");
    }
}

#[test]
fn hardware_that_vanishes_while_no_agent_runs_is_reported_until_an_ack() {
    let (cluster, machine) = (Cluster::new(), server());
    cluster.add_node("n");
    cluster.apply(&hurried("raid-and-nvme"));
    let mut agent = cluster.agent("n", &machine);
    cluster.wait_for_state("n", "NVMeControllerDown", "False/ProbesPassing");
    let state_file = machine.state_dir().join("n.logs.json");
    wait_until(|| std::fs::read_to_string(&state_file).is_ok_and(|state| state.contains("nvme0")));
    agent.kill();
    machine.remove("sys/class/nvme/nvme0");
    let _agent = cluster.agent("n", &machine);
    wait_for_message(&cluster, "NVMeControllerDown", "1 of 1 target fails: /sys/class/nvme/nvme0 is gone");
    assert_eq!(cluster.condition("n", "NVMeControllerDown")["status"], "True");
    let ack = json!({"metadata": {"annotations": {"nodepulse.io/ack": "1"}}});
    cluster.call("PATCH", "/api/v1/nodes/n", "application/merge-patch+json", &ack).unwrap();
    cluster.wait_for_state("n", "NVMeControllerDown", "False/ProbesPassing");
}

/// A running Pod on the node `n` with an address of its own on loopback, and a listener at its port 9400.
fn add_serving_pod(cluster: &Cluster, name: &str, app: &str) -> TcpListener {
    let address = format!("127.{}.{}.{}", fastrand::u8(1..255), fastrand::u8(..), fastrand::u8(1..255));
    let listener = TcpListener::bind((address.as_str(), 9400)).unwrap();
    add_pod(cluster, name, "n", json!({"metadata": {"labels": {"app": app}}}));
    let status = json!({"status": {"podIP": address, "podIPs": [{"ip": address}]}});
    cluster.call("PATCH", &format!("{PODS}/{name}/status"), "application/merge-patch+json", &status).unwrap();
    listener
}

fn answer(listener: TcpListener, mut body: impl FnMut() -> String + Send + 'static) {
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            read_head(&mut stream);
            drop(stream.write_all(response(200, "", &body()).as_bytes()));
        }
    });
}

#[test]
fn each_running_pod_is_a_target_with_counters_of_its_own() {
    let (cluster, machine) = (Cluster::new(), Machine::new());
    cluster.add_node("n");
    let _silent = add_serving_pod(&cluster, "hung", "web");
    drop(add_serving_pod(&cluster, "other", "db"));
    add_pod(&cluster, "no-address", "n", json!({"metadata": {"labels": {"app": "web"}}}));
    answer(add_serving_pod(&cluster, "calm", "web"), || "errors 1000\n".into());
    let mut errors = (0..).step_by(7);
    answer(add_serving_pod(&cluster, "failing", "web"), move || format!("errors {}\n", errors.next().unwrap()));
    let pods = json!({"namespace": "default", "selector": {"matchLabels": {"app": "web"}}});
    let metric = json!({"pods": pods, "port": 9400, "name": "errors"});
    cluster.apply(&showing(
        json!({"metric": metric, "expect": "self.increase == 0", "timeoutSeconds": 3, "onUnreachable": "Fail"}),
        "self.increase",
    ));
    let _agent = cluster.agent("n", &machine);
    wait_for_message(&cluster, "C", "2 of 3 targets fail: default/failing: 7; default/hung: timed out after 3s");
    // With no kubelet to end them, they stay in deletion.
    for name in ["failing", "hung"] {
        cluster.delete(&format!("{PODS}/{name}"));
    }
    cluster.wait_for_state("n", "C", "False/ProbesPassing");
}

#[test]
fn the_dcgm_example_names_the_gpu_whose_row_remapping_failed() {
    let (cluster, machine, scrape) = (Cluster::new(), Machine::new(), Arc::new(AtomicU32::new(0)));
    cluster.add_node_with("n", json!({"metadata": {"labels": {"nvidia.com/gpu.present": "true"}}}));
    let mut example = hurried("nvidia-dcgm");
    for probe in example["spec"]["probes"].as_array_mut().unwrap() {
        probe["metric"]["pods"]["namespace"] = "default".into();
    }
    cluster.apply(&example);
    let _agent = cluster.agent("n", &machine);
    cluster.wait_for_state("n", "GPUMemoryFault", "Unknown/ProbeError");
    let failed = Arc::clone(&scrape);
    answer(add_serving_pod(&cluster, "exporter", "nvidia-dcgm-exporter"), move || {
        let line = |gpu, value| format!("DCGM_FI_DEV_ROW_REMAP_FAILURE{{gpu=\"{gpu}\",UUID=\"GPU-{gpu}\"}} {value}\n");
        match failed.load(SeqCst) {
            2 => String::new(),
            value => line(0, 0) + &line(3, value) + "DCGM_FI_DEV_GPU_TEMP{gpu=\"0\"} 40\n",
        }
    });
    cluster.wait_for_state("n", "GPUMemoryFault", "False/ProbesPassing");
    scrape.store(2, SeqCst);
    cluster.wait_for_state("n", "GPUMemoryFault", "Unknown/ProbeError");
    scrape.store(1, SeqCst);
    let fault = cluster.wait_for_state("n", "GPUMemoryFault", "True/RowRemappingFailed");
    assert_contains(fault["message"].as_str().unwrap(), "default/exporter: row remapping has failed on GPU 3");
}

#[test]
fn the_pleg_example_goes_by_recent_listings_and_not_by_those_since_the_start() {
    let (cluster, machine) = (Cluster::new(), Machine::new());
    // The fast listings, the slow ones, how many of each request's ten new ones fail, and how many have in all.
    let counts = Arc::new([0, 5000, 0, 0].map(AtomicU32::new));
    let served = Arc::clone(&counts);
    let port = serve(move |_| {
        let (fast, slow) = (served[0].fetch_add(10, SeqCst), served[1].load(SeqCst));
        let failed = served[3].fetch_add(served[2].load(SeqCst), SeqCst);
        let buckets = [
            ("duration", "0.1", fast),
            ("duration", "5", fast),
            ("duration", "10", fast + slow),
            ("duration", "+Inf", fast + slow),
            ("interval", "2.5", fast - failed),
            ("interval", "10", fast - failed),
            ("interval", "+Inf", fast),
        ];
        let line =
            |(name, bound, count)| format!("kubelet_pleg_relist_{name}_seconds_bucket{{le=\"{bound}\"}} {count}\n");
        response(200, "", &buckets.map(line).concat())
    });
    cluster.add_node("n");
    let mut example = hurried("slow-pleg");
    for probe in example["spec"]["probes"].as_array_mut().unwrap() {
        let metric: &mut Value = &mut probe["metric"];
        *metric = merged(metric.take(), json!({"port": port, "scheme": "HTTP", "serviceAccountToken": false}));
    }
    example["spec"]["probes"][1]["failureThreshold"] = 3.into();
    cluster.apply(&example);
    let history = cluster.record();
    let _agent = cluster.agent("n", &machine);
    wait_until(|| counts[0].load(SeqCst) >= 60);
    assert!(!history.states(&cluster, "n", "PLEGSlow").iter().any(|state| state.starts_with("True")));
    counts[2].store(10, SeqCst);
    cluster.wait_for_state("n", "PLEGSlow", "True/RelistStuck");
    counts[2].store(0, SeqCst);
    cluster.wait_for_state("n", "PLEGSlow", "False/ProbesPassing");
    counts[1].fetch_add(1000, SeqCst);
    wait_for_message(&cluster, "PLEGSlow", "the 0.9 quantile of kubelet_pleg_relist_duration_seconds is 9.");
}
