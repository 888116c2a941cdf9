//! What only a running agent shows of probes.

use std::fs;
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::conditions::{HEALTHY, UNHEALTHY, healthy_node};
use support::cluster::{Cluster, agent_command};
use support::prerequisites::{can_open, can_unshare};
use support::process::{Machine, Process, unshared};
use support::{assert_contains, flag_policy, flag_probe, merged, policy, wait_eq, wait_for, wait_until};

/// The policy `name`, whose one probe decides the condition `type_`.
fn probing(name: &str, type_: &str, probe: Value) -> Value {
    let probe = merged(json!({"name": "flag", "periodSeconds": 1, "failureThreshold": 1}), probe);
    flag_policy(name, type_, json!({"probes": [probe]}))
}

/// `agent` in namespaces of its own, after the shell has run `setup` there.
fn in_namespaces(setup: &str, agent: &Command) -> Process {
    let mut command = unshared("sh");
    command.args(["-ec", &format!("{setup}\nexec \"$@\""), "sh"]).arg(agent.get_program()).args(agent.get_args());
    Process::start(command.envs(agent.get_envs().map(|(name, value)| (name, value.unwrap()))))
}

fn children(id: u32) -> Vec<u32> {
    let parent_of = |entry: fs::DirEntry| {
        let stat = fs::read_to_string(entry.path().join("stat")).ok()?;
        let parent: u32 = stat.rsplit_once(") ")?.1.split(' ').nth(1)?.parse().ok()?;
        entry.file_name().to_str()?.parse().ok().filter(|_| parent == id)
    };
    fs::read_dir("/proc").unwrap().flatten().filter_map(parent_of).collect()
}

#[test]
fn the_node_probe_sees_the_live_node() {
    let (cluster, machine) = (Cluster::new(), Machine::new());
    let resources = json!({"cpu": "3500m", "memory": "2Gi", "x.io/gpu": "8"});
    cluster.add_node_with(
        "n",
        json!({"status": {"capacity": resources, "allocatable": resources, "images": [{"names": ["i"]}]}}),
    );
    let expect = "self.allocatable['x.io/gpu'] == 8 && self.capacity.cpu == 3.5 && self.capacity.memory / 1024 == 2097152 \
        && self.conditions.Ready.status == 'True' && self.metadata.labels.pool == 'a' && !self.spec.unschedulable \
        && size(self.spec.taints) == 0 && !('images' in self.status) && !('managedFields' in self.metadata)";
    let message = "string(self.allocatable['x.io/gpu']) + ' GPUs on ' + self.metadata.name";
    cluster.apply(&probing("p", "C", json!({"node": {}, "expect": expect, "messageExpression": message})));
    cluster.apply(&probing("typo", "Typo", json!({"node": {}, "expect": "self.status.nodeInfo.kernelVerison != ''"})));
    let _agent = cluster.agent("n", &machine);
    cluster.wait_for_state("n", "C", HEALTHY);
    let typo = cluster.wait_for_state("n", "Typo", "Unknown/ProbeError");
    assert_contains(typo["message"].as_str().unwrap(), "did you mean \"kernelVersion\"?");
    cluster.patch_node("n", &json!({"status": {"allocatable": {"x.io/gpu": "7"}}}));
    assert_eq!(cluster.wait_for_state("n", "C", UNHEALTHY)["message"], "flag: 7 GPUs on n");
}

#[test]
fn exec_is_unknown_unless_it_is_allowed() {
    let (cluster, machine) = (Cluster::new(), Machine::new());
    cluster.add_node("n");
    let ran = machine.path("ran");
    cluster.apply(&probing("p", "C", json!({"exec": {"command": ["touch", ran], "runIn": "Container"}})));
    let _agent = cluster.agent("n", &machine);
    assert_contains(
        cluster.wait_for_state("n", "C", "Unknown/ProbeError")["message"].as_str().unwrap(),
        "--allow-exec",
    );
    assert!(!ran.exists());
}

#[test]
fn a_suspect_policy_runs_and_its_status_warns_until_it_is_corrected() {
    let (cluster, machine) = (Cluster::new(), Machine::new());
    cluster.add_node("n");
    let absent = |path| probing("p", "C", json!({"file": {"path": path}, "expect": "!self.exists"}));
    cluster.apply(&absent("/var/crash/*"));
    let (_agent, _controller) = (cluster.agent("n", &machine), cluster.controller());
    cluster.wait_for_policy_state("p", "Ready", "True/Evaluating");
    let warning = cluster.wait_for_policy_state("p", "Warning", "True/SuspectSpec");
    assert_contains(warning["message"].as_str().unwrap(), "spec.probes[0].file.path: has \"*\"");
    cluster.apply(&absent("/var/crash/core"));
    cluster.wait_for_policy_state("p", "Warning", "none");
}

