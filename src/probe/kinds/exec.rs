//! Runs a command, and keeps the values of its environment out of the message.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;

use crate::api::probe::exec::{EnvVar, ExecObservation, ExecProbe, ExitCodes, RunIn};
use crate::policy::Probe;
use crate::probe::error::ProbeError;
use crate::probe::host::command::{CommandLine, CommandOutput, CommandRunner};
use crate::probe::observation::Observation;
use crate::probe::run::RunContext;

const HOST_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// Shorter values, such as "true" or "100", turn up in any output and are no secret.
const SHORTEST_SECRET: usize = 6;

/// What a command is run for.
#[derive(Clone, Copy, PartialEq)]
pub enum CommandPurpose {
    /// A probe or a test. One that lacked a program has not made its check, even if it exits with 0.
    Check,
    /// A step that changes the node. An installer complains of all sorts of things, and only its exit code counts.
    Work,
}

pub async fn observe(
    settings: &ExecProbe,
    run: &RunContext,
    runner: &CommandRunner,
    purpose: CommandPurpose,
) -> Result<Observation, ProbeError> {
    if !run.host.allow_exec {
        let remedy = "exec probes are switched off: pass --allow-exec (chart value agent.allowExec=true)";
        return Err(ProbeError::CannotObserve(remedy.into()));
    }
    let on_host = settings.run_in != Some(RunIn::Container);
    let CommandOutput { exit_code, stdout, stderr } = runner.run(run, command(settings, run)?, on_host).await?;
    let fields = ExecObservation {
        exit_code,
        json: None,
        truncated: stdout.truncated || stderr.truncated,
        stdout: stdout.text(),
        stderr: stderr.text(),
    };
    let first_line = fields.stdout.lines().chain(fields.stderr.lines()).find(|line| !line.trim().is_empty());
    let complaint = missing_program(exit_code.into(), &fields.stdout, &fields.stderr);
    if (purpose == CommandPurpose::Check || exit_code != 0)
        && cannot_tell(settings, &run.probe, exit_code.into(), complaint)
    {
        let remedy = if complaint.is_some() { "; install what it needs, or correct command" } else { "" };
        return Err(ProbeError::CannotObserve(summary(settings, exit_code, complaint.or(first_line), run) + remedy));
    }
    let summary = summary(settings, exit_code, first_line, run);
    let mut observation =
        Observation { fields, passes: passes(exit_code.into()), summary, absent: Vec::new() }.into_json()?;
    if run.probe.reads("json") {
        stdout.add_json("the output", &mut observation);
    }
    Ok(observation)
}

fn command(settings: &ExecProbe, run: &RunContext) -> Result<CommandLine, ProbeError> {
    let words = settings.command.iter().map(|word| run.host.expand(word)).collect::<Result<_, _>>()?;
    // The agent's own PATH is right only for its own filesystem.
    let own_filesystem = settings.run_in == Some(RunIn::Container) || run.host.root.path() == "/";
    let path = std::env::var("PATH").ok().filter(|_| own_filesystem).unwrap_or(HOST_PATH.into());
    let mut environment = BTreeMap::from([("PATH".to_owned(), path)]);
    for EnvVar { name, value } in &settings.env {
        environment.insert(name.clone(), run.host.expand(value)?);
    }
    Ok(CommandLine { words, environment })
}

fn summary(settings: &ExecProbe, exit_code: i32, line: Option<&str>, run: &RunContext) -> String {
    let Some(line) = line else { return format!("exit code {exit_code}") };
    let values = settings.env.iter().filter(|variable| !matches!(&*variable.value, "$(NODE_NAME)" | "$(NODE_IP)"));
    let values: Vec<_> = values.filter_map(|variable| run.host.expand(&variable.value).ok()).collect();
    let secrets = values.iter().flat_map(|value| value.lines()).map(str::trim);
    let mut secrets: Vec<_> = secrets.filter(|secret| secret.len() >= SHORTEST_SECRET).collect();
    // Longest first, because one secret may contain another.
    secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    let line = secrets.into_iter().fold(line.to_owned(), |line, secret| line.replace(secret, "***"));
    format!("exit code {exit_code}: {line}")
}

/// The result of a probe that has no `expect`.
pub fn passes(exit_code: i64) -> bool {
    exit_code == 0
}

/// Whether the command could not make its observation. `complaint` is what [`missing_program`] has found.
pub fn cannot_tell(settings: &ExecProbe, probe: &Probe, exit_code: i64, complaint: Option<&str>) -> bool {
    let says_so = settings.exit_codes == Some(ExitCodes::NodeProblemDetector) && exit_code > 1;
    // A shell exits with 126 for a program that it cannot run, and with 127 for one that it cannot find.
    (says_so || matches!(exit_code, 126 | 127) || complaint.is_some()) && !probe.expects("exitCode")
}

/// The line in which a script says that a program or a library is missing. Most scripts go on after that, and then exit
/// as if they had made their check. One that fails may also have caught the line and printed it as its finding.
pub fn missing_program<'a>(exit_code: i64, stdout: &'a str, stderr: &'a str) -> Option<&'a str> {
    const COMPLAINTS: [&str; 7] = [
        r": (command|required file) not found",
        // dash and BusyBox.
        r"(^[!-~]*sh|: (line )?[0-9]+): [!-~]+: not found",
        r"(: line [0-9]+|(^| )(env|xargs)): [^ ]+: (No such file or directory|Permission denied)",
        r"(chroot|nsenter|timeout): failed to (run command|execute) ",
        r": error while loading shared libraries: ",
        r"^ModuleNotFoundError: |python[0-9.]*: can't open file ",
        r"^Can't locate [!-~]+ in @INC|\(LoadError\)$",
    ];
    /// bash says the same of a file that it cannot open. In these folders that is the node's state, and may be the fault.
    const NODE_STATE: &str = r": line [0-9]+: /(sys|proc|dev|run|var|mnt|media|boot|data|srv|tmp)[0-9]*/[^ ]*: [NP]";
    static PATTERNS: LazyLock<Option<(Regex, Regex)>> =
        LazyLock::new(|| Regex::new(&COMPLAINTS.join("|")).ok().zip(Regex::new(NODE_STATE).ok()));
    let (complaint, node_state) = PATTERNS.as_ref()?;
    let names_a_program = |line: &str| ["bin/", "/libexec/", ".sh: N", ".py: N"].iter().any(|sign| line.contains(sign));
    let is_about_state = |line: &str| node_state.find(line).is_some_and(|found| !names_a_program(found.as_str()));
    let mut lines = stderr.lines().chain(stdout.lines().filter(|_| exit_code != 0));
    lines.find(|line| complaint.is_match(line) && !is_about_state(line))
}
