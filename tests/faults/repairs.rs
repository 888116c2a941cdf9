//! A repair's steps run at most once, and never after a cancel, whatever happens to the writes that order them.

use std::collections::HashMap;
use std::path::Path;
use std::sync::mpsc::Receiver;

use serde_json::{Value, json};

use support::cluster::{Cluster, LEASES, PODS, controller_command};
use support::mock_node::MockNode;
use support::pods::{add_pod, is_evicted};
use support::prerequisites::has_program;
use support::process::Process;
use support::proxy::{Intercepted, Proxy};
use support::repairs::*;
use support::{PATIENCE, merged, wait_eq, wait_for, wait_until};

/// The node `n`, which has the fault `/C`, and whose agent goes through `proxy`.
struct SickNode<'a> {
    cluster: &'a Cluster,
    node: MockNode,
    proxy: Proxy,
}

impl<'a> SickNode<'a> {
    /// `None` if the test is skipped.
    fn new(cluster: &'a Cluster) -> Option<Self> {
        has_program("dbus-daemon").then(|| {
            let proxy = Proxy::start(cluster);
            let node = MockNode::new(cluster, proxy.kubeconfig(), "n", json!({}));
            node.machine.write("C", "");
            Self { cluster, node, proxy }
        })
    }

    /// A step that leaves its trace and fails, so that the next one follows at once.
    fn failing(&self, name: &str) -> Value {
        exec_step(&self.node.machine, name, "false")
    }

    fn repair_by(&self, steps: &[Value]) {
        self.cluster.apply(&repairing_policy(steps, json!({}), json!({})));
    }

    /// The writes in which the agent takes an attempt up, or gives its result.
    fn intercept_answers(&self) -> Receiver<Intercepted> {
        self.proxy.intercept(|_, body| body.contains("repairUID"))
    }

    /// The agent's answer as it is on the Node.
    fn answer(&self) -> Value {
        let node = self.cluster.node("n");
        let record = node["metadata"]["annotations"]["nodepulse.io/repair"].as_str().unwrap_or("{}");
        serde_json::from_str::<Value>(record).unwrap()["answer"].take()
    }

    /// Lets answers through until one has `part`, and returns that one.
    #[track_caller]
    fn next_answer(answers: &Receiver<Intercepted>, part: &str) -> Intercepted {
        loop {
            let write = answers.recv_timeout(PATIENCE).unwrap();
            if write.body.replace('\\', "").contains(part) {
                return write;
            }
            write.pass();
        }
    }

    /// Delivers the answer that has `part` and loses the server's reply. A heartbeat may get in first, and the agent
    /// then sends it again.
    #[track_caller]
    fn deliver_answer(&mut self, answers: &Receiver<Intercepted>, part: &str, kills: bool) {
        loop {
            let write = Self::next_answer(answers, part);
            if kills {
                self.node.agent.kill();
            }
            let is_stored = write.deliver();
            if kills {
                self.node.restart_agent();
            }
            if is_stored {
                return;
            }
        }
    }

    /// Plays the kubelet: it ends evicted Pods, and the reboot that logind was asked for cures the fault.
    fn play_kubelet(&mut self) {
        for pod in self.cluster.list(PODS).iter().filter(|pod| is_evicted(pod)) {
            self.cluster.delete(&format!("{PODS}/{}?gracePeriodSeconds=0", pod["metadata"]["name"].as_str().unwrap()));
        }
        if self.node.boot == 1 && self.node.is_due_to_reboot() {
            self.node.reboot(self.cluster, "C");
        }
    }

    fn is_repaired_and_released(&self) -> bool {
        self.node.boot > 1 && self.cluster.node("n")["metadata"]["annotations"]["nodepulse.io/actions"].is_null()
    }
}

fn controller(kubeconfig: &Path) -> Process {
    Process::start(&mut controller_command(kubeconfig))
}

fn reboot() -> Value {
    json!({"reboot": {"withoutDrain": true}})
}

