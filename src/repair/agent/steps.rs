//! Carries out a repair's steps on the host, with the means that probes have: the system bus and commands.
//!
//! Both are reached only through the host root, so an agent can act on no machine but the one that it is given.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use zbus::zvariant::OwnedObjectPath;

use crate::api::probe::systemd::SystemdProbe;
use crate::api::{ProbeKind, RepairStep};
use crate::policy::Probe;
use crate::probe::error::ProbeError;
use crate::probe::host::Host;
use crate::probe::host::bus::{Properties, call_manager, connect, full_name, refused, unit_properties};
use crate::probe::host::command::{CommandRunner, Transcript};
use crate::probe::kinds::exec;
use crate::probe::run::RunContext;

const POLL: Duration = Duration::from_millis(100);
/// A unit that takes longer than this to stop, or than a third of the step's timeout, is taken to hang.
const STOP_LIMIT: Duration = Duration::from_secs(30);
/// Whatever requires one of these shuts the machine down or suspends it.
const POWER_TARGETS: [&str; 2] = ["shutdown.target", "sleep.target"];

/// How long the bus has to answer when the agent only looks.
const LOOK_LIMIT: Duration = Duration::from_secs(10);

/// Why a step does not begin. Nothing has been done to the node, so it may be tried again.
#[derive(Debug)]
pub enum StepObstacle {
    /// Work on the node holds these inhibitor locks.
    Inhibited(String),
    Unreachable(String),
}

#[derive(Debug)]
pub enum StepError {
    NotBegun(StepObstacle),
    /// The command, or a program that it needs, cannot be run.
    CannotRun(String),
    Failed(String),
}

fn not_begun(cause: String) -> StepError {
    StepError::NotBegun(StepObstacle::Unreachable(cause))
}

fn on_the_bus(host: &Arc<Host>, timeout: Duration) -> RunContext {
    context(host, ProbeKind::Systemd(SystemdProbe { unit: String::new(), window_seconds: None }), timeout)
}

fn context(host: &Arc<Host>, kind: ProbeKind, timeout: Duration) -> RunContext {
    RunContext::new(Arc::clone(host), Arc::new(Probe::for_step(kind, timeout)), "a repair's step".into())
}

/// Asks `service` something that changes nothing.
async fn look<T>(
    host: &Arc<Host>,
    service: &str,
    question: impl AsyncFnOnce(zbus::Connection) -> zbus::Result<T>,
) -> Result<T, String> {
    let asked = async {
        let bus = connect(&on_the_bus(host, LOOK_LIMIT)).await.map_err(|error| error.to_string())?;
        question(bus).await.map_err(|error| cannot_ask(service, &error))
    };
    let silent = |_| Err(format!("{service} has not answered within {} seconds", LOOK_LIMIT.as_secs()));
    tokio::time::timeout(LOOK_LIMIT, asked).await.unwrap_or_else(silent)
}

fn cannot_ask(service: &str, error: &zbus::Error) -> String {
    if has_name(error, ".AccessDenied") { refused(error).to_string() } else { format!("cannot ask {service}: {error}") }
}

pub async fn reach_systemd(host: &Arc<Host>) -> Result<(), String> {
    look(host, "systemd", async |bus| call_manager(&bus, "ListJobs", &()).await.map(drop)).await
}

pub async fn reach_logind(host: &Arc<Host>) -> Result<(), String> {
    look(host, "logind", block_inhibitors).await.map(drop)
}

/// What the step would have to wait for now.
pub async fn obstacle(host: &Arc<Host>, step: &RepairStep) -> Option<StepObstacle> {
    if step.restart_unit.is_some() {
        return reach_systemd(host).await.err().map(StepObstacle::Unreachable);
    }
    step.reboot.as_ref()?;
    match look(host, "logind", block_inhibitors).await {
        Ok(locks) => (!locks.is_empty()).then(|| StepObstacle::Inhibited(locks.join("; "))),
        // A command is for nodes without logind, where nothing can hold a lock.
        Err(cause) => step.command().is_none().then_some(StepObstacle::Unreachable(cause)),
    }
}

