//! Runs either the released binary or the one built from this tree.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use support::binary;
use support::check::{Finished, run};
use support::cluster::{Cluster, agent_command, controller_command};
use support::process::Machine;

pub const CRD: &str = "crd/nodeconditionpolicies.nodepulse.io";

pub struct Version(PathBuf);

impl Version {
    pub fn head() -> Self {
        Self(binary().into())
    }

    pub fn released() -> Self {
        let binary = std::env::var_os("NODEPULSE_RELEASED");
        Self(binary.expect("scripts/check-upgrade and scripts/record-release set NODEPULSE_RELEASED").into())
    }

    pub fn command(&self) -> Command {
        Command::new(&self.0)
    }

    /// A one-shot command that uses no cluster.
    pub fn run(&self, arguments: &[&str]) -> Finished {
        run(self.command().args(arguments), "")
    }

    pub fn run_on(&self, cluster: &Cluster, arguments: &[&str]) -> Finished {
        run(self.command().args(arguments).env("KUBECONFIG", cluster.kubeconfig()), "")
    }

    /// An empty cluster with this version's CRD in place of the present one.
    pub fn new_cluster(&self) -> Cluster {
        let cluster = Cluster::disposable();
        cluster.kubectl(&["delete", CRD], "").succeeded();
        self.run_on(&cluster, &["crd", "--apply"]).succeeded();
        cluster
    }

    /// That of policies is the first.
    pub fn crds(&self) -> Vec<Value> {
        serde_saphyr::from_multiple(&self.run(&["crd"]).succeeded()).unwrap()
    }

    pub fn agent(&self, kubeconfig: &Path, node: &str, machine: &Machine) -> Command {
        let mut command = self.command();
        command.args(agent_command(kubeconfig, node, machine).get_args()).env("KUBECONFIG", kubeconfig);
        command
    }

    /// It may disrupt every node, and keeps a deleted policy's actions for only a second. So a controller that
    /// wrongly takes an action for a deleted policy's releases it while the test still watches.
    pub fn controller(&self, kubeconfig: &Path) -> Command {
        let mut command = self.command();
        command.args(controller_command(kubeconfig).get_args()).env("KUBECONFIG", kubeconfig);
        command.args(["--max-disrupted-nodes", "100%", "--orphan-grace-seconds", "1"]);
        command
    }
}
