//! What a release holds besides its workloads.

use std::process::Command;

use serde_json::json;

use crate::cluster::{Applied, list, run, until};
use crate::release::{NAMESPACE, Release};
use support::assert_contains;
use support::check::{self, Finished};

fn kubectl(arguments: &[&str]) -> Finished {
    check::run(Command::new("kubectl").args(arguments), "")
}

pub fn viewers_can_read_policies_and_repairs() {
    Release::install(&json!({}));
    let binding = ["create", "clusterrolebinding", "reader", "--clusterrole=view", "--user=reader"];
    let _binding = Applied::new(run("kubectl", &[&binding[..], &["--dry-run=client", "--output=json"]].concat()));
    let may = |verb, resource| kubectl(&["auth", "can-i", "--as=reader", verb, resource]).code == 0;
    until(|| [may("list", "ncp"), may("list", "noderepairs"), may("patch", "ncp")], |may| *may == [true, true, false]);
}

pub fn only_the_releases_namespace_admits_critical_pods() {
    Release::install(&json!({}));
    let critical = r#"--overrides={"spec": {"priorityClassName": "system-node-critical"}}"#;
    let create =
        |namespace| kubectl(&["run", "pod", "--image=none", "--dry-run=server", critical, "--namespace", namespace]);
    assert_contains(create("default").failed(1), "insufficient quota");
    create(NAMESPACE).succeeded();
}

/// Helm keeps the whole chart in a Secret, which holds 1 MiB.
pub fn half_of_helms_secret_is_left_for_the_users_policies() {
    Release::install(&json!({}));
    let secrets = list(&["secrets", "--namespace", NAMESPACE, "--selector=owner=helm"]);
    let sizes = secrets.iter().map(|secret| secret["data"]["release"].as_str().unwrap().len() * 3 / 4);
    let largest = sizes.max().unwrap();
    assert!(largest < 512 * 1024, "the release takes {largest} bytes");
}
