//! Measures a release build beside its peers, on a real API server. `scripts/bench` runs it.
//!
//! An agent that may run commands is two processes: the second reaps what commands leave. Both count, with shared pages
//! counted once (PSS). Each program is dropped from the page cache before it starts, since the kernel maps a file that
//! was just written in larger pieces.

#![allow(clippy::unwrap_used, clippy::panic, reason = "a failed helper ends the run")]
#![allow(clippy::cast_precision_loss, reason = "counts are small")]

mod agent;
mod agreement;
mod catalogue;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/kubelet/cluster.rs"]
mod cluster;
mod controller;
mod failover;
mod fleet;
mod incident;
mod largest;
mod measure;
mod monitor;
mod plan;
mod plot;
mod pod_network;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/kubelet/release.rs"]
mod release;
mod scale;
mod stand_in;
mod targets;

use std::path::{Path, PathBuf};
use std::process::Command;

use clap::{Parser, ValueEnum};

use support::cluster::Cluster;
use support::process::{Machine, Process};

#[derive(Clone, Parser)]
#[command(override_usage = "scripts/bench [OPTIONS] [PARTS]...")]
struct Options {
    /// What to measure [default: all]
    parts: Vec<Part>,
    /// The nodepulse to measure [default: a static release build]
    #[arg(long, env = "NODEPULSE", value_name = "FILE", value_parser = existing, hide_env = true)]
    nodepulse: PathBuf,
    /// Another nodepulse, such as an earlier release, that is put through each part afterwards
    #[arg(long, value_name = "FILE", value_parser = existing)]
    beside: Vec<PathBuf>,
    /// A node-problem-detector binary to compare with
    #[arg(long, value_name = "FILE", value_parser = existing, requires = "npd_config")]
    npd: Option<PathBuf>,
    /// Its folder of configurations, for the rules that both get
    #[arg(long, value_name = "DIR", value_parser = existing)]
    npd_config: Option<PathBuf>,
    /// The size of the largest fleet
    #[arg(long, value_name = "N", default_value_t = 5000, value_parser = clap::value_parser!(u16).range(100..))]
    nodes: u16,
    /// Which scenarios of `incident` to run, such as 1,3 [default: all]
    #[arg(long = "scenario", value_name = "N", value_delimiter = ',')]
    scenarios: Vec<incident::Scenario>,
    /// Leave node-lifecycle-controller out of `incident`
    #[arg(long)]
    skip_peer: bool,
    /// Where to draw cost against fleet size, as SVG
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// Whether imported policies give node-problem-detector's answers
    Agreement,
    /// The agent beside node-problem-detector
    Agent,
    /// One agent with up to 500 probes
    Probes,
    /// The whole catalogue on one agent, on a real kubelet
    Catalogue,
    /// Probes with many targets, and the time from a cloud's notice to its condition
    Targets,
    /// The entries pod-network and pod-starts, on 50 agents with their responders
    PodNetwork,
    /// The controller beside node-lifecycle-controller
    Controller,
    /// A whole fleet under 20 policies
    Scale,
    /// The controller on up to ten times as many Nodes, behind a stand-in server
    Largest,
    /// The controller in a fleet-wide incident
    Incident,
    /// The first repair after a change of leader, beside 20,000 old ones
    Failover,
    /// `nodepulse plan` on a whole fleet, and `status` beside 20,000 old repairs
    Plan,
}

fn existing(path: &str) -> Result<PathBuf, String> {
    Path::new(path).canonicalize().map_err(|error| error.to_string())
}

impl Options {
    fn agent(&self, cluster: &Cluster, node: &str, machine: &Machine, host_root: &Path) -> Process {
        let mut command = Command::new(&self.nodepulse);
        command.args(["agent", "--allow-exec", "--node-name", node]).env("KUBECONFIG", cluster.kubeconfig());
        Process::start(command.arg("--host-root").arg(host_root).arg("--state-dir").arg(machine.state_dir()))
    }

    fn controller(&self, cluster: &Cluster, flags: &[&str]) -> Process {
        let mut command = Command::new(&self.nodepulse);
        Process::start(command.arg("controller").args(flags).env("KUBECONFIG", cluster.kubeconfig()))
    }
}

fn main() {
    let options = Options::parse();
    let peer = support::tools::tool("kube-controller-manager");
    [&options.nodepulse, &peer]
        .into_iter()
        .chain(&options.npd)
        .chain(&options.beside)
        .for_each(|it| measure::evict_from_page_cache(it));
    let version = |program: &Path| {
        let output = Command::new(program).arg("--version").output().unwrap();
        String::from_utf8_lossy(&output.stdout).lines().next().unwrap_or_default().to_owned()
    };
    let programs = [options.nodepulse.clone(), support::tools::tool("kube-apiserver"), support::tools::tool("etcd")];
    let cores = std::thread::available_parallelism().unwrap();
    println!("{}; {cores} cores", programs.map(|program| version(&program)).join("; "));
    match &options.npd {
        Some(npd) => println!("node-problem-detector {}", version(npd)),
        None => println!("no node-problem-detector to compare with: pass --npd and --npd-config"),
    }
    for part in Part::value_variants().iter().filter(|part| options.parts.is_empty() || options.parts.contains(part)) {
        println!("\n{}", part.to_possible_value().unwrap().get_help().unwrap());
        run(*part, &options);
        for other in &options.beside {
            println!("The same with {}", version(other));
            run(*part, &Options { nodepulse: other.clone(), plot: None, ..options.clone() });
        }
    }
}

fn run(part: Part, options: &Options) {
    match part {
        Part::Agreement => agreement::run(options),
        Part::Agent => agent::beside_the_peer(options),
        Part::Probes => agent::with_many_probes(options),
        Part::Catalogue => catalogue::run(options),
        Part::Targets => targets::run(options),
        Part::PodNetwork => pod_network::run(options),
        Part::Controller => controller::beside_the_peer(options),
        Part::Scale => scale::run(options),
        Part::Largest => largest::run(options),
        Part::Incident => incident::run(options),
        Part::Failover => failover::run(options),
        Part::Plan => plan::run(options),
    }
}
