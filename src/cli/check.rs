//! `nodepulse check`: runs the probes of policy files once on this machine, with no cluster, and prints their results
//! and the conditions that they would give.

use std::process::ExitCode;
use std::sync::Arc;
use std::time::Instant;

use futures::future::join_all;
use serde::Serialize;

use super::input::{self, Diagnostics, FilenameOptions};
use super::output::{self, TextOrJson};
use crate::api::ConditionStatus;
use crate::condition::assess::{Health, assess};
use crate::policy::{Policy, Probe};
use crate::probe::Host;
use crate::probe::verdict::outcome::Outcome;
use crate::runtime::{HostOptions, Shutdown};
use crate::scheduler::run_once;

#[derive(Debug, clap::Args)]
pub struct CheckOptions {
    #[command(flatten)]
    files: FilenameOptions,
    #[command(flatten)]
    host: HostOptions,
    /// What $(NODE_NAME) stands for [default: the host name]
    #[arg(long, env = "NODE_NAME", value_name = "NAME")]
    node_name: Option<String>,
    /// The form of the output
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: TextOrJson,
}

#[derive(Serialize)]
struct CheckReport {
    state: Health,
    policies: Vec<CheckedPolicy>,
}

#[derive(Serialize)]
struct CheckedPolicy {
    name: String,
    /// `None` if it has no probes.
    state: Option<Health>,
    probes: Vec<CheckedProbe>,
    conditions: Vec<CheckedCondition>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct CheckedProbe {
    name: String,
    result: &'static str,
    message: String,
    duration_seconds: f64,
    #[serde(skip)]
    outcome: Outcome,
}

#[derive(Serialize)]
struct CheckedCondition {
    #[serde(rename = "type")]
    type_: String,
    status: ConditionStatus,
    state: Health,
    reason: String,
    message: String,
}

pub async fn run(options: CheckOptions) -> Result<ExitCode, String> {
    let mut diagnostics = Diagnostics::default();
    let policies = input::policies(&options.files, &mut diagnostics);
    diagnostics.report()?;
    let node_name =
        options.node_name.unwrap_or_else(|| rustix::system::uname().nodename().to_string_lossy().to_lowercase());
    let host = Arc::new(options.host.open(&node_name)?);
    // Commands run in process groups of their own, which an interrupt from the terminal does not reach.
    let mut shutdown = Shutdown::listen()?;
    let policies = tokio::select! {
        policies = join_all(policies.iter().map(|policy| check(&host, policy))) => Some(policies),
        () = shutdown.requested() => None,
    };
    host.wait_for_commands().await;
    let Some(policies) = policies else { return Ok(ExitCode::from(130)) };

    let report = CheckReport {
        state: Health::worst(policies.iter().filter_map(|policy| policy.state)).unwrap_or(Health::Healthy),
        policies,
    };
    output::print(&match options.output {
        TextOrJson::Json => output::json(&report)?,
        TextOrJson::Text => report.policies.iter().map(text).collect::<Vec<_>>().join("\n"),
    })?;
    Ok(ExitCode::from(match report.state {
        Health::Healthy => 0,
        Health::Unhealthy => 1,
        Health::Unknown => 3,
    }))
}

async fn check(host: &Arc<Host>, policy: &Policy) -> CheckedPolicy {
    let probes = join_all(policy.probes.iter().map(|probe| run_probe(host, probe))).await;
    let verdict = |name: &str| probes.iter().find(|probe| probe.name == name).map(|probe| &probe.outcome);
    let conditions = policy.conditions.iter().map(|spec| {
        let found = assess(policy, spec, verdict, |_| None);
        let status = found.health.status(spec.true_when);
        CheckedCondition {
            type_: spec.type_.clone(),
            status,
            state: found.health.of_node(spec),
            reason: found.reason,
            message: found.message,
        }
    });
    let conditions: Vec<_> = conditions.collect();
    // A policy without conditions takes its state directly from its probes.
    let state = match conditions.as_slice() {
        [] => Health::worst(probes.iter().map(|probe| describe(&probe.outcome).1)),
        conditions => Health::worst(conditions.iter().map(|condition| condition.state)),
    };
    CheckedPolicy { name: policy.name.clone(), state, probes, conditions }
}

async fn run_probe(host: &Arc<Host>, probe: &Arc<Probe>) -> CheckedProbe {
    let started = Instant::now();
    let (outcome, message) = run_once(Arc::clone(host), Arc::clone(probe)).await;
    let duration_seconds = started.elapsed().as_secs_f64();
    CheckedProbe { name: probe.spec.name.clone(), result: describe(&outcome).0, message, duration_seconds, outcome }
}

fn describe(outcome: &Outcome) -> (&'static str, Health) {
    match outcome {
        Outcome::Pass => ("Pass", Health::Healthy),
        Outcome::Fail(_) => ("Fail", Health::Unhealthy),
        Outcome::Error(_) => ("Error", Health::Unknown),
    }
}

fn text(policy: &CheckedPolicy) -> String {
    let Some(state) = policy.state else {
        let remedy = "`nodepulse test` tries its actions";
        return format!("Policy {} has no probes, so there is nothing to run: {remedy}.\n", policy.name);
    };
    let probes = policy.probes.iter().map(|probe| vec![probe.name.clone(), probe.result.into(), probe.message.clone()]);
    let mut text = format!("Policy {} is {}.\n\n", policy.name, state.name());
    text += &output::table(&["PROBE", "RESULT", "MESSAGE"], probes);
    if !policy.conditions.is_empty() {
        let row = |found: &CheckedCondition| {
            vec![found.type_.clone(), found.status.as_str().into(), found.state.name().into(), found.reason.clone()]
        };
        text += "\n";
        text += &output::table(&["CONDITION", "STATUS", "STATE", "REASON"], policy.conditions.iter().map(row));
    }
    text
}