/// Runs an agent's step within its timeout. Every text is a line for a person. `transcript` gets a command's output.
pub async fn run_step(
    host: &Arc<Host>,
    step: &RepairStep,
    is_a_test: bool,
    transcript: Transcript,
) -> Result<String, StepError> {
    let timeout = step.timeout();
    if let Some(command) = step.command() {
        let run = context(host, ProbeKind::Exec(command.clone()), timeout);
        let runner = CommandRunner::recording_to(transcript);
        let purpose = if is_a_test { exec::CommandPurpose::Check } else { exec::CommandPurpose::Work };
        let observation = tokio::time::timeout(timeout, exec::observe(&command, &run, &runner, purpose)).await;
        let observation = observation.unwrap_or(Err(ProbeError::timed_out(timeout))).map_err(|error| match error {
            ProbeError::CannotObserve(cause) => StepError::CannotRun(cause),
            other => StepError::Failed(other.to_string()),
        })?;
        // A shutdown ends all processes, and may get to the command that started it before it gets to the agent.
        let ended_by_shutdown = step.reboot.is_some()
            && [libc::SIGHUP, libc::SIGTERM, libc::SIGKILL]
                .iter()
                .any(|signal| observation.fields["exitCode"] == 128 + signal);
        return if observation.passes || ended_by_shutdown {
            Ok(observation.summary)
        } else {
            Err(StepError::Failed(observation.summary))
        };
    }
    let run = on_the_bus(host, timeout);
    let work = async {
        let bus = connect(&run).await.map_err(|error| not_begun(error.to_string()))?;
        match step.restart_unit.as_ref().map(|restart| full_name(&restart.unit)) {
            Some(unit) => {
                queue_restart(&bus, &unit).await?;
                wait_for_restart(&run, bus, &unit, STOP_LIMIT.min(timeout / 3)).await.map_err(StepError::Failed)
            }
            None => reboot(&bus).await.map_err(|error| not_begun(format!("logind did not reboot the node: {error}"))),
        }
    };
    let timed_out = |_| Err(StepError::Failed(format!("timed out after {}s", timeout.as_secs())));
    tokio::time::timeout(timeout, work).await.unwrap_or_else(timed_out)
}

/// Whether a call may have been carried out although it has no answer, as when its effect takes the bus down.
fn has_no_answer(error: &zbus::Error) -> bool {
    matches!(error, zbus::Error::InputOutput(_)) || has_name(error, ".NoReply")
}

fn has_name(error: &zbus::Error, suffix: &str) -> bool {
    matches!(error, zbus::Error::MethodError(name, ..) if name.ends_with(suffix))
}

async fn queue_restart(bus: &zbus::Connection, unit: &str) -> Result<(), StepError> {
    // Only an answer about the unit is a result. An error of the bus itself says nothing about the node.
    let failed = |error: zbus::Error| match &error {
        zbus::Error::MethodError(name, ..) if name.contains(".systemd1.") || name.ends_with(".InvalidArgs") => {
            StepError::Failed(format!("cannot restart {unit}: {error}"))
        }
        _ => not_begun(cannot_ask("systemd", &error)),
    };
    // That would get round both the drain before a reboot and the agent's flag for one.
    if takes_the_node_down(bus, unit).await.map_err(failed)? {
        return Err(StepError::Failed(format!("a restart of {unit} would take the node down: use a reboot step")));
    }
    // This also resets the unit's start limit. A unit that is not loaded has none, and gives an error.
    let _ = call_manager(bus, "ResetFailedUnit", &unit).await;
    match call_manager(bus, "RestartUnit", &(unit, "replace")).await {
        Err(error) if !has_no_answer(&error) => Err(failed(error)),
        _ => Ok(()),
    }
}

/// Whether the unit is one of [`POWER_TARGETS`] or requires one, directly or through other units.
async fn takes_the_node_down(bus: &zbus::Connection, unit: &str) -> zbus::Result<bool> {
    let (mut seen, mut pending) = (BTreeSet::new(), vec![unit.to_owned()]);
    while let Some(unit) = pending.pop() {
        if POWER_TARGETS.contains(&unit.as_str()) {
            return Ok(true);
        } else if seen.insert(unit.clone()) {
            let required = unit_properties(bus, &unit).await?.0.remove("Requires");
            pending.extend(required.and_then(|units| Vec::<String>::try_from(units).ok()).unwrap_or_default());
        }
    }
    Ok(false)
}

