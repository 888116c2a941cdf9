//! The chart and the image on a real kubelet.
//!
//! This binary runs itself again inside `cluster.sh`, which needs root, and the scenarios then take turns on that one
//! node. Each starts with `Release::install` and removes what it made, so any can run alone. To add one, write a
//! function and list it in `main`, next to one that uses the same values, which spares an upgrade.
#![allow(clippy::expect_used, clippy::unwrap_used, clippy::panic, reason = "a failed helper fails its test")]

mod actions;
mod admission;
mod catalogue;
mod cluster;
mod host;
mod lifecycle;
mod manifests;
mod objects;
mod release;
mod repairs;
mod upgrade;

use std::env;
use std::path::Path;
use std::process::{Command, ExitCode};

use libtest_mimic::{Arguments, Trial};

use support::prerequisites::{is_on_path, makes_networks, skip_named};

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
        actions::a_start_up_taint_holds_workloads_back_until_the_probe_passes,
        objects::viewers_can_read_policies_and_repairs,
        objects::only_the_releases_namespace_admits_critical_pods,
        objects::half_of_helms_secret_is_left_for_the_users_policies,
        lifecycle::helm_waits_for_a_policy_and_fails_on_an_invalid_one,
        host::a_probe_that_needs_more_names_the_value_to_set,
        host::ordinary_commands_see_the_nodes_processes,
        catalogue::examples_find_a_real_node_healthy,
        lifecycle::the_documented_commands_finish_an_uninstall_that_failed,
        lifecycle::an_upgrade_and_a_killed_leader_change_no_condition,
        lifecycle::uninstall_leaves_nothing_even_if_every_node_is_tainted,
        actions::a_drain_heeds_budgets_spares_daemons_and_takes_the_controller_last,
        repairs::the_only_node_is_drained_repaired_and_released,
        repairs::only_the_controller_can_order_a_step,
        repairs::uninstall_ends_a_repair_and_takes_the_node_back_from_its_remediator,
        lifecycle::helm_3_installs_upgrades_and_uninstalls_the_packaged_chart,
        manifests::kubectl_alone_installs_upgrades_and_removes_it,
    ];
    let from_a_release = scenarios![upgrade::helm_upgrades_from_the_release_and_rolls_back_with_no_condition_changing];
    let from_a_release = from_a_release.into_iter().filter(|_| env::var_os(upgrade::RELEASED_CHART).is_some());
    let mut arguments = Arguments::from_args();
    arguments.test_threads = Some(1);
    let inside = env::var_os("NODEPULSE_TEST_NODE").is_some();
    let lacking = if inside { None } else { missing_prerequisite() };
    let skips = lacking.as_ref().filter(|_| env::var_os("CI").is_none());
    let trials: Vec<_> = scenarios
        .into_iter()
        .chain(from_a_release)
        .map(|(name, scenario)| {
            let need = lacking.clone().unwrap_or_default();
            let trial = Trial::test(name, move || {
                assert!(inside, "this test needs {need}");
                let _report = cluster::ReportOnFailure;
                scenario();
                Ok(())
            });
            trial.with_ignored_flag(skips.is_some())
        })
        .collect();

    let mut chosen = trials.iter().filter(|trial| !arguments.list && !arguments.is_filtered_out(trial));
    if let Some(need) = skips {
        chosen.for_each(|trial| skip_named(trial.name(), need));
    } else if !inside && lacking.is_none() && chosen.next().is_some() {
        return run_inside_cluster();
    }
    libtest_mimic::run(&arguments, trials).exit_code()
}

fn missing_prerequisite() -> Option<String> {
    if !rustix::process::geteuid().is_root() {
        return Some("root".into());
    }
    let programs = ["containerd", "ctr", "runc", "busybox", "ip", "iptables", "openssl", "ps"];
    if let Some(program) = programs.into_iter().find(|program| !is_on_path(program)) {
        return Some(format!("{program} on PATH"));
    }
    if !Path::new("/usr/lib/cni/bridge").exists() {
        return Some("the CNI plugins in /usr/lib/cni".into());
    }
    (!makes_networks()).then(|| "the right to make network namespaces".into())
}

fn run_inside_cluster() -> ExitCode {
    let status = Command::new("tests/kubelet/cluster.sh")
        .arg(env::current_exe().unwrap())
        .args(env::args_os().skip(1))
        .status()
        .unwrap();
    if status.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
