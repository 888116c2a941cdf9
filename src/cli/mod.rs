//! The commands and their output.

mod check;
mod cleanup;
mod crd;
mod input;
mod output;
mod validate;

use std::process::ExitCode;

use clap::Parser;

use crate::{agent, controller};

/// The exit code for a bad file or flag, as clap uses it.
const BAD_INPUT: u8 = 2;
/// Each stuck probe holds one thread, and must not use up those of the others.
const THREAD_LIMIT: usize = 4096;
const THREAD_STACK_BYTES: usize = 512 * 1024;

/// Turns probes into heartbeating Kubernetes node conditions.
#[derive(Debug, Parser)]
#[command(name = "nodepulse", version)]
enum Command {
    /// Run the probes on one node and keep its conditions
    Agent(agent::Options),
    /// Keep policy status, mark stale conditions and remove leftovers, for the whole cluster
    Controller(controller::Options),
    /// Run a policy's probes once, here, with no cluster and no thresholds
    #[command(after_help = "Exit codes: 0 healthy, 1 unhealthy, 2 bad input, 3 unknown.")]
    Check(check::Options),
    /// Hold policies to every rule that the cluster would apply, offline
    #[command(after_help = "Exit codes: 0 valid, 2 not.")]
    Validate(validate::Options),
    /// Remove all that nodepulse keeps on Nodes, once it is uninstalled
    Cleanup(cleanup::Options),
    /// Print the CustomResourceDefinition, or apply it
    Crd(crd::Options),
}

/// Runs the command line.
#[must_use]
pub fn main() -> ExitCode {
    let command = Command::parse();
    let failure = if matches!(command, Command::Check(_) | Command::Validate(_)) {
        ExitCode::from(BAD_INPUT)
    } else {
        ExitCode::FAILURE
    };
    // One thread is plenty, and the cheapest: all work is waiting, and what may block has threads of its own.
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.enable_all().max_blocking_threads(THREAD_LIMIT).thread_stack_size(THREAD_STACK_BYTES);
    let outcome = builder.build().map_err(|error| format!("cannot start: {error}")).and_then(|runtime| {
        let outcome = runtime.block_on(run(command));
        // Dropping the runtime would wait for threads that are stuck in the kernel.
        runtime.shutdown_background();
        outcome
    });
    outcome.unwrap_or_else(|message| {
        output::error(&message);
        failure
    })
}

async fn run(command: Command) -> Result<ExitCode, String> {
    match command {
        Command::Agent(options) if options.host.allow_exec && agent::init::is_pid_1() => {
            return agent::init::supervise().await.map_err(|error| format!("cannot start the agent: {error}"));
        }
        Command::Agent(options) => agent::run(options).await?,
        Command::Controller(options) => controller::run(options).await?,
        Command::Check(options) => return check::run(options).await,
        Command::Validate(options) => return validate::run(&options),
        Command::Cleanup(options) => cleanup::run(options).await?,
        Command::Crd(options) => crd::run(options).await?,
    }
    Ok(ExitCode::SUCCESS)
}