/// Waits until systemd has no job for the unit, and kills the unit if it has not stopped within `stop_limit`.
async fn wait_for_restart(
    run: &RunContext,
    mut bus: zbus::Connection,
    unit: &str,
    stop_limit: Duration,
) -> Result<String, String> {
    let (kill_at, mut was_killed) = (Instant::now() + stop_limit, false);
    loop {
        match unit_properties(&bus, unit).await {
            // The job goes on while the bus or systemd itself is restarted.
            Err(_) => bus = connect(run).await.unwrap_or(bus),
            Ok(properties) if !has_job(&properties) => return outcome(unit, &properties, was_killed),
            Ok(properties) if properties.get::<&str>("ActiveState") == "deactivating" && Instant::now() >= kill_at => {
                was_killed |= kill(&bus, unit, properties.get("KillMode")).await;
            }
            Ok(_) => {}
        }
        tokio::time::sleep(POLL).await;
    }
}

fn has_job(unit: &Properties) -> bool {
    let job = unit.0.get("Job").and_then(|job| <(u32, OwnedObjectPath)>::try_from(job.try_clone().ok()?).ok());
    job.is_some_and(|(id, _)| id != 0)
}

fn outcome(unit: &str, properties: &Properties, was_killed: bool) -> Result<String, String> {
    let killed = if was_killed { ", after it hung and was killed" } else { "" };
    match (properties.get::<&str>("ActiveState"), properties.get::<&str>("Result")) {
        // A oneshot service is inactive once it has succeeded.
        ("active", _) | ("inactive", "success") => Ok(format!("restarted {unit}{killed}")),
        (state, result) => Err(format!("{unit} is {state} ({result}){killed}")),
    }
}

/// Kills the processes that systemd waits for, and returns whether there were any. A container runtime's unit also
/// holds the shims of all running containers, which its `KillMode=process` spares.
async fn kill(bus: &zbus::Connection, unit: &str, kill_mode: &str) -> bool {
    let targets: &[&str] = if matches!(kill_mode, "control-group" | "mixed") { &["all"] } else { &["control", "main"] };
    let mut has_killed = false;
    for target in targets {
        has_killed |= call_manager(bus, "KillUnit", &(unit, target, libc::SIGKILL)).await.is_ok();
    }
    has_killed
}

async fn call_logind<B>(bus: &zbus::Connection, method: &str, arguments: &B) -> zbus::Result<zbus::Message>
where
    B: serde::Serialize + zbus::zvariant::DynamicType,
{
    let (service, manager) = (Some("org.freedesktop.login1"), Some("org.freedesktop.login1.Manager"));
    bus.call_method(service, "/org/freedesktop/login1", manager, method, arguments).await
}

/// Who blocks a shutdown, and why. The kubelet's lock only delays one, and is not among them.
async fn block_inhibitors(bus: zbus::Connection) -> zbus::Result<Vec<String>> {
    let locks: Vec<(String, String, String, String, u32, u32)> =
        call_logind(&bus, "ListInhibitors", &()).await?.body().deserialize()?;
    let blocking = locks.into_iter().filter(|(what, _, _, mode, ..)| {
        mode.starts_with("block") && what.split(':').any(|operation| operation == "shutdown")
    });
    Ok(blocking.map(|(_, who, why, _, _, pid)| format!("{who} (PID {pid}) inhibits a shutdown: {why}")).collect())
}

/// logind's reboot is the orderly one: it honours the inhibitor lock with which the kubelet stops its Pods first.
async fn reboot(bus: &zbus::Connection) -> zbus::Result<String> {
    // Without this flag, a caller that is root overrides a lock that was taken since the agent looked.
    const ROOT_CHECKS_INHIBITORS: u64 = 1;
    let may_ask_for_a_password = false;
    let answer = match call_logind(bus, "RebootWithFlags", &ROOT_CHECKS_INHIBITORS).await {
        // systemd has had the method since version 248.
        Err(error) if has_name(&error, ".UnknownMethod") => call_logind(bus, "Reboot", &may_ask_for_a_password).await,
        answer => answer,
    };
    match answer {
        // If a shutdown is in progress already, a failure would only make the repair escalate on a node that is leaving.
        Err(error) if !has_no_answer(&error) && !has_name(&error, ".OperationInProgress") => Err(error),
        _ => Ok("logind has begun the reboot".into()),
    }
}
