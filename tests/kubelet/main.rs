//! The chart and the image on a real kubelet.
//!
//! This binary runs itself again inside `cluster.sh`, which needs root, and the scenarios then take turns on that one
//! node. Each starts with `Release::install` and removes what it made, so any can run alone. To add one, write a
//! function and list it in `main`.
#![allow(clippy::expect_used, clippy::unwrap_used, clippy::panic, reason = "a failed helper fails its test")]

mod actions;
mod admission;
mod catalogue;
mod cluster;
mod host;
mod lifecycle;
mod release;
#[path = "../support/mod.rs"]
mod support;

use std::env;
use std::path::Path;
use std::process::{Command, ExitCode};

use libtest_mimic::{Arguments, Trial};

macro_rules! scenarios {
    ($($module:ident::$name:ident),* $(,)?) => {
        [$((concat!(stringify!($module), "::", stringify!($name)), $module::$name as fn())),*]
    };
}

fn main() -> ExitCode {
    let scenarios = scenarios![
        lifecycle::conditions_heartbeat_beside_the_kubelets,
        host::a_full_or_read_only_filesystem_flips_its_condition,
        admission::an_agents_token_is_held_to_its_own_conditions,
        host::a_probe_that_needs_more_names_the_value_to_set,
        catalogue::examples_find_a_real_node_healthy,
        actions::a_start_up_taint_holds_workloads_back_until_the_probe_passes,
        lifecycle::an_upgrade_and_a_killed_leader_change_no_condition,
        lifecycle::uninstall_leaves_nothing_on_the_node,
        actions::a_drain_heeds_budgets_spares_daemons_and_takes_the_controller_last,
        lifecycle::helm_3_installs_upgrades_and_uninstalls_the_packaged_chart,
    ];
    let mut arguments = Arguments::from_args();
    arguments.test_threads = Some(1);
    let inside = env::var_os("NODEPULSE_TEST_NODE").is_some();
    let lacking = if inside { None } else { missing_prerequisite() };
    let trials: Vec<_> = scenarios
        .into_iter()
        .map(|(name, scenario)| {
            let trial = Trial::test(name, move || {
                assert!(inside, "this test needs {}", lacking.unwrap_or_default());
                let _report = cluster::ReportOnFailure;
                scenario();
                Ok(())
            });
            trial.with_ignored_flag(lacking.is_some() && env::var_os("CI").is_none())
        })
        .collect();

    if let Some(lacking) = lacking {
        eprintln!("The tests on a real kubelet cannot run: they need {lacking}.");
    } else if !inside && !arguments.list && !trials.iter().all(|trial| arguments.is_filtered_out(trial)) {
        return run_inside_cluster();
    }
    libtest_mimic::run(&arguments, trials).exit_code()
}

fn missing_prerequisite() -> Option<&'static str> {
    let on_path =
        |program| env::split_paths(&env::var_os("PATH").unwrap_or_default()).any(|dir| dir.join(program).is_file());
    if !rustix::process::geteuid().is_root() {
        return Some("root");
    }
    let installed = ["containerd", "runc", "busybox", "ip", "iptables"].into_iter().all(on_path);
    (!installed || !Path::new("/usr/lib/cni/bridge").exists()).then_some("the packages that .ci/run installs")
}

fn run_inside_cluster() -> ExitCode {
    let status = Command::new("tests/kubelet/cluster.sh")
        .arg(env::current_exe().unwrap())
        .args(env::args_os().skip(1))
        .status()
        .unwrap();
    if status.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