/// The part of the write that takes up this attempt at an `exec` step, and of the one that gives its result.
fn take_up_of(attempt: usize) -> String {
    format!(r#""attempt":{attempt},"kind":"exec","bootID":"boot-1","timeoutSeconds":300}}"#)
}

fn result_of(attempt: usize) -> String {
    format!(r#""attempt":{attempt},"kind":"exec","bootID":"boot-1","timeoutSeconds":300,"result""#)
}

/// Runs a whole repair, and leaves each of the leader's writes to `mishap`.
fn repair_despite(mut mishap: impl FnMut(&Cluster, Intercepted, &mut dyn FnMut(bool))) {
    let cluster = Cluster::new();
    let Some(mut sick) = SickNode::new(&cluster) else { return };
    add_pod(&cluster, "workload", "n", json!({}));
    let proxy = Proxy::start(&cluster);
    let writes = proxy.intercept(|line, _| {
        !line.starts_with("GET") && ["/noderepairs", "/nodes/", "/eviction"].iter().any(|part| line.contains(part))
    });
    let mut leader = controller(proxy.kubeconfig());
    sick.repair_by(&[
        merged(sick.failing("weak"), json!({"maxAttempts": 2})),
        json!({"drain": {}}),
        json!({"reboot": {}}),
    ]);
    let mut count = 0;
    while !sick.is_repaired_and_released() {
        let next = || {
            sick.play_kubelet();
            writes.try_recv().ok().map(|write| {
                let mut set_running = |runs| if runs { leader = controller(proxy.kubeconfig()) } else { leader.kill() };
                mishap(&cluster, write, &mut set_running);
            })
        };
        wait_for(next, Option::is_some);
        count += 1;
        assert!(count < 150, "the repair goes round in circles: {:#?}", repairs_of(&cluster, "n"));
    }
    let repair = wait_for_repairs(&cluster, "n", &["Succeeded/Verified"]);
    assert_eq!(attempts(&repair), ["exec Failed", "exec Failed", "drain Completed", "reboot Completed"]);
    assert_eq!((steps_run(&sick.node.machine).len(), sick.node.reboot_calls()), (2, 1));
    assert!(cluster.node("n")["spec"]["unschedulable"].is_null() && cluster.list(PODS).is_empty());
}

#[test]
fn the_leader_is_killed_before_and_after_each_of_its_writes() {
    let mut sent = HashMap::new();
    repair_despite(|cluster, write, set_running| {
        // Each leader makes up a name for the repair that it creates.
        let body = if write.line.starts_with("POST") { "" } else { &write.body };
        let without_times_and_versions = format!("{} {body}", write.line).replace(char::is_numeric, "");
        let times = *sent.entry(without_times_and_versions).and_modify(|times| *times += 1).or_insert(1);
        // Each new leader verifies the node afresh and says so. One of them must live for `verifySeconds`.
        if times > 2 {
            return write.pass();
        }
        set_running(false);
        // Each write is first lost with its sender, and then sent by the next leader, which never learns that it landed.
        if times == 2 {
            write.deliver();
        }
        // This spares the next leader the wait for the Lease of a process that is known to be dead.
        cluster.delete(LEASES);
        set_running(true);
    });
}

#[test]
fn the_answer_to_each_of_the_leaders_writes_is_lost() {
    let mut delivered = Vec::new();
    repair_despite(|_, write, _| {
        let request = (write.line.clone(), write.body.clone());
        if delivered.contains(&request) {
            write.pass();
        } else {
            delivered.push(request);
            write.deliver();
        }
    });
}

#[test]
fn the_agent_is_killed_before_and_after_each_of_its_writes_and_during_its_steps() {
    let cluster = Cluster::new();
    let Some(mut sick) = SickNode::new(&cluster) else { return };
    let (answers, _controller) = (sick.intercept_answers(), controller(&cluster.kubeconfig()));
    let mut steps = ["1", "2", "3", "4"].map(|name| sick.failing(name)).to_vec();
    steps.extend([exec_step(&sick.node.machine, "5", "kill -9 $PPID"), reboot()]);
    sick.repair_by(&steps);

    for (lost, stored) in [(take_up_of(1), take_up_of(2)), (result_of(3), result_of(4))] {
        let write = SickNode::next_answer(&answers, &lost);
        sick.node.restart_agent();
        drop(write);
        sick.deliver_answer(&answers, &stored, true);
    }
    answers.try_iter().for_each(Intercepted::pass);
    drop(answers);
    sick.node.agent.wait();
    sick.node.restart_agent();
    wait_until(|| sick.node.is_due_to_reboot());
    // The node is slow to go down, and its agent is started again meanwhile, even without its notes.
    for loses_notes in [false, true] {
        if loses_notes {
            std::fs::remove_file(sick.node.machine.state_dir().join("n.repairs.json")).unwrap();
        }
        sick.node.restart_agent();
        cluster.wait_for_heartbeats("n", "C", 2);
    }
    sick.node.reboot(&cluster, "C");

    let repair = wait_for_repairs(&cluster, "n", &["Succeeded/Verified"]);
    let output = |attempt: usize| repair["status"]["attempts"][attempt - 1]["output"].as_str().unwrap();
    let interrupted = "the agent was restarted during the step, and does not repeat it";
    assert_eq!([1, 2, 3, 4, 5].map(output), ["exit code 1", interrupted, "exit code 1", "exit code 1", interrupted]);
    assert_eq!(steps_run(&sick.node.machine), ["1", "3", "4", "5"]);
    assert_eq!(sick.node.reboot_calls(), 1);
}

#[test]
fn the_answer_to_each_of_the_agents_writes_is_lost() {
    let cluster = Cluster::new();
    let Some(mut sick) = SickNode::new(&cluster) else { return };
    let (answers, _controller) = (sick.intercept_answers(), controller(&cluster.kubeconfig()));
    sick.repair_by(&[sick.failing("weak"), reboot()]);
    for part in [&take_up_of(1), &result_of(1), r#""kind":"reboot""#] {
        sick.deliver_answer(&answers, part, false);
    }
    drop(answers);
    wait_until(|| sick.node.is_due_to_reboot());
    sick.node.reboot(&cluster, "C");
    assert_eq!(
        attempts(&wait_for_repairs(&cluster, "n", &["Succeeded/Verified"])),
        ["exec Failed", "reboot Completed"]
    );
    assert_eq!((steps_run(&sick.node.machine).len(), sick.node.reboot_calls()), (1, 1));
}

#[test]
fn a_cancel_that_overtakes_the_agents_take_up_stops_the_reboot_with_no_leader_to_help() {
    for cancel in [
        "delete nrep --all",
        r#"patch ncp p --type=merge --patch={"spec":{"mode":"Observe"}}"#,
        r#"patch ncp p --type=merge --patch={"spec":{"actions":[]}}"#,
        "annotate node n nodepulse.io/exempt=p",
        "uncordon n",
    ] {
        let cluster = Cluster::new();
        let Some(sick) = SickNode::new(&cluster) else { return };
        let (answers, mut leader) = (sick.intercept_answers(), controller(&cluster.kubeconfig()));
        // No heartbeat may change the Node, or that alone would make the agent's write fail.
        let steps = [json!({"drain": {}}), json!({"reboot": {}})];
        cluster.apply(&repairing_policy(&steps, json!({}), json!({"heartbeatSeconds": 300})));
        let take_up = SickNode::next_answer(&answers, r#""kind":"reboot""#);
        leader.kill();
        cluster.kubectl(&cancel.split(' ').collect::<Vec<_>>(), "").succeeded();
        let reads = || sick.proxy.requests("GET /api/v1/nodes/n").len();
        let reads_before = reads();
        drop(answers);
        take_up.pass();
        wait_until(|| reads() > reads_before || sick.node.is_due_to_reboot());

        cluster.delete(LEASES);
        let leader = controller(&cluster.kubeconfig());
        wait_until(|| cluster.node("n")["spec"]["unschedulable"].is_null() && leader.metric("leader") > 0.0);
        // The reboot that never began must not keep a budget slot.
        wait_until(|| sick.node.is_due_to_reboot() || sick.answer().is_null() || sick.answer()["result"].is_string());
        assert_eq!(sick.node.reboot_calls(), 0, "{cancel}");
        wait_eq(|| leader.metric("disrupted_nodes"), 0.0);
    }
}

#[test]
fn a_cancelled_reboot_that_a_killed_agent_never_made_frees_its_slot_at_the_timeout() {
    let cluster = Cluster::new();
    let Some(mut sick) = SickNode::new(&cluster) else { return };
    let (answers, leader) = (sick.intercept_answers(), controller(&cluster.kubeconfig()));
    sick.repair_by(&[merged(reboot(), json!({"timeoutSeconds": 8}))]);
    sick.deliver_answer(&answers, r#""kind":"reboot""#, true);
    drop(answers);
    cluster.kubectl(&["annotate", "node", "n", "nodepulse.io/exempt=p"], "").succeeded();
    wait_for_repairs(&cluster, "n", &["Cancelled/Exempt"]);
    cluster.wait_for_heartbeats("n", "C", 1);
    assert!(leader.metric("disrupted_nodes") > 0.0);
    wait_eq(|| leader.metric("disrupted_nodes"), 0.0);
    assert_eq!(sick.node.reboot_calls(), 0);
}

/// Has `spoil` change the node before its agent gets an order, and waits until the repair names `cause` in `state`.
fn assert_refused(state: &str, cause: &str, spoil: impl FnOnce(&mut SickNode)) {
    let cluster = Cluster::new();
    let Some(mut sick) = SickNode::new(&cluster) else { return };
    sick.node.agent.kill();
    std::fs::create_dir_all(sick.node.machine.state_dir()).unwrap();
    spoil(&mut sick);
    sick.node.restart_agent();
    let steps = [sick.failing("never"), reboot()];
    // A step is held only if the agent has said what it cannot do before the controller decides. Otherwise it is ordered.
    if state == "Running/Held" {
        sick.repair_by(&steps);
        wait_until(|| cluster.node("n")["metadata"]["annotations"]["nodepulse.io/repair"].is_string());
    }
    let _controller = controller(&cluster.kubeconfig());
    sick.repair_by(&steps);
    let repair = wait_for_repair_message(&cluster, "n", cause);
    assert_eq!(repair_state(&repair), state);
    assert_eq!((steps_run(&sick.node.machine).len(), sick.node.reboot_calls()), (0, 0));
}

#[test]
fn an_agent_that_cannot_write_to_its_state_folder_refuses() {
    // Permissions would not stop root, so a file stands where the folder should be.
    assert_refused("Running/Held", "Not a directory (os error 20); check --state-dir", |sick| {
        std::fs::remove_dir_all(sick.node.machine.state_dir()).unwrap();
        std::fs::write(sick.node.machine.state_dir(), "").unwrap();
    });
}

#[test]
fn an_agent_whose_state_folder_hangs_refuses_rather_than_act_late() {
    // Opening a pipe that has no reader blocks, as a write to a hung disk does.
    assert_refused("Running/StepRunning", "the disk has not answered", |sick| {
        let draft = sick.node.machine.state_dir().join("n.repairs.new");
        assert!(std::process::Command::new("mkfifo").arg(draft).status().unwrap().success());
    });
}

#[test]
fn an_order_for_another_boot_is_refused() {
    assert_refused("Failed/StepNotPossible", "the order is for another boot", |sick| {
        sick.node.machine.write(BOOT_ID, "boot-2")
    });
}

#[test]
fn a_reboot_that_was_ordered_before_the_node_crashed_is_not_made_in_the_next_boot() {
    let cluster = Cluster::new();
    let Some(mut sick) = SickNode::new(&cluster) else { return };
    let (answers, mut leader) = (sick.intercept_answers(), controller(&cluster.kubeconfig()));
    sick.repair_by(&[reboot()]);
    let take_up = SickNode::next_answer(&answers, r#""kind":"reboot""#);
    leader.kill();
    sick.node.reboot(&cluster, "C");
    drop((take_up, answers));
    cluster.wait_for_state("n", "C", "False/ProbesPassing");
    cluster.wait_for_heartbeats("n", "C", 2);
    assert_eq!(attempts(&repairs_of(&cluster, "n")[0]), ["reboot"]);

    cluster.delete(LEASES);
    let _leader = controller(&cluster.kubeconfig());
    wait_for_repairs(&cluster, "n", &["Succeeded/Verified"]);
    assert_eq!(sick.node.reboot_calls(), 0);
}
