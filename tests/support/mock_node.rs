//! A node that can be rebooted at no cost: a real agent on a folder, whose system bus has a stand-in for logind.
//!
//! The stand-in only counts its calls. The test then plays the machine and its kubelet.

use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures::StreamExt;
use serde_json::{Value, json};
use tokio::task::JoinHandle;

use super::cluster::{Cluster, RUNTIME};
use super::process::{Machine, Process};
use super::repairs::{BOOT_ID, booted_machine, repairing_agent_command};
use super::wait_for;

/// It can start no service, so only the stand-in ever answers.
const BUS_CONFIG: &str = r#"<busconfig><listen>unix:path=system_bus_socket</listen><policy context="default">
<allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/></policy></busconfig>"#;

/// A test that makes one first asks for the program `dbus-daemon`.
pub struct MockNode {
    pub name: String,
    pub agent: Process,
    /// The number of the present boot, from 1.
    pub boot: usize,
    command: Command,
    reboot_calls: Arc<AtomicUsize>,
    logind: JoinHandle<()>,
    _bus: Process,
    pub machine: Machine,
}

impl MockNode {
    /// Its Node has `fields` put in. Its agent may reboot and run commands.
    pub fn new(cluster: &Cluster, kubeconfig: &Path, name: &str, fields: Value) -> Self {
        let machine = booted_machine(cluster, name, fields);
        machine.write("run/dbus/bus.conf", BUS_CONFIG);
        let mut daemon = Command::new("dbus-daemon");
        let bus =
            Process::start(daemon.args(["--nofork", "--config-file=bus.conf"]).current_dir(machine.path("run/dbus")));
        let address = format!("unix:path={}", machine.path("run/dbus/system_bus_socket").display());
        let connect = async || zbus::connection::Builder::address(address.as_str())?.build().await;
        let connection = wait_for(|| RUNTIME.block_on(connect()), Result::is_ok).unwrap();
        let (reboot_calls, messages) = (Arc::default(), zbus::MessageStream::from(&connection));
        RUNTIME.block_on(connection.request_name("org.freedesktop.login1")).unwrap();
        let logind = RUNTIME.spawn(count_reboots(connection, messages, Arc::clone(&reboot_calls)));
        let mut command = repairing_agent_command(kubeconfig, name, &machine, "Exec,Reboot");
        let agent = Process::start(&mut command);
        Self { name: name.into(), agent, boot: 1, command, reboot_calls, logind, _bus: bus, machine }
    }

    /// How often logind was asked for a reboot, in all boots.
    pub fn reboot_calls(&self) -> usize {
        self.reboot_calls.load(Ordering::SeqCst)
    }

    /// Whether logind was asked for a reboot that has not happened yet.
    pub fn is_due_to_reboot(&self) -> bool {
        self.reboot_calls() >= self.boot
    }

    /// As `kill -9` and the kubelet do.
    pub fn restart_agent(&mut self) {
        self.agent.kill();
        self.agent = Process::start(&mut self.command);
    }

    pub fn go_down(&mut self, cluster: &Cluster) {
        self.agent.kill();
        cluster.set_condition(&self.name, "Ready", "Unknown");
    }

    /// The next boot. Its kubelet reports the boot ID at once, but is not Ready until the test says so.
    pub fn come_up(&mut self, cluster: &Cluster) {
        self.boot += 1;
        let boot_id = format!("boot-{}", self.boot);
        self.machine.write(BOOT_ID, &boot_id);
        self.machine.write("/proc/uptime", "5.0 5.0");
        cluster.patch_node(&self.name, &json!({"status": {"nodeInfo": {"bootID": boot_id}}}));
        self.restart_agent();
    }

    /// A whole reboot, at which the file `cured` goes.
    pub fn reboot(&mut self, cluster: &Cluster, cured: &str) {
        self.go_down(cluster);
        self.machine.remove(cured);
        self.come_up(cluster);
        cluster.set_condition(&self.name, "Ready", "True");
    }
}

impl Drop for MockNode {
    fn drop(&mut self) {
        self.logind.abort();
    }
}

async fn count_reboots(connection: zbus::Connection, mut messages: zbus::MessageStream, calls: Arc<AtomicUsize>) {
    while let Some(Ok(message)) = messages.next().await {
        let header = message.header();
        let _ = match header.member().map(zbus::names::MemberName::as_str) {
            Some("ListInhibitors") => {
                connection.reply(&header, &Vec::<(&str, &str, &str, &str, u32, u32)>::new()).await
            }
            Some("RebootWithFlags") => {
                calls.fetch_add(1, Ordering::SeqCst);
                connection.reply(&header, &()).await
            }
            _ => continue,
        };
    }
}
