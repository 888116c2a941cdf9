//! Parses the command line, starts the async runtime, and runs the chosen command.

mod ack;
mod check;
mod cleanup;
mod crd;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod history;
mod hold;
mod import;
mod input;
mod output;
mod plan;
mod release;
mod remote;
mod repairs;
mod run;
mod run_once;
mod silence;
mod status;
mod test;
mod validate;
mod values;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser};

use self::output::BAD_INPUT;
use crate::{agent, controller, peers, runtime};

/// The limit is high because each stuck probe holds one thread, and must not leave the others without.
const THREAD_LIMIT: usize = 4096;
const THREAD_STACK_BYTES: usize = 512 * 1024;

/// Finds sick Kubernetes nodes, reports them in node conditions, and repairs them.
#[derive(Debug, Parser)]
#[command(name = "nodepulse", version)]
enum Command {
    /// Run the probes on one node and keep its conditions
    Agent(agent::AgentOptions),
    /// Act on conditions, run repairs, mark stale conditions and keep each policy's status, for the whole cluster
    Controller(controller::ControllerOptions),
    /// Answer and send the pings of `peers` probes, in a Pod on the Pod network
    Responder {
        /// Where to listen for the orders of the node's agent
        #[arg(long, value_name = "FILE")]
        socket: std::path::PathBuf,
    },
    /// Run a policy's probes once, here, with no cluster and no thresholds
    #[command(after_help = "Exit codes: 0 healthy, 1 unhealthy, 2 bad input, 3 unknown.")]
    Check(check::CheckOptions),
    /// Hold policies to every rule that the cluster would apply, offline
    #[command(after_help = "Exit codes: 0 valid, 2 not.")]
    Validate(validate::ValidateOptions),
    /// Show what policies would do to the cluster if they were applied, and change nothing
    #[command(after_help = "Exit codes: 0 shown, 1 failed, 2 bad input.")]
    Plan(plan::PlanOptions),
    /// Run unit tests of policies, with no cluster, no host and no waiting
    #[command(after_help = "Exit codes: 0 all passed, 1 a test failed, 2 bad input.")]
    Test(test::TestOptions),
    /// Turn another tool's configuration into policies, on standard output
    #[command(subcommand)]
    Import(import::Tool),
    /// Show what is wrong, what is being done and what waits for you, or why one node is as it is
    Status(status::StatusOptions),
    /// Clear a node's latched log probes, and let its manually released actions and failed repairs go
    Ack(ack::AckOptions),
    /// Keep one policy or condition on a node from firing alerts and starting actions, for a time
    Silence(silence::SilenceOptions),
    /// Drain nodes for a person, and keep all actions, repairs and alerts away from them until they are released
    Hold(hold::HoldOptions),
    /// Give held nodes back, once they are Ready and have no problem
    Release(release::ReleaseOptions),
    /// Run an action's repair once on these nodes, under every budget check
    Run(run::RunOptions),
    /// Show the history of repairs, and the nodes that keep breaking
    Repairs(repairs::RepairsOptions),
    /// Fail if this has run before in the folder. It is the init container of a step's Pod
    #[command(hide = true)]
    RunOnce { folder: std::path::PathBuf },
    /// Remove all that nodepulse keeps on Nodes, once it is uninstalled
    Cleanup(cleanup::CleanupOptions),
    /// Print the CustomResourceDefinitions, or apply them
    Crd(crd::CrdOptions),
    /// Print a script that completes commands and flags in a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

/// Runs the command line.
#[must_use]
pub fn main() -> ExitCode {
    let command = parse();
    let failure = if matches!(command, Command::Check(_) | Command::Validate(_) | Command::Test(_) | Command::Import(_))
    {
        ExitCode::from(BAD_INPUT)
    } else {
        ExitCode::FAILURE
    };
    start(command).unwrap_or_else(|message| {
        output::error(&message);
        failure
    })
}

fn start(command: Command) -> Result<ExitCode, String> {
    if let Command::Agent(options) = &command {
        share_one_heap();
        let failed = |error| format!("cannot start the agent: {error}");
        if options.host.allow_exec
            && agent::init::is_needed(&options.host.host_root)
            && let Some(worker) = agent::init::fork_worker().map_err(failed)?
        {
            return block_on(async { agent::init::supervise(worker).await.map_err(failed) });
        }
    }
    block_on(run(command))
}

fn block_on(work: impl Future<Output = Result<ExitCode, String>>) -> Result<ExitCode, String> {
    // One thread is enough, and the cheapest: the work is mostly waiting, and blocking calls have threads of their own.
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.enable_all().max_blocking_threads(THREAD_LIMIT).thread_stack_size(THREAD_STACK_BYTES);
    // Longer than a probe's default period, so that its next run finds the thread still there.
    builder.thread_keep_alive(std::time::Duration::from_secs(15));
    let runtime = builder.build().map_err(|error| format!("cannot start: {error}"))?;
    let outcome = runtime.block_on(work);
    // Dropping the runtime would wait for threads that are stuck in the kernel.
    runtime.shutdown_background();
    outcome
}

/// glibc gives threads heaps of their own, and each keeps what its thread has freed. The agent's bounds on what it holds
/// at one time would then not bound its resident memory.
fn share_one_heap() {
    // SAFETY: it only sets a parameter of the allocator, and no other thread has started yet.
    #[cfg(target_env = "gnu")]
    #[expect(unsafe_code, reason = "the allocator has no safe interface")]
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}

/// Under the name `kubectl-nodepulse`, kubectl runs the binary as a plugin, and the help says so.
fn parse() -> Command {
    let program = std::env::args_os().next().unwrap_or_default();
    let is_plugin = std::path::Path::new(&program).ends_with("kubectl-nodepulse");
    let matches = Command::command().bin_name(if is_plugin { "kubectl nodepulse" } else { "nodepulse" }).get_matches();
    Command::from_arg_matches(&matches).unwrap_or_else(|error| error.exit())
}

async fn run(command: Command) -> Result<ExitCode, String> {
    match command {
        Command::Agent(options) => agent::run(options).await?,
        Command::Controller(options) => controller::run(options).await?,
        Command::Responder { socket } => {
            let mut shutdown = runtime::Shutdown::listen()?;
            tokio::select! {
                failed = peers::responder::run(&socket) => failed?,
                () = shutdown.requested() => {}
            }
        }
        Command::Check(options) => return check::run(options).await,
        Command::Validate(options) => return validate::run(&options),
        Command::Plan(options) => return plan::run(options).await,
        Command::Silence(options) => silence::run(options).await?,
        Command::Test(options) => return test::run(&options),
        Command::Import(tool) => import::run(&tool)?,
        Command::Status(options) => status::run(options).await?,
        Command::Ack(options) => ack::run(options).await?,
        Command::Hold(options) => hold::run(options).await?,
        Command::Release(options) => release::run(options).await?,
        Command::Run(options) => run::run(options).await?,
        Command::Repairs(options) => repairs::run(options).await?,
        Command::RunOnce { folder } => run_once::run(&folder)?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Command::command(), "nodepulse", &mut script);
            output::print(&String::from_utf8_lossy(&script))?;
        }
        Command::Cleanup(options) => cleanup::run(options).await?,
        Command::Crd(options) => crd::run(options).await?,
    }
    Ok(ExitCode::SUCCESS)
}