#[test]
fn a_pending_condition_says_what_it_waits_for() {
    let (cluster, machine) = (Cluster::new(), Machine::new());
    cluster.add_node("n");
    let missing = |fields| merged(json!({"file": {"path": "/missing"}}), fields);
    let cases = [
        ("Delayed", json!({"initialDelaySeconds": 3600}), "(its first run comes after initialDelaySeconds: 3600)"),
        ("Failing", json!({"failureThreshold": 1000}), "of 1000 failures in a row, last run: /missing does not exist)"),
        ("Passing", json!({"successThreshold": 1000, "expect": "true"}), "of 1000 passes in a row)"),
    ];
    let _agent = cluster.agent("n", &machine);
    for (type_, fields, cause) in cases {
        cluster.apply(&probing(&type_.to_lowercase(), type_, missing(fields)));
        let message = || cluster.wait_for_state("n", type_, "Unknown/Pending")["message"].as_str().unwrap().to_owned();
        assert_contains(wait_for(message, |message| message.ends_with(cause)), "waiting for a verdict from flag (");
    }
}

#[test]
fn the_first_reading_of_a_counter_neither_fails_a_probe_nor_speaks_for_an_earlier_agent() {
    let (cluster, machine) = (Cluster::new(), Machine::new());
    cluster.add_node("n");
    machine.write("sys/card/errors", "0");
    let counting = |expect: &str| {
        let sysfs = json!({"glob": "/sys/*", "attributes": ["errors"]});
        json!({"sysfs": sysfs, "expect": expect, "periodSeconds": 3600})
    };
    cluster.apply(&probing("calm", "Errors", counting("self.increase.errors == 0")));
    cluster.apply(&probing("busy", "Idle", counting("self.increase.errors > 0")));
    cluster.apply(&flag_policy("clock", "C", json!({})));
    let mut agent = cluster.agent("n", &machine);
    cluster.wait_for_state("n", "Errors", HEALTHY);
    cluster.wait_for_heartbeats("n", "C", 2);
    assert_contains(cluster.condition("n", "Idle")["message"].to_string(), "needs two runs");

    agent.kill();
    let _agent = cluster.agent("n", &machine);
    cluster.wait_for_heartbeats("n", "C", 2);
    let earlier = cluster.condition("n", "Errors");
    cluster.wait_for_heartbeats("n", "C", 3);
    assert_eq!(cluster.condition("n", "Errors"), earlier);
}

#[test]
fn commands_with_one_period_are_spread_after_their_first_run() {
    let (cluster, machine) = (Cluster::new(), Machine::new());
    cluster.add_node("n");
    let command = |index| {
        let command = json!(["sh", "-c", "date +%s%3N >>\"$0\"", machine.path(&format!("runs-{index}"))]);
        json!({"name": format!("p{index}"), "periodSeconds": 4, "exec": {"command": command, "runIn": "Container"}})
    };
    // In two policies, since the load falls on the node whichever policy causes it.
    for (name, indices) in [("a", 0..6), ("b", 6..12)] {
        cluster.apply(&policy(name, json!({"probes": indices.map(command).collect::<Value>()})));
    }
    let _agent = Process::start(agent_command(&cluster.kubeconfig(), "n", &machine).arg("--allow-exec"));
    let latest_run = |index| {
        let runs = fs::read_to_string(machine.path(&format!("runs-{index}"))).unwrap_or_default();
        runs.lines().skip(1).last()?.parse::<u64>().ok()
    };
    // A busy machine can delay some runs of a round, so this waits for one in which no three start within 200 ms.
    let moments = || {
        let mut moments: Vec<_> = (0..12).filter_map(latest_run).map(|at| at % 4000).collect();
        moments.sort_unstable();
        moments
    };
    wait_for(moments, |at| at.len() == 12 && at.windows(3).all(|three| three[2] - three[0] > 200));
}

