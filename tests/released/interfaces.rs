//! What users' manifests, scripts and dashboards rely on.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::scenarios::compare::{assert_keeps, lost};
use crate::scenarios::version::Version;
use crate::scenarios::{RELEASES, chart, commands, files_in, fixture, flags, metrics, read_json};
use support::cluster::Cluster;
use support::{repository, wait_for};

#[test]
fn the_examples_validate_and_the_api_server_accepts_them() {
    let cluster = Cluster::new();
    for release in RELEASES {
        let folder = fixture(release, "examples");
        let is_policy = |file: &&PathBuf| !file.starts_with("tests") && !file.starts_with("templates");
        let files: Vec<_> = files_in(&folder)
            .iter()
            .filter(is_policy)
            .map(|it| format!("--filename={}", folder.join(it).display()))
            .collect();
        let with_files = |arguments: &[&'static str]| {
            arguments.iter().copied().chain(files.iter().map(String::as_str)).collect::<Vec<_>>()
        };
        let report = Version::head().run(&with_files(&["validate", "-o", "json"])).json();
        assert!(report["valid"] == true, "{report:#}");
        let create = with_files(&["create", "--dry-run=server", "--validate=strict", "--output=name"]);
        let accepted = cluster.kubectl(&create, "").succeeded().lines().count();
        assert!(accepted >= files.len() && accepted == report["policies"].as_array().unwrap().len(), "{report:#}");
    }
}

#[test]
fn the_crds_keep_every_field_limit_and_rule() {
    for release in RELEASES {
        // The API server never stored a printer column's `priority: 0`, so GitOps tools saw the CRD as out of sync.
        let stored = fs::read_to_string(fixture(release, "crd.yaml")).unwrap().replace("      priority: 0\n", "");
        let mut released = Value::Array(serde_saphyr::from_multiple(&stored).unwrap());
        let spec_of = |crd| format!("/{crd}/spec/versions/0/schema/openAPIV3Schema/properties/spec");
        let spec = released.pointer_mut(&spec_of(0)).unwrap();
        if release < "0.2" {
            widen_as_0_2_did(spec);
        }
        if release < "0.3" {
            widen_as_0_3_did(spec);
        }
        if release == "0.2.0" {
            // A repair needs no trigger, and its steps may be Pods.
            edit_rule(
                spec,
                "actions/items",
                "|| ((!has(self.when.anyOf)",
                "|| !has(self.when) || ((!has(self.when.anyOf)",
            );
            for (crd, steps) in [(0, "actions/items/properties/repair/properties/steps/items"), (1, "steps/items")] {
                let spec = released.pointer_mut(&spec_of(crd)).unwrap();
                edit_rule(spec, steps, "has(self.exec), ", "has(self.exec), has(self.pod), ");
                edit_rule(spec, steps, "has(self.exec) || ", "has(self.exec) || has(self.pod) || ");
            }
        }
        let head = Version::head().crds().into();
        assert_keeps(&format!("a CRD of {release}"), &released, &head, &["description", "message"]);
    }
}

/// The CEL rules of the schema at this path below `spec.properties`.
fn rules<'a>(spec: &'a mut Value, path: &str) -> &'a mut Vec<Value> {
    let schema = spec.pointer_mut(&format!("/properties/{path}")).unwrap().as_object_mut().unwrap();
    schema.entry("x-kubernetes-validations").or_insert(json!([])).as_array_mut().unwrap()
}

/// Replaces `text` in the rule that has it.
fn edit_rule(spec: &mut Value, path: &str, text: &str, replacement: &str) {
    let mut rules = rules(spec, path).iter_mut().map(|it| &mut it["rule"]);
    let rule = rules.find(|rule| rule.as_str().unwrap().contains(text)).unwrap();
    *rule = rule.as_str().unwrap().replacen(text, replacement, 1).into();
}

/// The rule that starts with `start` accepts all that it did, and now also `alternative`.
fn add_alternative(spec: &mut Value, path: &str, start: &str, alternative: &str) {
    let mut rules = rules(spec, path).iter_mut().map(|it| &mut it["rule"]);
    let rule = rules.find(|rule| rule.as_str().unwrap().starts_with(start)).unwrap();
    *rule = format!("{} || {alternative}", rule.as_str().unwrap()).into();
}

/// Users gained three kinds of probe, probes with many targets, and an action that only repairs.
fn widen_as_0_2_did(spec: &mut Value) {
    edit_rule(spec, "probes/items", "[", "[has(self.cloudNotice), ");
    edit_rule(spec, "probes/items", "has(self.pod), ", "has(self.pod), has(self.process), has(self.sysfs), ");
    for (kind, alternative) in [("file", "glob"), ("filesystem", "mounts")] {
        let settings = spec["properties"]["probes"]["items"]["properties"][kind].as_object_mut().unwrap();
        assert_eq!(settings.remove("required").unwrap(), json!(["path"]));
        let rule = json!({"rule": format!("has(self.path) != has(self.{alternative})")});
        rules(spec, &format!("probes/items/properties/{kind}")).push(rule);
    }
    add_alternative(spec, "actions/items", "has(self.taint) ||", "has(self.repair)");
}

/// Users gained the probe `peers`, a repair that only `nodepulse run` starts, and a probe that finds the runtime's socket.
fn widen_as_0_3_did(spec: &mut Value) {
    edit_rule(spec, "probes/items", "has(self.node), ", "has(self.node), has(self.peers), ");
    spec["properties"]["actions"]["items"]["required"].as_array_mut().unwrap().retain(|field| field != "when");
    rules(spec, "actions/items").push(json!({"rule": "has(self.when) || has(self.repair)"}));
    let cri = "(!has(self.port) && !has(self.host) && !has(self.pods) && has(self.api) && self.api == 'CRI')";
    add_alternative(spec, "probes/items/properties/grpc", "has(self.port) != has(self.socketPath)", cri);
}

#[test]
fn chart_values_and_catalogue_names_still_render_the_same_objects() {
    for release in RELEASES {
        let head = chart::rendered(&repository("charts/nodepulse"), &fixture(release, ""));
        assert_keeps(
            &format!("the rendered chart of {release}"),
            &read_json(&fixture(release, "chart.json")),
            &head,
            &[],
        );
    }
}

#[test]
fn commands_and_flags_keep_their_names_and_defaults() {
    for release in RELEASES {
        assert_keeps(
            &format!("the help of {release}"),
            &read_json(&fixture(release, "flags.json")),
            &flags::listed_by(&Version::head()),
            &[],
        );
    }
}

#[test]
fn commands_keep_their_exit_codes_and_output_fields() {
    let head = commands::offline(&Version::head());
    for release in RELEASES {
        assert_keeps(
            &format!("a command of {release}"),
            &read_json(&fixture(release, "commands.json")),
            &head,
            &commands::MAY_DIFFER,
        );
    }
}

#[test]
fn metrics_keep_their_names_types_labels_and_label_values() {
    let cluster = Cluster::new();
    let roles = metrics::Roles::start(&Version::head(), &cluster);
    for release in RELEASES {
        let released = read_json(&fixture(release, "metrics.json"));
        wait_for(|| lost(release, &released, &roles.series(), &[]), Vec::is_empty);
    }
}
