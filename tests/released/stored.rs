//! What the release left on Nodes and in `--state-dir`.

use std::fs;

use serde_json::{Value, json};

use crate::scenarios::compare::{assert_keeps, lost};
use crate::scenarios::fleet::{self, ACTIONS, CONDITIONS, Installation, annotation};
use crate::scenarios::version::Version;
use crate::scenarios::{RELEASES, commands, fixture, log_state, name_of, read_json, repairs, snapshot};
use support::check::run;
use support::cluster::{Cluster, DISRUPTION_BUDGETS, NODES, PODS};
use support::repairs::{attempts, wait_for_repair_message, wait_for_repairs};
use support::{flag_policy, flag_probe, policy, wait_eq, wait_for};

#[test]
fn the_agents_and_the_controller_adopt_the_nodes_with_no_change() {
    for release in RELEASES {
        let cluster = Cluster::new();
        let machines = snapshot::restore(&cluster, &fixture(release, "fleet"));
        fleet::add_guarded_pod(&cluster);
        let (before, history) = (cluster.list(NODES), cluster.record());
        let installation = Installation::start(&Version::head(), &cluster, &machines);
        installation.wait_until_working(&cluster, 2);
        wait_eq(
            || annotation(&cluster.node("latched"), CONDITIONS)["policies"]["logs"]["latched"].take(),
            json!(["app", "kernel"]),
        );
        fleet::assert_unchanged(&cluster, &history);

        // A field that is no longer read would go unnoticed until its annotation is next written, so have both written.
        let action =
            json!({"name": "label", "when": {"anyOf": [{"type": "Ready", "status": "True"}]}, "labels": {"new": "1"}});
        cluster.apply(&flag_policy("new", "New", json!({"actions": [action]})));
        for node in &before {
            let name = name_of(node);
            for key in [ACTIONS].into_iter().chain(machines.contains_key(name).then_some(CONDITIONS)) {
                let has_new_policy = |record: &Value| record["policies"]["new"].is_object();
                let rewritten = wait_for(|| annotation(&cluster.node(name), key), has_new_policy);
                assert_keeps(&format!("{key} on {name}"), &annotation(node, key), &rewritten, &[]);
            }
        }
    }
}

/// This fails if a list of the spec becomes a map, since a field manager would then own none of a stored list's entries.
#[test]
fn a_policy_that_was_applied_on_the_server_side_can_lose_a_probe_a_condition_and_an_action() {
    let cluster = Cluster::disposable();
    let apply = |manager: &str, manifest: &str| {
        let flags = ["apply", "--server-side", "--force-conflicts", "--field-manager", manager, "--filename=-"];
        cluster.kubectl(&flags, manifest)
    };
    let with = |names: &[&str]| {
        let each = |entry: fn(&str) -> Value| names.iter().copied().map(entry).collect::<Value>();
        let spec = json!({
            "probes": each(|name| flag_probe(name, name)),
            "conditions": each(|name| json!({"type": name, "trueWhen": "Failing", "probes": [name]})),
            "actions": each(|name| json!({"name": name, "when": {"anyOf": [{"type": name, "status": "True"}]}, "labels": {name: "1"}})),
        });
        policy("stored", spec)
    };
    // Only the present CRD has `severity`, which tells which of the two is being served.
    let mut newer = with(&["newer"]);
    newer["spec"]["conditions"][0]["severity"] = "Notice".into();
    let is_served = || cluster.kubectl(&["create", "--dry-run=server", "--filename=-"], newer.to_string());
    let knows_severity = || !is_served().stderr.contains("severity");

    apply("helm", &fs::read_to_string(fixture("0.1.0", "crd.yaml")).unwrap()).succeeded();
    wait_eq(knows_severity, false);
    apply("owner", &with(&["kept", "dropped"]).to_string()).succeeded();
    Version::head().run_on(&cluster, &["crd", "--apply"]).succeeded();
    wait_eq(knows_severity, true);

    apply("owner", &with(&["kept"]).to_string()).succeeded();
    assert_eq!(cluster.policy("stored")["spec"], with(&["kept"])["spec"]);
}