#[test]
fn a_probe_that_no_condition_names_raises_events() {
    let cluster = Cluster::new();
    let (machine, agent) =
        healthy_node(&cluster, json!({"probes": [flag_probe("flag", "C"), flag_probe("extra", "extra")]}));
    machine.write("extra", "");
    let seen = |start: &str| cluster.events("n").iter().filter(|event| event.starts_with(start)).count();
    wait_until(|| agent.metric(r#"probe_runs_total{policy="p",probe="extra",result="fail"}"#) >= 3.0);
    machine.remove("extra");
    wait_eq(|| seen("Normal ProbePassing: probe extra of policy p"), 1);
    assert_eq!(seen("Warning ExtraFailed: probe extra of policy p: /extra exists"), 1);
}

#[test]
fn a_hung_mount_blocks_no_other_probe_and_piles_up_no_threads() {
    if !can_open("/dev/fuse") || !can_unshare() {
        return;
    }
    let (cluster, machine) = (Cluster::new(), Machine::new());
    fs::create_dir(machine.path("hung")).unwrap();
    cluster.add_node("n");
    cluster.apply(&flag_policy("p", "C", json!({})));
    let hung = |path: &str, period| json!({"filesystem": {"path": path}, "timeoutSeconds": 1, "periodSeconds": period});
    cluster.apply(&probing("hung", "Hung", hung("/hung", 1)));
    // A FUSE filesystem whose server never answers.
    let options = "fd=3,rootmode=40000,user_id=0,group_id=0";
    let mount = format!("exec 3<>/dev/fuse; mount -i -t fuse -o {options} hung {}", machine.path("hung").display());
    let mut agent = in_namespaces(&mount, &agent_command(&cluster.kubeconfig(), "n", &machine));
    assert_eq!(cluster.wait_for_state("n", "Hung", UNHEALTHY)["message"], "flag: timed out after 1s");

    // Neither more runs nor edits add a thread.
    for period in [2, 1, 2, 1] {
        cluster.apply(&probing("hung", "Hung", hung("/hung", period)));
        cluster.wait_for_heartbeats("n", "C", 2);
    }
    machine.write("C", "");
    cluster.wait_for_state("n", "C", UNHEALTHY);
    let id = children(agent.id())[0];
    let threads = fs::read_dir(format!("/proc/{id}/task")).unwrap().count();
    assert!(threads <= 4, "{threads} threads for the loop, one stuck probe and one that works");
    kill_process(Pid::from_raw(id.cast_signed()).unwrap(), Signal::TERM).unwrap();
    assert!(agent.wait().success(), "a stuck thread does not hold up the exit");
}

#[test]
fn as_pid_1_it_leaves_no_zombie() {
    if !can_unshare() {
        return;
    }
    let (cluster, machine) = (Cluster::new(), Machine::new());
    cluster.add_node("n");
    let exec = |script: &str, timeout| json!({"exec": {"command": ["sh", "-c", script], "runIn": "Container"}, "timeoutSeconds": timeout});
    cluster.apply(&probing("orphans", "Orphans", exec("sleep 1000 & setsid true & exit 0", 30)));
    cluster.apply(&probing("stubborn", "Stubborn", exec("trap '' TERM; sleep 1000 & sleep 1000", 1)));
    let mut agent = in_namespaces("", agent_command(&cluster.kubeconfig(), "n", &machine).arg("--allow-exec"));
    cluster.wait_for_state("n", "Orphans", HEALTHY);
    cluster.wait_for_state("n", "Stubborn", UNHEALTHY);
    cluster.wait_for_heartbeats("n", "Orphans", 2);
    cluster.delete_policy("orphans");
    cluster.delete_policy("stubborn");
    let pid_1 = children(agent.id())[0];
    // A zombie is still a child, so this waits for the orphans to be both ended and reaped.
    let worker = wait_for(|| children(pid_1), |children| children.len() == 1)[0];
    wait_eq(|| (children(worker).len(), children(pid_1).len()), (0, 1));
    kill_process(Pid::from_raw(pid_1.cast_signed()).unwrap(), Signal::TERM).unwrap();
    assert!(agent.wait().success());
}

#[test]
fn in_the_nodes_pid_namespace_it_ends_what_commands_leave_and_nothing_else() {
    if !can_unshare() {
        return;
    }
    let (cluster, machine) = (Cluster::new(), Machine::new());
    cluster.add_node("n");
    // The command waits until the process has left its group, and leaves it only once.
    let script =
        "[ -e \"$0\" ] || { setsid sh -c ': >\"$0\"; exec sleep 1000' \"$0\" & until [ -e \"$0\" ]; do :; done; }";
    let exec = json!({"command": ["sh", "-c", script, machine.path("left")], "runIn": "Container"});
    cluster.apply(&probing("p", "C", json!({"exec": exec, "timeoutSeconds": 60})));
    // PID 1 stands for the node's init, with one other process of the node.
    let setup = format!(
        "mkdir {0}; mount -t proc proc {0}; sleep 1000 & \"$@\" & exec sleep 1000",
        machine.path("proc").display()
    );
    let node = in_namespaces(&setup, agent_command(&cluster.kubeconfig(), "n", &machine).arg("--allow-exec"));
    cluster.wait_for_state("n", "C", HEALTHY);
    let init = children(node.id())[0];
    let supervisor = children(init).into_iter().find(|id| !children(*id).is_empty()).unwrap();
    let worker = wait_for(|| children(supervisor), |children| children.len() == 1)[0];
    assert_eq!(children(init).len(), 2, "the node's init has adopted nothing and lost nothing");

    kill_process(Pid::from_raw(supervisor.cast_signed()).unwrap(), Signal::KILL).unwrap();
    wait_until(|| fs::read_to_string(format!("/proc/{worker}/stat")).map_or(true, |stat| stat.contains(") Z ")));
}
