//! One set of node-problem-detector configurations, run by that program or, once imported, by nodepulse.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use crate::Options;
use support::check::run;
use support::cluster::{Cluster, NODES};
use support::logs::append;
use support::merged;
use support::process::{Machine, Process};

#[derive(Clone, Copy, PartialEq)]
pub enum Program {
    Nodepulse,
    Peer,
}

pub struct Monitor<'a> {
    options: &'a Options,
    cluster: &'a Cluster,
    pub program: Program,
    pub node: &'static str,
    pub machine: Machine,
    /// Each with the flag that takes it.
    configs: Vec<(&'static str, PathBuf)>,
}

/// One of the peer's own configurations.
pub fn peer_config(options: &Options, name: &str) -> Option<Value> {
    let path = options.npd_config.as_ref()?.join(format!("{name}.json"));
    Some(std::fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display())).parse().unwrap())
}

impl<'a> Monitor<'a> {
    /// nodepulse's and then, if there is one, the peer's, each with a node and a log of its own.
    pub fn each(options: &'a Options, cluster: &'a Cluster) -> Vec<Self> {
        let programs = [(Program::Nodepulse, "ours"), (Program::Peer, "theirs")];
        let programs = programs.into_iter().take(1 + usize::from(options.npd.is_some()));
        programs
            .map(|(program, node)| Self { options, cluster, program, node, machine: Machine::new(), configs: vec![] })
            .collect()
    }

    /// Adds a log monitor as it is.
    pub fn add_log(&mut self, config: &Value) {
        self.add("--config.system-log-monitor", config);
    }

    /// Adds a log monitor's rules, on the file that [`Monitor::log`] writes.
    pub fn add_rules(&mut self, config: Value) {
        let format =
            json!({"timestamp": "^\\S+", "message": "^\\S+ (.*)", "timestampFormat": "2006-01-02T15:04:05Z07:00"});
        let source =
            json!({"plugin": "filelog", "pluginConfig": format, "logPath": self.machine.path("log"), "lookback": "5m"});
        self.add_log(&merged(config, source));
    }

    /// Adds a shell script that decides the condition `ScriptProblem`.
    pub fn add_script(&mut self, body: &str, interval: &str) {
        let path = self.machine.path("check.sh");
        self.machine.write("check.sh", format!("#!/bin/sh\n{body}\n"));
        std::fs::set_permissions(&path, PermissionsExt::from_mode(0o755)).unwrap();
        let config = json!({
            "plugin": "custom", "source": "script", "pluginConfig": {"invoke_interval": interval, "timeout": "2s"},
            "conditions": [{"type": "ScriptProblem", "reason": "ScriptPasses", "message": "it passes"}],
            "rules": [{"type": "permanent", "condition": "ScriptProblem", "reason": "ScriptFails", "path": path}],
        });
        self.add("--config.custom-plugin-monitor", &config);
    }

    fn add(&mut self, flag: &'static str, config: &Value) {
        let name = format!("monitor-{}.json", self.configs.len());
        self.machine.write(&name, config.to_string());
        self.configs.push((flag, self.machine.path(&name)));
    }

    /// For nodepulse, imports the configurations and applies the policies.
    pub fn install(&self) {
        if self.program == Program::Nodepulse {
            let mut import = Command::new(&self.options.nodepulse);
            let policies = run(import.args(["import", "npd"]).args(self.configs.iter().map(|(_, path)| path)), "");
            self.cluster.kubectl(&["apply", "-f", "-"], policies.succeeded()).succeeded();
        }
    }

    /// A new Node, an empty log and no state.
    pub fn reset(&self) {
        let _ = self.cluster.call("DELETE", &format!("{NODES}/{}", self.node), "application/json", &Value::Null);
        self.cluster.add_node_with(self.node, crate::fleet::node_of_10_kb(self.node));
        self.machine.write("log", "");
        let _ = std::fs::remove_dir_all(self.machine.state_dir());
    }

    pub fn start(&self) -> Process {
        let Some(npd) = self.options.npd.as_ref().filter(|_| self.program == Program::Peer) else {
            // With the host under another path, as in the chart's Pod, the agent has a supervisor.
            return self.options.agent(self.cluster, self.node, &self.machine, Path::new("/proc/self/root"));
        };
        let free_port = || std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let (address, kubeconfig) = (self.cluster.plane().address(), self.cluster.kubeconfig());
        let mut command = Command::new(npd);
        command
            .arg(format!("--apiserver-override=https://{address}?inClusterConfig=false&auth={}", kubeconfig.display()));
        command.args([format!("--port={}", free_port()), format!("--prometheus-port={}", free_port())]);
        command.args(self.configs.iter().map(|(flag, path)| format!("{flag}={}", path.display())));
        Process::start(command.args(["--hostname-override", self.node]))
    }

    pub fn binary(&self) -> &Path {
        self.options.npd.as_ref().filter(|_| self.program == Program::Peer).unwrap_or(&self.options.nodepulse)
    }

    pub fn log<'m>(&self, messages: impl IntoIterator<Item = &'m str>) {
        let now = chrono::Utc::now().to_rfc3339();
        let lines = messages.into_iter().flat_map(|message| [&now, " ", message, "\n"]);
        append(&self.machine, "log", lines.collect::<String>());
    }
}