#[test]
fn the_policy_tests_of_a_release_pass_but_for_corrected_results() {
    // CHANGELOG.md has each under "Changed results of repairs" or "Changed verdicts".
    let corrected = [("0.2.0", "dead-node-karpenter.yaml: without a replacement the repair fails")];
    for release in &RELEASES[1..] {
        let report =
            run(Version::head().command().args(["test", "."]).current_dir(fixture(release, "examples/tests")), "")
                .stdout;
        let failed: Vec<_> = report.lines().filter_map(|line| line.strip_prefix("FAIL  ./")).collect();
        let expected: Vec<_> = corrected.iter().filter(|(of, _)| of == release).map(|(_, test)| *test).collect();
        assert_eq!(failed, expected, "{report}");
        assert!(report.lines().filter(|line| line.starts_with("ok ")).count() >= 39, "{report}");
    }
}

#[test]
fn the_repairs_that_a_release_left_under_way_carry_on() {
    for release in &RELEASES[1..] {
        let cluster = Cluster::disposable();
        let machines = snapshot::restore(&cluster, &fixture(release, "repairs"));
        repairs::add_guarded_pod(&cluster);
        let (told, head) =
            (read_json(&fixture(release, "repairs/status.json")), commands::status(&Version::head(), &cluster));
        // The API server has given the objects new UIDs and dates, and an attempt is a line of prose.
        let may_differ = [&commands::MAY_DIFFER[..], &["nodeUID", "created", "attempts"]].concat();
        assert_keeps(&format!("status of {release}"), &told, &head, &may_differ);
        // Otherwise, once the fixture is 30 days old, this repair would be deleted in the moment that it ends.
        let deleted = wait_for_repair_message(&cluster, "deleted", "no new Node");
        let lately = json!({"status": {"nodeDeletionTime": chrono::Utc::now()}}).to_string();
        cluster
            .kubectl(&["patch", "noderepair", name_of(&deleted), "--type=merge", "--patch", &lately], "")
            .succeeded();
        let processes = repairs::start(&Version::head(), &cluster, &machines);

        // The command that the old agent was killed in is not run again.
        let ends = [
            ("executing", &["exec Failed", "exec Completed"][..]),
            ("verifying", &["exec Completed"]),
            ("draining", &["drain Completed", "exec Completed"]),
        ];
        wait_for_repair_message(&cluster, "draining", "budget quorum");
        cluster.delete(&format!("{DISRUPTION_BUDGETS}/quorum"));
        cluster.delete(&format!("{PODS}/guarded?gracePeriodSeconds=0"));
        for (node, made) in ends {
            wait_for(|| attempts(&wait_for_repair_message(&cluster, node, "not cured yet")), |found| found == made);
            cluster.set_condition(node, "C", "False");
            wait_for_repairs(&cluster, node, &["Succeeded/Verified"]);
        }
        let served = read_json(&fixture(release, "repairs/metrics.json"));
        wait_for(|| lost(release, &served, &repairs::metrics(&processes), &[]), Vec::is_empty);
        assert_eq!(wait_for_repairs(&cluster, "failed", &["Failed/NotCured"])["status"]["waitsForAck"], true);
        cluster.set_condition("failed", "C", "False");
        wait_for_repair_message(&cluster, "failed", "released, since the node has recovered");
        cluster.add_node_with("new", json!({"metadata": {"labels": {"role": "deleted"}}}));
        assert_eq!(wait_for_repairs(&cluster, "deleted", &["Succeeded/Replaced"])["status"]["replacement"], "new");
        let is_released = |node: &Value| {
            node["spec"]["unschedulable"].is_null() && node["metadata"]["annotations"][ACTIONS].is_null()
        };
        wait_for(|| cluster.list(NODES), |nodes| nodes.iter().all(is_released));
    }
}

#[test]
fn status_and_plan_tell_all_that_they_told() {
    for release in RELEASES {
        let cluster = Cluster::new();
        snapshot::restore(&cluster, &fixture(release, "fleet"));
        let head = commands::status(&Version::head(), &cluster);
        assert_keeps(
            &format!("status of {release}"),
            &read_json(&fixture(release, "status.json")),
            &head,
            &commands::MAY_DIFFER,
        );
    }
}

#[test]
fn the_agent_goes_on_from_the_latches_and_positions_in_the_state_file() {
    for release in RELEASES {
        let cluster = Cluster::new();
        let machines = snapshot::restore(&cluster, &fixture(release, "log-state"));
        let _agent = cluster.agent(log_state::NODE, &machines[log_state::NODE]);
        log_state::wait_for_matches(&cluster, 2, "fault unread");
    }
}
